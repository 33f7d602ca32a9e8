"""Sorting along the last axis."""

from talweg.graph.movement import TAKE
from talweg.graph.node import Node, Op, Unsupported


def sorted_values(a: Node) -> Node:
    """Return `a` with each row in increasing order."""
    if not a.size:
        raise Unsupported("that is not traced for an empty array")
    return a.graph.make(SORTED, (a, order_of(a)), a.shape)


def order_of(a: Node) -> Node:
    """Return where in `a.ravel()` each of its sorted values lies. Ties keep their order."""
    return a.graph.make(ORDER, (a,), a.shape)


SORTED = Op("sorted", TAKE.rules)  # A gather, so that the value and the gradient share one sort.
ORDER = Op("order", (None,))
