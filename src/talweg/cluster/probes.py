"""Shows by values that two processes compute the same function.

No inspection finds all that a function reads: it may be in a cache, the environment or a file. So
one process evaluates the function at a point, and the other must get the same but for noise.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from talweg.native.kernel import Floats
from talweg.problem.bounds import Box
from talweg.problem.masks import nan_filled

_REACH = 0.01
"""How far a probe lies from a start or an answer, relative to each variable."""
_ROUNDING = np.finfo(float).eps ** (2 / 3)
"""What another order of summation may change. A closer match needs no measure of the noise."""
_NOISE_STEP, _NOISE_POINTS = 1e-6, 16
"""Each step crosses several values of float32, and is too short for curvature to show."""
_NOISE_LIMIT = 30.0
"""In standard deviations,. It is wide because so few points may underestimate them severalfold."""


class Probe(NamedTuple):
    """A function's values at x. They are None if it raised the `error`."""

    x: Floats
    values: Floats | None
    error: str = ""

    @property
    def is_finite(self) -> bool:
        return self.values is not None and bool(np.isfinite(self.values).any())

    def __str__(self) -> str:
        return self.error if self.values is None else np.array2string(self.values, threshold=6)


class Prober(NamedTuple):
    """Takes and checks probes within a `box`. `evaluate(x)` returns a number or a vector."""

    evaluate: Callable[[Floats], Any]
    box: Box | None

    def at(self, x: Floats) -> Probe:
        try:
            with np.errstate(all="ignore"):
                return Probe(x, np.array(nan_filled(self.evaluate(x.copy())), float).ravel())
        except Exception as error:  # The user never chose this point.
            return Probe(x, None, f"{type(error).__name__}: {error}")

    def near(self, x: Floats) -> Probe:
        """Return a probe that differs from x in every variable, none of which may hide a term."""
        return self.at(self._clipped(x + self._step(x, _REACH)))

    def around(self, answer: Floats) -> list[Probe]:
        """Return probes at an answer and to either side, as a penalty may begin just there."""
        opposite = self._clipped(answer - self._step(answer, _REACH))
        return [self.at(answer), self.near(answer), self.at(opposite)]

    def require(self, theirs: Probe, is_from_client: bool) -> None:
        """Raise ValueError unless the function here agrees with a probe from another process."""
        if self._agree(ours := self.at(theirs.x), theirs):
            return
        client, worker = (theirs, ours) if is_from_client else (ours, theirs)
        raise ValueError(
            f"A worker does not compute the function that this process has. At x = "
            f"{np.array2string(theirs.x, threshold=6)}, it gives {worker} there and {client} "
            f"here. The function reads something that cannot be sent, such as a cache, the "
            f"environment, a file, or a module that it imports. Make the same settings with "
            f"`client.run`, or pass them as arguments."
        )

    def _agree(self, ours: Probe, theirs: Probe) -> bool:
        a, b = ours.values, theirs.values
        if a is None or b is None or a.shape != b.shape:
            return not (ours.is_finite or theirs.is_finite)
        is_close = np.isclose(a, b, rtol=_ROUNDING, atol=0, equal_nan=True)
        if is_close.all():
            return True
        with np.errstate(all="ignore"):
            return bool(np.all(is_close | (abs(a - b) <= self._tolerance(ours.x, a))))

    def _tolerance(self, x: Floats, values: Floats) -> Floats:
        """Return how far rounding or randomness may move each value, from second differences."""
        step = self._step(x, _NOISE_STEP * _NOISE_POINTS) / _NOISE_POINTS
        line = (self.at(self._clipped(x + i * step)).values for i in range(1, _NOISE_POINTS + 1))
        rows = [values, *(v for v in line if v is not None and v.shape == values.shape)]
        differences = np.nan_to_num(np.diff(rows, 2, axis=0), posinf=0, neginf=0)
        variance = np.sum(differences**2, axis=0) / (6 * max(len(differences), 1))  # 1 + 4 + 1
        return _NOISE_LIMIT * np.sqrt(variance)

    def _step(self, x: Floats, reach: float) -> Floats:
        """Return a step in no special direction, which turns away from the bounds."""
        uneven = 0.5 + np.arange(1, len(x) + 1) * (math.sqrt(5) - 1) / 2 % 1
        step = reach * uneven * np.where(x, x, 1.0)
        forward, back = self._clipped(x + step) - x, self._clipped(x - step) - x
        return np.where(2 * abs(forward) < abs(back), back, forward)

    def _clipped(self, x: Floats) -> Floats:
        return x if self.box is None else np.clip(x, *self.box)
