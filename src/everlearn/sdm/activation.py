"""Which fixed locations a cue activates. Every design is a search by the one Hamming kernel."""

from collections.abc import Callable

import numpy as np

from everlearn.sdm.design import Design
from everlearn.sdm.packed import Packed, byte_width, every_bit, ones, random_rows
from everlearn.sdm.search import Integers
from everlearn.sdm.store import CodeStore, Follower, Hits


def draw_addresses(design: Design, count: int) -> Packed:
    """The hard locations' addresses, as the kernel searches them."""
    # A child stream, or patterns that a caller drew with the same seed would be these very rows.
    [rng] = np.random.default_rng(design.seed).spawn(1)
    if design.coordinates is None:
        rows = random_rows(count, design.bits, rng)
        return _balanced(rows, design.bits, rng) if design.activation == "top-k" else rows
    # A selected coordinate that must be 0 is a one in a second half, which meets the cue inverted.
    half, halves = byte_width(design.bits), 1 + (design.activation == "selected")
    rows = np.zeros((count, half * halves), np.uint8)
    while len(short := np.flatnonzero(ones(rows) < design.coordinates)):
        byte, bit = _random_places(len(short), design.bits, rng)
        free = (rows[short, byte] | rows[short, byte - half]) & bit == 0
        rows[short, byte + half * rng.integers(halves, size=len(short))] |= bit * free
    return rows


def _balanced(rows: Packed, bits: int, rng: np.random.Generator) -> Packed:
    """Flip bits until each row is half ones. Or else the emptiest would win every sparse cue."""
    excess = ones(rows) - bits // 2
    uneven = np.flatnonzero(excess)
    while len(uneven):
        byte, bit = _random_places(len(uneven), bits, rng)
        helps = (rows[uneven, byte] & bit > 0) == (excess[uneven] > 0)
        rows[uneven, byte] ^= bit * helps
        excess[uneven] -= np.sign(excess[uneven]) * helps
        uneven = uneven[excess[uneven] != 0]
    return rows


def _random_places(count: int, bits: int, rng: np.random.Generator) -> tuple[Integers, Packed]:
    places = rng.integers(bits, size=count)
    return places // 8, (128 >> places % 8).astype(np.uint8)


class Activation:
    """Finds the fixed locations that an address activates, in any of the designs."""

    def __init__(self, design: Design, addresses: Packed) -> None:
        self._design = design
        self.addresses = CodeStore(8 * addresses.shape[1])
        self.addresses.append(addresses)
        self.most_hits = design.active or len(addresses)
        self._radii = np.array([design.bits if design.radius is None else design.radius])
        self._all_ones = every_bit(design.bits)

    def hits(self, cues: Packed, written: int | Integers, threads: int = 1) -> Hits:
        """The locations that each cue activates in a memory that holds `written` patterns."""
        queries, radii = self._queries(cues, written)
        return self.addresses.nearest(queries, self.most_hits, radii, threads=threads)

    def for_passes(self, count: int, written: int) -> Callable[[Packed], Hits]:
        """`hits` for the passes of a read of `count` cues, each of which moves them a little."""
        if count > 1:
            return lambda cues: self.hits(cues, written)
        follower = Follower(self.addresses, self.most_hits)
        return lambda cue: follower.nearest(*self._queries(cue, written))

    def _queries(self, cues: Packed, written: int | Integers) -> tuple[Packed, Integers]:
        design = self._design
        if design.activation == "adaptive":
            return cues, np.atleast_1d(self.radius(written))
        if design.activation == "selected":
            cues = np.hstack([cues, cues ^ self._all_ones])
        # This is the distance to an address all of whose ones are on in the cue.
        return cues, ones(cues) - design.coordinates if design.coordinates else self._radii

    def radius(self, written: int | Integers) -> Integers:
        """The adaptive radius: Kanerva's optimum for the load."""
        from everlearn.sdm.theory import optimal_radius

        return optimal_radius(self._design.bits, self.addresses.count, np.maximum(written, 1))
