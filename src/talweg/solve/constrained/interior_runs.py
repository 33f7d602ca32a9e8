"""Runs of the interior-point method on one program, and what their ends show."""

import math
from ctypes import addressof

import numpy as np

from talweg.methods.constrained.interior.iteration import ACCEPTABLE
from talweg.methods.constrained.interior.method import InteriorPoint
from talweg.methods.constrained.interior.state import RHO, Y
from talweg.methods.constrained.interior.workspace import Start, Workspace, kkt_pattern
from talweg.methods.run import Run, Tolerances
from talweg.methods.search import Stop
from talweg.native.kernel import Floats
from talweg.problem.budget import OutOfSteps
from talweg.problem.nlp.program import NonlinearProgram, PatternGrew
from talweg.solve.constrained.branches import Branches
from talweg.solve.constrained.far_profile import ProfilePoint, judge_profile
from talweg.solve.constrained.infimum import is_feasible_far_out
from talweg.solve.constrained.iterates import Ending, Iterates
from talweg.verdict.constrained_derivatives import given_derivatives_match, wrong_derivative
from talweg.verdict.interior import Examiner
from talweg.verdict.iterate import FEASIBLE
from talweg.verdict.thresholds import GROWTH, VISIBLE

FIRST_STEPS = 500
"""Few runs that converge at all take more. Another start is then the better use of the time."""
MAX_RESCALINGS, MAX_ESCAPES = 2, 6
"""Safeguards on the reruns with new scales, and on those from a saddle point or beside a minimum.
When the latter run out, the point is left in doubt, as `Ending.CONVERGED`."""
MAX_COST = 3e9
"""The nanoseconds of one factorisation beyond which the default prefers first-order methods."""

_WEAK_MU = 1e-4
"""The barrier parameter of a warm start. A large one would push the point off its active bounds."""
_METHOD = InteriorPoint()


def open_runs(iterates: Iterates, nlp: NonlinearProgram) -> "InteriorRuns | None":
    """Return the runs on a program, unless its factorisation costs too much."""
    workspace = _workspace(iterates, nlp)
    return None if workspace is None else InteriorRuns(iterates, workspace)


def _workspace(iterates: Iterates, nlp: NonlinearProgram) -> Workspace | None:
    if "kkt" not in nlp.shared:
        nlp.shared["kkt"] = kkt_pattern(nlp)
    pattern, is_named = nlp.shared["kkt"], iterates.solve.settings.names_interior_point
    is_affordable = pattern is not None and (is_named or pattern.analysis.cost <= MAX_COST)
    return Workspace(nlp, pattern) if is_affordable else None


def _profile_point(examiner: Examiner) -> ProfilePoint:
    return ProfilePoint(
        examiner.workspace.objective, examiner.noise / examiner.workspace.row_scales[0]
    )


class InteriorRuns:
    """Each run leaves its end as the latest of the `iterates`."""

    _first_sizes = np.empty(0)

    def __init__(self, iterates: Iterates, workspace: Workspace) -> None:
        self.iterates, self.workspace, self.nlp = iterates, workspace, workspace.nlp
        self.solve, self.n, self.m = iterates.solve, self.nlp.n, iterates.constraints.size

    def perturbed(self, z: Floats) -> Floats:
        return self.nlp.start_from(self.iterates.perturbed(z[: self.n], 0.01))

    def search(self, z: Floats, steps: int, start: Start) -> Ending:
        """Run from z, and on until the end is a minimum of the user's own problem or cannot be."""
        branches = Branches(self.nlp)
        stop = self._run(z, steps, start)
        if stop is Stop.UNBOUNDED and (ending := self._conclude_unbounded(z)) is not Ending.FAILED:
            return ending
        if stop is Stop.UNBOUNDED and branches.choose_all(z):  # Only the relaxation is unbounded.
            stop = self._run(z, steps, start)
        elif self.workspace.ip.is_infeasible:
            return self._conclude_infeasible()
        while isinstance(found := self._settle(stop), Examiner):
            z, start = self.workspace.variables, Start(self.workspace.duals, keeps_scales=True)
            if not self._is_tight(found):
                z, start = self.nlp.start_from(z[: self.n]), Start(keeps_scales=True)
                if not branches.tighten(found, z):
                    return Ending.FAILED
            elif not branches.try_others(found):
                return self._accept(found) if branches.is_settled else Ending.CONVERGED
            stop = self._run(z, FIRST_STEPS, start)
        return found

    def _run_on(self, z: Floats, keeps_scales: bool = True) -> Stop:
        """Run from a point near the last end, with a barrier too weak to undo that run's work."""
        return self._run(
            z, FIRST_STEPS, Start(self.workspace.duals, _WEAK_MU, keeps_scales=keeps_scales)
        )

    def _run(self, z: Floats, steps: int, start: Start) -> Stop:
        while True:
            workspace = self.workspace
            try:
                if not workspace.prepare(z, start):
                    return Stop.UNDEFINED
                if not len(self._first_sizes):
                    self._first_sizes = workspace.typical_sizes * workspace.scales
                method = _METHOD.on(addressof(workspace.ip), self.n)
                run = Run(method, self.iterates.x0, Tolerances(maxiter=steps))
                last = self.iterates.latest.run
                run.move(last.x, last.value)  # Which is the result if a limit comes before a step.
                self.nlp.report_counts()
                try:
                    self.solve.follow(run, is_confirmed=True)
                finally:
                    self._detach(run)
                break
            except PatternGrew:
                if workspace.ip.theta_max:  # The run had begun.
                    z, start = workspace.variables, Start(workspace.duals, workspace.ip.mu)
                if (wider := _workspace(self.iterates, self.nlp)) is None:
                    return Stop.STALLED
                self.workspace = wider
        if run.stop is Stop.ITERATIONS and self.solve.is_spent:
            raise OutOfSteps
        self.iterates.note_run(run, self.iterates.latest.multipliers)
        return run.stop

    def _detach(self, run: Run) -> None:
        """Free a run of the workspace, and give it the multipliers for a later warm start."""
        self.nlp.report_counts()
        self.iterates.has_been_feasible |= self.workspace.ip.was_feasible and not self.nlp.is_lifted
        duals = self.workspace.duals * (not self.workspace.ip.is_restoring)
        run.method, run.memory = _METHOD, np.concatenate([run.memory, duals])
        self.iterates.latest.multipliers = -duals[: self.m]

    def _settle(self, stop: Stop) -> Examiner | Ending:
        """Return the examiner of a minimum, after going on from a saddle or with new scales."""
        for _ in range(MAX_RESCALINGS):
            if (
                stop is Stop.ROUNDING
                and not self.nlp.accuracy
                and self.workspace.has_outgrown_scales()
            ):
                stop = self._run_on(self.workspace.variables, keeps_scales=False)
        is_surrounded = False  # Whether runs from beside the point have found nothing lower.
        for _ in range(MAX_ESCAPES):
            if stop is not Stop.ROUNDING:
                return self._conclude_unbounded(None) if stop is Stop.UNBOUNDED else Ending.FAILED
            if self.nlp.accuracy:
                break
            examiner = Examiner(self.workspace, self._first_sizes)
            end, value = self.iterates.latest, self.workspace.objective
            is_minimum = examiner.is_minimum()
            self.nlp.report_counts()
            if examiner.diverging is not None:
                ending = self._follow_profile(examiner, examiner.diverging)
                if ending is Ending.UNATTAINED or (is_minimum and ending is not Ending.MINIMUM):
                    return ending
            if is_minimum:
                if is_surrounded or not (starts := examiner.bent_neighbours()):
                    return examiner
                stop, is_surrounded = self._run_from_beside(examiner, starts)
                continue
            if examiner.lower is None and not self.workspace.ip.delta_w:
                break
            multipliers = end.multipliers
            stop = self._run_on(
                self.perturbed(self.workspace.variables)
                if examiner.lower is None
                else examiner.lower
            )
            if stop is not Stop.UNBOUNDED and not (
                stop is Stop.ROUNDING and self.workspace.objective < value
            ):
                self.solve.return_to(end.run)
                self.iterates.note_run(end.run, multipliers)
                break
        return Ending.CONVERGED

    def _run_from_beside(self, examiner: Examiner, starts: list[Floats]) -> tuple[Stop, bool]:
        """Run from each start until one ends lower. Return also whether it had to come back."""
        z, warm = examiner.variables, Start(self.workspace.duals, _WEAK_MU)
        value, noise = _profile_point(examiner)
        for start in starts:
            stop, iterates = self._run(start, FIRST_STEPS, warm), self.iterates
            if stop is Stop.UNBOUNDED or (
                self.workspace.objective < value - noise
                and (stop is Stop.ROUNDING or iterates.constraints.hold_at(iterates.latest.run.x))
            ):
                return stop, False
        return self._run(z, FIRST_STEPS, warm), True

    def _follow_profile(self, examiner: Examiner, i: int) -> Ending:
        """Return what the profile of variable i shows. This workspace stays as it is."""
        z, end, bounds = examiner.variables, self.iterates.latest, self.nlp.bounds[:, i].copy()
        runs = InteriorRuns(self.iterates, Workspace(self.nlp, self.workspace.pattern))
        warm = Start(self.workspace.duals, _WEAK_MU)

        def point_at(place: float) -> ProfilePoint:
            if not bounds[0] <= place <= bounds[1]:
                return ProfilePoint(math.inf)
            self.nlp.bounds[:, i] = place
            if runs._run(z, FIRST_STEPS, warm) is Stop.ROUNDING:
                return _profile_point(Examiner(runs.workspace, self._first_sizes))
            return ProfilePoint(math.inf if runs.workspace.ip.is_infeasible else math.nan)

        try:
            first = math.copysign(GROWTH * self._first_sizes[i], z[i])
            return judge_profile(point_at, first, z[i], _profile_point(examiner))
        finally:
            self.nlp.bounds[:, i] = bounds
            self.solve.return_to(end.run)
            self.iterates.latest = end

    def _is_tight(self, examiner: Examiner) -> bool:
        """Whether the user's own functions are as good at the point as their relaxation is."""
        if not self.nlp.is_lifted:
            return True
        x, scales = examiner.variables[: self.n], self.workspace.row_scales
        constraints = self.iterates.constraints
        violations = np.abs(constraints.excess(constraints.values(x))) * scales[1 : self.m + 1]
        rise = self.iterates.evaluator.value(x) * scales[0] - examiner.values[0]
        is_as_low = rise <= examiner.noise + FEASIBLE * examiner.terms[0]
        return bool(is_as_low and (violations <= examiner.tolerances()[: self.m]).all())

    def _accept(self, examiner: Examiner) -> Ending:
        """Make the examined point the latest iterate, if the user's functions confirm it."""
        iterates, n, m = self.iterates, self.n, self.m
        run, evaluator = iterates.latest.run, iterates.evaluator
        x, gradient = examiner.variables[:n], np.empty(n)
        run.move(x, evaluator.value_and_gradient(x, gradient), gradient)
        run.finish(Stop.ROUNDING)
        iterates.note_run(run, examiner.multipliers()[:m])
        end, scales = iterates.latest, self.workspace.row_scales[1 : m + 1]
        end.spans = examiner.spans[1 : m + 1] / scales
        end.tolerances = examiner.tolerances()[:m] / scales
        is_confirmed = iterates.constraints.confirm(x) and evaluator.confirm(x, run.value)
        if not (is_confirmed and self.nlp.agrees(x, run.value, end.values)) or end.violated:
            return Ending.CONVERGED
        if not given_derivatives_match(end):
            iterates.remarks.append(wrong_derivative(end))
        end.is_strict_minimum = True
        end.is_at_kink = bool(examiner.is_active[self.nlp.splits].all(axis=0).any())
        if examiner.flat is not None:
            length = np.linalg.norm(examiner.flat[:n])
            moves_x = VISIBLE * length > np.linalg.norm(examiner.flat)  # Not only what is lifted.
            if moves_x:
                end.flat = [examiner.flat[:n] / length]
        return Ending.MINIMUM

    def _conclude_infeasible(self) -> Ending:
        """The multipliers of the restoration phase weigh the rows that contradict each other."""
        end, weights = self.iterates.latest, np.abs(self.workspace.point[Y, : self.m])
        end.spans = end.tolerances = ACCEPTABLE / self.workspace.row_scales[1 : self.m + 1]
        end.at_fault = np.flatnonzero(weights > RHO * math.sqrt(ACCEPTABLE)).tolist()
        return (
            Ending.INFEASIBLE
            if end.violated and not self.workspace.ip.was_feasible
            else Ending.FAILED
        )

    def _conclude_unbounded(self, start: Floats | None) -> Ending:
        """Far out, rounding hides any violation. So feasibility is settled near the `start`."""
        iterates, far = self.iterates, self.iterates.latest
        far.spans = far.tolerances = ACCEPTABLE * self.workspace.row_terms[: self.m]
        near = iterates.evaluator.value(iterates.x0)
        least_fall = max((near - self.workspace.objective) / 2, abs(near) / ACCEPTABLE)
        if far.violated or not (near - far.run.value > least_fall and is_feasible_far_out(far)):
            return Ending.FAILED
        if start is not None and self.m:
            self._run(start, FIRST_STEPS, Start(seeks_feasibility=True))
            if self.workspace.ip.is_infeasible:
                return self._conclude_infeasible()
            self.solve.return_to(far.run)
            iterates.latest = far
        return Ending.UNBOUNDED
