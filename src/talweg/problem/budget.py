"""The limits of time and evaluations on a solve, and its progress display."""

import math
import sys
import time
from collections.abc import Callable
from typing import Any

PATIENCE = 1.0
"""Seconds before a terminal shows progress."""


class OutOfEvaluations(BaseException):
    """Unwinds a kernel when `maxfev` is spent. Not an Exception, so that no probe swallows it."""


class OutOfTime(BaseException):
    """Unwinds a kernel when `maxtime` is spent."""


class OutOfSteps(BaseException):
    """Ends a solve that would take a step beyond `maxiter`."""


class CalledOff(BaseException):
    """Ends a solve whose callback has said so."""


class Watch:
    """Looks on while one solve runs. `describe` gives the line that a terminal shows."""

    __slots__ = ("_display", "_next_look", "describe", "maxfev", "maxtime", "started")

    def __init__(self, maxfev: float, maxtime: float, progress: bool) -> None:
        self.maxfev, self.maxtime = maxfev, maxtime
        self.started = time.perf_counter()
        self.describe: Callable[[], str] = str
        self._next_look = PATIENCE if progress else math.inf
        self._display: Any = None

    def check(self, nfev: int) -> None:
        """Raise if no further evaluation is allowed after `nfev` of them."""
        if nfev >= self.maxfev:
            raise OutOfEvaluations
        elapsed = time.perf_counter() - self.started
        if elapsed >= self.maxtime and nfev > 0:
            raise OutOfTime
        if elapsed >= self._next_look:
            self._show(elapsed, nfev)

    def close(self) -> None:
        if self._display is not None:
            self._display.stop()

    def _show(self, elapsed: float, nfev: int) -> None:
        if sys.stderr is None or not sys.stderr.isatty():
            self._next_look = math.inf
            return
        from rich.console import Console
        from rich.live import Live
        from rich.text import Text

        if self._display is None:
            console = Console(stderr=True)
            self._display = Live(
                console=console,
                transient=True,
                auto_refresh=False,
                redirect_stdout=console.is_terminal and sys.stdout.isatty(),
            )
            self._display.start()
        line = f"{self.describe()}, {nfev:,} evaluations, {elapsed:.0f} s"
        self._display.update(Text(line), refresh=True)
        self._next_look = elapsed + 0.2
