"""CPython's C interface: threads, locks and a clock that need no GIL, and calls back into Python.

All of it is in the stable ABI, except the clock. Kernels know an object by its `id`, which CPython
documents to be its address.
"""

import ctypes
import sys
import time
from ctypes import c_int, c_int64, c_void_p
from functools import cache
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from talweg.native.internals import relying_on

_WORD = ir.IntType(64)


def _function(name: str, *arguments: Any) -> Any:
    with relying_on("Python"):
        return ctypes.PYFUNCTYPE(c_void_p, *arguments)((name, ctypes.pythonapi))


def _address(function: Any) -> int:
    return ctypes.cast(function, c_void_p).value or 0


class Threads:
    """Threads that never touch Python, and locks for them to sleep on.

    Machine code calls `acquire(lock, 1)` and `release(lock)` by these addresses.
    """

    def __init__(self) -> None:
        self._start = _function("PyThread_start_new_thread", c_void_p, c_void_p)
        self._allocate = _function("PyThread_allocate_lock")
        self._acquire = _function("PyThread_acquire_lock", c_void_p, c_int)
        self._keep = _function("Py_IncRef", ctypes.py_object)
        self.acquire = _address(self._acquire)
        self.release = _address(_function("PyThread_release_lock"))

    def held_lock(self) -> int:
        if not (lock := self._allocate()):
            raise MemoryError
        self._acquire(lock, 1)
        return lock

    def start(self, function: int, record: ctypes.Structure) -> None:
        """Run `function` on the address of `record`, which is never freed, not even at exit."""
        self._keep(record)
        self._start(function, ctypes.addressof(record))


CLOCK_RETURNS = sys.version_info < (3, 13)
"""Whether the clock returns its nanoseconds. Otherwise it writes them where its argument points."""

_CLOCK = "_PyTime_GetPerfCounter" if CLOCK_RETURNS else "PyTime_PerfCounterRaw"
_READING = ctypes.CFUNCTYPE(c_int64)
# It takes the GIL but runs no bytecode, so no signal handler can raise in it.
_public_clock = _READING(time.perf_counter_ns)


@cache
def address_of_clock() -> int:
    """Return the address of the C function behind `perf_counter`. It is private before 3.13."""
    if not CLOCK_RETURNS:
        return _address(_function(_CLOCK))
    if hasattr(ctypes.pythonapi, _CLOCK):
        clock = _READING((_CLOCK, ctypes.pythonapi))
        if time.perf_counter_ns() <= clock() <= time.perf_counter_ns():
            return _address(clock)
    return _address(_public_clock)


@intrinsic
def call_python(typing: Any, address: Any, code: Any, arrays: Any) -> Any:
    """Call the Python object at `address` with an integer and a memoryview of each array.

    Takes the GIL meanwhile, returns the float that comes back, and lets an exception through.
    The caller keeps the object alive.
    """

    @relying_on("Numba")
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        python = context.get_python_api(builder)
        from_memory = cgutils.get_or_insert_function(
            builder.module,
            ir.FunctionType(python.pyobj, [_WORD, _WORD, cgutils.int32_t]),
            "PyMemoryView_FromMemory",
        )
        writable = cgutils.int32_t(0x200)  # PyBUF_WRITE
        gil = python.gil_ensure()
        objects = [python.long_from_longlong(args[1])]
        for kind, value in zip(arrays, cgutils.unpack_tuple(builder, args[2])):
            array = context.make_array(kind)(context, builder, value)
            start, size = builder.ptrtoint(array.data, _WORD), builder.mul(array.nitems, _WORD(8))
            objects.append(builder.call(from_memory, [start, size, writable]))
        answer = python.call_function_objargs(builder.inttoptr(args[0], python.pyobj), objects)
        for made in objects:
            python.decref(made)
        with builder.if_then(cgutils.is_null(builder, answer), likely=False):
            python.gil_release(gil)
            context.call_conv.return_exc(builder)
        number = python.float_as_double(answer)
        python.decref(answer)
        python.gil_release(gil)
        return number

    return types.float64(types.int64, types.int64, arrays), build
