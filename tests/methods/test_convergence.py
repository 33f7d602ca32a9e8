"""The methods converge as theory says they do."""

import numpy as np
import pytest

import talweg as tw
from talweg.lab.functions import ackley, bowl, rastrigin, rosenbrock, saddle

RECORD = {"record": True}


def errors(method):
    """Return the distances to a minimum with a third derivative, down to rounding."""

    def fun(x):
        return np.sum(np.exp(x) - x) + (x[0] - 2 * x[1] + x[2]) ** 2

    path = tw.minimize(fun, [1.5, -1, 0.7], method=method, options=RECORD).history.x
    distances = np.linalg.norm(path, axis=1)
    return distances[distances > 1e-13]


@pytest.mark.parametrize("kappa", [5, 40])
def test_descent_by_one_over_l_has_the_linear_rate_of_the_condition_number(kappa):
    method = tw.GradientDescent(step="1/L")
    path = tw.minimize(bowl.using(k=kappa).fun, [5, 5], method=method, options=RECORD).history.x
    distances = np.linalg.norm(path, axis=1)
    assert distances[3:] / distances[2:-1] == pytest.approx(1 - 1 / kappa, rel=1e-6)


@pytest.mark.parametrize("kappa", [5, 40])
def test_exact_steps_zigzag_at_kantorovichs_bound(kappa):
    method, worst_start = tw.GradientDescent(step="exact"), [kappa, 1]
    history = tw.minimize(
        bowl.using(k=kappa).fun, worst_start, method=method, options=RECORD
    ).history
    assert history.fun[1:] / history.fun[:-1] == pytest.approx(((kappa - 1) / (kappa + 1)) ** 2)
    steps = np.diff(history.x[:20], axis=0)
    assert np.sum(steps[1:] * steps[:-1], axis=1) == pytest.approx(0, abs=1e-7)


@pytest.mark.parametrize("rule", ["backtracking", "wolfe"])
def test_a_line_search_meets_its_conditions(rule):
    problem = tw.Problem(rosenbrock.fun, rosenbrock.start)
    method = tw.GradientDescent(step=rule, c1=0.2, c2=0.4)
    history = problem.minimize(method=method, options={"maxiter": 50, **RECORD}).history
    gradients, steps = (
        np.array([problem.gradient(x) for x in history.x]),
        np.diff(history.x, axis=0),
    )
    promised = np.sum(gradients[:-1] * steps, axis=1)
    assert (np.diff(history.fun) <= 0.2 * promised).all()
    if rule == "wolfe":
        assert (abs(np.sum(gradients[1:] * steps, axis=1)) <= -0.4 * promised).all()


def test_bfgs_is_superlinear():
    distances = errors("bfgs")
    ratios = distances[1:] / distances[:-1]
    assert ratios[-3:].prod() < 1e-2 * ratios[:3].prod()
    assert ratios[-3:].min() < 0.05


@pytest.mark.parametrize("method", [tw.Newton(), tw.Newton(pure=True)], ids=repr)
def test_newton_is_quadratic(method):
    distances = errors(method)
    assert distances[-1] < 1e-7 and (distances[1:] < distances[:-1] ** 2).all()


def test_conjugate_gradients_end_in_n_steps_on_a_quadratic():
    A = np.random.default_rng(0).normal(size=(12, 6))
    method, options = tw.CG(c1=1e-10, c2=1e-9), {"gtol": 1e-7}
    result = tw.minimize(
        lambda x: np.sum((A @ x - 1) ** 2), np.zeros(6), method=method, options=options
    )
    assert result.nit == 6
    assert result.x == pytest.approx(np.linalg.lstsq(A, np.ones(12))[0])


def test_pure_newton_jumps_to_a_saddle_that_safeguards_avoid():
    result = tw.minimize(saddle.fun, [1, 1], method=tw.Newton(pure=True))
    assert (result.nit, result.verdict, list(result.x)) == (1, "saddle", [0, 0])
    for method in ("newton", "lm", tw.Newton(matrix_free=True)):
        result = tw.minimize(lambda x: saddle(x) + x[1] ** 4, [1, 0.1], method=method)
        assert result.x == pytest.approx([0, 0.5**0.5], abs=1e-8)


def test_newton_needs_no_matrix_for_a_wide_problem():
    centre = np.linspace(-1, 1, 20_000)
    result = tw.minimize(lambda x: np.sum(np.cosh(x - centre)), 0 * centre, method="newton")
    assert result.x == pytest.approx(centre, abs=1e-6)
    with pytest.raises(ValueError, match="at most 10,000"):
        tw.minimize(np.sum, centre, method="lm")


def test_a_restart_frees_the_simplex_that_mckinnon_traps():
    def fun(x):
        return np.where(x[0] <= 0, 360, 6) * x[0] ** 2 + x[1] + x[1] ** 2

    simplex = [[0, 0], [1, 1], [(1 + 33**0.5) / 8, (1 - 33**0.5) / 8]]
    options = {"initial_simplex": simplex, "xatol": 1e-6}
    trapped = tw.minimize(fun, [0, 0], method=tw.NelderMead(restarts=0), options=options)
    freed = tw.minimize(fun, [0, 0], method="nelder-mead", options=options)
    assert list(trapped.x) == [0, 0]
    assert freed.x == pytest.approx([0, -0.5], abs=1e-5)


def test_the_adaptive_simplex_copes_with_many_variables():
    weights = np.linspace(1, 3, 30)
    result = tw.minimize(lambda x: weights @ (x - 1) ** 2, np.zeros(30), method="nelder-mead")
    assert result.x == pytest.approx(np.ones(30), abs=1e-6)


@pytest.mark.parametrize("landscape", [ackley.using(n=6), rastrigin], ids=lambda item: item.name)
def test_the_evolution_strategy_sees_through_ripples(landscape):
    assert tw.minimize(landscape.fun, landscape.start, method="nes").fun < 1e-9


def test_the_evolution_strategy_averages_out_noise_and_obeys_its_seed():
    def solve(seed):
        random = np.random.default_rng(0)
        method = tw.NES(seed=seed, restarts=1)
        return tw.minimize(lambda x: bowl(x) + 0.01 * random.normal(), [5, 5], method=method).x

    assert bowl(solve(1)) < 0.01
    assert np.array_equal(solve(1), solve(1)) and not np.array_equal(solve(1), solve(2))


@pytest.mark.parametrize("method", [tw.Newton(pure=True), tw.Newton(matrix_free=False)], ids=repr)
def test_a_large_hessian_of_the_users_is_factored(method):
    A = np.eye(600) + 1 / 600
    result = tw.minimize(
        lambda x: x @ A @ x / 2 - x.sum(),
        np.zeros(600),
        (),
        method,
        lambda x: A @ x - 1,
        lambda x: A,
    )
    assert result.x == pytest.approx(np.full(600, 0.5))
