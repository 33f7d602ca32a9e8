"""Detects singular points, where the chain rule may miss a derivative that exists.

There a partial derivative is infinite or discontinuous, though the whole function may be smooth:
`exp(log(p))` has the derivative 1 at p = 0, where the chain rule meets 0 * inf, and `cosh(abs(x))`
has the second derivative 1 at x = 0, where `abs` is given the derivative 0.
"""

import math
from collections.abc import Callable

import numpy as np

from talweg.graph.movement import sum_to, take
from talweg.graph.node import Node, dependents
from talweg.graph.reverse import differentiated
from talweg.graph.unrolled import UNROLLED

Table = dict[str, Callable[..., Node]]
"""For an operation, a function of its operands and result that is zero at its singular points."""


def _rows(names: str, distance: Callable[..., Node]) -> Table:
    return dict.fromkeys(names.split(), distance)


def _distance_to_pole(x: Node) -> Node:
    """The gamma function has its poles at 0, -1, -2..."""
    return np.maximum(x, np.remainder(x, 1))


_SINGULAR: Table = {
    **_rows("sqrt cbrt log log2 log10 power entr boxcox pseudo_huber", lambda x, *_: x),
    **_rows("gammainc gammaincc", lambda a, x, out: a * x),
    **_rows("betainc", lambda a, b, x, out: a * b * x * (1 - x)),
    **_rows("log1p boxcox1p", lambda x, *_: 1 + x),
    **_rows("arcsin arccos arccosh arctanh", lambda x, out: 1 - abs(x)),
    **_rows("erfinv", lambda x, out: 1 - abs(x)),
    **_rows("erfcinv", lambda x, out: x * (2 - x)),
    **_rows("logit ndtri", lambda p, out: p * (1 - p)),
    **_rows("divide xlogy", lambda a, b, out: b),
    **_rows("xlog1py", lambda a, b, out: 1 + b),
    **_rows("rel_entr kl_div", lambda x, y, out: x * y),
    **_rows("hypot", lambda a, b, out: out),
    **_rows("poch", lambda a, m, out: _distance_to_pole(a)),
    **_rows("binom", lambda n, k, out: _distance_to_pole(k + 1) * _distance_to_pole(n - k + 1)),
    **_rows("beta", lambda a, b, out: _distance_to_pole(a + b)),
    **_rows("equal not_equal", lambda a, b, out: a - b),  # As in `where(x == 0, 1, sin(x) / x)`.
}
_KINKED: Table = _SINGULAR | {
    **_rows("absolute sign copysign", lambda x, *_: x),
    **_rows("maximum minimum less less_equal", lambda a, b, out: a - b),
}
"""A smooth function composed of kinks gets the right gradient, but not the right Hessian."""


def count_singularities(y: Node, x: Node, order: int) -> Node:
    """Return a weighted count of the operations from x to y that are singular at this order.

    Each node has its own weight, so that different singular points give different counts.
    """
    table, total = _SINGULAR if order == 1 else _KINKED, x.graph.constant(0.0)
    varying = set(dependents([y, *x.graph.failures], [x]))
    for k, node in enumerate(_differentiated(y, varying, table)):
        name, operands = node.op.name, node.operands[: len(node.op.rules)]
        if node.op is UNROLLED:
            distances = _in_listing(node, table)
        elif name in table and not (name == "divide" and operands[1] not in varying):
            distances = [table[name](*operands, node)]
        else:
            continue
        for distance in distances:
            total += math.sqrt(k + 2) * sum_to(np.equal(distance, 0), ())
    return total


def _differentiated(y: Node, varying: set[Node], table: Table) -> list[Node]:
    """Return the nodes that derivatives pass through, and the comparisons that select them."""
    # A guard compares the condition of an `if` with zero.
    guards = [failure for failure in y.graph.failures if failure.op.name in ("equal", "not_equal")]
    tests = [
        guard.operands[0] if _compares(guard.operands[0], _KINKED) else guard for guard in guards
    ]
    found, worklist = dict.fromkeys([y, *(test for test in tests if _compares(test, table))]), [y]
    while worklist:
        node = worklist.pop()
        comparisons = [a for a in node.operands[: len(node.op.rules)] if _compares(a, table)]
        for operand in (*differentiated(node), *comparisons):
            if operand in varying and operand not in found:
                found[operand] = None
                worklist.append(operand)
    return [node for node in found if node in varying]


def _compares(node: Node, table: Table) -> bool:
    """Whether it is one of the table's comparisons, and no test for NaN."""
    is_comparison = node.op.name in ("equal", "not_equal", "less", "less_equal")
    return is_comparison and node.op.name in table and node.operands[0] is not node.operands[1]


def _in_listing(registers: Node, table: Table) -> list[Node]:
    listing, first, distances = registers.detail, registers.operands[0].size, []
    for kind, op in enumerate(listing.ops):
        if op.name in table:
            rows = np.flatnonzero(listing.kinds == kind)
            places = [*listing.operands[rows, : len(op.rules)].T, first + rows]
            distances.append(
                table[op.name](*(take(registers, registers.graph.node(p)) for p in places))
            )
    return distances
