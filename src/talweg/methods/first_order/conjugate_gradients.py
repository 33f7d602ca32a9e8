"""Nonlinear conjugate gradients."""

from dataclasses import dataclass
from typing import NamedTuple

from talweg.methods.driver import drive, starts_on_plateau
from talweg.methods.line_search import sharpen_gradient, slope_along
from talweg.methods.options import FRACTION, option
from talweg.methods.quasi_newton.base import (
    MAX_RESTARTS,
    LineSearchStatus,
    QuasiNewton,
    free_gradient,
    move,
    reserve_status,
    search_along,
    start_status,
)
from talweg.methods.search import Search, Stop, open_search, vector
from talweg.native.kernel import Floats, helper, kernel
from talweg.native.vectors import add_scaled, dot, norm
from talweg.problem.objective import is_bounded


class State(NamedTuple):
    status: LineSearchStatus  # `guessing`: d is a guess, after which nothing is left to try
    d: Floats  # the next step to try
    s: Floats
    y: Floats
    free: Floats  # the gradient in the variables that no bound holds
    c1: float
    c2: float


@helper
def start(state: State, search: Search) -> None:
    start_status(state.status, search)
    go_downhill(state, search, 1.0)


@helper
def go_downhill(state: State, search: Search, length: float) -> None:
    """Make the next step one of this `length` against the gradient."""
    free_gradient(search, state.d)
    factor = -length / norm(state.d)
    for i in range(len(state.d)):
        state.d[i] *= factor
    state.status.guessing = 1


@helper
def step(state: State, search: Search) -> Stop:
    status, d, s, y, g, c1, c2 = state
    if starts_on_plateau(search):
        return Stop.ROUNDING
    patience, failure = 20 + 2 * len(d), Stop.STALLED
    while True:
        stop, f = search_along(status, search, d, c1, c2, patience, s, y)
        if stop == Stop.NOT_YET:
            break
        if stop == Stop.UNBOUNDED:
            return stop
        failure = stop if stop == Stop.ROUNDING else failure
        if sharpen_gradient(search, s) or (stop == Stop.STALLED and not status.guessing):
            go_downhill(state, search, search.progress.step_length or 1.0)
        elif status.guessing or status.idle >= patience or status.restarts >= MAX_RESTARTS:
            return failure
        else:  # The step may be too short to show a gain, if the last line curved far more.
            add_scaled(d, 1e6, d, d)
            status.guessing, status.restarts = 1, status.restarts + 1
    move(search, f, s, y)

    free_gradient(search, g)
    if is_bounded(search.objective):
        for i in range(len(g)):
            if g[i] != search.g[i]:
                s[i] = y[i] = 0.0
    sy = dot(s, y)
    beta = max(dot(g, y) / sy, 0.0)
    for i in range(len(d)):
        d[i] = beta * s[i] - g[i]
    slope = slope_along(search.objective, search.x, search.g, d)
    if sy > 0 and slope < -1e-3 * dot(g, g):
        # To the lowest point of the line, if it curves as the last one did.
        t = -slope / dot(d, d) * (dot(s, s) / sy)
        for i in range(len(d)):
            d[i] *= t
        status.guessing = 0
    else:
        go_downhill(state, search, search.progress.step_length)
    return Stop.NOT_YET


@kernel
def run(objective: int, progress: int, memory: Floats, n: int, options: Floats) -> int:
    search = open_search(objective, progress, memory, n)
    d, s, y, free = vector(search, n), vector(search, n), vector(search, n), vector(search, n)
    state = State(reserve_status(search), d, s, y, free, options[0], options[1])
    return drive(start, step, state, search)


@dataclass(frozen=True, repr=False)
class CG(QuasiNewton):
    """Conjugate gradients: each direction keeps what the last line search won.

    It needs the least memory of the methods that cope with a ravine. On a quadratic, with exact
    line searches, it ends in n steps. This is the formula of Hestenes and Stiefel (1952), with a
    fresh start wherever it turns negative. `c1` and `c2` are those of the Wolfe conditions.

    >>> import talweg as tw
    >>> tw.minimize("(1-x)^2 + 100(y-x^2)^2", [-1.2, 1], method=tw.CG()).x.round(5)
    array([1., 1.])
    """

    c2: float = option(0.1, FRACTION)

    name = "cg"
    aliases = ("conjugate-gradients",)
    rule = "d = beta*d - g; x += t*d"
    cost = "about 2 gradients, O(n)"
    run = staticmethod(run)
