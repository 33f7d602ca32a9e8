"""Continuous extensions of a function that jumps up, or is undefined, beside the point."""

import math
from collections.abc import Sequence

import numpy as np

from talweg.native.kernel import Floats
from talweg.native.vectors import EPS
from talweg.verdict.local_problem import LocalProblem
from talweg.verdict.thresholds import FAR, FD_STEP, VISIBLE


class Discontinuities:
    """The discontinuities that the `variables` meet within their `widths`.

    One that lies across a single variable becomes a bound of the `problem`. Beyond any other, the
    function is extended by its value at the discontinuity, plus an exact penalty.
    """

    def __init__(self, problem: LocalProblem, variables: Sequence[int], widths: Floats) -> None:
        self._given, x = problem, problem.x
        self._inward, jumps, axes = np.zeros_like(x), [], np.eye(len(x))
        for i in variables:
            ahead, behind = (problem.value(x + side * widths[i] * axes[i]) for side in (1, -1))
            self._inward[i] = problem.sizes[i] * (FD_STEP if ahead < behind else -FD_STEP)
            jumps.append(max(ahead, behind) - problem.f)
        self._threshold = problem.f + min(jumps) / 2
        self._penalty = abs(problem.value(x + self._inward) - problem.f)
        if len(variables) > 1:
            self.problem = problem.by_values(self._extension)
            return
        i, box = variables[0], problem.limits
        edge = self.move_inward(x - math.copysign(widths[i], self._inward[i]) * axes[i])[0]
        box[int(self._inward[i] < 0)][i] = edge[i]
        self.problem = problem._replace(box=box)

    def move_inward(self, z: Floats) -> tuple[Floats, float, float]:
        """Move z inward, clear of the discontinuities. Return the point, its value and the step."""
        problem, over, safe = self._given, 0.0, 0.0
        while not (f := problem.value(z + safe * self._inward)) < self._threshold:
            over, safe = safe, max(VISIBLE * safe, EPS / FD_STEP)
            if safe * FD_STEP * FAR > 1:
                return z, math.inf, math.inf
        while safe - over > EPS / FD_STEP * max(safe * FD_STEP, FAR):
            middle = (over + safe) / 2
            if (value := problem.value(z + middle * self._inward)) < self._threshold:
                safe, f = middle, value
            else:
                over = middle
        return problem.inside(z + safe * self._inward), f, safe

    def _extension(self, z: Floats) -> float:
        _, f, step = self.move_inward(z)
        return f + step * self._penalty
