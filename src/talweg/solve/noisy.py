"""The default strategy for a black box whose values turn out to be noisy."""

from typing import Any

import numpy as np

from talweg.methods.derivative_free.conjugate_bfgs import ConjugateSearch, NoisyBFGS
from talweg.methods.run import Run
from talweg.methods.search import Stop
from talweg.native.kernel import Floats
from talweg.problem.blackbox.noise_level import NoiseLevel
from talweg.problem.bounds import clip
from talweg.solve import sizes
from talweg.solve.assessment import conclude
from talweg.solve.solving import Solve
from talweg.solve.tolerance import is_out_of_range
from talweg.verdict.finding import Finding
from talweg.verdict.judge import is_cheap_to_average, sample_sizes
from talweg.verdict.local_model import Outcome
from talweg.verdict.response_surface import ResponseSurface
from talweg.verdict.thresholds import CLEAR
from talweg.verdict.verdict import Verdict

_SLIGHT = 1e-6
"""Of the descent. Ripples below this change none of the six digits that are usually quoted."""
_DOUBLINGS = 3
"""Of the jitter that a test allows for. In a sum of squares it grows with the root of the value,
and so is up to seven times larger at the probes than where it was measured."""


class NoisySolve:
    """A search from x, where the noise was found at the value f, down to the noise floor."""

    _understated = 0.0  # By the last test.

    def __init__(self, solve: Solve, level: NoiseLevel, x: Floats, f: float, x0: Floats) -> None:
        self._solve, self._level, self._x0 = solve, level, x0
        level.fit_sizes(x, f, x0)
        self._start_search(x, f)
        self._run = Run(NoisyBFGS(), x0, solve.settings.tolerances)
        self._run.move(x, f)
        solve.return_to(self._run)

    def _start_search(self, x: Floats, f: float) -> None:
        box = self._solve.evaluator.function.box
        self._search = ConjugateSearch(self._level, x, f, self._level.typical, box)

    def carry_out(self) -> tuple[Run, Finding]:
        """Search and test in turn, by ever larger means while those are called for."""
        run, level, finding = self._run, self._level, self.search_and_test()
        asked, jitter = self._solve.settings.average, 0.0
        for count in sample_sizes(asked) if level.is_random else ():
            if finding is None or not (asked or self._should_average(finding, count)):
                break
            level.average(count)
            finding = self.search_and_test()
        if finding and self._may_be_shape():
            return conclude(self._solve, run, self._x0)
        if finding and finding.verdict is Verdict.UNVERIFIED and level.is_jitter(run.x, run.value):
            if (finding := self._test_through_jitter(finding)) is not None:
                return run, finding
            jitter = level.noise(run.value)
        if level.has_ceased or (finding is not None and self._may_be_steps(finding)):
            return conclude(self._solve, run, self._x0)
        if finding is not None and finding.verdict is not Verdict.UNVERIFIED:
            return run, finding
        if finding is None or finding.is_kinked or not level.is_random:
            return conclude(self._solve, run, self._x0, jitter, self._go_on)  # Knows more shapes.
        finding.cause = (
            f"the values' noise of {finding.noise:.1g} hides the shape of the function here. "
            "The option `average` lowers it, by so many calls for each value"
        )
        return run, finding

    def _test_through_jitter(self, finding: Finding) -> Finding | None:
        """Test again with ever more allowance for jitter, which may have spoilt this `finding`.

        Finer tests would only find the rim of one smooth piece. But they are needed for a kink,
        which unlike a spike shows at every length: then the result is None.
        """
        is_kink, noise = finding.is_kinked and not self._understated, finding.noise
        for _ in range(_DOUBLINGS):
            self._level.margin *= max(self._understated, 2.0)
            if (again := self.search_and_test()) is None:
                break
            if again.verdict is Verdict.MINIMUM:
                return again
            is_kink &= again.is_kinked and not self._understated
        else:
            if not is_kink:
                finding.is_kinked = False
                finding.cause = (
                    f"the values jump by {noise:.1g} or more, which hides the function's shape "
                    "here. If it calls an adaptive solver, tighten that solver's tolerances"
                )
                return finding
        self._level.margin = 1.0
        return None

    def _may_be_shape(self) -> bool:
        """Whether the noise is a smooth oscillation, too large beside the descent to be ignored."""
        level, x, f = self._level, self._run.x, self._run.value
        if level.is_random or level.digits is not None:
            return False
        is_slight = level.noise(f) < _SLIGHT * (self._solve.evaluator.value(self._x0) - f)
        return not is_slight and level.is_continuous(x, f)

    def _may_be_steps(self, finding: Finding) -> bool:
        """Whether what passed for noise further up may be the pieces of a count or a `floor`."""
        level, f = self._level, self._run.value
        if level.is_random or level.digits is not None:
            return False
        if finding.verdict is Verdict.PLATEAU and not level.is_jitter(self._run.x, f):
            return True
        if abs(f) > CLEAR * finding.noise and finding.noise < 1:  # A count may have a large offset.
            return False
        return level.is_stale or float(f).is_integer()

    def _should_average(self, finding: Finding, count: int) -> bool:
        is_open = finding.verdict is not Verdict.MINIMUM and not finding.is_kinked
        return is_open and is_cheap_to_average(self._solve.evaluator, self._run.x, count)

    def search_and_test(self) -> Finding | None:
        """Return the verdict at the noise floor, or None if the search has ended otherwise."""
        solve, run = self._solve, self._run
        for _ in range(sizes.MAX_ROUNDS):
            run.finish(self._descend())
            if run.stop is not Stop.ROUNDING:
                return None
            self._go_to_lowest()
            search = self._search
            assumed = search.noise
            run.progress.value = search.f = self._level.settle(search.x, search.f)
            if self._level.has_ceased:
                return None
            if self._level.finds_coarser(search.x, search.f):
                self._start_search(search.x, search.f)  # It has learnt the shape of one piece only.
                continue
            if search.noise < assumed / 4:  # Two estimates of one noise seldom differ by more.
                continue
            is_dense = run.n <= sizes.ALWAYS_DENSE or run.n**2 <= solve.evaluator.counts()[0]
            with solve.evaluator.probing() as failures, np.errstate(all="ignore"):
                finding = (surface := ResponseSurface(search, is_dense)).judge()
            self._understated = surface.understated
            finding.run, lower, finding.lower = run, finding.lower, None
            if lower is not None:
                solve.jump(run, *lower, search.g)
                search.resume(lower.x, lower.value, None)
            if finding.outcome != Outcome.SLOPE:
                if not len(finding.flat):  # Along a valley, the lowest point may be anywhere.
                    self._go_to_lowest()
                return None if failures else finding
        return None

    def _go_to_lowest(self) -> None:
        """Undo any rise that the relaxed line search has accepted, if the values repeat exactly."""
        if (lowest := self._level.lowest) is not None and lowest[1] < self._search.f:
            self._solve.jump(self._run, *lowest, self._search.g)
            self._search.resume(*lowest, None)

    def _go_on(self, _: Solve, run: Run, root: Floats | None) -> Run:
        B: Any = None if root is None or len(root) < run.n else np.linalg.pinv(root.T @ root)
        self._search.resume(run.x.copy(), run.value, B)
        run.finish(self._descend())
        return run

    def _descend(self) -> Stop:
        """Let the run follow the search, and return why that has ended."""
        solve, run, search = self._solve, self._run, self._search
        given = run.tolerances
        search.resume(search.x, search.f, None)
        for _ in range(sizes.general_attempt(run.n, is_traced=False).steps):
            with np.errstate(all="ignore"):
                if not search.step():
                    return Stop.ROUNDING
            length, change = np.linalg.norm(search.x - run.x), abs(search.f - run.value)
            projected = clip(search.x - search.g, search.box) - search.x
            run.progress.slope = np.linalg.norm(projected, given.norm)
            solve.jump(run, search.x, search.f, search.g)
            run.progress.step_length = length
            if is_out_of_range(run.value, np.abs(run.x).max(), np.abs(run.x0).max()):
                return Stop.UNBOUNDED
            if run.progress.slope < given.gtol:
                return Stop.GRADIENT
            if length < given.xtol or change < given.ftol * max(abs(run.value), 1.0):
                return Stop.STEP if length < given.xtol else Stop.VALUE
        return Stop.ITERATIONS
