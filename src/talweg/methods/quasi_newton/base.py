"""The initial scaling and the restarts of BFGS and L-BFGS.

Both are independent of the units of the objective.
"""

import math

from talweg.methods.line_search import (
    directional_derivative,
    refine_gradient,
    value_noise,
)
from talweg.methods.line_search_method import (
    BY_G_ALONE,
    BY_X_AND_G,
    MAX_RESTARTS,
    UNSCALED,
    LineSearchStatus,
    projected_gradient,
)
from talweg.methods.search import Search, Stop
from talweg.native.kernel import Floats, helper
from talweg.native.vectors import dot, largest

# What to do when a step has failed.
GIVE_UP, RETRY, RESTART = 0, 1, 2


@helper
def initial_diagonal(status: LineSearchStatus, search: Search, out: Floats) -> None:
    """Set `out` to the diagonal of the initial inverse Hessian H0.

    A variable gets a larger scale than the one with the largest derivative if both its magnitude
    and its derivative indicate larger units. Either alone is often small by chance, but a variable
    at zero has only its derivative. After a failed guess, the next is more cautious.
    """
    x, f = search.x, search.progress.value
    projected_gradient(search, out)
    g_max, unit = largest(out), 0.0
    for i in range(len(x)):
        if abs(out[i]) == g_max:
            unit = max(unit, abs(x[i]))
    if unit == 0:
        unit = min(abs(f) / g_max, 1.0) if f != 0 else 1.0

    allowed, status.scaling = status.scaling - 1 if status.scaling else BY_G_ALONE, UNSCALED
    size = longest = g_squared = 0.0
    for i in range(len(x)):
        g = abs(out[i]) / g_max
        if x[i] != 0:
            scale, threshold, scaling = min(1 / g, abs(x[i]) / unit), 30.0, BY_X_AND_G
        else:
            # Among many derivatives, a few are sure to be tiny by chance.
            scale, threshold, scaling = 1 / g, 1e3 * max(len(x), 10), BY_G_ALONE
        if scaling <= allowed and threshold < scale < 1e100:
            status.scaling = max(status.scaling, scaling)
        else:
            scale = 1.0
        out[i] = scale * scale
        size, longest = max(size, abs(x[i]) / scale), max(longest, g * scale)
        g_squared += (g * scale) ** 2

    # The first step is as long as x, unless a quadratic with the least value 0, the likeliest one,
    # has its minimum sooner. Its predicted reduction must exceed the noise.
    length = size if size > 0 else 1.0
    to_zero = 2 * abs(f) / (g_squared * g_max) * longest
    if to_zero > 0:
        length = min(length, max(to_zero, 1e-3 * size))
    least_factor = 1e3 * value_noise(search.objective, f) / (g_squared * g_max)
    factor = max(length / longest, least_factor) / g_max
    for i in range(len(x)):
        out[i] *= factor
    status.is_guess, status.idle, status.least_predicted = 1, 0, math.inf


@helper
def recovery_action(
    status: LineSearchStatus, search: Search, stop: Stop, d: Floats, scratch: Floats
) -> int:
    """Decide whether to give up, retry or restart, when the line search along d says `stop`."""
    if stop == Stop.UNBOUNDED:
        return GIVE_UP
    objective, f = search.objective, search.progress.value
    predicted = -directional_derivative(objective, search.x, search.g, d)
    noise, status.idle = value_noise(objective, f), 0
    if refine_gradient(search, scratch):
        # Updates from gradients that were mostly noise have spoilt H.
        harmless = max(1e4 * noise, 1e-3 * predicted, 1e-12 * (status.first_value - f))
        is_spoilt = objective.noise > harmless
        return RESTART if status.is_guess or is_spoilt else RETRY

    # An H that is far too small predicts no reduction, although the gradient is large.
    projected_gradient(search, scratch)
    sensitivity = 0.0
    for i in range(len(scratch)):
        sensitivity += abs(scratch[i] * search.x[i])
    is_steep = sensitivity > 1e-5 * abs(f) + 100 * math.sqrt(noise) * math.sqrt(abs(f))
    is_H_too_small = is_steep and abs(f) > max(1e3 * predicted, 1e-6 * sensitivity)
    has_decreased = status.restart_value - f > max(1e-6 * abs(f), 16 * noise)
    should_restart = (stop == Stop.STALLED or is_H_too_small) and (
        has_decreased or status.scaling != UNSCALED
    )
    if not should_restart or status.restarts >= MAX_RESTARTS or largest(scratch) == 0:
        return GIVE_UP
    status.restarts += 1
    status.restart_value = f
    return RESTART


@helper
def biggs_factor(
    status: LineSearchStatus, search: Search, decrease: float, s: Floats, sy: float
) -> float:
    """Return the curvature at the end of the last step s, relative to its mean s'y along s.

    It comes from the cubic through both values and slopes (Biggs, 1971), and scales y in the secant
    equation.
    """
    f = search.progress.value
    if not sy > 1e6 * value_noise(search.objective, f) + 1e-11 * (status.restart_value - f):
        return 1.0
    ratio = 6 * (decrease + dot(search.g, s)) / sy - 2
    return min(max(ratio, 0.5), 2.0) if math.isfinite(ratio) else 1.0
