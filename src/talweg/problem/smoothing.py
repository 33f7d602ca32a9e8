"""A traced function with its kinks rounded off. `graph.kinks` has the formula."""

import numpy as np

from talweg.native.kernel import Floats
from talweg.problem.evaluator import Evaluator
from talweg.problem.objective import Request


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

        # At x, all gaps may be zero.
        self._read(
            x + 0.01 * np.where(x, x, 1.0) * np.random.default_rng(0).standard_normal(len(x))
        )
        beside = np.nan_to_num(np.abs(self._gaps), posinf=0.0)
        self._read(x)
        parts = np.split(np.maximum(np.abs(self._gaps), beside), np.cumsum(lengths[:-1]))
        self.widths[:] = np.repeat([part.mean() / 3 or 1.0 for part in parts], lengths)
        self._first_widths = self.widths.copy()
        self.size = float(self._weights @ self.widths) * 3
        """Of the kinked terms together, at the point last measured."""

    def measure(self, x: Floats) -> float:
        """Return how far the smooth function lies below the real one at x."""
        self._read(x)
        p, lengths = self._next_tilts(), np.abs(self._gaps)
        self.size = float(self._weights @ lengths)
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
