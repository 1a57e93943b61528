"""Sending activity along edges. Only the rows of active neurons are read."""

from typing import Any

from numba import uint64

from everlearn.graph.net import LANES, ROW_STEP, F32x64, Net, Record
from everlearn.graph.neurons import magnitude
from everlearn.kernels.jit import part
from everlearn.kernels.scalars import i64, u64
from everlearn.kernels.simd import F32x16, bitmask, load, lowest_bit, prefetch, store

_AHEAD = 2  # Sparse rows are fetched this many rows before they are needed.
_LOW_HALF, _HALF = u64(0xFFFFFFFF), u64(32)


@part
def list_active(net: Net, start: int, size: int) -> int:
    """Put the numbers of the neurons that are active from `start` on in `net.active`."""
    activity, active, count = net.activity, net.active, 0
    # 64 at a time, since the end of each word costs a mispredicted branch.
    for first in range(0, size, 64):
        bits = 0
        for at in range(first, min(first + 64, size), LANES):
            bits |= bitmask(magnitude(load(F32x16, activity, start + at)) > 0.0) << (at - first)
        while bits:
            active[u64(count)] = first + lowest_bit(bits)
            bits &= bits - 1
            count += 1
    return count


@part
def _add_columns(kind: Any, net: Net, start: int, count: int, slot: int, row: int, at: int) -> None:
    """Sum one vector of columns over the active rows of a dense group, in registers."""
    activity, active, weights = net.activity, net.active, net.weights
    total = load(kind, net.drive, at)
    for index in range(count):
        source = active[u64(index)]
        total = total + load(kind, weights, slot + source * row) * activity[u64(start + source)]
    store(net.drive, at, total)


@part
def deliver(net: Net, group: Record, start: int) -> None:
    """Add a group's weighted activity, read from the row at `start`, to its targets' drive."""
    source, target = net.regions[u64(group.source)], net.regions[u64(group.target)]
    start += source.first
    count = list_active(net, start, source.capacity)
    starts = net.starts[group.rows :]
    if group.dense:
        offset, row, done = i64(starts[0]), i64(starts[1]) - i64(starts[0]), 0
        while done + 64 <= row:
            _add_columns(F32x64, net, start, count, offset + done, row, target.first + done)
            done += 64
        while done < row:
            _add_columns(F32x16, net, start, count, offset + done, row, target.first + done)
            done += LANES
        return
    active, targets, weights = net.active, net.targets, net.weights
    drive = net.drive[target.first :]
    for index in range(count):
        neuron = u64(active[u64(index)])
        value = net.activity[u64(start) + neuron]
        slot, end = u64(starts[neuron]), u64(starts[neuron + u64(1)])
        coming = u64(starts[active[u64(min(index + _AHEAD, count - 1))]])
        while slot < end:
            prefetch(targets, coming)
            prefetch(weights, coming)
            coming += u64(ROW_STEP)
            for _ in range(ROW_STEP // 2):
                pair = load(uint64, targets, slot)  # Loads limit this loop, so one fetches two.
                drive[pair & _LOW_HALF] += weights[slot] * value
                drive[pair >> _HALF] += weights[slot + u64(1)] * value
                slot += u64(2)
