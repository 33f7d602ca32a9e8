"""Branches on the parameters: guards, new paths, and if-conversion in loops."""

import math

import numpy as np
import pytest

import talweg as tw
from tests.support.tracing import assert_close, assert_gradient, check

rng = np.random.default_rng(3)
XS = rng.uniform(0, 10, 60)
YS = 1.5 + 0.8 * XS + 0.3 * rng.standard_t(2, 60)


def huber(miss, width=0.5):
    if abs(miss) <= width:
        return miss * miss / 2
    return width * abs(miss) - width * width / 2


def early_returns(p):
    return np.mean([huber(y - p[0] - p[1] * x) for x, y in zip(XS, YS)])


def accumulates(p):
    total = outliers = 0
    for x, y in zip(XS, YS):
        miss = y - p[0] - p[1] * x
        if -0.5 < miss < 0.5:
            total += miss**2
        elif miss > 0 and not x > 9:
            excess = miss - 0.25
            total += excess
            outliers += 1
        else:
            total += math.sqrt(miss**2) - 0.25
    return total + 0 * outliers


def fills_an_array(p):
    costs = np.zeros(len(XS))
    for i in range(len(XS)):
        miss = YS[i] - p[0] - p[1] * XS[i]
        if miss > 0:
            costs[i] = math.log(miss + 1) ** 2 + math.sqrt(miss) ** 4
        if miss < 0 or XS[i] > 11:
            costs[i] += miss**2
    return costs.sum()


def appends(p):
    costs, spare = [], [0.0]
    for x, y in zip(XS, YS):
        miss = float(y - p[0] - p[1] * x)
        if miss > 0:
            costs.append(miss**2.5)
            spare[0] += miss**2
        else:
            costs.append(miss**2)
    return sum(costs) + spare[0]


def reads_what_it_appends(p):
    costs, total = [], 0.0
    for miss in YS - p[0] - p[1] * XS:
        if miss > 0:
            costs.append(miss**2)
            total += costs[-1]
        else:
            costs.append(miss**4)
    return total + sum(costs)


def continues(p):
    total = 0.0
    for x, y in zip(XS, YS):
        miss = y - p[0] - p[1] * x
        total += miss**2
        if miss <= 0:
            continue
        total += miss**3
    return total


def moves_a_state(p):
    state, total = np.array([1.0, 0.0]), 0.0
    for x in XS:
        if state[0] * p[0] > x / 10:  # noqa: SIM108
            state = state * 0.9 + p[1] * 0.1
        else:
            state = state[::-1] + 0.05
        total += state @ state
    return total / 60 + p @ p


def conditional(p):
    return sum(m**2 if m > 0 else 3 * m**2 for m in YS - p[0] - p[1] * XS)


@np.vectorize
def ramp(x, knee):
    return 0.0 if x < knee else (x - knee) ** 2


PREDICATED = [
    early_returns, accumulates, fills_an_array, appends, continues, moves_a_state, conditional,
    reads_what_it_appends,
    lambda p: sum((y - p[0] * x) ** 2 if x > p[1] else y for x, y in zip(XS, YS)),
    lambda p: np.sum((p[0] * ramp(XS, p[1]) - YS) ** 2),
]  # fmt: skip


@pytest.mark.parametrize("fun", PREDICATED)
def test_one_trace_holds_on_both_sides_of_every_branch(fun):
    evaluator = check(fun, [1.3, 0.83])
    for point in np.random.default_rng(0).normal(1, 1, (5, 2)):
        gradient = np.empty(2)
        assert_close(evaluator.value_and_gradient(point, gradient), fun(point), 1e-11)
        assert_gradient(gradient, fun, point)
    assert evaluator.blackbox.nfev == 0


def collects(items, value):
    items.append(value)


def appends_on_one_side(p):
    misses = []
    for miss in YS - p[0] - p[1] * XS:
        if miss > 0:
            misses.append(miss)
    return sum(m**2 for m in misses) + np.sum((YS - p[0] - p[1] * XS) ** 2)


def appends_in_a_helper(p):
    misses = []
    for miss in YS - p[0] - p[1] * XS:
        if miss > 0:
            _ = collects(misses, miss)
    return sum(m**2 for m in misses) + np.sum((YS - p[0] - p[1] * XS) ** 2)


def one_sided(p):
    misses = YS - p[0] - p[1] * XS
    return np.sum(np.maximum(misses, 0) ** 2 + misses**2)


@pytest.mark.parametrize("fun", [appends_on_one_side, appends_in_a_helper])
def test_branches_that_cannot_be_predicated_still_give_the_minimum(fun):
    result = tw.minimize(fun, [0, 0])
    assert result.success
    np.testing.assert_allclose(result.x, tw.minimize(one_sided, [0, 0]).x, rtol=1e-6)


def test_a_function_without_source_is_guarded():
    scope = {"XS": XS, "YS": YS}
    exec("f = lambda p: sum(m * m if m > 0 else 3 * m * m for m in YS - p[0] - p[1] * XS)", scope)
    result = tw.minimize(scope["f"], [0, 0])
    assert result.success and result.derivatives == "exact"
    np.testing.assert_allclose(result.x, tw.minimize(conditional, [0, 0]).x, rtol=1e-7)


def test_edited_source_is_not_believed(tmp_path):
    file = tmp_path / "model.py"
    source = (
        "def f(p):\n    return sum(m * m if m > 0 else 3 * m * m for m in YS - p[0] - p[1] * XS)\n"
    )
    scope = {"XS": XS, "YS": YS}
    exec(compile(source, str(file), "exec"), scope)
    file.write_text(source.replace("3 *", "4 *"))
    check(scope["f"], [1.3, 0.83])


def test_each_path_is_evaluated_by_its_own_branch():
    def fun(p):
        if p[0] < 0:
            return 1e9
        return (p[0] - 2) ** 2 if p[0] > 1 else 3 - 2 * p[0]

    problem = tw.Problem(fun, [0.5])
    for x, slope in [(0.5, -2), (3.0, 2), (-1.0, 0), (0.25, -2), (5.0, 6)]:
        assert problem.value([x]) == fun([x])
        assert problem.gradient([x]) == [slope]


def test_a_side_effect_on_a_branch_happens_each_time_that_it_is_taken():
    seen = []

    def fun(p):
        if p[0] > 1:
            seen.append(p[0])
        return (p[0] - 3) ** 2

    result = tw.minimize(fun, [0.0])
    assert result.success and result.x == pytest.approx([3])
    assert len(seen) > 3 and all(type(value) is np.float64 for value in seen)
    assert result.derivatives == "finite differences" and "changes a list" in result.message


def test_an_error_of_math_takes_the_except_branch():
    def fun(p):
        try:
            return p[0] - math.log(p[0])
        except ValueError:
            return 1e6

    problem = tw.Problem(fun, [5.0])
    assert problem.value([-1.0]) == problem.value([0.0]) == 1e6
    assert problem.minimize().x == pytest.approx([1])
