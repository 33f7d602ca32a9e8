"""Newton's method with Levenberg-Marquardt damping, controlled by the gain ratio."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from talweg.methods.damping import damping_factor
from talweg.methods.driver import drive, gradient_norm
from talweg.methods.line_search import projected_step, refine_gradient, value_noise
from talweg.methods.line_search_method import (
    LineSearchStatus,
    accept_step,
    projected_gradient,
    reserve_status,
    start_status,
)
from talweg.methods.method import Method
from talweg.methods.newton.linear_systems import MAX_VARIABLES, reduced_hessian, solve_shifted
from talweg.methods.options import POSITIVE, option
from talweg.methods.search import FAR, Search, Stop, matrix, open_search, vector
from talweg.native.kernel import Floats, helper, kernel
from talweg.native.vectors import EPS, add_scaled, dot, fill, largest, norm
from talweg.problem.objective import try_point, value_and_gradient

PATIENCE = 200
"""Successive negligible steps that end a run. At a singular minimum they may never cease."""


class DampedNewtonState(NamedTuple):
    status: LineSearchStatus
    mu: Floats  # of length 1; zero until the first Hessian gives it a scale
    H: Floats
    L: Floats
    g: Floats  # the projected gradient
    d: Floats
    s: Floats
    y: Floats
    damping: float


@helper
def start(state: DampedNewtonState, search: Search) -> None:
    start_status(state.status, search)


@helper
def step(state: DampedNewtonState, search: Search) -> Stop:
    status, progress, before = state.status, search.progress, search.progress.value
    if largest(search.x) > FAR:
        return Stop.UNBOUNDED
    if status.idle >= PATIENCE:
        return Stop.ROUNDING
    refine_gradient(search, state.s)  # Cheap beside a finite-difference Hessian.
    H_max = reduced_hessian(search, state.H, state.d)
    if not math.isfinite(H_max):  # Fall back to gradient steps, which may leave this region.
        H_max = 0.0
        for i in range(len(state.H)):
            fill(state.H[i], 0.0)
    projected_gradient(search, state.g)
    mu = state.mu[0] or state.damping * H_max or norm(state.g)
    stop = damped_step(state, search, mu, H_max)
    # At a singular minimum of value 0, negligible decreases can go on for ever.
    is_negligible = before - progress.value <= EPS * EPS * (status.first_value - progress.value)
    is_short = progress.step_length <= 1e-8 * (status.first_size or largest(search.x))
    status.idle = status.idle + 1 if is_negligible and is_short else 0
    return stop


@helper
def damped_step(state: DampedNewtonState, search: Search, mu: float, H_max: float) -> Stop:
    """Increase mu until a step lowers the value, take it, and update mu by the gain ratio rho."""
    _, _, H, L, g, d, s, y, _ = state
    objective, f0 = search.objective, search.progress.value
    noise, growth, is_first = value_noise(objective, f0), 2.0, True
    max_step = search.progress.max_step
    while 0 < mu < math.inf:
        if solve_shifted(H, mu, g, L, d, objective) and not (max_step and norm(d) > max_step):
            moves = projected_step(objective, search.x, 1.0, d, s)
            is_below_noise = not moves or -dot(g, d) <= 16 * noise
            if is_below_noise and is_first and mu > EPS * EPS * H_max > 0:
                mu, is_first = EPS * EPS * H_max, False  # Retry with almost no damping.
                continue
            if not moves:
                break
            add_scaled(s, -1.0, search.x, d)
            predicted = 0.0
            for i in range(len(d)):
                predicted -= d[i] * (g[i] + dot(H[i], d) / 2)
            f, has_gradient = try_point(objective, s, y)
            decreases = f < f0 and predicted > 0 and not is_below_noise
            if decreases or (is_below_noise and f <= f0 + 16 * noise and not objective.differenced):
                if not has_gradient:
                    value_and_gradient(objective, s, y)
                g_norm = gradient_norm(objective, s, y, 2.0)
                # Below the noise in the values, accept a step that halves the gradient norm.
                if (decreases and (g_norm < math.inf or f == -math.inf)) or g_norm < 0.5 * norm(g):
                    rho = (f0 - f) / predicted if decreases else 1.0
                    state.mu[0] = mu * damping_factor(rho, 1 / 3)
                    accept_step(search, f, s, y)
                    return Stop.NOT_YET
            if is_below_noise:
                break
            is_first = False
        mu, growth = mu * growth, min(2 * growth, 16.0)
    return Stop.ROUNDING


@kernel
def run(objective: int, progress: int, memory: Floats, n: int, options: Floats) -> int:
    search = open_search(objective, progress, memory, n)
    H, L, v = matrix(search, n, n), matrix(search, n, n), matrix(search, 4, n)
    status, mu = reserve_status(search), vector(search, 1)
    state = DampedNewtonState(status, mu, H, L, v[0], v[1], v[2], v[3], options[0])
    return drive(start, step, state, search)


@dataclass(frozen=True, repr=False)
class LevenbergMarquardt(Method):
    """Newton's method with Levenberg-Marquardt damping, for any smooth function.

    A large damping mu gives short gradient steps, and a small one Newton's step::

        solve (H + mu*I) d = -g
        rho = (f(x) - f(x + d)) / -(g'd + d'H d/2)

    If the gain ratio rho is positive, the step is taken and mu is multiplied by `max(1/3, 1 -
    (2*rho - 1)**3)`, the rule of Nielsen (1999). Otherwise mu increases. For sums of squares,
    `least_squares` and `curve_fit` need no Hessian.

    Parameters
    ----------
    damping : float, default 0.001
        The initial mu, relative to the largest entry of the Hessian.

    Examples
    --------
    >>> import talweg as tw
    >>> method = tw.LevenbergMarquardt()
    >>> tw.minimize("(1-x)^2 + 100(y-x^2)^2", [-1.2, 1], method=method).x.round(5)
    array([1., 1.])
    """

    damping: float = option(1e-3, POSITIVE)

    name = "lm"
    aliases = ("levenberg-marquardt", "damped-newton")
    rule = "solve (H + mu*I) d = -g; x += d"
    cost = "1 Hessian, O(n³)"
    limits_steps = True
    run = staticmethod(run)

    def check_size(self, n: int) -> None:
        self.require_at_most(MAX_VARIABLES, n)
