"""The strategy of `root`: Levenberg-Marquardt, then Newton's method, then restarts.

Broyden's method comes before them all if Jacobians are finite differences.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from talweg.fitting.roots.broyden import broyden_steps
from talweg.fitting.roots.criterion import is_root
from talweg.fitting.roots.equations import Equations, Linearization
from talweg.fitting.strategy import levenberg_marquardt
from talweg.methods.derivative_free.scipy_methods import Powell
from talweg.methods.least_squares.gauss_newton import MAX_VARIABLES
from talweg.methods.run import Run
from talweg.methods.search import Stop
from talweg.native.kernel import Floats
from talweg.native.vectors import EPS
from talweg.problem.budget import OutOfSteps
from talweg.problem.evaluator import Derivatives
from talweg.solve import sizes
from talweg.solve.assessment import conclude
from talweg.solve.solving import CUT_SHORT, Solve
from talweg.solve.tolerance import DIGITS
from talweg.verdict.finding import Finding
from talweg.verdict.verdict import Verdict

_NEWTON_STEPS = 100
"""Undamped steps may wander for some tens of iterations before they fall into a root's basin."""
_POLISHING_STEPS = 8
"""Each at least halves the residuals. At a simple root, two or three reach rounding."""
_HALVINGS = 30
"""Of a Newton step that leaves the domain, after which it is shorter than a finite difference."""
_RADII = (0.5, 50.0)
"""The first and the last distance of a restart from the start, in sizes of the variables."""
_BY_NEWTON, _BY_BROYDEN = Powell(), Powell()
"""The methods of runs whose steps are made here. Their kernel only evaluates the start."""


class Goal(NamedTuple):
    """What the user counts as a root: a relative `distance` from one, or a `norm` of the residuals
    below `absolute` plus `relative` times that at the start. Zero leaves a test to Talweg."""

    distance: float
    absolute: float
    relative: float
    norm: Callable[[Floats], float]


class RootSearch:
    """Looks for a root. Afterwards `end` is the point reached, unless a limit cut in."""

    def __init__(self, equations: Equations, goal: Goal, restarts: int) -> None:
        self.equations, self.goal, self.restarts = equations, goal, restarts
        self.end: Linearization | None = None
        self.starts = 1
        """How many points the search has started from."""

    def __call__(self, solve: Solve, x0: Floats) -> tuple[Run, Finding]:
        self.solve = solve
        best: tuple[Run, Verdict] | None = None
        try:
            for run, verdict, point in self._attempts(x0):
                with np.errstate(all="ignore"):
                    point = self._polished(run, point)
                    if self._is_root(point):
                        return self._finish(run, Verdict.MINIMUM, point)
                if verdict and (best is None or run.value < (1 - DIGITS) * best[0].value):
                    best = run, verdict
                if solve.is_spent:
                    raise OutOfSteps
        except CUT_SHORT:
            if best is not None and solve.run is not None and not solve.run.value < best[0].value:
                solve.return_to(best[0])
            raise
        assert best is not None
        run, verdict = best
        solve.return_to(run)
        verdict = Verdict.INFEASIBLE if verdict is Verdict.MINIMUM else verdict
        with np.errstate(all="ignore"):
            return self._finish(run, verdict, Linearization(self.equations, run.x.copy()))

    @staticmethod
    def method_of(run: Run) -> str:
        if run.method is _BY_BROYDEN:
            return "broyden"
        return "newton" if run.method is _BY_NEWTON else run.method.name

    def _finish(self, run: Run, verdict: Verdict, point: Linearization) -> tuple[Run, Finding]:
        if len(point.x) <= MAX_VARIABLES:
            point.J  # noqa: B018 - now, so that its calls are counted
        self.end = point
        return run, Finding(verdict, run)

    def _attempts(self, x0: Floats) -> Iterator[tuple[Run, Verdict | None, Linearization]]:
        """Yield the end of each attempt, with the verdict on it as a minimum of the squares.

        None means that the attempt goes on, if this is no root.
        """
        solve, n = self.solve, len(x0)
        if n > MAX_VARIABLES:  # Sparse or Krylov steps do not square the condition number.
            yield self._by_newton(x0)
        if n <= sizes.MAX_PLAIN_SQUARES:  # At a root, the tests for a minimum are not needed.
            if solve.evaluator.derivatives is Derivatives.DIFFERENCES:
                run, point = self._by_broyden(x0)
                yield run, None, point
            run = solve.try_for(sizes.SQUARES_STEPS, sizes.SQUARES, x0)
            yield run, None, self._at(run.x.copy())
            run, finding = conclude(solve, run, x0)
        else:
            run, finding = levenberg_marquardt(self.equations.squares, sizes.SQUARES, solve, x0)
        yield run, finding.verdict, self._at(run.x.copy())
        if self.restarts and n <= MAX_VARIABLES:
            yield self._by_newton(x0)
        random, typical = np.random.default_rng(0), np.maximum(np.abs(x0), 1.0)
        for k, radius in enumerate(np.geomspace(*_RADII, self.restarts)):
            # The start may show the scale of a variable, or be small by chance. Take turns.
            scale = typical if k % 2 else np.where(x0, np.abs(x0), 1.0)
            start = x0 + radius * scale * random.standard_normal(n)
            if self._at(start).is_finite:
                self.starts += 1
                with solve.evaluator.probing():
                    run = solve.try_for(sizes.PROFILE_STEPS, sizes.SQUARES, start)
                if run.value < np.inf:
                    yield run, Verdict.STALLED, self._at(run.x.copy())

    def _at(self, x: Floats) -> Linearization:
        with np.errstate(all="ignore"):
            return Linearization(self.equations, x)

    def _by_broyden(self, x0: Floats) -> tuple[Run, Linearization]:
        run, point = self.solve.try_for(0, _BY_BROYDEN, x0), self._at(x0)
        with np.errstate(all="ignore"):
            for following in broyden_steps(point) if len(point.r) == len(x0) else ():
                self._move(run, point := following)
        return run, point

    def _by_newton(self, x0: Floats) -> tuple[Run, Verdict, Linearization]:
        """Take full Newton steps, which can climb out of a local minimum of the squares.

        The run moves only to points that are lower than any before.
        """
        run = self.solve.try_for(0, _BY_NEWTON, x0)
        best = point = self._at(x0)
        reach = np.maximum(point.sizes, 1.0) / np.sqrt(EPS)  # Farther out, the start is rounding.
        for _ in range(_NEWTON_STEPS):
            with np.errstate(all="ignore"):
                if point.is_step_within(DIGITS) or not (np.abs(point.step) < reach).all():
                    break
                trials = (self._at(point.x + point.step / 2**k) for k in range(_HALVINGS))
                if (following := next((p for p in trials if p.is_finite), None)) is None:
                    break
                point, value = following, following.r @ following.r
            if value < run.value:
                self._move(run, best := point)
        return run, Verdict.STALLED, best

    def _polished(self, run: Run, point: Linearization) -> Linearization:
        """Take short Newton steps while they halve the residuals, which their sum of squares may
        hide. Then try zero for the variables that are next to it, as a multiple root often is."""
        for _ in range(_POLISHING_STEPS):
            if self.solve.is_spent or not (point.is_finite and point.r.any()):
                return point
            is_short = point.is_step_within(max(self.goal.distance, DIGITS))
            if not is_short or point.is_step_within(EPS):
                break
            trial = self._at(point.x + point.step)
            if not point.norm(trial.r) < point.norm(point.r) / 2:
                break
            self._move(run, point := trial)
        zeroed = np.where(np.abs(point.x) <= DIGITS * point.sizes, 0.0, point.x)
        if (zeroed != point.x).any() and not self.solve.is_spent:
            if (np.abs((trial := self._at(zeroed)).r) <= np.abs(point.r)).all():
                self._move(run, point := trial)
        return point

    def _move(self, run: Run, point: Linearization) -> None:
        self.solve.jump(run, point.x, float(point.r @ point.r))
        run.finish(Stop.ROUNDING)

    def _is_root(self, point: Linearization) -> bool:
        distance, absolute, relative, norm = self.goal
        limit = absolute + (relative and relative * norm(self.equations.values(self.equations.x0)))
        if limit and norm(point.r) <= limit:
            return True
        return not absolute and is_root(point, max(distance, DIGITS))
