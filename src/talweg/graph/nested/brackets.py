"""Loops that narrow a bracket by comparisons, as bisection does.

Their result is piecewise constant in the parameters, so that its derivative would be zero. A
bisection is recognised and finished as a root, which is smooth. Any other such loop is refused.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from talweg.graph.movement import fall_back_where, flat, reshape
from talweg.graph.nested.bodies import substitute
from talweg.graph.nested.roots import find_root
from talweg.graph.nested.scan import Carry, reached_by_derivatives
from talweg.graph.node import Node, Unsupported, ancestors, dependents

_TESTS = ("less", "less_equal", "sign")
_ROUNDING = 1e-12
"""How far a root may lie outside the last bracket, relatively, since a sign near it is rounding."""


def smoothed(carries: Sequence[Carry], finals: Sequence[Node]) -> list[Node]:
    """Return the `finals` of a loop that reads no rows, with a root for the ends of a bracket."""
    if not carries or not (blind := _steered_blindly(carries)):
        return list(finals)
    final_of = {carry.placeholder: final for carry, final in zip(carries, finals)}
    for low, high in combinations(blind, 2):
        choices = [_choices(end.next) - {end.placeholder} for end in (low, high)]
        if choices[0] == choices[1] and len(choices[0]) == 1:
            (middle,) = choices[0]
            if (gap := _gap(low.next, middle, list(final_of))) is not None:
                ends = final_of[low.placeholder], final_of[high.placeholder]
                root, family = (
                    _root(gap, middle, *ends),
                    {middle, low.placeholder, high.placeholder},
                )
                is_end = [
                    c.placeholder is middle or _choices(c.next) - {c.placeholder} <= family
                    for c in carries
                ]
                return [root if flag else final for flag, final in zip(is_end, finals)]
    raise Unsupported("it narrows a bracket by comparisons, which has no derivative")


def _steered_blindly(carries: Sequence[Carry]) -> list[Carry]:
    """Return the carries that feed tests of the parameters, and have no derivative by them."""
    placeholders = [carry.placeholder for carry in carries]
    inside = dependents([carry.next for carry in carries], placeholders)
    outside = {a for node in inside for a in node.operands if a.varies}.difference(inside)
    moved = reached_by_derivatives(outside, inside, carries)
    tests = [
        node for node in inside if node.op.name in _TESTS and not moved.isdisjoint(node.operands)
    ]
    tested = set(ancestors(tests, min(a.index for a in placeholders)))
    steered = set(dependents([carry.next for carry in carries], tests))
    blind = [
        c
        for c in carries
        if c.placeholder in tested and c.next in steered and c.placeholder not in moved
    ]
    return blind if len(blind) > 1 else []  # A bracket has two ends.


def _choices(node: Node) -> set[Node]:
    """Return the values among which `where` chooses."""
    if node.op.name != "where":
        return {node}
    return _choices(node.operands[1]) | _choices(node.operands[2])


def _gap(end: Node, middle: Node, placeholders: list[Node]) -> Node | None:
    """Return the function of `middle` whose sign moves an end, if there is just one."""
    inside = set(dependents([end], [middle]))
    gaps = set()
    for node in inside:
        if node.op.name in _TESTS and all(a.op.name != "absolute" for a in node.operands):
            gap = node.operands[0] - node.operands[1] if node.operands[1:] else node.operands[0]
            varying = [a for a in node.operands if a in inside]
            if (
                len(varying) == 1 and varying[0].op.name == "multiply"
            ):  # As in f(a) * f(middle) < 0.
                factors = [a for a in varying[0].operands if a in inside]
                others = [a for a in varying[0].operands if a not in inside]
                gap = factors[0] if others and dependents(others, placeholders) else gap
            if all(a.op.name != "sign" for a in varying):
                gaps.add(gap)
    if not gaps or len({frozenset(g.operands) if g.op.name == "subtract" else g for g in gaps}) > 1:
        return None
    gap = min(gaps, key=lambda node: node.index)
    (alone,) = substitute([gap], {middle: middle.graph.placeholder(middle.shape)})
    return gap if gap.shape == middle.shape and not dependents([alone], placeholders) else None


def _root(gap: Node, middle: Node, low: Node, high: Node) -> Node:
    graph, centre = middle.graph, (low + high) / 2
    x = graph.placeholder((middle.size,))
    (residual,) = substitute([gap], {middle: reshape(x, middle.shape)})
    root = reshape(
        find_root(x, graph.constant(0.0), flat(residual), flat(centre), False), middle.shape
    )
    fall_back_where(np.logical_not(abs(root - centre) <= abs(high - low) + _ROUNDING * abs(root)))
    graph.has_bisection = True
    return root
