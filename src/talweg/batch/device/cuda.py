"""An NVIDIA GPU, through the driver's interface in `cuda-bindings`. No toolkit is needed."""

import ctypes
import os
import weakref
from contextlib import ExitStack, suppress
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from talweg.batch.device.base import Buffer, Device
from talweg.errors import DeviceError
from talweg.linking.targets import ENTRY, Cuda

BLOCK_THREADS = 128
"""With the 255 registers that a thread may take, a block then still fits any multiprocessor."""

_ARCHITECTURES = (75, 60)  # The PTX for either compiles for all later GPUs.
_CAUSES = {
    "CUDA_ERROR_NO_DEVICE": "There is no NVIDIA GPU, or CUDA_VISIBLE_DEVICES hides it",
    "CUDA_ERROR_STUB_LIBRARY": "NVIDIA's driver is not installed, only a stub of it",
    "CUDA_ERROR_OUT_OF_MEMORY": (
        "There is too little free memory on the GPU, or pinned memory on the host. Free what other "
        "programs hold, or pass fewer threads"
    ),
    "CUDA_ERROR_UNSUPPORTED_PTX_VERSION": "NVIDIA's driver is too old",
    "CUDA_ERROR_LAUNCH_TIMEOUT": "The watchdog of a GPU that drives a display has ended the work",
}


@cache
def open_gpu(ordinal: int) -> "Gpu":
    try:
        driver = import_module("cuda.bindings.driver")
    except ImportError as error:
        raise DeviceError(
            "device='cuda' needs the package cuda-bindings: pip install 'talweg[cuda]'."
        ) from error
    return Gpu(driver, ordinal)


if hasattr(os, "register_at_fork"):  # A child then hears from cuInit that it cannot use CUDA.
    os.register_at_fork(after_in_child=open_gpu.cache_clear)


class Gpu(Device):
    """It works in the GPU's primary context, which CuPy, PyTorch and JAX use too."""

    def __init__(self, driver: Any, ordinal: int) -> None:
        self.driver, self._ordinal = driver, ordinal
        try:
            started = driver.cuInit(0)
        except RuntimeError as error:  # The first call loads the driver's library.
            raise DeviceError(
                f"NVIDIA's driver is not installed, or cannot be loaded: {error}"
            ) from error
        _checked("cuInit", started)
        if ordinal >= (count := self._ask("cuDeviceGetCount")):
            raise DeviceError(f"There is no cuda:{ordinal}: the driver finds {count} in all.")
        device, attributes = self._ask("cuDeviceGet", ordinal), driver.CUdevice_attribute
        name = self._ask("cuDeviceGetName", 256, device).partition(b"\0")[0].decode()
        major, minor = (
            self._ask("cuDeviceGetAttribute", attribute, device)
            for attribute in (
                attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            )
        )
        if not (usable := [own for own in _ARCHITECTURES if own <= 10 * major + minor]):
            raise DeviceError(f"The {name} has compute capability {major}.{minor}, below 6.0.")
        super().__init__(name, Cuda(f"sm_{usable[0]}"))
        self._context = self._ask("cuDevicePrimaryCtxRetain", device)

    def _ask(self, function: str, *arguments: Any) -> Any:
        return _checked(function, getattr(self.driver, function)(*arguments))

    def call(self, function: str, *arguments: Any) -> Any:
        """Call the driver in our context, and leave the thread the one that it had."""
        self._ask("cuCtxPushCurrent", self._context)
        try:
            return self._ask(function, *arguments)
        finally:
            self.driver.cuCtxPopCurrent()

    def load(self, code: bytes) -> Any:
        module = self.call("cuModuleLoadData", code + b"\0")
        return self.call("cuModuleGetFunction", module, ENTRY.encode())

    def allocate(self, size: int) -> Buffer:
        return _GpuBuffer(self, size)

    def adopt(self, address: int) -> None:
        attribute = self.driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        if (found := self.call("cuPointerGetAttribute", attribute, address)) != self._ordinal:
            raise ValueError(f"An array lies on cuda:{found}, but device is cuda:{self._ordinal}.")
        self.call("cuCtxSynchronize")  # PyTorch does not say which of its streams wrote the array.

    def read(self, address: int, out: np.ndarray) -> None:
        self.call("cuMemcpyDtoH", out.ctypes.data, address, out.nbytes)


class _GpuBuffer(Buffer):
    """Its host memory is pinned, and its queue is a stream."""

    def __init__(self, gpu: Gpu, size: int) -> None:
        self._call = call = gpu.call
        with ExitStack() as owned:
            self._pinned = int(call("cuMemAllocHost", size))
            owned.callback(call, "cuMemFreeHost", self._pinned)
            self.address = int(call("cuMemAlloc", size))
            owned.callback(call, "cuMemFree", self.address)
            self._stream = call("cuStreamCreate", gpu.driver.CUstream_flags.CU_STREAM_NON_BLOCKING)
            owned.callback(call, "cuStreamDestroy", self._stream)
            pinned = (ctypes.c_uint8 * size).from_address(self._pinned)  # Every view keeps it.
            weakref.finalize(pinned, _release, owned.pop_all()).atexit = False
        self.host = np.ctypeslib.as_array(pinned)

    def send(self, size: int) -> None:
        self._call("cuMemcpyHtoDAsync", self.address, self._pinned, size, self._stream)

    def launch(self, kernel: Any, count: int) -> None:
        words = np.array([count, self.address], np.uint64)
        pointers = np.array([words.ctypes.data, words.ctypes.data + 8], np.uint64)
        shape = -(-count // BLOCK_THREADS), 1, 1, BLOCK_THREADS, 1, 1
        self._call("cuLaunchKernel", kernel, *shape, 0, self._stream, pointers.ctypes.data, 0)

    def receive(self, start: int, stop: int) -> None:
        places = self._pinned + start, self.address + start
        self._call("cuMemcpyDtoHAsync", *places, stop - start, self._stream)

    def wait(self) -> None:
        self._call("cuStreamSynchronize", self._stream)


def _release(owned: ExitStack) -> None:
    with suppress(DeviceError):  # After a fault, which has been reported, every call fails.
        owned.close()


def _checked(function: str, returned: tuple[Any, ...]) -> Any:
    """Return the value that follows a status, if there is one, or raise the error of a failure."""
    status, *values = returned
    if status.name != "CUDA_SUCCESS":
        cause = _CAUSES.get(status.name, "The GPU or its driver has failed")
        raise DeviceError(f"{cause} ({status.name} in {function}).")
    return values[0] if values else None
