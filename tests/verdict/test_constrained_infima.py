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


def among_many(fun, rows, kind, start):
    """Solve for two variables beside enough others for the interior-point method to be chosen."""
    floors = np.linspace(0, 2, 38)
    constraints = [
        {"type": kind, "fun": lambda v: np.hstack([rows(*v[:2])])},
        {"type": "ineq", "fun": lambda v: v[2:] - floors},
    ]
    return tw.minimize(
        lambda v: fun(*v[:2]) + np.sum((v[2:] - 1) ** 2),
        np.append(start, np.full(38, 2.0)),
        constraints=constraints,
    )


@pytest.mark.parametrize(
    "formula, constraints",
    [
        ("1/x + 1/y", ["x = 2y", "x >= 0.1"]),
        ("y - x", ["y^2 - x^2 = 1", "y >= 0"]),
        ("x^2 + (x*y - 1)^2", ["y >= 0"]),
        ("sqrt(x^2 + y^2) - x", ["y >= 1"]),
    ],
)
def test_the_tolerances_of_the_interior_point_method_do_not_pass_an_asymptote(formula, constraints):
    for result in solve_from_each_start(formula, constraints, False, "interior-point"):
        assert result.verdict == "plateau" and "levels off" in result.message


@pytest.mark.parametrize("start", STARTS)
def test_an_asymptote_among_many_variables(start):
    result = among_many(lambda x, y: 1 / x + 1 / y, lambda x, y: x - 2 * y, "eq", start)
    assert result.verdict == "plateau"


@pytest.mark.parametrize(
    "fun, rows",
    [
        (lambda x, y: (x - y) ** 2, lambda x, y: x + y - 4000),
        (lambda x, y: (x * y - 1) ** 2, lambda x, y: y - 300),
        (lambda x, y: (x / 1e4 - 1) ** 4 + y * y, lambda x, y: [y - 1, x]),
        (lambda x, y: 1 / x + 1e-8 * x + y, lambda x, y: [x - 0.1, y - 1]),
    ],
)
def test_a_distant_minimum_among_many_variables(fun, rows):
    result = among_many(fun, rows, "ineq", STARTS[0])
    assert result.success and result.method == "interior-point"


@pytest.mark.parametrize("slope", [1e-9, 1e-12])
def test_a_slope_below_the_tolerance_is_no_minimum(slope):
    results = solve_from_each_start(f"{slope}*x + y^2", "y >= 1", False, "interior-point")
    results.append(among_many(lambda x, y: slope * x + y * y, lambda x, y: y - 1, "ineq", (1, 1)))
    assert {result.verdict for result in results} == {"unbounded"}


@each_method
def test_a_huge_factor_does_not_hide_a_violation(method):
    for result in solve_from_each_start("x + 0*y", ["x*y >= 1", "y >= 0"], False, method):
        assert result.verdict not in ("unbounded", "minimum") and result.fun > -1e-6


def test_a_point_that_is_named_as_lower_is_lower():
    point = {"x": 6721.07, "y": np.hypot(1, 6721.07)}
    result = tw.diagnose("y - x", point, constraints="y^2 - x^2 >= 1")
    assert not result.success
    lower = result.finding.inner.lower
    assert lower is None or lower.x[1] - lower.x[0] < result.fun


@pytest.mark.parametrize("tail", ["log(1 + exp(x)) - x", "sqrt(x^2 + 1) - x"])
@pytest.mark.parametrize("start", range(8))
def test_the_rounding_of_terms_that_cancel_is_no_staircase(tail, start):
    assert tw.minimize(f"{tail} + (y - 1)^2", {"x": start, "y": 3}).verdict == "plateau"


def test_a_pole_that_is_hit_exactly_does_not_level_off():
    def fun(x):
        return 0.01 * np.log(abs(x[0] - 0.3)) + (x[0] - 0.3) ** 2 + x[1] ** 2

    with np.errstate(divide="ignore"):
        assert tw.minimize(fun, [0.2, 0.9], method="interior-point").verdict == "unbounded"
