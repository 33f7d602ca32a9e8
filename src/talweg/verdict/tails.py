"""Whether a search has run off along a valley that falls for ever, until rounding levelled it.

Such a valley may curve, so it is followed by its profile: the lowest value that the other
variables can reach while one is held. Unlike at a minimum, the profile does not rise further out.
Unlike in a valley of equally good points it rises further in, and unlike at the edge of a dead
zone it does so gradually.
"""

import math
from collections.abc import Sequence

import numpy as np

from talweg.native.vectors import EPS
from talweg.verdict.bowl import has_grown, size_of
from talweg.verdict.finding import Finding, Point
from talweg.verdict.probe import VISIBLE, Probe, sizes_of, unit
from talweg.verdict.profile import lowest_holding
from talweg.verdict.verdict import Verdict

FAR = 100.0
"""A variable that has grown is suspect if it hardly matters, or is this many times its start."""

_FEW = 12  # Beyond so many variables, only the first suspect is followed.
_MOST_SUSPECTS = 3
_MOST_STATIONS = 16
_CLOSE = 1.03


def find_tail(probe: Probe, vague: Sequence[int]) -> Finding | None:
    """Return the verdict on a seeming minimum, if it lies on a tail or a profile leads lower.

    The `vague` variables are those that are known to matter little.
    """
    x, x0, box = probe.x.tolist(), probe.x0.tolist(), probe.box
    suspects = [
        i
        for i in range(len(x))
        if has_grown(x[i], x0[i])
        and (i in vague or abs(x[i]) > FAR * (abs(x0[i]) or 1.0))
        and (box is None or math.isinf((box.upper if x[i] > 0 else box.lower)[i]))
    ]
    suspects.sort(key=lambda i: size_of(0.0, x0[i]) / abs(x[i]))
    profiles = (_Profile(probe, i) for i in suspects[: _MOST_SUSPECTS if len(x) <= _FEW else 1])
    return next(filter(None, map(_Profile.judge, profiles)), None)


class _Profile:
    """The floor of the valley, as variable i takes other values of the same sign."""

    def __init__(self, probe: Probe, i: int) -> None:
        self.probe, self.i, self.here = probe, i, Point(probe.x, probe.f)
        self.has_grown = np.array(list(map(has_grown, probe.x, probe.x0)))

    def judge(self) -> Finding | None:
        probe, i, f = self.probe, self.i, self.probe.f
        # Terms grow and cancel along a tail, and x may be a spot that their rounding spares.
        terms = 1e12 * abs(probe.value(probe.inside(probe.x * (1 + 1e-6 * probe.pattern()))) - f)
        terms = terms if terms < math.inf else 0.0
        blur = VISIBLE * probe.noise + 10 * EPS * math.sqrt(abs(f)) * math.sqrt(terms)
        outer = self._floor(self.here, 2.0)
        if outer.value == math.inf and abs(probe.x[i]) > 1e30:  # It has run into an overflow.
            outer = Point(2 * probe.x, f)
        if not outer.value - f <= blur + 1e-12 * terms:
            return None

        stations = self._stations()
        top = max((s for s in stations if s.value < math.inf), key=lambda point: point.value)
        height = top.value - f
        # Around an exact zero there is no noise to say what matters.
        nudged = probe.value(
            probe.inside(top.x + 1e-6 * sizes_of(top.x, probe.x0) * probe.pattern())
        )
        matters = max(10 * blur, 1e-7 * abs(f), abs(nudged - top.value))
        level = max(blur, 1e-10 * height)
        lowest = min([outer, *stations], key=lambda point: point.value)
        finding = Finding(Verdict.PLATEAU)
        finding.noise = probe.noise
        is_steep = height > matters
        if f - lowest.value > max(10 * blur if is_steep else matters, level):
            finding.lower, finding.remaining = lowest, f - lowest.value
            finding.direction = unit(lowest.x - probe.x)
            return finding
        if is_steep and outer.value - f <= level and self._is_gradual(stations, level):
            finding.is_fading, finding.direction = True, unit(outer.x - probe.x)
            drifts = np.abs(outer.x - probe.x) > 0.01 * np.abs(probe.x)
            finding.undetermined = np.flatnonzero(drifts).tolist()
            return finding
        return None

    def _stations(self) -> list[Point]:
        """Return points on the floor, from x inward to the size that the variable began with."""
        growth = max(abs(self.probe.x[self.i]) / size_of(0.0, self.probe.x0[self.i]), 16.0)
        count = min(math.ceil(math.log(growth, 4)), _MOST_STATIONS)
        stations = [self.here]
        while len(stations) <= count and stations[-1].value < math.inf:
            stations.append(self._floor(stations[-1], growth ** (-1 / count)))
        return stations

    def _is_gradual(self, stations: list[Point], level: float) -> bool:
        """Whether the floor is still low a little way past where it first rises by `level`."""
        ceiling, i = self.probe.f + level, self.i
        first = next(k for k, point in enumerate(stations) if point.value > ceiling)
        below, above = stations[first - 1 : first + 1]
        while (ratio := below.x[i] / above.x[i]) > _CLOSE:
            middle = self._floor(below, ratio**-0.5)
            below, above = (below, middle) if middle.value > ceiling else (middle, above)
        return self._floor(above, 1 / _CLOSE).value < self.probe.f + 30 * level

    def _floor(self, near: Point, factor: float) -> Point:
        """Return the lowest point found with the variable held at `factor` times that of `near`."""
        probe = self.probe
        is_held = np.arange(len(near.x)) == self.i
        starts = [
            probe.inside(np.where(moves, factor * near.x, near.x))
            for moves in (is_held, is_held | self.has_grown)
        ]
        start = min(starts, key=probe.value) if self.has_grown.sum() > 1 else starts[0]
        return lowest_holding(probe, [self.i], start)
