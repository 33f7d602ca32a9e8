"""A scale of height on which both a narrow valley and a flat plateau show."""

import math
from dataclasses import dataclass

import numpy as np

from talweg.native.kernel import Floats

BANDS = 18
"""Contours lie at equal steps of height, with this many bands between them."""


@dataclass(frozen=True)
class Relief:
    """The height of a value is `log1p((value - low) / knee) / span`, from 0 to 1.

    It is linear below the knee and logarithmic above. A valley covers little of a picture and gets
    a low knee, hence contours of its own. A plateau covers much, and stays as flat as it is.
    """

    low: float
    knee: float
    span: float

    @classmethod
    def of(cls, values: Floats, median_height: float = 0.7) -> "Relief":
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
        """Return the heights and the labels of a few round values."""
        found = {}
        for height in np.linspace(0.04, 0.96, count):
            rise = self.knee * math.expm1(height * self.span)
            leeway = 0.08 * self.span * (rise + self.knee)
            if not 0 < leeway < math.inf:
                continue
            value = _roundest(self.low + rise, leeway)
            if 0 <= (at := float(self.height(np.array(value)))) <= 1:
                found[at] = f"{value + 0.0:.12g}" if abs(value) < 1e6 else _large(value)
        heights = [at for at in found if not any(0 < at - other < 0.5 / count for other in found)]
        return heights, [found[at] for at in heights]


def _roundest(value: float, leeway: float) -> float:
    """Return a number of few digits within `leeway` of `value`, and of its size."""
    leeway = min(leeway, 0.6 * abs(value)) or leeway
    exponent = math.ceil(math.log10(leeway)) + 1
    units = (digit * 10.0**power for power in range(exponent, exponent - 4, -1) for digit in (5, 1))
    rounded = (round(value / unit) * unit for unit in units)
    return next((near for near in rounded if abs(near - value) <= leeway), value)


def _large(value: float) -> str:
    return np.format_float_scientific(value, precision=11, trim="-").replace(".e", "e")
