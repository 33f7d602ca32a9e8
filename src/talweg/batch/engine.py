"""Solves a batch on this machine: in compiled code where possible, and otherwise one by one.

Whatever depends on the order of the problems is done by the calling thread, between the parallel
passes. So no outcome depends on the number of threads.
"""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, Self

import numpy as np

from talweg.batch.loop import is_possible
from talweg.batch.outcomes import CODES, Outcomes, Pending
from talweg.batch.problems import NativeStrategy, ProblemSet
from talweg.batch.side_by_side import Recording, solve_ahead
from talweg.batch.state import MAX_ERRORS, BatchState
from talweg.batch.threads import ThreadTeam
from talweg.batch.worker import Worker
from talweg.cluster.workers import opened
from talweg.errors import DomainError, TraceError
from talweg.native.kernel import Integers
from talweg.problem.budget import Budget, OutOfTime
from talweg.problem.traced.path import Path
from talweg.problem.traced.paths import DISAGREES, checked_near
from talweg.solve.settings import Settings
from talweg.trace.tape import Untraceable
from talweg.verdict.verdict import Verdict

_SLICE_BYTES, _SLICE_PROBLEMS = 1 << 22, 1 << 13
_TRACE_ATTEMPTS = 4  # Problems to try, as a refusal may be due to the data of one.
_CHECKED_PER_BLOCK = 4  # Results compared with the user's function. Few, as that runs in Python.
_TRACING_ROUNDS, _TRACED_PER_ROUND = 4, 32
"""Bounds on the search for new control-flow paths. Problems still off them are solved in Python."""
_MAX_DIGESTS, _MOST_SETUPS = 1000, 32
"""Bounds on the memory of two caches, which are cleared when full. A miss costs only time."""


class _Setup:
    """The traced paths and each thread's worker for data of one shape, or why tracing failed."""

    strategy: NativeStrategy

    def __init__(self) -> None:
        self.workers: dict[int, Worker] = {}
        self.paths: list[Path] = []
        self.refusal = ""
        self.follower: Engine | None = None
        """Solves the second function of `ProblemSet.follow_up`."""

    def new_worker(self, batch: ProblemSet, poll: Callable[[int], None]) -> Worker:
        return (self.strategy.worker or Worker)(batch, self.strategy, self.paths, poll)


class Engine:
    """Solves any number of batches for one function, under one limit of time.

    Its methods raise OutOfTime when that is spent.
    """

    _blocks_at_once = 1

    def __init__(self, threads: int, settings: Settings) -> None:
        self.budget = Budget(math.inf, settings.maxtime, settings.progress)
        self._team = ThreadTeam(threads, self.budget)
        self._setup, self._by_shape = _Setup(), dict[Any, _Setup]()
        self._stack = ExitStack()
        self.map = self._stack.enter_context(opened(settings.workers))
        """That of the option `workers`, which shares out the problems that Python must solve."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.budget.close()
        self._stack.close()

    @property
    def seconds_left(self) -> float:
        return max(0.0, self.budget.started + self.budget.maxtime - time.perf_counter())

    def search(self, batch: ProblemSet, state: BatchState, check: bool = True) -> None:
        """Solve every problem, and `check` a sample against calls of the user's function.

        Some may be left INCONCLUSIVE, for `examine`.
        """
        outcomes, setup = state.outcomes, self._setup
        if batch.staged_solver is not None:
            return batch.staged_solver(self, batch, state)
        if batch.is_ragged:
            return self._search_by_shape(batch, state)
        try:
            if batch.count and not setup.refusal:
                if not setup.workers:
                    self._prepare(batch)
                for block in outcomes.blocks(self._blocks_at_once):
                    try:
                        self._solve_block(batch, state, block)
                    finally:  # What is solved when time runs out is completed too.
                        batch.follow_up(outcomes, block, self._follow)
                    if check:
                        self._check(outcomes, block)
                state.has_evaluated = True
        except Untraceable as refusal:
            self._fall_back(outcomes, refusal)
        state.fallback_reason = setup.refusal
        for block in outcomes.blocks():
            self._solve_each(batch, state, outcomes.find(block, Pending.WAITING, Pending.OFF_PATH))

    def examine(self, batch: ProblemSet, state: BatchState, most: float | None = None) -> None:
        """Solve inconclusive problems again in Python: all of them, or at `most` so many.

        Any that are left are unverified.
        """
        outcomes, codes = state.outcomes, state.outcomes.codes
        left, seen = math.inf if most is None else most, dict[bytes, int]()
        for block in outcomes.blocks():
            inconclusive = outcomes.find(block, Pending.INCONCLUSIVE)
            for problem in batch.by_priority(inconclusive, outcomes).tolist():
                if left <= 0:
                    break
                if (duplicate := seen.setdefault(batch.digest(problem), problem)) != problem:
                    outcomes.copy(duplicate, problem)  # Duplicates are common, as dead pixels are.
                    self._team.poll(0)
                    continue
                if len(seen) > _MAX_DIGESTS:
                    seen.clear()
                self.solve_alone(batch, state, problem)
                left -= 1
            inconclusive = inconclusive[codes[inconclusive] == Pending.INCONCLUSIVE]
            codes[inconclusive] = CODES[Verdict.UNVERIFIED]
            state.unexamined += len(inconclusive)

    def solve_alone(
        self, batch: ProblemSet, state: BatchState, problem: int, ahead: Recording | None = None
    ) -> None:
        """Solve one problem in Python, unless a worker has. Its failure affects no others."""
        start, verdict = batch.starts_of(np.array([problem]))[0], Verdict.UNDEFINED
        if ahead is None:
            self._team.poll(0)
        state.alone, state.on_device[problem] = state.alone + 1, False
        if not _has_room(batch, problem):
            verdict = Verdict.INFEASIBLE
        elif np.isfinite(start).all():
            try:
                if ahead is None:
                    batch.solve_alone(problem, self.seconds_left, state.outcomes)
                else:
                    ahead(state.outcomes)
                state.has_evaluated = True
                if ahead is None:  # What workers have finished is kept, even if time is up.
                    self._team.poll(int(state.outcomes.nfev[problem]))
                return
            except TraceError:
                raise
            except DomainError:
                pass
            except (ArithmeticError, ValueError) as error:  # A function may raise these on NaN.
                if len(state.errors) < MAX_ERRORS:
                    state.errors[problem] = error.with_traceback(None) if state.errors else error
                elif not state.has_evaluated and _is_finite(batch, problem):
                    raise
        state.outcomes.mark_unsolved(problem, start, verdict)

    def without_limit(self) -> "Engine":
        """Return an engine for another function, on as many threads of this machine."""
        return Engine(self._team.threads, Settings(progress=False))

    def outcomes_of(self, batch: ProblemSet) -> Outcomes:
        """Return the outcomes of an auxiliary batch, whose function is known to work."""
        state = BatchState(batch)
        state.has_evaluated = True
        self.search(batch, state, check=False)
        return state.outcomes

    def _follow(self, batch: ProblemSet) -> Outcomes:
        self._setup.follower = self._setup.follower or self.without_limit()
        return self._setup.follower.outcomes_of(batch)

    def _solve_each(self, batch: ProblemSet, state: BatchState, which: Integers) -> None:
        if self.map is not None and len(which) > 1:
            is_posed = np.isfinite(batch.starts_of(which)).all(axis=1)
            is_posed &= np.array([_has_room(batch, problem) for problem in which.tolist()])
            shared, which = which[is_posed], which[~is_posed]
            solved = solve_ahead(self.map, batch, shared, self.seconds_left)
            for problem, ahead in zip(shared.tolist(), solved):
                self.solve_alone(batch, state, problem, ahead)
                with suppress(OutOfTime):  # Workers stop by themselves. This shows the progress.
                    self._team.poll(int(state.outcomes.nfev[problem]))
            self._team.poll(0)
        for problem in which.tolist():
            self.solve_alone(batch, state, problem)

    def _search_by_shape(self, batch: ProblemSet, state: BatchState) -> None:
        for which, part in batch.by_shape():
            shapes = tuple((rows.item_shape, rows.dtype) for rows in part.data.values())
            if len(self._by_shape) >= _MOST_SETUPS:
                self._by_shape.clear()
            self._setup, own = self._by_shape.setdefault(shapes, _Setup()), BatchState(part)
            try:
                self.search(part, own)
            finally:
                state.merge(which, own)

    def _prepare(self, batch: ProblemSet) -> None:
        before, setup = time.perf_counter(), self._setup
        batch.require_native()
        setup.paths = [_trace(batch)]
        setup.strategy = batch.strategy(setup.paths[0])
        setup.workers[0] = setup.new_worker(batch, self._team.poll)
        self.budget.started += time.perf_counter() - before  # `maxtime` excludes compiling.

    def _fall_back(self, outcomes: Outcomes, refusal: Untraceable) -> None:
        outcomes.codes[:], self._setup.refusal = Pending.WAITING, str(refusal)

    def _solve_block(self, batch: ProblemSet, state: BatchState, block: range) -> None:
        self._solve_natively(batch, state.outcomes, block, np.arange(block.start, block.stop))

    def _solve_natively(
        self, batch: ProblemSet, outcomes: Outcomes, block: range, which: Integers
    ) -> None:
        setup = self._setup

        def worker(thread: int) -> Worker:
            if thread not in setup.workers:
                setup.workers[thread] = setup.new_worker(batch, self._team.poll)
            found = setup.workers[thread]
            found.batch, found.outcomes = batch, outcomes
            return found

        first = worker(0)
        most = min(batch.count_within(_SLICE_BYTES), _SLICE_PROBLEMS)
        for _ in range(_TRACING_ROUNDS):
            self._team.distribute(which, lambda thread: worker(thread).solve, most)
            if not len(which := outcomes.find(block, Pending.OFF_PATH)):
                return
            for i in low_discrepancy(len(which), _TRACED_PER_ROUND):
                first.solve(which[i : i + 1], may_trace=True)
            if len(first.paths) == len(setup.paths):
                return
            setup.paths, setup.workers = [path.clone() for path in first.paths], {0: first}

    def _check(self, outcomes: Outcomes, block: range) -> None:
        finite = np.flatnonzero(np.isfinite(outcomes.fun[block.start : block.stop]))
        sample = block.start + finite[low_discrepancy(len(finite), _CHECKED_PER_BLOCK)]
        if not all(map(self._setup.workers[0].agrees, sample.tolist())):
            raise Untraceable(DISAGREES)


def _trace(batch: ProblemSet) -> Path:
    """Trace the function, on a problem whose numbers are finite if one is soon found."""
    finite = (i for i in low_discrepancy(batch.count, 256) if _is_finite(batch, i))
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


def _has_room(batch: ProblemSet, problem: int) -> bool:
    return batch.boxes is None or all(map(is_possible, *batch.boxes[problem]))


def _is_finite(batch: ProblemSet, problem: int) -> bool:
    inputs = (batch.starts, *batch.data.values())
    return all(np.isfinite(rows[problem]).all() for rows in inputs if rows.is_numeric)


def low_discrepancy(count: int, most: int) -> list[int]:
    """Return at `most` so many indices below `count`, spread out by the golden-ratio sequence."""
    if count <= most:
        return list(range(count))
    return [int(count * ((0.5 + i * 0.6180339887) % 1)) for i in range(most)]
