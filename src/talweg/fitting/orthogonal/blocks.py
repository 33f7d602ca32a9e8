"""Kernels for the common case: all the points of a block take the same steps, without safeguards.

They are several times quicker than the search in `nearest`, whose terms and arrays they share, and
which gets the points that they leave. A block starts at the point `first`. The length of `axes` is
the number of predictors: as a part of the type, it lets the compiler unroll their loops.
"""

import math

import numpy as np

from talweg.fitting.orthogonal.nearest import EPS, ROUNDING, SAME
from talweg.native.kernel import Floats, kernel

Axes = tuple[int, ...]


@kernel
def step(axes: Axes, trials: Floats, found: Floats, data: Floats, first: int, out: Floats) -> int:
    """Write the `trials` to `out`, and move them to the nearest points of their tangents.

    Returns how many were not stationary. The last row of `out` is NaN for those.
    """
    k, unsettled = len(axes), 0
    for b in range(trials.shape[1]):
        i = np.uint64(first + b)  # An unsigned index needs no test for wrapping around.
        y, weight = data[2 * k, i], data[2 * k + 1, i]
        e, uu, gu, gg = weight * (found[0, b] - y), 0.0, 0.0, 0.0
        for j in range(k):
            sigma = data[k + j, i]
            g = weight * sigma * found[1 + j, b]
            u = (trials[j, b] - data[j, i]) / sigma if sigma > 0 else 0.0
            uu, gu, gg = uu + u * u, gu + g * u, gg + g * g
        cosine = 1 / math.sqrt(1 + gg)
        misfit = (e - gu) * cosine * cosine
        for j in range(k):
            out[j, i] = trials[j, b]
            trials[j, b] = data[j, i] - data[k + j, i] ** 2 * weight * found[1 + j, b] * misfit
        decrement = (misfit - e) ** 2
        for j in range(k):
            sigma = data[k + j, i]
            decrement += ((trials[j, b] - out[j, i]) / sigma) ** 2 if sigma > 0 else 0.0
        is_stationary = decrement <= EPS * (e * e + uu) + (ROUNDING * weight * y) ** 2 < math.inf
        out[k, i], out[k + 1, i] = (e - gu) * cosine, cosine if is_stationary else math.nan
        unsettled += not is_stationary
    return unsettled


@kernel
def place(trials: Floats, data: Floats, first: int, out: Floats, axis: int, radius: float) -> None:
    """Put probes in `trials`, shifted along one axis by `radius` times each point's distance."""
    k, last = len(trials), first + trials.shape[1]
    for j in range(k):
        t, x, sigma, r = trials[j], data[j, first:last], data[k + j, first:last], out[k, first:last]
        reach = radius if j == axis else 0.0
        for b in range(len(t)):
            t[b] = x[b] + reach * sigma[b] * r[b]


@kernel
def flag(
    values: Floats, data: Floats, first: int, out: Floats, radius: float, is_open: np.ndarray
) -> None:
    """Mark the points whose probe is nearer than their nearest point, or across the curve."""
    k, last = len(out) - 2, first + len(values)
    y, weights, r = data[2 * k, first:last], data[2 * k + 1, first:last], out[k, first:last]
    marks, room = is_open[first:last], 1 - SAME - radius * radius
    for b in range(len(values)):
        e = weights[b] * (values[b] - y[b])
        marks[b] |= (e * r[b] < 0) | (e * e < room * r[b] * r[b])
