"""The equations of a system, their linearisation at a point, and the Newton step from there."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from talweg.fitting.large_scale import sparse_linearization
from talweg.methods.least_squares.gauss_newton import MAX_VARIABLES
from talweg.native.kernel import Floats
from talweg.problem.blackbox.calls import dense
from talweg.problem.blackbox.stencils import FORWARD
from talweg.problem.evaluator import Evaluator
from talweg.problem.residuals import SquaresEvaluator, scale_rows

_FORCING = 1e-4
"""The relative residual of an inexact Newton step, which then gains four digits."""
_CYCLES = 30
"""Of LGMRES, with 30 products in each, after which a partial step is taken."""
_PROBES = 3
"""Products with random signs, for the sizes of an operator's rows. One alone may cancel."""


class Equations:
    """Evaluates the residuals under the limits and counts of the solve that `squares` serves."""

    def __init__(self, squares: SquaresEvaluator, x0: Floats) -> None:
        self.squares, self.x0 = squares, x0
        # A variable that ends at zero has no size of its own. A far start tells nothing of it.
        self._least_sizes = np.where(x0 == 0, 1.0, np.minimum(np.abs(x0), 1.0))

    @cached_property
    def _traced(self) -> Evaluator:
        return Evaluator(self.squares.residuals, self.x0, None)

    @cached_property
    def _sparse(self) -> Callable[[Floats], tuple[Floats, Any]] | None:
        return sparse_linearization(self.squares, self.x0, self.x0)

    def sizes(self, x: Floats) -> Floats:
        return np.maximum(np.abs(x), self._least_sizes)

    def values(self, x: Floats) -> Floats:
        """Return the residuals, or NaN if the function refuses a point that we have chosen."""
        with self.squares.probing():
            if not self.squares.objective.traced:
                return self.squares.blackbox.values(x)
            self.squares.value(x)  # This counts the evaluation, and applies the limits.
            with self._traced.probing():
                return self._traced.values(x)

    def jacobian(self, x: Floats, r: Floats) -> Any:
        """Return a matrix, or for a large square system a sparse one or an operator."""
        is_traced, n = self.squares.objective.traced, len(x)
        if n > MAX_VARIABLES and not self.squares.function.gives_gradient:
            if is_traced and self._sparse:
                return self._sparse(x)[1]
            if len(r) == n:
                from scipy.sparse.linalg import LinearOperator

                return LinearOperator((n, n), lambda v: self._times(x, r, v.ravel()), dtype=float)
        with (self._traced if is_traced else self.squares).probing():
            J = self._traced.jacobian(x) if is_traced else self.squares.linearize(x)[1]
        return dense(J) if n <= MAX_VARIABLES else J

    def _times(self, x: Floats, r: Floats, v: Floats) -> Floats:
        if not v.any():
            return np.zeros(len(r))
        if self.squares.objective.traced:
            self.squares.value(x)
            return self._traced.jacobian_times(x, np.array(v, float))
        step = FORWARD * np.linalg.norm(self.sizes(x)) / np.linalg.norm(v)
        return (self.values(x + step * v) - r) / step


class Linearization:
    """The residuals r at x. Their Jacobian and the Newton step are computed when they are read."""

    def __init__(self, equations: Equations, x: Floats) -> None:
        self.equations, self.x, self.sizes = equations, x, equations.sizes(x)
        self.r = equations.values(x)
        self.is_finite = bool(np.isfinite(self.r).all())

    @cached_property
    def J(self) -> Any:
        return self.equations.jacobian(self.x, self.r)

    def terms(self, sizes: Floats) -> Floats:
        """Return |J| @ sizes, or zero for an equation with an infinite slope."""
        if hasattr(self.J, "matvec"):
            signs = np.random.default_rng(0).choice([-1.0, 1.0], (_PROBES, len(sizes)))
            terms = np.max([np.abs(self.J @ (v * sizes)) for v in signs], axis=0)
        else:
            terms = abs(self.J) @ sizes
        return np.where(np.isfinite(terms), terms, 0.0)

    @cached_property
    def weights(self) -> Floats:
        """Factors that free the equations of their units."""
        terms = self.terms(self.sizes)
        return np.where(terms > np.finfo(float).tiny, 1 / terms, 1.0)

    def norm(self, r: Floats) -> float:
        return float(np.abs(self.weights * r).max())

    @cached_property
    def step(self) -> Floats:
        """The least-squares solution of J d = -r, in the units of `weights` and `sizes`."""
        J, b = self.J, -self.weights * self.r
        if isinstance(J, np.ndarray):
            A = scale_rows(self.weights, J) * self.sizes
            if not (np.isfinite(A).all() and np.isfinite(b).all()):
                return np.full(len(self.x), np.nan)
            return self.sizes * np.linalg.lstsq(A, b)[0]
        from scipy.sparse import csc_array, linalg

        if J.shape[0] == J.shape[1]:
            if hasattr(J, "matvec"):  # Estimated weights would only spoil its spectrum.
                return linalg.lgmres(J, -self.r, rtol=_FORCING, maxiter=_CYCLES)[0]
            try:
                return linalg.splu(csc_array(scale_rows(self.weights, J))).solve(b)
            except RuntimeError:  # It is singular.
                pass
        return linalg.lsmr(scale_rows(self.weights, J), b, atol=0, btol=_FORCING)[0]

    def is_step_within(self, tolerance: float) -> bool:
        return bool((np.abs(self.step) <= tolerance * self.sizes).all())
