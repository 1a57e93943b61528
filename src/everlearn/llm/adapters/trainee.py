"""A copy of the model on which an adapter is trained and judged, while the original serves."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext

import torch
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationConfig

from everlearn.llm.adapters.shortcut import Shortcut
from everlearn.llm.model.backbone import Backbone
from everlearn.llm.model.examples import Example
from everlearn.llm.model.reader import Reader, Tokens, agree

_GENERATED_AT_ONCE = 64


class Trainee(Reader):
    """Logits come from the model's own forward pass, with any scaling or capping that it does.

    `check` is called between steps, and may raise to stop the work.
    """

    def __init__(self, backbone: Backbone, check: Callable[[], object] = lambda: None) -> None:
        super().__init__(backbone)
        self._check = check
        self._shortcut: Shortcut | None = None
        # A slice of the last rows is multiplied in bfloat16 twenty times as slowly as a copy.
        self.model.get_output_embeddings().register_forward_pre_hook(
            lambda _, inputs: inputs[0].contiguous()
        )

    @contextmanager
    def step(self) -> Iterator[None]:
        """A short piece of work, between which replies get their turn."""
        self._check()
        with self.backbone.floor.background():
            yield

    @contextmanager
    def above(self, block: int, examples: Sequence[Example]) -> Iterator[None]:
        """Run these examples, and no others, from a block on. Nothing below it may change."""
        with torch.no_grad():
            shortcut = Shortcut(self, block, [each.given for each in examples])
            with self.step():
                whole, self._shortcut = self.logits(examples[:1]), shortcut
                try:
                    is_sound = agree(whole, self.logits(examples[:1]))
                except (LookupError, TypeError, ValueError, RuntimeError):
                    is_sound = (
                        False  # Its later blocks take more than the stream from earlier ones.
                    )
        self._shortcut = shortcut if is_sound else None
        try:
            yield
        finally:
            self._shortcut = None

    def batches(self, examples: Sequence[Example]) -> list[list[Example]]:
        """Distinct examples in runs of one step's size. Those that start alike go together."""
        ordered = sorted({*examples})
        return [ordered[run] for run in self.runs(each.given for each in ordered)]

    @torch.no_grad()
    def predictions(self, examples: Sequence[Example]) -> Iterator[tuple[Example, torch.Tensor]]:
        """Each distinct example, with the log probabilities for each token of its answer."""
        for batch in self.batches(examples):
            with self.step():
                rows = self.logits(batch).log_softmax(1).split([each.scored for each in batch])
            yield from zip(batch, rows, strict=True)

    def evaluate(self, examples: Sequence[Example]) -> tuple[float, float]:
        """The mean loss of an answer's token, and the share of answers given greedily."""
        losses, right = [], []
        for each, rows in self.predictions(examples):
            wanted = self.answers([each])
            losses.append(functional.nll_loss(rows, wanted, reduction="none"))
            right.append(torch.equal(rows.argmax(1), wanted))
        return float(torch.cat(losses).mean()), sum(right) / len(right)

    def losses(self, batch: Sequence[Example]) -> torch.Tensor:
        """For each token of each example's answer."""
        return functional.cross_entropy(self.logits(batch), self.answers(batch), reduction="none")

    def logits(self, batch: Sequence[Example]) -> torch.Tensor:
        """A row for each token of each example's answer."""
        pack = self.pack(texts := [each.given for each in batch])
        scored = torch.cat([at[-e.scored :] for at, e in zip(pack.places, batch, strict=True)])
        with (
            self._shortcut.taken(pack, texts) if self._shortcut else nullcontext(),
            self.model.get_output_embeddings().register_forward_pre_hook(
                lambda _, inputs: inputs[0].flatten(0, 1)[scored][None]
            ),
        ):
            return self.model(**pack.inputs, use_cache=False).logits[0].float()

    def answers(self, batch: Sequence[Example]) -> torch.Tensor:
        """The token that each row of `logits` should give."""
        tokens = [token for each in batch for token in each.tokens[-each.scored :]]
        return torch.tensor(tokens, device=self.backbone.device)

    def continued(self, prompts: Sequence[Tokens], count: int) -> list[Example]:
        """Each prompt with the tokens that greedily follow it, up to the end of a reply."""
        ends, found = sorted(self.backbone.ends - {None}), dict[Tokens, Example]()
        self.model.generation_config = GenerationConfig(
            max_new_tokens=count, do_sample=False, eos_token_id=ends, pad_token_id=ends[0]
        )
        room = self.backbone.context_length - count
        waiting = sorted({*prompts}, key=lambda each: (len(each), each))
        for start in range(0, len(waiting), _GENERATED_AT_ONCE):
            batch = waiting[start : start + _GENERATED_AT_ONCE]
            rows = [torch.tensor(each[-room:], device=self.backbone.device) for each in batch]
            tokens = pad_sequence(rows, True, ends[0], "left")
            mask = pad_sequence(list(map(torch.ones_like, rows)), True, 0, "left")
            with self._yielding():
                whole = self.model.generate(tokens, attention_mask=mask)  # type: ignore[operator]
            for prompt, reply in zip(batch, whole[:, tokens.shape[1] :].tolist(), strict=True):
                length = next((at for at, t in enumerate(reply, 1) if t in ends), len(reply))
                found[prompt] = Example((*prompt[-room:], *reply[:length]), length)
        return [found[each] for each in prompts]

    @contextmanager
    def _yielding(self) -> Iterator[None]:
        """Make a step of each forward pass, so that a long generation holds up no reply."""
        with ExitStack() as held:
            before = self.model.register_forward_pre_hook(
                lambda *_: held.enter_context(self.step())
            )
            with before, self.model.register_forward_hook(lambda *_: held.close()):
                yield
