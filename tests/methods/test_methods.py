"""Every registered method, over the same problems."""

import pickle

import numpy as np
import pytest
import scipy.optimize
from hypothesis import given, settings
from hypothesis import strategies as st

import talweg as tw
from talweg.lab.functions import booth, bowl, himmelblau, well
from talweg.methods.registry import METHODS


def heavy_ball(g, state):
    state.v = 0.9 * state.v + g
    return state.v


VARIANTS = [
    *(tw.GradientDescent(step=rule) for rule in ("1/L", "exact", "wolfe")),
    tw.Adam(lr=0.1, scalar=True),
    tw.Newton(matrix_free=True),
    tw.UpdateRule(heavy_ball, lr=0.01),
]
EVERY = [method() for method in METHODS.values()] + VARIANTS
every_method = pytest.mark.parametrize("method", EVERY, ids=lambda method: repr(method)[:40])


class Spy:
    """A function that cannot be traced, and remembers where it was called."""

    def __init__(self, fun):
        self.fun, self.points = fun, []

    def __call__(self, x):
        self.points.append(np.array(x))
        return self.fun(x)


def valley(x):
    return (1 - x[0]) ** 2 + 5 * (x[1] - x[0] ** 2) ** 2 + 1


def valley_gradient(x):
    return np.array([2 * (x[0] - 1) - 20 * x[0] * (x[1] - x[0] ** 2), 10 * (x[1] - x[0] ** 2)])


@every_method
@pytest.mark.parametrize("landscape", [bowl, booth, himmelblau], ids=lambda item: item.name)
def test_defaults_find_the_minimum(method, landscape):
    start = [2.5, 2.5] if landscape is himmelblau else landscape.start
    result = tw.minimize(landscape.fun, start, method=method)
    assert landscape.distance(result.x) < 1e-5
    assert result.success and result.method == method.name


@every_method
@pytest.mark.parametrize("x0", [[0.4], [0.4, -0.3, 0.2]])
def test_a_black_box_is_solved_and_its_calls_counted(method, x0):
    spy = Spy(lambda x: float((x - 0.25) @ (x - 0.25)))
    result = tw.minimize(spy, x0, method=method, options={"trace": False})
    assert result.x == pytest.approx([0.25] * len(x0), abs=1e-5)
    assert result.nfev == len(spy.points)


@every_method
def test_bounds_hold_at_every_call(method):
    spy = Spy(lambda x: float((x - 0.5) @ (x - 0.5) + x[0] * x[1] / 2))
    lower, upper = np.array([-1, -np.inf, 0.7, 0.75]), np.array([0.2, 3, 0.7, np.inf])
    bounds = list(zip(lower, upper))
    result = tw.minimize(
        spy, [0, 0.3, 0, 1], method=method, bounds=bounds, options={"trace": False}
    )
    assert result.x == pytest.approx([0.2, 0.45, 0.7, 0.75], abs=1e-5)
    assert result.success
    assert (np.array(spy.points) >= lower).all() and (np.array(spy.points) <= upper).all()


@every_method
def test_all_variables_may_be_fixed(method):
    result = tw.minimize(bowl.fun, [0, 0], method=method, bounds=[(1, 1), (2, 2)])
    assert list(result.x) == [1, 2] and result.success


@every_method
@pytest.mark.parametrize("maxfev", [1, 2, 7, 23])
def test_maxfev_is_never_exceeded_and_leaves_a_consistent_point(method, maxfev):
    spy = Spy(valley)
    result = tw.minimize(spy, [-1.2, 1], method=method, options={"maxfev": maxfev, "trace": False})
    assert len(spy.points) <= maxfev and result.verdict == "budget"
    assert result.fun == valley(result.x)
    assert np.isnan(result.jac).all() or result.jac == pytest.approx(
        valley_gradient(result.x), abs=1e-3
    )


@every_method
def test_a_continued_run_ends_where_an_unbroken_one_does(method):
    whole = tw.minimize(valley, [-1.2, 1], method=method, options={"maxiter": 7})
    first = tw.minimize(valley, [-1.2, 1], method=method, options={"maxiter": 3})
    for earlier in (first, first, pickle.loads(pickle.dumps(first))):
        rest = tw.minimize(valley, earlier, options={"maxiter": 4, "record": True})
        assert (first.nit, rest.nit, rest.method) == (3, 4, method.name)
        assert np.array_equal(rest.x, whole.x) and np.array_equal(rest.history.x[0], first.x)


@pytest.mark.parametrize("method", [tw.Adam(0.1), tw.NelderMead(), tw.NES(), tw.CG()], ids=repr)
def test_a_run_cut_short_within_a_step_can_be_continued(method):
    def solve(x0, **limits):
        options = {"trace": False, **limits}
        return tw.minimize(valley, x0, method=method, jac=valley_gradient, options=options)

    whole = solve([-1.2, 1], maxiter=14)
    for maxfev in range(2, 14):
        first = solve([-1.2, 1], maxfev=maxfev)
        assert np.array_equal(solve(first, maxiter=14 - first.nit).x, whole.x)


@every_method
def test_a_run_continues_on_changed_data(method):
    def fun(x, centre):
        return np.sum((x - centre) ** 4 + (x - centre) ** 2)

    first = tw.minimize(fun, [0.5, 0.5], args=(0.0,), method=method, options={"maxiter": 3})
    assert tw.minimize(fun, first, args=(0.8,)).x == pytest.approx([0.8, 0.8], abs=1e-4)


@every_method
def test_history_and_callback_see_the_same_steps(method):
    seen = []
    options = {"maxiter": 6, "record": True}
    watched = tw.minimize(valley, [-1.2, 1], method=method, callback=seen.append, options=options)
    history = tw.minimize(valley, [-1.2, 1], method=method, options=options).history
    assert watched.nit == len(seen) == 6
    assert np.array_equal(history.x, [[-1.2, 1], *seen])
    assert np.array_equal(history.x, watched.history.x)
    assert history.fun == pytest.approx([valley(x) for x in history.x])


@every_method
def test_no_success_without_a_bottom(method):
    result = tw.minimize(
        lambda x: x[0] - x[1] ** 2, [1, 1], method=method, options={"maxiter": 3000}
    )
    assert not result.success and np.isfinite(result.x).all()


@pytest.mark.parametrize(
    "method",
    [method for method in EVERY if method.uses_gradient],
    ids=lambda method: method.name,
)
def test_the_rim_of_the_well_is_a_plateau(method):
    assert tw.minimize(well.fun, [2, 2], method=method).verdict == "plateau"


@every_method
def test_scipy_can_run_it(method):
    result = scipy.optimize.minimize(booth.fun, [0, 2], method=method, bounds=[(-5, 5), (-5, 5)])
    assert isinstance(result, scipy.optimize.OptimizeResult)
    assert result.success and result.x == pytest.approx([1, 3], abs=1e-5)


@pytest.mark.parametrize("name", [k for k, method in METHODS.items() if not method.uses_gradient])
def test_no_gradient_is_asked_for_during_a_search_without_derivatives(name):
    jac, asked = Spy(valley_gradient), []
    options = {"maxiter": 20}

    def callback(xk):
        asked.append(len(jac.points))

    first = tw.minimize(valley, [-1.2, 1], (), name, jac, callback=callback, options=options)
    assert asked == [0] * 20
    rest = tw.minimize(valley, first, jac=jac, options=options)
    assert rest.jac == pytest.approx(valley_gradient(rest.x))


@pytest.mark.parametrize("name", ["gd", "cg", "newton", "lm", "nelder-mead", "nes"])
def test_a_safeguarded_method_steps_back_from_nan(name):
    result = tw.minimize(lambda x: np.sum(x - 0.01 * np.log(x)), [4, 0.5], method=name)
    assert result.x == pytest.approx([0.01, 0.01], rel=1e-4)


@pytest.mark.parametrize(
    "method", ["cg", "newton", tw.Newton(matrix_free=True), "lm", "nelder-mead"], ids=repr
)
@settings(derandomize=True, deadline=None, max_examples=25)
@given(seed=st.integers(0, 2**32), n=st.sampled_from([1, 3, 6]), digits=st.integers(-8, 8))
def test_least_squares_in_a_box_agree_with_scipy_at_any_scale(method, seed, n, digits):
    random = np.random.default_rng(seed)
    A, b = random.normal(size=(2 * n, n)), random.normal(size=2 * n)
    lower, upper = -random.uniform(0, 0.5, n), random.uniform(0.01, 0.5, n)
    result = tw.minimize(
        lambda x, scale: scale * np.sum((A @ x - b) ** 2),
        random.uniform(lower, upper),
        (10.0**digits,),
        method,
        bounds=list(zip(lower, upper)),
    )
    expected = scipy.optimize.lsq_linear(A, b, (lower, upper), "bvls").x
    assert result.x == pytest.approx(expected, abs=1e-5)
