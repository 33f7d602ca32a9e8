"""A linear-logarithmic scale on which both a narrow valley and a flat plateau show."""

import math
from dataclasses import dataclass

import numpy as np

from talweg.native.kernel import Floats

BANDS = 18
"""Contours lie at equal steps of height, with this many bands between them."""

_NEARLY_LINEAR = 2.0


@dataclass(frozen=True)
class HeightScale:
    """The height of a value is `log1p((value - low) / knee) / span`, from 0 to 1.

    It is linear below the knee and logarithmic above. A valley covers little of a picture and gets
    a low knee, hence contours of its own. A plateau covers much, and stays as flat as it is.
    """

    low: float
    knee: float
    span: float

    @classmethod
    def of(cls, values: Floats, median_height: float = 0.7) -> "HeightScale":
        """Return the scale that puts the median of `values` at this height, or above it."""
        finite = values[np.abs(values) < 1e300]
        if not len(finite):
            return cls(0.0, 1.0, 1.0)
        least, bottom, median, top, most = np.quantile(finite, [0, 0.005, 0.5, 0.995, 1]).tolist()
        if top > bottom:  # A pole must not take the whole scale.
            least, most = max(least, bottom - 3 * (top - bottom)), min(most, 2 * top - bottom)
        extent = most - least or abs(most) or 1.0
        spans = np.geomspace(0.01, 40, 200)
        heights = np.log1p((median - least) / extent * np.expm1(spans)) / spans
        span = float(spans[min(np.searchsorted(heights, median_height), 199) * (median > least)])
        return cls(least, extent / math.expm1(span), span)

    def height(self, values: Floats) -> Floats:
        """Return the heights of `values`, which pass 0 and 1 where those pass the scale."""
        with np.errstate(all="ignore"):
            rise = (values - self.low) / self.knee
            return np.sign(rise) * np.log1p(np.minimum(np.abs(rise), 1e300)) / self.span

    def ticks(self, count: int = 6) -> tuple[list[float], list[str]]:
        """Return the heights and the labels of about so many round values."""
        rise = self.knee * math.expm1(self.span)
        if self.span < _NEARLY_LINEAR:
            values = round_numbers(self.low, self.low + rise, count)
        elif -self.knee / 4 < self.low < rise / 30:
            values = round_numbers(self.low + self.knee / 2, self.low + rise, count, is_log=True)
        else:
            rises = self.knee * np.expm1(np.linspace(0.04, 0.96, count) * self.span)
            leeways = 0.08 * self.span * (rises + self.knee)
            values = list(map(_roundest, (self.low + rises).tolist(), leeways.tolist()))
        heights, labels = [-1.0], []
        for value, height in zip(values, self.height(np.array(values)).tolist()):
            if max(-1e-9, heights[-1] + 0.4 / count) <= height <= 1:
                heights.append(height)
                labels.append(f"{value + 0.0:.12g}" if abs(value) < 1e6 else _large(value))
        return heights[1:], labels


def round_numbers(low: float, high: float, count: int, is_log: bool = False) -> list[float]:
    """Return about `count` round numbers between two limits, spaced for a linear or log axis.

    >>> round_numbers(-0.3, 1.1, 4), round_numbers(0.5, 2000, 4, is_log=True)
    ([0.0, 0.5, 1.0], [1.0, 10.0, 100.0, 1000.0])
    """
    if not 0 < high - low < math.inf:
        return []
    if is_log:
        decades = math.log10(high) - math.log10(low)
        digits = (1,) if decades > 0.6 * count else (1, 3) if decades > 0.4 * count else (1, 2, 5)
        first, last = math.floor(math.log10(low)), math.floor(math.log10(high))
        powers = range(first, last + 1, max(1, round(decades / count)))
        numbers = [float(f"{digit}e{power}") for power in powers for digit in digits]
        return [number for number in numbers if low <= number <= high]
    decade = 10.0 ** math.floor(math.log10((high - low) / count))
    gap = next(d * decade for d in (1, 2, 5, 10) if (high - low) / (d * decade) <= count + 1)
    return [i * gap for i in range(math.ceil(low / gap), math.floor(high / gap) + 1)]


def _roundest(value: float, leeway: float) -> float:
    """Return a number of few digits within `leeway` of `value`, and of its size."""
    leeway = min(leeway, 0.6 * abs(value)) or leeway
    near = round_numbers(value - leeway, value + leeway, 1) or round_numbers(
        value - leeway, value + leeway, 3
    )
    return min(near, key=lambda number: abs(number - value), default=value)


def _large(value: float) -> str:
    return np.format_float_scientific(value, precision=11, trim="-").replace(".e", "e")
