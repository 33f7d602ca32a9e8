"""Makes a library call on concrete values, and records it if an argument is active."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from talweg.trace.libraries import ATOMS, is_labelled, is_sparse, name_of
from talweg.trace.record import aliasing, arguments, foreign_data, storage, tracers
from talweg.trace.record.tracers import Proxy, constant, record, run, unwrap
from talweg.trace.rules import table
from talweg.trace.rules.elementwise import CAN_RAISE, CASTS, ufunc_for
from talweg.trace.tape import TAPE, Tape, refuse, refuse_error

_ON_BOOLEANS = {
    np.add: np.logical_or,
    np.bitwise_and: np.logical_and,
    np.bitwise_or: np.logical_or,
    np.bitwise_xor: np.logical_xor,
    np.invert: np.logical_not,
}


def variant(tape: Tape, function: Any, ufunc: Any, value: Any) -> Any:
    """Return the operation to record for an elementwise result, which depends on its type."""
    kind = type(value)
    if kind is float or kind is complex:
        return function if function in CAN_RAISE else ufunc
    dtype = getattr(value, "dtype", None)
    if kind is bool or dtype == np.bool_:
        return _ON_BOOLEANS.get(ufunc, ufunc)
    tape.note_precision(dtype)
    return ufunc


_FLOAT, _BOOL = np.dtype(np.float64), np.dtype(np.bool_)
_DIVIDING = frozenset([np.floor_divide, np.remainder, np.fmod, np.reciprocal, np.power])


def elementwise(function: Any, ufunc: Any, *items: Any) -> Any:
    """Return `function(*items)`, recorded as `ufunc`."""
    tape, values, live, plain = TAPE.get(), [], False, True
    if tape.predicate is not None and function in CAN_RAISE and are_numbers(items):
        return _without_raising(function, items)
    for item in items:
        kind = type(item)
        if kind in tracers.REAL_NUMBERS:
            values.append(item)
        elif kind is tracers.Array or kind is tracers.Scalar:
            values.append(item.value)
            if item.ref is None:
                plain = plain and type(item.value) is np.ndarray
            live = live or item.ref is not None or item.is_live
        elif isinstance(item, tracers.Array):  # A selection by a mask.
            return item.combine(function, ufunc, items)
        elif isinstance(item, Proxy) and function is not ufunc:
            return NotImplemented  # The user's class may have the reflected operator.
        else:
            found: list[Any] = []
            values.append(unwrap(item, found))
            live, plain = live or bool(found), False
    if not plain and function is operator.mul and any(map(is_sparse, values)):
        return call(operator.mul, *items)
    try:
        value = function(*values)
    except Exception as error:
        if not (live and tape.scope and function in CAN_RAISE and are_numbers(items)):
            refuse_error(error)
        value = math.nan  # The values in a body need not be ones that its path can have.
    if not live:
        return constant(tape, value)
    if type(value) is np.ndarray and value.dtype is _FLOAT:
        return record(tape, (ufunc, *arguments.of_elementwise(tape, ufunc, items)), value)
    foreign_data.require_aligned(value, values)
    what = variant(tape, function, ufunc, value)
    result = record(tape, (what, *arguments.of_elementwise(tape, what, items)), value)
    return within_range(result, ufunc)


def are_numbers(items: tuple[Any, ...]) -> bool:
    return all(type(item) is tracers.Scalar or type(item) in tracers.REAL_NUMBERS for item in items)


def _without_raising(function: Any, items: tuple[Any, ...]) -> Any:
    """Apply a function that can raise in a predicated branch, with a guard that it does not."""
    tape, ufunc = TAPE.get(), ufunc_for(function)
    if function is operator.pow and type(items[1]) is int and items[1] >= 0:
        return elementwise(lambda a, b: a**b, ufunc, *items)
    result = elementwise(ufunc, ufunc, *items)
    is_python = all(type(unwrap(item, [])) in (float, int) for item in items)
    if is_python or function.__module__ == "math":
        assert tape.predicate is not None
        is_finite = elementwise(np.isfinite, np.isfinite, result)
        is_safe = elementwise(np.less_equal, np.less_equal, tape.predicate(), is_finite)
        tracers.require(is_safe, "raises an error in arithmetic")
        return elementwise(float, np.positive, result)
    return result


def within_range(tracer: Any, ufunc: Any = None) -> Any:
    """Return the result of arithmetic, with a guard against integer overflow and division by 0.

    Sums and products in int64 are taken not to overflow, as counts and indices never do.
    """
    value = tracer.value
    is_frame = getattr(value, "ndim", 0) == 2 and is_labelled(value)
    for dtype in set(value.dtypes) if is_frame else [getattr(value, "dtype", _FLOAT)]:
        if dtype.kind in "iu" and (dtype != np.int64 or ufunc in _DIVIDING):
            if is_frame or not isinstance(dtype, np.dtype):
                refuse(f"computes with a table of the type {dtype}")
            tracer.ref = tracer.tape.add((CASTS[dtype.char], tracer.ref), value)
    return tracer


def choose(function: Any, test: Callable[[], Any], sides: tuple[Any, Any], *items: Any) -> Any:
    """Return `function(*items)`, which is the first of two numbers if `test()` holds.

    If only one of the `sides` is a float, the result is a float whichever is chosen. Otherwise
    what follows would be recorded for integers, and then be run on floats.
    """
    are_floats = {isinstance(unwrap(side, []), float | np.floating) for side in sides}
    if len(are_floats) == 2 and TAPE.get().keeps_types:
        return sides[0] if test() else sides[1]
    result = elementwise(function, function, *items)
    if len(are_floats) == 2 and type(result) is tracers.Scalar:
        result.value = result.value if isinstance(result.value, np.floating) else 1.0 * result.value
    return result


def call(function: Any, /, *args: Any, **keywords: Any) -> Any:
    """Return `function(*args, **keywords)`, for a library function that has no side effect."""
    return call_as(function, function, args, keywords)


TABLE_METHODS: dict[Any, Callable[..., Any]] = {}
"""For the functions that NumPy dispatches to a method of pandas. `pandas_methods` fills it in."""
_FAST_PATH = frozenset([np.sum, np.mean, np.linalg.norm])
_NONZERO_LIKE = frozenset([np.where, np.nonzero, np.flatnonzero, np.argwhere])


def call_as(function: Any, known_as: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """Call `function`, which does what the rule for `known_as` describes."""
    tape = TAPE.get()
    if tape.follows_rows and (made := tape.call_with_rows(known_as, args, keywords)) is not None:
        return made
    if keywords:
        keywords = {key: item for key, item in keywords.items() if not key.startswith("overwrite")}
        if keywords.get("output") is not None:
            refuse(f"has {name_of(known_as)} write into an array")
        if (out := keywords.pop("out", None)) is not None:
            return _into(out, call_as(function, known_as, args, keywords))
    elif len(args) == 1 and isinstance(array := args[0], tracers.Array):
        if type(array) is not tracers.Array:
            if (total := array.reduce(function, known_as)) is not None:
                return total
        elif known_as in _FAST_PATH and array.ref is not None and type(array.value) is np.ndarray:
            return record(tape, (table.find(known_as), array.ref), run(function, array.value))

    live: list[Any] = []
    values, named = [unwrap(item, live) for item in args], unwrap(keywords, live)
    if table.writes(known_as):
        storage.prepare_to_write(args[0], bool(live))
        live += [args[0]] * args[0].is_live
    if live and len(args) == 1 and known_as in _NONZERO_LIKE:
        live, values = [], [concretise(args[0] != 0)]
    if not live or known_as in table.SHAPE_ONLY:
        return _on_data(tape, run(function, *values, **named), values)
    if known_as is np.where:
        tape.sandbox.note_selection()
    if known_as in TABLE_METHODS and args and is_labelled(values[0]):
        return TABLE_METHODS[known_as](*args, **keywords)
    if (rule := table.find(known_as)) is None:
        return tape.sandbox.inline(known_as, args, keywords)

    value = run(function, *values, **named)
    if values and value is values[0] and not isinstance(value, int | np.bool_):  # Interned.
        if isinstance(args[0], tracers.Array | tracers.Scalar):
            return args[0]
    if not rule.moves and np.dtype(named.get("dtype") or float).kind not in "fc":
        if any(np.asarray(item.value).dtype.kind in "fc" for item in live):
            refuse(f"has {name_of(known_as)} compute in integers")
    if "index" in keywords or any(map(_is_foreign, values)):
        rule, args, keywords = foreign_data.adapt(rule, args, keywords, value)
    entry = (rule, *arguments.of_call(tape, rule, args, keywords))
    if rule.writes:
        tape.add(entry)
        return None
    result, dtype = record(tape, entry, value), getattr(value, "dtype", _FLOAT)
    tape.note_precision(dtype)
    if type(value) is np.ndarray:
        aliasing.reconcile(result, rule, values, named)
    is_boolean = dtype is _BOOL and not rule.moves  # A sum or a difference of Booleans is Boolean.
    if "dtype" in keywords or rule.casts or is_boolean:
        return _cast(tape, result, dtype, live)
    return result if rule.moves or isinstance(result, tuple | list) else within_range(result)


def _into(out: Any, result: Any) -> Any:
    if not isinstance(out, tracers.Array):
        refuse("writes to something that is not an array")
    if not np.can_cast(np.result_type(unwrap(result, [])), out.value.dtype, "same_kind"):
        refuse(f"writes to an array of the type {out.value.dtype}, which cannot hold the result")
    out[...] = result
    return out


def concretise(key: Any) -> Any:
    """Return the concrete value of `key`, with guards that its active parts keep their values."""
    live: list[Any] = []
    real_key = unwrap(key, live)
    for part in live:
        now = tracers.Array(part.tape, np.array(part.value))
        tracers.fix(part, call(np.all, elementwise(np.equal, np.equal, part, now)))
    return real_key


def _on_data(tape: Tape, value: Any, given: list[Any]) -> Any:
    if type(value) is np.ndarray:
        if value.flags.writeable and any(value is other for other in given[1:]):
            refuse("gives an array for the result without the keyword `out`")
        if value.base is not None and any(map(_is_foreign, given)):
            value = storage.read_only(value)  # It may be a view of the user's table.
    return constant(tape, value)


def _is_foreign(value: Any) -> bool:
    return type(value) is not np.ndarray and hasattr(value, "shape") and type(value) not in ATOMS


def _cast(tape: Tape, tracer: Any, dtype: np.dtype, sources: list[Any]) -> Any:
    """Return `tracer`, whose elements came from `sources`, after their change to `dtype`."""
    ref = tracer.ref
    if dtype.kind != "f" or any(np.iscomplexobj(source.value) for source in sources):
        tracer.ref = tape.add((CASTS[dtype.char], ref), tracer.value)
    return tracer
