"""Variables in which a function is piecewise constant, as counts and rounded values are.

Derivatives say nothing about these, so their pieces are polled, as in a direct search.
"""

import math

import numpy as np

from talweg.native.kernel import Floats
from talweg.native.vectors import EPS
from talweg.verdict.finding import Point
from talweg.verdict.local_problem import LocalProblem
from talweg.verdict.sections import LONGEST
from talweg.verdict.thresholds import CLEAR, FAR, GROWTH

NARROWEST = 8 * float(np.finfo(np.float32).eps)
"""The narrowest piece, relative to the variable's size. Those of float32 count as noise."""
POLLS = 64
"""The poll points along one variable on each side, and in random directions for each variable."""


class PiecewiseConstant:
    """The variables along which the value is exactly constant around x, and then jumps.

    Jumps that are negligible beside the function's whole change are the `rounding` of a smooth
    function. The variables with larger ones are `coarse`.
    """

    def __init__(self, problem: LocalProblem) -> None:
        self.problem, self.sizes, self.f = problem, problem.sizes, problem.value(problem.x)
        self.rounding, self.coarse = 0.0, list[int]()
        self._widths: dict[int, float] = {}
        self._adjacent: list[Floats] = []
        self._free = np.flatnonzero(np.less(*problem.limits)).tolist()
        for i in self._free:
            if not (self._change(i, NARROWEST) and self._change(i, -NARROWEST)):
                self._classify(i)

    @property
    def is_everywhere(self) -> bool:
        """Whether the function is piecewise constant in all free variables."""
        return len(self._widths) == len(self._free)

    def lowest_piece(self) -> Point | None:
        """Poll at distances from one piece to many sizes, and return any lower point."""
        problem, random = self.problem, np.random.default_rng(0)
        best = Point(problem.x, self.f)
        for furthest in (LONGEST, 1 / FAR):  # The nearest pieces first, which keep the signs.
            for i, width in self._widths.items() if best.value == self.f else ():
                distances = self.sizes[i] * np.geomspace(min(width / 2, FAR), furthest, POLLS)
                fractions = np.append(np.geomspace(1 / CLEAR, 1, POLLS - 1), 0.0)
                trials = np.tile(best.x, (3 * POLLS, 1))
                trials[:, i] += np.concatenate([distances, -distances, (fractions - 1) * best.x[i]])
                best = self._lowest(best, trials)
        stepped, widths = list(self._widths), np.array(list(self._widths.values()))
        if best.value == self.f and len(stepped) > 1:
            shape = POLLS * min(len(stepped), int(GROWTH)), len(stepped)
            trials, fractions = np.tile(problem.x, (shape[0], 1)), random.random((shape[0], 1))
            radii = self.sizes[stepped] * widths**fractions
            trials[:, stepped] += radii * random.normal(size=shape)
            best = self._lowest(best, trials)
        return self._if_lower(best)

    def lowest_neighbour(self) -> Point | None:
        """Return any lower point on an adjacent piece, minimised over the smooth variables."""
        pieces = self._adjacent[: int(GROWTH)]
        ends = (self.problem.holding(self.coarse, z).minimise(z) for z in pieces)
        return self._if_lower(min(ends, key=lambda end: end.value))

    def _lowest(self, best: Point, trials: Floats) -> Point:
        points = (Point(z, self.problem.value(z)) for z in self.problem.inside(trials))
        return min([best, *points], key=lambda point: point.value)

    def _if_lower(self, point: Point) -> Point | None:
        return point if point.value < self.f - CLEAR * EPS * abs(self.f) else None

    def _classify(self, i: int) -> None:
        edges = [self._edge(i, side) for side in (1.0, -1.0)]
        if any(math.isnan(jump) for _, jump in edges):
            return
        width, jumps = sum(abs(offset) for offset, _ in edges), [e for e in edges if e[1]]
        self._widths[i] = min(width, 1.0)
        if not jumps:
            return
        step, whole = max(jump for _, jump in jumps), max(self._change(i, side) for side in (1, -1))
        single = np.float32(self.f)
        is_single = float(single) == self.f and 1 / 2 <= step / np.spacing(abs(single)) <= GROWTH
        # Where terms cancel on an asymptote, the last piece has no end, but its step is as fine.
        if is_single or step <= whole * (1 / CLEAR if width < FAR else NARROWEST):
            self.rounding = max(self.rounding, step)
        else:
            self.coarse.append(i)
            self._adjacent += [self._shifted(i, offset) for offset, _ in jumps]

    def _edge(self, i: int, side: float) -> tuple[float, float]:
        """Return where the piece ends, and the jump there: zero for none, NaN for a slope."""
        inner, outer = 0.0, NARROWEST
        while not (jump := self._change(i, side * outer)):
            if outer > 1 / FAR:
                return side * outer, 0.0
            inner, outer = outer, GROWTH * outer
        while outer - inner > NARROWEST:
            middle = (inner + outer) / 2
            if there := self._change(i, side * middle):
                outer, jump = middle, there
            else:
                inner = middle
        if jump == math.inf:
            return side * outer, 0.0
        # Over this many brackets a slope's rise grows manyfold. A jump stays, or a few follow.
        after = self._change(i, side * (outer + GROWTH * NARROWEST))
        later = self._change(i, side * (outer + (GROWTH + 1) * NARROWEST))
        is_step = jump > CLEAR * EPS * abs(self.f) and (after < 2 * jump or after == later)
        return side * outer, jump if is_step else math.nan

    def _change(self, i: int, distance: float) -> float:
        z = self._shifted(i, distance)
        is_blocked = z[i] == self.problem.x[i] and abs(distance) == NARROWEST
        return math.inf if is_blocked else abs(self.problem.value(z) - self.f)

    def _shifted(self, i: int, distance: float) -> Floats:
        z = self.problem.x.copy()
        z[i] += distance * self.sizes[i]
        return self.problem.inside(z)
