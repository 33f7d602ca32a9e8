"""Replays a search from a log of values, as far as the first batch of points that it lacks."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from talweg.problem.budget import StoppedByCallback
from talweg.problem.function import Function
from talweg.solve.minimize import solve_function
from talweg.solve.result import Result
from talweg.solve.settings import Settings


class Trial(NamedTuple):
    """The bytes of a flat point, and the value that was told for it."""

    point: bytes
    value: float


class Replay:
    """The search from `start`, by a function and a map that answer from the `trials`.

    Each trial answers one call, so a point that the search repeats needs a new one.
    """

    def __init__(
        self, function: Function, settings: Settings, start: bytes, trials: Sequence[Trial]
    ) -> None:
        self._layout = function.layout
        self._values: dict[bytes, deque[float]] = {}
        for point, value in trials:
            self._values.setdefault(point, deque()).append(value)
        self.wanted: list[bytes] = []
        """The points at which it has stopped. There are none if the search has ended."""
        function = replace(function, fun=self._value)
        settings = replace(settings, workers=self._map, trace=False, progress=False, disp=False)
        settings = replace(settings, average=settings.average or 1)  # No call is cheap here.
        self.result: Result = solve_function(
            function, np.frombuffer(start).copy(), (), settings, None
        )
        self.result.hessian_source = None  # It would call the function.

    @property
    def unused(self) -> list[float]:
        """The values at points that the search has not come to."""
        return [value for values in self._values.values() for value in values]

    def _value(self, x: Any) -> float:
        return self._take([x])[0]

    def _map(self, _: Callable[[Any], Any], points: Iterable[Any]) -> list[float]:
        return self._take(points)

    def _take(self, points: Iterable[Any]) -> list[float]:
        if self.wanted:
            raise StoppedByCallback
        found = []
        for x in points:
            point = self._layout.flatten(x, "x").tobytes()
            if values := self._values.get(point):
                found.append(values.popleft())
            else:
                self.wanted.append(point)
        if self.wanted:
            raise StoppedByCallback  # This ends a solve wherever it is, with its result so far.
        return found
