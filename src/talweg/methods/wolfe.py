"""A line search for the strong Wolfe conditions that backs away from NaN and infinity."""

import math

from talweg.methods.search import Search, Stop
from talweg.native.kernel import Floats, helper
from talweg.native.vectors import EPS, add_scaled, dot
from talweg.problem.objective import try_point, value_and_gradient

MAX_TRIALS = 60


@helper
def wolfe_search(
    search: Search, d: Floats, t: float, c1: float, c2: float, x: Floats, g: Floats
) -> tuple[Stop, float]:
    """Look along d from `search.x`, first at step t, for a point to move to.

    Puts the point in x and its gradient in g, and returns NOT_YET with its value.
    """
    f0, slope0 = search.progress.value, dot(search.g, d)
    low, f_low, slope_low = 0.0, f0, slope0
    high, f_high = math.inf, math.inf
    for _ in range(MAX_TRIALS):
        add_scaled(search.x, t, d, x)
        f, has_gradient = try_point(search.objective, x, g)
        slope = math.nan
        if f <= f0 + c1 * t * slope0 and f < f_low:
            if not has_gradient:
                value_and_gradient(search.objective, x, g)
            slope = dot(g, d)
        if abs(slope) <= -c2 * slope0 or f == -math.inf:
            return Stop.NOT_YET, f
        if not math.isfinite(slope):
            high, f_high = t, f
        else:
            if slope * (high - low) > 0:
                high, f_high = low, f_low
            low, f_low, slope_low = t, f, slope
        if high == math.inf:
            t *= 4
        elif abs((high - low) * slope0) <= EPS * abs(f0):
            break
        else:
            width = high - low
            share = -slope_low * width / (2 * (f_high - f_low - slope_low * width))
            t = low + width * (min(share, 0.9) if share > 0.1 else 0.1)
    if high == math.inf:
        return Stop.UNBOUNDED, f0
    if low == 0:
        return Stop.STALLED, f0
    add_scaled(search.x, low, d, x)
    return Stop.NOT_YET, value_and_gradient(search.objective, x, g)
