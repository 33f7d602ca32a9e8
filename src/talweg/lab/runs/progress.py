"""Lines that say what a long study is doing."""

import sys
import time

from talweg.problem.budget import PATIENCE

_FREE_LINES = 12
_PAUSE = 1.0  # Seconds between the lines after those.


class Progress:
    """Speaks on standard error once the work has taken a while.

    `wanted` is True for always, False for never, and None for only at a terminal.
    """

    def __init__(self, wanted: bool | None) -> None:
        at_terminal = sys.stderr is not None and sys.stderr.isatty()
        self._is_wanted = at_terminal if wanted is None else wanted
        self._began = time.perf_counter()
        self._next, self._lines = self._began + PATIENCE, 0

    def say(self, text: str) -> None:
        now = time.perf_counter()
        if self._is_wanted and now >= self._next:
            print(f"[{now - self._began:3.0f} s] {text}", file=sys.stderr, flush=True)
            self._lines += 1
            self._next = now + _PAUSE * (self._lines >= _FREE_LINES)
