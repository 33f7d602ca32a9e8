"""The verdict on many variables, where the whole Hessian would cost too much."""

import tracemalloc

import numpy as np
import pytest

import talweg as tw

N = 2000
CENTRE = np.random.default_rng(0).normal(size=N)
WEIGHTS = np.linspace(1, 100, N)
ODD_ONE = np.arange(N) == 777


def quadratic(x):
    return 1 + np.sum(WEIGHTS * (x - CENTRE) ** 2)


def counted(fun, x0, **keywords):
    """Return the result, and the share of the calls that came after the last step."""
    calls, at_last_step = [0], [0]

    def tally(x):
        calls[0] += 1
        return fun(x)

    def note(x):
        at_last_step[0] = calls[0]

    result = tw.minimize(tally, x0, callback=note, options={"trace": False}, **keywords)
    return result, 1 - at_last_step[0] / calls[0]


def test_a_wide_minimum_is_confirmed_cheaply_and_the_message_says_how():
    result, share = counted(quadratic, np.zeros(N), jac=lambda x: 2 * WEIGHTS * (x - CENTRE))
    assert (result.success, result.method) == (True, "l-bfgs")
    np.testing.assert_allclose(result.x, CENTRE, atol=1e-6)
    assert share < 0.2
    assert result.finding.tests == ["KKT", "Lanczos"] and result.finding.checked is None


def test_a_wide_black_box_is_confirmed_for_a_share_of_its_calls():
    n = 100
    result, share = counted(lambda x: np.sum(WEIGHTS[:n] * np.cosh(x - CENTRE[:n])), np.zeros(n))
    assert result.success and "Lanczos" in result.message and share < 0.5
    np.testing.assert_allclose(result.x, CENTRE[:n], atol=1e-6)


def test_bounds_hold_half_of_a_wide_problem():
    result = tw.minimize(quadratic, np.ones(N), bounds=[(0, None)] * N)
    assert result.success
    np.testing.assert_allclose(result.x, np.maximum(CENTRE, 0), atol=1e-5)


def test_a_saddle_in_one_variable_of_many_is_named_and_left():
    def fun(x):
        return np.sum(np.where(ODD_ONE, x**4 - x**2, x**2))

    start = np.where(ODD_ONE, 0.0, CENTRE)
    stuck = tw.minimize(fun, start, method="l-bfgs")
    assert stuck.verdict == "saddle"
    assert "x[777]" in stuck.message
    assert tw.minimize(fun, start).fun == pytest.approx(-0.25)


def test_a_wide_maximum_is_left():
    result = tw.minimize(lambda x: np.sum((x**2 - 1) ** 2), np.zeros(N))
    assert result.success
    np.testing.assert_allclose(np.abs(result.x), 1)


def test_a_tail_in_one_variable_of_many_is_no_minimum():
    result = tw.minimize(lambda x: 1 + np.sum(np.where(ODD_ONE, np.exp(-x), x**2)), np.ones(N))
    assert result.verdict == "plateau"
    assert "x[777]" in result.message


def test_a_gradient_that_is_wrong_in_one_variable_of_many_is_caught():
    result = tw.minimize(quadratic, np.zeros(N), jac=lambda x: 2 * WEIGHTS * (x - CENTRE) + ODD_ONE)
    assert not result.success
    assert "wrong in x[777]:" in result.message


@pytest.mark.parametrize(
    "fun",
    [
        lambda x: np.sum((x - CENTRE) ** 4),
        lambda x: 1 + (x @ CENTRE - 1) ** 2,
        lambda x: np.linalg.norm(x - CENTRE),
    ],
)
def test_wide_minima_may_be_flat_or_pointed(fun):
    assert tw.minimize(fun, np.ones(N)).success


def test_the_check_needs_only_a_few_vectors():
    n = 50_000
    weights = np.linspace(1, 10, n)
    problem = tw.Problem(lambda x: np.sum(weights * np.cosh(x - 1)), np.zeros(n))
    problem.minimize()
    tracemalloc.start()
    result = problem.minimize()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.success
    assert peak < 1.5 * 2 * tw.LBFGS().memory * 8 * n


def test_variables_that_share_a_unit_are_not_scaled_by_their_values():
    readings = 1 + np.sin(np.arange(50_000) / 7) + np.random.default_rng(0).normal(0, 0.3, 50_000)

    def smoothing(x):
        return np.sum(np.sqrt(1 + (x - readings) ** 2)) + 4 * np.sum(np.diff(x) ** 2)

    result = tw.minimize(smoothing, np.full(len(readings), 0.5))
    assert result.success and result.finding.checked is None and result.nfev < 3 * result.nit
    judged = tw.diagnose(smoothing, result)
    assert judged.success and judged.finding.tests == ["KKT", "Lanczos"]


def test_sizes_that_differ_only_by_their_errors_leave_the_quick_test_alone():
    weights = np.geomspace(1, 1000, 20_000)
    result = tw.minimize(
        lambda x: np.sum(weights * (x - 1) ** 2) + np.sum(np.diff(x) ** 4),
        np.zeros(len(weights)),
        method="l-bfgs",
        options={"gtol": 1e-6},
    )
    assert result.success and "noise" not in result.finding.tests
