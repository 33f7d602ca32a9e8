"""Timing and reporting, shared by every benchmark."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from talweg.fitting import padding
from talweg.problem.traced import trace_cache, translations
from talweg.trace.nested import evaluation
from talweg.trace.sandbox import rewriting


@dataclass(frozen=True)
class Table:
    """Rows of text under a heading. `method` says how they were measured."""

    heading: str
    method: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]

    def __str__(self) -> str:
        lines = [self.columns, ["---"] * len(self.columns), *self.rows]
        table = "\n".join(f"| {' | '.join(line)} |" for line in lines)
        return f"### {self.heading}\n\n{self.method}\n\n{table}\n"


RACE = ("Work", "Talweg", "Peer", "Peer's time", "Speed-up", "Target")
"""The columns of the rows that `race` makes."""


def race(work: str, ours: float, peer: str, theirs: float, target: float | None) -> list[str]:
    """Return a row that sets our seconds beside a peer's, and marks a missed target."""
    ratio = theirs / ours
    goal = (
        ""
        if target is None
        else f"{round(target, 2):,g}x" + ("" if ratio >= target else " **missed**")
    )
    return [work, duration(ours), peer, duration(theirs), speed_up(ratio), goal]


def speed_up(ratio: float) -> str:
    return f"{ratio:,.0f}x" if ratio >= 100 else f"{ratio:.3g}x"


def seconds(work: Callable[[], object], budget: float = 0.3) -> float:
    """Return the shortest time of at least three calls, after one that warms up."""
    work()
    times: list[float] = []
    deadline = time.perf_counter() + budget
    while len(times) < 3 or time.perf_counter() < deadline:
        times.append(once(work))
    return min(times)


def once(work: Callable[[], object]) -> float:
    """Return the time of one call."""
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def forget_functions() -> None:
    """Empty Talweg's caches of traces and programs, so that the next call is a first one."""
    translations._cache.clear()
    trace_cache.clear()
    evaluation._program.cache_clear()
    rewriting._WANTED.clear()
    rewriting._rewritten.cache_clear()
    padding._histories.clear()


def duration(time_taken: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)):
        if time_taken >= size * 0.9995:
            return f"{time_taken / size:.3g} {unit}"
    return f"{time_taken * 1e9:.3g} ns"


def geometric_mean(values: Iterable[float]) -> float:
    logs = [math.log(value) for value in values]
    return math.exp(sum(logs) / len(logs))
