"""The tiled product of matrices, against NumPy's."""

import numpy as np
import pytest

from talweg.problem.function import Function
from talweg.problem.objective import Request
from talweg.problem.parameters import read_start
from talweg.problem.traced.path import Path

SHAPES = [(6, 6, 6), (7, 129, 71), (32, 64, 64), (13, 300, 130), (9, 17, 33), (101, 257, 64)]


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-13), (np.float32, 1e-5)])
@pytest.mark.parametrize(("m", "k", "n"), SHAPES)
def test_a_product_and_the_transposed_ones_of_its_gradient(m, k, n, dtype, tolerance):
    random = np.random.default_rng(m)
    A, B, weights = random.random((m, k + 3)), random.random((k, n + 1)), random.random((m, n))
    layout, x = read_start((A, B))
    x, g = x.astype(dtype), np.empty(len(x), dtype)
    function = Function(
        lambda p: np.sum(p[0][:, 3:] @ p[1][:, :n] * weights), layout, single=dtype == np.float32
    )
    value = Path(function, x).binding(Request.GRADIENT)(x, x, g)
    assert value == pytest.approx(function.fun((A, B)), rel=tolerance)
    by_A, by_B = layout.build(g)
    np.testing.assert_allclose(by_A, np.pad(weights @ B[:, :n].T, [(0, 0), (3, 0)]), tolerance)
    np.testing.assert_allclose(by_B, np.pad(A[:, 3:].T @ weights, [(0, 0), (0, 1)]), tolerance)
