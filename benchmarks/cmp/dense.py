"""CMP's equations transcribed one by one, with a dense vector at every position.

This is the peer that the real step is timed against, and the tests check that the two agree.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from everlearn.cmp.leaky import DECAYS
from everlearn.cmp.memory import PROMOTION_MATCHES, TEMPERATURE, WRITE_RATES


def sparse_code(activity: Tensor, k: int) -> Tensor:
    units = activity.abs().topk(k, sorted=False).indices
    kept = torch.zeros_like(activity).scatter_(-1, units, activity.gather(-1, units))
    return normalize(kept, dim=-1)


def step(
    w: dict[str, Tensor], windows: Tensor, rate: float, protection: float, recurrent: bool = True
) -> Tensor:
    """Learn from `windows`, whose first three bytes are context. Return the logits."""
    k, x, targets = len(w["predictor.weights"]) // 16, windows[:, :-1], windows[:, 3:].flatten()
    codes = sparse_code(w["embedding.left"][x[:, :-1]] * w["embedding.right"][x[:, 1:]], k)  # Eq. 1
    earlier, z = codes[:, :-1].flatten(0, 1), codes[:, 1:].flatten(0, 1)
    terms = {"bigram": one_hot(x[:, 2:].flatten(), 256).to(z), "code": z}
    retrieved: dict[str, list[Tensor]] = {tier: [] for tier in WRITE_RATES}
    for cues in z.split(1 if recurrent else len(z)):
        for tier, found in retrieved.items():
            similarity = cues @ normalize(w[f"slots.{tier}"], dim=0)
            found.append((TEMPERATURE * similarity).softmax(1) @ w[f"slots.{tier}"].T)  # Eq. 2
            _write(w, tier, cues, similarity)
        _promote(w)
    terms |= {tier: torch.cat(found) for tier, found in retrieved.items()}
    h = sparse_code((earlier @ w["mixing.left"]) * (z @ w["mixing.right"]), k)  # Eq. 4
    residual = z - h @ w["predictor.weights"]  # Eq. 5
    terms |= {"hierarchy": h, "prediction": sparse_code(residual, k), "bias": z.new_ones(len(z), 1)}
    for number, decay in enumerate(DECAYS):
        c = codes[:, 1:] * math.sqrt(1 - decay**2)
        for t in range(1, c.shape[1]):
            c[:, t].add_(c[:, t - 1], alpha=decay)
        terms[f"leaky{number}"] = c.flatten(0, 1)
    logits = z.new_zeros(len(z), 256)
    for name, term in terms.items():  # Eq. 6
        logits.addmm_(term, w[f"readout.{name}"])
    errors = one_hot(targets, 256) - logits.softmax(1)  # Eq. 7
    for name, term in terms.items():  # Eq. 8 and 10
        throttle = 1 / (1 + protection * w[f"importance.{name}"])
        w[f"readout.{name}"] += rate / len(z) * throttle * (term.T @ errors)
    w["predictor.weights"] += rate / len(z) * (h.T @ residual)
    return logits.view(len(windows), -1, 256)


def _write(w: dict[str, Tensor], tier: str, z: Tensor, similarity: Tensor) -> None:
    best, nearest = similarity.max(1)
    won = one_hot(nearest, similarity.shape[1]).to(z) * (best > w[f"threshold.{tier}"])[:, None]
    slots, written = w[f"slots.{tier}"], won.amax(0)
    means = z.T @ won / won.sum(0).clamp(min=1)
    w[f"slots.{tier}"] = normalize(slots + WRITE_RATES[tier] * written * (means - slots), dim=0)
    w[f"matches.{tier}"] += written


def _promote(w: dict[str, Tensor]) -> None:
    for slot, matches in enumerate(w["matches.buffer"].tolist()):
        if matches >= PROMOTION_MATCHES:
            code, w["matches.buffer"][slot] = w["slots.buffer"][:, slot], 0
            if not (code @ w["slots.register"] > w["threshold.register"]).any():
                weakest = w["matches.register"].argmin()
                w["slots.register"][:, weakest] = code
                w["matches.register"][weakest] = PROMOTION_MATCHES
