"""What BFGS and L-BFGS share: their first scales, and when to stop or to start afresh.

No test here compares with an absolute number, so the units of the objective do not matter.
"""

import math
from ctypes import Structure, c_double, c_int64, sizeof
from dataclasses import dataclass

from talweg.methods.driver import is_blocked
from talweg.methods.method import Method
from talweg.methods.options import FRACTION, option
from talweg.methods.search import Search, Stop, vector
from talweg.methods.wolfe import noise_in, sharpen_gradient, slope_along, wolfe_search
from talweg.native.kernel import Floats, helper, inlined
from talweg.native.pointers import address_of, record_at
from talweg.native.vectors import EPS, largest, norm
from talweg.problem.objective import bounds, is_bounded

MAX_RESTARTS = 12


@dataclass(frozen=True, repr=False)
class QuasiNewton(Method):
    """A method that learns the curvature from the steps of a Wolfe search."""

    c1: float = option(1e-4, FRACTION)
    c2: float = option(0.9, FRACTION)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.c1 >= self.c2:
            raise ValueError(f"c1 must be below c2, but they are {self.c1} and {self.c2}.")


class Pace(Structure):
    """How a quasi-Newton search has been getting on."""

    _fields_ = (
        ("first_value", c_double),
        ("first_size", c_double),  # the largest magnitude in the start
        ("guessing", c_int64),  # whether the estimate is a guess, of unknown magnitude
        ("uneven", c_int64),  # whether the last guess gave the variables different scales
        ("restarts", c_int64),
        ("restart_value", c_double),  # the value at the last guess
        ("least_gain", c_double),  # the least that a step has promised since the value last fell
        ("idle", c_int64),  # steps since the value fell or the promise halved
        ("aimed", c_int64),  # L-BFGS: whether d belongs to the current point
        ("count", c_int64),  # L-BFGS: how many pairs the history holds
        ("oldest", c_int64),  # L-BFGS: the row of the first of them
    )


pace_at = record_at(Pace)
PACE_LENGTH = sizeof(Pace) // 8


@inlined
def reserve_pace(search: Search) -> Pace:
    return pace_at(address_of(vector(search, PACE_LENGTH)))


@helper
def set_out(pace: Pace, search: Search) -> None:
    pace.first_value = pace.restart_value = search.progress.value
    pace.first_size, pace.least_gain = largest(search.x), math.inf


@helper
def free_gradient(search: Search, out: Floats) -> None:
    """Set `out` to the gradient, with zeros for the variables that a bound holds."""
    x, g = search.x, search.g
    if is_bounded(search.objective):
        lower, upper = bounds(search.objective, len(x))
        for i in range(len(x)):
            out[i] = 0.0 if is_blocked(x[i], g[i], lower[i], upper[i]) else g[i]
    else:
        for i in range(len(x)):
            out[i] = g[i]


@helper
def guess_diagonal(pace: Pace, search: Search, out: Floats) -> None:
    """Set `out` to the diagonal of a first inverse Hessian, whose step is of a sensible length.

    A variable counts as being in larger units than the most sensitive one if both its size and
    its slope say so. Either alone is often small by chance. A guess that led nowhere is followed
    by one with equal scales.
    """
    x, f = search.x, search.progress.value
    free_gradient(search, out)
    steepest, unit = largest(out), 0.0
    for i in range(len(x)):
        if abs(out[i]) == steepest:
            unit = max(unit, abs(x[i]))
    if unit == 0:
        unit = min(abs(f) / steepest, 1.0) if f != 0 else 1.0

    may_differ, pace.uneven = not pace.uneven, 0
    size = longest = slope = 0.0
    for i in range(len(x)):
        g = abs(out[i]) / steepest
        if x[i] != 0:
            scale, chance = min(1 / g, abs(x[i]) / unit), 30.0
        else:
            scale, chance = 1 / g, 1e4
        if may_differ and chance < scale < 1e100:
            pace.uneven = 1
        else:
            scale = 1.0
        out[i] = scale * scale
        size, longest = max(size, abs(x[i]) / scale), max(longest, g * scale)
        slope += (g * scale) ** 2

    # Go half way to the origin's distance, unless zero, the likeliest least value, comes sooner.
    length = size / 2 if size > 0 else 1.0
    to_zero = 2 * abs(f) / (slope * steepest) * longest
    if to_zero > 0:
        length = min(length, max(to_zero, 1e-3 * size))
    visible = 1e3 * noise_in(search.objective, f) / (slope * steepest)
    factor = max(length / longest, visible) / steepest
    for i in range(len(x)):
        out[i] *= factor
    pace.guessing, pace.idle, pace.least_gain = 1, 0, math.inf


@helper
def look_along(
    pace: Pace, search: Search, d: Floats, c1: float, c2: float, patience: int, x: Floats, g: Floats
) -> tuple[Stop, float]:
    """Search along the quasi-Newton step d as `wolfe_search` does, unless it is futile.

    `patience` is how many steps in a row may bring no sign of progress.
    """
    objective, f = search.objective, search.progress.value
    gain = -slope_along(objective, search.x, search.g, d)
    noise = noise_in(objective, f)
    if gain >= 0 and not pace.guessing:
        if pace.idle >= patience or gain <= (noise if objective.differenced else EPS * noise):
            return Stop.ROUNDING, f
        precision = 1e-11 if objective.differenced else 4 * EPS
        if gain <= precision * precision * (pace.first_value - f):
            size = max(largest(search.x), 1e-3 * pace.first_size)
            if largest(d) <= precision * size:
                return Stop.ROUNDING, f
    stop, lower, _ = wolfe_search(search, d, 1.0, c1, c2, x, g)
    if stop == Stop.NOT_YET:
        if lower < f - 2 * noise or gain < pace.least_gain / 2:
            pace.idle, pace.least_gain = 0, gain
        else:
            pace.idle += 1
        # Some functions, such as -log(x), fall for ever by steps that each look like the last.
        if search.progress.nit % 32 == 31 and largest(x) > 1e100 * max(pace.first_size, 1.0):
            stop = Stop.UNBOUNDED
    return stop, lower


@helper
def second_opinion(pace: Pace, search: Search, stop: Stop, d: Floats, scratch: Floats) -> int:
    """Return 0 if the search should `stop`, 1 if it has a better gradient, 2 for a new guess."""
    if stop == Stop.UNBOUNDED:
        return 0
    objective, f = search.objective, search.progress.value
    gain = -slope_along(objective, search.x, search.g, d)
    if sharpen_gradient(search, scratch):
        pace.idle = 0
        return 2 if pace.guessing else 1
    pace.idle = 0

    # An estimate that is far too small promises nothing, although the slopes are steep.
    free_gradient(search, scratch)
    leverage = 0.0
    for i in range(len(scratch)):
        leverage += abs(scratch[i] * search.x[i])
    timid = leverage > 1e-5 * abs(f) > 1e3 * gain and abs(f) > 1e-6 * EPS * leverage
    has_fallen = pace.restart_value - f > max(1e-6 * abs(f), 16 * noise_in(objective, f))
    worth_a_guess = (stop == Stop.STALLED or timid) and (has_fallen or pace.uneven)
    if not worth_a_guess or pace.restarts >= MAX_RESTARTS or largest(scratch) == 0:
        return 0
    pace.restarts += 1
    pace.restart_value = f
    return 2


@helper
def move(search: Search, f: float, s: Floats, y: Floats) -> None:
    """Go to the point s, of value f and gradient y, and leave in s and y how these changed."""
    x, g = search.x, search.g
    for i in range(len(x)):
        x[i], s[i] = s[i], s[i] - x[i]
    if is_bounded(search.objective):
        for i in range(len(x)):
            change = y[i] - g[i]  # A derivative may be infinite on a bound.
            g[i], y[i] = y[i], change if math.isfinite(change) else 0.0
    else:
        for i in range(len(x)):
            g[i], y[i] = y[i], y[i] - g[i]
    search.progress.value, search.progress.step_length = f, norm(s)
