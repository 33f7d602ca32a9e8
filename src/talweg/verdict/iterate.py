"""An iterate of a constrained problem, with scale-invariant tests of feasibility and activity."""

import math
from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from talweg.methods.run import Run
from talweg.native.kernel import Floats
from talweg.native.vectors import EPS
from talweg.problem.blackbox.noise import measure_noise
from talweg.problem.bounds import clip
from talweg.problem.constraints.blocks import Constraints
from talweg.problem.evaluator import Evaluator
from talweg.verdict.local_problem import sizes_of
from talweg.verdict.thresholds import CLEAR, FD_STEP, SIGNIFICANT

FEASIBLE = 1e-9
"""The feasibility tolerance of a constraint component, relative to the size of its terms."""
SHRINKAGE = 30.0
"""A variable that has shrunk counts as no smaller than its scale divided by this."""
MOST_MEASURED = 20
"""For how many narrowly violated components the noise is measured."""


class Iterate:
    """The point at which `run` ended, with the values and the multipliers of the constraints.

    `scales` are the lengths over which the variables matter, and x0 is where the solve began.
    """

    is_strict_minimum = False
    """Whether the method itself has verified the KKT and second-order conditions."""
    is_at_kink = False
    """Whether it has found both parts of a lifted kink to be zero there."""
    at_fault: Sequence[int] = ()
    """The components that contradict each other, if a certificate of infeasibility shows them."""
    flat: Sequence[Floats] = ()
    """The unit directions in which it has then found the minimum not to be unique."""
    least_height = 0.0
    """The least change in the objective by which the penalty parameters are scaled."""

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
        # An infinite derivative at the start leaves meaningless scales.
        scales = np.minimum(self.scales / SHRINKAGE, sizes_of(self.run.x, self.x0) / FD_STEP)
        return np.maximum(np.abs(self.run.x), scales)

    @property
    def leverage(self) -> float:
        """The first-order change |g| @ sizes in the objective, which is its natural unit."""
        return float(np.abs(np.nan_to_num(self.run.gradient, posinf=0, neginf=0)) @ self.sizes)

    @property
    def objective_noise(self) -> float:
        """The noise that differences of the objective have measured, if it exceeds rounding."""
        noise = self.evaluator.objective.noise
        return noise if noise > CLEAR * EPS * (abs(self.run.value) + self.leverage) else 0.0

    @property
    def is_noisy(self) -> bool:
        return self.objective_noise > 0 or bool(self.constraints.noise.any())

    @cached_property
    def _sensitivities(self) -> Floats:
        """|J| times each of the sizes, |x| and |x0|, for the constraints' Jacobian J."""
        x = self.run.x
        return self.constraints.reaches(x, np.array([self.sizes, np.abs(x), np.abs(self.x0)]))

    @cached_property
    def spans(self) -> Floats:
        """The natural unit of each component: its change over the sizes of the variables."""
        spans = np.maximum(self._sensitivities[0], np.abs(self.constraints.excess(self.values)))
        if not spans.all():  # A row of the Jacobian vanishes here.
            further = self.inside(self.run.x + self.sizes / 8)
            nearby = self.constraints.reaches(further, self.sizes[None])[0]
            spans = np.where(spans > 0, spans, nearby)
        return np.where((spans > 1e-140) & (spans < 1e140), spans, 1.0)

    @property
    def terms(self) -> Floats:
        """The size of the terms of each component, to which its rounding error is proportional."""
        return self._sensitivities[1] + np.abs(self.values)

    @cached_property
    def tolerances(self) -> Floats:
        """The violation that each component is allowed. No absolute tolerance enters."""
        constraints, x = self.constraints, self.run.x
        allowed = FEASIBLE * self.terms + SIGNIFICANT * constraints.noise
        violations = np.abs(constraints.excess(self.values))
        # A variable that belongs at zero keeps the rounding error of its start.
        inherited = 1e-14 * self._sensitivities[2]
        if ((violations > allowed) & (violations <= allowed + inherited)).any():
            # The Jacobian may have grown since, as that of x*y does while x shrinks.
            first_spans = constraints.reaches(self.x0, sizes_of(self.x0, self.x0)[None])[0]
            inherited = np.minimum(inherited, FEASIBLE * first_spans)
        allowed += inherited
        doubtful = np.flatnonzero((violations > allowed) & (violations < 1e-4 * self.spans))
        if len(doubtful):  # All terms may vanish here, or hidden ones may cancel.
            at_start = np.abs(constraints.excess(constraints.values(self.x0)))
            allowed += 1e-20 * np.nan_to_num(at_start, posinf=0.0)
            box = self.evaluator.function.box
            for j in doubtful[:MOST_MEASURED].tolist():
                row = partial(_row_value, constraints, j)
                noise = measure_noise(row, x, self.values[j], self.sizes, box).absolute
                allowed[j] += min(10 * noise, 1e-4 * self.spans[j]) + 1e-16 * self.spans[j]
        return allowed

    @cached_property
    def violated(self) -> list[int]:
        """The indices of the violated components."""
        violations = np.abs(self.constraints.excess(self.values))
        return np.flatnonzero(~(violations <= self.tolerances)).tolist()

    @cached_property
    def is_active(self) -> NDArray[np.bool_]:
        """Whether each component is at one of its limits."""
        gaps = np.abs(self.values - self.constraints.limits).min(axis=0)
        return gaps <= np.maximum(self.tolerances, 1e-7 * self.spans)

    def penalties(self, stiffness: float) -> Floats:
        """Return penalty parameters that give `stiffness` times the objective's curvature."""
        run, sizes = self.run, self.sizes
        gradient = np.nan_to_num(run.gradient, posinf=0.0, neginf=0.0)
        z = self.inside(run.x + 0.01 * sizes * np.random.default_rng(0).choice((-1.0, 1.0), run.n))
        with self.evaluator.probing():
            rise = self.evaluator.value(z) - run.value
            curvature = math.fabs(rise - float(gradient @ (z - run.x)))
        scale = (
            self.least_height + self.leverage + (1e4 * curvature if curvature < math.inf else 0.0)
        )
        return stiffness * (scale or math.fabs(run.value) or 1.0) / self.spans / self.spans


def _row_value(constraints: Constraints, row: int, x: Floats) -> float:
    return float(constraints.values(x)[row])
