"""The parts of a stream model held together: regimes come and go in all of them at once."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from everlearn.core.model_file import Snapshot
from everlearn.kernels.arrays import aligned
from everlearn.stream import regimes, router
from everlearn.stream.contexts import Preset, as_records
from everlearn.stream.readout import Readout
from everlearn.stream.regimes import RELIABLE_SAMPLE_BYTES, Regimes
from everlearn.stream.router import Router
from everlearn.stream.signatures import Sample, distance
from everlearn.stream.state import HISTORY_FIELDS, MAX_REGIMES, Network, Text
from everlearn.stream.tables import Tables

_UNRELATED = 0.3
"""At this distance, what one regime's readout has learned is no guide for another."""
_RECENT_BYTES = 16_000_000
"""A regime's claim to space halves once it has idled this long, or a sixteenth of a large cap."""
_REGIME_SHARE = 3
"""Empty regimes may take up one part in this many of the size cap."""


class Parts:
    """Tables, router, readout and regimes, kept within `max_bytes` together."""

    def __init__(self, preset: Preset) -> None:
        self.preset, self.max_bytes = preset, 0
        self.tables, self.router = Tables(preset.contexts), Router()
        self.readout, self.regimes = Readout(len(preset.contexts)), Regimes()
        shared_bytes = self.tables.nbytes
        self.tables.clear(0)
        self._bytes_beside_tables = (
            router.BYTES_PER_REGIME + regimes.BYTES_PER_REGIME + self.readout.bytes_per_regime
        )
        self._empty_regime_bytes = self._bytes_beside_tables + self.tables.nbytes - shared_bytes
        self.history = np.zeros(HISTORY_FIELDS, np.uint64)
        """The last bytes learned. The next call continues from them, as the next line of a file."""
        self.clock = 0
        """Bytes learned so far."""
        self._connect()

    @property
    def nbytes(self) -> int:
        """What counts towards `max_bytes`."""
        return self.tables.nbytes + self.regimes.count * self._bytes_beside_tables

    def regime_for(self, sample: Sample, tolerance_scale: float = 1.0) -> int:
        """Give text to the regime that it resembles, or to a new one if it resembles none."""
        regime = self._match_or_create(sample, tolerance_scale)
        if sample.length >= RELIABLE_SAMPLE_BYTES or not self.regimes.signatures[regime].any():
            self.regimes.add_sample(regime, sample)
        else:
            self._pool(regime, sample)
        return regime

    def regime_for_short(self, text: Text) -> int:
        """Give a text that is too short to judge to the regime that suits it best."""
        regime, sample = self.regimes.likeliest_regime(text)
        self._pool(regime, sample)
        return regime

    def wrote(self, regime: int, count: int, review: bool) -> None:
        """Account for bytes that a kernel just wrote."""
        self.clock += count
        self.regimes.sizes[regime] += count
        self.regimes.last_used[regime] = self.clock
        self.router.observed(regime, count)
        if review:
            self.tables.review(*self._space())

    def absorb(self, other: "Parts", threads: int) -> None:
        """Add what another model with the same contexts has learned."""
        self.clock += other.clock
        self.tables.absorb(0, other.tables, 0, threads, shared=True)
        sizes = other.regimes.sizes
        for theirs in np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)].tolist():
            regime = self._match_or_create(other.regimes.sample(theirs))
            self._absorb_regime(regime, other, theirs, threads)
            self.tables.fit(*self._space())

    def network_without(self, other: "Parts") -> Network:
        """The network, with no text routed to the regimes that `other` has too, unless all are."""
        twins, scales = self.regimes.twins(other.regimes), aligned(self.router.scales.copy())
        if not twins.all():
            scales[np.flatnonzero(twins)] = 0
        return self.network._replace(router_scales=scales)

    def arrays(self) -> dict[str, NDArray[Any]]:
        """What a model file stores of it, by name."""
        count = self.regimes.count
        return (
            self.tables.arrays(count)
            | self.router.arrays(count)
            | self.readout.arrays(count)
            | self.regimes.arrays()
            | {"history": self.history}
        )

    def restore(self, snapshot: Snapshot) -> None:
        """Take its state from a model file. Raises ValueError if that makes no sense."""
        self.regimes.restore(snapshot)
        for part in (self.tables, self.router, self.readout):
            part.restore(snapshot, self.regimes.count)
        self.history[:] = snapshot.array("history", np.uint64, len(self.history))
        self.clock = int(self.regimes.sizes.sum())
        if self.nbytes > self.max_bytes:
            raise ValueError("it is larger than its own max_size")
        self._connect()

    @property
    def _max_regimes(self) -> int:
        """As the cap rises, regimes get both more numerous and larger."""
        affordable = self.max_bytes // (_REGIME_SHARE * self._empty_regime_bytes)
        return min(MAX_REGIMES, affordable, math.isqrt(self.max_bytes) // 250)

    def _space(self) -> tuple[int, NDArray[np.float64]]:
        """The bytes that tables may take, and each regime's claim, which fades while it is idle."""
        count = self.regimes.count
        idle = self.clock - self.regimes.last_used[:count]
        claims = 1 / (1 + idle / max(self.max_bytes / 16, _RECENT_BYTES))
        return self.max_bytes - count * self._bytes_beside_tables, claims

    def _pool(self, regime: int, sample: Sample) -> None:
        """Short texts of a new kind start a regime together, for those that come after them."""
        if together := self.regimes.pool(regime, sample):
            self.regime_for(together)

    def _match_or_create(self, sample: Sample, tolerance_scale: float = 1.0) -> int:
        nearest, is_new = self.regimes.judge(sample, tolerance_scale)
        return self._new_regime(nearest, sample) if is_new and self._max_regimes > 1 else nearest

    def _new_regime(self, like: int, sample: Sample) -> int:
        similarity = max(
            0, 1 - distance(self.regimes.signatures[like], sample.signature) / _UNRELATED
        )
        if self.regimes.count < self._max_regimes:
            regime = self.regimes.count
            self.router.make_room(regime + 1)
            self.readout.make_room(regime + 1)
            self._connect()
        else:
            kept, regime = self.regimes.closest_pair()
            self._absorb_regime(kept, self, regime)
            self.router.clear(regime)
            self.regimes.clear(regime)
        self.tables.clear(regime)
        self.readout.inherit(regime, like, similarity)
        self.regimes.last_used[regime] = self.clock
        # Counted last, so that an interrupt never leaves a regime without its tables.
        self.regimes.count = max(self.regimes.count, regime + 1)
        self.tables.fit(*self._space())
        return regime

    def _absorb_regime(self, regime: int, other: "Parts", theirs: int, threads: int = 1) -> None:
        self.tables.absorb(regime, other.tables, theirs, threads)
        self.router.absorb(regime, other.router, theirs)
        self.readout.absorb(regime, other.readout, theirs)
        self.regimes.absorb(regime, other.regimes, theirs)

    def _connect(self) -> None:
        """Point the kernels at the current arrays."""
        self.network = Network(
            contexts=as_records(self.preset.contexts),
            doubt=self.preset.doubt,
            table_starts=self.tables.starts,
            table_shifts=self.tables.shifts,
            table_room=self.tables.room,
            router_counts=self.router.counts,
            router_scales=self.router.scales,
            weights=self.readout.weights,
            protection=self.readout.protection,
        )
