"""Vector forward-mode automatic differentiation, as a transform from graph to graph.

A tangent has one more axis than its node, in front, with a *lane* for each direction. So the size
of the graph does not depend on the number of directions. None stands for a tangent of zero.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from talweg.graph.elementwise import chain
from talweg.graph.movement import (
    ASSEMBLE,
    TAKE,
    VIEW,
    Part,
    Place,
    assemble,
    broadcast_to,
    join,
    positions,
    reshape,
    sliced,
    sum_to,
    take,
    view,
)
from talweg.graph.node import CONSTANT, LITERAL, OUTPUT, Node, Shape, Unsupported, dependents
from talweg.graph.reverse import pull_back, term_for, unsummed

Tangents: TypeAlias = Sequence[Node | None]

MAX_LANES = 1000
"""A solver carries its state once for each lane, so time and memory grow with their number."""


def push_forward(outputs: Sequence[Node], seeds: Mapping[Node, Node | None]) -> list[Node | None]:
    """Return the tangents of `outputs`, given those of some inputs."""
    known: dict[Node, Any] = {node: seed for node, seed in seeds.items() if seed is not None}
    for node in dependents(outputs, known) if known else ():
        if node not in seeds and any(tangents := [known.get(a) for a in node.operands]):
            tangent = _push(node, tangents)
            if not (type(tangent) is Node and tangent.op is CONSTANT and tangent.detail == 0):
                known[node] = tangent
    return [known.get(node) for node in outputs]


def unit_tangents(nodes: Sequence[Node]) -> list[Node]:
    """Return tangents with a lane for each element of `nodes`: the columns of an identity."""
    graph, lanes, first, tangents = nodes[0].graph, sum(node.size for node in nodes), 0, []
    if lanes > MAX_LANES:
        raise Unsupported(f"it needs derivatives in more than {MAX_LANES:,} directions at once")
    for node in nodes:
        if (key := ("units", lanes, first, node.shape)) not in graph.memo:
            units = np.eye(lanes, node.size, -first)
            graph.memo[key] = graph.node(units.reshape(lanes, *node.shape))
        tangents.append(graph.memo[key])
        first += node.size
    return tangents


def lanes_of(tangents: Tangents) -> int:
    return next(tangent.shape[0] for tangent in tangents if tangent is not None)


def or_zero(tangent: Node | None, node: Node, lanes: int) -> Node:
    return tangent or node.graph.constant(0.0, (lanes, *node.shape))


def lane(tangent: Node, j: int) -> Node:
    return reshape(sliced(tangent, 0, j, j + 1), tangent.shape[1:])


def aligned(tangent: Node, ndim: int) -> Node:
    """Return a tangent that broadcasts against a node of `ndim` axes as its own node does."""
    lanes, *shape = tangent.shape
    return reshape(tangent, (lanes, *[1] * (ndim - len(shape)), *shape))


def _push(node: Node, tangents: Any) -> Any:
    op, graph = node.op, node.graph
    if op is OUTPUT:
        return tangents[0][node.detail]
    if op.push is not None:
        return _push_nested(node, tuple(tangents))
    lanes = lanes_of(tangents)
    shape, operand = (lanes, *node.shape), node.operands[0]
    if op.elementwise:
        terms = [unsummed(node, i, aligned(t, node.ndim)) for i, t in enumerate(tangents) if t]
        return _total(terms, shape)
    if op is VIEW:
        place = _in_lanes(node.detail, lanes, operand.size)
        if tangents[0].op is LITERAL and node.size <= operand.size:  # So that zeros stay known.
            return graph.node(graph.literals[tangents[0].detail].ravel()[positions(shape, place)])
        return view(tangents[0], shape, place)
    if op is ASSEMBLE:
        places = (_in_lanes(place, lanes, node.size) for place in node.detail)
        return assemble(shape, [Part(t, place) for t, place in zip(tangents, places) if t])
    if op is TAKE:
        firsts = aligned(graph.node(np.arange(lanes) * operand.size), node.ndim)
        return tangents[0] and take(tangents[0], firsts + node.operands[1])
    return _by_transposition(node, tangents, lanes)


def _in_lanes(place: Place, lanes: int, size: int) -> Place:
    return Place(place.offset, (size if lanes > 1 else 0, *place.strides))


def _total(terms: Iterable[Node | None], shape: Shape) -> Node | None:
    present = [term for term in terms if term is not None]
    return broadcast_to(sum(present[1:], present[0]), shape) if present else None


def _by_transposition(node: Node, tangents: Tangents, lanes: int) -> Node | None:
    """Apply the transpose of the node's reverse rule, which is linear, to each lane."""
    weights = node.graph.placeholder(node.shape)
    terms = [(term_for(node, i, weights), t) for i, t in enumerate(tangents) if t]
    results = []
    for j in range(lanes):
        seeds = [(term, lane(t, j)) for term, t in terms if type(term) is Node]
        if (result := pull_back(seeds, [weights])[0]) is None:
            result = node.graph.constant(0.0, node.shape)
        results.append(reshape(result, (1, *node.shape)))
    return join(0, *results)


def _push_nested(node: Node, tangents: Tangents) -> Tangents:
    """Push through a subgraph, in unit directions of its operands if those are fewer."""
    active = [tangent for tangent in tangents if tangent is not None]
    lanes = lanes_of(active)
    if sum(tangent.size for tangent in active) >= lanes * lanes:
        return _pushed(node, tangents)
    rows = join(1, *[reshape(tangent, (lanes, tangent.size // lanes)) for tangent in active])
    jacobians = _jacobians(node, [tangent is not None for tangent in tangents])
    return [jacobian and _product(rows, jacobian) for jacobian in jacobians]


def _product(rows: Node, jacobian: Node) -> Node:
    (lanes, count), shape = rows.shape, jacobian.shape[1:]
    terms = chain(reshape(rows, (lanes, count, *[1] * len(shape))), jacobian)
    return reshape(sum_to(terms, (lanes, 1, *shape)), (lanes, *shape))


def _pushed(node: Node, tangents: Tangents) -> Tangents:
    assert node.op.push is not None
    if (key := (node, *tangents)) not in node.graph.memo:
        node.graph.memo[key] = node.op.push(node, tangents)
    return node.graph.memo[key]


def _jacobians(node: Node, is_active: Sequence[bool]) -> Tangents:
    """Return the derivatives of a node's results by each element of its active operands."""
    units = iter(unit_tangents([a for a, active in zip(node.operands, is_active) if active]))
    return _pushed(node, [next(units) if active else None for active in is_active])


def pull_by_pushing(
    node: Node, cotangents: Mapping[int, Node], is_active: Sequence[bool], inputs: Sequence[Node]
) -> list[tuple[Node, Node]]:
    """The reverse rule of an operation that has only a forward one.

    Its Jacobian is taken by its active operands, or by the sweep's inputs if those are fewer.
    """
    sources: Sequence[Node] = [a for a, active in zip(node.operands, is_active) if active]
    if sum(x.size for x in inputs) <= sum(a.size for a in sources):
        sources = inputs
        jacobians: Any = push_forward([node], dict(zip(inputs, unit_tangents(inputs))))[0]
    else:
        jacobians = _jacobians(node, is_active)
    lanes, terms = sum(source.size for source in sources), []
    for i, cotangent in cotangents.items():
        if jacobians and jacobians[i]:
            products = chain(cotangent, jacobians[i])
            terms.append(reshape(sum_to(products, (lanes, *[1] * cotangent.ndim)), (lanes,)))
    if (total := _total(terms, (lanes,))) is None:
        return []
    ends = np.cumsum([source.size for source in sources]).tolist()
    return [
        (a, reshape(sliced(total, 0, end - a.size, end), a.shape)) for a, end in zip(sources, ends)
    ]
