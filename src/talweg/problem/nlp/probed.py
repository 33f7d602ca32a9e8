"""A nonlinear program that Python evaluates, for functions that cannot be traced together.

Each function gives its Jacobian as it does elsewhere: exactly, by the user's `jac` or by
differences. The Hessian comes from differences of gradients. Both patterns are found by probing.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import coo_array, csr_array, vstack

from talweg.native.kernel import Floats
from talweg.problem.blackbox import stencils
from talweg.problem.constraints.blocks import Constraints
from talweg.problem.evaluator import Derivatives, Evaluator
from talweg.problem.nlp.program import JACOBIAN, VALUES, NonlinearProgram, Pattern, PatternGrew
from talweg.problem.sparse.derivatives import sparse_jacobian
from talweg.problem.sparse.patterns import SparseMeasure, Times, find_pattern

MAX_DENSE = 1000
"""The most variables for which a derivative without a sparse pattern is measured whole."""
_FEW = 20  # So few variables take fewer products than the search for a pattern does.


class _TooDense(Exception):
    """A derivative is too large to measure whole, and has no sparse pattern."""


def probed_program(
    evaluator: Evaluator, constraints: Constraints, bounds: Floats, near: Floats, sizes: Floats
) -> "ProbedProgram | None":
    """Return the program, unless its derivatives are large and dense."""
    try:
        return ProbedProgram(evaluator, constraints, bounds, near, sizes)
    except _TooDense:
        return None


class ProbedProgram(NonlinearProgram):
    """`near` is a point at which nothing vanishes by chance, and `sizes` are typical magnitudes."""

    def __init__(
        self,
        evaluator: Evaluator,
        constraints: Constraints,
        bounds: Floats,
        near: Floats,
        sizes: Floats,
    ) -> None:
        super().__init__(len(near), bounds, constraints.limits)
        self.evaluator, self.constraints, self._sizes = evaluator, constraints, sizes
        if constraints.are_differenced or evaluator.derivatives is Derivatives.DIFFERENCES:
            self.accuracy = 10 * stencils.FORWARD
        self._jacobians = [self._jacobian_of(block.source, near) for block in constraints.blocks]
        weights = 1 + np.random.default_rng(0).random(constraints.size + 1)
        self._is_curved = True
        probe = sizes * np.cos(np.arange(self.n))
        self._is_curved = bool(self._constraint_curvature(near, weights, probe).any())
        is_probed = (
            self.n > _FEW and not self.accuracy
        )  # Differences of differences are never zero.
        pattern = find_pattern(self._product(near, weights), self.n, sizes) if is_probed else None
        self._measure = None if pattern is None else SparseMeasure(pattern, sizes)
        if pattern is None and self.n > MAX_DENSE:
            raise _TooDense
        self._keys = [np.arange(self.n), np.empty(0, int)]
        self._widen(0, self._jacobian(near))
        self._widen(1, self._hessian(near, weights))

    def _jacobian_of(self, source: Any, near: Floats) -> Callable[[Floats], Any]:
        is_small = type(source) is Evaluator and min(self.n, source.size) <= _FEW
        if not is_small and (jacobian := sparse_jacobian(source, near, self._sizes)) is not None:
            return jacobian
        if self.n > MAX_DENSE and (
            source.size > _FEW or source.derivatives is Derivatives.DIFFERENCES
        ):
            raise _TooDense
        return lambda x: csr_array(source.jacobian(x))

    def _constraint_curvature(self, x: Floats, weights: Floats, v: Floats) -> Floats:
        if not self._is_curved:
            return np.zeros(self.n)
        gradient = partial(self.constraints.weighted_gradient, weights=weights[1:])
        steps = (math.sqrt(self.accuracy) or stencils.CENTRAL) * self._sizes
        return stencils.derivative_along(gradient, x, v, steps, self.evaluator.function.box)

    def _product(self, x: Floats, weights: Floats) -> Times:
        own, theirs = self.evaluator.hessian_times, self._constraint_curvature
        return lambda v: weights[0] * own(x, v) + theirs(x, weights, v)

    def _jacobian(self, x: Floats) -> Any:
        gradient = csr_array(self.evaluator.gradient(x)[None])
        return vstack([gradient, *(part(x) for part in self._jacobians)], format="coo")

    def _hessian(self, x: Floats, weights: Floats) -> Any:
        if self._measure is not None:
            H = self._measure(times := self._product(x, weights), times)
        else:
            H = weights[0] * self.evaluator.hessian(x)
            H += [self._constraint_curvature(x, weights, unit) for unit in np.eye(self.n)]
        H = coo_array((H + H.T) / 2)
        is_lower = H.row >= H.col
        return coo_array((H.data[is_lower], (H.row[is_lower], H.col[is_lower])), H.shape)

    def _key_of(self, matrix: Any) -> Any:
        return matrix.row.astype(int) * self.n + matrix.col

    def _widen(self, order: int, matrix: Any) -> None:
        self.shared = {}
        self._keys[order] = np.union1d(self._keys[order], self._key_of(matrix))
        self.jacobian_pattern, self.hessian_pattern = (
            Pattern(*divmod(k, self.n)) for k in self._keys
        )

    def __call__(self, request: int, x: memoryview, v: memoryview, out: memoryview) -> float:
        """Serve a kernel."""
        point, entries = np.frombuffer(x)[: self.n].copy(), np.frombuffer(out)
        if request == VALUES:
            entries[0], entries[1:] = self.evaluator.value(point), self.constraints.values(point)
            return 0.0
        order = int(request != JACOBIAN)
        matrix = self._hessian(point, np.frombuffer(v)) if order else self._jacobian(point)
        keys, known = self._key_of(matrix), np.append(self._keys[order], -1)
        places = np.searchsorted(known[:-1], keys)
        if (known[places] != keys).any():
            self._widen(order, matrix)
            raise PatternGrew
        entries[:] = np.bincount(places, matrix.data, len(entries))
        return 0.0
