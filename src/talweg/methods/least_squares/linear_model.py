"""The residuals' linear model at one point, and the steps that it suggests within the bounds."""

import math
from typing import NamedTuple

from talweg.methods.driver import is_blocked
from talweg.methods.least_squares.triangular import (
    change_back,
    cholesky,
    divide_by_transpose,
    flat,
    invert,
    solve_damped,
)
from talweg.methods.search import Search, matrix
from talweg.native.kernel import Floats, helper, inlined
from talweg.native.pointers import address_of, floats_at
from talweg.native.vectors import EPS, copy, dot, fill, largest
from talweg.problem.objective import Objective, Request, ask, bounds, is_bounded

DEPENDENT = 5e-14
DEPENDENT_BY_DIFFERENCES = 3e-10
"""A column depends on the others if they leave less than this share of it, which is its error."""


class Model(NamedTuple):
    """The triangle [R | z] and the lengths of J's columns at a point, with space to work in."""

    R: Floats
    lengths: Floats
    W: Floats
    E: Floats
    damping: Floats
    spare: Floats


@inlined
def reserve_model(search: Search, n: int) -> Model:
    R, v = matrix(search, n, n + 1), matrix(search, 3, n)
    return Model(R, v[0], matrix(search, n + 1, n + 1), matrix(search, n + 1, n), v[1], v[2])


@helper
def weighted_norm(weights: Floats, x: Floats) -> float:
    square = 0.0
    for j in range(len(x)):
        square += (weights[j] * x[j]) * (weights[j] * x[j])
    return math.sqrt(square)


@helper
def sum_products(objective: Objective, request: int, x: Floats, v: Floats, sums: Floats) -> float:
    """Return the value at x, with the `sums` of [J r]'[J r], or NaN if they are not finite.

    The columns of variables that equal bounds fix count as zero, whatever they are.
    """
    n, value = len(x), ask(objective, request, x, v, flat(sums))
    if is_bounded(objective):
        lower, upper = bounds(objective, n)
        for j in range(n):
            if lower[j] == upper[j]:
                for i in range(n + 1):
                    sums[min(i, j), max(i, j)] = 0.0
    if sums[n, n] == 0:  # The slope of a norm is infinite here.
        sums[n, 0] = 0.0
    return value if largest(flat(sums)) < math.inf and sums[n, 0] > -1 else math.nan


@helper
def factorise(objective: Objective, x: Floats, sums: Floats, model: Model) -> None:
    """Fill the model from the `sums` at x, summing again for as long as its accuracy demands."""
    R, lengths, again, E, _, negligible = model
    U = floats_at(address_of(E), R.shape)
    n, share = len(x), DEPENDENT_BY_DIFFERENCES if objective.differenced else DEPENDENT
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
            negligible[j] = share * lengths[j] / U[j, j] if U[j, j] else math.inf
        is_safe = cholesky(again, negligible, R)
        change_back(R, U)


@helper
def damping_for_radius(model: Model, scales: Floats, radius: float, p: Floats) -> float:
    """Set p to the best step with |scales * p| within about `radius`, and return its damping λ.

    Newton's method on 1/|scales * p|, as by Moré (1978). A variable is held if its
    `model.damping` is infinite; for the others that is set to sqrt(λ) * scales.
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
        divide_by_transpose(W, q)
        damping += (length / radius - 1) / dot(q, q)
        if not low < damping < high:
            damping = (
                max(math.sqrt(low * high), 1e-3 * high) if high < math.inf else 1e3 * low + EPS
            )
    return damping


@helper
def step_within(objective: Objective, x: Floats, model: Model, p: Floats, to: Floats) -> None:
    """Set `to` to x + p, where p solves the damped model. A bound that it meets bends it.

    The step follows p as far as the first bound, which then holds that variable, turns towards
    the best that the others can do, and so on. The model falls all the way.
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
        share, first = 1.0, -1
        for j in range(n):
            aim = x[j] + p[j]
            if model.damping[j] != math.inf and not lower[j] <= aim <= upper[j]:
                reach = (min(max(aim, lower[j]), upper[j]) - to[j]) / (aim - to[j])
                share, first = (reach, j) if reach <= share else (share, first)
        for j in range(n):
            if model.damping[j] != math.inf:
                aim = x[j] + p[j]
                moved = aim if j == first or first < 0 else to[j] + share * (aim - to[j])
                to[j] = min(max(moved, lower[j]), upper[j])
            p[j] = to[j] - x[j]
        if first < 0:
            return
        model.damping[first] = math.inf
        solve_damped(model.R, model.damping, p, model.W, model.E)


@helper
def hold_blocked(objective: Objective, x: Floats, sums: Floats, model: Model, p: Floats) -> None:
    """Clear p and the damping, but hold the variables that a bound keeps from going downhill."""
    n = len(x)
    fill(p, 0.0)
    fill(model.damping, 0.0)
    if is_bounded(objective):
        lower, upper = bounds(objective, n)
        for j in range(n):
            if is_blocked(x[j], sums[j, n], lower[j], upper[j]):
                model.damping[j] = math.inf
