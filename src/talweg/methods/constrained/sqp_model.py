"""The quadratic subproblem of SQP: its scaling, its solution and its damped BFGS update."""

import math
from ctypes import Structure, c_double, c_int64, sizeof
from typing import NamedTuple

from talweg.methods.constrained.qp import QP, QPStatus, add_to, reserve_qp, solve_qp
from talweg.methods.line_search_method import FEW_VARIABLES
from talweg.methods.quasi_newton.bfgs import update_inverse_hessian
from talweg.methods.search import Search, matrix, vector
from talweg.native.kernel import Floats, helper, inlined
from talweg.native.pointers import address_of, record_at
from talweg.native.vectors import EPS, dot, fill, largest, matvec
from talweg.problem.constraints.rows import Rows, excess, open_rows
from talweg.problem.objective import bounds, is_bounded


class SQPStatus(Structure):
    """The counters by which an SQP run detects stagnation, and restarts."""

    _fields_ = (
        ("token", c_double),  # of the table from which c and J came
        ("height", c_double),  # the scale of the objective, at the last reset of H
        ("first_size", c_double),
        ("radius", c_double),  # the limit on the next step, relative to the scales
        ("least_predicted", c_double),  # the least predicted reduction since the merit decreased
        ("is_guess", c_int64),  # whether H is an initial guess, not yet scaled by a step
        ("padding", c_int64),  # unused, but stored runs have the next fields behind it
        ("restarts", c_int64),
        ("age", c_int64),  # iterations since the last reset of H
        ("idle", c_int64),  # iterations since the merit decreased or the prediction halved
        ("setbacks", c_int64),  # a running score of steps that were cut short
    )


status_at = record_at(SQPStatus)
STATUS_LENGTH = sizeof(SQPStatus) // 8


class SQPState(NamedTuple):
    """The Lagrangian is f - multipliers @ c. It begins with the `Estimates`."""

    c: Floats
    multipliers: Floats
    scales: Floats  # the typical magnitude of each variable
    J: Floats
    H: Floats  # the inverse of B, the approximate Hessian of the Lagrangian
    weights: Floats  # of the violations in the merit function
    path: Floats  # rows d, B d, e and B e, where e is the second-order correction
    trial: Floats  # rows x and g
    trial_c: Floats
    trial_J: Floats
    scratch: Floats
    qp: QP
    rows: Rows
    status: SQPStatus


class Estimates(NamedTuple):
    """The arrays of an `SQPState` that Python reads too."""

    c: Floats
    multipliers: Floats
    scales: Floats


def lay_out_estimates(state: Floats, m: int, n: int) -> Estimates:
    """Return views of the start of a run's `state`, for m constraints and n variables."""
    c, rest = state[:m], state[m:]
    multipliers, rest = rest[:m], rest[m:]
    return Estimates(c, multipliers, rest[:n])


_lay_out_in_kernel = inlined(lay_out_estimates)


@inlined
def reserve_state(search: Search, table: Floats) -> SQPState:
    rows, n = open_rows(table), len(search.x)
    m = len(rows.lower)
    c, multipliers, scales = _lay_out_in_kernel(vector(search, m + m + n), m, n)
    J, H, weights = matrix(search, m, n), matrix(search, n, n), vector(search, m)
    path, trial = matrix(search, 4, n), matrix(search, 2, n)
    trial_c, trial_J, scratch = vector(search, m), matrix(search, m, n), vector(search, n + m)
    qp, status = reserve_qp(search, n, m), status_at(address_of(vector(search, STATUS_LENGTH)))
    return SQPState(
        c,
        multipliers,
        scales,
        J,
        H,
        weights,
        path,
        trial,
        trial_c,
        trial_J,
        scratch,
        qp,
        rows,
        status,
    )


@helper
def leverage(row: Floats, x: Floats) -> float:
    """Return |row|'|x|, which sets the rounding error of a function with this gradient."""
    total = 0.0
    for i in range(len(x)):
        total += abs(row[i] * x[i])
    return total


@helper
def scaled_norm(state: SQPState, x: Floats, d: Floats, floor: float) -> float:
    """Return the infinity norm of d, relative to max(|x|, `floor` * scales)."""
    longest = 0.0
    for i in range(len(x)):
        longest = max(longest, abs(d[i]) / max(abs(x[i]), floor * state.scales[i]))
    return longest


@helper
def reset_hessian(state: SQPState, search: Search) -> None:
    """Choose the scales from x and the derivatives there, and reset H to a diagonal to match.

    A variable's scale lies between its magnitude and the change in it that would matter to the
    objective or to some constraint. Within that range it is the nearest to 1.
    """
    x, g, scales, rows, status = search.x, search.g, state.scales, state.rows, state.status
    fill(scales, math.inf)
    for j in range(len(state.c) + 1):
        row = g if j == len(state.c) else state.J[j]
        size = leverage(row, x)
        if j == len(state.c):
            size = size or abs(search.progress.value)
        else:
            size += min(abs(state.c[j] - rows.lower[j]), abs(state.c[j] - rows.upper[j]))
        for i in range(len(x)):
            if 0 < size / abs(row[i]) < scales[i]:
                scales[i] = size / abs(row[i])
    usual = math.inf
    for i in range(len(x)):
        usual = min(usual, scales[i])
    usual = max(usual / 100, 1.0) if usual < math.inf else 1.0

    height = 0.0
    for i in range(len(x)):
        # At zero only the derivatives indicate large units. They may be small by chance, so every
        # other reset ignores them.
        in_large_units = x[i] == 0 and 1e3 < scales[i] < 1e14 * usual and status.restarts % 2 == 0
        if not in_large_units:
            scales[i] = max(abs(x[i]), min(scales[i], usual if x[i] == 0 else 1.0))
        if is_bounded(search.objective):
            lower, upper = bounds(search.objective, len(x))
            scales[i] = min(scales[i], upper[i] - lower[i]) or scales[i]
            if lower[i] == upper[i]:
                continue
        height = max(height, abs(g[i]) * scales[i])
    status.height = height or status.height or abs(search.progress.value) or 1.0
    longest = largest(scales)
    for i in range(len(x)):
        length = min(longest, 30 * scales[i])  # Scales that differ a little mostly do so by chance.
        fill(state.H[i], 0.0)
        state.H[i, i] = length / status.height * length
    fill(state.weights, 0.0)
    status.age = 0
    status.is_guess, status.idle, status.setbacks = 1, 0, 0
    status.least_predicted, status.radius = math.inf, 10.0


@helper
def solve_subproblem(
    state: SQPState, search: Search, c: Floats, fraction: float, d: Floats, Bd: Floats
) -> QPStatus:
    """Solve for the step d that removes this `fraction` of the violations of c.

    B d comes from the KKT conditions of the subproblem, since B itself is not stored.
    """
    x, qp, rows, n = search.x, state.qp, state.rows, len(search.x)
    lower, upper = bounds(search.objective, n)
    for i in range(n):
        qp.low[i], qp.high[i], qp.tolerance[i] = -math.inf, math.inf, 2 * EPS * abs(x[i])
        if is_bounded(search.objective):
            qp.low[i], qp.high[i] = lower[i] - x[i], upper[i] - x[i]
    for j in range(len(c)):
        start = c[j] - (1 - fraction) * excess(rows, j, c[j])
        qp.low[n + j], qp.high[n + j] = rows.lower[j] - start, rows.upper[j] - start
        qp.tolerance[n + j] = 16 * EPS * (leverage(state.J[j], x) + abs(c[j]))
    outcome = solve_qp(qp, state.H, search.g, state.J, rows.accuracy, search.objective)
    if outcome == QPStatus.SOLVED:
        for i in range(n):
            d[i], Bd[i] = qp.d[i], -search.g[i]
        for j in range(qp.size[0]):
            k = qp.active[j]
            if k < n:
                Bd[k] += qp.u[j]
            else:
                add_to(Bd, qp.u[j], state.J[k - n])
    return outcome


@helper
def read_multipliers(state: SQPState) -> None:
    qp, n = state.qp, len(state.H)
    fill(state.multipliers, 0.0)
    for j in range(qp.size[0]):
        k = qp.active[j]
        if k >= n and (qp.low[k] == qp.high[k] or qp.side[k] * qp.u[j] > 0):
            state.multipliers[k - n] = qp.u[j]


@helper
def damped_bfgs_update(state: SQPState, s: Floats, y: Floats, Bs: Floats) -> None:
    """Update H for the step s, over which the Lagrangian's gradient changed by y.

    Powell's damping replaces y by θ y + (1 - θ) B s, so that s'y ≥ 0.2 s'B s and B stays positive
    definite. As in BFGS, H is first scaled up if it proves too small. H0 is scaled to err on the
    large side, unless n is large: each direction in which it is too large costs an iteration.
    """
    sy, sBs = dot(s, y), dot(s, Bs)
    if not sBs > 0:
        return
    rescales_guess = sy > 1e-6 * sBs and state.status.is_guess != 0
    if sy < 0.2 * sBs and not rescales_guess:
        theta = 0.8 * sBs / (sBs - sy)
        for i in range(len(s)):
            y[i] = theta * y[i] + (1 - theta) * Bs[i]
    Hy = state.scratch[: len(s)]
    matvec(state.H, y, Hy)
    sy, yHy = dot(s, y), dot(y, Hy)
    scale = min(max(sy / yHy, 1.0), 5.0)
    if rescales_guess:
        scale = 4 * sBs / sy if len(s) <= FEW_VARIABLES else sy / yHy
    update_inverse_hessian(state.H, s, Hy, sy, yHy, scale, 1.0)
    state.status.is_guess = 0
