"""All that a training has learnt so far."""

import math
from struct import Struct
from typing import NamedTuple

import numpy as np

from talweg.learn.stepping import HEAD, LINE, STEPS
from talweg.native.kernel import Floats
from talweg.native.memory import aligned_zeros

MEMORY_VERSION = 1
"""Raise it when `State.memory` is laid out anew, so that pickled trainings restart from their x."""


class Epoch(NamedTuple):
    """What is known at the end of an epoch."""

    loss: float
    validation_loss: float
    seconds: float
    lowest: float
    """The lowest so far of the loss that is watched, which is the validation loss if any."""
    idle: float
    """For how many epochs that has not fallen by `min_delta`."""
    best: float
    """The number of the epoch that was lowest."""
    is_changed: float = False
    """Whether the callback then changed the watched loss, which `lowest` was measured anew by."""

    def exhausts(self, patience: int | None) -> bool:
        """Whether to stop early. A loss that has just changed gets one more epoch."""
        return patience is not None and self.idle >= patience + self.is_changed


class Epochs:
    """A list of epochs, packed as floats, since tiny data are trained for millions."""

    _ROW = Struct(f"{len(Epoch._fields)}d")

    def __init__(self, table: Floats | None = None) -> None:
        self._bytes = bytearray(b"" if table is None else table.astype(float).tobytes())

    def __len__(self) -> int:
        return len(self._bytes) // self._ROW.size

    def __getitem__(self, index: int) -> Epoch:
        return Epoch(*self._ROW.unpack_from(self._bytes, index * self._ROW.size))

    def append(self, epoch: Epoch) -> None:
        self._bytes += self._ROW.pack(*epoch)

    def revise_last(self, epoch: Epoch) -> None:
        self._bytes[-self._ROW.size :] = self._ROW.pack(*epoch)

    def table(self) -> Floats:
        """Return a copy with a row for each epoch."""
        return np.frombuffer(self._bytes.copy()).reshape(-1, len(Epoch._fields))


class State:
    """The parameters, the moments of an update rule, and the epochs behind them.

    `memory` is laid out as a `stepping.Course` has it. Appending to `epochs` is the one act that
    ends an epoch, so that Ctrl-C never finds half of one.
    """

    def __init__(self, x0: Floats, dtype: np.dtype, moment_count: int) -> None:
        n = len(x0)
        self.width = -(-n // LINE) * LINE
        size = HEAD + (2 + moment_count) * self.width * dtype.itemsize // 8
        self.memory = aligned_zeros((size,), np.float64)
        rows = self.memory[HEAD:].view(dtype).reshape(-1, self.width)[:, :n]
        self.x, self.previous, self.moments = rows[0], rows[1], rows[2:]
        self.x[:] = self.previous[:] = x0
        self.start = self.x.copy()
        self.first_step = 0
        """The steps of earlier trainings that this one continues."""
        self.epochs = Epochs()
        self.best = self.start
        """The parameters with the lowest validation loss."""
        self.rate = math.nan
        """Of the first step, once it is known."""

    @property
    def steps(self) -> int:
        return int(self.memory[STEPS])

    @property
    def nit(self) -> int:
        """The steps of this training alone."""
        return self.steps - self.first_step
