"""Many constraints with sparse derivatives, against closed forms and solvers made for them."""

import numpy as np
import pytest
from scipy import optimize, sparse
from scipy.optimize import LinearConstraint, NonlinearConstraint

import talweg as tw
from benchmarks import programs
from talweg.methods.run import Run, Tolerances

N, K = 600, 300
ZEROS, NOISE = np.zeros(N), np.random.default_rng(0).standard_normal(N)
Y = np.arange(N) / N + NOISE
RISES = (sparse.eye_array(N - 1, N, k=1) - sparse.eye_array(N - 1, N)).tocsr()
RISING, ISOTONIC = LinearConstraint(RISES, 0), optimize.isotonic_regression(Y).x


def misfit(x):
    return np.sum((x - Y) ** 2)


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


@pytest.mark.parametrize("options", [{}, {"trace": False}], ids=["traced", "black box"])
def test_it_can_be_named_at_any_size(options):
    rows = [
        {"type": "ineq", "fun": lambda x: np.prod(x) - 25},
        {"type": "eq", "fun": lambda x: x @ x - 40},
    ]
    fun = lambda x: x[0] * x[3] * x[:3].sum() + x[2]  # noqa: E731 - Hock and Schittkowski's 71
    setup = {"bounds": (1, 5), "constraints": rows, "options": options}
    result = tw.minimize(fun, [1, 5, 5, 1], method="interior-point", **setup)
    assert result.success and result.fun == pytest.approx(17.0140173, rel=1e-7)
    np.testing.assert_allclose(result.multipliers, [0.55229366, -0.16146857], rtol=1e-4)
    assert options or result.method == "interior-point"


def test_it_needs_no_constraints_and_says_where_it_cannot_run():
    problem = tw.Problem(optimize.rosen, [-1.2, 1])
    for result in (
        problem.minimize(method="interior-point"),
        tw.minimize(optimize.rosen, [-1.2, 1], method=tw.InteriorPoint()),
    ):
        assert result.success and result.method == "interior-point" and np.allclose(result.x, 1)
    assert tw.minimize_many(optimize.rosen, [[0, 0], [2, 2]], method="interior-point").success.all()
    with pytest.raises(ValueError, match="interior-point is for minimize"):
        Run(tw.InteriorPoint(), ZEROS, Tolerances())


@pytest.mark.parametrize(
    ("factory", "size", "least"),
    [  # The optima that COPS 3.0 lists.
        (programs.rocket, 400, -1.01283),
        (programs.chain, 200, 5.06891),
        (programs.steering, 200, 0.554577),
        (programs.robot_arm, 400, 9.14102),
        (programs.cam, 800, -4.27427),
        (programs.catalyst, 400, -0.0480565),
        (programs.electrons, 50, 1055.18),
    ],
)
def test_programs_from_cops(factory, size, least):
    result = factory(size).solve()
    assert result.success and result.method == "interior-point" and result.violation < 1e-9
    assert result.fun == pytest.approx(least, rel=1e-5)


def test_an_equation_that_holds_a_variable_on_its_bound_has_the_right_multiplier():
    def solve(first):
        rows = [{"type": "eq", "fun": lambda x: x[0] - first}, RISING]
        return tw.minimize(lambda x: misfit(x - 1), ZEROS, bounds=(0, None), constraints=rows)

    result = solve(0.0)
    assert result.success and result.x[0] == 0
    assert result.multipliers[0] == pytest.approx((solve(1e-6).fun - result.fun) / 1e-6, rel=1e-4)


def test_the_rows_that_contradict_each_other_are_named():
    rows = [RISING, {"type": "ineq", "fun": lambda x: x[100] - x[102] - 1}]
    result = tw.minimize(misfit, ZEROS, constraints=rows)
    assert "constraints[0][100], constraints[0][101] and constraints[1] cannot" in result.message


def test_an_inflection_and_an_asymptote_are_no_minima():
    loose = {"type": "ineq", "fun": lambda x: 5 - np.diff(x[1:])}
    cubic = tw.minimize(
        lambda x: x[0] ** 3 + x[1:] @ x[1:], np.ones(50), bounds=(-1, 2), constraints=loose
    )
    assert cubic.success and cubic.fun == pytest.approx(-1)
    fading = tw.minimize(
        lambda x: 1 + np.exp(-x[0]) + x[1:] @ x[1:], np.ones(50), constraints=loose
    )
    assert fading.verdict == "plateau"


def test_a_branch_that_the_search_crosses_is_followed():
    def fun(x):
        return misfit(x) + 1 + (x[0] - 0.5) ** 3 if x[0] > 0.5 else misfit(x) + 1

    result = tw.minimize(fun, ZEROS + 1, constraints=RISING)
    assert result.success and np.allclose(result.x, ISOTONIC, atol=1e-7)


def test_a_loop_over_the_mesh_is_as_good_as_slices():
    def rises(x):
        return np.array([x[k + 1] ** 3 - x[k] ** 3 + x[k + 1] - x[k] for k in range(N - 1)])

    result = tw.minimize(misfit, ZEROS, constraints={"type": "ineq", "fun": rises})
    assert result.success and result.method == "interior-point"
    np.testing.assert_allclose(result.x, ISOTONIC, atol=1e-7)


def test_a_total_in_the_objective_keeps_the_hessian_sparse():
    y = np.random.default_rng(1).standard_normal(30_000) + 1
    rows = {"type": "ineq", "fun": lambda x: 99 - np.diff(x)}
    result = tw.minimize(lambda x: np.var(x) + np.mean((x - y) ** 2), 0 * y, constraints=rows)
    assert result.success and result.method == "interior-point"
    np.testing.assert_allclose(result.x, (y + y.mean()) / 2, atol=1e-8)


def test_a_problem_is_solved_again_from_its_multipliers_after_an_update():
    state = np.array([1.0, 0.0])

    def motion(z):
        x, v, u = z.reshape(3, -1)
        moves = np.diff(x) - 0.1 * v[:-1], np.diff(v) - 0.1 * (u - np.sin(x))[:-1]
        return np.concatenate([*moves, [x[0] - state[0], v[0] - state[1]]])

    top = np.repeat([np.inf, np.inf, 0.3], 40)
    setup = {"bounds": optimize.Bounds(-top, top), "constraints": {"type": "eq", "fun": motion}}
    problem = tw.Problem(lambda z: z @ z, np.zeros(120), **setup)
    last = problem.minimize()
    state[:] = 0.99, -0.02
    assert problem.minimize(last).fun == pytest.approx(last.fun, rel=1e-10)
    problem.update()
    warm, cold = problem.minimize(last), tw.minimize(lambda z: z @ z, np.zeros(120), **setup)
    assert warm.success and warm.nit < cold.nit and warm.x[0] == pytest.approx(0.99)
    np.testing.assert_allclose(warm.x, cold.x, atol=1e-8)
    problem.update(bounds=optimize.Bounds(-top / 2, top / 2))
    assert np.abs(problem.minimize(warm).x[80:]).max() == 0.15


@pytest.mark.parametrize("large", [1, 300])
def test_variables_in_very_different_units(large):
    units = np.where(np.arange(N) < large, 1e9, 1.0)
    rising = {"type": "ineq", "fun": lambda x: np.diff(x / units)}
    result = tw.minimize(lambda x: misfit(x / units), units, constraints=rising)
    assert result.success and result.method == "interior-point"
    np.testing.assert_allclose(result.x / units, ISOTONIC, atol=1e-8)


@pytest.mark.parametrize(
    "fun",
    [
        lambda x: x[0] ** 3 + np.sum(x[5:] ** 2),
        lambda x: x[0] ** 3 + np.sum(x[1:9] ** 4) + np.sum(x[9:] ** 2),
        lambda x: x[0] ** 5 + np.sum(x[1:] ** 4),
    ],
)
def test_flatter_directions_do_not_hide_an_inflection(fun):
    result = tw.minimize(fun, np.full(60, 0.5), constraints=LinearConstraint(np.eye(60), -1, 1))
    assert result.success and result.fun == pytest.approx(-1)


def test_a_curved_valley_of_minima_is_no_inflection():
    rows = LinearConstraint(np.eye(60), -1, 1)
    result = tw.minimize(lambda x: (x @ x - 1) ** 2, np.full(60, 0.5), constraints=rows)
    assert result.success and result.method == "interior-point" and result.fun < 1e-20


@pytest.mark.parametrize(
    "fun",
    [
        lambda x: 1 + np.sum(1 / x),
        lambda x: 1 + 1 / x[0] + np.sum((x[1:] - 1) ** 2),
        lambda x: 1 + np.exp(-x[0]) + np.sum((x[5:] - 1) ** 2),
    ],
)
def test_an_asymptote_followed_until_rounding_hides_it_is_no_minimum(fun):
    rising = {"type": "ineq", "fun": lambda x: np.diff(x[1:])}
    result = tw.minimize(fun, np.full(40, 2.0), bounds=(0.1, None), constraints=rising)
    assert not result.success


def test_linear_rows_that_conflict_need_no_other_starts(monkeypatch):
    monkeypatch.delattr("talweg.solve.constrained.search.ConstrainedSearch.restore_feasibility")
    rows = [{"type": "ineq", "fun": lambda x: x - 1}, LinearConstraint(np.eye(40)[3], ub=0.5)]
    result = tw.minimize(lambda x: x @ x, np.zeros(40), constraints=rows)
    assert result.verdict == "infeasible"
    assert "constraints[0][3] and constraints[1] cannot" in result.message


def least_sum_with_products(roots):
    n = len(roots)
    constraint = {"type": "ineq", "fun": lambda x: x[:n] * x[n:] - roots**2}
    return tw.minimize(
        np.sum, np.ones(2 * n), bounds=(0, None), constraints=constraint, method="interior-point"
    )


@pytest.mark.parametrize("n, size", [(1, 1e9), (20, 1e6), (500, 1e4)])
def test_a_product_that_must_grow_does_not_inflate_the_scales(n, size):
    result = least_sum_with_products(roots := size * np.linspace(1, 2, n))
    assert result.success and result.method == "interior-point" and result.nit < 50
    np.testing.assert_allclose(result.x, np.tile(roots, 2), rtol=1e-8)


def test_a_slack_row_cannot_balance_the_gradient_under_bad_scales(monkeypatch):
    monkeypatch.setattr("talweg.methods.constrained.interior.scaling._SHORTENINGS", 0)
    result = least_sum_with_products(np.array([1e9]))
    assert not result.success or result.fun == pytest.approx(2e9)
