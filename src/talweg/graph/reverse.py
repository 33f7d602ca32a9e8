"""Reverse-mode automatic differentiation, as a transform from graph to graph."""

from collections.abc import Callable, Iterable, Sequence

from talweg.graph.elementwise import chain
from talweg.graph.movement import ASSEMBLE, Part, Place, assemble, strides_of, sum_to, view
from talweg.graph.node import OUTPUT, Node, dependents


def pull_back(
    seeds: Iterable[tuple[Node, Node]],
    inputs: Sequence[Node],
    stops_at: Callable[[Node, int, Node], bool] | None = None,
) -> list[Node | None]:
    """Return the cotangents of `inputs`, or None for zero, given pairs of a node and its cotangent.

    Where `stops_at(node, position, cotangent)` is true, nothing is propagated to that operand.
    """
    cotangents, seeds = _Cotangents(), list(seeds)
    order = dependents([node for node, _ in seeds], inputs)
    active, ends = set(order), set(inputs)
    of_results: dict[Node, dict[int, Node]] = {}
    cotangents.extend(seeds)
    moved = reached_by(inputs, order) if any(node.op.pull for node in order) else active
    for node in reversed(order):
        if node in of_results:
            assert node.op.pull is not None
            is_active = [operand in moved for operand in node.operands]
            cotangents.extend(node.op.pull(node, of_results[node], is_active, inputs))
        elif node in ends or (cotangent := cotangents.pop(node)) is None:
            continue
        elif node.op is OUTPUT:
            of_results.setdefault(node.operands[0], {})[node.detail] = cotangent
        else:
            for position, operand in enumerate(node.operands):
                if operand in active and not (stops_at and stops_at(node, position, cotangent)):
                    cotangents.add(operand, term_for(node, position, cotangent))
    return [cotangents.pop(node) for node in inputs]


class _Cotangents:
    """Sums of whole arrays and of parts.

    The parts are assembled at once, or a loop that reads each of n elements would cost n².
    """

    def __init__(self) -> None:
        self._wholes, self._parts = dict[Node, Node](), dict[Node, list[Part]]()

    def add(self, node: Node, term: Node | Part | None) -> None:
        if isinstance(term, Part):
            self._parts.setdefault(node, []).append(term)
        elif term is not None:
            self._wholes[node] = self._wholes[node] + term if node in self._wholes else term

    def extend(self, terms: Iterable[tuple[Node, Node | None]]) -> None:
        for node, term in terms:
            self.add(node, term)

    def pop(self, node: Node) -> Node | None:
        whole = self._wholes.pop(node, None)
        if node not in self._parts:
            return whole
        if whole is not None:
            self._parts[node].append(Part(whole, Place(0, strides_of(node.shape))))
        return assemble(node.shape, self._parts.pop(node))


def term_for(node: Node, position: int, cotangent: Node) -> Node | Part | None:
    """Return what `node` adds to the cotangent of one of its operands."""
    op, operand = node.op, node.operands[position]
    if op is ASSEMBLE:
        return view(cotangent, operand.shape, node.detail[position])
    if op.elementwise:
        term = unsummed(node, position, cotangent)
        return None if term is None else sum_to(term, operand.shape)
    rule = op.rules[position] if position < len(op.rules) else None
    return None if rule is None else rule(node, cotangent)


def unsummed(node: Node, position: int, factor: Node) -> Node | None:
    """Return `factor` times an elementwise node's partial derivative, with no sum over axes."""
    rules = node.op.rules
    if position >= len(rules) or (rule := rules[position]) is None:
        return None
    partial = rule(*node.operands[: len(rules)], node)
    if type(partial) is Node:
        return chain(factor, partial)
    return factor if partial == 1 else chain(factor, node.graph.constant(partial))


def reached_by(sources: Iterable[Node], order: Iterable[Node]) -> set[Node]:
    """Return the `sources`, and the nodes in `order` that have a derivative by them."""
    reached = set(sources)
    reached.update(node for node in order if not reached.isdisjoint(differentiated(node)))
    return reached


def differentiated(node: Node) -> Sequence[Node]:
    """Return the operands that derivatives pass through."""
    if node.op in (ASSEMBLE, OUTPUT) or node.op.push:
        return node.operands
    return [operand for operand, rule in zip(node.operands, node.op.rules) if rule]
