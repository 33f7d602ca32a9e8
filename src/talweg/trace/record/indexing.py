"""Records indexing and indexed assignment.

Slices and lists of indices are static. Index arrays are data, so new ones need no new code. An
active Boolean mask becomes a `where` if it can, and otherwise a guard.
"""

import operator
from typing import Any

import numpy as np

from talweg.trace.libraries import is_labelled
from talweg.trace.record import arguments, calls, foreign_data, storage, tracers
from talweg.trace.rules import picking, table
from talweg.trace.rules.elementwise import CASTS
from talweg.trace.tape import ASSIGN, FIXED, refuse


def read(array: "tracers.Array", key: Any) -> Any:
    """Return `array[key]`."""
    tape = array.tape
    if tape.scope is not None and _moves(key):
        return _read_in_body(array, key)
    live: list[Any] = []
    real_key = tracers.unwrap(key, live)
    value = tracers.run(operator.getitem, array.value, real_key)
    if not live and not array.is_live:
        return tracers.constant(tape, value)
    if _is_live_mask(key, array):
        return Selection(_copy(array), _copy(key), value)
    if type(array.value) is not np.ndarray:
        return take(array, foreign_data.positions(array.value, calls.concretise(key)), value)
    if isinstance(key, tracers.Array) and np.asarray(real_key).dtype.kind in "iu":
        rows = (table.find(np.take), arguments.operand(tape, array), arguments.operand(tape, key))
        return tracers.record(tape, (*rows, (FIXED, 0)), value)
    if live and np.size(value) and (split := _split_key(key)):
        return calls.call(picking.pick, array, *split)
    if live:
        real_key = calls.concretise(key)
    if not array.is_live:
        return tracers.constant(tape, value)
    parts = real_key if type(real_key) is tuple else (real_key,)
    for part in parts:
        if hasattr(part, "ndim") and part.ndim:
            if tape.follows_rows:  # Flat positions would hide which axis they run along.
                real_key = _as_tracers(tape, real_key)
                break
            return take(array, picking.flat_positions(array.value.shape, real_key), value)
    return tracers.record(tape, (table.GET, array.ref, arguments.fixed(tape, real_key)), value)


def write(array: Any, key: Any, item: Any, casting: Any = "unsafe") -> None:
    """Do `array[key] = item`."""
    if not isinstance(array, tracers.Array):
        refuse("writes to something that is not an array")
    tape = array.tape
    if tape.predicate is not None:
        item = calls.call(np.where, tape.predicate(), item, array[key])
    if tape.scope is not None and _moves(key):
        pattern, *indices = _split_key(_with_arrays(key))
        shape = tracers.run(picking.pick, array.value, pattern, *tracers.unwrap(indices, [])).shape
        values = calls.call(np.broadcast_to, item, np.shape(array.value[tracers.unwrap(key, [])]))
        changed = calls.call(
            picking.put, array, pattern, calls.call(np.reshape, values, shape), *indices
        )
        return write(array, ..., changed)
    if _is_live_mask(key, array):
        if type(item) is Selection and item.has_mask(key):
            return write(array, ..., calls.call(np.where, key, item.whole, array))
        if np.ndim(tracers.unwrap(item, [])) == 0:
            return write(array, ..., calls.call(np.where, key, item, array))
    split = _split_key(key) if type(array.value) is np.ndarray else []
    if split and _is_put(array, key, item):
        return write(array, ..., calls.call(picking.put, array, split[0], item, *split[1:]))
    real_key = key if type(key) is int else calls.concretise(key)
    if isinstance(item, tuple | list):
        item = calls.call(np.array, item)
    live: list[Any] = []
    value = tracers.unwrap(item, live)
    if live and type(item) is Selection:
        item.ref  # noqa: B018 - materialise it before the array changes
    source = None if live or not array.is_live else arguments.operand(tape, _detached(item))
    storage.prepare_to_write(array, bool(live))
    if casting == "unsafe":
        tracers.run(operator.setitem, array.value, real_key, value)
    else:
        tracers.run(np.copyto, array.value, value, casting)
    if array.is_live:
        dtype = array.value.dtype
        if live:
            source = item.ref
        if dtype != np.float64:
            tape.note_precision(dtype)
            source = tape.add((CASTS[dtype.char], source))
        where = (
            (FIXED, key) if type(key) is int else arguments.fixed(tape, _as_tracers(tape, real_key))
        )
        tape.add((ASSIGN, array.ref, where, source), value)
    return None


def _moves(key: Any) -> bool:
    """Whether a key holds an active integer, which in a body may differ from call to call."""
    if type(key) is slice:
        return tracers.Scalar in (type(key.start), type(key.stop))
    return any(map(_moves, key)) if type(key) is tuple else type(key) is tracers.Scalar


def _read_in_body(array: Any, key: Any) -> Any:
    is_label = False
    if type(array.value) is not np.ndarray:
        array, key, is_label = foreign_data.by_position(array, key)
    array, key = array.tape.scope.resolve(array, key if type(key) is tuple else (key,))
    if not _moves(key):
        return array[key] if key else array
    if is_label and type(key[0]) is tracers.Scalar and array.tape.predicate is None:
        # Unlike positions, labels do not count from the end.
        tracers.require(calls.elementwise(np.greater_equal, np.greater_equal, key[0], 0))
    shape = np.shape(tracers.run(operator.getitem, array.value, tracers.unwrap(key, [])))
    picked = calls.call(picking.pick, array, *_split_key(_with_arrays(key))).reshape(shape)
    picked.value = storage.read_only(picked.value)  # NumPy's would be a view.
    return picked if shape else picked[()]


def _with_arrays(key: Any) -> tuple[Any, ...]:
    """Return a key with an array of one element for each active integer."""
    parts = key if type(key) is tuple else (key,)
    if any(type(part) is slice and _moves(part) for part in parts):
        refuse("takes a slice whose length changes within a loop or a callback")
    return tuple(calls.call(np.array, [p]) if type(p) is tracers.Scalar else p for p in parts)


def _detached(item: Any) -> Any:
    is_ready = isinstance(item, tracers.Tracer) or np.isscalar(item)
    return item if is_ready else calls.call(np.array, item)


def _as_tracers(tape: Any, key: Any) -> Any:
    if type(key) is tuple:
        return tuple(_as_tracers(tape, part) for part in key)
    return tracers.Array(tape, key) if getattr(key, "ndim", 0) else key


def _is_live_mask(key: Any, array: "tracers.Array") -> bool:
    if not isinstance(key, tracers.Array) or not key.is_live:
        return False
    mask = np.asarray(key.value)
    return mask.dtype == np.bool_ and mask.shape == np.shape(array.value)


def _split_key(key: Any) -> list[Any]:
    """Split a key with an active integer array into a pattern and its indices, or return []."""
    parts = key if type(key) is tuple else (key,)
    if not any(isinstance(part, tracers.Array) and part.is_live for part in parts):
        return []
    pattern: list[Any] = []
    indices = []
    for part in parts:
        if part is None or part is ... or type(part) is slice:
            pattern.append(part)
        elif np.asarray(tracers.unwrap(part, [])).dtype.kind in "iu":
            pattern.append(picking.GAP)
            indices.append(part if isinstance(part, tracers.Tracer) else calls.call(np.array, part))
        else:
            return []
    return [tuple(pattern), *indices]


def _is_put(array: "tracers.Array", key: Any, item: Any) -> bool:
    """Whether a write is of real numbers, and either of a scalar or to distinct positions."""
    places = tracers.run(picking.flat_positions, array.value.shape, tracers.unwrap(key, []))
    is_plain = np.size(tracers.unwrap(item, [])) == 1 or len(np.unique(places)) == places.size
    return is_plain and places.size > 0 and array.value.dtype.kind != "c"


def take(array: "tracers.Array", positions: np.ndarray, value: Any) -> Any:
    tape = array.tape
    entry = (table.find(np.take), arguments.operand(tape, array), storage.add_data(tape, positions))
    return tracers.record(tape, entry, value)


def _copy(array: "tracers.Array") -> "tracers.Array":
    """Return a copy of an array, which later writes to the original do not affect."""
    return calls.call(np.array, array)


class Selection(tracers.Array):
    """A lazy `whole[mask]` for an active mask, since its length depends on the parameters.

    Elementwise operations apply to the whole array, to end in a masked sum or assignment. Any other
    use materialises the selected elements, under a guard that the mask is unchanged.
    """

    __slots__ = ("_ref", "mask", "picked", "whole")

    def __init__(self, whole: Any, mask: tracers.Array, picked: Any) -> None:
        self.tape, self.whole, self.mask, self.picked = mask.tape, whole, mask, picked
        self._ref: int | None = None
        self.as_data, self.version = None, -1

    @property
    def ref(self) -> int:
        if self._ref is None:
            self._ref = take(
                self.whole, np.flatnonzero(calls.concretise(self.mask)), self.picked
            ).ref
        return self._ref

    @property
    def value(self) -> Any:
        self.ref  # noqa: B018 - the value reveals its length, so guard the mask
        return self.picked

    def has_mask(self, mask: tracers.Array) -> bool:
        """Whether this is still the lazy `whole[mask]`. Guards that the masks are equal."""
        if self._ref is not None or not np.array_equal(mask.value, self.mask.value):
            return False
        if mask is not self.mask:
            tracers.require(calls.call(np.all, mask == self.mask))
        return True

    def combine(self, function: Any, ufunc: Any, items: tuple[Any, ...]) -> Any:
        """Return `function(*items)`, an elementwise operation of which this is an operand."""
        selections = [item for item in items if type(item) is Selection]
        others = [item for item in items if type(item) is not Selection]
        if any(np.ndim(tracers.unwrap(item, [])) for item in others) or not all(
            selection.has_mask(self.mask) for selection in selections
        ):
            taken = [
                tracers.Array(i.tape, i.value, i.ref) if type(i) is Selection else i for i in items
            ]
            return calls.elementwise(function, ufunc, *taken)
        picked = [
            item.picked if type(item) is Selection else tracers.unwrap(item, []) for item in items
        ]
        wholes = [item.whole if type(item) is Selection else item for item in items]
        with np.errstate(all="ignore"):
            whole = calls.elementwise(function, ufunc, *wholes)
        return Selection(whole, self.mask, tracers.run(function, *picked))

    def reduce(self, function: Any, known_as: Any) -> Any:
        """Return the sum or the mean, or None for any other function."""
        if self._ref is not None or known_as not in (np.sum, np.mean):
            return None
        if is_labelled(self.picked):
            return None
        total = calls.call(np.sum, calls.call(np.where, self.mask, self.whole, 0.0))
        return total if known_as is np.sum else total / calls.call(np.sum, self.mask)
