"""The BFGS quasi-Newton method, with self-scaling and an active set for bounds."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from talweg.methods.driver import drive, is_bound_active
from talweg.methods.line_search_method import (
    LineSearchStatus,
    WolfeMethod,
    accept_step,
    projected_gradient,
    reserve_status,
    search_along,
    start_status,
)
from talweg.methods.quasi_newton.base import (
    GIVE_UP,
    RESTART,
    biggs_factor,
    initial_diagonal,
    recovery_action,
)
from talweg.methods.search import Search, Stop, matrix, open_search, vector
from talweg.native.kernel import Floats, helper, kernel
from talweg.native.vectors import dot, fill
from talweg.problem.objective import bounds, is_bounded

MAX_VARIABLES = 20_000  # The inverse Hessian then takes 3.2 GB.
PATIENCE = 3
"""Successive steps that may neither lower the value nor halve the predicted reduction."""


class BFGSState(NamedTuple):
    H: Floats  # the inverse Hessian approximation, zero for variables at active bounds
    saved_diagonal: Floats  # for such a variable, the diagonal entry to restore on its release
    H0: Floats  # the diagonal H0, which replaces H until a step along it succeeds
    d: Floats
    s: Floats
    y: Floats
    status: LineSearchStatus
    c1: float
    c2: float


@helper
def start(state: BFGSState, search: Search) -> None:
    start_status(state.status, search)
    if state.H[0, 0] == 0:  # Otherwise `prime` has set it.
        initial_diagonal(state.status, search, state.H0)
        reset_to_H0(state)


@helper
def reset_to_H0(state: BFGSState) -> None:
    for i in range(len(state.d)):
        fill(state.H[i], 0.0)
        state.H[i, i], state.saved_diagonal[i] = state.H0[i], 0.0


@helper
def step(state: BFGSState, search: Search) -> Stop:
    H, saved_diagonal, H0, d, s, y, status, c1, c2 = state
    bounded = is_bounded(search.objective)
    while True:
        g = search.g
        if bounded:
            update_active_set(H, saved_diagonal, search, s)
            projected_gradient(search, y)
            g = y
        for i in range(len(d)):
            d[i] = -H0[i] * g[i] if status.is_guess else -dot(H[i], g)
        stop, f = search_along(status, search, d, c1, c2, PATIENCE, s, y)
        if stop == Stop.NOT_YET:
            break
        action = recovery_action(status, search, stop, d, s)
        if action == GIVE_UP:
            return stop
        if action == RESTART:
            initial_diagonal(status, search, H0)
    if status.is_guess:  # Only now, so that a failed restart does not discard H.
        reset_to_H0(state)
        if bounded:
            update_active_set(H, saved_diagonal, search, d)

    decrease, sy, yHy = search.progress.value - f, 0.0, 0.0
    accept_step(search, f, s, y)
    for i in range(len(y)):
        d[i] = dot(H[i], y)
        sy, yHy = sy + s[i] * y[i], yHy + y[i] * d[i]
    if 0 < sy < math.inf and 0 < yHy < math.inf:
        # BFGS is slow to correct an H that is too small. So H is scaled up whenever s'y > y'H y
        # (self-scaling; Al-Baali, 1998), and H0 is scaled to err on the large side.
        factor = biggs_factor(status, search, decrease, s, sy)
        ratio = sy / (factor * yHy)
        scale = 4 * ratio if status.is_guess else max(ratio, 1.0)
        update_inverse_hessian(H, s, d, sy, yHy, scale, factor)
        for i in range(len(y) * bounded):
            saved_diagonal[i] *= scale
        status.is_guess = 0
    return stop


@helper
def update_inverse_hessian(
    H: Floats, s: Floats, Hy: Floats, sy: float, yHy: float, scale: float, factor: float
) -> None:
    """Apply the BFGS update to `scale * H`, for the secant equation H (factor y) = s.

    `Hy`, `sy` and `yHy` are H y, s'y and y'H y before the scaling. Hy is overwritten.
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
def update_active_set(H: Floats, saved_diagonal: Floats, search: Search, column: Floats) -> None:
    """Make H the inverse of the reduced Hessian, in the variables at no active bound.

    A variable whose bound becomes active is eliminated by a Schur complement.
    """
    x, g = search.x, search.g
    lower, upper = bounds(search.objective, len(x))
    for k in range(len(x)):
        is_active = is_bound_active(x[k], g[k], lower[k], upper[k])
        if saved_diagonal[k] > 0 and not is_active:
            H[k, k], saved_diagonal[k] = saved_diagonal[k], 0.0
        elif is_active and H[k, k] > 0:
            saved_diagonal[k] = H[k, k]
            for i in range(len(x)):
                column[i] = H[k, i] / math.sqrt(saved_diagonal[k])
            for i in range(len(x)):
                if column[i] != 0:
                    for j in range(len(x)):
                        H[i, j] -= column[i] * column[j]
            for i in range(len(x)):
                H[i, k] = H[k, i] = 0.0


@kernel
def run(objective: int, progress: int, memory: Floats, n: int, options: Floats) -> int:
    search = open_search(objective, progress, memory, n)
    H, saved_diagonal, H0 = matrix(search, n, n), vector(search, n), vector(search, n)
    d, s, y = vector(search, n), vector(search, n), vector(search, n)
    state = BFGSState(
        H, saved_diagonal, H0, d, s, y, reserve_status(search), options[0], options[1]
    )
    return drive(start, step, state, search)


@dataclass(frozen=True, repr=False)
class BFGS(WolfeMethod):
    """The BFGS quasi-Newton method, with a dense approximation of the inverse Hessian.

    The first choice for smooth functions of up to a few hundred variables: it converges
    superlinearly from gradients alone. With the step s and the change y in the gradient g::

        x -= t*H g
        H = (I - s y'/s'y) H (I - y s'/s'y) + s s'/s'y

    The step size t meets the Wolfe conditions. Before each update, y is scaled as by Biggs (1971),
    and H as by Al-Baali (1998). See Nocedal and Wright, "Numerical Optimization", section 6.1.

    Parameters
    ----------
    c1 : float, default 1e-4
        The constant of the sufficient-decrease (Armijo) condition.
    c2 : float, default 0.9
        The constant of the curvature condition. It must exceed `c1`.

    Examples
    --------
    >>> import talweg as tw
    >>> tw.minimize(lambda x: (x[0] - 1) ** 2 + x[1] ** 2, [3, 2], method=tw.BFGS()).success
    True
    """

    name = "bfgs"
    rule = "x -= t*H g, where H approximates the inverse Hessian"
    cost = "about one gradient, and O(n²)"
    run = staticmethod(run)

    def check_size(self, n: int) -> None:
        self.require_at_most(MAX_VARIABLES, n)

    def inverse_hessian(self, state: Floats, n: int) -> Floats:
        return state[: n * n].reshape(n, n).copy()

    def prime(self, state: Floats, n: int, H: Floats) -> None:
        """Set the initial inverse Hessian of a run that has not begun.

        Parameters
        ----------
        state : ndarray
            The memory that the method has reserved in the run.
        n : int
            The number of variables.
        H : ndarray, shape (n, n) or (n,)
            The matrix or its diagonal.
        """
        state[: n * n] = (np.diag(H) if H.ndim == 1 else H).ravel()
