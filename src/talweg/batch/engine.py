"""Solves a batch on this machine: natively where it can, and one by one where it cannot.

Whatever depends on the order of the problems is done by the calling thread, between the passes of
all threads. So no outcome depends on their number.
"""

import math
import time
from typing import Any, Self

import numpy as np

from talweg.batch.loop import is_possible
from talweg.batch.outcomes import CODES, Open, Outcomes
from talweg.batch.problems import NativeStrategy, ProblemSet
from talweg.batch.report import MAX_ERRORS, Report
from talweg.batch.threads import Crew
from talweg.batch.worker import Worker
from talweg.errors import DomainError, TraceError
from talweg.problem.budget import Watch
from talweg.problem.traced.path import Path
from talweg.problem.traced.paths import DISAGREES, checked_near
from talweg.solve.settings import Settings
from talweg.trace.tape import Untraceable
from talweg.verdict.verdict import Verdict

_SLICE_BYTES, _SLICE_PROBLEMS = 1 << 22, 1 << 13
_TRACE_ATTEMPTS = 4
_CHECKED = 4  # Problems in each block.
_TRACING_ROUNDS, _PILOTS = 4, 32
_REMEMBERED, _MOST_SETUPS = 1000, 32


class _Setup:
    """What is ready for data of one shape: paths and a worker for each thread, or why not."""

    strategy: NativeStrategy

    def __init__(self) -> None:
        self.workers: dict[int, Worker] = {}
        self.paths: list[Path] = []
        self.refusal = ""


class Engine:
    """Solves any number of batches for one function, under one limit of time.

    Its methods raise OutOfTime when that is spent.
    """

    def __init__(self, threads: int, settings: Settings) -> None:
        self.watch = Watch(math.inf, settings.maxtime, settings.progress)
        self._crew = Crew(threads, self.watch)
        self._setup, self._by_shape = _Setup(), dict[Any, _Setup]()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.watch.close()

    @property
    def seconds_left(self) -> float:
        return max(0.0, self.watch.started + self.watch.maxtime - time.perf_counter())

    def search(self, batch: ProblemSet, report: Report, check: bool = True) -> None:
        """Solve every problem, though some may stay DOUBTFUL, and `check` a sample of them."""
        outcomes, setup = report.outcomes, self._setup
        if batch.in_stages is not None:
            return batch.in_stages(self, batch, report)
        if any(rows.is_ragged for rows in batch.data.values()):
            return self._search_by_shape(batch, report)
        try:
            if batch.count and not setup.refusal:
                if not setup.workers:
                    self._prepare(batch)
                for block in outcomes.blocks():
                    self._solve_natively(batch, outcomes, block)
                    if check:
                        self._check(outcomes, block)
                report.has_answered = True
        except Untraceable as refusal:
            outcomes.codes[:], setup.refusal = Open.WAITING, str(refusal)
        report.why_slow = setup.refusal
        for block in outcomes.blocks():
            for problem in outcomes.find(block, Open.WAITING, Open.OFF_PATH).tolist():
                self.solve_alone(batch, report, problem)

    def examine(self, batch: ProblemSet, report: Report, most: float | None = None) -> None:
        """Solve doubtful problems again on their own: all of them, or at `most` so many.

        Any that are left are unverified.
        """
        outcomes, codes = report.outcomes, report.outcomes.codes
        left, seen = math.inf if most is None else most, dict[bytes, int]()
        for block in outcomes.blocks():
            doubtful = outcomes.find(block, Open.DOUBTFUL)
            for problem in batch.by_urgency(doubtful, outcomes).tolist():
                if left <= 0:
                    break
                if (duplicate := seen.setdefault(batch.digest(problem), problem)) != problem:
                    outcomes.copy(duplicate, problem)  # Dead pixels are all alike.
                    self._crew.look(0)
                    continue
                if len(seen) > _REMEMBERED:
                    seen.clear()
                self.solve_alone(batch, report, problem)
                left -= 1
            doubtful = doubtful[codes[doubtful] == Open.DOUBTFUL]
            codes[doubtful] = CODES[Verdict.UNVERIFIED]
            report.unexamined += len(doubtful)

    def solve_alone(self, batch: ProblemSet, report: Report, problem: int) -> None:
        """Solve one problem in Python. If it fails, it fails alone."""
        start, verdict = batch.starts_of(np.array([problem]))[0], Verdict.UNDEFINED
        self._crew.look(0)
        report.alone += 1
        if batch.boxes is not None and not all(map(is_possible, *batch.boxes[problem])):
            verdict = Verdict.INFEASIBLE
        elif np.isfinite(start).all():
            try:
                batch.solve_alone(problem, self.seconds_left, report.outcomes)
                report.has_answered = True
                self._crew.look(int(report.outcomes.nfev[problem]))
                return
            except TraceError:
                raise
            except DomainError:
                pass
            except (ArithmeticError, ValueError) as error:  # As functions raise that meet NaN.
                if len(report.errors) < MAX_ERRORS:
                    report.errors[problem] = error.with_traceback(None) if report.errors else error
                elif not report.has_answered and _is_finite(batch, problem):
                    raise
        report.outcomes.give_up(problem, start, verdict)

    def _search_by_shape(self, batch: ProblemSet, report: Report) -> None:
        for which, part in batch.by_shape():
            shapes = tuple((rows.item_shape, rows.dtype) for rows in part.data.values())
            if len(self._by_shape) >= _MOST_SETUPS:
                self._by_shape.clear()
            self._setup, own = self._by_shape.setdefault(shapes, _Setup()), Report(part)
            try:
                self.search(part, own)
            finally:
                report.absorb(which, own)

    def _prepare(self, batch: ProblemSet) -> None:
        before, setup = time.perf_counter(), self._setup
        batch.require_native()
        setup.paths = [_trace(batch)]
        setup.strategy = batch.strategy(setup.paths[0])
        setup.workers[0] = Worker(batch, setup.strategy, setup.paths, self._crew.look)
        self.watch.started += time.perf_counter() - before  # Compiling is not searching.

    def _solve_natively(self, batch: ProblemSet, outcomes: Outcomes, block: range) -> None:
        setup = self._setup

        def worker(thread: int) -> Worker:
            if thread not in setup.workers:
                setup.workers[thread] = Worker(batch, setup.strategy, setup.paths, self._crew.look)
            found = setup.workers[thread]
            found.batch, found.outcomes = batch, outcomes
            return found

        which, first = np.arange(block.start, block.stop), worker(0)
        most = min(batch.most_within(_SLICE_BYTES), _SLICE_PROBLEMS)
        for _ in range(_TRACING_ROUNDS):
            self._crew.share(which, lambda thread: worker(thread).solve, most)
            if not len(which := outcomes.find(block, Open.OFF_PATH)):
                return
            for pilot in _low_discrepancy(len(which), _PILOTS):
                first.solve(which[pilot : pilot + 1], learn=True)
            if len(first.paths) == len(setup.paths):
                return
            setup.paths, setup.workers = [path.clone() for path in first.paths], {0: first}

    def _check(self, outcomes: Outcomes, block: range) -> None:
        finite = np.flatnonzero(np.isfinite(outcomes.fun[block.start : block.stop]))
        sample = block.start + finite[_low_discrepancy(len(finite), _CHECKED)]
        if not all(map(self._setup.workers[0].agrees, sample.tolist())):
            raise Untraceable(DISAGREES)


def _trace(batch: ProblemSet) -> Path:
    """Trace the function, on a problem whose numbers are finite if one is soon found."""
    finite = (
        problem for problem in _low_discrepancy(batch.count, 256) if _is_finite(batch, problem)
    )
    refusal = None
    for _ in range(_TRACE_ATTEMPTS):
        problem = next(finite, 0)
        x = batch.problem(problem)[1]
        try:
            path = batch.trace(problem, x)
        except Untraceable as again:
            refusal = refusal or again
            continue
        return checked_near(path, x)
    assert refusal is not None
    raise refusal


def _is_finite(batch: ProblemSet, problem: int) -> bool:
    inputs = (batch.starts, *batch.data.values())
    return all(np.isfinite(rows[problem]).all() for rows in inputs if rows.is_numeric)


def _low_discrepancy(count: int, most: int) -> list[int]:
    """Return at `most` so many numbers below `count`, of which any first few lie far apart."""
    if count <= most:
        return list(range(count))
    return [int(count * ((0.5 + i * 0.6180339887) % 1)) for i in range(most)]
