"""The reduced problem of a global fit: the total loss as a function of the shared parameters.

For given shared values the data sets are independent, and a batch solves for their own parameters.
This is variable projection, with own parameters that need not be linear.
"""

import math
from copy import copy
from typing import NamedTuple

import numpy as np

from talweg.batch.engine import Engine
from talweg.batch.fitting.arrow import factorise
from talweg.batch.fitting.fits import DOF, FitProblems
from talweg.batch.fitting.linearizations import Linearizations, LinearModels
from talweg.batch.outcomes import CODES, Outcomes, Pending
from talweg.batch.rows import BatchedArray
from talweg.batch.state import BatchState
from talweg.fitting.model import named_layout
from talweg.fitting.poisson import is_at_edge
from talweg.native.kernel import Floats
from talweg.native.vectors import EPS
from talweg.problem.bounds import Box
from talweg.problem.evaluator import Evaluator
from talweg.problem.function import Function
from talweg.problem.server import SQUARES, SQUARES_IN_BASIS
from talweg.verdict.verdict import Verdict


class AtEdge(BaseException):
    """Ends a Poisson fit in which a mean is held at zero, where the reduced gradient is wrong."""


class OwnFits(NamedTuple):
    """Solves `fits` for their own parameters. `examine` limits the fits that Python examines."""

    engine: Engine
    fits: FitProblems
    is_shared: np.ndarray
    examine: int | None
    stops_at_edge: bool = False

    @property
    def boxes(self) -> Floats:
        """The lower and the upper bounds of each data set, or one pair of rows for all."""
        if self.fits.boxes is None:
            return np.full((1, 2, len(self.is_shared)), [[-np.inf], [np.inf]])
        return self.fits.boxes.take(np.arange(self.fits.count))

    def holding(self, is_held: np.ndarray, starts: Floats) -> FitProblems:
        """Return the fits from these starts, with some shared parameters fixed there."""
        fits, boxes = copy(self.fits), np.where(is_held, starts[0], self.boxes)
        fits.starts = BatchedArray(starts, 1, (fits.count,))
        fits.boxes = BatchedArray(boxes, 1, (fits.count,))
        return fits

    def solve(self, shared: Floats, starts: Floats, check: bool = False) -> BatchState:
        """Return the fits at these shared values. See `Engine.search` for `check`."""
        starts = starts.copy()
        starts[:, self.is_shared] = shared
        state = BatchState(fits := self.holding(self.is_shared, starts))
        state.has_evaluated = not check
        self.engine.search(fits, state, check)
        is_suspect = (state.outcomes.codes == Pending.INCONCLUSIVE) | bool(state.fallback_reason)
        self.require_inside(state.outcomes, is_suspect)
        self.engine.examine(fits, state, self.examine)
        return state

    def require_inside(self, outcomes: Outcomes, is_suspect: np.ndarray | bool) -> None:
        if self.stops_at_edge and self.any_at_edge(outcomes, is_suspect):
            raise AtEdge

    def any_at_edge(self, outcomes: Outcomes, is_suspect: np.ndarray | bool) -> bool:
        is_fitted = np.isfinite(outcomes.fun) & (outcomes.extra[:, DOF] >= 0)
        for i in np.flatnonzero(is_suspect & is_fitted).tolist():
            data, box = self.fits.observations(i), self.fits.box_of(i)
            if is_at_edge(self.fits.template.model, data, box, outcomes.x[i]):
                return True
        return False


class ReducedEvaluator(Evaluator):
    """Evaluates the reduced problem. Its gradient and its J'J come from the block QR.

    The own fits are warm-started from the `best` outcomes so far, except that one which has not
    determined its parameters goes back to its `origins`. `nfevs` counts each one's evaluations.
    """

    def __init__(self, own: OwnFits, box: Box, origins: Floats, first: Outcomes) -> None:
        self._own, self._origins, self._linearizer = own, origins, own.engine.without_limit()
        self.best = self._latest = first
        self.nfevs = first.nfev.copy()
        self._factor: tuple[Outcomes, Floats, float] | None = None
        names = tuple(np.array(own.fits.template.layout.labels)[own.is_shared].tolist())
        function = Function(self._total, named_layout(names), (), 1.0, box, self._gradient)
        super().__init__(function, self.best_point, False)

    @property
    def best_point(self) -> Floats:
        return self.best.x[0, self._own.is_shared]

    def outcomes_at(self, shared: Floats) -> Outcomes:
        for known in (self.best, self._latest):
            if np.array_equal(known.x[0, self._own.is_shared], shared):
                return known
        best = self.best
        is_warm = (best.codes == CODES[Verdict.MINIMUM]) & np.isfinite(best.extra[:, :DOF]).all(1)
        found = self._own.solve(shared, np.where(is_warm[:, None], best.x, self._origins)).outcomes
        self.nfevs += found.nfev
        self._latest = found
        if found.fun.sum() < best.fun.sum():
            self.best = found
        return found

    def try_starts(self, shared: Floats, starts: Floats) -> bool:
        """Return whether any data set has a lower minimum from `starts`, and keep those."""
        now, other = self.outcomes_at(shared), self._own.solve(shared, starts, check=True).outcomes
        self.nfevs += other.nfev
        noise = self._linearized(shared)[1]
        is_lower = other.fun < now.fun * (1 - math.sqrt(EPS)) - noise
        if is_lower.any():
            self.best = self._latest = merged = now.duplicate()
            for ours, theirs in zip(merged, other):
                ours[is_lower] = theirs[is_lower]  # type: ignore[index]
            self.blackbox.forget_values()
        return bool(is_lower.any())

    def answer(self, request: int, x: Floats, v: Floats, out: Floats) -> float:
        if request not in (SQUARES, SQUARES_IN_BASIS):
            return super().answer(request, x, v, out)
        n = len(x)
        sums, is_new = (
            out.reshape(n + 1, n + 1),
            not np.array_equal(x, self._latest.x[0, self._own.is_shared]),
        )
        value = self.blackbox.value(x) if is_new or not self.blackbox.nfev else self._total(x)
        if not math.isfinite(value):
            out[:] = math.nan
            return value
        A, self.objective.noise = self._linearized(x)
        J = A[:, :n] if request == SQUARES else A[:, :n] @ v.reshape(n, n)
        sums[:n, :n], sums[:n, n], sums[n] = np.triu(J.T @ J), A[:, n] @ J, 0.0
        sums[n, n] = value
        return value

    def _total(self, shared: Floats) -> float:
        return float(self.outcomes_at(shared).fun.sum())

    def _gradient(self, shared: Floats) -> Floats:
        A = self._linearized(shared)[0]
        return 2 * A[:, -1] @ A[:, :-1]

    def _linearized(self, shared: Floats) -> tuple[Floats, float]:
        """Return the factor [R | z] of the reduced problem, and the noise in its value."""
        own, at = self._own, self.outcomes_at(shared)
        if self._factor is None or self._factor[0] is not at:
            outcomes = self._linearizer.outcomes_of(Linearizations(own.fits, own.fits.loss, at.x))
            self.nfevs += outcomes.nfev
            models, is_held = LinearModels.of(outcomes), (at.x[:, None] == own.boxes).any(axis=1)
            noise = float(np.linalg.norm(models.noise) + 4 * EPS * at.fun.sum())
            self._factor = at, factorise(models, own.is_shared, is_held).shared, noise
        return self._factor[1:]
