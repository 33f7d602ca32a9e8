"""Runs the kernels of the optimality tests at one point, and turns their output into a finding."""

from ctypes import addressof

import numpy as np

from talweg.methods.nonsmooth.shor import Shor
from talweg.methods.run import Tolerances
from talweg.methods.runner import Runner
from talweg.native.kernel import Floats
from talweg.verdict import lanczos, profile, quadratic, scales
from talweg.verdict.continuation import ProfileState, profile_length
from talweg.verdict.finding import VERDICTS, Finding, Point
from talweg.verdict.lanczos import LanczosStage, Termination
from talweg.verdict.local_model import ModelInfo, Outcome, begin, view_model, work_length
from talweg.verdict.local_problem import LocalProblem, involved, unit
from talweg.verdict.sections import FLAT, JUMP, LEVEL
from talweg.verdict.verdict import Test

_PASSED = (Outcome.STRICT, Outcome.DEGENERATE)
WITH_LOWER = (Outcome.NEWTON, Outcome.SLOPE, Outcome.SADDLE, Outcome.MAXIMUM, Outcome.PLATEAU)


class Examination:
    """The tests on the whole reduced Hessian if `is_dense`, and else along Lanczos directions."""

    checked: int | None = None

    def __init__(self, problem: LocalProblem, is_dense: bool, is_thorough: bool) -> None:
        self.problem, self.is_dense, x = problem, is_dense, problem.x
        rank, is_lean = len(x) if is_dense else 1, not (is_dense or is_thorough or problem.box)
        self.work = np.empty(work_length(len(x), rank, is_lean))
        self.info = info = ModelInfo.from_buffer(self.work.data)
        begin(info, problem.f, len(x), rank, problem.g is not None, problem.slack)
        info.is_lean, info.descent = is_lean, problem.descent
        info.trusts_gradient = problem.trusts_gradient
        info.least_noise = max(problem.least_noise, problem.step)
        self.model, self.tests, self.flat = view_model(self.work), list[Test](), list[Floats]()
        g = x if problem.g is None else problem.g
        self._arguments = addressof(problem.evaluator.objective), x, g, problem.x0, self.work

    def measure_noise(self, ignores_scatter: bool = False) -> int:
        """Estimate the noise, which makes the later tests thorough. Return POLE or OPEN."""
        self.tests.append(Test.NOISE)
        with self.problem.in_force():
            outcome = scales.run(*self._arguments, int(ignores_scatter))
        self.info.is_noisy |= self.problem.step > 0
        return outcome

    def test(self) -> int:
        """Return the `Outcome`. A jump or a wrong gradient leaves it open, as a quick test may."""
        self.tests += [Test.KKT, Test.HESSIAN if self.is_dense else Test.LANCZOS]
        with self.problem.in_force():
            return self._test_directions(False) if self.is_dense else self._test_by_lanczos()

    def finding(self, outcome: int) -> Finding:
        info, model, problem = self.info, self.model, self.problem
        finding = Finding(VERDICTS[Outcome(outcome)])
        finding.outcome, finding.tests, finding.checked = outcome, self.tests, self.checked
        finding.noise, finding.is_noisy = info.noise, bool(info.is_noisy)
        finding.descent, finding.is_pole = info.descent, outcome == Outcome.POLE
        if Test.KKT not in self.tests:
            return finding
        finding.is_kinked, finding.newton_length = bool(info.has_kink), info.newton_length
        finding.work, finding.remaining = self.work if self.is_dense else None, info.reduction
        if not self.is_dense:
            finding.held = self._active
        elif info.has_jumps:
            finding.cliffs = np.flatnonzero(model.shapes == JUMP).tolist()
        if outcome in WITH_LOWER:
            step = np.subtract(model.lowest, problem.x, out=model.point)  # Memory is dear if wide.
            finding.direction = unit(step, out=step)
            finding.remaining = info.value - info.lowest
        if outcome in WITH_LOWER or (outcome == Outcome.STRICT and info.has_newton_point):
            finding.lower = Point(model.lowest, info.lowest)
        elif outcome == Outcome.UNATTAINED:
            finding.is_fading, finding.direction = True, unit(model.lowest)
            finding.undetermined = involved([finding.direction], problem.x, problem.sizes)
        if outcome in _PASSED:
            finding.flat = self.flat
        if outcome in _PASSED and self.flat:
            finding.undetermined = involved(self.flat, problem.x, problem.sizes)
        return finding

    def _test_directions(self, is_suspect: bool) -> int:
        """Test the model's directions. One that `is_suspect` needs a profile, whatever it shows."""
        info, model = self.info, self.model
        outcome = quadratic.run(*self._arguments)
        if is_suspect and outcome == Outcome.STRICT:
            outcome = Outcome.OPEN
        if quadratic.needs_profiles(info, outcome):
            outcome = self._follow_profiles()
            self.flat += map(unit, model.V[(model.shapes == LEVEL) | (model.shapes == FLAT)])
        return outcome

    def _follow_profiles(self) -> int:
        problem, effort, is_kinked = self.problem, self.problem.effort, self.info.is_kinked
        tests = (Test.PROFILE, Test.KINKS) if is_kinked else (Test.PROFILE,)
        self.tests += [test for test in tests if test not in self.tests]
        if is_kinked and effort.kink_steps:
            runner = Runner(Shor(), problem.x, Tolerances(maxiter=effort.kink_steps))
        else:
            inverses = None
            if not self.is_dense and hasattr(effort.method, "prime"):
                inverses = np.where(self.model.widths, self.model.widths, problem.sizes) ** 2
                inverses /= self.info.curvature
            runner = Runner(effort.method, problem.x, Tolerances(maxiter=effort.steps), inverses)
        memory = np.empty(profile_length(len(problem.x)))
        outcome = profile.run(*self._arguments, memory, runner.address)
        if ProfileState.from_buffer(memory.data).is_cut_short and not (self.is_dense or is_kinked):
            self.checked = effort.products
        return outcome

    def _test_by_lanczos(self) -> int:
        problem, info, n = self.problem, self.info, len(self.problem.x)
        budget, outcome = problem.effort.products, int(Outcome.STRICT)
        steps, axes = np.empty(n, np.float32), np.empty((6, n if problem.g is None else 0))
        info.reduction = 0.0
        for stage in LanczosStage:
            if stage is LanczosStage.PATH and not info.is_thorough:
                continue
            termination = lanczos.run(*self._arguments, steps, axes, stage.value, budget)
            self._active = np.flatnonzero(steps == 0).tolist() if problem.box else ()
            if termination == Termination.TRUNCATED:
                if problem.effort.may_be_dense:
                    return Outcome.OPEN
                self.checked = budget
            if termination == Termination.SINGULAR and not info.is_thorough:
                return Outcome.OPEN
            if termination != Termination.EMPTY:
                is_suspect = termination == Termination.SINGULAR
                is_suspect |= bool(info.is_thorough) and stage is LanczosStage.LEAST_CURVED
                found = self._test_directions(is_suspect)
                if found == Outcome.NEWTON and stage is not LanczosStage.NEWTON:
                    continue  # The whole Newton step will do better.
                outcome = found if found != Outcome.STRICT else outcome
                if found not in _PASSED or info.is_kinked:
                    break
        return outcome
