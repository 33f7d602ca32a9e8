"""What kernels need that Numba lacks: memory by address, and calls by address."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.extending import intrinsic

from talweg.native.internals import relying_on

_WORD = ir.IntType(64)


@relying_on("Numba")
def build_array(context: Any, builder: Any, array_type: Any, address: Any, extents: Any) -> Any:
    """Emit the array in C order that lies at an address, for an intrinsic to return."""
    strides = [size := _WORD(array_type.dtype.bitwidth // 8)]
    for extent in extents[:0:-1]:
        strides.insert(0, builder.mul(strides[0], extent))
    array = context.make_array(array_type)(context, builder)
    data = builder.inttoptr(address, array.data.type)
    context.populate_array(
        array, data=data, shape=extents, strides=strides, itemsize=size, meminfo=None
    )
    return array._getvalue()


def _array_at(element: Any) -> Callable[..., Any]:
    @intrinsic
    def array_at(typing: Any, address: Any, shape: Any) -> Any:
        lengths = shape if isinstance(shape, types.BaseTuple) else (shape,)
        array_type = types.Array(element, len(lengths), "C")

        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            extents = cgutils.unpack_tuple(builder, args[1]) if lengths is shape else [args[1]]
            return build_array(context, builder, array_type, args[0], extents)

        return array_type(types.int64, shape), build

    return array_at


floats_at = _array_at(types.float64)
"""`floats_at(address, shape)` is the float64 array that lies at `address`."""

singles_at = _array_at(types.float32)
"""`singles_at(address, shape)` is the float32 array that lies at `address`."""

complexes_at = _array_at(types.complex128)
"""`complexes_at(address, shape)` is the complex128 array that lies at `address`."""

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
