"""Runs the kernels of the tests on one subject, and reads their evidence."""

from ctypes import addressof

import numpy as np

from talweg.methods.nonsmooth.shor import Shor
from talweg.methods.run import Tolerances
from talweg.methods.runner import Runner
from talweg.native.kernel import Floats
from talweg.verdict import lanczos, profile, quadratic, scales
from talweg.verdict.finding import VERDICTS, Finding, Point
from talweg.verdict.lanczos import Doubt, Stage
from talweg.verdict.sections import FLAT, JUMP, LEVEL
from talweg.verdict.site import Notes, Outcome, begin, view_site, work_length
from talweg.verdict.subject import Subject, unit
from talweg.verdict.thresholds import FAR, MISFIT
from talweg.verdict.valley import Course, valley_length
from talweg.verdict.verdict import Test

_PASSED = (Outcome.STRICT, Outcome.DEGENERATE)
WITH_LOWER = (Outcome.NEWTON, Outcome.SLOPE, Outcome.SADDLE, Outcome.MAXIMUM, Outcome.PLATEAU)


class Examination:
    """The tests along all axes if it `is_dense`, and else along a few directions from Lanczos."""

    checked: int | None = None

    def __init__(self, subject: Subject, is_dense: bool, is_thorough: bool) -> None:
        self.subject, self.is_dense, x = subject, is_dense, subject.x
        rank, is_lean = len(x) if is_dense else 1, not (is_dense or is_thorough or subject.box)
        self.work = np.empty(work_length(len(x), rank, is_lean))
        self.notes = notes = Notes.from_buffer(self.work.data)
        begin(notes, subject.f, len(x), rank, subject.g is not None, subject.slack)
        notes.is_lean, notes.descent = is_lean, subject.descent
        notes.trusts_gradient = subject.trusts_gradient
        notes.least_noise = max(subject.least_noise, subject.step)
        self.site, self.tests, self.flat = view_site(self.work), list[Test](), list[Floats]()
        g = x if subject.g is None else subject.g
        self._arguments = addressof(subject.evaluator.objective), x, g, subject.x0, self.work

    def measure_noise(self, ignores_scatter: bool = False) -> int:
        """Make the tests thorough, and return POLE or OPEN."""
        self.tests.append(Test.NOISE)
        with self.subject.in_force():
            outcome = scales.run(*self._arguments, int(ignores_scatter))
        self.notes.is_noisy |= self.subject.step > 0
        return outcome

    def test(self) -> int:
        """Return the `Outcome`. A jump or a wrong gradient leaves it open, as a quick test may."""
        self.tests += [Test.KKT, Test.HESSIAN if self.is_dense else Test.LANCZOS]
        with self.subject.in_force():
            return self._test_directions(False) if self.is_dense else self._test_by_lanczos()

    def finding(self, outcome: int) -> Finding:
        notes, site, subject = self.notes, self.site, self.subject
        finding = Finding(VERDICTS[Outcome(outcome)])
        finding.outcome, finding.tests, finding.checked = outcome, self.tests, self.checked
        finding.noise, finding.is_noisy = notes.noise, bool(notes.is_noisy)
        finding.descent, finding.is_pole = notes.descent, outcome == Outcome.POLE
        if Test.KKT not in self.tests:
            return finding
        finding.is_kinked, finding.newton_length = bool(notes.has_kink), notes.newton_length
        finding.work, finding.remaining = self.work if self.is_dense else None, notes.reduction
        if not self.is_dense:
            finding.held = self._held
        elif notes.has_jumps:
            finding.cliffs = np.flatnonzero(site.shapes == JUMP).tolist()
        if outcome in WITH_LOWER:
            way = np.subtract(site.lowest, subject.x, out=site.point)  # Memory is dear if wide.
            finding.direction = unit(way, out=way)
            finding.remaining = notes.value - notes.lowest
        if outcome in WITH_LOWER or (outcome == Outcome.STRICT and notes.has_newton_point):
            finding.lower = Point(site.lowest, notes.lowest)
        elif outcome == Outcome.TAIL:
            finding.is_fading, finding.direction = True, unit(site.lowest)
            finding.undetermined = self._involved([finding.direction])
        if outcome in _PASSED:
            finding.flat, finding.undetermined = self.flat, self._involved(self.flat)
        return finding

    def _test_directions(self, is_suspect: bool) -> int:
        """Test the site's directions. One that `is_suspect` needs a profile, whatever it shows."""
        notes, site = self.notes, self.site
        outcome = quadratic.run(*self._arguments)
        if is_suspect and outcome == Outcome.STRICT:
            outcome = Outcome.OPEN
        if quadratic.needs_profiles(notes, outcome):
            outcome = self._follow_profiles()
            self.flat += map(unit, site.V[(site.shapes == LEVEL) | (site.shapes == FLAT)])
        return outcome

    def _follow_profiles(self) -> int:
        subject, effort, is_kinked = self.subject, self.subject.effort, self.notes.is_kinked
        self.tests += [
            t for t in (Test.PROFILE, Test.KINKS)[: 1 + is_kinked] if t not in self.tests
        ]
        if is_kinked and effort.kink_steps:
            runner = Runner(Shor(), subject.x, Tolerances(maxiter=effort.kink_steps))
        else:
            inverses = None
            if not self.is_dense and hasattr(effort.method, "prime"):
                inverses = np.where(self.site.widths, self.site.widths, subject.sizes) ** 2
                inverses /= self.notes.curvature
            runner = Runner(effort.method, subject.x, Tolerances(maxiter=effort.steps), inverses)
        memory = np.empty(valley_length(len(subject.x)))
        outcome = profile.run(*self._arguments, memory, runner.address)
        if Course.from_buffer(memory.data).is_cut_short and not (self.is_dense or is_kinked):
            self.checked = effort.products
        return outcome

    def _test_by_lanczos(self) -> int:
        subject, notes, n = self.subject, self.notes, len(self.subject.x)
        budget, outcome = subject.effort.products, int(Outcome.STRICT)
        steps, axes = np.empty(n, np.float32), np.empty((6, n if subject.g is None else 0))
        notes.reduction = 0.0
        for stage in Stage:
            if stage is Stage.PATH and not notes.is_thorough:
                continue
            doubt = lanczos.run(*self._arguments, steps, axes, stage.value, budget)
            self._held = np.flatnonzero(steps == 0).tolist() if subject.box else ()
            if doubt == Doubt.TRUNCATED:
                if subject.effort.may_be_dense:
                    return Outcome.OPEN
                self.checked = budget
            if doubt == Doubt.SINGULAR and not notes.is_thorough:
                return Outcome.OPEN
            if doubt != Doubt.EMPTY:
                is_suspect = doubt == Doubt.SINGULAR or (
                    notes.is_thorough and stage is Stage.WEAKEST
                )
                found = self._test_directions(is_suspect)
                if found == Outcome.NEWTON and stage is not Stage.NEWTON:
                    continue  # The whole Newton step will do better.
                outcome = found if found != Outcome.STRICT else outcome
                if found not in _PASSED or notes.is_kinked:
                    break
        return outcome

    def _involved(self, directions: list[Floats]) -> list[int]:
        """Return the variables that move by a fair share of their size along any direction."""
        if not directions:
            return []
        moves, x = np.abs(directions), np.abs(self.subject.x)
        most = (moves / self.subject.sizes).max(axis=1, keepdims=True)
        least = FAR * MISFIT * most
        # One that has shrunk towards zero goes by its own digits, unless those are all rounding.
        is_moved = (moves > least * self.subject.sizes) | (
            (least * x < moves) & (FAR * moves < most * x)
        )
        return np.flatnonzero(is_moved.any(axis=0)).tolist()
