"""The augmented Lagrangian, which turns a constrained problem into one with bounds alone.

See Nocedal and Wright, "Numerical Optimization", chapter 17.
"""

import math

import numpy as np

from talweg.native.kernel import Floats
from talweg.problem.constraints import Constraints
from talweg.problem.evaluator import Derivatives, Evaluator
from talweg.problem.function import Function
from talweg.problem.parameters import Layout


class Lagrangian:
    """f - multipliers @ e + penalties @ e²/2, where e is how far the rows are from their targets.

    At a feasible point it is at most f. So a feasible point at which it has a local minimum, and
    equals f, is a local minimum of the constrained problem. Without an `objective`, f is zero.
    """

    def __init__(
        self,
        objective: Evaluator | None,
        constraints: Constraints,
        multipliers: Floats,
        penalties: Floats,
    ) -> None:
        self.objective, self.constraints = objective, constraints
        self.multipliers, self.penalties = multipliers, penalties

    def gaps(self, values: Floats) -> Floats:
        """Return e. A row's target is where, within its limits, its share of the sum is least."""
        lower, upper = self.constraints.limits
        shifted = values - self.multipliers / self.penalties
        return values - np.minimum(np.maximum(shifted, lower), upper)

    def next_multipliers(self, values: Floats) -> Floats:
        """Return the multipliers for which the plain Lagrangian has this function's gradient."""
        return -self.penalties * self.constraints.excess(values - self.multipliers / self.penalties)

    def value(self, x: Floats) -> float:
        f = 0.0 if self.objective is None else self.objective.value(x)
        return f + self._penalty(self.constraints.values(x))

    def value_and_gradient(self, x: Floats) -> tuple[float, Floats]:
        g = np.zeros_like(x)
        f = 0.0 if self.objective is None else self.objective.value_and_gradient(x, g)
        values = self.constraints.values(x)
        f += self._penalty(values)
        if math.isfinite(f):
            g -= self.constraints.weighted_gradient(x, self.next_multipliers(values))
        return f, g

    def evaluator(self, like: Function, x: Floats, by_values: bool = False) -> Evaluator:
        """Return an evaluator of this function, within the bounds of the function `like`."""
        # Differences of the whole function fit their steps to its noise, but cost n values each.
        source = Derivatives.EXACT if self.objective is None else self.objective.derivatives
        by_values |= source is Derivatives.DIFFERENCES
        by_values |= (
            source is Derivatives.EXACT and self.constraints.are_differenced and len(x) <= 50
        )
        fun, jac = (self.value, None) if by_values else (self.value_and_gradient, True)
        return Evaluator(Function(fun, Layout(len(x), x.shape), (), 1.0, like.box, jac), x, False)

    def _penalty(self, values: Floats) -> float:
        with np.errstate(all="ignore"):
            gaps = self.gaps(values)
            return float((self.penalties * gaps / 2 - self.multipliers) @ gaps)
