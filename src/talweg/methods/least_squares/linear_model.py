"""The Gauss-Newton model |J p + r|², and its trust-region subproblem with bounds."""

import math
from typing import NamedTuple

from talweg.methods.driver import is_bound_active
from talweg.methods.least_squares.triangular import (
    change_back,
    cholesky,
    flat,
    invert,
    solve_damped,
    solve_transposed,
)
from talweg.methods.search import Search, matrix
from talweg.native.kernel import Floats, helper, inlined
from talweg.native.pointers import address_of, floats_at
from talweg.native.vectors import EPS, copy, dot, fill, largest
from talweg.problem.objective import Objective, Request, ask, bounds, is_bounded

DEPENDENT = 5e-14
DEPENDENT_BY_DIFFERENCES = 3e-10
"""The rank tolerance, which is the relative error of a column of J."""


class LinearModel(NamedTuple):
    """The factor [R | z] and the norms of J's columns at a point, with work space."""

    R: Floats
    lengths: Floats
    W: Floats
    E: Floats
    damping: Floats
    spare: Floats


@inlined
def reserve_model(search: Search, n: int) -> LinearModel:
    R, v = matrix(search, n, n + 1), matrix(search, 3, n)
    return LinearModel(R, v[0], matrix(search, n + 1, n + 1), matrix(search, n + 1, n), v[1], v[2])


@helper
def weighted_norm(weights: Floats, x: Floats) -> float:
    square = 0.0
    for j in range(len(x)):
        square += (weights[j] * x[j]) * (weights[j] * x[j])
    return math.sqrt(square)


@helper
def sum_products(objective: Objective, request: int, x: Floats, v: Floats, sums: Floats) -> float:
    """Set `sums` to [J r]'[J r] at x, and return the value, or NaN if they are not finite.

    The columns of variables that equal bounds fix count as zero, whatever they are.
    """
    n, value = len(x), ask(objective, request, x, v, flat(sums))
    if is_bounded(objective):
        lower, upper = bounds(objective, n)
        for j in range(n):
            if lower[j] == upper[j]:
                for i in range(n + 1):
                    sums[min(i, j), max(i, j)] = 0.0
    if sums[n, n] == 0:  # The derivative of a norm is infinite here.
        sums[n, 0] = 0.0
    return value if largest(flat(sums)) < math.inf and sums[n, 0] > -1 else math.nan


@helper
def factorise(objective: Objective, x: Floats, sums: Floats, model: LinearModel) -> None:
    """Set R from the `sums` at x, repeating the Cholesky QR while its pivots are inaccurate."""
    R, lengths, again, E, _, negligible = model
    U = floats_at(address_of(E), R.shape)
    n, tolerance = len(x), DEPENDENT_BY_DIFFERENCES if objective.differenced else DEPENDENT
    for j in range(n):
        lengths[j], negligible[j] = math.sqrt(sums[j, j]), 0.0
    is_safe = cholesky(sums, negligible, R)
    for _ in range(3):
        if is_safe:
            return
        copy(flat(R), flat(U))
        T = flat(R)[: n * n]
        invert(U, floats_at(address_of(T), (n, n)))
        if math.isnan(sum_products(objective, Request.SQUARES_IN_BASIS.value, x, T, again)):
            copy(flat(U), flat(R))
            return
        for j in range(n):
            negligible[j] = tolerance * lengths[j] / U[j, j] if U[j, j] else math.inf
        is_safe = cholesky(again, negligible, R)
        change_back(R, U)


@helper
def damping_for_radius(model: LinearModel, scales: Floats, radius: float, p: Floats) -> float:
    """Solve the trust-region subproblem |scales * p| ≤ `radius` to 10%, and return its λ.

    This is the safeguarded Newton iteration on the secular equation 1/|scales * p| = 1/radius of
    Moré (1978). A variable is fixed if its `model.damping` is infinite; for the others that is set
    to √λ * scales.
    """
    R, _, W, E, rows, q = model
    damping, low, high = 0.0, 0.0, math.inf
    for _ in range(30):
        for j in range(len(p)):
            rows[j] = rows[j] if rows[j] == math.inf else math.sqrt(damping) * scales[j]
        solve_damped(R, rows, p, W, E)
        length = weighted_norm(scales, p)
        if abs(length - radius) <= 0.1 * radius or (damping == 0 and length < radius):
            break
        low, high = (low, damping) if length < radius else (damping, high)
        for j in range(len(p)):
            q[j] = scales[j] * (scales[j] * p[j] / length)
        solve_transposed(W, q)
        damping += (length / radius - 1) / dot(q, q)
        if not low < damping < high:
            inside = max(math.sqrt(low * high), 1e-3 * high)
            damping = inside if high < math.inf else 1e3 * low + EPS
    return damping


@helper
def bounded_step(
    objective: Objective, x: Floats, model: LinearModel, p: Floats, to: Floats
) -> None:
    """Set `to` to x + p within the bounds, where p solves the damped model, and update p.

    This is an active-set iteration: follow p to the first bound, fix that variable, solve again for
    the others, and so on. The model decreases all the way.
    """
    n = len(x)
    if not is_bounded(objective):
        for j in range(n):
            to[j] = x[j] + p[j]
            p[j] = to[j] - x[j]
        return
    lower, upper = bounds(objective, n)
    copy(x, to)
    for _ in range(n + 1):
        t, first = 1.0, -1
        for j in range(n):
            target = x[j] + p[j]
            if model.damping[j] != math.inf and not lower[j] <= target <= upper[j]:
                t_bound = (min(max(target, lower[j]), upper[j]) - to[j]) / (target - to[j])
                t, first = (t_bound, j) if t_bound <= t else (t, first)
        for j in range(n):
            if model.damping[j] != math.inf:
                target = x[j] + p[j]
                moved = target if j == first or first < 0 else to[j] + t * (target - to[j])
                to[j] = min(max(moved, lower[j]), upper[j])
            p[j] = to[j] - x[j]
        if first < 0:
            return
        model.damping[first] = math.inf
        solve_damped(model.R, model.damping, p, model.W, model.E)


@helper
def fix_active_bounds(
    objective: Objective, x: Floats, sums: Floats, model: LinearModel, p: Floats
) -> None:
    """Zero p and the damping, but fix the variables at active bounds by infinite damping."""
    n = len(x)
    fill(p, 0.0)
    fill(model.damping, 0.0)
    if is_bounded(objective):
        lower, upper = bounds(objective, n)
        for j in range(n):
            if is_bound_active(x[j], sums[j, n], lower[j], upper[j]):
                model.damping[j] = math.inf
