"""Families of points whose nature is known by construction, in random units, places and axes."""

import itertools
import time
import warnings

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import optimize

import talweg as tw

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
BOTH_WAYS = pytest.mark.parametrize("trace", [None, False], ids=["traced", "black box"])
SEEDS = st.integers(0, 2**32 - 1)
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=4)

TAILS = {
    "power": lambda a, b: 1 / (1 + a**2) + b**2,
    "softplus": lambda a, b: np.logaddexp(0, -a) + b**2,
    "Gaussian": lambda a, b: np.exp(-(a**2)) + b**2,
    "arctan": lambda a, b: np.arctan(a) + b**2,
    "along a kink": lambda a, b: np.exp(-a) + abs(b),
    "beside a free variable": lambda a, b: np.exp(-a),
}
MINIMA = {
    "dead zone": lambda a, b: np.maximum(a + 2, 0) ** 2 + b**2,
    "sixth power": lambda a, b: a**6 + b**2,
    "quantile": lambda a, b: np.maximum(a, -a / 5) + np.maximum(b, -b / 5),
    "softmax": lambda a, b: np.log(np.exp(a) + np.exp(b)) - (a + b) / 2,
}
SADDLES = {
    "weak": lambda a, b: a**2 - 1e-4 * b**2,
    "on a kink": lambda a, b: abs(a) + b**3,
    "quartic": lambda a, b: a**4 + b**4 - 3 * (a * b) ** 2,
    "Peano's": lambda a, b: (b - a**2) * (b - 3 * a**2),
    "seventh power": lambda a, b: a**7 + b**2,
}


def disguised(shape, seed):
    """Return the shape among other variables, with its origin and a start near that."""
    rng = np.random.default_rng(seed)
    n = rng.choice([2, 3, 5, 14])
    axes = np.linalg.qr(rng.normal(size=(n, n))).Q if rng.random() < 0.6 else np.eye(n)
    units, offset = 10 ** rng.uniform(-2, 2, n), rng.choice([0, 1, 1000])
    origin = units * rng.normal(size=n) * rng.choice([0, 1, 30])

    def fun(x):
        z = axes @ ((x - origin) / units)
        return shape(z[0], z[1]) + np.sum(z[2:] ** 2) + offset

    return fun, origin, origin + units * rng.normal(size=n)


@BOTH_WAYS
@pytest.mark.parametrize("name", TAILS)
@seeded
@given(seed=SEEDS)
def test_an_unattained_infimum_is_no_success(name, trace, seed):
    fun, _, x0 = disguised(TAILS[name], seed)
    assert not tw.minimize(fun, x0, options={"trace": trace}).success


@BOTH_WAYS
@pytest.mark.parametrize("name", MINIMA)
@seeded
@given(seed=SEEDS)
def test_a_degenerate_minimum_is_a_success(name, trace, seed):
    fun, _, x0 = disguised(MINIMA[name], seed)
    assert tw.minimize(fun, x0, options={"trace": trace}).success


@BOTH_WAYS
@pytest.mark.parametrize("name", SADDLES)
@seeded
@given(seed=SEEDS)
def test_a_saddle_yields_a_lower_point(name, trace, seed):
    fun, origin, _ = disguised(SADDLES[name], seed)
    result = tw.diagnose(fun, origin, options={"trace": trace})
    assert not result.success and fun(result.finding.lower.x) < fun(origin)


def is_copositive(A):
    """Kaplan's test: no principal submatrix has a positive eigenvector of negative eigenvalue."""
    for size in range(1, len(A) + 1):
        for rows in itertools.combinations(range(len(A)), size):
            values, vectors = np.linalg.eigh(A[np.ix_(rows, rows)])
            if np.any((values < 0) & np.all(vectors * vectors[0] > 0, axis=0)):
                return False
    return True


@BOTH_WAYS
@settings(seeded, max_examples=40)
@given(seed=SEEDS)
def test_a_corner_is_a_minimum_just_if_the_hessian_is_copositive(trace, seed):
    rng = np.random.default_rng(seed)
    n, options = rng.integers(2, 8), {"trace": trace}
    A = np.triu(rng.uniform(-1.05, rng.choice([1, 4]), (n, n)), 1)
    A, Q = A + A.T + np.eye(n), np.linalg.qr(rng.normal(size=(n, n))).Q
    by_bounds = tw.diagnose(lambda x: x @ A @ x, np.zeros(n), bounds=(0, 1), options=options)
    rows, B = {"type": "ineq", "fun": lambda x: Q @ x}, Q.T @ A @ Q
    by_rows = tw.diagnose(lambda x: x @ B @ x, np.zeros(n), constraints=rows, options=options)
    assert by_bounds.success == by_rows.success == is_copositive(A)


@pytest.mark.parametrize("n", [13, 60, 500])
@BOTH_WAYS
def test_one_weak_direction_among_many_is_found(n, trace):
    v = np.random.default_rng(n).normal(size=n)
    v /= np.linalg.norm(v)

    def fun(x):
        return x @ x - 1.05 * (v @ x) ** 2 + (v @ x) ** 4

    result = tw.minimize(fun, np.zeros(n), options={"trace": trace})
    assert result.success and result.fun == pytest.approx(-(0.05**2) / 4)


def test_a_parabola_on_julian_dates_reaches_its_least_squares():
    days = 2_460_000 + np.arange(40.0)
    y = (days - days[17]) ** 2 / 100 + np.cos(3 * days)
    least = np.sum((np.polynomial.Polynomial.fit(days, y, 2)(days) - y) ** 2)
    result = tw.minimize(lambda p: np.sum((np.polyval(p, days) - y) ** 2), np.zeros(3))
    assert not result.success or result.fun == pytest.approx(least, rel=1e-4)


@settings(seeded, max_examples=12)
@given(seed=SEEDS, span=st.sampled_from([0.5, 3, 30]))
def test_a_fit_lost_in_the_rounding_of_its_parameters_is_no_success(seed, span):
    days = np.linspace(0, span, 100)
    y = 1 + 4 * days + 12 * days**2 + 0.01 * np.random.default_rng(seed).normal(size=100)
    least = np.sum((np.polynomial.Polynomial.fit(days, y, 2)(days) - y) ** 2)
    fit = tw.fit("a + b*x + c*x^2", 2_460_000 + days, y)
    assert not fit.success or fit.chi_square < 10 * least


def test_a_slow_function_gets_the_same_result():
    def fun(x):
        return np.sum(x[1:] ** 2) + (x[0] ** 2 - 1) ** 2

    def slow(x):
        time.sleep(0.003 * (x[0] == 0))
        return fun(x)

    quick, late = (tw.minimize(f, [0, 1, 1], options={"trace": False}) for f in (fun, slow))
    assert late.success and late.fun < 1e-12
    assert np.array_equal(quick.x, late.x) and quick.nfev == late.nfev


def test_the_function_sees_the_filters_of_warnings_as_they_were():
    before, changes = list(warnings.filters), []

    def fun(x):
        changes.append(warnings.filters != before)
        return x[0] ** 4 + abs(x[1])

    assert tw.minimize(fun, [1.0, 1.0], options={"trace": False}).success
    assert changes and not any(changes)


def test_errors_at_the_probes_are_missing_evidence():
    def fun(x):
        if x[0] != 2:
            raise ValueError("off the grid")
        return (x[1] - 1) ** 2 + x[0]

    result = tw.diagnose(fun, [2.0, 1.0], options={"trace": False})
    assert result.verdict == "unverified" and result.status == 10 and not result.success
    assert "ValueError" in result.message and "off the grid" in result.message


@pytest.mark.parametrize("miss", [-1e-12, 1e-12, 1e-9])
def test_an_answer_may_miss_its_limits_by_rounding(miss):
    row = optimize.LinearConstraint([[0, 1, 1]], ub=1)
    limits = {"bounds": [(1, 5), (None, None), (None, None)], "constraints": row}
    x = [1 - miss, 0.5 + miss, 0.5]
    assert tw.diagnose(lambda x: x[0] + np.sum((x[1:] - 2) ** 2), x, **limits).success


def test_messages_do_not_depend_on_units_or_advise_going_on_after_a_blow_up():
    assert "scaled condition number 1)" in tw.minimize("x^2 + 1e12 (y-1)^2", [1, 2]).message
    options = {"lr": 0.3, "maxiter": 8}
    assert "go on" not in tw.minimize("x^2 + 5y^2", [5, 5], method="gd", options=options).message


T = np.linspace(0, 5, 40)
NOISY_FITS = {
    "two decays": (lambda t, a, j, b, k: a * np.exp(-j * t) + b * np.exp(-k * t), [1, 0.3, 1, 3]),
    "breakpoint": (lambda t, a, b, m: a + b * np.maximum(t - m, 0), [0.1, 1, 2.2]),
    "saturation": (lambda t, v, k: v * t / (k + t), [2, 4]),
}


@pytest.mark.parametrize("name", NOISY_FITS)
def test_machine_code_gives_noisy_fits_the_verdict_of_fit(name):
    model, truth = NOISY_FITS[name]
    Y = model(T, *truth) + 0.15 * np.random.default_rng(1).normal(size=(400, len(T)))
    batch = tw.fit_many(model, T, Y, truth, examine=0)
    assert np.mean(batch.verdict == "unverified") <= 0.01
    for i in np.argsort(-batch.nfev)[:25]:
        assert batch.verdict[i] in (tw.fit(model, T, Y[i], truth).verdict, "unverified")


@BOTH_WAYS
@settings(seeded, max_examples=8)
@given(seed=SEEDS, count=st.sampled_from([25, 200, 500]))
@example(seed=246, count=200)  # A kink lies just within the probe, on its falling side.
@example(seed=104, count=500)  # It lies so far within that the slope has the wrong sign.
@example(seed=11, count=200)  # The last kink lies just beyond the first sample of the noise.
def test_least_absolute_deviations_against_years_match_a_linear_program(trace, seed, count):
    rng = np.random.default_rng(seed)
    A = np.c_[np.ones(count), rng.uniform(2000, 2024, count)]
    y = 0.3 * A[:, 1] + rng.normal(size=count)
    dual = optimize.linprog(-y, A_eq=A.T, b_eq=[0, 0], bounds=(-1, 1))
    result = tw.minimize(lambda w: np.sum(np.abs(A @ w - y)), [0, 0], options={"trace": trace})
    assert result.success and result.fun == pytest.approx(-dual.fun, rel=1e-8)


@BOTH_WAYS
@pytest.mark.parametrize("count", [40, 1000])
def test_a_pole_at_the_edge_of_the_domain_is_no_minimum(count, trace):
    t = 10 + 5 * np.random.default_rng(0).weibull(0.7, count)

    def weibull(p):
        z = (t - p[2]) / p[1]
        return -np.sum(np.log(p[0] / p[1]) + (p[0] - 1) * np.log(z) - z ** p[0])

    assert not tw.minimize(weibull, [1.0, 5, 9], options={"trace": trace}).success


@BOTH_WAYS
def test_a_factorisation_succeeds_although_its_factors_are_not_unique(trace):
    rng = np.random.default_rng(2)
    M, x0 = rng.normal(size=(6, 5)), rng.normal(size=22)

    def misfit(x):
        return np.sum((x[:12].reshape(6, 2) @ x[12:].reshape(2, 5) - M) ** 2)

    result = tw.minimize(misfit, x0, options={"trace": trace})
    assert result.success and result.fun == pytest.approx(np.sum(np.linalg.svd(M).S[2:] ** 2))


@BOTH_WAYS
def test_a_vertex_may_hold_what_rounding_leaves_of_zeros(trace):
    gains, x = np.linspace(1e-4, 1e-3, 6), [0, 6e-19, 0, 4e-17, 3e-19, 1]
    limits = {"bounds": (0, 1), "constraints": {"type": "eq", "fun": lambda w: w.sum() - 1}}
    assert tw.diagnose(lambda w: -gains @ w, x, options={"trace": trace}, **limits).success
