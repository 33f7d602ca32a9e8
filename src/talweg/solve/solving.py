"""One solve from start to result: limits, callback, history and Ctrl-C around its runs."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from typing import Any

import numpy as np

from talweg.cluster.workers import opened
from talweg.errors import DomainError, attach_result
from talweg.methods.history import Recorder
from talweg.methods.method import Method
from talweg.methods.quasi_newton.bfgs import BFGS
from talweg.methods.run import Run, Tolerances
from talweg.methods.search import Stop
from talweg.native.kernel import Floats
from talweg.problem.budget import Budget, OutOfEvaluations, OutOfSteps, OutOfTime, StoppedByCallback
from talweg.problem.evaluator import Evaluator
from talweg.solve.callback import Observer
from talweg.solve.hess_inv.sources import source_of
from talweg.solve.inputs import point_of
from talweg.solve.result import Result
from talweg.solve.settings import Settings, read_settings, settings_to_continue
from talweg.types import (
    Callback,
    MethodLike,
    Options,
)
from talweg.verdict.finding import Finding
from talweg.verdict.verdict import Verdict

_UNDEFINED = (Stop.UNDEFINED, Stop.UNBOUNDED)
_LIMITS = (Stop.EVALUATIONS, Stop.TIME, Stop.CALLBACK)
_SILENT = Settings(progress=False)

CUT_SHORT = (OutOfEvaluations, OutOfTime, StoppedByCallback, OutOfSteps)
"""What ends a solve wherever it is."""
_STOPS = dict(zip(CUT_SHORT, (*_LIMITS, Stop.ITERATIONS))) | {KeyboardInterrupt: Stop.INTERRUPTED}


def cut_short(run: Run, cause: BaseException) -> Finding:
    """Return the finding on a solve that a limit or an interruption has ended."""
    stop = next(stop for kind, stop in _STOPS.items() if isinstance(cause, kind))
    is_interrupted = stop in (Stop.CALLBACK, Stop.INTERRUPTED)
    finding = Finding(Verdict.INTERRUPTED if is_interrupted else Verdict.BUDGET, run)
    finding.stop = stop
    return finding


def read_call(
    x0: Any, method: MethodLike | None, tol: float | None, options: Options | None
) -> tuple[Any, Settings]:
    """Return the start and the settings of a call, whose `x0` may be a result to continue."""
    if type(x0) is Result:
        return x0.x, settings_to_continue(x0.run, x0.settings, method, tol, options)
    return point_of(x0), read_settings(method, tol, options)


@lru_cache(maxsize=256)
def at_most(tolerances: Tolerances, steps: int) -> Tolerances:
    """Return the `tolerances` for one run of no more than so many steps."""
    return replace(tolerances, maxiter=min(tolerances.maxiter, steps))


def _prime(run: Run, H: Floats) -> None:
    """Begin BFGS with this inverse Hessian. As in SciPy, no other method has a use for it."""
    if len(H) != run.n:
        raise ValueError(f"hess_inv0 has {len(H)} rows, for {run.n} variables.")
    if isinstance(run.method, BFGS):
        run.method.prime(run.state, run.n, H)


class Solve:
    """A solve in progress. A strategy calls `search` once or more, and the counts add up.

    `run` is the latest run, which the result describes if the strategy is cut short.
    """

    __slots__ = (
        *("_earlier_steps", "_notify", "_recorder"),
        *("budget", "evaluator", "hess_inv0", "is_feasible", "is_looking_ahead", "run", "settings"),
    )

    _notify: Observer | None
    is_feasible: Callable[[Floats], bool] | None
    """The test of any constraints, which a point must pass to meet `f_target`."""
    is_looking_ahead: bool
    """Whether this solve only shows where another would lead. It then starts no such solve."""
    hess_inv0: Any
    """The inverse Hessian with which the next run is to begin, if one is known."""

    def __init__(self, evaluator: Evaluator, settings: Settings, callback: Callback | None) -> None:
        if settings.if_wide is not None and evaluator.function.layout.size > settings.if_wide[0]:
            settings = settings.if_wide[1]
        self.evaluator, self.settings = evaluator, settings
        self._notify = (
            None if callback is None else Observer(callback, evaluator, settings.passes_state)
        )
        self._recorder: Recorder | None = None
        if settings.record:
            self._recorder = Recorder(evaluator, evaluator.function.layout.size)
        self.run: Run | None = None
        self._earlier_steps, self.is_looking_ahead = 0, False
        self.budget = Budget(settings.maxfev, settings.maxtime, settings.progress, settings.average)
        self.is_feasible, self.hess_inv0 = None, settings.hess_inv0
        evaluator.begin(self.budget)

    @classmethod
    def around(cls, evaluator: Evaluator, settings: Settings = _SILENT) -> "Solve":
        """Return a solve hidden from the user, which keeps the evaluator's counts and limits."""
        solve = cls.__new__(cls)
        solve.evaluator, solve.settings, solve.is_feasible = evaluator, settings, None
        solve.budget = evaluator.budget or Budget(math.inf, math.inf, progress=False)
        solve.run, solve._earlier_steps, solve._notify, solve._recorder = None, 0, None, None
        solve.hess_inv0, solve.is_looking_ahead = None, False
        return solve

    @property
    def nit(self) -> int:
        """The steps of all runs so far."""
        return 0 if self.run is None else self._earlier_steps + self.run.progress.nit

    @property
    def is_spent(self) -> bool:
        """Whether `maxiter` allows no further step."""
        return self.nit >= self.settings.tolerances.maxiter

    def meets_target(self, x: Floats, value: float) -> bool:
        """Whether the point x, of this value, ends the solve by `f_target`."""
        target = self.settings.f_target
        if target is None or not value <= self.evaluator.function.sign * target:
            return False
        return self.is_feasible is None or self.is_feasible(x)

    def follow_changes(self, evaluators: list[Evaluator]) -> None:
        """Let these evaluators, too, see what the callback changes in their functions."""
        if self._notify is not None:
            self._notify.follow_changes(evaluators)

    def search(self, method: Method, x: Floats, tolerances: Tolerances) -> Run:
        """Run `method` from x until it stops, and confirm the trace against the user's function.

        A limit of time or evaluations, or the callback, ends the solve by raising.
        """
        if method.memory_sizes:
            return self.follow(Run(method, x, tolerances))
        before = time.perf_counter()
        run = Run(method, x, tolerances)
        self.budget.started += time.perf_counter() - before  # Compiling is not searching.
        return self.follow(run)

    def try_for(self, steps: int, method: Method, x: Floats) -> Run:
        """Search within the solve's tolerances, for at most so many steps."""
        given = self.settings.tolerances
        return self.search(method, x, given if steps >= given.maxiter else at_most(given, steps))

    def follow(self, run: Run, is_confirmed: bool = False) -> Run:
        """Do as `search` does, with a run that is prepared already or has stopped before.

        A run that `is_confirmed` by its caller is not checked against the user's function.
        """
        first, evaluator = self.run is None, self.evaluator
        if first:
            self.run = run
            if self.settings.earlier is not None:
                run.take_over(self.settings.earlier, evaluator)
        if self.hess_inv0 is not None:
            _prime(run, np.array(self.hess_inv0))
            self.hess_inv0 = None
        self._advance(run, 0 if first else self.nit, run.tolerances.maxiter)
        stop = run.stop
        while not is_confirmed and (
            (run.stop is Stop.UNDEFINED and evaluator.switch_to_limits(run.x))
            or not evaluator.confirm(run.x, run.progress.value)
        ):
            done = self.nit
            run.restart()
            self._advance(run, done, 0 if stop is Stop.CALLBACK else run.tolerances.maxiter)
            stop = stop if stop is Stop.CALLBACK else run.stop
        if stop in _LIMITS:
            raise CUT_SHORT[_LIMITS.index(stop)]
        if first and not run.progress.started and stop in _UNDEFINED and not self.nit:
            raise self._undefined_start(run)
        return run

    def jump(self, run: Run, x: Floats, value: float, gradient: Floats | float = math.nan) -> None:
        """Move `run` to a point that was found by other means, as one more step."""
        if self.is_spent:
            raise OutOfSteps
        run.move(x, value, gradient)
        self.run, self._earlier_steps = run, self.nit - run.nit
        run.progress.nit += 1
        if self._observe(run):
            raise StoppedByCallback

    def return_to(self, run: Run) -> None:
        """Make an earlier `run` the latest, because those after it did no better."""
        self.run, self._earlier_steps = run, self.nit - run.nit

    def carry_out(
        self,
        strategy: "Callable[[Solve, Floats], tuple[Run, Finding]]",
        x0: Floats,
        offers_hessian: bool = True,
    ) -> Result:
        """Return the result of a strategy. On Ctrl-C, the exception has it as its `result`."""
        if (workers := self.settings.workers) is not None:
            self.settings = replace(self.settings, workers=None)  # A result keeps no pool.
            with opened(workers) as side_by_side:
                self.evaluator.use_workers(side_by_side)
                try:
                    return self.carry_out(strategy, x0, offers_hessian)
                finally:
                    self.evaluator.use_workers(None)
        self.budget.describe = self._describe
        try:
            result = self._result(*strategy(self, x0))
        except CUT_SHORT as limit:
            result = self._cut_short(limit)
        except KeyboardInterrupt as interrupt:
            if self.run is not None:
                result = self._cut_short(interrupt)
                result.hessian_source = source_of(self.evaluator, result.run, x0)
                attach_result(interrupt, result)
            raise
        finally:
            self.budget.describe = str  # A cycle would keep the run's memory from being freed.
            self.budget.close()
        if offers_hessian:
            result.hessian_source = source_of(self.evaluator, result.run, x0)
        if self.settings.disp:
            print(result)
        return result

    def _advance(self, run: Run, done: int, most: int) -> None:
        """Advance `run` by at `most` so many steps, after `done` steps of this solve."""
        progress, recorder = run.progress, self._recorder
        self.run, self._earlier_steps = run, done - progress.nit
        left = self.settings.tolerances.maxiter - done
        progress.maxiter = progress.nit + (most if most < left else left)
        is_watched = self._notify is not None or self.settings.f_target is not None
        if recorder is None:
            run.advance(self.evaluator, self._observe if is_watched else None)
            return
        if progress.started:
            recorder.note(run, self._earlier_steps)
        if is_watched or not self.evaluator.objective.traced:
            run.advance(self.evaluator, self._observe)
            return
        try:
            recorder.attach(run, self._earlier_steps)
            run.advance(self.evaluator)
        finally:
            progress.recorder = 0

    def _observe(self, run: Run) -> bool:
        if self._recorder is not None:
            self._recorder.note(run, self._earlier_steps)
        is_stopped = self._notify is not None and run.nit > 0 and self._notify(run, self.nit)
        return is_stopped or self.meets_target(run.x, run.value)

    def _result(self, run: Run, finding: Finding) -> Result:
        if finding.verdict is Verdict.INTERRUPTED and self.meets_target(run.x, run.value):
            finding.cause = f"The value has reached f_target = {self.settings.f_target:.6g}, which"
        result = Result(self.evaluator, run, finding)
        result.nit, result.settings = self.nit, self.settings
        if self._recorder is not None:
            result.history = self._recorder.finish(run, result.nit, self.budget.started)
        return result

    def _cut_short(self, cause: BaseException) -> Result:
        assert self.run is not None
        return self._result(self.run, cut_short(self.run, cause))

    def _describe(self) -> str:
        run = self.run
        if run is None or math.isnan(run.value):
            return "starting"
        line = f"{run.method.name}: step {self.nit:,}"
        line += f", value {self.evaluator.function.sign * run.value:.9g}"
        slope = run.progress.slope
        return line if math.isnan(slope) else f"{line}, gradient norm {slope:.2g}"

    def _undefined_start(self, run: Run) -> DomainError:
        function = self.evaluator.function
        cause = self.evaluator.explain_undefined(run.x)
        if not cause:
            shown = islice(zip(function.layout.names(), run.x), 8)
            where = ", ".join(f"{name} = {value:.6g}" for name, value in shown)
            cause = f"There, {where}{', ...' if run.n > 8 else '.'} Start where it is finite."
        return DomainError(
            f"The objective is {function.sign * run.value} at the starting point.\n{cause}"
        )
