"""The BFGS quasi-Newton method."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from talweg.methods.driver import drive, is_blocked
from talweg.methods.quasi_newton.base import (
    GIVE_UP,
    GUESS_AGAIN,
    LineSearchStatus,
    QuasiNewton,
    free_gradient,
    guess_diagonal,
    move,
    reserve_status,
    search_along,
    second_opinion,
    start_status,
    steepening,
)
from talweg.methods.search import Search, Stop, matrix, open_search, vector
from talweg.native.kernel import Floats, helper, kernel
from talweg.native.vectors import dot, fill
from talweg.problem.objective import bounds, is_bounded

MAX_VARIABLES = 20_000
PATIENCE = 3


class State(NamedTuple):
    H: Floats  # the estimate of the inverse Hessian, zero in the variables that a bound holds
    held: Floats  # for such a variable, the diagonal entry that it gets back on its release
    guess: Floats  # the diagonal that stands in for H while the search is guessing
    d: Floats
    s: Floats
    y: Floats
    status: LineSearchStatus
    c1: float
    c2: float


@helper
def start(state: State, search: Search) -> None:
    start_status(state.status, search)
    if state.H[0, 0] == 0:  # Otherwise the caller has primed it.
        guess_diagonal(state.status, search, state.guess)
        adopt_guess(state)


@helper
def adopt_guess(state: State) -> None:
    for i in range(len(state.d)):
        fill(state.H[i], 0.0)
        state.H[i, i], state.held[i] = state.guess[i], 0.0


@helper
def step(state: State, search: Search) -> Stop:
    H, held, guess, d, s, y, status, c1, c2 = state
    bounded = is_bounded(search.objective)
    while True:
        g = search.g
        if bounded:
            hold_and_release(H, held, search, s)
            free_gradient(search, y)
            g = y
        for i in range(len(d)):
            d[i] = -guess[i] * g[i] if status.guessing else -dot(H[i], g)
        stop, f = search_along(status, search, d, c1, c2, PATIENCE, s, y)
        if stop == Stop.NOT_YET:
            break
        opinion = second_opinion(status, search, stop, d, s)
        if opinion == GIVE_UP:
            return stop
        if opinion == GUESS_AGAIN:
            guess_diagonal(status, search, guess)
    if status.guessing:  # Only now, so that a guess that leads nowhere does not cost the estimate.
        adopt_guess(state)
        if bounded:
            hold_and_release(H, held, search, d)

    fall, sy, yHy = search.progress.value - f, 0.0, 0.0
    move(search, f, s, y)
    for i in range(len(y)):
        d[i] = dot(H[i], y)
        sy, yHy = sy + s[i] * y[i], yHy + y[i] * d[i]
    if 0 < sy < math.inf and 0 < yHy < math.inf:
        # The update is slow to mend an H that is too small. So H is scaled up whenever it proves
        # so (Al-Baali, 1998), and a guess is scaled to err on the large side.
        factor = steepening(status, search, fall, s, sy)
        shortfall = sy / (factor * yHy)
        scale = 4 * shortfall if status.guessing else max(shortfall, 1.0)
        update_inverse_hessian(H, s, d, sy, yHy, scale, factor)
        for i in range(len(y) * bounded):
            held[i] *= scale
        status.guessing = 0
    return stop


@helper
def update_inverse_hessian(
    H: Floats, s: Floats, Hy: Floats, sy: float, yHy: float, scale: float, factor: float
) -> None:
    """Scale H and correct it so that H @ (factor * y) == s. Hy is overwritten.

    The other arguments are the products that they are named after, from before the scaling.
    """
    # H becomes scale * H + s w' + w s', with w kept in Hy.
    rho = 1 / sy
    half = (1 / factor + scale * yHy * rho) / 2
    for i in range(len(s)):
        Hy[i] = (half * s[i] - scale * Hy[i]) * rho
    for i in range(len(s)):
        for j in range(len(s)):
            H[i, j] = scale * H[i, j] + (s[i] * Hy[j] + Hy[i] * s[j])


@helper
def hold_and_release(H: Floats, held: Floats, search: Search, column: Floats) -> None:
    """Make H the inverse of the Hessian in just those variables that are free to move."""
    x, g = search.x, search.g
    lower, upper = bounds(search.objective, len(x))
    for k in range(len(x)):
        blocked = is_blocked(x[k], g[k], lower[k], upper[k])
        if held[k] > 0 and not blocked:
            H[k, k], held[k] = held[k], 0.0
        elif blocked and H[k, k] > 0:
            held[k] = H[k, k]
            for i in range(len(x)):
                column[i] = H[k, i] / math.sqrt(held[k])
            for i in range(len(x)):
                if column[i] != 0:
                    for j in range(len(x)):
                        H[i, j] -= column[i] * column[j]
            for i in range(len(x)):
                H[i, k] = H[k, i] = 0.0


@kernel
def run(objective: int, progress: int, memory: Floats, n: int, options: Floats) -> int:
    search = open_search(objective, progress, memory, n)
    H, held, guess = matrix(search, n, n), vector(search, n), vector(search, n)
    d, s, y = vector(search, n), vector(search, n), vector(search, n)
    state = State(H, held, guess, d, s, y, reserve_status(search), options[0], options[1])
    return drive(start, step, state, search)


@dataclass(frozen=True, repr=False)
class BFGS(QuasiNewton):
    """Quasi-Newton steps from a dense estimate of the inverse Hessian.

    The first choice for smooth functions of up to a few hundred variables: it converges
    superlinearly from gradients alone. `c1` and `c2` are the constants of the Wolfe conditions.
    See Nocedal and Wright, "Numerical Optimization", section 6.1.

    >>> import talweg as tw
    >>> tw.minimize(lambda x: (x[0] - 1) ** 2 + x[1] ** 2, [3, 2], method=tw.BFGS()).success
    True
    """

    name = "bfgs"
    rule = "x -= t*H g, where H learns the inverse Hessian from the steps"
    cost = "about one gradient, and O(n²)"
    run = staticmethod(run)

    def check_size(self, n: int) -> None:
        if n > MAX_VARIABLES:
            raise ValueError(
                f"BFGS keeps an n by n matrix, and takes at most {MAX_VARIABLES:,} variables, "
                f"not {n:,}. Use method='l-bfgs'."
            )

    def inverse_hessian(self, state: Floats, n: int) -> Floats:
        return state[: n * n].reshape(n, n).copy()

    def prime(self, state: Floats, n: int, H: Floats) -> None:
        """Give a search that has not begun a first inverse Hessian, or the diagonal of one."""
        state[: n * n] = (np.diag(H) if H.ndim == 1 else H).ravel()
