"""The tensors that make up a model, and how they start."""

import numpy as np
import torch
from torch import Tensor

from everlearn.cmp.blocks import block_names
from everlearn.cmp.codes import random_codes
from everlearn.cmp.leaky import DECAYS
from everlearn.cmp.memory import match_threshold
from everlearn.cmp.settings import BYTES, Settings

LEAKY = [f"leaky{number}" for number in range(len(DECAYS))]

_COUNTED_AT_ONCE = 1 << 22
_SIDES = "left", "right"
_BOOKKEEPING = "importance", "matches", "threshold"


def readouts(settings: Settings) -> dict[str, int]:
    """The inputs of each readout tensor that is in use. All have 256 outputs."""
    wide = ["code", "buffer", "register", "hierarchy", "prediction"]
    names = [*filter(settings.uses, wide), *block_names(settings)[:-1]]
    inputs = dict.fromkeys(names + LEAKY * settings.uses("leaky"), settings.r)
    return {"bias": 1} | ({"bigram": BYTES} if settings.uses("bigram") else {}) | inputs


def shapes(settings: Settings) -> dict[str, tuple[int, ...]]:
    """The shape of each tensor, named as role.part. A term that is off has none."""
    r, found = settings.r, dict[str, tuple[int, ...]]()
    mixing = ["mixing"] * settings.uses("hierarchy", "prediction")
    for name in block_names(settings) + mixing:
        found |= {f"{name}.{side}": (BYTES if name == "embedding" else r, r) for side in _SIDES}
    if settings.uses("prediction"):
        found["predictor.weights"] = r, r
    for tier, size in settings.slots.items():
        found |= {f"slots.{tier}": (r, size), f"matches.{tier}": (size,), f"threshold.{tier}": (1,)}
    for name, inputs in readouts(settings).items():
        found |= {f"readout.{name}": (inputs, BYTES), f"importance.{name}": (1,)}
    return found


def parameter_count(tensors: dict[str, Tensor]) -> int:
    """The weights and slots, without the counters and thresholds that go with them."""
    return sum(each.numel() for name, each in tensors.items() if not name.startswith(_BOOKKEEPING))


def log_bigrams(text: bytes) -> Tensor:
    """The bigram floor as a table of logits: add-one counts, with each row centred on zero."""
    codes, counts = np.frombuffer(b"\n" + text, np.uint8), np.ones(BYTES * BYTES)
    for start in range(0, len(text), _COUNTED_AT_ONCE):
        piece = codes[start : start + _COUNTED_AT_ONCE + 1].astype(np.intp)
        counts += np.bincount(piece[:-1] * BYTES + piece[1:], minlength=len(counts))
    table = torch.from_numpy(counts).view(BYTES, BYTES).log()
    return (table - table.mean(1, keepdim=True)).float()


def initial(settings: Settings) -> dict[str, Tensor]:
    """Binding matrices are Gaussian, slots hold random codes, and the rest is zero.

    Each tensor is drawn from a seed of its own, so switching a term off changes no other.
    """
    tensors = {}
    for name, shape in shapes(settings).items():
        role, part = name.split(".")
        seed = np.random.SeedSequence([settings.seed, *name.encode()]).generate_state(1)
        rng = torch.Generator().manual_seed(int(seed[0]))
        if part in _SIDES:
            tensors[name] = torch.randn(shape, generator=rng)
        elif role == "slots":
            tensors[name] = random_codes(shape[1], settings.r, settings.k, rng).T.contiguous()
        elif role == "threshold":
            tensors[name] = match_threshold(settings.r, settings.k, settings.slots[part], rng)
        else:
            tensors[name] = torch.zeros(shape)
    return tensors
