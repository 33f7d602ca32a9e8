"""The Jacobian of many rows from one reverse sweep, where each row is computed on its own.

The variables reach the rows through a few quantities u that all rows share. If the sweep does not
add up what the rows owe to those, it leaves G = dy/du, and the Jacobian is G @ du/dx.
"""

from talweg.graph.derivatives import times_jacobian, unsummed
from talweg.graph.movement import VIEW, broadcast_to, join, reshape, sliced, transpose
from talweg.graph.node import Node


class _Mixed(Exception):
    """The variables reach the rows in another way."""


def rowwise_factors(y: Node, x: Node) -> tuple[Node, Node] | None:
    """Return G transposed and flat, and u, for the vector y.

    Rows that meet each other, as in a difference, may go unnoticed: the product must be checked.
    """
    m, slopes, shared = y.size, list[Node](), list[Node]()

    def stops_at(node: Node, position: int, cotangent: Node) -> bool:
        operand = node.operands[position]
        if node.size < m or (operand.size >= m and operand is x):
            raise _Mixed
        if operand.size >= m:
            return False
        slope: Node | None
        if node.op is VIEW:
            slope, spread = cotangent, node
        elif node.op.elementwise:
            slope, spread = unsummed(node, position, cotangent), broadcast_to(operand, node.shape)
        else:
            raise _Mixed
        if slope is not None:
            slopes.append(reshape(_rows_last(broadcast_to(slope, node.shape), m), (node.size,)))
            rows = _rows_last(spread, m)
            shared.append(reshape(sliced(rows, rows.ndim - 1, 0, 1), (node.size // m,)))
        return True

    try:
        times_jacobian(y, x, y.graph.constant(1.0, y.shape), stops_at)
    except _Mixed:
        return None
    count = sum(part.size for part in shared)
    return (join(0, *slopes), join(0, *shared)) if 0 < count <= 4 * x.size else None


def _rows_last(a: Node, m: int) -> Node:
    if a.size == m:
        return reshape(a, (m,))
    if a.shape.count(m) != 1:
        raise _Mixed
    return transpose(a, tuple(sorted(range(a.ndim), key=lambda axis: a.shape[axis] == m)))
