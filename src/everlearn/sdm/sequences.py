"""`SequenceMemory`: sequences of patterns, each stored under the few that came before it."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from everlearn.core.contracts import Fact
from everlearn.core.errors import EverlearnError, whole_number
from everlearn.core.learner import Learner
from everlearn.core.model_file import Snapshot
from everlearn.sdm.algebra import permute
from everlearn.sdm.memory import SDM
from everlearn.sdm.packed import Packed, as_packed, byte_width, ones
from everlearn.sdm.recall import Recall

_MOST_ORDER = 64
_MORE = 0xFF
"""The byte stored before each item. At the end of a sequence it is 0, as is an empty read."""


class SequenceMemory(Learner):
    """Continues a stored sequence from any stretch of it, even a noisy one.

    A context binds the last few items, each permuted by how far back it lies. An item is written
    under its contexts of every length up to `order`, and the longest one known answers. Sequences
    that share `order` items in a row cannot be told apart after them, and the later one wins.

    >>> steps = np.random.default_rng(0).integers(0, 256, (6, 32), np.uint8)
    >>> memory = SequenceMemory(bits=256)
    >>> memory.write(steps)
    >>> np.array_equal(memory.complete(steps[2]), steps[3:])
    True

    Args:
        bits: the length of an item.
        order: the longest context.
        settings: other arguments of `SDM`. Locations are allocated unless `locations` is given.
    """

    kind = "sdm-sequences"

    def __init__(self, bits: int = 1024, order: int = 3, **settings: Any) -> None:
        super().__init__()
        self._order = whole_number("order", order, 1, _MOST_ORDER)
        if "data_bits" in settings:
            raise EverlearnError("a sequence memory stores its items, so it takes no data_bits")
        settings.setdefault("locations", None)
        self._memory = SDM(bits, data_bits=8 + whole_number("bits", bits, 1), **settings)

    @property
    def bits(self) -> int:
        """The length of an item."""
        return self._memory.bits

    @property
    def order(self) -> int:
        """How many items make the longest context."""
        return self._order

    @property
    def locations(self) -> int:
        """How many its memory has now."""
        return self._memory.locations

    def write(self, sequence: ArrayLike) -> None:
        """Store a sequence: a row for each item."""
        items = as_packed("sequence", sequence, self._memory.bits)
        following = np.zeros((len(items), 1 + items.shape[1]), np.uint8)
        following[:-1, 0], following[:-1, 1:] = _MORE, items[1:]
        contexts = self._contexts(items)
        data = [following[back:] for back in range(len(contexts))]
        with self._lock.writing():
            self._memory.write(np.vstack(contexts), np.vstack(data))

    def next(self, recent: ArrayLike) -> Packed | None:
        """The item after these, or None if they end a sequence or are not known."""
        following = self.complete(recent, 1)
        return following[0] if len(following) else None

    def complete(self, recent: ArrayLike, max_items: int = 1000) -> Packed:
        """The items that follow these, until the sequence ends or is no longer known."""
        items = list(as_packed("recent", recent, self._memory.bits))
        given = len(items)
        with self._lock.reading():
            for _ in range(whole_number("max_items", max_items, 0)):
                found = self._longest_known(np.array(items[-self._order :]))
                if found is None or ones(found.patterns[:1]) <= 4:
                    break
                items.append(found.patterns[1:])
        return np.array(items[given:], np.uint8).reshape(-1, byte_width(self._memory.bits))

    def _contexts(self, items: Packed) -> list[Packed]:
        """For each length from 1 up, the context that ends at each item with so many behind it."""
        contexts = [items]
        for back in range(1, min(self._order, len(items))):
            contexts.append(contexts[-1][1:] ^ permute(items[:-back], back, self._memory.bits))
        return contexts

    def _longest_known(self, items: Packed) -> Recall | None:
        found = self._memory.recall(np.array([each[-1] for each in self._contexts(items)]))
        known = np.flatnonzero(found.known | found.blended)
        return found[known[-1]] if len(known) else None

    def describe(self) -> list[Fact]:
        """Its width, order and locations."""
        return [Fact(name, getattr(self, name)) for name in ("bits", "order", "locations")]

    def _snapshot(self) -> Snapshot:
        inner = self._memory._snapshot()
        return Snapshot(inner.settings | {"order": self._order}, inner.arrays)

    @classmethod
    def _restore(cls, snapshot: Snapshot) -> Self:
        sequences = cls(1, snapshot.settings["order"])
        sequences._memory = memory = SDM._restore(snapshot)
        if memory.design.data_bits != 8 + memory.bits:
            raise ValueError("its data and addresses do not fit together")
        return sequences
