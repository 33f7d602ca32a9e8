"""The quick test for a strict constrained minimum, at the end of an SQP search.

The point must be feasible, its multipliers clearly of the right sign, and the Lagrangian must be
at the bottom of a bowl in the directions that the active constraints leave free. The test needs
exact gradients, and only ever says yes: any doubt is left to the thorough one.
"""

import math

from talweg.methods.qp import add_to, back_substitute, drop
from talweg.methods.search import Search, open_search
from talweg.methods.sqp_model import State, in_scales, leverage, reserve_state
from talweg.native.kernel import Floats, helper, kernel
from talweg.native.vectors import EPS, add_scaled, copy, dot, fill
from talweg.problem.objective import project, value_and_gradient
from talweg.problem.rows import excess, row_gradients, row_values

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
    sizes, residual = state.path[2], state.path[1]
    force = release_weak(state, search, sizes)
    base = lagrangian(state, search.progress.value, state.c, search.g, state.J, residual)
    if not holds_firmly(state, search, sizes):
        return -1
    noise = 64 * EPS * (abs(search.progress.value) + abs(base) + force)
    free, slopes = qp.Z[qp.size[0] :], qp.w[: len(x) - qp.size[0]]
    for a in range(len(free)):
        for i in range(len(x)):
            free[a, i] = 0.0 if qp.side[i] != 0 else free[a, i]
        slopes[a] = dot(free[a], residual)
    for a in range(len(free)):
        h = PROBE / in_scales(state, x, free[a], 1e-2)
        is_smooth = measure_curvature(state, search, free, a, h, W, base, noise)
        if not (is_smooth and W[0, a, a] * h * h > 1e3 * EPS * PROBE * force):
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
def release_weak(state: State, search: Search, sizes: Floats) -> float:
    """Release the limits whose multipliers may as well be zero.

    Sets the variables' `sizes`, and returns how much the objective changes over them.
    """
    qp, n = state.qp, len(search.x)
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
def lagrangian(state: State, f: float, c: Floats, g: Floats, J: Floats, gradient: Floats) -> float:
    """Return the Lagrangian and set its `gradient`, from the objective's and the rows' parts."""
    copy(g, gradient)
    for j in range(len(c)):
        if state.multipliers[j] != 0:
            f -= state.multipliers[j] * c[j]
            add_to(gradient, -state.multipliers[j], J[j])
    return f


@helper
def probe(state: State, search: Search, h: float, z: Floats, may_clip: bool) -> float:
    """Return the Lagrangian at x + h z, with its change in gradient in `trial[1]`.

    Beyond a bound, the point is clipped or else the answer is NaN.
    """
    x, g = state.trial[0], state.trial[1]
    add_scaled(search.x, h, z, x)
    copy(x, g)
    project(search.objective, x)
    for i in range(len(x)):
        if x[i] != g[i] and not may_clip:
            return math.nan
    f = value_and_gradient(search.objective, x, g)
    row_values(state.rows, x, state.trial_c)
    row_gradients(state.rows, x, state.trial_J, state.scratch)
    f = lagrangian(state, f, state.trial_c, g, state.trial_J, g)
    add_to(g, -1.0, state.path[1])
    return f


@helper
def holds_firmly(state: State, search: Search, sizes: Floats) -> bool:
    """Whether the multipliers stay much the same a little way inside the active inequalities.

    At a kink, the gradient at the point itself may say nothing about the inside.
    """
    qp, n, inward = state.qp, len(search.x), state.path[0]
    q, w, change = qp.size[0], qp.w, qp.r
    for pattern in range(2):
        fill(inward, 0.0)
        for j in range(q):
            k, share = qp.active[j], (j + 1.0) ** (2 * pattern - 1)
            span = sizes[k] if k < n else leverage(state.J[k - n], sizes)
            depth = share * qp.side[k] * span if qp.low[k] < qp.high[k] else 0.0
            w[j] = (depth - dot(w[:j], qp.R[j])) / qp.R[j, j]
            add_to(inward, w[j], qp.Z[j])
        length = in_scales(state, search.x, inward, 1e-2)
        if length == 0:
            break
        probe(state, search, 0.01 * PROBE / length, inward, True)
        for j in range(q):
            change[j] = dot(qp.Z[j], state.trial[1])
        back_substitute(qp, change)
        for j in range(q):
            k = qp.active[j]
            if qp.low[k] < qp.high[k] and not abs(change[j]) <= 0.2 * abs(qp.u[j]):
                return False
    return True


@helper
def measure_curvature(
    state: State,
    search: Search,
    free: Floats,
    a: int,
    h: float,
    W: Floats,
    base: float,
    noise: float,
) -> bool:
    """Fill row a of both reduced Hessians in W, from gradients at two places along direction a.

    Returns whether the values there bear the curvature out. The Lagrangian at x is `base`.
    """
    z, found = free[a], 0
    for multiple in (1.0, -1.0, 2.0, -2.0):
        t = multiple * h
        rise = probe(state, search, t, z, False) - base - t * dot(z, state.path[1])
        if not math.isnan(rise):
            for b in range(len(free)):
                W[found, a, b] = dot(free[b], state.trial[1]) / t
            expected = W[found, a, a] * t * t / 2
            if not abs(rise - expected) <= 0.1 * expected + noise:
                return False
            found += 1
            if found == 2:
                return True
    return False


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
