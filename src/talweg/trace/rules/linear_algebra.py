"""Rules for `numpy.linalg`. A guard fails wherever NumPy would raise."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from talweg.graph import linalg
from talweg.graph.elementwise import where
from talweg.graph.movement import (
    broadcast_to,
    differences,
    fall_back_where,
    join,
    reshape,
    sliced,
    transpose,
)
from talweg.graph.node import Node, Unsupported
from talweg.trace.rules import small_matrices
from talweg.trace.rules.arrays import element
from talweg.trace.rules.complexes import Complex, Value, linear, parts_of
from talweg.trace.rules.elementwise import as_truth
from talweg.trace.rules.products import times
from talweg.trace.rules.reductions import Axis, axes_of, largest, smallest, total
from talweg.trace.rules.table import computes

_MIN_EIGENVALUE_GAP = 1e-9
"""The least relative gap between eigenvalues. Second derivatives divide by it."""


def each_matrix(function: Callable[..., Node], *stacks: Node) -> Node:
    """Apply a function of matrices along the leading axes of stacks of them."""
    leading = np.broadcast_shapes(*(stack.shape[:-2] for stack in stacks))
    if not leading:
        return function(*stacks)
    count = math.prod(leading)
    flat = [
        reshape(broadcast_to(s, leading + s.shape[-2:]), (count, *s.shape[-2:])) for s in stacks
    ]
    results = [function(*(element(stack, i) for stack in flat)) for i in range(count)]
    joined = join(0, *(reshape(result, (1, result.size)) for result in results))
    return reshape(joined, leading + results[0].shape)


def on_columns(solver: Callable[[Node], Node], b: Node) -> Node:
    """Apply a solver for rows to a vector, or to the columns of a matrix."""
    if b.ndim == 1:
        return element(solver(reshape(b, (1, b.size))), 0)
    return transpose(solver(transpose(b)))


def solve(a: Node, b: Node) -> Node:
    def solve_one(a: Node, b: Node) -> Node:
        if small_matrices.applies_to(a):
            return small_matrices.solve(a, b)
        a.graph.failures.append(linalg.is_singular(a))
        return on_columns(lambda rows: linalg.solve(a, rows), b)

    fall_back_where(1 - np.isfinite(a))  # How NaN and infinity spread depends on the pivots.
    if b.ndim > 1:
        return each_matrix(solve_one, a, b)
    return each_matrix(lambda matrix: solve_one(matrix, b), a)


@computes(np.linalg.solve, takes_complex=True)
def _solve_any(a: Value, b: Value) -> Value:
    if not isinstance(a, Complex):
        return linear(lambda part: solve(a, part))(b)
    rows, n = a.ndim - 2, a.shape[-1]
    real_form = join(rows, join(rows + 1, a.real, -a.imag), join(rows + 1, a.imag, a.real))
    x = solve(real_form, join(max(b.ndim - 2, 0), *parts_of(b)))
    axis = x.ndim - min(b.ndim, 2)
    return Complex(sliced(x, axis, 0, n), sliced(x, axis, n, None))


@computes(np.linalg.inv)
def inverse(a: Node) -> Node:
    return solve(a, a.graph.node(np.eye(a.shape[-1])))


@computes(np.linalg.cholesky)
def cholesky(a: Node, *, upper: bool = False) -> Node:
    def factor(a: Node) -> Node:
        a = transpose(a) if upper else a
        if small_matrices.applies_to(a):
            lower = small_matrices.cholesky(a)
        else:
            lower, failure = linalg.cholesky(a)
            a.graph.failures.append(failure)
        return transpose(lower) if upper else lower

    return each_matrix(factor, a)


@computes(np.linalg.slogdet)
def _slogdet(a: Node) -> tuple[Node, Node]:
    def part(which: int, matrix: Node) -> Node:
        rules = small_matrices if small_matrices.applies_to(matrix) else linalg
        return rules.slogdet(matrix)[which]

    return each_matrix(partial(part, 0), a), each_matrix(partial(part, 1), a)


@computes(np.linalg.det)
def determinant(a: Node) -> Node:
    # The inverse in the derivative does not exist at a singular matrix, though the derivative does.
    sign, log = _slogdet(a)
    a.graph.failures.append(total(np.equal(sign, 0)))
    return sign * np.exp(log)


@computes(np.linalg.eigh)
def eigh(a: Node, UPLO: str = "L") -> tuple[Node, Node]:
    finite = where(np.isfinite(a), a, 0.0)
    values, rows = linalg.eigenpairs(linalg.symmetric(finite, UPLO.upper() == "L"))
    a.graph.failures += [
        total(a - a),
        total(differences(values) <= _MIN_EIGENVALUE_GAP * largest(abs(values))),
    ]
    return values, transpose(rows)


@computes(np.linalg.eigvalsh)
def _eigenvalues(a: Node, UPLO: str = "L") -> Node:
    return eigh(a, UPLO)[0]


@computes(np.linalg.matrix_power)
def _matrix_power(a: Node, n: int) -> Node:
    if n == 0:
        return broadcast_to(a.graph.node(np.eye(a.shape[-1])), a.shape)
    if n < 0:
        return _matrix_power(inverse(a), -n)
    if n == 1:
        return a
    even = _matrix_power(times(a, a), n // 2)
    return times(even, a) if n % 2 else even


@computes(np.linalg.norm, static=(1, "ord"), takes_complex=True)
def norm(x: Value, ord: Any = None, axis: Axis = None, keepdims: bool = False) -> Node:
    a = abs(x) if isinstance(x, Complex) else x
    axes = axes_of(a, axis)
    if ord in (None, "fro") or (ord == 2 and len(axes) == 1):
        return np.sqrt(total(a**2, axis, keepdims=keepdims))
    if len(axes) == 2:
        if ord not in (1, math.inf):
            raise Unsupported(f"the matrix norm {ord!r} is not traced")
        return largest(total(abs(a), axes[ord != 1], keepdims=True), axes, keepdims=keepdims)
    if math.isinf(ord):
        return (largest if ord > 0 else smallest)(abs(a), axis, keepdims=keepdims)
    if ord == 0:
        return total(as_truth(a), axis, keepdims=keepdims)
    return total(abs(a) ** float(ord), axis, keepdims=keepdims) ** (1 / ord)
