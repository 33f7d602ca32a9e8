"""Translates the entries of a tape into nodes, in order."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from talweg.graph.elementwise import where
from talweg.graph.movement import Place, reshape, strides_of, view
from talweg.graph.nested.bodies import status_of
from talweg.graph.node import Graph, Node, Operand, Unsupported
from talweg.trace import tape
from talweg.trace.libraries import name_of
from talweg.trace.replay.unrolling import (
    LARGEST_ARRAY,
    MAX_SCALAR_OPERATIONS,
    ListingBuilder,
    Template,
)
from talweg.trace.replay.values import Values, holds_nodes
from talweg.trace.rules import table
from talweg.trace.rules.complexes import Complex
from talweg.trace.rules.elementwise import CAN_RAISE, apply_elementwise

MAX_NODES = 8000
"""In the graph before differentiation, where a listing counts as one."""
_NESTED_SCALE = 20  # Closing a body copies it several times, and scalarises it.
MAX_ELEMENTS = 20_000_000
"""In all the results of a long tape, since the derivative of a loop must keep them."""
_LONG_TAPE = 1000

# A listing opens after `_MIN_RUN` small operations in a row, if `_MIN_LISTING` entries remain.
_MIN_RUN = 30
_MIN_LISTING = 250


class Untranslatable(Exception):
    """The entry at `ref` has no graph."""

    def __init__(self, ref: int, reason: str) -> None:
        super().__init__(ref, reason)
        self.ref, self.reason = ref, reason


class Replay:
    """The graph of a tape: its `result` as a function of `x`, and its guards.

    `off_path` is zero wherever every guard holds, so that the graph equals the user's function.
    Data are flat inputs of `spans` bytes, starting `offsets` bytes from the user's first elements.
    """

    def __init__(self, entries: Sequence[tuple[Any, ...]], numbers: int) -> None:
        self.graph = graph = Graph(variables=entries[0][1])
        self.numbers = numbers
        self.dtypes: list[np.dtype] = []
        self.offsets: list[int] = []
        self.spans: list[int] = []
        self._values = values = Values(graph, numbers)
        self._templates: dict[tuple[Any, ...], Template | None] = {}
        self.placeholders: dict[Node, Node] = {}
        """Each with the value that it had in the trace."""
        self._open: list[tuple[int, int]] = []  # For each body, the guards and solvers before it.
        self._loop: ListingBuilder | None = None
        self._run, self._min_run = 0, _MIN_RUN
        self._elements_made = self._listed = 0
        # Listings are quick to build, but vector loops are quicker to run.
        self._max_size = LARGEST_ARRAY if len(entries) > _LONG_TAPE else 16
        self._last_loop = len(entries) - _MIN_LISTING
        nodes = values.nodes
        try:
            for entry in entries:
                nodes.append(_SPECIAL.get(entry[0], Replay._call)(self, *entry))
        except Untranslatable:
            raise
        except Exception as error:  # NumPy takes more forms of argument than any rule foresees.
            why = error if isinstance(error, Unsupported) else "that is not traced in this form"
            reason = f"calls {name_of(table.function_of(entries[len(nodes)]))}, and {why}"
            raise Untranslatable(len(nodes), reason) from None
        self.x: Node = graph.input("x", (graph.variables,))
        result = values.node(len(entries) - 1)
        self.result: Node = result.real if type(result) is Complex else result
        what, *operands = entries[-2] if graph.is_nested else (None,)
        self.squared: Node | None = values.node(operands[0]) if what is np.square else None
        """What a nested function squares just before it returns."""
        values.elements.close()
        self.off_path: Node = sum(graph.failures, graph.constant(0.0))
        del self._values, self._templates, self._loop

    def guarded(
        self, value: Node, out: Node | None, declines: Operand
    ) -> tuple[Node, Node, Node | None]:
        """Return the outputs of a program. Where a solver breaks down, they are NaN."""
        off_path = self.off_path + declines
        if not self.graph.breakdowns:
            return value, off_path, out
        is_broken = sum(self.graph.breakdowns, self.graph.constant(0.0)) > 0
        value, off_path = where(is_broken, math.nan, value), where(is_broken, 0.0, off_path)
        return value, off_path, out and where(is_broken, math.nan, out)

    def _call(self, what: Any, *arguments: Any) -> Any:
        values = self._values
        is_rule = type(what) is table.Rule
        if is_rule and what.moves:
            moved = _apply(self.graph, what, arguments, self._to_move)
            if what.writes:
                return values.changed(values.ids(arguments[0]))
            return values.keep(moved)
        if self._loop is not None:
            if (ids := self._add_to_loop(self._loop, what, arguments)) is not None:
                return values.keep(ids)
        if len(self.graph.nodes) > MAX_NODES * (_NESTED_SCALE if self.placeholders else 1):
            reason = f"needs more than {MAX_NODES:,} array operations in one call"
            raise Untranslatable(len(values.nodes), reason)
        convert = values.array if is_rule and what.stacks else values.node
        result = _apply(self.graph, what, arguments, convert)
        if is_rule and what.writes:
            return values.overwrite(arguments[0], ..., values.new_ids(result))
        self._elements_made += getattr(result, "size", 0)
        if self._elements_made > MAX_ELEMENTS and self._last_loop > _LONG_TAPE:
            reason = f"makes arrays of more than {MAX_ELEMENTS:,} elements in all, in a loop"
            raise Untranslatable(len(values.nodes), reason)
        if len(values.nodes) < self._last_loop and not self._open:
            self._look_for_loop(result)
        return result

    def _to_move(self, argument: Any) -> Any:
        ids = self._values.ids(argument)
        return np.array(ids) if type(argument) is int and type(ids) is int else ids

    def _look_for_loop(self, result: Any) -> None:
        if self._loop is not None and not self._loop.is_open:
            self._min_run *= 2 if self._loop.length < _MIN_LISTING else 1
            self._loop, self._run = None, 0
        self._run = self._run + 1 if getattr(result, "size", 0) <= self._max_size else 0
        if self._run >= self._min_run and self._loop is None:
            self._loop = ListingBuilder(self._values.elements, self._values.inputs)

    def _add_to_loop(self, loop: ListingBuilder, what: Any, arguments: tuple[Any, ...]) -> Any:
        """Add an entry to the open loop if it can be, and return the ids of its result."""
        values, ids_at = self._values, self._values.ids_at
        key = [what]
        for argument in arguments:
            if type(argument) is not int:
                key.append((None, argument))
            elif argument < 0 or type(ids_at.get(argument)) is int:
                key.append(())
            else:
                key.append(values.shape(argument))
        signature = tuple(key)
        template = self._templates.get(signature) or self._template(signature)
        has_room = loop.is_open and self._listed <= MAX_SCALAR_OPERATIONS
        if template is None or not has_room or values.elements.has_complex:
            return None
        inputs = []
        for argument in arguments:
            if type(argument) is int:
                inputs.append(ids_at[argument] if argument in ids_at else values.ids(argument))
        self._listed += template.length
        return loop.add(template, inputs)

    def _template(self, signature: tuple[Any, ...]) -> Template | None:
        """Return the template for a function with operands of these shapes, if it has one."""
        what, *kinds = signature
        if signature in self._templates or None in kinds or getattr(what, "writes", False):
            return None
        inputs: list[Node] = []
        graph, arguments = Graph(is_for_a_loop=True), []
        for kind in kinds:
            if kind[:1] != (None,):
                inputs.append(graph.input(len(inputs), kind))
            elif holds_nodes(kind[1]):
                return None
            arguments.append(kind[1] if kind[:1] == (None,) else inputs[-1])
        self._templates[signature] = None
        try:
            result = _apply(
                graph, what, arguments, lambda a: a if type(a) is Node else self._values.node(a)
            )
            results = result if type(result) is tuple else (result,)
            if all(
                type(node) is Node and 0 < node.size <= self._max_size
                for node in (*results, *inputs)
            ):
                self._templates[signature] = Template(inputs, results)
        except Unsupported:
            pass
        return self._templates[signature]

    def _parameters(self, _: str, size: int) -> Node:
        return self.graph.input("x", (size,))

    def _data(self, _: str, dtype: np.dtype, shape: Any, strides: Any, live: bool) -> Node:
        steps = tuple(stride // dtype.itemsize for stride in strides)
        spans = [step * (length - 1) for step, length in zip(steps, shape) if length]
        before = -sum(span for span in spans if span < 0)
        flat = self.graph.input(("data", len(self.dtypes)), (sum(map(abs, spans)) + 1,), live)
        self.dtypes.append(dtype)
        self.spans.append(flat.size * dtype.itemsize)
        self.offsets.append(-before * dtype.itemsize)
        return view(flat, shape, Place(before, steps))

    def _few(self, _: str, shape: tuple[int, ...]) -> Any:
        values = self._values
        if self._loop is None:
            return values.take(shape)
        return values.keep(np.reshape([values.ids(tape.NUMBER) for _ in np.ndindex(shape)], shape))

    def _window(self, _: str, ref: int, offset: int, shape: Any, strides: Any) -> None:
        memory = self._values.ids(ref)
        window = np.ndarray(shape, memory.dtype, memory, 8 * offset, [8 * s for s in strides])
        self._values.keep(window)

    def _element(self, _: str, ref: int, index: int) -> None:
        values = self._values
        values.ids_at[len(values.nodes)] = values.ids(ref).item(index)

    def _assign(self, _: str, ref: int, key: Any, source: int) -> None:
        self._values.assign(ref, self._values.node(key), source)

    def _item(self, _: str, ref: int, position: int) -> Any:
        item = self._values.nodes[ref][position]
        holds_ids = isinstance(item, np.ndarray | np.generic) or type(item) is int
        return self._values.keep(item) if holds_ids else item

    def _open_body(self, _: str, equal_numbers: tuple[tuple[int, int], ...]) -> None:
        graph = self.graph
        self._values.elements.close()
        self._values.equal_numbers.update(equal_numbers)
        self._open.append((len(graph.failures), len(graph.breakdowns)))
        self._loop, graph.is_for_a_loop = None, True

    def _close_body(self, _: str) -> Node:
        graph, (failures, breakdowns) = self.graph, self._open.pop()
        status = status_of(
            graph.failures[failures:], graph.breakdowns[breakdowns:], graph.constant(0.0)
        )
        del graph.failures[failures:], graph.breakdowns[breakdowns:]
        graph.is_for_a_loop = bool(self._open)
        return status

    def _placeholder(self, _: str, source: int, is_row: bool) -> Node:
        value = self._values.node(source)
        if is_row:
            value = view(value, value.shape[1:], Place(0, strides_of(value.shape[1:])))
        self.placeholders[placeholder := self.graph.placeholder(value.shape)] = value
        return placeholder

    def _guard(self, _: str, ref: int, truth: bool) -> None:
        if ref in self._values.ids_at or not isinstance(self._values.nodes[ref], bool):
            self._call(_GUARDS[truth], ref)


def _apply(graph: Graph, what: Any, arguments: Sequence[Any], convert: Callable[[Any], Any]) -> Any:
    if type(what) is not table.Rule:
        result = apply_elementwise(graph, what, [convert(argument) for argument in arguments])
        if what in CAN_RAISE:
            size = result if type(result) is Node else abs(result)
            graph.failures.append(size - size)  # Python raises where this is not finite.
        return result
    pairs: Any = ()
    if arguments and type(arguments[-1]) is tuple and arguments[-1][0] is dict:
        arguments, pairs = arguments[:-1], arguments[-1][1:]
    args = [convert(argument) for argument in arguments]
    return what.apply(graph, args, {name: convert(item) for name, item in pairs if name != "dtype"})


def _guard_rule(differs: np.ufunc) -> table.Rule:
    def require(condition: Any) -> Node:
        failure = reshape(differs(condition, 0.0), ())
        failure.graph.failures.append(failure)
        return failure

    return table.Rule("a branch", require, takes_complex=True)


_GUARDS = {True: _guard_rule(np.equal), False: _guard_rule(np.not_equal)}
_SPECIAL: dict[Any, Any] = {
    tape.PARAMETERS: Replay._parameters,
    tape.DATA: Replay._data,
    tape.FEW: Replay._few,
    tape.WINDOW: Replay._window,
    tape.ELEMENT: Replay._element,
    tape.ASSIGN: Replay._assign,
    tape.ITEM: Replay._item,
    tape.GUARD: Replay._guard,
    tape.OPEN: Replay._open_body,
    tape.CLOSE: Replay._close_body,
    tape.PLACEHOLDER: Replay._placeholder,
}
