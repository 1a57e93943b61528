import copy
import subprocess
import sys

import numpy as np
import pytest
import torch

from benchmarks.samples import invented_language
from everlearn import EverlearnError, ModelFileError
from everlearn.cmp import CMP, TERMS, tensors
from everlearn.cmp.settings import Settings
from everlearn.core import model_file

TEXT = invented_language(0, 30_000)
SMALL = {"r": 64, "steps": 30, "batch": 2, "length": 64, "rate": 2.0}


@pytest.fixture(scope="module")
def model():
    model = CMP(**SMALL)
    model.learn(TEXT)
    return model


def test_the_parameter_counts_are_the_papers():
    published = CMP()
    assert published.parameter_count == 6_422_784
    wider = tensors.shapes(Settings(**published.settings | {"r": 2600}))
    hollow = {name: torch.empty(shape, device="meta") for name, shape in wider.items()}
    assert round(tensors.parameter_count(hollow) / 1e6, 1) == 29.8


def test_an_untrained_model_gives_every_byte_eight_bits():
    assert CMP(32).score_many(["a", "", b"\xff" * 9]).tolist() == pytest.approx([8, 0, 8])


def test_items_are_scored_on_their_own(model):
    items = [TEXT[:5000], TEXT[500:800], b"", TEXT[70:71], "é" * 40, TEXT[100:400]]
    alone = [model.score(item) for item in items]
    np.testing.assert_allclose(model.score_many(iter(items)), alone, rtol=1e-5)
    assert model.surprise(items[0]).mean() == pytest.approx(alone[0])
    assert model.score_many([]).shape == (0,)
    assert model.score_blocks([TEXT[:900], b"", TEXT[900:5000]]) == (pytest.approx(alone[0]), 5000)


@pytest.mark.parametrize("blocks", [0, 3])
def test_predictions_are_probabilities_that_see_no_later_byte(blocks):
    model = CMP(**SMALL, blocks=blocks)
    model.learn(TEXT)
    start = TEXT[:20]
    totals = model.score_many([start + bytes([byte]) for byte in range(256)]) * 21
    assert (2 ** (model.surprise(start).sum() - totals)).sum() == pytest.approx(1, 1e-3)


def test_one_seed_fixes_everything(model):
    twin, other = CMP(**SMALL), CMP(**SMALL, seed=1)
    twin.learn(TEXT), other.learn(TEXT)
    assert twin.score(TEXT[:300]) == model.score(TEXT[:300]) != other.score(TEXT[:300])


@pytest.mark.parametrize(
    "settings",
    [
        *({"without": [term]} for term in TERMS),
        {"without": TERMS},
        {"without": TERMS, "blocks": 2},
        {"memory": "stepwise", "bigram_start": "zero"},
        {"blocks": 1},
        {"blocks": 4},
        {"blocks": 4, "sparse_blocks": True},
        {"blocks": 1, "shuffle_deepest": True},
    ],
    ids=str,
)
def test_each_variant_learns(settings):
    model = CMP(**SMALL, **settings)
    model.learn(TEXT)
    assert model.score(TEXT[:500]) < 5.5


def test_the_shuffled_block_adds_parameters_but_no_context():
    # The next letter is decided by the third one back, which only a second block can see.
    words = np.random.default_rng(0).choice(["axxb", "cxxd"], 2000)
    text, bits, sizes = "".join(words), {}, {}
    for shuffled in (False, True):
        model = CMP.depth_line(
            2, **SMALL | {"steps": 150, "shuffle_deepest": shuffled}, bigram_start="zero"
        )
        model.learn(text)
        bits[shuffled], sizes[shuffled] = (
            model.surprise(text[:400])[3::4].mean(),
            model.parameter_count,
        )
    assert sizes[False] == sizes[True]
    assert bits[False] < 0.3 < 0.9 < bits[True]


@pytest.mark.parametrize("text", ["a", "abc", "a" * 1000])
def test_tiny_and_constant_texts_are_learned(text):
    model = CMP(**SMALL)
    model.learn(text)
    assert model.score(text) < 4 < model.score("something else") < np.inf


def test_an_interrupted_domain_leaves_the_model_as_it_was(model):
    def interrupt(steps):
        raise KeyboardInterrupt

    twin = copy.copy(model)
    with pytest.raises(KeyboardInterrupt):
        twin.learn("other text", progress=interrupt)
    assert (twin.domains, twin.score(TEXT[:300])) == (model.domains, model.score(TEXT[:300]))


@pytest.mark.parametrize(
    "setting",
    [
        {"r": 8},
        {"r": 10**6},
        {"r": 64.5},
        {"steps": 0},
        {"batch": 4096},
        {"rate": float("nan")},
        {"protection": -1},
        {"without": ["memory"]},
        {"without": None},
        {"sparse_blocks": True},
        {"bigram_start": "ones"},
        {"memory": "long"},
        {"device": "abacus"},
        {"device": "cuda:99"},
        {"seed": -1},
    ],
    ids=str,
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(EverlearnError, match=next(iter(setting)).replace("without", "term")):
        CMP(**setting)


def test_a_file_with_negative_importance_is_refused(model, tmp_path):
    snapshot = copy.copy(model)._snapshot()
    snapshot.arrays["importance.bias"][:] = -0.2
    model_file.write(tmp_path / "model", "cmp", snapshot)
    with pytest.raises(ModelFileError, match="damaged"):
        CMP.load(tmp_path / "model")


def test_without_pytorch_the_error_names_the_install_command():
    code = "import sys; sys.modules['torch'] = None; import everlearn.cmp"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert "pip install 'everlearn[torch]'" in done.stderr.splitlines()[-1]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_agrees_with_the_processor(model):
    on_gpu = CMP(**SMALL, device="cuda")
    on_gpu.learn(TEXT)
    assert on_gpu.score(TEXT[:2000]) == pytest.approx(model.score(TEXT[:2000]), abs=0.01)
