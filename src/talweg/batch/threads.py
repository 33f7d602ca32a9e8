"""Dynamic scheduling of problems on threads, in slices short enough for Ctrl-C and progress."""

import threading
import time
from collections.abc import Callable

from talweg.native.kernel import Integers
from talweg.problem.budget import Budget

_SLICE_SECONDS = 0.01
"""Long beside a slice's overhead, yet short enough to heed Ctrl-C and maxtime."""
_MIN_THREADED_SECONDS = 5e-4  # Of remaining work, below which no thread is started.

Solver = Callable[[Integers], None]


class _Cancelled(BaseException):
    """Ends a thread's work, because another thread's has ended in an exception."""


class ThreadTeam:
    """The calling thread and up to `threads - 1` helpers. Only the caller checks the `budget`."""

    def __init__(self, threads: int, budget: Budget) -> None:
        self.threads, self.budget = threads, budget
        self._caller = threading.get_ident()
        self._lock = threading.Lock()
        self._failure: BaseException | None = None
        self._evaluations = 0

    def poll(self, evaluations: int) -> None:
        """Count these evaluations, and raise if the thread should stop."""
        self._evaluations += evaluations
        if self._failure is not None:
            raise _Cancelled
        if threading.get_ident() == self._caller:
            self.budget.check(self._evaluations + 1)

    def distribute(self, which: Integers, solver: Callable[[int], Solver], most: int) -> None:
        """Have each thread call its own `solver(thread)` on slices of at `most` so many."""
        self._which, self._taken, self._most = which, 0, most
        helpers: list[threading.Thread] = []

        def work(thread: int) -> None:
            try:
                solve, size = solver(thread), 1 + (most > 64) * 15
                while len(taken := self._take(size)):
                    started = time.perf_counter()
                    solve(taken)
                    seconds_each = max(time.perf_counter() - started, 1e-6) / len(taken)
                    size = min(int(_SLICE_SECONDS / seconds_each), 16 * len(taken))
                    if (
                        not (thread or helpers)
                        and seconds_each * self._left > _MIN_THREADED_SECONDS
                    ):
                        for other in range(1, min(self.threads, self._left + 1)):
                            helper = threading.Thread(target=work, args=(other,), name="talweg")
                            helper.start()
                            helpers.append(helper)
                while not thread and (busy := [h for h in helpers if h.is_alive()]):
                    busy[0].join(_SLICE_SECONDS)
                    self.poll(0)
            except BaseException as error:
                self._failure = self._failure or error

        work(0)
        for helper in helpers:
            helper.join()
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure

    @property
    def _left(self) -> int:
        return len(self._which) - self._taken

    def _take(self, size: int) -> Integers:
        with self._lock:
            # Slices shrink towards the end, so that the threads finish together.
            fair = self._left if self.threads == 1 else self._left // self.threads
            first = self._taken
            self._taken += min(max(1, min(size, self._most, max(fair, size // 64))), self._left)
            return self._which[first : self._taken]
