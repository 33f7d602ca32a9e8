"""Whether a fit leaves anything in its residuals that a better one could explain."""

import math

import numpy as np

from talweg.fitting.candidates import predictors_of
from talweg.fitting.observations import Observations
from talweg.native.kernel import Floats

MAX_UNEXPLAINED = 0.5
"""The share of the variation that a fit may leave. Beside a weaker one, a better could hide."""
FEWEST_FOR_WHITENESS = 36
"""Degrees of freedom. With fewer, `is_white` passes residuals that are over a third signal."""
_LOOSEST_RTOL = 1e-3
"""The default tolerance of SciPy's `solve_ivp`, below which a simulator's values mean little."""


def is_exact(squares: float, data: Observations) -> bool:
    """Whether a sum of `squares` is as small as a simulator's error, beside the data's spread."""
    spread = data.weigh(data.y - data.y.mean())
    return squares <= _LOOSEST_RTOL**2 * float(np.sum(spread**2))


def is_white(residuals: Floats, data: Observations) -> bool:
    """Whether the residuals show no serial correlation, as they come or along any predictor.

    The correlation of m independent neighbours has a standard error of 1/√m. Two are allowed.
    """
    orders = [np.argsort(x) for x in predictors_of(data) if len(x) == len(residuals)]
    limit = 2 / math.sqrt(len(residuals)) * float(residuals @ residuals)
    return all(r[1:] @ r[:-1] <= limit for r in (residuals, *(residuals[at] for at in orders)))


def has_outlier(residuals: Floats) -> bool:
    """Whether one residual is larger than normal noise explains, which `is_white` cannot see.

    Of m normal numbers, one exceeds √(2 log 10m) standard deviations in about 2% of samples.
    """
    squares, m = residuals * residuals, len(residuals)
    return bool(squares.max() > 2 * math.log(10 * m) * (squares.sum() - squares.max()) / (m - 1))
