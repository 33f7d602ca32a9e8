"""Steepest descent with a backtracking (Armijo) or Wolfe line search."""

import math
from typing import NamedTuple

from talweg.methods.driver import drive
from talweg.methods.line_search import (
    FAR,
    linear_change,
    projected_step,
    refine_gradient,
    value_noise,
)
from talweg.methods.line_search_method import (
    LineSearchStatus,
    accept_step,
    projected_gradient,
    reserve_status,
    search_along,
    start_status,
)
from talweg.methods.search import Search, Stop, open_search, vector
from talweg.native.kernel import Floats, helper, kernel
from talweg.native.vectors import norm
from talweg.problem.objective import try_point, value_and_gradient

PATIENCE = 5_000
"""The iterations allowed without progress: if H is ill-conditioned, -g'd is slow to halve."""


class SteepestDescentState(NamedTuple):
    status: LineSearchStatus
    last_rate: Floats  # of length 1
    d: Floats
    s: Floats
    y: Floats
    lr: float  # or 0, to start from the last step size
    c1: float
    c2: float
    shrink: float  # or 0, for a Wolfe search


@helper
def start(state: SteepestDescentState, search: Search) -> None:
    start_status(state.status, search)


@helper
def step(state: SteepestDescentState, search: Search) -> Stop:
    status, last_rate, d, s, y, lr, c1, c2, shrink = state
    while True:
        projected_gradient(search, d)
        g_norm = norm(d)
        rate = lr or last_rate[0] / (shrink or 1.0) or 1 / g_norm
        for i in range(len(d)):
            d[i] *= -rate
        if shrink:
            stop, f = backtrack(search, d, c1, shrink, s, y)
        else:
            stop, f = search_along(status, search, d, c1, c2, PATIENCE, s, y)
        if stop == Stop.NOT_YET:
            break
        if stop == Stop.UNBOUNDED or not refine_gradient(search, s):
            return stop
    accept_step(search, f, s, y)
    last_rate[0] = search.progress.step_length / g_norm
    return Stop.NOT_YET


@helper
def backtrack(
    search: Search, d: Floats, c1: float, shrink: float, x: Floats, g: Floats
) -> tuple[Stop, float]:
    """Shorten the step d until it meets Armijo's condition, and put its point in x and g."""
    objective, f0, t = search.objective, search.progress.value, 1.0
    if not norm(d) < FAR:
        return Stop.UNBOUNDED, f0
    while projected_step(objective, search.x, t, d, x):
        f, has_gradient = try_point(objective, x, g)
        predicted = linear_change(search.x, search.g, x)
        if f < f0 and f <= f0 + c1 * predicted:
            if not has_gradient:
                value_and_gradient(objective, x, g)
            if f == -math.inf or not math.isnan(norm(g)):
                return Stop.NOT_YET, f
        if -predicted <= value_noise(objective, f0):
            break
        t *= shrink
    return Stop.ROUNDING, f0


@kernel
def run(objective: int, progress: int, memory: Floats, n: int, options: Floats) -> int:
    search = open_search(objective, progress, memory, n)
    status, last_rate = reserve_status(search), vector(search, 1)
    d, s, y = vector(search, n), vector(search, n), vector(search, n)
    state = SteepestDescentState(
        status, last_rate, d, s, y, options[0], options[1], options[2], options[3]
    )
    return drive(start, step, state, search)
