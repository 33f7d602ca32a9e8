"""The sequence of iterates of a constrained solve, which all its runs extend."""

import math
from enum import Enum, auto

import numpy as np

from talweg.errors import DomainError
from talweg.methods.constrained.sqp import SQP, read_iterate
from talweg.methods.method import Method
from talweg.methods.quasi_newton.lbfgs import LBFGS
from talweg.methods.run import Run, Tolerances
from talweg.native.kernel import Floats
from talweg.problem.bounds import perturb
from talweg.problem.constraints.blocks import Constraints
from talweg.solve.sizes import default_method
from talweg.solve.solving import Solve
from talweg.verdict.iterate import FEASIBLE, SHRINKAGE, Iterate
from talweg.verdict.local_problem import sizes_of
from talweg.verdict.thresholds import FAR, SIGNIFICANT

_NO_STEP = Tolerances(maxiter=0)


class Ending(Enum):
    """How a search by the interior-point method has ended."""

    MINIMUM = auto()
    CONVERGED = auto()  # But its own tests leave a doubt.
    INFEASIBLE = auto()
    UNBOUNDED = auto()
    UNATTAINED = auto()  # The objective levels off along an asymptote.
    FAILED = auto()
    UNSUITED = auto()  # No run has been made.


class Iterates:
    """The `latest` iterate of a solve that began at x0, and the ways to replace it."""

    latest: Iterate
    has_been_feasible = False
    """Whether some run has met all constraints, so that they cannot be infeasible."""

    def __init__(self, solve: Solve, constraints: Constraints, x0: Floats) -> None:
        self.solve, self.evaluator = solve, solve.evaluator
        self.constraints, self.x0 = constraints, x0
        self.remarks: list[str] = []
        constraints.begin(solve.budget.maxtime)
        solve.is_feasible = constraints.hold_at
        solve.follow_changes(constraints.evaluators)

    def start_at(
        self, x: Floats, method: Method | None = None, tolerances: Tolerances = _NO_STEP
    ) -> None:
        """Make x the latest iterate, by a run of no steps. Any multipliers stay as they are."""
        is_first = self.solve.run is None
        run = self.solve.search(method or self._inner_method(), x, tolerances)
        run.move(x, run.value, run.gradient)
        run.progress.slope = math.nan  # That of the objective alone means nothing here.
        values = self.constraints.values(x)
        if is_first:
            self._require_defined(values)
            self.constraints.require_margins(x, values)
            self._note(run, values, np.zeros(len(values)), initial_scales(x))
        else:
            self._note(run, values, self.latest.multipliers, self.latest.scales)

    def note_run(self, run: Run, multipliers: Floats) -> None:
        """Make the end of a run the latest iterate."""
        self._note(run, self.constraints.values(run.x), multipliers, self.latest.scales)

    def move(self, x: Floats, multipliers: Floats) -> Iterate:
        """Take the latest run to x, as one more step, and return the new iterate."""
        run, gradient = self.latest.run, np.empty_like(x)
        value, values = self.evaluator.value_and_gradient(x, gradient), self.constraints.values(x)
        self.solve.jump(run, x, value, gradient)
        self._note(run, values, multipliers, self.latest.scales)
        return self.latest

    def project(self, keeps_bounds: bool = True) -> None:
        """Move the latest iterate onto its binding and violated constraints, by Newton steps.

        Under a noisy objective, or on the way to infinity, the steps of SQP never become short, so
        each leaves a curved constraint again. These steps call the objective only at their end.
        If it `keeps_bounds`, variables that are on a bound stay there.
        """
        start, constraints, box = self.latest, self.constraints, self.evaluator.function.box
        x, values, limits = start.run.x, start.values, constraints.limits
        targets = np.where(np.abs(values - limits[0]) <= np.abs(values - limits[1]), *limits)
        rows = (start.multipliers != 0) | (constraints.excess(values) != 0)
        gaps, spans = (values - targets)[rows], start.spans[rows]
        allowed = FEASIBLE * start.terms + SIGNIFICANT * constraints.noise
        if not (np.abs(gaps) > allowed[rows]).any():
            return
        scales = start.sizes
        if box is not None and keeps_bounds:
            scales = scales * ((box.lower < x) & (x < box.upper))
        while np.isfinite(J := constraints.jacobian(x)[rows] * scales / spans[:, None]).all():
            step = np.linalg.lstsq(J, -gaps / spans)[0]
            if not np.abs(step).max() < FAR:
                break
            z = start.inside(x + step * scales)
            left = (constraints.values(z) - targets)[rows]
            if not np.linalg.norm(left / spans) < np.linalg.norm(gaps / spans) / 2:
                break  # Rounding, or the constraints' own noise, is all that remains.
            x, gaps = z, left
        if x is not start.run.x:
            self.move(x, start.multipliers)

    def perturbed(self, x: Floats, radius: float, seed: int = 0) -> Floats:
        """Return a point within the bounds that differs from x by about `radius` of its sizes."""
        sizes = np.maximum(np.abs(x), np.minimum(self.latest.scales, sizes_of(x, self.x0)))
        step = radius * sizes * np.random.default_rng(seed).standard_normal(len(x))
        return perturb(x, step, self.evaluator.function.box)

    def note_end(self) -> None:
        """Make the point at which the solve was cut short the latest iterate."""
        run, constraints = self.solve.run, self.constraints
        assert run is not None
        constraints.begin(math.inf)  # They are evaluated there even if the time is up.
        multipliers = np.zeros(constraints.size)
        if type(run.method) is SQP:
            multipliers = read_iterate(run, constraints.size).multipliers
        elif hasattr(self, "latest"):
            multipliers = self.latest.multipliers
        self._note(run, constraints.values(run.x), multipliers, sizes_of(run.x, self.x0))

    def rescale(self) -> None:
        """Take the scales afresh from the latest point, and forget the multipliers."""
        run, values = self.latest.run, self.latest.values
        self._note(run, values, np.zeros(len(values)), initial_scales(run.x))

    def _inner_method(self) -> Method:
        named = self.solve.settings.method
        return named if type(named) is LBFGS else default_method(len(self.x0))

    def _note(self, run: Run, values: Floats, multipliers: Floats, scales: Floats) -> None:
        self.latest = Iterate(
            self.evaluator, self.constraints, run, self.x0, values, multipliers, scales
        )

    def _require_defined(self, values: Floats) -> None:
        if not np.isfinite(values).all():
            row = int(np.isfinite(values).argmin())
            cause = self.constraints.explain_undefined(self.x0, row) or "Start where it is finite."
            name = self.constraints.names([row])[0]
            raise DomainError(f"{name} is {values[row]} at the starting point.\n{cause}")


def initial_scales(x: Floats) -> Floats:
    """Return scales near the usual one: a start that is small by chance would inflate penalties."""
    sizes = sizes_of(x, x)
    return SHRINKAGE * np.minimum(np.maximum(sizes, np.median(sizes)), 1e3 * sizes)
