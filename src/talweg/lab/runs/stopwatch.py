"""The time of a run without Numba's compiling, and a history whose clock agrees with it."""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numba.core import event

from talweg.solve.result import Result


class _Compiling(event.TimingListener):
    """Notes when each spell of compiling ends, and the seconds that they add up to by then."""

    def __init__(self) -> None:
        super().__init__()
        self.ends: list[float] = []
        self.totals = [0.0]

    def on_end(self, compilation: event.Event) -> None:
        super().on_end(compilation)
        if self.done:
            self.ends.append(time.perf_counter())
            self.totals.append(self.duration)


def clock(solve: Callable[[], Result]) -> tuple[Result, float]:
    """Return the result of `solve` and its seconds, which are the last of its history too."""
    with event.install_listener("numba:compiler_lock", _Compiling()) as compiling:
        began = time.perf_counter()
        result = solve()
        ended = time.perf_counter()
    if compiling.totals[-1] >= ended - began:  # It was another thread that compiled.
        compiling = _Compiling()
    seconds = ended - began - compiling.totals[-1]
    if (history := result.history) is not None:
        # Its last row is about the last thing that a solve does, which dates the others.
        dates = ended - (history.seconds[-1] - history.seconds)
        running = history.seconds - np.take(
            compiling.totals, np.searchsorted(compiling.ends, dates)
        )
        running += max(history.seconds[0], 0) - running[0]
        result.history = replace(history, seconds=np.maximum.accumulate(running))
        rescale_clock(result, seconds)
    return result, seconds


def rescale_clock(result: Result, seconds: float) -> None:
    """Scale the times in the history of `result`, if it has one, so that they end at `seconds`.

    Recording a step can cost more than taking it, so a run is timed without a history.
    """
    if (history := result.history) is not None:
        scaled = np.interp(history.seconds, [0, history.seconds[-1]], [0, seconds])
        result.history = replace(history, seconds=scaled)
