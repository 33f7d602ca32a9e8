"""`loss="poisson"`, against closed forms, mpmath and the score equations."""

import pickle

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import xlogy

import talweg as tw
from talweg.fitting.poisson import deviance_residuals

X = np.linspace(-10, 10, 50)
TRACED_OR_NOT = pytest.mark.parametrize("options", [None, {"trace": False}])


def peak(x, height, centre, width, base):
    return height * np.exp(-0.5 * ((x - centre) / width) ** 2) + base


def line(x, a, b):
    return a + b * x


def counts(means, *shape, seed=0):
    return np.random.default_rng(seed).poisson(means, (*shape, len(means))).astype(float)


def deviance(mu, y):
    return 2 * np.sum(mu - y + xlogy(y, y) - xlogy(y, mu))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, 10**9), st.floats(-15, 2), st.sampled_from([-1, 1]))
def test_deviance_residuals_are_accurate(y, exponent, sign):
    mu = max(y, 1) * np.exp(sign * 10**exponent)
    with mpmath.workdps(80):
        m = mpmath.mpf(mu)
        exact = mpmath.sign(m - y) * mpmath.sqrt(2 * (m - y - (y and y * mpmath.log(m / y))))
    assert deviance_residuals(mu, float(y)) == pytest.approx(float(exact), rel=1e-11, abs=0)


def test_deviance_residuals_are_smooth_where_the_model_meets_the_count():
    y = np.array([1.0, 4.0, 1e6])
    result = tw.least_squares(lambda mu: deviance_residuals(mu, y), y)
    assert result.derivatives == "exact" and not result.fun.any()
    np.testing.assert_allclose(result.jac, np.diag(y**-0.5))


@TRACED_OR_NOT
def test_a_log_linear_model_has_its_closed_form(options):
    x, y = np.repeat([0.0, 1.0], 4), np.array([0, 3, 1, 0, 7, 2, 0, 5])
    fit = tw.fit("exp(a + b*x)", x, y, [1, 0], loss="poisson", options=options)
    np.testing.assert_allclose(fit.x, [0, np.log(14 / 4)], atol=1e-8)
    np.testing.assert_allclose(fit.covariance, [[1 / 4, -1 / 4], [-1 / 4, 1 / 4 + 1 / 14]], 1e-6)
    assert fit.chi_square == pytest.approx(deviance(fit.predict(), y))
    assert fit.r_squared == pytest.approx(1 - fit.chi_square / deviance(y.mean(), y))
    assert "deviance" in fit.report() and "chi-square" not in fit.report()
    assert pickle.loads(pickle.dumps(fit)).report() == fit.report()


@TRACED_OR_NOT
def test_a_background_goes_to_zero_beside_tails_that_underflow(options):
    x = np.arange(-60.0, 61.0)
    y = counts(peak(x, 30, 0, 1.3, 0))
    how = {"bounds": {"base": (0, None)}, "loss": "poisson", "options": options}
    fit = tw.fit(peak, x, y, [20, 0.5, 2, 1], **how)
    mean = np.average(x, weights=y)
    assert fit.success and fit.at_bound == ("base",) and fit.nit < 40
    np.testing.assert_allclose(
        fit.x[1:3], [mean, np.average((x - mean) ** 2, weights=y) ** 0.5], 1e-6
    )
    assert fit.errors["centre"] == pytest.approx(fit.x[2] / y.sum() ** 0.5, 1e-5)


def test_the_likelihood_is_maximised_where_a_mean_would_turn_negative():
    x, y = np.arange(1.0, 9.0), np.array([0.0, 0, 0, 1, 3, 2, 6, 7])
    slope = y.sum() / (x - 1).sum()
    fit, many = (
        tw.fit(line, x, y, [1, 1], loss="poisson"),
        tw.fit_many(line, x, [y], [1, 1], loss="poisson"),
    )
    assert fit.success and many.success.all()
    np.testing.assert_allclose([fit.x, many.x[0]], [[-slope, slope]] * 2, 1e-5)


def test_every_way_to_call_finds_the_same_fit():
    y = counts(peak(X, 9, 1, 1.5, 0.3))
    best = minimize(lambda p: deviance(peak(X, *p), y), [9, 1, 1.5, 0.3], bounds=[(0.01, 20)] * 4)
    fit = tw.fit(peak, X, y, loss="poisson")
    np.testing.assert_allclose(fit.x, best.x, 1e-3)

    def jac(x, height, centre, width, base):
        z, bump = (x - centre) / width, peak(x, 1, centre, width, 0)
        return np.c_[bump, height * bump * z / width, height * bump * z**2 / width, np.ones(len(x))]

    gappy = np.append(X, 0), np.append(y, np.nan)
    for data, how in [((X, y), {}), ((X, y), {"jac": jac}), (gappy, {"nan_policy": "omit"})]:
        popt, pcov, info, *_ = tw.curve_fit(
            peak, *data, [5, 0, 1, 1], loss="poisson", full_output=True, **how
        )
        np.testing.assert_allclose(popt, fit.x, 1e-6)
        np.testing.assert_allclose(pcov, fit.covariance, 1e-5)
        assert info["fvec"] @ info["fvec"] == pytest.approx(fit.chi_square)


def test_exact_means_many_points_and_many_parameters():
    fit = tw.fit(peak, X, peak(X, 9, 1, 2, 0.5), [5, 0, 1, 1], loss="poisson")
    np.testing.assert_allclose(fit.x, [9, 1, 2, 0.5], 1e-9)
    y = counts(np.full(20_000, 0.2))
    fit = tw.fit(lambda x, a: a + 0 * x, y, y, [1], loss="poisson")
    np.testing.assert_allclose([*fit.x, *fit.stderr], [y.mean(), (y.mean() / len(y)) ** 0.5])
    y = 1 + counts(np.full(80, 3.0))
    fit = tw.fit(lambda x, *p: np.repeat(np.array(p), 2), y, y, np.ones(40), loss="poisson")
    np.testing.assert_allclose(fit.x, y.reshape(40, 2).mean(axis=1), 1e-7)
    np.testing.assert_allclose(fit.stderr, (fit.x / 2) ** 0.5)


@pytest.mark.parametrize(
    ("y", "how", "cause"),
    [
        ([1, -2, 3], {}, r"not negative, but ydata\[1\] is -2"),
        ([np.nan, 1, -2], {"nan_policy": "omit"}, r"ydata\[2\] is -2"),
        ([1, np.inf, 3], {}, r"ydata\[1\] is inf"),
        ([1, 2, 3], {"sigma": 1}, "sigma does not go with"),
        ([1, 2, 3], {"p0": [0, 1]}, "must be positive.* 0 for a count of 1"),
        ([0, 2, 3], {"p0": [-1, 2]}, "must be positive.* -1 for a count of 0"),
    ],
)
def test_bad_input_names_its_cause(y, how, cause):
    with pytest.raises(ValueError, match=cause):
        tw.fit(line, [0, 1, 2], y, **{"p0": [1, 1]} | how, loss="poisson")


def test_residuals_alone_are_refused():
    with pytest.raises(ValueError, match="the model and the counts"):
        tw.least_squares(lambda p: p, [1], loss="poisson")


def test_errors_cover_the_truth():
    truth = np.array([30, 0, 1.5, 2])
    fits = tw.fit_many(peak, X, counts(peak(X, *truth), 4000), truth, loss="poisson")
    covered = (abs(fits.x - truth) < 1.96 * fits.stderr).mean(axis=0)
    assert fits.success.all() and abs(covered - 0.95).max() < 0.02


@pytest.mark.parametrize("points", [30, 12_000])
def test_a_second_fit_reuses_its_tapes_until_the_model_changes(points, monkeypatch):
    t, offset = np.linspace(0, 4, points), [1.0]

    def model(t, a, k):
        return a * np.exp(-k * t) + offset[0]

    def fitted(a):
        return tw.curve_fit(model, t, model(t, a, 0.5), [10, 1], loss="poisson", trace=True)[0]

    fitted(20)
    with monkeypatch.context() as patch:
        patch.setattr("talweg.trace.tracing.attempt", None)
        np.testing.assert_allclose(fitted(30), [30, 0.5], rtol=1e-7)
    offset[0] = 3.0
    np.testing.assert_allclose(fitted(30), [30, 0.5], rtol=1e-7)
