"""`fit` with `sigma_x`: orthogonal distance regression."""

import math
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.integrate import odeint, solve_ivp
from scipy.interpolate import interp1d
from scipy.optimize import least_squares

import talweg as tw
from talweg.problem.bounds import Box

RANDOM = np.random.default_rng(0)
TRUE_X = np.linspace(0.2, 5, 30)
X = TRUE_X + 0.05 * RANDOM.normal(size=30)
Y = 3 * np.exp(-0.7 * TRUE_X) + 1 + 0.03 * RANDOM.normal(size=30)
START = [2, 1, 0.5]


def line(x, a, b):
    return a + b * x


def decay(x, a, k, c):
    return a * np.exp(-k * x) + c


def fit_decay(model=decay, x=X, y=Y, p0=START, **keywords):
    return tw.fit(model, x, y, p0, **{"sigma": 0.03, "sigma_x": 0.05} | keywords)


def jointly(model, x, y, p0, sigma, sigma_x):
    """Return the parameters, errors, shifts and chi-square, with the shifts as variables too."""
    n = len(p0)

    def residuals(z):
        u = z[n:].reshape(x.shape)
        return np.append((model(x + sigma_x * u, *z[:n]) - y) / sigma, u)

    z = np.append(p0, 0 * x)
    found = least_squares(residuals, z, "cs", ftol=1e-15, xtol=1e-15, gtol=1e-15)
    variances = np.linalg.inv(found.jac.T @ found.jac).diagonal() * 2 * found.cost / (len(y) - n)
    return found.x[:n], variances[:n] ** 0.5, sigma_x * found.x[n:].reshape(x.shape), 2 * found.cost


def on_a_grid(fit, model, x, y, sigma, sigma_x, extra=()):
    """Return the chi-square of the nearest points of a fine grid."""
    grid = np.append(np.linspace(x.min() - 1, x.max() + 1, 40_001), extra)
    with np.errstate(invalid="ignore"):
        misfits = (model(grid, *fit.x) - y[:, None]) / sigma
    return np.nanmin(misfits**2 + ((grid - x[:, None]) / sigma_x) ** 2, axis=1).sum()


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.floats(-3, 3), st.floats(-6, 6), st.integers(0, 1000))
def test_a_line_is_demings(log_ratio, log_unit, seed):
    ratio, unit, noise = 10**log_ratio, 10**log_unit, np.random.default_rng(seed).normal(size=30)
    x, y = unit * X, 1 - 2 * TRUE_X + 0.3 * noise
    (xx, xy), (_, yy) = np.cov(X, y)
    slope = 2 * xy / (xx - yy / ratio**2 + math.hypot(xx - yy / ratio**2, 2 * xy / ratio))
    fit = tw.fit(line, x, y, [0, 1 / unit], sigma=ratio, sigma_x=unit)
    assert fit.success
    assert_allclose(fit.x, [y.mean() - slope * X.mean(), slope / unit], rtol=1e-6)


def test_yorks_line_on_pearsons_data():
    x = [0, 0.9, 1.8, 2.6, 3.3, 4.4, 5.2, 6.1, 6.5, 7.4]
    y = [5.9, 5.4, 4.4, 4.6, 3.5, 3.7, 2.8, 2.8, 2.4, 1.5]
    wx = np.array([1000, 1000, 500, 800, 200, 80, 60, 20, 1.8, 1])
    wy = np.array([1, 1.8, 4, 8, 20, 20, 70, 70, 100, 500])
    fit = tw.fit("a + b*x", x, y, sigma=wy**-0.5, sigma_x=wx**-0.5, absolute_sigma=True)
    assert fit.params == pytest.approx({"a": 5.47991, "b": -0.480533}, rel=2e-6)
    assert fit.errors == pytest.approx({"a": 0.29497, "b": 0.057985}, rel=2e-5)
    assert (fit.dof, fit.chi_square) == (8, pytest.approx(11.8664, rel=1e-5))


def decay_jacobian(x, a, k, c):
    return np.column_stack([np.exp(-k * x), -a * x * np.exp(-k * x), np.ones(len(x))])


@pytest.mark.parametrize(
    ("keywords", "derivatives"),
    [
        ({}, "exact"),
        ({"p0": None}, "exact"),
        ({"callback": lambda p: None}, "exact"),
        ({"options": {"trace": False}}, "finite differences"),
        ({"jac": decay_jacobian}, "given"),
    ],
)
def test_it_equals_the_fit_of_parameters_and_shifts_together(keywords, derivatives):
    fit = fit_decay(**keywords)
    p, errors, shifts, chi_square = jointly(decay, X, Y, START, 0.03, 0.05)
    assert (fit.success, fit.derivatives) == (True, derivatives)
    assert_allclose([fit.x, fit.stderr], [p, errors], rtol=1e-6)
    assert_allclose(fit.x_shifts, shifts, atol=1e-7)
    assert fit.chi_square == pytest.approx(chi_square, rel=1e-10)


def surface(x, a, b, c):
    return a * x[0] ** b * np.exp(c * x[1])


@pytest.mark.parametrize("sigma_x", [[0.05, 0.02], [0.05, 0], [0.01 + TRUE_X / 100, 0.02]])
def test_several_predictors_in_every_form(sigma_x):
    x = np.array([X + 1, np.cos(7 * X)])
    y = surface(x, 2, 0.5, 1) + 0.1 * np.sin(40 * X)
    full = np.array([np.broadcast_to(own, 30) for own in sigma_x])
    p, errors, shifts, _ = jointly(surface, x, y, [1, 1, 1], 0.05, full)
    table = pd.DataFrame({"u": x[0], "v": x[1], "y": y, "du": full[0]})
    how = {"p0": [1, 1, 1], "sigma": 0.05}
    fits = [
        tw.fit(surface, tuple(x), y, sigma_x=sigma_x, **how),
        tw.fit(surface, x, y, sigma_x=full, options={"trace": False}, **how),
        tw.fit("a*x[0]^b*exp(c*x[1])", x, y, sigma_x=sigma_x, **how),
        tw.fit("y ~ a*u^b*exp(c*v)", table, sigma_x={"u": "du", "v": sigma_x[1]}, **how),
        tw.fit(lambda x, *p: surface(x.T, *p), x.T, y, sigma_x=full.T, **how),
    ]
    for fit in fits:
        assert_allclose([fit.x, fit.stderr], [p, errors], rtol=1e-6)
    assert_allclose([fits[0].x_shifts, fits[-1].x_shifts.T], [shifts] * 2, atol=1e-7)


def test_exact_x_gives_the_ordinary_fit():
    fit, ordinary = fit_decay(sigma_x=0), fit_decay(sigma_x=None)
    assert_allclose([fit.x, fit.stderr], [ordinary.x, ordinary.stderr], rtol=1e-7)
    assert not fit.x_shifts.any()


def test_exact_data_and_far_origins():
    assert_allclose(fit_decay(y=decay(X, 3, 0.7, 1)).x, [3, 0.7, 1], rtol=1e-10)
    far = fit_decay(lambda x, *p: decay(x - 1e9, *p), X + 1e9)
    assert far.success
    assert_allclose(far.x, fit_decay().x, rtol=1e-5)


def peak(x, a, c, s):
    return a * np.exp(-(((x - c) / s) ** 2))


def root(x, a, c):
    return a * np.sqrt(x - c)


@pytest.mark.parametrize("trace", [None, False])
@pytest.mark.parametrize(
    ("model", "truth", "low"),
    [
        (peak, [10, 1, 0.25], 0),
        (lambda x, a, c, s: a * np.tanh((x - c) / s), [2, 1, 0.03], 0),
        (lambda x, a, c, b: a * abs(x - c) + b, [3, 1, 1], 0),
        (root, [2, 0.5], 0.5),
        (lambda x, a, b: a * x**b, [2, 0.5], 0),
    ],
    ids=["peak", "step", "kink", "edge", "power"],
)
def test_each_distance_is_the_least_on_a_hard_curve(model, truth, low, trace):
    random, true_x = (
        np.random.default_rng(1),
        low + 2 * np.linspace(0, 1, 60) ** (1 + (truth[0] == 2)),
    )
    x = true_x + 0.1 * random.normal(size=60)
    y = model(true_x, *truth) + 0.1 * random.normal(size=60)
    fit = tw.fit(model, x, y, truth, 0.1, sigma_x=0.1, options={"trace": trace})
    assert fit.success
    assert (abs(fit.x - truth) < 5 * fit.stderr).all()
    least = on_a_grid(fit, model, x, y, 0.1, 0.1, extra=[0, fit.x[1]])
    assert least - 0.05 < fit.chi_square < least + 1e-3


def test_a_model_may_raise_outside_its_domain():
    def by_points(x, a, c):
        return np.array([a * math.sqrt(own - c) for own in x])

    x, y = np.append(X[:8], -0.03), np.append(root(TRUE_X[:8], 2, 0), 0.2)
    fits = [tw.fit(f, x, y, [1, 0], 0.05, sigma_x=0.05, fixed="c") for f in (root, by_points)]
    assert fits[0].success and fits[1].success
    assert_allclose(fits[0].x, fits[1].x, rtol=1e-6)


def test_the_shifts_stay_within_the_range_of_an_interpolator():
    table = interp1d(grid := np.linspace(X.min(), X.max(), 500), np.exp(-0.7 * grid), "cubic")
    fit = fit_decay(lambda x, a, c: a * table(x) + c, p0=[1, 1])
    assert fit.success and X.min() <= (X + fit.x_shifts).min() + 1e-15


def test_many_points_pass_through_in_blocks():
    copies, few = 400, fit_decay(absolute_sigma=True)
    many = fit_decay(x=np.tile(X, copies), y=np.tile(Y, copies), absolute_sigma=True)
    assert_allclose([many.x, many.stderr * copies**0.5], [few.x, few.stderr], rtol=1e-6)
    assert_allclose(many.x_shifts, np.tile(few.x_shifts, copies), atol=1e-7)


def test_bounds_fixed_values_and_refits_agree():
    held, bounded = fit_decay(fixed={"c": 0.9}), fit_decay(bounds={"c": (0, 0.9)})
    p = jointly(lambda x, a, k: decay(x, a, k, 0.9), X, Y, [2, 1], 0.03, 0.05)[0]
    box = Box(np.array([-np.inf, -np.inf, 0.9]), np.array([np.inf, np.inf, 0.9]))
    restored = pickle.loads(pickle.dumps(fit_decay()))
    refit = replace(restored._problem, box=box).solve(np.array([2, 1, 0.9])).result
    assert_allclose([held.x, bounded.x, refit.run.x], [[*p, 0.9]] * 3, rtol=1e-6)
    assert (held.dof, bounded.at_bound) == (28, ("c",))
    assert restored._problem.evaluator(held.x).value(held.x) == pytest.approx(held.chi_square)
    assert_allclose(restored.x_shifts, fit_decay().x_shifts)


def test_missing_values_in_any_column_are_omitted():
    table = pd.DataFrame({"t": X, "y": Y, "dt": 0.05})
    table.loc[3, "t"] = table.loc[5, "y"] = table.loc[7, "dt"] = np.nan
    fit = tw.fit("y ~ a*exp(-k*t) + c", table, sigma=0.03, sigma_x="dt", nan_policy="omit")
    expected = fit_decay(x=np.delete(X, [3, 5, 7]), y=np.delete(Y, [3, 5, 7]))
    assert (fit.omitted, fit.labels.columns) == (3, ("y", "t", "dt"))
    assert fit.params == pytest.approx(expected.params, rel=1e-6)


def test_a_robust_loss_resists_an_outlier():
    y = Y + 2.0 * (np.arange(30) == 20)
    fit, clean = fit_decay(y=y, loss="cauchy", f_scale=3), fit_decay()
    assert fit.success and (abs(fit.x - clean.x) < clean.stderr).all()
    assert_allclose(fit.stderr, clean.stderr, rtol=0.3)
    misfits = fit.predict(X + fit.x_shifts) - y
    assert fit.chi_square == pytest.approx(
        np.sum((misfits / 0.03) ** 2 + (fit.x_shifts / 0.05) ** 2)
    )


def test_the_plot_has_error_bars_in_x():
    assert fit_decay().plot().axes[0].containers[0].has_xerr


@pytest.mark.parametrize(
    "model",
    [
        lambda x, a: a * np.cumsum(x),
        lambda x, a: a * np.convolve(x, [0.5, 0.5], "same"),
        lambda x, a: a * (x - x.min()),
        lambda x, a: a * x + Y,
        lambda x, a: odeint(lambda y, t: -a * y, 4.0, x)[:, 0],
        lambda x, a: solve_ivp(lambda t, y: -a * y, (0, 6), [4.0], t_eval=x).y[0],
    ],
)
def test_a_model_that_mixes_the_points_is_refused(model):
    with pytest.raises(ValueError, match="from that point's x alone"):
        fit_decay(model, TRUE_X, p0=[1], options={"trace": False})


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"sigma_x": -1}, "not negative"),
        ({"sigma_x": np.inf}, "finite"),
        ({"sigma_x": np.where(X > 4, np.nan, 1)}, r"sigma_x\[\d+\] is NaN"),
        ({"sigma_x": [1, 2]}, r"shape \(2,\)"),
        ({"sigma_x": "dx"}, "formula"),
        ({"sigma": np.eye(30)}, "covariance"),
        ({"y": Y + 1j}, "complex"),
        ({"y": Y[1:]}, "shapes"),
        ({"x": {"x": X}}, "table needs a formula"),
        ({"model": "a*u + b*v + c", "x": {"u": X, "v": Y}, "sigma_x": "u"}, "Say which"),
        ({"model": "a*u + b*v + c", "x": {"u": X, "v": Y}, "sigma_x": {"w": 1}}, "predictor"),
        ({"model": lambda x, a, k, c: np.log(-a) * x}, "not finite at the start"),
    ],
)
def test_bad_input_names_its_cause(keywords, words):
    with pytest.raises((TypeError, ValueError), match=words):
        fit_decay(**keywords)
