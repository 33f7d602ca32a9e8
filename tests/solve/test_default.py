"""The default strategy solves what can be solved, and claims nothing else."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import talweg as tw
from tests.support.hard_problems import (
    SOLVABLE,
    WITHOUT_MINIMUM,
    ackley,
    powell_singular,
    rosenbrock,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
BOTH_WAYS = pytest.mark.parametrize("trace", [None, False], ids=["traced", "black box"])


@BOTH_WAYS
@pytest.mark.parametrize("name", SOLVABLE)
def test_reaches_the_answer_and_says_so(name, trace):
    case = SOLVABLE[name]
    result = tw.minimize(case.fun, case.x0, options={"trace": trace}, **case.keywords)
    assert case.is_answer(result), result
    assert result.success, result
    assert result.message.startswith("Found a local minimum")


@BOTH_WAYS
@pytest.mark.parametrize("name", WITHOUT_MINIMUM)
def test_claims_no_minimum_where_there_is_none(name, trace):
    result = tw.minimize(*WITHOUT_MINIMUM[name], options={"trace": trace})
    assert not result.success, result
    assert "Found" not in result.message


def on_disc(x):
    x -= np.array([1.0, 2.0])
    return 1 - x @ x


def tilted(x):
    x -= np.array([1.0, 2.0])
    return 3 * x[0] + 4 * x[1]


GAIN = np.array([0.01, 0.02, 0.03])
TABLE_SUMS = np.array([[1, 1, 0, 0], [0, 0, 1, 1], [1, 0, 1, 0], [0, 1, 0, 1]])


@BOTH_WAYS
@pytest.mark.parametrize(
    ("fun", "x0", "constraint", "bounds", "answer"),
    [
        (tilted, [1.2, 2.3], ("ineq", on_disc), None, [0.4, 1.2]),
        (
            lambda x: -GAIN @ np.sqrt(x),
            [14e3] * 3,
            ("eq", lambda x: np.sum(x) - 42e3),
            [(1, None)] * 3,
            [3e3, 12e3, 27e3],
        ),
        (
            lambda x: x @ x,
            [1] * 4,
            ("eq", lambda x: TABLE_SUMS @ x - [3, 7, 4, 6]),
            None,
            [1, 2, 3, 4],
        ),
        (
            lambda x: np.sum((x / 1e-7 - 1) ** 2),
            [1e-7] * 2,
            ("ineq", lambda x: np.array([np.sum(x) - 5e-7, 3e-7 - np.sum(x)])),
            None,
            None,
        ),
    ],
    ids=["mutated arguments", "flat allocation", "redundant", "infeasible in small units"],
)
def test_constraints_that_trip_other_defaults(fun, x0, constraint, bounds, answer, trace):
    constraints = dict(zip(("type", "fun"), constraint))
    result = tw.minimize(fun, x0, bounds=bounds, constraints=constraints, options={"trace": trace})
    assert result.verdict == ("infeasible" if answer is None else "minimum")
    assert answer is None or np.allclose(result.x, answer, rtol=1e-5)


# Each has a start, and its answer or the verdict that it has none.
RESCALED = {
    "ravine": (rosenbrock, [-1.2, 1.0], [1, 1]),
    "offset": (lambda x: 5 + np.sum(np.exp(x) - np.e * x), [0.3, 2.0], [1, 1]),
    "start at zero": (lambda x: np.sum((x - 1) ** 2) + x[0] * x[1] - x[0] - x[1], [0, 0], [1, 1]),
    "past a saddle": (lambda x: (x[0] - 1) ** 2 + (x[1] ** 2 - 1) ** 2, [3.0, 0.0], [1, 1]),
    "kinks": (lambda x: abs(x[0] - x[1]) + abs(x[0] + x[1] - 2) / 3, [3.0, 0.5], [1, 1]),
    "tip": (lambda x: ackley(x - 1), [1.1, 0.8], [1, 1]),
    "quartic": (lambda x: np.sum((x - 1) ** 4), [3.0, 0.5], [1, 1]),
    "tail": (lambda x: 1 + np.exp(-x[0]) + (x[1] - 1) ** 2, [1.0, 2.0], "plateau"),
    "unbounded": (lambda x: (x[0] - 1) ** 2 - x[1] ** 2, [3.0, 0.0], "unbounded"),
}
SCALES = st.floats(-12, 12).map(lambda exponent: 10.0**exponent)


@BOTH_WAYS
@pytest.mark.parametrize("name", RESCALED)
@settings(max_examples=15, deadline=None, derandomize=True)
@given(first=SCALES, second=SCALES, height=SCALES)
def test_units_change_neither_the_answer_nor_the_verdict(name, trace, first, second, height):
    fun, x0, answer = RESCALED[name]
    units = np.array([first, second])
    result = tw.minimize(lambda x: height * fun(x / units), x0 * units, options={"trace": trace})
    if isinstance(answer, str):
        assert result.verdict == answer, result
    else:
        assert result.success, result
        np.testing.assert_allclose(np.abs(result.x / units), answer, rtol=1e-5)


def test_ends_at_the_minimum_of_the_mean_of_a_random_function():
    rng = np.random.default_rng(43)

    def cost(order):
        demand = rng.normal([100, 60], [10, 15], size=(2000, 2))
        return np.mean(np.sum(np.maximum(order - demand, 2 * (demand - order)), axis=1))

    result = tw.minimize(cost, [80.0, 80.0])
    assert result.success
    assert "noise" in result.message
    np.testing.assert_allclose(result.x, [104.3, 66.5], atol=1.0)


@pytest.mark.parametrize("settles_after", [20, 60, 200])
def test_ends_at_the_minimum_of_what_a_drifting_function_becomes(settles_after):
    calls = []

    def loss(x):
        calls.append(None)
        weight = 1 + max(0, settles_after - len(calls)) / 20
        return np.sum((x - 4) ** 2) + weight * np.sum(x**2)

    result = tw.minimize(loss, np.ones(4))
    assert result.success
    np.testing.assert_allclose(result.x, 2, rtol=1e-6)
    assert result.fun == pytest.approx(32)


def test_a_restart_is_a_step_like_any_other():
    seen = []
    result = tw.minimize(
        lambda x: (x[0] ** 2 - 4) ** 2,
        [0.0],
        callback=lambda x: seen.append(x.copy()),
        options={"record": True},
    )
    assert result.nit == len(seen) == len(result.history) - 1
    assert result.history.x[0] == 0
    assert result.history.x[-1] == result.x


def test_a_restart_keeps_to_the_limits():
    result = tw.minimize(lambda x: (x[0] ** 2 - 4) ** 2, [0.0], options={"maxiter": 0})
    assert not result.success
    assert (result.x, result.nit) == (0, 0)
    for maxfev in (1, 5, 40, 300):
        result = tw.minimize(
            powell_singular, [3, -1, 0, 1], options={"maxfev": maxfev, "trace": False}
        )
        assert result.nfev <= maxfev
        assert result.verdict == "budget"


def test_a_tolerance_too_loose_for_the_scale_does_not_stop_the_default_at_its_start():
    result = tw.minimize(lambda x: 1e-20 * np.sum((x - 5) ** 2), [1.0, 2.0], tol=1e-6)
    assert result.success
    np.testing.assert_allclose(result.x, 5, rtol=0.01)


@pytest.mark.parametrize("trace", [None, False])
def test_the_jumps_of_a_staircase_are_not_taken_for_noise(trace):
    result = tw.minimize(lambda x: np.sum(np.floor(x) ** 2), [3.5, 2.5], options={"trace": trace})
    assert result.fun == 0 or not result.success
