"""Turns a tape into a graph. This happens once for each structure of function."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from talweg.graph.movement import Place, broadcast_to, reshape, view
from talweg.graph.node import Graph, Node, Unsupported
from talweg.trace import tape
from talweg.trace.elements import Elements
from talweg.trace.rules import table
from talweg.trace.rules.complexes import Complex, Value


class Untranslatable(Exception):
    """The entry at `ref` has no graph."""

    def __init__(self, ref: int, reason: str) -> None:
        super().__init__(ref, reason)
        self.ref, self.reason = ref, reason


class Replay:
    """The graph of a tape: its `result` as a function of `x`, and where that does not hold.

    `off_path` is zero wherever the user's function would do what it did on the tape. Data are
    flat inputs, whose first elements lie `offsets` bytes from those of the user's arrays.
    """

    def __init__(self, entries: Sequence[tuple[Any, ...]]) -> None:
        self.graph = graph = Graph()
        self.numbers = 0
        self.dtypes: list[np.dtype] = []
        self.offsets: list[int] = []
        self._elements = Elements(graph)
        self._values: list[Any] = []
        self._numbered: dict[int, np.ndarray] = {}  # The arrays that have been moved or written.
        self._read_at: dict[int, int] = {}
        self._written_at: dict[int, int] = {}  # By the id of the memory.
        self._risky = graph.constant(0.0)  # Python raises where this is not finite.
        for entry in entries:
            try:
                self._values.append(_SPECIAL.get(entry[0], Replay._call)(self, *entry))
            except Unsupported as error:
                reason = f"calls {table.name_of(entry[0])}, and {error}"
                raise Untranslatable(len(self._values), reason) from None
        self.x: Node = graph.input("x", (entries[0][1],))
        result = self._argument(len(entries) - 1)
        self.result: Node = result.real if type(result) is Complex else result
        risky = self._risky
        self.off_path: Node = sum(graph.failures, risky - risky)
        del self._elements, self._values, self._numbered, self._read_at

    def _argument(self, argument: Any) -> Any:
        """Return an argument as a node, or as what it was if it only steers."""
        if type(argument) is int:
            if argument == tape.NUMBER:
                self.numbers += 1
                return self.graph.input(("number", self.numbers - 1), (), varies=False)
            if argument in self._numbered:
                numbers = self._numbered[argument]
                if self._read_at.get(argument, -1) < self._written_at.get(_memory(numbers), 0):
                    self._values[argument] = self._elements.read(numbers)
                    self._read_at[argument] = len(self._values)
            return self._values[argument]
        kind, *parts = argument
        if kind is tape.FIXED:
            return parts[0]
        if kind is slice:
            return slice(*parts)
        if kind is np.ndarray:
            return np.frombuffer(parts[2], parts[0]).reshape(parts[1])
        return kind(map(self._argument, parts))

    def _numbers(self, argument: Any) -> Any:
        """Return an argument with the numbers of its elements in place of the elements."""
        if type(argument) is not int:
            if argument[0] in (list, tuple):
                return argument[0](map(self._numbers, argument[1:]))
            return self._argument(argument)
        if argument in self._numbered:
            return self._numbered[argument]
        value = self._argument(argument)
        if not value.shape:
            return np.array(self._elements.first_number(value))
        self._read_at[argument] = len(self._values)
        return self._numbered.setdefault(argument, self._elements.number(value))

    def _keep(self, numbers: Any) -> Any:
        """Return the value of the entry at hand, which is to be read from `numbers`."""
        if isinstance(numbers, np.ndarray):
            self._numbered[len(self._values)] = numbers
            return None
        return numbers if isinstance(numbers, tuple | list) else self._elements.read(numbers)

    def _call(self, what: Any, *arguments: Any) -> Any:
        if type(what) is not table.Rule:
            operands = [self._argument(argument) for argument in arguments]
            result = table.apply_elementwise(self.graph, what, operands)
            if what in table.CAN_RAISE:
                self._risky += result if type(result) is Node else abs(result)
            return result
        pairs: Any = ()
        if arguments and type(arguments[-1]) is tuple and arguments[-1][0] is dict:
            arguments, pairs = arguments[:-1], arguments[-1][1:]
        convert = self._numbers if what.moves else self._array if what.stacks else self._argument
        args = [convert(argument) for argument in arguments]
        keywords = {name: convert(argument) for name, argument in pairs if name != "dtype"}
        result = what.apply(self.graph, args, keywords)
        if what.writes and what.moves:
            self._written_at[_memory(args[0])] = len(self._values) + 1
        elif what.writes:
            self._overwrite(arguments[0], ..., result)
        return self._keep(result) if what.moves and not what.writes else result

    def _array(self, argument: Any) -> Any:
        """Like `_argument`, with a list that holds nodes as one node."""
        if type(argument) is tuple and argument[0] in (list, tuple) and _holds_nodes(argument):
            items = self._argument(argument)
            return self._elements.read(np.array(self._numbers_in(items)))
        return self._argument(argument)

    def _numbers_in(self, item: Any) -> Any:
        if isinstance(item, tuple | list):
            return [self._numbers_in(part) for part in item]
        value = item if type(item) is Complex else self.graph.node(item)
        return self._elements.number(value) if value.shape else self._elements.first_number(value)

    def _parameters(self, _: str, size: int) -> Node:
        return self.graph.input("x", (size,))

    def _data(self, _: str, dtype: np.dtype, shape: Any, strides: Any, live: bool) -> Node:
        steps = tuple(stride // dtype.itemsize for stride in strides)
        spans = [step * (length - 1) for step, length in zip(steps, shape) if length]
        before = -sum(span for span in spans if span < 0)
        flat = self.graph.input(("data", len(self.dtypes)), (sum(map(abs, spans)) + 1,), live)
        self.dtypes.append(dtype)
        self.offsets.append(-before * dtype.itemsize)
        return view(flat, shape, Place(before, steps))

    def _window(self, _: str, ref: int, offset: int, shape: Any, strides: Any) -> None:
        memory = self._numbers(ref)
        self._keep(np.ndarray(shape, memory.dtype, memory, 8 * offset, [8 * s for s in strides]))

    def _element(self, _: str, ref: int, index: int) -> Value:
        return self._elements.element(self._numbers(ref).item(index))

    def _assign(self, _: str, ref: int, key: Any, source: Any) -> None:
        self._overwrite(ref, self._argument(key), self._argument(source))

    def _overwrite(self, ref: int, key: Any, value: Value) -> None:
        if key is ... and ref not in self._numbered and type(value) is Node:
            shape = self._values[ref].shape  # Nothing else sees this array.
            self._values[ref] = broadcast_to(reshape(value, value.shape[-len(shape) :]), shape)
            return
        numbers = self._numbered.setdefault(ref, self._numbers(ref))
        numbers[key] = self._numbers_in(value)
        self._written_at[_memory(numbers)] = len(self._values) + 1

    def _item(self, _: str, ref: int, position: int) -> Any:
        item = self._values[ref][position]
        return self._keep(item) if isinstance(item, np.ndarray | np.generic) else item

    def _guard(self, _: str, ref: int, truth: bool) -> None:
        condition = self._argument(ref)
        if not isinstance(condition, bool):
            differs = np.equal if truth else np.not_equal
            self.graph.failures.append(reshape(differs(condition, 0.0), ()))


_SPECIAL: dict[Any, Any] = {
    tape.PARAMETERS: Replay._parameters,
    tape.DATA: Replay._data,
    tape.WINDOW: Replay._window,
    tape.ELEMENT: Replay._element,
    tape.ASSIGN: Replay._assign,
    tape.ITEM: Replay._item,
    tape.GUARD: Replay._guard,
}


def _memory(numbers: np.ndarray) -> int:
    while getattr(numbers, "base", None) is not None:
        numbers = numbers.base  # type: ignore[assignment]
    return id(numbers)


def _holds_nodes(argument: Any) -> bool:
    return type(argument) is int or (
        argument[0] in (list, tuple) and any(map(_holds_nodes, argument[1:]))
    )
