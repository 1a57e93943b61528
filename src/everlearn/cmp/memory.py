"""The two-tier competitive memory (Eq. 2-3). Slots have unit length, and are stored as columns."""

from dataclasses import dataclass

import torch
from torch import Tensor

from everlearn.cmp.codes import Codes, random_codes

# The paper gives none of these three.
TEMPERATURE = 10.0
WRITE_RATES = {"buffer": 0.1, "register": 0.01}
PROMOTION_MATCHES = 32

_CALIBRATION = 0.86
_CALIBRATION_DRAWS = 16


@dataclass(frozen=True)
class Tier:
    """The buffer or the register."""

    slots: Tensor  # (r, size)
    matches: Tensor  # (size,) how often each slot was written
    threshold: Tensor  # (1,)

    def attend(self, similarity: Tensor) -> Tensor:
        """Eq. 2's weight for each slot. The retrieved vector itself is never needed."""
        return (TEMPERATURE * similarity).softmax(-1)

    def write(self, codes: Codes, similarity: Tensor, counts: Tensor, rate: float) -> None:
        """Move each slot toward the mean of the codes that it matches and is nearest to.

        `counts` says how often each code occurred in the batch.
        """
        best, nearest = similarity.max(1, keepdim=True)
        won = torch.zeros_like(similarity)
        won.scatter_(1, nearest, counts[:, None] * (best > self.threshold))
        totals = won.sum(0)
        written = totals.sign()
        self.slots.lerp_(codes.outer(won / totals.clamp(min=1)), rate * written)
        self.slots.div_(self.slots.square().sum(0).sqrt())
        self.matches.add_(written)


def promote(buffer: Tier, register: Tier) -> None:
    """Copy each much-matched slot of the buffer over the least-matched one of the register.

    A code that the register already matches is not copied. Either way, its count starts again.
    """
    for slot in (buffer.matches >= PROMOTION_MATCHES).nonzero().flatten().tolist():
        code = buffer.slots[:, slot]
        if (code @ register.slots).max() <= register.threshold:
            weakest = register.matches.argmin()
            register.slots[:, weakest] = code
            register.matches[weakest] = PROMOTION_MATCHES
        buffer.matches[slot] = 0


def match_threshold(r: int, k: int, size: int, rng: torch.Generator) -> Tensor:
    """Eq. 3: a share of the highest similarity that chance gives among `size` unrelated codes."""
    draws = (random_codes(size, r, k, rng) for _ in range(_CALIBRATION_DRAWS))
    highest = [(codes @ codes.T).fill_diagonal_(-1).max() for codes in draws]
    return _CALIBRATION * torch.stack(highest).mean(0, keepdim=True)
