"""Follows elements through NumPy's views, copies and assignments, by numbering them.

Every element of every node that is moved gets a number. The user's slicing, stacking and
assigning is then done to arrays of those numbers, by NumPy itself, so whatever aliases there
aliases here. When arithmetic needs such an array, its numbers are read back as a node.
"""

from bisect import bisect_right
from collections.abc import Callable
from typing import Any

import numpy as np

from talweg.graph.movement import Part, Place, assemble, scatter, take, view
from talweg.graph.node import Graph, Node
from talweg.trace.rules.complexes import Complex, Value, parts_of


class Elements:
    """The numbering. Number 0 is a zero, as `np.diag` and `np.pad` need."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._values: list[Any] = [graph.constant(0.0)]
        self._starts = [0]
        self._next = 1
        self.has_complex = False

    def first_number(self, value: Value) -> int:
        self._values.append(value)
        self._starts.append(self._next)
        self._next += max(value.size, 1)
        self.has_complex |= type(value) is Complex
        return self._starts[-1]

    def reserve(self, finish: Callable[[], Node]) -> int:
        """Return the first number for a vector of any length, which `finish` makes on demand."""
        self._values.append(finish)
        self._starts.append(self._next)
        self._next += 1 << 32
        return self._starts[-1]

    def close(self) -> None:
        """Finish what is reserved, for the sake of its failures."""
        for which in range(len(self._values)):
            self._value(which)

    def _value(self, which: int) -> Value:
        if callable(self._values[which]):
            self._values[which] = self._values[which]()
        return self._values[which]

    def number(self, value: Value) -> np.ndarray:
        """Return a new array of the numbers of the elements of `value`."""
        first = self.first_number(value)
        return np.arange(first, first + value.size).reshape(value.shape)

    def element(self, number: int) -> Value:
        which = bisect_right(self._starts, number) - 1
        value, place = self._value(which), Place(number - self._starts[which], ())
        if type(value) is Node:
            return view(value, (), place) if value.shape else value
        return Complex(*(view(part, (), place) for part in parts_of(value)))

    def read(self, numbers: Any) -> Any:
        """Return the array whose elements have these numbers."""
        if type(numbers) is int or numbers.ndim == 0:
            return self.element(int(numbers))
        if numbers.size == 0:
            return self.graph.constant(0.0, numbers.shape)
        groups = self._groups(numbers)
        reals, imaginaries = zip(*(parts_of(value) for value, _, _ in groups))
        real = self._gather(numbers.shape, reals, groups)
        if all(type(value) is Node for value, _, _ in groups):
            return real
        return Complex(real, self._gather(numbers.shape, imaginaries, groups))

    def _groups(self, numbers: np.ndarray) -> list[tuple[Value, Any, Any]]:
        """Return each value that contributes, with which of its elements go to which positions."""
        which = bisect_right(self._starts, int(numbers.min())) - 1
        start, value = self._starts[which], self._value(which)
        highest = int(numbers.max())
        if highest < start + value.size:
            return [(value, numbers - start, None)]
        flat = numbers.ravel()
        starts = self._starts[which : bisect_right(self._starts, highest)]
        owners = np.searchsorted(starts, flat, side="right") - 1
        order = np.argsort(owners, kind="stable")
        edges = [0, *(np.flatnonzero(np.diff(owners[order])) + 1).tolist(), flat.size]
        groups = []
        for begin, end, owner in zip(edges, edges[1:], owners[order[edges[:-1]]].tolist()):
            positions = order[begin:end] if end - begin > 1 else int(order[begin])
            groups.append((self._value(which + owner), flat[positions] - starts[owner], positions))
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
