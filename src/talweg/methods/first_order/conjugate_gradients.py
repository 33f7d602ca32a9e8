"""Nonlinear conjugate gradients, by the Hestenes-Stiefel formula with restarts (HS+)."""

from dataclasses import dataclass
from typing import NamedTuple

from talweg.methods.driver import drive, starts_on_plateau
from talweg.methods.line_search import directional_derivative, refine_gradient
from talweg.methods.line_search_method import (
    MAX_RESTARTS,
    LineSearchStatus,
    WolfeMethod,
    accept_step,
    projected_gradient,
    reserve_status,
    search_along,
    start_status,
)
from talweg.methods.options import FRACTION, option
from talweg.methods.search import Search, Stop, open_search, vector
from talweg.native.kernel import Floats, helper, kernel
from talweg.native.vectors import add_scaled, dot, norm
from talweg.problem.objective import is_bounded


class CGState(NamedTuple):
    status: LineSearchStatus  # `is_guess`: d is the last resort, after a restart
    d: Floats  # the next step to try
    s: Floats
    y: Floats
    free: Floats  # the projected gradient
    c1: float
    c2: float


@helper
def start(state: CGState, search: Search) -> None:
    start_status(state.status, search)
    restart(state, search, 1.0)


@helper
def restart(state: CGState, search: Search, length: float) -> None:
    """Restart: make d a steepest-descent step of this `length`."""
    projected_gradient(search, state.d)
    factor = -length / norm(state.d)
    for i in range(len(state.d)):
        state.d[i] *= factor
    state.status.is_guess = 1


@helper
def step(state: CGState, search: Search) -> Stop:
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
        if refine_gradient(search, s) or (stop == Stop.STALLED and not status.is_guess):
            restart(state, search, search.progress.step_length or 1.0)
        elif status.is_guess or status.idle >= patience or status.restarts >= MAX_RESTARTS:
            return failure
        else:  # The step may be too short to show a decrease, if the last curvature was far larger.
            add_scaled(d, 1e6, d, d)
            status.is_guess, status.restarts = 1, status.restarts + 1
    accept_step(search, f, s, y)

    projected_gradient(search, g)
    if is_bounded(search.objective):
        for i in range(len(g)):
            if g[i] != search.g[i]:
                s[i] = y[i] = 0.0
    sy = dot(s, y)
    beta = max(dot(g, y) / sy, 0.0)
    for i in range(len(d)):
        d[i] = beta * s[i] - g[i]
    slope = directional_derivative(search.objective, search.x, search.g, d)
    if sy > 0 and slope < -1e-3 * dot(g, g):  # Sufficient descent.
        # The exact step, if the curvature along d is that along s.
        t = -slope / dot(d, d) * (dot(s, s) / sy)
        for i in range(len(d)):
            d[i] *= t
        status.is_guess = 0
    else:
        restart(state, search, search.progress.step_length)
    return Stop.NOT_YET


@kernel
def run(objective: int, progress: int, memory: Floats, n: int, options: Floats) -> int:
    search = open_search(objective, progress, memory, n)
    d, s, y, free = vector(search, n), vector(search, n), vector(search, n), vector(search, n)
    state = CGState(reserve_status(search), d, s, y, free, options[0], options[1])
    return drive(start, step, state, search)


@dataclass(frozen=True, repr=False)
class CG(WolfeMethod):
    """Nonlinear conjugate gradients, with a Wolfe line search.

    It needs the least memory of the methods that cope with ill-conditioning. On a quadratic, with
    exact line searches, it ends in n steps. With y the last change in the gradient g::

        beta = max(g'y / d'y, 0)
        d = beta*d - g
        x += t*d

    This is the formula of Hestenes and Stiefel (1952), restarted wherever it is negative or d is
    not a direction of sufficient descent.

    Parameters
    ----------
    c1 : float, default 1e-4
        The constant of the sufficient-decrease (Armijo) condition.
    c2 : float, default 0.1
        The constant of the curvature condition. It must exceed `c1`.

    Examples
    --------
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
