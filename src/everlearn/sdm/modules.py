"""Memories made of several modules, each with an input of its own, as in CALM's section 3.6."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from everlearn.core.contracts import Fact
from everlearn.core.errors import EverlearnError, whole_number
from everlearn.core.learner import Learner
from everlearn.core.model_file import Snapshot
from everlearn.sdm.memory import MAX_NOISE, SDM
from everlearn.sdm.packed import Packed, as_packed, byte_width, every_bit, is_table, ones
from everlearn.sdm.recall import Judge, Recall

Inputs = Sequence[ArrayLike | None]
"""A row, or rows, for each module. In a read, None stands for an input that is missing."""

_MOST_MODULES = 1024
_DOUBTFUL_VOTE = 0.1


class Committee(Learner):
    """Modules that each map their own input to the same data, and vote on it bit by bit.

    A vote weighs as much as its confidence, and a tenth of that if the module does not know its
    cue. So inputs that are missing, too noisy or ambiguous are outvoted.

    >>> sight, sound, names = np.random.default_rng(0).integers(0, 256, (3, 20, 32), np.uint8)
    >>> committee = Committee([256, 256], data_bits=256, locations=1000)
    >>> committee.write([sight, sound], names)
    >>> np.array_equal(committee.read([None, sound]), names)
    True

    Args:
        widths: the bits of each module's input.
        data_bits: the bits of the data.
        settings: other arguments of `SDM`. Each module gets a seed of its own.
    """

    kind = "sdm-committee"

    def __init__(self, widths: Sequence[int], data_bits: int, **settings: Any) -> None:
        super().__init__()
        self._modules = _modules(widths, data_bits=data_bits, **settings)

    @property
    def modules(self) -> tuple[SDM, ...]:
        """The memory of each input, to be looked at and not written to."""
        return tuple(self._modules)

    def write(self, inputs: Inputs, data: ArrayLike) -> None:
        """Store the data under each input that is present."""
        rows = _checked(self._modules, inputs)
        with self._lock.writing():
            for number, each in rows.items():  # The first refuses bad data before anything changes.
                self._modules[number].write(each, data)

    def read(self, inputs: Inputs) -> Packed:
        """The data that wins the vote."""
        return self.recall(inputs).patterns

    def recall(self, inputs: Inputs) -> Recall:
        """The vote. It is known if a module recalls just that, and confident as all agree."""
        rows, bits = _checked(self._modules, inputs), self._modules[0].design.data_bits
        with self._lock.reading():
            votes = [self._modules[number].recall(each) for number, each in rows.items()]
        tally = np.zeros((len(votes[0].patterns), bits), np.float32)
        for vote in votes:
            # A blend has no confidence, but most of its bits are right.
            firmness = np.where(vote.blended, 1, vote.confidence)
            weight = (firmness * np.where(vote.known, 1, _DOUBTFUL_VOTE))[:, None]
            tally += np.where(np.unpackbits(vote.patterns, axis=1, count=bits), weight, -weight)
        patterns = np.packbits(tally > 0, axis=1)
        known = np.any([vote.known & (vote.patterns == patterns).all(axis=1) for vote in votes], 0)
        result = Recall(
            patterns=patterns,
            known=known,
            blended=np.any([vote.known | vote.blended for vote in votes], axis=0) & ~known,
            confidence=np.abs(tally).mean(axis=1) / len(votes),
            activated=np.sum([vote.activated for vote in votes], axis=0),
            distance=np.sum([vote.distance for vote in votes], axis=0),
            iterations=np.max([vote.iterations for vote in votes], axis=0),
        )
        return result if _are_tables(inputs) else result[0]

    def describe(self) -> list[Fact]:
        """The facts of each module."""
        return _described(self._modules)

    def _snapshot(self) -> Snapshot:
        return _joined(self._modules)

    @classmethod
    def _restore(cls, snapshot: Snapshot) -> Self:
        committee = cls([1], 1, locations=None)
        committee._modules = _parted(snapshot)
        if len({module.design.data_bits for module in committee._modules}) != 1:
            raise ValueError("its modules do not fit together")
        return committee


class Hierarchy(Learner):
    """Modules that each clean up one input, under a higher layer that stores what came together.

    The higher layer reads the modules' outputs side by side, and so completes a whole episode
    from some of its parts.

    >>> who, where = np.random.default_rng(0).integers(0, 256, (2, 20, 32), np.uint8)
    >>> episodes = Hierarchy([256, 256], locations=2000)
    >>> episodes.write([who, where])
    >>> np.array_equal(episodes.read([who[3], None])[1], where[3])
    True

    Args:
        widths: the bits of each module's input.
        settings: other arguments of `SDM`, for the modules and the higher layer.
    """

    kind = "sdm-hierarchy"

    def __init__(self, widths: Sequence[int], **settings: Any) -> None:
        super().__init__()
        if "data_bits" in settings:
            raise EverlearnError("a hierarchy stores its inputs, so it takes no data_bits")
        self._modules = _modules(widths, **settings)
        self._top = SDM(_joined_bits(self._modules), **settings)

    @property
    def modules(self) -> tuple[SDM, ...]:
        """The memory of each input, without the higher layer. Not to be written to."""
        return tuple(self._modules)

    def write(self, inputs: Inputs) -> None:
        """Store episodes, each with all of its parts."""
        rows = _checked(self._modules, inputs)
        if len(rows) < len(self._modules):
            raise EverlearnError("a write needs an input for every module")
        with self._lock.writing():
            for module, each in zip(self._modules, rows.values(), strict=True):
                module.write(each)
            self._top.write(np.hstack(list(rows.values())))

    def read(self, inputs: Inputs) -> list[Packed]:
        """Every part of the episode that these inputs belong to."""
        return [part.patterns for part in self.recall(inputs)]

    def recall(self, inputs: Inputs) -> list[Recall]:
        """A result for each part. All say whether the inputs were stored together."""
        rows, widths = _checked(self._modules, inputs), [byte_width(m.bits) for m in self._modules]
        count = len(next(iter(rows.values())))
        parts = [np.zeros((count, width), np.uint8) for width in widths]
        with self._lock.reading():
            for number, cues in rows.items():
                lower = self._modules[number].recall(cues)
                parts[number] = np.where(
                    (lower.known | lower.blended)[:, None], lower.patterns, cues
                )
            # The first read fills in what is missing, and the second judges the whole.
            top = self._top.recall(self._top.read(np.hstack(parts)))
            written = self._top.written
        found = np.hsplit(top.patterns, np.cumsum(widths)[:-1])
        known, distance = top.known.copy(), np.zeros(count, np.int64)
        for number in rows:
            judge = Judge(self._modules[number].bits, written, MAX_NOISE)
            apart = ones(parts[number] ^ found[number])
            known &= judge.near(apart, ones(parts[number]), ones(found[number]))
            distance += ones(rows[number] ^ found[number])
        results = [
            replace(top, patterns=each & every_bit(module.bits), known=known, distance=distance)
            for each, module in zip(found, self._modules, strict=True)
        ]
        return results if _are_tables(inputs) else [result[0] for result in results]

    def describe(self) -> list[Fact]:
        """The facts of each module."""
        return _described(self._modules)

    def _snapshot(self) -> Snapshot:
        return _joined([*self._modules, self._top])

    @classmethod
    def _restore(cls, snapshot: Snapshot) -> Self:
        hierarchy, memories = cls([1], locations=None), _parted(snapshot)
        *hierarchy._modules, hierarchy._top = memories
        widths_differ = any(memory.design.data_bits != memory.bits for memory in memories)
        if widths_differ or hierarchy._top.bits != _joined_bits(hierarchy._modules):
            raise ValueError("its modules do not fit together")
        return hierarchy


def _modules(widths: Sequence[int], seed: int = 0, **settings: Any) -> list[SDM]:
    if not isinstance(widths, list | tuple) or not 0 < len(widths) <= _MOST_MODULES:
        raise EverlearnError(f"widths must list the bits of 1 to 1,024 modules, not {widths!r:.60}")
    first = whole_number("seed", seed, 0) * _MOST_MODULES + 1
    return [SDM(bits, seed=first + number, **settings) for number, bits in enumerate(widths)]


def _described(modules: list[SDM]) -> list[Fact]:
    facts = [{fact.name: fact.value for fact in module.describe()} for module in modules]
    line = "{bits:,} bits, {locations:,} locations, {written:,} written"
    return [Fact("modules", facts, rows=[[line.format(**each)] for each in facts])]


def _joined_bits(modules: list[SDM]) -> int:
    return sum(8 * byte_width(module.bits) for module in modules)


def _checked(modules: list[SDM], inputs: Inputs) -> dict[int, Packed]:
    """The inputs that are present, by the number of their module."""
    if not isinstance(inputs, list | tuple) or len(inputs) != len(modules):
        raise EverlearnError(f"expected a list of {len(modules)} inputs, one for each module")
    rows = {
        number: as_packed(f"input {number}", each, module.bits)
        for number, (each, module) in enumerate(zip(inputs, modules, strict=True))
        if each is not None
    }
    if len({len(each) for each in rows.values()}) != 1:
        raise EverlearnError("expected at least one input, and the same number of rows in each")
    return rows


def _are_tables(inputs: Inputs) -> bool:
    return any(is_table(each) for each in inputs if each is not None)


def _joined(memories: list[SDM]) -> Snapshot:
    snapshots = [memory._snapshot() for memory in memories]
    arrays = {
        f"{number}/{name}": array
        for number, snapshot in enumerate(snapshots)
        for name, array in snapshot.arrays.items()
    }
    return Snapshot({"modules": [snapshot.settings for snapshot in snapshots]}, arrays)


def _parted(snapshot: Snapshot) -> list[SDM]:
    def arrays(prefix: str) -> dict[str, Any]:
        named = snapshot.arrays.items()
        return {name.removeprefix(prefix): each for name, each in named if name.startswith(prefix)}

    modules = enumerate(snapshot.settings["modules"])
    return [SDM._restore(Snapshot(settings, arrays(f"{number}/"))) for number, settings in modules]
