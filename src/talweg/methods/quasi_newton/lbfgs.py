"""The limited-memory BFGS method."""

import math
from ctypes import sizeof
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numba import types

from talweg.methods.driver import drive, is_blocked
from talweg.methods.options import option, whole
from talweg.methods.quasi_newton.base import (
    GIVE_UP,
    GUESS_AGAIN,
    STATUS_LENGTH,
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

BLOCK = 1024
"""Variables to a block: few enough that the work vectors stay in the fastest cache."""
LINE = 8
"""Floats to a cache line. Rows that start on one are read half as fast again."""
PATIENCE = 8
PARTS = 8
MEASURE, FIRST_LOOP, SECOND_LOOP = range(3)
_spare_progress = zeroed_space(sizeof(Progress))


class State(NamedTuple):
    """The history is a ring of pairs. Its next row holds the line search's trial point."""

    status: LineSearchStatus
    D: Floats  # the diagonal from which the estimate of the inverse Hessian starts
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
def start(state: State, search: Search) -> None:
    start_status(state.status, search)
    if state.D[0] == 0:  # Otherwise the caller has primed it.
        guess_diagonal(state.status, search, state.D)


@helper
def step(state: State, search: Search) -> Stop:
    status, D, S, Y, _, _, _, d, c1, c2, _, _ = state
    while True:
        if not status.aimed:
            lbfgs_direction(state, search)
            status.aimed = 1
            if status.count == len(S):
                status.oldest, status.count = row(state, 1), status.count - 1
        s, y = S[row(state, status.count)][: len(d)], Y[row(state, status.count)][: len(d)]
        stop, f = search_along(status, search, d, c1, c2, PATIENCE, s, y)
        if stop == Stop.NOT_YET:
            break
        opinion = second_opinion(status, search, stop, d, s)
        status.aimed = 0
        if opinion == GIVE_UP:
            return stop
        if opinion == GUESS_AGAIN:
            status.count = 0
            guess_diagonal(status, search, D)
    fall = search.progress.value - f
    move(search, f, s, y)
    factor = steepening(status, search, fall, s, dot(s, y))
    status.aimed = 0
    if update_diagonal(D, s, y, factor, d):
        status.guessing, status.count = 0, status.count + 1
    return stop


@helper
def row(state: State, age: int) -> int:
    """Return the row of the pair that comes `age` places after the oldest."""
    place = state.status.oldest + age
    return place - len(state.S) if place >= len(state.S) else place


@helper
def lbfgs_direction(state: State, search: Search) -> None:
    """Set d to -H g.

    This is the two-loop recursion, with its inner products taken from R, so that it reads the
    steps twice and the changes in gradient once, whatever the diagonal.
    """
    R, alpha, beta, count = state.R, state.alpha, state.beta, state.status.count
    newest = row(state, max(count - 1, 0))
    free_gradient(search, state.d)
    over_all_variables(state, search, MEASURE)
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
def over_all_variables(state: State, search: Search, stage: int) -> None:
    """Do one stage of the direction, on every core if it is wide, with sums in alpha and beta."""
    progress, m = search.progress, len(state.S)
    parts = PARTS if progress.task else 1
    if progress.task:
        share(progress.pool, progress.task, (address_of(state.job), stage, 0), parts)
    else:
        over_some_variables(state, search, stage, 0, len(state.d), state.sums[0])
    if stage == MEASURE:
        fill(state.alpha, 0.0)
    fill(state.beta, 0.0)
    for part in range(parts):
        for k in range(m):
            state.alpha[k] += state.sums[part, k]
            state.beta[k] += state.sums[part, m + k]


@helper
def over_some_variables(
    state: State, search: Search, stage: int, first: int, end: int, sums: Floats
) -> None:
    D, S, Y, count, m = state.D, state.S, state.Y, state.status.count, len(state.S)
    newest = Y[row(state, max(count - 1, 0))]
    fill(sums, 0.0)
    for a in range(first, end, BLOCK):
        q = state.d[a : a + BLOCK]
        if stage == MEASURE:
            for k in range(count):
                sg, sy = two_dots(S[row(state, k)][a:], q, newest[a:])
                sums[k] += sg
                sums[m + k] += sy
            continue
        subtract_rows(state, Y if stage == FIRST_LOOP else S, a, q)
        diagonal = D[a:]
        for j in range(len(q) * (stage == FIRST_LOOP)):
            q[j] *= -diagonal[j]
        drop_held(search, a, q)
        for k in range(count * (stage == FIRST_LOOP)):
            sums[m + k] -= dot(q, Y[row(state, k)][a:])


@helper
def drop_held(search: Search, first: int, block: Floats) -> None:
    """Clear the entries of the variables that a bound holds, in a block that starts at `first`."""
    if is_bounded(search.objective):
        lower, upper = bounds(search.objective, len(search.x))
        x, g, lower, upper = search.x[first:], search.g[first:], lower[first:], upper[first:]
        for i in range(len(block)):
            if is_blocked(x[i], g[i], lower[i], upper[i]):
                block[i] = 0.0


@summing
def two_dots(s: Floats, a: Floats, b: Floats) -> tuple[float, float]:
    sa = sb = 0.0
    for i in range(len(a)):
        sa += s[i] * a[i]
        sb += s[i] * b[i]
    return sa, sb


@summing
def subtract_rows(state: State, history: Floats, first: int, block: Floats) -> None:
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
    """Scale y by `factor`, fit D to the pair, and return whether it shows positive curvature.

    The inverse of D is scaled to that curvature, and then takes the diagonal of its own BFGS
    update (Gilbert and Lemaréchal, 1989). So each variable finds its own scale.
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
        learnt = (y[i] * D[i]) * (y[i] * per_sy) if s[i] != 0 else 0.0
        D[i] /= scale * kept + learnt
    return True


@inlined
def reserve(search: Search, options: Floats) -> State:
    n, m = len(search.x), int(options[2])
    status, width = reserve_status(search), n + -n % LINE
    vector(search, -search.progress.reserved % LINE)
    D, S, Y = vector(search, width)[:n], matrix(search, m, width), matrix(search, m, width)
    d, R = vector(search, n), matrix(search, m, m)
    alpha, beta, sums = vector(search, m + 2), vector(search, m), matrix(search, PARTS, 2 * m)
    job = integers_at(address_of(vector(search, 4)), 4)
    return State(status, D, S, Y, R, alpha, beta, d, options[0], options[1], sums, job)


@kernel
def run(objective: int, progress: int, memory: Floats, n: int, options: Floats) -> int:
    search = open_search(objective, progress, memory, n)
    state = reserve(search, options)
    if search.progress.task:
        job = state.job
        job[0], job[1], job[2], job[3] = objective, address_of(memory), n, address_of(options)
    return drive(start, step, state, search)


def _part(address: int, stage: int, unused: int, part: int, thread: int) -> int:
    """A task for the pool. Reserving counts in a progress record, so it has a spare one."""
    job = integers_at(address, 4)
    search = open_search(job[0], _spare_progress(), floats_at(job[1], 0), job[2])
    state, length = reserve(search, floats_at(job[3], 3)), (job[2] // (PARTS * BLOCK) + 1) * BLOCK
    end = min((part + 1) * length, job[2])
    over_some_variables(state, search, stage, part * length, end, state.sums[part])
    return 0


@dataclass(frozen=True, repr=False)
class LBFGS(QuasiNewton):
    """Quasi-Newton steps from the last few changes in position and gradient.

    The first choice for smooth functions of many variables. `memory` is the number of steps that
    it remembers, and `c1` and `c2` are the constants of the Wolfe conditions.
    See Nocedal and Wright, "Numerical Optimization", section 7.2.

    >>> import numpy as np, talweg as tw
    >>> result = tw.minimize(lambda x: np.sum((x - 2) ** 2), np.ones(9), method=tw.LBFGS(memory=5))
    >>> result.success
    True
    """

    memory: int = option(10, whole(1))

    name = "l-bfgs"
    aliases = ("lbfgs", "l-bfgs-b")
    rule = "x -= t*H g, where H comes from the last `memory` steps"
    cost = "about one gradient, and O(memory n)"
    run = staticmethod(run)

    def shared_task(self) -> int:
        return address_of_function(_part, types.int64(*[types.int64] * 5))

    def inverse_hessian(self, state: Floats, n: int) -> Any:
        """Return a SciPy `LinearOperator`, which also has `todense()`."""
        from talweg.methods.quasi_newton.lbfgs_operator import InverseHessian

        status, m = LineSearchStatus.from_buffer_copy(state[:STATUS_LENGTH].tobytes()), self.memory
        vectors = self._vectors(state, n)
        rows = (status.oldest + np.arange(status.count)) % m
        return InverseHessian(vectors[0].copy(), vectors[1 + rows], vectors[1 + m + rows])

    def prime(self, state: Floats, n: int, H: Floats) -> None:
        """Give a search that has not begun a first inverse Hessian, or the diagonal of one."""
        self._vectors(state, n)[0] = H if H.ndim == 1 else H.diagonal()

    def diagonal(self, state: Floats, n: int) -> Floats:
        """Return the diagonal that a search has learnt."""
        return self._vectors(state, n)[0]

    def _vectors(self, state: Floats, n: int) -> Floats:
        """Return the rows D, S and Y, where `run` has reserved them."""
        first, width = STATUS_LENGTH + -(2 * n + STATUS_LENGTH) % LINE, n + -n % LINE
        return state[first : first + (2 * self.memory + 1) * width].reshape(-1, width)[:, :n]
