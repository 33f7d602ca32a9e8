"""The driver of a root: Brent's method in a bracket, or else Newton's or the secant method.

All go on until rounding stops them. Where they fail, or may have strayed to another root than the
user's solver finds, they leave the point to the user's function.
"""

import math
from typing import NamedTuple

from talweg.graph.nested.roots import RootMethod
from talweg.native.kernel import Floats, Integers, helper
from talweg.native.nested import lu
from talweg.native.nested.brent import bracket_space, narrow, open_bracket
from talweg.native.nested.callees import open_callee, pointers_at, run_callee
from talweg.native.nested.records import DECLINED, OK, RootRecord
from talweg.native.pointers import floats_at, integers_at, record_at
from talweg.native.vectors import EPS, add_scaled, copy, fill, largest, norm

_record_at = record_at(RootRecord)

_MAX_ITERATIONS = 400  # Enough to bisect any bracket twice over.
_MAX_HALVINGS = 40  # Of a Newton step, down to 1e-12 of it. Then the iteration ends.
_CONVERGED = math.sqrt(EPS)
"""A relative Newton step after which the next would be lost in rounding."""
_AT_ROOT = 1e-6
"""The relative Newton step that noise in the function may leave at a root. A jump leaves more."""


class _RootWork(NamedTuple):
    residual: int
    jacobian: int
    is_diagonal: int
    values: Floats
    step: Floats
    trial: Floats
    earlier: Floats  # The residuals at the secant's other point.
    matrix: Floats
    profile: Integers


def scratch_length(n: int, is_diagonal: bool) -> int:
    return 7 * n + (n if is_diagonal else n * n)


def drive(arguments: int) -> int:
    pointers = pointers_at(arguments)
    root = _record_at(pointers.record)
    n, outputs = root.size, floats_at(pointers.outputs, 1 + root.size)
    vectors = floats_at(pointers.scratch, (4, n))
    work = _RootWork(
        open_callee(root.residual, arguments),
        open_callee(root.jacobian, arguments),
        root.is_diagonal,
        vectors[0],
        vectors[1],
        vectors[2],
        vectors[3],
        floats_at(pointers.scratch + 56 * n, (1 if root.is_diagonal else n, n)),
        integers_at(pointers.scratch + 32 * n, (3, n)),
    )
    x, given = outputs[1:], floats_at(pointers.inputs, (2, n))
    if root.method == RootMethod.BRENT.value:
        is_found = _brent(work, given[0, 0], given[1, 0], x)
    else:
        copy(given[0], x)
        is_near = root.method == RootMethod.DAMPED.value or _undamped(
            work, root.method, given[1], x
        )
        is_found = is_near and _newton(work, given[0], x)
    outputs[0] = OK if is_found else DECLINED
    if not is_found:
        fill(x, math.nan)
    return 0


@helper
def _evaluate(work: _RootWork, x: Floats) -> float:
    """Set the residuals at x, and return their norm."""
    if run_callee(work.residual, x, x, work.values) != OK:
        fill(work.values, math.nan)
    return norm(work.values)


@helper
def _value_at(work: _RootWork, point: float, x: Floats) -> float:
    x[0] = point
    _evaluate(work, x)
    return work.values[0]


@helper
def _brent(work: _RootWork, a: float, b: float, x: Floats) -> bool:
    fa, fb, width = _value_at(work, a, x), _value_at(work, b, x), abs(b - a)
    if not (fa <= 0 <= fb or fb <= 0 <= fa):
        return False
    s = open_bracket(bracket_space(), b, fb, a, fa)
    for _ in range(_MAX_ITERATIONS):
        if fb == 0 and fa != 0:
            s.b, s.fb = b, fb
        if s.fb == 0 or not narrow(s, EPS**1.5 * width):
            x[0], work.values[0] = s.b, s.fb
            return _newton_step(work, x) <= _AT_ROOT * (abs(s.b) + _AT_ROOT * width)
        s.fb = _value_at(work, s.b, x)
        if math.isnan(s.fb):
            break
    return False


@helper
def _newton_step(work: _RootWork, x: Floats) -> float:
    """Set the step from x, whose residuals are at hand, and return its length, or NaN."""
    J, step = work.matrix, work.step
    run_callee(work.jacobian, x, x, J[0])
    copy(work.values, step)
    if work.is_diagonal:
        for i in range(len(x)):
            step[i] /= J[0, i]
        return largest(step)
    for i in range(len(x)):
        for j in range(i):
            J[i, j], J[j, i] = J[j, i], J[i, j]
    if not lu.factorise(J, work.profile):
        return math.nan
    lu.solve(J, work.profile, step)
    return largest(step)


@helper
def _undamped(work: _RootWork, method: int, second: Floats, x: Floats) -> bool:
    """Take the full steps of `scipy.optimize.newton`, and return whether they near a root."""
    last, values, step = work.trial, work.values, work.step
    is_secant = method == RootMethod.SECANT.value
    if is_secant:
        _evaluate(work, x)
        copy(values, work.earlier)
        copy(x, last)
        copy(second, x)
    for _ in range(_MAX_ITERATIONS):
        if not _evaluate(work, x) < math.inf:
            return False
        if not is_secant:
            _newton_step(work, x)
        is_near = True
        for i in range(len(x)):
            if is_secant:
                rise = values[i] - work.earlier[i]
                step[i] = values[i] * (x[i] - last[i]) / rise if rise else 0.0
                last[i], work.earlier[i] = x[i], values[i]
            x[i] -= step[i] if values[i] else 0.0
            is_near &= not values[i] or abs(step[i]) <= _CONVERGED * (1 + abs(x[i]))
        if is_near:
            return True
    return False


@helper
def _orientation(work: _RootWork) -> bool:
    """Return whether the determinant of the last Jacobian is negative."""
    is_negative = False
    for k in range(len(work.step)):
        if work.is_diagonal:
            is_negative ^= work.matrix[0, k] < 0
        else:
            is_negative ^= (work.matrix[k, k] < 0) != (work.profile[lu.SWAP, k] != k)
    return is_negative


@helper
def _newton(work: _RootWork, start: Floats, x: Floats) -> bool:
    """Iterate from x. Past a fold, where the determinant changes sign, may lie several roots."""
    size, orientation, first = _evaluate(work, x), False, 0
    for iteration in range(_MAX_ITERATIONS):
        length = _newton_step(work, x)
        if not length < math.inf:
            if iteration:
                return False
            for i in range(len(x)):  # A round start, such as zeros, is often singular.
                x[i] += (1 + math.sin(i + 1.0) / 2) * _CONVERGED**0.5 * (abs(x[i]) + (x[i] == 0))
            size, first = _evaluate(work, x), 2  # Its side of the fold is chance.
            continue
        if iteration > first and _orientation(work) != orientation:
            return False
        orientation, is_settled = _orientation(work), True
        for i in range(len(x)):  # Each unknown on its own scale, unless it is as good as zero.
            is_settled &= abs(work.step[i]) <= _CONVERGED * abs(x[i]) + EPS**2 * abs(start[i])
        if is_settled:
            add_scaled(x, -1.0, work.step, x)
            return True
        lower = _backtrack(work, x, size)
        if not lower < size:
            return length <= _AT_ROOT * (largest(x) + _AT_ROOT * largest(start))
        size = lower
    return False


@helper
def _backtrack(work: _RootWork, x: Floats, size: float) -> float:
    """Move x along the step until the residuals' norm is below `size`, and return that norm."""
    share = 1.0
    for _ in range(_MAX_HALVINGS):
        add_scaled(x, -share, work.step, work.trial)
        lower = _evaluate(work, work.trial)
        if lower < size:
            copy(work.trial, x)
            return lower
        share /= 2
    return size
