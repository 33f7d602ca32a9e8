"""Evaluations around a point that the search did not need, and so must not be heard of."""

import math
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import numpy as np

from talweg.native.kernel import Floats
from talweg.native.vectors import EPS
from talweg.problem.bounds import Box
from talweg.problem.evaluator import Derivatives, Evaluator
from talweg.problem.noise import Noise, measure_noise

MATTERS = 8.0
"""A fall matters if it is this many times the noise."""
VISIBLE = 100.0
"""A change has a shape that can be read if it is this many times the noise."""

_SMALLEST_NOISE = 1e-305
_MOST_CALIBRATED = 2000  # Variables, each of which costs evaluations of its own.


class _ThisThread:
    """Stands for the pattern of a warnings filter, and matches all that one thread says."""

    def __init__(self) -> None:
        self.thread = threading.get_ident()

    def match(self, message: str) -> bool:
        return threading.get_ident() == self.thread


@contextmanager
def hushed() -> Iterator[None]:
    """Silence this thread's warnings. `warnings.catch_warnings` would upset other threads."""
    filters: Any = warnings.filters
    entry = ("ignore", _ThisThread(), Warning, None, 0)
    filters.insert(0, entry)
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        with suppress(ValueError):
            filters.remove(entry)


def sizes_of(x: Floats, x0: Floats) -> Floats:
    """Return a first guess at each variable's scale. It affects the cost of a verdict only."""
    sizes = np.minimum(np.abs(x0), 1.0)
    sizes[x0 == 0] = 1.0
    return np.maximum(sizes, np.abs(x), out=sizes)


def unit(v: Floats) -> Floats:
    """Return v scaled to length 1, without overflow."""
    v = v / np.abs(v).max()
    return v / math.sqrt(v @ v)


class Probe:
    """Evaluates a function around x, within its bounds, and remembers the lowest point seen.

    Where the function is undefined, or raises an error, its value counts as infinite.
    """

    def __init__(self, evaluator: Evaluator, x: Floats, f: float, x0: Floats) -> None:
        self.evaluator, self.x, self.f, self.x0 = evaluator, x, f, x0
        self.box = evaluator.function.box
        self.sizes = sizes_of(x, x0)
        self.has_gradient = evaluator.derivatives is not Derivatives.DIFFERENCES
        self.jitters: Floats | None = None
        self.is_random = False
        self.is_noisy = False
        self.noise = max(EPS * abs(f), _SMALLEST_NOISE)
        self.lowest, self.lowest_value = x, f
        self._confirmed = (x, f)

    @cached_property
    def random(self) -> np.random.Generator:
        return np.random.default_rng(0)

    @property
    def is_exact(self) -> bool:
        """Whether there is no rounding to go by, as when x and the value are both zero."""
        return self.noise <= _SMALLEST_NOISE

    def value(self, z: Floats) -> float:
        """Return the value at a point within the bounds, which the probe may keep."""
        try:
            if self.jitters is None:
                f = self.evaluator.value(z)
            else:
                points = self.inside(z + self.jitters)
                f = sum(map(self.evaluator.value, points)) / len(points)
        except Exception:
            return math.inf
        if f < self.lowest_value:
            self.lowest, self.lowest_value = z, f
        return f if f == f else math.inf

    def gradient(self, z: Floats) -> Floats:
        """Return the gradient at a point within the bounds, or NaN."""
        g = np.empty_like(z)
        try:
            self.evaluator.value_and_gradient(z, g)
        except Exception:
            g[:] = math.nan
        return g

    def inside(self, z: Floats) -> Floats:
        """Return the nearest point within the bounds."""
        return z if self.box is None else np.minimum(np.maximum(z, self.box.lower), self.box.upper)

    def pinned(self, variables: list[int], z: Floats) -> Box:
        """Return bounds that also hold these variables where they are in z."""
        endless = np.full(len(z), math.inf)
        lower, upper = map(np.copy, self.box or (-endless, endless))
        lower[variables] = upper[variables] = z[variables]
        return Box(lower, upper)

    def rise(self, step: Floats) -> float:
        """Return f(x + step) - f(x). Beyond a bound, f is extrapolated as a parabola."""
        z = self.x + step
        if self.box is None:
            return self.value(z) - self.f
        edge = self.inside(z)
        beyond = z - edge
        if not beyond.any():
            return self.value(z) - self.f
        deep = edge - 2 * beyond
        if (self.inside(deep) != deep).any():
            return math.inf
        rise = 3 * (self.value(edge) - self.value(edge - beyond)) + (self.value(deep) - self.f)
        return rise if rise == rise else math.inf

    def reach(self, step: Floats) -> float:
        """Return the most that `step` moves a variable, as a share of its size."""
        return float(np.abs(step / self.sizes).max())

    def calibrate(self) -> None:
        """Shrink the sizes that were only guessed, where the function shows them too large."""
        guessed = np.flatnonzero(self.sizes > 100 * np.abs(self.x))[:_MOST_CALIBRATED]
        if not len(guessed):
            return
        seen, grain = abs(self.f) + abs(self.value(self.x0)), self._grain()
        for i in guessed:
            own, step = abs(self.x[i]), np.zeros(len(self.x))
            step[i] = own / 100
            if own and max(1e-3 * abs(self.f), 1e6 * grain) < abs(self.rise(step)) < math.inf:
                self.sizes[i] = own  # However small it is, its leading digits matter.
                continue
            for _ in range(12):
                step[i] = 1e-4 * self.sizes[i]
                rise = max(abs(self.value(self.inside(self.x + v)) - self.f) for v in (step, -step))
                is_on_cliff = own == 0 and rise == math.inf
                if is_on_cliff or not (rise > 0.01 * seen > 0 and self.sizes[i] > own):
                    break
                self.sizes[i] = max(own, self.sizes[i] / 100)
            else:
                self.sizes[i] = own or self.sizes[i]

    def listen(self, span: float = 1.0) -> None:
        """Measure the noise in the values, along a line `span` times the usual length."""
        again = self.value(self.x)
        if again != self.f and math.isfinite(again):
            # The search may have had its value from another program, or at another time.
            self.f, self.is_random = again, self.value(self.x) != again
        if self.is_random:
            samples = [self.value(self.x) for _ in range(12)]
            self.f, measured = sum(samples) / len(samples), float(np.std(samples, ddof=1))
            self.noise, self.is_noisy = max(measured, EPS * abs(self.f), _SMALLEST_NOISE), True
        else:
            noise = measure_noise(self.value, self.x, self.f, span * self.sizes, self.box)
            self.is_noisy = False
            if noise.absolute > 1e-11 * abs(self.f):
                if self._is_fine_shape(noise.absolute):
                    noise = Noise()
                else:  # It may be no more than the rounding of terms that cancel here.
                    aside = self.value(self.inside(self.x + self.sizes * self.pattern() / 10))
                    self.is_noisy = not 1e11 * noise.absolute < abs(aside) < math.inf
            self.noise = max(noise.at(self.f), self._grain(), _SMALLEST_NOISE)
        self.lowest, self.lowest_value = self._confirmed = self.x, self.f

    def listen_further(self) -> bool:
        """Return whether a longer line shows noise, which then counts."""
        before = (self.noise, self.lowest, self.lowest_value)
        self.listen(span=30.0)
        if not self.is_noisy:
            self.noise, self.lowest, self.lowest_value = before
        return self.is_noisy

    def average(self, repeats: int) -> None:
        """From now on take each value as the mean of `repeats` calls, at or very near the point."""
        spread = 0.0 if self.is_random else 1e-5
        jitters = spread * self.sizes * self.random.standard_normal((repeats // 2, len(self.x)))
        least = self.noise / math.sqrt(
            repeats if self.jitters is None else repeats / len(self.jitters)
        )
        self.jitters = np.concatenate([jitters, -jitters])
        self.listen()
        self.noise, self.is_noisy = max(self.noise, least / 2), True

    def has_fallen(self) -> bool:
        """Whether a point has been seen that is lower than x by more than noise explains.

        Rounding errors may be far greater out there. A fall that they explain is forgotten.
        """
        fall = self.f - self.lowest_value
        if fall <= MATTERS * self.noise:
            return False
        if self.lowest is self._confirmed[0]:
            return True
        if self.is_random or fall == math.inf or self._is_beyond_rounding(fall):
            self._confirmed = (self.lowest, self.lowest_value)
            return True
        self.lowest, self.lowest_value = self._confirmed
        return self.lowest is not self.x

    def descend(self, start: Floats, value: float, step: Floats) -> None:
        """Look for the lowest point along `step` from `start`, where the value is `value`."""

        def at(t: float) -> float:
            z = self.inside(start + t * step)
            return self.value(z) if np.isfinite(z).all() else math.inf

        t, best = 1.0, at(1.0)
        if best < value - self.noise:
            for attempt in range(60):
                longer = t * (2.0 if attempt < 8 else 2.0 ** (attempt - 6))
                further = at(longer)
                if not further < best - (self.noise if self.is_noisy else 0.0):
                    break
                t, best = longer, further
            if t > 1:
                at(1.5 * t)
            return
        for _ in range(12):
            if best <= value + MATTERS * self.noise and best >= value - self.noise:
                return
            t /= 4
            best = at(t)
            if best < value - self.noise:
                at(2 * t)
                return

    def _is_fine_shape(self, scatter: float) -> bool:
        """Whether what looks like noise is absent right at x, or a little way off."""
        nudge = 1e-5 * self.x * self.pattern()
        if self.x.all() and self.rise(nudge) == 0 == self.rise(-nudge):
            return True
        z = self.inside(self.x + 1e-3 * self.sizes * self.pattern())
        if not math.isfinite(f := self.value(z)):
            return False
        return 30 * measure_noise(self.value, z, f, self.sizes, self.box).at(f) < scatter

    def pattern(self) -> Floats:
        """Return random numbers of either sign, between a half and one in size."""
        shares = self.random.random(len(self.x)) - 0.5
        return shares + np.copysign(0.5, shares)

    def _grain(self) -> float:
        """Return how much the value changes when the variables change in their last bits."""
        z, f, changes = self.x, self.f, [0.0]
        for _ in range(2):
            nudge = z * (2 * EPS * self.pattern())
            sides = [abs(self.value(self.inside(z + side * nudge)) - f) for side in (1, -1)]
            changes.append(min(sides))  # One side may lie over a cliff.
        return max(change for change in changes if change < math.inf)

    def _is_beyond_rounding(self, fall: float) -> bool:
        """Whether the lowest point is truly lower, or else one short of it, which replaces it."""
        if fall > 2 * self._scatter(self.lowest, fall):
            return True
        z = self.lowest + (self.x - self.lowest) / 100  # The scatter may be that of a steep wall.
        self.lowest, self.lowest_value = z, self.value(z)
        return self.f - self.lowest_value > fall / 2 > 100 * self._scatter(z, fall)

    def _scatter(self, z: Floats, fall: float) -> float:
        """Return how far the values at almost z differ from the lowest one, but for a cliff."""
        f, kept = self.lowest_value, (self.lowest, self.lowest_value)
        nudges = 3e-14 * self.random.standard_normal((4, len(z)))
        changes = [abs(self.value(self.inside(z + z * nudge)) - f) for nudge in (*nudges, *-nudges)]
        self.lowest, self.lowest_value = kept
        slight = [change for change in changes if change < 100 * fall]
        return max(slight) if len(slight) > 1 else fall
