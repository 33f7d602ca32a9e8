"""The linearised computational graph of a function, element by element, for sparse derivatives.

Its vertices are single numbers, of which the variables come first. An edge is weighted with a local
partial derivative, and an entry of the Jacobian is the sum over all paths of the product of their
weights (Bauer, 1974). So the pattern is what each output can reach, whatever its shape.

Only an operation that joins several active elements makes vertices. Any other passes on those of
its operand, with a factor. The weights are thus few, and are array code in the graph itself.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from talweg.graph.elementwise import chain
from talweg.graph.linalg import MATMUL
from talweg.graph.movement import (
    ASSEMBLE,
    LARGEST,
    SCATTER,
    TAKE,
    VIEW,
    Place,
    broadcast_to,
    flat,
    reshape,
    take,
    view,
)
from talweg.graph.node import CONSTANT, LITERAL, Node, Shape, Unsupported, dependents
from talweg.graph.reverse import differentiated, term_for, unsummed
from talweg.graph.unrolled import PROPAGATE, UNROLLED, local_partials

MAX_EDGES = 30_000_000
"""An edge takes 48 bytes while the graph is built."""
NONE = -1
"""The vertex of an element that depends on no variable."""

_PRODUCTS = ("multiply", "chain")


class Linearisation(NamedTuple):
    """`edges` has a column for each: its target, its source, and where in `weights` its own is."""

    weights: Node
    edges: np.ndarray
    outputs: np.ndarray
    vertex_count: int


class _Tangent(NamedTuple):
    """Each element of a node changes by `factor`, which broadcasts, times a vertex's change."""

    vertices: np.ndarray
    factor: Node


def base_of(node: Node) -> Node:
    """Return the array that a node views, or the node itself if it is no view."""
    while node.op is VIEW:
        node = node.operands[0]
    return node


def structural_data(outputs: Iterable[Node], variables: Sequence[Node]) -> list[Node]:
    """Return the inactive arrays on which the pattern depends.

    These are indices, and the factors and conditions whose zeros cut edges, as in a banded matrix.
    """
    found: dict[Node, None] = {}
    for node in dependents(outputs, variables):
        if node.op in (TAKE, SCATTER):
            operands = node.operands[1:]
        elif node.op is MATMUL or node.op.name in _PRODUCTS:
            operands = tuple(operand for operand in node.operands if operand.size > 1)
        else:
            operands = node.operands[:1] if node.op.name == "where" and node.size > 1 else ()
        for operand in operands:
            operand = base_of(operand)
            if not operand.varies and operand.op not in (CONSTANT, LITERAL):
                found[operand] = None
    return list(found)


def linearise(y: Node, variables: Sequence[Node], data: Mapping[Node, np.ndarray]) -> Linearisation:
    """Linearise the vector y, given the values of its `structural_data`, or raise Unsupported."""
    builder = _Builder(y, data)
    tangents = {x: _Tangent(builder.new_vertices(x.shape), builder.one) for x in variables}
    for node in dependents([y], variables):
        if node not in tangents and any(a in tangents for a in differentiated(node)):
            tangents[node] = builder.push(node, [tangents.get(a) for a in node.operands])
    outputs = builder.joined(y.shape, [tangents[y]] if y in tangents else []).vertices
    edges = np.concatenate([np.empty((3, 0), int), *builder.edges], axis=1)
    return Linearisation(flat(*builder.offsets), edges, outputs, builder.vertex_count)


class _Builder:
    def __init__(self, y: Node, data: Mapping[Node, np.ndarray]) -> None:
        self.graph, self.data, self.one = y.graph, data, y.graph.constant(1.0)
        self.edges: list[np.ndarray] = []
        self.offsets = {self.one: 0}
        """Where each array of weights lies among them all."""
        self.vertex_count, self._weight_count, self._edge_count = 0, 1, 0

    def new_vertices(self, shape: Shape) -> np.ndarray:
        vertices = self.vertex_count + np.arange(np.prod(shape, dtype=int)).reshape(shape)
        self.vertex_count += vertices.size
        return vertices

    def link(self, targets: np.ndarray, tangent: _Tangent) -> None:
        """Add an edge to each of the `targets`, unless its element depends on nothing."""
        places = _through_views(tangent.factor, self._places)
        shape = np.broadcast_shapes(targets.shape, tangent.vertices.shape, places.shape)
        if self._edge_count + np.prod(shape) > MAX_EDGES:
            raise Unsupported(f"its linearisation has more than {MAX_EDGES:,} edges")
        edges = np.empty((3, *shape), int)
        edges[0], edges[1], edges[2] = targets, tangent.vertices, places
        edges = edges.reshape(3, -1)
        self.edges.append(edges[:, edges[1] != NONE] if edges[1].min() == NONE else edges)
        self._edge_count += self.edges[-1].shape[1]

    def _places(self, weights: Node) -> np.ndarray:
        size = 1 if weights.op is CONSTANT else weights.size
        key = self.graph.constant(weights.detail) if weights.op is CONSTANT else weights
        if key not in self.offsets:
            self.offsets[key], self._weight_count = self._weight_count, self._weight_count + size
        return self.offsets[key] + np.arange(size).reshape(key.shape)

    def joined(self, shape: Shape, terms: Sequence[_Tangent]) -> _Tangent:
        vertices = self.new_vertices(shape)
        for term in terms:
            self.link(vertices, term)
        return _Tangent(vertices, self.one)

    def push(self, node: Node, tangents: Sequence[_Tangent | None]) -> _Tangent:
        """Return the tangent of a node, given those of its operands."""
        op, first = node.op, tangents[0]
        if op.elementwise:
            return self._elementwise(node, tangents)
        if op is VIEW and first:
            factor = self._moved(first, lambda a: view(a, node.shape, node.detail))
            return _Tangent(_strided(first.vertices, node.shape, node.detail), factor)
        if op is TAKE and first:
            return self._taken(first, node.operands[1])
        vertices = self.new_vertices(node.shape)
        if op is ASSEMBLE:
            for operand, place, tangent in zip(node.operands, node.detail, tangents):
                if tangent:
                    self.link(_strided(vertices, operand.shape, place), tangent)
        elif op is SCATTER and first:
            self.link(vertices.ravel()[self._indices(node.operands[1])], first)
        elif op is LARGEST and first:
            share = term_for(node, 0, self.graph.constant(1.0, node.shape))
            targets = _strided(vertices, first.vertices.shape, node.detail[0])
            self.link(targets, _Tangent(first.vertices, chain(first.factor, share)))
        elif op is MATMUL:
            self._matrix_product(vertices, node, tangents)
        elif op is UNROLLED and first:
            self.link(vertices[: first.vertices.size], first)
            if (local := local_partials(node)) is not None:
                results, operands = local[1].T
                self.link(vertices[results], _Tangent(vertices[operands], local[0]))
        elif op is PROPAGATE:
            self._propagation(vertices, node, *tangents)
        else:
            raise Unsupported(f"the sparsity of {op} is not known")
        return _Tangent(vertices, self.one)

    def _elementwise(self, node: Node, tangents: Sequence[_Tangent | None]) -> _Tangent:
        terms: list[_Tangent] = []
        for position, tangent in enumerate(tangents):
            if tangent is None or (factor := unsummed(node, position, tangent.factor)) is None:
                continue
            vertices = tangent.vertices
            if node.op.name in _PRODUCTS:
                vertices = self._cut(vertices, node.operands[1 - position])
            elif node.op.name == "where":
                vertices = self._cut(vertices, node.operands[0], at_zeros=position == 1)
            if terms and np.array_equal(vertices, terms[-1].vertices):
                factor = factor + terms.pop().factor
            terms.append(_Tangent(vertices, factor))
        if len(terms) != 1:
            return self.joined(node.shape, terms)
        return _Tangent(np.broadcast_to(terms[0].vertices, node.shape), terms[0].factor)

    def _moved(self, tangent: _Tangent, move: Callable[[Node], Node]) -> Node:
        """Return the factor of a node that moves the elements of its operand."""
        if tangent.factor.size == 1:
            return reshape(tangent.factor, ())
        return move(broadcast_to(tangent.factor, tangent.vertices.shape))

    def _taken(self, tangent: _Tangent, indices: Node) -> _Tangent:
        factor = self._moved(tangent, lambda a: take(a, indices))
        return _Tangent(tangent.vertices.ravel()[self._indices(indices)], factor)

    def _matrix_product(
        self, vertices: np.ndarray, node: Node, tangents: Sequence[_Tangent | None]
    ) -> None:
        shapes = (*node.operands[0].shape, 1), (1, *node.operands[1].shape)
        for own, tangent in enumerate(tangents):
            if tangent:
                other = reshape(node.operands[1 - own], shapes[1 - own])
                factor = self._moved(tangent, partial(reshape, shape=shapes[own]))
                sources = self._cut(tangent.vertices.reshape(shapes[own]), other)
                self.link(vertices[:, None], _Tangent(sources, chain(factor, other)))

    def _propagation(
        self, vertices: np.ndarray, node: Node, weights: _Tangent | None, seeds: _Tangent | None
    ) -> None:
        """Differentiate `out[target] += weights[weight] * out[source]` by the product rule."""
        places, sources, targets = node.detail.rows.T
        at = self.graph.node(places)
        self.link(vertices[targets], _Tangent(vertices[sources], take(node.operands[0], at)))
        if seeds:
            self.link(vertices, seeds)
        if weights:
            moved, values = self._taken(weights, at), take(node, self.graph.node(sources))
            self.link(vertices[targets], _Tangent(moved.vertices, chain(moved.factor, values)))

    def _values(self, node: Node) -> np.ndarray | None:
        """Return the values of a node, if they are known to stay as they are."""
        base = base_of(node)
        if base.op.name == "index" and base.operands[0].op is LITERAL:
            values = self.graph.literals[base.operands[0].detail].clip(0, base.operands[1].detail)
        elif base.op in (CONSTANT, LITERAL):
            values = self.graph.literals[base.detail] if base.op is LITERAL else base.detail
        elif (values := self.data.get(base)) is None:
            return None
        return _through_views(node, lambda _: np.broadcast_to(values, base.shape))

    def _indices(self, node: Node) -> np.ndarray:
        if (values := self._values(node)) is None:
            raise Unsupported("it has indices that depend on the variables")
        return values.astype(int)

    def _cut(self, vertices: np.ndarray, mask: Node, at_zeros: bool = True) -> np.ndarray:
        """Return the vertices, without those at which `mask` is always zero, or is never."""
        if mask.size == 1 or (values := self._values(mask)) is None:
            return vertices
        is_cut = (values == 0) == at_zeros
        return np.where(is_cut, NONE, vertices) if is_cut.any() else vertices


def _strided(array: np.ndarray, shape: Shape, place: Place) -> np.ndarray:
    elements = np.ascontiguousarray(array).ravel()
    strides = [stride * elements.itemsize for stride in place.strides]
    return as_strided(elements[place.offset :], shape, strides, writeable=False)


def _through_views(node: Node, of_base: Callable[[Node], np.ndarray]) -> np.ndarray:
    """Return an array for a node, by viewing the one that `of_base` gives for what it views."""
    if node.op is not VIEW:
        return of_base(node)
    return _strided(_through_views(node.operands[0], of_base), node.shape, node.detail)
