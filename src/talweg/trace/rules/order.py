"""Searching, sorting and order statistics, all without branches."""

import math
from typing import Any

import numpy as np

from talweg.graph.elementwise import where
from talweg.graph.linalg import sorted_values
from talweg.graph.movement import reshape, scatter, take
from talweg.graph.node import Node, Unsupported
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
    return count_below(a, v, side == "right")


def _ranks(a: Node, axis: int | None) -> tuple[Node, Node, Node]:
    """Return `a` flat, its values in order, and each one's place. Ties share the first place."""
    if a.ndim > 1 and axis is not None:
        raise Unsupported("that is not traced along an axis")
    a = reshape(a, (a.size,))
    a.graph.failures.append(total(a - a))
    ordered = sorted_values(where(np.isnan(a), math.inf, a))
    return a, ordered, count_below(ordered, a)


@computes(np.sort)
def _sort(a: Node, axis: int | None = -1, kind: Any = None) -> Node:
    a, ordered, places = _ranks(a, axis)
    sums, ties = (scatter(part, places, a.shape) for part in (a, a.graph.constant(1.0, a.shape)))
    return take(sums / ties, count_below(ordered, ordered))


@computes(np.argsort)
def _argsort(a: Node, axis: int | None = -1, kind: Any = None) -> Node:
    a, _, places = _ranks(a, axis)
    a.graph.failures.append(total(places) - a.size * (a.size - 1) / 2)  # Only without ties.
    return scatter(a.graph.node(np.arange(a.size)), places, a.shape)


@computes(np.quantile)
def _quantile(a: Node, q: Node, axis: int | None = None) -> Node:
    ordered, position = _sort(a, axis), q * (a.size - 1)
    below = np.floor(position)
    low, high = take(ordered, below), take(ordered, below + 1)
    return low + (position - below) * (high - low)


@computes(np.percentile)
def _percentile(a: Node, q: Node, axis: int | None = None) -> Node:
    return _quantile(a, q / 100, axis)


@computes(np.median)
def _median(a: Node, axis: int | None = None) -> Node:
    return _quantile(a, a.graph.constant(0.5), axis)
