"""Decomposes a sum into its weighted terms."""

from collections.abc import Callable, Iterator

from talweg.graph.movement import ASSEMBLE, VIEW, reshape, strides_of
from talweg.graph.node import Node

_SIGNS = {"add": (1, 1), "subtract": (1, -1), "negative": (-1,)}


def terms_of(
    total: Node, active: set[Node], is_whole: Callable[[Node], bool] = lambda _: False
) -> Iterator[tuple[Node, Node]]:
    """Yield nodes and weights such that their products sum to the active part of a scalar `total`.

    The nodes are `active` and the weights are not. A node that `is_whole` is not taken apart.
    """
    worklist, budget = [(total, total.graph.constant(1.0))], 2 * len(active)
    while worklist:
        node, weight = worklist.pop()
        name, operands, budget = node.op.name, node.operands, budget - 1
        inner = [operand for operand in operands if operand in active]
        if budget < 0 or is_whole(node):  # Shared subexpressions could take exponential time.
            yield node, weight
        elif weight.size == 1 and (node.op is ASSEMBLE or _is_reshaping(node)):
            worklist += [(part, reshape(weight, ())) for part in inner]
        elif any(operand.shape != node.shape for operand in inner):
            yield node, weight
        elif name in _SIGNS:
            worklist += [
                (a, weight * sign) for a, sign in zip(operands, _SIGNS[name]) if a in active
            ]
        elif name == "multiply" and len(inner) == 1:
            worklist.append((inner[0], weight * operands[operands[0] is inner[0]]))
        elif name == "divide" and inner == [operands[0]]:
            worklist.append((inner[0], weight / operands[1]))
        else:
            yield node, weight


def _is_reshaping(node: Node) -> bool:
    in_order = node.op is VIEW and node.detail == (0, strides_of(node.shape))
    return in_order and node.size == node.operands[0].size
