"""Generating text a token at a time, with keyed recall's answer first if a gate is open."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch

from everlearn.llm.model.backbone import Backbone, Patch
from everlearn.llm.model.circuit import Run
from everlearn.llm.sampling import Sampling

_PIECE = 512
"""A long prompt is read in pieces, so that attention's memory stays small."""


class Neurons(NamedTuple):
    """A chain: the first fires at the prompt's end, and each other after its forerunner's token."""

    tokens: list[int]
    values: torch.Tensor


class Generation:
    """Iterate for pieces of text. Afterwards it knows its tokens and why it ended.

    With `only_neurons`, the text ends with the chain, before the model can add guesses of its own.
    `run` starts the user's feed-forward neurons on a new text.
    """

    def __init__(
        self,
        backbone: Backbone,
        prompt: list[int],
        sampling: Sampling,
        patches: Sequence[Patch] = (),
        neurons: Neurons | None = None,
        only_neurons: bool = False,
        run: Callable[[], Run | None] = lambda: None,
    ) -> None:
        self._backbone, self._sampling, self._only_neurons = backbone, sampling, only_neurons
        self._patches, self._neurons, self._new_run = patches, neurons, run
        self.prompt, self.tokens, self.finish_reason = prompt, list[int](), "length"

    def __iter__(self) -> Iterator[str]:
        # Decoded after the prompt's last token, since some tokenizers drop a leading space.
        context, stops = self.prompt[-1:], self._sampling.stop
        skipped, text, sent = len(self._backbone.decode(context)), "", 0
        held = max(map(len, stops), default=1) - 1
        for token in self._tokens():
            if token in self._backbone.ends:
                self.finish_reason = "stop"
                break
            self.tokens.append(token)
            text = self._backbone.decode(context + self.tokens)[skipped:]
            if cuts := [text.index(stop, sent) for stop in stops if stop in text[sent:]]:
                text, self.finish_reason = text[: min(cuts)], "stop"
                break
            # Wait for the rest of a character, or of what may be a stop.
            ready = len(text.rstrip("\ufffd")) - held
            if ready > sent:
                yield text[sent:ready]
                sent = ready
        if text[sent:]:
            yield text[sent:]

    def _tokens(self) -> Iterator[int]:
        backbone, sampling = self._backbone, self._sampling
        room = min(sampling.max_tokens, backbone.context_length - len(self.prompt))
        rng = torch.Generator()
        rng.manual_seed(rng.seed() if sampling.seed is None else sampling.seed)
        waiting, cache, run = self.prompt, None, self._new_run()
        while len(waiting) > _PIECE:
            cache = backbone.forward(waiting[:_PIECE], patches=self._patches, run=run, cache=cache)[
                1
            ]
            waiting = waiting[_PIECE:]
        if self._neurons:
            # The chain's tokens are known, so one pass checks them all.
            expected = self._neurons.tokens[:room]
            logits, cache = backbone.forward(
                waiting + expected[:-1],
                last=len(expected),
                patches=self._patches,
                firing=self._neurons.values[: len(expected)],
                run=run,
                cache=cache,
            )
            for done, token in enumerate(logits.argmax(1).tolist(), 1):
                yield token
                waiting, room = [token], room - 1
                if token != expected[done - 1]:
                    waiting, cache, run = [*self.prompt, *self.tokens], None, self._new_run()
                    break
            if self._only_neurons and expected == self._neurons.tokens:
                self.finish_reason = "stop"
                return
        for _ in range(room):
            logits, cache = backbone.forward(waiting, patches=self._patches, run=run, cache=cache)
            waiting = [_chosen(logits[0], sampling, rng)]
            yield waiting[0]


def _chosen(logits: torch.Tensor, sampling: Sampling, rng: torch.Generator) -> int:
    if sampling.temperature < 1e-4:
        return int(logits.argmax())
    chances = (logits.cpu() / sampling.temperature).softmax(0)
    if sampling.top_p < 1:
        ranked, order = chances.sort(descending=True)
        chances[order[1:][ranked.cumsum(0)[:-1] >= sampling.top_p]] = 0
    return int(torch.multinomial(chances, 1, generator=rng))
