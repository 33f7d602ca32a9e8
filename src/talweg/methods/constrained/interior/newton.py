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
    SOLUTION,
    Interior,
    U,
    Y,
    Z,
    barrier_slope,
    coefficient,
    differentiate,
    point_at,
    proximal_weight,
    vectors_of,
    violation,
)
from talweg.methods.ldl.multifrontal import MAX_THRESHOLD, factors_at, pivoting_at
from talweg.native.internals.numba_calls import call_kernel
from talweg.native.kernel import helper
from talweg.native.pointers import floats_at
from talweg.native.vectors import EPS, fill

FIRST_DELTA_W, MIN_DELTA_W, MAX_DELTA_W = 1e-4, 1e-20, 1e20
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
    fill(diagonal[n:], -delta_c)
    for i in range(ip.count):
        is_free = V[BOUND, i] < V[BOUND + 1, i]
        if i < n:
            diagonal[i] = V[SIGMA, i] + delta_w if is_free else 1.0
        else:
            V[INVERSE, i] = 1 / max(V[SIGMA, i] + delta_w, LEAST_SIGMA) if is_free else 0.0
            diagonal[n + coefficient(ip, i)[0]] -= V[INVERSE, i]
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
    for j in range(m):
        is_rounding = abs(V[residual_row, j]) <= EPS * V[ROW_TERMS, j]  # No step can remove it.
        V[RIGHT, n + j] = 0.0 if is_rounding else -V[residual_row, j]
    for i in range(ip.count):
        is_free = V[BOUND, i] < V[BOUND + 1, i]
        D[U, i] = V[DUAL, i] + ip.mu * barrier_slope(P[GAP, i], P[GAP + 1, i]) if is_free else 0.0
        if i < n:
            V[RIGHT, i] = -D[U, i]
        else:
            j, sign = coefficient(ip, i)
            V[RIGHT, n + j] += sign * V[INVERSE, i] * D[U, i]
    factors = factors_at(ip.factors)
    is_accurate = call_kernel(factors.solve, (ip.factors, V[RIGHT, : n + m], V[SOLUTION, : n + m]))
    for j in range(m):
        D[Y, j] = V[SOLUTION, n + j]
    for i in range(ip.count):
        j, sign = coefficient(ip, i)
        D[U, i] = du = V[SOLUTION, i] if i < n else -(D[U, i] + sign * D[Y, j]) * V[INVERSE, i]
        D[Z, i] = (ip.mu - P[Z, i] * du) / P[GAP, i] - P[Z, i]
        D[Z + 1, i] = (ip.mu + P[Z + 1, i] * du) / P[GAP + 1, i] - P[Z + 1, i]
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
        if ip.is_restoring and i < ip.n:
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
    ip.slope, ip.length, ip.earlier_length = 0.0, 0.0, ip.length
    for i in range(ip.count):
        ip.slope += (V[GRADIENT, i] + ip.mu * barrier_slope(P[GAP, i], P[GAP + 1, i])) * D[U, i]
        ip.length = max(ip.length, abs(D[U, i]) / (1 + abs(P[U, i])))
    return math.isfinite(ip.slope)
