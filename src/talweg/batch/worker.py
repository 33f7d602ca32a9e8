"""One thread's share of a batch, in machine code."""

import math
from collections.abc import Callable, Sequence
from ctypes import addressof, c_int64

import numpy as np

from talweg.batch import loop
from talweg.batch.linker import Linker
from talweg.batch.outcomes import CODES, Open, Outcomes
from talweg.batch.problems import NativeStrategy, ProblemSet
from talweg.native.internals.numba_calls import address_of_kernel
from talweg.native.kernel import Floats, Integers
from talweg.native.tables import Frame
from talweg.problem.budget import OutOfEvaluations
from talweg.problem.objective import Objective, Request
from talweg.problem.traced.path import Path
from talweg.problem.traced.paths import Paths, checked_at
from talweg.trace.tape import Untraceable
from talweg.verdict.verdict import Verdict

MAX_PATHS = 24
"""Ways through a function that branches. A problem that takes another is solved in Python."""

_LOOK_EVERY = 5e6  # Nanoseconds.
_RUNS_EACH = 10  # The fewest evaluations that a problem is likely to take.


class _Unanswered(BaseException):
    """Unwinds the kernels from a request, at a point, that no linked program answers."""


class Worker:
    """Solves problems of its `batch` into its `outcomes`, with copies of the function's `paths`.

    `look(evaluations)` is called every few milliseconds, and may raise to end the work.
    """

    def __init__(
        self,
        batch: ProblemSet,
        plan: NativeStrategy,
        paths: Sequence[Path],
        look: Callable[[int], None],
    ) -> None:
        self.batch, self.plan, self.look = batch, plan, look
        self.paths = Paths(MAX_PATHS, [path.clone() for path in paths])
        self._requests = {plan.first_request}
        self._objective = Objective(server=id(self), traced=1)
        n, settings = batch.function.layout.size, batch.settings
        self._x0, self._extra = np.zeros(n), np.empty(plan.extra_length)
        self._linker = linker = Linker(plan, self._objective, n)
        self._slice = loop.Slice(
            linker.first.address,
            address_of_kernel(plan.judge, 0, self._x0, 0, self._extra),
            addressof(linker.workspace),
            addressof(self._objective),
            int(min(settings.maxfev, 2**62)),
        )
        self._link()
        for program in self._programs:
            program.compile_if_hot(_RUNS_EACH * batch.count)
        self.outcomes = Outcomes.blank(0, n, batch.extra)
        self._enter(np.arange(0), np.empty((0, 2), np.int64))  # Compiles the kernel.

    def solve(self, which: Integers, learn: bool = False) -> None:
        """Solve these problems, in rising order. To `learn` is to trace the branches met."""
        own = self._slice
        blocks = [None if rows is None else rows.take(which) for rows in self.batch.inputs]
        feeds = np.array([_feed(block) for block in blocks], np.int64)
        own.done, own.cut = 0, Open.WAITING
        while own.done < len(which):
            try:
                spent = self._enter(which, feeds)
            except OutOfEvaluations:
                own.cut = CODES[Verdict.BUDGET]
            except _Unanswered as unanswered:
                request, x = unanswered.args
                if request not in self._requests:
                    is_mended = self._add_request(request)
                else:
                    is_mended = learn and self._add_path(int(which[own.done]), x)
                own.cut = Open.WAITING if is_mended else Open.OFF_PATH
            else:
                self._pause(spent)
        unlinked = which[self.outcomes.codes[which] == Open.UNLINKED]
        self.batch.finish(which, blocks[loop.DATA :], self.outcomes)
        if len(unlinked):
            self._linker.link_more()
            self.solve(unlinked, learn)

    def agrees(self, problem: int) -> bool:
        """Whether the real function has the value that was found for a problem."""
        function, x = self.batch.problem(problem)[0], self.outcomes.x[problem]
        items = [np.asarray(function.args[position]) for position in function.varying]
        for frame in self._frames.tolist():
            words = (c_int64 * len(items)).from_address(frame + 8 * Frame.DATA)
            words[:] = [item.ctypes.data for item in items]
        for path in self.paths:
            path.function = function
        return self.paths.agree(x)

    def __call__(self, request: int, x: memoryview, v: memoryview, out: memoryview) -> float:
        """Serve a kernel."""
        if request != Request.POLL:
            raise _Unanswered(request, np.frombuffer(x).copy())
        left = self._slice.maxfev - loop.evaluations(self._objective.answered)
        if left <= 0:
            raise OutOfEvaluations
        self._pause(0)
        self._objective.credit = min(self._slice.allowance, left)
        return 0.0

    def _enter(self, which: Integers, feeds: Integers) -> int:
        arrays = (which, feeds, self._frames, self._x0, self._extra, *self.outcomes)
        return loop.run(addressof(self._slice), *arrays)

    def _pause(self, spent: int) -> None:
        self.look(spent)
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
                entry, frame = loop.address_of_first_that_holds(), table.ctypes.data
                self._tables.append(table)
            objective.entry, objective.frames[request] = entry, frame
        bindings = [binding for path in self.paths for binding in path.bindings.values()]
        self._frames = np.array([binding.address for binding in bindings])
        self._programs = [binding.program for binding in bindings]
        objective.cost = self._programs[0].cost
        cost = max(program.cost for program in self._programs) + len(self._x0) ** 2 + 20
        self._slice.allowance = math.ceil(_LOOK_EVERY / cost)


def _feed(block: np.ndarray | None) -> tuple[int, int]:
    if block is None:
        return 0, 0
    return block.ctypes.data, block[0].nbytes if len(block) > 1 else 0
