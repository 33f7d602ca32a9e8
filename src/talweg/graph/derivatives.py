"""Reverse-mode automatic differentiation, as a transform from graph to graph.

Only the reverse sweep reads the rules. Jacobian-vector and Hessian-vector products apply it twice.
"""

from collections.abc import Callable

from talweg.graph.elementwise import chain
from talweg.graph.movement import ASSEMBLE, Part, Place, assemble, strides_of, sum_to, view
from talweg.graph.node import Node, ancestors


def times_jacobian(
    y: Node, x: Node, weights: Node, stops_at: Callable[[Node, int, Node], bool] | None = None
) -> Node:
    """Return the vector-Jacobian product `weights @ dy/dx`, shaped like x.

    `weights` is shaped like y. Where `stops_at(node, position, cotangent)` is true, the cotangent
    is not propagated to that operand.
    """
    order = ancestors([y])
    active = {x}
    for node in order:
        if not active.isdisjoint(node.operands):
            active.add(node)

    # A node's cotangent is a sum of whole arrays and of parts; the parts are assembled at once,
    # or a loop that reads each of n elements would cost n² to differentiate.
    wholes, parts = {y: weights}, dict[Node, list[Part]]()

    def collect(node: Node) -> Node | None:
        whole = wholes.pop(node, None)
        if node not in parts:
            return whole
        if whole is not None:
            parts[node].append(Part(whole, Place(0, strides_of(node.shape))))
        return assemble(node.shape, parts.pop(node))

    for node in reversed(order):
        if node is x or node not in active or (cotangent := collect(node)) is None:
            continue
        for position, operand in enumerate(node.operands):
            if operand not in active or (stops_at and stops_at(node, position, cotangent)):
                continue
            if (term := _pull_back(node, position, cotangent)) is not None:
                if isinstance(term, Part):
                    parts.setdefault(operand, []).append(term)
                else:
                    wholes[operand] = wholes[operand] + term if operand in wholes else term
    return collect(x) or x.graph.constant(0.0, x.shape)


def _pull_back(node: Node, position: int, cotangent: Node) -> Node | Part | None:
    """Return what `node` adds to the cotangent of one of its operands."""
    op, operand = node.op, node.operands[position]
    if op is ASSEMBLE:
        return view(cotangent, operand.shape, node.detail[position])
    if op.elementwise:
        term = unsummed(node, position, cotangent)
        return None if term is None else sum_to(term, operand.shape)
    rule = op.rules[position] if position < len(op.rules) else None
    return None if rule is None else rule(node, cotangent)


def unsummed(node: Node, position: int, cotangent: Node) -> Node | None:
    """Return an elementwise node's term of an operand's cotangent, before undoing broadcasting."""
    rules = node.op.rules
    if position >= len(rules) or (rule := rules[position]) is None:
        return None
    partial = rule(*node.operands[: len(rules)], node)
    if type(partial) is Node:
        return chain(cotangent, partial)
    return cotangent if partial == 1 else chain(cotangent, node.graph.constant(partial))


def gradient(y: Node, x: Node) -> Node:
    """Return the gradient of the scalar y."""
    return times_jacobian(y, x, y.graph.constant(1.0))


def jacobian_times(y: Node, x: Node, v: Node) -> Node:
    """Return the Jacobian-vector product `dy/dx @ v`, as the transpose of reverse mode."""
    weights = y.graph.input(("weights", y), y.shape)  # The result no longer depends on them.
    return times_jacobian(times_jacobian(y, x, weights), weights, v)


def hessian_times(y: Node, x: Node, v: Node) -> Node:
    """Return the Hessian of the scalar y times v."""
    return times_jacobian(gradient(y, x), x, v)
