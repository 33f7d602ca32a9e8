"""Spreads a batch over the workers of a Dask cluster, in parts that each is an ordinary task.

Dask schedules them, and runs again whatever a lost worker had. Only the function and its inputs
travel: each worker traces and compiles for its own processor.
"""

import time
from contextlib import suppress
from dataclasses import replace
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np

from talweg.batch.engine import Engine
from talweg.batch.problems import ProblemSet
from talweg.batch.report import Report
from talweg.batch.rows import Rows
from talweg.cluster.parcel import Parcel
from talweg.native.kernel import Integers
from talweg.problem.budget import OutOfTime
from talweg.solve.settings import Settings
from talweg.verdict.verdict import Verdict

_PART_SECONDS = 0.5
_PART_BYTES = 1 << 22  # Dask warns of larger tasks.
_FIRST_PART = 32
_AHEAD = 3  # Parts for each thread, so that none waits for its next.


class Cluster(Engine):
    """An engine whose searches are tasks of a `client`, each on so many `threads`."""

    def __init__(self, client: Any, threads: int, settings: Settings, thorough: bool) -> None:
        if not (hasattr(client, "submit") and hasattr(client, "nthreads")):
            raise TypeError(f"client must be a dask.distributed.Client, not {client!r:.80}.")
        super().__init__(1, settings)
        self._client, self._threads, self._thorough = client, threads, thorough
        self._template: Any = None
        self._size, self._evaluations = _FIRST_PART, 0

    def search(self, batch: ProblemSet, report: Report, check: bool = True) -> None:
        client, taken, most = self._client, 0, batch.most_within(_PART_BYTES)
        if self._template is None:
            # A task, unlike scattered data, can be had again when its worker is lost.
            empty = batch.with_inputs(0, batch.inputs_of(np.arange(0)))
            self._template = client.submit(_kept, Parcel(empty).sealed(), pure=False)
        running: dict[Any, Integers] = {}
        finished: SimpleQueue[Any] = SimpleQueue()
        slots, counted = 1, 0.0
        try:
            while running or taken < batch.count:
                if time.monotonic() > counted + 1:  # Workers come and go.
                    slots, counted = max(sum(client.nthreads().values()), 1), time.monotonic()
                while taken < batch.count and len(running) < _AHEAD * slots:
                    left = batch.count - taken
                    fair = max(left // (2 * slots), self._size // 8, 1)
                    which = np.arange(taken, taken + min(self._size, most, fair, left))
                    future = self._submit(batch, which)
                    running[future], taken = which, taken + len(which)
                    future.add_done_callback(finished.put)
                with suppress(Empty):
                    future = finished.get(timeout=0.1)
                    self._receive(report, running.pop(future), *future.result())
                self.watch.check(self._evaluations + 1)
        finally:
            if running:
                client.cancel(list(running))

    def _submit(self, batch: ProblemSet, which: Integers) -> Any:
        template, count, inputs = self._template, len(which), batch.inputs_of(which)
        if any(rows and rows.dtype == object and not rows.is_ragged for rows in inputs):
            # Objects must travel with the function, or each would get its own copy of a class.
            template, inputs = Parcel(batch.with_inputs(count, inputs)).sealed(), []
        task = (template, count, inputs, self.seconds_left, self._threads, self._thorough)
        return self._client.submit(_solve_part, *task, pure=False)

    def _receive(self, report: Report, which: Integers, part: Report, seconds: float) -> None:
        report.absorb(which, part)
        count = len(which)
        self._evaluations += int(part.outcomes.nfev.sum())
        self._size = max(1, min(int(_PART_SECONDS / seconds * count), 16 * max(count, self._size)))


def _kept(parcel: Parcel[ProblemSet]) -> Parcel[ProblemSet]:
    return parcel


def _solve_part(
    template: Parcel[ProblemSet],
    count: int,
    inputs: list[Rows],
    seconds: float,
    threads: int,
    thorough: bool,
) -> tuple[Report, float]:
    """Return the report on a part, and how long it took."""
    batch = template.contents.with_inputs(count, inputs) if inputs else template.contents
    report = Report(batch)
    with Engine(threads, replace(batch.settings, maxtime=seconds, progress=False)) as engine:
        try:
            engine.search(batch, report)
            if thorough:
                engine.examine(batch, report)
        except OutOfTime:
            report.close(batch, Verdict.BUDGET)
    return report, time.perf_counter() - engine.watch.started
