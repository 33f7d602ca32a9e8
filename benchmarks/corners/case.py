"""One feature at one size, and how it is timed beside its peers."""

import math
import signal
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from benchmarks.harness import forget_functions, once

Solver = Callable[[], Any]

PATIENCE = 15
"""The seconds after which a peer is stopped."""


@dataclass(frozen=True)
class Case:
    """`error` judges an answer. A solver counts if its error is at most `slack` above the least.

    A peer whose name begins with "SciPy" or "scikit-learn" is what the user would call today.
    """

    work: str
    size: str
    ours: Solver
    peers: Mapping[str, Solver] = field(default_factory=dict)
    error: Callable[[Any], float] = lambda _: 0.0
    slack: float = 0.0
    factors: Mapping[str, float] = field(default_factory=dict)
    """By how much to multiply the time of a peer that does only a part of the work."""


class Timing(NamedTuple):
    first: float
    later: float
    is_accurate: bool
    peers: dict[str, float]
    """Infinite for one that is too slow or too inaccurate."""


class _OutOfPatience(BaseException):
    pass


@contextmanager
def _limited(seconds: int) -> Iterator[None]:
    def stop(*_: object) -> None:
        raise _OutOfPatience

    signal.signal(signal.SIGALRM, stop)
    signal.alarm(seconds)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        signal.alarm(0)


def _shortest(solve: Solver, first: float) -> float:
    """Return the best time of as many calls as fit in a moment, given that of the first."""
    times, deadline = [first], time.perf_counter() + 0.1
    while first < 2 and (time.perf_counter() < deadline or len(times) < (4 if first < 0.3 else 2)):
        times.append(once(solve))
    return min(times)


def _try(solve: Solver, case: Case, patience: int) -> tuple[float, float]:
    """Return the time and the error of one call."""
    try:
        with _limited(patience):
            started = time.perf_counter()
            answer = solve()
            return time.perf_counter() - started, float(case.error(answer))
    except _OutOfPatience:
        return math.inf, math.inf


def _as_new(solve: Solver) -> None:
    forget_functions()
    solve()


def measure(case: Case) -> Timing:
    """Time a case. Its first call finds the methods loaded, but nothing known of the function."""
    first, error = _try(case.ours, case, 2 * PATIENCE)
    later = first
    with warnings.catch_warnings(action="ignore"):
        if math.isfinite(first):
            anew = partial(_as_new, case.ours)
            first = _shortest(anew, once(anew))
            later = _shortest(case.ours, first)
        tried = {}
        for name, solve in case.peers.items():
            time.sleep(0.02)  # The last solver's threads go on spinning for a while.
            taken = missed = math.inf
            with suppress(Exception):  # NLopt raises where it cannot go on.
                taken, missed = _try(solve, case, PATIENCE)
            tried[name] = _shortest(solve, taken) * case.factors.get(name, 1), missed
    enough = min([error, *(missed for _, missed in tried.values())]) + case.slack
    peers = {name: t if missed <= enough else math.inf for name, (t, missed) in tried.items()}
    return Timing(first, later, error <= enough, peers)
