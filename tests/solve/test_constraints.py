"""Problems with constraints: their answers, multipliers and verdicts."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import LinearConstraint, NonlinearConstraint, linprog

import talweg as tw

each_path = pytest.mark.parametrize(
    "options", [None, {"trace": False}], ids=["traced", "black box"]
)
seeded = settings(derandomize=True, deadline=None, max_examples=30, database=None)


def at_least_zero(fun, **more):
    return {"type": "ineq", "fun": fun, **more}


def zero(fun, **more):
    return {"type": "eq", "fun": fun, **more}


def total(x):
    return x[0] + x[1]


def rosenbrock(x):
    return (1 - x[0]) ** 2 + 100 * (x[1] - x[0] ** 2) ** 2


DISC = at_least_zero(lambda x: 2 - x @ x)
CIRCLE = zero(DISC["fun"])


@pytest.mark.parametrize(
    ("constraint", "multiplier"),
    [
        (DISC, 0.5),
        (at_least_zero(lambda x, r: r - x @ x, jac=lambda x, r: -2 * x, args=(2,)), 0.5),
        (NonlinearConstraint(lambda x: x @ x, 1, 2), -0.5),
        (
            NonlinearConstraint(
                lambda x: x @ x, -np.inf, 2, jac=lambda x: sparse.csr_array([2 * x])
            ),
            -0.5,
        ),
        ("x^2 + y^2 <= 2", 0.5),
        ("x[0]^2 + x[1]^2 ≤ 2", 0.5),
    ],
)
def test_each_form_of_a_nonlinear_constraint(constraint, multiplier):
    result = tw.minimize(total, [0.5, -1], constraints=constraint)
    assert result.success and result.method == "sqp"
    np.testing.assert_allclose(result.x, -1, rtol=1e-12)
    np.testing.assert_allclose(result.multipliers, [multiplier], rtol=1e-10)
    assert result.violation < 1e-14 and len(result.active) == 1


@seeded
@given(seed=st.integers(0, 10**6), n=st.integers(1, 8), m=st.integers(1, 10))
def test_convex_quadratic_programs_meet_the_optimality_conditions(seed, n, m):
    rng = np.random.default_rng(seed)
    root, target, A = rng.normal(size=(n + 1, n)), 3 * rng.normal(size=n), rng.normal(size=(m, n))
    inside = A @ rng.uniform(-1, 1, n)
    lower, upper = inside - rng.choice([0, 0.5, np.inf], m), inside + rng.choice([0, 0.5], m)
    result = tw.minimize(
        lambda x: np.sum((root @ (x - target)) ** 2),
        rng.normal(size=n),
        bounds=(-1, 1),
        constraints=LinearConstraint(sparse.csr_array(A) if seed % 2 else A, lower, upper),
    )
    x, multipliers = result.x, result.multipliers
    assert result.success and result.violation < 1e-12
    assert np.all(multipliers[A @ x > lower + 1e-9] <= 0)
    assert np.all(multipliers[A @ x < upper - 1e-9] >= 0)
    pull = result.jac - multipliers @ A
    np.testing.assert_allclose(np.clip(x - pull, -1, 1), x, atol=1e-7)


@seeded
@given(seed=st.integers(0, 10**6))
def test_linear_programs_agree_with_highs(seed):
    rng = np.random.default_rng(seed)
    cost, A, b = rng.normal(size=4), rng.normal(size=(7, 4)), rng.normal(0.5, 1, 7)
    expected = linprog(cost, A, b, bounds=(0, None), options={"presolve": False})
    result = tw.minimize(
        lambda x: cost @ x, np.ones(4), bounds=(0, None), constraints=LinearConstraint(A, ub=b)
    )
    assert result.verdict == {0: "minimum", 2: "infeasible", 3: "unbounded"}[expected.status]
    if result.success:
        assert result.fun == pytest.approx(expected.fun, abs=1e-10)
        np.testing.assert_allclose(result.multipliers, expected.ineqlin.marginals, atol=1e-8)


@each_path
@seeded
@given(powers=st.lists(st.integers(-12, 12), min_size=7, max_size=7))
def test_units_change_neither_the_answer_nor_the_verdict(options, powers):
    height, first, second = 10.0 ** np.array(powers[:3])
    units = 10.0 ** np.array(powers[3:])

    def fun(z):  # Problem 71 of Hock and Schittkowski.
        x = z / units
        return height * (x[0] * x[3] * (x[0] + x[1] + x[2]) + x[2])

    result = tw.minimize(
        fun,
        np.array([1, 5, 5, 1]) * units,
        bounds=list(zip(units, 5 * units)),
        constraints=[
            at_least_zero(lambda z: first * (np.prod(z / units) - 25)),
            zero(lambda z: second * (np.sum((z / units) ** 2) - 40)),
        ],
        options=options,
    )
    assert result.success
    np.testing.assert_allclose(result.x / units, [1, 4.7429996, 3.8211500, 1.3794083], rtol=1e-6)


HARD = {
    "no gradient at the start": (total, [0, 0], CIRCLE, None, -2),
    "a start at the maximum": (total, [1, 1], CIRCLE, None, -2),
    "a saddle on the way": (lambda x: x @ (x * [1, 2]), [0, 3], CIRCLE, None, 2),
    "a corner that holds weakly": (lambda x: -x[0] * x[1], [0, 0], DISC, (0, None), -1),
    "an inflection": (lambda x: x[0] ** 3 + x[1], [0, 1], "x[1] >= 0", (-1, 1), -1),
    "a valley of minima": (total, [3, 1], "x + y >= 1", None, 1),
    "a constant objective": (lambda x: 0.0, [3, 1], DISC, None, 0),
    "a minimum just on the boundary": (rosenbrock, [-1.2, 1], DISC, None, 0),
    "a kinked objective": (lambda x: np.abs(x).sum(), [3, 1], "x + 2y = 2", None, 1),
    "a kink that leads down": (lambda x: x[0] / 2 - abs(x[0]), [0], "0 <= x <= 2", None, -1),
    "a kinked constraint": (lambda x: -x @ [2, 1], [0, 0], "abs(x) + abs(y) <= 1", None, -2),
    "a constraint given thrice": (total, [1, 0], [CIRCLE, DISC, CIRCLE], None, -2),
    "more equations than variables": (total, [5, 5], ["x = 1", "y = 2", "x*y = 2"], None, 3),
    "infinite slopes at the start": (lambda x: -np.sqrt(x).sum(), [0, 0], DISC, (0, None), -2),
    "undefined on the bounds": (lambda x: x @ np.log(x), [0.9, 0.1], "x + y = 2", (0, 3), 0),
}


@each_path
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("fun", "x0", "constraints", "bounds", "least"), HARD.values(), ids=HARD)
def test_hard_problems_are_solved(fun, x0, constraints, bounds, least, options):
    result = tw.minimize(fun, x0, bounds=bounds, constraints=constraints, options=options)
    assert result.success, result.message
    assert result.fun == pytest.approx(least, abs=1e-7)
    assert result.violation < 1e-8


def test_a_fine_ripple_is_not_taken_for_the_minimum():
    def fun(x):
        return np.sum((x - 2) ** 2) + 1e-7 * np.sin(1e9 * x[0] + 1.7e9 * x[1])

    result = tw.minimize(fun, [0, 0.5], constraints="x + y <= 2")
    np.testing.assert_allclose(result.x, 1, atol=1e-2)


@each_path
@pytest.mark.parametrize(
    ("constraints", "bounds", "words"),
    [
        (["x >= 3", "y <= 9", "x^2 + y^2 <= 1"], None, "x >= 3 and x^2 + y^2 <= 1 cannot all hold"),
        ("x + y = 3", (0, 1), "x + y = 3 cannot hold within the bounds on x[0] and x[1]"),
        ("x^2 + y^2 = -1", None, "cannot hold"),
        (["x >= y + 1", "y >= x"], None, "cannot all hold"),
        (["x[0] >= 2e-12", "x[0] <= 1e-12"], None, "cannot all hold"),
        (["x + y = 1", "x + y = 1.000001"], None, "cannot all hold"),
    ],
)
def test_contradictions_are_named(constraints, bounds, words, options):
    result = tw.minimize(total, [0, 0], bounds=bounds, constraints=constraints, options=options)
    assert result.verdict == "infeasible" and result.violation > 0
    assert words in result.message


def test_a_fall_without_limit_along_the_constraints():
    assert tw.minimize(total, [3, 1], constraints="x = y").verdict == "unbounded"


@each_path
def test_nothing_is_evaluated_outside_the_bounds(options):
    def guarded(fun):
        def call(x):
            if x[0] < 0 or x[0] > 0.5 or x[1] != 1:
                raise ArithmeticError(x)
            return fun(x)

        return call

    result = tw.minimize(
        guarded(lambda x: -x.sum()),
        [-1, 0, 0],
        bounds=[(0, 0.5), (1, 1), (None, None)],
        constraints=at_least_zero(guarded(lambda x: 3.5 - x @ x)),
        options=options,
    )
    np.testing.assert_allclose(result.x, [0.5, 1, 1.5], rtol=1e-8)


@each_path
def test_functions_may_overwrite_their_argument(options):
    def shifted(fun):
        def call(x):
            x -= 5
            return fun(x)

        return call

    constraint = at_least_zero(shifted(DISC["fun"]))
    result = tw.minimize(shifted(total), [5, 5], constraints=constraint, options=options)
    np.testing.assert_allclose(result.x, 4, rtol=1e-7)


def test_texts_among_other_forms_keep_their_order():
    result = tw.minimize(total, [0, 0], constraints=["0 <= y <= 9", DISC, "x >= -1"])
    assert result.active == ("0 <= y", "x >= -1")
    np.testing.assert_allclose(result.multipliers, [1, 0, 0, 1])


def test_a_wrong_jac_is_named():
    line = at_least_zero(lambda x: 2 - x[0] - 2 * x[1], jac=lambda x: [-1, -1])
    result = tw.minimize(lambda x: np.sum((x - 3) ** 2), [0, 0], constraints=[DISC, line])
    assert not result.success
    assert "jac of constraints[1] is wrong: for x[1] it gives -1" in result.message


def test_named_parameters_and_maximize():
    result = tw.maximize(
        lambda p: p["width"] * p["height"],
        {"width": 1.0, "height": 0.5},
        constraints=["width + 2*height <= 4", at_least_zero(lambda p: p["height"])],
    )
    assert result.success and result.x == pytest.approx({"width": 2, "height": 1})
    assert result.active == ("width + 2*height <= 4",)
    np.testing.assert_allclose(result.multipliers, [1, 0])
    assert "maximum" in result.message
    assert json.dumps(pickle.loads(pickle.dumps(result)).to_json())


@pytest.mark.parametrize(
    ("x", "verdict"),
    [([-1, -1], "minimum"), ([-1, -1 - 1e-7], "minimum"), ([0, 0], "infeasible")],
)
def test_diagnose(x, verdict):
    result = tw.diagnose(total, x, constraints=CIRCLE)
    assert result.verdict == verdict and result.x.tolist() == x


@pytest.mark.parametrize("x", [[1, 1], [1, -1]])
def test_diagnose_finds_the_way_down_along_a_constraint(x):
    assert not tw.diagnose(total, x, constraints=CIRCLE).success


def test_a_problem_serves_several_threads():
    problem = tw.Problem(total, [0, 0], constraints=DISC)
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(problem.minimize, np.random.default_rng(0).normal(size=(30, 2))))
    np.testing.assert_allclose([result.x for result in results], -1, rtol=1e-9)


@pytest.mark.parametrize("limit", [{"maxiter": 3}, {"maxfev": 5}])
def test_a_limit_is_reported_and_the_search_can_go_on(limit):
    unit_disc = "x^2 + y^2 <= 1"
    first = tw.minimize(rosenbrock, [0, 0], constraints=unit_disc, options=limit)
    assert first.verdict == "budget" and "violation" in first.message
    assert tw.minimize(rosenbrock, first, constraints=unit_disc).fun == pytest.approx(0.0456748087)
    assert tw.minimize(rosenbrock, first, constraints=DISC).fun == pytest.approx(0, abs=1e-15)


@each_path
@pytest.mark.parametrize("method", [None, "l-bfgs"])
@pytest.mark.parametrize("limit", [{"maxtime": 0}, *({"maxfev": k} for k in (1, 2, 9, 30, 50))])
def test_a_solve_cut_short_anywhere_reports_its_violation(limit, method, options):
    options = limit | (options or {})
    result = tw.minimize(rosenbrock, [3, 0], method=method, constraints=CIRCLE, options=options)
    assert result.violation == pytest.approx(abs(2 - result.x @ result.x), abs=1e-14)
    assert result.verdict in ("budget", "minimum") and result.message


def test_callback_and_history():
    seen = []
    result = tw.minimize(
        total, [0.5, -1], constraints=DISC, callback=seen.append, options={"record": True}
    )
    np.testing.assert_array_equal(result.history.x[1:], seen)
    assert len(seen) == result.nit


@pytest.mark.parametrize(
    ("method", "ran"),
    [("SLSQP", "sqp"), ("trust-constr", "sqp"), ("COBYLA", "cobyla"), ("L-BFGS-B", "l-bfgs")],
)
def test_scipys_names(method, ran):
    result = tw.minimize(total, [1, 0], method=method, constraints=CIRCLE, tol=1e-3)
    assert result.success and result.method == ran
    np.testing.assert_allclose(result.x, -1, rtol=1e-4)


def test_a_large_problem_needs_no_matrix():
    n = 20_000
    target = np.random.default_rng(0).normal(size=n) * 5 / n
    result = tw.minimize(
        lambda x: np.sum((x - target) ** 2),
        np.full(n, 1 / n),
        bounds=(0, None),
        constraints=zero(lambda x: x.sum() - 1),
    )
    shift = np.max((np.cumsum(np.sort(target)[::-1]) - 1) / np.arange(1, n + 1))
    assert result.success
    np.testing.assert_allclose(result.x, np.maximum(target - shift, 0), atol=1e-10)
    assert result.multipliers[0] == pytest.approx(-2 * shift, rel=1e-6)


@pytest.mark.parametrize(
    ("constraint", "error", "words"),
    [
        ({"type": "inq", "fun": total}, ValueError, "Did you mean 'ineq'"),
        ({"type": "eq", "func": total}, ValueError, "Did you mean 'fun'"),
        ({"fun": total}, ValueError, "needs a 'type'"),
        (zero(3), TypeError, r"fun of constraints\[0\] must be a function"),
        (zero(lambda x: None), TypeError, "return"),
        (zero(lambda x: x[0] > 1), TypeError, "comparison"),
        (total, TypeError, "a constraint is a text"),
        (LinearConstraint(np.ones((1, 3)), 0, 1), ValueError, r"\(1, 3\), for 2 variables"),
        (NonlinearConstraint(lambda x: x, [0, 0, 0], 1), ValueError, "2 values, but 3 lower"),
        (NonlinearConstraint(total, 2, 1), ValueError, "No value lies within"),
        (zero(lambda x: np.log(x - 1.5)), tw.DomainError, r"constraints\[0\]\[0\] is nan"),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_bad_constraints(constraint, error, words):
    with pytest.raises(error, match=words):
        tw.minimize(total, [1, 2], constraints=[constraint])
