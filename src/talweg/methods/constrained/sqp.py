"""Sequential quadratic programming, for bounds and constraints.

This is the method of Han and Powell: each step solves a quadratic program, and a line search on
an exact penalty function tries it, with a second-order correction where the constraints curve.
See Nocedal and Wright, "Numerical Optimization", chapter 18.
"""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from talweg.methods.constrained.qp import Outcome, add_to
from talweg.methods.constrained.sqp_model import (
    State,
    damped_bfgs_update,
    in_scales,
    leverage,
    read_multipliers,
    reserve_state,
    reset_hessian,
    solve_subproblem,
)
from talweg.methods.driver import drive, starts_on_plateau
from talweg.methods.line_search import noise_in, sharpen_gradient
from talweg.methods.method import Method
from talweg.methods.quasi_newton.base import FEW
from talweg.methods.run import Run
from talweg.methods.search import Search, Stop, open_search
from talweg.native.kernel import Floats, helper, kernel
from talweg.native.pointers import address_of, floats_at
from talweg.native.vectors import EPS, copy, dot, fill, largest, norm
from talweg.problem.constraints.rows import (
    ACCURACY,
    HEADER,
    ROWS,
    excess,
    row_gradients,
    row_values,
)
from talweg.problem.objective import bounds, is_bounded, try_point, value_and_gradient

MAX_VARIABLES = 5_000
MAX_RESTARTS = 6
MAX_SETBACKS = 24
PATIENCE = 3


@helper
def start(state: State, search: Search) -> None:
    state.status.token, state.status.first_size = -1.0, largest(search.x)


@helper
def step(state: State, search: Search) -> Stop:
    status, x = state.status, search.x
    if (
        status.token != state.rows.token
    ):  # A continued search may have been given other constraints.
        value_and_gradient(search.objective, x, search.g)
        row_values(state.rows, x, state.c)
        if not (math.isfinite(largest(state.c)) and linearize(state, x, search.g, state.J)):
            return Stop.UNDEFINED
        status.token, status.restarts = state.rows.token, 0
        status.idle, status.least_gain = 0, math.inf
    if len(state.c) == 0 and starts_on_plateau(search):
        return Stop.ROUNDING
    afresh = state.H[0, 0] == 0
    while True:
        if afresh:
            reset_hessian(state, search)
        stop = try_step(state, search)
        if stop != Stop.ROUNDING and stop != Stop.STALLED:
            return stop
        afresh, status.idle = status.guessing != 0, 0
        if not sharpen_gradient(search, state.trial[1]):
            guessed_in_vain = status.guessing and status.restarts > 0
            if stop == Stop.ROUNDING or guessed_in_vain or status.restarts >= MAX_RESTARTS:
                return stop
            afresh, status.restarts = True, status.restarts + 1


@helper
def linearize(state: State, x: Floats, g: Floats, J: Floats) -> bool:
    """Set J to the Jacobian at x, and return whether it and the gradient g are finite."""
    row_gradients(state.rows, x, J, state.scratch)
    return math.isfinite(largest(g) + largest(floats_at(address_of(J), J.size)))


@helper
def try_step(state: State, search: Search) -> Stop:
    """Plan a step, and take it unless it is futile or fails."""
    x, g, progress, status, rows = search.x, search.g, search.progress, state.status, state.rows
    d, Bd = state.path[0], state.path[1]
    share = 1.0
    while True:
        outcome = solve_subproblem(state, search, state.c, share, d, Bd)
        if outcome != Outcome.INCONSISTENT or share == 0:
            break
        share = share / 3 if share > 0.01 else 0.0
    if (
        outcome != Outcome.SOLVED
        or status.setbacks > MAX_SETBACKS
        or status.age > 500 + 50 * len(x)
    ):
        return Stop.STALLED
    read_multipliers(state)

    noise, penalty, is_feasible = noise_in(search.objective, progress.value), 0.0, True
    for j in range(len(state.c)):
        size, miss = leverage(state.J[j], x) + abs(state.c[j]), abs(excess(rows, j, state.c[j]))
        noise += 2 * EPS * size * weight(state, j)
        penalty += weight(state, j) * miss
        is_feasible &= miss <= 1e-12 * size
    gain, stride = share * penalty - dot(g, d), in_scales(state, x, d, 1.0)
    progress.slope = norm(Bd) if progress.norm == 2 else largest(Bd)

    if largest(x) > 1e40 * max(status.first_size, 1.0) or progress.value < -1e200:
        return Stop.UNBOUNDED if share == 1 else Stop.DIVERGED
    stop = tolerance_met(search) if is_feasible else Stop.NOT_YET
    by_differences = search.objective.differenced != 0
    exhausted = gain <= noise and is_feasible and by_differences and not status.guessing
    is_wide = len(x) > FEW
    precision = 1e-10 if (by_differences or is_wide) and is_feasible else 1e-14
    patience = 3 * PATIENCE if is_wide and not by_differences else PATIENCE
    if exhausted or status.idle >= patience or in_scales(state, x, d, 1e-2) <= precision:
        stop = Stop.ROUNDING
    if stop != Stop.NOT_YET:
        return stop

    merit = progress.value + penalty
    # Next to the solution the values are blurred, and exact slopes know better.
    blur = 4 * noise
    if stride < 1e-6 and not by_differences:
        blur += 1e-12 * (abs(merit) + leverage(g, x) + status.height * EPS**0.5)
    t, f, lower_merit = search_path(
        state, search, merit, gain, blur, min(status.radius / stride, 1.0)
    )
    if t == 0:
        return Stop.STALLED
    if lower_merit < merit - 4 * noise or abs(gain) < status.least_gain / 2:
        status.idle, status.least_gain = 0, abs(gain)
    else:
        status.idle += 1
    is_setback = share < 1 or (t < 0.02 and t * stride < 0.1) or (t < 1 and stride < 1e-7)
    status.setbacks = status.setbacks + 3 if is_setback else max(status.setbacks - 1, 0)
    status.radius, status.age = max(10 * t * stride, 10.0), status.age + 1
    move(state, search, t, f)
    return Stop.NOT_YET


@helper
def tolerance_met(search: Search) -> Stop:
    """Apply the user's tolerances as the driver would, to the gradient of the Lagrangian."""
    progress = search.progress
    if progress.slope < progress.gtol:
        return Stop.GRADIENT
    if progress.nit > 0 and progress.step_length < progress.xtol:
        return Stop.STEP
    if progress.nit > 0 and abs(progress.change) < progress.ftol * max(abs(progress.value), 1.0):
        return Stop.VALUE
    return Stop.NOT_YET


@helper
def weight(state: State, j: int) -> float:
    """Return the price of violating row j: above its multiplier, and slow to come down."""
    needed = 1.2 * abs(state.multipliers[j])
    return max(needed, (state.weights[j] + needed) / 2)


@helper
def search_path(
    state: State, search: Search, merit: float, gain: float, blur: float, t: float
) -> tuple[float, float, float]:
    """Backtrack from the step t until the merit falls. Return the step, its value and its merit.

    The step is 0 if there is none. Otherwise the state holds all else about the trial point.
    """
    objective, x0, c = search.objective, search.x, state.trial_c
    d, e, Be, x, g = state.path[0], state.path[2], state.path[3], state.trial[0], state.trial[1]
    fill(e, 0.0)
    fill(Be, 0.0)
    lower, upper = bounds(objective, len(x))
    for trial in range(40):
        for i in range(len(x)):
            x[i] = x0[i] + t * (d[i] + t * e[i])
            if is_bounded(objective):
                side = state.qp.side[i]
                x[i] = min(max(x[i], lower[i]), upper[i])
                if t == 1 and side != 0:
                    edge = lower[i] if side > 0 else upper[i]
                    x[i] = edge if abs(x[i] - edge) <= 4 * EPS * (abs(x0[i]) + abs(edge)) else x[i]
        f, has_gradient = try_point(objective, x, g)
        row_values(state.rows, x, c)
        tried, penalty_rise = f, 0.0
        for j in range(len(c)):
            miss = abs(excess(state.rows, j, c[j]))
            tried += weight(state, j) * miss
            penalty_rise += weight(state, j) * (miss - abs(excess(state.rows, j, state.c[j])))
        if -math.inf < tried <= merit - 1e-4 * t * gain + (blur if t * gain <= blur else 0.0):
            if not has_gradient:
                value_and_gradient(objective, x, g)
            if linearize(state, x, g, state.trial_J):
                return t, f, tried
            tried = math.nan
        curved_away = trial == 0 and t == 1 and penalty_rise > 0.1 * abs(tried - merit)
        if curved_away and second_order_correction(state, search):
            continue
        if t * gain <= blur and math.isfinite(tried):
            break
        if math.isfinite(tried):
            parabola = t * gain / (2 * (tried - merit + t * gain))
            t *= min(max(parabola, 0.1 if trial < 4 else 0.01), 0.5)
        else:  # Often only the bound itself is undefined.
            t *= 0.9 if trial == 0 else 0.3 if trial < 4 else 0.01
    return 0.0, merit, merit


@helper
def second_order_correction(state: State, search: Search) -> bool:
    """Correct the path for the curvature that the constraints showed at its end, if that works."""
    d, Bd, e, Be, c = state.path[0], state.path[1], state.path[2], state.path[3], state.trial_c
    for j in range(len(c)):
        c[j] -= dot(d, state.J[j])
    if (
        math.isfinite(largest(c))
        and solve_subproblem(state, search, c, 1.0, e, Be) == Outcome.SOLVED
    ):
        add_to(e, -1.0, d)
        add_to(Be, -1.0, Bd)
        if in_scales(state, search.x, e, 1.0) <= in_scales(state, search.x, d, 1.0):
            return True
    fill(e, 0.0)
    fill(Be, 0.0)
    return False


@helper
def move(state: State, search: Search, t: float, f: float) -> None:
    """Go to the trial point, which lies at step t and has the value f, and learn from the step."""
    x, g, s, y, Bs = search.x, search.g, state.trial[0], state.trial[1], state.path[1]
    for i in range(len(x)):
        x[i], s[i] = s[i], s[i] - x[i]
        g[i], y[i] = y[i], y[i] - g[i]
        Bs[i] = t * (Bs[i] + t * state.path[3, i])
    for j in range(len(state.c)):
        old, new = state.J[j], state.trial_J[j]
        for i in range(len(x)):
            y[i] -= state.multipliers[j] * (new[i] - old[i])
            old[i] = new[i]
        state.weights[j] = weight(state, j)
    copy(state.trial_c, state.c)
    search.progress.value, search.progress.step_length = f, norm(s)
    damped_bfgs_update(state, s, y, Bs)


@kernel
def run(objective: int, progress: int, memory: Floats, n: int, options: Floats) -> int:
    search = open_search(objective, progress, memory, n)
    search.progress.gradient_free = 1  # The objective's own gradient is no reason to stop.
    return drive(start, step, reserve_state(search, options), search)


class Estimates(NamedTuple):
    """The first three arrays of a `State`."""

    c: Floats
    multipliers: Floats
    scales: Floats


def read_iterate(run: Run, m: int) -> Estimates:
    """Return views of the values and multipliers of the m rows, and of the variables' scales."""
    state = run.state
    return Estimates(state[:m], state[m : 2 * m], state[2 * m : 2 * m + run.n])


@dataclass(frozen=True, repr=False)
class SQP(Method):
    """Sequential quadratic programming, for constraints.

    Each step minimises a quasi-Newton model within the bounds and the linearised constraints.
    The start need not be feasible. It suits up to about a thousand variables.

    >>> import talweg as tw
    >>> result = tw.minimize("x + y", [0, 0], method=tw.SQP(), constraints="x^2 + y^2 <= 2")
    >>> result.x.round(6), result.multipliers.round(6)
    (array([-1., -1.]), array([0.5]))
    """

    name = "sqp"
    aliases = ("slsqp",)
    rule = "a quasi-Newton step within the linearised constraints"
    cost = "about one gradient and Jacobian, and O(n³)"
    run = staticmethod(run)

    @cached_property
    def packed(self) -> Floats:
        """The table of the constraints: by default, of none."""
        table = np.zeros(HEADER)
        table[ACCURACY] = 16 * EPS
        return table

    def under(self, table: Floats) -> "SQP":
        """Return this method for one solve, under the constraints in `table`."""
        method = object.__new__(SQP)
        vars(method).update(packed=table, memory_sizes=_memory_sizes(table.item(ROWS)))
        return method

    def check_size(self, n: int) -> None:
        if n > MAX_VARIABLES:
            raise ValueError(
                f"SQP keeps n by n matrices, and takes at most {MAX_VARIABLES:,} variables, "
                f"not {n:,}. Leave the method to Talweg, which has others for large problems."
            )


@lru_cache(maxsize=64)
def _memory_sizes(rows: float) -> dict[int, int]:
    return {}
