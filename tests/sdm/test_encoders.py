import subprocess
import sys

import numpy as np
import pytest

from everlearn import EverlearnError
from everlearn.sdm.encoders import METHODS, Encoder
from everlearn.sdm.encoders.sparse import fista
from everlearn.sdm.packed import ones

DIMENSIONS = 48


@pytest.fixture(scope="module")
def vectors():
    """Fifteen copies of each of twenty centres, with noise: row i belongs to centre i % 20."""
    chance = np.random.default_rng(0)
    centres = np.tile(chance.normal(size=(20, DIMENSIONS)), (15, 1))
    return (centres + 0.3 * chance.normal(size=centres.shape)).astype(np.float32)


def make(method):
    bits = {"threshold": None, "product": 96}.get(method, 203)
    return Encoder(DIMENSIONS, bits, method, seed=1)


@pytest.mark.parametrize("fitted", [False, True])
@pytest.mark.parametrize("method", METHODS)
def test_near_vectors_get_near_codes(method, fitted, vectors, tmp_path):
    encoder = make(method).fit(vectors) if fitted else make(method)
    codes = encoder.encode(vectors)
    assert (codes.dtype, codes.shape) == (np.uint8, (300, (encoder.bits + 7) // 8))
    nearest = ones(codes[:20, None] ^ codes[20:]).argmin(axis=1)
    assert np.mean(nearest % 20 == np.arange(20)) >= 0.9
    assert np.array_equal(encoder.encode(vectors[7]), codes[7])
    encoder.save(tmp_path / "encoder")
    assert np.array_equal(Encoder.load(tmp_path / "encoder").encode(vectors), codes)


@pytest.mark.parametrize("method", METHODS)
def test_vectors_that_are_all_alike_can_be_fitted(method):
    encoder = make(method).fit(np.zeros((256, DIMENSIONS)))
    assert all(np.isfinite(array).all() for array in encoder._state.values())


def test_every_family_of_the_paper_has_a_method():
    assert len({method.family for method in METHODS.values()}) == 5


def test_simhash_measures_angles():
    codes = Encoder(2, 8192).encode([[1, 0], [1, 1], [0, 5]])
    assert ones(codes[0] ^ codes[1:]) / 8192 == pytest.approx([0.25, 0.5], abs=0.02)


@pytest.mark.parametrize("method", ["k-wta", "fista"])
def test_sparse_codes_have_the_density_asked_for(method, vectors):
    assert set(ones(Encoder(DIMENSIONS, 200, method, density=0.03).encode(vectors))) == {6}


def test_a_fitted_threshold_has_the_density_asked_for(vectors):
    codes = Encoder(DIMENSIONS, method="threshold", density=0.1).fit(vectors).encode(vectors)
    assert np.unpackbits(codes).mean() == pytest.approx(0.1)


def test_fista_finds_the_atoms_that_made_a_vector():
    atoms = Encoder(DIMENSIONS, 96)._state["directions"]
    drive = fista(atoms, atoms[:, [3, 70]].sum(axis=1)[None], step=0.5, steps=100)
    assert np.flatnonzero(drive > 0).tolist() == [3, 70]


def test_product_codes_decode_to_about_their_vectors(vectors):
    encoder = make("product").fit(vectors)
    assert np.abs(encoder.decode(encoder.encode(vectors)) - vectors).mean() < 0.1


def test_hopfield_gives_noisy_copies_the_code_of_their_attractor(vectors):
    codes = make("hopfield").fit(vectors[:20]).encode(vectors[:40])
    assert np.array_equal(codes[:20], codes[20:])


def test_whitening_stops_one_direction_from_deciding_every_bit(vectors):
    lopsided = vectors * np.r_[30, np.ones(DIMENSIONS - 1)]

    def spread(method):
        codes = make(method).fit(lopsided).encode(lopsided)
        return ones(codes[:-1] ^ codes[1:]).std()

    assert spread("whitening") < spread("simhash") / 2


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: Encoder(4, method="magic"), "choose from"),
        (lambda: Encoder(4, 8, "threshold"), "one bit for each"),
        (lambda: Encoder(4, 12, "product"), "whole bytes"),
        (lambda: Encoder(4, density=0.1), "no density"),
        (lambda: Encoder(4, method="k-wta", density=2), "between 0 and 1"),
        (lambda: Encoder(4, 10**9), "at most"),
        (lambda: Encoder(4, method="product").fit(np.eye(4)), "needs 256"),
        (lambda: Encoder(4).encode(np.zeros((2, 5))), "rows of 4"),
        (lambda: Encoder(4).encode(np.zeros((0, 4))), "empty"),
        (lambda: Encoder(4).encode([0, 1, np.nan, 3]), "NaN"),
        (lambda: Encoder(4).encode(["a text"]), "numbers"),
        (lambda: Encoder(4).decode(np.zeros(128, np.uint8)), "only product"),
    ],
)
def test_a_mistake_is_named(mistake, cause):
    with pytest.raises(EverlearnError, match=cause):
        mistake()


def test_encoding_without_fitting_imports_no_large_library():
    script = (
        "import sys; from everlearn.sdm.encoders import Encoder; Encoder(2).encode([1, 2]); "
        "sys.exit(bool({'scipy', 'sklearn', 'numba'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
