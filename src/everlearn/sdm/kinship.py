"""Telling a noisy copy of a stored address from a stranger that merely resembles it.

Distance cannot: among real codes, an unseen sentence is often nearer to a stored one than a copy
with 15% noise is. But noise flips bits blindly, whereas a stranger from the same source differs
from an address in the very bits in which that address's stored neighbours do.
"""

import numpy as np
from numpy.typing import NDArray

from everlearn.sdm.packed import Packed
from everlearn.sdm.search import Integers

# All three were chosen on CLINC150 sentences, as SimHash and k-WTA codes, with 10 to 3,000 keys.
NEIGHBOURS = 8
CLEAR_LEAD = 0.4
"""A cue at this share of the distance to the next address, or less, is a copy in any case."""
_MOST_DEVIATIONS = 4.0


def differ_by_noise(cues: Packed, addresses: Packed, neighbours: Packed) -> NDArray[np.bool_]:
    """Whether each cue's flipped bits are independent of how its address's neighbours differ.

    `neighbours` has a table of rows for each cue. This is a one-sided z-test.
    """
    flipped, is_one = np.unpackbits(cues ^ addresses, axis=1), np.unpackbits(addresses, axis=1)
    differing = np.unpackbits(neighbours ^ addresses[:, None], axis=2).sum(1, dtype=np.float32)
    excess, variance = np.zeros((2, len(cues)))
    # Noise in sparse codes, and erasure, flip ones and zeros at different rates.
    for bits in (is_one, 1 - is_one):
        count = np.maximum(bits.sum(axis=1, keepdims=True, dtype=np.float32), 1)
        centred = (differing - (differing * bits).sum(axis=1, keepdims=True) / count) * bits
        rate = (flipped * bits).sum(axis=1) / count[:, 0]
        excess += (centred * flipped).sum(axis=1)
        variance += rate * (1 - rate) * (centred**2).sum(axis=1)
    return excess <= _MOST_DEVIATIONS * np.sqrt(variance)


def in_order(distances: NDArray[np.int32], positions: Integers) -> tuple[Integers, Integers]:
    """Each row of hits, nearest first."""
    order = np.lexsort((positions, distances))
    nearest_first = np.take_along_axis(distances, order, 1).astype(np.int64)
    return nearest_first, np.take_along_axis(positions, order, 1)
