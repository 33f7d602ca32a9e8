"""What each entry of the tape stands for: a node, the numbers of its elements, or both."""

from typing import Any

import numpy as np

from talweg.graph.movement import broadcast_to, reshape
from talweg.graph.node import Graph, Node
from talweg.trace.replay.elements import Elements
from talweg.trace.rules.complexes import Complex
from talweg.trace.tape import FIXED, NUMBER


class Values:
    """The results so far. Either form of one is made from the other when it is first needed."""

    def __init__(self, graph: Graph, numbers: int) -> None:
        self.graph, self.elements = graph, Elements(graph)
        first = self.elements.first_number(graph.input(("numbers", 0), (numbers,), varies=False))
        self.inputs = range(first, first + numbers)
        """The element numbers of the user's numbers, of which `taken` have been used."""
        self.taken = 0
        self.nodes: list[Any] = []
        self.numbered: dict[int, Any] = {}
        """For a scalar its number, and for an array an array of them, which views share."""
        self._read_at: dict[int, int] = {}
        self._written_at: dict[int, int] = {}  # By the id of the memory.

    def take(self, shape: tuple[int, ...] = ()) -> Node:
        """Return the next of the user's numbers."""
        node = self.graph.input(("numbers", self.taken), shape, varies=False)
        self.taken += node.size
        return node

    def keep(self, numbers: Any) -> Any:
        """Make the entry at hand the elements with these numbers."""
        if isinstance(numbers, tuple | list):
            return numbers
        if type(numbers) is not np.ndarray:
            numbers = int(numbers)
        elif numbers.base is None:
            numbers = np.asarray(numbers, order="C")  # As `record.aliasing` takes it to be.
        self.numbered[len(self.nodes)] = numbers
        return None

    def node(self, argument: Any) -> Any:
        """Return an argument as a node, or as what it was if it only steers."""
        if type(argument) is int:
            if argument == NUMBER:
                return self.take()
            if argument in self.numbered:
                numbers = self.numbered[argument]
                if self._read_at.get(argument, -1) < self._written_at.get(_memory(numbers), 0):
                    self.nodes[argument] = self.elements.read(numbers)
                    self._read_at[argument] = len(self.nodes)
            return self.nodes[argument]
        kind, *parts = argument
        if kind is FIXED:
            return parts[0]
        if kind is slice:
            return slice(*parts)
        if kind is np.ndarray:
            return np.frombuffer(parts[2], parts[0]).reshape(parts[1])
        return kind(map(self.node, parts))

    def array(self, argument: Any) -> Any:
        """Like `node`, with a list that holds nodes as one node."""
        if type(argument) is tuple and holds_nodes(argument):
            return self.elements.read(np.array(self.numbers(argument, fixed_too=True)))
        return self.node(argument)

    def numbers(self, argument: Any, fixed_too: bool = False) -> Any:
        """Return an argument with the numbers of its elements in place of the elements."""
        if type(argument) is not int:
            if argument[0] in (list, tuple):
                return argument[0](self.numbers(part, fixed_too) for part in argument[1:])
            return self.numbers_of(self.node(argument)) if fixed_too else self.node(argument)
        if argument == NUMBER:
            self.taken += 1
            return self.inputs[self.taken - 1]
        if argument not in self.numbered:
            self.numbered[argument] = self.numbers_of(self.nodes[argument])
            self._read_at[argument] = len(self.nodes)
        return self.numbered[argument]

    def numbers_of(self, item: Any) -> Any:
        value = item if type(item) is Complex else self.graph.node(item)
        return self.elements.number(value) if value.shape else self.elements.first_number(value)

    def shape(self, ref: int) -> Any:
        """Return the shape of a real result, and None for any other."""
        if ref in self.numbered:
            return None if self.elements.has_complex else getattr(self.numbered[ref], "shape", ())
        return self.nodes[ref].shape if type(self.nodes[ref]) is Node else None

    def assign(self, ref: int, key: Any, source: int) -> None:
        """Do `result[key] = source` to the result at `ref`."""
        if key is ... and not self.numbered.keys() & {ref, source}:  # Nothing else sees it.
            value = self.node(source)
            if type(value) is Node:
                shape = self.nodes[ref].shape
                self.nodes[ref] = broadcast_to(reshape(value, value.shape[-len(shape) :]), shape)
                return
        self.overwrite(ref, key, self.numbers(source))

    def overwrite(self, ref: int, key: Any, numbers: Any) -> None:
        if type(self.numbers(ref)) is int:  # An array of no dimensions.
            self.numbered[ref] = np.array(self.numbered[ref])
        self.numbered[ref][key] = numbers
        self.changed(self.numbered[ref])

    def changed(self, numbers: np.ndarray) -> None:
        self._written_at[_memory(numbers)] = len(self.nodes) + 1


def _memory(numbers: Any) -> int:
    while getattr(numbers, "base", None) is not None:
        numbers = numbers.base
    return id(numbers)


def holds_nodes(argument: Any) -> bool:
    if type(argument) is int:
        return True
    if argument[0] is dict:
        return any(holds_nodes(part) for _, part in argument[1:])
    return argument[0] in (list, tuple) and any(map(holds_nodes, argument[1:]))
