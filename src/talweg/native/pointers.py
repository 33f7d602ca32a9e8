"""What kernels need that Numba lacks: memory by address, and calls by address."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

_WORD = ir.IntType(64)


def _array_at(element: Any) -> Callable[..., Any]:
    @intrinsic
    def array_at(typing: Any, address: Any, shape: Any) -> Any:
        lengths = shape if isinstance(shape, types.BaseTuple) else (shape,)
        array_type = types.Array(element, len(lengths), "C")

        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            extents = cgutils.unpack_tuple(builder, args[1]) if lengths is shape else [args[1]]
            strides = [size := _WORD(element.bitwidth // 8)]
            for extent in extents[:0:-1]:
                strides.insert(0, builder.mul(strides[0], extent))
            array = context.make_array(array_type)(context, builder)
            data = builder.inttoptr(args[0], array.data.type)
            populate_array(array, data, extents, strides, itemsize=size, meminfo=None)
            return array._getvalue()

        return array_type(types.int64, shape), build

    return array_at


floats_at = _array_at(types.float64)
"""`floats_at(address, shape)` is the float64 array that lies at `address`."""

singles_at = _array_at(types.float32)
"""`singles_at(address, shape)` is the float32 array that lies at `address`."""

integers_at = _array_at(types.int64)
"""`integers_at(address, shape)` is the int64 array that lies at `address`."""


def record_at(structure: type[ctypes.Structure]) -> Callable[[int], Any]:
    """Return a function with which kernels open the `structure` that lies at an address.

    Python and kernels then share its fields, under the same names and at next to no cost.
    """
    record = from_dtype(np.dtype(structure))

    @intrinsic
    def open_record(typing: Any, address: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.inttoptr(args[0], context.get_value_type(record))

        return record(types.int64), build

    return open_record


def zeroed_space(size: int) -> Callable[[], int]:
    """Return a function that gives the address of `size` zero bytes on its caller's stack."""

    @intrinsic
    def space(typing: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            words = ir.ArrayType(_WORD, -(-size // 8))
            return builder.ptrtoint(cgutils.alloca_once_value(builder, words(None)), _WORD)

        return types.int64(), build

    return space


@intrinsic
def address_of(typing: Any, array: Any) -> Any:
    """Return the address of the first element of `array`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ptrtoint(context.make_array(array)(context, builder, args[0]).data, _WORD)

    return types.int64(array), build


@intrinsic
def call(typing: Any, address: Any, words: Any) -> Any:
    """Call the C function at `address` with a tuple of integers, and return its integer."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        function = ir.FunctionType(_WORD, [_WORD] * len(words))
        target = builder.inttoptr(args[0], function.as_pointer())
        return builder.call(target, cgutils.unpack_tuple(builder, args[1]))

    return types.int64(types.int64, types.UniTuple(types.int64, len(words))), build


@intrinsic
def call_python(typing: Any, address: Any, code: Any, arrays: Any) -> Any:
    """Call the Python object at `address` with an integer and a memoryview of each array.

    Takes the GIL meanwhile, returns the float that comes back, and lets an exception through.
    The caller keeps the object alive.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        python = context.get_python_api(builder)
        from_memory = cgutils.get_or_insert_function(
            builder.module,
            ir.FunctionType(python.pyobj, [_WORD, _WORD, cgutils.int32_t]),
            "PyMemoryView_FromMemory",
        )
        writable = cgutils.int32_t(0x200)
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
