"""Reading and writing elements of arrays.

Slices and lists of positions are part of the structure. Arrays of positions are data, so new
ones need no new code. A mask that depends on the parameters becomes a `where` if it can.
"""

import operator
from typing import Any

import numpy as np

from talweg.trace.libraries import is_labelled
from talweg.trace.record import (
    arguments,
    calls,
    foreign_data,
    storage,
    tracers,
)
from talweg.trace.rules import picking, table
from talweg.trace.rules.elementwise import CASTS
from talweg.trace.tape import ASSIGN, FIXED, refuse


def read(array: "tracers.Array", key: Any) -> Any:
    """Return `array[key]`."""
    tape = array.tape
    live: list[Any] = []
    real_key = tracers.real(key, live)
    value = tracers.run(operator.getitem, array.value, real_key)
    if not live and not array.is_live:
        return tracers.constant(tape, value)
    if _is_live_mask(key, array):
        return Selection(_whole(array), _whole(key), value)
    if type(array.value) is not np.ndarray:
        return take(array, foreign_data.positions(array.value, calls.settled(key)), value)
    if isinstance(key, tracers.Array) and np.asarray(real_key).dtype.kind in "iu":
        rows = (table.find(np.take), arguments.operand(tape, array), arguments.operand(tape, key))
        return tracers.record(tape, (*rows, (FIXED, 0)), value)
    if live and np.size(value) and (gapped := _with_gaps(key)):
        return calls.call(picking.pick, array, *gapped)
    if live:
        real_key = calls.settled(key)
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
    if _is_live_mask(key, array):
        if type(item) is Selection and item.is_by(key):
            return write(array, ..., calls.call(np.where, key, item.whole, array))
        if np.ndim(tracers.real(item, [])) == 0:
            return write(array, ..., calls.call(np.where, key, item, array))
    if (
        type(array.value) is np.ndarray
        and (gapped := _with_gaps(key))
        and _is_put(array, key, item)
    ):
        return write(array, ..., calls.call(picking.put, array, gapped[0], item, *gapped[1:]))
    real_key = key if type(key) is int else calls.settled(key)
    if isinstance(item, tuple | list):
        item = calls.call(np.array, item)
    live: list[Any] = []
    value = tracers.real(item, live)
    if live and type(item) is Selection:
        item.ref  # noqa: B018 - its elements must be known before the array changes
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


def _detached(item: Any) -> Any:
    return (
        item
        if isinstance(item, tracers.Tracer) or np.isscalar(item)
        else calls.call(np.array, item)
    )


def _as_tracers(tape: Any, key: Any) -> Any:
    if type(key) is tuple:
        return tuple(_as_tracers(tape, part) for part in key)
    return tracers.Array(tape, key) if getattr(key, "ndim", 0) else key


def _is_live_mask(key: Any, array: "tracers.Array") -> bool:
    if not isinstance(key, tracers.Array) or not key.is_live:
        return False
    mask = np.asarray(key.value)
    return mask.dtype == np.bool_ and mask.shape == np.shape(array.value)


def _with_gaps(key: Any) -> list[Any]:
    """Return a key with a live array of integers as a pattern and its indices, or else nothing."""
    parts = key if type(key) is tuple else (key,)
    if not any(isinstance(part, tracers.Array) and part.is_live for part in parts):
        return []
    pattern: list[Any] = []
    indices = []
    for part in parts:
        if part is None or part is ... or type(part) is slice:
            pattern.append(part)
        elif np.asarray(tracers.real(part, [])).dtype.kind in "iu":
            pattern.append(picking.GAP)
            indices.append(part if isinstance(part, tracers.Tracer) else calls.call(np.array, part))
        else:
            return []
    return [tuple(pattern), *indices]


def _is_put(array: "tracers.Array", key: Any, item: Any) -> bool:
    """Whether a write is of real numbers, and either of one or to places that all differ."""
    places = tracers.run(picking.flat_positions, array.value.shape, tracers.real(key, []))
    is_plain = np.size(tracers.real(item, [])) == 1 or len(np.unique(places)) == places.size
    return is_plain and places.size > 0 and array.value.dtype.kind != "c"


def take(array: "tracers.Array", positions: np.ndarray, value: Any) -> Any:
    tape = array.tape
    entry = (table.find(np.take), arguments.operand(tape, array), storage.enter(tape, positions))
    return tracers.record(tape, entry, value)


def _whole(array: "tracers.Array") -> "tracers.Array":
    """Return a plain copy of an array, which later writes cannot reach."""
    return calls.call(np.array, array)


class Selection(tracers.Array):
    """`whole[mask]` for a live mask, whose length would change with the parameters.

    Arithmetic carries on over the whole array, to end in a masked sum or assignment. Any other
    use takes the elements for real, on the condition that the mask stays as it is.
    """

    __slots__ = ("_ref", "mask", "picked", "whole")

    def __init__(self, whole: Any, mask: tracers.Array, picked: Any) -> None:
        self.tape, self.whole, self.mask, self.picked = mask.tape, whole, mask, picked
        self._ref: int | None = None
        self.as_data, self.stamp = None, -1

    @property
    def ref(self) -> int:
        if self._ref is None:
            self._ref = take(self.whole, np.flatnonzero(calls.settled(self.mask)), self.picked).ref
        return self._ref

    @property
    def value(self) -> Any:
        self.ref  # noqa: B018 - whoever sees the value can see its length
        return self.picked

    def is_by(self, mask: tracers.Array) -> bool:
        """Whether this is still `whole[mask]`, on the condition that it remains so."""
        if self._ref is not None or not np.array_equal(mask.value, self.mask.value):
            return False
        return mask is self.mask or bool(calls.call(np.all, mask == self.mask))

    def combine(self, function: Any, ufunc: Any, items: tuple[Any, ...]) -> Any:
        """Return `function(*items)`, an elementwise operation of which this is an operand."""
        selections = [item for item in items if type(item) is Selection]
        others = [item for item in items if type(item) is not Selection]
        if any(np.ndim(tracers.real(item, [])) for item in others) or not all(
            selection.is_by(self.mask) for selection in selections
        ):
            taken = [
                tracers.Array(i.tape, i.value, i.ref) if type(i) is Selection else i for i in items
            ]
            return calls.elementwise(function, ufunc, *taken)
        picked = [
            item.picked if type(item) is Selection else tracers.real(item, []) for item in items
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
