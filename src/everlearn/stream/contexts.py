"""The contexts that a stream model conditions on, and the presets that list them."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Store(IntEnum):
    """Where the bytes that followed a context are counted."""

    BUFFER = 0  # the fast tier: the current passage only
    DENSE = 1  # a row for every context, which only orders 0 and 1 can afford
    WIDE = 2  # a hashed line for each half of the byte, for contexts with many successors
    NARROW = 3  # one hashed line for the whole byte


@dataclass(frozen=True)
class Context:
    """The last `order` bytes (up to 16) or the last `words` words (up to 2)."""

    store: Store
    order: int = 0
    words: int = 0
    shared: bool = False
    """Counted once for all regimes, and not for each apart."""
    parent: int = -1
    """The position of a shorter context. This one is written only where that one is in doubt."""


@dataclass(frozen=True)
class Preset:
    """A model's design. Files store only its name, so changing one changes the file format."""

    contexts: tuple[Context, ...]
    """From short to long, with the buffer last: each refines the estimate of those before it."""
    doubt: float
    """A second regime is consulted while it is within this many bits of the first."""


PRESETS = {
    "default": Preset(
        (
            Context(Store.DENSE, order=0),
            Context(Store.WIDE, order=2),
            Context(Store.WIDE, order=3),
            Context(Store.WIDE, words=1),
            Context(Store.NARROW, order=5, shared=True),
            Context(Store.NARROW, order=6),
            Context(Store.NARROW, words=2, shared=True, parent=3),
            Context(Store.NARROW, order=11, shared=True, parent=5),
            Context(Store.BUFFER, order=1),
            Context(Store.BUFFER, words=1),
            Context(Store.BUFFER, order=4),
        ),
        doubt=2.0,
    ),
    "fast": Preset(
        (
            Context(Store.DENSE, order=1),
            Context(Store.NARROW, order=3),
            Context(Store.NARROW, order=5, shared=True),
            Context(Store.NARROW, order=7),
            Context(Store.BUFFER, order=3),
        ),
        doubt=1.0,
    ),
}

_RECORD = np.dtype(
    [(name, np.uint64) for name in ("near_mask", "far_mask")]
    + [(name, np.int64) for name in ("words", "store", "private", "parent")]
)


def as_records(contexts: tuple[Context, ...]) -> NDArray[Any]:
    """The form that kernels read, so that one compiled kernel serves every preset."""
    records = []
    for context in contexts:
        far, near = divmod(256 ** (context.order or 8 * context.words) - 1, 1 << 64)
        records.append(
            (near, far, context.words, context.store, not context.shared, context.parent)
        )
    return np.array(records, _RECORD)
