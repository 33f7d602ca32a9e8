"""The partial factorisation of one dense frontal matrix, with threshold 1 × 1 and 2 × 2 pivots.

The front F is stored as its upper triangle. Its first `summed` unknowns may be eliminated, and
row k then becomes column k of L. As in LAPACK's dsytrf, the update of the rest waits until a panel
of pivots is complete. Until then their rows of D L' are in W, and candidates are updated on demand.
"""

from ctypes import Structure, c_double, c_int64

from talweg.native.internals.cpython import call_python
from talweg.native.kernel import Floats, Integers, helper, inlined
from talweg.native.pointers import address_of, floats_at
from talweg.native.vectors import EPS, copy, fill, largest

PANEL = 48
"""Pivots whose updates are delayed and applied as one matrix product, to reuse the cache."""
WIDE = 160
"""From so many remaining rows, BLAS makes the update that follows a panel."""
ZERO = 4 * EPS
"""A column of the equilibrated matrix that has cancelled to this is linearly dependent."""


class Pivoting(Structure):
    """How pivots are chosen, and what they have shown."""

    _fields_ = (
        ("threshold", c_double),  # no entry of L exceeds its reciprocal
        ("negatives", c_int64),  # the inertia: how many eigenvalues are negative, and how many zero
        ("zeros", c_int64),
        ("owner", c_int64),  # the Python object that calls BLAS
    )


@inlined
def tail(matrix: Floats, row: int, first: int) -> Floats:
    """Return `matrix[row, first:]`, without the cost of clipping a slice."""
    width = matrix.shape[1]
    return floats_at(address_of(matrix) + 8 * (row * width + first), width - first)


@helper
def subtract_multiple(target: Floats, factor: float, source: Floats) -> None:
    for i in range(len(target)):
        target[i] -= factor * source[i]


@helper
def eliminate(
    pivoting: Pivoting, F: Floats, W: Floats, unknowns: Integers, summed: int, inverse: Floats
) -> int:
    """Eliminate as many unknowns as is stable, and return how many. The others are delayed.

    `unknowns` is permuted with F. Each row of `inverse` gets a diagonal entry of D⁻¹ and the one
    to its right.
    """
    k = first = candidate = failures = 0
    while failures < summed - k:
        taken = _try_pivot(pivoting, F, W, unknowns, summed, inverse, first, k, candidate)
        k, failures = k + taken, 0 if taken else failures + 1
        candidate = max(candidate + 1, k) if candidate + 1 < summed else k
        if k > first and (k - first >= PANEL or failures >= summed - k):
            _update_rest(pivoting, F, W, first, k)
            first = k
    return k


@helper
def _try_pivot(
    pivoting: Pivoting,
    F: Floats,
    W: Floats,
    unknowns: Integers,
    summed: int,
    inverse: Floats,
    first: int,
    k: int,
    c: int,
) -> int:
    """Take unknown c as pivot k, alone or with a partner, and return how many were taken.

    These are the tests of Duff and Reid (1983).
    """
    row, u = k - first, pivoting.threshold
    a = _load_column(F, W, first, k, c, row)
    top = largest(tail(W, row, k))
    if not abs(a) < u * top or top <= ZERO:
        is_zero = not max(abs(a), top) > ZERO
        _swap(F, W, unknowns, row + 1, k, c)
        inverse[k, 0], inverse[k, 1] = 0.0 if is_zero else 1 / a, 0.0
        pivoting.zeros += is_zero
        pivoting.negatives += inverse[k, 0] < 0
        _combine(tail(F, k, k), inverse[k, 0], tail(W, row, k), 0.0, tail(W, row, k))
        return 1

    r = c
    for i in range(k, summed):
        if abs(W[row, i]) > abs(W[row, r]):
            r = i
    if r == c:
        return 0
    b, d = W[row, r], _load_column(F, W, first, k, r, row + 1)
    W[row, r] = W[row + 1, c] = 0.0
    top, other = largest(tail(W, row, k)), largest(tail(W, row + 1, k))
    determinant = a * d - b * b
    growth = max(abs(d) * top + abs(b) * other, abs(b) * top + abs(a) * other)
    if not abs(determinant) > max(u * growth, b * b / 8):
        return 0
    _swap(F, W, unknowns, row + 2, k, c)
    _swap(F, W, unknowns, row + 2, k + 1, c if r == k else r)
    a, b, d = d / determinant, -b / determinant, a / determinant
    inverse[k, 0], inverse[k, 1], inverse[k + 1, 0], inverse[k + 1, 1] = a, b, d, 0.0
    pivoting.negatives += 1 if determinant < 0 else 2 * (a < 0)
    _combine(tail(F, k, k), a, tail(W, row, k), b, tail(W, row + 1, k))
    _combine(tail(F, k + 1, k), b, tail(W, row, k), d, tail(W, row + 1, k))
    return 2


@helper
def _combine(target: Floats, a: float, x: Floats, b: float, y: Floats) -> None:
    for i in range(len(target)):
        target[i] = a * x[i] + b * y[i]


@helper
def _load_column(F: Floats, W: Floats, first: int, k: int, c: int, row: int) -> float:
    """Put the updated column c in a row of W. Its diagonal entry is returned, and zero there."""
    for i in range(k, c):
        W[row, i] = F[i, c]
    copy(tail(F, c, c), tail(W, row, c))
    _subtract_panel(tail(W, row, k), F, W, first, k, c, k)
    diagonal, W[row, c] = W[row, c], 0.0
    return diagonal


@helper
def _subtract_panel(
    target: Floats, F: Floats, W: Floats, first: int, k: int, c: int, start: int
) -> None:
    """Apply the pivots from `first` to k to the part of column c that begins at `start`."""
    p = first
    while p + 4 <= k:  # Four at a time, so that the target is read and written less often.
        w0, w1, w2, w3 = (
            W[p - first, c],
            W[p - first + 1, c],
            W[p - first + 2, c],
            W[p - first + 3, c],
        )
        if w0 != 0 or w1 != 0 or w2 != 0 or w3 != 0:
            l0, l1 = tail(F, p, start), tail(F, p + 1, start)
            l2, l3 = tail(F, p + 2, start), tail(F, p + 3, start)
            for i in range(len(target)):
                target[i] -= (w0 * l0[i] + w1 * l1[i]) + (w2 * l2[i] + w3 * l3[i])
        p += 4
    while p < k:
        if W[p - first, c] != 0:
            subtract_multiple(target, W[p - first, c], tail(F, p, start))
        p += 1


@helper
def _update_rest(pivoting: Pivoting, F: Floats, W: Floats, first: int, k: int) -> None:
    size = len(F)
    if size - k >= WIDE and k - first >= 4:
        rows = floats_at(address_of(F) + 8 * first * size, (size - first) * size)
        call_python(pivoting.owner, size, (rows, floats_at(address_of(W), (k - first) * size)))
        return
    for i in range(k, size):
        _subtract_panel(tail(F, i, i), F, W, first, k, i, i)


@helper
def _swap(F: Floats, W: Floats, unknowns: Integers, rows: int, i: int, j: int) -> None:
    """Exchange the unknowns i <= j, in F and in so many rows of W. Row i of F is not kept."""
    if i == j:
        return
    unknowns[i], unknowns[j] = unknowns[j], unknowns[i]
    for p in range(rows):
        W[p, i], W[p, j] = W[p, j], W[p, i]
    for p in range(i):
        F[p, i], F[p, j] = F[p, j], F[p, i]
    for p in range(i + 1, j):
        F[p, j] = F[i, p]
    copy(tail(F, i, j), tail(F, j, j))
    F[j, j] = F[i, i]


@helper
def clear(F: Floats) -> None:
    fill(floats_at(address_of(F), F.size), 0.0)
