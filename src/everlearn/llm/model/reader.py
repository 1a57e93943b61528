"""Running many short texts at once, on a private copy of the model."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel

from everlearn.llm.model.backbone import Backbone, Patch, patched

Tokens = tuple[int, ...]

_PASS_TOKENS = 224
"""Fewer waste the matrix kernels, and more make attention costly."""


class _FarEnoughError(Exception):
    """Ends a forward pass once the part that is wanted has run."""


@dataclass(frozen=True)
class Pack:
    """Several texts as the input of one forward pass."""

    inputs: dict[str, torch.Tensor]
    places: list[torch.Tensor]
    """For each text, where each of its tokens is in the flattened input."""


class Reader:
    """The model's own forward pass, with any start that texts share computed only once.

    It runs in bfloat16 where the processor multiplies that natively, which is twice as fast.
    One thread may use it at a time.
    """

    def __init__(self, backbone: Backbone) -> None:
        is_native = backbone.device.type == "cpu" and torch.cpu.get_capabilities().get(
            "avx512_bf16"
        )
        self.backbone = backbone
        self.model: PreTrainedModel = backbone.plain_copy(torch.bfloat16 if is_native else None)
        self.patch: Patch = {}
        """The adapter in force."""
        self._names = {
            self.model.get_submodule(name): name
            for block in backbone.structure.linears
            for name in block
        }
        for layer in self._names:
            layer.register_forward_hook(self._adapt)
        self._shares = self._takes_trees()

    @contextmanager
    def using(self, patch: Patch) -> Iterator[None]:
        """Put another adapter in force for a while. An empty one gives the base model."""
        previous, self.patch = self.patch, patch
        try:
            yield
        finally:
            self.patch = previous

    def pack(self, texts: Sequence[Tokens]) -> Pack:
        """The texts as a tree of their prefixes, or padded if the model cannot take that."""
        pack = self._tree(texts) if self._shares else _padded(texts)
        device = self.backbone.device
        return Pack({name: each.to(device) for name, each in pack.inputs.items()}, pack.places)

    def runs(self, texts: Iterable[Tokens]) -> Iterator[slice]:
        """Divide texts, in their order, into runs that are each the right size for one pass."""
        start, stop, prefixes, longest = 0, 0, set[Tokens](), 0
        for stop, text in enumerate(texts, 1):
            prefixes.update(text[:length] for length in range(1, len(text) + 1))
            longest = max(longest, len(text))
            if (len(prefixes) if self._shares else longest * (stop - start)) >= _PASS_TOKENS:
                yield slice(start, stop)
                start, prefixes, longest = stop, set(), 0
        if start < stop:
            yield slice(start, stop)

    def step(self) -> AbstractContextManager[None]:
        """The right to use the processor for one pass."""
        return self.backbone.floor.serving()

    @torch.no_grad()
    def watch(
        self, parts: Sequence[str], texts: Iterable[Tokens]
    ) -> Iterator[tuple[dict[Tokens, torch.Tensor], list[torch.Tensor]]]:
        """For each pass, the rows that each text has, and the rows that each part is given.

        The parts must be in the order in which they run. Nothing runs after the last.
        """
        waiting, seen = sorted({*texts}), list[torch.Tensor]()

        def keep(_: object, inputs: tuple[torch.Tensor]) -> None:
            seen.append(inputs[0].flatten(0, -2))
            if len(seen) == len(parts):
                raise _FarEnoughError

        for run in self.runs(waiting):
            pack, seen = self.pack(waiting[run]), []
            with self.step(), ExitStack() as hooks, suppress(_FarEnoughError):
                for part in map(self.model.get_submodule, parts):
                    hooks.enter_context(part.register_forward_pre_hook(keep))
                self.model(**pack.inputs, use_cache=False)
            yield dict(zip(waiting[run], pack.places, strict=True)), seen

    def _tree(self, texts: Sequence[Tokens]) -> Pack:
        nodes, paths = dict[tuple[int, int], int](), []
        for text in texts:
            path = [-1]
            for token in text:
                path.append(nodes.setdefault((path[-1], token), len(nodes)))
            paths.append(torch.tensor(path[1:]))
        sees = np.eye(len(nodes), dtype=bool)
        for node, (parent, _) in enumerate(nodes):
            if parent >= 0:
                sees[node] |= sees[parent]
        hidden, dtype = torch.from_numpy(~sees)[None, None], self.model.dtype
        inputs = {
            "input_ids": torch.tensor([[token for _, token in nodes]]),
            "position_ids": torch.from_numpy(sees.sum(1) - 1)[None],
            "attention_mask": hidden.to(dtype) * torch.finfo(dtype).min,
        }
        return Pack(inputs, paths)

    @torch.no_grad()
    def _takes_trees(self) -> bool:
        """Not a model that reckons distance from the mask, as BLOOM does, or a recurrent one."""
        texts, logits = [(2, 3, 4, 5, 6, 7, 8), (2, 3, 9, 4), (7, 6)], []
        for pack in (_padded(texts), self._tree(texts)):
            inputs = {name: each.to(self.backbone.device) for name, each in pack.inputs.items()}
            try:
                rows = self.model(**inputs, use_cache=False).logits.flatten(0, 1)
            except (LookupError, TypeError, ValueError, RuntimeError):
                return False
            logits.append(rows[torch.cat(pack.places)].float())
        return agree(*logits)

    def _adapt(
        self, layer: nn.Module, inputs: tuple[torch.Tensor], outputs: torch.Tensor
    ) -> torch.Tensor:
        pair = self.patch.get(self._names[layer])
        return patched(inputs[0], outputs, *pair) if pair else outputs


def agree(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Whether two sets of logits differ by no more than bfloat16's rounding."""
    return bool(((first - second).norm(dim=1) <= 0.08 * first.norm(dim=1)).all())


def _padded(texts: Sequence[Tokens]) -> Pack:
    # Padding goes last, where causal attention never looks.
    tokens = pad_sequence(list(map(torch.tensor, texts)), batch_first=True)
    places = [at * tokens.shape[1] + torch.arange(len(text)) for at, text in enumerate(texts)]
    return Pack({"input_ids": tokens}, places)
