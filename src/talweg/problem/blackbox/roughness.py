"""Tells the noise of a deterministic function from its shape.

Rounding, printed digits and an adaptive integrator leave jumps all around a point. A kink or a
narrow valley scatters about a polynomial just as they do, but is continuous, and a lone jump lies
on one side only.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from talweg.native.kernel import Floats
from talweg.problem.blackbox.noise import OFFSETS, ROUNDING, describe, line_direction
from talweg.problem.bounds import Box, clip

LENGTHS = (1e-2, 1e-4, 1e-7)
"""Of the lines, relative to the variables. An integrator's jumps lie 1e-4 to 1e-2 apart, float32
steps by 1e-7, and on a long line the function's own shape may hide either."""
_BISECTIONS = 7
ROUGHLY = 8.0
"""The factor within which two estimates of one noise agree. The bisections shrink the change of a
continuous function sixteen times more than this."""


class Roughness(NamedTuple):
    """Samples of the error in the values, from lines of this `length`."""

    errors: list[float]
    length: float


class Neighbourhood:
    """The function along lines from x, where the variables have these `sizes`."""

    def __init__(
        self, values: Callable[[Floats], Floats], x: Floats, sizes: Floats, box: Box | None
    ) -> None:
        self._values, self._x, self._box = values, x, box
        self._direction = line_direction(x, sizes, box)
        # The other line goes the opposite way, in the variables that have room for that.
        is_blocked = clip(x - self._direction / 10, box) != x - self._direction / 10
        self._opposite = np.where(is_blocked, self._direction / 3, -self._direction)

    def roughness(self, lengths: tuple[float, ...]) -> Roughness | None:
        """Return the noise on the first of these lengths at which both sides have jumps."""
        for length in lengths:
            if first := self._jumps(length * self._direction, length):
                second = self._jumps(length * self._opposite, length)
                if second and max(first, second) < ROUGHLY**2 * min(first, second):
                    return Roughness([first, second], length)
        return None

    def scatter(self, length: float) -> float:
        """Return the scatter about a cubic along one line."""
        return describe(self._along(length * self._direction, OFFSETS))[0]

    def _along(self, line: Floats, places: Floats) -> Floats:
        return self._values(clip(self._x + places[:, None] * line, self._box))

    def _jumps(self, line: Floats, length: float) -> float:
        """Return the scatter along a line if jumps make it, and else zero."""
        values = self._along(line, OFFSETS)
        scatter, spread, size = describe(values)
        if not scatter > ROUNDING * (size + spread / length):
            return 0.0
        if ROUGHLY * scatter > spread:  # No continuous trend is so ragged.
            return scatter
        cubic, quintic = (np.polyfit(OFFSETS, values - values[0], degree) for degree in (3, 5))
        if ROUGHLY**2 * np.linalg.norm(values - values[0] - np.polyval(quintic, OFFSETS)) < scatter:
            return 0.0  # The scatter is the next term of a smooth function.
        residuals = values - values[0] - np.polyval(cubic, OFFSETS)
        k = int(np.argmax(np.abs(np.diff(residuals))))
        (a, b), (at_a, at_b) = OFFSETS[k : k + 2], residuals[k : k + 2]
        least = abs(at_b - at_a) / ROUGHLY
        for _ in range(_BISECTIONS):
            t = (a + b) / 2
            at_t = self._along(line, np.array([t])).item() - values[0] - np.polyval(cubic, t)
            if abs(at_t - at_a) > abs(at_b - at_t):
                b, at_b = t, at_t
            else:
                a, at_a = t, at_t
            if not least < abs(at_b - at_a) < math.inf:
                return 0.0
        return scatter
