"""The overloaded operators, indexing and attributes of tracers, attached when this is imported."""

import operator
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

import numpy as np

from talweg.graph.elementwise import is_simple_exponent
from talweg.trace.libraries import is_labelled
from talweg.trace.record import (
    attributes,
    calls,
    indexing,
    interpolants,
    live_columns,
    storage,
    tracers,
)
from talweg.trace.record.tracers import REAL_NUMBERS, Array, Scalar, Tracer
from talweg.trace.rules import table
from talweg.trace.rules.elementwise import CAN_RAISE
from talweg.trace.tape import ASSIGN, ELEMENT, FIXED, NUMBER, Tape, refuse, refuse_error

_STATIC_BOUNDS = frozenset([int, type(None)])
_FLOAT = np.dtype(np.float64)
_new = object.__new__


def _extends(kind: type) -> Callable[[type], None]:
    """Add the methods of the decorated class to `kind`."""

    def extend(methods: type) -> None:
        for name, method in vars(methods).items():
            if type(method) is FunctionType:
                setattr(kind, name, method)

    return extend


@_extends(Tracer)
class _TracerMethods:
    def __getattr__(self: Any, name: str) -> Any:
        return attributes.look_up(self, name)

    def _concretise(self: Any, convert: Callable[[Any], int]) -> int:
        """Return the concrete integer, with a guard that it keeps its value."""
        integer = tracers.run(convert, self.value)
        if self.is_live:
            tracers.fix(self, calls.elementwise(np.trunc, np.trunc, self) == integer)
        return integer

    def __int__(self: Any) -> int:
        return self._concretise(int)

    def __index__(self: Any) -> int:
        return self._concretise(operator.index)

    def __neg__(self: Any) -> Any:
        return calls.elementwise(operator.neg, np.negative, self)

    def __pos__(self: Any) -> Any:
        return calls.elementwise(operator.pos, np.positive, self)

    def __abs__(self: Any) -> Any:
        return calls.elementwise(abs, np.absolute, self)

    def __invert__(self: Any) -> Any:
        return calls.elementwise(operator.invert, np.invert, self)

    def __divmod__(self: Any, other: Any) -> Any:
        return operator.floordiv(self, other), operator.mod(self, other)

    def __matmul__(self: Any, other: Any) -> Any:
        return calls.call(operator.matmul, self, other)

    def __rmatmul__(self: Any, other: Any) -> Any:
        return calls.call(operator.matmul, other, self)


@_extends(Scalar)
class _ScalarMethods:
    def __getitem__(self: Any, key: Any) -> Any:
        tracers.run(operator.getitem, self.value, tracers.unwrap(key, []))
        return calls.call(np.array, self)[key]

    def __round__(self: Any, digits: int | None = None) -> Any:
        if digits is None:
            return calls.elementwise(round, np.rint, self)
        if type(self.value) is float and operator.mul(self, 10.0**digits) % 1 == 0.5:
            refuse("calls round at a tie, where Python and NumPy may round differently")
        return calls.call(np.round, self, digits)


@_extends(Array)
class _ArrayMethods:
    def __iter__(self: Any) -> Iterator[Any]:
        self.tape.fix_length(self)
        value = self.value
        if type(value) is not np.ndarray:
            return iter(calls.call(list, self) if self.ref is None else calls.call(np.array, self))
        if self.ref is None and value.ndim == 1 and not value.flags.writeable and not self.is_live:
            return iter(value)
        return map(self.__getitem__, range(len(value)))

    def __imatmul__(self: Any, other: Any) -> Any:
        indexing.write(self, ..., self @ other, "same_kind")
        return self

    def __contains__(self: Any, item: Any) -> bool:
        return calls.call(operator.contains, self, item)

    def __call__(self: Any, *args: Any, **keywords: Any) -> Any:
        return interpolants.call_curve(self, *args, **keywords)

    def __getitem__(self: Any, key: Any) -> Any:
        value, tape = self.value, self.tape
        if type(key) is not int or type(value) is not np.ndarray or value.ndim != 1:
            if type(key) is slice and self.ref is not None and type(value) is np.ndarray:
                start, stop, step = key.start, key.stop, key.step
                if (
                    type(start) in _STATIC_BOUNDS
                    and type(stop) in _STATIC_BOUNDS
                    and type(step) in _STATIC_BOUNDS
                ):
                    part, entry = value[key], (table.GET, self.ref, (slice, start, stop, step))
                    return Array(tape, part, tape.add(entry, part))
            if type(value) is live_columns.WithColumns:
                return value.column(key)
            return indexing.read(self, key)
        if self.ref is None and not (tape.active_buffers and storage.activate_view(self)):
            return value[key]
        if self.version != tape.writes:
            self.version, self.elements = tape.writes, {}
        element = self.elements.get(key)
        if element is None:
            element = self.elements[key] = _new(Scalar)
            element.tape, element.value = tape, value[key]
            element.ref = tape.add((ELEMENT, self.ref, key), element.value)
        return element

    def __setitem__(self: Any, key: Any, value: Any) -> None:
        array, tape = self.value, self.tape
        is_one_live_float = type(key) is int and type(value) is Scalar and self.ref is not None
        if is_one_live_float and isinstance(value.value, float) and _takes_floats(array, tape):
            array[key] = value.value
            tape.writes += 1
            tape.add((ASSIGN, self.ref, (FIXED, key), value.ref), value.value)
        elif not (type(key) is str and live_columns.add_column(self, key, value)):
            indexing.write(self, key, value)


def _takes_floats(array: Any, tape: Tape) -> bool:
    is_plain = type(array) is np.ndarray and tape.predicate is None and not tape.watchers
    return is_plain and array.dtype.char == "d" and array.flags.writeable


def _general(function: Any, ufunc: np.ufunc, reflected: bool) -> Callable[[Any, Any], Any]:
    if reflected:
        return lambda self, other: calls.elementwise(function, ufunc, other, self)
    return lambda self, other: calls.elementwise(function, ufunc, self, other)


def _on_scalars(function: Any, ufunc: np.ufunc, reflected: bool) -> Callable[[Any, Any], Any]:
    """Return `_general` with a fast path for two scalars, where loops spend most of a trace."""
    general = _general(function, ufunc, reflected)
    can_raise = function in CAN_RAISE
    on_floats = function if can_raise else ufunc
    is_power = ufunc is np.power and not reflected

    def method(self: Scalar, other: Any) -> Any:
        tape = self.tape
        if can_raise and tape.predicate is not None:
            return general(self, other)
        if type(other) is Scalar:
            number, ref = other.value, other.ref
        elif type(other) in REAL_NUMBERS:
            number = other
            ref = (FIXED, float(other)) if is_power and is_simple_exponent(other) else NUMBER
        else:
            return general(self, other)
        try:
            value = function(number, self.value) if reflected else function(self.value, number)
        except Exception:
            return general(self, other)
        if type(value) is np.float64:
            what = ufunc
        elif type(value) is float:
            what = on_floats
        elif tape.scope is not None and isinstance(value, int | np.integer):
            result = general(self, other)
            tape.scope.note_arithmetic(ufunc, (other, self) if reflected else (self, other), result)
            return result
        elif isinstance(value, np.integer):
            return general(self, other)
        else:
            what = calls.variant(tape, function, ufunc, value)
        if ref is NUMBER:
            tape.numbers.append(number)
        result = _new(Scalar)
        result.tape, result.value = tape, value
        result.ref = len(tape.entries)  # `tape.add`, inlined.
        tape.entries.append((what, ref, self.ref) if reflected else (what, self.ref, ref))
        if result.ref >= tape.limit:
            tape.on_limit(value)
        return result

    return method


def _on_floats(function: Any, ufunc: np.ufunc, reflected: bool) -> Callable[[Any, Any], Any]:
    """Return `_general` with a fast path for an active float array and a scalar or another such."""
    general = _general(function, ufunc, reflected)
    is_power = ufunc is np.power and not reflected

    def method(self: Array, other: Any) -> Any:
        tape, kind = self.tape, type(other)
        if type(self) is not Array or self.ref is None or type(self.value) is not np.ndarray:
            return general(self, other)
        if kind in REAL_NUMBERS:
            operand = other
            ref = (FIXED, float(other)) if is_power and is_simple_exponent(other) else NUMBER
        elif (kind is Array or kind is Scalar) and other.ref is not None:
            operand, ref = other.value, other.ref
        else:
            return general(self, other)
        try:
            value = function(operand, self.value) if reflected else function(self.value, operand)
        except Exception as error:
            refuse_error(error)
        if type(value) is not np.ndarray or value.dtype is not _FLOAT:
            return general(self, other)
        if ref is NUMBER:
            tape.numbers.append(operand)
        entry = (ufunc, ref, self.ref) if reflected else (ufunc, self.ref, ref)
        return Array(tape, value, tape.add(entry, value))

    return method


def _in_place(function: Any, ufunc: np.ufunc) -> Callable[[Array, Any], Any]:
    def method(self: Array, other: Any) -> Any:
        result = calls.elementwise(function, ufunc, self, other)
        if is_labelled(self.value) and not self.tape.sandbox.is_outside(self.value):
            if self.tape.predicate is None:
                self.value, self.ref, self.as_data = result.value, result.ref, None
                return self
        indexing.write(self, ..., result, "same_kind")
        return self

    return method


_ARITHMETIC = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "pow": np.power,
    "floordiv": np.floor_divide, "mod": np.remainder,
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor,
}  # fmt: skip
_FLOATING = ("add", "sub", "mul", "truediv", "pow")
_COMPARISONS = {
    "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal,
    "eq": np.equal, "ne": np.not_equal,
}  # fmt: skip

for _name, _ufunc in (_ARITHMETIC | _COMPARISONS).items():
    _function = getattr(operator, f"__{_name}__")
    for _class, _make in (
        (Scalar, _on_scalars),
        (Array, _on_floats if _name in _FLOATING else _general),
    ):
        setattr(_class, f"__{_name}__", _make(_function, _ufunc, False))
        if _name in _ARITHMETIC:
            setattr(_class, f"__r{_name}__", _make(_function, _ufunc, True))
    if _name in _ARITHMETIC:
        setattr(Array, f"__i{_name}__", _in_place(_function, _ufunc))
