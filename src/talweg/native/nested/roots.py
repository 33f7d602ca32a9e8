"""The driver of a root: Brent's method in a bracket, or else Newton's with backtracking.

Both go on until rounding stops them. Where they fail, they leave the point to the user's function.
"""

import math
from typing import NamedTuple

from talweg.native.kernel import Floats, Integers, helper
from talweg.native.nested import lu
from talweg.native.nested.brent import bracket_space, narrow, open_bracket
from talweg.native.nested.callees import open_callee, pointers_at, run_callee
from talweg.native.nested.records import DECLINED, OK, RootRecord
from talweg.native.pointers import floats_at, integers_at, record_at
from talweg.native.vectors import EPS, add_scaled, copy, fill, largest, norm

_record_at = record_at(RootRecord)

_MAX_ITERATIONS = 400  # Enough to bisect any bracket twice over.
_MAX_HALVINGS = 40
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
    matrix: Floats
    profile: Integers


def scratch_length(n: int, is_diagonal: bool) -> int:
    return 6 * n + (n if is_diagonal else n * n)


def drive(arguments: int) -> int:
    pointers = pointers_at(arguments)
    root = _record_at(pointers.record)
    n, outputs = root.size, floats_at(pointers.outputs, 1 + root.size)
    vectors = floats_at(pointers.scratch, (3, n))
    work = _RootWork(
        open_callee(root.residual, arguments),
        open_callee(root.jacobian, arguments),
        root.is_diagonal,
        vectors[0],
        vectors[1],
        vectors[2],
        floats_at(pointers.scratch + 48 * n, (1 if root.is_diagonal else n, n)),
        integers_at(pointers.scratch + 24 * n, (3, n)),
    )
    x, given = outputs[1:], floats_at(pointers.inputs, max(n, 2))
    if root.is_bracketed:
        is_found = _brent(work, given[0], given[1], x)
    else:
        is_found = _newton(work, given[:n], x)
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
def _newton(work: _RootWork, start: Floats, x: Floats) -> bool:
    copy(start, x)
    size = _evaluate(work, x)
    for iteration in range(_MAX_ITERATIONS):
        length = _newton_step(work, x)
        if not length < math.inf:
            if iteration:
                return False
            for i in range(len(x)):  # A round start, such as zeros, is often singular.
                x[i] += (1 + math.sin(i + 1.0) / 2) * _CONVERGED**0.5 * (abs(x[i]) + (x[i] == 0))
            size = _evaluate(work, x)
            continue
        is_settled = True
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
