"""Collects the small operations of an unrolled loop into one listing (see `graph.unrolled`).

Each kind of entry is scalarised once, into a template. An entry then costs only a record of its
operands' element ids, and NumPy expands all the templates at the end.
"""

from array import array
from typing import Any

import numpy as np

from talweg.graph.movement import ASSEMBLE, LARGEST, VIEW, positions, sliced, sum_to, take
from talweg.graph.node import CONSTANT, LITERAL, UFUNCS, Node, Op, Shape, Unsupported, ancestors
from talweg.graph.unrolled import Listing, unrolled
from talweg.trace.replay.elements import Elements

LARGEST_ARRAY = 128
"""The largest array that is worth scalarising in a long loop."""
MAX_SCALAR_OPERATIONS = 1_000_000
"""Scalar operations in all the listings of a function, each about 150 bytes."""


class Template:
    """The scalar operations that compute `results`, and the `failures` of their graph.

    Registers are numbered from 0 for results, and from -1 downwards for the elements of `inputs`
    and then the constants. Raises Unsupported where the graph is not all arithmetic.
    """

    def __init__(self, inputs: list[Node], results: tuple[Node, ...]) -> None:
        self.ops: list[Op] = []
        self.operands: list[list[int]] = []
        self.constants: list[float] = []
        self._taken = 0
        self._graph = graph = results[0].graph
        registers = {node: self._external(node.shape) for node in inputs}
        for node in ancestors([*results, *graph.failures]):
            if node.size > 4 * LARGEST_ARRAY:
                raise Unsupported
            if node not in registers:
                registers[node] = self._scalars(node, [registers[a] for a in node.operands])
        self.failures = [self._internal(int(registers[failure])) for failure in graph.failures]
        self.results = [self._result(registers[result]) for result in results]
        self.length = len(self.ops)

    def _result(self, registers: np.ndarray) -> Any:
        own = [self._internal(register) for register in registers.ravel().tolist()]
        return np.array(own, int).reshape(registers.shape) if registers.shape else own[0]

    def _external(self, shape: Shape) -> np.ndarray:
        first, self._taken = self._taken, self._taken + int(np.prod(shape))
        return -1 - np.arange(first, self._taken).reshape(shape)

    def _constant(self, values: Any) -> np.ndarray:
        self.constants += np.ravel(values).tolist()
        return self._external(np.shape(values))

    def _emit(self, op: Op, *operands: int) -> int:
        self.ops.append(op)
        self.operands.append([*operands, *operands[:1] * (3 - len(operands))])
        return len(self.ops) - 1

    def _internal(self, register: int) -> int:
        """Return a register that the template computes, copying an external one by max(r, r)."""
        if register >= 0:
            return register
        return self._emit(_op(np.maximum, self._graph), register, register)

    def _scalars(self, node: Node, operands: list[np.ndarray]) -> np.ndarray:
        if node.op is CONSTANT:
            return np.broadcast_to(self._constant(node.detail), node.shape)
        if node.op is LITERAL:
            return self._constant(node.graph.literals[node.detail])
        if node.op is VIEW:
            return operands[0].ravel()[positions(node.shape, node.detail)]
        if node.op.elementwise:
            results = [self._emit(node.op, *map(int, each)) for each in np.broadcast(*operands)]
            return np.reshape(results, node.shape)
        if node.op not in (ASSEMBLE, LARGEST):
            raise Unsupported
        combine = _op(np.add if node.op is ASSEMBLE else np.maximum, node.graph)
        totals: dict[int, int] = {}
        for part, place in zip(operands, node.detail):
            targets = positions(part.shape, place).ravel().tolist()
            for register, at in zip(part.ravel().tolist(), targets):
                totals[at] = self._emit(combine, totals[at], register) if at in totals else register
        zero = int(self._constant(0.0)) if len(totals) < node.size else 0
        return np.reshape([totals.get(at, zero) for at in range(node.size)], node.shape)


def _op(ufunc: np.ufunc, graph: Any) -> Op:
    return UFUNCS[ufunc](graph.input("a", ()), graph.input("b", ())).op


class _Uses:
    __slots__ = ("firsts", "inputs")

    def __init__(self) -> None:
        self.firsts = array("q")  # The first register of each use.
        self.inputs = array("q")  # The element ids of all their operands.


class ListingBuilder:
    """A listing that is still growing. Reading any of its elements as a node closes it."""

    def __init__(self, elements: Elements, number_ids: range) -> None:
        self._elements, self._number_ids = elements, number_ids
        self._uses: dict[Template, _Uses] = {}
        self.length = 0
        self.is_open = True
        self._first = elements.reserve(self._close)

    def add(self, template: Template, inputs: list[Any]) -> Any:
        """Apply a template to the elements with these ids, and return those of its result."""
        uses = self._uses.get(template) or self._uses.setdefault(template, _Uses())
        uses.firsts.append(self.length)
        for ids in inputs:
            if type(ids) is int:
                uses.inputs.append(ids)
            else:
                uses.inputs.frombytes(ids.astype(np.int64, copy=False).tobytes())
        first, results = self._first + self.length, template.results
        self.length += template.length
        return results[0] + first if len(results) == 1 else tuple(r + first for r in results)

    def _close(self) -> Node:
        self.is_open, elements = False, self._elements
        if not self.length:
            return elements.graph.constant(0.0, (0,))
        graph, ops = elements.graph, list({op: None for t in self._uses for op in t.ops})
        kinds, operands = np.empty(self.length, int), np.empty((self.length, 3), int)
        failures, first_constant = [], elements.first_id(graph.constant(0.0))
        for template, uses in self._uses.items():
            firsts = np.array(uses.firsts)[:, None]
            rows = firsts + np.arange(template.length)
            constants = [elements.first_id(graph.constant(c)) for c in template.constants]
            given = np.asarray(uses.inputs).reshape(len(firsts), -1)
            external = np.hstack([given, np.tile(np.array(constants, int), (len(firsts), 1))])
            known = np.hstack([self._first + rows, external[:, ::-1]])
            kinds[rows] = [ops.index(op) for op in template.ops]
            operands[rows] = known[:, np.array(template.operands, int).reshape(-1, 3)]
            failures.append(rows[:, template.failures].ravel())

        is_external = (operands < self._first) | (operands >= self._first + self.length)
        inputs, places = np.unique(operands[is_external], return_inverse=True)
        operands += len(inputs) - self._first
        operands[is_external] = places
        is_number = np.zeros(len(inputs) + self.length, bool)
        is_number[: len(inputs)] = (inputs < self._number_ids.stop) | (inputs > first_constant)
        registers = unrolled(Listing(ops, kinds, operands, is_number), elements.read(inputs))
        if len(failing := np.concatenate(failures)):
            graph.failures.append(sum_to(take(registers, graph.node(failing + len(inputs))), ()))
        return sliced(registers, 0, len(inputs), None)
