"""Products of arrays, as tensor contractions with labelled axes like those of `einsum`."""

import math
import operator
import string
from collections.abc import Hashable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from talweg.graph.linalg import is_for_blas, matmul
from talweg.graph.movement import (
    Place,
    broadcast_to,
    join,
    reshape,
    scatter,
    sliced,
    strides_of,
    sum_to,
    take,
    transpose,
    view,
)
from talweg.graph.node import UFUNCS, Node, Unsupported
from talweg.trace.rules.complexes import Complex, Value, bilinear, linear
from talweg.trace.rules.elementwise import apply_elementwise
from talweg.trace.rules.table import SPARSE_PRODUCT, computes

Labels = Sequence[Hashable]


def _aligned(a: Node, labels: Labels, order: Labels) -> Node:
    """Return `a` with an axis for each label in `order`. A repeated label takes the diagonal."""
    lengths, strides = dict(zip(labels, a.shape)), strides_of(a.shape)
    steps = [sum(s for s, own in zip(strides, labels) if own == label) for label in order]
    shape = tuple(lengths.get(label, 1) for label in order)
    return view(a, shape, Place(0, tuple(steps)))


def _summed(a: Node, labels: Labels, result: Labels) -> Node:
    order = list(dict.fromkeys(labels))
    a = _aligned(a, labels, order)
    kept = sum_to(a, tuple(n if label in result else 1 for label, n in zip(order, a.shape)))
    return _aligned(kept, order, result)


def _contract(a: Node, of_a: Labels, b: Node, of_b: Labels, result: Labels) -> Node:
    order = list(dict.fromkeys([*of_a, *of_b]))
    inner = [label for label in order if label in of_a and label in of_b]
    rows, columns = ([x for x in of if x not in inner] for of in (of_a, of_b))
    length_a, length_b = dict(zip(of_a, a.shape)), dict(zip(of_b, b.shape))
    sizes = [math.prod(length_a[x] for x in rows), math.prod(length_a[x] for x in inner)]
    sizes.append(math.prod(length_b[x] for x in columns))
    is_plain = set(result) == {*rows, *columns} and len(order) == a.ndim + b.ndim - len(inner)
    if is_plain and is_for_blas(*sizes) and all(length_a[x] == length_b[x] for x in inner):
        left = reshape(_aligned(a, of_a, [*rows, *inner]), (sizes[0], sizes[1]))
        right = reshape(_aligned(b, of_b, [*inner, *columns]), (sizes[1], sizes[2]))
        shape = (*(length_a[x] for x in rows), *(length_b[x] for x in columns))
        return _aligned(reshape(matmul(left, right), shape), [*rows, *columns], result)
    return _summed(_aligned(a, of_a, order) * _aligned(b, of_b, order), order, result)


def contract(a: Value, of_a: Labels, b: Value, of_b: Labels, result: Labels) -> Any:
    """Return the product of a and b, summed over the labels that `result` lacks."""
    return bilinear(lambda x, y: _contract(x, of_a, y, of_b, result), a, b)


@computes(np.matmul, operator.matmul, operator.mul, takes_complex=True)
def times(a: Value, b: Value) -> Any:
    stacked = range(max(a.ndim, b.ndim, 2) - 2)[::-1]
    of_a = [*stacked, "row", "inner"][-a.ndim :]
    of_b = [*stacked, "inner", "column"][-b.ndim :] if b.ndim > 1 else ["inner"]
    result = [*stacked, *["row"] * (a.ndim > 1), *["column"] * (b.ndim > 1)]
    return contract(a, of_a, b, of_b, result)


@computes(np.tensordot, takes_complex=True)
def _tensordot(a: Value, b: Value, axes: Any = 2) -> Any:
    if isinstance(axes, int):
        axes = range(-axes, 0), range(axes)
    of_a, of_b = list(range(a.ndim)), list(range(a.ndim, a.ndim + b.ndim))
    for i, j in zip(np.atleast_1d(axes[0]), np.atleast_1d(axes[1])):
        of_b[j] = of_a[i]
    return contract(a, of_a, b, of_b, [x for x in of_a + of_b if (x in of_a) != (x in of_b)])


@computes(np.dot, takes_complex=True)
def _dot(a: Value, b: Value) -> Any:
    return _tensordot(a, b, (-1, max(b.ndim - 2, 0)) if a.ndim and b.ndim else 0)


@computes(np.inner, takes_complex=True)
def _inner(a: Value, b: Value) -> Any:
    return _tensordot(a, b, (-1, -1) if a.ndim and b.ndim else 0)


def _flat(a: Value) -> Value:
    return linear(reshape)(a, (a.size,))


@computes(np.vdot, takes_complex=True)
def _vdot(a: Value, b: Value) -> Any:
    return times(np.conjugate(_flat(a)), _flat(b))


@computes(np.vecdot)
def _vecdot(a: Node, b: Node) -> Node:
    terms = a * b
    return _summed(terms, range(terms.ndim), range(terms.ndim - 1))


@computes(np.outer, takes_complex=True)
def _outer(a: Value, b: Value) -> Any:
    return _tensordot(_flat(a), _flat(b), 0)


def _outer_of(ufunc: np.ufunc) -> None:
    @computes(ufunc.outer, takes_complex=True)
    def outer(a: Value, b: Value) -> Value:
        operands = [linear(reshape)(a, a.shape + (1,) * b.ndim), b]
        return apply_elementwise((a.real if isinstance(a, Complex) else a).graph, ufunc, operands)


for _ufunc in list(UFUNCS):
    if getattr(_ufunc, "nin", 0) == 2:
        _outer_of(_ufunc)


@computes(np.linalg.multi_dot, stacks=False)
def _multi_dot(arrays: Any) -> Any:
    return reduce(times, arrays)


@computes(np.kron)
def _kron(a: Node, b: Node) -> Node:
    axes = range(max(a.ndim, b.ndim))
    of_a, of_b = [2 * i for i in axes][-a.ndim :], [2 * i + 1 for i in axes][-b.ndim :]
    blocks = _contract(a, of_a, b, of_b, range(2 * len(axes)))
    return reshape(blocks, tuple(map(operator.mul, blocks.shape[::2], blocks.shape[1::2])))


@computes(np.trace)
def _trace(a: Node) -> Node:
    n = min(a.shape[:2])
    rest = range(a.ndim - 2)
    return _summed(sliced(sliced(a, 0, 0, n), 1, 0, n), ["i", "i", *rest], rest)


def labels_of(text: str, ndim: int) -> list[Any]:
    """Return a label for each axis of an array that has these subscripts."""
    before, dots, after = text.partition("...")
    return [*before, *(range(ndim - len(before + after))[::-1] if dots else ()), *after]


@computes(np.einsum, takes_complex=True)
def _einsum(subscripts: Any, *operands: Any, optimize: Any = None) -> Any:
    if not isinstance(subscripts, str) or not all(hasattr(a, "shape") for a in operands):
        raise Unsupported("that is traced only with its subscripts as text, and arrays")
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    labels = [labels_of(text, a.ndim) for text, a in zip(left.split(","), operands)]
    if not arrow:
        right = "..." + "".join(sorted(x for x in string.ascii_letters if left.count(x) == 1))
    broadcast = len({x for of in labels for x in of if isinstance(x, int)})
    result = labels_of(right, broadcast + len(right.replace("...", "")))
    value, of_value = operands[0], labels[0]
    for i in range(1, len(operands)):
        needed = {*result, *(x for of in labels[i + 1 :] for x in of)}
        kept = [x for x in dict.fromkeys(of_value + labels[i]) if x in needed]
        value, of_value = contract(value, of_value, operands[i], labels[i], kept), kept
    return linear(_summed)(value, of_value, result)


@computes(np.cross, np.linalg.cross)
def _cross(a: Node, b: Node) -> Node:
    x, y = ([sliced(v, v.ndim - 1, i, i + 1) for i in range(v.shape[-1])] for v in (a, b))
    if len(x) == len(y) == 2:
        area = x[0] * y[1] - x[1] * y[0]
        return reshape(area, area.shape[:-1])
    if len(x) != len(y):
        raise Unsupported("that is traced only for vectors of equal length")
    parts = [x[i - 2] * y[i - 1] - x[i - 1] * y[i - 2] for i in range(3)]
    return join(parts[0].ndim - 1, *parts)


@computes(SPARSE_PRODUCT)
def _sparse_product(
    data: Node, rows: Node, columns: Node, dense: Node, count: int, on_left: bool
) -> Node:
    if dense.ndim == 1:
        return scatter(data * take(dense, columns), rows, (count,))
    dense = dense if on_left else transpose(dense)
    width = dense.shape[1]
    data, rows, columns = (reshape(a, (a.size, 1)) for a in (data, rows, columns))
    terms = data * take(dense, columns * width + np.arange(width))
    product = scatter(
        terms, broadcast_to(rows * width + np.arange(width), terms.shape), (count, width)
    )
    return product if on_left else transpose(product)
