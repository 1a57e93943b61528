"""The depth line's stack of learned binding blocks (Appendices C and D).

The paper describes it in a sentence, with no equations. Here the first block binds two learned
embeddings as Eq. 1 does, and each later one binds the codes below it as Eq. 4 does. A block is
credited through its own readout alone, and passes no error to the block below.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from everlearn.cmp.binding import Encoding, Tensors, coarse_codes
from everlearn.cmp.codes import DenseCodes, sum_rows, winners
from everlearn.cmp.settings import BYTES, Settings

GAIN = 2.0
"""A block learns r times this much faster than the readout: normalising divides its credit by r."""


@dataclass(frozen=True)
class _Block:
    name: str
    below: Tensor  # (windows, time + 1) bytes, or (windows, time + 1, r) codes
    left: Tensor  # (windows, time, r), as are the next two
    right: Tensor
    code: Tensor
    norm: Tensor  # (windows, time, 1)


def block_names(settings: Settings) -> list[str]:
    """From the lowest up. With no learned blocks, just the frozen embedding."""
    return ["embedding", *(f"block{number}" for number in range(2, settings.blocks + 1))]


def readout_names(settings: Settings) -> list[str]:
    """The readout of each block. The deepest block's code is z, so it has z's."""
    return [*block_names(settings)[:-1], "code"]


class Stack:
    """One pass of some windows through the blocks."""

    def __init__(self, settings: Settings, tensors: Tensors, windows: Tensor) -> None:
        self._settings, self._tensors, self._windows = settings, tensors, windows
        self._time = windows.shape[1] - settings.context + 1
        self._blocks: list[_Block] = []
        below = windows
        for name in block_names(settings):
            if settings.shuffle_deepest and len(self._blocks) == settings.blocks - 1:
                below = _shuffled(below, settings.seed)
            self._blocks.append(self._bind(name, below))
            below = self._blocks[-1].code

    def encode(self) -> Encoding:
        """The deepest code in the place of z. Every position has its own."""
        code = self._blocks[-1].code  # It starts one position early, for the sake of h.
        rows = torch.arange(code.shape[0] * code.shape[1], device=code.device).view(code.shape[:2])
        earlier, later = rows[:, :-1].flatten(), rows[:, 1:].flatten()
        fine = DenseCodes(code.flatten(0, 1))
        coarse = coarse_codes(self._settings, self._tensors, fine, earlier, later)
        each = torch.arange(len(later), device=code.device)
        last_byte = self._windows[:, -self._time :].flatten()
        return Encoding(fine.select(later), coarse, last_byte, each, each.view(len(code), -1))

    def lower_codes(self) -> dict[str, DenseCodes]:
        """The code of each block but the deepest, by the name of its readout."""
        return {
            block.name: DenseCodes(block.code[:, -self._time :].flatten(0, 1))
            for block in self._blocks[:-1]
        }

    def learn(self, errors: Tensor, rate: float) -> None:
        """Move each block by the errors (windows, time, 256) that its readout hands back."""
        now, block_rate = slice(-self._time, None), rate * GAIN * self._settings.r
        for block, readout in zip(self._blocks, readout_names(self._settings), strict=True):
            if (weights := self._tensors.get(f"readout.{readout}")) is None:
                continue
            code, credit = block.code[:, now], errors @ weights.T
            credit.addcmul_(code, (credit * code).sum(2, keepdim=True), value=-1)
            credit.div_(block.norm[:, now])
            if self._settings.sparse_blocks:
                credit.mul_(code != 0)
            for side, below, other in (
                ("left", block.below[:, :-1], block.right),
                ("right", block.below[:, 1:], block.left),
            ):
                inputs, blame = below[:, now].flatten(0, 1), (credit * other[:, now]).flatten(0, 1)
                first = block.name == "embedding"
                change = sum_rows(blame, inputs, BYTES) if first else inputs.T @ blame
                self._tensors[f"{block.name}.{side}"].add_(change, alpha=block_rate)

    def _bind(self, name: str, below: Tensor) -> _Block:
        to_left, to_right = self._tensors[f"{name}.left"], self._tensors[f"{name}.right"]
        if name == "embedding":
            left, right = to_left[below[:, :-1]], to_right[below[:, 1:]]
        else:
            left, right = (below @ to_left)[:, :-1], (below @ to_right)[:, 1:]
        product = left * right
        if self._settings.sparse_blocks:
            kept = winners(product.flatten(0, 1), self._settings.k).dense() != 0
            product.mul_(kept.view_as(product))
        norm = product.norm(dim=2, keepdim=True).clamp(min=1e-12)
        return _Block(name, below, left, right, product.div_(norm), norm)


def _shuffled(below: Tensor, seed: int) -> Tensor:
    """The control: the same inputs at other positions, which leaves capacity but no information."""
    rows = below.flatten(0, 1)
    order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(seed))
    return rows[order.to(rows.device)].view_as(below)
