"""Estimation of the noise in residuals or constraints, from seven values along a line.

The coefficients of a smooth function in orthogonal polynomials decay geometrically with the degree.
Those of noise level off, as its differences do in Moré and Wild, "Estimating computational noise"
(2011). The lines are long, because the jitter of an adaptive integrator consists of jumps that lie
1e-4 to 1e-2 apart, relative to the variables. Between them it is smooth.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from talweg.native.kernel import Floats
from talweg.problem.blackbox.noise import OFFSETS, ROUNDING, line_direction
from talweg.problem.blackbox.roughness import ROUGHLY
from talweg.problem.bounds import Box, clip

_POLYNOMIALS = np.linalg.qr(np.vander(OFFSETS, increasing=True)).Q.T
_LENGTHS = (1e-2, 1e-1, 1e-3, 1e-4, 1e-5, 1e-6)
"""Relative to the variables. The second finds coarse digits and rare jumps, and the rest find noise
that the function's own shape hides on a long line."""
_WIDESPREAD = 0.25
"""The share of the residuals that noise must affect. A model's kink or step affects just those
whose data it passes, and a line passes a tenth of them at most."""


class VectorNoise(NamedTuple):
    """Independent samples of the error in the residuals, as rows, from a line of this length."""

    samples: Floats
    length: float  # 0 for random noise, which shows without a move

    @property
    def norm(self) -> float:
        """The length of the error vector."""
        return math.sqrt(np.square(self.samples).sum() / len(self.samples))

    @property
    def each(self) -> Floats:
        """The error in each of the values."""
        return np.sqrt(np.square(self.samples).mean(axis=0))

    def in_squares(self, r: Floats) -> float:
        """Return the error 2 r·e + e·e in r·r, whether or not the errors e are correlated."""
        together = np.square(self.samples @ r).mean()
        apart = np.square(self.samples * r).sum() / len(self.samples)
        return 2 * math.sqrt(max(together, apart)) + self.norm**2


class Line:
    """The residuals along a line from x, where they are r and the variables have these `sizes`."""

    def __init__(
        self,
        values: Callable[[Floats], Floats],
        x: Floats,
        r: Floats,
        sizes: Floats,
        box: Box | None,
    ) -> None:
        self.direction = line_direction(x, sizes, box)
        self.values, self.x, self.r, self.box = values, x, r, box

    def find_noise(self, anomaly: float) -> VectorNoise | None:
        """Return the noise, if there is any. An error of the length `anomaly` has suggested it."""
        if noise := self._random_noise():
            return noise
        is_resolved = False  # Whether a line is so smooth that shorter ones would show no more.
        for length in _LENGTHS:
            if is_resolved and length < _LENGTHS[0]:
                break
            C = self._coefficients(length)
            noise, c = VectorNoise(C[4:], length), np.linalg.norm(C, axis=1)
            if self._levels_off(C, length):
                # A line too long for the function's shape levels off too, but from the first.
                breaks_decay = math.hypot(c[5], c[6]) * c[1] > ROUGHLY * c[3] ** 2
                is_relevant = not is_resolved or noise.norm < ROUGHLY**2 * anomaly
                if breaks_decay and is_relevant and self._is_no_kink(noise):
                    return noise
            is_resolved |= ROUGHLY * c[6] <= anomaly or c[6] <= ROUNDING * c[1] / length
        return None

    def measure_again(self, earlier: VectorNoise) -> VectorNoise | None:
        """Return the noise here, given that there was some elsewhere."""
        length = earlier.length
        if length and self._levels_off(C := self._coefficients(length), length):
            noise = VectorNoise(C[4:], length)
            if noise.norm < ROUGHLY * earlier.norm:
                return noise
        return self.find_noise(earlier.norm)

    def _coefficients(self, length: float) -> Floats:
        """Return a row for each degree from 0 to 6, and a column for each residual."""
        points = clip(self.x + OFFSETS[:, None] * (length * self.direction), self.box)
        return _POLYNOMIALS @ np.array([self.values(point) - self.r for point in points])

    def _levels_off(self, C: Floats, length: float) -> bool:
        """Whether the last coefficients are alike and exceed rounding, in many of the residuals."""
        last, terms = np.hypot(C[5], C[6]), np.abs(self.r) + np.abs(C[1]) / length
        is_rough = (ROUGHLY * last > np.abs(C[4])) & (last > ROUNDING * terms)
        total = np.linalg.norm(last)
        return bool(
            is_rough.sum() >= _WIDESPREAD * np.count_nonzero(C[1])
            and ROUGHLY / 2 * total > np.linalg.norm(C[4])
            and total > ROUNDING * np.linalg.norm(terms)
        )

    def _is_no_kink(self, noise: VectorNoise) -> bool:
        """Whether the noise affects several values, or persists on another part of the line."""
        if np.count_nonzero(ROUGHLY * noise.each > noise.each.max()) * _WIDESPREAD >= 1:
            return True
        before = self._coefficients(noise.length * OFFSETS[0])
        return ROUGHLY * VectorNoise(before[4:], 0.0).norm > noise.norm

    def _random_noise(self) -> VectorNoise | None:
        """Return the scatter of four calls at x, unless the first two agree."""
        change = self.values(self.x.copy()) - self.r
        if not np.linalg.norm(change) > ROUNDING * np.linalg.norm(self.r):
            return None
        changes = [change, *(self.values(self.x.copy()) - self.r for _ in range(2))]
        samples = np.array(changes) / math.sqrt(2)
        return VectorNoise(samples, 0.0) if np.isfinite(samples).all() else None
