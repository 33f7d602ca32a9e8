"""What is known of each problem in a batch, as arrays that kernels fill in."""

from collections.abc import Iterator
from enum import IntEnum
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from talweg.native.kernel import Floats, Integers
from talweg.verdict.verdict import Verdict

if TYPE_CHECKING:
    from talweg.solve.result import Result

Bytes = NDArray[np.uint8]

VERDICTS = tuple(Verdict)
CODES = {verdict: code for code, verdict in enumerate(VERDICTS)}

BLOCK = 1 << 18
"""The most problems for which anything but their outcomes is kept in memory."""


class Pending(IntEnum):
    """The codes of problems that have no verdict yet."""

    WAITING = 100
    OFF_PATH = 101  # The function took a branch that has not been traced.
    INCONCLUSIVE = 102  # The run has ended at a point that only the tests in Python can classify.
    UNLINKED = 103  # It needs a kernel that no problem has needed before.


class Outcomes(NamedTuple):
    """One row for each problem."""

    x: Floats
    fun: Floats
    codes: Bytes  # a verdict's, or one that is `Pending`
    stops: Bytes  # why the method stopped
    nit: Integers
    nfev: Integers
    extra: Floats  # what a kind of problem adds, such as a fit's covariance

    @staticmethod
    def blank(count: int, n: int, extra: int) -> "Outcomes":
        return Outcomes(
            np.empty((count, n)),
            np.empty(count),
            np.full(count, Pending.WAITING, np.uint8),
            np.zeros(count, np.uint8),
            np.zeros(count, np.int64),
            np.zeros(count, np.int64),
            np.empty((count, extra)),
        )

    def blocks(self, times: int = 1) -> Iterator[range]:
        count, size = len(self.codes), times * BLOCK
        return (range(first, min(first + size, count)) for first in range(0, count, size))

    def find(self, block: range, *codes: int) -> Integers:
        """Return the problems in `block` that have one of these codes."""
        own = self.codes[block.start : block.stop]
        return block.start + np.flatnonzero(np.logical_or.reduce([own == code for code in codes]))

    def record(self, problem: int, result: "Result") -> None:
        """Store the result of a single solve."""
        self.x[problem], self.fun[problem] = result.run.x, result.run.value + 0.0
        self.nit[problem], self.nfev[problem] = result.nit, result.nfev
        self.codes[problem] = CODES[result.finding.verdict]

    def duplicate(self) -> "Outcomes":
        return Outcomes._make([np.array(column) for column in self])

    def copy(self, source: int, target: int) -> None:
        column: Any
        for column in self:
            column[target] = column[source]

    def mark_unsolved(self, which: Integers | int, starts: Floats, verdict: Verdict) -> None:
        """Give these problems a verdict, with their starts for x and no value."""
        self.x[which], self.codes[which] = starts, CODES[verdict]
        self.fun[which] = self.extra[which] = np.nan
        self.nit[which] = self.nfev[which] = 0
