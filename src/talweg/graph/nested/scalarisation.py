"""Scalar replacement of small arrays, whose loops would cost more than their arithmetic.

Operations are simplified again element by element, which drops the zeros in tangents.
"""

from collections.abc import Sequence
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from talweg.graph.movement import (
    ASSEMBLE,
    LARGEST,
    TAKE,
    VIEW,
    Place,
    positions,
    spread,
    strides_of,
    view,
)
from talweg.graph.node import LITERAL, UFUNCS, Node, Shape, dependents

_MAX_SIZE = 256  # A larger array stays whole, since splitting it makes a node for each element.
_MAX_MEAN_SIZE = 24
"""Of the arrays in a body. At three vectors, a loop is as quick as scalar code."""
_MAX_OPERATIONS = 1500
"""On the elements of arrays. More would take longer to compile than most solves run."""


def scalarised(result: Node, arguments: Sequence[Node]) -> Node:
    """Return `result` with what depends on `arguments` as scalar code, if that is short."""
    order = dependents([result], arguments)
    sizes = [node.size for node in order if node.op.elementwise and node.size > 1]
    is_short = sum(sizes) <= min(_MAX_OPERATIONS, _MAX_MEAN_SIZE * len(sizes))
    return _Scalars(order).whole(result) if is_short else result


@lru_cache(maxsize=4096)
def _positions(shape: Shape, place: Place) -> list[int]:
    return positions(shape, place).ravel().tolist()


class _Scalars:
    """The nodes of `order`, each as its elements or, if it cannot be split, as a whole."""

    def __init__(self, order: list[Node]) -> None:
        self._elements: dict[Node, list[Node]] = {}
        self._wholes: dict[Node, Node] = {}
        for node in order:
            if _can_split(node):
                self._elements[node] = self._split(node)
            elif node.operands:
                operands = tuple(map(self.whole, node.operands))
                self._wholes[node] = node.graph.make(node.op, operands, node.shape, node.detail)

    def whole(self, node: Node) -> Node:
        if node in self._elements and node not in self._wholes:
            if not node.shape:
                return self._elements[node][0]
            # Not `assemble`, which would leave out the zeros and so need its buffer cleared.
            places = tuple(Place(i, ()) for i in range(node.size))
            parts = tuple(self._elements[node])
            self._wholes[node] = node.graph.make(ASSEMBLE, parts, node.shape, places)
        return self._wholes.get(node, node)

    def _element(self, node: Node, i: int) -> Node:
        if node in self._elements:
            return self._elements[node][i]
        node = self._wholes.get(node, node)
        if node.op is LITERAL:
            return node.graph.constant(node.graph.literals[node.detail].item(i))
        return view(node, (), Place(i, ())) if node.shape else node

    def _at(self, node: Node, shape: Shape, place: Place) -> list[Node]:
        return [self._element(node, i) for i in _positions(shape, place)]

    def _split(self, node: Node) -> list[Node]:
        op, graph, shape = node.op, node.graph, node.shape
        if op is VIEW:
            return self._at(node.operands[0], shape, node.detail)
        if op in (ASSEMBLE, LARGEST):
            terms: list[list[Node]] = [[] for _ in range(node.size)]
            for part, place in zip(node.operands, node.detail):
                for i, at in enumerate(_positions(part.shape, place)):
                    terms[at].append(self._element(part, i))
            combine: Any = UFUNCS[np.add if op is ASSEMBLE else np.maximum]
            return [reduce(combine, own) if own else graph.constant(0.0) for own in terms]
        if op is TAKE:
            table, indices = self.whole(node.operands[0]), node.operands[1]
            chosen = (self._element(indices, i) for i in range(node.size))
            return [graph.make(TAKE, (table, index), ()) for index in chosen]
        operands = node.operands[: len(op.rules)]
        columns = [self._at(a, shape, spread(strides_of(a.shape), shape)) for a in operands]
        apply = UFUNCS.get(op.compute) or (lambda *each: graph.make(op, each, ()))
        return [apply(*each) for each in zip(*columns)]


def _can_split(node: Node) -> bool:
    if node.op in (ASSEMBLE, LARGEST):
        return max(node.size, *(part.size for part in node.operands)) <= _MAX_SIZE
    return node.size <= _MAX_SIZE and (node.op.elementwise or node.op in (VIEW, TAKE))
