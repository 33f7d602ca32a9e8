"""Loops that narrow a bracket by comparisons, as bisection does.

Their result is piecewise constant in the parameters, so that its derivative would be zero. A
bisection is recognised and finished as a root, which is smooth. Any other such loop is refused.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from talweg.graph.movement import fall_back_where, flat, reshape
from talweg.graph.nested.bodies import substitute
from talweg.graph.nested.roots import RootMethod, find_root
from talweg.graph.nested.scan import Carry, moved_by_parameters
from talweg.graph.node import Node, Unsupported, ancestors, dependents

_TESTS = ("less", "less_equal", "sign")
_ROUNDING = 1e-12
"""How far a root may lie outside the last bracket, relatively, since a sign near it is rounding."""


def smoothed(carries: Sequence[Carry], finals: Sequence[Node]) -> list[Node]:
    """Return the `finals` of a loop that reads no rows, with a root for the ends of a bracket."""
    final_of = {carry.placeholder: final for carry, final in zip(carries, finals)}
    blind = _steered_blindly(carries) if carries else []
    brackets = list(combinations(blind, min(len(blind), 2))) if blind else []
    if not blind and any(carry.first.varies for carry in carries):
        # The parameters may move only the first bracket, which the root does not follow.
        brackets = list(combinations(_steered_blindly(carries, by_any_test=True), 2))
    for ends in brackets:
        choices = {choice for end in ends for choice in _choices(end.next) - {end.placeholder}}
        if len(choices) != 1:
            continue
        (middle,), low = choices, ends[0].placeholder
        if ends[1:]:
            bracket = final_of[low], final_of[ends[1].placeholder]
        elif not _is_a_step_from(low, middle, list(final_of)):
            continue
        else:  # One end is kept, and a step that is halved.
            width = 2 * substitute([middle - low], final_of)[0]
            bracket = final_of[low] - width, final_of[low] + width
        if (gap := _gap(ends[0].next, middle, list(final_of))) is not None:
            root, family = _root(gap, middle, *bracket), {middle, *(e.placeholder for e in ends)}
            return [root if _is_end(c, family) else final for c, final in zip(carries, finals)]
    if len(blind) == 1 and not any(
        _is_a_step_from(blind[0].placeholder, choice, list(final_of))
        for choice in _choices(blind[0].next)
    ):
        blind = []  # It is a flag or a count.
    if blind:
        raise Unsupported("that narrows a bracket by comparisons, so that it has no derivative")
    return list(finals)


def _is_a_step_from(start: Node, point: Node, placeholders: list[Node]) -> bool:
    """Whether `point` is `start` moved by an amount that changes from turn to turn."""
    is_sum = point.op.name in ("add", "subtract") and start in point.operands
    return is_sum and bool(dependents([point], [a for a in placeholders if a is not start]))


def _is_end(carry: Carry, family: set[Node]) -> bool:
    choices = _choices(carry.next) - {carry.placeholder}
    return carry.placeholder in family or (bool(choices) and choices <= family)


def _steered_blindly(carries: Sequence[Carry], by_any_test: bool = False) -> list[Carry]:
    """Return the carries that feed tests of the parameters, and have no derivative by them."""
    placeholders = [carry.placeholder for carry in carries]
    inside = dependents([carry.next for carry in carries], placeholders)
    moved = moved_by_parameters(inside, carries)
    tests = [node for node in inside if node.op.name in _TESTS]
    tests = [test for test in tests if by_any_test or not moved.isdisjoint(test.operands)]
    tested = set(ancestors(tests, min(a.index for a in placeholders)))
    steered = set(dependents([carry.next for carry in carries], tests))
    return [
        c
        for c in carries
        if c.placeholder in tested and c.next in steered and c.placeholder not in moved
    ]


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
            if [a.op.name for a in varying] == ["multiply"]:  # As in f(a) * f(middle) < 0.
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
    found = find_root(x, graph.constant(0.0), flat(residual), flat(centre), RootMethod.DAMPED)
    root = reshape(found, middle.shape)
    fall_back_where(np.logical_not(abs(root - centre) <= abs(high - low) + _ROUNDING * abs(root)))
    graph.has_bisection = True
    return root
