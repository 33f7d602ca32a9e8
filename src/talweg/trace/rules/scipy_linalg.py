"""`scipy.linalg`, which also raises on input that is not finite."""

from typing import Any

import numpy as np
from scipy import linalg as sl

from talweg.graph import linalg
from talweg.graph.movement import reshape, transpose
from talweg.graph.node import Node, Unsupported
from talweg.trace.rules import linear_algebra, small_matrices
from talweg.trace.rules.least_squares import EPS, fit, pseudoinverse
from talweg.trace.rules.linear_algebra import on_columns
from talweg.trace.rules.reductions import Axis, total
from talweg.trace.rules.table import computes, moves


def _guard_finite(check_finite: bool, *arrays: Node) -> None:
    if check_finite:
        arrays[0].graph.failures += [total(a - a) for a in arrays]


@computes(sl.solve)
def _solve(a: Node, b: Node, *, check_finite: bool = True, assume_a: str | None = None) -> Node:
    _guard_finite(check_finite, a, b)
    if assume_a in ("pos", "positive definite"):
        return _cho_solve(_cho_factor(a), b)
    if assume_a in ("sym", "symmetric"):
        a = linalg.symmetric(a, lower=False)
    elif assume_a not in (None, "gen", "general"):
        raise Unsupported(f"that is not traced with assume_a={assume_a!r}")
    return linear_algebra.solve(a, b)


@computes(sl.inv)
def _inverse(a: Node, *, check_finite: bool = True) -> Node:
    _guard_finite(check_finite, a)
    return linear_algebra.inverse(a)


@computes(sl.det)
def _determinant(a: Node, *, check_finite: bool = True) -> Node:
    _guard_finite(check_finite, a)
    return linear_algebra.determinant(a)


@computes(sl.norm, static=(1, "ord"))
def _norm(a: Node, ord: Any = None, axis: Axis = None, keepdims: bool = False) -> Node:
    _guard_finite(True, a)
    return linear_algebra.norm(a, ord, axis, keepdims)


@computes(sl.cholesky)
def _cholesky(a: Node, lower: bool = False, *, check_finite: bool = True) -> Node:
    _guard_finite(check_finite, a)
    return linear_algebra.cholesky(a, upper=not lower)


@computes(sl.cho_factor)
def _cho_factor(a: Node, lower: bool = False, *, check_finite: bool = True) -> tuple[Node, Any]:
    return _cholesky(a, lower, check_finite=check_finite), bool(lower)


@computes(sl.cho_solve, stacks=False)
def _cho_solve(c_and_lower: Any, b: Node, *, check_finite: bool = True) -> Node:
    factor, lower = c_and_lower
    half = _solve_triangular(factor, b, int(not lower), lower, check_finite=check_finite)
    return _solve_triangular(factor, half, int(lower), lower, check_finite=False)


@computes(sl.solve_triangular)
def _solve_triangular(
    a: Node,
    b: Node,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    *,
    check_finite: bool = True,
) -> Node:
    _guard_finite(check_finite, a, b)
    matrix = a if lower else transpose(a)
    if unit_diagonal:
        matrix = linalg.lower_triangle(matrix, 0.0) + np.eye(a.shape[0])
    a.graph.failures.append(total(np.equal(linalg.diagonal(matrix), 0)))
    transposed = (trans not in (0, "N")) == bool(lower)
    if small_matrices.applies_to(a):
        matrix = linalg.lower_triangle(matrix)
        return small_matrices.solve(transpose(matrix) if transposed else matrix, b)
    return on_columns(lambda rows: linalg.solve_lower(matrix, rows, transposed), b)


@computes(sl.lstsq)
def _lstsq(a: Node, b: Node, cond: Node | None = None) -> Any:
    _guard_finite(True, a, b)
    x, squares, *others = fit(a, b, EPS if cond is None else np.maximum(cond, EPS))
    return x, reshape(squares, b.shape[1:]) if squares.size else squares, *others


@computes(sl.pinv)
def _pinv(a: Node) -> Node:
    return pseudoinverse(a, EPS * max(a.shape))


@computes(sl.eigvalsh)
def _eigenvalues(a: Node, *, lower: bool = True) -> Node:
    return linear_algebra.eigh(a, "L" if lower else "U")[0]


@computes(sl.expm)
def _expm(A: Node) -> Node:
    """Scaling and squaring, with the Taylor series of exp(A / 2**12) - I to avoid cancellation."""
    if A.ndim != 2:
        raise Unsupported("that is traced for one matrix at a time")
    A.graph.failures.append(1 - (linear_algebra.norm(A, 1) < 2.0**10))
    scaled = excess = A / 2.0**12
    for order in range(13, 1, -1):
        excess = scaled + linalg.matmul(scaled, excess) / order
    for _ in range(12):
        excess = 2 * excess + linalg.matmul(excess, excess)
    return excess + np.eye(A.shape[0])


moves(sl.block_diag, sl.toeplitz, sl.hankel, sl.circulant, elements=range(64))
