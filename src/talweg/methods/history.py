"""The path of a solve, recorded by compiled code in bounded memory."""

import ctypes
from ctypes import Structure, addressof, c_int64
from dataclasses import dataclass

import numpy as np
from numba import types

from talweg.methods.driver import gradient_norm
from talweg.methods.run import Run
from talweg.methods.search import progress_at
from talweg.native.internals.cpython import CLOCK_RETURNS, address_of_clock
from talweg.native.kernel import Floats, Integers, address_of_function, helper
from talweg.native.pointers import address_of, call, floats_at, integers_at, record_at
from talweg.native.vectors import copy
from talweg.problem.evaluator import Evaluator
from talweg.problem.objective import Request, objective_at

MAX_ROWS = 2**17
MAX_FLOATS = 2**23
"""The most numbers that a history holds (64 MiB), unless that is fewer than `MIN_ROWS` points."""
MIN_ROWS = 4

_NIT, _VALUE, _SLOPE, _NFEV, _SECONDS, _X = range(6)  # The columns of the table.


def most_rows(n: int) -> int:
    """Return how many points of n variables a history holds before it is thinned. It is even."""
    return min(MAX_ROWS, max(MIN_ROWS, MAX_FLOATS // (_X + n) // 2 * 2))


@dataclass(frozen=True, eq=False, repr=False)
class History:
    """The points that a solve passed through, from the start to the end, one to a row.

    Attributes:
        x: The points, each flattened, with the shape (rows, variables).
        fun: The value at each.
        gradient_norm: The 2-norm of the gradient, without what bounds block; NaN if not computed.
        nit, nfev, seconds: The steps, evaluations and time that it took to get there.
        stride: 1 if every step was kept. A long or wide run keeps every `stride`-th, and the last.
    """

    x: Floats
    fun: Floats
    gradient_norm: Floats
    nit: Integers
    nfev: Integers
    seconds: Floats
    stride: int

    @property
    def thinned(self) -> bool:
        """Whether steps were left out to bound the memory."""
        return self.stride > 1

    def __len__(self) -> int:
        return len(self.fun)

    def __repr__(self) -> str:
        note = f", thinned to one step in {self.stride:,}" if self.thinned else ""
        return f"<History of {len(self):,} points{note}>"


class Logbook(Structure):
    """What `note` needs to know. The first four are addresses."""

    _fields_ = (
        ("table", c_int64),
        ("clock", c_int64),
        ("objective", c_int64),
        ("progress", c_int64),
        ("n", c_int64),
        ("capacity", c_int64),  # in rows; even
        ("rows", c_int64),
        ("stride", c_int64),
        ("due", c_int64),  # the next step to be kept
        ("earlier_steps", c_int64),  # what to add to the count of the current run
        ("other_calls", c_int64),  # what to add to the answers of compiled programs
    )


logbook_at = record_at(Logbook)


@helper
def now(clock: int, scratch: Floats) -> float:
    """Return `time.perf_counter()`."""
    returned = call(clock, (address_of(scratch),))
    return 1e-9 * (returned if CLOCK_RETURNS else integers_at(address_of(scratch), 1)[0])


def note(logbook: int, x_address: int, g_address: int) -> int:
    """Write the current iterate into the table, if its turn has come."""
    book = logbook_at(logbook)
    objective, progress = objective_at(book.objective), progress_at(book.progress)
    nit = book.earlier_steps + progress.nit
    if nit < book.due:
        return 0
    table = floats_at(book.table, (book.capacity, _X + book.n))
    if book.rows == book.capacity:
        book.rows, book.stride = book.rows // 2, book.stride * 2
        for i in range(book.rows):
            copy(table[2 * i], table[i])
    row, x, g = table[book.rows], floats_at(x_address, book.n), floats_at(g_address, book.n)
    answered = objective.answered[Request.VALUE.value] + objective.answered[Request.GRADIENT.value]
    row[_SECONDS] = now(book.clock, row)
    row[_NIT], row[_VALUE], row[_NFEV] = nit, progress.value, book.other_calls + answered
    row[_SLOPE] = gradient_norm(objective, x, g, 2.0)
    copy(x, floats_at(address_of(row) + 8 * _X, book.n))
    book.rows, book.due = book.rows + 1, nit + book.stride
    return 0


class Recorder:
    """Writes the history of one solve, over all its runs."""

    def __init__(self, evaluator: Evaluator, n: int) -> None:
        capacity = most_rows(n)
        self.evaluator = evaluator
        self.table = np.empty((capacity + 1, _X + n))  # Only the pages written take up memory.
        self.book = Logbook(
            table=self.table.ctypes.data,
            clock=address_of_clock(),
            n=n,
            capacity=capacity,
            stride=1,
        )
        self.entry = address_of_function(note, types.int64(*[types.int64] * 3))

    def attach(self, run: Run, earlier_steps: int) -> None:
        """Have the driver record `run`, as is right if it makes no calls through Python."""
        self._open(run, earlier_steps)
        run.progress.recorder, run.progress.logbook = self.entry, addressof(self.book)

    def note(self, run: Run, earlier_steps: int) -> None:
        """Record the point at which `run` is now, if its turn has come."""
        self._open(run, earlier_steps)
        _NOTE(self.entry)(addressof(self.book), run.x.ctypes.data, run.gradient.ctypes.data)

    def finish(self, run: Run, nit: int, started: float) -> History:
        """Return the history of a solve that ends where `run` is, after `nit` steps in all."""
        book = self.book
        last = self.table[book.rows - 1]
        if book.rows and last[_NIT] == nit and (nit > 0 or np.array_equal(last[_X:], run.x)):
            book.rows -= 1  # The point may have been polished since.
        book.due, book.capacity = 0, book.capacity + 1
        self.note(run, nit - run.nit)
        rows = self.table[: book.rows]
        return History(
            x=rows[:, _X:].copy(),
            fun=self.evaluator.function.sign * rows[:, _VALUE],
            gradient_norm=rows[:, _SLOPE].copy(),
            nit=rows[:, _NIT].astype(np.int64),
            nfev=rows[:, _NFEV].astype(np.int64),
            seconds=rows[:, _SECONDS] - started,
            stride=book.stride,
        )

    def _open(self, run: Run, earlier_steps: int) -> None:
        book, objective = self.book, self.evaluator.objective
        book.objective, book.progress = addressof(objective), addressof(run.progress)
        answered = objective.answered[Request.VALUE] + objective.answered[Request.GRADIENT]
        book.earlier_steps, book.other_calls = earlier_steps, self.evaluator.counts()[0] - answered


_NOTE = ctypes.CFUNCTYPE(c_int64, c_int64, c_int64, c_int64)
