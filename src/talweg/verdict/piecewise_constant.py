"""Variables in which a function is piecewise constant, as counts and rounded values are.

No slope or curvature says anything about these, so their pieces are polled value by value.
"""

import math

import numpy as np

from talweg.native.kernel import Floats
from talweg.native.vectors import EPS
from talweg.verdict.finding import Point
from talweg.verdict.local_problem import LocalProblem
from talweg.verdict.sections import LONGEST
from talweg.verdict.thresholds import CLEAR, FAR, STRIDE

NARROWEST = 8 * float(np.finfo(np.float32).eps)
"""The narrowest piece, as a share of the variable's size. Those of float32 count as noise."""
POLLS = 64
"""Along one variable on each side, and in random directions for each variable."""


class PiecewiseConstant:
    """The variables along which the value stays exactly that at x for a stretch, and then jumps.

    Steps that are lost beside the function's whole change are the `rounding` of a smooth function.
    The others are `coarse`.
    """

    def __init__(self, problem: LocalProblem) -> None:
        self.problem, self.sizes, self.f = problem, problem.sizes, problem.value(problem.x)
        self.rounding, self.coarse = 0.0, list[int]()
        self._widths: dict[int, float] = {}
        self._next_pieces: list[Floats] = []
        self._free = np.flatnonzero(np.less(*problem.limits)).tolist()
        for i in self._free:
            if not (self._change(i, NARROWEST) and self._change(i, -NARROWEST)):
                self._read(i)

    @property
    def is_everywhere(self) -> bool:
        """Whether no variable has a slope."""
        return len(self._widths) == len(self._free)

    def lowest_piece(self) -> Point | None:
        """Poll at distances from one piece to many sizes, and return any lower point."""
        problem, random = self.problem, np.random.default_rng(0)
        best = Point(problem.x, self.f)
        for furthest in (LONGEST, 1 / FAR):  # The nearest pieces first, which keep the signs.
            for i, width in self._widths.items() if best.value == self.f else ():
                distances = self.sizes[i] * np.geomspace(min(width / 2, FAR), furthest, POLLS)
                shares = np.append(np.geomspace(1 / CLEAR, 1, POLLS - 1), 0.0)
                trials = np.tile(best.x, (3 * POLLS, 1))
                trials[:, i] += np.concatenate([distances, -distances, (shares - 1) * best.x[i]])
                best = self._lowest(best, trials)
        stepped, widths = list(self._widths), np.array(list(self._widths.values()))
        if best.value == self.f and len(stepped) > 1:
            shape = POLLS * min(len(stepped), int(STRIDE)), len(stepped)
            trials, shares = np.tile(problem.x, (shape[0], 1)), random.random((shape[0], 1))
            trials[:, stepped] += self.sizes[stepped] * widths**shares * random.normal(size=shape)
            best = self._lowest(best, trials)
        return self._if_lower(best)

    def lowest_neighbour(self) -> Point | None:
        """Return any lower point on a next piece, once the smooth variables have adapted to it."""
        pieces = self._next_pieces[: int(STRIDE)]
        ends = (self.problem.holding(self.coarse, z).minimise(z) for z in pieces)
        return self._if_lower(min(ends, key=lambda end: end.value))

    def _lowest(self, best: Point, trials: Floats) -> Point:
        points = (Point(z, self.problem.value(z)) for z in self.problem.inside(trials))
        return min([best, *points], key=lambda point: point.value)

    def _if_lower(self, point: Point) -> Point | None:
        return point if point.value < self.f - CLEAR * EPS * abs(self.f) else None

    def _read(self, i: int) -> None:
        edges = [self._edge(i, side) for side in (1.0, -1.0)]
        if any(math.isnan(jump) for _, jump in edges):
            return
        width, jumps = sum(abs(offset) for offset, _ in edges), [e for e in edges if e[1]]
        self._widths[i] = min(width, 1.0)
        if not jumps:
            return
        step, whole = max(jump for _, jump in jumps), max(self._change(i, side) for side in (1, -1))
        single = np.float32(self.f)
        is_single = float(single) == self.f and 1 / 2 <= step / np.spacing(abs(single)) <= STRIDE
        if is_single or (width < FAR and CLEAR * step <= whole):
            self.rounding = max(self.rounding, step)
        else:
            self.coarse.append(i)
            self._next_pieces += [self._shifted(i, offset) for offset, _ in jumps]

    def _edge(self, i: int, side: float) -> tuple[float, float]:
        """Return where the piece ends, and the jump there: zero for none, NaN for a slope."""
        level, risen = 0.0, NARROWEST
        while not (jump := self._change(i, side * risen)):
            if risen > 1 / FAR:
                return side * risen, 0.0
            level, risen = risen, STRIDE * risen
        while risen - level > NARROWEST:
            middle = (level + risen) / 2
            if there := self._change(i, side * middle):
                risen, jump = middle, there
            else:
                level = middle
        if jump == math.inf:
            return side * risen, 0.0
        # Over so many times the last bracket a slope grows manyfold. A step stays, or a few follow.
        after, later = (
            self._change(i, side * (risen + k * NARROWEST)) for k in (STRIDE, STRIDE + 1)
        )
        is_step = jump > CLEAR * EPS * abs(self.f) and (after < 2 * jump or after == later)
        return side * risen, jump if is_step else math.nan

    def _change(self, i: int, distance: float) -> float:
        z = self._shifted(i, distance)
        is_blocked = z[i] == self.problem.x[i] and abs(distance) == NARROWEST
        return math.inf if is_blocked else abs(self.problem.value(z) - self.f)

    def _shifted(self, i: int, distance: float) -> Floats:
        z = self.problem.x.copy()
        z[i] += distance * self.sizes[i]
        return self.problem.inside(z)
