"""The covariance of the fitted parameters, from the triangle that the search left."""

import math

from talweg.methods.least_squares.gauss_newton import reserve_state, rounding_in
from talweg.methods.least_squares.triangular import flat, invert
from talweg.methods.search import open_search
from talweg.native.kernel import Floats, helper, kernel
from talweg.native.pointers import address_of, floats_at
from talweg.native.vectors import copy, fill
from talweg.problem.objective import Objective, bounds, is_bounded


@kernel
def covariance(objective: int, progress: int, memory: Floats, n: int, out: Floats) -> int:
    """Describe the end of a run of `GaussNewton`. Nothing is evaluated.

    `out` holds 2n² + n floats. First comes the inverse of J'J, in which a fixed parameter has
    zeros and an undetermined one infinities. Then comes a matrix T, and then a flag for each of
    its columns: the columns with 1 multiply out to a generalised inverse T T', and the others
    are directions in which the residuals do not change.
    """
    search = open_search(objective, progress, memory, n)
    state, start = reserve_state(search, out), address_of(out)
    C, T = floats_at(start, (n, n)), floats_at(start + 8 * n * n, (n, n))
    lengths, counts = state.model.lengths, floats_at(start + 16 * n * n, n)

    U = state.other
    copy(flat(state.model.R), flat(U))
    for j in range(n):
        # Differences leave errors that would pass for information.
        if search.objective.differenced and U[j, j] < 1e-8 * lengths[j]:
            fill(U[j], 0.0)
        counts[j] = U[j, j] != 0
    invert(U, T)
    for i in range(n):
        for j in range(i + 1):
            total = 0.0
            for k in range(i, n):
                total += T[i, k] * T[j, k] if counts[k] else 0.0
            C[i, j] = C[j, i] = total

    # A parameter is undetermined too if changing it by all its size does next to nothing.
    undetermined = state.p
    slight = max(1e4 * rounding_in(search.x, lengths), 1e-9 * math.sqrt(state.sums[n, n]))
    for j in range(n):
        size = max(abs(search.x[j]), abs(state.x0[j]), 1.0)
        undetermined[j] = not (counts[j] and slight * math.sqrt(C[j, j]) < size)
        for k in range(j + 1, n):
            if not counts[k] and abs(T[j, k]) * lengths[j] > 1e-6 * lengths[k]:
                undetermined[j] = 1.0
    for j in range(n):
        if undetermined[j]:
            _cross_out(C, j, math.inf)
    for j in range(n):
        if _is_fixed(search.objective, j, n):
            _cross_out(C, j, 0.0)
            fill(T[j], 0.0)
    return 0


@helper
def _is_fixed(objective: Objective, j: int, n: int) -> bool:
    lower, upper = bounds(objective, n)
    return is_bounded(objective) and lower[j] == upper[j]


@helper
def _cross_out(C: Floats, j: int, entry: float) -> None:
    for i in range(len(C)):
        C[i, j] = C[j, i] = entry
