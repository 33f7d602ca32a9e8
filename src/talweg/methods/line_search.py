"""A line search for the Wolfe conditions that backtracks from NaN and infinity.

With φ(t) = f(x + t d), it looks for a step t that satisfies

    φ(t) ≤ φ(0) + c1 t φ'(0)    sufficient decrease (Armijo)
    φ'(t) ≥ c2 φ'(0)            curvature condition
    φ'(t) ≤ -c2 φ'(0)           strong Wolfe condition, only if c2 < WEAK_WOLFE

It brackets and zooms as in Nocedal and Wright, "Numerical Optimization", section 3.5. Once rounding
hides the change in value it uses φ' alone, as Hager and Zhang's approximate Wolfe conditions do.
With bounds it searches along the projected path P(x + t d), which has a breakpoint wherever a
variable reaches a bound. No step is longer than a `max_step` that the run may have.
"""

import math
from typing import NamedTuple

from talweg.methods.search import FAR, Search, Stop
from talweg.native.kernel import Floats, helper
from talweg.native.pointers import floats_at
from talweg.native.vectors import EPS, dot, largest, norm
from talweg.problem.objective import (
    Objective,
    bounds,
    is_bounded,
    try_point,
    value,
    value_and_gradient,
)

MAX_TRIALS = 100
"""A safeguard, after which the search fails. Bisection exhausts a float's precision in 53."""
REFINEMENTS = 4
"""The most values that are spent on improving, by interpolation, a step that is acceptable."""
_SLACK = 0.4
"""Over √n, the relative error in a step that costs as much progress as one more value would."""
_EXPANSION = 3.0
"""How many times as far as a step that has succeeded a black box is trusted."""
_WARY_TRIALS = 3
"""After so many expansions the function is likely to be unbounded, and they grow faster."""
WEAK_WOLFE = 0.5
"""From this c2 on, the weak Wolfe conditions suffice, which lets a step cross a kink."""


class Trial(NamedTuple):
    t: float
    f: float
    slope: float  # or NaN, if it is not known


@helper
def wolfe_search(
    search: Search, d: Floats, slope0: float, c1: float, c2: float, x: Floats, g: Floats
) -> tuple[Stop, float, float]:
    """Search from `search.x` along d, where φ'(0) is `slope0`, trying t = 1 first.

    Puts the accepted point in x and its gradient in g, and returns NOT_YET, its value and t. If no
    step meets the curvature condition, sufficient decrease is enough. The bracket is [low, high].
    """
    objective, x0, f0 = search.objective, search.x, search.progress.value
    if not -math.inf < slope0 < 0:
        return Stop.STALLED, f0, 0.0
    noise, t_break = value_noise(objective, f0), first_breakpoint(objective, x0, d)
    # The tolerance of the approximate Wolfe conditions. They do not apply to finite differences,
    # which are no more accurate than the values.
    tolerance = 0.0 if objective.differenced else 256 * noise
    failure = Stop.ROUNDING if -slope0 <= 256 * noise else Stop.STALLED
    previous = low = Trial(0.0, f0, slope0)
    is_last_trial = False  # Whether the bracket has collapsed, so that `low` is accepted as it is.
    high = Trial(math.inf, math.inf, math.nan)
    trusted = trusted_step(objective, x0, d)
    t_max = search.progress.max_step / norm(d) if search.progress.max_step else math.inf
    t, growth, width, earlier_width = min(1.0, trusted, t_max), 8.0, math.inf, math.inf

    for trial in range(MAX_TRIALS):
        if not projected_step(objective, x0, t, d, x) and t < t_break:
            return (Stop.ROUNDING if trial == 0 else failure), f0, 0.0
        f, has_gradient = try_point(objective, x, g)
        predicted = t * slope0 if t <= t_break else min(linear_change(x0, search.g, x), 0.0)
        meets_armijo = f <= f0 + c1 * predicted and f < low.f
        may_use_slopes = -predicted <= tolerance or low.f < f0
        is_level = f <= min(low.f, f0) + tolerance and may_use_slopes  # Approximate Wolfe.
        reaches_bound = t == t_break and f <= f0 + noise
        acceptable = f > -math.inf and (meets_armijo or is_level or reaches_bound or is_last_trial)
        if acceptable and not has_gradient:
            if objective.differenced and trial < 3 and low.t == 0 and t < t_break:
                t, f = refine_by_values(search, d, slope0, t, f, min(high.t, t_break, t_max), x)
            value_and_gradient(objective, x, g)
        knows_gradient = acceptable or has_gradient
        slope = directional_derivative(objective, x, g, d) if knows_gradient else math.nan
        if high.t == math.inf and low.t > 0 and passes_minimum(low, Trial(t, f, slope), tolerance):
            acceptable = False

        if acceptable and math.isfinite(slope):
            max_slope = math.inf if meets_armijo and c2 >= WEAK_WOLFE else -c2 * slope0
            is_limited = (t == t_break or t >= t_max) and slope < 0
            if c2 * slope0 <= slope <= max_slope or is_last_trial or is_limited:
                return Stop.NOT_YET, f, t
        if acceptable and -math.inf < slope < 0:
            previous, low = low, Trial(t, f, slope)
        else:
            high = Trial(t, f, slope)

        is_slow = high.t - low.t > earlier_width / 2
        width, earlier_width = high.t - low.t, width
        has_decreased = low.f < f0 - noise or low.t >= t_break
        if high.t == math.inf:
            if f < -FAR * max(abs(f0), 1.0) or t * largest(d) > FAR * max(largest(x0), 1.0):
                return Stop.UNBOUNDED, f0, 0.0
            is_wary = trusted < math.inf and trial < _WARY_TRIALS
            most = min(max(trusted / low.t, _EXPANSION), growth) if is_wary else growth
            t = min(extrapolate(previous, low, most), t_max)
        elif low.t == 0:
            slopes_may_help = math.isfinite(high.slope + high.f)
            if -t * slope0 <= noise and t <= t_break and not slopes_may_help:
                break
            least = 0.1 if trial == 0 else 1 / growth
            t *= backtracking_factor(interpolate(low, high, tolerance), least)
            if high.t > t_break and trial > 0 and (t < t_break or trial >= 3):
                t = t_break
        elif width > least_width(c2, high.f, has_decreased) * low.t and trial < MAX_TRIALS - 2:
            t = zoom(low, high, interpolate(low, high, tolerance), is_slow, c2)
        elif high.f == -math.inf:
            return Stop.UNBOUNDED, f0, 0.0
        elif is_last_trial or not (has_decreased or high.slope > 0):
            break
        else:
            t, is_last_trial = low.t, True
        # Each failed trial makes it likelier that the length of d is wrong by orders of magnitude.
        growth = min(growth * (2 if trial < 3 else growth), 1e12)
    return failure, f0, 0.0


@helper
def trusted_step(objective: Objective, x: Floats, d: Floats) -> float:
    """Return the t at which a variable of a black box has moved by the largest size it has had.

    Much further from where it has been, a simulator may never return. Only iterates widen
    `objective.trusted`, and trials do not, so that a search that was cut off is repeated exactly.
    """
    if objective.traced or not objective.trusted:
        return math.inf
    trusted, reach = floats_at(objective.trusted, len(x)), 0.0
    for i in range(len(x)):
        trusted[i] = max(trusted[i], abs(x[i]))
        reach = max(reach, abs(d[i]) / trusted[i])
    return 1 / reach


@helper
def passes_minimum(low: Trial, trial: Trial, tolerance: float) -> bool:
    """Whether φ falls so little between two descending points that a minimum seems to lie between.

    If both slopes are over three times the mean slope, the cubic through them is not monotonic
    (Fritsch and Carlson, 1980). No convex or concave function is like that.
    """
    least_fall = -max(low.slope, trial.slope) * (trial.t - low.t)
    return least_fall > 3 * (abs(low.f - trial.f) + tolerance) and trial.slope < 0


@helper
def extrapolate(previous: Trial, low: Trial, growth: float) -> float:
    """Return the secant estimate of the root of φ', but at most `growth` times `low.t`."""
    slope_change = low.slope - previous.slope
    t = low.t - low.slope * (low.t - previous.t) / slope_change if slope_change > 0 else math.inf
    return min(max(t, 1.1 * low.t), growth * low.t)


@helper
def backtracking_factor(fraction: float, least: float) -> float:
    return min(fraction, 0.9) if fraction > least else least  # NaN gives the least.


@helper
def zoom(low: Trial, high: Trial, fraction: float, is_slow: bool, c2: float) -> float:
    """Return the next trial of the zoom: at this `fraction` of the bracket, with safeguards.

    If the bracket shrinks slowly it is bisected, geometrically if its ends are far apart.
    """
    if high.t > 64 * low.t and (is_slow or not fraction > 0.1):
        return math.sqrt(low.t) * math.sqrt(high.t)
    if is_slow or not 0 < fraction < 1:
        fraction = 0.5
    margin = 0.1 if c2 >= WEAK_WOLFE or not high.slope > 0 else 1e-4
    return low.t + (high.t - low.t) * min(max(fraction, margin), 1 - margin)


@helper
def least_width(c2: float, f_high: float, has_decreased: bool) -> float:
    """Return the relative width of the bracket at which the zoom ends."""
    if not math.isfinite(f_high):
        return 0.25  # The boundary of the domain is a bad start for the next iteration.
    return max((1e-3 if has_decreased else 0.25) * c2, 4 * EPS)


@helper
def interpolate(low: Trial, high: Trial, tolerance: float) -> float:
    """Return the minimiser of a cubic, quadratic or secant model, as a fraction of the bracket."""
    width, rise = high.t - low.t, high.f - low.f
    slope0, slope1 = width * low.slope, width * high.slope
    if slope1 > 0 and abs(rise) <= tolerance:
        return slope0 / (slope0 - slope1)
    quadratic = -slope0 / (2 * (rise - slope0))
    # In units of the first slope, so that no square overflows.
    end, theta = slope1 / -slope0, (slope0 + slope1 - 3 * rise) / -slope0
    root = math.sqrt(theta * theta + end)
    cubic = 1 - (end + root - theta) / (end + 1 + 2 * root)
    if not 0 < cubic < 1:
        return quadratic
    # Moré and Thuente's choice: after a steep rise the cubic stays too close to the far end.
    return (cubic + quadratic) / 2 if rise > 0 and cubic > quadratic else cubic


@helper
def refine_by_values(
    search: Search, d: Floats, slope0: float, t: float, f: float, limit: float, x: Floats
) -> tuple[float, float]:
    """Refine t by interpolation, below `limit`. Return t and f, with the point in x.

    A finite-difference gradient costs n values, so a few more are well spent on where to take it.
    """
    objective, f0 = search.objective, search.progress.value
    if f0 - f <= 16 * value_noise(objective, f0):
        return t, f
    other = Trial(math.nan, math.nan, math.nan)
    for _ in range(REFINEMENTS):
        better = refined_step(slope0, t, f - f0, other.t, other.f - f0, len(x))
        if not better < limit:
            break
        projected_step(objective, search.x, better, d, x)
        other = Trial(better, value(objective, x), math.nan)
        if not math.isfinite(other.f):
            break
        if other.f < f:
            t, f, other = other.t, other.f, Trial(t, f, math.nan)
    projected_step(objective, search.x, t, d, x)
    return t, f


@helper
def refined_step(slope: float, t: float, rise: float, other: float, its: float, n: int) -> float:
    """Return a better step than t, or NaN if t is good enough for a gradient of n values.

    It minimises the cubic with this `slope` at 0, the `rise` at t, and `its` rise at the `other`
    step. If that is NaN, a parabola serves.
    """
    square = (rise / t - slope) / t
    cube = 0.0 if math.isnan(other) else ((its / other - slope) / other - square) / (other - t)
    square -= cube * t
    discriminant = square * square - 3 * cube * slope
    curvature = square + math.sqrt(discriminant) if discriminant > 0 else 0.0
    better = min(-slope / curvature if curvature > 0 else math.inf, _EXPANSION * t)
    if (better - other) * (other - t) >= 0:  # That step was worse, so the minimum lies before it.
        better = (t + other) / 2
    return math.nan if abs(math.log(better / t + EPS)) < _SLACK / math.sqrt(n) else better


@helper
def refine_gradient(search: Search, scratch: Floats) -> bool:
    """Recompute a finite-difference gradient more accurately, and return whether it changed.

    Finite differences take a second request at one point as a request for more accuracy.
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
def value_noise(objective: Objective, f: float) -> float:
    """Return the absolute error of values near f: rounding, or the measured noise."""
    return max(max(2 * EPS, objective.precision) * abs(f), objective.noise)


@helper
def projected_step(objective: Objective, x0: Floats, t: float, d: Floats, x: Floats) -> bool:
    """Set x to the projection of x0 + t d onto the bounds, and return whether x differs from x0."""
    moved = False
    if not is_bounded(objective):
        for i in range(len(x)):
            x[i] = x0[i] + t * d[i]
            moved |= x[i] != x0[i]
        return moved
    lower, upper = bounds(objective, len(x))
    for i in range(len(x)):
        bound = upper[i] if d[i] > 0 else lower[i]
        # The same division as in `first_breakpoint`, so that a step to it ends on the bound.
        arrived = d[i] != 0 and t >= (bound - x0[i]) / d[i]
        x[i] = bound if arrived else min(max(x0[i] + t * d[i], lower[i]), upper[i])
        moved |= x[i] != x0[i]
    return moved


@helper
def first_breakpoint(objective: Objective, x0: Floats, d: Floats) -> float:
    """Return the least t > 0 at which x0 + t d reaches a bound."""
    first = math.inf
    if is_bounded(objective):
        lower, upper = bounds(objective, len(x0))
        for i in range(len(x0)):
            step = ((upper[i] if d[i] > 0 else lower[i]) - x0[i]) / d[i]
            if 0 < step < first:
                first = step
    return first


@helper
def directional_derivative(objective: Objective, x: Floats, g: Floats, d: Floats) -> float:
    """Return the directional derivative along the projected path from x, with gradient g."""
    if not is_bounded(objective):
        return dot(g, d)
    lower, upper = bounds(objective, len(x))
    slope = 0.0
    for i in range(len(x)):
        if (d[i] > 0 and x[i] < upper[i]) or (d[i] < 0 and x[i] > lower[i]):
            slope += g[i] * d[i]
        elif math.isnan(g[i]) or (math.isinf(g[i]) and g[i] * d[i] > 0):
            return math.nan  # The derivative is infinite on this bound, as for x log x at 0.
    return slope


@helper
def linear_change(x0: Floats, g: Floats, x: Floats) -> float:
    """Return g'(x - x0), the first-order prediction of the change in value."""
    change = 0.0
    for i in range(len(x)):
        if x[i] != x0[i]:
            change += g[i] * (x[i] - x0[i])
    return change
