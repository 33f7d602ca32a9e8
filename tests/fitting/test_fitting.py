"""`curve_fit` and `fit`: answers, error bars and errors."""

import json
import math
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.stats

import talweg as tw
from talweg.trace.formula import Formula
from tests.support import nist

both_ways = pytest.mark.parametrize("trace", [True, False], ids=["traced", "black box"])
needs_nist = pytest.mark.skipif(not nist.FOLDER, reason=nist.MISSING)


def line(t, a, b):
    return a + b * t


def growth(t, a, k):
    return a * np.exp(k * t)


def decay(t, a, k, c):
    return a * np.exp(-k * t) + c


def peak(x, a, mu, s):
    return a * np.exp(-0.5 * ((x - mu) / s) ** 2)


def noise(size, seed=0):
    return np.random.default_rng(seed).normal(size=size)


T, TRUTH = np.linspace(0, 5, 30), np.array([3, 0.7, 1])
SIGMA = 0.02 + 0.01 * T
Y = decay(T, *TRUTH) + SIGMA * noise(30)
COVARIANCE = np.outer(SIGMA, SIGMA) * np.exp(-2 * abs(T - T[:, None]))
ROOT = np.linalg.cholesky(COVARIANCE)


@needs_nist
def test_nist_to_certified_digits():
    cases = nist.load()
    fits = [tw.curve_fit(case.model, case.x, case.y, case.start) for case in cases]
    digits = [nist.digits(p, case.certified) for (p, _), case in zip(fits, cases)]
    errors = [nist.digits(np.diag(c) ** 0.5, case.errors) for (_, c), case in zip(fits, cases)]
    assert len(digits) == 54 and min(digits) >= 6 and np.mean(digits) >= 10
    assert sum(count >= 4 for count in errors) >= 52


@needs_nist
def test_nist_as_black_boxes():
    for case in nist.load():
        p, _ = tw.curve_fit(case.model, case.x, case.y, case.start, trace=False)
        assert nist.digits(p, case.certified) >= 6, case.name


@needs_nist
def test_nist_through_minimize():
    for case in nist.load():
        result = tw.minimize(
            lambda p, model, x, y: np.sum((model(x, *p) - y) ** 2), case.start, case[1:4]
        )
        assert result.success and nist.digits(result.x, case.certified) >= 6, case.name


@both_ways
@pytest.mark.parametrize(
    ("model", "t", "truth", "p0"),
    [
        pytest.param(line, np.linspace(0, 4, 9), [30, 4], [1e-12, 1], id="tiny guess"),
        pytest.param(growth, np.linspace(0, 4, 9), [30, 0.4], [1, 1e-12], id="tiny rate"),
        pytest.param(growth, np.linspace(0, 100, 21), [4, 0.05], [1, 1], id="huge exponential"),
        pytest.param(growth, np.linspace(0, 1000, 21), [4, 0.005], None, id="ones overflow"),
        pytest.param(line, 1.7e9 + np.arange(6.0), [20 - 4.25e8, 0.25], [1, 1], id="timestamps"),
        pytest.param(decay, T * 1e-9, [3e-15, 7e8, 1e-15], [1e-15, 1e9, 0], id="odd units"),
        pytest.param(peak, np.linspace(500, 600, 90), [5, 560, 4], None, id="ones are far off"),
    ],
)
def test_awkward_starts_and_scales(model, t, truth, p0, trace):
    fit = tw.fit(model, t, model(t, *truth), p0, options={"trace": trace})
    assert fit.success
    np.testing.assert_allclose(fit.x, truth, rtol=1e-5)


def test_curve_fit_looks_further_if_ones_lead_nowhere():
    x = np.linspace(500, 600, 90)
    np.testing.assert_allclose(tw.curve_fit(peak, x, peak(x, 5, 560, 4))[0], [5, 560, 4])


def test_curve_fit_raises_rather_than_return_no_fit():
    t = np.linspace(0, 1000, 21)
    with pytest.raises(tw.DomainError, match="not finite at the start, where a = 1, k = 1"):
        tw.curve_fit(growth, t, growth(t, 4, 0.005), [1, 1])
    with pytest.raises(RuntimeError, match="Optimal parameters not found"):
        tw.curve_fit(peak, T, Y, [1, 1e4, 1])
    with pytest.raises(RuntimeError, match="Optimal parameters not found"):
        tw.curve_fit(decay, T, Y, [1, 5, 0], maxfev=2)
    failed = tw.fit(decay, T, Y, [1, 5, 0], options={"maxfev": 2})
    assert not failed.success and np.isnan(failed.stderr).all() and "NO FIT" in str(failed)


def test_a_peak_between_two_others_is_not_left_on_the_saddle():
    x = np.linspace(-6, 6, 61)
    fit = tw.fit(lambda x, a, mu: peak(x, a, mu, 1), x, peak(abs(x), 1, 2, 0.7), [0.5, 0])
    assert fit.success and abs(fit.params["mu"]) > 1


@both_ways
def test_errors_at_a_parameter_of_zero(trace):
    t = np.linspace(-2, 2, 5)
    y = 3 + 0.01 * np.array([1.0, -4.0, 6.0, -4.0, 1.0])
    expected = scipy.stats.linregress(t, y)
    for p0 in ([1, 1], [0, 0]):
        _, pcov = tw.curve_fit(line, t, y, p0, trace=trace)
        errors = [expected.intercept_stderr, expected.stderr]
        np.testing.assert_allclose(np.diag(pcov) ** 0.5, errors, rtol=1e-6)


@both_ways
@pytest.mark.parametrize("absolute", [False, True])
@pytest.mark.parametrize("sigma", [None, 0.05, SIGMA, COVARIANCE], ids=str.split("no 0d 1d 2d"))
def test_weights_agree_with_scipy(sigma, absolute, trace):
    arguments = (decay, T, Y, [1, 1, 0], sigma, absolute)
    popt, pcov, info, _, status = tw.curve_fit(*arguments, full_output=True, trace=trace)
    expected = scipy.optimize.curve_fit(*arguments, full_output=True, ftol=1e-14, xtol=1e-14)
    np.testing.assert_allclose(popt, expected[0], rtol=1e-6)
    np.testing.assert_allclose(pcov, expected[1], rtol=1e-4)
    np.testing.assert_allclose(info["fvec"], expected[2]["fvec"], atol=1e-4)
    assert status == 1


@pytest.mark.parametrize("sigma", [None, SIGMA, COVARIANCE])
def test_a_given_jacobian_is_weighted_too(sigma):
    def jac(t, a, k, c):
        return np.column_stack([np.exp(-k * t), -a * t * np.exp(-k * t), np.ones_like(t)])

    given, exact = (tw.fit(decay, T, Y, [1, 1, 0], sigma, jac=j) for j in (jac, None))
    assert given.success and given.derivatives == "given"
    np.testing.assert_allclose(given.covariance, exact.covariance, rtol=1e-7)


def test_an_ill_conditioned_fit_is_as_accurate_as_an_orthogonal_factorisation():
    x, y = np.linspace(1, 2, 50), noise(50)
    fit = tw.fit(lambda x, *c: sum(c[k] * x**k for k in range(9)), x, y, np.zeros(9))
    Q, R = np.linalg.qr(np.vander(x, 9, increasing=True))
    assert np.linalg.cond(R) > 1e9
    np.testing.assert_allclose(fit.x, np.linalg.solve(R, Q.T @ y), rtol=1e-5)
    errors = np.linalg.norm(np.linalg.inv(R), axis=1) * math.sqrt(fit.reduced_chi_square)
    np.testing.assert_allclose(fit.stderr, errors, rtol=1e-5)


@pytest.mark.parametrize("kind", ["few points", "absolute sigma", "correlated", "outliers"])
def test_95_percent_intervals_cover_the_truth_95_percent_of_the_time(kind):
    random, trials, t = np.random.default_rng(7), 600, T[::4] if kind == "few points" else T
    draw, keywords = {
        "few points": (lambda: 0.02 * random.normal(size=8), {}),
        "absolute sigma": (lambda: random.normal(0, SIGMA), {"sigma": SIGMA, "absolute_sigma": 1}),
        "correlated": (
            lambda: ROOT @ random.normal(size=30),
            {"sigma": COVARIANCE},
        ),
        "outliers": (lambda: 0.02 * random.standard_t(2, 30), {"loss": "huber", "f_scale": 0.03}),
    }[kind]
    covered = np.zeros(4)
    for _ in range(trials):
        fit = tw.fit(decay, t, decay(t, *TRUTH) + draw(), [2, 1, 0], **keywords)
        low, high = np.vstack([list(fit.intervals().values()), np.ravel(fit.band(1.0))]).T
        truth = np.append(TRUTH, decay(1.0, *TRUTH))
        covered += (low < truth) & (truth < high)
    np.testing.assert_allclose(covered / trials, 0.95, atol=0.027)  # Three standard deviations.


def test_a_line_has_the_textbook_statistics():
    fit, expected = tw.fit(line, T, Y, {"a": 0, "b": 0}), scipy.stats.linregress(T, Y)
    assert fit.x == pytest.approx({"a": expected.intercept, "b": expected.slope})
    assert fit.stderr == pytest.approx({"a": expected.intercept_stderr, "b": expected.stderr})
    assert fit.r_squared == pytest.approx(expected.rvalue**2)
    assert fit.correlation[0, 1] == pytest.approx(-T.mean() / np.sqrt(np.mean(T**2)))
    np.testing.assert_allclose(fit.residuals, Y - fit.predict())
    x, s = np.array([-1.0, 9.0]), math.sqrt(np.sum(fit.residuals**2) / 28)
    leverage = 1 / 30 + (x - T.mean()) ** 2 / (30 * T.var())
    for sigma in (0, 1):
        reach = scipy.stats.t.ppf(0.95, 28) * s * np.sqrt(leverage + sigma)
        edges = fit.predict(x) + np.outer([-1, 1], reach)
        np.testing.assert_allclose(fit.band(x, 0.9, sigma=sigma), edges)


@both_ways
@pytest.mark.parametrize("y", [Y, decay(T, *TRUTH)], ids=["noisy", "exact"])
@pytest.mark.parametrize(
    ("model", "lost"),
    [
        (lambda t, a, b, k, c: a * b * np.exp(-k * t) + c, ("a", "b")),
        (lambda t, a, b, k, c: a * np.exp(b - k * t) + c, ("a", "b")),
        (lambda t, a, b, k, c: a * np.exp(-k * t) + b + c, ("b", "c")),
        (lambda t, a, b, k, c: a * np.exp(-k * t) + c, ("b",)),
    ],
)
def test_undetermined_parameters_are_named(model, lost, y, trace):
    fit = tw.fit(model, T, y, [1, 2, 1, 0.5], options={"trace": trace})
    plain = tw.fit(decay, T, y, [1, 1, 0])
    assert fit.success and fit.undetermined == lost and "not determined" in str(fit)
    assert [name for name, error in fit.errors.items() if error == math.inf] == list(lost)
    assert fit.errors["k"] == pytest.approx(plain.errors["k"], rel=0.03, abs=1e-9)
    np.testing.assert_allclose(fit.band(), plain.band(), atol=2e-3)
    with pytest.warns(scipy.optimize.OptimizeWarning, match=f"determine {', '.join(lost)}"):
        tw.curve_fit(model, T, y, [1, 2, 1, 0.5], trace=trace)


def test_a_rate_without_an_amplitude_is_undetermined():
    fit = tw.fit(decay, T, np.full(30, 2.0), [1, 1, 0])
    assert "k" in fit.undetermined and fit.errors["k"] == math.inf


def test_as_many_points_as_parameters_leave_no_errors():
    with pytest.warns(scipy.optimize.OptimizeWarning, match="no scatter"):
        popt, pcov = tw.curve_fit(line, [0, 1], [1, 3])
    assert popt == pytest.approx([1, 2]) and np.isinf(pcov).all()


def test_a_noisy_black_box_gets_the_errors_of_the_smooth_model():
    def rounded(t, a, k, c):
        return np.array([float(f"{value:.6g}") for value in decay(t, a, k, c)])

    fit, smooth = (tw.fit(model, T, Y, [1, 1, 0.5]) for model in (rounded, decay))
    assert fit.success and fit.derivatives == "finite differences"
    np.testing.assert_allclose(fit.x, smooth.x, rtol=1e-3)
    np.testing.assert_allclose(fit.stderr, smooth.stderr, rtol=0.02)


def test_fixed_and_bounded_parameters():
    fit = tw.fit(decay, T, Y, [1, 1, 0], fixed={"c": 1})
    reduced = tw.fit(lambda t, a, k: decay(t, a, k, 1), T, Y, [1, 1])
    assert (fit.fixed, fit.dof, fit.undetermined, fit.errors["c"]) == (("c",), 28, (), 0)
    np.testing.assert_allclose(fit.covariance[:2, :2], reduced.covariance)
    np.testing.assert_allclose(fit.band(), reduced.band())
    held = tw.fit(decay, T, Y, bounds={"k": (0, 0.5)})
    assert held.at_bound == ("k",) and held.intervals()["k"][1] == 0.5
    popt, _ = tw.curve_fit(decay, T, Y, bounds=(0, [10, 0.5, 10]))
    np.testing.assert_allclose(popt, held.x)


def test_forms_of_data():
    expected = tw.curve_fit(decay, T, Y)[0]
    frame = pd.DataFrame({"t": T, "y": Y}, index=np.arange(30)[::-1])
    for model, x, y in [
        (decay, list(T), tuple(Y)),
        (decay, T[::-1], Y[::-1]),
        (decay, frame.t, frame.y),
        (decay, T.reshape(5, 6), Y.reshape(5, 6)),
        (lambda x, a, k, c: decay(x[0] + x[1], a, k, c), (T / 4, 3 * T / 4), Y),
        (lambda x, a, k, c: decay(x["t"], a, k, c), frame, Y),
        (lambda x, a, k, c: [a * math.exp(-k * t) + c for t in x], T, Y),
        (lambda _, a, k, c: decay(T, a, k, c), None, Y),
    ]:
        np.testing.assert_allclose(tw.curve_fit(model, x, y)[0], expected, rtol=1e-9)
    assert tw.curve_fit(lambda t, c: c, T, Y)[0] == pytest.approx(Y.mean())


def test_points_can_be_left_out():
    gap = np.arange(30) == 4
    expected = tw.fit(decay, T[~gap], Y[~gap], TRUTH, SIGMA[~gap])
    omitting = tw.fit(decay, T, np.ma.array(Y, mask=gap), TRUTH, SIGMA, nan_policy="omit")
    assert omitting.omitted == 1 and "1 left out" in str(omitting)
    for fit in (omitting, tw.fit(decay, T, Y, TRUTH, np.where(gap, np.inf, SIGMA))):
        np.testing.assert_allclose(fit.covariance, expected.covariance)


def at(values, index, value):
    return np.where(np.arange(len(values)) == index, value, values)


@both_ways
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ydata": at(Y, 3, np.nan)}, r"ydata\[3\] is NaN"),
        ({"xdata": at(T, 5, np.inf)}, r"xdata\[5\] is inf"),
        ({"xdata": pd.Series(at(T, 5, np.nan))}, r"xdata\[5\] is NaN"),
        ({"sigma": at(SIGMA, 4, 0)}, r"sigma\[4\] is 0"),
        ({"sigma": -SIGMA}, "sigma must be positive"),
        ({"sigma": at(SIGMA, 2, np.nan)}, r"sigma\[2\] is nan"),
        ({"sigma": SIGMA[1:]}, r"sigma has the shape \(29,\)"),
        ({"sigma": np.ones((30, 30))}, "positive definite"),
        ({"xdata": T[1:]}, "xdata has 29 points and ydata has 30"),
        ({"xdata": T[:1]}, "xdata has 1 points and ydata has 30"),
        ({"xdata": T[:, None]}, r"returned the shape \(30, 1\)"),
        ({"xdata": T[:2], "ydata": Y[:2]}, "fewer points than parameters"),
        ({"xdata": [], "ydata": []}, "empty"),
        ({"ydata": Y * 1j}, "ydata is complex"),
        ({"p0": [1, 1]}, "takes 3 parameters"),
        ({"p0": [1, np.nan, 1]}, "finite"),
        ({"f": lambda t, *p: t, "p0": None}, "how many parameters"),
        ({"f": lambda t, a, k, c: None}, "return"),
        ({"maxfv": 10}, "Did you mean 'maxfev'"),
    ],
)
def test_bad_input_is_named(change, message, trace):
    arguments = {"f": decay, "xdata": T, "ydata": Y, "p0": TRUTH, "trace": trace and None}
    with pytest.raises((ValueError, TypeError), match=message):
        tw.curve_fit(**arguments | change)


OFFSET = 0.0


def test_a_second_fit_sees_all_that_has_changed(monkeypatch):
    shift, weights = 0.0, np.ones(1)

    def helper(t):
        return t + shift

    def model(t, a, b):
        return a + b * helper(t) + OFFSET

    def slope_and_offset(model, t=T):
        return tw.curve_fit(model, t, 1 + 2 * t + 1e-9 * noise(30))[0].round(6).tolist()

    assert slope_and_offset(model) == slope_and_offset(model, T + 1) == [1, 2]
    shift = 1.0
    assert slope_and_offset(model) == [-1, 2]
    monkeypatch.setitem(globals(), "OFFSET", 3.0)
    assert slope_and_offset(model) == [-4, 2]
    for weights[0] in (1, 2):
        assert slope_and_offset(lambda t, a, b: a + b * weights * t) == [1, 2 / weights[0]]
    for t in (T, T + 1):
        assert slope_and_offset(lambda t, a, b: a + b * (t - t.min()), t) == [1 + 2 * t[0], 2]


@pytest.mark.parametrize(
    "basis",
    [
        lambda x: x - x.mean(),
        lambda x: x / len(x),
        lambda x: x if x.size < 5000 else -x,
        lambda x: x if x.max() < 1 else -x,
        lambda x: np.cumsum(x),
        lambda x: np.arange(x.shape[0]) + np.zeros_like(x),
    ],
)
def test_large_data_are_not_mistaken_for_their_sample(basis):
    x = np.linspace(0, 1, 12_000)
    fit = tw.fit(lambda x, a, b: a + b * basis(x), x, 1 + 2 * basis(x), [0, 1])
    assert fit.derivatives == "exact"
    np.testing.assert_allclose(fit.x, [1, 2], rtol=1e-6)


def test_a_large_series_keeps_its_own_methods():
    x = pd.Series(np.linspace(0, 1, 12_000))
    assert tw.curve_fit(lambda x, a: a * x / x.std(), x, x / x.std(), [2])[0] == pytest.approx(1)


@pytest.mark.parametrize("form", [np.asarray, pd.Series])
def test_a_large_fit_makes_no_array_as_long_as_the_data(form):
    x = np.linspace(-5, 5, 1_000_000)
    y = peak(x, 3, 0.5, 1.2) + 0.1 * noise(len(x))
    x = form(x)
    tw.curve_fit(peak, x, y, [2, 0, 1])
    tracemalloc.start()
    popt, pcov = tw.curve_fit(peak, x, y, [2, 0, 1])
    _, most = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert most < x.nbytes / 2 and (abs(popt - [3, 0.5, 1.2]) < 4 * np.diag(pcov) ** 0.5).all()


def test_fits_from_several_threads_agree():
    def fit(seed):
        return tw.curve_fit(decay, T, Y + 0.01 * noise(30, seed), [1, 1, 0])[0]

    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(fit, range(200))), list(map(fit, range(200))))


@pytest.mark.parametrize(
    ("formula", "x", "truth"),
    [
        ("a*exp(-b*x) + c", np.linspace(0, 1e4, 50), {"a": -3e-6, "b": 4e-4, "c": 1e-5}),
        ("a*exp(-(x-m)^2/s^2)", np.linspace(6500, 6600, 3000), {"a": -5, "m": 6563, "s": 0.6}),
        ("a*sin(w*x + p)", np.linspace(0, 10, 200), {"a": 2, "p": 1, "w": 17.3}),
        ("a/(1 + exp(-k*(x-m)))", np.linspace(1950, 2020, 40), {"a": 1e7, "k": 0.2, "m": 1990}),
        ("v*x/(K + x)", np.geomspace(1e-7, 1e-3, 12), {"K": 2e-5, "v": 120}),
        ("ax + b", T, {"a": 2, "b": -5}),
        ("d*e^(-x) + x*exp(f)", T, {"d": 2, "f": -1}),
        ("d + e*x", T, {"d": 2, "e": 5}),
    ],
)
def test_a_start_is_found(formula, x, truth):
    clean = Formula(formula, ["x", *truth]).of_dict()(truth | {"x": x})
    fit = tw.fit(formula, x, clean + 1e-4 * np.ptp(clean) * noise(len(x)))
    assert fit.success and fit.x == pytest.approx(truth, rel=0.01)


def test_a_model_with_one_minimum_gets_a_short_search():
    t, calls = np.linspace(0, 5, 80), []
    y = 30 * np.exp(-0.9 * t) - 4 + np.random.default_rng(0).normal(0, 0.3, 80)

    def counted(t, a, k, c):
        calls.append(k)
        return a * np.exp(-k * t) + c

    fit = tw.fit(counted, t, y)
    expected = scipy.optimize.curve_fit(lambda t, a, k, c: a * np.exp(-k * t) + c, t, y, [30, 1, 0])
    np.testing.assert_allclose(fit.x, expected[0], rtol=1e-5)
    assert len(calls) < 4000  # The wide search takes over 20,000.


@pytest.mark.parametrize("seed", range(12))
def test_a_short_search_does_not_miss_a_term_that_few_points_show(seed):
    def two_rates(t, a, k, b, m):
        return a * np.exp(-k * t) + b * np.exp(-m * t)

    random, t = np.random.default_rng(seed), np.linspace(0.01, 1, 45)
    truth = 1, random.uniform(0.5, 3), random.choice([-0.1, 0.1]), random.uniform(30, 60)
    noise = random.normal(0, 0.003, len(t))
    y = two_rates(t, *truth) + noise
    assert np.sum((two_rates(t, *tw.fit(two_rates, t, y).x) - y) ** 2) <= noise @ noise


def test_a_robust_fit_does_not_start_on_an_outlier():
    x = np.linspace(0, 100, 200)
    y = at(peak(x, 5, 30, 4) + 0.05 * noise(200), 160, 60)
    fit = tw.fit(peak, x, y, loss="cauchy", f_scale=0.1)
    np.testing.assert_allclose(fit.x, [5, 30, 4], rtol=0.02)


def test_a_formula_finds_its_data_in_a_table():
    table = pd.DataFrame({"Time (s)": T, "u": noise(30), "err": SIGMA})
    table["A"] = np.exp(1 + 2 * T - 3 * table.u)
    fit = tw.fit("log(A) ~ a + b*time + c*u", table, sigma="err")
    assert fit.params == pytest.approx({"a": 1, "b": 2, "c": -3})
    assert fit.predict({"Time (s)": [1.0], "u": [2.0]}) == pytest.approx([-3])
    assert pickle.loads(pickle.dumps(fit)).predict() == pytest.approx(fit.predict())
    with pytest.raises(ValueError, match="unclear whether U is a parameter"):
        tw.fit("A ~ U*time", table)
    assert tw.fit("A ~ U*time", table, p0={"U": 1}).names == ("U",)


def test_the_views_agree():
    y = Y.copy()
    fit = tw.fit(decay, T, y, [1, 1, 0], SIGMA)
    y[:] = 0
    data = json.loads(json.dumps(fit.to_json(), allow_nan=False))
    assert (data["x"], data["stderr"], data["dof"]) == (fit.params, fit.errors, 27)
    assert f"{fit.params['k']:.7g}" in str(fit) and f"{fit.errors['k']:.4g}" in str(fit)
    assert fit.chi_square == pytest.approx(np.sum((fit.residuals / SIGMA) ** 2))

    from talweg.plotting.style import off_screen

    with off_screen():
        top, bottom = fit.plot().axes
    np.testing.assert_array_equal(top.lines[0].get_ydata(), Y)
    np.testing.assert_allclose(top.lines[1].get_ydata(), fit.predict(top.lines[1].get_xdata()))
    np.testing.assert_array_equal(bottom.lines[0].get_ydata(), fit.residuals)


@pytest.mark.parametrize("t", [np.linspace(0, 10, 80), np.arange(3, 50) / 4])
@pytest.mark.parametrize(
    ("formula", "rate"),
    [("a*cos(w*x + p)", 7.4), ("a*sin(2*pi*w*x + p)", 0.24), ("a*sin(2*pi*x/w + p)", 2.8)],
)
def test_a_wave_without_a_start_is_not_taken_for_its_alias(formula, rate, t):
    random = np.random.default_rng(0)
    angular = {7.4: 7.4, 0.24: 2 * np.pi * 0.24, 2.8: 2 * np.pi / 2.8}[rate]
    for phase in (-2.5, 0.3, 2.0):
        y = 2 * np.sin(angular * t + phase) + random.normal(0, 0.05, len(t))
        found = tw.fit(formula, t, y).params
        assert (found["a"], found["w"]) == pytest.approx((2, rate), rel=0.03)
        assert abs(found["p"]) <= 2 * np.pi


def test_a_sparse_jac_of_a_model():
    from scipy import sparse

    t = np.arange(5.0)
    J = sparse.csr_array(np.column_stack([t, np.ones(5)]))
    p, _ = tw.curve_fit(lambda t, a, b: a * t + b, t, 2 * t + 1, [1, 0], jac=lambda t, a, b: J)
    assert p == pytest.approx([2, 1])


def test_the_search_for_a_start_stays_within_the_bounds():
    t, seen = np.linspace(0, 10, 80), []

    def wave(t, a, w, phase):
        seen.append(phase)
        return a * np.sin(w * t + phase)

    found = tw.fit(wave, t, 2 * np.sin(3 * t - 2), bounds={"phase": (-np.pi, np.pi)})
    assert found.x == pytest.approx([2, 3, -2]) and np.abs(seen).max() <= np.pi


@pytest.mark.parametrize("points", [5, 10_001, 300_000])
@pytest.mark.parametrize("level", [0.1, 0.95, 0.999999])
def test_intervals_reach_as_far_as_students_t(points, level):
    from scipy import stats

    x = np.linspace(1, 2, points)
    found = tw.fit(lambda x, a: a * x, x, np.cos(points * x), [1])
    low, high = found.intervals(level)["a"]
    reach = stats.t.ppf((1 + level) / 2, points - 1) * found.errors["a"]
    assert (high - low) / 2 == pytest.approx(reach, rel=1e-10)
