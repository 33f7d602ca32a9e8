"""Estimation of the noise, or rounding error, in a function's values.

As in Moré and Wild, "Estimating computational noise" (2011), noise is the residual of a
polynomial fit along a short line. Finite differences call `estimate` from Python, and the verdict
calls it from a kernel.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from talweg.native.kernel import Floats, helper, inlined
from talweg.native.vectors import EPS
from talweg.problem.blackbox.prefetching import Hint
from talweg.problem.bounds import Box, clip

OFFSETS = np.array([0.23, 0.37, 0.46, 0.62, 0.71, 0.89, 1.0])
"""Uneven, so that periodic noise does not alias, and one-sided, to stay clear of a kink."""
ROUNDING = 1e3 * EPS
"""The relative error up to which it is put down to the rounding of a long calculation."""

_RESIDUALS = np.linalg.qr(np.vander(OFFSETS, 4), mode="complete").Q[:, 4:].T.copy()
"""Maps the values at the offsets to the residual of a cubic fit, in an orthonormal basis."""
_FIRST_LENGTH = 4e-6
"""Short enough for a cubic to fit to rounding, and long enough to cross many steps of float32."""
_STRETCH = 30.0
"""From one line to the next. A cubic's truncation error grows by 30⁴, and noise stays as it is."""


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
    value: Callable[[Floats], float],
    x: Floats,
    f: float,
    sizes: Floats,
    box: Box | None,
    hint: Hint | None = None,
) -> Noise:
    """Return the noise near x, where the value is f and the variables have these `sizes`."""
    direction = line_direction(x, sizes, box)

    def sample(_: None, length: float, values: list[float]) -> None:
        points = x + OFFSETS[:, None] * (length * direction)
        if hint is not None:
            hint(clip(points, box))
        values[:] = [value(point) for point in clip(points, box)]

    with np.errstate(all="ignore"):
        absolute, relative, _ = estimate.py_func(sample, None, [])  # type: ignore[attr-defined]
    return Noise(float(absolute), float(relative), f)


def line_direction(x: Floats, sizes: Floats, box: Box | None) -> Floats:
    """Return the direction of a line from x, as long as the variables' `sizes`."""
    infinite = np.full(len(x), math.inf)
    below, above = (infinite, infinite) if box is None else (x - box.lower, box.upper - x)
    rooms = zip(range(len(x)), sizes.tolist(), below.tolist(), above.tolist())
    return np.array([heading(*room) for room in rooms])


@helper
def heading(i: int, size: float, below: float, above: float) -> float:
    """Return entry i of the line's direction, given the room that the bounds leave the variable.

    No axis or diagonal lies near that direction.
    """
    step = size * (0.75 + 0.25 * math.cos(2.4 * i)) * (1 - 2 * (i % 2))
    if (above if step > 0 else below) >= 0.1 * size:
        return step
    return min(size, above) if above > below else -min(size, below)


@inlined
def estimate(sample: Callable[..., None], line: Any, values: Any) -> tuple[float, float, float]:
    """Return the absolute and the relative noise, and any rounding error over sqrt(|f|).

    `sample(line, length, values)` fills in those at the `OFFSETS` times `length`. Noise is the
    residual that persists when the line is stretched, whereas truncation error grows with it.
    """
    length, side, earlier = _FIRST_LENGTH, 1.0, math.nan
    absolute, relative, rounding = 0.0, EPS, 0.0
    for attempt in range(7):
        sample(line, side * length, values)
        scatter, spread, size = describe(values)
        if math.isnan(scatter):
            side, earlier = -side, math.nan
            length /= 1e3 if attempt else 1
        elif spread > 0 and scatter <= 30 * EPS * (size + spread / length):
            # No more than the rounding of the values and of the points explains.
            relative, rounding = min(max(scatter / size, EPS), 1e-12), scatter / math.sqrt(size)
            break
        elif scatter < 8 * _STRETCH * earlier:
            absolute = max(earlier, min(scatter, 3 * earlier))
            break
        elif earlier > 0:
            length, earlier = length / (1e4 * _STRETCH), math.nan
        elif length < 0.01:
            length, earlier = length * _STRETCH, scatter if scatter else math.nan
        else:
            absolute = scatter if scatter < 1e-6 * size else 0.0
            break
    return absolute, relative, rounding


@helper
def describe(values: Any) -> tuple[float, float, float]:
    """Return the scatter about a cubic, the spread and the size of the values along a line."""
    least, most, distinct = values[0], values[0], 0
    for k in range(len(values)):
        if not math.isfinite(values[k]):
            return math.nan, math.nan, math.nan
        is_new = True
        for j in range(k):
            is_new &= values[j] != values[k]
        least, most, distinct = min(least, values[k]), max(most, values[k]), distinct + is_new
    if 1 < distinct < 4:
        return 0.0, 0.0, abs(values[0])  # Piecewise constant, with too few levels to judge.
    scatter = 0.0
    for row in range(len(_RESIDUALS)):
        residual = 0.0
        for k in range(len(values)):
            residual += _RESIDUALS[row, k] * (values[k] - values[0])
        scatter = math.hypot(scatter, residual)
    return scatter / math.sqrt(len(_RESIDUALS)), most - least, max(most, -least)
