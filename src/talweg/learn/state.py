"""All that a training has learnt so far."""

import math
from typing import NamedTuple

import numpy as np

from talweg.learn.stepping import HEAD, LINE, STEPS
from talweg.native.kernel import Floats
from talweg.native.memory import aligned_zeros


class Epoch(NamedTuple):
    """What is known at the end of an epoch."""

    loss: float
    validation_loss: float
    seconds: float
    lowest: float
    """The lowest so far of the loss that is watched, which is the validation loss if any."""
    idle: float
    """For how many epochs that has not fallen by `min_delta`."""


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
        self.epochs: list[Epoch] = []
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
