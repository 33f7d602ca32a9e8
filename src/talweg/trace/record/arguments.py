"""Encodes the arguments of a call for the tape, as operands or as static values."""

import math
import operator
from typing import Any

import numpy as np

from talweg.graph.elementwise import is_simple_exponent
from talweg.trace.record import storage, tracers
from talweg.trace.rules import table
from talweg.trace.tape import FIXED, NUMBER, Tape, refuse


def operand(tape: Tape, item: Any) -> int:
    """Return the argument that stands for a number, an array or a nested list of them."""
    if type(item) in tracers.REAL_NUMBERS:
        tape.numbers.append(item)
        return NUMBER
    if not isinstance(item, tracers.Tracer):
        item = _as_array(tape, item)
    if item.is_live:
        return item.ref
    if item.as_data is None:
        item.as_data = storage.add_data(tape, item.value, item)
    return item.as_data


def encode_operand(tape: Tape, item: Any, numbers: list[float]) -> int:
    """Like `operand`, but put a number in `numbers`, for the tape to get just before the entry."""
    if type(item) not in tracers.REAL_NUMBERS:
        return operand(tape, item)
    numbers.append(item)
    return NUMBER


def _as_array(tape: Tape, item: Any) -> Any:
    live: list[Any] = []
    value, rule = tracers.run(np.array, tracers.unwrap(item, live)), table.find(np.array)
    if not live:
        return tracers.constant(tape, value)
    return tracers.record(tape, (rule, *of_call(tape, rule, (item,), {})), value)


def of_elementwise(tape: Tape, ufunc: Any, items: tuple[Any, ...]) -> list[Any]:
    refs: list[Any] = []
    numbers = []  # They go last, as preparing another operand may write an entry with its own.
    for item in items:
        if type(item) not in tracers.REAL_NUMBERS:
            refs.append(operand(tape, item))
        elif refs and ufunc in _POWERS and is_simple_exponent(item):
            refs.append((FIXED, float(item)))
        else:
            refs.append(NUMBER)
            numbers.append(item)
    tape.numbers += numbers
    return refs


_POWERS = frozenset([np.power, np.float_power, operator.pow, math.pow])


def of_call(tape: Tape, rule: table.Rule, args: Any, keywords: dict[str, Any]) -> list[Any]:
    numbers: list[float] = []
    encoded = [_encode(tape, item, rule.role(i), numbers) for i, item in enumerate(args)]
    if keywords:
        pairs = [(k, _encode(tape, item, rule.role(k), numbers)) for k, item in keywords.items()]
        encoded.append((dict, *pairs))
    tape.numbers += numbers
    return encoded


def _encode(tape: Tape, item: Any, role: table.Role, numbers: list[float]) -> Any:
    """Return an encoded argument. Static arguments are stored in the entry itself."""
    if isinstance(item, tracers.Tracer):
        if role is not table.Role.STATIC:
            return operand(tape, item)
        if item.is_live and type(item) is not tracers.Scalar:
            refuse("indexes or reshapes by values that depend on the parameters")
        if item.is_live:
            return FIXED, operator.index(item)
        array = np.asarray(item.value)
        return np.ndarray, array.dtype, array.shape, array.tobytes()
    if isinstance(item, tuple | list):
        if role is not table.Role.STATIC and item and all(isinstance(i, float) for i in item):
            return storage.add_data(tape, item)
        kind = tuple if isinstance(item, tuple) else list
        return kind, *[_encode(tape, part, role, numbers) for part in item]
    if type(item) is slice and role is table.Role.STATIC:
        item = tracers.unwrap(item, [])
        return slice, item.start, item.stop, item.step
    if role is table.Role.STATIC or not isinstance(item, float | int | complex | np.number):
        if role is table.Role.ELEMENTS and not isinstance(item, str | None):
            return operand(tape, item)
        return FIXED, tracers.unwrap(item, [])
    if isinstance(item, complex | np.complexfloating):
        return operand(tape, item)
    if role is table.Role.ELEMENTS or isinstance(item, float | np.floating):
        numbers.append(item)  # type: ignore[arg-type]
        return NUMBER
    return FIXED, item


def fixed(tape: Tape, key: Any) -> Any:
    """Return an index, encoded as a static argument."""
    if type(key) is slice and not any(
        isinstance(part, tracers.Tracer) for part in (key.start, key.stop, key.step)
    ):
        return slice, key.start, key.stop, key.step
    return _encode(tape, key, table.Role.STATIC, [])
