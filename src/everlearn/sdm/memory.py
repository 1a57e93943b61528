"""`SDM`: the interface to sparse distributed memory."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Literal, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from everlearn.core.contracts import Fact
from everlearn.core.errors import EverlearnError, real_number, whole_number
from everlearn.core.learner import Learner
from everlearn.core.model_file import Snapshot
from everlearn.core.threads import Threaded
from everlearn.sdm.allocated import AllocatedLocations
from everlearn.sdm.design import Design, design
from everlearn.sdm.fixed import FixedLocations
from everlearn.sdm.packed import Packed, as_packed, is_table
from everlearn.sdm.recall import Judge, Recall
from everlearn.sdm.store import in_tasks

Result = TypeVar("Result")

ITERATIONS = 10
MAX_NOISE = 0.25
_FIXED_LOCATIONS = 8000  # The most that the CALM paper uses.
_MOST_ITERATIONS = 1000
_MOST_WRITTEN = 1 << 62


class SDM(Learner, Threaded):
    """Kanerva's sparse distributed memory: write patterns once, and recall them from noisy cues.

    Patterns are rows of packed bits. A write adds to the counters of the few locations that its
    address activates, and a read sums them. By default each new address gets a location, so every
    pattern is kept and the memory grows. Fixed locations keep the size constant, and hold about
    0.1 random patterns each, but far fewer that resemble one another; past that, the oldest fade.

    Any number of threads may read at once. Writing waits for them, and they for it.

    >>> patterns = np.random.default_rng(0).integers(0, 256, (50, 32), np.uint8)
    >>> memory = SDM(bits=256)
    >>> memory.write(patterns)
    >>> cue = patterns[7].copy()
    >>> cue[:4] = 0
    >>> np.array_equal(memory.read(cue), patterns[7]), memory.recall(cue).status
    (True, 'recalled')

    Args:
        bits: the length of an address.
        locations: how many fixed locations. None allocates one for each new address, as does
            "auto" unless `activation` or `active` is set: then it means 8,000.
        data_bits: the length of the data, if it differs from an address's.
        activation: "top-k" takes the `active` nearest locations, and "radius" those within
            `radius`. "adaptive" shrinks a radius as patterns arrive. In Jaeckel's designs each
            location tests a few `coordinates`: for values of its own in "selected", and for ones
            in "hyperplane", which is meant for sparse patterns.
        active: None means 96 of 8,000 fixed locations, growing as the cube root, or 1 allocated.
        radius: None activates about as many. With allocated locations, a write this near to a
            location goes to it, and None means 0.
        coordinates: None activates about as many in "selected", and means 2 in "hyperplane".
        weights: how a location counts by its distance: "plain", "linear" or "exponential".
        decay: the exponential weights' fall for each bit. None means 3 / sqrt(bits).
        rule: "kanerva" adds the data. "error-correcting" adds only what a read still lacks, so
            later data replaces earlier. "protected" also spares the locations used most.
        counter_limit: counters saturate at plus and minus this.
        cue_weight: how much the cue itself counts in cleaning it up, beside a fresh write's 1.
        seed: fixes the addresses of fixed locations.
        threads: how many threads share a large batch. None means one for each processor.
    """

    kind = "sdm"

    def __init__(
        self,
        bits: int = 1024,
        locations: int | Literal["auto"] | None = "auto",
        *,
        data_bits: int | None = None,
        activation: str = "top-k",
        active: int | None = None,
        radius: int | None = None,
        coordinates: int | None = None,
        weights: str = "linear",
        decay: float | None = None,
        rule: str = "protected",
        counter_limit: int = 127,
        cue_weight: float = 0.1,
        seed: int = 0,
        threads: int | None = None,
    ) -> None:
        if isinstance(locations, str) and locations == "auto":
            locations = None if activation == "top-k" and active is None else _FIXED_LOCATIONS
        chosen = design(
            bits=bits,
            locations=locations,
            data_bits=data_bits,
            activation=activation,
            active=active,
            radius=radius,
            coordinates=coordinates,
            weights=weights,
            decay=decay,
            rule=rule,
            counter_limit=counter_limit,
            cue_weight=cue_weight,
            seed=seed,
        )
        self._start(chosen, threads)

    def _start(self, chosen: Design, threads: int | None, stored: Snapshot | None = None) -> None:
        super().__init__()
        self._design, self.threads = chosen, threads
        written = stored.settings["written"] if stored else 0
        self._written = whole_number("written", written, 0, _MOST_WRITTEN)
        self._locations = (
            FixedLocations(chosen, chosen.locations, stored)
            if chosen.locations
            else AllocatedLocations(chosen, stored)
        )

    @property
    def design(self) -> Design:
        """The settings, with their defaults filled in."""
        return self._design

    @property
    def bits(self) -> int:
        """The length of an address."""
        return self._design.bits

    @property
    def locations(self) -> int:
        """How many locations there are now."""
        return self._locations.count

    @property
    def written(self) -> int:
        """How many patterns have been written, counting repeats."""
        return self._written

    @property
    def radius(self) -> int | None:
        """The radius in force, if there is one."""
        if self._design.activation == "adaptive" and isinstance(self._locations, FixedLocations):
            return int(self._locations.activation.radius(self._written))
        return self._design.radius

    @property
    def size(self) -> int:
        """The bytes that addresses and counters take."""
        return self._locations.nbytes

    def write(self, addresses: ArrayLike, data: ArrayLike | None = None) -> None:
        """Store each row of `data` at its address, in order. With no data, store the addresses."""
        rows, values = self._checked(addresses, data)
        with self._lock.writing():
            step = self._locations.at_once
            for start in range(0, len(rows), step):
                some = rows[start : start + step]
                given = some if values is rows else values[start : start + step]
                self._locations.write(some, given, self._written, self._threads)
                self._written += len(some)

    def read(self, cues: ArrayLike, iterations: int = ITERATIONS) -> Packed:
        """The data for one cue, or for each row of cues. Zeros where nothing is found.

        With fixed locations, each pass cleans up the cue for the next, at most `iterations` times.
        """
        pieces = self._ask(self._locations.read, cues, iterations, MAX_NOISE)
        patterns = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
        return patterns if is_table(cues) else patterns[0]

    def recall(
        self, cues: ArrayLike, iterations: int = ITERATIONS, max_noise: float = MAX_NOISE
    ) -> Recall:
        """A read, with its confidence, and whether each cue was stored.

        A cue counts as stored if it leads to an address that differs in at most the share
        `max_noise` of its bits, or for sparse patterns, in twice that share of their ones.
        Allocated locations also refuse a cue that differs from the address as other addresses do,
        and fixed ones check the result against a checksum of what was written.
        """
        max_noise = real_number("max_noise", max_noise, 0, 0.5)
        result = Recall.joined(self._ask(self._locations.recall, cues, iterations, max_noise))
        return result if is_table(cues) else result[0]

    def forget(self, addresses: ArrayLike) -> int:
        """Erase the allocated locations that writes to these addresses would reach; count them."""
        rows = as_packed("addresses", addresses, self.bits)
        with self._lock.writing():
            return self._locations.forget(rows)

    def describe(self) -> list[Fact]:
        """Its design, and how much has been written."""
        placed = "fixed" if self.design.locations else "allocated"
        return [
            Fact("bits", self.design.bits),
            Fact("data_bits", self.design.data_bits),
            Fact("locations", self.locations, f"{self.locations:,}, {placed}"),
            Fact("written", self.written),
            Fact("settings", asdict(self.design)),
        ]

    def __repr__(self) -> str:
        kind = "fixed" if self._design.locations else "allocated"
        return (
            f"<SDM: {self.bits:,} bits, {self.locations:,} {kind} locations, "
            f"{self.written:,} patterns written>"
        )

    def _checked(self, addresses: ArrayLike, data: ArrayLike | None) -> tuple[Packed, Packed]:
        bits, data_bits = self._design.bits, self._design.data_bits
        rows = as_packed("addresses", addresses, bits)
        if data is None and data_bits != bits:
            raise EverlearnError(f"this memory needs data of {data_bits} bits with each address")
        values = rows if data is None else as_packed("data", data, data_bits)
        if len(values) != len(rows):
            raise EverlearnError(f"got {len(rows):,} addresses but {len(values):,} rows of data")
        return rows, values

    def _ask(
        self,
        answer: Callable[[Packed, int, Judge], Result],
        cues: ArrayLike,
        iterations: int,
        max_noise: float,
    ) -> list[Result]:
        bits, locations = self._design.bits, self._locations
        rows = as_packed("cues", cues, bits)
        if iterations is not ITERATIONS:
            iterations = whole_number("iterations", iterations, 1, _MOST_ITERATIONS)
        with self._lock.reading():
            judge = Judge(bits, self._written, max_noise)
            if len(rows) == 1:
                return [answer(rows, iterations, judge)]
            return in_tasks(
                lambda some: answer(rows[some], iterations, judge),
                len(rows),
                locations.at_once,
                locations.count * rows.size,
                self._threads,
            )

    def _snapshot(self) -> Snapshot:
        settings, arrays = self._locations.snapshot()
        return Snapshot(
            settings | {"design": asdict(self._design), "written": self._written}, arrays
        )

    @classmethod
    def _restore(cls, snapshot: Snapshot) -> Self:
        memory = cls.__new__(cls)
        memory._start(design(**snapshot.settings["design"]), None, snapshot)
        return memory
