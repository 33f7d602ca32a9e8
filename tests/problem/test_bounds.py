"""The forms in which bounds may be given."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import Bounds

import talweg as tw
from talweg.problem.bounds import read_bounds
from talweg.problem.parameters import read_start

INF, ONE = np.inf, np.ones(1)
NAMED = {"rate": 1.0, "weights": np.ones(2)}


@pytest.mark.parametrize(
    ("x0", "bounds", "lower", "upper"),
    [
        ([0, 0], [(0, 1), (None, 2)], [0, -INF], [1, 2]),
        ([0, 0], np.array([[0, 1], [2, 3]]), [0, 2], [1, 3]),
        ([0, 0], zip([0, 2], [1, 3]), [0, 2], [1, 3]),
        ([0, 0, 0], [(0, 1), None, (2, None)], [0, -INF, 2], [1, INF, INF]),
        ([0, 0, 0], (0, None), [0, 0, 0], [INF, INF, INF]),
        ([0, 0, 0], [(0, 1)], [0, 0, 0], [1, 1, 1]),
        ([0, 0, 0], ([0, 1, 2], 5), [0, 1, 2], [5, 5, 5]),
        ([0, 0], Bounds(0, [1, 2]), [0, 0], [1, 2]),
        (np.zeros((2, 2)), Bounds([0, 1], 5), [0, 1, 0, 1], [5, 5, 5, 5]),
        (NAMED, {"weights": (0, None)}, [-INF, 0, 0], [INF, INF, INF]),
        (NAMED, {"rate": (1, 1), "weights": [(0, 1), (2, 3)]}, [1, 0, 2], [1, 1, 3]),
        (NAMED, [(0, 1), (2, 3), (4, 5)], [0, 2, 4], [1, 3, 5]),
        ({"a": {"b": 0, "c": 0}}, {"a": {"c": (0, 1)}}, [-INF, 0], [INF, 1]),
        ((np.ones(2), 1.0), [(0, 1), (2, 3)], [0, 0, 2], [1, 1, 3]),
        ([0, 0], [(0, 1), (ONE * 2, ONE * 3)], [0, 2], [1, 3]),
        ([0, 0], ((ONE * 0, ONE), (ONE * 2, ONE * 3)), [0, 2], [1, 3]),
        ([0, 0], [(None, np.array(1)), (ONE[None] * 2, None)], [-INF, 2], [1, INF]),
        ([0, 0], pd.DataFrame([[0, 1], [2, 3]]), [0, 2], [1, 3]),
        ([0, 0], [(0, 1), None], [0, -INF], [1, INF]),
        ([0, 0], ([0, 1], None), [0, 1], [INF, INF]),
        ([0, 0], [(0, 1), Bounds(2, 3)], [0, 2], [1, 3]),
        (np.zeros((3, 2)), (np.zeros((3, 2)), np.ones((3, 2))), [0] * 6, [1] * 6),
    ],
)
def test_forms(x0, bounds, lower, upper):
    box = read_bounds(bounds, read_start(x0)[0])
    assert (box.lower.tolist(), box.upper.tolist()) == (lower, upper)


def test_bounds_that_bound_nothing_are_dropped():
    assert read_bounds([(None, None), (-INF, INF)], read_start([0, 0])[0]) is None


@pytest.mark.parametrize(
    ("x0", "bounds", "error", "words"),
    [
        ([0, 0], [(0, 1), (3, 2)], ValueError, r"x\[1\].*lower bound is 3"),
        ([0, 0], [(0, 1), (np.nan, 2)], ValueError, r"x\[1\] is NaN"),
        ([0, 0], [(0, 1)] * 3, ValueError, "3 pairs, but there are 2"),
        ([0, 0, 0], [(0, 1), (2, 3)], ValueError, "there are 3 variables"),
        ([0, 0], Bounds([0, 0, 0], 1), ValueError, "there are 2 variables"),
        ([0, 0], [("a", 1), (0, 1)], TypeError, "numbers or None"),
        ([0, 0], {"x": (0, 1)}, TypeError, "no names"),
        ([0, 0], 5, TypeError, "pairs"),
        ([0, 0], ((0, 1), None), ValueError, "may be a .low, high. pair"),
        (NAMED, {"weights": (np.zeros(2), np.ones(2))}, ValueError, "may be a .low, high. pair"),
        (np.zeros((2, 3)), Bounds(np.zeros((3, 2)), 1), ValueError, r"shape \(3, 2\)"),
        (NAMED, {"rat": (0, 1)}, ValueError, "Did you mean 'rate'"),
    ],
)
def test_errors(x0, bounds, error, words):
    with pytest.raises(error, match=words):
        read_bounds(bounds, read_start(x0)[0])


def test_a_formula_gives_its_names_to_a_flat_start():
    result = tw.minimize("(x - 3)^2 + (y - 3)^2", [0, 0], bounds={"y": (None, 1)})
    np.testing.assert_allclose(result.x, [3, 1])


def test_fits_read_lower_then_upper_and_searches_read_pairs():
    t, sides = np.arange(4.0), [(ONE * 0, ONE), (ONE * 2, ONE * 3)]

    def line(t, a, b):
        return a + b * t

    y = line(t, 9, 9)
    assert tw.curve_fit(line, t, y, bounds=sides)[0].tolist() == [2, 3]
    assert tw.fit_many(line, t, [y, y], [1, 1], bounds=sides).x.tolist() == [[2, 3]] * 2
    assert tw.multistart(lambda x: -x.sum(), sides, starts=2).x.tolist() == [1, 3]
    for fit in (tw.fit, tw.fit_many):
        with pytest.raises(ValueError, match="For pairs, write a dict"):
            fit(line, t, y if fit is tw.fit else [y], [1, 1], bounds=[(0, None), (0, None)])
