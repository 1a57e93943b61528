"""Skipping the blocks below those that learn, whose output for a text is always the same."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import nn

from everlearn.llm.model.reader import Pack, Reader, Tokens


class Shortcut:
    """Keeps what a block is given for each of some texts."""

    def __init__(self, reader: Reader, block: int, texts: Iterable[Tokens]) -> None:
        names = reader.backbone.structure.blocks[: block + 1]
        *self._skipped, self._first = map(reader.model.get_submodule, names)
        self._streams = dict[Tokens, tuple[torch.Tensor, torch.Tensor]]()
        with reader.model.get_submodule(names[0]).register_forward_hook(self._note_form):
            for places, (rows,) in reader.watch(names[-1:], texts):
                self._streams |= {text: (rows, at) for text, at in places.items()}

    @contextmanager
    def taken(self, pack: Pack, texts: Sequence[Tokens]) -> Iterator[None]:
        """Have the model's own forward pass go through the lower blocks doing nothing."""

        def resume(_: nn.Module, inputs: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
            stream = torch.zeros_like(inputs[0])
            for text, places in zip(texts, pack.places, strict=True):
                rows, at = self._streams[text]
                stream.flatten(0, -2)[places] = rows[at]
            return stream, *inputs[1:]

        for block in self._skipped:
            block.forward = self._pass_on
        try:
            with self._first.register_forward_pre_hook(resume):
                yield
        finally:
            for block in self._skipped:
                del block.forward

    def _note_form(self, _: nn.Module, __: object, output: object) -> None:
        self._gives_pair = isinstance(output, tuple)

    def _pass_on(self, stream: torch.Tensor, *_: object, **__: object) -> object:
        return (stream, None) if self._gives_pair else stream
