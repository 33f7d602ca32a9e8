"""Searching, sorting and order statistics, all without branches."""

from typing import Any

import numpy as np

from talweg.graph.elementwise import where
from talweg.graph.movement import differences, fall_back_where, reshape, take, transpose
from talweg.graph.node import Node, Shape, Unsupported
from talweg.graph.sorting import order_of, sorted_values
from talweg.trace.rules.reductions import total
from talweg.trace.rules.table import computes


def count_below(knots: Node, x: Node, inclusive: bool = False) -> Node:
    """Return how many of the sorted `knots` lie below x, by bisection."""
    count = x.graph.constant(0.0, x.shape)
    for bit in reversed(range(knots.size.bit_length())):
        knot = take(knots, count + (2**bit - 1))
        count = count + 2**bit * (knot <= x if inclusive else knot < x)
    return np.minimum(count, knots.size)


@computes(np.searchsorted)
def _searchsorted(a: Node, v: Node, side: str = "left") -> Node:
    before_nan = a.size if side == "right" else total(np.equal(a, a))  # NaN sorts last.
    return where(np.isnan(v), before_nan, count_below(a, v, side == "right"))


def _rows(a: Node, axis: int | None) -> Node:
    """Return `a` with `axis` as its last, or flat. A guard requires finite values."""
    if isinstance(axis, tuple):
        raise Unsupported("that is traced along one axis at a time")
    a.graph.failures.append(total(a - a))
    if axis is None or not a.ndim:
        return reshape(a, (a.size,))
    return transpose(a, _last(a, axis))


def _last(a: Node, axis: int) -> Shape:
    return (*(i for i in range(a.ndim) if i != axis % a.ndim), axis % a.ndim)


def _restored(rows: Node, a: Node, axis: int | None) -> Node:
    return rows if axis is None else transpose(rows, tuple(np.argsort(_last(a, axis)).tolist()))


@computes(np.sort)
def _sort(a: Node, axis: int | None = -1, kind: Any = None) -> Node:
    return _restored(sorted_values(_rows(a, axis)), a, axis)


@computes(np.argsort)
def _argsort(a: Node, axis: int | None = -1, kind: Any = None) -> Node:
    rows = _rows(a, axis)
    if rows.size < 2:
        return _restored(a.graph.constant(0.0, rows.shape), a, axis)
    order = order_of(rows)
    a.graph.failures.append(total(np.equal(differences(take(rows, order), rows.ndim - 1), 0)))
    return _restored(np.remainder(order, rows.shape[-1]), a, axis)


@computes(np.quantile)
def _quantile(a: Node, q: Node, axis: int | None = None) -> Node:
    fall_back_where(1 - (q >= 0) * (q <= 1))
    ordered = sorted_values(_rows(a, axis))
    *others, length = ordered.shape
    firsts = a.graph.node(np.arange(0, a.size, length).reshape(others))
    position = reshape(q, q.shape + (1,) * len(others)) * (length - 1)
    below = np.floor(position)
    low = take(ordered, firsts + below)
    high = take(ordered, firsts + np.minimum(below + 1, length - 1))
    return low + (position - below) * (high - low)


@computes(np.percentile)
def _percentile(a: Node, q: Node, axis: int | None = None) -> Node:
    return _quantile(a, q / 100, axis)


@computes(np.median)
def _median(a: Node, axis: int | None = None) -> Node:
    return _quantile(a, a.graph.constant(0.5), axis)
