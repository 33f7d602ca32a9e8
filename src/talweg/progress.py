"""Progress on standard error, which appears once the work has taken a while."""

import math
import sys
import time
from typing import Any

DELAY = 1.0
"""Seconds before progress is shown. Quicker work needs none."""

_REFRESH = 0.2  # Seconds between the updates of a bar.
_FREE_LINES, _PAUSE = 12, 1.0  # A log pauses for so many seconds after each further line.


def at_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


class _Display:
    """Rate limiting for a display. Its work `began` at that reading of `time.perf_counter`."""

    def __init__(self, is_shown: bool, began: float | None = None) -> None:
        self._began = time.perf_counter() if began is None else began
        self.due = self._began + DELAY if is_shown else math.inf

    @property
    def is_due(self) -> bool:
        return time.perf_counter() >= self.due


class Bar(_Display):
    """One line on a terminal, redrawn and in the end erased. It has a bar if there is a `total`."""

    def __init__(
        self, name: str, total: float | None, is_wanted: bool, began: float | None = None
    ) -> None:
        super().__init__(is_wanted and at_terminal(), began)
        self._prefix, self._total = name and f"{name}: ", total
        self._display: Any = None

    def show(self, done: float, text: str) -> None:
        if self._display is None:
            from rich import console, progress, table

            gauges = (progress.BarColumn(), progress.TimeRemainingColumn()) if self._total else ()
            label = progress.TextColumn(
                "{task.description}", markup=False, table_column=table.Column()
            )
            self._display = progress.Progress(
                label,
                *gauges,
                console=console.Console(stderr=True),
                transient=True,
                auto_refresh=False,
                redirect_stdout=sys.stdout is not None and sys.stdout.isatty(),
            )
            self._task = self._display.add_task("", total=self._total, completed=done)
            self._display.start()
        elapsed = "" if self._total else f", {time.perf_counter() - self._began:.0f} s"
        line = f"{self._prefix}{text}{elapsed}"
        self._display.update(self._task, description=line, completed=done, refresh=True)
        self.due = time.perf_counter() + _REFRESH

    def close(self) -> None:
        if self._display is not None:
            self._display.stop()


class ProgressLog(_Display):
    """A log of lines. `wanted` is True for always, False for never, None for at a terminal."""

    def __init__(self, wanted: bool | None) -> None:
        super().__init__(at_terminal() if wanted is None else wanted)
        self._lines = 0

    def say(self, text: str) -> None:
        if (now := time.perf_counter()) >= self.due:
            print(f"[{now - self._began:3.0f} s] {text}", file=sys.stderr, flush=True)
            self._lines += 1
            self.due = now + _PAUSE * (self._lines >= _FREE_LINES)
