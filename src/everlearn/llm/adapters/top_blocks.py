"""A copy of the model for training, of which only the upper half runs more than once an example."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationConfig, PreTrainedModel

from everlearn.llm.model.backbone import Backbone, Patch, patched

Tokens = tuple[int, ...]

_TRAINED_SHARE = 1 / 2
_BATCH, _BATCH_TOKENS = 24, 384
_GENERATED_AT_ONCE = 48


@dataclass(frozen=True)
class Example:
    """A text whose last tokens are to be predicted."""

    tokens: Tokens
    scored: int
    """How many of the last tokens are the answer."""


class TopBlocks:
    """The lower blocks are frozen, so what they make of each example is kept.

    All else is the model's own forward pass, with any scaling or capping of its logits.
    `check` is called between steps, and may raise to stop the work.
    """

    def __init__(self, backbone: Backbone, check: Callable[[], object] = lambda: None) -> None:
        self.backbone, self.model, self._check = backbone, trainable_copy(backbone), check
        self.patch: Patch = {}
        """The adapter in force."""
        blocks = backbone.structure.blocks
        frozen = len(blocks) - math.ceil(len(blocks) * _TRAINED_SHARE)
        self.linears = backbone.structure.linears[frozen:]
        """For each block that may be trained, the names of its linear layers."""
        for name in (name for block in self.linears for name in block):
            layer = self.model.get_submodule(name)
            layer.register_forward_hook(functools.partial(self._adapt, name))
        self._lower = list(map(self.model.get_submodule, blocks[:frozen]))
        self._below: dict[Example, torch.Tensor] = {}
        self._extras: tuple[None, ...] | None = None
        if not self._can_skip():
            self._lower = []

    @contextmanager
    def step(self) -> Iterator[None]:
        """A short piece of work, between which replies get their turn."""
        self._check()
        with self.backbone.floor.background():
            yield

    @contextmanager
    def using(self, patch: Patch) -> Iterator[None]:
        """Put another adapter in force for a while. An empty one gives the base model."""
        previous, self.patch = self.patch, patch
        try:
            yield
        finally:
            self.patch = previous

    @torch.no_grad()
    def prepare(self, examples: Sequence[Example]) -> None:
        """Run the lower blocks on the examples that they have not seen."""

        def keep(batch: list[Example], _: object, __: object, output: torch.Tensor) -> None:
            # Falcon's and BLOOM's blocks return their attention weights too.
            self._extras = (None,) * (len(output) - 1) if isinstance(output, tuple) else None
            states = output if self._extras is None else output[0]
            for each, rows in zip(batch, states, strict=True):
                self._below[each] = rows[: len(each.tokens) - 1].clone()
            raise _FarEnoughError

        for batch in by_length({*examples} - self._below.keys() if self._lower else ()):
            hook = self._lower[-1].register_forward_hook(functools.partial(keep, batch))
            with self.step(), hook, suppress(_FarEnoughError):
                self.model(self._inputs(batch), use_cache=False)

    @torch.no_grad()
    def predictions(self, examples: Sequence[Example]) -> Iterator[tuple[Example, torch.Tensor]]:
        """Each distinct example, with the log probabilities for each token of its answer."""
        self.prepare(examples)
        for batch in by_length({*examples}):
            with self.step():
                rows = self.logits(batch).log_softmax(1).split([each.scored for each in batch])
            yield from zip(batch, rows, strict=True)

    def evaluate(self, examples: Sequence[Example]) -> tuple[float, float]:
        """The mean loss of an answer's token, and the share of answers given greedily."""
        losses, right = [], []
        for each, rows in self.predictions(examples):
            wanted = self._answers([each])
            losses.append(functional.nll_loss(rows, wanted, reduction="none"))
            right.append(torch.equal(rows.argmax(1), wanted))
        return float(torch.cat(losses).mean()), sum(right) / len(right)

    def losses(self, batch: Sequence[Example]) -> torch.Tensor:
        """For each token of each prepared example's answer."""
        return functional.cross_entropy(self.logits(batch), self._answers(batch), reduction="none")

    def logits(self, batch: Sequence[Example]) -> torch.Tensor:
        """A row for each token of each prepared example's answer."""
        tokens = self._inputs(batch)
        ends = torch.tensor([[len(each.tokens) - 1] for each in batch])
        places = torch.arange(tokens.shape[1])
        scored = (places < ends) & (places >= ends - torch.tensor([[e.scored] for e in batch]))
        with ExitStack() as stack:
            head = self.model.get_output_embeddings()
            stack.enter_context(head.register_forward_pre_hook(lambda _, x: x[0][scored][None]))
            if self._lower:
                below = pad_sequence([self._below[each] for each in batch], batch_first=True)
                output = below if self._extras is None else (below, *self._extras)
                for block in self._lower:
                    block.forward = lambda *_, **__: output
                    stack.callback(delattr, block, "forward")
            return self.model(tokens, use_cache=False).logits[0].float()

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
                replies = self.model.generate(tokens, attention_mask=mask)[:, tokens.shape[1] :]
            for prompt, reply in zip(batch, replies.tolist(), strict=True):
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

    @torch.no_grad()
    def _can_skip(self) -> bool:
        """Not where upper blocks read more than the stream, such as a lower block's keys."""
        probes = [Example((2, 3, 4, 5), 3), Example((5, 4, 3, 2), 3)]
        whole = self.model(self._inputs(probes), use_cache=False).logits.flatten(0, 1).float()
        try:
            self.prepare(probes)
            return torch.allclose(self.logits(probes), whole, rtol=0.02, atol=0.02)
        except (LookupError, TypeError, ValueError, AttributeError, RuntimeError):
            return False

    def _adapt(
        self, name: str, _: nn.Module, inputs: tuple[torch.Tensor], outputs: torch.Tensor
    ) -> torch.Tensor:
        return patched(inputs[0], outputs, *self.patch[name]) if name in self.patch else outputs

    def _inputs(self, batch: Sequence[Example]) -> torch.Tensor:
        # Padding goes last, where causal attention never looks.
        tokens = pad_sequence([torch.tensor(each.tokens[:-1]) for each in batch], batch_first=True)
        return tokens.to(self.backbone.device)

    def _answers(self, batch: Sequence[Example]) -> torch.Tensor:
        tokens = [token for each in batch for token in each.tokens[-each.scored :]]
        return torch.tensor(tokens, device=self.backbone.device)


class _FarEnoughError(Exception):
    """Ends a forward pass at the first block that is trained."""


def by_length(examples: Iterable[Example]) -> Iterator[list[Example]]:
    """Batches in a fixed order, with little padding."""
    return batched(sorted(examples, key=lambda each: (len(each.tokens), each.tokens, each.scored)))


def batched(examples: Sequence[Example]) -> Iterator[list[Example]]:
    """Runs of examples, each small enough for one step."""
    batch = list[Example]()
    for each in examples:
        if batch and (len(batch) == _BATCH or len(batch) * len(each.tokens) > _BATCH_TOKENS):
            yield batch
            batch = []
        batch.append(each)
    if batch:
        yield batch


def trainable_copy(backbone: Backbone) -> PreTrainedModel:
    """In bfloat16 where the processor multiplies that natively, which is several times as fast."""
    is_native = backbone.device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16")
    return backbone.plain_copy(torch.bfloat16 if is_native else None)
