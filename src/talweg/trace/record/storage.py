"""Puts inactive arrays on the tape as data, with copy-on-write.

An array is copied only if the function later overwrites one that it allocated itself. Once it
writes an active value into such a buffer, every view of that buffer becomes active.
"""

from typing import Any, Protocol

import numpy as np

from talweg.trace.tape import DATA, FEW, WINDOW, Tape, refuse

MAX_RETAINED_BYTES = 256 << 20
"""Bytes of the function's own arrays that the tape may keep alive."""
_FEW = 16
"""Arrays of up to this many elements are stored among the tape's numbers."""
_READ_IN_PLACE = frozenset(map(np.dtype, (np.float64, np.float32, np.int64, np.int32, np.uint8)))


class TracerLike(Protocol):
    """What this module needs of an array's tracer."""

    tape: Tape
    value: Any
    ref: Any

    @property
    def is_live(self) -> bool: ...


def read_only(array: np.ndarray) -> np.ndarray:
    view = array.view(np.ndarray)
    view.setflags(write=False)
    return view


def add_data(tape: Tape, value: Any, tracer: TracerLike | None = None) -> int:
    """Put an array on the tape as data, and return its ref."""
    array = np.asarray(value)
    if array.dtype.kind == "c":
        return tape.add(
            (complex, add_data(tape, array.real, tracer), add_data(tape, array.imag, tracer))
        )
    if array.dtype.kind not in "fiub":
        refuse(f"computes with data of the type {array.dtype}")
    flags, is_few = array.flags, 0 < array.size <= _FEW
    if flags.writeable and tracer is not None:
        tape.readers.setdefault(id(owner_of(value)), []).append(
            (-1 if is_few else len(tape.data), tracer)
        )
    if is_few:
        tape.numbers += array.ravel().tolist()
        return tape.add((FEW, array.shape), array)
    if array.dtype.kind == "b":
        array = array.view(np.uint8)
    if array.dtype not in _READ_IN_PLACE or not flags.aligned:
        array = array.astype(np.float64)
    tape.retained_bytes += array.nbytes if array.flags.writeable else 0
    if tape.retained_bytes > MAX_RETAINED_BYTES and len(tape.data) > 50:
        refuse(f"makes more than {MAX_RETAINED_BYTES >> 20} MiB of new data in a loop")
    tape.data.append(array)
    return tape.add((DATA, array.dtype, array.shape, array.strides, False), array)


def prepare_to_write(target: TracerLike, live: bool) -> None:
    """Copy the data on the tape that alias `target`, and activate it if the write is `live`."""
    tape, value = target.tape, target.value
    if type(value) is not np.ndarray:
        refuse("changes a table in place")
    owner = owner_of(value)
    for watcher in tape.watchers:
        watcher(value)
    if not (value.flags.writeable and owner.flags.writeable):
        refuse("changes an array in place")
    tape.writes += 1
    if target.is_live:
        return
    if live and not (owner.flags.forc and owner.itemsize == value.itemsize):
        refuse("writes into an array with an unusual layout")
    readers = tape.readers.pop(id(owner), ())
    snapshot = owner.copy("K") if readers or live else owner
    for index, reader in readers:
        reader.as_data = None
        if index >= 0 and np.may_share_memory(old := tape.data[index], owner):
            layout = (old.shape, old.dtype, snapshot.ravel("K"), _offset(old, owner), old.strides)
            tape.data[index] = np.ndarray(*layout)
    if live:
        tape.active_buffers[id(owner)] = add_data(tape, snapshot.ravel("K")), owner
        activate_view(target)


def activate_view(tracer: TracerLike) -> bool:
    """Activate `tracer` if active values were written into its buffer, and return whether."""
    tape, value = tracer.tape, tracer.value
    if type(value) is not np.ndarray or id(owner_of(value)) not in tape.active_buffers:
        return False
    ref, owner = tape.active_buffers[id(owner_of(value))]
    if owner.dtype != value.dtype:
        refuse("views an array as another type")
    strides = tuple(stride // value.itemsize for stride in value.strides)
    offset = _offset(value, owner) // value.itemsize
    tracer.ref = tape.add((WINDOW, ref, offset, value.shape, strides), value)
    return True


def owner_of(array: Any) -> Any:
    while (base := getattr(array, "base", None)) is not None:
        array = base
    return array


def is_in_c_order(array: np.ndarray) -> bool:
    """Whether the memory that `array` views is that of an array in C order."""
    return np.asarray(owner_of(array)).flags.c_contiguous


def _offset(view: np.ndarray, owner: np.ndarray) -> int:
    return 0 if view is owner else view.ctypes.data - owner.ctypes.data
