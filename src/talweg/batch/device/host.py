"""This processor as a device, which tests all but the driver on a machine without a GPU."""

from ctypes import memmove
from typing import Any

import numpy as np

from talweg.batch.device.base import Buffer, Device
from talweg.linking.host import HostModule
from talweg.linking.targets import Host


class HostDevice(Device):
    """Runs the module of a GPU, through the same chunks and copies. Its commands finish at once."""

    def __init__(self) -> None:
        super().__init__("host", Host())

    def load(self, code: bytes) -> HostModule:
        return HostModule(code)

    def allocate(self, size: int) -> Buffer:
        return _HostBuffer(size)

    def adopt(self, address: int) -> None:
        pass

    def read(self, address: int, out: np.ndarray) -> None:
        memmove(out.ctypes.data, address, out.nbytes)


class _HostBuffer(Buffer):
    def __init__(self, size: int) -> None:
        self.host, self._memory = np.empty(size, np.uint8), np.empty(size, np.uint8)
        self.address = self._memory.ctypes.data

    def send(self, size: int) -> None:
        self._memory[:size] = self.host[:size]

    def launch(self, kernel: Any, count: int) -> None:
        kernel(count, self.address)

    def receive(self, start: int, stop: int) -> None:
        self.host[start:stop] = self._memory[start:stop]

    def wait(self) -> None:
        pass
