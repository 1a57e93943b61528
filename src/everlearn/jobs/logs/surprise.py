"""From the bits of each byte to a verdict on each line: a score, and the words to blame."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from everlearn.jobs.logs.slots import Wildcards
from everlearn.stream import StreamModel

_WINDOW = 8
_ORDINARY_BITS = 2
_LENGTH_WEIGHT = 0.15
"""How much the rest of a line counts beside its most surprising window."""
_ODD_WORD_BITS = 12
_LONGEST_NAME = 32
_IN_WORDS = np.array([chr(b).isalnum() or b > 127 or chr(b) in "_-./+@%" for b in range(256)])


@dataclass
class Verdict:
    """What surprised in one shape."""

    score: float = 0.0
    runs: list[tuple[float, int, int]] = field(default_factory=list)
    """The bits, start and stop of each run of surprising words."""
    marks: set[bytes] = field(default_factory=set)
    """Those words and their slots, by which a repeat is recognised."""
    values: list[tuple[bytes, bytes]] = field(default_factory=list)
    """The slot and word of each surprise that stands alone, as a name or id would."""


def judge(
    model: StreamModel, shapes: list[bytes], wildcards: Wildcards, now: int
) -> list[Verdict]:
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
        before, start, stop, first_bits = words[0]
        slot, total = text[before:start][-_LONGEST_NAME:], sum(word[3] for word in words)
        if first_bits > 0.6 * total:
            verdict.values.append((slot, text[start:stop][:_LONGEST_NAME]))
            if wildcards.is_wild(slot, now):
                bits[start : words[-1][2] + 2][: ends[line] - start] = 0
                continue
        verdict.runs.append((total, max(start - offset, 0), words[-1][2] - offset))
        verdict.marks |= {slot, *(text[word[1] : word[2]][:_LONGEST_NAME] for word in words)}
    for verdict, score in zip(verdicts, _scores(bits, begins, ends).tolist(), strict=True):
        verdict.score = score
    return verdicts


def _scores(
    bits: NDArray[np.float64], begins: NDArray[np.int64], ends: NDArray[np.int64]
) -> NDArray[np.float64]:
    running = np.concatenate([[0], bits.cumsum()])
    stops = np.minimum(np.arange(len(bits)) + _WINDOW, np.repeat(ends, ends - begins))
    peaks = np.maximum.reduceat(running[stops] - running[:-1], begins)
    return peaks + _LENGTH_WEIGHT * np.add.reduceat(np.maximum(bits - _ORDINARY_BITS, 0), begins)


def _odd_runs(
    text: bytes, bits: NDArray[np.float64], begins: NDArray[np.int64]
) -> list[tuple[int, list[tuple[int, int, int, float]]]]:
    """Runs of surprising words, each with its line.

    A word is given as where the word before it starts, its own start and stop, and its bits.
    """
    inside = _IN_WORDS[np.frombuffer(text, np.uint8)]
    is_start = inside & ~np.roll(inside, 1)
    is_start[begins] = True
    starts, gaps = np.flatnonzero(is_start), np.flatnonzero(~inside)
    word_bits = np.add.reduceat(bits, starts)
    odd = np.flatnonzero(word_bits >= _ODD_WORD_BITS)
    lines = np.searchsorted(begins, starts[odd], "right") - 1
    words = zip(
        np.maximum(starts[np.maximum(odd - 1, 0)], begins[lines]).tolist(),
        starts[odd].tolist(),
        gaps[np.searchsorted(gaps, starts[odd] + 1)].tolist(),
        word_bits[odd].tolist(),
        strict=True,
    )
    runs: list[tuple[int, list[tuple[int, int, int, float]]]] = []
    for line, word in zip(lines.tolist(), words, strict=True):
        if runs and runs[-1][0] == line and runs[-1][1][-1][1] == word[0]:
            runs[-1][1].append(word)
        else:
            runs.append((line, [word]))
    return runs
