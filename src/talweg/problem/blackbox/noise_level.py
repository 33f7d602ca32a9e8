"""The noise of a black box along a search, which may be absolute or shrink with the value."""

import math
from collections import deque

import numpy as np

from talweg.native.kernel import Floats
from talweg.native.vectors import EPS
from talweg.problem.blackbox.noise import NoiseFound, measure_noise
from talweg.problem.evaluator import Evaluator

_POWERS = np.array([0.0, 0.5, 1.0])
"""Of the value, as which noise may grow: it is added, lies within a square, or is relative."""
_REMEMBERED = 16
"""Samples, which give the noise to about a fifth."""
_FALL = 10.0
"""The factor by which the value must change for the noise to be sampled again."""


class NoiseLevel:
    """Calls a noisy function, and keeps samples of its error at the values that it has met."""

    def __init__(self, evaluator: Evaluator, found: NoiseFound, typical: Floats) -> None:
        self._evaluator, self._typical, self.is_random = evaluator, typical, found.is_random
        self._samples = deque[tuple[float, float]](maxlen=_REMEMBERED)
        self._add(found.f, *found.errors)

    def value(self, x: Floats) -> float:
        return self._evaluator.value(x)

    def values(self, points: Floats) -> Floats:
        self._evaluator.prefetch(points)
        return np.array([self.value(point) for point in points])

    def noise(self, f: float) -> float:
        """Return the standard deviation of the error in values of about f."""
        return max(self._factor * abs(f) ** self._power, EPS * abs(f), 1e-300)

    def review(self, x: Floats, f: float, is_doubted: bool) -> float:
        """Sample the noise at x if its value f is new in size. Return a better estimate of f."""
        last, fall = self._samples[-1][0], _FALL if self.is_random else _FALL**2
        has_changed = not last / fall <= abs(f) + self.noise(f) <= last * fall
        if self.is_random and (has_changed or is_doubted):
            if math.isfinite(again := self.value(x)):
                self._add(f, abs(again - f) / math.sqrt(2))
                return (f + again) / 2
        elif has_changed:
            sizes, box = np.maximum(np.abs(x), self._typical), self._evaluator.function.box
            self._samples.clear()
            self._add(f, measure_noise(self.value, x, f, sizes, box).at(f))
        return f

    def _add(self, f: float, *errors: float) -> None:
        """Add samples, and fit `factor * |f|**power` to all by maximum likelihood."""
        self._samples.extend((abs(f) + error + 1e-300, error) for error in errors)
        levels, samples = np.array(self._samples).T
        scales = (levels / levels[-1]) ** _POWERS[:, None]
        with np.errstate(all="ignore"):
            factors = np.hypot.reduce(samples / scales, axis=1) / math.sqrt(len(samples))
            best = np.argmin(np.log(factors) + np.log(scales).mean(axis=1) + _POWERS / 100)
        self._power = _POWERS[best]
        self._factor = factors[best] / levels[-1] ** self._power
