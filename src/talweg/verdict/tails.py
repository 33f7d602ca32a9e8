"""Whether a search has run off along a valley that falls for ever, until rounding levelled it.

Such a valley may curve, so it is followed by its profile: the lowest value that the other
variables can reach while one is held. Unlike at a minimum, the profile does not rise further out.
Unlike in a valley of equally good points it rises further in, and unlike at the edge of a dead
zone it does so gradually.
"""

import math
from collections.abc import Iterable

import numpy as np

from talweg.native.vectors import EPS
from talweg.verdict.bowl import GROWN
from talweg.verdict.finding import Finding, Point
from talweg.verdict.probe import VISIBLE, Probe, sizes_of, unit
from talweg.verdict.profile import lowest_holding
from talweg.verdict.verdict import Verdict

_FEW = 12  # Beyond so many variables, only the first suspect is followed.
_MOST_SUSPECTS = 3
_MOST_STATIONS = 16
_CLOSE = 1.03


def far_variables(probe: Probe) -> list[int]:
    """Return the variables that have come to a hundred times their start."""
    starts = np.where(probe.x0 == 0, 1.0, np.abs(probe.x0))
    return np.flatnonzero(np.abs(probe.x) > 100 * starts).tolist()


def find_tail(probe: Probe, suspects: Iterable[int]) -> Finding | None:
    """Return the verdict on a seeming minimum, if it lies on a tail or a profile leads lower.

    Of the `suspects`, those are followed that have grown most and have no bound ahead.
    """
    x, box = probe.x, probe.box
    growth = np.abs(x) / sizes_of(np.zeros_like(x), probe.x0)
    is_free = growth > GROWN
    if box is not None:
        is_free &= np.isinf(np.where(x > 0, box.upper, box.lower))
    chosen = sorted((i for i in set(suspects) if is_free[i]), key=lambda i: -growth[i])
    for i in chosen[: _MOST_SUSPECTS if len(x) <= _FEW else 1]:
        if finding := _Profile(probe, i, growth.tolist()).judge():
            return finding
    return None


class _Profile:
    """The floor of the valley, as variable i takes other values of the same sign."""

    def __init__(self, probe: Probe, i: int, growth: list[float]) -> None:
        self.probe, self.i, self.here = probe, i, Point(probe.x, probe.f)
        self.growth, self.has_grown = growth[i], np.greater(growth, GROWN)

    def judge(self) -> Finding | None:
        probe, f = self.probe, self.probe.f
        # Beyond an overflow the function is undefined, but has not risen.
        outers = (self._floor(self.here, factor) for factor in (2.0, 1.1))
        outer = next((p for p in outers if p.value < math.inf), Point(2 * probe.x, f))
        blur = self._blur(outer)
        if not outer.value - f <= blur and not (blur := self._inner_blur(outer, blur)):
            return None

        stations = self._stations()
        top = max((s for s in stations if s.value < math.inf), key=lambda point: point.value)
        height = top.value - f
        # Around an exact zero there is no noise to say what matters.
        nudge = 1e-6 * sizes_of(top.x, probe.x0) * probe.pattern()
        nudged = probe.value(probe.inside(top.x + nudge))
        matters = max(3 * blur, 1e-7 * abs(f), abs(nudged - top.value))
        level, is_steep = max(blur, 1e-10 * height), height > matters

        finding = Finding(Verdict.PLATEAU)
        finding.noise = probe.noise
        lowest = min([outer, *stations], key=lambda point: point.value)
        if f - lowest.value > max(3 * blur if is_steep else matters, level):
            finding.lower, finding.remaining = lowest, f - lowest.value
            finding.direction = unit(lowest.x - probe.x)
            return finding
        is_remote = min(abs(probe.x[self.i]), self.growth) > 1e30
        if not (is_steep and (is_remote or self._is_gradual(stations, level, height))):
            return None
        finding.is_fading, finding.direction = True, unit(outer.x - probe.x)
        drifts = np.abs(outer.x - probe.x) > 0.01 * np.abs(probe.x)
        finding.undetermined = np.flatnonzero(drifts).tolist()
        return finding

    def _blur(self, outer: Point) -> float:
        """Return how much of a rise at `outer` would be rounding.

        Terms grow and cancel along a tail, and x may be a spot that their rounding spares.
        """
        probe, f = self.probe, self.probe.f
        terms = 1e12 * abs(probe.value(probe.inside(probe.x * (1 + 1e-6 * probe.pattern()))) - f)
        terms = terms if terms < math.inf else 0.0
        blur = VISIBLE * probe.noise + 10 * EPS * math.sqrt(abs(f)) * math.sqrt(terms)
        rise = outer.value - f
        if blur < rise < max(1e-2 * abs(f), (1e-8 if rise > 1e3 * abs(f) else 1e-12) * terms):
            rises = [rise, *(self._floor(outer, t).value - f for t in (1.01, 1.02, 1.03))]
            if np.abs(np.diff(rises, 2)).max() > 0.03 * rise:  # Unlike a wall, it is erratic.
                return 3 * rise
        return blur

    def _inner_blur(self, outer: Point, blur: float) -> float:
        """Return the scatter of a long level stretch inward of x, or zero if there is none.

        So far out, the rise at `outer` may only show that the function has lost all its digits.
        """
        if self.growth < 1e4:
            return 0.0
        f, near = self.probe.f, self._floor(self.here, 1 / 4)
        blur = max(blur, 3 * abs(near.value - f))
        if not 10 * abs(near.value - f) < outer.value - f:
            return 0.0
        return blur if self._floor(self._floor(near, 1 / 5), 1 / 5).value - f <= blur else 0.0

    def _stations(self) -> list[Point]:
        """Return points on the floor, from x inward to the size that the variable began with."""
        growth = min(max(self.growth, 16.0), 1e300)
        count = min(math.ceil(math.log(growth, 4)), _MOST_STATIONS)
        stations = [self.here]
        while len(stations) <= count and stations[-1].value < math.inf:
            stations.append(self._floor(stations[-1], growth ** (-1 / count)))
        return stations

    def _is_gradual(self, stations: list[Point], level: float, height: float) -> bool:
        """Whether the floor is still low a little way past where it first rises by `level`."""
        f, i = self.probe.f, self.i
        first = next(k for k, point in enumerate(stations) if point.value > f + level)
        below, above = stations[first - 1 : first + 1]
        # Heavy noise could hide the walls of a true minimum, but not for far.
        is_doubtful = level > 1e-3 * height and self.here.x[i] / below.x[i] < 100
        if is_doubtful and self._floor(self.here, 30.0).value > f + level / 10:
            return False
        while (ratio := below.x[i] / above.x[i]) > _CLOSE:
            middle = self._floor(below, ratio**-0.5)
            below, above = (below, middle) if middle.value > f + level else (middle, above)
        rises = above.value - f, self._floor(above, 1 / _CLOSE).value - f
        return all(level / 2 < rise < 30 * level for rise in rises)

    def _floor(self, near: Point, factor: float) -> Point:
        """Return the lowest point found with the variable held at `factor` times that of `near`."""
        probe = self.probe
        is_held = np.arange(len(near.x)) == self.i
        starts = [
            probe.inside(np.where(moves, factor * near.x, near.x))
            for moves in (is_held, self.has_grown)
        ]
        start = min(starts, key=probe.value) if self.has_grown.sum() > 1 else starts[0]
        return lowest_holding(probe, [self.i], start)
