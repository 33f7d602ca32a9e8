"""Wide sums with many kinks, against solvers that are made for them."""

import numpy as np
import pytest
from scipy import optimize

import talweg as tw

rng = np.random.default_rng(0)
A = rng.normal(size=(300, 450))
B = A[:, :10].sum(axis=1) * 3 + rng.normal(size=300)


def lasso(x):
    return np.sum((A @ x - B) ** 2) / 2 + 40 * np.sum(np.abs(x))


def test_a_wide_lasso_meets_its_optimality_conditions():
    result = tw.minimize(lasso, np.zeros(450))
    assert (
        result.success and "kink" in result.message and result.fun == pytest.approx(lasso(result.x))
    )
    pull, is_used = A.T @ (B - A @ result.x), np.abs(result.x) > 1e-9
    assert 10 <= is_used.sum() < 100 and np.abs(pull[~is_used]).max() <= 40
    np.testing.assert_allclose(pull[is_used], 40 * np.sign(result.x[is_used]), rtol=1e-8)


@pytest.mark.parametrize(("unit", "height"), [(1, 1), (1e-8, 1e9), (1e7, 1e-9)])
@pytest.mark.parametrize(
    "size", [np.abs, lambda x: np.maximum(x, -x), lambda x: -np.minimum(x, -x)]
)
def test_soft_thresholding_in_any_units(size, unit, height):
    y = np.random.default_rng(1).normal(size=2000)
    result = tw.minimize(
        lambda x: height * np.sum((x / unit - y) ** 2 + size(x) / unit), np.full(2000, unit)
    )
    assert result.success
    np.testing.assert_allclose(
        result.x / unit, np.sign(y) * np.maximum(np.abs(y) - 0.5, 0), atol=1e-6
    )


@pytest.mark.parametrize("bounds", [(None, None), (0, 1)])
def test_a_median_regression_is_the_linear_programs(bounds):
    X, ones = A[:, :40], np.eye(300)
    result = tw.minimize(lambda w: np.abs(X @ w - B).sum(), np.zeros(40), bounds=[bounds] * 40)
    costs, limits = np.repeat([0, 1], [40, 600]), [bounds] * 40 + [(0, None)] * 600
    best = optimize.linprog(costs, A_eq=np.hstack([X, ones, -ones]), b_eq=B, bounds=limits)
    assert result.success and result.fun == pytest.approx(best.fun, rel=1e-8)


def test_kinks_that_point_upwards_are_left_behind():
    result = tw.maximize(lambda x: np.sum(np.abs(x)) - x @ x, np.zeros(40))
    assert result.success and np.allclose(np.abs(result.x), 0.5)


def test_a_kinked_function_may_still_be_unbounded():
    assert tw.minimize(lambda x: np.sum(np.abs(x)) - 2 * x[0], np.zeros(60)).verdict == "unbounded"


@pytest.mark.parametrize("limit", [{"maxfev": 5}, {"maxfev": 60}, {"maxiter": 4}, {"maxiter": 13}])
def test_limits_hold_and_the_value_is_the_real_one(limit):
    seen = []
    result = tw.minimize(
        lasso, np.zeros(450), callback=lambda x: seen.append(lasso(x)), options=limit
    )
    assert result.verdict == "budget" and result.fun == pytest.approx(lasso(result.x))
    assert result.nfev <= limit.get("maxfev", 999) and result.nit == limit.get(
        "maxiter", result.nit
    )
    assert len(seen) == result.nit and seen == sorted(seen, reverse=True)


def test_maxfev_holds_wherever_it_runs_out():
    def fun(x):
        return np.sum((x - B[:40]) ** 2 + 9 * np.abs(x))

    for maxfev in range(1, tw.minimize(fun, np.ones(40)).nfev + 1):
        result = tw.minimize(fun, np.ones(40), options={"maxfev": maxfev})
        assert result.nfev <= maxfev and result.fun == pytest.approx(fun(result.x))


@pytest.mark.parametrize("bounds", [(None, None), (None, 0), (0, None)])
def test_one_ridge_among_many_kinks_is_no_minimum(bounds):
    weights = np.where(np.arange(600) == 7, -0.01, 1.0)
    result = tw.minimize(lambda x: x @ x + np.sum(weights * abs(x)), np.zeros(600), bounds=bounds)
    assert result.success and abs(result.x[7]) == pytest.approx(0.005)


def test_kinks_in_the_same_place_are_added_up():
    y = np.resize(B, 600) / 9
    result = tw.minimize(lambda x: np.sum((x - y) ** 2 + 2 * abs(x) - abs(x)), np.zeros(600))
    assert result.success
    np.testing.assert_allclose(result.x, np.sign(y) * np.maximum(np.abs(y) - 0.5, 0), atol=1e-6)


def test_a_gross_outlier_does_not_blunt_the_other_kinks():
    y = np.resize(B, 600) / 9
    far = np.where(np.arange(600) == 0, 1e12, y)
    result = tw.minimize(lambda x: np.sum((x - y) ** 2 + abs(x - far) + abs(x)), np.zeros(600))
    assert result.success and np.abs(result.x - y)[1:].max() < 1e-3


def test_a_tip_at_zero_where_many_kinks_meet_is_no_saddle():
    random = np.random.default_rng(31)
    X, counts = 10 * random.normal(size=(150, 5)), random.poisson(1, 150)
    result = tw.minimize(lambda w: np.abs(X @ w - counts).sum(), np.zeros(5))
    assert result.success and result.fun == pytest.approx(counts.sum())


def test_a_tolerance_does_not_stall_a_wide_lasso():
    target = np.random.default_rng(0).normal(size=500)
    result = tw.minimize(
        lambda x: np.sum((x - target) ** 2) / 2 + np.sum(np.abs(x)), np.ones(500), tol=1e-8
    )
    shrunk = np.sign(target) * np.maximum(np.abs(target) - 1, 0)
    assert result.success and result.x == pytest.approx(shrunk, abs=1e-7)
