"""A line search for the Wolfe conditions that backs away from NaN and infinity.

It brackets and interpolates as in Nocedal and Wright, "Numerical Optimization", section 3.5.
Once rounding hides the change in value it goes by slopes alone, as Hager and Zhang's approximate
Wolfe conditions do. With bounds it follows the path that projection bends along them.
"""

import math
from typing import NamedTuple

from talweg.methods.search import Search, Stop
from talweg.native.kernel import Floats, helper
from talweg.native.vectors import EPS, dot, largest
from talweg.problem.objective import (
    Objective,
    bounds,
    is_bounded,
    try_point,
    value,
    value_and_gradient,
)

MAX_TRIALS = 100
LOOSE = 0.5
"""From this c2 on, a step that overshoots is accepted, which lets a search cross a kink."""
FAR = 1e150
"""A function that still falls steeply this far out has no minimum."""


class Trial(NamedTuple):
    t: float
    f: float
    slope: float  # or NaN, if it is not known


@helper
def wolfe_search(
    search: Search, d: Floats, slope0: float, c1: float, c2: float, x: Floats, g: Floats
) -> tuple[Stop, float, float]:
    """Look for a point to move to along d, which leaves `search.x` with this slope.

    Tries the whole of d first. Puts the point in x and its gradient in g, and returns NOT_YET
    with its value and its step. If no point meets the condition on the slope, one that lowers the
    value enough will do.
    """
    objective, x0, f0 = search.objective, search.x, search.progress.value
    if not -math.inf < slope0 < 0:
        return Stop.STALLED, f0, 0.0
    noise, corner = noise_in(objective, f0), first_corner(objective, x0, d)
    # Slopes from differences know no more than the values that they came from.
    blur = 0.0 if objective.differenced else 256 * noise
    failure = Stop.ROUNDING if -slope0 <= 256 * noise else Stop.STALLED
    behind = low = Trial(0.0, f0, slope0)
    high = Trial(math.inf, math.inf, math.nan)
    t, leap, width, earlier_width, settling = 1.0, 8.0, math.inf, math.inf, False

    for trial in range(MAX_TRIALS):
        if not place(objective, x0, t, d, x) and t < corner:
            return (Stop.ROUNDING if trial == 0 else failure), f0, 0.0
        f, has_gradient = try_point(objective, x, g)
        promise = t * slope0 if t <= corner else min(change_towards(x0, search.g, x), 0.0)
        falls = f <= f0 + c1 * promise and f < low.f
        level = f <= min(low.f, f0) + blur and (-promise <= blur or low.f < f0)
        reaches_bound = t == corner and f <= f0 + noise
        acceptable = f > -math.inf and (falls or level or reaches_bound or settling)
        if acceptable and not has_gradient:
            if objective.differenced and trial < 3 and low.t == 0 and t < corner:
                t, f = improve_by_values(search, d, slope0, t, f, min(high.t, corner), x)
            value_and_gradient(objective, x, g)
        slope = slope_along(objective, x, g, d) if acceptable or has_gradient else math.nan

        if acceptable and math.isfinite(slope):
            steepest_rise = math.inf if falls and c2 >= LOOSE else -c2 * slope0
            if c2 * slope0 <= slope <= steepest_rise or settling or (t == corner and slope < 0):
                return Stop.NOT_YET, f, t
        if acceptable and -math.inf < slope < 0:
            behind, low = low, Trial(t, f, slope)
        else:
            high = Trial(t, f, slope)

        sluggish = high.t - low.t > earlier_width / 2
        width, earlier_width = high.t - low.t, width
        gained = low.f < f0 - noise or low.t >= corner
        if high.t == math.inf:
            if f < -FAR * max(abs(f0), 1.0) or t * largest(d) > FAR * max(largest(x0), 1.0):
                return Stop.UNBOUNDED, f0, 0.0
            t = extrapolate(behind, low, leap)
        elif low.t == 0:
            slopes_may_help = math.isfinite(high.slope + high.f)
            if -t * slope0 <= noise and t <= corner and not slopes_may_help:
                break
            t = t * backing_share(interpolate(low, high, blur), 0.1 if trial == 0 else 1 / leap)
            if high.t > corner and trial > 0 and (t < corner or trial >= 3):
                t = corner
        elif width > closeness(c2, high.f, gained) * low.t and trial < MAX_TRIALS - 2:
            t = narrow(low, high, interpolate(low, high, blur), sluggish, c2)
        elif high.f == -math.inf:
            return Stop.UNBOUNDED, f0, 0.0
        elif settling or not (gained or high.slope > 0):
            break
        else:
            t, settling = low.t, True
        # Each miss in a row makes it likelier that d is too long or too short by orders.
        leap = min(leap * (2 if trial < 3 else leap), 1e12)
    return failure, f0, 0.0


@helper
def extrapolate(behind: Trial, low: Trial, leap: float) -> float:
    """Return the step at which the slope would vanish, but at most `leap` times that of `low`."""
    flattening = low.slope - behind.slope
    t = low.t - low.slope * (low.t - behind.t) / flattening if flattening > 0 else math.inf
    return min(max(t, 1.1 * low.t), leap * low.t)


@helper
def backing_share(share: float, least: float) -> float:
    return min(share, 0.9) if share > least else least  # NaN gives the least.


@helper
def narrow(low: Trial, high: Trial, share: float, sluggish: bool, c2: float) -> float:
    """Return the next step in a bracket: at this `share` of it, unless that has been no use."""
    if high.t > 64 * low.t and (sluggish or not share > 0.1):
        return math.sqrt(low.t) * math.sqrt(high.t)
    if sluggish or not 0 < share < 1:
        share = 0.5
    margin = 0.1 if c2 >= LOOSE or not high.slope > 0 else 1e-4
    return low.t + (high.t - low.t) * min(max(share, margin), 1 - margin)


@helper
def closeness(c2: float, f_high: float, gained: bool) -> float:
    """Return the width, relative to the step, at which a bracket is not worth narrowing."""
    if not math.isfinite(f_high):
        return 0.25  # The very edge of the domain is a bad place to go on from.
    return max((1e-3 if gained else 0.25) * c2, 4 * EPS)


@helper
def interpolate(low: Trial, high: Trial, blur: float) -> float:
    """Return at what share of the way from `low` to `high` a curve through them is lowest."""
    width, rise = high.t - low.t, high.f - low.f
    slope0, slope1 = width * low.slope, width * high.slope
    if slope1 > 0 and abs(rise) <= blur:
        return slope0 / (slope0 - slope1)
    parabola = -slope0 / (2 * (rise - slope0))
    # In units of the first slope, so that no square overflows.
    end, bend = slope1 / -slope0, (slope0 + slope1 - 3 * rise) / -slope0
    root = math.sqrt(bend * bend + end)
    cubic = 1 - (end + root - bend) / (end + 1 + 2 * root)
    if not 0 < cubic < 1:
        return parabola
    # Moré and Thuente's choice: on a steep wall the cubic stays too close to the far end.
    return (cubic + parabola) / 2 if rise > 0 and cubic > parabola else cubic


@helper
def improve_by_values(
    search: Search, d: Floats, slope0: float, t: float, f: float, limit: float, x: Floats
) -> tuple[float, float]:
    """Return a step below `limit` and its value, no worse than t and f, and put its point in x.

    Where a gradient costs n values, a few more are well spent on the choice of its place.
    """
    objective, f0 = search.objective, search.progress.value
    if f0 - f <= 16 * noise_in(objective, f0):
        return t, f
    for _ in range(4):
        excess = f - f0 - t * slope0
        factor = min(-t * slope0 / (2 * excess), 4.0) if excess > 0 else 4.0
        if 0.75 < factor < 1.4 or factor * t >= limit:
            break
        place(objective, search.x, factor * t, d, x)
        tried = value(objective, x)
        if not -math.inf < tried < f:
            place(objective, search.x, t, d, x)
            break
        t, f = factor * t, tried
        if factor < 4:
            break
    return t, f


@helper
def sharpen_gradient(search: Search, scratch: Floats) -> bool:
    """Have finite differences try harder at `search.x`, and return whether anything changed.

    They take a second request at one point as a sign that their first answer was too crude.
    """
    objective, changed = search.objective, False
    if objective.differenced:
        value_and_gradient(objective, search.x, scratch)
        if math.isfinite(largest(scratch)):
            for i in range(len(scratch)):
                changed |= search.g[i] != scratch[i]
                search.g[i] = scratch[i]
    return changed


@helper
def noise_in(objective: Objective, f: float) -> float:
    """Return the size of the error in values near f."""
    return max(2 * EPS * abs(f), objective.noise)


@helper
def place(objective: Objective, x0: Floats, t: float, d: Floats, x: Floats) -> bool:
    """Set x to the point at step t along the path, and return whether it differs from x0."""
    moved = False
    if not is_bounded(objective):
        for i in range(len(x)):
            x[i] = x0[i] + t * d[i]
            moved |= x[i] != x0[i]
        return moved
    lower, upper = bounds(objective, len(x))
    for i in range(len(x)):
        edge = upper[i] if d[i] > 0 else lower[i]
        # The division is that of `first_corner`, so that a step to a corner ends right on it.
        arrived = d[i] != 0 and t >= (edge - x0[i]) / d[i]
        x[i] = edge if arrived else min(max(x0[i] + t * d[i], lower[i]), upper[i])
        moved |= x[i] != x0[i]
    return moved


@helper
def first_corner(objective: Objective, x0: Floats, d: Floats) -> float:
    """Return the step at which the path first meets a bound that it did not start on."""
    corner = math.inf
    if is_bounded(objective):
        lower, upper = bounds(objective, len(x0))
        for i in range(len(x0)):
            step = ((upper[i] if d[i] > 0 else lower[i]) - x0[i]) / d[i]
            if 0 < step < corner:
                corner = step
    return corner


@helper
def slope_along(objective: Objective, x: Floats, g: Floats, d: Floats) -> float:
    """Return the slope of the path where it leaves x, at which the gradient is g."""
    if not is_bounded(objective):
        return dot(g, d)
    lower, upper = bounds(objective, len(x))
    slope = 0.0
    for i in range(len(x)):
        if (d[i] > 0 and x[i] < upper[i]) or (d[i] < 0 and x[i] > lower[i]):
            slope += g[i] * d[i]
        elif math.isnan(g[i]) or (math.isinf(g[i]) and g[i] * d[i] > 0):
            return math.nan  # A wall stands at this bound, as that of x log x does at zero.
    return slope


@helper
def change_towards(x0: Floats, g: Floats, x: Floats) -> float:
    """Return the change in value from x0 to x that the gradient g predicts."""
    change = 0.0
    for i in range(len(x)):
        if x[i] != x0[i]:
            change += g[i] * (x[i] - x0[i])
    return change
