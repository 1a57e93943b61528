"""What a model's hidden states are usually like, and keys that stand out against that."""

import functools
import logging
import random
from dataclasses import dataclass

import torch
import xxhash
from platformdirs import user_cache_path

from everlearn.core import model_file
from everlearn.core.errors import EverlearnError
from everlearn.llm.facts.gate import remember
from everlearn.llm.facts.ordinary import prose
from everlearn.llm.facts.wordings import NAMES, REQUESTS, catalogue_prompts
from everlearn.llm.model.backbone import Backbone
from everlearn.llm.model.circuit import Layout
from everlearn.llm.model.examples import asking
from everlearn.llm.model.reader import Reader, Tokens

# Chosen on the tuning splits of CounterFact and zsRE, with SmolLM2-135M-Instruct.
_SHRINKAGE, _MISS, _HARDEST, _ROUNDS = 0.07, 0.15, 16, 3
MARGIN = 0.05
_PROMPTS_A_NAME, _TURNS, _BIAS_WEIGHT = 5, 200, 2.0


@dataclass(frozen=True)
class Aim:
    """What one neuron should and should not fire on, as whitened states."""

    wanted: torch.Tensor
    """The first counts as much as four of the others."""
    unwanted: torch.Tensor
    exempt: int = -1
    """The label, such as a token, of ordinary states that the neuron need not avoid."""


class Space:
    """One layer's states on ordinary text, whitened."""

    def __init__(self, states: torch.Tensor, tokens: torch.Tensor, has_bias: bool = False) -> None:
        scales = torch.ones_like(states[0])
        if has_bias:  # The last place is on a scale of its own, and should not be shrunk away.
            scales[-1] = _BIAS_WEIGHT / states[:, -1].mean()
        moment = ((states * scales).T @ (states * scales) / len(states)).double()
        moment.diagonal().add_(_SHRINKAGE * moment.diagonal().mean())
        self.whitening = scales[:, None] * torch.linalg.cholesky(moment.inverse()).float()
        self._usual, self._tokens = states @ self.whitening, tokens
        mean = self._usual.mean(0)
        self.constant = mean / (mean @ mean)
        """Gives about 1 on any state, so that a key can hold its own threshold."""

    def step(self, key: torch.Tensor, aim: Aim, threshold: float, ridge: float) -> torch.Tensor:
        """The change that brings a key nearest to an aim, by ridge regression.

        Wanted states should score `1 - threshold`. An unwanted one counts only if it would come
        near to firing, as do the ordinary states that come nearest.
        """
        count, unwanted = len(aim.wanted), aim.unwanted
        for left in reversed(range(_ROUNDS)):
            states = torch.cat([aim.wanted, unwanted])
            is_wanted = torch.arange(len(states), device=key.device) < count
            errors = torch.where(is_wanted, 1.0, _MISS) - threshold - states @ key
            penalties, counted = torch.full_like(errors, ridge), is_wanted
            penalties[0] /= 4
            products = states @ states.T
            for _ in range(4):
                system = products[counted][:, counted] + penalties[counted].diag()
                shares = torch.linalg.solve(system, errors[counted])
                step, moved = shares @ states[counted], products[:, counted] @ shares
                counted = is_wanted | (moved > errors)
            if left:
                scores = (self._usual @ (key + step)).masked_fill(self._tokens == aim.exempt, -1)
                unwanted = torch.cat([unwanted, self._usual[scores.topk(_HARDEST).indices]])
        return step

    def firing_on(self, states: torch.Tensor, key: torch.Tensor) -> torch.Tensor:
        """The key with its threshold lowered a little, if some of these states would not pass."""
        shortfalls = (MARGIN - states @ key) / (states @ self.constant).clamp(min=0.1)
        return key + shortfalls.max().clamp(0, 0.2) * self.constant


@functools.lru_cache(maxsize=1)
def calibration_for(backbone: Backbone, layout: Layout) -> tuple[Space, Space]:
    """The spaces that subject neurons and answer neurons read. Their states are kept on disk."""
    rng = random.Random(0)
    questions = [each for each in catalogue_prompts(_PROMPTS_A_NAME) if "?" in each]
    texts = [
        *(tuple(backbone.encode(each)) for each in [*NAMES, *catalogue_prompts(_PROMPTS_A_NAME)]),
        *(asking(backbone, each) for each in [*REQUESTS, *rng.sample(questions, _TURNS)]),
    ]
    texts += prose(backbone)
    digest = xxhash.xxh3_64_hexdigest(repr((backbone.fingerprint, layout, texts)).encode())
    path = user_cache_path("everlearn") / f"states-{digest}.safetensors"
    try:
        arrays = dict(model_file.read(path, "states")[0].arrays)
    except EverlearnError:
        logging.getLogger(__name__).info("Measuring the model's hidden states, once")
        measured = _measure(backbone, layout, texts)
        remember(path, "states", arrays := {k: v.cpu().numpy() for k, v in measured.items()})
    low, high, tokens = (
        torch.tensor(arrays[name], device=backbone.device) for name in ("low", "high", "tokens")
    )
    return Space(low.float(), tokens, has_bias=True), Space(high.float(), tokens, has_bias=True)


def _measure(backbone: Backbone, layout: Layout, texts: list[Tokens]) -> dict[str, torch.Tensor]:
    parts = [backbone.structure.blocks[layout.depth], backbone.structure.final_norm]
    lows, highs, tokens = [], [], list[int]()
    for places, (low, high) in Reader(backbone).watch(parts, texts):
        seen = {
            row: token
            for text, rows in places.items()
            for row, token in zip(rows.tolist(), text, strict=True)
        }
        lows.append(layout.normalised(low[list(seen)]).half())
        highs.append(layout.normalised(high[list(seen)]).half())
        tokens += seen.values()
    return {"low": torch.cat(lows), "high": torch.cat(highs), "tokens": torch.tensor(tokens)}
