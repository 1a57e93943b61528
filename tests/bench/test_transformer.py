"""The Transformer baselines."""

import pytest

from everlearn.bench import backward_transfer
from everlearn.bench.continual import evaluate
from everlearn.bench.continual.transformer import Transformer


def test_the_transformer_matches_cmp_in_size():
    assert Transformer().parameter_count == pytest.approx(6_422_784, 0.02)


def test_the_transformer_sees_no_later_byte():
    start, model = b"abcdefg", Transformer(width=32, layers=2)
    totals = model.score_many([start + bytes([byte]) for byte in range(256)]) * 8
    assert (2 ** (model.score_many([start])[0] * 7 - totals)).sum() == pytest.approx(1, 1e-3)


def test_ewc_and_replay_forget_less_than_naive_training(texts):
    size = {"width": 32, "layers": 1, "steps": 50, "batch": 4, "length": 32, "rate": 0.01}
    data = {name: texts[name][:10_000] for name in ("prose", "log")}
    naive, ewc, replay = (
        backward_transfer(evaluate(Transformer(method, **size), data).matrix)
        for method in ("naive", "ewc", "replay")
    )
    assert max(ewc, replay) < naive / 2
