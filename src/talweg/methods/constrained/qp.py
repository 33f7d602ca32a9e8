"""Convex quadratic programs, by the dual active-set method of Goldfarb and Idnani (1983).

The program is to minimise g'd + d'Bd/2, where B is the inverse of H, with two-sided constraints on
d and on A d. Constraint k is on variable k if k < n, and otherwise on row k - n of A.

A solve is warm-started from the last active set. With their variables ordered first, the Cholesky
factor of H is already the factorisation for the active bounds.
"""

import math
from enum import IntEnum
from typing import NamedTuple

from talweg.methods.cholesky import (
    back_substitute,
    factor_lower,
    forward_substitute,
    poll_interrupts,
)
from talweg.methods.search import Search, matrix, vector
from talweg.native.kernel import Floats, Integers, helper, inlined
from talweg.native.pointers import address_of, integers_at
from talweg.native.vectors import EPS, dot, fill, matvec
from talweg.problem.objective import Objective


class QPStatus(IntEnum):
    SOLVED = 0
    INFEASIBLE = 1  # the constraints are infeasible
    BREAKDOWN = 2  # H is not positive definite, or rounding made the active set cycle


class QP(NamedTuple):
    """A program's constraints, factors and solution, with q constraints active.

    Z'Z is H, so Z is the J' of Goldfarb and Idnani. The rows of Z from q on are orthogonal to the
    active normals, and row j of R is Z times the normal of constraint `active[j]`.
    """

    low: Floats
    high: Floats
    tolerance: Floats  # the feasibility tolerance of each constraint
    side: Floats  # 1 where the low limit is active, -1 where the high one is, and otherwise 0
    size: Integers  # of length 1: q
    active: Integers
    u: Floats  # the multipliers of the active constraints
    d: Floats
    Z: Floats
    R: Floats
    w: Floats
    r: Floats


@inlined
def reserve_qp(search: Search, n: int, m: int) -> QP:
    limits, vectors = matrix(search, 4, n + m), matrix(search, 4, n)
    counts = integers_at(address_of(vector(search, n + 1)), n + 1)
    low, high, tolerance, side = limits[0], limits[1], limits[2], limits[3]
    u, d, w, r = vectors[0], vectors[1], vectors[2], vectors[3]
    Z, R = matrix(search, n, n), matrix(search, n, n)
    return QP(low, high, tolerance, side, counts[:1], counts[1:], u, d, Z, R, w, r)


@helper
def solve_qp(
    qp: QP, H: Floats, g: Floats, A: Floats, accuracy: float, objective: Objective
) -> QPStatus:
    """Solve the program, where A has the relative error `accuracy`.

    If A has no rows, the factors may be left as they were. The `objective` is only polled for
    Ctrl-C and the time limit.
    """
    n, u, r, side = len(g), qp.u, qp.r, qp.side
    if len(A) == 0 and solve_unconstrained(qp, H, g):
        return QPStatus.SOLVED
    if not factor(qp, H, objective):
        return QPStatus.BREAKDOWN
    for k in range(n, len(side)):
        wanted = side[k] or (1.0 if qp.low[k] == qp.high[k] else 0.0)
        side[k] = 0.0
        poll_interrupts(objective, k, g)
        if wanted and math.isfinite(limit(qp, k, wanted)) and transform_normal(qp, A, k, 1e-6) > 0:
            add_constraint(qp, k, wanted)

    dual_feasible = False
    for change in range(10 * len(side) + 50):
        poll_interrupts(objective, change + 1, g)
        solve_with_active(qp, g)
        if not dual_feasible:  # Drop what the warm start has given a multiplier of the wrong sign.
            worst, most_negative = -1, 0.0
            for j in range(qp.size[0]):
                k = qp.active[j]
                if qp.low[k] < qp.high[k] and side[k] * u[j] * abs(qp.R[j, j]) < most_negative:
                    worst, most_negative = j, side[k] * u[j] * abs(qp.R[j, j])
            if worst >= 0:
                drop_constraint(qp, worst)
                continue
            dual_feasible = True

        k, gap = most_violated(qp, H, A, accuracy)
        if k < 0:
            return QPStatus.SOLVED if math.isfinite(dot(qp.d, g)) else QPStatus.BREAKDOWN
        # Increase the multiplier of k: by a full step, which satisfies k, or by a partial step,
        # which drops the constraint whose multiplier first reaches zero.
        sign, gap = math.copysign(1.0, gap), abs(gap)
        while True:
            null_square = transform_normal(qp, A, k, 10 * accuracy + 1e-11)
            back_substitute(qp.R, r[: qp.size[0]])
            leaving, t = -1, gap / null_square
            for j in range(qp.size[0]):
                other = qp.active[j]
                rate = side[other] * sign * r[j]
                if qp.low[other] < qp.high[other] and rate > 0 and side[other] * u[j] < t * rate:
                    leaving, t = j, max(side[other] * u[j], 0.0) / rate
            if not t < math.inf:
                return QPStatus.INFEASIBLE
            if leaving < 0:
                add_constraint(qp, k, sign)
                break
            for j in range(qp.size[0]):
                u[j] -= sign * t * r[j]
            gap = max(gap - t * null_square, EPS * gap)
            drop_constraint(qp, leaving)
    return QPStatus.BREAKDOWN


@helper
def solve_unconstrained(qp: QP, H: Floats, g: Floats) -> bool:
    """Set d to the unconstrained minimiser -H g. Return whether it is an interior descent step."""
    d = qp.d
    matvec(H, g, d)
    for i in range(len(d)):
        d[i] = -d[i]
        if not qp.low[i] < d[i] < qp.high[i]:
            return False
    fill(qp.side, 0.0)
    qp.size[0] = 0
    return -math.inf < dot(d, g) < 0


@helper
def limit(qp: QP, k: int, side: float) -> float:
    return qp.low[k] if side > 0 else qp.high[k]


@helper
def factor(qp: QP, H: Floats, objective: Objective) -> bool:
    """Set up the factors with just the bounds active, and return whether H is positive definite."""
    n, order, L, q = len(H), qp.active, qp.R, 0
    last = n
    for k in range(n):
        if qp.low[k] == qp.high[k]:
            qp.side[k] = 1.0
        if qp.side[k] != 0 and math.isfinite(limit(qp, k, qp.side[k])):
            order[q], q = k, q + 1
        else:
            last -= 1
            order[last], qp.side[k] = k, 0.0
    qp.size[0] = q
    for i in range(n):
        for j in range(i + 1):
            L[i, j] = H[order[i], order[j]]
    if not factor_lower(L, 8 * EPS, objective):
        return False
    for first in range(0, n, 8):  # A cache line of each row of L at a time.
        for i in range(n):
            for j in range(first, min(first + 8, n)):
                qp.Z[j, order[i]] = L[i, j] if j <= i else 0.0
    return True


@helper
def transform_normal(qp: QP, A: Floats, k: int, least_sine: float) -> float:
    """Set w and r to Z times the normal of constraint k.

    Returns the squared norm of its component outside the span of the active normals, or 0 if it is
    linearly dependent on them to within `least_sine`.
    """
    n, w = len(qp.w), qp.w
    for j in range(n):
        w[j] = qp.r[j] = qp.Z[j, k] if k < n else dot(qp.Z[j], A[k - n])
    null_part = w[qp.size[0] :]
    null_square = dot(null_part, null_part)
    return null_square if null_square > least_sine * least_sine * dot(w, w) else 0.0


@helper
def add_constraint(qp: QP, k: int, side: float) -> None:
    """Add constraint k to the active set, after `transform_normal`, by a Householder reflection."""
    q, w, Z, mean = qp.size[0], qp.w, qp.Z, qp.r
    length = math.copysign(math.sqrt(dot(w[q:], w[q:])), w[q])
    for j in range(q):
        qp.R[q, j] = w[j]
    qp.R[q, q] = -length
    w[q] += length
    fill(mean, 0.0)
    for j in range(q, len(w)):
        add_to(mean, w[j] / length, Z[j])
    for j in range(q, len(w)):
        add_to(Z[j], -w[j] / w[q], mean)
    qp.active[q], qp.side[k], qp.size[0] = k, side, q + 1


@helper
def drop_constraint(qp: QP, position: int) -> None:
    """Drop the active constraint at `position`, and retriangularise R by Givens rotations."""
    q, R, Z = qp.size[0] - 1, qp.R, qp.Z
    qp.side[qp.active[position]], qp.size[0] = 0.0, q
    for j in range(position, q):
        qp.active[j], qp.u[j] = qp.active[j + 1], qp.u[j + 1]
        length = math.hypot(R[j + 1, j], R[j + 1, j + 1])
        cosine, sine = R[j + 1, j] / length, R[j + 1, j + 1] / length
        for i in range(j + 1, q + 1):
            a, b = R[i, j], R[i, j + 1]
            R[i, j], R[i, j + 1] = cosine * a + sine * b, cosine * b - sine * a
        upper, lower, source, target = Z[j], Z[j + 1], R[j + 1], R[j]
        for i in range(len(upper)):
            a, b = upper[i], lower[i]
            upper[i], lower[i] = cosine * a + sine * b, cosine * b - sine * a
        for i in range(j + 1):
            target[i] = source[i]


@helper
def solve_with_active(qp: QP, g: Floats) -> None:
    """Set d and u to the solution of the KKT system, with the active constraints as equalities."""
    q, d, w = qp.size[0], qp.d, qp.w
    for j in range(q):
        w[j] = limit(qp, qp.active[j], qp.side[qp.active[j]])
    forward_substitute(qp.R, w[:q])
    fill(d, 0.0)
    for j in range(len(d)):
        slope = dot(qp.Z[j], g)
        if j < q:
            qp.u[j] = w[j] + slope
        else:
            w[j] = -slope
        add_to(d, w[j], qp.Z[j])
    back_substitute(qp.R, qp.u[:q])
    for j in range(q):
        k = qp.active[j]
        if k < len(d):
            d[k] = limit(qp, k, qp.side[k])


@helper
def most_violated(qp: QP, H: Floats, A: Floats, accuracy: float) -> tuple[int, float]:
    """Return the constraint with the largest scaled violation, or -1, and its signed violation."""
    n, d = len(H), qp.d
    worst, worst_gap, longest = -1, 0.0, 0.0
    for k in range(len(qp.side)):
        if qp.side[k] != 0:
            continue
        reached = d[k] if k < n else dot(d, A[k - n])
        gap = min(max(reached, qp.low[k]), qp.high[k]) - reached
        if abs(gap) <= qp.tolerance[k]:
            continue
        terms, length = (abs(reached), H[k, k]) if k < n else (0.0, 0.0)
        if k >= n:
            for i in range(n):
                terms += abs(A[k - n, i] * d[i])
                length += A[k - n, i] * H[i, i] * A[k - n, i]
        distance = abs(gap) / math.sqrt(length)
        if abs(gap) > qp.tolerance[k] + accuracy * terms and distance > longest:
            worst, worst_gap, longest = k, gap, distance
    return worst, worst_gap


@helper
def add_to(out: Floats, factor: float, v: Floats) -> None:
    for i in range(len(out)):
        out[i] += factor * v[i]
