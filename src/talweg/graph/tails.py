"""Sums over the tail of a sample, as in an expected shortfall, in a form that has only kinks.

The sum of the k largest elements of a is the least value of k t + Σ max(a - t, 0), which a level t
at the k-th largest attains (Rockafellar and Uryasev, 2000). Users write such a sum as a slice of
`np.sort(a)`, or with a mask that compares a with one of its quantiles.
"""

from typing import NamedTuple

import numpy as np

from talweg.graph.lifting import bare_condition
from talweg.graph.movement import ASSEMBLE, TAKE, VIEW, Place, reshape, sum_to, take
from talweg.graph.nested.bodies import substitute
from talweg.graph.node import CONSTANT, Node, ancestors
from talweg.graph.sorting import SORTED, sorted_values


class Tail(NamedTuple):
    """The `level` t, which may become a free variable if its `kink` is pushed down."""

    level: Node
    kink: Node


def with_tails_as_kinks(y: Node) -> tuple[Node, list[Tail]]:
    """Return y with each sum over a tail rewritten, and the tails. It differs only at ties."""
    totals = [a for a in ancestors([y]) if a.op is ASSEMBLE and a.size == len(a.operands) == 1]
    new: dict[Node, Node] = {}
    tails = []
    for total in totals:
        terms = total.operands[0]
        if (found := _of_slice(terms) or _of_mask(terms)) is None:
            continue
        a, count, side, sign = found
        ordered = sorted_values(a)
        level = take(ordered, a.size - count if side > 0 else count - 1)
        tails.append(Tail(level, np.maximum(side * (a - level), 0.0)))
        tail_sum = count * level + side * sum_to(tails[-1].kink, ())
        new[total] = reshape(sign * tail_sum, total.shape)
        if terms.op.name == "where":  # A mean divides by the size of the mask.
            counts = [
                other
                for other in totals
                if bare_condition(other.operands[0]) is bare_condition(terms.operands[0])
            ]
            new |= {other: reshape(count, other.shape) for other in counts}
    return substitute([y], new)[0], tails


def _of_slice(terms: Node) -> tuple[Node, Node, float, float] | None:
    """Return the sample, the count, 1 or -1 for the upper or lower tail, and the terms' sign."""
    if terms.op is not VIEW or terms.ndim != 1 or terms.operands[0].op is not SORTED:
        return None
    a, k = terms.operands[0].operands[0], terms.size
    lower = Place(0, (1,)), Place(k - 1, (-1,))
    upper = Place(a.size - k, (1,)), Place(a.size - 1, (-1,))
    if a.ndim != 1 or k == a.size or terms.detail not in lower + upper:
        return None
    return a, a.graph.constant(k), 1.0 if terms.detail in upper else -1.0, 1.0


def _of_mask(terms: Node) -> tuple[Node, Node, float, float] | None:
    if terms.op.name != "where" or terms.ndim != 1:
        return None
    mask, kept, rest = bare_condition(terms.operands[0]), *terms.operands[1:]
    a, sign = (kept.operands[0], -1.0) if kept.op.name == "negative" else (kept, 1.0)
    is_zero = rest.op is CONSTANT and rest.detail == 0
    if not is_zero or mask.op.name not in ("less", "less_equal") or a not in mask.operands:
        return None
    side = 1.0 if mask.operands[1] is a else -1.0
    if not _is_quantile(mask.operands[side < 0], a):
        return None
    # Without ties the count is the same for every sample, so any distinct numbers give it.
    count = sum_to(substitute([mask], {a: a.graph.node(np.arange(a.size))})[0], ())
    return a, count, side, sign


def _is_quantile(q: Node, a: Node) -> bool:
    """Whether q is an order statistic of a, or lies between two as `low + share * (high - low)`."""

    def is_picked(node: Node) -> bool:
        is_fixed = node.op is VIEW or (node.op is TAKE and not node.operands[1].varies)
        return is_fixed and node.size == 1 and node.operands[0] is sorted_values(a)

    if q.op.name != "add":
        return is_picked(q)
    low, rise = q.operands
    rises = [b for b in rise.operands if b.varies] if rise.op.name == "multiply" else []
    is_between = len(rises) == 1 and rises[0].op.name == "subtract" and rises[0].operands[1] is low
    return is_between and is_picked(low) and is_picked(rises[0].operands[0])
