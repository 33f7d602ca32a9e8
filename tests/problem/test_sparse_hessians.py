"""A Hessian that is compressed, once several have been asked for, stays what it was."""

import numpy as np
import pytest

import talweg as tw

N = 200
X = 1 + np.sin(np.arange(N))
ORDER = np.random.default_rng(0).permutation(N)


@pytest.mark.parametrize(
    ("fun", "is_compressed"),
    [
        (lambda x: np.sum(np.sin(x[2:] * x[:-2]) + 1e-30 * x[1:-1] * x[2:]), True),
        (lambda x: np.sum(np.maximum(x * np.roll(x, 7) - 1, 0) ** 3), True),  # Zero at first.
        (lambda x: np.sum(x**2) + np.sum(x) ** 4, False),  # Diagonal at first.
        (lambda x: np.sum(np.sin(x * x[ORDER])), False),  # Its data set the pattern.
    ],
)
def test_later_hessians_equal_products_with_unit_vectors(fun, is_compressed):
    problem = tw.Problem(fun, X)
    for _ in range(5):
        problem.hessian(0 * X)
    H = problem.hessian(X)
    assert np.array_equal(H, H.T)
    np.testing.assert_allclose(H, [problem.hessian_times(X, v) for v in np.eye(N)], rtol=1e-13)
    assert bool(problem._first.objective.path.translation.derived["hessian"]) == is_compressed
