"""A mock of `cuda.bindings.driver`, whose launches run a module that is linked for the host.

It is stricter than the driver. A command on a stream runs only when that is waited for, fresh
memory holds NaN, and each copy must lie within one allocation of the right kind.
"""

import ctypes
import threading
from enum import IntEnum
from functools import wraps

import numpy as np

from talweg.linking.host import HostModule
from talweg.linking.targets import ENTRY

CUresult = IntEnum(
    "CUresult",
    {
        "CUDA_SUCCESS": 0,
        "CUDA_ERROR_OUT_OF_MEMORY": 2,
        "CUDA_ERROR_NO_DEVICE": 100,
        "CUDA_ERROR_ILLEGAL_ADDRESS": 700,
    },
)
OK = CUresult.CUDA_SUCCESS


def in_context(function):
    @wraps(function)
    def checked(self, *arguments):
        assert self.contexts == ["primary"]
        returned = function(self, *arguments)
        return (OK,) if returned is None else returned

    return checked


class Driver:
    CUstream_flags = IntEnum("CUstream_flags", {"CU_STREAM_NON_BLOCKING": 1})
    CUpointer_attribute = IntEnum("CUpointer_attribute", {"CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL": 9})
    CUdevice_attribute = IntEnum(
        "CUdevice_attribute",
        {
            "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR": 75,
            "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR": 76,
        },
    )

    def __init__(self):
        self.gpus, self.capability, self.capacity = 1, (9, 0), 1 << 30
        self.memory, self.pinned, self.streams, self.ordinals = {}, {}, {}, {}
        self.sent = self.read = self.loads = 0
        self.launches = []
        self.on_launch = self.on_receive = lambda *_: None
        self._local, self._lock = threading.local(), threading.Lock()

    @property
    def contexts(self):
        return vars(self._local).setdefault("stack", [])

    def cuInit(self, flags):
        return (OK if self.gpus else CUresult.CUDA_ERROR_NO_DEVICE,)

    def cuDeviceGetCount(self):
        return OK, self.gpus

    def cuDeviceGet(self, ordinal):
        return OK, ordinal

    def cuDeviceGetName(self, length, dev):
        return OK, b"Mock\0".ljust(length)

    def cuDeviceGetAttribute(self, attrib, dev):
        return OK, self.capability[attrib.name.endswith("MINOR")]

    def cuDevicePrimaryCtxRetain(self, dev):
        return OK, "primary"

    def cuCtxPushCurrent(self, ctx):
        self.contexts.append(ctx)
        return (OK,)

    def cuCtxPopCurrent(self):
        return OK, self.contexts.pop()

    @in_context
    def cuCtxSynchronize(self):
        for command in self.streams.pop("the user's", ()):
            command()

    @in_context
    def cuModuleLoadData(self, image):
        assert image.endswith(b"\0")
        self.loads += 1
        return OK, HostModule(image[:-1])

    @in_context
    def cuModuleGetFunction(self, hmod, name):
        assert name == ENTRY.encode()
        return OK, hmod

    @in_context
    def cuMemAlloc(self, bytesize):
        if bytesize + sum(map(len, list(self.memory.values()))) > self.capacity:
            return CUresult.CUDA_ERROR_OUT_OF_MEMORY, None
        return OK, _allocate(self.memory, bytesize)

    @in_context
    def cuMemAllocHost(self, bytesize):
        return OK, _allocate(self.pinned, bytesize)

    @in_context
    def cuMemFree(self, dptr):
        del self.memory[dptr]

    @in_context
    def cuMemFreeHost(self, p):
        del self.pinned[p]

    @in_context
    def cuStreamCreate(self, Flags):
        self.streams[stream := object()] = []
        return OK, stream

    @in_context
    def cuStreamDestroy(self, hStream):
        assert not self.streams.pop(hStream)

    @in_context
    def cuStreamSynchronize(self, hStream):
        while self.streams[hStream]:
            if (failure := self.streams[hStream].pop(0)()) is not None:
                self.streams[hStream].clear()
                return (failure,)
        return None

    @in_context
    def cuMemcpyHtoDAsync(self, dstDevice, srcHost, ByteCount, hStream):
        to, source = (
            _part(self.memory, dstDevice, ByteCount),
            _part(self.pinned, srcHost, ByteCount),
        )
        with self._lock:
            self.sent += ByteCount
        self.streams[hStream].append(lambda: np.copyto(to, source))

    @in_context
    def cuMemcpyDtoHAsync(self, dstHost, srcDevice, ByteCount, hStream):
        to, source = (
            _part(self.pinned, dstHost, ByteCount),
            _part(self.memory, srcDevice, ByteCount),
        )
        self.streams[hStream] += [lambda: np.copyto(to, source), lambda: self.on_receive(to)]

    @in_context
    def cuMemcpyDtoH(self, dstHost, srcDevice, ByteCount):
        self.read += ByteCount
        ctypes.memmove(dstHost, _part(self.memory, srcDevice, ByteCount).ctypes.data, ByteCount)

    @in_context
    def cuPointerGetAttribute(self, attribute, ptr):
        return OK, self.ordinals.get(ptr, 0)

    @in_context
    def cuLaunchKernel(self, f, gx, gy, gz, bx, by, bz, sharedMemBytes, hStream, parameters, extra):
        places = (ctypes.c_uint64 * 2).from_address(parameters)
        count, arguments = (ctypes.c_int64.from_address(place).value for place in places)
        assert (gx - 1) * bx < count <= gx * bx and gy == gz == by == bz == 1
        assert arguments in self.memory and sharedMemBytes == extra == 0
        self.launches.append(count)
        self.streams[hStream] += [self.on_launch, lambda: f(count, arguments)]

    def array(self, values):
        """Return an array as CuPy's, which holds `values` once the context has been waited for."""
        address = _allocate(self.memory, values.nbytes)
        filled = self.memory[address].view(values.dtype).reshape(values.shape)
        self.streams.setdefault("the user's", []).append(lambda: np.copyto(filled, values))
        return GpuArray(filled)


def _allocate(allocations, size):
    assert size > 0
    memory = np.full(size, 255, np.uint8)
    allocations[memory.ctypes.data] = memory
    return memory.ctypes.data


def _part(allocations, address, size):
    for start, memory in list(allocations.items()):
        if start <= address and address + size <= start + len(memory):
            return memory[address - start :][:size]
    raise AssertionError("A copy lies outside the allocations of its kind.")


class GpuArray:
    def __init__(self, memory):
        self.memory, self.__cuda_array_interface__ = memory, dict(memory.__array_interface__)

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")


class DLPackArray:
    """The same by DLPack alone. NumPy makes the capsule."""

    def __init__(self, array):
        self.memory = array.memory

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self):
        return self.memory.__dlpack__()
