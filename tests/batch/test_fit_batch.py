"""Losses in batches, and the predictions and the parts of a batch, against single fits."""

import pickle

import numpy as np
import pytest

import talweg as tw
from tests.batch.test_fit_many import P0, X, assert_as_alone, line, peak, peaks


def huber_rows(z):
    return np.array([2 * (np.sqrt(1 + z) - 1), (1 + z) ** -0.5, -0.5 * (1 + z) ** -1.5])


@pytest.mark.parametrize(
    "how",
    [
        {"loss": "huber"},
        {"loss": "cauchy", "sigma": 1 + X**2 / 50, "fixed": {"base": 0.1}},
        {"loss": "soft_l1", "sigma": 0.5, "absolute_sigma": True},
        {"loss": huber_rows},
        {"loss": "poisson", "bounds": {"base": (0, None)}},
    ],
)
def test_losses_run_natively_as_in_single_fits(how):
    y, p0 = peaks(40), [2, 0, 1, 0.5]
    y[:, 7] += 1
    if how["loss"] == "poisson":
        y, p0 = np.random.default_rng(0).poisson(20 * y.clip(0)).astype(float), [40, 0, 1, 5]
    y[1, 3], how = np.nan, how | {"f_scale": 0.1, "nan_policy": "omit"}
    fits = tw.fit_many(peak, X, y, p0, **how)
    assert "one by one" not in str(fits)
    for i in (0, 1, 39):
        assert_as_alone(fits, i, alone := tw.fit(peak, X, y[i], p0, **how))
        np.testing.assert_allclose(fits[i].band(X), alone.band(X), 1e-6)
        assert fits[i].chi_square == pytest.approx(alone.chi_square)


@pytest.mark.parametrize("loss", ["huber", "poisson"])
def test_losses_take_unequal_lengths(loss):
    xs = [np.arange(5.0 + i) for i in range(9)]
    ys = [np.random.default_rng(0).poisson(3 + x) for x in xs]
    fits = tw.fit_many(line, xs, ys, [1, 1], loss=loss)
    for i in (0, 8):
        assert_as_alone(fits, i, alone := tw.fit(line, xs[i], ys[i], [1, 1], loss=loss))
        np.testing.assert_allclose(fits.residuals[i], alone.residuals, atol=1e-6)


def test_bad_counts_fail_alone_with_their_cause():
    y, starts = [[1, 2, 4], [1, -2, 3], [1, np.nan, 3], [2, 2, 3]], [[1, 1]] * 3 + [[-1, 1]]
    fits = tw.fit_many(line, [0, 1, 2], y, starts, loss="poisson")
    assert fits.success.tolist() == [True, False, False, False]
    for i, cause in [(1, "is -2"), (2, "is nan"), (3, "must be positive")]:
        assert cause in str(fits.exceptions[i]) and cause in fits[i].message
    with pytest.raises(ValueError, match="sigma does not go with"):
        tw.fit_many(line, [0, 1, 2], y, [1, 1], sigma=1, loss="poisson")


def test_predictions_and_residuals():
    y, grid = peaks(8, 6), np.linspace(-1, 1, 5)
    y[0, 0, 0] = np.nan
    fits = tw.fit_many(peak, X, y, P0)
    p, given = np.moveaxis(fits.x, -1, 0)[..., None].copy(), y.copy()
    p[:, 0, 0], y[:] = np.nan, 0
    np.testing.assert_allclose(fits.predict(), peak(X, *p), atol=1e-12)
    np.testing.assert_allclose(fits.residuals, given - peak(X, *p), atol=1e-12)
    np.testing.assert_allclose(fits.predict(grid), peak(grid, *p))
    np.testing.assert_allclose(fits.predict(grid + p[1]), peak(grid + p[1], *p))
    constants = tw.fit_many(lambda x, c: c, [0, 1], [[1, 3], [5, 7]], [0])
    np.testing.assert_allclose(constants.predict([0, 1, 2]), [[2] * 3, [6] * 3])


@pytest.mark.parametrize(
    "key", [2, np.s_[::-2, 1:], np.s_[[0, 0, 2], 1], np.eye(4, 3, dtype=bool), np.s_[:0]]
)
def test_parts_are_indexed_as_arrays_are(key):
    fits = tw.fit_many(peak, X, peaks(4, 3), P0)
    for part in (fits[key], pickle.loads(pickle.dumps(fits[key]))):
        assert part.shape == fits.fun[key].shape and str(part)
        for name in ("x", "stderr", "verdict", "chi_square", "residuals"):
            np.testing.assert_array_equal(getattr(part, name), getattr(fits, name)[key])
    assert fits[1][-1].params == {name: p[1, 2] for name, p in fits.params.items()}


def test_groups_give_fits_that_pickle():
    table = {"well": list("AAABBBB"), "t": [0, 1, 2, 0, 1, 2, 3], "y": [1, 3, 5.5, 0, 1, 2, 3.5]}
    fits = pickle.loads(pickle.dumps(tw.fit_many("y ~ a + b*t", table, p0=[0, 1], by="well")))
    fit = pickle.loads(pickle.dumps(fits["B"]))
    assert [own.points for own in fits] == [3, 4] and fits[1:].groups == ["B"]
    np.testing.assert_allclose(fits.predict({"t": [5, 6]})[1], fit.predict({"t": [5, 6]}))
    with pytest.raises(KeyError, match="No group"):
        fits["C"]
    with pytest.raises(IndexError):
        fits[2]


def test_a_batch_pickles_without_a_model_that_cannot():
    fits = pickle.loads(pickle.dumps(tw.fit_many(lambda x, a: a * x, [1, 2], [[2, 4]], [1])))
    assert fits.x[0, 0] == pytest.approx(2)
    with pytest.raises(ValueError, match="without its model"):
        fits.predict()


def test_large_data_that_have_changed_are_noticed(monkeypatch):
    monkeypatch.setattr("talweg.batch.fitting.inputs._MAX_COPIED", 10)
    fits = tw.fit_many(peak, X, y := peaks(3), P0)
    assert fits.predict().shape == y.shape
    y += 1
    with pytest.raises(ValueError, match="have changed"):
        fits.predict()
