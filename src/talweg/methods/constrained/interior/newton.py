"""The Newton step on the primal-dual equations, with the inertia correction of section 3.1.

With Σ = z/gap, and after the bounds' multipliers and the slacks have been eliminated, it solves

    [ H + Σx + δw I              J'           ] [dx]     [ ∇φ + J'y ]
    [      J          -Σ 1/(Σs + δw) - δc I ] [dy] = - [ residual ]

The step descends if the matrix has n positive and m negative eigenvalues.
"""

import math

from talweg.methods.constrained.interior.state import (
    BOUND,
    DUAL,
    GAP,
    GRADIENT,
    INVERSE,
    REFERENCE,
    RESIDUAL,
    RIGHT,
    ROW_TERMS,
    SIGMA,
    SIGNS,
    SOLUTION,
    Interior,
    U,
    Y,
    Z,
    barrier_slope,
    differentiate,
    kinds,
    part,
    point_at,
    proximal_weight,
    vectors_of,
    violation,
)
from talweg.methods.ldl.multifrontal import MAX_THRESHOLD, factors_at, pivoting_at
from talweg.native.internals.numba_calls import call_kernel
from talweg.native.kernel import helper
from talweg.native.pointers import floats_at
from talweg.native.vectors import EPS, copy, dot, fill, largest

FIRST_DELTA_W, MIN_DELTA_W, MAX_DELTA_W = 1e-4, 1e-20, 1e20
"""Ipopt's defaults for the Hessian's regularisation δw. Beyond the largest, the step has failed."""
DELTA_C = 1e-8
"""The dual regularisation δc for dependent constraints is this times μ^¼."""
LEAST_SIGMA = 1e-20
"""Stands for the curvature of a slack without bounds."""
DEGENERATE = 3
"""After so many singular matrices in a row, δc is added without trying zero first."""


@helper
def factorise(ip: Interior, delta_w: float, delta_c: float) -> int:
    """Factorise the KKT matrix. Return the excess of negative eigenvalues, or -1 if singular."""
    V, n, m, factors = vectors_of(ip), ip.n, ip.m, factors_at(ip.factors)
    diagonal = floats_at(ip.entries + 8 * ip.diagonal_start, n + m)
    for i in range(n):
        diagonal[i] = V[SIGMA, i] + delta_w if V[BOUND, i] < V[BOUND + 1, i] else 1.0
    of_rows = diagonal[n:]
    fill(of_rows, -delta_c)
    for kind in range(kinds(ip)):
        lower, upper = part(ip, V, BOUND, kind), part(ip, V, BOUND + 1, kind)
        sigma, inverse = part(ip, V, SIGMA, kind), part(ip, V, INVERSE, kind)
        for j in range(m):
            inverse[j] = 1 / max(sigma[j] + delta_w, LEAST_SIGMA) if lower[j] < upper[j] else 0.0
            of_rows[j] -= inverse[j]
    count = ip.diagonal_start - ip.jacobian_start + n + m
    call_kernel(
        factors.factorise, (ip.factors, floats_at(ip.entries + 8 * ip.jacobian_start, count))
    )
    pivoting = pivoting_at(factors.pivoting)
    return -1 if pivoting.zeros else pivoting.negatives - m


@helper
def solve(ip: Interior, residual_row: int, step: int) -> bool:
    """Set a step from the factors, for these residuals. Return whether it is accurate."""
    P, V, D, n, m = point_at(ip, ip.point), vectors_of(ip), point_at(ip, step), ip.n, ip.m
    right, solution, mu = V[RIGHT, : n + m], V[SOLUTION, : n + m], ip.mu
    for i in range(ip.count):  # The step holds the forces -∇φ - J'y for now.
        force = -V[DUAL, i] - mu * barrier_slope(P[GAP, i], P[GAP + 1, i])
        D[U, i] = force if V[BOUND, i] < V[BOUND + 1, i] else 0.0
    copy(D[U, :n], right)
    of_rows, residuals, dy = right[n:], V[residual_row], solution[n:]
    for j in range(m):  # No step can remove a residual of rounding.
        of_rows[j] = 0.0 if abs(residuals[j]) <= EPS * V[ROW_TERMS, j] else -residuals[j]
    for kind in range(kinds(ip)):
        forces, inverse, sign = part(ip, D, U, kind), part(ip, V, INVERSE, kind), SIGNS[kind]
        for j in range(m):
            of_rows[j] -= sign * inverse[j] * forces[j]
    is_accurate = call_kernel(factors_at(ip.factors).solve, (ip.factors, right, solution))
    copy(solution[:n], D[U])
    copy(dy, D[Y])
    for kind in range(kinds(ip)):
        forces, inverse, sign = part(ip, D, U, kind), part(ip, V, INVERSE, kind), SIGNS[kind]
        for j in range(m):
            forces[j] = (forces[j] - sign * dy[j]) * inverse[j]
    for side in range(2):
        du, dz, z, gaps, sign = D[U], D[Z + side], P[Z + side], P[GAP + side], 1 - 2 * side
        for i in range(ip.count):
            dz[i] = (mu - sign * z[i] * du[i]) / gaps[i] - z[i]
    return is_accurate != 0


@helper
def newton_step(ip: Interior) -> bool:
    """Set the step, its length and φ's slope along it, by algorithm IC. Return False on failure."""
    P, V, D = point_at(ip, ip.point), vectors_of(ip), point_at(ip, ip.step)
    if not differentiate(ip, 2):  # As for x^1.5 at zero. The inertia correction takes over.
        fill(
            floats_at(ip.entries + 8 * ip.hessian_start, ip.diagonal_start - ip.hessian_start), 0.0
        )
    for i in range(ip.count):
        V[SIGMA, i] = P[Z, i] / P[GAP, i] + P[Z + 1, i] / P[GAP + 1, i]
    if ip.is_restoring:
        for i in range(ip.n):
            V[SIGMA, i] += proximal_weight(ip, V[REFERENCE, i])
    violation(ip, ip.point, ip.is_restoring != 0)
    factors, regular = factors_at(ip.factors), DELTA_C * ip.mu**0.25
    pivoting = pivoting_at(factors.pivoting)
    delta_w, delta_c = 0.0, regular if ip.singular_run >= DEGENERATE else 0.0
    while True:
        excess = factorise(ip, delta_w, delta_c)
        if excess == 0 and solve(ip, RESIDUAL, ip.step):
            break
        if excess == 0 and pivoting.threshold < MAX_THRESHOLD:
            pivoting.threshold = min(math.sqrt(pivoting.threshold), MAX_THRESHOLD)
        elif excess <= 0 and not delta_c and ip.m:
            delta_c = regular
        elif delta_w:
            delta_w *= 8 if ip.last_delta_w > 1e-5 * delta_w else 100
        else:
            delta_w = max(ip.last_delta_w / 3, MIN_DELTA_W) if ip.last_delta_w else FIRST_DELTA_W
        if delta_w > MAX_DELTA_W:
            return False
    ip.delta_w, ip.last_delta_w = delta_w, delta_w or ip.last_delta_w
    # Zero is tried again now and then, since a Jacobian may be singular only at the start.
    ip.singular_run = (ip.singular_run + 1) % (4 * DEGENERATE) if delta_c else 0
    slopes, lengths, mu = V[RIGHT, : ip.count], V[SOLUTION, : ip.count], ip.mu
    for i in range(len(slopes)):
        slopes[i] = V[GRADIENT, i] + mu * barrier_slope(P[GAP, i], P[GAP + 1, i])
        lengths[i] = D[U, i] / (1 + abs(P[U, i]))
    ip.slope, ip.length, ip.earlier_length = dot(slopes, D[U]), largest(lengths), ip.length
    return math.isfinite(ip.slope)
