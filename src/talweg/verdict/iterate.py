"""A point of a constrained problem, and whether it is feasible whatever the units."""

import math
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from talweg.methods.run import Run
from talweg.native.kernel import Floats
from talweg.problem.blackbox.noise import measure_noise
from talweg.problem.bounds import clip
from talweg.problem.constraints.blocks import Constraints
from talweg.problem.evaluator import Evaluator
from talweg.verdict.local_problem import sizes_of
from talweg.verdict.thresholds import WIDTH

FEASIBLE = 1e-9
"""A row holds if it misses its limits by no more than this share of the size of its terms."""
SHRINKAGE = 30.0
"""A variable that has shrunk counts as no smaller than its scale divided by this."""
MOST_MEASURED = 20
"""Of how many rows that narrowly miss their limits the noise is measured."""


class Iterate:
    """The point at which `run` ended, with the values and the multipliers of the constraints.

    `scales` are the lengths over which the variables matter, and x0 is where the solve began.
    """

    is_strict_minimum = False
    """Whether the search itself has shown that it is one."""

    def __init__(
        self,
        evaluator: Evaluator,
        constraints: Constraints,
        run: Run,
        x0: Floats,
        values: Floats,
        multipliers: Floats,
        scales: Floats,
    ) -> None:
        self.evaluator, self.constraints, self.run, self.x0 = evaluator, constraints, run, x0
        self.values, self.multipliers, self.scales = values, multipliers, scales

    def inside(self, z: Floats) -> Floats:
        """Return the nearest point within the bounds."""
        return clip(z, self.evaluator.function.box)

    @cached_property
    def sizes(self) -> Floats:
        # An infinite slope at the start leaves scales that say nothing.
        scales = np.minimum(self.scales / SHRINKAGE, sizes_of(self.run.x, self.x0) / WIDTH)
        return np.maximum(np.abs(self.run.x), scales)

    @property
    def leverage(self) -> float:
        """How much the objective's slopes would change it over the sizes of the variables."""
        return float(np.abs(np.nan_to_num(self.run.gradient, posinf=0, neginf=0)) @ self.sizes)

    @cached_property
    def _reaches(self) -> Floats:
        x = self.run.x
        return self.constraints.reaches(x, np.array([self.sizes, np.abs(x), np.abs(self.x0)]))

    @cached_property
    def spans(self) -> Floats:
        """The natural unit of each row: how much it changes over the sizes of the variables."""
        spans = np.maximum(self._reaches[0], np.abs(self.constraints.excess(self.values)))
        if not spans.all():  # A row is stationary here.
            further = self.inside(self.run.x + self.sizes / 8)
            spans = np.where(
                spans > 0, spans, self.constraints.reaches(further, self.sizes[None])[0]
            )
        return np.where((spans > 1e-140) & (spans < 1e140), spans, 1.0)

    @property
    def terms(self) -> Floats:
        """The size of the terms of each row, to which its rounding error is in proportion."""
        return self._reaches[1] + np.abs(self.values)

    @cached_property
    def tolerances(self) -> Floats:
        """By how much each row may miss its limits. No absolute number enters."""
        constraints, x = self.constraints, self.run.x
        allowed = FEASIBLE * self.terms + 1e-14 * self._reaches[2]
        misses = np.abs(constraints.excess(self.values))
        doubtful = np.flatnonzero((misses > allowed) & (misses < 1e-4 * self.spans))
        if len(doubtful):  # All terms may vanish here, or hidden ones may cancel.
            first_misses = np.abs(constraints.excess(constraints.values(self.x0)))
            allowed += 1e-20 * np.nan_to_num(first_misses, posinf=0.0)
            box = self.evaluator.function.box
            for j in doubtful[:MOST_MEASURED].tolist():
                row = partial(_row_value, constraints, j)
                noise = measure_noise(row, x, self.values[j], self.sizes, box).absolute
                allowed[j] += min(10 * noise, 1e-4 * self.spans[j]) + 1e-16 * self.spans[j]
        return allowed

    @cached_property
    def broken(self) -> list[int]:
        """The rows that do not hold."""
        misses = np.abs(self.constraints.excess(self.values))
        return np.flatnonzero(~(misses <= self.tolerances)).tolist()

    @cached_property
    def is_tight(self) -> NDArray[np.bool_]:
        """Whether each row is at one of its limits."""
        gaps = np.abs(self.values - self.constraints.limits).min(axis=0)
        return gaps <= np.maximum(self.tolerances, 1e-7 * self.spans)

    def penalties(self, stiffness: float) -> Floats:
        """Return penalties that curve `stiffness` times as much as the objective does."""
        run, sizes = self.run, self.sizes
        gradient = np.nan_to_num(run.gradient, posinf=0.0, neginf=0.0)
        z = self.inside(run.x + 0.01 * sizes * np.random.default_rng(0).choice((-1.0, 1.0), run.n))
        with self.evaluator.probing():
            bend = math.fabs(self.evaluator.value(z) - run.value - float(gradient @ (z - run.x)))
        height = self.leverage + (1e4 * bend if bend < math.inf else 0.0)
        return stiffness * (height or math.fabs(run.value) or 1.0) / self.spans / self.spans


def _row_value(constraints: Constraints, row: int, x: Floats) -> float:
    return float(constraints.values(x)[row])
