"""Kernels for the common case: all the points of a block take the same steps, without safeguards.

They are several times quicker than the search in `nearest`, whose terms and arrays they share, and
which gets the points that they leave. A block starts at the point `first`. Each loop reads few
rows, so that the compiler turns it into vector instructions.
"""

import math

import numpy as np

from talweg.fitting.orthogonal.nearest import EPS, ROUNDING, SAME
from talweg.native.kernel import Floats, helper, kernel

SCRATCH_ROWS = 4


@kernel
def step(trials: Floats, found: Floats, data: Floats, first: int, out: Floats, work: Floats) -> int:
    """Write the `trials` to `out`, and move them to the nearest points of their tangents.

    Returns how many were not stationary. The last row of `out` is NaN for those. `found` and `work`
    are overwritten.
    """
    k, width = trials.shape
    block = slice(first, first + width)
    y, weight = data[2 * k, block], data[2 * k + 1, block]
    e, uu, gu, gg, decrement = found[0], work[0], work[1], work[2], work[3]
    for b in range(width):
        e[b] = weight[b] * (e[b] - y[b])
        uu[b] = gu[b] = gg[b] = 0.0
    for j in range(k):
        t, x, sigma, g = trials[j], data[j, block], data[k + j, block], found[1 + j]
        for b in range(width):
            g[b] *= weight[b] * sigma[b]
            u = _ratio(t[b] - x[b], sigma[b])
            uu[b], gu[b], gg[b] = uu[b] + u * u, gu[b] + g[b] * u, gg[b] + g[b] * g[b]
    distance, cosine, misfit = out[k, block], out[k + 1, block], gu
    for b in range(width):
        cosine[b] = 1 / math.sqrt(1 + gg[b])
        distance[b] = (e[b] - gu[b]) * cosine[b]
        misfit[b] = distance[b] * cosine[b]
        decrement[b] = (misfit[b] - e[b]) ** 2
    for j in range(k):
        t, x, sigma, g = trials[j], data[j, block], data[k + j, block], found[1 + j]
        tried = out[j, block]
        for b in range(width):
            tried[b], t[b] = t[b], x[b] - sigma[b] * g[b] * misfit[b]
            decrement[b] += _ratio(t[b] - tried[b], sigma[b]) ** 2
    unsettled = 0
    for b in range(width):
        allowed = EPS * (e[b] * e[b] + uu[b]) + (ROUNDING * weight[b] * y[b]) ** 2
        is_stationary = (decrement[b] <= allowed) & (allowed < math.inf)
        cosine[b] = cosine[b] if is_stationary else math.nan
        unsettled += not is_stationary
    return unsettled


@helper
def _ratio(shift: float, sigma: float) -> float:
    ratio = shift / sigma
    return ratio if sigma > 0 else 0.0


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
