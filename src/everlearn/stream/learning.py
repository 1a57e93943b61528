"""One pass over a source: cut it into runs of one kind, train on a sample, and count it all."""

from collections.abc import Iterable, Iterator

import numpy as np

from everlearn.stream import kernels
from everlearn.stream.parts import Parts
from everlearn.stream.regimes import SHORTEST_JUDGED
from everlearn.stream.signatures import first_sample
from everlearn.stream.state import Text, Workspace, workspace

_LOOKAHEAD = 128 << 10
_LONGEST_RUN = 96 << 10
"""Short of the lookahead, so that a change of source near a run's end has text after it."""
_HINTED_RUN = 32 << 10
"""A call's hint of a new source goes to its first run of this length, past any front matter."""
# A new call is probably a new source, so its first run starts a regime at this share of the usual
# distance. These and the shares below were tuned on `everlearn bench domains --validation`.
_TOLERANCE_IN_LONG_CALL, _TOLERANCE_IN_SHORT_CALL = 0.55, 0.8

_PIECE, _PASSAGE = 4096, 256
_LONG_PASSAGE_EVERY = 16
"""One piece in this many is trained on whole, or the readout would never meet a full buffer."""
_FULLY_TRAINED_BYTES, _LEAST_TRAINED_SHARE = 300_000, 1 / 8
"""A regime's readout trains on all of its first bytes, then on a share that falls to the least."""


def learn(parts: Parts, blocks: Iterable[bytes], continuing: bool = False) -> Iterator[int]:
    """Learn one source, yielding the length of each run once it is learned.

    The result does not depend on how the source is cut into blocks. One that is `continuing` gives
    no hint of being new.
    """
    with workspace() as work:
        for regime, run in _runs(parts, blocks, 1.0 if continuing else None):
            for start in range(0, len(run), _PIECE):
                piece = run[start : start + _PIECE]
                # Training comes first: the readout must see text that is not yet counted.
                _train_readout(parts, work, piece, regime)
                _write(parts, work, piece, regime)
            yield len(run)


def _runs(parts: Parts, blocks: Iterable[bytes], hint: float | None) -> Iterator[tuple[int, Text]]:
    """Yield runs of text, each with its regime."""
    waiting = bytearray()
    slices = (
        block[at : at + _LOOKAHEAD] for block in blocks for at in range(0, len(block), _LOOKAHEAD)
    )
    while True:
        while len(waiting) <= _LOOKAHEAD and (more := next(slices, None)):
            waiting += more
        if not waiting:
            return
        text, ends_here = (
            np.frombuffer(bytes(waiting[:_LOOKAHEAD]), np.uint8),
            len(waiting) <= _LOOKAHEAD,
        )
        hint = hint or (_TOLERANCE_IN_SHORT_CALL if ends_here else _TOLERANCE_IN_LONG_CALL)
        if len(text) < SHORTEST_JUDGED:
            regime = parts.regime_for_short(text)
        else:
            sample = first_sample(text, _LOOKAHEAD if ends_here else _LONGEST_RUN)
            tolerance_scale, hint = (hint, 1.0) if sample.length >= _HINTED_RUN else (1.0, hint)
            regime, text = parts.regime_for(sample, tolerance_scale), text[: sample.length]
        del waiting[: len(text)]
        yield regime, text


def _train_readout(parts: Parts, work: Workspace, piece: Text, regime: int) -> None:
    """Train the readout on passages from the piece: on all at first, and later on a small share.

    The readout has few weights, so a sample teaches it nearly as much as the whole would.
    """
    credits, age = parts.regimes.credits, int(parts.regimes.sizes[regime])
    share = min(1, max(_LEAST_TRAINED_SHARE, _FULLY_TRAINED_BYTES / (1 + age)))
    credit = credits[regime] = int(credits[regime]) + round(share * len(piece))
    if credit <= 0:
        return
    length = _PASSAGE if (parts.clock // _PIECE + 1) % _LONG_PASSAGE_EVERY else _PIECE
    starts = range(0, min(credit, len(piece)), length)
    passages = np.array([(start, start, min(start + length, len(piece))) for start in starts])
    credits[regime] -= passages[-1, -1]
    kernels.predict_passages(
        parts.network,
        work,
        piece,
        passages,
        np.empty(len(starts)),
        kernels.NO_PROBABILITIES,
        regime,
    )


def _write(parts: Parts, work: Workspace, piece: Text, regime: int) -> None:
    while len(piece):
        count, review = kernels.write_text(
            parts.network, work, parts.history, piece, regime, parts.clock
        )
        parts.wrote(regime, count, review)
        piece = piece[count:]
