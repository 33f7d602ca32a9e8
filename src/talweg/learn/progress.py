"""A progress bar, which appears on a terminal once a training is long."""

import math
import sys
import time
from typing import Any

from talweg.problem.budget import PATIENCE


class Bar:
    """Shows how far a piece of work is on its way to `total`, or just that it goes on."""

    def __init__(self, name: str, total: float | None, is_wanted: bool) -> None:
        self._name, self._total = name, total
        on_terminal = is_wanted and sys.stderr is not None and sys.stderr.isatty()
        self._next_look = time.perf_counter() + PATIENCE if on_terminal else math.inf
        self._display: Any = None

    @property
    def is_due(self) -> bool:
        return time.perf_counter() >= self._next_look

    def show(self, done: float, text: str) -> None:
        if self._display is None:
            from rich import progress
            from rich.console import Console

            self._display = progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(),
                progress.TimeRemainingColumn() if self._total else progress.TimeElapsedColumn(),
                console=Console(stderr=True),
                transient=True,
                auto_refresh=False,
                redirect_stdout=sys.stdout is not None and sys.stdout.isatty(),
            )
            self._task = self._display.add_task("", total=self._total, completed=done)
            self._display.start()
        line = f"{self._name}: {text}"
        self._display.update(self._task, description=line, completed=done, refresh=True)
        self._next_look = time.perf_counter() + 0.2

    def close(self) -> None:
        if self._display is not None:
            self._display.stop()
