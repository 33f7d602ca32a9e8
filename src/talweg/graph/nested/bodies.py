"""Subgraphs, made by closure conversion.

A body is first built in the graph at large, on placeholders. `close` then takes all that depends
on those, and makes what else it reads into operands. So loop-invariant code stays outside.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from types import MappingProxyType
from typing import Any, TypeAlias

import numpy as np

from talweg.graph.elementwise import where
from talweg.graph.nested.scalarisation import scalarised
from talweg.graph.node import CONSTANT, OUTPUT, Node, Op, ancestors, dependents, results_of

Bound: TypeAlias = Mapping[Node, Node]
"""Placeholders, and the nodes that are to take their places."""

UNBOUND: Bound = MappingProxyType({})


ADAPTIVE_PRECISION = 1e-11
"""About what one step more or less changes in the result of an adaptive solver."""


class BodyStatus(IntEnum):
    """The first result of every body, and of every node that holds one."""

    BROKE_DOWN = -1  # A solver cannot go on, so that the point is undefined.
    OK = 0
    DECLINED = 1  # A guard has failed, so that only the user's function can tell.
    FINISHED = 2  # A loop has met its exit.


@dataclass(eq=False, frozen=True)
class Body:
    """The `results` as a function of the placeholders `arguments` and `captured`.

    The node that holds it supplies the arguments. Its last operands are the captured values.
    """

    arguments: tuple[Node, ...]
    captured: tuple[Node, ...]
    results: tuple[Node, ...]

    def captures(self, per_operand: Sequence[Any]) -> dict[Node, Any]:
        """Pair the captured placeholders with the node's operands, or with their tangents."""
        return dict(zip(self.captured, per_operand[len(per_operand) - len(self.captured) :]))


def close(
    arguments: Sequence[Node], results: Sequence[Node], bound: Bound = UNBOUND
) -> tuple[Body, list[Node]]:
    """Return the body that computes `results` from `arguments`, and the nodes that it captures."""
    graph = results[0].graph
    results = substitute(without_repeats(results, min(a.index for a in arguments)), bound)
    results = [scalarised(result, arguments) for result in results]
    inside = dict.fromkeys(dependents(results, arguments))
    read = [*results, *(operand for node in inside for operand in node.operands)]
    outside = [a for a in dict.fromkeys(read) if a not in inside and a.op is not CONSTANT]
    captured = {node: graph.placeholder(node.shape) for node in outside}
    closed = _rebuilt(inside, results, captured)
    return Body(tuple(arguments), tuple(captured.values()), tuple(closed)), outside


def nest(op: Op, operands: Sequence[Node], detail: Any) -> list[Node]:
    """Return the results of a node that holds the body in `detail`."""
    graph = detail.body.results[0].graph
    graph.is_nested = True
    return results_of(graph.make(op, tuple(operands), (), detail))


def substitute(outputs: Sequence[Node], bound: Bound) -> list[Node]:
    """Return `outputs` with nodes replaced by others of the same shape."""
    return _rebuilt(dependents(outputs, bound), outputs, bound) if bound else list(outputs)


def _rebuilt(order: Any, outputs: Sequence[Node], bound: Bound) -> list[Node]:
    known = dict(bound)
    for node in order:
        if node not in known:
            known[node] = with_operands(node, [known.get(a, a) for a in node.operands])
    return [known.get(node, node) for node in outputs]


def with_operands(node: Node, operands: list[Node]) -> Node:
    if (given := tuple(operands)) == node.operands:
        return node
    return node.graph.make(node.op, given, node.shape, node.detail)


def extend(node: Node, by: Node, results: Sequence[Node]) -> None:
    """Note that the node behind the result `by` also computes the `results` of `node`."""
    node.graph.extensions.setdefault(node, []).append((by.operands[0], list(results)))


def without_repeats(outputs: Sequence[Node], since: int = 0) -> list[Node]:
    """Return `outputs` such that no solve is run if an extension of it is run as well.

    A derivative's solve finds the value too, which then agrees with the derivative exactly.
    Nodes with an index below `since` stay as they are.
    """
    if not (extensions := outputs[0].graph.extensions):
        return list(outputs)
    present = set(ancestors(outputs, since))
    replacements = {
        result: same[result.detail]
        for result in present
        if result.op is OUTPUT and result.index >= since
        for other, same in extensions.get(result.operands[0], ())[::-1]
        if other in present
    }
    known = {node: node for node in present if node.index < since}
    for output in outputs:
        while (blocked := _replace(output, replacements, known)) is not None:
            del replacements[blocked]
    return [known[node] for node in outputs]


def _replace(output: Node, replacements: dict[Node, Node], known: dict[Node, Node]) -> Node | None:
    """Add `output` to `known`, depth first, unless a replacement needs what it replaces.

    Then return that. It happens where a derivative steers an extension, as in a root's.
    """
    path = {} if output in known else {output: None}
    while path:
        node = next(reversed(path))
        sources = [replacements[node]] if node in replacements else node.operands
        if (missing := next((a for a in sources if a not in known), None)) in path:
            return next(other for other in reversed(path) if other in replacements)
        if missing is not None:
            path[missing] = None
            continue
        operands = [known[a] for a in sources]
        known[node] = operands[0] if node in replacements else with_operands(node, operands)
        del path[node]
    return None


def status_of(failures: Sequence[Node], breakdowns: Sequence[Node], zero: Node) -> Node:
    """Return the `BodyStatus` of code with these guards and solvers."""
    declines = np.not_equal(sum(failures, zero), 0)
    return where(np.not_equal(sum(breakdowns, zero), 0), BodyStatus.BROKE_DOWN.value, declines)


def report(status: Node, may_break_down: bool = True) -> None:
    """Make the status of a solve one of the guards of the code around it."""
    graph, failure = status.graph, np.equal(status, BodyStatus.DECLINED.value)
    graph.failures.append(failure)
    graph.fallback_guards.add(failure)
    if may_break_down:
        graph.breakdowns.append(status < 0)
