"""The state of a training: the parameters, the optimiser state and the history of epochs."""

import math
from ctypes import Structure, c_double, sizeof
from struct import Struct
from typing import NamedTuple

import numpy as np

from talweg.methods.first_order.update import CARRIED
from talweg.native.kernel import Floats
from talweg.native.memory import aligned_zeros

MEMORY_VERSION = 1
"""Raise it with each new layout of `TrainingState.memory`: older pickles then restart from x."""
LINE = 16
"""Arrays of parameters are padded to a multiple of this, so that each begins on a cache line."""
MAX_PARTS = 16
"""The slices of the parameters that threads update independently."""


class TrainingHeader(Structure):
    """The start of `TrainingState.memory`. Checkpoints and pickles store it as floats."""

    _fields_ = (
        ("steps", c_double),
        ("loss_sum", c_double),  # over the rows of the current epoch
        ("padding", c_double * 6),
        ("carry", c_double * (MAX_PARTS * CARRIED)),  # the update rule's scalars, for each part
    )


HEADER_FLOATS = sizeof(TrainingHeader) // sizeof(c_double)


class Epoch(NamedTuple):
    """What is known at the end of an epoch."""

    loss: float
    validation_loss: float
    seconds: float
    best_loss: float
    """The lowest monitored loss so far: the validation loss, or else the training loss."""
    stalled_epochs: float
    """The epochs since that last improved by `min_delta`."""
    best_epoch: float
    """The number of the epoch that reached `best_loss`."""
    is_changed: float = False
    """Whether the callback then changed the monitored loss, and `best_loss` was re-evaluated."""

    def exhausts(self, patience: int | None) -> bool:
        """Whether to stop early. A loss that has just changed gets one more epoch."""
        return patience is not None and self.stalled_epochs >= patience + self.is_changed


class Epochs:
    """A list of epochs, packed as floats, since a tiny dataset may be trained for millions."""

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


class TrainingState:
    """The parameters, the optimiser state and the completed epochs.

    All that a step changes lies in `memory`, so that one copy backs it up: a `TrainingHeader`,
    then rows of `width` for x, the x before the last step, and the moments of the update rule. An
    epoch ends by a single append to `epochs`, so that Ctrl-C never leaves one half recorded.
    """

    def __init__(self, x0: Floats, dtype: np.dtype, moment_count: int) -> None:
        n = len(x0)
        self.width = -(-n // LINE) * LINE
        size = HEADER_FLOATS + (2 + moment_count) * self.width * dtype.itemsize // 8
        self.memory = aligned_zeros((size,), np.float64)
        self.header = TrainingHeader.from_buffer(self.memory)
        rows = self.memory[HEADER_FLOATS:].view(dtype).reshape(-1, self.width)[:, :n]
        self.x, self.previous, self.moments = rows[0], rows[1], rows[2:]
        self.x[:] = self.previous[:] = x0
        self.start = self.x.copy()
        self.first_step = 0
        """The steps of earlier trainings that this one continues."""
        self.epochs = Epochs()
        self.best = self.start
        """The parameters with the lowest validation loss."""
        self.learning_rate = math.nan
        """The initial learning rate, once it is known."""

    @property
    def steps(self) -> int:
        return int(self.header.steps)

    @property
    def nit(self) -> int:
        """The steps of this training alone."""
        return self.steps - self.first_step
