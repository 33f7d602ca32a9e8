"""The value of each entry of the tape during translation: a node, its element ids, or both."""

from typing import Any

import numpy as np

from talweg.graph.movement import broadcast_to, reshape
from talweg.graph.node import Graph, Node
from talweg.trace.replay.elements import Elements
from talweg.trace.rules.complexes import Complex
from talweg.trace.tape import FIXED, NUMBER


class Values:
    """The results so far. Either form of one is made from the other when it is first needed."""

    def __init__(self, graph: Graph, count: int) -> None:
        self.graph, self.elements = graph, Elements(graph)
        first = self.elements.first_id(graph.input(("numbers", 0), (count,), varies=False))
        self.inputs = range(first, first + count)
        """The element ids of the user's numbers, of which `taken` have been used."""
        self.taken = 0
        self.equal_numbers: dict[int, int] = {}
        """Numbers in a body, each with the first one there that it equals."""
        self.nodes: list[Any] = []
        self.ids_at: dict[int, Any] = {}
        """By ref, a scalar's id or an array of ids, which views share."""
        self._read_at: dict[int, int] = {}
        self._written_at: dict[int, int] = {}  # By the id of the memory.

    def take(self, shape: tuple[int, ...] = ()) -> Node:
        """Return the next of the user's numbers."""
        first = self.taken if shape else self.equal_numbers.get(self.taken, self.taken)
        node = self.graph.input(("numbers", first), shape, varies=False)
        self.taken += node.size
        return node

    def keep(self, ids: Any) -> Any:
        """Make the elements with these ids the result of the current entry."""
        if isinstance(ids, tuple | list):
            return ids
        if type(ids) is not np.ndarray:
            ids = int(ids)
        elif ids.base is None:
            ids = np.asarray(ids, order="C")  # As `record.aliasing` takes it to be.
        self.ids_at[len(self.nodes)] = ids
        return None

    def node(self, argument: Any) -> Any:
        """Return an argument as a node, or as its value if it is static."""
        if type(argument) is int:
            if argument == NUMBER:
                return self.take()
            if argument in self.ids_at:
                ids = self.ids_at[argument]
                if self._read_at.get(argument, -1) < self._written_at.get(_buffer_id(ids), 0):
                    self.nodes[argument] = self.elements.read(ids)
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
            return self.elements.read(np.array(self.ids(argument, fixed_too=True)))
        return self.node(argument)

    def ids(self, argument: Any, fixed_too: bool = False) -> Any:
        """Return an argument with element ids in place of its elements."""
        if type(argument) is not int:
            if argument[0] in (list, tuple):
                return argument[0](self.ids(part, fixed_too) for part in argument[1:])
            return self.new_ids(self.node(argument)) if fixed_too else self.node(argument)
        if argument == NUMBER:
            self.taken += 1
            return self.inputs[self.equal_numbers.get(self.taken - 1, self.taken - 1)]
        if argument not in self.ids_at:
            self.ids_at[argument] = self.new_ids(self.nodes[argument])
            self._read_at[argument] = len(self.nodes)
        return self.ids_at[argument]

    def new_ids(self, item: Any) -> Any:
        value = item if type(item) is Complex else self.graph.node(item)
        return self.elements.new_ids(value) if value.shape else self.elements.first_id(value)

    def shape(self, ref: int) -> Any:
        """Return the shape of a real result, and None for any other."""
        if ref in self.ids_at:
            return None if self.elements.has_complex else getattr(self.ids_at[ref], "shape", ())
        return self.nodes[ref].shape if type(self.nodes[ref]) is Node else None

    def assign(self, ref: int, key: Any, source: int) -> None:
        """Do `result[key] = source` to the result at `ref`."""
        if key is ... and not self.ids_at.keys() & {ref, source}:  # Nothing else sees it.
            value = self.node(source)
            if type(value) is Node:
                shape = self.nodes[ref].shape
                self.nodes[ref] = broadcast_to(reshape(value, value.shape[-len(shape) :]), shape)
                return
        self.overwrite(ref, key, self.ids(source))

    def overwrite(self, ref: int, key: Any, ids: Any) -> None:
        if type(self.ids(ref)) is int:  # An array of no dimensions.
            self.ids_at[ref] = np.array(self.ids_at[ref])
        self.ids_at[ref][key] = ids
        self.changed(self.ids_at[ref])

    def changed(self, ids: np.ndarray) -> None:
        self._written_at[_buffer_id(ids)] = len(self.nodes) + 1


def _buffer_id(ids: Any) -> int:
    while getattr(ids, "base", None) is not None:
        ids = ids.base
    return id(ids)


def holds_nodes(argument: Any) -> bool:
    if type(argument) is int:
        return True
    if argument[0] is dict:
        return any(holds_nodes(part) for _, part in argument[1:])
    return argument[0] in (list, tuple) and any(map(holds_nodes, argument[1:]))
