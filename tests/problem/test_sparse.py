"""Sparse derivatives, from the graph and by probing, against dense ones."""

import numpy as np
import pytest
from scipy import sparse

import talweg as tw
from talweg.methods.least_squares.sparse_systems import SparseSystems
from talweg.problem.constraints.blocks import Constraints
from talweg.problem.evaluator import Evaluator
from talweg.problem.nlp.traced import trace_together, traced_programs
from talweg.problem.sparse.patterns import find_pattern
from talweg.solve.inputs import read_function

N = 600
RANDOM = np.random.default_rng(0)
BAND = np.triu(np.tril(RANDOM.normal(size=(12, 12)), 1), -1)
INDICES, SQUARE = RANDOM.integers(0, 12, 20), RANDOM.normal(size=(6, 6))


def scattered(shape, has_long_row):
    A = sparse.random_array(shape, density=3 / shape[1], rng=0).tolil()
    if has_long_row:
        A[7] = np.arange(1, shape[1] + 1)
    return A.tocsr()


@pytest.mark.parametrize("has_long_row", [False, True])
@pytest.mark.parametrize("shape", [(900, 700), (40, 5), (10, 2000)])
def test_products_reveal_a_sparse_matrix(shape, has_long_row):
    A, sizes = scattered(shape, has_long_row), np.linspace(1, 9, shape[1])
    pattern = find_pattern(lambda v: A @ v, shape[0], sizes)
    found = pattern.measure(lambda v: A @ v, sizes, lambda v: v @ A)
    np.testing.assert_allclose(found.toarray(), A.toarray(), rtol=1e-14)


def test_a_dense_matrix_has_no_pattern():
    assert find_pattern(lambda v: np.full(N, v.sum()), N, np.ones(N)) is None


@pytest.mark.parametrize("has_long_row", [False, True])
def test_sparse_normal_equations_are_solved(has_long_row):
    J, b = scattered((200, 300), has_long_row), np.cos(np.arange(300))
    x = SparseSystems(J).factor(J, np.full(300, 0.01))(b)
    np.testing.assert_allclose(J.T @ (J @ x) + 0.01 * x, b, atol=1e-6)


def in_a_loop(x):
    rows = []
    for k in range(300):
        rows.append(np.sin(x[k % 12] * x[(k + 1) % 12]) - k * x[3])
    return np.array(rows)


ROWS = {
    "slices and a dense column": (lambda x: np.diff(x[:-1] ** 2) * x[-1], 30),
    "a total": (lambda x: np.append(np.exp(x), np.sum(x * x)), 24),
    "a band that is stored whole": (lambda x: BAND @ np.tanh(x), 34),
    "a sparse matrix": (lambda x: sparse.csr_array(BAND) @ x**3, 34),
    "indices": (lambda x: x[INDICES] * x[INDICES[::-1]] ** 2, 40),
    "counts": (lambda x: np.bincount(INDICES[:12], x**2, 12), 12),
    "a running product": (np.cumprod, 78),
    "matrices": (lambda x: (np.tile(x, 3).reshape(6, 6) @ SQUARE @ np.diag(x[:6])).ravel(), 432),
    "a branch not taken": (lambda x: np.where(x[1:] * x[:-1] > 9, x[1:] ** 2, x[:-1] ** 3), 22),
    "a loop": (in_a_loop, 900),
}


@pytest.mark.parametrize("name", ROWS)
def test_the_graph_gives_the_pattern_and_the_entries(name):
    (rows, most), x = ROWS[name], 0.5 + np.random.default_rng(1).random(12)
    given = {"type": "eq", "fun": rows}
    function, _ = read_function(lambda x: x[0] ** 3, x, (), 1.0, None, None, None, None, given)
    objective, constraints = Evaluator(function, x, True), Constraints(given, function, x, True)
    path, bounds = trace_together(objective, constraints, x), np.outer([-np.inf, np.inf], x)
    nlp = next(traced_programs(path, objective, bounds, constraints.limits, x))
    J = sparse.coo_array((nlp.jacobian(x), nlp.jacobian_pattern), (constraints.size + 1, 12))
    assert J.nnz <= most + 1
    np.testing.assert_allclose(J.toarray()[1:], constraints.jacobian(x), rtol=1e-12, atol=1e-13)
    weights = np.cos(np.arange(constraints.size + 1))
    H = sparse.coo_array((nlp.hessian(x, weights), nlp.hessian_pattern), (12, 12)).toarray()
    dense = tw.Problem(lambda x: x[0] ** 3 + weights[1:] @ rows(x), x).hessian(x)
    np.testing.assert_allclose(H, np.tril(dense), rtol=1e-10, atol=1e-11)
