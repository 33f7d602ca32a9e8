"""Searches that head for infinity under constraints, and true minima that resemble them."""

import numpy as np
import pytest

import talweg as tw

STARTS = [(1.0, 1.0), (0.3, 2.0), (7.0, 4.0)]
each_method = pytest.mark.parametrize("method", [None, "interior-point"])


def solve_from_each_start(formula, constraint, is_positive, method):
    bounds = {"x": (0, None), "y": (0, None)} if is_positive else None
    return [
        tw.minimize(formula, {"x": x, "y": y}, constraints=constraint, bounds=bounds, method=method)
        for x, y in STARTS
    ]


@each_method
@pytest.mark.parametrize(
    "formula, constraint, is_positive, infimum",
    [
        ("x + 0*y", "x >= exp(-y)", False, 0.0),
        ("x + 0*y", "x*y = 1", True, 0.0),
        ("1/x + y^2", "x >= y", True, 0.0),
        ("1/x + y", "y >= 2", True, 2.0),
        ("exp(-x) + y^2", "x + y >= 1", False, 0.0),
        ("-atan(x) + y^2", "x + y >= 1", False, -np.pi / 2),
        ("log(1 + exp(-x - y))", "x = 2y", False, 0.0),
    ],
)
def test_an_unattained_infimum_is_a_plateau(formula, constraint, is_positive, infimum, method):
    for result in solve_from_each_start(formula, constraint, is_positive, method):
        assert result.verdict == "plateau" and "levels off" in result.message
        assert result.fun == pytest.approx(infimum, abs=1e-6) and result.violation < 1e-6


@each_method
@pytest.mark.parametrize(
    "formula, constraint, is_positive",
    [
        ("-log(x) + y^2", "x >= y", True),
        ("-x - y", "x*y = 1", True),
        ("-y + 0*x", "y <= log(x)", True),
        ("-y + 0*x", "y^2 <= x", False),
    ],
)
def test_a_descent_without_a_limit_is_unbounded(formula, constraint, is_positive, method):
    results = solve_from_each_start(formula, constraint, is_positive, method)
    assert {result.verdict for result in results} == {"unbounded"}


@each_method
@pytest.mark.parametrize(
    "formula, constraint, least",
    [
        ("x + 0*y", "x >= (y - 50)^4", 0.0),
        ("x + 0*y", "x >= max(0, 9 - y)^2", 0.0),
        ("x^2 + 0*y", "x + y >= 500", 0.0),
        ("x + 1e-9*y", "x >= exp(-y)", 1e-9 * (1 + np.log(1e9))),
    ],
)
def test_a_distant_degenerate_minimum_is_one(formula, constraint, least, method):
    for result in solve_from_each_start(formula, constraint, False, method):
        assert result.success and result.fun == pytest.approx(least, abs=1e-10)
