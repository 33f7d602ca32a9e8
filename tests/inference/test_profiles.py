"""Profile intervals and contours, against closed forms and plain searches by SciPy."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy import optimize, special, stats

import talweg as tw
from talweg.plotting.style import off_screen

BOTH_WAYS = pytest.mark.parametrize("trace", [None, False], ids=["traced", "black box"])
SAMPLE = np.random.default_rng(0).normal(3, 2, 12)
X = np.arange(1.0, 7.0)
RATES = np.array([1.1, 1.7, 3, 3.2, 4.4, 4.6])
Z = stats.norm.ppf(0.975)


def normal(p, sample):
    return np.sum(np.log(p["s"]) + 0.5 * ((sample - p["m"]) / p["s"]) ** 2)


def fit_normal(**arguments):
    return tw.fit_likelihood(normal, {"m": 0, "s": 1}, (SAMPLE,), **arguments)


def saturation(x, v, k):
    return v * x / (k + x)


@BOTH_WAYS
def test_a_normal_sample_has_the_closed_forms(trace):
    fit, n, s = fit_normal(options={"trace": trace}), len(SAMPLE), SAMPLE.std()
    assert fit.errors == pytest.approx({"m": s / n**0.5, "s": s / (2 * n) ** 0.5}, rel=1e-6)
    intervals = fit.intervals(profile=True)
    half = s * np.sqrt(np.expm1(Z**2 / n))
    assert intervals["m"] == pytest.approx(SAMPLE.mean() + np.array([-half, half]), rel=1e-5)
    ratios = np.array(intervals["s"]) / s
    np.testing.assert_allclose(n * (2 * np.log(ratios) + ratios**-2 - 1), Z**2, rtol=1e-4)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(
    seed=st.integers(0, 10**6), level=st.floats(0.5, 0.999), unit=st.sampled_from([1e-6, 1, 1e6])
)
def test_the_profile_of_a_linear_model_is_students_interval(seed, level, unit):
    y = unit * np.random.default_rng(seed).normal(size=6)
    fit = tw.fit("a + b*x + c*x^2", X, y, [0, 0, 0])
    for name, ends in fit.intervals(level, profile=True).items():
        assert ends == pytest.approx(fit.intervals(level)[name], abs=1e-6 * fit.errors[name])


@BOTH_WAYS
@pytest.mark.parametrize("level", [0.95, 0.99])
def test_an_open_side_is_infinite_and_no_ridge_is_leapt(level, trace):
    fit = tw.fit(saturation, X, RATES, [9, 9], options={"trace": trace})
    low, high = fit.intervals(level, profile=True)["k"]
    shape = X / (low + X)
    squares = RATES @ RATES - (shape @ RATES) ** 2 / (shape @ shape)
    assert squares / fit.reduced_chi_square - 4 == pytest.approx(stats.f.ppf(level, 1, 4), rel=1e-4)
    assert low > 0 and high == np.inf and "open above" in fit.report(level, profile=True)
    assert fit.to_json(level, profile=True)["endings"]["k"] == ["level", "open"]


def test_the_report_says_when_symmetric_errors_mislead():
    assert "mislead for v, k" in str(tw.fit(saturation, X, RATES, [9, 9]))
    assert "mislead" not in str(tw.fit("a + b*x", X, RATES))


@BOTH_WAYS
def test_a_side_ends_at_a_bound_or_at_the_edge_of_the_domain(trace):
    options = {"trace": trace}
    fit = tw.fit_likelihood(
        "s + 3 - 4*log(s + 3)", {"s": 2}, bounds={"s": (0, None)}, options=options
    )
    assert fit.intervals(profile=True)["s"][0] == 0 and "bound below" in fit.report(profile=True)
    rooted = tw.fit_likelihood("(sqrt(a) - 1)^2", {"a": 2}, options=options)
    assert rooted.intervals(profile=True)["a"] == pytest.approx(
        (0, (1 + Z / 2**0.5) ** 2), abs=1e-4
    )


def test_a_fit_at_its_bound_has_an_upper_limit():
    fit = tw.fit_likelihood("mu", {"mu": 1}, bounds={"mu": (0, None)})
    assert fit.at_bound == ("mu",) and np.isnan(fit.errors["mu"])
    assert fit.intervals(profile=True)["mu"] == pytest.approx((0, Z**2 / 2), rel=1e-5)


def test_a_profile_goes_on_from_a_lower_point():
    fit = tw.fit_likelihood("(a^2 - 1)^2/2 + a/4 + (b - a)^2", {"a": 1, "b": 1})
    assert fit.params["a"] > 0
    with pytest.warns(RuntimeWarning, match="better fit"):
        low, high = fit.intervals(profile=True)["a"]
    assert low < fit.params["a"] < -1 < high and "moved" in fit.message


def test_a_kink_has_no_standard_error_but_an_interval():
    sample = SAMPLE[:11]
    fit = tw.fit_likelihood(lambda p: np.abs(sample - p["m"]).sum(), {"m": 0})
    assert np.isnan(fit.errors["m"]) and "profile" in str(fit)
    for end in fit.intervals(profile=True)["m"]:
        assert 2 * (np.abs(sample - end).sum() - fit.fun) == pytest.approx(Z**2, rel=2e-3)


def test_an_undetermined_parameter_is_open_and_its_product_is_known():
    fit = tw.fit_likelihood("(a + b - 3)^2/2 + (c - 1)^2/8", {"a": 1, "b": 1, "c": 0})
    assert fit.undetermined == ("a", "b") and fit.errors["c"] == pytest.approx(2)
    assert fit.derive("a + b") == pytest.approx((3, 1)) and fit.derive("a")[1] == np.inf
    intervals = fit.intervals(profile=True)
    assert intervals["a"] == (-np.inf, np.inf) and intervals["c"][1] == pytest.approx(1 + 2 * Z)


def test_a_noisy_likelihood_has_errors_and_intervals():
    random, exact = np.random.default_rng(1), fit_normal()
    fit = tw.fit_likelihood(lambda p: normal(p, SAMPLE) + 1e-6 * random.normal(), {"m": 1, "s": 1})
    assert fit.errors == pytest.approx(exact.errors, rel=0.1)
    ours, theirs = (each.intervals(profile=True)["s"] for each in (fit, exact))
    assert ours == pytest.approx(theirs, rel=0.01)


def test_counts_and_a_robust_loss():
    counts = np.array([0, 2, 1, 0, 1, 0])
    fit = tw.fit("mu + 0*x", X, counts, [1], loss="poisson")
    for end in fit.intervals(profile=True)["mu"]:
        assert 2 * (6 * end - 4 - 4 * np.log(6 * end / 4)) == pytest.approx(Z**2, rel=1e-4)
    assert fit.log_likelihood == pytest.approx(stats.poisson.logpmf(counts, 4 / 6).sum())
    x = np.linspace(0, 1, 500)
    y = x + np.random.default_rng(0).standard_t(3, 500)
    robust = tw.fit("a + b*x", x, y, loss="soft_l1")
    assert robust.intervals(profile=True)["b"] == pytest.approx(robust.intervals()["b"], abs=0.02)


def test_a_failed_fit_and_a_spent_budget_give_no_limits():
    failed = tw.fit_likelihood("exp(-a)", {"a": 0})
    assert not failed.success and np.isnan(failed.intervals(profile=True)["a"]).all()
    with pytest.raises(ValueError, match="failed"):
        tw.fit_likelihood("exp(-a) + b^2", {"a": 0, "b": 1}).contour("a", "b")


@BOTH_WAYS
def test_a_contour_lies_at_the_joint_quantile(trace):
    fit = fit_normal(options={"trace": trace})
    edge = fit.contour("m", "s", 0.9, points=12)
    rises = [normal({"m": m, "s": s}, SAMPLE) - fit.fun for m, s in edge]
    np.testing.assert_allclose(rises, stats.chi2.ppf(0.9, 2) / 2, rtol=2e-3)
    assert (edge[0] == edge[-1]).all()


@pytest.mark.parametrize("pair", [("a", "b"), ("b", "a")])
def test_a_contour_follows_both_arms_of_a_banana(pair):
    fit = tw.fit_likelihood("a^2/2 + 50*(b - a^2)^2 + (c - b)^2", {"a": 1, "b": 1, "c": 0})
    a, b = fit.contour(*pair, points=200).T[:: 1 if pair[0] == "a" else -1]
    area = abs(a[:-1] @ b[1:] - a[1:] @ b[:-1]) / 2
    assert area == pytest.approx(np.pi * stats.chi2.ppf(0.95, 2) / 10, rel=0.01)


def test_a_contour_follows_a_bound_and_says_if_it_is_open():
    edge = fit_normal(bounds={"m": (None, 3.5)}).contour("m", "s")
    assert edge[:, 0].max() == 3.5 and (edge[:, 0] == 3.5).sum() == 2
    with pytest.warns(RuntimeWarning, match="open towards larger v"):
        tw.fit(saturation, X, RATES, [9, 9]).contour("v", "k")


def test_the_profile_of_a_tied_parameter_holds_that_function():
    fit = tw.fit_likelihood(normal, {"m": 0.5, "s": 1, "cv": 1}, (SAMPLE,), tied={"cv": "s/m"})
    for end in fit.intervals(profile=True, names=["cv"])["cv"]:
        held = optimize.minimize_scalar(
            lambda m, cv=end: normal({"m": m, "s": cv * m}, SAMPLE), bounds=(0.1, 9)
        )
        assert 2 * (held.fun - fit.fun) == pytest.approx(Z**2, rel=1e-3)


def test_profiles_outlast_changes_to_the_data_and_a_pickle():
    sample = SAMPLE.copy()
    fit, expected = tw.fit_likelihood(normal, {"m": 0, "s": 1}, (sample,)), fit_normal()
    sample += 5
    for kept in (fit, pickle.loads(pickle.dumps(fit))):
        assert kept.intervals(profile=True)["m"] == pytest.approx(
            expected.intervals(profile=True)["m"]
        )
    nameless = pickle.loads(pickle.dumps(tw.fit_likelihood(lambda p: p[0] ** 2, [1])))
    assert "x[0]" in str(nameless)
    with pytest.raises(ValueError, match="without its likelihood"):
        nameless.intervals(profile=True)


def test_plots():
    with off_screen():
        fit, ax = fit_normal(), Figure().add_subplot()
        assert len(fit.plot().axes) == 2 and fit.plot_contour("m", "s", ax=ax) is ax.figure
        curve = fit.plot_profile("s").axes[0].lines[0].get_xydata()
        assert curve[:, 1].min() == pytest.approx(0, abs=1e-9) and curve[0, 1] > Z**2
        assert len(tw.fit(saturation, X, RATES, [9, 9]).plot(ax=Figure().add_subplot()).axes) == 1


def test_a_profile_of_counts_goes_along_the_edge_where_a_mean_is_zero():
    x, counts = np.arange(12.0), np.array([0, 0, 0, 1, 0, 2, 3, 2, 6, 5, 9, 8.0])
    fit = tw.fit("a + b*x + c*x^2", x, counts, {"a": 1, "b": 1, "c": 0}, loss="poisson")
    for b in fit.intervals(profile=True, names=["b"])["b"]:
        powers = np.column_stack([x**0, x**2])
        best = optimize.minimize(
            lambda q, b=b, A=powers: np.sum(
                (mu := A @ q + b * x) - special.xlogy(counts, np.maximum(mu, 1e-9))
            ),
            [1, 0.1],
            method="SLSQP",
            constraints=optimize.LinearConstraint(powers, -b * x),
            tol=1e-12,
        )
        least = np.sum(fit.predict() - special.xlogy(counts, fit.predict()))
        assert 2 * (best.fun - least) == pytest.approx(Z**2, rel=5e-3)
    tied = tw.fit(fit.title, x, counts, fit.params | {"B": 1}, tied={"B": "2*b"}, loss="poisson")
    limits = tied.intervals(profile=True, names=["b", "B"])
    assert limits["B"] == pytest.approx(2 * np.array(limits["b"]), rel=1e-3)


def test_a_profile_goes_along_an_edge_that_runs_across_the_parameters():
    def shifted_exponential(p):
        z = (SAMPLE - p["mean"]) / p["tau"] + 1
        return np.sum(z + np.log(p["tau"])) if z.min() >= 0 else np.inf

    fit = tw.fit_likelihood(shifted_exponential, {"mean": 3, "tau": 9})
    for mean in fit.intervals(profile=True, names=["mean"])["mean"]:
        value = shifted_exponential({"mean": mean, "tau": mean - SAMPLE.min() + 1e-12})
        assert 2 * (value - fit.fun) == pytest.approx(Z**2, rel=5e-3)


def test_a_profile_does_not_leap_the_poles_beyond_zero():
    x = np.linspace(0.1, 2, 8)
    y = 10 * x / (8 + x) + np.random.default_rng(3).normal(0, 0.12, 8)
    fit = tw.fit(saturation, x, y, {"v": 5, "k": 3})
    for level in (0.98, 0.985, 0.99):
        assert 0 < fit.intervals(level, profile=True)["k"][0] < 2
    with pytest.warns(RuntimeWarning, match="towards larger v and larger k"):
        assert fit.contour("v", "k").min() > 0


def test_a_parameter_without_curvature_is_not_called_undetermined():
    def laplace(p):  # With an even number of points, it is level between the middle two.
        return np.sum(abs(SAMPLE - p["m"]) / p["s"] + np.log(p["s"]))

    def uniform(p):
        return 12 * np.log(p["m"]) if p["m"] >= SAMPLE.max() else np.inf

    for fit in tw.fit_likelihood(laplace, {"m": 1, "s": 1}), tw.fit_likelihood(uniform, {"m": 9}):
        assert fit.success and not fit.undetermined and np.isnan(fit.errors["m"])


def test_a_profile_without_a_standard_error_resolves_a_narrow_interval():
    def times(p):
        return np.sum(abs(1e9 + 1e-3 * SAMPLE[:11] - p["t"])) / 1e-3

    low, high = tw.fit_likelihood(times, {"t": 1e9}).intervals(profile=True)["t"]
    least = times({"t": 1e9 + 1e-3 * np.median(SAMPLE[:11])})
    assert [times({"t": t}) - least for t in (low, high)] == pytest.approx([Z**2 / 2] * 2, 0.01)


@BOTH_WAYS
def test_rounding_far_along_an_open_side_is_no_better_fit(trace):
    x = np.linspace(1, 4, 10)
    y = 2 * np.sqrt(x) + 1 + np.random.default_rng(11).normal(0, 0.08, 10)
    fit = tw.fit("a*x^b + c", x, y, {"a": 2, "b": 0.5, "c": 1}, options={"trace": trace})
    before, limits = fit.params, fit.intervals(profile=True)
    assert fit.params == before and limits["a"][1] == -limits["c"][0] == np.inf
