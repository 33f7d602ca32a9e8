"""Progress on standard error or in a notebook, which appears once the work has taken a while."""

import math
import sys
import time
from importlib import import_module
from typing import Any

DELAY = 1.0
"""Seconds before progress is shown. Quicker work needs none."""

_REFRESH = 0.2  # Seconds between the updates of a bar.
_FREE_LINES, _PAUSE = 12, 1.0  # A log pauses for so many seconds after each further line.


def in_notebook() -> bool:
    """Whether this process is a Jupyter kernel. IPython at a terminal has no `kernel`."""
    get_shell = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return get_shell is not None and hasattr(get_shell(), "kernel")


def is_watched() -> bool:
    """Whether a person may be looking on, at a terminal or in a notebook."""
    return in_notebook() or (sys.stderr is not None and sys.stderr.isatty())


class _Display:
    """Rate limiting for a display. Its work `began` at that reading of `time.perf_counter`."""

    def __init__(self, is_shown: bool, began: float | None = None) -> None:
        self._began = time.perf_counter() if began is None else began
        self.due = self._began + DELAY if is_shown else math.inf

    @property
    def is_due(self) -> bool:
        return time.perf_counter() >= self.due


class Bar(_Display):
    """One line that is redrawn, with a gauge if there is a `total`.

    In the end a terminal erases it. A cell keeps it, with the time taken.
    """

    def __init__(
        self, name: str, total: float | None, is_wanted: bool, began: float | None = None
    ) -> None:
        super().__init__(is_wanted and is_watched(), began)
        self._prefix, self._total = name and f"{name}: ", total
        self._display: Any = None
        self._cell: Any = None

    def show(self, done: float, text: str) -> None:
        if in_notebook():
            share = f"{done / self._total:.0%}, " if self._total else ""
            self._show_in_cell(f"{text}, {share}{self._elapsed()}")
        else:
            self._show_at_terminal(done, text if self._total else f"{text}, {self._elapsed()}")
        self.due = time.perf_counter() + _REFRESH

    def _elapsed(self) -> str:
        return f"{time.perf_counter() - self._began:.0f} s"

    def _show_in_cell(self, text: str) -> None:
        """Update an output in place. Rich would need ipywidgets for that."""
        bundle = {"text/plain": self._prefix + text}
        if self._cell is None:
            self._cell = import_module("IPython.display").display(bundle, raw=True, display_id=True)
        else:
            self._cell.update(bundle, raw=True)

    def _show_at_terminal(self, done: float, text: str) -> None:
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
        line = self._prefix + text
        self._display.update(self._task, description=line, completed=done, refresh=True)

    def close(self) -> None:
        if self._cell is not None:
            self._show_in_cell(f"ended after {self._elapsed()}")
        if self._display is not None:
            self._display.stop()


class ProgressLog(_Display):
    """A log of lines. `wanted` is True for always, False for never, None if `is_watched`."""

    def __init__(self, wanted: bool | None) -> None:
        super().__init__(is_watched() if wanted is None else wanted)
        self._lines = 0

    def say(self, text: str) -> None:
        if (now := time.perf_counter()) >= self.due:
            print(f"[{now - self._began:3.0f} s] {text}", file=sys.stderr, flush=True)
            self._lines += 1
            self.due = now + _PAUSE * (self._lines >= _FREE_LINES)
