"""Newton's method with the damping of Levenberg and Marquardt."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from talweg.methods.damping import damping_factor
from talweg.methods.driver import drive, gradient_norm
from talweg.methods.line_search import FAR, noise_in, place, sharpen_gradient
from talweg.methods.method import Method
from talweg.methods.newton.linear_systems import MAX_VARIABLES, free_hessian, solve_shifted
from talweg.methods.options import POSITIVE, option
from talweg.methods.quasi_newton.base import (
    LineSearchStatus,
    free_gradient,
    move,
    reserve_status,
    start_status,
)
from talweg.methods.search import Search, Stop, matrix, open_search, vector
from talweg.native.kernel import Floats, helper, kernel
from talweg.native.vectors import EPS, add_scaled, dot, fill, largest, norm
from talweg.problem.objective import try_point, value_and_gradient

PATIENCE = 200


class State(NamedTuple):
    status: LineSearchStatus
    mu: Floats  # of length 1; zero until the first Hessian gives it a scale
    H: Floats
    L: Floats
    g: Floats  # the gradient in the variables that no bound holds
    d: Floats
    s: Floats
    y: Floats
    damping: float


@helper
def start(state: State, search: Search) -> None:
    start_status(state.status, search)


@helper
def step(state: State, search: Search) -> Stop:
    status, progress, before = state.status, search.progress, search.progress.value
    if largest(search.x) > FAR:
        return Stop.UNBOUNDED
    if status.idle >= PATIENCE:
        return Stop.ROUNDING
    sharpen_gradient(search, state.s)  # Cheap beside a Hessian from differences.
    size = free_hessian(search, state.H, state.d)
    if not math.isfinite(size):  # Steps along the gradient may yet lead away from here.
        size = 0.0
        for i in range(len(state.H)):
            fill(state.H[i], 0.0)
    free_gradient(search, state.g)
    mu = state.mu[0] or state.damping * size or norm(state.g)
    stop = damped_step(state, search, mu, size)
    # At a singular minimum of value 0, steps can go on gaining nothing that matters.
    is_slight = before - progress.value <= EPS * EPS * (status.first_value - progress.value)
    is_short = progress.step_length <= 1e-8 * (status.first_size or largest(search.x))
    status.idle = status.idle + 1 if is_slight and is_short else 0
    return stop


@helper
def damped_step(state: State, search: Search, mu: float, size: float) -> Stop:
    """Raise mu until a step lowers the value, take that step, and revise mu by how well it did."""
    _, _, H, L, g, d, s, y, _ = state
    objective, f0 = search.objective, search.progress.value
    noise, growth, is_first = noise_in(objective, f0), 2.0, True
    while 0 < mu < math.inf:
        if solve_shifted(H, mu, g, L, d, objective):
            moves = place(objective, search.x, 1.0, d, s)
            is_lost = not moves or -dot(g, d) <= 16 * noise
            if is_lost and is_first and mu > EPS * EPS * size > 0:
                mu, is_first = EPS * EPS * size, False  # It may be the damping that holds it back.
                continue
            if not moves:
                break
            add_scaled(s, -1.0, search.x, d)
            promise = 0.0
            for i in range(len(d)):
                promise -= d[i] * (g[i] + dot(H[i], d) / 2)
            f, has_gradient = try_point(objective, s, y)
            falls = f < f0 and promise > 0 and not is_lost
            if falls or (is_lost and f <= f0 + 16 * noise and not objective.differenced):
                if not has_gradient:
                    value_and_gradient(objective, s, y)
                slope = gradient_norm(objective, s, y, 2.0)
                # Where values can no longer tell, the gradient does.
                if (falls and (slope < math.inf or f == -math.inf)) or slope < 0.5 * norm(g):
                    rho = (f0 - f) / promise if falls else 1.0
                    state.mu[0] = mu * damping_factor(rho, 1 / 3)
                    move(search, f, s, y)
                    return Stop.NOT_YET
            if is_lost:
                break
            is_first = False
        mu, growth = mu * growth, min(2 * growth, 16.0)
    return Stop.ROUNDING


@kernel
def run(objective: int, progress: int, memory: Floats, n: int, options: Floats) -> int:
    search = open_search(objective, progress, memory, n)
    H, L, v = matrix(search, n, n), matrix(search, n, n), matrix(search, 4, n)
    state = State(
        reserve_status(search), vector(search, 1), H, L, v[0], v[1], v[2], v[3], options[0]
    )
    return drive(start, step, state, search)


@dataclass(frozen=True, repr=False)
class LevenbergMarquardt(Method):
    """Damped Newton: short steps down the gradient while the model fails, then Newton's own.

    The first mu is `damping` times the Hessian's largest entry. It then follows the ratio of the
    fall to the predicted fall, by the rule of Nielsen (1999).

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
    run = staticmethod(run)

    def check_size(self, n: int) -> None:
        self.require_at_most(MAX_VARIABLES, n)
