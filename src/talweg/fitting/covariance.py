"""The covariance of fitted parameters, from the triangular factor R of the Jacobian."""

import math

from talweg.methods.least_squares.gauss_newton import reserve_state, residual_rounding
from talweg.methods.least_squares.triangular import flat, invert
from talweg.methods.search import open_search
from talweg.native.kernel import Floats, helper, kernel
from talweg.native.pointers import address_of, floats_at
from talweg.native.vectors import copy, fill
from talweg.problem.objective import Objective, bounds, is_bounded

RANK_BY_DIFFERENCES = 1e-8
"""The relative pivot below which the errors of finite differences would hide a rank deficiency."""


@kernel
def covariance(objective: int, progress: int, memory: Floats, n: int, out: Floats) -> int:
    """Invert J'J = R'R at the end of a run of `GaussNewton`. Nothing is evaluated.

    `out` holds 2n² + n floats. First comes the inverse, in which a fixed parameter has zeros and
    an undetermined one infinities. Then comes a matrix T, and then a flag for each of its columns:
    those with 1 give a generalised inverse T T', and the others span the null space of J.
    """
    search = open_search(objective, progress, memory, n)
    state = reserve_state(search, out)
    U, lengths, sizes = state.other, state.model.lengths, state.p
    copy(flat(state.model.R), flat(U))
    for j in range(n):
        if search.objective.differenced and U[j, j] < RANK_BY_DIFFERENCES * lengths[j]:
            fill(U[j], 0.0)
        sizes[j] = max(abs(search.x[j]), abs(state.x0[j]))
    invert_factor(U, lengths, search.x, sizes, state.sums[n, n], out)
    for j in range(n):
        if _is_fixed(search.objective, j, n):
            mark_fixed(out, j, n)
    return 0


@helper
def invert_factor(
    U: Floats, lengths: Floats, x: Floats, sizes: Floats, squares: float, out: Floats
) -> None:
    """Fill `out` as `covariance` does, from the triangle in U and the `lengths` of J's columns.

    `sizes` holds the magnitudes of the parameters, and is overwritten.
    """
    n, start = len(x), address_of(out)
    C, T = floats_at(start, (n, n)), floats_at(start + 8 * n * n, (n, n))
    is_in_range = floats_at(start + 16 * n * n, n)
    for j in range(n):
        is_in_range[j] = U[j, j] != 0
    invert(U, T)
    for i in range(n):
        for j in range(i + 1):
            total = 0.0
            for k in range(i, n):
                total += T[i, k] * T[j, k] if is_in_range[k] else 0.0
            C[i, j] = C[j, i] = total

    # A parameter is also undetermined if a change of its own magnitude has a negligible effect.
    undetermined = sizes
    negligible = max(1e4 * residual_rounding(x, lengths, 0.0), 1e-9 * math.sqrt(squares))
    for j in range(n):
        size = max(sizes[j], 1.0)
        undetermined[j] = not (is_in_range[j] and negligible * math.sqrt(C[j, j]) < size)
        for k in range(j + 1, n):
            if not is_in_range[k] and abs(T[j, k]) * lengths[j] > 1e-6 * lengths[k]:
                undetermined[j] = 1.0
    for j in range(n):
        if undetermined[j]:
            _fill_row_and_column(C, j, math.inf)


@helper
def mark_fixed(out: Floats, j: int, n: int) -> None:
    """Give parameter j no variance in the output of `invert_factor`."""
    _fill_row_and_column(floats_at(address_of(out), (n, n)), j, 0.0)
    fill(floats_at(address_of(out) + 8 * n * (n + j), n), 0.0)


@helper
def _is_fixed(objective: Objective, j: int, n: int) -> bool:
    lower, upper = bounds(objective, n)
    return is_bounded(objective) and lower[j] == upper[j]


@helper
def _fill_row_and_column(C: Floats, j: int, entry: float) -> None:
    for i in range(len(C)):
        C[i, j] = C[j, i] = entry


@kernel
def invert_factors(
    U: Floats,
    lengths: Floats,
    x: Floats,
    sizes: Floats,
    is_fixed: Floats,
    squares: float,
    out: Floats,
) -> None:
    """Apply `invert_factor` along the first axis of the arrays."""
    n = x.shape[1]
    for i in range(len(U)):
        invert_factor(U[i], lengths[i], x[i], sizes[i], squares, out[i])
        for j in range(n):
            if is_fixed[i, j]:
                mark_fixed(out[i], j, n)
