"""The memory as the paper describes it: each byte reads both tiers, and is then written to them.

No retrieved vector is formed. Retrieval is linear in the slots, so each slot carries its logits,
and a write moves those as it moves the slot. A chunk of time is read by one matrix product with the
logits that it starts with, and then mended for the writes inside it. All this runs on the CPU.
"""

from collections.abc import Iterator, Mapping

import numpy as np
import torch
from torch import Tensor

from everlearn.cmp import scans
from everlearn.cmp.codes import Codes, SparseCodes
from everlearn.cmp.loops import Array
from everlearn.cmp.memory import PROMOTION_MATCHES, WRITE_RATES, Tier
from everlearn.cmp.settings import BYTES

_CHUNK = 48
"""Mending grows with the chunk. Below this, the matrix products slow down."""


class Recurrence:
    """What the memory does in some sequences of codes. Each starts from the slots as they are.

    `sequences` (count, time) holds rows of `codes`. The tiers change only in `keep`.
    """

    def __init__(self, tiers: Mapping[str, Tier], codes: Codes, sequences: Tensor) -> None:
        self._tiers, self._codes, self._length = tiers, codes, sequences.shape[1]
        self._sizes = [len(tier.matches) for tier in tiers.values()]
        values = codes.values.cpu().contiguous().numpy()
        dense = torch.arange(values.shape[1])[None]
        units = (codes.units if isinstance(codes, SparseCodes) else dense).cpu().numpy()
        similarity = np.empty((sequences.numel(), sum(self._sizes)), values.dtype)
        self._writes, scratch = self._room_for_writes(len(sequences)), np.empty_like(similarity[0])
        for number, rows in enumerate(sequences.cpu().contiguous().numpy()):
            self._memory, start = self._copy_of_slots(), number * self._length
            scans.read_and_write(
                self._memory, units, values, rows, start, similarity, self._writes, scratch
            )
        self._attention = torch.from_numpy(similarity)
        for tier, part in zip(tiers.values(), self._attention.split(self._sizes, 1), strict=True):
            for strip in part.split(1024):  # Strips stay in the cache.
                strip.copy_(tier.attend(strip))
        promoted = self._writes.promoted[: self._writes.counts[1]]
        self._promoted = torch.from_numpy(promoted).to(sequences.device)

    def add_logits(self, logits: Tensor, readouts: Mapping[str, Tensor]) -> None:
        """Add both retrievals' terms of Eq. 6 to `logits` (positions, 256)."""
        at_start = [tier.slots.T @ readouts[name] for name, tier in self._tiers.items()]
        by_source = [self._codes.times(readouts[name]) for name in self._tiers]
        if len(self._promoted):
            by_source.append(self._promoted @ readouts["register"])
        sources, total = torch.cat(by_source).cpu().numpy(), logits.cpu()
        attention, scratch = self._attention.numpy(), np.empty_like(sources[0])
        for start, end, first, last in self._chunks():
            if start % self._length == 0:
                by_slot = torch.cat(at_start).cpu()
            total[start:end].addmm_(self._attention[start:end], by_slot)
            arrays = attention, sources, by_slot.numpy(), total.numpy(), scratch
            scans.repeat_writes(self._writes, first, last, end, *arrays)
        logits.copy_(total)

    def changes(self, errors: Tensor) -> Iterator[tuple[str, Tensor]]:
        """Eq. 8's sum of retrieval times error (positions, 256) for each tier, in one sequence."""
        device, errors = errors.device, errors.cpu()
        rows = [len(self._codes)] * len(self._tiers) + [len(self._promoted)]
        by_slot = errors.new_zeros(sum(self._sizes), BYTES)
        by_source = errors.new_zeros(sum(rows), BYTES)
        arrays = self._attention.numpy(), by_source.numpy(), by_slot.numpy(), errors.numpy()
        scratch = np.empty_like(arrays[-1][0])
        for start, end, first, last in reversed(self._chunks()):
            scans.trace_errors(self._writes, first, last, end, *arrays, scratch)
            by_slot.addmm_(self._attention[start:end].T, errors[start:end])
        *of_codes, of_promoted = by_source.to(device).split(rows)
        of_slots = by_slot.to(device).split(self._sizes)
        for number, (name, tier) in enumerate(self._tiers.items()):
            change = self._codes.outer(of_codes[number]).addmm_(tier.slots, of_slots[number])
            if name == "register":
                change.addmm_(self._promoted.T, of_promoted)
            yield name, change

    def keep(self) -> None:
        """Leave the tiers as the last sequence left them."""
        memory = self._memory
        slots = torch.from_numpy(memory.columns * memory.scale).split(self._sizes, 1)
        matches = torch.from_numpy(memory.matches).split(self._sizes)
        for number, tier in enumerate(self._tiers.values()):
            tier.slots.copy_(slots[number])
            tier.matches.copy_(matches[number])

    def _copy_of_slots(self) -> scans.Slots:
        def joined(field: str) -> Array:
            parts = [getattr(tier, field) for tier in self._tiers.values()]
            return torch.cat(parts, -1).cpu().numpy()

        matches, bounds = joined("matches"), np.cumsum([0, *self._sizes])
        rates = np.array([WRITE_RATES[name] for name in self._tiers])
        return scans.Slots(
            joined("slots"), np.ones_like(matches), matches, bounds, joined("threshold"), rates
        )

    def _room_for_writes(self, sequences: int) -> scans.Writes:
        """Each byte writes at most once to a tier. A slot may start with a promotion nearly due."""
        slots = next(iter(self._tiers.values())).slots
        due = min(self._sizes[0], self._length)
        promotions = sequences * (self._length // PROMOTION_MATCHES + due)
        size = sequences * self._length * len(self._tiers) + promotions
        dtype = slots.new_empty(0).cpu().numpy().dtype
        time, slot, source = np.empty((3, size), np.int64)
        shrink, add = np.empty((2, size), dtype)
        promoted = np.empty((promotions + 1, len(slots)), dtype)
        return scans.Writes(time, slot, source, shrink, add, promoted, np.zeros(2, np.int64))

    def _chunks(self) -> list[list[int]]:
        """Each chunk's start and end, in time and then among the writes."""
        within = np.arange(0, self._length, _CHUNK)
        starts = (np.arange(0, len(self._attention), self._length)[:, None] + within).ravel()
        edges = np.append(starts, len(self._attention))
        writes = self._writes.time[: self._writes.counts[0]].searchsorted(edges)
        return np.stack([edges[:-1], edges[1:], writes[:-1], writes[1:]], 1).tolist()
