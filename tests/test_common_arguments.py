"""An argument means the same in every call, as the manual's page on arguments says."""

import inspect
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize

import talweg as tw

PAGE = (Path(__file__).parents[1] / "docs" / "arguments.md").read_text("utf-8")
T = np.linspace(0, 1, 8)
Y = 3 + 2 * T + 0.01 * np.cos(40 * T)
BEST = np.polyfit(T, Y, 1)[::-1]
START = {"a": 1.0, "b": 1.0}


def line(t, a, b):
    return a + b * t


def residuals(p):
    return line(T, **p) - Y


def squares(p):
    return np.sum(residuals(p) ** 2)


def point(x):
    return np.ravel(list(x.values()))


FITS = {
    "curve_fit": lambda y=Y, options=(), **k: tw.curve_fit(
        line, T, y, [1, 1], **k, **dict(options)
    )[0],
    "fit": lambda y=Y, **k: tw.fit(line, T, y, [1, 1], **k).x,
    "fit_many": lambda y=Y, **k: tw.fit_many(line, T, [y], [1, 1], **k).x[0],
}
FROM_A_START = {
    "minimize": lambda x0=START, **k: point(tw.minimize(squares, x0, **k).x),
    "least_squares": lambda x0=START, **k: point(tw.least_squares(residuals, x0, **k).x),
    "minimize_many": lambda x0=START, **k: point(
        tw.minimize_many(lambda p, _: squares(p), x0, args=(tw.Each([0]),), **k).x
    ),
    "multistart": lambda x0=START, bounds=(-9, 9), **k: point(
        tw.multistart(squares, bounds, starts=2, x0=x0, hops=0, **k).x
    ),
}
SOLVERS = FITS | FROM_A_START


def cells(section):
    """Return the names in each cell of the table under a heading."""
    lines = PAGE.split(f"## {section}")[1].split("\n## ")[0].splitlines()
    rows = [line.split("|")[1:-1] for line in lines if line.startswith("| `")]
    return [[re.findall(r"`(\w+)`", cell) for cell in row] for row in rows]


def test_the_page_lists_the_arguments_of_each_call():
    common = {name for row in cells("What each means") for name in row[0]}
    for calls, listed in cells("Which call takes what"):
        for call in calls:
            assert set(listed) == common & set(inspect.signature(getattr(tw, call)).parameters)


@pytest.mark.parametrize("call", SOLVERS)
@pytest.mark.parametrize(
    "bounds",
    [{"a": (-9, 2.5), "b": (-9, 2.5)}, optimize.Bounds(-9, 2.5), (-9, 2.5)],
    ids=["names", "Bounds", "one pair"],
)
def test_bounds_that_serve_everywhere(call, bounds):
    expected = optimize.lsq_linear(np.c_[T**0, T], Y, (-9, 2.5), "bvls").x
    assert SOLVERS[call](bounds=bounds) == pytest.approx(expected)


@pytest.mark.parametrize("call", [call for call in SOLVERS if call != "multistart"])
def test_none_is_no_bound_and_equal_bounds_fix(call):
    slope = T @ (Y - 2) / (T @ T)
    assert SOLVERS[call](bounds={"a": (2, 2), "b": None}) == pytest.approx([2, slope])


def test_batches_take_the_same_pairs_inside_each():
    bounds = tw.Each([[(None, 2.5), (None, 2.5)], [(None, None), (0, None)]])
    fits = tw.fit_many(line, T, [Y, Y], [1, 1], bounds=bounds)
    batch = tw.minimize_many(lambda p: np.sum((line(T, *p) - Y) ** 2), [1, 1], bounds=bounds)
    assert fits.x == pytest.approx(np.array([[2.5, 2.5], BEST])) == batch.x


@pytest.mark.parametrize("call", FROM_A_START)
def test_any_result_is_a_start(call):
    for result in (tw.least_squares(residuals, START), optimize.OptimizeResult(x=START, success=1)):
        assert FROM_A_START[call](result) == pytest.approx(BEST)


@pytest.mark.parametrize("call", [call for call in SOLVERS if call != "fit_many"])
def test_ways_to_leave_the_derivative_to_talweg(call):
    for jac in (None, False, "2-point"):
        assert SOLVERS[call](jac=jac) == pytest.approx(BEST, rel=1e-5)
    with pytest.raises(ValueError, match="Did you mean '2-point'"):
        SOLVERS[call](jac="2-pint")


@pytest.mark.parametrize("call", SOLVERS)
def test_common_options(call, capsys):
    options = {"MaxIter": 500, "maxfun": 10**6, "maxtime": 600, "progress": False, "eps": 1e-6}
    assert SOLVERS[call](options=options | {"trace": None}) == pytest.approx(BEST)
    assert not capsys.readouterr().out
    SOLVERS[call](options={"disp": True})
    assert capsys.readouterr().out
    with pytest.raises(ValueError, match="Did you mean 'maxiter'"):
        SOLVERS[call](options={"maxitre": 5})


@pytest.mark.parametrize("call", FITS)
def test_nan_policies(call):
    y = np.where(np.arange(8) == 2, np.nan, Y)
    expected = np.polyfit(np.delete(T, 2), np.delete(Y, 2), 1)[::-1]
    assert FITS[call](y, nan_policy="omit") == pytest.approx(expected)
    assert FITS[call](nan_policy="raise") == pytest.approx(BEST)
    with pytest.raises(ValueError, match=r"ydata\[(0, )?2\] is NaN"):
        FITS[call](y, nan_policy="raise")


def test_a_batch_of_unequal_lengths_can_refuse_nan():
    with pytest.raises(ValueError, match=r"xdata\[1\]\[0\] is NaN"):
        tw.fit_many(line, [T, [np.nan, 1, 2]], [Y, Y[:3]], [1, 1], nan_policy="raise")


def batch_loss(w, t, y):
    return np.mean((line(t, *w) - y) ** 2)


SEEDED = {
    "multistart": lambda seed: tw.multistart("x^2", [(-1, 1)], 2, seed).fun,
    "train": lambda seed: tw.train(batch_loss, [0, 0], (T, Y), None, 2, 1, seed, jac="cs").fun,
    "complete_matrix": lambda seed: tw.complete_matrix(np.outer(Y, Y), rank=1, seed=seed).U[0, 0],
    "compare": lambda seed: bool(tw.compare("x^2", [1], "bfgs", starts=1, seed=seed, box=(0, 1))),
}


@pytest.mark.parametrize("call", SEEDED)
def test_seeds(call):
    run = SEEDED[call]
    assert run(np.random.default_rng(1)) == run(np.random.default_rng(1))
    assert np.isfinite(run(None))
    with pytest.raises(ValueError, match="seed must be a whole number"):
        run(-1)


@pytest.mark.parametrize("formula", ["a*x[2] + b*x[0]", "a + b*x[1]"])
def test_a_formula_reads_several_predictors_in_a_batch_too(formula):
    x = np.array([T**0, T, T**2])
    design = x[[2, 0]] if "x[2]" in formula else x[:2]
    expected = np.linalg.lstsq(design.T, Y)[0]
    assert tw.fit(formula, x, Y, [1, 1]).x == pytest.approx(expected)
    for xdata in (x, [x, x]):
        assert tw.fit_many(formula, xdata, [Y, Y], [1, 1]).x[1] == pytest.approx(expected)
    with pytest.raises(ValueError, match="needs a row for each predictor"):
        tw.fit_many(formula, T, [Y, Y], [1, 1])


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    p0=st.sampled_from([[1, 2], {"a": 1, "b": 2}, {"b": 2}, {"c": 1}, [1], [1, np.nan], {}]),
    bounds=st.sampled_from([None, (0, 2.5), ([0, None], 9), {"a": (2, 2)}, {"b": None}, (1, 0)]),
    fixed=st.sampled_from([(), "a", ["b"], {"a": 2.2}, {"b": 7}, {"b": np.inf}]),
    absolute_sigma=st.booleans(),
)
def test_a_batch_of_one_is_a_single_fit(**arguments):
    try:
        single = tw.fit(line, T, Y, sigma=0.1, **arguments)
    except ValueError as error:
        with pytest.raises(ValueError, match=re.escape(str(error))):
            tw.fit_many(line, T, [Y], sigma=0.1, **arguments)
    else:
        batch = tw.fit_many(line, T, [Y], sigma=0.1, **arguments)
        assert type(batch.x) is type(single.x) and batch.dof[0] == single.dof
        assert point(batch.params) == pytest.approx(point(single.params))
        assert batch.covariance[0] == pytest.approx(single.covariance)


RESULTS = {
    "fit": lambda: tw.fit(line, T, Y, [1, 1]),
    "training": lambda: tw.train(batch_loss, [0, 0], (T, Y), "l-bfgs"),
    "minimize": lambda: tw.minimize(batch_loss, [0, 0], (T, Y)),
    "scipy": lambda: optimize.minimize(batch_loss, [0, 0], (T, Y)),
}


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_stands_for_its_x(name):
    result = RESULTS[name]()
    unmoved = tw.minimize(batch_loss, result, (T, Y), options={"maxiter": 0})
    assert unmoved.x == pytest.approx(result.x)
    assert tw.diagnose(batch_loss, result, args=(T, Y)).x == pytest.approx(result.x)
    assert tw.fit(line, T, Y, result).x == pytest.approx(BEST)
    assert tw.curve_fit(line, T, Y, result)[0] == pytest.approx(BEST)
    assert tw.fit_many(line, T, [Y], result).x[0] == pytest.approx(BEST)
    assert tw.train(batch_loss, result, (T, Y), "l-bfgs").x == pytest.approx(BEST)


def test_a_fit_by_name_is_a_start_by_name():
    first = tw.fit(line, T, Y, START)
    assert point(tw.fit(line, T, Y, first).x) == pytest.approx(BEST)
    assert FROM_A_START["minimize"](first) == pytest.approx(BEST)


def test_the_seed_of_a_method_is_drawn_once():
    first, again = (tw.NES(seed=np.random.default_rng(1)) for _ in range(2))
    assert first == again == tw.NES(seed=first.seed)
    assert tw.NES(seed=None) != tw.NES(seed=None)
    with pytest.raises(ValueError, match="seed must be a whole number"):
        tw.NES(seed=-1)


def test_a_seed_among_the_options_is_drawn_for_each_call():
    options = {"seed": np.random.default_rng(1), "maxiter": 2}
    first, second = (tw.minimize("x^2", [1], method="nes", options=options) for _ in range(2))
    assert first.run.method.seed != second.run.method.seed
