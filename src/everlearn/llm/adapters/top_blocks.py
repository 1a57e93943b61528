"""A copy of the model for training, of which only the top third runs more than once an example."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from everlearn.llm.adapters.lessons import Example
from everlearn.llm.model.backbone import Backbone

_TRAINED_SHARE = 1 / 3
_BATCH, _BATCH_TOKENS = 16, 512


class TopBlocks:
    """The lower blocks are frozen, so what they make of each example is kept.

    `check` is called between steps, and may raise to stop the work.
    """

    def __init__(self, backbone: Backbone, check: Callable[[], object] = lambda: None) -> None:
        self.backbone, self.model, self._check = backbone, trainable_copy(backbone), check
        blocks = backbone.structure.blocks
        frozen = len(blocks) - math.ceil(len(blocks) * _TRAINED_SHARE)
        self.linears = backbone.structure.linears[frozen:]
        """For each block that may be trained, the names of its linear layers."""
        *self._lower, self._first = map(self.model.get_submodule, blocks[: frozen + 1])
        self._below: dict[Example, torch.Tensor] = {}

    @contextmanager
    def step(self) -> Iterator[None]:
        """A short piece of work, between which replies get their turn."""
        self._check()
        with self.backbone.floor.background():
            yield

    @torch.no_grad()
    def prepare(self, examples: Sequence[Example]) -> None:
        def keep(batch: list[Example], _: object, inputs: tuple[torch.Tensor]) -> None:
            for each, rows in zip(batch, inputs[0], strict=True):
                self._below[each] = rows[: len(each.tokens) - 1].clone()
            raise _FarEnoughError

        new = sorted(
            {*examples} - self._below.keys(), key=lambda each: (len(each.tokens), each.tokens)
        )
        for batch in batched(new):
            hook = self._first.register_forward_pre_hook(functools.partial(keep, batch))
            with self.step(), hook, suppress(_FarEnoughError):
                self._run(batch)

    @torch.no_grad()
    def evaluate(self, examples: Sequence[Example]) -> tuple[float, float]:
        """The mean loss of an answer's token, and the share of answers given greedily."""
        self.prepare(examples)
        losses, right = [], list[bool]()
        for batch in batched(sorted(examples, key=lambda each: len(each.tokens))):
            with self.step():
                logits, wanted = self.logits(self.states(batch)), self._answers(batch)
            losses.append(functional.cross_entropy(logits, wanted, reduction="none"))
            hits = (logits.argmax(1) == wanted).split([each.scored for each in batch])
            right += [bool(each.all()) for each in hits]
        return float(torch.cat(losses).mean()), sum(right) / len(right)

    def losses(self, batch: Sequence[Example]) -> torch.Tensor:
        """For each token of each prepared example's answer."""
        logits = self.logits(self.states(batch))
        return functional.cross_entropy(logits, self._answers(batch), reduction="none")

    def states(self, batch: Sequence[Example]) -> torch.Tensor:
        """The last hidden state before each token of each answer."""
        below = pad_sequence([self._below[each] for each in batch], batch_first=True)
        for block in self._lower:
            block.forward = lambda *_, **__: below
        try:
            states = self._run(batch)
        finally:
            for block in self._lower:
                del block.forward
        ends = (len(each.tokens) - 1 for each in batch)
        return torch.cat(
            [
                rows[end - each.scored : end]
                for rows, each, end in zip(states, batch, ends, strict=True)
            ]
        )

    def logits(self, states: torch.Tensor) -> torch.Tensor:
        return self.model.get_output_embeddings()(states).float()

    def _run(self, batch: Sequence[Example]) -> torch.Tensor:
        # Padding goes last, where causal attention never looks.
        tokens = pad_sequence([torch.tensor(each.tokens[:-1]) for each in batch], batch_first=True)
        return self.model.base_model(
            tokens.to(self.backbone.device), use_cache=False
        ).last_hidden_state

    def _answers(self, batch: Sequence[Example]) -> torch.Tensor:
        tokens = [token for each in batch for token in each.tokens[-each.scored :]]
        return torch.tensor(tokens, device=self.backbone.device)


class _FarEnoughError(Exception):
    """Ends a forward pass at the first block that is trained."""


def batched(examples: Sequence[Example]) -> Iterator[list[Example]]:
    batch = list[Example]()
    for each in examples:
        if batch and (len(batch) == _BATCH or len(batch) * len(each.tokens) > _BATCH_TOKENS):
            yield batch
            batch = []
        batch.append(each)
    if batch:
        yield batch


def trainable_copy(backbone: Backbone) -> Any:
    """In bfloat16 where the processor multiplies that natively, which is several times as fast."""
    is_native = backbone.device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16")
    return backbone.plain_copy(torch.bfloat16 if is_native else None)
