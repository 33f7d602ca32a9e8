"""Constraints and bounds in the standard form of an interior-point method.

Each finite limit is a side, with a scaled margin that must be >= 0, or = 0 for an equality.
"""

import numpy as np

from talweg.native.kernel import Floats
from talweg.problem.bounds import Box
from talweg.problem.constraints.blocks import Constraints


class Sides:
    """First come the `inequalities`, and then the equalities. Fixed variables have no side.

    A margin is in units of the row's entry in `spans`, or of the variable's in `sizes`.
    """

    def __init__(
        self, constraints: Constraints, box: Box | None, spans: Floats, sizes: Floats
    ) -> None:
        self._box = box = box or Box(np.full(len(sizes), -np.inf), np.full(len(sizes), np.inf))
        self._m, self.is_free = constraints.size, box.lower < box.upper
        lower, upper = np.concatenate([constraints.limits, box], axis=1)
        low, high = (np.flatnonzero(np.isfinite(side) & (lower < upper)) for side in (lower, upper))
        equal = np.flatnonzero((lower == upper)[: self._m])
        self._owners, self.inequalities = np.concatenate([low, high, equal]), len(low) + len(high)
        self._limits = np.concatenate([lower[low], upper[high], lower[equal]])
        units = np.concatenate([np.where(spans > 0, spans, 1.0), sizes])[self._owners]
        self._factors = np.repeat([1, -1, 1], [len(low), len(high), len(equal)]) / units
        self.is_bound = self._owners >= self._m

    def margins(self, values: Floats, x: Floats) -> Floats:
        return self._factors * (np.concatenate([values, x])[self._owners] - self._limits)

    def changes(self, in_values: Floats, in_x: Floats) -> Floats:
        """Return the change in the margins, for these changes in c and x."""
        return self._factors * np.concatenate([in_values, in_x])[self._owners]

    def weighted_gradient(self, duals: Floats) -> tuple[Floats, Floats]:
        """Return the gradients of `duals @ margins` with respect to c and to x."""
        return self._totals(duals * self._factors)

    def duals(self, multipliers: Floats) -> Floats:
        """Return the dual variable with which each side alone would give its row's multiplier."""
        padded = np.concatenate([multipliers, np.zeros(len(self.is_free))])
        return padded[self._owners] / self._factors

    def weighted_curvature(self, weights: Floats) -> tuple[Floats, Floats]:
        """Return the diagonal Hessians of `weights @ margins**2 / 2` with respect to c and to x."""
        return self._totals(weights * self._factors**2)

    def inside(self, x: Floats) -> Floats:
        return np.clip(x, *self._box)

    def snap_to_active(self, x: Floats, duals: Floats) -> Floats:
        """Return x with each variable exactly on any bound whose dual variable is positive."""
        x, is_active = x.copy(), self.is_bound & (duals > 0)
        x[self._owners[is_active] - self._m] = self._limits[is_active]
        return x

    def _totals(self, terms: Floats) -> tuple[Floats, Floats]:
        length = self._m + len(self.is_free)
        totals = np.bincount(self._owners, terms, length).astype(float, copy=False)
        return totals[: self._m], totals[self._m :]
