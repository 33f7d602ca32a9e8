"""Tells the noise of a deterministic function from its shape.

Rounding, printed digits and an adaptive integrator leave jumps all around a point. A kink or a
narrow valley scatters about a polynomial just as they do, but is continuous, and a lone jump lies
on one side only.
"""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from talweg.native.kernel import Floats
from talweg.problem.blackbox.noise import OFFSETS, ROUNDING, describe, line_direction
from talweg.problem.bounds import Box, clip

LENGTHS = (1e-2, 1e-4, 1e-7)
"""Of the lines, relative to the variables. An integrator's jumps lie 1e-4 to 1e-2 apart, float32
steps by 1e-7, and on a long line the function's own shape may hide either."""
_BISECTIONS = 7
"""They shrink a smooth function's change by 2⁷, which is 16 times `ROUGHLY`, but not a jump."""
_INNER_BISECTIONS = 5
"""One may only reach the flank of a kink, and four shrink its change by twice `ROUGHLY`."""
_STEADY = 5
"""Successive bisections that leave a jump as it is. An aliased wave seldom does so twice."""
_INTERVALS = 3
"""That are searched for a jump. A spike makes the two steepest."""
_STRETCH = 4.0
"""Of the lines, if only one of the four has a jump. Each then spans as many pieces as all did."""
_SPIKE = 2.0
"""An integrator's rare spikes are hundreds of times its usual jitter, so a line counts for at most
this multiple of a calmer one. That lowers an estimate of normal noise by only a tenth."""
ROUGHLY = 8.0
"""The factor within which two estimates of one noise agree. The bisections shrink the change of a
continuous function sixteen times more than this."""


class Roughness(NamedTuple):
    """Samples of the error in the values, from lines of this `length`."""

    errors: list[float]
    length: float


class _Interval(NamedTuple):
    a: float
    b: float
    at_a: float
    at_b: float

    @property
    def change(self) -> float:
        return abs(self.at_b - self.at_a)


class Neighbourhood:
    """The function along lines from x, where the variables have these `sizes`."""

    def __init__(
        self, values: Callable[[Floats], Floats], x: Floats, sizes: Floats, box: Box | None
    ) -> None:
        self._values, self._x, self._box = values, x, box
        ahead = line_direction(x, sizes, box)
        # The second line goes the opposite way, in the variables that have room for that.
        is_blocked = clip(x - ahead / 10, box) != x - ahead / 10
        behind = np.where(is_blocked, ahead / 3, -ahead)
        is_even = np.arange(len(x)) % 2 == 0
        across = np.where(is_even, ahead, behind) / 2, np.where(is_even, behind, ahead) / 2
        self._directions = ahead, behind, *across

    def roughness(self, lengths: tuple[float, ...], least: float = 0.0) -> Roughness | None:
        """Return any noise above `least`, from the first length at which two lines have jumps."""
        for length in lengths:
            found = list[float]()
            for stretch, direction in product((1, _STRETCH), self._directions):
                if stretch > 1 and not found:
                    break
                scatter, has_jump = self._examine(stretch * length * direction, length, least)
                if not (scatter or found):
                    break
                found += [scatter] * has_jump
                for low, high in pairwise(sorted(found)):
                    if high < ROUGHLY**2 * low:
                        return Roughness([low, min(high, _SPIKE * low)], length)
        return None

    def scatter(self, length: float) -> float:
        """Return the scatter about a cubic along one line."""
        return describe(self._along(length * self._directions[0], OFFSETS))[0]

    def is_continuous(self, length: float, noise: float) -> bool:
        """Whether what scatters on lines of this length is a smooth function that they alias."""
        finest = ROUNDING / length
        for line in (length * direction for direction in self._directions[:2]):
            if not np.isfinite(values := self._along(line, OFFSETS)).all():
                return False
            residual, intervals = self._about_cubic(line, values)
            shortest = abs(residual(intervals[0].a + finest) - intervals[0].at_a)
            if not ROUGHLY**2 * shortest < min(intervals[0].change, noise):
                return False  # It scatters at every scale.
            if not all(_vanishes(residual, each, finest) for each in intervals[:_INTERVALS]):
                return False
        return True

    def _along(self, line: Floats, places: Floats) -> Floats:
        return self._values(clip(self._x + places[:, None] * line, self._box))

    def _examine(self, line: Floats, length: float, least: float) -> tuple[float, bool]:
        """Return the scatter along a line, or zero if that is smooth, and whether it has a jump."""
        values = self._along(line, OFFSETS)
        scatter, spread, size = describe(values)
        if not scatter > max(ROUNDING * (size + spread / length), least):
            return 0.0, False
        if ROUGHLY * scatter > spread:  # No continuous trend is so ragged.
            return scatter, True
        quintic = np.polyfit(OFFSETS, values - values[0], 5)
        if ROUGHLY**2 * np.linalg.norm(values - values[0] - np.polyval(quintic, OFFSETS)) < scatter:
            return 0.0, False  # The scatter is the next term of a smooth function.
        # The largest change may be the steep but continuous flank of a spike.
        residual, intervals = self._about_cubic(line, values)
        return scatter, any(_has_jump(residual, interval) for interval in intervals[:_INTERVALS])

    def _about_cubic(
        self, line: Floats, values: Floats
    ) -> tuple[Callable[[float], float], list[_Interval]]:
        """Return the residual of a cubic fit along a line, and its intervals by steepness."""
        cubic = np.polyfit(OFFSETS, values - values[0], 3)
        residuals = values - values[0] - np.polyval(cubic, OFFSETS)

        def residual(t: float) -> float:
            return float(self._along(line, np.array([t])).item() - values[0] - np.polyval(cubic, t))

        steepest = np.argsort(-np.abs(np.diff(residuals)))
        return residual, [_Interval(*OFFSETS[k : k + 2], *residuals[k : k + 2]) for k in steepest]


def _bisections(value: Callable[[float], float], interval: _Interval) -> Iterator[_Interval]:
    """Yield the half with the larger change, and so on."""
    a, b, at_a, at_b = interval
    while a < (t := (a + b) / 2) < b:
        at_t = value(t)
        if abs(at_t - at_a) > abs(at_b - at_t):
            b, at_b = t, at_t
        else:
            a, at_a = t, at_t
        yield _Interval(a, b, at_a, at_b)


def _vanishes(value: Callable[[float], float], interval: _Interval, finest: float) -> bool:
    """Whether the change over an interval vanishes, however many bisections that takes."""
    change, steady = interval.change, 0
    for part in _bisections(value, interval):
        if ROUGHLY**2 * part.change < interval.change:
            return True
        steady = steady + 1 if ROUGHLY * abs(part.change - change) < change else 0
        if steady == _STEADY or part.b - part.a < finest:
            break
        change = part.change
    return False


def _has_jump(value: Callable[[float], float], interval: _Interval) -> bool:
    """Whether much of the change over an interval is left after bisecting towards it.

    A kink close to an end makes a steep flank from that end, which looks like a jump until the
    bisections have moved both ends.
    """
    largest, left = interval.change, _BISECTIONS
    for part in _bisections(value, interval):
        if not largest / ROUGHLY < part.change < math.inf:
            return False
        largest = max(largest, part.change)
        keeps_an_end = part.a == interval.a or part.b == interval.b
        left = max(left - 1, _INNER_BISECTIONS if keeps_an_end else 0)
        if not left:
            break
    return True
