"""The damped normal equations of a sparse Jacobian: factorised or iterated, whichever is faster."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from talweg.methods.sparse_systems import SparseSystems
from talweg.native.kernel import Floats

FORCING = 0.01
"""The share of the gradient that an iterated step may leave unexplained."""
_FEWEST_ITERATIONS, _MOST_ITERATIONS = 20, 5000


class NormalEquations:
    """(J'J + damping * D) p = -g, where D is the diagonal of J'J. J may be a linear operator.

    `look` is called on each iteration, and may raise.
    """

    diagonal: Floats
    _systems: SparseSystems | None = None
    _toils = False  # Whether iterating has proved dearer than a factorisation.

    def __init__(self, look: Callable[[], None]) -> None:
        self._look = look

    def take(self, J: Any) -> None:
        """Make J the Jacobian of the steps that follow."""
        if not sparse.issparse(J):
            moved = J @ np.random.default_rng(0).standard_normal(J.shape[1])
            self.J, self._systems = J, None
            self.diagonal = np.full(J.shape[1], np.sum(moved * moved) / J.shape[1])
            return
        self.J = J = sparse.csr_array(J, dtype=float)
        self.diagonal = np.bincount(J.indices, J.data * J.data, J.shape[1]).astype(
            float, copy=False
        )
        if self._systems is None or not self._systems.suits(J):
            self._systems = SparseSystems(J)

    def step(self, g: Floats, damping: float, is_free: Any) -> Floats:
        """Return p, which is zero where a variable is not free, or NaN if rounding hides it."""
        is_free, systems = is_free & (self.diagonal > 0), self._systems
        # So many iterations take as long as one factorisation.
        worth = math.inf if systems is None else systems.cost / (50 * (self.J.nnz + len(g)))
        if worth == math.inf or (worth >= _FEWEST_ITERATIONS and not self._toils):
            p, self._toils = self._iterate(g, damping, is_free, min(worth, _MOST_ITERATIONS))
            if worth == math.inf or not self._toils:
                return p
        assert systems is not None
        stiffness = np.where(is_free, damping * self.diagonal, 1e300)
        inverse = systems.factor(self.J, np.ones(self.J.shape[0]), stiffness)
        return np.where(is_free, math.nan if inverse is None else inverse(-g), 0.0)

    def _iterate(self, g: Floats, damping: float, is_free: Any, most: float) -> tuple[Floats, bool]:
        """Return p by conjugate gradients, and whether the `most` iterations were too few."""
        J, transposed, n = self.J, self.J.T, len(g)
        units = np.where(is_free, self.diagonal, np.inf) ** -0.5

        def times(v: Floats) -> Floats:
            self._look()
            return units * (transposed @ (J @ (units * v))) + damping * v

        system = LinearOperator((n, n), times, dtype=float)
        p, unfinished = cg(system, -units * g, rtol=FORCING, maxiter=int(min(2 * n, most)))
        return units * p, bool(unfinished)
