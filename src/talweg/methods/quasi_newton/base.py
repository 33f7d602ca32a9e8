"""What BFGS and L-BFGS share: their first scales, and when to stop or to start afresh.

No test here compares with an absolute number, so the units of the objective do not matter.
"""

import math
from ctypes import Structure, c_double, c_int64, sizeof
from dataclasses import dataclass

from talweg.methods.driver import is_blocked
from talweg.methods.line_search import noise_in, sharpen_gradient, slope_along, wolfe_search
from talweg.methods.method import Method
from talweg.methods.options import FRACTION, option
from talweg.methods.search import Search, Stop, vector
from talweg.native.kernel import Floats, helper, inlined
from talweg.native.pointers import address_of, record_at
from talweg.native.vectors import EPS, dot, largest, norm
from talweg.problem.objective import bounds, is_bounded

MAX_RESTARTS = 12
FEW = 30
"""With more variables, a search ends before it has learnt them all, and converges linearly."""
CHEAP = 1e5
"""The cost of a gradient that takes some tens of microseconds."""

# What a guess at the scales rests on: nothing, sizes and slopes, or for some variable its slope.
EVEN, SIZED, BLIND = 0, 1, 2
# What to do when a step has failed.
GIVE_UP, TRY_AGAIN, GUESS_AGAIN = 0, 1, 2


@dataclass(frozen=True, repr=False)
class QuasiNewton(Method):
    """A method that learns the curvature from the steps of a Wolfe search."""

    c1: float = option(1e-4, FRACTION)
    c2: float = option(0.9, FRACTION)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.c1 >= self.c2:
            raise ValueError(f"c1 must be below c2, but they are {self.c1} and {self.c2}.")


class LineSearchStatus(Structure):
    """How a quasi-Newton search has been getting on."""

    _fields_ = (
        ("first_value", c_double),
        ("first_size", c_double),  # the largest magnitude in the start
        ("guessing", c_int64),  # whether the estimate is a guess, of unknown magnitude
        ("boldness", c_int64),  # of the last guess: EVEN, SIZED or BLIND
        ("restarts", c_int64),
        ("restart_value", c_double),  # the value at the last guess
        ("least_value", c_double),
        ("least_gain", c_double),  # the least that a step has promised since the value last fell
        ("idle", c_int64),  # steps since the value fell or the promise halved
        ("aimed", c_int64),  # L-BFGS: whether d belongs to the current point
        ("count", c_int64),  # L-BFGS: how many pairs the history holds
        ("oldest", c_int64),  # L-BFGS: the row of the first of them
    )


status_at = record_at(LineSearchStatus)
STATUS_LENGTH = sizeof(LineSearchStatus) // 8


@inlined
def reserve_status(search: Search) -> LineSearchStatus:
    return status_at(address_of(vector(search, STATUS_LENGTH)))


@helper
def start_status(status: LineSearchStatus, search: Search) -> None:
    status.first_value = status.restart_value = status.least_value = search.progress.value
    status.first_size, status.least_gain = largest(search.x), math.inf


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
def guess_diagonal(status: LineSearchStatus, search: Search, out: Floats) -> None:
    """Set `out` to the diagonal of a first inverse Hessian, whose step is of a sensible length.

    A variable counts as being in larger units than the most sensitive one if both its size and
    its slope say so. Either alone is often small by chance, but a variable at zero has only its
    slope. A guess that led nowhere is followed by a more cautious one.
    """
    x, f = search.x, search.progress.value
    free_gradient(search, out)
    steepest, unit = largest(out), 0.0
    for i in range(len(x)):
        if abs(out[i]) == steepest:
            unit = max(unit, abs(x[i]))
    if unit == 0:
        unit = min(abs(f) / steepest, 1.0) if f != 0 else 1.0

    allowed, status.boldness = status.boldness - 1 if status.boldness else BLIND, EVEN
    size = longest = slope = 0.0
    for i in range(len(x)):
        g = abs(out[i]) / steepest
        if x[i] != 0:
            scale, chance, boldness = min(1 / g, abs(x[i]) / unit), 30.0, SIZED
        else:
            # Among many slopes, a few are sure to be tiny by chance.
            scale, chance, boldness = 1 / g, 1e3 * max(len(x), 10), BLIND
        if boldness <= allowed and chance < scale < 1e100:
            status.boldness = max(status.boldness, boldness)
        else:
            scale = 1.0
        out[i] = scale * scale
        size, longest = max(size, abs(x[i]) / scale), max(longest, g * scale)
        slope += (g * scale) ** 2

    # Go half way to the origin's distance, unless zero, the likeliest least value, comes sooner.
    length = size if size > 0 else 1.0
    to_zero = 2 * abs(f) / (slope * steepest) * longest
    if to_zero > 0:
        length = min(length, max(to_zero, 1e-3 * size))
    visible = 1e3 * noise_in(search.objective, f) / (slope * steepest)
    factor = max(length / longest, visible) / steepest
    for i in range(len(x)):
        out[i] *= factor
    status.guessing, status.idle, status.least_gain = 1, 0, math.inf


@helper
def search_along(
    status: LineSearchStatus,
    search: Search,
    d: Floats,
    c1: float,
    c2: float,
    patience: int,
    x: Floats,
    g: Floats,
) -> tuple[Stop, float]:
    """Search along the quasi-Newton step d as `wolfe_search` does, unless it is futile.

    `patience` is how many steps in a row may bring no sign of progress.
    """
    objective, f = search.objective, search.progress.value
    gain = -slope_along(objective, search.x, search.g, d)
    noise = noise_in(objective, f)
    if f > status.least_value + 1e4 * noise:  # The search is being continued on other data.
        status.least_value = f
    if gain >= 0 and not status.guessing:
        if status.idle >= patience or gain <= (noise if objective.differenced else EPS * noise):
            return Stop.ROUNDING, f
        precision, origin = (1e-9, 0.1) if objective.differenced else (digits(search), 1e-2)
        if gain <= precision * precision * (status.first_value - f):
            size = max(largest(search.x), origin * status.first_size)
            if largest(d) <= precision * size:
                return Stop.ROUNDING, f
    stop, lower, t = wolfe_search(search, d, -gain, c1, c2, x, g)
    if status.guessing and status.boldness == BLIND and t < 1e-3 and stop == Stop.NOT_YET:
        return Stop.STALLED, f  # A slope was small by chance.
    if stop == Stop.NOT_YET:
        if lower < status.least_value - 2 * noise or gain < status.least_gain / 2:
            status.idle, status.least_gain = 0, gain
            status.least_value = min(lower, status.least_value)
        else:
            status.idle += 1
        # Some functions, such as -log(x), fall for ever by steps that each look like the last.
        if search.progress.nit % 32 == 31:
            distance = largest(x) / max(status.first_size, 1.0)
            if f - lower > 1e-6 * (status.first_value - f):
                stop = Stop.UNBOUNDED if distance > 1e100 else stop
            elif distance > 1e40:
                stop = Stop.ROUNDING
    return stop, lower


@helper
def digits(search: Search) -> float:
    """Return the share of x below which steps are not worth their evaluations.

    Values tell points apart to 1e-8 at best. Slopes go on to the last bit, which can double the
    steps of a wide search, and so is left to those whose steps cost next to nothing.
    """
    return 4 * EPS if len(search.x) <= FEW or search.objective.cost < CHEAP else 1e-10


@helper
def second_opinion(
    status: LineSearchStatus, search: Search, stop: Stop, d: Floats, scratch: Floats
) -> int:
    """Return what to do when there is a reason to `stop` instead of taking the step d."""
    if stop == Stop.UNBOUNDED:
        return GIVE_UP
    objective, f = search.objective, search.progress.value
    gain = -slope_along(objective, search.x, search.g, d)
    noise, status.idle = noise_in(objective, f), 0
    if sharpen_gradient(search, scratch):
        # What was learnt from gradients that were mostly noise is worthless.
        misled = objective.noise > max(1e4 * noise, 1e-3 * gain, 1e-12 * (status.first_value - f))
        return GUESS_AGAIN if status.guessing or misled else TRY_AGAIN

    # An estimate that is far too small promises nothing, although the slopes are steep.
    free_gradient(search, scratch)
    leverage = 0.0
    for i in range(len(scratch)):
        leverage += abs(scratch[i] * search.x[i])
    steep = leverage > 1e-5 * abs(f) + 100 * math.sqrt(noise) * math.sqrt(abs(f))
    timid = steep and abs(f) > max(1e3 * gain, 1e-6 * leverage)
    has_fallen = status.restart_value - f > max(1e-6 * abs(f), 16 * noise)
    worth_a_guess = (stop == Stop.STALLED or timid) and (has_fallen or status.boldness != EVEN)
    if not worth_a_guess or status.restarts >= MAX_RESTARTS or largest(scratch) == 0:
        return GIVE_UP
    status.restarts += 1
    status.restart_value = f
    return GUESS_AGAIN


@helper
def move(search: Search, f: float, s: Floats, y: Floats) -> None:
    """Go to the point s, of value f and gradient y, and leave in s and y how these changed."""
    x, g = search.x, search.g
    for i in range(len(x)):
        change = y[i] - g[i]  # A derivative may be infinite on a bound.
        x[i], s[i] = s[i], s[i] - x[i]
        g[i], y[i] = y[i], change if abs(change) < math.inf else 0.0
    search.progress.value, search.progress.step_length = f, norm(s)


@helper
def steepening(
    status: LineSearchStatus, search: Search, fall: float, s: Floats, sy: float
) -> float:
    """Return the curvature at the end of the step s just taken, relative to its mean along s.

    The gradients give the mean, and the `fall` in value reveals the rest (Biggs, 1971).
    """
    f = search.progress.value
    if not sy > 1e6 * noise_in(search.objective, f) + 1e-11 * (status.restart_value - f):
        return 1.0
    ratio = 6 * (fall + dot(search.g, s)) / sy - 2
    return min(max(ratio, 0.5), 2.0) if math.isfinite(ratio) else 1.0
