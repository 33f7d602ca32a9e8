"""The finite limits of all rows and variables, as margins that must be positive or zero."""

import numpy as np

from talweg.native.kernel import Floats
from talweg.problem.bounds import Box
from talweg.problem.constraints.blocks import Constraints


class Sides:
    """First come the `inequalities`, and then the equations. Fixed variables have no side.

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
        """Return how the margins change."""
        return self._factors * np.concatenate([in_values, in_x])[self._owners]

    def pulls(self, forces: Floats) -> tuple[Floats, Floats]:
        """Return the derivatives of `forces @ margins` by the rows and by the variables."""
        return self._totals(forces * self._factors)

    def forces(self, multipliers: Floats) -> Floats:
        """Return the force with which each side alone would give its row's multiplier."""
        return (
            np.concatenate([multipliers, np.zeros(len(self.is_free))])[self._owners] / self._factors
        )

    def stiffnesses(self, springs: Floats) -> tuple[Floats, Floats]:
        """Return the second derivatives of `springs @ margins**2 / 2` likewise."""
        return self._totals(springs * self._factors**2)

    def inside(self, x: Floats) -> Floats:
        return np.clip(x, *self._box)

    def landed(self, x: Floats, forces: Floats) -> Floats:
        """Return x with each variable on the bound that exerts a force on it, if one does."""
        x, holds = x.copy(), self.is_bound & (forces > 0)
        x[self._owners[holds] - self._m] = self._limits[holds]
        return x

    def _totals(self, shares: Floats) -> tuple[Floats, Floats]:
        totals = np.bincount(self._owners, shares, self._m + len(self.is_free)).astype(
            float, copy=False
        )
        return totals[: self._m], totals[self._m :]
