"""Drives the compiled loop for one thread of a batch, and links the programs that it asks for."""

import math
from collections.abc import Callable, Sequence
from ctypes import addressof, c_int64
from typing import Any

import numpy as np

from talweg.batch import loop
from talweg.batch.linker import Linker
from talweg.batch.outcomes import CODES, Outcomes, Pending
from talweg.batch.problems import NativeStrategy, ProblemSet
from talweg.native.internals.numba_calls import address_of_kernel
from talweg.native.kernel import Floats, Integers
from talweg.native.tables import Frame
from talweg.problem.budget import OutOfEvaluations
from talweg.problem.function import Function
from talweg.problem.objective import Objective, Request
from talweg.problem.traced.path import Path
from talweg.problem.traced.paths import Paths, checked_at
from talweg.trace.tape import Untraceable
from talweg.verdict.verdict import Verdict

MAX_PATHS = 24
"""Control-flow paths that are traced. A problem that takes a further one is solved in Python."""

POLL_NANOSECONDS = 5e6  # Nominal work between returns to Python, which checks the time limit.
_RUNS_EACH = 10  # The fewest evaluations that a problem is likely to take.


class _MissingProgram(BaseException):
    """Unwinds the kernels when no linked program can answer a request at a point."""


class Worker:
    """Solves problems of its `batch` into its `outcomes`, with copies of the function's `paths`.

    `poll(evaluations)` is called every few milliseconds, and may raise to end the work.
    """

    def __init__(
        self,
        batch: ProblemSet,
        strategy: NativeStrategy,
        paths: Sequence[Path],
        poll: Callable[[int], None],
    ) -> None:
        self.batch, self.strategy, self.poll = batch, strategy, poll
        self.paths = Paths(MAX_PATHS, [path.clone() for path in paths])
        self._requests = {strategy.first_request}
        self._objective = Objective(server=id(self), traced=1)
        n, settings = batch.function.layout.size, batch.settings
        self._x0, self._extra = np.zeros(n), np.empty(strategy.extra_length)
        self._linker = linker = self._new_linker(n)
        self._slice = loop.Slice(
            linker.first.address,
            address_of_kernel(strategy.assess, 0, self._x0, 0, self._extra),
            addressof(linker.workspace),
            addressof(self._objective),
            int(min(settings.maxfev, 2**62)),
        )
        self._link()
        for program in self._programs:
            program.compile_if_hot(_RUNS_EACH * batch.count)
        self.outcomes = Outcomes.blank(0, n, batch.extra)
        self._enter(np.arange(0), np.empty((0, 2), np.int64))  # Compiles the kernel.

    def _new_linker(self, n: int) -> Any:
        return Linker(self.strategy, self._objective, n)

    def solve(self, which: Integers, may_trace: bool = False) -> None:
        """Solve these problems, in ascending order. If `may_trace`, trace their new paths."""
        blocks = [None if rows is None else rows.take(which) for rows in self.batch.inputs]
        pointers = np.array([pointer_and_stride(block) for block in blocks], np.int64)
        try:
            self._run(which, pointers, may_trace)
        finally:  # Those before an interruption are kept.
            unlinked = which[self.outcomes.codes[which] == Pending.UNLINKED]
            self.batch.finish(which, blocks[loop.DATA :], self.outcomes)
        if len(unlinked):
            self._linker.link_more()
            self.solve(unlinked, may_trace)

    def _run(self, which: Integers, pointers: Integers, may_trace: bool) -> None:
        job = self._slice
        job.done, job.abort_code = 0, Pending.WAITING
        while job.done < len(which):
            try:
                spent = self._enter(which, pointers)
            except OutOfEvaluations:
                job.abort_code = CODES[Verdict.BUDGET]
            except _MissingProgram as missing:
                request, x = missing.args
                if request not in self._requests:
                    is_added = self._add_request(request)
                else:
                    is_added = may_trace and self._add_path(int(which[job.done]), x)
                job.abort_code = Pending.WAITING if is_added else Pending.OFF_PATH
            else:
                self._poll(spent)

    def agrees(self, problem: int) -> bool:
        """Whether a call of the user's function confirms the value found for a problem."""
        function, x = self.batch.problem(problem)[0], self.outcomes.x[problem]
        items = [np.asarray(function.args[position]) for position in function.varying]
        for frame in self._frames.tolist():
            words = (c_int64 * len(items)).from_address(frame + 8 * Frame.DATA)
            words[:] = [item.ctypes.data for item in items]
        return self._agrees_at(function, x)

    def _agrees_at(self, function: Function, x: Floats) -> bool:
        for path in self.paths:
            path.function = function
        return self.paths.agree(x)

    def __call__(self, request: int, x: memoryview, v: memoryview, out: memoryview) -> float:
        """Answer a kernel's callback, which is a poll unless a program is missing."""
        if request != Request.POLL:
            raise _MissingProgram(request, np.frombuffer(x).copy())
        left = self._slice.maxfev - loop.evaluations(self._objective.answered)
        if left <= 0:
            raise OutOfEvaluations
        self._poll(0)
        self._objective.credit = min(self._slice.poll_interval, left)
        return 0.0

    def _enter(self, which: Integers, pointers: Integers) -> int:
        arrays = (which, pointers, self._frames, self._x0, self._extra, *self.outcomes)
        return loop.run(addressof(self._slice), *arrays)

    def _poll(self, spent: int) -> None:
        self.poll(spent)
        for program in self._programs:
            program.compile_if_hot()

    def _add_request(self, request: int) -> bool:
        try:
            for path in self.paths:
                path.binding(request)
        except Untraceable:
            return False
        self._requests.add(request)
        self._link()
        return True

    def _add_path(self, problem: int, x: Floats) -> bool:
        if len(self.paths) >= self.paths.limit:
            return False
        try:
            if (path := checked_at(self.batch.trace(problem, x), x)) is None:
                return False
            for request in self._requests:
                path.binding(request)
        except Untraceable:
            return False
        self.paths.append(path)
        self._link()
        return True

    def _link(self) -> None:
        """Hand the kernels the programs of all paths."""
        objective, self._tables = self._objective, []
        for request in self._requests:
            bindings = [path.binding(request) for path in self.paths]
            entry, frame = bindings[0].program.entry, bindings[0].address
            if len(bindings) > 1:
                table = np.array([entry, len(bindings), 0, *(b.address for b in bindings)])
                entry, frame = loop.address_of_path_dispatcher(), table.ctypes.data
                self._tables.append(table)
            objective.entry, objective.frames[request] = entry, frame
        bindings = [binding for path in self.paths for binding in path.bindings.values()]
        self._frames = np.array([binding.address for binding in bindings])
        self._programs = [binding.program for binding in bindings]
        objective.cost = self._programs[0].cost
        objective.precision = self.paths[0].translation.replay.graph.precision
        cost = max(program.cost for program in self._programs) + len(self._x0) ** 2 + 20
        self._slice.poll_interval = math.ceil(POLL_NANOSECONDS / cost)


def pointer_and_stride(block: np.ndarray | None) -> tuple[int, int]:
    if block is None:
        return 0, 0
    return block.ctypes.data, block[0].nbytes if len(block) > 1 else 0
