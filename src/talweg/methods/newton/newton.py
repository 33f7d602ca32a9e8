"""Newton's method: pure, safeguarded, and without the matrix."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from talweg.methods.driver import drive, starts_on_plateau
from talweg.methods.line_search import FAR, noise_in, place, sharpen_gradient
from talweg.methods.method import Method
from talweg.methods.newton.linear_systems import (
    MAX_VARIABLES,
    free_hessian,
    solve_by_lu,
    solve_shifted,
)
from talweg.methods.options import FLAG, option
from talweg.methods.quasi_newton.base import (
    LineSearchStatus,
    free_gradient,
    move,
    reserve_status,
    search_along,
    start_status,
)
from talweg.methods.search import Search, Stop, matrix, open_search, vector
from talweg.native.kernel import Floats, helper, inlined, kernel
from talweg.native.vectors import add_scaled, copy, dot, fill, largest, norm
from talweg.problem.objective import hessian_times, value_and_gradient

DENSE = 300
"""Up to this many variables, forming the Hessian is the default."""
C1, C2, PATIENCE = 1e-4, 0.9, 3


class State(NamedTuple):
    status: LineSearchStatus
    first_slope: Floats  # of length 1
    H: Floats  # without rows if the method is matrix-free, as is L
    L: Floats
    g: Floats  # the gradient in the variables that no bound holds
    d: Floats
    s: Floats
    y: Floats
    r: Floats


@helper
def start(state: State, search: Search) -> None:
    start_status(state.status, search)
    free_gradient(search, state.g)
    state.first_slope[0] = norm(state.g)


@helper
def pure_step(state: State, search: Search) -> Stop:
    """Jump to the stationary point of the quadratic model, whatever kind it is."""
    _, _, H, _, g, d, s, y, _ = state
    objective, progress = search.objective, search.progress
    free_gradient(search, g)
    if not math.isfinite(free_hessian(search, H, d)):
        return Stop.UNDEFINED
    if not solve_by_lu(H, g, d, objective):
        return Stop.STALLED
    is_tiny = norm(d) <= 1e-8 * norm(search.x)
    is_futile = is_tiny or abs(dot(g, d)) <= noise_in(objective, progress.value)
    has_settled = is_futile and progress.nit > 0 and norm(d) >= progress.step_length
    if has_settled or not place(objective, search.x, 1.0, d, s):
        return Stop.ROUNDING
    f = value_and_gradient(objective, s, y)
    if f == math.inf or largest(s) > FAR:
        return Stop.DIVERGED
    if math.isnan(f):
        return Stop.UNDEFINED
    move(search, f, s, y)
    return Stop.NOT_YET


@helper
def safe_step(state: State, search: Search) -> Stop:
    """Search along the Newton step of a Hessian that has been made positive definite."""
    status, _, H, _, g, d, s, y, _ = state
    if starts_on_plateau(search):
        return Stop.ROUNDING
    while True:
        free_gradient(search, g)
        if not (
            modified_newton_direction(state, search)
            if len(H)
            else newton_cg_direction(state, search)
        ):
            fill(d, 0.0)  # The curvature is of no help.
            add_scaled(d, -1 / norm(g), g, d)
        stop, f = search_along(status, search, d, C1, C2, PATIENCE, s, y)
        if stop == Stop.NOT_YET:
            move(search, f, s, y)
        if stop in (Stop.NOT_YET, Stop.UNBOUNDED) or not sharpen_gradient(search, s):
            return stop


@helper
def modified_newton_direction(state: State, search: Search) -> bool:
    """Solve for d, with a multiple of the identity added to the Hessian if it needs one."""
    objective, H, L, g, d = search.objective, state.H, state.L, state.g, state.d
    size = free_hessian(search, H, d)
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
        # A shift that is only just enough would give a step without bound.
        solve_shifted(H, 2 * shift, g, L, d, objective)
    return math.isfinite(largest(d))


@helper
def newton_cg_direction(state: State, search: Search) -> bool:
    """Solve for d by conjugate gradients: roughly at first, and up to any negative curvature."""
    _, first_slope, _, _, g, d, p, Hp, r = state
    fill(d, 0.0)
    add_scaled(d, -1.0, g, r)
    copy(r, p)
    rr = dot(r, r)
    enough = min(0.25, math.sqrt(rr) / first_slope[0]) * rr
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
        if rr <= enough:
            break
        add_scaled(r, rr / before, p, p)
    return True


@inlined
def open_state(search: Search, n: int, rows: int) -> State:
    status, first_slope = reserve_status(search), vector(search, 1)
    H, L, v = matrix(search, rows, n), matrix(search, rows, n), matrix(search, 5, n)
    return State(status, first_slope, H, L, v[0], v[1], v[2], v[3], v[4])


@kernel
def run_pure(objective: int, progress: int, memory: Floats, n: int, options: Floats) -> int:
    search = open_search(objective, progress, memory, n)
    return drive(start, pure_step, open_state(search, n, n), search)


@kernel
def run_safe(objective: int, progress: int, memory: Floats, n: int, options: Floats) -> int:
    search = open_search(objective, progress, memory, n)
    return drive(start, safe_step, open_state(search, n, n if n <= options[0] else 0), search)


@dataclass(frozen=True, repr=False)
class Newton(Method):
    """Steps to the minimum of the quadratic that the gradient and the Hessian describe.

    Near a minimum, each step doubles the number of correct digits. See Nocedal and Wright,
    "Numerical Optimization", sections 3.4 and 7.1.

    Args:
        pure: Takes the full step with the Hessian as it is, which leads to saddles and maxima
            as readily as to minima. Otherwise a line search follows a step that goes downhill.
        matrix_free: Solves for the step with products of the Hessian and a vector.
            It is the default above 300 variables.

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
        return run_pure if self.pure else run_safe

    def numbers(self) -> list[float]:
        return [{None: DENSE, False: math.inf, True: 0}[self.matrix_free]]

    def check_size(self, n: int) -> None:
        if self.pure or self.matrix_free is False:
            self.require_at_most(MAX_VARIABLES, n)
