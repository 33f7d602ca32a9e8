"""The profile of a variable that has run off, by runs of the interior-point method.

Far out on an asymptote the method's tolerances are met, and its probes lose a curved valley. So the
variable is fixed at distances that grow geometrically from its first size, and all else is solved.
"""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

from talweg.solve.constrained.iterates import Ending
from talweg.verdict.thresholds import GROWTH

_MOST_POINTS = 26
"""They span a factor of 1e30, over which even an inverse square root decays to rounding."""
_FADED = GROWTH**4
"""The last clear decrement of a power law of up to this degree is so near to the noise."""


class ProfilePoint(NamedTuple):
    """The least value with the variable fixed: infinite if that is infeasible, NaN if unknown."""

    value: float
    noise: float = 0.0

    def excess_over(self, other: "ProfilePoint") -> float:
        """Return the difference, or zero if it is lost in the noise."""
        difference = self.value - other.value
        return 0.0 if abs(difference) <= self.noise + other.noise else difference


def judge_profile(
    point_at: Callable[[float], ProfilePoint], first: float, end: float, at_end: ProfilePoint
) -> Ending:
    """Follow a profile from `first` to beyond the `end` of a run, and return what it shows.

    That is MINIMUM if nothing speaks against one, UNATTAINED, or else CONVERGED.
    """
    points: list[ProfilePoint] = []
    for place in (first * GROWTH**k for k in range(_MOST_POINTS)):
        point, is_beyond = point_at(place), place / end > GROWTH / 2
        if math.isnan(point.value):
            break
        if points or point.value < math.inf:  # The constraints may rule out the first places.
            points.append(point)
        if is_beyond and (len(points) < 2 or point.excess_over(points[-2]) >= 0):
            return _shape(points, point, at_end)
    return Ending.CONVERGED


def _shape(points: list[ProfilePoint], last: ProfilePoint, at_end: ProfilePoint) -> Ending:
    decrements = [a.excess_over(b) for a, b in pairwise(points)]
    clear = [decrement for decrement in decrements if decrement]
    if last.excess_over(at_end) > 0 or not clear:
        is_lowest = all(point.excess_over(at_end) >= 0 for point in points)
        return Ending.MINIMUM if is_lowest else Ending.CONVERGED
    is_decaying = len(clear) > 1 and all(0 < b < a / 2 for a, b in pairwise(clear))
    has_faded = not decrements[-1] and clear[-1] < _FADED * max(point.noise for point in points)
    return Ending.UNATTAINED if is_decaying and has_faded else Ending.CONVERGED
