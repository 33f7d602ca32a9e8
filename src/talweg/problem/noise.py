"""How much of a function's value is rounding error or noise.

As in Moré and Wild, "Estimating computational noise" (2011), noise is what a polynomial leaves
unexplained along a short line.
"""

import math
from collections.abc import Callable
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from talweg.native.kernel import Floats
from talweg.native.vectors import EPS
from talweg.problem.bounds import Box

# Uneven, so that no periodic noise keeps in step, and on one side, to stay clear of a kink at x.
_OFFSETS = np.array([0.23, 0.37, 0.46, 0.62, 0.71, 0.89, 1.0])
_FIRST_LENGTH = 4e-6
_STRETCH = 30.0


class Noise(NamedTuple):
    """The error in the values near a point at which the value was `reference`."""

    absolute: float = 0.0
    relative: float = EPS
    reference: float = math.nan

    def at(self, value: float) -> float:
        return max(self.absolute, self.relative * abs(value))

    def holds_at(self, value: float) -> bool:
        """Whether the value has changed so little since that measuring again is pointless."""
        return abs(value - self.reference) <= 0.9 * abs(self.reference) + 30 * self.absolute


def measure_noise(
    value: Callable[[Floats], float], x: Floats, f: float, sizes: Floats, box: Box | None
) -> Noise:
    """Return the noise near x, where the value is f and the variables have these `sizes`."""
    direction = sizes * _slant(len(x))
    if box is not None:
        below, above = x - box.lower, box.upper - x
        cramped = np.where(direction > 0, above, below) < 0.1 * sizes
        inward = np.where(above > below, np.minimum(sizes, above), -np.minimum(sizes, below))
        direction = np.where(cramped, inward, direction)

    def sample(length: float) -> tuple[float, float, float]:
        """Return the scatter about a cubic, the spread and the size of values along a line."""
        points = x + _OFFSETS[:, None] * (length * direction)
        values = [value(point) for point in (points if box is None else np.clip(points, *box))]
        if not all(map(math.isfinite, values)):
            return math.nan, math.nan, math.nan
        if 1 < len(set(values)) < 4:
            return 0.0, 0.0, abs(values[0])  # A staircase, too short to judge by.
        scatter = math.hypot(*(_residuals() @ (np.array(values) - values[0])).tolist())
        return scatter / math.sqrt(3), max(values) - min(values), max(map(abs, values))

    length, earlier = _FIRST_LENGTH, math.nan
    for attempt in range(7):
        scatter, spread, size = sample(length)
        if math.isnan(scatter):
            direction, earlier = -direction, math.nan
            length /= 1e3 if attempt else 1
        elif spread > 0 and scatter <= 30 * EPS * (size + spread / length):
            # No more than the rounding of the values and of the points explains.
            return Noise(0.0, min(max(scatter / size, EPS), 1e-12), f)
        elif scatter < 8 * _STRETCH * earlier:
            return Noise(max(earlier, min(scatter, 3 * earlier)), EPS, f)
        elif earlier > 0:  # What grows this fast with the length is the function's own shape.
            length, earlier = length / (1e4 * _STRETCH), math.nan
        elif length < 0.01:
            length, earlier = length * _STRETCH, scatter or math.nan
        else:
            return Noise(scatter if scatter < 1e-6 * size else 0.0, EPS, f)
    return Noise(0.0, EPS, f)


@lru_cache(maxsize=4)
def _slant(n: int) -> Floats:
    """Return a direction that no axis or diagonal lies near."""
    return (0.75 + 0.25 * np.cos(2.4 * np.arange(n))) * (-1.0) ** np.arange(n)


@cache
def _residuals() -> Floats:
    """Return the matrix that takes values at the offsets to what no cubic explains of them."""
    basis = np.linalg.qr(np.vander(_OFFSETS, 4), mode="complete").Q
    return basis[:, 4:].T.copy()
