"""Fixed locations: Kanerva's memory, whose size never changes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from everlearn.core.errors import EverlearnError
from everlearn.core.model_file import Snapshot
from everlearn.sdm import counters
from everlearn.sdm.activation import Activation, draw_addresses
from everlearn.sdm.banks import Answers, Bank
from everlearn.sdm.counters import CONFIDENCE, PASSES
from everlearn.sdm.design import Design
from everlearn.sdm.packed import Packed, byte_width, ones
from everlearn.sdm.recall import Judge, Recall
from everlearn.sdm.receipts import Receipts
from everlearn.sdm.store import Hits

_HITS_AT_ONCE = 1 << 20
_MOST_AT_ONCE = 1024
_LEAST_FIRMNESS = 0.5


class FixedLocations:
    """Counters for the addresses written, and from the first write of other data, for that too.

    A read cleans up its cue on the first before it reads the second. So hetero-association bears
    as much noise as auto-association does, and can tell whether it knows the cue.
    """

    def __init__(self, design: Design, count: int, snapshot: Snapshot | None = None) -> None:
        self._design, self.count = design, count
        self._echo = Bank(design.bits, count, design)
        self._data = self._echo
        if snapshot.settings["separate_data"] if snapshot else design.data_bits != design.bits:
            self._data = Bank(design.data_bits, count, design)
        self._receipts = None if snapshot else Receipts(count)
        if snapshot:
            if snapshot.settings.get("receipts"):  # Version 0.1.0 kept none.
                self._receipts = Receipts(count, snapshot.array("receipts", np.uint64, None, 2))
            width = byte_width(design.bits) * (1 + (design.activation == "selected"))
            addresses = snapshot.array("addresses", np.uint8, count, width)
            for name, bank in self._banks().items():
                bank.restore(snapshot, name, count)
            if self._data is self._echo and design.data_bits != design.bits:
                raise ValueError("it lacks counters for its data")
        else:
            addresses = draw_addresses(design, count)
        self.activation = Activation(design, addresses)
        self.at_once = max(1, min(_MOST_AT_ONCE, _HITS_AT_ONCE // self.activation.most_hits))

    @property
    def nbytes(self) -> int:
        """The memory of the addresses and of each bank of counters."""
        return self.activation.addresses.nbytes + sum(b.nbytes for b in self._banks().values())

    def write(self, addresses: Packed, data: Packed, written: int, threads: int) -> None:
        """Add each row to the locations that its address activates."""
        if self._data is self._echo and not (data is addresses or np.array_equal(data, addresses)):
            self._data = self._echo.copy()
        loads = np.arange(written + 1, written + 1 + len(addresses))
        hits = self.activation.hits(addresses, loads, threads)
        self._echo.write(hits, addresses)
        if self._data is not self._echo:
            self._data.write(hits, data)
        if self._receipts:
            self._receipts.note(addresses, data)

    def forget(self, addresses: Packed) -> int:
        """Always an error, since patterns share their locations."""
        raise EverlearnError(
            "patterns in fixed locations overlap, so one cannot be erased; "
            "write other data to its address, or use locations=None"
        )

    def read(self, cues: Packed, iterations: int, judge: Judge) -> Packed:
        """The data for each cue, after cleaning the cue up."""
        if self._data is self._echo:
            activate = self.activation.for_passes(len(cues), judge.written)
            return self._settle(cues, iterations, activate)[0]
        if iterations == 1:
            return self._data.read(self.activation.hits(cues, judge.written))[0]
        return self.recall(cues, iterations, judge).patterns

    def recall(self, cues: Packed, iterations: int, judge: Judge) -> Recall:
        """A read, judged by its firmness and checked against the receipts."""
        activate = self.activation.for_passes(len(cues), judge.written)
        patterns, report = self._settle(cues, iterations, activate)
        hits, distances = activate(patterns), ones(cues ^ patterns)
        # A noisy cue gives weak sums even when it is right, so firmness is judged where it led.
        firmness = self._echo.read(hits)[1][:, CONFIDENCE] * (report[:, CONFIDENCE] > 0)
        known = judge.near(distances, ones(cues), ones(patterns)) & (firmness >= _LEAST_FIRMNESS)
        report[:, CONFIDENCE] = firmness
        written = self._receipts.cover(cues) if self._receipts else np.zeros(len(cues), bool)
        addresses = np.where(written[:, None], cues, patterns)
        if self._data is not self._echo:
            # A cue that is not known, or is itself an address, can only have drifted away.
            unmoved = np.flatnonzero(~known | written | (iterations == 1))
            if len(unmoved):
                hits[0][unmoved], hits[1][unmoved] = activate(cues[unmoved])
            passes = report[:, PASSES]
            patterns, report = self._data.read(hits)
            report[:, PASSES] = passes
        verified = self._receipts.confirm(addresses, patterns) if self._receipts else None
        return Recall.of(patterns, report, known | written, ones(cues ^ addresses), verified)

    def snapshot(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        """The settings and arrays to store."""
        arrays: dict[str, NDArray[Any]] = {"addresses": self.activation.addresses.take()}
        for name, bank in self._banks().items():
            arrays |= bank.arrays(name, self.count)
        if self._receipts:
            arrays["receipts"] = self._receipts.pairs()
        separate = self._data is not self._echo
        return {"separate_data": separate, "receipts": bool(self._receipts)}, arrays

    def _banks(self) -> dict[str, Bank]:
        return {"echo": self._echo} | ({} if self._data is self._echo else {"data": self._data})

    def _settle(self, cues: Packed, iterations: int, activate: Callable[[Packed], Hits]) -> Answers:
        """Read again and again, each time at the last result, until that is final."""
        bank, left, waiting = self._echo, len(cues), np.arange(len(cues))
        words, work = bank.words(cues), bank.work(self.activation.most_hits)
        queries, patterns = words.copy(), np.empty_like(words)
        report = np.zeros((left, 3), np.float32)
        rest = bank.valid, bank.settings, work, words, waiting, queries, patterns, report
        for _ in range(iterations):
            distances, positions = activate(cues)
            left = counters.read(bank.counters, distances, positions, *rest)
            if not left:
                break
            cues = bank.packed(queries[:left])
        return bank.packed(patterns), report
