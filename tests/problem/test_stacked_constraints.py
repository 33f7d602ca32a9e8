"""Many small constraints become few blocks, and behave as they would one by one."""

import math

import numpy as np
import pytest
from scipy.optimize import LinearConstraint, NonlinearConstraint
from scipy.sparse import csr_array

import talweg as tw
from talweg.problem.constraints import stacking
from talweg.problem.constraints.blocks import Constraints
from talweg.solve.inputs import read_function

N = 40
X0 = np.linspace(1, 2, N)
Y = np.linspace(0, 1, N) + np.random.default_rng(0).standard_normal(N)
STEPS = np.diff(np.eye(N), axis=0)


def ineq(fun, **more):
    return {"type": "ineq", "fun": fun, **more}


def rising():
    return [ineq(lambda x, i=i: x[i + 1] - x[i]) for i in range(N - 1)]


def distance(x):
    return np.sum((x - Y) ** 2)


def prepared(given, x0=X0, trace=None):
    return Constraints(given, *read_function(distance, x0), trace)


def of_each_form(i):
    return [
        ineq(lambda x, a: x[i + 1] ** 2 - a * x[i], args=(0.5 * i,)),
        {"type": "eq", "fun": lambda x: [x[i] * x[0], math.log(x[i]), 1]},
        NonlinearConstraint(lambda x: np.sin(x[i : i + 2]), [-1, -i], 3),
        f"0 <= x[{i}] * x[{i + 1}] <= {i + 1}",
        LinearConstraint(STEPS[i], -i, 2),
        LinearConstraint(csr_array(STEPS[i : i + 2]), [0, 1], np.inf),
    ]


FAMILIES = [[of_each_form(i)[k] for i in range(30)] for k in range(6)]
FAMILIES.append([item for i in range(6) for item in of_each_form(i)])
FAMILIES.append([item for i in range(6) for item in of_each_form(i)[4:]])


@pytest.mark.parametrize("given", FAMILIES)
def test_a_stack_has_the_rows_of_its_members(given, monkeypatch):
    stacked = prepared(given)
    monkeypatch.setattr(stacking, "HANDFUL", math.inf)
    apart, x, rows = prepared(given), 1.1 * X0, list(range(stacked.size))
    assert len(stacked.blocks) == 1 and len(apart.blocks) >= len(given) and stacked.are_traced
    assert stacked.names(rows) == apart.names(rows)
    assert stacked.names(rows[3::7]) == apart.names(rows)[3::7]
    np.testing.assert_array_equal(stacked.limits, apart.limits)
    np.testing.assert_allclose(stacked.values(x), apart.values(x), rtol=1e-14)
    np.testing.assert_allclose(stacked.jacobian(x), apart.jacobian(x), rtol=1e-14)


def test_the_result_is_that_of_one_vector_constraint():
    many, one = (tw.minimize(distance, X0, constraints=c) for c in (rising(), ineq(np.diff)))
    assert many.success and len(many.active) > 10
    assert many.active == tuple(name.replace("[0][", "[") for name in one.active)
    np.testing.assert_allclose(many.multipliers, one.multipliers, atol=1e-8)


def overwriting(x):
    x[:20] = x[21]
    return x[0] - x[20]


@pytest.mark.parametrize(
    "odd",
    [
        ineq(lambda x: float(str(x[21])) - x[20]),
        ineq(lambda x: x[21] - x[20] if x[0] > 0 else 2 * (x[21] - x[20])),
        ineq(lambda x: x[21] - x[20], jac=lambda x: STEPS[20]),
        ineq(overwriting),
    ],
    ids=["untraceable", "branching", "with jac", "overwriting"],
)
def test_an_odd_one_leaves_the_others_stacked_and_exact(odd):
    given = rising()
    given[20] = odd
    constraints = prepared(given)
    others = [block.source for block in constraints.blocks if block.name != "constraints[20]"]
    assert len(others) == len(constraints.blocks) - 1 < 2 * stacking.HANDFUL
    assert all(source.is_branchless for source in others)
    np.testing.assert_allclose(constraints.values(X0), np.diff(X0), rtol=1e-12)
    np.testing.assert_allclose(constraints.jacobian(X0), STEPS, atol=1e-6)


def test_costly_functions_stay_apart():
    data = np.linspace(0, 1, 50_000)
    given = [ineq(lambda x, i=i: np.mean(np.exp(x[i] * data))) for i in range(10)]
    assert len(prepared(given).blocks) == 10


def test_the_one_at_fault_is_named():
    def solve(fun, **options):
        given = rising()
        given[7] = ineq(fun)
        return tw.minimize(distance, X0, constraints=given, options=options)

    untraceable = lambda x: float(str(x[8])) - x[7]  # noqa: E731
    assert "derivatives of constraints[7] are finite differences" in solve(untraceable).message
    with pytest.raises(tw.TraceError) as demanded:
        solve(untraceable, trace=True)
    with pytest.raises(IndexError) as raised:
        solve(lambda x: x[N])
    for error in (demanded, raised):
        assert error.value.__notes__ == ["This happened in constraints[7], at the starting point."]
    with pytest.raises(TypeError, match=r"constraints\[7\] returns the result of a comparison"):
        solve(lambda x: x[8] > x[7])
    with pytest.raises(tw.DomainError, match=r"(?s)constraints\[7\]\[1\] is nan.*np.sqrt\(-"):
        solve(lambda x: np.sqrt(x[:2] * [1, -1]))
    with pytest.raises(ValueError, match=r"limits of constraints\[39\]: 2 and 1"):
        prepared([*rising(), NonlinearConstraint(np.sum, 2, 1)])


def test_a_member_that_rebinds_a_parameter_affects_no_other():
    def rebinding(p):
        p["a"] = abs(p["a"])
        return p["a"]

    given = [ineq(rebinding), *[ineq(lambda p, i=i: p["a"] + p["w"][i]) for i in range(12)]]
    start = {"a": 1.0, "w": np.zeros(12)}
    assert len(prepared(given[1:], start).blocks) == 1
    assert prepared(given, start).values(-np.eye(13)[0]).tolist() == [1] + [-1] * 12


def test_a_problem_keeps_the_data_of_its_stack():
    floors = np.arange(N, dtype=float)
    given = [ineq(lambda x, i=i: x[i] - floors[i] - 5) for i in range(N)]
    problem = tw.Problem(distance, X0, constraints=given)
    floors += 10
    np.testing.assert_allclose(problem.minimize().x, np.arange(N) + 5)


def test_a_long_block_has_its_limits_and_names():
    long = NonlinearConstraint(lambda x: np.tile(x, 25), -np.arange(25.0 * N), 7)
    constraints = prepared([ineq(np.sum), long, "x[0] = 1"])
    assert constraints.limits[:, [0, 1, 1000, 1001]].T.tolist() == [
        *([0, np.inf], [0, 7], [-999, 7], [0, 0])
    ]
    names = ("constraints[0]", "constraints[1][0]", "constraints[1][999]", "x[0] = 1")
    assert constraints.names([0, 1, 1000, 1001]) == names
    with pytest.raises(ValueError, match=r"limits of constraints\[0\]: -1 and -1.5"):
        prepared(NonlinearConstraint(long.fun, long.lb[::-1], -1.5))
