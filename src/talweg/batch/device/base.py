"""What a batch needs of a device."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from talweg.batch.outcomes import Bytes
from talweg.linking.functions import Function
from talweg.linking.link import key_of, link
from talweg.linking.targets import Target


class Buffer(ABC):
    """Memory on the device at `address`, as many bytes on the `host`, and a queue of commands.

    The commands run in order, and are finished only when `wait` returns. The queues of different
    buffers overlap.
    """

    host: Bytes
    address: int

    @abstractmethod
    def send(self, size: int) -> None:
        """Copy the first bytes to the device."""

    @abstractmethod
    def launch(self, kernel: Any, count: int) -> None:
        """Run the entry of a module for `count` problems. Its arguments begin the buffer."""

    @abstractmethod
    def receive(self, start: int, stop: int) -> None:
        """Copy a range of bytes from the device."""

    @abstractmethod
    def wait(self) -> None: ...


class Device(ABC):
    """Runs modules that are linked for its `target`. It keeps kernels and buffers between calls."""

    def __init__(self, name: str, target: Target) -> None:
        self.name, self.target = name, target
        self._kernels: dict[str, Any] = {}
        self._idle: list[Buffer] = []
        self._lock = threading.Lock()

    @abstractmethod
    def load(self, code: bytes) -> Any:
        """Return the entry of a module, as `Buffer.launch` takes it."""

    @abstractmethod
    def allocate(self, size: int) -> Buffer:
        """Return a buffer, which is freed with its last reference."""

    @abstractmethod
    def adopt(self, address: int) -> None:
        """Wait for the work on an array of the user's. Raise an error if it lies elsewhere."""

    @abstractmethod
    def read(self, address: int, out: np.ndarray) -> None:
        """Fill `out` from the device's memory."""

    def kernel(self, root: Function) -> Any:
        """Return the loaded module of a function, which is linked if it is new."""
        if (key := key_of(root, self.target)) not in self._kernels:
            self._kernels[key] = self.load(link(root, self.target))
        return self._kernels[key]

    @contextmanager
    def borrow(self, size: int) -> Iterator[Buffer]:
        """Lend a buffer of at least `size` bytes. To pin memory takes longer than to fill it."""
        with self._lock:
            buffer = self._idle.pop() if self._idle else None
        if buffer is None or len(buffer.host) < size:
            del buffer  # It is freed first.
            buffer = self.allocate(size)
        try:
            yield buffer
        finally:
            buffer.wait()  # After Ctrl-C, commands may still be using it.
            with self._lock:
                self._idle.append(buffer)
