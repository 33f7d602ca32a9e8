"""The edge of a joint confidence region of two parameters, from slices across it.

Between the limits of one parameter, each point of its profile lies inside the region, and the edge
is found to both sides along the other. That follows a region however long and bent it is.
"""

import math
from typing import NamedTuple

import numpy as np

from talweg.inference.deviance import Deviance
from talweg.inference.profiles import Ending, Profile
from talweg.native.kernel import Floats

_MISSED = 0.05
"""The share of the region's extent that may lie between slices. More shows a missed branch."""


class Contour(NamedTuple):
    """A closed curve, and the sides at which it only cuts off an open region, as (index, ±1)."""

    points: Floats
    open_sides: list[tuple[int, int]]


def contour(deviance: Deviance, i: int, j: int, target: float, points: int) -> Contour:
    """Return about so many points at which the root of the deviance of i and j is `target`."""
    profiles = {k: Profile(deviance, k) for k in (i, j)}
    limits = {k: [profiles[k].limit(side, target) for side in (-1, 1)] for k in (i, j)}
    if any(end.ending is Ending.UNKNOWN for ends in limits.values() for end in ends):
        raise ValueError("The region's edge could not be found. Lift any limits in `options`.")
    ends = {k: np.array([end.value for end in limits[k]]) for k in (i, j)}
    ranges = {k: profiles[k].shown_range(ends[k], target) for k in (i, j)}
    curve = _by_slices(deviance, profiles[i], i, j, ranges, target, points)
    if np.ptp(curve[:, 1]) < (1 - _MISSED) * np.ptp(ranges[j]):
        across = _by_slices(deviance, profiles[j], j, i, ranges, target, points)[::-1, ::-1]
        curve = max(curve, across, key=lambda found: np.ptp(found, axis=0).prod())
    sides = [(k, side) for k in (i, j) for side in (-1, 1)]
    return Contour(curve, [(k, s) for k, s in sides if limits[k][s > 0].ending is Ending.OPEN])


def _by_slices(
    deviance: Deviance,
    profile: Profile,
    i: int,
    j: int,
    ranges: dict[int, Floats],
    target: float,
    points: int,
) -> Floats:
    """Return the curve, anticlockwise. Its slices crowd towards the tips, as on an ellipse."""
    low, high = ranges[i]
    values = low + (high - low) * (1 - np.cos(np.linspace(0, math.pi, points // 2 + 1))) / 2
    values[-1], lower, upper = high, [], []
    for value, middle in zip(values, profile.slices(values)):
        if middle.root < target * (1 - 1e-3):  # Otherwise it is a tip, within a limit's accuracy.
            across = Profile(deviance, j, middle, (i,))
            below, above = (across.limit(side, target).value for side in (-1, 1))
            lower.append((value, max(below, ranges[j][0])))
            upper.append((value, min(above, ranges[j][1])))
        elif middle.root < math.inf:
            lower.append((value, middle.p[j]))
    return np.array([*lower, *reversed(upper), lower[0]])
