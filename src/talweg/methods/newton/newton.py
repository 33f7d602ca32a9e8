"""Newton's method: pure, with Hessian modification and a line search, or truncated (Newton-CG)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from talweg.methods.driver import drive, starts_on_plateau
from talweg.methods.line_search import projected_step, refine_gradient, value_noise
from talweg.methods.line_search_method import (
    LineSearchStatus,
    accept_step,
    projected_gradient,
    reserve_status,
    search_along,
    start_status,
)
from talweg.methods.method import Method
from talweg.methods.newton.linear_systems import (
    MAX_VARIABLES,
    reduced_hessian,
    solve_by_lu,
    solve_shifted,
)
from talweg.methods.options import FLAG, option
from talweg.methods.search import FAR, Search, Stop, matrix, open_search, vector
from talweg.native.kernel import Floats, helper, inlined, kernel
from talweg.native.vectors import add_scaled, copy, dot, fill, largest, norm
from talweg.problem.objective import hessian_times, value_and_gradient

DENSE = 300
"""Up to this many variables, forming the Hessian is the default."""
C1, C2, PATIENCE = 1e-4, 0.9, 3
"""The usual Wolfe constants for Newton's method (Nocedal and Wright, 2006, section 3.1), and the
successive steps that may neither lower the value nor halve the predicted reduction."""


class NewtonState(NamedTuple):
    status: LineSearchStatus
    first_g_norm: Floats  # of length 1
    H: Floats  # without rows if the method is matrix-free, as is L
    L: Floats
    g: Floats  # the projected gradient
    d: Floats
    s: Floats
    y: Floats
    r: Floats


@helper
def start(state: NewtonState, search: Search) -> None:
    start_status(state.status, search)
    projected_gradient(search, state.g)
    state.first_g_norm[0] = norm(state.g)


@helper
def pure_step(state: NewtonState, search: Search) -> Stop:
    """Take the full step to the stationary point of the quadratic model, of whatever kind."""
    _, _, H, _, g, d, s, y, _ = state
    objective, progress = search.objective, search.progress
    projected_gradient(search, g)
    if not math.isfinite(reduced_hessian(search, H, d)):
        return Stop.UNDEFINED
    if not solve_by_lu(H, g, d, objective):
        return Stop.STALLED
    is_tiny = norm(d) <= 1e-8 * norm(search.x)
    is_negligible = is_tiny or abs(dot(g, d)) <= value_noise(objective, progress.value)
    has_stagnated = is_negligible and progress.nit > 0 and norm(d) >= progress.step_length
    if has_stagnated or not projected_step(objective, search.x, 1.0, d, s):
        return Stop.ROUNDING
    f = value_and_gradient(objective, s, y)
    if f == math.inf or largest(s) > FAR:
        return Stop.DIVERGED
    if math.isnan(f):
        return Stop.UNDEFINED
    accept_step(search, f, s, y)
    return Stop.NOT_YET


@helper
def line_search_step(state: NewtonState, search: Search) -> Stop:
    """Search along the modified Newton or Newton-CG direction, for the Wolfe conditions."""
    status, _, H, _, g, d, s, y, _ = state
    if starts_on_plateau(search):
        return Stop.ROUNDING
    while True:
        projected_gradient(search, g)
        if len(H):
            has_direction = modified_newton_direction(state, search)
        else:
            has_direction = newton_cg_direction(state, search)
        if not has_direction:  # Fall back to steepest descent.
            fill(d, 0.0)
            add_scaled(d, -1 / norm(g), g, d)
        stop, f = search_along(status, search, d, C1, C2, PATIENCE, s, y)
        if stop == Stop.NOT_YET:
            accept_step(search, f, s, y)
        if stop in (Stop.NOT_YET, Stop.UNBOUNDED) or not refine_gradient(search, s):
            return stop


@helper
def modified_newton_direction(state: NewtonState, search: Search) -> bool:
    """Solve for d by Cholesky, adding a multiple of the identity if H is not positive definite."""
    objective, H, L, g, d = search.objective, state.H, state.L, state.g, state.d
    size = reduced_hessian(search, H, d)
    if not 0 < size < math.inf:
        return False
    if not solve_shifted(H, 0.0, g, L, d, objective):
        lowest = 0.0
        for i in range(len(g)):
            lowest = min(lowest, H[i, i])
        shift = max(-2 * lowest, 1e-12 * size)
        while not solve_shifted(H, shift, g, L, d, objective):
            shift *= 8
            if not 0 < shift < math.inf:
                return False
        # A shift that barely suffices leaves the matrix nearly singular, and the step unbounded.
        solve_shifted(H, 2 * shift, g, L, d, objective)
    return math.isfinite(largest(d))


@helper
def newton_cg_direction(state: NewtonState, search: Search) -> bool:
    """Solve H d = -g by conjugate gradients, truncated at any negative curvature.

    The forcing term is min(1/2, √(|g|/|g0|)), where g0 is the first gradient.
    """
    _, first_g_norm, _, _, g, d, p, Hp, r = state
    fill(d, 0.0)
    add_scaled(d, -1.0, g, r)
    copy(r, p)
    rr = dot(r, r)
    rr_target = min(0.25, math.sqrt(rr) / first_g_norm[0]) * rr
    for k in range(2 * len(g) + 10):
        hessian_times(search.objective, search.x, p, Hp)
        for i in range(len(g)):
            Hp[i] = Hp[i] if g[i] == search.g[i] else 0.0
        curvature = dot(p, Hp)
        if not 0 < curvature < math.inf:
            return k > 0
        add_scaled(d, rr / curvature, p, d)
        add_scaled(r, -rr / curvature, Hp, r)
        before, rr = rr, dot(r, r)
        if rr <= rr_target:
            break
        add_scaled(r, rr / before, p, p)
    return True


@inlined
def open_state(search: Search, n: int, rows: int) -> NewtonState:
    status, first_g_norm = reserve_status(search), vector(search, 1)
    H, L, v = matrix(search, rows, n), matrix(search, rows, n), matrix(search, 5, n)
    return NewtonState(status, first_g_norm, H, L, v[0], v[1], v[2], v[3], v[4])


@kernel
def run_pure(objective: int, progress: int, memory: Floats, n: int, options: Floats) -> int:
    search = open_search(objective, progress, memory, n)
    return drive(start, pure_step, open_state(search, n, n), search)


@kernel
def run_line_search(objective: int, progress: int, memory: Floats, n: int, options: Floats) -> int:
    search = open_search(objective, progress, memory, n)
    rows = n if n <= options[0] else 0
    return drive(start, line_search_step, open_state(search, n, rows), search)


@dataclass(frozen=True, repr=False)
class Newton(Method):
    """Newton's method, with Hessian modification and a line search.

    It converges quadratically near a minimum whose Hessian H is positive definite::

        solve (H + tau*I) d = -g
        x += t*d

    The shift tau is zero if H is positive definite, and t meets the Wolfe conditions. See Nocedal
    and Wright, "Numerical Optimization", sections 3.4 and 7.1.

    Parameters
    ----------
    pure : bool, default False
        Whether to take the full step with the unmodified Hessian, which converges to saddle points
        and maxima as readily as to minima.
    matrix_free : bool, optional
        Whether to solve for d by conjugate gradients with Hessian-vector products (Newton-CG). It
        is the default above 300 variables.

    Examples
    --------
    >>> import talweg as tw
    >>> result = tw.minimize("x^2 - y^2", [1, 1], method=tw.Newton(pure=True))
    >>> print(result.nit, result.verdict)
    1 saddle
    """

    pure: bool = option(False, FLAG)
    matrix_free: bool | None = option(None, FLAG)

    name = "newton"
    rule = "solve H d = -g; x += t*d"
    cost = "1 Hessian, O(n³)"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.pure and self.matrix_free:
            raise ValueError("The options pure and matrix_free do not go together.")

    @property
    def run(self) -> Callable[..., int]:  # type: ignore[override]
        return run_pure if self.pure else run_line_search

    @property
    def limits_steps(self) -> bool:  # type: ignore[override]
        return not self.pure

    def numbers(self) -> list[float]:
        return [{None: DENSE, False: math.inf, True: 0}[self.matrix_free]]

    def check_size(self, n: int) -> None:
        if self.pure or self.matrix_free is False:
            self.require_at_most(MAX_VARIABLES, n)
