"""The augmented Lagrangian, which turns a constrained problem into one with bounds alone.

See Nocedal and Wright, "Numerical Optimization", chapter 17.
"""

import math

import numpy as np

from talweg.native.kernel import Floats, Integers
from talweg.problem.bounds import Box
from talweg.problem.constraints.blocks import Constraints
from talweg.problem.evaluator import Derivatives, Evaluator


class Lagrangian:
    """f - multipliers @ e + penalties @ e²/2, where e = c(x) - s for the optimal slacks s.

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
        """Return e, for the slacks within the rows' limits that minimise this function."""
        lower, upper = self.constraints.limits
        shifted = values - self.multipliers / self.penalties
        return values - np.minimum(np.maximum(shifted, lower), upper)

    def next_multipliers(self, values: Floats) -> Floats:
        """Return the first-order multiplier update, whose Lagrangian has this one's gradient."""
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

    def evaluator(self, like: Evaluator, x: Floats, by_values: bool = False) -> Evaluator:
        """Return an evaluator of this function, within the bounds and limits of `like`."""
        # Differencing the whole function adapts the steps to its noise, but costs n values.
        source = Derivatives.EXACT if self.objective is None else self.objective.derivatives
        by_values |= source is Derivatives.DIFFERENCES
        is_small_and_differenced = self.constraints.are_differenced and len(x) <= 50
        by_values |= source is Derivatives.EXACT and is_small_and_differenced
        fun, jac = (self.value, None) if by_values else (self.value_and_gradient, True)
        return like.derived(fun, x, jac, self.constraints.evaluators, self._box(like))

    def _box(self, like: Evaluator) -> Box | None:
        return like.function.box

    def _penalty(self, values: Floats) -> float:
        with np.errstate(all="ignore"):
            gaps = self.gaps(values)
            return float((self.penalties * gaps / 2 - self.multipliers) @ gaps)


class SlackLagrangian(Lagrangian):
    """The same with an explicit slack variable, after x, for each of the inequalities `rows`.

    Each is active, and its slack is measured inward from that limit in units of `spans`. So a
    weakly active constraint becomes a weakly active bound of a smooth function.
    """

    def __init__(self, plain: Lagrangian, rows: Integers, values: Floats, spans: Floats) -> None:
        super().__init__(plain.objective, plain.constraints, plain.multipliers, plain.penalties)
        lower, upper = self.constraints.limits[:, rows]
        is_lower = values[rows] - lower <= upper - values[rows]
        self.rows, self._limits = rows, np.where(is_lower, lower, upper)
        self._units = np.where(is_lower, 1, -1) * spans[rows]
        self._most = (upper - lower) / spans[rows]
        self._slacks = np.clip((values[rows] - self._limits) / self._units, 0.0, self._most)
        self.start = self._slacks.copy()

    def gaps(self, values: Floats) -> Floats:
        gaps = super().gaps(values)
        gaps[self.rows] = values[self.rows] - (self._limits + self._units * self._slacks)
        return gaps

    def next_multipliers(self, values: Floats) -> Floats:
        multipliers = super().next_multipliers(values)
        multipliers[self.rows] = (self.multipliers - self.penalties * self.gaps(values))[self.rows]
        self._slack_multipliers = multipliers[self.rows]
        return multipliers

    def value(self, x: Floats) -> float:
        x, self._slacks = np.split(x, [len(x) - len(self.rows)])
        return super().value(x)

    def value_and_gradient(self, x: Floats) -> tuple[float, Floats]:
        x, self._slacks = np.split(x, [len(x) - len(self.rows)])
        self._slack_multipliers = np.full(len(self.rows), math.nan)
        f, g = super().value_and_gradient(x)
        return f, np.append(g, self._slack_multipliers * self._units)

    def _box(self, like: Evaluator) -> Box | None:
        if not len(self.rows):
            return like.function.box
        infinite = np.full(like.function.layout.size, math.inf)
        lower, upper = like.function.box or (-infinite, infinite)
        return Box(np.append(lower, 0 * self.start), np.append(upper, self._most))
