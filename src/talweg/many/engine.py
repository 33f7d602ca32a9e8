"""Solves a batch on this machine: natively where it can, and one by one where it cannot.

Whatever depends on the order of the problems is done by the calling thread, between the passes of
all threads. So no outcome depends on their number.
"""

import math
import time
from dataclasses import dataclass, field

import numpy as np

from talweg.errors import DomainError, TraceError
from talweg.many.batch import Batch, Plan
from talweg.many.loop import is_possible
from talweg.many.outcomes import CODES, Open, Outcomes
from talweg.many.threads import Crew
from talweg.many.worker import Worker
from talweg.native.kernel import Integers
from talweg.problem.path import DISAGREES, Path
from talweg.problem.watch import OutOfTime, Watch
from talweg.trace.tape import Untraceable
from talweg.verdict.verdict import Verdict

MAX_ERRORS = 100
"""How many of the function's own errors are kept. So many before any success are raised."""

_SLICE_BYTES, _SLICE_PROBLEMS = 1 << 22, 1 << 13
_TRACE_ATTEMPTS = 4
_CHECKED = 4  # Problems in each block.
_LEARNING_ROUNDS, _TEACHERS = 4, 32
_LONELY = 12  # So many minima in a row that settle no other problem end the attempts.


@dataclass
class Report:
    """The outcomes of a batch, and how they came about."""

    outcomes: Outcomes
    alone: int = 0
    """How many problems were solved one by one, in Python."""
    why_slow: str = ""
    errors: dict[int, Exception] = field(default_factory=dict)


def solve_here(batch: Batch, threads: int, examine: float = math.inf) -> Report:
    """Solve a batch, and `examine` at most so many doubtful ends in Python.

    On Ctrl-C, the exception has the `report` so far.
    """
    engine = _Engine(batch, threads, examine)
    try:
        engine.carry_out()
    except OutOfTime:
        close(batch, engine.outcomes, Verdict.BUDGET)
    except KeyboardInterrupt as interrupt:
        close(batch, engine.outcomes, Verdict.INTERRUPTED)
        interrupt.report = engine.report  # type: ignore[attr-defined]
        raise
    finally:
        engine.watch.close()
        engine.watch.describe, engine.workers = str, {}  # Cycles would keep the memory.
    return engine.report


def close(batch: Batch, outcomes: Outcomes, verdict: Verdict) -> None:
    """Give this verdict to every problem that has none."""
    for block in outcomes.blocks():
        unsolved = outcomes.find(block, Open.WAITING, Open.OFF_PATH)
        outcomes.give_up(unsolved, batch.starts_of(unsolved), verdict)
        outcomes.codes[outcomes.find(block, Open.DOUBTFUL)] = CODES[verdict]


def watch_over(outcomes: Outcomes, batch: Batch) -> Watch:
    """Return the watch that keeps the time of a batch and shows its progress."""
    watch = Watch(math.inf, batch.settings.maxtime, batch.settings.progress)
    watch.describe = lambda: (
        f"{np.count_nonzero(outcomes.codes < Open.WAITING):,} of {batch.count:,} problems"
    )
    return watch


class _Engine:
    def __init__(self, batch: Batch, threads: int, examine: float) -> None:
        self.batch, self.examinations_left = batch, examine
        self.outcomes = Outcomes.blank(batch.count, batch.function.layout.size, batch.extra)
        self.report = Report(self.outcomes)
        self.watch = watch_over(self.outcomes, batch)
        self.crew = Crew(threads, self.watch)
        self.workers: dict[int, Worker] = {}
        self.paths: list[Path] = []
        self.has_answered = False  # Whether the function has worked on any problem.

    def carry_out(self) -> None:
        batch, outcomes, plan = self.batch, self.outcomes, None
        try:
            if batch.count and (plan := batch.plan()):
                self.paths = [self._trace()]
                self._worker(0, plan).solve(np.arange(0))
                self.watch.started = time.perf_counter()  # Compiling is not searching.
                for block in outcomes.blocks():
                    self._solve_natively(plan, block)
                self.has_answered = True
        except Untraceable as refusal:
            outcomes.codes[:] = Open.WAITING
            self.report.why_slow = str(refusal)
        for block in outcomes.blocks():
            for problem in outcomes.find(block, Open.WAITING, Open.OFF_PATH).tolist():
                self._solve_alone(problem)
            self._examine(block)
        if self.report.errors and not self.has_answered:
            raise next(iter(self.report.errors.values()))

    def _trace(self) -> Path:
        """Trace the function on a problem whose numbers are finite, if one is soon found."""
        batch, refusals = self.batch, []
        if not all(rows.is_numeric for rows in batch.data.values()):
            raise Untraceable("is given items that are not real arrays of one shape")
        for problem in _spread(batch.count, 256):
            function, x = batch.problem(problem)
            numbers = (x, *(function.args[position] for position in function.varying))
            if not all(np.isfinite(item).all() for item in numbers):
                continue
            try:
                return _checked(Path(function, x), x)
            except Untraceable as refusal:
                refusals.append(refusal)
                if len(refusals) == _TRACE_ATTEMPTS:
                    break
        if refusals:
            raise refusals[0]
        function, x = batch.problem(0)
        return _checked(Path(function, x), x)

    def _worker(self, thread: int, plan: Plan) -> Worker:
        if thread not in self.workers:
            worker = Worker(self.batch, plan, self.paths, self.outcomes, self.crew.look)
            self.workers[thread] = worker
        return self.workers[thread]

    def _solve_natively(self, plan: Plan, block: range) -> None:
        outcomes, which, first = self.outcomes, np.arange(block.start, block.stop), self.workers[0]
        most = min(_SLICE_BYTES // (self.batch.problem_bytes + 1) + 1, _SLICE_PROBLEMS)
        for _ in range(_LEARNING_ROUNDS):
            self.crew.share(which, lambda thread: self._worker(thread, plan).solve, most)
            if not len(which := outcomes.find(block, Open.OFF_PATH)):
                break
            for teacher in _spread(len(which), _TEACHERS):
                first.solve(which[teacher : teacher + 1], learn=True)
            if len(first.paths) == len(self.paths):
                break
            self.paths, self.workers = [path.clone() for path in first.paths], {0: first}

        finite = np.flatnonzero(np.isfinite(outcomes.fun[block.start : block.stop]))
        sample = block.start + finite[_spread(len(finite), _CHECKED)]
        if not all(map(first.agrees, sample.tolist())):
            raise Untraceable(DISAGREES)

    def _examine(self, block: range) -> None:
        """Solve doubtful problems again, the lowest first, with the thorough verdict."""
        outcomes, lonely = self.outcomes, 0
        doubtful: Integers = outcomes.find(block, Open.DOUBTFUL)
        for problem in doubtful[np.argsort(outcomes.fun[doubtful], kind="stable")].tolist():
            if outcomes.codes[problem] != Open.DOUBTFUL:
                continue
            if self.examinations_left <= 0:
                outcomes.codes[outcomes.find(block, Open.DOUBTFUL)] = CODES[Verdict.STALLED]
                return
            self.examinations_left -= 1
            self._solve_alone(problem)
            if outcomes.codes[problem] == CODES[Verdict.MINIMUM] and lonely < _LONELY:
                doubtful = doubtful[outcomes.codes[doubtful] == Open.DOUBTFUL]
                settled = self.batch.settle_nearby(problem, doubtful, outcomes)
                lonely = 0 if settled else lonely + 1

    def _solve_alone(self, problem: int) -> None:
        batch, outcomes, errors, watch = self.batch, self.outcomes, self.report.errors, self.watch
        start, verdict = batch.starts_of(np.array([problem]))[0], Verdict.UNDEFINED
        self.crew.look(0)
        self.report.alone += 1
        if batch.boxes is not None and not all(map(is_possible, *batch.boxes[problem])):
            verdict = Verdict.INFEASIBLE
        elif np.isfinite(start).all():
            try:
                seconds = max(0.0, watch.started + watch.maxtime - time.perf_counter())
                batch.solve_alone(problem, seconds, outcomes)
                self.has_answered = True
                self.crew.look(int(outcomes.nfev[problem]))
                return
            except TraceError:
                raise
            except DomainError:
                pass
            except (ArithmeticError, ValueError) as error:  # As functions do that meet NaN.
                if len(errors) < MAX_ERRORS:
                    errors[problem] = error
                elif not self.has_answered and self._has_finite_data(problem):
                    raise
        outcomes.give_up(problem, start, verdict)

    def _has_finite_data(self, problem: int) -> bool:
        data = self.batch.data.values()
        return all(np.isfinite(rows[problem]).all() for rows in data if rows.is_numeric)


def _checked(path: Path, x: np.ndarray) -> Path:
    if not path.agrees_near(x):
        raise Untraceable(DISAGREES)
    return path


def _spread(count: int, most: int) -> list[int]:
    """Return at `most` so many numbers below `count`, of which any first few lie far apart."""
    if count <= most:
        return list(range(count))
    return [int(count * ((0.5 + i * 0.6180339887) % 1)) for i in range(most)]
