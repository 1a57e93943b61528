"""Predicting and generating one byte at a time."""

import codecs
import functools

import numpy as np
from numpy.typing import NDArray

from everlearn.stream import kernels
from everlearn.stream.scoring import LEAD_IN, WINDOW
from everlearn.stream.state import Network, Workspace

_NEVER = 1 << 62


class Cursor:
    """A position in a text, in the state that scoring would have reached there."""

    def __init__(self, network: Network, work: Workspace, prefix: bytes) -> None:
        self._network, self._work = network, work
        window = np.frombuffer(prefix, np.uint8)[max(0, len(prefix) // WINDOW * WINDOW - LEAD_IN) :]
        self._age = len(window)
        passage = np.array([[0, 0, len(window)]])
        kernels.predict_passages(
            network,
            work,
            window,
            passage,
            np.empty(1),
            kernels.NO_PROBABILITIES,
            kernels.NO_TRAINING,
        )

    def probabilities(self) -> NDArray[np.float64]:
        """How likely each of the 256 bytes is to come next."""
        belief = self._work.belief.copy()
        kernels.predict_every_byte(
            self._network, self._work, np.frombuffer(b"?", np.uint8), self._age
        )
        self._work.belief[:] = belief
        probabilities = self._work.probabilities[:256].astype(np.float64)
        return probabilities / probabilities.sum()

    def advance(self, byte: int) -> None:
        """Move past one byte, whether or not it was the likeliest."""
        text = np.frombuffer(bytes([byte]), np.uint8)
        kernels.predict_next(self._network, self._work, text, self._age, kernels.NO_TRAINING)
        self._age += 1


def generate(
    cursor: Cursor, prefix: bytes, max_bytes: int, temperature: float, rng: np.random.Generator
) -> bytes:
    """Continue a prefix with whole UTF-8 characters, finishing first any that it leaves open."""
    decoder = codecs.getincrementaldecoder("utf-8")("ignore")
    decoder.decode(prefix[-3:])
    generated = bytearray()
    while (allowed := _bytes_to_finish(decoder.getstate()[0]) <= max_bytes - len(generated)).any():
        scores = np.log(cursor.probabilities())
        if temperature:  # The largest score with Gumbel noise added is an exact sample.
            scores += temperature * rng.gumbel(size=256)
        byte = int(np.argmax(np.where(allowed, scores, -np.inf)))
        generated.append(byte)
        decoder.decode(generated[-1:])
        cursor.advance(byte)
    return bytes(generated)


@functools.lru_cache(maxsize=4096)
def _bytes_to_finish(opened: bytes) -> NDArray[np.int64]:
    """For each next byte, how many bytes the open character then needs, counting that one."""
    needs = np.full(256, _NEVER)
    # Every valid start of a character can be finished with one of these two bytes, repeated.
    for filler in (b"\x80", b"\xbf"):
        for extra in range(4 - len(opened)):
            for byte in range(256):
                whole = opened + bytes([byte]) + filler * extra
                if len(text := whole.decode(errors="ignore")) == 1 and text.encode() == whole:
                    needs[byte] = 1 + extra
    return needs
