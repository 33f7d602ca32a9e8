"""Distributes a batch over the workers of a Dask cluster, in parts that are ordinary Dask tasks.

Dask schedules them, and reruns those of a lost worker. Only the function and its inputs are sent:
each worker traces and compiles for its own processor.

Before its first part, each worker must reproduce the client's value near a start. With its 1st,
2nd, 4th, ... part it sends its own values near a solution, which the client must reproduce.
"""

import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

import numpy as np

from talweg.batch.engine import Engine
from talweg.batch.problems import ProblemSet
from talweg.batch.rows import BatchedArray
from talweg.batch.state import BatchState
from talweg.cluster.probes import Probe, Prober
from talweg.cluster.serialisation import Serialised
from talweg.native.kernel import Integers
from talweg.problem.budget import OutOfTime
from talweg.solve.settings import Settings
from talweg.verdict.verdict import Verdict

_PART_SECONDS = 0.5  # Long beside the scheduler's overhead for a task, yet short enough to balance.
_PART_BYTES = 1 << 22  # Dask warns of larger tasks.
_FIRST_PART = 32  # Problems in a part until one has been timed.
_PARTS_PER_THREAD = 3  # Queued, so that no thread waits for its next.
_PROBED_STARTS = 3  # A problem may have NaN for data, or a start outside the function's domain.
_PROBING_SECONDS, _PROBING_SHARE = 1.0, 0.1
"""Beyond this much of the time, one client that checks answers would hold up many workers."""


@dataclass
class _Template:
    """A worker's copy of a batch, into which it puts the inputs of each part."""

    batch: ProblemSet
    solved: int = 0
    """Parts with an answer."""


class _Solved(NamedTuple):
    """The outcomes of a part, its duration, and any probes around the solution of one problem."""

    state: BatchState
    seconds: float
    problem: int = 0
    probes: tuple[Probe, ...] = ()


class Cluster(Engine):
    """An engine whose searches are tasks of a `client`, each on so many `threads`."""

    def __init__(self, client: Any, threads: int, settings: Settings, thorough: bool) -> None:
        if not (hasattr(client, "submit") and hasattr(client, "nthreads")):
            raise TypeError(f"client must be a dask.distributed.Client, not {client!r:.80}.")
        super().__init__(1, settings)
        self._client, self._threads, self._thorough = client, threads, thorough
        self._template: Any = None
        self._size, self._evaluations = _FIRST_PART, 0
        self._runs_here, self._probing_seconds = False, 0.0

    def search(self, batch: ProblemSet, state: BatchState, check: bool = True) -> None:
        client, taken, most = self._client, 0, batch.count_within(_PART_BYTES)
        if self._template is None and batch.count:
            # A task, unlike scattered data, can be had again when its worker is lost.
            self._template = client.submit(_identity, self._serialise(batch), pure=False)
        running: dict[Any, Integers] = {}
        finished: SimpleQueue[Any] = SimpleQueue()
        slots, counted = 1, 0.0
        try:
            while running or taken < batch.count:
                if time.monotonic() > counted + 1:  # Workers come and go.
                    slots, counted = max(sum(client.nthreads().values()), 1), time.monotonic()
                while taken < batch.count and len(running) < _PARTS_PER_THREAD * slots:
                    left = batch.count - taken
                    fair = max(left // (2 * slots), self._size // 8, 1)
                    which = np.arange(taken, taken + min(self._size, most, fair, left))
                    future = self._submit(batch, which)
                    running[future], taken = which, taken + len(which)
                    future.add_done_callback(finished.put)
                with suppress(Empty):
                    future = finished.get(timeout=0.1)
                    self._receive(batch, state, running.pop(future), future.result())
                self.budget.check(self._evaluations + 1)
        finally:
            if running:
                client.cancel(list(running))

    def _serialise(self, batch: ProblemSet) -> Serialised[_Template]:
        """Return the template, with a check of the function near the start of one problem."""
        for problem in np.unique(np.linspace(0, batch.count - 1, _PROBED_STARTS, dtype=int)):
            one = batch.with_inputs(1, batch.inputs_of(np.array([problem])))
            prober, start = _prober(one, 0), np.nan_to_num(one.problem(0)[1], nan=1.0)
            if (probe := prober.near(start)).is_finite:
                self._runs_here = True
                check = partial(prober.require, probe, is_from_client=True)
                return Serialised(_Template(one), check).pickled()
        return Serialised(_Template(one)).pickled()

    def _submit(self, batch: ProblemSet, which: Integers) -> Any:
        count, inputs = len(which), batch.inputs_of(which)
        part: Any = inputs
        if any(rows and rows.dtype == object and not rows.is_ragged for rows in inputs):
            # Objects must travel with the function, or each would get its own copy of a class.
            part = Serialised(batch.with_inputs(count, inputs)).pickled()
        task = (self._template, count, part, self.seconds_left, self._threads, self._thorough)
        return self._client.submit(_solve_part, *task, pure=False)

    def _receive(
        self, batch: ProblemSet, state: BatchState, which: Integers, solved: _Solved
    ) -> None:
        self._check_answer(batch, int(which[solved.problem]), solved.probes)
        state.merge(which, solved.state)
        self._evaluations += int(solved.state.outcomes.nfev.sum())
        ideal = int(_PART_SECONDS / solved.seconds * len(which))
        self._size = max(1, min(ideal, 16 * max(len(which), self._size)))

    def _check_answer(self, batch: ProblemSet, problem: int, probes: tuple[Probe, ...]) -> None:
        began = time.perf_counter()
        allowed = _PROBING_SECONDS + _PROBING_SHARE * (began - self.budget.started)
        if not probes or self._probing_seconds > allowed:
            return
        prober = _prober(batch, problem)
        # A function that needs what only the workers have raises here, wherever it is called.
        self._runs_here = self._runs_here or prober.at(probes[0].x).values is not None
        for probe in probes if self._runs_here else ():
            prober.require(probe, is_from_client=False)
        self._probing_seconds += time.perf_counter() - began


def _prober(batch: ProblemSet, problem: int) -> Prober:
    return Prober(partial(batch.values_at, problem), batch.problem(problem)[0].box)


def _identity(template: Serialised[_Template]) -> Serialised[_Template]:
    return template


def _solve_part(
    serialised: Serialised[_Template],
    count: int,
    part: list[BatchedArray] | Serialised[ProblemSet],
    seconds: float,
    threads: int,
    thorough: bool,
) -> _Solved:
    template = serialised.contents
    if isinstance(part, Serialised):
        batch = part.contents
    else:
        batch = template.batch.with_inputs(count, part)
    state = BatchState(batch)
    with Engine(threads, replace(batch.settings, maxtime=seconds, progress=False)) as engine:
        try:
            engine.search(batch, state)
            if thorough:
                engine.examine(batch, state)
        except OutOfTime:
            state.close(batch, Verdict.BUDGET)
    solved = _Solved(state, time.perf_counter() - engine.budget.started)
    if len(answered := np.flatnonzero(np.isfinite(state.outcomes.fun))):
        template.solved = number = template.solved + 1
        if number.bit_count() == 1:
            problem = int(answered[len(answered) // 2])
            probes = _prober(batch, problem).around(state.outcomes.x[problem].copy())
            return solved._replace(problem=problem, probes=tuple(probes))
    return solved
