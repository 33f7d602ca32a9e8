"""A traced function with its kinks rounded off. `graph.kinks` has the formula."""

import numpy as np

from talweg.native.kernel import Floats
from talweg.problem.evaluator import Evaluator
from talweg.problem.objective import Request

_OUTLYING = 100.0
"""A gap counts as no longer than so many typical ones."""


class Smoothing:
    """Stands under the function of an evaluator that `has_kinks`, with widths that suit x.

    `evaluator` serves the smooth function, which follows any change in `tilts` and `widths`.
    """

    def __init__(self, kinked: Evaluator, x: Floats) -> None:
        path = kinked.path
        smooth, measured, lengths = path.translation.smoothed()
        self.tilts, self.widths = settings = np.zeros((2, sum(lengths)))
        self.evaluator = kinked.clone(path.with_output(smooth, settings))
        self._gauge = path.with_output(measured, settings).binding(Request.VALUES)
        self._gaps, self._weights = self._measures = np.empty_like(settings)
        self._ends = np.cumsum(lengths[:-1])
        self.fit_widths(x)

    def fit_widths(self, x: Floats) -> None:
        """Make the kinks about as wide as their gaps are at x."""
        self._read(self._beside(x, 0.01))
        beside = np.nan_to_num(self._gaps, posinf=0.0, neginf=0.0)
        self._read(x)
        lengths = np.maximum(np.abs(self._gaps), np.abs(beside))  # At x, all gaps may be zero.
        swings = np.abs(beside - self._gaps) / 0.01
        parts = zip(np.split(lengths, self._ends), np.split(swings, self._ends))
        self.widths[:] = np.concatenate([np.full(len(a), _typical(a, b) / 3) for a, b in parts])
        self._first_widths = self.widths.copy()
        self.size = float(self._weights @ self.widths) * 3
        """Of the kinked terms together, at the point last measured. Outliers count little."""

    def off_ridges(self, x: Floats) -> Floats:
        """Return x, or a point next to it if it is on a ridge, where slopes show no way down."""
        if self._is_ridge.any():
            self._read(x)
            if (self._is_ridge & (self._gaps == 0)).any():
                return self._beside(x, 1e-9)
        return x

    def measure(self, x: Floats) -> float:
        """Return how far the smooth function lies below the real one at x."""
        self._read(x)
        p, lengths = self._next_tilts(), np.abs(self._gaps)
        self.size = float(self._weights @ np.minimum(lengths, _OUTLYING * self._first_widths))
        return float(
            self._weights @ (lengths - p * self._gaps + self.widths * (p - self.tilts) ** 2 / 2)
        )

    def revise(self, narrow: bool) -> None:
        """Tilt each kink by its slope at the point last measured, and perhaps `narrow` them."""
        self.tilts[:] = self._next_tilts()
        self.widths /= 4 if narrow else 1

    def settle(self) -> None:
        """Make the function smooth far around the point last measured, and no higher anywhere."""
        self.tilts[:] = self._next_tilts()
        self.widths[:] = np.where(np.abs(self.tilts) < 1, self._first_widths, 1e100)

    def _next_tilts(self) -> Floats:
        return np.clip(self.tilts + self._gaps / self.widths, -1.0, 1.0)

    def _read(self, x: Floats) -> None:
        self._gauge(x, x, self._measures.reshape(-1))
        self._is_ridge = self._weights < 0
        self._weights[self._is_ridge] = 0.0

    def _beside(self, x: Floats, reach: float) -> Floats:
        """Return x with each variable moved by about `reach` of its size, within the bounds."""
        step = reach * np.where(x, x, 1.0) * np.random.default_rng(0).standard_normal(len(x))
        if (box := self.evaluator.function.box) is None:
            return x + step
        return np.clip(np.where(np.clip(x + step, *box) == x, x - step, x + step), *box)


def _typical(lengths: Floats, swings: Floats) -> float:
    """Return the mean length, or 1. A few far beyond the `swings` that x causes count little."""
    usual = max(np.quantile(lengths, 0.7), swings.mean())
    return float(np.minimum(lengths, _OUTLYING * usual).mean()) or 1.0
