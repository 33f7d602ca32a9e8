"""Limited-memory BFGS: the two-loop recursion, from a diagonal H0 that is itself updated."""

import math
from ctypes import sizeof
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numba import types

from talweg.methods.driver import drive, is_bound_active
from talweg.methods.line_search_method import (
    STATUS_LENGTH,
    LineSearchStatus,
    WolfeMethod,
    accept_step,
    projected_gradient,
    reserve_status,
    search_along,
    start_status,
)
from talweg.methods.options import option, whole
from talweg.methods.quasi_newton.base import (
    GIVE_UP,
    RESTART,
    biggs_factor,
    initial_diagonal,
    recovery_action,
)
from talweg.methods.search import Progress, Search, Stop, matrix, open_search, vector
from talweg.native.kernel import (
    Floats,
    Integers,
    address_of_function,
    helper,
    inlined,
    kernel,
    summing,
)
from talweg.native.pointers import address_of, floats_at, integers_at, zeroed_space
from talweg.native.pool import share
from talweg.native.vectors import dot, fill
from talweg.problem.objective import bounds, is_bounded

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator

BLOCK = 1024
"""Variables to a block: few enough that the work vectors stay in the fastest cache."""
CACHE_LINE = 8
"""Floats to a cache line. Rows that are aligned to one are read 1.5 times as fast."""
PATIENCE = 8
"""Successive steps that may pass without progress. More than in BFGS, as convergence is linear."""
PARTS = 8
"""Of the variables, for the thread pool. A fixed number keeps the order of summation fixed."""
INNER_PRODUCTS, FIRST_LOOP, SECOND_LOOP = range(3)
_spare_progress = zeroed_space(sizeof(Progress))


class LBFGSState(NamedTuple):
    """The correction pairs lie in a ring buffer, whose next row holds the trial point."""

    status: LineSearchStatus
    D: Floats  # the diagonal initial matrix H0 of the recursion
    S: Floats  # the steps
    Y: Floats  # the changes in gradient
    R: Floats  # R[i, j] is S[i] @ Y[j], where pair i is no newer than pair j
    alpha: Floats  # with two zeros behind it
    beta: Floats
    d: Floats
    c1: float
    c2: float
    sums: Floats  # a row for each part of the variables
    job: Integers  # the arguments of `run`, from which another thread finds this state


@helper
def start(state: LBFGSState, search: Search) -> None:
    start_status(state.status, search)
    if state.D[0] == 0:  # Otherwise `prime` has set it.
        initial_diagonal(state.status, search, state.D)


@helper
def step(state: LBFGSState, search: Search) -> Stop:
    status, D, S, Y, _, _, _, d, c1, c2, _, _ = state
    while True:
        if not status.has_direction:
            lbfgs_direction(state, search)
            status.has_direction = 1
            if status.count == len(S):
                status.oldest, status.count = row(state, 1), status.count - 1
        s, y = S[row(state, status.count)][: len(d)], Y[row(state, status.count)][: len(d)]
        stop, f = search_along(status, search, d, c1, c2, PATIENCE, s, y)
        if stop == Stop.NOT_YET:
            break
        action = recovery_action(status, search, stop, d, s)
        status.has_direction = 0
        if action == GIVE_UP:
            return stop
        if action == RESTART:
            status.count = 0
            initial_diagonal(status, search, D)
    decrease = search.progress.value - f
    accept_step(search, f, s, y)
    factor = biggs_factor(status, search, decrease, s, dot(s, y))
    status.has_direction = 0
    if update_diagonal(D, s, y, factor, d):
        status.is_guess, status.count = 0, status.count + 1
    return stop


@helper
def row(state: LBFGSState, age: int) -> int:
    """Return the row of the pair that comes `age` places after the oldest."""
    place = state.status.oldest + age
    return place - len(state.S) if place >= len(state.S) else place


@helper
def lbfgs_direction(state: LBFGSState, search: Search) -> None:
    """Set d to -H g.

    This is the two-loop recursion, with its inner products taken from R, so that it reads the
    steps twice and the changes in gradient once, whatever the diagonal.
    """
    R, alpha, beta, count = state.R, state.alpha, state.beta, state.status.count
    newest = row(state, max(count - 1, 0))
    projected_gradient(search, state.d)
    over_all_variables(state, search, INNER_PRODUCTS)
    for k in range(count - 1, -1, -1):
        i = row(state, k)
        R[i, newest] = beta[k]
        for later in range(k + 1, count):
            alpha[k] -= R[i, row(state, later)] * alpha[later]
        alpha[k] /= R[i, i]

    over_all_variables(state, search, FIRST_LOOP)
    for k in range(count):
        i = row(state, k)
        for earlier in range(k):
            beta[k] += R[row(state, earlier), i] * alpha[earlier]
        alpha[k] -= beta[k] / R[i, i]
    over_all_variables(state, search, SECOND_LOOP)


@helper
def over_all_variables(state: LBFGSState, search: Search, stage: int) -> None:
    """Do one stage of the recursion, in parallel if n is large, with sums in alpha and beta."""
    progress, m = search.progress, len(state.S)
    parts = PARTS if progress.task else 1
    if progress.task:
        share(progress.pool, progress.task, (address_of(state.job), stage, 0), parts)
    else:
        over_some_variables(state, search, stage, 0, len(state.d), state.sums[0])
    if stage == INNER_PRODUCTS:
        fill(state.alpha, 0.0)
    fill(state.beta, 0.0)
    for part in range(parts):
        for k in range(m):
            state.alpha[k] += state.sums[part, k]
            state.beta[k] += state.sums[part, m + k]


@helper
def over_some_variables(
    state: LBFGSState, search: Search, stage: int, first: int, end: int, sums: Floats
) -> None:
    D, S, Y, count, m = state.D, state.S, state.Y, state.status.count, len(state.S)
    newest = Y[row(state, max(count - 1, 0))]
    fill(sums, 0.0)
    for a in range(first, end, BLOCK):
        q = state.d[a : a + BLOCK]
        if stage == INNER_PRODUCTS:
            for k in range(count):
                sg, sy = two_dots(S[row(state, k)][a:], q, newest[a:])
                sums[k] += sg
                sums[m + k] += sy
            continue
        subtract_rows(state, Y if stage == FIRST_LOOP else S, a, q)
        diagonal = D[a:]
        for j in range(len(q) * (stage == FIRST_LOOP)):
            q[j] *= -diagonal[j]
        zero_active(search, a, q)
        for k in range(count * (stage == FIRST_LOOP)):
            sums[m + k] -= dot(q, Y[row(state, k)][a:])


@helper
def zero_active(search: Search, first: int, block: Floats) -> None:
    """Zero the entries of variables at active bounds, in a block that starts at `first`."""
    if is_bounded(search.objective):
        lower, upper = bounds(search.objective, len(search.x))
        x, g, lower, upper = search.x[first:], search.g[first:], lower[first:], upper[first:]
        for i in range(len(block)):
            if is_bound_active(x[i], g[i], lower[i], upper[i]):
                block[i] = 0.0


@summing
def two_dots(s: Floats, a: Floats, b: Floats) -> tuple[float, float]:
    sa = sb = 0.0
    for i in range(len(a)):
        sa += s[i] * a[i]
        sb += s[i] * b[i]
    return sa, sb


@summing
def subtract_rows(state: LBFGSState, history: Floats, first: int, block: Floats) -> None:
    """Subtract the rows of `history`, weighted by alpha, from a block that starts at `first`."""
    alpha, last = state.alpha, state.status.count - 1
    for k in range(0, last + 1, 3):  # Three at a time, to load and store the block less often.
        u = history[row(state, k)][first:]
        v = history[row(state, min(k + 1, last))][first:]
        w = history[row(state, min(k + 2, last))][first:]
        a, b, c = alpha[k], alpha[k + 1], alpha[k + 2]
        for i in range(len(block)):
            block[i] -= a * u[i] + b * v[i] + c * w[i]


@summing
def update_diagonal(D: Floats, s: Floats, y: Floats, factor: float, Bs: Floats) -> bool:
    """Scale y by `factor`, update D, and return whether the curvature condition s'y > 0 holds.

    B = 1/D is scaled by y'D y / s'y, and then replaced by the diagonal of its BFGS update (Gilbert
    and Lemaréchal, 1989). So each variable gets its own scale.
    """
    sy = yDy = sBs = 0.0
    for i in range(len(D)):
        y[i] *= factor
        Bs[i] = s[i] / D[i]
        sy += s[i] * y[i]
        yDy += (y[i] * D[i]) * y[i] if s[i] != 0 else 0.0
        sBs += s[i] * Bs[i]
    scale, per_sy, per_sBs = yDy / sy, 1 / sy, 1 / sBs
    if not (0 < scale < math.inf and per_sy < math.inf and 0 < per_sBs < math.inf):
        return False
    for i in range(len(D)):
        kept = max(1 - s[i] * Bs[i] * per_sBs, 1e-8)
        added = (y[i] * D[i]) * (y[i] * per_sy) if s[i] != 0 else 0.0
        D[i] /= scale * kept + added
    return True


@inlined
def reserve(search: Search, options: Floats) -> LBFGSState:
    n, m = len(search.x), int(options[2])
    status, width = reserve_status(search), n + -n % CACHE_LINE
    vector(search, -search.progress.reserved % CACHE_LINE)
    D, S, Y = vector(search, width)[:n], matrix(search, m, width), matrix(search, m, width)
    d, R = vector(search, n), matrix(search, m, m)
    alpha, beta, sums = vector(search, m + 2), vector(search, m), matrix(search, PARTS, 2 * m)
    job = integers_at(address_of(vector(search, 4)), 4)
    return LBFGSState(status, D, S, Y, R, alpha, beta, d, options[0], options[1], sums, job)


@kernel
def run(objective: int, progress: int, memory: Floats, n: int, options: Floats) -> int:
    search = open_search(objective, progress, memory, n)
    state = reserve(search, options)
    if search.progress.task:
        job = state.job
        job[0], job[1], job[2], job[3] = objective, address_of(memory), n, address_of(options)
    return drive(start, step, state, search)


def _part(address: int, stage: int, unused: int, part: int, thread: int) -> int:
    """A task for the thread pool. `reserve` writes to a progress record, so it gets a spare one."""
    job = integers_at(address, 4)
    search = open_search(job[0], _spare_progress(), floats_at(job[1], 0), job[2])
    state, length = reserve(search, floats_at(job[3], 3)), (job[2] // (PARTS * BLOCK) + 1) * BLOCK
    end = min((part + 1) * length, job[2])
    over_some_variables(state, search, stage, part * length, end, state.sums[part])
    return 0


@dataclass(frozen=True, repr=False)
class LBFGS(WolfeMethod):
    """Limited-memory BFGS, from the last few steps and changes in the gradient.

    The first choice for smooth functions of many variables. The update is::

        x -= t*H g

    where H is a diagonal matrix after the BFGS updates for the last `memory` steps, and the
    two-loop recursion gives H g. The step size t meets the Wolfe conditions. Bounds are handled by
    projection. See Nocedal and Wright, "Numerical Optimization", section 7.2.

    Parameters
    ----------
    c1, c2 : float, optional
        The constants of the Wolfe conditions, as for `BFGS`.
    memory : int, default 10
        The number of correction pairs to keep.

    Examples
    --------
    >>> import numpy as np, talweg as tw
    >>> result = tw.minimize(lambda x: np.sum((x - 2) ** 2), np.ones(9), method=tw.LBFGS(memory=5))
    >>> result.success
    True
    """

    memory: int = option(10, whole(1))

    name = "l-bfgs"
    aliases = ("lbfgs", "l-bfgs-b")
    rule = "x -= t*H g, by the two-loop recursion"
    cost = "about one gradient, and O(memory n)"
    run = staticmethod(run)

    def shared_task(self) -> int:
        return address_of_function(_part, types.int64(*[types.int64] * 5))

    def inverse_hessian(self, state: Floats, n: int) -> "LinearOperator":
        from talweg.methods.quasi_newton.lbfgs_operator import InverseHessian

        status, m = LineSearchStatus.from_buffer_copy(state[:STATUS_LENGTH].tobytes()), self.memory
        vectors = self._vectors(state, n)
        rows = (status.oldest + np.arange(status.count)) % m
        return InverseHessian(vectors[0].copy(), vectors[1 + rows], vectors[1 + m + rows])

    def prime(self, state: Floats, n: int, H: Floats) -> None:
        """Set the initial diagonal of a run that has not begun.

        Parameters
        ----------
        state, n, H : ndarray, int, ndarray
            As for `BFGS.prime`. Only the diagonal of H is used.
        """
        self._vectors(state, n)[0] = H if H.ndim == 1 else H.diagonal()

    def diagonal(self, state: Floats, n: int) -> Floats:
        """Return the current diagonal H0 of a run.

        Parameters
        ----------
        state, n : ndarray, int
            As for `BFGS.prime`.
        """
        return self._vectors(state, n)[0]

    def _vectors(self, state: Floats, n: int) -> Floats:
        """Return the rows D, S and Y, where `run` has reserved them."""
        first, width = STATUS_LENGTH + -(2 * n + STATUS_LENGTH) % CACHE_LINE, n + -n % CACHE_LINE
        return state[first : first + (2 * self.memory + 1) * width].reshape(-1, width)[:, :n]
