"""The strategy for a problem with constraints.

SQP does the work. Where it ends short of a confirmed minimum, the solve goes on from a lower point
that the verdict found, from the point of least violation, or by the augmented Lagrangian, which
also takes on the problems that are too large for SQP's matrices.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from talweg.errors import DomainError
from talweg.methods.lbfgs import LBFGS
from talweg.methods.method import Method
from talweg.methods.run import Run, Tolerances
from talweg.methods.search import Stop
from talweg.methods.sqp import SQP, read_standing
from talweg.native.kernel import Floats
from talweg.problem.constraints import Constraints
from talweg.problem.function import Function
from talweg.problem.lagrangian import Lagrangian
from talweg.problem.watch import OutOfEvaluations, OutOfTime
from talweg.solve.settings import Settings
from talweg.solve.solving import Solve
from talweg.solve.strategy import default_method, find_minimum
from talweg.verdict.constrained import (
    Candidate,
    ConstrainedFinding,
    is_strict_minimum,
    judge_feasible,
)
from talweg.verdict.finding import Finding
from talweg.verdict.probe import Probe, hushed, sizes_of
from talweg.verdict.tolerance import DIGITS, stopped_by_tolerance
from talweg.verdict.verdict import Verdict

MAX_ROUNDS = 12
MAX_OUTER_STEPS = 40
SOFT, STIFF = (1e2, 1e5)
"""How much more than the objective the penalties curve, in a first verdict and in a second."""

_SQP, _EXACTLY = SQP(), Tolerances()
_CUT_SHORT = {
    Stop.ITERATIONS: Verdict.BUDGET,
    Stop.EVALUATIONS: Verdict.BUDGET,
    Stop.TIME: Verdict.BUDGET,
    Stop.CALLBACK: Verdict.INTERRUPTED,
}


def find_constrained_minimum(
    constraints: Constraints, solve: Solve, x0: Floats
) -> tuple[Run, Finding]:
    """Search from x0 for a minimum under the `constraints`, and judge where the search ends."""
    return _Strategy(solve, constraints, x0).find()


def judge_constrained_point(
    constraints: Constraints, solve: Solve, x: Floats
) -> tuple[Run, Finding]:
    """Judge x under the `constraints`, without moving it."""
    return _Strategy(solve, constraints, x).diagnose()


class ConstrainedStrategy:
    """`find_constrained_minimum` for constraints that are prepared once. Threads may share it."""

    def __init__(self, given: Any, objective: Function, x0: Floats, trace: bool | None) -> None:
        self._given, self._trace = given, trace
        self._first = Constraints(given, objective, x0, trace)
        self._first.specialise()
        self._idle = [self._first]  # A list's pop and append are atomic.

    def __call__(self, solve: Solve, x0: Floats) -> tuple[Run, Finding]:
        trace = solve.settings.trace
        if trace is not None and trace != self._trace:
            constraints = Constraints(self._given, solve.evaluator.function, x0, trace)
            return find_constrained_minimum(constraints, solve, x0)
        try:
            constraints = self._idle.pop()
        except IndexError:
            constraints = self._first.clone()
        try:
            return find_constrained_minimum(constraints, solve, x0)
        finally:
            self._idle.append(constraints)


class _Strategy:
    """One constrained solve. `latest` is the candidate at the end of its latest run."""

    latest: Candidate

    def __init__(self, solve: Solve, constraints: Constraints, x0: Floats) -> None:
        self.solve, self.evaluator, self.constraints, self.x0 = (
            solve,
            solve.evaluator,
            constraints,
            x0,
        )
        constraints.begin(solve.watch)
        method, n, m = solve.settings.method, len(x0), constraints.size
        is_large = n > 2000 or (n > 400 and m < n / 4) or n * m > 5e7
        self.uses_sqp = type(method) is SQP or not (is_large or type(method) is LBFGS)
        self.remark = ""
        if method is not None and type(method) not in (SQP, LBFGS):
            self.remark = f"The method {method.name} takes no constraints, so another ran."

    def find(self) -> tuple[Run, Finding]:
        try:
            self._search(self.x0, self.solve.settings.tolerances)
            if self.latest.run.stop not in _CUT_SHORT and self._is_strict_minimum():
                return self._conclude(Verdict.MINIMUM)
            with hushed():
                return self._persevere()
        except (OutOfEvaluations, OutOfTime) as limit:
            if not hasattr(self, "latest"):
                raise
            self.latest.run.stop = Stop.TIME if type(limit) is OutOfTime else Stop.EVALUATIONS
            return self._conclude(Verdict.BUDGET)

    def diagnose(self) -> tuple[Run, Finding]:
        """Judge the start. The first step of a search from there supplies the multipliers."""
        with hushed():
            self._search(self.x0, replace(_EXACTLY, maxiter=1))
            scales = self.latest.scales
            self._stand_at(self.x0).stop = Stop.NOT_YET
            here, self.remark = self.latest, ""
            here.scales = scales
            here.tolerances = np.maximum(here.tolerances, DIGITS * here.terms)
            if here.broken:
                return self._conclude(Verdict.INFEASIBLE)
            inner = self._judge()
            return self._conclude(inner.verdict, inner)

    def _persevere(self) -> tuple[Run, Finding]:
        """Go on from a search whose end is in doubt."""
        lowest, restored, tried_lagrangian = math.inf, 0, not self.uses_sqp
        inner: Finding | None = None
        for _ in range(MAX_ROUNDS):
            candidate, inner = self.latest, None
            run = candidate.run
            if run.stop in _CUT_SHORT:
                return self._conclude(_CUT_SHORT[run.stop])
            if run.stop is Stop.UNBOUNDED and not candidate.broken:
                return self._conclude(Verdict.UNBOUNDED)
            if stopped_by_tolerance(run) and (candidate.broken or self._judge().lower is not None):
                self._search(run.x.copy(), _EXACTLY)
            elif run.stop is Stop.UNDEFINED and math.isfinite(run.value) and lowest == math.inf:
                lowest = 1e308
                self._search(self._nudged(run.x, 1e-6, 0), _EXACTLY)  # Off an infinite slope.
            elif candidate.broken:
                if restored == 2:
                    break
                restored += 1
                if not self._restore(restored == 1):
                    return self._conclude(Verdict.INFEASIBLE)
                if restored == 1 or tried_lagrangian:
                    self._search(self.latest.run.x.copy(), _EXACTLY)
                else:
                    tried_lagrangian = True
                    self._follow_lagrangian(with_rescues=True)
            else:
                inner = self._judge()
                if inner.verdict is Verdict.MINIMUM or inner.wrong_slopes or inner.is_fading:
                    break
                has_fallen = run.value < lowest - 1e-9 * abs(lowest) or lowest == math.inf
                lowest = min(lowest, run.value)
                is_smooth = not (inner.is_kinked or inner.is_noisy or len(inner.cliffs))
                if inner.lower is not None and has_fallen and (is_smooth or tried_lagrangian):
                    self._search(inner.lower.x, _EXACTLY)
                elif not tried_lagrangian:
                    tried_lagrangian = True
                    self._follow_lagrangian(with_rescues=True)
                else:
                    break
                inner = None
            if self.latest.run.stop not in _CUT_SHORT and self._is_strict_minimum():
                return self._conclude(Verdict.MINIMUM)
        stop = self.latest.run.stop
        if stop in _CUT_SHORT:
            return self._conclude(_CUT_SHORT[stop])
        if inner is None and not self.latest.broken:
            inner = self._judge()
        return self._conclude(Verdict.STALLED if inner is None else inner.verdict, inner)

    def _search(self, x: Floats, tolerances: Tolerances) -> None:
        """Search from x by the method that suits the problem."""
        if not self.uses_sqp:
            self._stand_at(x)
            self._follow_lagrangian(with_rescues=False)
            return
        constraints, is_first = self.constraints, self.solve.run is None
        while True:
            run = self.solve.search(_SQP.under(constraints.table()), x, tolerances)
            if constraints.confirm(run.x):
                break
            x = run.x.copy()
        values, multipliers, scales, _ = read_standing(run, constraints.size)
        if run.stop is Stop.UNDEFINED or not scales[0]:  # It has not taken its first step.
            values, scales = constraints.values(run.x), sizes_of(run.x, self.x0)
            if is_first:
                self._require_defined(values)
        self._note(run, values, multipliers, scales)

    def _stand_at(self, x: Floats) -> Run:
        """Make x the latest candidate, by a run of no steps."""
        method, is_first = self.solve.settings.method, self.solve.run is None
        method = method if type(method) is LBFGS else default_method(len(x))
        run = self.solve.search(method, x, replace(_EXACTLY, maxiter=0))
        if run.stop in (Stop.ITERATIONS, Stop.GRADIENT):
            run.stop = Stop.STALLED
        values = self.constraints.values(x)
        if is_first:
            self._require_defined(values)
        multipliers = np.zeros(len(values)) if is_first else np.nan_to_num(self.latest.multipliers)
        self._note(run, values, multipliers, sizes_of(x, self.x0))
        return run

    def _follow_lagrangian(self, with_rescues: bool) -> None:
        """Minimise augmented Lagrangians, with ever better multipliers, from the latest point."""
        constraints, candidate = self.constraints, self.latest
        run, spans, penalties = candidate.run, candidate.spans, candidate.penalties(10.0)
        multipliers = np.zeros(len(spans)) if with_rescues else candidate.multipliers.copy()
        named = self.solve.settings.method
        method = None if with_rescues else named if type(named) is LBFGS else default_method(run.n)
        earlier, stiffened = np.full(len(spans), math.inf), 0
        self.remark = self.remark or "The constraints were met by an augmented Lagrangian."
        if run.stop not in _CUT_SHORT:
            run.stop = Stop.STALLED
        for _ in range(MAX_OUTER_STEPS):
            if run.stop is not Stop.STALLED or stiffened > 10:
                break
            lagrangian = Lagrangian(self.evaluator, constraints, multipliers, penalties)
            inner, finding = self._minimize(lagrangian, run.x, method)
            values = constraints.values(inner.x)
            if inner.stop is Stop.UNBOUNDED or (finding and finding.verdict is Verdict.UNBOUNDED):
                if not constraints.excess(values).any():
                    self._move(inner.x, multipliers)
                    run.stop = Stop.UNBOUNDED
                penalties, stiffened = 100 * penalties, stiffened + 2
                continue
            gaps = np.abs(lagrangian.gaps(values)) / spans
            multipliers = lagrangian.next_multipliers(values)
            self._move(inner.x, multipliers)
            if not gaps.max(initial=0.0) > 1e-13:
                break
            sluggish = (gaps > 0.1 * earlier) & (gaps > 0.01 * gaps.max())
            if sluggish.any() and not self.latest.broken:
                break
            penalties, earlier = np.where(sluggish, 10 * penalties, penalties), gaps
            stiffened += bool(sluggish.any())
        if not constraints.confirm(run.x) or not self.evaluator.confirm(run.x, run.value):
            self._stand_at(run.x.copy())
            self._follow_lagrangian(with_rescues)

    def _restore(self, persist: bool) -> bool:
        """Move to where the constraints are violated least, and return whether they may hold.

        That is a local search too, so with `persist` it is tried from a few places.
        """
        candidate, constraints = self.latest, self.constraints
        if candidate.run.stop in (Stop.DIVERGED, Stop.UNBOUNDED, Stop.UNDEFINED):
            self._stand_at(self.x0)
            candidate = self.latest
        nothing = np.zeros(constraints.size)
        violation = Lagrangian(None, constraints, nothing, candidate.spans**-2.0)
        starts = [candidate.run.x.copy(), self.x0]
        if persist and candidate.run.n <= 200:
            starts += [self._nudged(self.x0, reach, reach) for reach in (1, 2, 4, 8)]
        best: Run | None = None
        for start in starts:
            if math.isfinite(violation.value(start)):
                found, _ = self._minimize(violation, start, None)
                best = found if best is None or found.value < 0.99 * best.value else best
                if found.value < 1e-16:
                    break
        self.latest.run.stop = Stop.STALLED
        if best is not None:
            self._move(best.x, nothing)
        return best is None or not self.latest.broken or best.value < 1e-16

    def _minimize(
        self, lagrangian: Lagrangian, x: Floats, method: Method | None
    ) -> tuple[Run, Finding | None]:
        """Minimise a function of our own making, by `method` alone or by the default strategy."""
        inner = lagrangian.evaluator(self.evaluator.function, x)
        solve = Solve(inner, Settings(method, Tolerances(maxiter=20_000), progress=False), None)
        if method is None:
            run, finding = find_minimum(solve, x.copy())
        else:
            run, finding = solve.search(method, x.copy(), _EXACTLY), None
        if run.stop in (Stop.EVALUATIONS, Stop.TIME):
            raise OutOfTime if run.stop is Stop.TIME else OutOfEvaluations
        return run, finding

    def _move(self, x: Floats, multipliers: Floats) -> None:
        """Take the latest run to x, as one more step."""
        run, gradient = self.latest.run, np.empty_like(x)
        value, values = self.evaluator.value_and_gradient(x, gradient), self.constraints.values(x)
        self.solve.jump(run, x, value)
        run.gradient[:] = gradient
        self._note(run, values, multipliers, self.latest.scales)

    def _note(self, run: Run, values: Floats, multipliers: Floats, scales: Floats) -> None:
        self.latest = Candidate(
            self.evaluator, self.constraints, run, self.x0, values, multipliers, scales
        )

    def _nudged(self, x: Floats, reach: float, seed: int) -> Floats:
        """Return a point within the bounds that differs from x by about `reach` of its sizes."""
        probe = Probe(self.evaluator, x, 0.0, self.x0)
        step = reach * probe.sizes * np.random.default_rng(seed).standard_normal(len(x))
        return probe.inside(np.where(probe.inside(x + step) == x, x - step, x + step))

    def _is_strict_minimum(self) -> bool:
        run = self.latest.run
        return (
            type(run.method) is SQP and run.stop <= Stop.ROUNDING and is_strict_minimum(self.latest)
        )

    def _judge(self) -> Finding:
        soft = judge_feasible(self.latest, SOFT)
        if soft.verdict is Verdict.MINIMUM:
            return soft
        stiff = judge_feasible(self.latest, STIFF)
        return stiff if stiff.verdict is Verdict.MINIMUM or stiff.lower is not None else soft

    def _require_defined(self, values: Floats) -> None:
        for row in np.flatnonzero(~np.isfinite(values))[:1].tolist():
            cause = self.constraints.explain_undefined(self.x0, row) or "Start where it is finite."
            name = self.constraints.names([row])[0]
            raise DomainError(
                f"The constraint {name} is {values[row]} at the starting point.\n{cause}"
            )

    def _conclude(self, verdict: Verdict, inner: Finding | None = None) -> tuple[Run, Finding]:
        remark = f"{self.remark} {self.constraints.why_not_exact}".strip()
        return self.latest.run, ConstrainedFinding(verdict, self.latest, inner, remark)
