"""The limits of time and evaluations on a solve, and its progress display."""

import math
import time
from collections.abc import Callable

import talweg.progress as display


class OutOfEvaluations(BaseException):
    """Unwinds a kernel when `maxfev` is spent. Not an Exception, so that no handler swallows it."""


class OutOfTime(BaseException):
    """Unwinds a kernel when `maxtime` is spent."""


class OutOfSteps(BaseException):
    """Ends a solve that would take a step beyond `maxiter`."""


class StoppedByCallback(BaseException):
    """Ends a solve whose callback has asked to stop."""


class Budget:
    """Enforces `maxfev` and `maxtime` on one solve, and shows `describe()` as its progress."""

    __slots__ = (
        "_bar",
        "_next_display",
        "average",
        "describe",
        "maxfev",
        "maxtime",
        "started",
        "untimed",
    )

    def __init__(
        self, maxfev: float, maxtime: float, progress: bool, average: int | None = None
    ) -> None:
        self.maxfev, self.maxtime = maxfev, maxtime
        self.average = average
        """How many calls of a random function the user wants averaged, if they have said."""
        self.untimed = 0
        """The calls before the solve's own first one, which is made however short the time is."""
        self.started = time.perf_counter()
        self.describe: Callable[[], str] = str
        self._next_display = display.DELAY if progress else math.inf
        self._bar: display.Bar | None = None  # Most solves end before they need one.

    def check(self, nfev: int) -> None:
        """Raise if no further evaluation is allowed after `nfev` of them."""
        if nfev >= self.maxfev:
            raise OutOfEvaluations
        elapsed = time.perf_counter() - self.started
        if elapsed >= self.maxtime and nfev > self.untimed:
            raise OutOfTime
        if elapsed >= self._next_display:
            self._show(nfev)

    def exempt_call(self) -> None:
        """Let the next evaluation not count towards `maxfev`."""
        self.maxfev += 1

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _show(self, nfev: int) -> None:
        self._bar = bar = self._bar or display.Bar("", None, True, self.started)
        if bar.is_due:
            bar.show(0, f"{self.describe()}, {nfev:,} evaluations")
        self._next_display = bar.due - self.started
