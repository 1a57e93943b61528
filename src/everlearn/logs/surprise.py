"""From the bits of each byte to a verdict on each line: a score, and the words to blame."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from everlearn.logs.slots import WORD_BYTES, Wildcards
from everlearn.stream import StreamModel

_WINDOW = 8
_PLAINLY_NEW_BITS, _WEIGHT_BEYOND = 35, 0.2
"""Past this, a window is new text for certain, and more bits only mean an odder spelling."""
_MOST_MARKS_COUNTED = 6
_BITS_FOR_TROUBLE, _BITS_FOR_NEW_TROUBLE = 15, 20
_TROUBLE = re.compile(
    rb"error|fatal|exception|panic|severe|critical|refus|denied|time[d ]*out|abort|crash|corrupt"
    rb"|unable|cannot|unavailable|unreachable|expired|exceeded|exhausted|deadlock|traceback"
    rb"|segfault|no space|out of memory|(?<![a-z])(?:fail|kill|(?:err|crit|fault|oom)(?![a-z]))"
)
"""These count only in a line that surprises anyway, so a log may be full of them."""
_ODD_WORD_BITS = 12
_SHARE_OF_A_VALUE = 0.6
"""A new name also makes the next word a little surprising, so it need not have all the bits."""
_LONGEST_NAME = 32
_IN_WORDS = np.array([bool(re.match(b"[%b]" % WORD_BYTES, bytes([b]))) for b in range(256)])


class _Word(NamedTuple):
    previous: int
    """Where the word before it starts."""
    start: int
    stop: int
    bits: float


@dataclass
class Verdict:
    """What surprised in one shape."""

    score: float = 0.0
    troubled: bool = False
    """Whether a surprising word speaks of failure."""
    runs: list[tuple[float, int, int]] = field(default_factory=list)
    """The bits, start and stop of each run of surprising words."""
    marks: set[bytes] = field(default_factory=set)
    """Those words and their slots, by which a repeat is recognised."""
    values: list[tuple[bytes, bytes]] = field(default_factory=list)
    """The slot and word of each surprise that stands alone, as a name or id would."""


def judge(model: StreamModel, shapes: list[bytes], wildcards: Wildcards, now: int) -> list[Verdict]:
    """Score shapes, overlooking new words in the slots where those are usual."""
    if not shapes:
        return []
    # The line ends show the model where a line starts, and let it notice one that stops short.
    framed = [b"\n" + shape + b"\n" for shape in shapes]
    text, bits = b"".join(framed), model.surprise_many(framed)
    lengths = np.fromiter(map(len, framed), np.int64, len(framed))
    ends = lengths.cumsum()
    begins = ends - lengths
    bits[begins] = 0
    verdicts = [Verdict() for _ in shapes]
    for line, words in _odd_runs(text, bits, begins):
        verdict, offset = verdicts[line], int(begins[line]) + 1
        first, stop, total = words[0], words[-1].stop, sum(word.bits for word in words)
        slot = text[first.previous : first.start][-_LONGEST_NAME:]
        names = [text[word.start : word.stop][:_LONGEST_NAME] for word in words]
        if speaks_of_trouble(text[first.start : stop]):
            verdict.troubled = True
        elif first.bits > _SHARE_OF_A_VALUE * total:
            verdict.values.append((slot, names[0]))
            if wildcards.is_wild(slot, now):
                bits[first.start : min(stop + 2, ends[line])] = 0
                continue
        verdict.runs.append((total, max(first.start - offset, 0), stop - offset))
        verdict.marks |= {slot, *names}
    peaks = _peaks(bits, begins, ends)
    peaks -= (1 - _WEIGHT_BEYOND) * np.maximum(peaks - _PLAINLY_NEW_BITS, 0)
    for verdict, shape, peak in zip(verdicts, shapes, peaks.tolist(), strict=True):
        verdict.score = peak + min(len(verdict.marks), _MOST_MARKS_COUNTED)
        if verdict.runs and speaks_of_trouble(shape):
            verdict.score += _BITS_FOR_TROUBLE + _BITS_FOR_NEW_TROUBLE * verdict.troubled
    return verdicts


def speaks_of_trouble(text: bytes) -> bool:
    return _TROUBLE.search(text.lower()) is not None


def _peaks(
    bits: NDArray[np.float64], begins: NDArray[np.int64], ends: NDArray[np.int64]
) -> NDArray[np.float64]:
    """The bits of each line's most surprising window, which its length does not affect."""
    running = np.concatenate([[0], bits.cumsum()])
    stops = np.minimum(np.arange(len(bits)) + _WINDOW, np.repeat(ends, ends - begins))
    return np.maximum.reduceat(running[stops] - running[:-1], begins)


def _odd_runs(
    text: bytes, bits: NDArray[np.float64], begins: NDArray[np.int64]
) -> list[tuple[int, list[_Word]]]:
    """Runs of surprising words, each with its line."""
    inside = _IN_WORDS[np.frombuffer(text, np.uint8)]
    is_start = inside & ~np.roll(inside, 1)
    is_start[begins] = True
    starts, gaps = np.flatnonzero(is_start), np.flatnonzero(~inside)
    word_bits = np.add.reduceat(bits, starts)
    odd = np.flatnonzero(word_bits >= _ODD_WORD_BITS)
    lines = np.searchsorted(begins, starts[odd], "right") - 1
    words = map(
        _Word,
        np.maximum(starts[np.maximum(odd - 1, 0)], begins[lines]).tolist(),
        starts[odd].tolist(),
        gaps[np.searchsorted(gaps, starts[odd] + 1)].tolist(),
        word_bits[odd].tolist(),
    )
    runs: list[tuple[int, list[_Word]]] = []
    for line, word in zip(lines.tolist(), words, strict=True):
        if runs and runs[-1][0] == line and runs[-1][1][-1].start == word.previous:
            runs[-1][1].append(word)
        else:
            runs.append((line, [word]))
    return runs
