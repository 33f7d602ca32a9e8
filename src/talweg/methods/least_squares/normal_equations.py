"""The sparse damped normal equations, by factorisation or preconditioned conjugate gradients."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from talweg.methods.least_squares.sparse_systems import SparseSystems
from talweg.native.kernel import Floats

FORCING = 0.01
"""The forcing term: the relative residual at which conjugate gradients stop."""
_MIN_ITERATIONS, _MAX_ITERATIONS = 20, 5000
"""Conjugate gradients are skipped if a factorisation costs less than the first. The second is a
safeguard, after which the matrix is factorised or, if that is too costly, the step truncated."""


class NormalEquations:
    """(J'J + damping * D) p = -g, where D is the diagonal of J'J. J may be a linear operator.

    `poll` is called on each iteration, and may raise.
    """

    diagonal: Floats
    _systems: SparseSystems | None = None
    _cg_is_slow = False  # Whether conjugate gradients have cost more than a factorisation.

    def __init__(self, poll: Callable[[], None]) -> None:
        self._poll = poll

    def set_jacobian(self, J: Any) -> None:
        """Set the Jacobian of the steps that follow. For an operator, D is a random estimate."""
        if not sparse.issparse(J):
            moved = J @ np.random.default_rng(0).standard_normal(J.shape[1])
            self.J, self._systems = J, None
            self.diagonal = np.full(J.shape[1], np.sum(moved * moved) / J.shape[1])
            return
        self.J = J = sparse.csr_array(J, dtype=float)
        squares = np.bincount(J.indices, J.data * J.data, J.shape[1])
        self.diagonal = squares.astype(float, copy=False)
        if self._systems is None or not self._systems.suits(J):
            self._systems = SparseSystems(J)

    def step(self, g: Floats, damping: float, is_free: Any) -> Floats:
        """Return p, which is zero where a variable is not free, or NaN if factorising fails."""
        is_free, systems = is_free & (self.diagonal > 0), self._systems
        # So many iterations take as long as one factorisation.
        break_even = math.inf if systems is None else systems.cost / (50 * (self.J.nnz + len(g)))
        if break_even == math.inf or (break_even >= _MIN_ITERATIONS and not self._cg_is_slow):
            limit = min(break_even, _MAX_ITERATIONS)
            p, self._cg_is_slow = self._solve_by_cg(g, damping, is_free, limit)
            if break_even == math.inf or not self._cg_is_slow:
                return p
        assert systems is not None
        diagonal = np.where(is_free, damping * self.diagonal, 1e300)
        inverse = systems.factor(self.J, diagonal)
        return np.where(is_free, math.nan if inverse is None else inverse(-g), 0.0)

    def _solve_by_cg(
        self, g: Floats, damping: float, is_free: Any, limit: float
    ) -> tuple[Floats, bool]:
        """Return p by Jacobi-preconditioned CG, and whether it reached the iteration `limit`."""
        J, transposed, n = self.J, self.J.T, len(g)
        scaling = np.where(is_free, self.diagonal, np.inf) ** -0.5

        def times(v: Floats) -> Floats:
            self._poll()
            return scaling * (transposed @ (J @ (scaling * v))) + damping * v

        system = LinearOperator((n, n), times, dtype=float)
        p, unfinished = cg(system, -scaling * g, rtol=FORCING, maxiter=int(min(2 * n, limit)))
        return scaling * p, bool(unfinished)
