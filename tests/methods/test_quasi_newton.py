"""BFGS, L-BFGS and their line search."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import lsq_linear, rosen, rosen_der

import talweg as tw
from talweg.methods.search import Stop

each_method = pytest.mark.parametrize("method", ["bfgs", "l-bfgs"])
seeded = settings(derandomize=True, deadline=None, max_examples=25, database=None)
BLACK_BOX = {"trace": False}


def quadratic(seed, n):
    """Return A and b of a least-squares problem, its objective and its gradient."""
    rng = np.random.default_rng(seed)
    A, b = rng.normal(size=(n + 3, n)), rng.normal(size=n + 3)
    return A, b, lambda x: np.sum((A @ x - b) ** 2) / 2, lambda x: A.T @ (A @ x - b)


@each_method
def test_exact_gradients_find_x_although_the_value_is_lost_in_rounding(method):
    A, b, fun, jac = quadratic(0, 6)
    result = tw.minimize(lambda x: fun(x) + 1e6, np.ones(6), method=method, jac=jac)
    np.testing.assert_allclose(result.x, np.linalg.lstsq(A, b)[0], rtol=0, atol=1e-12)


@each_method
@seeded
@given(powers=st.lists(st.integers(-12, 12), min_size=3, max_size=3))
def test_units_do_not_change_the_answer(method, powers):
    height, *units = 10.0 ** np.array(powers)
    result = tw.minimize(
        lambda x: height * rosen(x / units),
        np.array([-1.2, 1]) * units,
        method=method,
        jac=lambda x: height * rosen_der(x / units) / units,
    )
    np.testing.assert_allclose(result.x / units, 1, rtol=1e-9)


@each_method
@pytest.mark.parametrize("outside", [np.nan, np.inf, 1e10])
def test_the_search_backs_away_from_a_forbidden_region(method, outside):
    def fun(x):
        return outside if x[0] <= 9 else x[0] - 9 - 0.01 * np.log(x[0] - 9) + (x[1] - 1) ** 2

    result = tw.minimize(fun, [20, 3], method=method, options=BLACK_BOX)
    np.testing.assert_allclose(result.x, [9.01, 1], rtol=1e-6)


@each_method
@pytest.mark.parametrize("weight", [1e2, 1e6, 1e12])
def test_a_steep_one_sided_penalty(method, weight):
    result = tw.minimize(
        lambda x: x[0] + weight * max(1 - x[0], 0) ** 2,
        [10],
        method=method,
        jac=lambda x: [1 - 2 * weight * max(1 - x[0], 0)],
    )
    assert result.x[0] == pytest.approx(1 - 0.5 / weight, abs=1e-14)


def test_bfgs_follows_a_kinked_valley():
    result = tw.minimize(
        lambda x: (1 - x[0]) ** 2 + 10 * abs(x[1] - x[0] ** 2),
        [-1.2, 1],
        method="bfgs",
        jac=lambda x: (
            [2 * (x[0] - 1), 0] + 10 * np.sign(x[1] - x[0] ** 2) * np.array([-2 * x[0], 1])
        ),
    )
    np.testing.assert_allclose(result.x, 1, atol=1e-5)


@each_method
@pytest.mark.parametrize("fun", [lambda x: -x[0], lambda x: -np.log(x[0]), lambda x: -(x[0] ** 3)])
def test_a_fall_without_limit_is_noticed(method, fun):
    with np.errstate(all="ignore"):
        result = tw.minimize(fun, [1.0], method=method)
    assert result.run.stop is Stop.UNBOUNDED


@each_method
@seeded
@given(seed=st.integers(0, 10**6), n=st.integers(1, 12), differences=st.booleans())
def test_bounded_least_squares_agrees_with_scipy(method, seed, n, differences):
    A, b, fun, jac = quadratic(seed, n)
    lower, upper = np.sort(np.random.default_rng(seed).normal(size=(2, n)) / 2, axis=0)

    def guarded(x):
        assert np.all((lower <= x) & (x <= upper))
        return fun(x)

    result = tw.minimize(
        guarded,
        np.zeros(n),
        method=method,
        jac=None if differences else jac,
        bounds=list(zip(lower, upper)),
        options=BLACK_BOX,
    )
    expected = lsq_linear(A, b, (lower, upper), method="bvls", tol=1e-14).x
    np.testing.assert_allclose(result.x, expected, atol=1e-6 if differences else 1e-10)


@each_method
def test_equal_bounds_fix_a_variable(method):
    bounds = [(2, 2), (None, None)]
    result = tw.minimize(rosen, [0, 0], method=method, bounds=bounds, options=BLACK_BOX)
    assert result.x[0] == 2
    assert result.x[1] == pytest.approx(4)


def estimate_of(result):
    run = result.run
    return run.method.inverse_hessian(run.state, run.n)


@each_method
def test_the_inverse_hessian_satisfies_the_secant_equation(method):
    _, _, fun, jac = quadratic(1, 8)
    options = {"maxiter": 5, "record": True}
    result = tw.minimize(fun, np.ones(8), method=method, jac=jac, options=options)
    before, after = result.history.x[-2:]
    H = estimate_of(pickle.loads(pickle.dumps(result)))
    np.testing.assert_allclose(H @ (jac(after) - jac(before)), after - before, atol=1e-10)
    dense = H if method == "bfgs" else H.todense()
    np.testing.assert_allclose(dense, dense.T, atol=1e-12)
    assert np.linalg.eigvalsh(dense)[0] > 0


def test_lbfgs_steps_along_its_own_inverse_hessian_across_blocks():
    curvatures = np.linspace(1, 50, 2501)
    fun, jac = lambda x: curvatures @ x**2 / 2, lambda x: curvatures * x
    before, after = (
        tw.minimize(fun, np.ones(2501), method=tw.LBFGS(memory=4), jac=jac, options={"maxiter": k})
        for k in (9, 10)
    )
    step, direction = after.x - before.x, -(estimate_of(before) @ before.jac)
    np.testing.assert_allclose(step, direction * (step @ step) / (step @ direction), atol=1e-12)


@each_method
@pytest.mark.parametrize("maxfev", range(3, 40, 4))
def test_a_search_cut_off_in_any_evaluation_goes_on_unchanged(method, maxfev):
    start = np.array([-1.2, 1, 0.5])
    whole = tw.minimize(rosen, start, method=method, jac=rosen_der)
    part = tw.minimize(rosen, start, method=method, jac=rosen_der, options={"maxfev": maxfev})
    for kept in (part, pickle.loads(pickle.dumps(part))):
        np.testing.assert_array_equal(tw.minimize(rosen, kept, jac=rosen_der).x, whole.x)


def test_bad_settings_are_refused():
    with pytest.raises(ValueError, match="c1 must be below c2"):
        tw.BFGS(c1=0.5, c2=0.1)
    with pytest.raises(ValueError, match="l-bfgs"):
        tw.minimize(np.sum, np.zeros(50_000), method="bfgs", options=BLACK_BOX)


def test_slopes_that_are_tiny_by_chance_do_not_set_the_scales_of_a_wide_problem():
    centre = np.r_[1e-6, -1e-5, np.random.default_rng(1).normal(size=5000)]
    result = tw.minimize(
        lambda x: np.sum(np.log(np.cosh(x - centre))), np.zeros(len(centre)), bounds=(-0.5, 0.5)
    )
    assert result.success and result.nit < 60


@pytest.mark.parametrize("method", [tw.BFGS(), tw.CG(), tw.Newton(matrix_free=True)], ids=repr)
@pytest.mark.parametrize("start", [0.1, 0.5, 1.0])
def test_an_expanding_search_turns_back_to_a_minimum_that_it_has_passed(method, start):
    result = tw.minimize(lambda x: np.cos(x[0]), [start], method=method)
    assert result.success and result.x == pytest.approx([np.pi])
