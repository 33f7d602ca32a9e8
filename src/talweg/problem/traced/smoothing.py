"""Smoothing of the terms w|u| of a nonsmooth function, for a method of multipliers.

Each |u| becomes the maximum over -1 <= p <= 1 of p u - width (p - tilt)² / 2, a shifted Huber
function (see `graph.kinks`). The argument u is the kink's gap, and the tilt is the estimate of
its multiplier, or subgradient. A kink of negative weight, a ridge, is concave and is not smoothed.
"""

import numpy as np

from talweg.native.kernel import Floats
from talweg.problem.bounds import perturb
from talweg.problem.evaluator import Evaluator
from talweg.problem.objective import Request

_OUTLYING = 100.0
"""A gap is capped at this multiple of the typical one."""


class Smoothing:
    """A smooth lower bound on the function of an evaluator that `has_kinks`, scaled at x.

    `evaluator` serves the smooth function, which follows any change in `tilts` and `widths`.
    """

    def __init__(self, kinked: Evaluator, x: Floats) -> None:
        path = kinked.path
        smooth, measured, lengths = path.translation.smoothed()
        self.tilts, self.widths = settings = np.zeros((2, sum(lengths)))
        self.evaluator = kinked.clone(path.with_output(smooth, settings))
        self._gaps_and_weights = path.with_output(measured, settings).binding(Request.VALUES)
        self._gaps, self._weights = self._measures = np.empty_like(settings)
        self._ends = np.cumsum(lengths[:-1])
        self.fit_widths(x)

    def fit_widths(self, x: Floats) -> None:
        """Set the smoothing widths from the typical magnitudes of the gaps around x."""
        self._read(self._beside(x, 0.01))
        beside = np.nan_to_num(self._gaps, posinf=0.0, neginf=0.0)
        self._read(x)
        lengths = np.maximum(np.abs(self._gaps), np.abs(beside))  # At x, all gaps may be zero.
        swings = np.abs(beside - self._gaps) / 0.01
        parts = zip(np.split(lengths, self._ends), np.split(swings, self._ends))
        self.widths[:] = np.concatenate([np.full(len(a), _typical(a, b) / 3) for a, b in parts])
        self._first_widths = self.widths.copy()
        self.size = float(self._weights @ self.widths) * 3
        """The magnitude of all nonsmooth terms at the point last measured, with outliers capped."""

    def off_ridges(self, x: Floats) -> Floats:
        """Return x, or a point next to it if x is on a ridge, where the gradient misses descent."""
        if self._is_ridge.any():
            self._read(x)
            if (self._is_ridge & (self._gaps == 0)).any():
                return self._beside(x, 1e-9)
        return x

    def measure(self, x: Floats) -> float:
        """Return how far the smooth function lies below the nonsmooth one at x."""
        self._read(x)
        p, lengths = self._next_tilts(), np.abs(self._gaps)
        self.size = float(self._weights @ np.minimum(lengths, _OUTLYING * self._first_widths))
        shortfalls = lengths - p * self._gaps + self.widths * (p - self.tilts) ** 2 / 2
        return float(self._weights @ shortfalls)

    def revise(self, narrow: bool) -> None:
        """Update the multipliers at the point last measured, and perhaps `narrow` the widths."""
        self.tilts[:] = self._next_tilts()
        self.widths /= 4 if narrow else 1

    def settle(self) -> None:
        """Make the function smooth far around the point last measured, and still a lower bound."""
        self.tilts[:] = self._next_tilts()
        self.widths[:] = np.where(np.abs(self.tilts) < 1, self._first_widths, 1e100)

    def _next_tilts(self) -> Floats:
        return np.clip(self.tilts + self._gaps / self.widths, -1.0, 1.0)

    def _read(self, x: Floats) -> None:
        self._gaps_and_weights(x, x, self._measures.reshape(-1))
        self._is_ridge = self._weights < 0
        self._weights[self._is_ridge] = 0.0

    def _beside(self, x: Floats, reach: float) -> Floats:
        """Return x perturbed at random by the relative amount `reach`, within the bounds."""
        step = reach * np.where(x, x, 1.0) * np.random.default_rng(0).standard_normal(len(x))
        return perturb(x, step, self.evaluator.function.box)


def _typical(lengths: Floats, swings: Floats) -> float:
    """Return the mean length, or 1. Outliers far beyond the `swings` that x causes are capped."""
    usual = max(np.quantile(lengths, 0.7), swings.mean())
    return float(np.minimum(lengths, _OUTLYING * usual).mean()) or 1.0
