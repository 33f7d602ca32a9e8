"""Positions that change from batch to batch need no new trace."""

import numpy as np
import pytest

from talweg.problem.function import Function
from talweg.problem.objective import Request
from talweg.problem.parameters import read_start
from talweg.problem.traced.path import Path
from tests.support.tracing import assert_gradient


def one_hot(a, y):
    hot = np.zeros((4, 5))
    hot[np.arange(4), y] = 1
    return hot * a[0]


def overwritten(a, y):
    b = a[1].copy()
    b[np.arange(4), y] -= a[2, :, 0] ** 2
    return b


PICKS = [
    lambda a, y: a[0][np.arange(4), y],
    lambda a, y: a[0][range(4), y],
    lambda a, y: a[:, :, y],
    lambda a, y: a[..., y],
    lambda a, y: a[y % 3, :],
    lambda a, y: a[y % 3, :, y],
    lambda a, y: a[1, 1:, y],
    lambda a, y: a[:, None, [0, 1, 3, 3], y],
    lambda a, y: a[::-1, y[:, None] % 4, y, None],
    lambda a, y: np.take_along_axis(a[0], y[:, None], axis=1),
    lambda a, y: np.take_along_axis(a, y, None),
    one_hot,
    overwritten,
]


@pytest.mark.parametrize("pick", PICKS)
def test_one_trace_serves_other_positions(pick):
    def loss(a, y):
        picked = np.ravel(pick(a, y))
        return np.sin(picked) @ np.arange(1.0, len(picked) + 1)

    layout, x = read_start(np.random.default_rng(0).normal(size=(3, 4, 5)))
    y, g = np.array([0, 1, 2, 3]), np.empty_like(x)
    program = Path(Function(loss, layout, (y,), varying=(0,)), x).binding(Request.GRADIENT)
    y[:] = 4, -1, 2, 2
    assert program(x, x, g) == pytest.approx(loss(layout.build(x), y), rel=1e-12)
    assert_gradient(g, lambda x: loss(layout.build(x), y), x)


def test_a_position_out_of_range_fails_a_guard():
    layout, x = read_start(np.ones((2, 3)))
    y = np.array([0, 1])
    path = Path(Function(lambda a, y: a[[0, 1], y].sum(), layout, (y,), varying=(0,)), x)
    y[0] = 3
    assert path.compiled(x) is None
