"""The paper's baseline: a byte Transformer, trained naively, with online EWC, or with replay.

The paper gives only its size. This one is a pre-norm decoder with rotary positions, under AdamW,
and the settings of EWC and replay are ours.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from everlearn.core.errors import EverlearnError, needing_extra, one_of, real_number, whole_number
from everlearn.core.reading import as_bytes, as_texts

with needing_extra("torch", "The Transformer baseline"):
    import torch
    from torch import Tensor, nn
    from torch.nn.functional import cross_entropy, scaled_dot_product_attention

    from everlearn.cmp.windows import Sampler, Scorer, usable_device

METHODS = "naive", "ewc", "replay"

_HEAD = 32
_WARM_UP_SHARE = 0.05
_FISHER_WINDOWS = 64
_FISHER_DECAY = 0.9
_REPLAY_WINDOWS = 256
"""Kept from each domain: 64 KiB."""
_REPLAY_SHARE = 0.25


class Transformer:
    """Each call of `learn` is one domain. The defaults give 6.4M parameters, to match CMP.

    Args:
        method: "naive"; "ewc", which pulls weights toward where the last domain left them, each by
            a running Fisher estimate times `strength`; or "replay", which gives a quarter of each
            batch to windows kept from earlier domains.
    """

    def __init__(
        self,
        method: str = "naive",
        *,
        width: int = 256,
        layers: int = 8,
        steps: int = 6000,
        batch: int = 64,
        length: int = 256,
        rate: float = 1e-3,
        strength: float = 1000.0,
        device: str = "cpu",
        seed: int = 42,
    ) -> None:
        if whole_number("width", width, _HEAD) % _HEAD:
            raise EverlearnError(f"width must be a multiple of {_HEAD}, not {width}")
        self._method, self._rate = (
            one_of("method", method, METHODS),
            real_number("rate", rate, 0, 1),
        )
        self._strength = real_number("strength", strength, 0, 1e12)
        self._steps, self._batch = whole_number("steps", steps, 1), whole_number("batch", batch, 2)
        self._length, self._device = whole_number("length", length, 2), usable_device(device)
        self._rng = np.random.default_rng(whole_number("seed", seed, 0))
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self._network = _network(width, whole_number("layers", layers, 1)).to(self._device)
        self._weights = list(self._network.parameters())
        self._fisher = [torch.zeros_like(weight) for weight in self._weights]
        self._anchors: list[Tensor] = []
        self._kept = torch.empty(0, length + 1, dtype=torch.long, device=self._device)

    @property
    def parameter_count(self) -> int:
        """All weights, to set beside CMP's."""
        return sum(weight.numel() for weight in self._weights)

    def learn(self, data: str | bytes) -> None:
        """Learn one domain, with a fresh optimiser and schedule."""
        text = as_bytes(data)
        if len(text) < self._length:
            raise EverlearnError(f"the Transformer needs at least {self._length} bytes to learn")
        sampler = Sampler(text, 1, self._length, self._rng)
        optimiser = torch.optim.AdamW(self._weights, self._rate, (0.9, 0.99), fused=True)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, self._rate_share)
        replayed = max(1, round(self._batch * _REPLAY_SHARE)) if len(self._kept) else 0
        for _ in range(self._steps):
            old = self._kept[self._rng.choice(len(self._kept), replayed).tolist()]
            self._backpropagate(
                torch.cat([sampler.draw(self._batch - replayed, self._device), old])
            )
            self._pull_to_anchors()
            nn.utils.clip_grad_norm_(self._weights, 1.0)
            optimiser.step()
            schedule.step()
        if self._method == "ewc":
            self._anchor(sampler.draw(_FISHER_WINDOWS, self._device))
        if self._method == "replay":
            self._kept = torch.cat([self._kept, sampler.draw(_REPLAY_WINDOWS, self._device)])

    def score_many(self, items: Iterable[str | bytes]) -> NDArray[np.float64]:
        """The bits per byte of each item, read in windows that overlap by half."""
        scorer = Scorer(self._network, self._device, 1, self._length, self._length // 2)
        with torch.no_grad():
            return scorer.bits_per_byte(list(as_texts(items)))

    def _rate_share(self, step: int) -> float:
        """A short rise, then a straight fall to zero, in each domain."""
        return min((step + 1) / (self._steps * _WARM_UP_SHARE), 1 - step / self._steps)

    def _backpropagate(self, windows: Tensor) -> None:
        self._network.zero_grad()
        logits = self._network(windows[:, :-1]).flatten(0, 1)
        torch.autograd.backward(cross_entropy(logits, windows[:, 1:].flatten()))

    def _gradients(self) -> list[Tensor]:
        return [weight.grad for weight in self._weights if weight.grad is not None]

    def _pull_to_anchors(self) -> None:
        """Add the gradient of EWC's strength / 2 * sum(fisher * (weight - anchor) ** 2)."""
        parts = zip(self._anchors, self._weights, self._fisher, self._gradients(), strict=False)
        for anchor, weight, fisher, gradient in parts:
            gradient.addcmul_(fisher, weight.detach() - anchor, value=self._strength)

    def _anchor(self, windows: Tensor) -> None:
        """Online EWC (Schwarz et al., 2018), with the empirical Fisher of single windows."""
        for fisher in self._fisher:
            fisher.mul_(_FISHER_DECAY)
        for window in windows.split(1):
            self._backpropagate(window)
            for fisher, gradient in zip(self._fisher, self._gradients(), strict=True):
                fisher.addcmul_(gradient, gradient, value=1 / len(windows))
        self._anchors = [weight.detach().clone() for weight in self._weights]


def _network(width: int, layers: int) -> nn.Module:
    stack = [_Layer(width) for _ in range(layers)]
    return nn.Sequential(
        nn.Embedding(256, width), *stack, nn.LayerNorm(width), nn.Linear(width, 256)
    )


class _Layer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.attend = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.mix = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.ReLU(), nn.Linear(4 * width, width)
        )

    def forward(self, state: Tensor) -> Tensor:
        heads = self.attend(state).unflatten(2, (3, -1, _HEAD)).permute(2, 0, 3, 1, 4)
        queries, keys = _rotated(heads[:2])
        read = scaled_dot_product_attention(queries, keys, heads[2], is_causal=True)
        state = state + self.mix(read.transpose(1, 2).flatten(2))
        return state + self.feed_forward(state)


def _rotated(heads: Tensor) -> Tensor:
    """Rotary positions: each pair of units turns by an angle that grows with time."""
    speeds = 1000 ** -torch.linspace(0, 1, _HEAD // 2, device=heads.device)
    angles = torch.arange(heads.shape[-2], device=heads.device)[:, None] * speeds
    pairs = torch.view_as_complex(heads.unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * torch.polar(torch.ones_like(angles), angles)).flatten(-2)
