"""How values are moved: each by about the same length, and less where all gradients point."""

import torch
from torch.nn import functional

# Chosen on the tuning splits of CounterFact and zsRE, with SmolLM2-135M-Instruct.
_MOMENTUM = 0.7
_FAINTEST = 0.3
"""A value whose gradient is below this share of the usual one takes less than a whole step."""


class Stepper:
    """Full-matrix Adagrad (Duchi et al., 2011), with one matrix for all of a layer's values."""

    def __init__(self, values: torch.Tensor, length: float, steps: int) -> None:
        """`values` has a column for each key. Steps shrink from `length` in the second half."""
        self._values, self._floor = values, torch.empty(0)
        self._lengths = iter([length * min(1, 2 - 2 * at / steps) for at in range(steps)])
        self._seen = 1e-6 * torch.eye(len(values), device=values.device)

    @torch.no_grad()
    def step(self) -> None:
        """Use the gradient that has built up, and leave some of it as momentum."""
        gradient = self._values.grad
        assert gradient is not None
        directions = functional.normalize(gradient, dim=0)
        self._seen += directions @ directions.T
        weights, axes = torch.linalg.eigh(self._seen)
        moves = axes * (1 + weights / weights.mean()) ** -0.5 @ (axes.T @ gradient)
        lengths = moves.norm(dim=0)
        if not len(self._floor):
            self._floor = _FAINTEST * lengths.mean(0, keepdim=True) + 1e-12
        self._values -= next(self._lengths) * moves / lengths.clamp(min=self._floor)
        gradient *= _MOMENTUM
