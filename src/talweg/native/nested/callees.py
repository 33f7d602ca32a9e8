"""How a driver calls a subprogram."""

from collections.abc import Callable
from ctypes import sizeof

from numba import types

from talweg.native.kernel import Floats, address_of_function, helper
from talweg.native.nested.records import Callee, Pointers
from talweg.native.pointers import address_of, call, floats_at, integers_at, record_at
from talweg.native.tables import Frame, Header, Slot
from talweg.native.vectors import copy

pointers_at = record_at(Pointers)
_callee_at, _header_at = record_at(Callee), record_at(Header)
_POINTERS = sizeof(Pointers)


@helper
def open_callee(address: int, arguments: int) -> int:
    """Set up a subprogram in the scratch, and return its frame. Its entry is the word before."""
    callee, pointers = _callee_at(address), pointers_at(arguments)
    frame, work = pointers.scratch + callee.place, pointers.scratch + callee.work
    words, arrays = integers_at(frame, callee.words), Frame.DATA.value
    copy(integers_at(callee.frame, callee.words), words)
    copy(integers_at(arguments + _POINTERS, callee.arrays), words[arrays:])
    words[Frame.WORK.value] = work
    numbers = floats_at(work + 8 * Slot.NUMBERS.value, callee.numbers)
    copy(floats_at(pointers.numbers, callee.numbers), numbers)
    slots = integers_at(callee.slots, callee.constants)
    values = floats_at(callee.values, callee.constants)
    for i in range(len(slots)):
        floats_at(work + 8 * slots[i], 1)[0] = values[i]
    compiled = _header_at(words[Frame.PROGRAM.value]).whole
    integers_at(frame - 8, 1)[0] = compiled if compiled else callee.entry
    return frame


@helper
def run_callee(frame: int, x: Floats, v: Floats, out: Floats) -> float:
    """Run a subprogram, and return its status."""
    entry = integers_at(frame - 8, 1)[0]
    return floats_at(call(entry, (frame, address_of(x), address_of(v), address_of(out))), 1)[0]


def address_of_driver(driver: Callable[[int], int]) -> int:
    return address_of_function(driver, types.int64(types.int64))
