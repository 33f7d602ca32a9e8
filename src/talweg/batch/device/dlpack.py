"""Reads an array on a GPU by the DLPack protocol, into the form of the CUDA array interface."""

import ctypes
from ctypes import POINTER, Structure, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from typing import Any

_ON_CUDA = (2, 13)  # kDLCUDA and kDLCUDAManaged
_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}  # NumPy's letter for each DLDataTypeCode

_pointer_in = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Tensor(Structure):
    """A `DLTensor`, with which a `DLManagedTensor` begins."""

    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),  # in elements, or null for C order
        ("byte_offset", c_uint64),
    )


def is_on_gpu(item: Any) -> bool:
    return hasattr(type(item), "__dlpack_device__") and item.__dlpack_device__()[0] in _ON_CUDA


def interface_of(item: Any) -> tuple[dict[str, Any], object]:
    """Return the description of an array, and a capsule that keeps its memory while it lives."""
    capsule = item.__dlpack__()
    tensor = Tensor.from_address(_pointer_in(capsule, b"dltensor"))
    size, kind = tensor.bits // 8, _KINDS.get(tensor.code, "V") if tensor.lanes == 1 else "V"
    return {
        "data": ((tensor.data or 0) + tensor.byte_offset, True),
        "typestr": f"{kind}{size}",
        "shape": tuple(tensor.shape[: tensor.ndim]),
        "strides": [size * s for s in tensor.strides[: tensor.ndim]] if tensor.strides else None,
    }, capsule
