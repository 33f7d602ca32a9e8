"""The multifrontal LDL' factorisation, against dense eigenvalues and residuals."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from talweg.methods.ldl.analysis import analyse
from talweg.methods.ldl.multifrontal import Factorisation, factorise, solve


def factorised(A):
    lower = sparse.tril(A).tocoo()
    factors = Factorisation(analyse(A.shape[0], lower.row.astype(int), lower.col.astype(int)))
    factorise(factors.address, lower.data)
    return factors


def check(A):
    factors, b = factorised(A), np.cos(np.arange(A.shape[0]))
    assert factors.pivoting.negatives == np.count_nonzero(np.linalg.eigvalsh(A.toarray()) < 0)
    assert solve(factors.address, b, x := np.empty_like(b)) and not factors.pivoting.zeros
    assert np.abs(A @ x - b).max() <= 1e-9 * (1 + np.abs(x).max())


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(2, 150), st.floats(0, 1), st.integers(0, 999))
def test_kkt_matrices_with_zero_diagonals_have_the_right_inertia(n, share, seed):
    m, random = max(1, int(share * n)), np.random.default_rng(seed)
    J = sparse.random_array((m, n), density=min(1, 3 / n), rng=random) + sparse.eye_array(m, n)
    H = sparse.random_array((n, n), density=min(1, 2 / n), rng=random)
    H = H + H.T + sparse.diags_array(random.normal(size=n) * (np.arange(n) >= m))
    check(sparse.block_array([[H, J.T], [J, None]]).tocsr())


def test_a_wide_front_without_any_diagonal():
    A = np.triu(np.random.default_rng(0).normal(size=(300, 300)), 1)
    check(sparse.csr_array(A + A.T))


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_a_repeated_row_shows_as_a_zero_pivot_in_other_units(unit):
    J = sparse.csr_array([[1.0, 2, 0], [0, 1, 1], [1, 2, 0]]) * unit
    pivoting = factorised(sparse.block_array([[sparse.eye_array(3), J.T], [J, None]])).pivoting
    assert (pivoting.negatives, pivoting.zeros) == (2, 1)
