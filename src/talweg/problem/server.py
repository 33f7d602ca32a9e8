"""The Python side of an `Objective`: it serves kernels, counts evaluations and polls the budget.

Kernels run linked programs without returning to Python. Each such answer spends one unit of the
objective's `credit`. When none is left they poll, so that the budget and Ctrl-C are checked.
"""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from ctypes import addressof

import numpy as np

from talweg.native.kernel import Floats
from talweg.problem import matrices
from talweg.problem.blackbox.calls import BlackBox
from talweg.problem.blackbox.prefetching import Prefetcher
from talweg.problem.blackbox.vectors import VectorBlackBox
from talweg.problem.budget import Budget
from talweg.problem.function import Function
from talweg.problem.objective import Objective, Request
from talweg.problem.traced.paths import Paths
from talweg.types import MapLike

VALUE, GRADIENT, POLL = int(Request.VALUE), int(Request.GRADIENT), int(Request.POLL)
HESSIAN_TIMES, HESSIAN = int(Request.HESSIAN_TIMES), int(Request.HESSIAN)
VALUES, JACOBIAN = int(Request.VALUES), int(Request.JACOBIAN)
JACOBIAN_TIMES, TIMES_JACOBIAN = int(Request.JACOBIAN_TIMES), int(Request.TIMES_JACOBIAN)
SQUARES, SQUARES_IN_BASIS = int(Request.SQUARES), int(Request.SQUARES_IN_BASIS)
PREFETCH = int(Request.PREFETCH)

NO_FRAMES = Objective().frames
POLL_INTERVAL = 2e-3  # Seconds.


class Server:
    """Owns the `objective` that kernels are handed, and the `blackbox` that calls the function.

    Requests from kernels and from Python meet in `answer`, which `Evaluator` defines.
    """

    function: Function
    budget: Budget | None = None
    size = 1
    """How many values the function has."""
    _paths: Paths  # Empty unless the function is traced.
    _credit_per_poll: int
    _polled: float  # When the last poll ended.
    _answers_at_poll = 0

    def _open(self) -> None:
        """Create the state that one thread needs for itself."""
        self.objective = objective = Objective(server=id(self), cost=math.inf)
        self._frames, self._answered = objective.frames, objective.answered
        self.blackbox = self._new_blackbox()
        self.sources = [self.blackbox]
        """The black boxes that call the user's own functions."""
        if (box := self.function.box) is not None:
            objective.lower, objective.upper = box.lower.ctypes.data, box.upper.ctypes.data

    def _new_blackbox(self) -> BlackBox:
        kind = VectorBlackBox if self.function.vector else BlackBox
        return kind(self.function, self.objective)

    def answer(self, request: int, x: Floats, v: Floats, out: Floats) -> float:
        """Carry out a `Request`."""
        raise NotImplementedError

    def __call__(self, request: int, x: memoryview, v: memoryview, out: memoryview) -> float:
        """Serve a kernel, through `call_python`."""
        if request == POLL:
            self._poll()
            return 0.0
        point = np.frombuffer(x)
        if request == VALUE:
            if self._paths:
                return self.answer(VALUE, point, point, point)
            return self.blackbox.value(point)
        if request == PREFETCH:
            self.prefetch([point])
            return 0.0
        return self.answer(request, point, np.frombuffer(v), np.frombuffer(out))

    def _answer_from_blackbox(self, request: int, x: Floats, v: Floats, out: Floats) -> float:
        blackbox = self.blackbox
        if request == VALUE:
            return blackbox.value(x)
        if request == GRADIENT:
            return blackbox.value_and_gradient(x, out)
        if request >= SQUARES:  # A black box does not show its residuals.
            out[:] = math.nan
            return blackbox.value(x)
        arrays: dict[int, Callable[[], Floats]] = {
            HESSIAN_TIMES: lambda: blackbox.hessian_times(x, v),
            HESSIAN: lambda: blackbox.hessian(x),
            VALUES: lambda: blackbox.values(x),
            JACOBIAN: lambda: blackbox.jacobian(x),
            JACOBIAN_TIMES: lambda: blackbox.linearize(x) @ v,
            TIMES_JACOBIAN: lambda: blackbox.linearize(x).T @ v,
        }
        out[:] = arrays[request]().ravel()
        return 0.0

    @contextmanager
    def probing(self) -> Iterator[list[tuple[Floats, Exception]]]:
        """Evaluate at points that the user did not choose, and yield a list for their errors.

        Where the user's function raises one, its value is NaN. NumPy's warnings are off.
        """
        kept = [blackbox.failures for blackbox in self.sources]
        failures: list[tuple[Floats, Exception]] = []
        for blackbox in self.sources:
            blackbox.failures = failures
        try:
            with np.errstate(all="ignore"):
                yield failures
        finally:
            for blackbox, before in zip(self.sources, kept):
                blackbox.failures = before

    # Workers

    def prefetch(self, points: Iterable[Floats]) -> None:
        """Hint at the points whose values come next. See `BlackBox.prefetch`."""
        if not self._paths:
            self.blackbox.prefetch(points)

    def use_workers(self, workers: MapLike | None) -> None:
        """Let a map make the calls that are hinted at, or with None stop doing so."""
        self.blackbox.use(None if workers is None else Prefetcher(workers, self._charge))
        self.objective.prefetches = workers is not None and not self._paths

    def _charge(self, calls: int) -> float:
        self.blackbox.nfev += calls
        return math.inf if self.budget is None else self.budget.maxfev - self.counts()[0]

    # Requests from Python

    def value_and_gradient(self, x: Floats, out: Floats) -> float:
        return self.answer(GRADIENT, x, x, out)

    def gradient(self, x: Floats) -> Floats:
        return self._array(GRADIENT, x, x, len(x))

    def hessian_times(self, x: Floats, v: Floats) -> Floats:
        return self._array(HESSIAN_TIMES, x, v, len(x))

    def hessian(self, x: Floats) -> Floats:
        if not self._paths:
            return self.blackbox.hessian(x)
        H = np.empty((len(x), len(x)))
        matrices.fill_hessian(addressof(self.objective), x, H, np.empty(len(x)))
        return H

    def values(self, x: Floats) -> Floats:
        return self._array(VALUES, x, x, self.size)

    def jacobian(self, x: Floats) -> Floats:
        if not self._paths:
            return self.blackbox.jacobian(x)
        m, n = self.size, len(x)
        request = TIMES_JACOBIAN if m <= n else JACOBIAN_TIMES
        rows = np.empty((min(m, n), max(m, n)))
        matrices.fill_rows(addressof(self.objective), request, x, rows, np.empty(len(rows)))
        return rows if m <= n else rows.T

    def jacobian_times(self, x: Floats, v: Floats) -> Floats:
        return self._array(JACOBIAN_TIMES, x, v, self.size)

    def times_jacobian(self, x: Floats, weights: Floats) -> Floats:
        return self._array(TIMES_JACOBIAN, x, weights, len(x))

    def _array(self, request: int, x: Floats, v: Floats, length: int) -> Floats:
        out = np.empty(length)
        self.answer(request, x, v, out)
        return out

    # Counting and polling

    def counts(self) -> tuple[int, int, int]:
        """Return how many values, gradients and Hessians (or products) this solve has used."""
        blackbox, answered = self.blackbox, self._answered[:]
        gradients = answered[GRADIENT] + answered[SQUARES] + answered[SQUARES_IN_BASIS]
        values = answered[VALUE] + answered[VALUES] + gradients
        return (
            blackbox.nfev + values,
            blackbox.njev + gradients,
            blackbox.nhev + answered[HESSIAN_TIMES],
        )

    def count_as_own(self, other: "Server") -> None:
        """Add the evaluations of an inner solve to those of this one."""
        values, gradients, _ = other.counts()
        self._answered[VALUE] += values - gradients
        self._answered[GRADIENT] += gradients
        self.objective.credit = 0  # What was granted earlier may be spent now.

    def _count(self, request: int) -> None:
        """Account for an answer by a program, as `objective.ask` does."""
        if self.objective.credit <= 0:
            self._poll()
        self.objective.credit -= 1
        self._answered[request] += 1

    def _poll(self) -> None:
        """Check the budget, and grant the credit that should last until the next poll."""
        now, nfev, left = time.perf_counter(), self.counts()[0], math.inf
        if self.budget is not None:
            self.budget.check(nfev)
            left = self.budget.maxfev - nfev
        if not self._paths:
            return
        # Black-box calls, long factorisations and a revoked credit say nothing of the pace.
        before, self._answers_at_poll = self._answers_at_poll, sum(self._answered)
        if not self.blackbox.nfev and self._answers_at_poll - before >= self._credit_per_poll:
            pace = POLL_INTERVAL / max(now - self._polled, POLL_INTERVAL / 2)
            self._credit_per_poll = max(1, int(self._credit_per_poll * pace))
        for binding in self._paths[0].bindings.values():
            binding.program.compile_if_hot()
        self._polled = time.perf_counter()
        self.objective.credit = int(min(self._credit_per_poll, left))
