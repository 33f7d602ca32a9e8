"""A tape that interprets each entry abstractly as it is written, with the rows' number unknown.

The function runs on a sample. It sees the number of rows only as an active value, so it cannot
slice, loop or branch by that number without the tape's knowledge.
"""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, NoReturn

import numpy as np

from talweg.graph.node import Shape
from talweg.trace import tape as entries
from talweg.trace.record import calls, storage, tracers
from talweg.trace.rows import domain, elementwise, indexing, transfer
from talweg.trace.rows.call import AbstractCall
from talweg.trace.rows.domain import (
    MIXES_ROWS,
    NUMBER_OF_ROWS,
    POSITIONS,
    AbstractValue,
    NotSeparable,
)
from talweg.trace.rows.value_numbering import ValueNumbering
from talweg.trace.rules import table
from talweg.trace.sandbox.library import LibraryFunction
from talweg.trace.tape import MAX_ENTRIES, NUMBER, TAPE, Line, Tape, Untraceable, refuse

_ONE_BY_ONE = "goes through the rows one by one"
_BRANCHES = "branches on the data, for which np.where would do"
_MADE = "made"  # An entry for an array that has as many rows as the data.
_FILLED: tuple[Any, ...] = (np.zeros, np.ones, np.zeros_like, np.ones_like)
_LOOKUPS = {np.isin: {"invert"}, np.digitize: {"right"}}
"""They find each element in a table and have no rule. With these options, elements stay apart."""
_RESHAPING = frozenset([np.reshape, np.ndarray.reshape])
_COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
_NUMBER = AbstractValue(())


def _len(item: Any) -> Any:
    if isinstance(item, tracers.Array) and np.ndim(item.value):
        return item.shape[0]
    return len(item)


def _range(*limits: Any) -> Any:
    tape: Any = TAPE.get()
    return calls.call(np.arange, *limits) if any(map(tape.is_length, limits)) else range(*limits)


class RowTape(Tape):
    """The tape of a call whose varying arrays have their rows along these `axes`."""

    follows_rows = True
    builtins: ClassVar = {
        "len": LibraryFunction(len, _len),
        "range": LibraryFunction(range, _range),
    }

    def __init__(self, axes: Sequence[int]) -> None:
        super().__init__()
        self.limit, self.on_limit = 0, self._interpret
        self.branches = False
        """Whether the function branches on its parameters, so that the proof holds only nearby."""
        self.holds_length = False
        """Whether an entry has the sample's length built in, so that it replays only for that."""
        self._axes = list(axes)
        self._abstract: list[AbstractValue | NotSeparable] = []
        self._sharing: dict[int, tuple[Any, list[int]]] = {}  # Memory, and the refs that view it.
        self._values: list[Any] = []
        self._numbering = ValueNumbering(self, self._values)
        self._declared: AbstractValue | None = None

    @property
    def is_full(self) -> bool:
        return len(self.entries) > MAX_ENTRIES

    def outcome(self) -> AbstractValue:
        """Return the abstract value of the function's result, or raise Untraceable."""
        abstract = self._abstract[-1]
        if isinstance(abstract, NotSeparable):
            raise Untraceable(str(abstract), abstract.line)
        return abstract

    def is_length(self, item: Any) -> bool:
        return type(item) is tracers.Scalar and getattr(
            self._abstract[item.ref], "is_length", False
        )

    def fix_length(self, tracer: Any) -> None:
        if self._abstract_of(tracer).axis == 0:
            refuse(_ONE_BY_ONE)

    def describe(self, tracer: Any, name: str) -> Any:
        if (a := self._abstract_of(tracer)).axis is None:
            return tracers.constant(self, getattr(tracer.value, name))
        if name not in ("shape", "size"):
            refuse(NUMBER_OF_ROWS)
        self.numbers.append(length := a.shape[a.axis])
        powers = frozenset([0.0, 1.0] if a.has_invariants else [1.0])
        abstract = AbstractValue((), powers=powers, is_length=a.layout is None)
        shape = list(a.shape)
        shape[a.axis] = n = self._declare(abstract, (np.positive, NUMBER), length)
        others = tracer.value.size // length
        return tuple(shape) if name == "shape" else n if others == 1 else n * others

    def call_with_rows(self, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if not args:
            return None
        first, *rest = args
        if function in table.SHAPE_ONLY and isinstance(first, tracers.Array):
            return self._by_shape(function, first, rest, keywords)
        if function is np.all and type(first) is tracers.Array and not rest and not keywords:
            return np.True_ if self._numbering.is_tautology(first.ref) else None
        if function in _LOOKUPS and len(rest) == 1 and _LOOKUPS[function].issuperset(keywords):
            return self._look_up(function, first, rest[0], keywords)
        if function in _RESHAPING and rest:
            lengths = rest[0] if type(rest[0]) in (list, tuple) else rest
            if (axis := self._row_axis(lengths)) is not None and len(rest) in (1, len(lengths)):
                if self._abstract_of(first).axis is not None:
                    shape = list(np.reshape(first.value, tracers.unwrap(lengths, [])).shape)
                    shape[axis] = -1
                    return calls.call(np.reshape, first, tuple(shape), **keywords)
        if function is np.broadcast_to and rest and self._row_axis(rest[0]) is not None:
            return calls.call(np.where, calls.call(np.ones, rest[0], bool), first, first)
        if function is np.full and rest and self._row_axis(first) is not None:
            spread = calls.call(np.broadcast_to, rest[0], first)
            return calls.call(np.array, spread, *rest[1:], **keywords)
        if function in (np.tile, np.repeat) and rest and self._row_axis(rest[0]) is not None:
            return self._tile_as_broadcast(function, first, rest, keywords)
        if function is np.arange and len(rest) == 1 and type(first) is int and first == 0:
            first = rest.pop()
        is_arange = function is np.arange and not rest and not keywords
        if (is_arange or function in _FILLED) and (axis := self._row_axis(first)) is not None:
            value = tracers.run(function, *tracers.unwrap(args, []), **tracers.unwrap(keywords, []))
            return self._make(AbstractValue(value.shape, axis, is_arange=is_arange), value)
        return None

    def _look_up(self, function: Any, array: Any, among: Any, keywords: Any) -> Any:
        live: list[Any] = []
        among, keywords = tracers.unwrap([among, keywords], live)
        if live or (a := self._abstract_of(array)).axis is None:
            return None
        if a.is_arange or a.powers != domain.ZERO:
            refuse(POSITIONS if a.is_arange else NUMBER_OF_ROWS)
        return self._make(a, tracers.run(function, array.value, among, **keywords))

    def _tile_as_broadcast(self, function: Any, array: Any, rest: list[Any], keywords: Any) -> Any:
        """Return copies of an array for each row, if that is no more than broadcasting."""
        is_listed = type(rest[0]) in (list, tuple)
        counts = rest[0] if is_listed else rest[:1]
        n = next(filter(self.is_length, counts))
        ones = [1 if count is n else count for count in counts]
        once = calls.call(function, array, ones if is_listed else 1, *rest[1:], **keywords)
        whole = tracers.run(function, *tracers.unwrap([array, *rest], []), **keywords)
        if self._abstract_of(array).axis is not None or is_listed > (function is np.tile):
            return None
        shape = [own if own == m else n for own, m in zip(once.value.shape, whole.shape)]
        is_broadcast = all(own in (1, m) for own, m in zip(once.value.shape, whole.shape))
        return calls.call(np.broadcast_to, once, shape) if is_broadcast else None

    def _by_shape(self, function: Any, array: Any, rest: list[Any], keywords: Any) -> Any:
        if function in (np.ndim, np.isscalar, np.iscomplexobj, np.isrealobj, np.result_type):
            return None
        if (a := self._abstract_of(array)).axis is None or function is np.iterable:
            return None
        if function is np.shape or (function is np.size and not rest and not keywords):
            return self.describe(array, function.__name__)
        if function is np.size:
            return array.shape[rest[0] if rest else keywords["axis"]]
        if function not in _FILLED or "shape" in keywords or rest[1:]:
            refuse(NUMBER_OF_ROWS)
        value = tracers.run(
            function, array.value, *tracers.unwrap(rest, []), **tracers.unwrap(keywords, [])
        )
        return self._make(AbstractValue(a.shape, a.axis, a.layout), value)

    def _row_axis(self, shape: Any) -> int | None:
        """Return where a shape has the number of rows, if all its other lengths are fixed."""
        lengths = shape if type(shape) in (list, tuple) else [shape]
        live = [i for i, n in enumerate(lengths) if isinstance(n, tracers.Tracer)]
        return live[0] if len(live) == 1 and self.is_length(lengths[live[0]]) else None

    def _make(self, abstract: AbstractValue, value: np.ndarray) -> Any:
        self.holds_length = True
        return self._declare(abstract, (_MADE,), value)

    def _declare(self, abstract: AbstractValue, entry: tuple[Any, ...], value: Any) -> Any:
        self._declared = abstract
        return tracers.record(self, entry, value)

    def _abstract_of(self, tracer: Any) -> AbstractValue:
        """Return the abstract value of something whose shape is asked for, or end the trace."""
        if not (isinstance(tracer, tracers.Tracer) and tracer.is_live):
            return _NUMBER
        abstract = self._abstract[tracer.ref]
        if isinstance(abstract, NotSeparable):
            if not np.ndim(tracer.value):
                return _NUMBER
            self._refute(abstract)
        return abstract

    def _refute(self, cause: NotSeparable) -> NoReturn:
        refuse(str(cause), cause.line)

    def _interpret(self, value: Any) -> None:
        if self.is_full:
            entries.too_long(value)
        self._values.append(value)
        self._numbering.note_entry()
        abstract, self._declared = self._declared, None
        shape = getattr(
            value[0] if isinstance(value, list | tuple) and value else value, "shape", ()
        )
        try:
            self._abstract.append(abstract or self._transfer(shape, *self.entries[-1]))
        except NotSeparable as cause:
            is_inherited = (
                any(cause is known for known in self._abstract) if cause.square else False
            )
            cause.line = cause.line or Line.running()
            self._abstract.append(
                _without_square(cause) if is_inherited else cause.with_traceback(None)
            )
        if type(value) is np.ndarray:
            self._viewers(value).append(len(self._abstract) - 1)

    def _transfer(self, shape: Shape, what: Any, *arguments: Any) -> AbstractValue:
        if type(what) is table.Rule:
            return self._call(what, arguments, shape)
        if type(what) is not str:
            return self._elementwise(what, arguments, shape)
        match what:
            case entries.DATA if arguments[-1]:
                return AbstractValue(shape, self._axes.pop(0))
            case entries.PARAMETERS:
                return AbstractValue(arguments)
            case entries.DATA | entries.FEW:
                return AbstractValue(shape)
            case entries.ELEMENT:
                return indexing.indexed(self._read(arguments[0]), arguments[1], shape)
            case entries.WINDOW:  # Memory that the function made before it knew of any rows.
                return domain.added(AbstractValue(shape), [self._read(arguments[0])])
            case entries.ITEM:
                domain.require_plain([first := self._read(arguments[0])])
                if first.axis is not None and len(shape) != first.ndim:
                    raise NotSeparable(MIXES_ROWS)
                return first._replace(shape=shape)
            case entries.GUARD:
                self._guard(arguments[0])
            case entries.ASSIGN:
                self._write(arguments[0], lambda: indexing.assigned(*map(self._read, arguments)))
            case _:
                raise NotSeparable(f"does something that is not understood: {what}")
        return _NUMBER

    def _elementwise(self, what: Any, arguments: tuple[Any, ...], shape: Shape) -> AbstractValue:
        try:
            operands = [self._read(argument) for argument in arguments]
        except NotSeparable as cause:
            exponents = [argument[-1] for argument in arguments if type(argument) is tuple]
            if cause.square and elementwise.exponent_of(what, [None, *exponents]) == 2:
                return cause.square
            raise
        lengths = [a for a in operands if getattr(a, "is_length", False)]
        if lengths:  # There is at least one row, which decides `n == 0` and `max(n, 1)`.
            other = self.numbers[-1] if NUMBER in arguments else math.nan
            if what in _COMPARISONS and (len(lengths) == 2 or other < 1):
                return _NUMBER
            if what in (max, np.maximum) and other <= 1:
                return lengths[0]
        if self._values[-1] is None:  # A cast on the way into an array.
            shape = operands[0].shape
        return elementwise.ufunc_result(what, operands, shape)

    def _call(self, rule: table.Rule, arguments: tuple[Any, ...], shape: Shape) -> AbstractValue:
        def follow() -> AbstractValue:
            args = [self._read(argument) for argument in arguments]
            keywords = args.pop() if type(args[-1]) is dict else {}
            keywords.pop("dtype", None)  # A change of kind has an entry of its own.
            call = AbstractCall(rule, args, keywords, shape)
            return (
                AbstractValue(shape)
                if all(a.is_invariant for a in call.operands)
                else transfer.apply(call)
            )

        if rule.writes:
            shape = self._values[arguments[0]].shape
            self._write(arguments[0], follow)
            return _NUMBER
        return follow()

    def _read(self, argument: Any) -> Any:
        """Return an argument of an entry, with an abstract value for each operand."""
        if type(argument) is int:
            abstract = _NUMBER if argument == NUMBER else self._abstract[argument]
            if isinstance(abstract, NotSeparable):
                raise abstract
            return abstract
        kind, *parts = argument
        if kind is entries.FIXED:
            return parts[0]
        if kind is slice:
            return slice(*parts)
        if kind is np.ndarray:
            return np.frombuffer(parts[2], parts[0]).reshape(parts[1])
        if kind is dict:
            return {name: self._read(part) for name, part in parts}
        return kind(map(self._read, parts))

    def _guard(self, ref: int) -> None:
        abstract = self._abstract[ref]
        if isinstance(abstract, NotSeparable) and str(abstract) == NUMBER_OF_ROWS:
            self._refute(abstract)
        if isinstance(abstract, NotSeparable) or not abstract.is_invariant:
            refuse(NUMBER_OF_ROWS if getattr(abstract, "is_length", False) else _BRANCHES)
        self.branches = True

    def _write(self, ref: int, change: Any) -> None:
        """Give the array at `ref` the abstract value that `change` returns, and tell its views."""
        after: AbstractValue | NotSeparable
        try:
            after = change()
        except NotSeparable as cause:
            cause.line = cause.line or Line.running()
            after = _without_square(cause)
        viewers = self._viewers(self._values[ref])
        written = self.active_buffers.get(id(storage.owner_of(self._values[ref])))
        if written is not None:
            viewers = [*viewers, written[0]]
        self._numbering.note_write(ref)
        for other in viewers:
            self._numbering.note_write(other)
            if isinstance(before := self._abstract[other], NotSeparable):
                continue
            if isinstance(after, NotSeparable):
                self._abstract[other] = after
            else:
                powers, totals = before.powers | after.powers, before.totals | after.totals
                self._abstract[other] = before._replace(powers=powers, totals=totals)
        self._abstract[ref] = after

    def _viewers(self, array: np.ndarray) -> list[int]:
        owner = storage.owner_of(array)
        return self._sharing.setdefault(id(owner), (owner, []))[1]


def _without_square(cause: NotSeparable) -> NotSeparable:
    """Return the cause for what is computed from a root, and is no longer that root."""
    further = NotSeparable(str(cause))
    further.line = cause.line
    return further
