"""Calls NumPy's own sorts, which use vector instructions and need no GIL, on rows of floats."""

import ctypes
from functools import cache
from importlib import import_module

import numpy as np
from numba import types

from talweg.graph.node import Unsupported
from talweg.native.kernel import Integers, address_of_function
from talweg.native.pointers import call, floats_at, integers_at

# Places in NumPy's C interface: of `PyDataType_GetArrFuncs`, and in the table that it returns.
_GET_FUNCTIONS, _SORT, _ARGSORT = 365, 33, 36


def describe(rows: int, length: int, wants_order: bool) -> Integers:
    """Return the record that a call takes as its first argument."""
    return np.array([_numpy_function(_ARGSORT if wants_order else _SORT), rows, length])


@cache
def _numpy_function(place: int) -> int:
    capsule = import_module("numpy._core._multiarray_umath")._ARRAY_API
    unwrap = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p)
    interface = unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)
    getter = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.py_object)
    if not (address := getter(interface[_GET_FUNCTIONS])(np.dtype(float))[place]):
        raise Unsupported("this NumPy does not offer its sort to other code")
    return address


def _sort(record: int, values: int) -> int:
    words = integers_at(record, 3)
    for row in range(words[1]):
        call(words[0], (values + 8 * row * words[2], words[2], 0))
    return 0


def _order(record: int, values: int, out: int) -> int:
    words = integers_at(record, 3)
    for first in range(0, words[1] * words[2], words[2]):
        row, length = out + 8 * first, words[2]
        places, as_floats = integers_at(row, length), floats_at(row, length)
        for i in range(length):
            places[i] = i
        call(words[0], (values + 8 * first, row, length, 0))
        for i in range(length):
            as_floats[i] = first + places[i]
    return 0


def address_of_routine(name: str) -> int:
    function, arguments = (_sort, 2) if name == "sorted" else (_order, 3)
    return address_of_function(function, types.int64(*[types.int64] * arguments))
