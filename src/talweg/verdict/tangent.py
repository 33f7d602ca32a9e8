"""The quick test for a strict constrained minimum, at the end of an SQP search.

The point must be feasible, its multipliers clearly of the right sign, and the Lagrangian must be
at the bottom of a bowl in the directions that the active constraints leave free. The test needs
exact gradients, and only ever says yes: any doubt is left to the thorough one.
"""

import math

from talweg.methods.qp import add_to, drop
from talweg.methods.search import Search, open_search
from talweg.methods.sqp_model import State, in_scales, leverage, reserve_state
from talweg.native.kernel import Floats, helper, kernel
from talweg.native.vectors import EPS, copy, dot, fill
from talweg.problem.objective import bounds, is_bounded, value_and_gradient
from talweg.problem.rows import excess, row_gradients

PROBE = 1e-5
"""The share of their sizes by which the variables move when the curvature is measured."""


@kernel
def run(
    objective: int, progress: int, memory: Floats, table: Floats, W: Floats, slack: float
) -> int:
    """Return the number of free directions at a minimum, or -1 in doubt.

    W is 2 by n by n work space. The minimum may be `slack` times the variables' sizes away.
    """
    search = open_search(objective, progress, memory, W.shape[1])
    state = reserve_state(search, table)
    x, qp, step = search.x, state.qp, state.path[0]
    if not (
        state.pace.settled and is_feasible(state, x) and in_scales(state, x, step, 1e-2) <= slack
    ):
        return -1
    state.pace.settled = 0
    force = release_weak(state, search)
    free = qp.Z[qp.size[0] :]
    for a in range(len(free)):
        for i in range(len(x)):
            free[a, i] = 0.0 if qp.side[i] != 0 else free[a, i]

    residual, slopes = state.path[1], qp.w[: len(free)]
    lagrangian_gradient(state, search.g, state.J, residual)
    for a in range(len(free)):
        slopes[a] = dot(free[a], residual)
    for a in range(len(free)):
        if not measure_curvature(state, search, free, a, slopes, W, force):
            return -1
    if not factor_alike(W, len(free)):
        return -1

    L = W[0]
    for a in range(len(free)):
        slopes[a] = (slopes[a] - dot(slopes[:a], L[a])) / L[a, a]
    fill(step, 0.0)
    for a in range(len(free) - 1, -1, -1):
        slopes[a] /= L[a, a]
        add_to(slopes[:a], -slopes[a], L[a])
        add_to(step, slopes[a], free[a])
    return len(free) if in_scales(state, x, step, 1e-2) <= slack else -1


@helper
def is_feasible(state: State, x: Floats) -> bool:
    for j in range(len(state.c)):
        row, value = state.J[j], state.c[j]
        allowed = 1e-12 * (leverage(row, x) + abs(value)) + 4 * EPS * leverage(row, state.scales)
        if not abs(excess(state.rows, j, value)) <= allowed:
            return False
    return True


@helper
def release_weak(state: State, search: Search) -> float:
    """Release the limits whose multipliers may as well be zero, and return the scale of forces."""
    qp, n, sizes = state.qp, len(search.x), state.path[2]
    for i in range(n):
        sizes[i] = max(abs(search.x[i]), 1e-2 * state.scales[i])
    force = leverage(search.g, sizes) + 1e-6 * state.pace.height
    for j in range(qp.size[0] - 1, -1, -1):
        k = qp.active[j]
        pull = qp.side[k] * qp.u[j] * (sizes[k] if k < n else leverage(state.J[k - n], sizes))
        if qp.low[k] < qp.high[k] and pull <= 1e-8 * force:
            drop(qp, j)
    return force


@helper
def lagrangian_gradient(state: State, g: Floats, J: Floats, out: Floats) -> None:
    copy(g, out)
    for j in range(len(state.c)):
        if state.multipliers[j] != 0:
            add_to(out, -state.multipliers[j], J[j])


@helper
def measure_curvature(
    state: State, search: Search, free: Floats, a: int, slopes: Floats, W: Floats, force: float
) -> bool:
    """Fill row a of both reduced Hessians in W, from gradients at two places along direction a."""
    x0, z, x, g = search.x, free[a], state.trial[0], state.trial[1]
    h, found = PROBE / in_scales(state, x0, z, 1e-2), 0
    lower, upper = bounds(search.objective, len(x))
    for multiple in (1, -1, 2, -2):
        inside = found < 2
        for i in range(len(x)):
            x[i] = x0[i] + multiple * h * z[i]
            inside &= not is_bounded(search.objective) or lower[i] <= x[i] <= upper[i]
        if inside:
            value_and_gradient(search.objective, x, g)
            row_gradients(state.rows, x, state.trial_J, state.scratch)
            lagrangian_gradient(state, g, state.trial_J, g)
            for b in range(len(free)):
                W[found, a, b] = (dot(free[b], g) - slopes[b]) / (multiple * h)
            found += 1
    return found == 2 and W[0, a, a] * h * h > 1e3 * EPS * PROBE * force


@helper
def factor_alike(W: Floats, k: int) -> bool:
    """Replace both Hessians by their Cholesky factors, if they are alike and positive definite.

    They differ at a kink, and wherever higher terms outweigh the curvature.
    """
    for a in range(k):
        for b in range(a + 1):
            tolerated = 1e-2 * math.sqrt(W[0, a, a]) * math.sqrt(W[0, b, b])
            if not abs(W[0, a, b] - W[1, b, a]) + abs(W[1, a, b] - W[0, b, a]) <= 2 * tolerated:
                return False
    for a in range(k):
        for side in range(2):
            L, diagonal = W[side], W[side, a, a]
            for b in range(a + 1):
                rest = (L[a, b] + L[b, a]) / 2 - dot(L[a][:b], L[b])
                L[a, b] = rest / L[b, b] if b < a else math.sqrt(rest)
            if not L[a, a] ** 2 > 1e-7 * diagonal:
                return False
        if not abs(W[0, a, a] - W[1, a, a]) <= 0.02 * W[0, a, a]:
            return False
    return True
