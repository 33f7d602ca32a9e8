"""Resolves views, copies and assignments by running them on arrays of element ids.

Every element of every node that is moved gets an integer id. NumPy itself then does the user's
slicing, stacking and assigning on arrays of ids, so aliasing is exactly NumPy's. When arithmetic
needs such an array, it becomes a node again: a strided view if possible, and otherwise a gather.
"""

from bisect import bisect_right
from collections.abc import Callable
from typing import Any

import numpy as np

from talweg.graph.movement import Part, Place, assemble, scatter, take, view
from talweg.graph.node import Graph, Node
from talweg.trace.rules.complexes import Complex, Value, parts_of


class Elements:
    """The table of element ids. Id 0 is the constant zero, as `np.diag` and `np.pad` need."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._values: list[Any] = [graph.constant(0.0)]
        self._starts = [0]
        self._next = 1
        self.has_complex = False

    def first_id(self, value: Value) -> int:
        self._values.append(value)
        self._starts.append(self._next)
        self._next += max(value.size, 1)
        self.has_complex |= type(value) is Complex
        return self._starts[-1]

    def reserve(self, finish: Callable[[], Node]) -> int:
        """Return the first id for a vector of any length, which `finish` makes on demand."""
        self._values.append(finish)
        self._starts.append(self._next)
        self._next += 1 << 32
        return self._starts[-1]

    def close(self) -> None:
        """Build every reserved vector, so that its guards enter the graph."""
        for index in range(len(self._values)):
            self._value(index)

    def _value(self, index: int) -> Value:
        if callable(self._values[index]):
            self._values[index] = self._values[index]()
        return self._values[index]

    def new_ids(self, value: Value) -> np.ndarray:
        """Return a new array of the ids of the elements of `value`."""
        first = self.first_id(value)
        return np.arange(first, first + value.size).reshape(value.shape)

    def element(self, element_id: int) -> Value:
        index = bisect_right(self._starts, element_id) - 1
        value, place = self._value(index), Place(element_id - self._starts[index], ())
        if type(value) is Node:
            return view(value, (), place) if value.shape else value
        return Complex(*(view(part, (), place) for part in parts_of(value)))

    def read(self, ids: Any) -> Any:
        """Return the array whose elements have these ids."""
        if type(ids) is int or ids.ndim == 0:
            return self.element(int(ids))
        if ids.size == 0:
            return self.graph.constant(0.0, ids.shape)
        groups = self._groups(ids)
        reals, imaginaries = zip(*(parts_of(value) for value, _, _ in groups))
        real = self._gather(ids.shape, reals, groups)
        if all(type(value) is Node for value, _, _ in groups):
            return real
        return Complex(real, self._gather(ids.shape, imaginaries, groups))

    def _groups(self, ids: np.ndarray) -> list[tuple[Value, Any, Any]]:
        """Return each value that contributes, with which of its elements go to which positions."""
        index = bisect_right(self._starts, int(ids.min())) - 1
        start, value = self._starts[index], self._value(index)
        highest = int(ids.max())
        if highest < start + value.size:
            return [(value, ids - start, None)]
        flat = ids.ravel()
        starts = self._starts[index : bisect_right(self._starts, highest)]
        owners = np.searchsorted(starts, flat, side="right") - 1
        order = np.argsort(owners, kind="stable")
        edges = [0, *(np.flatnonzero(np.diff(owners[order])) + 1).tolist(), flat.size]
        groups = []
        for begin, end, owner in zip(edges, edges[1:], owners[order[edges[:-1]]].tolist()):
            positions = order[begin:end] if end - begin > 1 else int(order[begin])
            groups.append((self._value(index + owner), flat[positions] - starts[owner], positions))
        return groups

    def _gather(self, shape: tuple[int, ...], nodes: Any, groups: list[Any]) -> Node:
        if groups[0][2] is None:
            return self._pick(nodes[0], groups[0][1])
        parts = []
        for node, (_, sources, positions) in zip(nodes, groups):
            if type(positions) is int:
                parts.append(Part(view(node, (), Place(int(sources), ())), Place(positions, ())))
                continue
            indices = np.unravel_index(positions, shape)
            box = tuple(np.count_nonzero(np.bincount(index - index.min())) for index in indices)
            if np.prod(box) == positions.size:
                sources, positions = sources.reshape(box), positions.reshape(box)
            picked, place = self._pick(node, sources), _pattern(positions)
            if place is None:
                size = int(np.prod(shape))
                picked, place = scatter(picked, node.graph.node(positions), (size,)), Place(0, (1,))
            parts.append(Part(picked, place))
        return assemble(shape, parts)

    def _pick(self, node: Node, sources: np.ndarray) -> Node:
        place = _pattern(sources)
        if place is None:
            return take(node, self.graph.node(sources))
        return view(node, sources.shape, place)


def _pattern(positions: np.ndarray) -> Place | None:
    """Return the strided pattern that `positions` follow, if they follow one."""
    first, strides = positions.item(0), []
    for axis, length in enumerate(positions.shape):
        along = positions.swapaxes(0, axis)
        steps = along[1:] - along[:-1]
        strides.append(steps.item(0) if length > 1 else 0)
        if (steps != strides[-1]).any():
            return None
    return Place(first, tuple(strides))
