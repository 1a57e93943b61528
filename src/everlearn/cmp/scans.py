"""The parts of the recurrent memory that must go one byte at a time.

Both tiers share one array of slots, the buffer's first. Every change to a slot is recorded as
`slot = keep * slot + add * source`, so that it can be repeated on anything linear in the slots.
"""

import math
from typing import NamedTuple

import numpy as np

from everlearn.cmp.loops import Array, add_scaled, code_times
from everlearn.cmp.memory import PROMOTION_MATCHES
from everlearn.kernels.jit import kernel, part

_SMALLEST_SCALE = 1e-3
_NEGLIGIBLE = 1e-20  # Left to decay, such values turn denormal, and slow some processors.


class Slots(NamedTuple):
    """The memory as it runs. A write shrinks `scale`, so that it touches only a code's k units."""

    columns: Array  # (r, slots)
    scale: Array  # (slots,) slot j is columns[:, j] * scale[j]
    matches: Array  # (slots,)
    bounds: Array  # (tiers + 1,) where each tier starts, and where the last ends
    thresholds: Array  # (tiers,)
    rates: Array  # (tiers,)


class Writes(NamedTuple):
    """The changes to the slots, in order.

    Sources are numbered as every code for the first tier, then for the second, then `promoted`.
    """

    time: Array
    slot: Array
    source: Array
    shrink: Array  # keep - 1
    add: Array
    promoted: Array  # (promotions, r)
    counts: Array  # (2,) the writes and the promotions so far


@kernel
def read_and_write(
    memory: Slots, units: Array, values: Array, rows: Array, start: int, similarity: Array,
    writes: Writes, scratch: Array,
) -> None:  # fmt: skip
    """Compare each of the codes `rows` with the slots, and then write it.

    Their times, and their rows of `similarity`, count from `start`. Dense codes share one row of
    `units`. `scratch` has a value for each slot.
    """
    tiers = len(memory.rates)
    for step, row in enumerate(rows):
        time, active = start + step, units[row % len(units)]
        found, due = similarity[time], -1
        code_times(active, values[row], memory.columns, found)
        for slot, scale in enumerate(memory.scale):
            found[slot] *= scale
        for tier in range(tiers):
            slot = _largest(found, memory.bounds[tier], memory.bounds[tier + 1])
            if found[slot] > memory.thresholds[tier]:
                rate = memory.rates[tier]
                length = math.sqrt(1 - 2 * rate * (1 - rate) * (1 - found[slot]))
                keep, add = (1 - rate) / length, rate / length
                _move(memory, slot, keep, add, active, values[row])
                _record(writes, time, slot, tier * len(values) + row, keep, add)
                if tier == 0 and memory.matches[slot] >= PROMOTION_MATCHES:
                    due = slot
        if tiers == 2 and due >= 0:
            _promote(memory, due, writes, time, tiers * len(values), scratch)


@kernel
def repeat_writes(
    writes: Writes, first: int, last: int, end: int, attention: Array, sources: Array,
    by_slot: Array, logits: Array, scratch: Array,
) -> None:  # fmt: skip
    """Make the writes `first:last` in the slots' logits, and mend the reads up to time `end`."""
    for write in range(first, last):
        slot, source = writes.slot[write], sources[writes.source[write]]
        ours, shrink, add = by_slot[slot], writes.shrink[write], writes.add[write]
        for byte in range(len(scratch)):
            scratch[byte] = shrink * ours[byte] + add * source[byte]
            ours[byte] += scratch[byte]
        for time in range(writes.time[write] + 1, end):
            add_scaled(logits[time], attention[time, slot], scratch)


@kernel
def trace_errors(
    writes: Writes, first: int, last: int, end: int, attention: Array, sources: Array,
    by_slot: Array, errors: Array, scratch: Array,
) -> None:  # fmt: skip
    """The transpose of `repeat_writes`: pass each read's error to the codes that it retrieved."""
    for write in range(last - 1, first - 1, -1):
        slot = writes.slot[write]
        for byte in range(len(scratch)):
            scratch[byte] = by_slot[slot, byte]
        for time in range(writes.time[write] + 1, end):
            add_scaled(scratch, attention[time, slot], errors[time])
        add_scaled(sources[writes.source[write]], writes.add[write], scratch)
        add_scaled(by_slot[slot], writes.shrink[write], scratch)


@part
def _largest(values: Array, start: int, stop: int) -> int:
    return start + int(np.argmax(values[start:stop]))


@part
def _move(memory: Slots, slot: int, keep: float, add: float, units: Array, values: Array) -> None:
    column = memory.columns[:, slot]
    memory.matches[slot] += 1
    memory.scale[slot] *= keep
    scale = memory.scale[slot]
    for at, unit in enumerate(units):
        column[unit] += add / scale * values[at]
    if scale < _SMALLEST_SCALE:
        for unit in range(len(column)):
            column[unit] = column[unit] * scale if abs(column[unit]) > _NEGLIGIBLE else 0
        memory.scale[slot] = 1


@part
def _record(writes: Writes, time: int, slot: int, source: int, keep: float, add: float) -> None:
    at = writes.counts[0]
    writes.time[at], writes.slot[at], writes.source[at] = time, slot, source
    writes.shrink[at], writes.add[at] = keep - 1, add
    writes.counts[0] += 1


@part
def _promote(
    memory: Slots, slot: int, writes: Writes, time: int, first_source: int, scratch: Array
) -> None:
    """`memory.promote` for one slot of the buffer."""
    register, code = memory.bounds[1], writes.promoted[writes.counts[1]]
    memory.matches[slot] = 0
    overlap = scratch[register:]
    overlap[:] = 0
    for unit in range(len(code)):
        code[unit] = memory.columns[unit, slot] * memory.scale[slot]
        if code[unit] != 0:
            add_scaled(overlap, code[unit], memory.columns[unit, register:])
    for other in range(len(overlap)):
        if overlap[other] * memory.scale[register + other] > memory.thresholds[1]:
            return
    weakest = register + int(np.argmin(memory.matches[register:]))
    for unit in range(len(code)):
        memory.columns[unit, weakest] = code[unit]
    memory.scale[weakest], memory.matches[weakest] = 1, PROMOTION_MATCHES
    _record(writes, time, weakest, first_source + writes.counts[1], 0.0, 1.0)
    writes.counts[1] += 1
