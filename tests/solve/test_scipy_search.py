"""COBYQA, COBYLA and Powell: SciPy's iterations, under our limits and our verdict."""

import pickle

import numpy as np
import pytest
import scipy.optimize

import talweg as tw

START, BLACK_BOX = [3.0, 2.0, 1.0], {"trace": False}
every_method = pytest.mark.parametrize("method", ["COBYQA", "COBYLA", "Powell"])
with_constraints = pytest.mark.parametrize("method", ["COBYQA", "COBYLA"])
LIMITS = [
    {"type": "ineq", "fun": lambda x: x[0] + x[1] - 2},
    {"type": "eq", "fun": lambda x: x[2] ** 2 + x[0] - 3},
]


def bowl(x):
    return (x[0] - 1) ** 2 + 3 * (x[1] + 0.5) ** 2 + 0.5 * x[0] * x[1] + np.cosh(x[2] - 0.3)


def logged(fun):
    points = []
    return lambda x: points.append(tuple(x)) or fun(x), points


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("COBYQA", {"initial_tr_radius": 0.3, "final_tr_radius": 1e-4}),
        ("COBYLA", {"rhobeg": 0.3, "tol": 1e-3}),
        ("Powell", {"direc": [[1, 1, 0], [0, 1, 0], [0, 1, 2]], "xtol": 1e-3, "ftol": 1e-6}),
    ],
)
def test_the_points_are_scipys(method, options):
    (ours, our_points), (theirs, their_points) = logged(bowl), logged(bowl)
    result = tw.minimize(ours, START, method=method, options=options | BLACK_BOX)
    scipy.optimize.minimize(theirs, START, method=method, options=options)
    distinct = list(dict.fromkeys(their_points))
    assert our_points[: len(distinct)] == distinct
    assert result.success and result.method == method.lower() and result.nfev == len(our_points)


@every_method
def test_no_call_leaves_the_bounds(method):
    fun, points = logged(bowl)
    bounds = [(2, 3), (-1, 2), (1, 1)]
    result = tw.minimize(fun, START, method=method, bounds=bounds, options=BLACK_BOX)
    assert np.array_equal(points, np.clip(points, *np.transpose(bounds)))
    assert result.success and result.x == pytest.approx([2, -2 / 3, 1], abs=1e-3)


@with_constraints
def test_constraints_hold_and_have_multipliers(method):
    result = tw.minimize(bowl, START, method=method, constraints=LIMITS, options=BLACK_BOX)
    exact = tw.minimize(bowl, START, constraints=LIMITS)
    assert result.success and result.method == method.lower()
    assert result.multipliers == pytest.approx(exact.multipliers, rel=1e-4)


@every_method
@pytest.mark.parametrize("constraints", [(), LIMITS])
@pytest.mark.parametrize("maxfev", [1, 4, 20])
def test_a_limit_on_calls_holds(method, constraints, maxfev):
    fun, points = logged(bowl)
    options = BLACK_BOX | {"maxfev": maxfev}
    result = tw.minimize(fun, START, method=method, constraints=constraints, options=options)
    assert result.verdict == "budget" and len(points) <= maxfev and result.fun == bowl(result.x)


def test_maxiter_counts_calls_of_cobyla_and_sweeps_of_powell():
    rosen = scipy.optimize.rosen
    assert tw.minimize(rosen, START, method="COBYLA", options={"maxiter": 30}).nfev <= 30
    for method in ("Powell", "COBYQA"):
        ours = tw.minimize(rosen, START, method=method, options={"maxiter": 3} | BLACK_BOX)
        theirs = scipy.optimize.minimize(rosen, START, method=method, options={"maxiter": 3})
        assert ours.verdict == "budget" and ours.nit <= 3 and ours.fun == pytest.approx(theirs.fun)


def just_enough(fun, x0, **arguments):
    """Return COBYLA's result with the calls that SciPy takes, and one more."""
    calls = scipy.optimize.minimize(fun, x0, method="COBYLA", **arguments).nfev + 1
    options = BLACK_BOX | {"maxiter": calls}
    return tw.minimize(fun, x0, method="COBYLA", options=options, **arguments)


def test_the_points_of_the_search_can_confirm_a_minimum():
    result = just_enough(bowl, START)
    assert result.success and "quadratic" in result.message


@pytest.mark.parametrize(
    "fun",
    [
        lambda x: 30 * abs(x[0] - x[1]) + (x[0] + x[1] - 9) ** 2 + x[2] ** 2,
        lambda x: 1e7 * (x[0] - x[1]) ** 2 + 1e-3 * (x[0] + x[1] - 90) ** 2 + x[2] ** 2,
        lambda x: 1.0,
    ],
    ids=["kink", "ravine", "constant"],
)
def test_they_confirm_nothing_else(fun):
    assert not just_enough(fun, START).success


@every_method
def test_callback_history_storage_and_continuation(method):
    seen = []

    def callback(x):
        seen.append(x)
        if len(seen) == 2:
            raise StopIteration

    result = tw.minimize(bowl, START, method=method, callback=callback, options={"record": True})
    assert result.verdict == "interrupted" and np.array_equal(result.history.x, [START, *seen])
    rest = tw.minimize(bowl, pickle.loads(pickle.dumps(result)))
    assert rest.success and rest.method == method.lower()


@every_method
def test_ctrl_c_keeps_the_best_point(method):
    values = []

    def fun(x):
        if len(values) == 12:
            raise KeyboardInterrupt
        values.append(bowl(x))
        return values[-1]

    with pytest.raises(KeyboardInterrupt) as caught:
        tw.minimize(fun, START, method=method, options=BLACK_BOX)
    assert caught.value.result.fun == min(values)


@every_method
def test_a_batch_solves_them_one_by_one(method):
    assert tw.minimize_many(bowl, [START, [0, 0, 0]], method=method).success.all()


@pytest.mark.parametrize("method", [None, "bfgs", "nelder-mead", "COBYQA", "COBYLA", "Powell"])
def test_f_target_stops_any_method(method):
    result = tw.minimize(bowl, START, method=method, options={"f_target": 5})
    assert 0.71 < result.fun <= 5 and "f_target" in result.message and not result.success
    mirrored = tw.maximize(lambda x: -bowl(x), START, method=method, options={"f_target": -5})
    assert mirrored.fun == pytest.approx(-result.fun)


@pytest.mark.parametrize("method", [None, "COBYQA", "COBYLA"])
def test_f_target_waits_for_a_feasible_point(method):
    options = {"f_target": 10}
    result = tw.minimize(bowl, [0, 0, 1], method=method, constraints=LIMITS, options=options)
    assert result.violation < 1e-7 and result.fun <= 10 and "f_target" in result.message
