"""Calls of a black box that are made side by side, just before sequential code asks for them.

Code that knows its next points gives a hint, and then goes on as if it had not. So workers change
the time that a solve takes, and nothing else.
"""

from collections import Counter, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np

from talweg.native.kernel import Floats
from talweg.problem.blackbox.jobs import Job, delivered
from talweg.problem.budget import OutOfEvaluations
from talweg.problem.function import Function
from talweg.types import MapLike

Hint: TypeAlias = Callable[[Iterable[Floats]], None]
"""Takes the points that are about to be evaluated, each as often as it will be."""


class Prefetcher:
    """Collects hints, sends them through `workers` at the next call, and keeps the outcomes.

    `charge(k)` counts k further calls, and returns how many more `maxfev` allows.
    """

    def __init__(self, workers: MapLike, charge: Callable[[int], float]) -> None:
        self._workers, self._charge = workers, charge
        self._hinted: list[bytes] = []
        self._outcomes: dict[bytes, deque[Any]] = {}
        self._ahead = 0  # Calls that have been made, but not yet asked for and counted.

    def hint(self, points: Iterable[Floats]) -> None:
        self._hinted += [point.tobytes() for point in points]

    def forget(self) -> None:
        """Drop all that is kept, because the function may have changed."""
        self._hinted, self._outcomes = [], {}

    def supplies(self, function: Function, x: Floats) -> bool:
        """Carry out the hints, and return whether to `take` the call at x, which is counted."""
        point, room = x.tobytes(), self._charge(0) - self._ahead + 1
        if room < 1 and point not in self._outcomes:
            # The calls made ahead have spent the budget, before their stencil could be completed.
            self._charge(self._ahead - 1)
            self._ahead, self._outcomes = 0, {}
            raise OutOfEvaluations
        if self._hinted:
            batch = self._missing(point)
            self._fetch(function, batch[: int(min(room, len(batch)))])
        return point in self._outcomes

    def take(self, x: Floats) -> Any:
        """Return or raise what the function did at x."""
        point = x.tobytes()
        outcome = self._outcomes[point].popleft()
        self._ahead -= 1
        if not self._outcomes[point]:
            del self._outcomes[point]
        return delivered(outcome)

    def _missing(self, first: bytes) -> list[bytes]:
        """Take the hints, and return those that have no outcome yet, beginning with `first`."""
        hinted, self._hinted = self._hinted, []
        with suppress(ValueError):
            hinted.remove(first)
        seen, missing = Counter[bytes](), []
        for point in (first, *hinted):
            seen[point] += 1
            if seen[point] > len(self._outcomes.get(point, ())):
                missing.append(point)
        return missing

    def _fetch(self, function: Function, batch: list[bytes]) -> None:
        if len(batch) < 2:
            return
        items = [function.layout.build(np.frombuffer(point).copy()) for point in batch]
        outcomes = list(self._workers(Job(function.fun, function.args), items))
        if len(outcomes) != len(batch):
            raise ValueError(
                f"workers returned {len(outcomes)} results for {len(batch)} points. "
                "It must work like map(fun, points)."
            )
        self._ahead += len(batch)
        for point, outcome in zip(batch, outcomes):
            self._outcomes.setdefault(point, deque()).append(outcome)
