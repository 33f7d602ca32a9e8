"""The user's arrays that already lie on the device, such as CuPy's, PyTorch's and JAX's."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from talweg.batch.device import dlpack
from talweg.batch.device.base import Device
from talweg.batch.rows import BatchedArray, Each, Shape, as_slice, readable
from talweg.graph.movement import strides_of
from talweg.native.kernel import Integers
from talweg.problem.broadcasting import RemoteArray

IN_PLACE = frozenset(map(np.dtype, "f8 f4 i8 i4 i2 i1 u4 u2 u1 ?".split()))
"""The types that a module can read where they lie. Others are converted on the host."""

_LONGEST_GAP = 1 << 16  # Bytes. To copy them takes about as long as another call of the driver.


@dataclass(frozen=True, eq=False)
class DeviceArray(RemoteArray):
    """An array in C order, which is only ever read. Its `owner` keeps the memory."""

    device: Device
    address: int
    shape: Shape
    dtype: np.dtype
    owner: object

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        array = np.empty(self.shape, self.dtype)
        if array.size:
            self.device.read(self.address, array)
        return np.asarray(array, dtype)

    def __deepcopy__(self, memo: dict[int, Any]) -> np.ndarray:
        return np.asarray(self)

    def reshape(self, *shape: int) -> "DeviceArray":
        return replace(self, shape=np.broadcast_to(0, self.shape).reshape(shape).shape)

    def between(self, start: int, stop: int) -> "DeviceArray":
        """Return a slice of the first axis."""
        item = self.shape[1:]
        address = self.address + int(start) * math.prod(item) * self.dtype.itemsize
        return replace(self, address=address, shape=(int(stop - start), *item))

    def rows(self, axes: int, shape: Shape, dtype: Any) -> BatchedArray:
        if self.shape[:axes] != shape or math.prod(shape) < 2:  # It is broadcast, or is one item.
            return BatchedArray(np.asarray(self), axes, shape, dtype)
        return DeviceRows(self.reshape(math.prod(shape), *self.shape[axes:]), dtype)


class DeviceRows(BatchedArray):
    """The items along the first axis of an `array`. Those that are taken are copied to the host."""

    is_shared = False

    def __init__(self, array: DeviceArray, dtype: Any) -> None:
        self.array, self.item_shape = array, array.shape[1:]
        self.dtype = np.dtype(dtype or readable(array.dtype))

    def take(self, which: Integers) -> np.ndarray:
        taken, done = np.empty((len(which), *self.item_shape), self.dtype), 0
        gaps = np.flatnonzero((np.diff(which) - 1) * self.item_bytes > _LONGEST_GAP)
        for near in np.split(which, gaps + 1) if len(which) else ():
            around = np.asarray(self.array.between(near[0], near[-1] + 1))
            taken[done : (done := done + len(near))] = around[as_slice(near - near[0])]
        return taken

    def part(self, which: Integers) -> BatchedArray:
        if isinstance(run := as_slice(which), slice):
            return DeviceRows(self.array.between(run.start, run.stop), self.dtype)
        return super().part(which)


def read_arrays(given: Any, device: Device, may_stay: bool) -> Any:
    """Return `given` with a copy on the host for each array on the device that it holds.

    If it `may_stay`, and is such an array or an `Each` of one, that becomes a `DeviceArray`.
    """
    if isinstance(given, Each):
        return replace(given, items=read_arrays(given.items, device, may_stay))
    if type(given) is dict:
        items = read_arrays(list(given.values()), device, False)
        return given if _are_same(items, given.values()) else dict(zip(given, items))
    if type(given) in (tuple, list):
        items = [read_arrays(item, device, False) for item in given]
        return given if _are_same(items, given) else type(given)(items)
    if (array := _opened(given, device)) is None:
        return given
    return array if may_stay and array.dtype in IN_PLACE and array.size else np.asarray(array)


def _are_same(these: Any, those: Any) -> bool:
    return all(a is b for a, b in zip(these, those))


def _opened(item: Any, device: Device) -> DeviceArray | None:
    interface, owner = getattr(item, "__cuda_array_interface__", None), item
    if not isinstance(interface, dict):
        if not dlpack.is_on_gpu(item):
            return None
        interface, owner = dlpack.interface_of(item)
    dtype, shape = np.dtype(interface["typestr"]), tuple(map(int, interface["shape"]))
    if dtype.kind not in "fiubc":
        raise TypeError("An array on the GPU has a type that NumPy lacks. Convert it to float32.")
    if interface.get("mask") is not None:
        raise ValueError("An array on the GPU has a mask. Put NaN in its masked entries.")
    array = DeviceArray(device, interface["data"][0], shape, dtype, owner)
    if array.size:
        strides = zip(shape, interface.get("strides") or (), strides_of(shape))
        if any(length > 1 and own != usual * dtype.itemsize for length, own, usual in strides):
            raise ValueError(
                "An array on the GPU must be contiguous, in C order. Pass tensor.contiguous(), or "
                "cupy.ascontiguousarray(array)."
            )
        device.adopt(array.address)
    return array
