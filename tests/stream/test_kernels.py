"""The kernels match the plain reference."""

import copy

import numpy as np
import pytest
from stream.reference import Line, Reference

from benchmarks.samples import invented_language
from everlearn import StreamModel
from everlearn.kernels.arrays import aligned_zeros
from everlearn.kernels.jit import kernel
from everlearn.kernels.simd import U8x32, load, store
from everlearn.stream import kernels, lines
from everlearn.stream.state import HISTORY_FIELDS, workspace

SETTINGS = {"default": {}, "fast": {"preset": "fast"}, "full": {"max_size": 5_000_000}}


@pytest.fixture(scope="module", params=[*SETTINGS, "many regimes"])
def model(request, texts):
    model = StreamModel(**SETTINGS.get(request.param, {}))
    extra = (
        [] if request.param in SETTINGS else [invented_language(n, 40_000) for n in range(2, 20)]
    )
    for text in (*extra, *texts.values()):
        model.learn(text[:-1000])
    return model


@pytest.fixture(scope="module")
def passages(texts):
    mixed = (
        texts["json"][-90:] + texts["prose"][-90:] + "Étrange Ω".encode() + bytes(range(0, 256, 9))
    )
    return [texts["log"][-256:], texts["prose"][-256:], mixed]


@pytest.mark.parametrize("adapt", [False, True])
def test_scoring(model, passages, adapt, monkeypatch):
    monkeypatch.setattr(model, "adapt", adapt)
    for text in (*passages, b"".join(passages), b"ab" * 300):
        np.testing.assert_allclose(model.surprise(text), Reference(model).surprise(text), atol=1e-3)


def test_practice(model, passages, monkeypatch):
    monkeypatch.setattr(model, "adapt", True)
    model, reference, text = copy.copy(model), Reference(model), passages[0]
    training_regime = int(list(reference.routes(text))[-1][-1][0])
    before = reference.arrays["readout.weights"].copy()
    with workspace() as work:
        whole, array = np.array([[0, 0, len(text)]]), np.frombuffer(text, np.uint8)
        kernels.predict_passages(
            model._parts.network,
            work,
            array,
            whole,
            np.empty(1),
            kernels.NO_PROBABILITIES,
            training_regime,
        )
    reference.surprise(text, training_regime)
    assert np.abs(reference.arrays["readout.weights"] - before).max() > 1e-3
    for name in ("readout.weights", "readout.protection"):
        np.testing.assert_allclose(
            model._parts.arrays()[name], reference.arrays[name], rtol=1e-4, atol=1e-5
        )


def test_writing(model, passages):
    parts, reference = copy.copy(model)._parts, Reference(model)
    for text in (*passages, np.random.default_rng(0).bytes(256), *[b"a" * 256] * 32):
        with workspace() as work:
            history, array = np.zeros(HISTORY_FIELDS, np.uint64), np.frombuffer(text, np.uint8)
            kernels.write_text(parts.network, work, history, array, 1, reference.clock)
        reference.write(text, regime=1)
        reference.clock += len(text)
    del reference.arrays["tables.room"]
    for name, expected in reference.arrays.items():
        np.testing.assert_array_equal(parts.arrays()[name], expected, name)


@kernel
def tally(bins, counts, sums):
    store(sums, 0, lines.tally(load(U8x32, bins, 0), load(U8x32, counts, 0)))


@pytest.mark.parametrize(("bins_below", "counts_below"), [(2, 256), (16, 16), (24, 256), (256, 99)])
def test_cells_are_summed_into_their_bins(bins_below, counts_below):
    rng, sums = np.random.default_rng(0), np.empty((2, 16), np.uint8)
    for _ in range(200):
        bins, counts = (
            rng.integers(n, size=(2, 16), dtype="u1") for n in (bins_below, counts_below)
        )
        tally(bins, counts, sums)
        expected = [np.bincount(*line, 16)[:16] for line in zip(bins, counts, strict=True)]
        np.testing.assert_array_equal(sums, np.minimum(expected, 255))


def poured(bits, *sources):
    target = aligned_zeros((1 << bits, lines.LINE_BYTES), np.uint8)
    for source in sources:
        lines.rehash(source, len(source).bit_length() - 1, target, bits)
    return target


def test_cells_survive_growing_shrinking_and_adding():
    chance, table = np.random.default_rng(0), poured(9)
    cells = list(
        zip(
            chance.integers(2**64, size=300, dtype=np.uint64).tolist(),
            chance.bytes(300),
            strict=True,
        )
    )
    for key, symbol in cells * 3:
        Line(table, key).write(symbol, chance=0)
    for target, count in [
        (poured(17, table), 3),
        (poured(7, table), 3),
        (poured(9, poured(12, table), table), 6),
    ]:
        assert lines.occupied(target) == len(cells)
        assert all(Line(target, key).by_symbol().flat[symbol] == count for key, symbol in cells)


def test_shrinking_keeps_the_strongest_cells():
    table = poured(9)
    keys = [number << 55 | 1 << 50 for number in range(32)]
    for times, key in enumerate(keys, 1):
        for _ in range(times):
            Line(table, key).write(ord("x"), chance=0)
    kept = [Line(poured(4, table), key).by_symbol().sum() for key in keys]
    assert kept == [0] * 16 + list(range(17, 33))
