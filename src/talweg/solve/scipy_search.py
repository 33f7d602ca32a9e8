"""The strategy for COBYQA, COBYLA and Powell: SciPy iterates, under our limits and our verdict."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.optimize

# From its own module, since a user may have put ours in the place of `scipy.optimize.minimize`.
from scipy.optimize._minimize import minimize

from talweg.methods.derivative_free.scipy_methods import SciPyMethod
from talweg.methods.run import Run, Tolerances
from talweg.methods.search import FAR, Stop
from talweg.native.kernel import Floats
from talweg.problem.blackbox.stencils import FORWARD
from talweg.problem.bounds import clip
from talweg.problem.budget import OutOfEvaluations, StoppedByCallback
from talweg.solve.assessment import assess
from talweg.solve.regression import minimum_by_regression
from talweg.solve.solving import Solve, at_most
from talweg.verdict.finding import Finding

if TYPE_CHECKING:
    from talweg.problem.constraints.blocks import Constraints

_REMEMBERED = 512
"""The points that are kept: twice the coefficients of a quadratic in 21 variables."""


class _Unbounded(Exception):
    """Ends SciPy's iterations, which have no test for a descent without end."""


def find_minimum_by_scipy(solve: Solve, method: SciPyMethod, x0: Floats) -> tuple[Run, Finding]:
    """Run the method, and judge its end, if need be from the points that it has paid for."""
    run = solve.search(method, x0, at_most(tolerances_of(solve, method), 0))
    search = SciPySearch(solve, method, run)
    search.carry_out()
    try:
        return run, assess(solve, run, x0, run.stop, may_move=False)
    except OutOfEvaluations:
        finding = minimum_by_regression(run, x0, *search.samples(), solve.evaluator.function.box)
        if finding is None:
            raise
        return run, finding


def tolerances_of(solve: Solve, method: SciPyMethod) -> Tolerances:
    """Return those of the solve's tolerances that the method applies."""
    given = solve.settings.tolerances
    return replace(given, ftol=0.0) if method.is_trust_region else given


class SciPySearch:
    """Takes a `run`, whose start has been evaluated, through the iterations of SciPy's method.

    SciPy sees only the variables that are not fixed. The iterate is the best point so far: the
    lowest of the feasible ones, or else the least infeasible.
    """

    def __init__(
        self, solve: Solve, method: SciPyMethod, run: Run, constraints: "Constraints | None" = None
    ) -> None:
        self.solve, self.method, self.run, self.constraints = solve, method, run, constraints
        self.box = box = solve.evaluator.function.box
        self.free = np.arange(run.n) if box is None else np.flatnonzero(box.lower < box.upper)
        self._users_errors = np.geterr()
        self._begin()

    def carry_out(self) -> None:
        """Iterate until the method stops. A limit ends the solve by raising."""
        run, evaluator = self.run, self.solve.evaluator
        while True:
            try:
                stop = self._iterate()
            except _Unbounded:
                stop = Stop.UNBOUNDED
            finally:
                run.move(*self._best)
            run.finish(stop)
            run.progress.step_length = math.nan  # SciPy does not tell.
            is_confirmed = self.constraints is None or self.constraints.confirm(run.x)
            if evaluator.confirm(run.x, run.value) and is_confirmed:
                return
            run.move(run.x, evaluator.value(run.x))
            self._begin()

    def samples(self) -> tuple[Floats, Floats]:
        """Return the latest points, one to a row, and their values."""
        points = np.array([np.frombuffer(point) for point in self._known])
        return points, np.array([outputs[0] for outputs in self._known.values()])

    def _begin(self) -> None:
        x = self.run.x.copy()
        self._known: dict[bytes, Floats] = {}
        self._best, self._rank = (x, self.run.value), (math.inf, math.inf)
        self._note(x, self.run.value)

    def _iterate(self) -> Stop:
        solve, method, free = self.solve, self.method, self.free
        tolerances, maxfev = solve.settings.tolerances, solve.settings.maxfev
        if solve.is_spent or not len(free):
            return Stop.ITERATIONS if len(free) else Stop.STEP
        maxiter = tolerances.maxiter - solve.nit
        if maxfev == math.inf:
            has_limit = tolerances.maxiter != Tolerances.maxiter
            maxfev = 2**31 - 1 if has_limit else method.usual_calls(len(free))
        options = method.scipy_options(free, tolerances.xtol, tolerances.ftol, maxiter, int(maxfev))
        bounds = self.box and scipy.optimize.Bounds(self.box.lower[free], self.box.upper[free])
        with np.errstate(all="ignore"):
            found = minimize(
                self._value,
                self.run.x[free],
                method=method.name,
                bounds=bounds,
                constraints=self._scipy_constraints(),
                callback=self._step,
                options=options,
            )
        if not found.success and found.nfev >= maxfev:
            raise OutOfEvaluations
        if not found.success and found.get("nit", 0) >= maxiter:
            return Stop.ITERATIONS
        if not method.is_trust_region:
            return Stop.VALUE
        if self.constraints is not None:  # Its merit function may prefer a slight violation.
            self._best = (end := self._inside(found.x)), self._at(end).item(0)
        self._step(found.x)
        return Stop.STEP

    def _scipy_constraints(self) -> list[Any]:
        """Return the equalities and the inequalities, which SciPy wants apart."""
        if self.constraints is None:
            return []
        lower, upper = self.constraints.limits

        def of_rows(rows: Any) -> Any:
            return scipy.optimize.NonlinearConstraint(
                lambda z: self._outputs(z)[1:][rows], lower[rows], upper[rows]
            )

        is_limited = np.isfinite(lower) | np.isfinite(upper)
        return [of_rows(r) for r in (lower == upper, is_limited & (lower < upper)) if r.any()]

    def _step(self, _: Floats) -> None:
        """End an iteration. One of a trust region counts only if it has moved the iterate."""
        has_moved = not np.array_equal(self._best[0], self.run.x)
        if (has_moved or not self.method.is_trust_region) and not self.solve.is_spent:
            with np.errstate(**self._users_errors):
                self.solve.jump(self.run, *self._best)

    def _value(self, z: Floats) -> float:
        value = self._outputs(z).item(0)
        return math.inf if math.isnan(value) else value

    def _whole(self, z: Floats) -> Floats:
        x = self.run.x.copy()
        x[self.free] = z
        return x

    def _inside(self, z: Floats) -> Floats:
        return clip(self._whole(z), self.box)

    def _outputs(self, z: Floats) -> Floats:
        """Return the value and those of the constraints, without a call outside the bounds.

        COBYLA steps over them. There the functions are continued by an odd reflection, which keeps
        their slopes: a constant continuation would hide the way back in.
        """
        x, edge = self._whole(z), self._inside(z)
        if not np.isfinite(x).all():
            return np.full(1 + (self.constraints.size if self.constraints else 0), math.nan)
        beyond, at_edge = x - edge, self._at(edge)
        if self.box is None or (np.abs(beyond) <= FORWARD * np.abs(x).max()).all():
            return at_edge
        fraction = 1 / max(1.0, np.max(np.abs(beyond) / np.ptp(self.box, axis=0).clip(1e-300)))
        return at_edge + (at_edge - self._at(clip(edge - fraction * beyond, self.box))) / fraction

    def _at(self, x: Floats) -> Floats:
        if (outputs := self._known.get(x.tobytes())) is None:
            with np.errstate(**self._users_errors):
                outputs = self._note(x, self.solve.evaluator.value(x))
        return outputs

    def _note(self, x: Floats, value: float) -> Floats:
        """Evaluate the constraints at x too, and keep the point."""
        rows, violation = np.empty(0), 0.0
        if self.constraints is not None:
            rows = self.constraints.values(x)
            violation = float(np.abs(self.constraints.excess(rows)).max(initial=0.0))
        if len(self._known) >= _REMEMBERED:
            del self._known[next(iter(self._known))]
        outputs = self._known[x.tobytes()] = np.append(value, rows)
        rank = (0.0 if violation <= self.method.allowed_violation() else violation), value
        if rank < self._rank and not math.isnan(value):
            self._best, self._rank = (x, value), rank
            if self.solve.meets_target(x, value):
                raise StoppedByCallback
            if not rank[0] and (value == -math.inf or np.abs(x).max() > FAR):
                raise _Unbounded
        return outputs
