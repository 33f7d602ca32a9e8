"""The noise of a black box along a search, which may be absolute or shrink with the value."""

import math
from collections import deque

import numpy as np

from talweg.native.kernel import Floats
from talweg.native.vectors import EPS
from talweg.problem.blackbox.differences import Sign
from talweg.problem.blackbox.printed_digits import PrintedDigits, find_digits
from talweg.problem.blackbox.roughness import LENGTHS, ROUGHLY, Neighbourhood
from talweg.problem.blackbox.stencils import typical_sizes, with_entry
from talweg.problem.bounds import clip
from talweg.problem.evaluator import Evaluator

_POWERS = np.array([0.0, 0.5, 1.0])
"""Of the value, as which noise may grow: it is added, lies within a square, or is relative."""
_REMEMBERED = 16
"""Samples, which give the noise to about a fifth."""
_FALL = 10.0
"""The factor by which the value must change for the noise to be sampled again."""
_REPEATS = 8
"""Calls at the end of a search, whose mean is then known to a third of their scatter."""
_VISIBLE = 100.0
"""A change of which the noise spoils only a few percent."""
_LENGTHS_FOR = {Sign.SHORT_MOVE: LENGTHS[:1], Sign.SCATTER: LENGTHS, Sign.RAGGED: LENGTHS[::-1]}
"""After a short move, the differences go on to look at short lines themselves."""


def find_noise(
    evaluator: Evaluator, sign: Sign, x: Floats, f: float, x0: Floats
) -> "NoiseLevel | None":
    """Return the noise at x, where the value is f, if further calls confirm this `sign` of it."""
    level = NoiseLevel(evaluator, typical_sizes(x0))
    if sign is Sign.LEVEL:
        sizes = np.maximum(np.abs(x), level.typical)
        with evaluator.probing():
            level.digits = find_digits(level.values, x, f, sizes, evaluator.function.box)
        if level.digits is None:
            return None
        level.add(f, level.digits.noise(f))
        return level
    if sign is not Sign.SHORT_MOVE and 0 < abs((again := level.value(x)) - f) < math.inf:
        level.is_random, level.lowest = True, None
        level.add(f, *_contrasts(np.array([f, again, level.value(x)])))
        return level
    with evaluator.probing():
        roughness = level.around(x).roughness(_LENGTHS_FOR[sign])
    if roughness is None:
        return None
    level.length = roughness.length
    level.add(f, *roughness.errors)
    return level


class NoiseLevel:
    """Calls a noisy function, and keeps samples of its error at the values that it has met."""

    is_random = False
    digits: PrintedDigits | None = None
    lowest: tuple[Floats, float] | None = None
    """The lowest point so far with its value, unless that is random and so only lucky."""
    length = 0.0
    """Of the lines on which the noise shows, unless it is random."""
    margin = 1.0
    """The factor by which the noise is taken to exceed its samples."""
    has_ceased = False
    """Whether values that seemed random now repeat exactly, as when a drift has ended."""
    is_stale = False
    """Whether the noise was found only at values of another size, and is merely assumed here."""
    _count, _factor, _power, _least_level = 1, 0.0, 0.0, 0.0

    def __init__(self, evaluator: Evaluator, typical: Floats) -> None:
        self._evaluator, self.typical = evaluator, typical
        self._samples = deque[tuple[float, float]](maxlen=_REMEMBERED)

    def value(self, x: Floats) -> float:
        return self._call(x) if self._count == 1 else self.values(x[None]).item()

    def values(self, points: Floats) -> Floats:
        points = points.repeat(self._count, axis=0)
        self._evaluator.prefetch(points)
        values = np.array([self._call(point) for point in points])
        if self.digits is not None:
            self.digits.note(*values)
        return values.reshape(-1, self._count).mean(axis=1)

    def _call(self, x: Floats) -> float:
        f = self._evaluator.value(x)
        if not self.is_random and -math.inf < f < (self.lowest[1] if self.lowest else math.inf):
            self.lowest = x.copy(), f
        return f

    def around(self, x: Floats) -> Neighbourhood:
        sizes = np.maximum(np.abs(x), self.typical)
        return Neighbourhood(self.values, x, sizes, self._evaluator.function.box)

    def fit_sizes(self, x: Floats, f: float, x0: Floats) -> None:
        """Lower the typical size of each small variable to the least on which the value depends.

        A rate constant must be probed within its own size, but another variable may only have
        started small. For that one the probe grows, until its effect stands clear of the noise.
        """
        own, box = np.maximum(np.abs(x), np.abs(x0)), self._evaluator.function.box
        # The first probes assume that the value doubles over a typical size. Short ones are safe.
        probes = self.typical * math.sqrt(min(_VISIBLE * self.noise(f) / (abs(f) or 1e-300), 1.0))
        for i in np.flatnonzero((own > 0) & (own < probes)).tolist():
            size = own[i]
            while size < self.typical[i]:
                ahead, behind = (with_entry(x, i, x[i] + t * size) for t in (0.5, -0.5))
                z = ahead if (clip(ahead, box) == ahead).all() else clip(behind, box)
                if not abs(self.value(z) - f) < _VISIBLE * self.noise(f):
                    self.typical[i] = size
                size *= math.sqrt(_VISIBLE)

    def average(self, count: int) -> None:
        """Make each value from now on the mean of so many calls."""
        ratio, self._count = math.sqrt(self._count / count), count
        self._samples = deque([(f, ratio * error) for f, error in self._samples], _REMEMBERED)
        self._factor, self._least_level = ratio * self._factor, ratio * self._least_level

    def noise(self, f: float) -> float:
        """Return the standard deviation of the error in values of about f."""
        level = max(abs(f), self._least_level)
        return max(self.margin * self._factor * level**self._power, EPS * abs(f), 1e-300)

    def review(self, x: Floats, f: float, is_doubted: bool) -> float:
        """Sample the noise at x if its value f is new in size. Return a better estimate of f."""
        last, fall = self._samples[-1][0], _FALL if self.is_random else _FALL**2
        has_changed = not last / fall <= max(abs(f), self._least_level) <= last * fall
        if self.is_random and (has_changed or is_doubted):
            if math.isfinite(again := self.value(x)):
                self.add(f, abs(again - f) / math.sqrt(2))
                return (f + again) / 2
        elif has_changed:
            self._measure(x, f)
        return f

    def settle(self, x: Floats, f: float) -> float:
        """Measure the noise at the end of a search. Return a value that no luck has selected."""
        if not self.is_random:
            # Noise beyond the value itself may have come from a spike, so it is measured again.
            level = abs(f) if self.digits is None else max(abs(f), self._least_level)
            if not 1 / 2 < level / self._samples[-1][0] < 2:
                self._measure(x, f)
            return f
        values = self.values(np.tile(x, (_REPEATS, 1)))
        if not np.isfinite(values).all():
            return f
        self.has_ceased = bool((values == values[0]).all())
        self.add(mean := float(values.mean()), *_contrasts(values))
        return mean

    def add(self, f: float, *errors: float) -> None:
        """Add samples, and fit `factor * |f|**power` to all by maximum likelihood."""
        # A value that is lost in its noise is zero only by chance, and the noise stays as it is.
        level = max(abs(f), 2 * max(errors, default=0.0), self._least_level, 1e-300)
        self._least_level = level if level > abs(f) else 0.0
        self._samples.extend((level, error) for error in errors)
        levels, samples = np.array(self._samples).T
        scales = (levels / levels[-1]) ** _POWERS[:, None]
        with np.errstate(all="ignore"):
            factors = np.hypot.reduce(samples / scales, axis=1) / math.sqrt(len(samples))
            best = np.argmin(np.log(factors) + np.log(scales).mean(axis=1) + _POWERS / 100)
        self._power = _POWERS[best]
        self._factor = factors[best] / levels[-1] ** self._power

    def finds_coarser(self, x: Floats, f: float) -> bool:
        """Whether longer lines show far more noise at x, which then replaces what was known.

        An adaptive integrator has a little noise everywhere, and much more from jump to jump.
        """
        if self.is_random or self.digits is not None:
            return False
        longer = tuple(length for length in LENGTHS if length > self.length)
        with self._evaluator.probing():
            roughness = self.around(x).roughness(longer, ROUGHLY * self.noise(f))
        if roughness is not None:
            self.length, self.is_stale, self.margin = roughness.length, False, 1.0
            self._replace(f, *roughness.errors)
        return roughness is not None

    def is_jitter(self, x: Floats, f: float) -> bool:
        """Whether the noise at x comes from jumps between smooth pieces that are not level."""
        if self.is_random or self.is_stale or self.digits is not None:
            return False
        return 0 < ROUGHLY * self.around(x).scatter(LENGTHS[-1]) < self.noise(f)

    def is_continuous(self, x: Floats, f: float) -> bool:
        """Whether the noise at x is only shape, on a scale far below the variables' sizes."""
        with self._evaluator.probing():
            return self.around(x).is_continuous(self.length, self.noise(f))

    def _replace(self, f: float, *errors: float) -> None:
        """Forget all samples but these."""
        self._samples.clear()
        self._least_level = 0.0
        self.add(f, *errors)

    def _measure(self, x: Floats, f: float) -> None:
        """Replace the samples of a deterministic noise, which a line may overstate or miss."""
        last = self._samples[-1][0]
        around, found, earlier = self.around(x), None, self.noise(last) / self.margin
        if self.digits is not None:  # The shortest line that crosses levels shows any jitter too.
            found = next(filter(None, map(around.scatter, LENGTHS[::-1])), None)
            earlier = self.digits.noise(f)
            found = max(found or 0.0, earlier)
        elif self.length < LENGTHS[0]:  # The slope has lessened, so the steps may have widened.
            lengths = (length for length in LENGTHS[::-1] if length >= self.length)
            found = next(filter(None, map(around.scatter, lengths)), None)
        elif roughness := around.roughness(LENGTHS):
            found, self.length = max(roughness.errors), roughness.length
        is_plausible = found is not None and found < ROUGHLY * earlier * max(abs(f) / last, 1.0)
        self.is_stale = not (found and is_plausible) and (self.is_stale or _FALL * abs(f) < last)
        self._replace(f, found if found and is_plausible else earlier)


def _contrasts(values: Floats) -> list[float]:
    """Return independent samples of the error, one fewer than the values (Helmert's contrasts)."""
    values = values[np.isfinite(values)]
    k = np.arange(1, len(values))
    means = np.cumsum(values - values[0])[:-1] / k
    return (np.abs(values[1:] - values[0] - means) * np.sqrt(k / (k + 1))).tolist()
