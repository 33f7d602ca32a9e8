"""Continuous stand-ins for a function that jumps up, or is undefined, beside the point."""

import math
from collections.abc import Sequence

import numpy as np

from talweg.native.kernel import Floats
from talweg.native.vectors import EPS
from talweg.verdict.local_problem import LocalProblem
from talweg.verdict.thresholds import FAR, VISIBLE, WIDTH


class Discontinuities:
    """The discontinuities that the variables `cliffs` meet within their `widths`.

    One that lies across a single variable becomes a bound of the `problem`. Beyond any other, the
    function is continued by its value at the discontinuity, plus an exact penalty.
    """

    def __init__(self, problem: LocalProblem, cliffs: Sequence[int], widths: Floats) -> None:
        self._given, x = problem, problem.x
        self._inward, jumps, axes = np.zeros_like(x), [], np.eye(len(x))
        for i in cliffs:
            ahead, behind = (problem.value(x + side * widths[i] * axes[i]) for side in (1, -1))
            self._inward[i] = problem.sizes[i] * (WIDTH if ahead < behind else -WIDTH)
            jumps.append(max(ahead, behind) - problem.f)
        self._brink = problem.f + min(jumps) / 2
        self._penalty = abs(problem.value(x + self._inward) - problem.f)
        if len(cliffs) > 1:
            self.problem = problem.by_values(self._continued)
            return
        i, box = cliffs[0], problem.limits
        edge = self.pulled_back(x - math.copysign(widths[i], self._inward[i]) * axes[i])[0]
        box[int(self._inward[i] < 0)][i] = edge[i]
        self.problem = problem._replace(box=box)

    def pulled_back(self, z: Floats) -> tuple[Floats, float, float]:
        """Return the first point clear of them inward from z, its value and the way."""
        problem, over, safe = self._given, 0.0, 0.0
        while not (f := problem.value(z + safe * self._inward)) < self._brink:
            over, safe = safe, max(VISIBLE * safe, EPS / WIDTH)
            if safe * WIDTH * FAR > 1:
                return z, math.inf, math.inf
        while safe - over > EPS / WIDTH * max(safe * WIDTH, FAR):
            middle = (over + safe) / 2
            if (value := problem.value(z + middle * self._inward)) < self._brink:
                safe, f = middle, value
            else:
                over = middle
        return problem.inside(z + safe * self._inward), f, safe

    def _continued(self, z: Floats) -> float:
        _, f, way = self.pulled_back(z)
        return f + way * self._penalty
