"""The damped normal equations of a sparse Jacobian: factorised if banded, and else iterated."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import LinearOperator, cg

from talweg.native.kernel import Floats

FORCING = 0.01
"""The share of the gradient that an iterated step may leave unexplained."""
_MOST_ENTRIES, _MOST_OPERATIONS = 3e7, 3e9  # Of a band, and of its factorisation.


class NormalEquations:
    """(J'J + damping * D) p = -g, where D is the diagonal of J'J. J may be a linear operator."""

    _band: Floats | None = None

    def __init__(self, J: Any, look: Callable[[], None]) -> None:
        self.J, self._look = J, look
        if not sparse.issparse(J):
            moved = J @ np.random.default_rng(0).standard_normal(J.shape[1])
            self.diagonal = np.full(J.shape[1], np.sum(moved * moved) / J.shape[1])
            return
        self.J = J = sparse.csr_array(J, dtype=float)
        self.diagonal = np.bincount(J.indices, J.data * J.data, J.shape[1])
        if np.sum(np.diff(J.indptr).astype(float) ** 2) <= _MOST_ENTRIES:
            self._find_band(J.T.tocsr() @ J)

    def _find_band(self, A: Any) -> None:
        n, self._order = A.shape[0], reverse_cuthill_mckee(A, symmetric_mode=True)
        places = np.empty(n, int)
        places[self._order] = np.arange(n)
        rows, columns = np.repeat(places, np.diff(A.indptr)), places[A.indices]
        width = int((rows - columns).max(initial=0)) + 1
        if n * width <= _MOST_ENTRIES and n * width * width <= _MOST_OPERATIONS:
            is_lower, self._band = rows >= columns, np.zeros((width, n))
            self._band[(rows - columns)[is_lower], columns[is_lower]] = A.data[is_lower]

    def step(self, g: Floats, damping: float, is_free: Any) -> Floats:
        """Return p, which is zero where a variable is not free, or NaN if rounding hides it."""
        units = np.where(is_free & (self.diagonal > 0), self.diagonal, np.inf) ** -0.5
        solve = self._iterate if self._band is None else self._factorise
        return units * solve(-units * g, units, damping)

    def _factorise(self, b: Floats, units: Floats, damping: float) -> Floats:
        assert self._band is not None
        units, solution = units[self._order], np.full(len(b), np.nan)
        band = self._band * units
        for distance, diagonal in enumerate(band):
            diagonal[: len(b) - distance] *= units[distance:]
        band[0] = 1 + damping
        with suppress(linalg.LinAlgError):
            factor = linalg.cholesky_banded(band, True, True, False)
            solution[self._order] = linalg.cho_solve_banded(
                (factor, True), b[self._order], True, False
            )
        return solution

    def _iterate(self, b: Floats, units: Floats, damping: float) -> Floats:
        J, transposed = self.J, self.J.T

        def times(v: Floats) -> Floats:
            self._look()
            return units * (transposed @ (J @ (units * v))) + damping * v

        system = LinearOperator((len(b), len(b)), times, dtype=float)
        return cg(system, b, rtol=FORCING, maxiter=min(2 * len(b), 5000))[0]
