"""Scoring texts of any length and number, on several threads.

A long text is cut into windows at fixed offsets. Each window starts afresh a little before its
first byte, so windows can be scored in any order and the result depends on neither threads nor
how the text arrived.
"""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from everlearn.stream import kernels
from everlearn.stream.state import Network, workspace

WINDOW = 1 << 16
LEAD_IN = 256

_BATCH_BYTES = 64 * WINDOW
_LEAST_TASK_BYTES = 8192
"""Less than this is scored sooner than a thread starts."""
_TASKS_PER_THREAD = 8


def bits_per_byte(network: Network, batch: list[bytes], threads: int) -> NDArray[np.float64]:
    """The mean surprise of each text, or 0 for an empty one."""
    lengths = np.fromiter(map(len, batch), np.int64, len(batch))
    owners, windows = _windows(lengths)
    bits = _predict(network, b"".join(batch), windows, threads)
    return np.bincount(owners, bits, len(batch)) / np.maximum(lengths, 1)


def bits_as_lines(network: Network, batch: list[bytes], threads: int) -> NDArray[np.float64]:
    """The total surprise of each text and a line end after it, given a line end before it."""
    lengths = np.fromiter(map(len, batch), np.int64, len(batch)) + 2
    owners, windows = _windows(lengths)
    windows[:, 1] += windows[:, 0] == windows[:, 1]
    bits = _predict(network, b"\n%b\n" % b"\n\n".join(batch), windows, threads)
    return np.bincount(owners, bits, len(batch)).astype(np.float64, copy=False)


def surprise(network: Network, batch: list[bytes], threads: int) -> NDArray[np.float64]:
    """The bits of each byte of each text, end to end."""
    lengths = np.fromiter(map(len, batch), np.int64, len(batch))
    probabilities = np.empty(lengths.sum(), np.float32)
    _predict(network, b"".join(batch), _windows(lengths)[1], threads, probabilities)
    bits = np.log2(probabilities, dtype=np.float64)
    return np.negative(bits, out=bits)


def streamed(network: Network, blocks: Iterable[bytes], threads: int) -> tuple[float, int]:
    """The bits and the length of a text that arrives in blocks, in bounded memory."""
    bits, size = 0.0, 0
    for lead_in, batch in _regrouped(blocks):
        windows = _windows(np.array([len(batch)]))[1] + len(lead_in)
        windows[:1, 0] = 0
        for window_bits in _predict(network, lead_in + batch, windows, threads).tolist():
            bits += window_bits
        size += len(batch)
    return bits, size


def batches(texts: Iterable[bytes]) -> Iterator[list[bytes]]:
    """Group texts so that memory stays bounded, however many there are."""
    batch, size = [], 0
    for text in texts:
        batch.append(text)
        size += len(text) + 1
        if size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _regrouped(blocks: Iterable[bytes]) -> Iterator[tuple[bytes, bytes]]:
    """Whole numbers of windows, each with the bytes just before it."""
    lead_in, waiting = b"", bytearray()
    for block in blocks:
        waiting += block
        while len(waiting) >= _BATCH_BYTES:
            batch = bytes(waiting[:_BATCH_BYTES])
            del waiting[:_BATCH_BYTES]
            yield lead_in, batch
            lead_in = batch[-LEAD_IN:]
    yield lead_in, bytes(waiting)


def _windows(lengths: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """For texts laid end to end: each window's text, and its lead-in, start and stop."""
    counts = -(-lengths // WINDOW)
    owners = np.repeat(np.arange(len(lengths)), counts)
    offsets = (np.arange(len(owners)) - (counts.cumsum() - counts)[owners]) * WINDOW
    ends = lengths.cumsum()[owners]
    windows = np.empty((len(owners), 3), np.int64)
    windows[:, 1] = starts = ends - lengths[owners] + offsets
    windows[:, 0] = starts - np.minimum(offsets, LEAD_IN)
    windows[:, 2] = np.minimum(starts + WINDOW, ends)
    return owners, windows


def _predict(
    network: Network,
    text: bytes,
    windows: NDArray[np.int64],
    threads: int,
    probabilities: NDArray[np.float32] = kernels.NO_PROBABILITIES,
) -> NDArray[np.float64]:
    """The bits of each window."""
    array, bits = np.frombuffer(text, np.uint8), np.empty(len(windows))

    def run(first: int, last: int) -> None:
        with workspace() as work:
            share = slice(first, last)
            kernels.predict_passages(
                network,
                work,
                array,
                windows[share],
                bits[share],
                probabilities,
                kernels.NO_TRAINING,
            )

    # Even one thread works in tasks, since an interrupt is only noticed between them.
    tasks = max(min(threads * _TASKS_PER_THREAD, len(text) // _LEAST_TASK_BYTES), len(text) >> 20)
    if tasks <= 1 or len(windows) == 1:
        run(0, len(windows))
        return bits
    edges = np.searchsorted(windows[:, 1], np.linspace(0, len(text), tasks + 1)).tolist()
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(run, edges[:-1], edges[1:]))
    return bits
