"""Finds the nonsmooth terms w|u| of a sum, as in a lasso or a hinge loss, and smooths them."""

from itertools import accumulate
from typing import NamedTuple

import numpy as np

from talweg.graph.movement import Part, Place, assemble, broadcast_to, strides_of, sum_to, view
from talweg.graph.node import Node, dependents
from talweg.graph.terms import terms_of

_MAX_KINK_ARRAYS = 64
"""Each array of kinks adds nodes to the smoothed graph. With more, none is smoothed."""


class Kink(NamedTuple):
    """The term `weight * abs(gap)`. Both have one shape. A negative weight makes it concave."""

    gap: Node
    weight: Node


def find_kinks(y: Node, x: Node) -> list[Kink]:
    """Return the kinks among the terms of y. The larger of a and b is (a + b + |a - b|) / 2."""
    weights: dict[Node, Node] = {}
    for node, weight in terms_of(y, set(dependents([y], [x]))):
        if node.op.name == "absolute":
            gap = node.operands[0]
        elif node.op.name in ("maximum", "minimum"):
            gap = node.operands[0] - node.operands[1]
            weight = weight * (0.5 if node.op.name == "maximum" else -0.5)
        else:
            continue
        weights[gap] = weights[gap] + weight if gap in weights else weight
    kinks = [Kink(gap, broadcast_to(weight, gap.shape)) for gap, weight in weights.items()]
    return kinks if len(kinks) <= _MAX_KINK_ARRAYS else []


def _places(kinks: list[Kink], row: int) -> list[Place]:
    """Return where each kink's elements lie in a matrix with a column for every one of them."""
    *starts, count = accumulate((kink.gap.size for kink in kinks), initial=0)
    return [Place(row * count + at, strides_of(kink.gap.shape)) for at, kink in zip(starts, kinks)]


def gaps_and_weights(kinks: list[Kink]) -> Node:
    """Return all gaps and then all weights, as one vector."""
    parts = [
        Part(kink[row], place)
        for row in range(2)
        for kink, place in zip(kinks, _places(kinks, row))
    ]
    return assemble((sum(part.node.size for part in parts),), parts)


def with_smoothed_kinks(y: Node, kinks: list[Kink], settings: Node) -> Node:
    """Return y with each convex kink as its augmented Lagrangian, a shifted Huber function.

    `settings` has all multipliers and then all widths. |u| is the maximum of p*u for p in [-1, 1].
    Here the proximal term width * (p - multiplier)² / 2 is subtracted first, so the result is never
    above y, and equals it where u is zero or the multiplier is the sign of u.
    """
    for (gap, weight), *places in zip(kinks, _places(kinks, 0), _places(kinks, 1)):
        multiplier, width = (view(settings, gap.shape, place) for place in places)
        p = np.minimum(np.maximum(multiplier + gap / width, -1.0), 1.0)
        change = p * gap - abs(gap) - width * np.square(p - multiplier) / 2
        y = y + sum_to(np.maximum(weight, 0.0) * change, ())
    return y
