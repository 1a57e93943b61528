"""Patterns to store, and noisy cues for them."""

import numpy as np

from everlearn.core.packed import Packed, ones, random_rows

_CLUSTER_SIZE = 20
_CLUSTER_SPREAD = 0.2


def random_patterns(
    count: int, bits: int, chance: np.random.Generator, density: float = 0.5
) -> Packed:
    """Independent patterns. Sparse ones all have the same number of ones."""
    if density == 0.5:
        return random_rows(count, bits, chance)
    return np.packbits(_ranks((count, bits), chance) < round(density * bits), axis=1)


def clustered_patterns(
    count: int, bits: int, chance: np.random.Generator, density: float = 0.5
) -> Packed:
    """Families of about 20, each member a copy of its family's centre with 20% noise."""
    centres = random_patterns(-(-count // _CLUSTER_SIZE), bits, chance, density)
    return noisy(chance.choice(centres, count), bits, _CLUSTER_SPREAD, chance)


def noisy(rows: Packed, bits: int, noise: float, chance: np.random.Generator) -> Packed:
    """Flip the share `noise` of each row's bits. In sparse rows, move that share of the ones.

    A flip of 10% of all bits would leave a 3% pattern with three false ones for each true one.
    """
    table = np.unpackbits(np.atleast_2d(rows), axis=1, count=bits).view(bool)
    if table.mean() > 0.25:
        flips = _ranks(table.shape, chance) < round(noise * bits)
    else:
        moved = np.rint(noise * ones(np.atleast_2d(rows)))[:, None]
        flips = (_ranks(table.shape, chance, ~table) < moved) | (
            _ranks(table.shape, chance, table) < moved
        )
    return np.packbits(table ^ flips, axis=1).reshape(rows.shape)


def _ranks(shape: tuple[int, ...], chance: np.random.Generator, last: object = 0) -> Packed:
    """A random order for each row, in which the places marked `last` come last."""
    return (chance.random(shape) + last).argsort(axis=1).argsort(axis=1)
