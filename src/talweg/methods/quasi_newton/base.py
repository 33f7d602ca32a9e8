"""The initial scaling and the restarts of BFGS and L-BFGS.

No test here compares with an absolute number, so the units of the objective do not matter.
"""

import math
from ctypes import Structure, c_double, c_int64, sizeof
from dataclasses import dataclass

from talweg.methods.driver import is_bound_active
from talweg.methods.line_search import (
    directional_derivative,
    refine_gradient,
    value_noise,
    wolfe_search,
)
from talweg.methods.method import Method
from talweg.methods.options import FRACTION, option
from talweg.methods.search import Search, Stop, vector
from talweg.native.kernel import Floats, helper, inlined
from talweg.native.pointers import address_of, record_at
from talweg.native.vectors import EPS, dot, largest, norm
from talweg.problem.objective import bounds, is_bounded

MAX_RESTARTS = 12
FEW_VARIABLES = 30
"""With more variables, a run ends before H is accurate, and so converges only linearly."""
CHEAP = 1e5
"""The cost of a gradient that takes some tens of microseconds."""

# The basis of an initial scaling: none, both x and g, or for some variable at zero g alone.
UNSCALED, BY_X_AND_G, BY_G_ALONE = 0, 1, 2
# What to do when a step has failed.
GIVE_UP, RETRY, RESTART = 0, 1, 2


@dataclass(frozen=True, repr=False)
class QuasiNewton(Method):
    """A method whose line search enforces the Wolfe conditions with `c1` and `c2`."""

    c1: float = option(1e-4, FRACTION)
    c2: float = option(0.9, FRACTION)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.c1 >= self.c2:
            raise ValueError(f"c1 must be below c2, but they are {self.c1} and {self.c2}.")


class LineSearchStatus(Structure):
    """The counters by which a line-search method detects stagnation, and restarts."""

    _fields_ = (
        ("first_value", c_double),
        ("first_size", c_double),  # the largest magnitude in the start
        ("is_guess", c_int64),  # whether H is an initial guess, not yet scaled by a step
        ("scaling", c_int64),  # of the last guess: UNSCALED, BY_X_AND_G or BY_G_ALONE
        ("restarts", c_int64),
        ("restart_value", c_double),  # the value at the last restart
        ("least_value", c_double),
        ("least_predicted", c_double),  # the least -g'd since the value last decreased
        ("idle", c_int64),  # iterations since the value decreased or -g'd halved
        ("has_direction", c_int64),  # L-BFGS: whether d has been computed at this iterate
        ("count", c_int64),  # L-BFGS: how many correction pairs are stored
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
    status.first_size, status.least_predicted = largest(search.x), math.inf


@helper
def projected_gradient(search: Search, out: Floats) -> None:
    """Set `out` to the projected gradient, which is zero for variables at active bounds."""
    x, g = search.x, search.g
    if is_bounded(search.objective):
        lower, upper = bounds(search.objective, len(x))
        for i in range(len(x)):
            out[i] = 0.0 if is_bound_active(x[i], g[i], lower[i], upper[i]) else g[i]
    else:
        for i in range(len(x)):
            out[i] = g[i]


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
    """Run `wolfe_search` along d, unless the step or its predicted reduction is negligible.

    `patience` is how many consecutive iterations may pass without progress.
    """
    objective, f = search.objective, search.progress.value
    predicted = -directional_derivative(objective, search.x, search.g, d)
    noise = value_noise(objective, f)
    if f > status.least_value + 1e4 * noise:  # The run is being continued on other data.
        status.least_value = f
    if predicted >= 0 and not status.is_guess:
        if status.idle >= patience or predicted <= (
            noise if objective.differenced else EPS * noise
        ):
            return Stop.ROUNDING, f
        precision, origin = (1e-9, 0.1) if objective.differenced else (step_tolerance(search), 1e-2)
        if predicted <= precision * precision * (status.first_value - f):
            size = max(largest(search.x), origin * status.first_size)
            if largest(d) <= precision * size:
                return Stop.ROUNDING, f
    stop, lower, t = wolfe_search(search, d, -predicted, c1, c2, x, g)
    if status.is_guess and status.scaling == BY_G_ALONE and t < 1e-3 and stop == Stop.NOT_YET:
        return Stop.STALLED, f  # A derivative was small by chance, so the scaling is wrong.
    if stop == Stop.NOT_YET:
        if lower < status.least_value - 2 * noise or predicted < status.least_predicted / 2:
            status.idle, status.least_predicted = 0, predicted
            status.least_value = min(lower, status.least_value)
        else:
            status.idle += 1
        # Some functions, such as -log(x), are unbounded although no single line search shows it.
        if search.progress.nit % 32 == 31:
            distance = largest(x) / max(status.first_size, 1.0)
            if f - lower > 1e-6 * (status.first_value - f):
                stop = Stop.UNBOUNDED if distance > 1e100 else stop
            elif distance > 1e40:
                stop = Stop.ROUNDING
    return stop, lower


@helper
def step_tolerance(search: Search) -> float:
    """Return the relative step length at which to stop.

    Values locate a minimum to 1e-8 at best. Gradients do so to the last bit, but that can double
    the iterations of a large problem, so it is done only if n is small or evaluations are cheap.
    """
    return 4 * EPS if len(search.x) <= FEW_VARIABLES or search.objective.cost < CHEAP else 1e-10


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
        is_spoilt = objective.noise > max(
            1e4 * noise, 1e-3 * predicted, 1e-12 * (status.first_value - f)
        )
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
def accept_step(search: Search, f: float, s: Floats, y: Floats) -> None:
    """Accept the point s, with value f and gradient y. Leave the changes of x and g in s and y."""
    x, g = search.x, search.g
    for i in range(len(x)):
        change = y[i] - g[i]  # A derivative may be infinite on a bound.
        x[i], s[i] = s[i], s[i] - x[i]
        g[i], y[i] = y[i], change if abs(change) < math.inf else 0.0
    search.progress.value, search.progress.step_length = f, norm(s)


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
