"""The dense linear systems of Newton's method and its damped form."""

import math

from talweg.methods.cholesky import (
    back_substitute,
    factor_lower,
    forward_substitute,
    poll_interrupts,
)
from talweg.methods.driver import is_bound_active
from talweg.methods.lapack import LARGE, PANEL, lu_panel
from talweg.methods.search import Search
from talweg.native.internals.cpython import call_python
from talweg.native.kernel import Floats, helper
from talweg.native.vectors import EPS, add_scaled, copy, fill, largest
from talweg.problem.objective import Objective, bounds, hessian, is_bounded

MAX_VARIABLES = 10_000  # The Hessian and its factor then take 800 MB each.


@helper
def reduced_hessian(search: Search, H: Floats, scratch: Floats) -> float:
    """Set H to the reduced Hessian, and return its largest magnitude.

    A variable at an active bound keeps its row and column, with only that magnitude on the
    diagonal.
    """
    x, n = search.x, len(search.x)
    hessian(search.objective, x, H, scratch)
    fill(scratch, 0.0)
    if is_bounded(search.objective):
        lower, upper = bounds(search.objective, n)
        for i in range(n):
            if is_bound_active(x[i], search.g[i], lower[i], upper[i]):
                scratch[i] = 1.0
                for j in range(n):
                    H[i, j] = H[j, i] = 0.0
    size = 0.0
    for i in range(n):
        row = largest(H[i])
        size = size if row <= size or math.isnan(size) else row
    for i in range(n):
        if scratch[i]:
            H[i, i] = size
    return size


@helper
def solve_shifted(
    H: Floats, shift: float, g: Floats, L: Floats, d: Floats, objective: Objective | None = None
) -> bool:
    """Solve `(H + shift*I) d = -g` by Cholesky, or return False if it is not positive definite."""
    n = len(g)
    for i in range(n):
        copy(H[i][: i + 1], L[i])
        L[i, i] += shift
    if not factor_lower(L, EPS, objective):
        return False
    for i in range(n):
        d[i] = -g[i]
    forward_substitute(L, d)
    back_substitute(L, d)
    return True


@helper
def solve_by_lu(H: Floats, g: Floats, d: Floats, objective: Objective | None = None) -> bool:
    """Solve `H d = -g` by LU with partial pivoting, overwriting H. Return False if singular."""
    n = len(g)
    for i in range(n):
        d[i] = -g[i]
    if n >= LARGE:
        for first in range(0, n, PANEL):
            poll_interrupts(objective, first, d)
            if not call_python(lu_panel(), first, (H, d)):
                return False
        return math.isfinite(largest(d))
    for k in range(n):
        pivot = k
        for i in range(k + 1, n):
            pivot = i if abs(H[i, k]) > abs(H[pivot, k]) else pivot
        if H[pivot, k] == 0:
            return False
        d[k], d[pivot] = d[pivot], d[k]
        for j in range(k, n):
            H[k, j], H[pivot, j] = H[pivot, j], H[k, j]
        for i in range(k + 1, n):
            factor = H[i, k] / H[k, k]
            add_scaled(H[i], -factor, H[k], H[i])
            d[i] -= factor * d[k]
    for i in range(n - 1, -1, -1):
        for j in range(i + 1, n):
            d[i] -= H[i, j] * d[j]
        d[i] /= H[i, i]
    return math.isfinite(largest(d))
