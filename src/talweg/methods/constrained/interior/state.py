"""The state of the interior-point method, and the evaluation of its scaled barrier problem.

The unknowns u are the n variables x and a slack s for each of the m rows, all within their bounds.
The restoration phase adds the elastic variables p, q >= 0. The only constraints are then

    c(x) - s - p + q = 0,

with the multipliers y. Each bound has a `GAP` from u and a multiplier z. Where there is no bound,
or u is fixed, the gap is infinite and z is zero.

Unlike the paper's, the barrier is shifted (Polyak, 1992): its pole lies μ/Z beyond each bound. So
it has a minimum even if the constraints force a variable onto its bound, as an initial state does,
and z then stays at Z. A multiplier below Z keeps u inside, and no function is evaluated outside.
"""

import math
from ctypes import Structure, c_double, c_int64

import numpy as np

from talweg.native.internals.numba_calls import call_kernel
from talweg.native.kernel import Floats, helper, inlined, summing
from talweg.native.pointers import address_of, floats_at, integers_at, record_at
from talweg.native.vectors import EPS, copy, fill, largest
from talweg.problem.nlp.program import HESSIAN, JACOBIAN, VALUES

U, GAP, Z, Y, C, POINT_ROWS = 0, 1, 3, 5, 6, 7
"""The rows of a point or a step. GAP and Z have two each, for the lower and the upper bounds.
C has the objective, then the constraints, and last the user's own value of the objective."""

BOUND, SCALE, ROW_SCALE, GRADIENT, DUAL, DUAL_TERMS, RESIDUAL, ROW_TERMS = 0, 2, 3, 4, 5, 6, 7, 8
SIGMA, INVERSE, RIGHT, SOLUTION, CORRECTED, REFERENCE, UNSCALED, WEIGHTS, VECTOR_ROWS = range(9, 18)
"""The rows of the other vectors. The TERMS are the sums of the magnitudes behind a residual.
Between solves, RIGHT and SOLUTION are scratch space."""

RHO = 1000.0
"""The weight ρ of the elastic variables."""
DAMPING = 1e-5
"""κd: keeps the barrier from pushing a variable away from its only bound without end."""
FIRST_MAX_MULTIPLIER, HEADROOM = 1e4, 100.0
"""Z at first, and by what factor it stays above the gradient of the scaled objective."""
ROUNDING = 10 * EPS
LEAST_SHIFT = 100 * ROUNDING
"""Once a variable has been forced onto its bound, the shift is all its room, and must not round."""
FILTER_LENGTH = 256
"""Pairs (θ, φ) in a filter, which is allocated once. Each new μ empties it, and when it is full
the oldest pair is overwritten."""


class Interior(Structure):
    """The scalars of the method, and the addresses of its arrays."""

    _fields_ = (
        *((name, c_int64) for name in "n m width".split()),
        ("count", c_int64),  # of the unknowns: n + m, or n + 3m in the restoration phase
        # The entries are those of the gradient, the Jacobian, the Hessian and the KKT diagonal.
        *((name, c_int64) for name in "jacobian_start hessian_start diagonal_start".split()),
        *((name, c_int64) for name in "entries pattern entry_scales vectors filters".split()),
        *((name, c_int64) for name in "point trial step correction watched best".split()),
        *((name, c_int64) for name in "evaluate calls factors is_lifted is_warm".split()),
        *(
            (name, c_int64)
            for name in "is_restoring seeks_feasibility was_feasible is_infeasible".split()
        ),
        ("filter_sizes", c_int64 * 2),  # of the regular phase and of the restoration phase
        *((name, c_int64) for name in "watchdog shortened idle singular_run restorations".split()),
        *((name, c_double) for name in "mu regular_mu least_mu accuracy unit".split()),
        *((name, c_double) for name in "shift least_shift max_multiplier".split()),
        *((name, c_double) for name in "delta_w last_delta_w delta_c".split()),
        *((name, c_double) for name in "theta phi slope theta_min theta_max leeway".split()),
        *((name, c_double) for name in "watched_theta watched_phi watched_slope".split()),
        *((name, c_double) for name in "theta_noise phi_noise restored_theta".split()),
        *((name, c_double) for name in "primal_error dual_error dual_scale best_error".split()),
        *((name, c_double) for name in "length earlier_length".split()),  # of the Newton steps
    )


interior_at = record_at(Interior)


@inlined
def point_at(ip: Interior, address: int) -> Floats:
    return floats_at(address, (POINT_ROWS, ip.width))


@inlined
def vectors_of(ip: Interior) -> Floats:
    return floats_at(ip.vectors, (VECTOR_ROWS, ip.width))


@helper
def copy_point(ip: Interior, source: int, target: int) -> None:
    a, b = point_at(ip, source), point_at(ip, target)
    for row in range(POINT_ROWS):
        for i in range(ip.count + 2):
            b[row, i] = a[row, i]


@helper
def inside(shift: float, u: float, lower: float, upper: float) -> float:
    """Return u, or if it is in the barrier's shift a point just within the bounds."""
    depth = min(shift / FIRST_MAX_MULTIPLIER, (upper - lower) / 2)
    return min(max(u, lower + depth), upper - depth)


@helper
def set_mu(ip: Interior, mu: float) -> None:
    """Change the barrier parameter, and the shift with it."""
    P, V, earlier = point_at(ip, ip.point), vectors_of(ip), ip.shift
    if max(largest(P[Z, : ip.count]), largest(P[Z + 1, : ip.count])) > ip.max_multiplier / 2:
        ip.least_shift = LEAST_SHIFT
    shift = max(min(mu, 1.0) / ip.max_multiplier, ip.least_shift)
    for i in range(ip.count):
        P[U, i] = min(max(P[U, i], V[BOUND, i]), V[BOUND + 1, i])
        P[GAP, i] = max(P[GAP, i] - earlier, 0.0) + shift
        P[GAP + 1, i] = max(P[GAP + 1, i] - earlier, 0.0) + shift
    ip.mu, ip.shift = mu, shift


@helper
def _ask(ip: Interior, address: int, request: int, out: int, length: int) -> None:
    P, V, shift = point_at(ip, address), vectors_of(ip), ip.shift
    for i in range(ip.n):
        V[UNSCALED, i] = inside(shift, P[U, i], V[BOUND, i], V[BOUND + 1, i]) * V[SCALE, i]
    x, weights = V[UNSCALED, : ip.n], V[WEIGHTS, : ip.m + 1]
    call_kernel(ip.evaluate, (ip.calls, request, x, weights, floats_at(out, length + 1)))


@helper
def evaluate_rows(ip: Interior, address: int) -> None:
    """Set the objective and the constraints of a point. Beyond the bounds they go on linearly."""
    P, V = point_at(ip, address), vectors_of(ip)
    _ask(ip, address, VALUES, address + 8 * C * ip.width, ip.m + 1)
    if not ip.is_lifted:
        P[C, ip.m + 1] = P[C, 0]
    for j in range(ip.m + 1):
        P[C, j] *= V[ROW_SCALE, j]
    for i in range(ip.n):
        V[UNSCALED, i] = P[U, i] - V[UNSCALED, i] / V[SCALE, i]
    if largest(V[UNSCALED, : ip.n]):
        entries = floats_at(ip.entries, ip.hessian_start)
        pattern = integers_at(ip.pattern, (2, ip.diagonal_start))
        for e in range(len(entries)):
            P[C, pattern[0, e] - ip.n + 1] += entries[e] * V[UNSCALED, pattern[1, e]]


@helper
def differentiate(ip: Interior, order: int) -> bool:
    """Evaluate the Jacobian or the Lagrangian's Hessian, and return whether it is finite."""
    P, V = point_at(ip, ip.point), vectors_of(ip)
    V[WEIGHTS, 0] = 0.0 if ip.is_restoring else V[ROW_SCALE, 0]
    for j in range(ip.m):
        V[WEIGHTS, j + 1] = P[Y, j] * V[ROW_SCALE, j + 1]
    first, end = (0, ip.hessian_start) if order == 1 else (ip.hessian_start, ip.diagonal_start)
    _ask(ip, ip.point, JACOBIAN if order == 1 else HESSIAN, ip.entries + 8 * first, end - first)
    entries = floats_at(ip.entries + 8 * first, end - first)
    scales, faults = floats_at(ip.entry_scales + 8 * first, end - first), 0
    for e in range(len(entries)):
        entries[e] = entries[e] * scales[e] if scales[e] != 0 else 0.0  # Zero if it is fixed.
        faults += not abs(entries[e]) < math.inf
    return faults == 0


SIGNS = -1.0, -1.0, 1.0
"""The coefficients of s, p and q in their rows."""


@inlined
def part(ip: Interior, matrix: Floats, row: int, kind: int) -> Floats:
    """Return the m elements of a row that belong to s, p or q, which are the kinds 0, 1 and 2."""
    return floats_at(address_of(matrix) + 8 * (row * ip.width + ip.n + kind * ip.m), ip.m)


@helper
def kinds(ip: Interior) -> int:
    """Return how many unknowns each row has beside x."""
    return 3 if ip.is_restoring else 1


@summing
def violation(ip: Interior, address: int, is_elastic: bool) -> float:
    """Set the RESIDUAL of the constraints at a point, and return its 1-norm θ."""
    P, V, n, m, theta = point_at(ip, address), vectors_of(ip), ip.n, ip.m, 0.0
    for j in range(m):
        elastic = P[U, n + 2 * m + j] - P[U, n + m + j] if is_elastic else 0.0
        V[RESIDUAL, j] = P[C, j + 1] - P[U, n + j] + elastic
        theta += abs(V[RESIDUAL, j])
    return theta


@helper
def proximal_weight(ip: Interior, reference: float) -> float:
    """Return the weight ζ/x_R² that keeps the restoration phase near its first point."""
    return math.sqrt(ip.mu) / max(1.0, reference * reference)


@helper
def barrier_value(ip: Interior, address: int, is_elastic: bool, mu: float) -> float:
    """Return the barrier objective φ at a point: (3a), or (30) for the restoration phase."""
    P, V, n, m = point_at(ip, address), vectors_of(ip), ip.n, ip.m
    value, barrier, product = 0.0 if is_elastic else P[C, 0], 0.0, 1.0
    for i in range(ip.count if is_elastic else n + m):
        a, b = P[GAP, i], P[GAP + 1, i]
        if a < math.inf and b < math.inf:
            product *= a * b
        elif a < math.inf or b < math.inf:
            product *= min(a, b)
            barrier += DAMPING * min(a, b)
        if not 1e-100 < product < 1e100:  # One logarithm serves many gaps.
            barrier, product = barrier - math.log(product), 1.0
        if is_elastic and i < n:
            value += proximal_weight(ip, V[REFERENCE, i]) * (P[U, i] - V[REFERENCE, i]) ** 2 / 2
        elif i >= n + m:
            value += RHO * P[U, i]
    return value + mu * (barrier - math.log(product))


@helper
def barrier_slope(lower_gap: float, upper_gap: float) -> float:
    """Return the derivative of one unknown's barrier terms, for μ = 1."""
    return (
        1 / upper_gap - 1 / lower_gap + DAMPING * ((lower_gap < math.inf) - (upper_gap < math.inf))
    )


@helper
def measure(ip: Interior) -> None:
    """Set the GRADIENT of the objective, the DUAL one of the Lagrangian without z, and the errors.

    What rounding explains does not count as an error.
    """
    P, V, n, m = point_at(ip, ip.point), vectors_of(ip), ip.n, ip.m
    entries = floats_at(ip.entries, ip.diagonal_start)
    pattern = integers_at(ip.pattern, (2, ip.diagonal_start))
    fill(V[GRADIENT, : n + m], 0.0)
    fill(V[GRADIENT, n + m : ip.count], RHO)
    if ip.is_restoring:
        for i in range(n):
            V[GRADIENT, i] = proximal_weight(ip, V[REFERENCE, i]) * (P[U, i] - V[REFERENCE, i])
    else:
        for e in range(ip.jacobian_start):
            V[GRADIENT, pattern[1, e]] = entries[e]
    copy(V[GRADIENT, : ip.count], V[DUAL])
    for kind in range(kinds(ip)):
        slopes, y, sign = part(ip, V, DUAL, kind), P[Y], SIGNS[kind]
        for j in range(m):
            slopes[j] += sign * y[j]
    for i in range(ip.count):
        V[DUAL_TERMS, i] = abs(V[GRADIENT, i]) + abs(V[DUAL, i] - V[GRADIENT, i])
    for j in range(m):
        V[ROW_TERMS, j] = abs(P[C, j + 1])
    for e in range(ip.jacobian_start, ip.hessian_start):
        row, column = np.uint64(pattern[0, e] - n), np.uint64(pattern[1, e])
        V[DUAL, column] += entries[e] * P[Y, row]
        V[DUAL_TERMS, column] += abs(entries[e] * P[Y, row])
        V[ROW_TERMS, row] += abs(entries[e] * P[U, column])
    for e in range(ip.hessian_start, ip.diagonal_start):
        a, b = np.uint64(pattern[0, e]), np.uint64(pattern[1, e])
        V[DUAL_TERMS, a] += abs(entries[e] * P[U, b])
        V[DUAL_TERMS, b] += abs(entries[e] * P[U, a])

    ip.theta = violation(ip, ip.point, ip.is_restoring != 0)
    excesses, count, rounding = V[RIGHT], ip.count, max(10 * ROUNDING, ip.accuracy)
    for j in range(m):
        excesses[j] = max(abs(V[RESIDUAL, j]) - 10 * ROUNDING * V[ROW_TERMS, j], 0.0)
    ip.primal_error = largest(excesses[:m])
    for i in range(count):
        left = abs(V[DUAL, i] - P[Z, i] + P[Z + 1, i]) - rounding * V[DUAL_TERMS, i]
        excesses[i] = max(left, 0.0) if V[BOUND, i] < V[BOUND + 1, i] else 0.0
    ip.dual_error = largest(excesses[:count])
    multipliers = _total(P[Y, :m]) + _total(P[Z, :count]) + _total(P[Z + 1, :count])
    ip.dual_scale = min(max(1.0, multipliers / (100 * count)), 100.0)
    for i in range(count):
        excesses[i] = V[GRADIENT, i] * P[U, i]
    ip.theta_noise = ROUNDING * _total(V[ROW_TERMS, :m])
    ip.phi_noise = ROUNDING * (abs(P[C, 0]) + _total(excesses[:count]))


@summing
def _total(a: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += abs(a[i])
    return total


@helper
def kkt_error(ip: Interior, mu: float, floor: float) -> float:
    """Return the error E_μ (5). Residuals below the `floor` do not count.

    Large multipliers excuse dual errors in a barrier problem, up to a point. For μ = 0,
    errors are relative to the objective's `unit` of slope.
    """
    P, misses, scale = (
        point_at(ip, ip.point),
        vectors_of(ip)[RIGHT, : ip.count],
        ip.dual_scale if mu else ip.unit,
    )
    worst = 0.0
    for side in range(2):
        gaps, z = P[GAP + side], P[Z + side]
        for i in range(len(misses)):
            misses[i] = gaps[i] * z[i] - mu if gaps[i] < math.inf else 0.0
        worst = max(worst, largest(misses))
    return max(
        worst if mu else worst / scale, ip.primal_error - floor, ip.dual_error / scale - floor
    )
