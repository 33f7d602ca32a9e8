"""Derivatives as transforms from graph to graph.

Only the reverse sweep reads the rules. Forward mode and higher orders are sweeps over sweeps.
"""

from talweg.graph.elementwise import chain
from talweg.graph.movement import ASSEMBLE, Part, Place, assemble, strides_of, sum_to, view
from talweg.graph.node import Node, ancestors


def times_jacobian(y: Node, x: Node, weights: Node) -> Node:
    """Return `weights @ dy/dx`, shaped like x. `weights` is shaped like y."""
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
            if operand in active and (share := _pull_back(node, position, cotangent)) is not None:
                if isinstance(share, Part):
                    parts.setdefault(operand, []).append(share)
                else:
                    wholes[operand] = wholes[operand] + share if operand in wholes else share
    return collect(x) or x.graph.constant(0.0, x.shape)


def _pull_back(node: Node, position: int, cotangent: Node) -> Node | Part | None:
    """Return what `node` adds to the cotangent of one of its operands."""
    op, operand = node.op, node.operands[position]
    if op is ASSEMBLE:
        return view(cotangent, operand.shape, node.detail[position])
    rule = op.rules[position] if position < len(op.rules) else None
    if rule is None:
        return None
    if not op.elementwise:
        return rule(node, cotangent)
    partial = rule(*node.operands[: len(op.rules)], node)
    if type(partial) is Node:
        cotangent = chain(cotangent, partial)
    elif partial != 1:
        cotangent = chain(cotangent, node.graph.constant(partial))
    return sum_to(cotangent, operand.shape)


def gradient(y: Node, x: Node) -> Node:
    """Return the gradient of the scalar y."""
    return times_jacobian(y, x, y.graph.constant(1.0))


def jacobian_times(y: Node, x: Node, v: Node) -> Node:
    """Return `dy/dx @ v`, shaped like y."""
    weights = y.graph.input(("weights", y), y.shape)  # The result no longer depends on them.
    return times_jacobian(times_jacobian(y, x, weights), weights, v)


def hessian_times(y: Node, x: Node, v: Node) -> Node:
    """Return the Hessian of the scalar y times v."""
    return times_jacobian(gradient(y, x), x, v)
