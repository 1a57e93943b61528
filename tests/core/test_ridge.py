import numpy as np
import pytest
from sklearn import linear_model

from everlearn.core.ridge import Moments, Ridge


def problem(count, units=20, noise=0.5, seed=0):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(count, units))
    truth = np.random.default_rng(9).normal(size=(units, 2))
    return rows + 1000, rows @ truth + 7 + noise * rng.normal(size=(count, 2))


def test_batches_in_any_order_give_the_textbook_solution():
    rows, targets = problem(100)
    ridge, expected = Ridge.empty(20, 2), linear_model.Ridge(alpha=3.0).fit(rows, targets)
    for some in np.split(np.argsort(targets[:, 0]), [1, 2, 40]):
        ridge.add(rows[some], targets[some])
    weights, intercepts, _ = ridge.solve(3.0)
    np.testing.assert_allclose(weights, expected.coef_.T)
    np.testing.assert_allclose(intercepts, expected.intercept_)


@pytest.mark.parametrize(("count", "noise"), [(15, 3), (24, 3), (300, 3), (300, 0.001)])
def test_the_chosen_penalty_is_nearly_the_best_on_unseen_rows(count, noise):
    ridge, (rows, targets) = Ridge.empty(20, 2), problem(2000, noise=noise, seed=1)
    ridge.add(*problem(count, noise=noise))

    def error(penalty):
        weights, intercepts, _ = ridge.solve(penalty)
        return np.sqrt(np.mean((rows @ weights + intercepts - targets) ** 2))

    assert error(None) < 1.25 * min(map(error, np.logspace(-8, 4, 25)))


def test_rows_that_never_varied_predict_the_mean():
    ridge = Ridge.empty(3, 1)
    ridge.add(np.ones((2, 3)), np.array([[1.0], [3.0]]))
    weights, intercepts, _ = ridge.solve()
    assert (weights.any(), intercepts.tolist()) == (False, [2.0])


def test_fading_equals_learning_with_less_weight_and_survives_packing():
    rows, labels = problem(30)[0], np.arange(30) % 3
    whole, light = Moments.empty(20), Moments.empty(20)
    whole.add(rows.copy(), labels, np.ones(30))
    light.add(rows.copy(), labels, np.full(30, 0.25))
    faded = whole.faded(0.25)
    faded = Moments.unpacked(faded.totals, faded.means, faded.packed_scatter())
    np.testing.assert_allclose(faded.scatter, light.scatter)
    np.testing.assert_allclose(faded.totals, light.totals)
