"""`Encoder`: the one interface to every method."""

from numbers import Real
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from everlearn.core.contracts import Fact
from everlearn.core.errors import EverlearnError, one_of, whole_number
from everlearn.core.learner import Learner
from everlearn.core.model_file import Snapshot
from everlearn.sdm.cosines import Vectors, as_vectors
from everlearn.sdm.encoders import hashing, prototypes, sparse
from everlearn.sdm.packed import MOST_BITS, Packed, as_packed, is_table

METHODS: dict[str, type[hashing.Method]] = {
    "k-wta": sparse.WinnersTakeAll,
    "fista": sparse.Fista,
    "threshold": hashing.Threshold,
    "simhash": hashing.SimHash,
    "sparse-projection": hashing.SparseProjection,
    "semantic": hashing.SemanticHash,
    "product": prototypes.ProductQuantiser,
    "whitening": hashing.Whitening,
    "hopfield": prototypes.Hopfield,
}

DEFAULT_BITS = 1024
_MOST_WEIGHTS = 1 << 28
_MOST_EXAMPLES = 20_000
_BITS_AT_ONCE = 1 << 20
_LARGEST_VALUE = 1e50
"""Fitting takes fourth powers, which must not overflow."""


class Encoder(Learner):
    """Turns vectors into packed bits, so that near vectors get codes at a small Hamming distance.

    The default, SimHash, needs no fitting and keeps cosine neighbours. Every method encodes before
    it is fitted. Codes are comparable only if they come from the same state, so save the encoder
    with them.

    >>> encoder = Encoder(dimensions=3, bits=64)
    >>> one, near, far = encoder.encode([[1.0, 0.0, 0.1], [1.0, 0.1, 0.1], [0.0, 1.0, 0.0]])
    >>> bool(np.bitwise_count(one ^ near).sum() < np.bitwise_count(one ^ far).sum())
    True

    Args:
        dimensions: the length of a vector.
        bits: the length of a code. None means 1,024, or as many as the method can give.
        method: "simhash" and "sparse-projection" take the sides of random hyperplanes, and
            "whitening" and "hopfield" decorrelate those bits or pull them to an attractor.
            "threshold" has a bit for each dimension, and "semantic" is a binary autoencoder.
            "k-wta" and "fista" keep the strongest of random units or of learned atoms. "product"
            has a centroid for each slice, and needs 256 vectors to fit; `decode` reverses it.
        density: the share of ones, for "k-wta" and "fista" (0.05) and a fitted "threshold" (0.5).
        seed: fixes the random directions, and any chance in fitting.
    """

    kind = "encoder"

    def __init__(
        self,
        dimensions: int,
        bits: int | None = None,
        method: str = "simhash",
        *,
        density: float | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__()
        chosen = METHODS[one_of("method", method, METHODS)]
        dimensions = whole_number("dimensions", dimensions, 1, MOST_BITS)
        if bits is None:
            narrower = {"threshold": dimensions, "product": min(DEFAULT_BITS, 8 * dimensions)}
            bits = narrower.get(method, DEFAULT_BITS)
        bits = whole_number("bits", bits, 1, min(MOST_BITS, _MOST_WEIGHTS // dimensions))
        if density is not None:
            if chosen.default_density is None:
                raise EverlearnError(f"{method} has no density to set")
            if not isinstance(density, Real) or not 0 < density < 1:
                raise EverlearnError(f"density must lie between 0 and 1, not {density!r}")
            density = float(density)
        self._settings = {
            "dimensions": dimensions,
            "bits": bits,
            "method": method,
            "density": density,
            "seed": (seed := whole_number("seed", seed, 0)),
        }
        self._name, self._seed = method, seed
        self._method = chosen(dimensions, bits, density or chosen.default_density or 0.5)
        self._state = self._method.start(self._rng())

    @property
    def dimensions(self) -> int:
        """The length of the vectors that it takes."""
        return self._method.dimensions

    @property
    def bits(self) -> int:
        """The length of the codes that it gives."""
        return self._method.bits

    @property
    def method(self) -> str:
        """The name of its way of encoding."""
        return self._name

    def fit(self, vectors: ArrayLike) -> Self:
        """Adapt to these vectors, of which at most 20,000 are used, in place of any earlier fit.

        Codes made before no longer match, except for "simhash" and "sparse-projection", which
        have nothing to fit.
        """
        rows, fewest = self._checked(vectors), self._method.fewest_examples
        if len(rows) < fewest:
            raise EverlearnError(f"fitting {self.method} needs {fewest} vectors, not {len(rows)}")
        rng = self._rng()
        state = self._method.start(rng)
        if len(rows) > _MOST_EXAMPLES:
            rows = rng.choice(rows, _MOST_EXAMPLES, replace=False)
        state |= self._method.fit(state, rows.astype(np.float64), rng)
        with self._lock.writing():
            self._state = state
        return self

    def encode(self, vectors: ArrayLike) -> Packed:
        """A row of packed bits for each row of `vectors`, or one code for one vector."""
        rows, state = self._checked(vectors), self._state
        step = max(1, _BITS_AT_ONCE // max(self.bits, DEFAULT_BITS))
        blocks = (rows[at : at + step].astype(np.float64) for at in range(0, len(rows), step))
        codes = np.vstack([np.packbits(self._method.encode(state, each), 1) for each in blocks])
        return codes if is_table(vectors) else codes[0]

    def decode(self, codes: ArrayLike) -> NDArray[np.float64]:
        """The vectors that product-quantised codes stand for."""
        if not isinstance(self._method, prototypes.ProductQuantiser):
            raise EverlearnError(f"only product codes can be decoded, not {self.method} codes")
        vectors = self._method.decode(self._state, as_packed("codes", codes, self.bits))
        return vectors if is_table(codes) else vectors[0]

    def describe(self) -> list[Fact]:
        """Its method and widths."""
        return [Fact(name, getattr(self, name)) for name in ("method", "dimensions", "bits")]

    def __repr__(self) -> str:
        return f"<Encoder {self.method}: {self.dimensions:,} dimensions to {self.bits:,} bits>"

    def _rng(self) -> np.random.Generator:
        """A child stream, unrelated to vectors that a caller drew with the same seed."""
        return np.random.default_rng(self._seed).spawn(1)[0]

    def _checked(self, vectors: ArrayLike) -> Vectors:
        rows = as_vectors("vectors", vectors, _LARGEST_VALUE)
        if rows.shape[1] != self.dimensions:
            raise EverlearnError(
                f"vectors must be rows of {self.dimensions} numbers, not of {rows.shape[1]}"
            )
        return rows

    def _snapshot(self) -> Snapshot:
        return Snapshot(self._settings, self._state)

    @classmethod
    def _restore(cls, snapshot: Snapshot) -> Self:
        encoder = cls(**snapshot.settings)
        encoder._state = {
            name: snapshot.array(name, np.float64, *array.shape)
            for name, array in encoder._state.items()
        }
        return encoder
