"""The Jacobian of many independent rows from one reverse sweep, as for per-example gradients.

The rows depend on the variables only through a few shared quantities u. A sweep that does not sum
the rows' cotangents of u yields G = dy/du, and the Jacobian is G @ du/dx.
"""

from talweg.graph.movement import VIEW, broadcast_to, join, reshape, sliced, transpose
from talweg.graph.node import Node
from talweg.graph.reverse import pull_back, unsummed


class _Mixed(Exception):
    """The rows do not depend on the variables in that form."""


def rowwise_factors(y: Node, x: Node) -> tuple[Node, Node] | None:
    """Return G transposed and flat, and u, for the vector y.

    Coupling between rows, as in a difference, may go undetected: the product must be checked.
    """
    m, partials, shared = y.size, list[Node](), list[Node]()

    def stops_at(node: Node, position: int, cotangent: Node) -> bool:
        operand = node.operands[position]
        if node.size < m or (operand.size >= m and operand is x):
            raise _Mixed
        if operand.size >= m:
            return False
        partial: Node | None
        if node.op is VIEW:
            partial, spread = cotangent, node
        elif node.op.elementwise:
            partial, spread = unsummed(node, position, cotangent), broadcast_to(operand, node.shape)
        else:
            raise _Mixed
        if partial is not None:
            partials.append(reshape(_rows_last(broadcast_to(partial, node.shape), m), (node.size,)))
            rows = _rows_last(spread, m)
            shared.append(reshape(sliced(rows, rows.ndim - 1, 0, 1), (node.size // m,)))
        return True

    if y.graph.is_nested:
        return None
    try:
        pull_back([(y, y.graph.constant(1.0, y.shape))], [x], stops_at)
    except _Mixed:
        return None
    count = sum(part.size for part in shared)
    return (join(0, *partials), join(0, *shared)) if 0 < count <= 4 * x.size else None


def _rows_last(a: Node, m: int) -> Node:
    if a.size == m:
        return reshape(a, (m,))
    if a.shape.count(m) != 1:
        raise _Mixed
    return transpose(a, tuple(sorted(range(a.ndim), key=lambda axis: a.shape[axis] == m)))
