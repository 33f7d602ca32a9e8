"""Variables on which a function depends only in steps, as counts and rounded values do.

No slope or curvature says anything about these, so their treads are compared value by value.
"""

import math
from typing import NamedTuple

import numpy as np

from talweg.native.kernel import Floats
from talweg.native.vectors import EPS
from talweg.verdict.finding import Point
from talweg.verdict.probe import Probe
from talweg.verdict.profile import lowest_holding

NARROWEST, WIDEST = 1e-6, 1e3
"""The treads that are looked for, as shares of a variable's size. Narrower ones are noise."""

_RATIO = 1.3  # Of each distance in a scan to the one before.
_MOST_IDLE = 4
_MOST_NEIGHBOURS = 8
_MOST_ROUNDS = 10


class Edge(NamedTuple):
    """Where a tread ends on one side, the `jump` there, and the change a good way `beyond`."""

    offset: float
    jump: float = 0.0
    beyond: float = 0.0


class Stairs:
    """The variables along which the value stays exactly that at x for a stretch, and then jumps.

    The `fine` ones look like the rounding of a smooth function, and the `coarse` ones do not.
    The `idle` ones change nothing for further than their own size. With `all_or_none`, the
    reading ends at the first variable that has a slope.
    """

    def __init__(self, probe: Probe, all_or_none: bool = False) -> None:
        self.probe, self.f = probe, probe.value(probe.x)
        self.fine: list[int] = []
        self.coarse: list[int] = []
        self.idle: list[int] = []
        self._widths: dict[int, float] = {}
        self._next_treads: list[Floats] = []
        box = probe.box
        self._free = [i for i in range(len(probe.x)) if not box or box.lower[i] < box.upper[i]]
        for i in self._free:
            if edges := self._edges(i):
                self._note(i, edges)
            elif all_or_none:
                break

    @property
    def is_everywhere(self) -> bool:
        """Whether the function is a coarse staircase, with no slope in any variable."""
        return bool(self.coarse) and len(self._widths) == len(self._free)

    def lowest_tread(self, start: Floats) -> Point | None:
        """Search from `start` along these variables, and return any lower point."""
        probe, stepped = self.probe, self.coarse + self.fine
        probe.lowest, probe.lowest_value = start, math.inf
        first = probe.value(start)
        for _ in range(_MOST_ROUNDS):
            before = probe.lowest_value
            for i in stepped + self.idle[:_MOST_IDLE]:
                self._scan(i)
            if probe.lowest_value == before and len(stepped) > 1:
                self._scan_mixtures(stepped)
            if probe.lowest_value == before:
                break
        return self._if_lower(Point(probe.lowest, probe.lowest_value), first)

    def lowest_neighbour(self) -> Point | None:
        """Return any lower point on a next tread, once the smooth variables have adapted to it."""
        probe, starts = self.probe, self._next_treads[:_MOST_NEIGHBOURS]
        ends = (lowest_holding(probe, self.coarse, z) for z in starts)
        return self._if_lower(min(ends, key=lambda end: end.value), self.f)

    def _if_lower(self, point: Point, value: float) -> Point | None:
        return point if point.value < value - 1e4 * EPS * abs(value) else None

    def _note(self, i: int, edges: list[Edge]) -> None:
        jumps, width = (
            [edge for edge in edges if edge.jump],
            sum(abs(edge.offset) for edge in edges),
        )
        self._widths[i] = min(width, 1.0) if jumps else 0.1
        is_slight = width < 0.05 and all(edge.jump < 1e-4 * edge.beyond for edge in jumps)
        single = np.float32(self.f)
        is_single = float(single) == self.f and all(
            0.4 < edge.jump / np.spacing(abs(single)) < 10 for edge in jumps
        )
        if not jumps:
            self.idle.append(i)
        elif is_slight or is_single:
            self.fine.append(i)
        else:
            self.coarse.append(i)
            self._next_treads += [self._shifted(i, edge.offset) for edge in jumps]

    def _edges(self, i: int) -> list[Edge]:
        """Return both ends of the tread along variable i, or nothing if there is no tread."""
        probe = self.probe
        for level in (1.0, -1.0):
            z = self._shifted(i, level * NARROWEST)
            if z[i] != probe.x[i] and probe.value(z) == self.f:
                first = self._edge(i, -level)
                second = first and self._edge(i, level)
                return [first, second] if first and second else []
        return []

    def _edge(self, i: int, side: float) -> Edge | None:
        """Return the end of the tread on one side, or None if a slope begins nearby."""

        def change(distance: float) -> float:
            return abs(self.probe.value(self._shifted(i, side * distance)) - self.f)

        level, risen, rounding = 0.0, NARROWEST, 1e4 * EPS * abs(self.f) + 1e-290
        while not (jump := change(risen)):
            if risen > WIDEST:
                return Edge(side * risen)
            level, risen = risen, 8 * risen
        while risen - level > NARROWEST and jump > rounding:
            middle = (level + risen) / 2
            if there := change(middle):
                risen, jump = middle, there
            else:
                level = middle
        if rounding < jump < math.inf:
            after, later = change(risen + 10 * NARROWEST), change(risen + 11 * NARROWEST)
            is_step = after <= 3 * jump or after == later
            # Where terms cancel, the rounding of doubles makes steps too.
            if is_step and not 1e12 * jump < (beyond := change(1 + 2 * risen)) < math.inf:
                return Edge(side * risen, jump, beyond)
        return Edge(side * risen) if jump == math.inf or risen > 1 else None

    def _shifted(self, i: int, distance: float) -> Floats:
        z = self.probe.x.copy()
        z[i] += distance * self.probe.sizes[i]
        return self.probe.inside(z)

    def _scan(self, i: int) -> None:
        """Try variable i at growing distances from the lowest point, and on the way to zero."""
        probe, centre = self.probe, self.probe.lowest
        nearest, furthest = self._widths[i] / 2, WIDEST if i in self.idle else 30.0
        count = math.ceil(math.log(furthest / nearest, _RATIO))
        distances = probe.sizes[i] * np.geomspace(nearest, furthest, count)
        places = centre[i] + np.outer(distances, [1, -1]).ravel()
        places = np.append(places, centre[i] * _RATIO ** -np.arange(2.0, 30.0, 2.0))
        if probe.box is not None:
            places = np.clip(places, probe.box.lower[i], probe.box.upper[i])
        for place in dict.fromkeys(places.tolist()):
            z = centre.copy()
            z[i] = place
            probe.value(z)

    def _scan_mixtures(self, variables: list[int]) -> None:
        """Try random steps in all these variables at once, from a tread to their whole size."""
        probe = self.probe
        widths = np.array([self._widths[i] for i in variables])
        for share in probe.random.random(min(60 * len(variables), 600)):
            z, lengths = probe.lowest.copy(), probe.sizes[variables] * widths**share
            z[variables] += lengths * probe.random.standard_normal(len(variables))
            probe.value(probe.inside(z))
