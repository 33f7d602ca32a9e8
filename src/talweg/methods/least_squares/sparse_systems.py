"""Factorisation of the sparse normal matrices J'J + D, where D is diagonal."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import splu

from talweg.native.kernel import Floats, Integers, kernel

Inverse: TypeAlias = Callable[[Floats], Floats]

_MAX_ENTRIES, _MAX_OPERATIONS = 3e7, 3e9  # Of a band, and of its factorisation.
_MAX_DENSE = 64
"""The most rows or columns that are set apart as dense, since each adds O(n) to the factors."""


class SparseSystems:
    """The symbolic analysis for one sparsity pattern of J, in CSR form.

    The reverse Cuthill-McKee ordering gives a band, for a banded Cholesky factorisation. With a few
    dense rows or columns, or too wide a band, SuperLU factorises the matrix instead.
    """

    cost = math.inf
    """Roughly the operations of a factorisation, or infinity if it is too expensive."""

    def __init__(self, J: Any) -> None:
        self._patterns, n = _pattern_of(J), J.shape[1]
        lengths = np.diff(J.indptr)
        self._is_dense_row = _are_dense(lengths)
        if np.sum(lengths[~self._is_dense_row] ** 2.0) > _MAX_ENTRIES:
            return
        others = _ones_like(J[~self._is_dense_row] if self._is_dense_row.any() else J)
        adjacency = others.T.tocsr() @ others
        if (is_dense_column := _are_dense(np.diff(adjacency.indptr))).any():
            adjacency = adjacency[~is_dense_column][:, ~is_dense_column]
        self._order = reverse_cuthill_mckee(adjacency, symmetric_mode=True).astype(int)
        self._positions = positions = np.argsort(self._order)
        distances = np.repeat(positions, np.diff(adjacency.indptr)) - positions[adjacency.indices]
        self._width = width = int(distances.max(initial=0)) + 1
        fits = n * width <= _MAX_ENTRIES and n * width**2 <= _MAX_OPERATIONS
        self._is_band = fits and not (is_dense_column.any() or self._is_dense_row.any())
        if fits:
            self.cost = n * (width**2 + (0 if self._is_band else 1000))
        elif width**2 <= 9 * n:  # As for a 2-D mesh, whose factors are far sparser than its band.
            self.cost = 100 * n**1.5

    def suits(self, J: Any) -> bool:
        """Whether this matrix has the sparsity pattern that was analysed."""
        return all(map(np.array_equal, self._patterns, _pattern_of(J)))

    def factor(self, J: Any, D: Floats) -> Inverse | None:
        """Return the product with the inverse, or None if the matrix is not positive definite."""
        if self.cost == math.inf:
            return None
        if not self._is_band:
            return self._factor_augmented(J, D)
        order, positions, band = self._order, self._positions, np.zeros((len(D), self._width))
        band[:, 0] = D[order]
        _add_squares(J.indptr, J.indices, J.data, positions, band)
        L, failed = lapack.dpbtrf(band.T, lower=1, overwrite_ab=1)
        if failed or not np.isfinite(L[0]).all():
            return None
        return lambda b: lapack.dpbtrs(L, b[order], lower=1, overwrite_b=1)[0][positions]

    def _factor_augmented(self, J: Any, D: Floats) -> Inverse | None:
        """Factorise the augmented system, in which each dense row of J has its own unknown.

        J'J + D is positive definite if the inertia shows just one negative pivot for each.
        """
        is_dense = self._is_dense_row
        others, dense, count = J[~self._is_dense_row], J[is_dense], np.count_nonzero(is_dense)
        A = others.T @ others + sparse.diags_array(D)
        if count:
            A = sparse.block_array([[A, dense.T], [dense, -sparse.eye_array(count)]])
        try:
            factors = splu(A.tocsc(), diag_pivot_thresh=0.0, options={"SymmetricMode": True})
        except RuntimeError:  # It is singular.
            return None
        is_symmetric = np.array_equal(factors.perm_r, factors.perm_c)
        if not is_symmetric or np.count_nonzero(factors.U.diagonal() > 0) != len(D):
            return None
        return lambda b: factors.solve(np.concatenate([b, np.zeros(count)]))[: len(b)]


def _are_dense(counts: Integers) -> Any:
    """Return which counts of nonzeros are far above the median, or none if many are."""
    is_dense = counts > max(64, 10 * np.median(counts))
    return is_dense & (np.count_nonzero(is_dense) <= _MAX_DENSE)


def _pattern_of(J: Any) -> list[Integers]:
    return [J.indptr.copy(), J.indices.copy()]


def _ones_like(A: Any) -> Any:
    return sparse.csr_array((np.ones(len(A.data), bool), A.indices, A.indptr), A.shape)


@kernel
def _add_squares(
    starts: Integers, columns: Integers, J: Floats, positions: Integers, band: Floats
) -> None:
    """Add J'J to a band, whose row j holds column j from the diagonal down."""
    for row in range(len(starts) - 1):
        for a in range(starts[row], starts[row + 1]):
            j = positions[columns[a]]
            for b in range(starts[row], starts[row + 1]):
                distance = positions[columns[b]] - j
                if distance >= 0:
                    band[j, distance] += J[a] * J[b]
