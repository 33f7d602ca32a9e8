"""Many constraints with sparse derivatives, against closed forms and solvers made for them."""

import numpy as np
import pytest
from scipy import optimize, sparse
from scipy.optimize import LinearConstraint, NonlinearConstraint

import talweg as tw
from talweg.methods.sparse_systems import SparseSystems
from talweg.problem.sparse.patterns import find_pattern

N, K = 600, 300
ZEROS, NOISE = np.zeros(N), np.random.default_rng(0).standard_normal(N)
Y = np.arange(N) / N + NOISE
RISES = (sparse.eye_array(N - 1, N, k=1) - sparse.eye_array(N - 1, N)).tocsr()
RISING, ISOTONIC = LinearConstraint(RISES, 0), optimize.isotonic_regression(Y).x


def misfit(x):
    return np.sum((x - Y) ** 2)


def scattered(shape, has_long_row):
    A = sparse.random_array(shape, density=3 / shape[1], rng=0).tolil()
    if has_long_row:
        A[7] = np.arange(1, shape[1] + 1)
    return A.tocsr()


@pytest.mark.parametrize("has_long_row", [False, True])
@pytest.mark.parametrize("shape", [(900, 700), (40, 5), (10, 2000)])
def test_products_reveal_a_sparse_matrix(shape, has_long_row):
    A, sizes = scattered(shape, has_long_row), np.linspace(1, 9, shape[1])
    pattern = find_pattern(lambda v: A @ v, shape[0], sizes)
    found = pattern.measure(lambda v: A @ v, sizes, lambda v: v @ A)
    np.testing.assert_allclose(found.toarray(), A.toarray(), rtol=1e-14)


def test_a_dense_matrix_has_no_pattern():
    assert find_pattern(lambda v: np.full(N, v.sum()), N, np.ones(N)) is None


@pytest.mark.parametrize("has_long_row", [False, True])
def test_a_sparse_system_is_solved_only_if_it_is_definite(has_long_row):
    J, H, W = scattered((200, K), has_long_row), scattered((K, K), False), 1 + Y[:200] ** 2
    whole = (J.T @ sparse.diags_array(W) @ J + (H + H.T) / 2).toarray()
    systems, least = SparseSystems(J, H), np.linalg.eigvalsh(whole)[0]
    assert systems.factor(J, W, np.full(K, -0.01 - least), H) is None
    x = systems.factor(J, W, np.full(K, 0.01 - least), H)(Y[:K])
    np.testing.assert_allclose(whole @ x + (0.01 - least) * x, Y[:K], atol=1e-7)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e10])
@pytest.mark.parametrize(
    "rising",
    [
        RISING,
        [RISING, LinearConstraint(-2 * RISES, ub=0)],
        {"type": "ineq", "fun": np.diff},
        NonlinearConstraint(np.diff, 0, np.inf, jac=lambda x: RISES),
    ],
)
def test_an_isotonic_regression_in_any_form_and_units(rising, unit):
    result = tw.minimize(lambda x: misfit(x / unit), ZEROS, constraints=rising)
    assert result.success and result.method == "interior-point"
    np.testing.assert_allclose(result.x / unit, ISOTONIC, atol=1e-8)


def test_multipliers_balance_the_gradient_and_bounds_are_met_exactly():
    result = tw.maximize(lambda x: -misfit(x), ZEROS, bounds=(0.2, 0.6), constraints=RISING)
    assert result.success and result.x[0] == 0.2 and result.x[-1] == 0.6
    np.testing.assert_allclose(result.x, ISOTONIC.clip(0.2, 0.6), atol=1e-9)
    is_free = (result.x > 0.2) & (result.x < 0.6)
    assert np.abs(result.jac + RISES.T @ result.multipliers)[is_free].max() < 1e-8
    assert not result.multipliers[np.diff(result.x) > 1e-6].any()


def test_a_linear_program_with_a_row_that_holds_every_variable():
    rows = [LinearConstraint(RISES, ub=0.1), {"type": "eq", "fun": lambda x: x.sum() - 99}]
    result = tw.minimize(lambda x: NOISE @ x, ZEROS, bounds=(0, 1), constraints=rows)
    best = optimize.linprog(NOISE, RISES, np.full(N - 1, 0.1), np.ones((1, N)), [99], (0, 1))
    assert result.success and result.fun == pytest.approx(best.fun, rel=1e-10)


@pytest.mark.parametrize("sag", [1, 0, -1])
def test_a_hanging_chain_is_a_catenary(sag):
    length, places, loads = 1.5 / (K + 1), np.arange(1, K + 1) / (K + 1), np.arange(K + 1) - K / 2

    def links(p):
        across, down = np.concatenate([[0], p[:K], [1]]), np.concatenate([[0], p[K:], [0]])
        return np.diff(across) ** 2 + np.diff(down) ** 2 - length**2

    start = np.concatenate([places, -sag * places * (1 - places)])
    result = tw.minimize(lambda p: p[K:].sum(), start, constraints={"type": "eq", "fun": links})
    pull = optimize.brentq(lambda h: np.sum(length * h / np.hypot(h, loads)) - 1, 1, 1e4)
    assert result.success and result.method == "interior-point"
    exact = np.cumsum(length * loads / np.hypot(pull, loads))[:-1]
    np.testing.assert_allclose(result.x[K:], exact, atol=1e-9)


def test_one_point_at_the_top_of_its_circle_is_no_minimum():
    start = np.concatenate([np.where(np.arange(K) == 3, 1.0, -1.0), np.zeros(K)])
    circles = {"type": "eq", "fun": lambda p: p[:K] ** 2 + p[K:] ** 2 - 1}
    result = tw.minimize(lambda p: p[:K].sum(), start, constraints=circles)
    assert result.success and result.fun == pytest.approx(-K)


def test_failures_are_named():
    steep, gentle = LinearConstraint(RISES, 0.1), LinearConstraint(RISES, -0.1, 0.1)
    assert tw.minimize(misfit, ZEROS, bounds=(0, 1), constraints=steep).verdict == "infeasible"
    assert tw.minimize(lambda x: x.sum(), ZEROS, constraints=gentle).verdict == "unbounded"
    wrong = RISES @ sparse.diags_array(np.where(np.arange(N) == 9, 1.5, 1))
    rising = NonlinearConstraint(np.diff, 0, np.inf, jac=lambda x: wrong)
    assert "jac of constraints[0]" in tw.minimize(misfit, ZEROS, constraints=rising).message


@pytest.mark.parametrize(
    "limit", [{"maxiter": 0}, {"maxiter": 3}, {"maxfev": 1}, {"maxfev": 9}, {"maxtime": 0}]
)
def test_limits_hold_and_the_search_can_go_on(limit):
    seen = []
    cut = tw.minimize(misfit, ZEROS, constraints=RISING, callback=seen.append, options=limit)
    assert cut.verdict == "budget" and cut.fun == pytest.approx(misfit(cut.x))
    assert cut.nfev <= limit.get("maxfev", 99) and len(seen) == cut.nit <= limit.get("maxiter", 9)
    np.testing.assert_allclose(tw.minimize(misfit, cut, constraints=RISING).x, ISOTONIC, atol=1e-8)


def test_a_callback_or_ctrl_c_ends_the_search():
    def stop(error):
        def callback(x, state):
            if state.nit == 4:
                raise error

        return tw.minimize(misfit, ZEROS, constraints=RISING, callback=callback)

    with pytest.raises(KeyboardInterrupt) as caught:
        stop(KeyboardInterrupt)
    for result in stop(StopIteration), caught.value.result:
        assert result.verdict == "interrupted" and result.nit == 4


def test_a_point_of_ones_own_is_judged_where_it_is():
    assert tw.diagnose(misfit, ISOTONIC, constraints=RISING).success
    assert not tw.diagnose(misfit, ISOTONIC + 0.01, constraints=RISING).success


def test_curvature_that_appears_on_the_way_is_found():
    def fun(x):
        return misfit(x) + 9 * np.sum(np.maximum(np.diff(x) - 0.05, 0) ** 2)

    result = tw.minimize(fun, ZEROS, constraints=RISING)
    assert result.success and result.nit < 80 and np.diff(result.x).max() > 0.05
    assert np.abs(result.jac - RISES.T @ result.multipliers).max() < 1e-8


def test_rows_without_limits_hold_nothing():
    result = tw.minimize(misfit, ZEROS, constraints=LinearConstraint(RISES))
    assert result.success and np.allclose(result.x, Y) and not result.active


@pytest.mark.parametrize("unit", [1e-3, 1e3])
@pytest.mark.parametrize("seed", range(4))
def test_a_degenerate_linear_program_from_a_start_that_tells_no_scale(seed, unit):
    random, rows = np.random.default_rng(seed), np.repeat(np.arange(N), 3)
    columns = (rows + random.integers(-5, 6, 3 * N)).clip(0, N - 1)
    A = sparse.csr_array((random.standard_normal(3 * N), (rows, columns)))
    upper = A @ random.integers(0, 2, N)
    lower = upper - random.integers(0, 3, N)
    limits = LinearConstraint(A / unit, lower, upper)
    result = tw.minimize(lambda x: NOISE @ x / unit, ZEROS, bounds=(0, unit), constraints=limits)
    best = optimize.milp(NOISE, constraints=(A, lower, upper), bounds=(0, 1))
    assert result.success and result.method == "interior-point"
    assert result.fun == pytest.approx(best.fun, rel=1e-7)
