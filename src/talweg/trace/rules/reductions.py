"""Reductions and prefix scans along axes: sums, products, extrema and moments."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from talweg.graph.elementwise import chain
from talweg.graph.elementwise import where as choose
from talweg.graph.movement import (
    broadcast_to,
    fall_back_where,
    interleave,
    max_to,
    reshape,
    sliced,
    sum_to,
)
from talweg.graph.node import Node, Shape
from talweg.trace.rules.complexes import Value, linear
from talweg.trace.rules.elementwise import as_truth
from talweg.trace.rules.table import NAN_ANY, computes

Axis = Any


def axes_of(a: Value, axis: Axis) -> Shape:
    takes_all = axis is None or not a.ndim
    return tuple(range(a.ndim)) if takes_all else normalize_axis_tuple(axis, a.ndim)


def reduce(onto: Callable[[Node, Shape], Node], a: Node, axis: Axis, keepdims: bool) -> Node:
    axes = axes_of(a, axis)
    if len(axes) == a.ndim and not keepdims:
        return onto(a, ())
    result = onto(a, tuple(1 if i in axes else n for i, n in enumerate(a.shape)))
    remaining = tuple(n for i, n in enumerate(a.shape) if i not in axes)
    return result if keepdims else reshape(result, remaining)


def _count(a: Value, axis: Axis) -> int:
    return math.prod(a.shape[i] for i in axes_of(a, axis))


@computes(np.sum, takes_complex=True)
def total(
    a: Value,
    axis: Axis = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    where: Node | None = None,
) -> Any:
    kept = a if where is None else linear(lambda part: choose(where, part, 0.0))(a)
    return linear(partial(reduce, sum_to))(kept, axis, keepdims)


@computes(np.mean, takes_complex=True)
def mean(a: Value, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return total(a, axis, keepdims=keepdims) / _count(a, axis)


@computes(np.average)
def _average(
    a: Node,
    axis: Axis = None,
    weights: Node | None = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    weights = weights or a.graph.constant(1.0, a.shape)
    if weights.shape != a.shape:
        weights = along(weights, a, axis % a.ndim)
    weight = total(weights, axis, keepdims=keepdims)
    fall_back_where(np.equal(weight, 0))
    average = total(a * weights, axis, keepdims=keepdims) / weight
    return (average, broadcast_to(weight, average.shape)) if returned else average


def along(vector: Node, a: Value, axis: int) -> Node:
    """Return a vector laid along one axis of `a`."""
    return reshape(vector, tuple(vector.size if i == axis else 1 for i in range(a.ndim)))


@computes(np.max, np.amax)
def largest(
    a: Node, axis: Axis = None, *, keepdims: bool = False, initial: Node | None = None
) -> Node:
    if initial is not None and not a.size:
        return total(a, axis, keepdims=keepdims) + initial
    top = reduce(max_to, a, axis, keepdims)
    return top if initial is None else np.maximum(top, initial)


@computes(np.min, np.amin)
def smallest(
    a: Node, axis: Axis = None, *, keepdims: bool = False, initial: Node | None = None
) -> Node:
    return -largest(-a, axis, keepdims=keepdims, initial=initial and -initial)


@computes(np.ptp)
def _range(a: Node, axis: Axis = None, *, keepdims: bool = False) -> Node:
    return largest(a, axis, keepdims=keepdims) - smallest(a, axis, keepdims=keepdims)


@computes(np.argmax)
def _argmax(a: Node, axis: Axis = None, *, keepdims: bool = False) -> Node:
    counter = a.graph.node(np.arange(_count(a, axis)))
    positions = reshape(counter, a.shape) if axis is None else along(counter, a, axis % a.ndim)
    is_largest = np.logical_or(np.equal(a, largest(a, axis, keepdims=True)), np.isnan(a))
    return smallest(choose(is_largest, positions, math.inf), axis, keepdims=keepdims)


@computes(np.argmin)
def _argmin(a: Node, axis: Axis = None, *, keepdims: bool = False) -> Node:
    return _argmax(-a, axis, keepdims=keepdims)


@computes(np.count_nonzero)
def _count_nonzero(a: Node, axis: Axis = None, *, keepdims: bool = False) -> Node:
    return total(as_truth(a), axis, keepdims=keepdims)


@computes(np.any)
def _any(a: Node, axis: Axis = None, *, keepdims: bool = False) -> Node:
    return _count_nonzero(a, axis, keepdims=keepdims) > 0


@computes(np.all)
def every(a: Node, axis: Axis = None, *, keepdims: bool = False) -> Node:
    return np.equal(total(np.equal(a, 0), axis, keepdims=keepdims), 0)


@computes(np.var)
def _variance(a: Node, axis: Axis = None, *, ddof: Any = 0, keepdims: bool = False) -> Node:
    deviations = a - mean(a, axis, keepdims=True)
    return total(deviations**2, axis, keepdims=keepdims) / np.maximum(_count(a, axis) - ddof, 0)


@computes(np.std)
def deviation(a: Node, axis: Axis = None, *, ddof: Any = 0, keepdims: bool = False) -> Node:
    return np.sqrt(_variance(a, axis, ddof=ddof, keepdims=keepdims))


def _product_to(a: Node, shape: Shape) -> Node:
    """Multiply pairwise, so that the derivative needs no division and is right at zeros."""
    if not a.size:
        return a.graph.constant(1.0, shape)
    if not shape:
        return reshape(_product_to(reshape(a, (a.size,)), (1,)), ())
    for axis, final in enumerate(shape):
        leftovers = []
        while (length := a.shape[axis]) > final:
            if length % 2:
                leftovers.append(sliced(a, axis, -1, None))
            a = sliced(a, axis, 0, length // 2) * sliced(a, axis, length // 2, length // 2 * 2)
        a = math.prod(leftovers, start=a)
    return a


@computes(np.prod)
def _product(a: Node, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False) -> Node:
    return reduce(_product_to, a, axis, keepdims)


def scan(combine: Any, a: Node, axis: Axis = None) -> Node:
    """Return the prefix scan of `combine` along an axis, with O(n) work in O(log n) loops."""
    if axis is None:
        a, axis = reshape(a, (a.size,)), 0
    axis %= a.ndim
    length = a.shape[axis]
    if length < 2:
        return a
    pairs = combine(sliced(a, axis, 0, length - 1, 2), sliced(a, axis, 1, None, 2))
    odd = scan(combine, pairs, axis)
    even = combine(sliced(odd, axis, 0, (length - 1) // 2), sliced(a, axis, 2, None, 2))
    first = sliced(a, axis, 0, 1)
    pieces = [(slice(1), first), (slice(1, None, 2), odd), (slice(2, None, 2), even)]
    running = interleave(axis, pieces)
    if combine is np.add:
        a.graph.running_sums[running] = a, axis
    return running


@computes(np.cumsum, takes_complex=True)
def _running_sum(a: Value, axis: Axis = None, dtype: Any = None) -> Value:
    return linear(partial(scan, np.add))(a, axis)


@computes(np.cumprod)
def _running_product(a: Node, axis: Axis = None, dtype: Any = None) -> Node:
    return scan(np.multiply, a, axis)


def _log_sum_exp(a: Node, axis: Axis = None, *, keepdims: bool = False) -> Node:
    return log_sum_exp(a, axis, None, keepdims)


def exponent_shift(a: Node, axis: Axis) -> Node:
    """Return what to subtract from `a` so that its exponentials do not overflow."""
    # Any shift gives the same result, so one with no derivative keeps the graph small.
    return np.floor(largest(a, axis, keepdims=True))


def log_sum_exp(a: Node, axis: Axis = None, b: Node | None = None, keepdims: bool = False) -> Node:
    if b is not None:
        fall_back_where(1 - np.isfinite(b))
    top = exponent_shift(a if b is None else choose(np.equal(b, 0), -math.inf, a), axis)
    shift = choose(np.isfinite(top), top, 0.0)
    terms = np.exp(a - shift)
    logs = np.log(total(terms if b is None else chain(b, terms), axis, keepdims=keepdims))
    return logs + reshape(shift, logs.shape)


def _count_not_nan(a: Node, axis: Axis, keepdims: bool) -> Node:
    return total(np.equal(a, a), axis, keepdims=keepdims)


def _without_nan(function: Any, reduction: Callable[..., Node], neutral: float) -> None:
    @computes(function)
    def skipping(a: Node, axis: Axis = None, *, keepdims: bool = False) -> Node:
        filled = choose(np.isnan(a), neutral, a)
        result = reduction(filled, axis, keepdims=keepdims)
        if reduction in (_argmax, _argmin):
            fall_back_where(every(np.equal(filled, neutral), axis))
        elif math.isinf(neutral):
            return choose(_count_not_nan(a, axis, keepdims) > 0, result, math.nan)
        return result


_without_nan(np.nansum, total, 0.0)
_without_nan(np.nanprod, _product, 1.0)
_without_nan(np.nanmax, largest, -math.inf)
_without_nan(np.nanmin, smallest, math.inf)
_without_nan(np.nanargmax, _argmax, -math.inf)
_without_nan(np.nanargmin, _argmin, math.inf)
_without_nan(NAN_ANY, _any, 0.0)


@computes(max)
def _builtin_max(a: Node) -> Node:
    """Python keeps the first element until another compares greater, which NaN never does."""
    first = reshape(sliced(a, 0, 0, 1), ())
    return choose(np.isnan(first), first, largest(choose(np.isnan(a), -math.inf, a)))


computes(min)(lambda a: -_builtin_max(-a))


@computes(np.nanmean)
def _nanmean(a: Node, axis: Axis = None, *, keepdims: bool = False) -> Node:
    return total(a, axis, keepdims=keepdims, where=np.equal(a, a)) / _count_not_nan(
        a, axis, keepdims
    )


@computes(np.nanvar)
def _nanvar(a: Node, axis: Axis = None, *, ddof: Any = 0, keepdims: bool = False) -> Node:
    squares = (a - _nanmean(a, axis, keepdims=True)) ** 2
    freedom = _count_not_nan(a, axis, keepdims) - ddof
    summed = total(squares, axis, keepdims=keepdims, where=np.equal(a, a))
    return summed / choose(freedom > 0, freedom, math.nan)


@computes(np.nanstd)
def _nanstd(a: Node, axis: Axis = None, *, ddof: Any = 0, keepdims: bool = False) -> Node:
    return np.sqrt(_nanvar(a, axis, ddof=ddof, keepdims=keepdims))


def _methods_of(ufunc: np.ufunc, reduction: Callable[..., Node]) -> None:
    @computes(ufunc.reduce)
    def reduced(a: Node, axis: Axis = 0, *, keepdims: bool = False) -> Node:
        return reduction(a, axis, keepdims=keepdims)

    @computes(ufunc.accumulate)
    def accumulated(a: Node, axis: int = 0) -> Node:
        return scan(ufunc, a, axis)


_methods_of(np.add, total)
_methods_of(np.multiply, _product)
_methods_of(np.maximum, largest)
_methods_of(np.minimum, smallest)
_methods_of(np.logaddexp, _log_sum_exp)
_methods_of(np.logical_and, every)
_methods_of(np.logical_or, _any)
