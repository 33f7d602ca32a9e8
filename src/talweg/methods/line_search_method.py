"""What line-search methods share: the tests for stagnation, and the acceptance of a step.

No test here compares with an absolute number, so the units of the objective do not matter.
"""

import math
from ctypes import Structure, c_double, c_int64, sizeof
from dataclasses import dataclass

from talweg.methods.driver import is_bound_active
from talweg.methods.line_search import (
    directional_derivative,
    value_noise,
    wolfe_search,
)
from talweg.methods.method import Method
from talweg.methods.options import FRACTION, option
from talweg.methods.search import Search, Stop, vector
from talweg.native.kernel import Floats, helper, inlined
from talweg.native.pointers import address_of, record_at
from talweg.native.vectors import EPS, largest, norm
from talweg.problem.objective import bounds, is_bounded

MAX_RESTARTS = 12
"""A safeguard against cycling: after so many, a failed line search ends the run."""
FEW_VARIABLES = 30
"""With more variables, a run ends before H is accurate, and so converges only linearly."""
CHEAP = 1e5
"""The cost of a gradient that takes some tens of microseconds."""

# The basis of an initial scaling: none, both x and g, or for some variable at zero g alone.
UNSCALED, BY_X_AND_G, BY_G_ALONE = 0, 1, 2


@dataclass(frozen=True, repr=False)
class WolfeMethod(Method):
    """A method whose line search enforces the Wolfe conditions with `c1` and `c2`."""

    c1: float = option(1e-4, FRACTION)
    c2: float = option(0.9, FRACTION)

    limits_steps = True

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
def accept_step(search: Search, f: float, s: Floats, y: Floats) -> None:
    """Accept the point s, with value f and gradient y. Leave the changes of x and g in s and y."""
    x, g = search.x, search.g
    for i in range(len(x)):
        change = y[i] - g[i]  # A derivative may be infinite on a bound.
        x[i], s[i] = s[i], s[i] - x[i]
        g[i], y[i] = y[i], change if abs(change) < math.inf else 0.0
    search.progress.value, search.progress.step_length = f, norm(s)
