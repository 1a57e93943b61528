"""The three locks that every write passes, whichever rule makes it."""

import torch

MOST_DIVERGENCE = 0.01
GENERAL_PROBES = ("1 + 1 =", "The sun rises in the", "def main():")


def within(rows: torch.Tensor, longest: float) -> torch.Tensor:
    """Scale down each row that is too long. Lock 1 bounds a step so, and lock 2 their sum."""
    return rows * (longest / rows.norm(dim=-1, keepdim=True)).clamp(max=1)


def trips(before: torch.Tensor, after: torch.Tensor) -> bool:
    """Lock 3: whether a probe's next-token logits moved too far, by KL divergence."""
    old, new = before.log_softmax(-1), after.log_softmax(-1)
    return not (old.exp() * (old - new)).sum(-1).max() <= MOST_DIVERGENCE
