"""Signatures: histograms that tell kinds of text apart, by style more than by topic.

A signature counts pairs of bytes, and pairs of shapes: a word, a capitalised word, a number, or any
other byte. Pairs inside names, numbers and repeats count little, since they change with the topic.
The constants were tuned together with those of `regimes`.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from everlearn.kernels.hashing import scramble
from everlearn.kernels.jit import kernel, part
from everlearn.kernels.scalars import Unsigned, f32, i64, u64
from everlearn.kernels.simd import F32x16, lane, load, splat, square_root, store, total, where
from everlearn.stream.state import Text

Signature = NDArray[np.float32]

_CELL_BITS = 10
CELLS = 1 << _CELL_BITS
SWITCH_BITS = 100.0
"""The evidence that a short text needs to leave the regime of the one before it."""

_STEP = 1024
"""The resolution, in bytes, at which a change of source is found."""
_REACH = 24
"""How many steps on each side of a possible change are compared."""
_SHORTEST = 6
"""The fewest steps on either side of a change. Less text than this is mostly noise."""
_LEAST_CHANGE, _CHANGE_OVER_USUAL = 0.015, 1.5
"""A change of source is a distance above the least, plus this many times the text's usual one."""

_SHAPE_WEIGHT, _TOPICAL_WEIGHT = 0.7, 0.25
"""What a pair of shapes and a pair inside a name count for, where a plain pair of bytes is 1."""
_SAMPLING_NOISE = 0.1
"""The distance that sampling adds, for each cell in use over each count. Theory gives 1/8."""
_USUAL_SIZE, _BURSTINESS = 16_384, 0.3
"""Distances are scaled to those of samples of the usual size, by this power of the size."""

_WORD, _NAME, _NUMBER = b"aA0"
_SHAPES = np.arange(256, dtype=np.uint8)
_SHAPES[_WORD : _WORD + 26] = _SHAPES[0x80:] = _WORD
_SHAPES[_NAME : _NAME + 26] = _NAME
_SHAPES[_NUMBER : _NUMBER + 10] = _NUMBER
_TOPICAL = np.isin(_SHAPES, [_NAME, _NUMBER])


@dataclass(frozen=True)
class Sample:
    """A stretch of text of one kind."""

    length: int
    signature: Signature
    spread: float
    """The distance between its two halves."""


@part
def _cell(first: int, second: int) -> Unsigned:
    return scramble(scramble(u64(first << 8 | second))) >> u64(64 - _CELL_BITS)


@kernel
def _add_signature(text: Text, signature: Signature) -> None:
    """Add a text to a signature. The arithmetic has no branches to mispredict."""
    last = last_shape = i64(ord(" "))
    for at in range(len(text)):
        byte = i64(text[at])
        shape = i64(_SHAPES[u64(byte)])
        shape = last_shape if (shape == _WORD) & (last_shape == _NAME) else shape
        topical = _TOPICAL[shape] | _TOPICAL[last_shape] | (shape == last_shape)
        topical &= shape != _WORD
        signature[_cell(last, byte)] += f32(1) - f32(topical) * f32(1 - _TOPICAL_WEIGHT)
        signature[_cell(last_shape + 256, shape)] += f32(shape != last_shape) * f32(_SHAPE_WEIGHT)
        last, last_shape = byte, shape


@kernel
def distance(left: Signature, right: Signature) -> float:
    """How unlike two kinds of text are: about 0.01 for two novels, and 1 for two scripts.

    This is the squared Hellinger distance, corrected so that it depends little on how much of each
    text was seen: sampling alone adds a known amount, and short texts stray further with topic.
    """
    overlap = left_sum = right_sum = left_used = right_used = splat(F32x16, 0.0)
    for cell in range(0, CELLS, 16):
        ours, theirs = load(F32x16, left, cell), load(F32x16, right, cell)
        overlap = overlap + square_root(ours * theirs)
        left_sum, left_used = left_sum + ours, where(ours > 0.0, left_used + 1.0, left_used)
        right_sum, right_used = (
            right_sum + theirs,
            where(theirs > 0.0, right_used + 1.0, right_used),
        )
    left_size, right_size = max(lane(total(left_sum), 0), 1.0), max(lane(total(right_sum), 0), 1.0)
    apart = 1 - lane(total(overlap), 0) / np.sqrt(left_size * right_size)
    noise = lane(total(left_used), 0) / left_size + lane(total(right_used), 0) / right_size
    size = min(1 / (1 / left_size + 1 / right_size), 8 * _USUAL_SIZE)
    return max(apart - _SAMPLING_NOISE * noise, 0.0) * (size / _USUAL_SIZE) ** _BURSTINESS


@kernel
def _measure_changes(text: Text, totals: Signature, sides: Signature, changes: Signature) -> None:
    """Fill `totals` with the signature up to each step, and compare the text around each."""
    steps = len(totals) - 1
    for step in range(steps):
        for cell in range(0, CELLS, 16):
            store(totals[step + 1], cell, load(F32x16, totals[step], cell))
        _add_signature(text[step * _STEP : (step + 1) * _STEP], totals[step + 1])
    for cut in range(1, steps):
        start, here, stop = (
            totals[max(cut - _REACH, 0)],
            totals[cut],
            totals[min(cut + _REACH, steps)],
        )
        for cell in range(CELLS):
            sides[0, cell], sides[1, cell] = here[cell] - start[cell], stop[cell] - here[cell]
        changes[cut - 1] = distance(sides[0], sides[1])


def first_sample(text: Text, longest: int) -> Sample:
    """The start of a text, up to its first change of kind or `longest` bytes."""
    end = -(-len(text) // _STEP)
    totals, changes = np.zeros((end + 1, CELLS), np.float32), np.zeros(end - 1, np.float32)
    _measure_changes(text, totals, np.empty((2, CELLS), np.float32), changes)
    # Code varies more within one source than novels do between them, so a change must stand out.
    usual = np.sort(changes)[len(changes) * 3 // 10]
    changes[: _SHORTEST - 1] = changes[-_SHORTEST + 1 :] = 0
    if (marked := changes > _LEAST_CHANGE + _CHANGE_OVER_USUAL * usual).any():
        cut = int(marked.argmax())
        while climb := int(changes[cut : cut + _REACH].argmax()):
            cut += climb
        end = cut + 1
    end = min(end, longest // _STEP)
    whole, half = totals[end], totals[end // 2]
    return Sample(min(end * _STEP, len(text)), whole, distance(half, whole - half))


@kernel
def likeliest_regime(
    text: Text, signature: Signature, log_odds: NDArray[np.float32], belief: NDArray[np.float32]
) -> int:
    """Sign a short text, and name the regime under which it is likeliest.

    `belief` carries over from the texts before, so it takes some evidence to switch regime.
    """
    _add_signature(text, signature)
    for cell in range(CELLS):
        if signature[cell]:
            for regime in range(len(belief)):
                belief[regime] += signature[cell] * log_odds[cell, regime]
    best = 0
    for regime in range(len(belief)):
        if belief[regime] > belief[best]:
            best = regime
    top = belief[best]
    for regime in range(len(belief)):
        belief[regime] = max(belief[regime] - top, -SWITCH_BITS)
    return best
