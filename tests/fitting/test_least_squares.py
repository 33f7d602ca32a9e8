"""The search for least squares: its linear algebra, its answers and its honesty."""

import pickle

import numpy as np
import pytest
import scipy.optimize
from hypothesis import given, settings
from hypothesis import strategies as st

import talweg as tw
from talweg.methods.least_squares.triangular import solve_damped
from talweg.problem.evaluator import Evaluator
from talweg.problem.objective import Request
from talweg.solve import sizes
from talweg.solve.inputs import read_function

both_ways = pytest.mark.parametrize("trace", [True, False], ids=["traced", "black box"])
seeded = settings(max_examples=40, deadline=None, derandomize=True, database=None)

TEN, TWENTY = np.arange(1.0, 11), np.arange(1, 21) / 5
T = np.linspace(0, 5, 40)
Y = 3 * np.exp(-0.7 * T) + 1 + 0.05 * np.random.default_rng(0).normal(size=40)


def decay(p):
    return p[0] * np.exp(-p[1] * T) + p[2] - Y


def decay_jacobian(p):
    fall = np.exp(-p[1] * T)
    return np.column_stack([fall, -p[0] * T * fall, np.ones_like(T)])


def reference(fun, x0, **keywords):
    tight = dict.fromkeys(("ftol", "xtol", "gtol"), 1e-15)
    return scipy.optimize.least_squares(fun, x0, "3-point", **tight, **keywords)


@seeded
@given(st.integers(0, 10**6), st.integers(1, 6))
def test_a_damped_step_solves_the_stacked_system(seed, n):
    random = np.random.default_rng(seed)
    R = np.triu(random.normal(size=(n, n + 1)))
    R[range(n), range(n)] = 0.1 + abs(R.diagonal())
    damping, p = random.choice([0.0, 0.3, 20.0, np.inf], n), random.normal(size=n)
    free = damping < np.inf
    A = np.vstack([R[:, :n][:, free], np.diag(damping[free])])
    b = np.append(R[:, n] + R[:, :n][:, ~free] @ p[~free], np.zeros(free.sum()))
    expected = p.copy()
    expected[free] = np.linalg.lstsq(A, -b)[0]
    solve_damped(R, damping, p, np.empty((n + 1, n + 1)), np.empty((n + 1, n)))
    np.testing.assert_allclose(p, expected, rtol=1e-8, atol=1e-10)


MATRIX = np.random.default_rng(1).normal(size=(12, 3))
RESIDUALS = {
    "elementwise": decay,
    "slices": lambda p: np.concatenate([p[1:] - p[:-1] ** 2, np.sin(p), [p[0] * p[2]]]),
    "product": lambda p: np.tanh(MATRIX @ p) - 0.3,
    "broadcast": lambda p: np.exp(-np.outer(T, p)).sum(axis=1) - p.mean(),
    "gather": lambda p: p[np.array([2, 0, 0, 1, 2])] * TEN[:5] - np.max(p),
    "solve": lambda p: np.linalg.solve(np.diag(p) + 0.1, TEN[:3]),
    "unused": lambda p: np.where(p[0] < T, p[2] * T, np.sqrt(p[0] - T)),
    "loop": lambda p: np.array([p[0] * t + np.cos(p[1] * t) for t in TEN]),
}


@pytest.mark.parametrize("name", RESIDUALS)
def test_one_pass_gives_the_products_of_jacobian_and_residuals(name):
    residuals, p = RESIDUALS[name], np.array([1.3, 0.6, 0.9])
    with np.errstate(invalid="ignore"):
        J = scipy.optimize.approx_fprime(p, residuals, 1e-7)
        r = residuals(p)
    evaluator = Evaluator(read_function(lambda p: np.sum(residuals(p) ** 2), p)[0], p, True)
    basis = np.triu(MATRIX[:3])
    for request, columns in ((Request.SQUARES, J), (Request.SQUARES_IN_BASIS, J @ basis)):
        sums, A = np.empty(16), np.column_stack([columns, r])
        assert evaluator.answer(request, p, basis.ravel(), sums) == pytest.approx(r @ r)
        np.testing.assert_allclose(sums.reshape(4, 4), np.triu(A.T @ A), rtol=1e-4, atol=1e-4)


# From Moré, Garbow and Hillstrom, with the least sum of squares near each start.
CLASSICS = {
    "Rosenbrock": (lambda x: [10 * (x[1] - x[0] ** 2), 1 - x[0]], [-1.2, 1], 0),
    "Powell, badly scaled": (lambda x: [1e4 * x.prod() - 1, np.exp(-x).sum() - 1.0001], [0, 1], 0),
    "Brown, badly scaled": (lambda x: [x[0] - 1e6, x[1] - 2e-6, x.prod() - 2], [1, 1], 0),
    "Jennrich and Sampson": (
        lambda x: 2 + 2 * TEN - np.exp(TEN * x[0]) - np.exp(TEN * x[1]), [0.3, 0.4], 124.362,
    ),
    "Brown and Dennis": (
        lambda x: (x[0] + TWENTY * x[1] - np.exp(TWENTY)) ** 2
        + (x[2] + x[3] * np.sin(TWENTY) - np.cos(TWENTY)) ** 2,
        [25, 5, -5, -1], 85822.2,
    ),
    "starts at a maximum": (lambda x: [x[0], x[0] ** 2 - 1], [0], 0.75),
    "starts at a saddle": (lambda x: (x[0] * x[1] - 2) * TEN, [0, 0], 0),
    "starts at an infinite slope": (lambda x: np.sqrt(x) - 2, [0], 0),
    "fewer residuals than variables": (lambda x: x @ x - 1, [2, 2, 1], 0),
    "ends at a kink": (lambda x: np.abs(x - 1) + 1, [3], 1),
    "too wide for one pass": (lambda x: np.append(x[1:] - x[:-1] ** 2, 1 - x), np.zeros(40), 0),
}  # fmt: skip


@both_ways
@pytest.mark.parametrize("name", CLASSICS)
def test_hard_problems_are_solved(name, trace):
    fun, x0, least = CLASSICS[name]
    result = tw.least_squares(fun, x0, options={"trace": trace})
    assert result.success
    assert 2 * result.cost == pytest.approx(least, rel=1e-5, abs=1e-18)


@both_ways
@pytest.mark.parametrize("fun", [lambda x: np.exp(-x), lambda x: 1 + 0 * x])
def test_a_plateau_is_no_success(fun, trace):
    result = tw.least_squares(fun, [1.0], options={"trace": trace})
    assert (result.success, result.verdict, result.status) == (False, "plateau", -1)


@seeded
@given(st.integers(0, 10**6), st.integers(1, 6))
def test_bounded_linear_problems_agree_with_an_active_set_method(seed, n):
    random = np.random.default_rng(seed)
    A = random.normal(size=(n + 3, n)) * 10 ** random.uniform(-2, 2, n)
    b, bounds = 3 * random.normal(size=n + 3), (-random.random(n), random.random(n))

    def residuals(x):
        assert (bounds[0] <= x).all() and (x <= bounds[1]).all()
        return A @ x - b

    result = tw.least_squares(residuals, np.zeros(n), bounds=bounds, options={"trace": False})
    expected = scipy.optimize.lsq_linear(A, b, bounds, "bvls", tol=1e-14)
    assert result.success and result.cost == pytest.approx(expected.cost, rel=1e-9)
    np.testing.assert_array_equal(result.active_mask, expected.active_mask)


def test_equal_bounds_fix_a_variable_even_where_its_slope_is_infinite():
    t = np.array([1.0, 2.0, 3.0])
    bounds = ([0, -np.inf], [0, np.inf])
    result = tw.least_squares(lambda p: np.sqrt(p[0]) + (p[1] - 2) * t, [0, 1], bounds=bounds)
    assert result.success and result.x.tolist() == [0, pytest.approx(2)]
    bounds = ([1, -np.inf], [1, np.inf])
    result = tw.least_squares(lambda p: p[0] + p[1] * t - (4.5 + 2 * t), [1, 1], bounds=bounds)
    np.testing.assert_allclose(result.x, [1, 3.5])


def test_the_result_has_scipys_fields():
    result, expected = tw.least_squares(decay, [1, 1, 0]), reference(decay, [1, 1, 0])
    assert set(expected) <= set(result) and result.status > 0 and result.derivatives == "exact"
    for name in ("x", "cost", "fun", "jac", "grad", "optimality", "active_mask"):
        np.testing.assert_allclose(result[name], expected[name], rtol=1e-6, atol=1e-7)
    assert "cost" in str(result) and result.to_json()["cost"] == result.cost
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(result)).jac, result.jac)


def own_loss(z):
    return np.array([np.log1p(z), 1 / (1 + z), -1 / (1 + z) ** 2])


@pytest.mark.parametrize("loss", ["soft_l1", "huber", "cauchy", "arctan", own_loss])
@pytest.mark.parametrize("jac", [None, decay_jacobian])
def test_robust_losses_agree_with_scipy(loss, jac):
    def residuals(p, outliers):
        return decay(p) + outliers

    keywords = {"loss": loss, "f_scale": 0.1, "args": (np.arange(40) % 9 == 4,)}
    expected = reference(residuals, [2.5, 1, 1], **keywords)
    result = tw.least_squares(residuals, [2.5, 1, 1], jac and (lambda p, _: jac(p)), **keywords)
    assert result.success and result.cost == pytest.approx(expected.cost, rel=1e-10)
    np.testing.assert_allclose(result.x, expected.x, rtol=1e-6)
    np.testing.assert_allclose(result.fun, expected.fun, atol=1e-5)


def test_a_wrong_jacobian_is_no_success():
    def wrong(p):
        return decay_jacobian(p) + np.outer(T, [0, 0, 1])

    assert not tw.least_squares(decay, [1, 1, 0], wrong).success


def test_parameters_may_have_names_and_keywords_reach_the_function():
    def residuals(p, t, *, y):
        return p["height"] * np.exp(-p["rate"] * t) + 1 - y

    start, bounds = {"height": 1, "rate": 0.1}, {"rate": (0, 0.5)}
    result = tw.least_squares(residuals, start, bounds=bounds, args=(T,), kwargs={"y": Y})
    assert result.x["rate"] == 0.5 and "Bounds are active on rate" in result.message


def test_limits_tolerances_and_callbacks():
    whole, costs = tw.least_squares(decay, [1, 3, 0], options={"record": True}), []
    assert (np.diff(whole.history.fun) <= 1e-12).all()
    assert tw.least_squares(decay, [1, 3, 0], max_nfev=2).status == 0
    early = tw.least_squares(decay, [1, 3, 0], ftol=1e-3)
    assert early.success and early.nfev < whole.nfev and early.cost < 1.002 * whole.cost

    def watch(intermediate_result):
        costs.append(intermediate_result.cost)
        assert costs[-1] == pytest.approx(np.sum(intermediate_result.fun**2) / 2)
        if len(costs) == 2:
            raise StopIteration

    stopped = tw.least_squares(decay, [1, 3, 0], callback=watch)
    assert (stopped.status, stopped.cost) == (-2, costs[-1])


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"loss": "hubber"}, "Did you mean 'huber'"),
        ({"loss": "huber", "f_scale": 0}, "f_scale"),
        ({"loss": np.sqrt}, "three rows"),
        ({"method": "trg"}, "Did you mean 'trf'"),
        ({"bounds": [(0, 1)] * 3}, r"\(lower, upper\)"),
        ({"bounds": (1, 0)}, "No value of"),
        ({"x0": [1, -1e3, 0]}, "at the starting point"),
        ({"fun": lambda p: []}, "no residuals"),
        ({"fun": lambda p: ["one"]}, "real numbers"),
        ({"jac": lambda p: np.eye(3)}, "a row for each of the 40"),
    ],
)
def test_bad_input_is_named(keywords, message):
    with pytest.raises((ValueError, TypeError), match=message):
        tw.least_squares(**{"fun": decay, "x0": [1, 1, 0]} | keywords)


SUMS_OF_SQUARES = {
    "sum": lambda p: np.sum(decay(p) ** 2),
    "dot": lambda p: 0.5 * decay(p) @ decay(p),
    "norm": lambda p: np.linalg.norm(decay(p)),
    "root mean": lambda p: np.sqrt(np.mean(np.square(decay(p)))),
    "loop": lambda p: sum(r * r for r in decay(p)),
    "likelihood": lambda p: -np.sum(-0.5 * decay(p) ** 2 / np.full(40, 0.3) - np.log(T + 1)),
}


@pytest.mark.parametrize("name", SUMS_OF_SQUARES)
def test_minimize_makes_use_of_a_sum_of_squares(name, monkeypatch):
    monkeypatch.setattr(sizes, "MANY_RESIDUALS", len(T))
    monkeypatch.setattr(sizes, "attempts", sizes.attempts.__wrapped__)
    fun = SUMS_OF_SQUARES[name]
    result = tw.minimize(fun, [1, 1, 0])
    assert result.success and result.method == "gauss-newton"
    assert result.fun == pytest.approx(fun(result.x), rel=1e-12)
    hessian = tw.Problem(fun, result.x).hessian(result.x)
    np.testing.assert_allclose(result.hess_inv, np.linalg.inv(hessian), rtol=1e-9)
    np.testing.assert_allclose(result.x, tw.least_squares(decay, [1, 1, 0]).x, rtol=1e-9)


def test_minimize_turns_to_the_squares_when_bfgs_toils():
    t = np.linspace(0, 100, 21)
    result = tw.minimize(
        lambda p: np.sum((p[0] * np.exp(p[1] * t) - 4 * np.exp(t / 20)) ** 2), [1, 1]
    )
    assert result.success and result.method == "gauss-newton"
    np.testing.assert_allclose(result.x, [4, 0.05])


def test_squares_with_the_wrong_sign_are_left_to_the_general_method(monkeypatch):
    monkeypatch.setattr(sizes, "MANY_RESIDUALS", len(T))
    monkeypatch.setattr(sizes, "attempts", sizes.attempts.__wrapped__)

    def fun(p):
        return np.sum(np.where(T > 4.9, -0.1, 1.0) * decay(p) ** 2)

    result = tw.minimize(fun, [3, 1, 1])
    assert result.success and result.method == "bfgs"
    np.testing.assert_allclose(result.x, tw.minimize(fun, [3, 1, 1], method="bfgs").x, rtol=1e-6)
    assert tw.minimize(lambda p: -np.log(np.sum(decay(p) ** 2)), [3, 1, 1]).fun < -10
    assert tw.maximize(lambda p: -np.sum(decay(p) ** 2), [1, 1, 0]).method == "gauss-newton"
