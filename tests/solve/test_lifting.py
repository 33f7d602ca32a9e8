"""Kinks that the interior-point method lifts, against linear programs and closed forms."""

import numpy as np
import pytest
from scipy import optimize

import talweg as tw

RANDOM = np.random.default_rng(0)
A, B = RANDOM.normal(size=(80, 6)), RANDOM.normal(size=80)
BUDGET = {"type": "eq", "fun": lambda x: x.sum() - 1}
ONES, EYE = np.ones((80, 1)), np.eye(80)


def linear_program(costs, rows, limits, free):
    """Return the least cost of further variables, beside six that sum to 1."""
    bounds = [(None, None)] * (6 + free) + [(0, None)] * (len(costs) - free)
    budget = [np.r_[np.ones(6), np.zeros(len(costs))]]
    return optimize.linprog(np.r_[np.zeros(6), costs], rows, limits, budget, [1], bounds).fun


def pinball(tilt):
    rows = np.block([[tilt * A, -EYE], [(tilt - 1) * A, -EYE]])
    return linear_program(np.ones(80), rows, np.r_[tilt * B, (tilt - 1) * B], 0)


MINIMAX = linear_program([1.0], np.block([[A, -ONES], [-A, -ONES]]), np.r_[B, -B], 1)
TAIL = linear_program(np.r_[1, np.full(80, 1 / 8)], np.block([A, -ONES, -EYE]), B, 1)
OF_RESIDUALS = {
    "abs": (lambda r: np.abs(r).sum() / 2, pinball(0.5)),
    "where": (lambda r: np.where(r > 0, 0.2 * r, -0.8 * r).sum(), pinball(0.2)),
    "maximum": (lambda r: np.maximum(0.2 * r, -0.8 * r).sum(), pinball(0.2)),
    "clip": (
        lambda r: 0.2 * np.clip(r, 0, None).sum() - 0.8 * np.minimum(r, 0).sum(),
        pinball(0.2),
    ),
    "max": (lambda r: np.max(np.abs(r)), MINIMAX),
    "norm": (lambda r: np.linalg.norm(r, np.inf), MINIMAX),
    "sorted tail": (lambda r: np.sort(r)[-8:].mean(), TAIL),
    "lower tail": (lambda r: -np.sort(-r)[:8].mean(), TAIL),
    "masked tail": (lambda r: r[r >= np.percentile(r, 90)].mean(), TAIL),
}


@pytest.mark.parametrize("unit", [1e-5, 1, 1e5])
@pytest.mark.parametrize("name", OF_RESIDUALS)
def test_piecewise_linear_fits_match_their_linear_programs(name, unit):
    loss, least = OF_RESIDUALS[name]
    setup = {"method": "interior-point", "constraints": BUDGET}
    result = tw.minimize(lambda x: loss(unit * (A @ x - B)), np.zeros(6), **setup)
    assert result.success and result.method == "interior-point"
    assert result.fun == pytest.approx(unit * least, rel=1e-9)


def test_a_separable_lasso_is_a_soft_threshold_with_exact_zeros():
    result = tw.minimize(lambda x: np.sum((x - B) ** 2 / 2 + np.abs(x)), np.ones(80))
    assert result.success and result.method == "interior-point" and "kink" in result.message
    np.testing.assert_allclose(result.x, B - B.clip(-1, 1), rtol=1e-9, atol=0)


def test_norms_reach_their_apex():
    y, rows = B.reshape(20, 4), {"type": "ineq", "fun": lambda x: 999 - np.sum(x**2)}
    fun = lambda x: np.sum((x - y) ** 2) / 2 + 1.8 * np.linalg.norm(x, axis=1).sum()  # noqa: E731
    result = tw.minimize(fun, np.zeros((20, 4)), constraints=rows)
    shrunk = y * np.maximum(1 - 1.8 / np.linalg.norm(y, axis=1, keepdims=True), 0)
    assert result.success and result.method == "interior-point"
    np.testing.assert_allclose(result.x, shrunk, atol=1e-9)


def battery(price, **setup):
    def charge(q):
        return 0.5 + np.cumsum(np.where(q > 0, 0.9 * q, q / 0.9))

    rows = [{"type": "ineq", "fun": charge}, {"type": "ineq", "fun": lambda q: 1 - charge(q)}]
    result = tw.minimize(
        lambda q: price @ q, 0 * price, bounds=(-0.25, 0.25), constraints=rows, **setup
    )
    assert result.success and result.method == "interior-point"
    assert np.abs(charge(result.x) - 0.5).max() < 0.5 + 1e-9
    running = np.c_[0.9 * np.tri(len(price)), -np.tri(len(price)) / 0.9]
    relaxed = optimize.milp(
        np.r_[price, -price], constraints=(running, -0.5, 0.5), bounds=(0, 0.25)
    )
    return result.fun, relaxed.fun


def test_a_kink_that_is_pushed_both_ways_in_a_running_sum():
    found, least = battery(3 + np.sin(np.arange(80) / 4) + B / 4, method="SLSQP")
    assert found == pytest.approx(least, rel=1e-9)


def test_a_relaxation_that_is_not_exact_is_not_taken_for_the_problem():
    found, relaxed = battery(np.sin(np.arange(80) / 4) + B / 4)  # Wasting energy pays.
    assert relaxed + 1e-3 < found < 0.9 * relaxed


def test_concave_kinks_and_jumps_stay_as_they_are():
    setup = {"method": "interior-point", "bounds": (-1, 2)}
    concave = tw.minimize(lambda x: -np.abs(x).sum(), [0.9, -0.9], **setup)
    assert concave.success and set(concave.x) <= {-1, 2}
    jump = tw.minimize(
        lambda x: np.sum((x + 0.5) ** 2 + np.where(x > 0, 3 + x, 0)), [-0.2], **setup
    )
    assert jump.success and jump.fun == pytest.approx(0, abs=1e-16)


def test_a_kink_that_is_reached_without_a_slope_is_crossed():
    y = np.linspace(-2, 2, 40)
    result = tw.minimize(
        lambda x: np.sum((np.maximum(x, 0) - y) ** 2 + 0.1 * x * x),
        np.full(40, -0.5),
        constraints={"type": "ineq", "fun": lambda x: 9 - x * x},
    )
    assert result.success
    np.testing.assert_allclose(result.x, np.maximum(y, 0) / 1.1, atol=1e-5)
