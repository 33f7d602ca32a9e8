"""Runs of the interior-point method: on which formulation, from where, and how they end."""

import math
from collections.abc import Iterator
from ctypes import addressof

import numpy as np

from talweg.methods.constrained.interior.iteration import ACCEPTABLE
from talweg.methods.constrained.interior.method import InteriorPoint
from talweg.methods.constrained.interior.state import RHO, Y
from talweg.methods.constrained.interior.workspace import FIRST_MU, MOST, Workspace, kkt_pattern
from talweg.methods.run import Run, Tolerances
from talweg.methods.search import Stop, iterate_length
from talweg.native.kernel import Floats
from talweg.problem.bounds import Box, generic_point, perturb
from talweg.problem.budget import OutOfSteps
from talweg.problem.evaluator import Derivatives
from talweg.problem.nlp.program import NonlinearProgram, PatternGrew
from talweg.problem.nlp.traced import OffPath, trace_together, traced_programs
from talweg.solve.constrained.iterates import Ending, Iterates
from talweg.verdict.constrained_derivatives import given_derivatives_match
from talweg.verdict.interior import Examiner

WARM_STEPS, FIRST_STEPS, MOST_STEPS = 50, 500, 3000
"""For a warm start, for the first cold one, and for the last, which gets Ipopt's limit."""
NEAR_MU = 1e-8
"""The barrier parameter beside a minimum: it moves a variable by at most 1e-4."""
CAUTIOUS = 10.0
"""The growth of the violation that a second run allows. An objective that is unbounded off the
constraints can lure the first far away."""
MAX_RESTARTS = 6
"""From a saddle, or with new scales or penalties."""
MAX_COST = 3e9
"""The nanoseconds of one factorisation beyond which the default prefers first-order methods."""

_METHOD = InteriorPoint()


class InteriorSearch:
    """Searches for the solve of `iterates`, and leaves its end as their latest."""

    def __init__(self, iterates: Iterates) -> None:
        self.iterates, self.solve = iterates, iterates.solve
        self.evaluator, self.constraints = iterates.evaluator, iterates.constraints
        self.is_named = type(self.solve.settings.method) is InteriorPoint
        box, n = self.evaluator.function.box, len(iterates.x0)
        self.bounds = np.array(box or (np.full(n, -np.inf), np.full(n, np.inf)))

    def search(self, x: Floats, only_kinks: bool = False, is_near: bool = False) -> Ending:
        """Search from x. With `only_kinks`, do nothing unless there are some to lift.

        If x `is_near` a minimum, the first run has a barrier too weak to push it away.
        """
        ending, duals = Ending.UNSUITED, _duals_of(self.solve.settings.earlier, x)
        for nlp in self._programs(x, only_kinks):
            try:
                found = self._search_program(nlp, x, duals, is_near)
            except OffPath:
                found = Ending.FAILED
            ending = ending if found is Ending.UNSUITED else found
            if found not in (Ending.FAILED, Ending.UNSUITED):
                break
        return ending

    def _programs(self, x: Floats, only_kinks: bool) -> Iterator[NonlinearProgram]:
        evaluator, constraints, sizes = self.evaluator, self.constraints, self.iterates.latest.sizes
        near, path = generic_point(x, sizes, evaluator.function.box), None
        everyone = [evaluator, *constraints.evaluators]
        if self.solve.settings.trace is not False and all(each.may_be_unrolled for each in everyone):
            path = trace_together(evaluator, constraints, x)
        has_run = False
        if path is not None:
            for program in traced_programs(path, evaluator, self.bounds, constraints.limits, near):
                if program.has_kinks or not only_kinks:
                    has_run = True
                    yield program
        is_differenced = any(each.derivatives is Derivatives.DIFFERENCES for each in everyone)
        is_covered = has_run and path is not None and not path.translation.has_guards
        if not (only_kinks or is_covered) and (self.is_named or not is_differenced):
            from talweg.problem.nlp.probed import probed_program  # Imports SciPy.

            if (probed := probed_program(evaluator, constraints, self.bounds, near, sizes)) is not None:
                yield probed

    def _search_program(self, nlp: NonlinearProgram, x: Floats, duals: Floats | None, is_near: bool) -> Ending:
        if (workspace := self._workspace(nlp)) is None:
            return Ending.UNSUITED
        self.workspace, z = workspace, nlp.start_from(x)
        if is_near:
            duals = np.append(-self.iterates.latest.multipliers, np.zeros(workspace.m))[: workspace.m]
        if duals is not None and len(duals) == workspace.m:
            if self._run(z, WARM_STEPS, duals, NEAR_MU if is_near else FIRST_MU) is Stop.ROUNDING:
                if (ending := self._conclude()) is not Ending.FAILED:
                    return ending
        ending = self._search_cold(z, FIRST_STEPS)
        was_slow = self.iterates.latest.run.stop is Stop.ITERATIONS
        if ending in (Ending.FAILED, Ending.INFEASIBLE):
            # Symmetry, as in a straight chain, may have kept the first run on a saddle.
            again = self._search_cold(self._perturbed(z), MOST_STEPS // 2, CAUTIOUS)
            if again is not Ending.FAILED or not was_slow:
                return again
            ending = self._search_cold(z, MOST_STEPS)
        return ending

    def _workspace(self, nlp: NonlinearProgram) -> Workspace | None:
        if "kkt" not in nlp.shared:
            nlp.shared["kkt"] = kkt_pattern(nlp)
        pattern = nlp.shared["kkt"]
        if pattern is None or (pattern.analysis.cost > MAX_COST and not self.is_named):
            return None
        return Workspace(nlp, pattern)

    def _search_cold(self, z: Floats, steps: int, leeway: float | None = None) -> Ending:
        """Run from z, and again with a growing penalty for as long as that leaves a kink loose."""
        nlp, ending = self.workspace.nlp, Ending.FAILED
        nlp.penalty = 0.0
        for _ in range(MAX_RESTARTS if nlp.has_penalty else 1):
            stop = self._run(z, steps, leeway=leeway)
            if stop is Stop.ROUNDING:
                ending = self._conclude()
            elif self.workspace.ip.is_infeasible:
                return self._conclude_infeasible()
            else:
                ending = self._conclude_unbounded(z) if stop is Stop.UNBOUNDED else Ending.FAILED
            if ending is not Ending.FAILED or stop not in (Stop.ROUNDING, Stop.UNBOUNDED):
                break
            nlp.penalty = 10 * nlp.penalty or self.workspace.unit_curvature
        return ending

    def _run(
        self, z: Floats, steps: int, duals: Floats | None = None, mu: float = FIRST_MU, leeway: float | None = None,
        seeks_feasibility: bool = False,
    ) -> Stop:
        """Run from z, make the end the latest iterate, and return why it stopped."""
        solve, n, nlp = self.solve, len(self.iterates.x0), self.workspace.nlp
        while True:
            workspace = self.workspace
            try:
                if not workspace.prepare(z, duals, mu):
                    return Stop.UNDEFINED
                workspace.ip.leeway = leeway or workspace.ip.leeway
                workspace.ip.seeks_feasibility = seeks_feasibility
                run = Run(_METHOD.on(addressof(workspace.ip), n), z[:n], Tolerances(maxiter=steps))
                try:
                    solve.follow(run, is_confirmed=True)
                finally:
                    self._keep(run)
                break
            except PatternGrew:
                z, duals = (workspace.variables, workspace.duals) if workspace.ip.theta_max else (z, duals)
                if (wider := self._workspace(nlp)) is None:
                    return Stop.STALLED
                self.workspace = wider
        if run.stop is Stop.ITERATIONS and solve.is_spent:
            raise OutOfSteps
        self.iterates.note_run(run, self._multipliers())
        return run.stop

    def _keep(self, run: Run) -> None:
        """Detach a run from its workspace, and give it the multipliers for a later warm start."""
        self.workspace.nlp.report_counts()
        run.method = _METHOD
        run.memory = np.concatenate([run.memory, self.workspace.duals])
        self.iterates.latest.multipliers = self._multipliers()

    def _multipliers(self) -> Floats:
        rows = self.workspace.duals[: self.constraints.size]
        return np.zeros(len(rows)) if self.workspace.ip.is_restoring else -rows

    def _perturbed(self, z: Floats) -> Floats:
        x = z[: len(self.iterates.x0)]
        step = 0.01 * self.iterates.latest.sizes * np.random.default_rng(0).standard_normal(len(x))
        return self.workspace.nlp.start_from(perturb(x, step, Box(*self.bounds)))

    def _conclude(self) -> Ending:
        """Test where a run has converged, and go on from a saddle or with better scales."""
        for _ in range(MAX_RESTARTS):
            workspace, value = self.workspace, self.iterates.latest.run.value
            if workspace.nlp.accuracy:
                return Ending.CONVERGED
            if workspace.has_outgrown_scales():
                stop = self._run(workspace.variables, FIRST_STEPS, workspace.duals)
            else:
                examiner = Examiner(workspace)
                is_minimum, lower, flat = examiner.examine()
                if not self._is_tight(examiner):
                    return Ending.FAILED
                if is_minimum:
                    return self._accept(examiner, flat)
                if lower is None and not workspace.ip.delta_w:
                    return Ending.CONVERGED
                z, before = workspace.variables, (self.iterates.latest.run.x.copy(), self._multipliers())
                stop = self._run(self._perturbed(z) if lower is None else lower, FIRST_STEPS, workspace.duals)
                if stop is not Stop.UNBOUNDED and not (stop is Stop.ROUNDING and self.iterates.latest.run.value < value):
                    self.iterates.move(*before)
                    return Ending.CONVERGED
            if stop is not Stop.ROUNDING:
                return self._conclude_unbounded(None) if stop is Stop.UNBOUNDED else Ending.FAILED
        return Ending.CONVERGED

    def _is_tight(self, examiner: Examiner) -> bool:
        """Whether the user's own functions are as good at the point as their relaxation is."""
        workspace, m = self.workspace, self.constraints.size
        if not workspace.nlp.is_lifted:
            return True
        x = (examiner.x * workspace.scales)[: len(self.iterates.x0)]
        scales, tolerances = workspace.row_scales, examiner.tolerances()[:m]
        violations = np.abs(self.constraints.excess(self.constraints.values(x))) * scales[1 : m + 1]
        rise = self.evaluator.value(x) * scales[0] - examiner.values[0]
        allowed = examiner.noise + ACCEPTABLE / MOST * examiner.terms[0]
        return bool((violations <= tolerances).all() and rise <= allowed)

    def _accept(self, examiner: Examiner, flat: Floats | None) -> Ending:
        iterates, workspace, m = self.iterates, self.workspace, self.constraints.size
        n, run = len(iterates.x0), iterates.latest.run
        x, gradient = (examiner.x * workspace.scales)[:n], np.empty(n)
        run.move(x, self.evaluator.value_and_gradient(x, gradient), gradient)
        run.finish(Stop.ROUNDING)
        iterates.note_run(run, examiner.multipliers()[:m])
        end, scales = iterates.latest, workspace.row_scales[1 : m + 1]
        end.spans, end.tolerances = examiner.spans[1 : m + 1] / scales, examiner.tolerances()[:m] / scales
        is_confirmed = self.constraints.confirm(x) and self.evaluator.confirm(x, run.value)
        if not (is_confirmed and workspace.nlp.agrees(x, run.value, end.values)) or end.violated:
            return Ending.CONVERGED
        if not given_derivatives_match(end):
            return Ending.CONVERGED
        end.is_strict_minimum = True
        if flat is not None and (length := np.linalg.norm(flat[:n])) > np.linalg.norm(flat) / MOST:
            end.flat = [flat[:n] / length]
        return Ending.MINIMUM

    def _conclude_infeasible(self) -> Ending:
        """The multipliers of the restoration phase weigh the rows that contradict each other."""
        weights = np.abs(self.workspace.point[Y, : self.constraints.size])
        end = self.iterates.latest
        end.spans = end.tolerances = ACCEPTABLE / self.workspace.row_scales[1 : len(weights) + 1]
        end.at_fault = np.flatnonzero(weights > RHO * math.sqrt(ACCEPTABLE)).tolist()
        return Ending.INFEASIBLE if end.violated else Ending.FAILED

    def _conclude_unbounded(self, start: Floats | None) -> Ending:
        """Far out, rounding hides any violation. So feasibility is settled near the `start`."""
        iterates, nlp = self.iterates, self.workspace.nlp
        far, relaxed = iterates.latest, self.workspace.objective
        far.spans = far.tolerances = ACCEPTABLE * self.workspace.row_terms[: self.constraints.size]
        near = self.evaluator.value(iterates.x0)
        if far.violated or not far.run.value - near < min((relaxed - near) / 2, -abs(near) / ACCEPTABLE):
            return Ending.FAILED
        if start is not None and nlp.limits.size:
            self._run(start, FIRST_STEPS, seeks_feasibility=True)
            if self.workspace.ip.is_infeasible:
                return self._conclude_infeasible()
            self.solve.return_to(far.run)
            iterates.latest = far
        return Ending.UNBOUNDED


def _duals_of(earlier: Run | None, x: Floats) -> Floats | None:
    """Return the multipliers of a result that is to be continued."""
    if earlier is None or type(earlier.method) is not InteriorPoint or earlier.n != len(x):
        return None
    return earlier.memory[iterate_length(earlier.n) :]
