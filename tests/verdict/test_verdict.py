"""Verdicts on named methods and on given points, and the evidence in their messages."""

import pickle
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import talweg as tw
from tests.support.hard_problems import (
    BEST_LINEAR_LOSS,
    MARGINS,
    SOLVABLE,
    ackley,
    linear_network,
    rosenbrock,
    well,
)

BOTH_WAYS = pytest.mark.parametrize("trace", [None, False], ids=["traced", "black box"])


def bowl(x):
    return x[0] ** 2 + 5 * x[1] ** 2


def descend(fun, x0, method="gd", trace=None, **options):
    return tw.minimize(fun, x0, method=method, options={"norm": 2, "trace": trace} | options)


@BOTH_WAYS
def test_a_quadratic_gives_its_condition_number(trace):
    result = descend(bowl, [5, 5], lr=0.1, trace=trace)
    assert (result.verdict, result.nit) == ("minimum", 73)
    assert "condition number 5)" in result.message
    assert "gtol = 1e-06" in result.message


@BOTH_WAYS
def test_a_divergence_names_the_largest_safe_rate(trace):
    result = descend(bowl, [5, 5], lr=0.21, trace=trace)
    assert result.verdict == "diverged"
    assert "largest safe rate is 0.2:" in result.message


@pytest.mark.parametrize(
    ("fun", "method", "words"),
    [
        (bowl, tw.GradientDescent(lr=0.2), "oscillates for ever"),
        (bowl, tw.Momentum(lr=0.3, momentum=0.5), "oscillates for ever"),
        (bowl, tw.GradientDescent(lr=1 / 6, weight_decay=2), "oscillates for ever"),
        (bowl, tw.RMSprop(lr=0.1, alpha=0.5), "oscillates for ever"),
        ("sqrt(1 + x^2) + sqrt(1 + y^2)", tw.GradientDescent(lr=3), "oscillates for ever"),
        (bowl, tw.GradientDescent(lr=0.20001), "no rate above 0.2 is stable"),
        (bowl, tw.GradientDescent(lr=0.19999), "Raise maxiter"),
        (bowl, tw.GradientDescent(lr=1e-4), "Raise maxiter"),
    ],
)
def test_more_iterations_are_advised_only_where_they_help(fun, method, words):
    result = descend(fun, [5, 5], method, maxiter=2000)
    assert result.verdict == "budget" and words in result.message
    assert ("maxiter" in result.message) == ("maxiter" in words)
    assert pickle.loads(pickle.dumps(result)).message == result.message


@BOTH_WAYS
@pytest.mark.parametrize("method", ["gd", "momentum", "adam", "bfgs", "l-bfgs"])
def test_no_gradient_method_succeeds_on_the_rim_of_the_well(method, trace):
    result = tw.minimize(well, [2, 2], method=method, options={"trace": trace})
    if not np.allclose(result.x, 0, atol=1e-6):
        assert result.verdict == "plateau"
    else:
        assert "bfgs" in method  # Its first step has a length of its own, whatever the slope.


@pytest.mark.parametrize("start", [1.3, 1.6, 3.0, 40.0])
def test_the_whole_rim_of_the_well_is_a_plateau(start):
    assert descend(well, [start, start], lr=0.01).verdict == "plateau"


@pytest.mark.parametrize("method", ["gd", "momentum", "nesterov"])
def test_a_dip_in_ackley_is_a_minimum_that_is_said_to_be_local(method):
    result = descend(ackley, [-5, -5], method, lr=0.01)
    np.testing.assert_allclose(result.x, -4.98618, atol=1e-5)
    assert result.success
    assert "local minimum" in result.message


def test_pure_newton_ends_on_a_saddle_and_the_way_down_is_named():
    result = tw.minimize("x^2 - y^2", [1, 1], method=tw.Newton(pure=True))
    assert result.verdict == "saddle"
    assert "(y: +1)" in result.message or "(y: -1)" in result.message


@BOTH_WAYS
@pytest.mark.parametrize("method", [None, "bfgs", "adam"])
def test_a_quartic_is_a_minimum_with_its_flat_directions_named(method, trace):
    result = tw.minimize("x^4 + y^4", {"x": 1, "y": -0.7}, method=method, options={"trace": trace})
    assert result.success
    assert "flat" in result.message
    assert "determines x and y" in result.message


@pytest.mark.parametrize("method", [None, "bfgs", "momentum"])
def test_a_linear_network_is_a_minimum_with_flat_directions(method):
    result = tw.minimize(linear_network, np.linspace(-1, 1.2, 11), method=method)
    assert result.fun == pytest.approx(BEST_LINEAR_LOSS)
    assert result.success
    assert len(result.finding.flat) == 11 - 4


def test_only_the_parameters_that_are_not_determined_are_named():
    start = {"gain": 1.0, "scale": 3.0, "offset": 0.0}
    result = tw.minimize("(gain*scale - 6)^2 + (offset - 1)^2 + 2", start)
    assert result.success
    assert "determines gain and scale weakly" in result.message


def test_a_tail_is_no_minimum_even_within_a_tolerance():
    result = descend(lambda w: np.sum(np.log1p(np.exp(-w[0] * MARGINS))), [0.0], "adam", lr=0.5)
    assert result.verdict == "plateau"
    assert "levels off along (x[0]: +1)" in result.message


@pytest.mark.parametrize("option", [{"gtol": 1e-3}, {"xtol": 1e-6}, {"ftol": 1e-9}])
@pytest.mark.parametrize("method", ["gd", "bfgs", None])
def test_a_run_is_judged_within_its_own_tolerance(method, option):
    result = tw.minimize(lambda x: np.sum(np.cosh(x - 1)), [3, -1], method=method, options=option)
    assert result.success
    np.testing.assert_allclose(result.x, 1, atol=0.01)


def test_a_tolerance_met_far_from_the_minimum_is_no_success():
    result = descend(rosenbrock, [-1.2, 1], lr=1e-3, ftol=1e-3)
    assert result.verdict == "stalled"
    assert "tighten" in result.message
    assert descend(lambda x: 1e-20 * bowl(x), [5, 5], lr=0.1).verdict == "plateau"


def test_a_spent_budget_names_the_ravine():
    result = descend(lambda x: x[0] ** 2 + 1e4 * x[1] ** 2, [1, 1], lr=9e-5, maxiter=100)
    assert result.verdict == "budget"
    assert "ravine with condition number 1e+04" in result.message


def test_a_named_method_is_not_rescued():
    result = tw.minimize(
        lambda x: x[0] ** 2 + (x[1] ** 2 - 1) ** 2,
        [1, 0],
        method=tw.GradientDescent(lr=0.1),
        jac=lambda x: np.array([2 * x[0], 4 * x[1] * (x[1] ** 2 - 1)]),
    )
    assert (result.verdict, result.x[1]) == ("saddle", 0)


def test_a_step_into_nan_is_undefined():
    with np.errstate(all="ignore"):
        result = descend(lambda x: x[0] - np.log(x[0]), [5.0], lr=10.0)
    assert result.verdict == "undefined"
    assert "test_verdict.py:" in result.message
    assert "np.log(-3) gives nan" in result.message
    assert tw.diagnose("sqrt(x)", -1).verdict == "undefined"


POINTS = [
    (rosenbrock, [1, 1], "minimum"),
    (rosenbrock, [1 + 1e-8, 1 + 2e-8], "minimum"),
    (rosenbrock, [1.001, 1.002], "stalled"),
    (rosenbrock, [-1.2, 1], "stalled"),
    (ackley, [0, 0], "minimum"),
    (ackley, [-4.98618, -4.98618], "minimum"),
    (well, [2, 2], "plateau"),
    (lambda x: x[0] ** 2 - x[1] ** 2, [0, 0], "saddle"),
    (lambda x: 3 + (x[0] - 1) * (x[1] - 2), [1, 2], "saddle"),
    (lambda x: 1 + (x[0] - 1) ** 2 + (x[1] - 1) ** 3, [1, 1], "saddle"),
    (lambda x: x[0] ** 2 - x[1] ** 4, [0, 0], "saddle"),
    (lambda x: x[0] ** 4 + x[1] ** 4 - 3 * (x[0] * x[1]) ** 2, [0, 0], "saddle"),
    (lambda x: (x[1] - x[0] ** 2) * (x[1] - 3 * x[0] ** 2), [0, 0], "saddle"),
    (lambda x: np.cos(x[0] - 1) + np.cos(x[1] - 1), [1, 1], "maximum"),
    (lambda x: -np.sum((x - 1) ** 4), [1, 1], "maximum"),
    (lambda x: -np.sum(np.abs(x - 1)), [1, 1], "maximum"),
    (lambda x: np.sum((x - 1) ** 4), [1, 1], "minimum"),
    (lambda x: np.sum(np.abs(x - 1)), [1, 1], "minimum"),
    (lambda x: (x[0] * x[1] - 6) ** 2, [2, 3], "minimum"),
    (lambda x: 5 * abs(x[0] - x[1]) + (x[0] + x[1]) ** 2, [1, 1], "stalled"),
    (lambda x: 2 + 0 * x[0], [1, 1], "plateau"),
    (lambda x: 1 + np.exp(-x[0]) + (x[1] - 1) ** 2, [60, 1], "plateau"),
]


@BOTH_WAYS
@pytest.mark.parametrize(("fun", "x", "verdict"), POINTS)
def test_diagnose_tells_the_kinds_of_point_apart(fun, x, verdict, trace):
    result = tw.diagnose(fun, x, options={"trace": trace})
    assert result.verdict == verdict, result
    assert result.success == (verdict == "minimum")
    assert np.array_equal(result.x, x)
    assert result.message


SCALES = st.integers(-40, 40).map(lambda exponent: 2.0**exponent)


@settings(max_examples=120, deadline=None, derandomize=True)
@given(st.sampled_from(POINTS), SCALES, SCALES, SCALES)
def test_diagnose_does_not_depend_on_units(point, first, second, height):
    fun, x, verdict = point
    units = np.array([first, second])
    result = tw.diagnose(lambda z: height * fun(z / units), x * units, options={"trace": False})
    assert result.verdict == verdict, result


def test_diagnose_takes_bounds_a_tolerance_and_another_solvers_result():
    from scipy.optimize import minimize

    assert tw.diagnose(bowl, [1, 0], bounds=[(1, 2), (-1, 1)]).success
    assert not tw.diagnose(bowl, [2, 0], bounds=[(1, 2), (-1, 1)]).success
    with pytest.raises(ValueError, match=r"outside its bounds: x\[0\] is 0"):
        tw.diagnose(bowl, [0, 0], bounds=[(1, 2), (-1, 1)])
    assert tw.diagnose(rosenbrock, [1.0001, 1.0002], tol=1e-3).success
    assert tw.diagnose(rosenbrock, minimize(rosenbrock, [-1.2, 1]), tol=1e-4).success


TARGET = np.array([3.0, -2.0, 1.0])


def ridge(x):
    return np.sum((x - TARGET) ** 2) + x[1] ** 2 / 2


@pytest.mark.parametrize("method", [None, "bfgs", "gd"])
@pytest.mark.parametrize(
    "slip", [lambda x: 0.0, lambda x: -x[1] - 4 * (x[1] + 2), lambda x: x[1] + 1e-2]
)
def test_a_wrong_gradient_is_named_by_its_component(slip, method):
    def jac(x):
        return 2 * (x - TARGET) + [0, slip(x), 0]

    result = tw.minimize(ridge, [8.0, -7.0, 4.0], jac=jac, method=method)
    assert result.derivatives == "given"
    assert not result.success
    assert "jac is wrong in x[1]:" in result.message


def test_a_gradient_of_the_wrong_size_finds_the_minimum_and_is_reported():
    result = tw.minimize(bowl, [1.0, 1.0], jac=lambda x: np.array([x[0], 10 * x[1]]))
    assert result.success
    assert "jac is wrong in x[0]:" in result.message


@pytest.mark.parametrize("name", ["unused_variable", "quartic", "one_sided", "straight_valley"])
def test_distant_probes_surface_neither_errors_nor_numpys_warnings(name):
    case = SOLVABLE[name]
    end = tw.minimize(case.fun, case.x0, options={"trace": False}).x

    def touchy(x):
        assert warnings.filters == filters  # Nothing process-wide changes, even for a moment.
        distance = np.abs(x - end).max()
        if distance > 1e-3:
            np.log(-distance)
        if distance > 100:
            raise RuntimeError("too far")
        return case.fun(x)

    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        filters = list(warnings.filters)
        assert tw.diagnose(touchy, end, options={"trace": False}).success
    assert not heard


def test_maximize_speaks_of_the_users_function():
    result = tw.maximize("x^2 + y^2", [0, 0], method="gd")
    assert (result.verdict, result.success) == ("minimum", False)
    assert "not a maximum" in result.message
    assert "leads up" in result.message


@pytest.mark.parametrize("eigenvalues", [(2, -10), (-1, -7), (3, -0.5, 40), (1, 4, 9)])
def test_the_condition_number_is_that_of_the_hessian_at_any_stationary_point(eigenvalues):
    n = len(eigenvalues)
    Q = np.linalg.qr(np.random.default_rng(0).normal(size=(n, n)))[0]
    H = Q * eigenvalues @ Q.T
    finding = tw.diagnose(lambda x: x @ H @ x / 2, np.zeros(n)).finding
    for twin in (finding, pickle.loads(pickle.dumps(finding))):
        assert twin.condition == pytest.approx(np.linalg.cond(H))
