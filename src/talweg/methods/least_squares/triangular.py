"""Dense linear least squares on the triangular factor [R | z], with R'R = J'J and R'z = J'r.

The factor comes from the normal equations, which are summed over the residuals, so J is never
stored. They square the condition number. Where that loses too much, they are formed again for J
R⁻¹, which is nearly orthogonal (repeated Cholesky QR). That is as accurate as a QR factorisation of
J.

A column that depends linearly on those before it gets a row of zeros.
"""

import math

from talweg.methods.lapack import LARGE, cholesky_augmented, invert_triangle, qr_stacked
from talweg.native.internals.cpython import call_python
from talweg.native.kernel import Floats, helper, inlined, summing
from talweg.native.pointers import address_of, floats_at
from talweg.native.vectors import largest

SAFE = 1e-7
"""The least pivot, relative to its diagonal entry, that keeps 8 digits."""
_FLOOR = 1e-14  # The relative pivot that rounding alone leaves.


@inlined
def flat(matrix: Floats) -> Floats:
    return floats_at(address_of(matrix), matrix.size)


@summing
def cholesky(sums: Floats, negligible: Floats, R: Floats) -> bool:
    """Factorise `sums` = [J r]'[J r] into R, and return whether every pivot is accurate.

    Column j is dependent if its component orthogonal to the earlier ones is within `negligible[j]`.
    """
    n, is_safe = len(R), True
    if n >= LARGE and is_factorised_by_lapack(sums, negligible, R):
        return True
    for j in range(n):
        for i in range(n + 1):
            R[j, i] = sums[j, i] if i >= j else 0.0
        for k in range(j):
            above = R[k, j]
            for i in range(j, n + 1):
                R[j, i] -= above * R[k, i]
        pivot = max(abs(R[j, j]), _FLOOR * sums[j, j])
        is_independent = pivot > negligible[j] * negligible[j]
        is_safe &= pivot > SAFE * sums[j, j] or not is_independent
        R[j, j], scale = pivot, 1 / math.sqrt(pivot) if is_independent else 0.0
        for i in range(j, n + 1):
            R[j, i] *= scale
    return is_safe


@helper
def is_factorised_by_lapack(sums: Floats, negligible: Floats, R: Floats) -> bool:
    """Try to set R as `cholesky` does, which succeeds if every pivot is safe."""
    n = len(R)
    for j in range(n):
        for i in range(n + 1):
            R[j, i] = sums[j, i] if i >= j else 0.0
    is_safe = call_python(cholesky_augmented(), n, (R,)) != 0
    for j in range(n):
        is_safe &= R[j, j] > max(math.sqrt(SAFE * sums[j, j]), negligible[j])
    return is_safe


@summing
def invert(U: Floats, T: Floats) -> None:
    """Set the square T to the inverse of the triangle in U, taking zero pivots as one."""
    n = len(T)
    if n >= LARGE:
        for j in range(n):
            for i in range(n):
                T[j, i] = U[j, i] if i > j else 0.0
            T[j, j] = U[j, j] or 1.0
        call_python(invert_triangle(), n, (T,))
        return
    for j in range(n - 1, -1, -1):
        for i in range(n):
            T[j, i] = i == j
        for k in range(j + 1, n):
            beside = U[j, k]
            for i in range(k, n):
                T[j, i] -= beside * T[k, i]
        scale = 1 / U[j, j] if U[j, j] else 1.0
        for i in range(j, n):
            T[j, i] *= scale


@helper
def change_back(R: Floats, U: Floats) -> None:
    """Turn R, the factor of J U⁻¹, into R U, the factor of J."""
    n = len(R)
    for j in range(n):
        for i in range(n - 1, j - 1, -1):
            total = R[j, i] * (U[i, i] if U[i, i] else 1.0)
            for k in range(j, i):
                total += R[j, k] * U[k, i]
            R[j, i] = total


@summing
def solve_damped(R: Floats, damping: Floats, p: Floats, W: Floats, E: Floats) -> float:
    """Minimise |R p + z|² + |damping * p|² over p, and return the reduction.

    Where the damping is infinite, p stays as it is. W receives the triangular factor of [R;
    diag(damping)], by Householder reflections. E holds the transpose of the lower block.
    """
    n = len(p)
    for j in range(n):
        W[j, n], E[n, j] = R[j, n], 0.0
        for i in range(n):
            is_fixed = damping[i] == math.inf
            W[j, i], E[j, i] = 0.0 if is_fixed else R[j, i], 0.0
            W[j, n] += R[j, i] * p[i] if is_fixed else 0.0
        E[j, j] = 1.0 if damping[j] == math.inf else damping[j]
    by_lapack = n >= LARGE and largest(damping) > 0  # Without damping there is nothing to merge.
    if by_lapack:
        call_python(qr_stacked(), n, (W, E))
    for j in range(0 if by_lapack else n):
        below = 0.0
        for k in range(j + 1):
            below += E[j, k] * E[j, k]
        if below == 0:
            continue
        length = math.sqrt(W[j, j] * W[j, j] + below)
        head = W[j, j] + length  # The diagonal of R is never negative.
        for i in range(j + 1, n + 1):
            along = head * W[j, i]
            for k in range(j + 1):
                along += E[j, k] * E[i, k]
            along = along / length / head
            W[j, i] = along * head - W[j, i]
            for k in range(j + 1):
                E[i, k] -= along * E[j, k]
        W[j, j] = length
    reduction = 0.0
    for j in range(n - 1, -1, -1):
        if damping[j] != math.inf:
            rest = -W[j, n]
            for i in range(j + 1, n):
                rest -= W[j, i] * p[i]
            p[j] = rest / W[j, j] if W[j, j] else 0.0
            reduction += W[j, n] * W[j, n] if W[j, j] else 0.0
    return reduction


@summing
def solve_transposed(W: Floats, b: Floats) -> None:
    """Replace b by the solution q of W'q = b."""
    for j in range(len(b)):
        for k in range(j):
            b[j] -= W[k, j] * b[k]
        b[j] = b[j] / W[j, j] if W[j, j] else 0.0


@summing
def predicted_reduction(R: Floats, p: Floats) -> float:
    """Return |z|² - |R p + z|²."""
    n, reduction = len(p), 0.0
    for j in range(n):
        change = 0.0
        for i in range(j, n):
            change += R[j, i] * p[i]
        reduction -= change * (2 * R[j, n] + change)
    return reduction
