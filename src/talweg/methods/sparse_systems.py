"""Factorises the sparse matrices H + J'WJ + D of Newton's steps, where W and D are diagonal."""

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

_MOST_ENTRIES, _MOST_OPERATIONS = 3e7, 3e9  # Of a band, and of its factorisation.
_MOST_CROWDED = 64


class SparseSystems:
    """A plan for the matrices in which J and H, both in CSR form, have one pattern.

    The variables are ordered so that the entries lie in a band, for Cholesky's method. If a few
    rows or variables reach far more than the others do, SuperLU works around them.
    """

    cost = math.inf
    """Roughly the operations of a factorisation, or infinity if it is out of reach."""

    def __init__(self, J: Any, H: Any = None) -> None:
        self._patterns, n = _patterns_of(J, H), J.shape[1]
        lengths = np.diff(J.indptr)
        self._is_long = _are_crowded(lengths)
        if np.sum(lengths[~self._is_long] ** 2.0) > _MOST_ENTRIES:
            return
        short = _ones_like(J[~self._is_long] if self._is_long.any() else J)
        links = short.T.tocsr() @ short
        if H is not None:
            links = links + _ones_like(H) + _ones_like(H).T
        if (is_hub := _are_crowded(np.diff(links.indptr))).any():
            links = links[~is_hub][:, ~is_hub]
        self._order = reverse_cuthill_mckee(links, symmetric_mode=True).astype(int)
        self._places = places = np.argsort(self._order)
        distances = np.repeat(places, np.diff(links.indptr)) - places[links.indices]
        self._width = width = int(distances.max(initial=0)) + 1
        fits = n * width <= _MOST_ENTRIES and n * width**2 <= _MOST_OPERATIONS
        self._is_band = fits and not (is_hub.any() or self._is_long.any())
        if fits:
            self.cost = n * (width**2 + (0 if self._is_band else 1000))
        elif width**2 <= 9 * n:  # As on a plane mesh, whose factors are far sparser than its band.
            self.cost = 100 * n**1.5

    def suits(self, J: Any, H: Any = None) -> bool:
        """Whether these matrices have the patterns that were planned for."""
        return all(map(np.array_equal, self._patterns, _patterns_of(J, H)))

    def factor(self, J: Any, W: Floats, D: Floats, H: Any = None) -> Inverse | None:
        """Return the product with the inverse, or None if the matrix is not positive definite."""
        if self.cost == math.inf:
            return None
        if not self._is_band:
            return self._factor_around(J, W, D, H)
        order, places, band = self._order, self._places, np.zeros((len(D), self._width))
        band[:, 0] = D[order]
        _add_squares(J.indptr, J.indices, J.data, W, places, band)
        if H is not None:
            _add_entries(H.indptr, H.indices, H.data, places, band)
        L, failed = lapack.dpbtrf(band.T, lower=1, overwrite_ab=1)
        if failed or not np.isfinite(L[0]).all():
            return None
        return lambda b: lapack.dpbtrs(L, b[order], lower=1, overwrite_b=1)[0][places]

    def _factor_around(self, J: Any, W: Floats, D: Floats, H: Any) -> Inverse | None:
        """Give each long row an unknown of its own, and so one negative pivot."""
        is_long = self._is_long & (W > 0)
        short, long, count = J[~self._is_long], J[is_long], np.count_nonzero(is_long)
        A = short.T @ (sparse.diags_array(W[~self._is_long]) @ short) + sparse.diags_array(D)
        if H is not None:
            A = A + (H + H.T) / 2
        if count:
            A = sparse.block_array([[A, long.T], [long, sparse.diags_array(-1 / W[is_long])]])
        try:
            factors = splu(A.tocsc(), diag_pivot_thresh=0.0, options={"SymmetricMode": True})
        except RuntimeError:  # It is singular.
            return None
        is_symmetric = np.array_equal(factors.perm_r, factors.perm_c)
        if not is_symmetric or np.count_nonzero(factors.U.diagonal() > 0) != len(D):
            return None
        return lambda b: factors.solve(np.concatenate([b, np.zeros(count)]))[: len(b)]


def _are_crowded(counts: Integers) -> Any:
    """Return which counts are far above the others, or none if more than a few are."""
    is_crowded = counts > max(64, 10 * np.median(counts))
    return is_crowded & (np.count_nonzero(is_crowded) <= _MOST_CROWDED)


def _patterns_of(*matrices: Any) -> list[Integers]:
    return [part.copy() for A in matrices if A is not None for part in (A.indptr, A.indices)]


def _ones_like(A: Any) -> Any:
    return sparse.csr_array((np.ones(len(A.data), bool), A.indices, A.indptr), A.shape)


@kernel
def _add_squares(
    starts: Integers, columns: Integers, J: Floats, W: Floats, places: Integers, band: Floats
) -> None:
    """Add J'WJ to a band, whose row j holds column j from the diagonal down."""
    for row in range(len(W)):
        for a in range(starts[row], starts[row + 1]):
            j, weighted = places[columns[a]], W[row] * J[a]
            for b in range(starts[row], starts[row + 1]):
                distance = places[columns[b]] - j
                if distance >= 0:
                    band[j, distance] += weighted * J[b]


@kernel
def _add_entries(
    starts: Integers, columns: Integers, H: Floats, places: Integers, band: Floats
) -> None:
    """Add the mean of H and its transpose to a band."""
    for row in range(len(places)):
        for a in range(starts[row], starts[row + 1]):
            i, j = places[row], places[columns[a]]
            band[min(i, j), abs(i - j)] += H[a] if i == j else H[a] / 2
