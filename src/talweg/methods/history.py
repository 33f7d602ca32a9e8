"""The iterates of a solve, recorded by compiled code in bounded memory."""

import ctypes
from ctypes import Structure, addressof, c_int64
from dataclasses import dataclass

import numpy as np
from numba import types

from talweg.methods.driver import gradient_norm
from talweg.methods.run import Run
from talweg.methods.search import progress_at
from talweg.native.internals.cpython import address_of_clock
from talweg.native.kernel import Floats, Integers, address_of_function, helper
from talweg.native.pointers import address_of, call, floats_at, integers_at, record_at
from talweg.native.vectors import copy
from talweg.problem.evaluator import Evaluator
from talweg.problem.objective import Request, objective_at
from talweg.storage import reduce_to_arguments

MAX_ROWS = 2**17
MAX_FLOATS = 2**23
"""The most numbers that a history holds (64 MiB), unless that is fewer than `MIN_ROWS` points."""
MIN_ROWS = 4

_NIT, _VALUE, _GRADIENT_NORM, _NFEV, _SECONDS, _X = range(6)  # The columns of the table.
COLUMNS = {"nit": _NIT, "value": _VALUE, "gradient_norm": _GRADIENT_NORM, "nfev": _NFEV, "x": _X}
"""Where another reader of the table finds them."""


def most_rows(n: int) -> int:
    """Return how many points of n variables a history holds before it is thinned. It is even."""
    return min(MAX_ROWS, max(MIN_ROWS, MAX_FLOATS // (_X + n) // 2 * 2))


@dataclass(frozen=True, eq=False, repr=False)
class History:
    """The iterates of a solve, from the start to the end, one to a row.

    It is `Result.history`, if the option `record` is set.

    Attributes
    ----------
    x : ndarray, shape (rows, variables)
        The iterates, each flattened.
    fun : ndarray, shape (rows,)
        The value of the objective at each.
    gradient_norm : ndarray, shape (rows,)
        The 2-norm of the gradient, without the components at active bounds. NaN if the method
        computes no gradient.
    nit, nfev, seconds : ndarray, shape (rows,)
        The iterations, evaluations and time up to each iterate.
    stride : int
        1 if every iterate was kept. A long or large run keeps every `stride`-th, and the last.

    Examples
    --------
    >>> import talweg as tw
    >>> method, options = tw.GradientDescent(lr=0.25), {"record": True}
    >>> tw.minimize("x^2", [8], method=method, options=options).history.x[:4, 0]
    array([8., 4., 2., 1.])
    """

    x: Floats
    fun: Floats
    gradient_norm: Floats
    nit: Integers
    nfev: Integers
    seconds: Floats
    stride: int

    __reduce_ex__ = reduce_to_arguments

    @property
    def thinned(self) -> bool:
        """Whether steps were left out to bound the memory."""
        return self.stride > 1

    def __len__(self) -> int:
        return len(self.fun)

    def __repr__(self) -> str:
        note = f", thinned to one step in {self.stride:,}" if self.thinned else ""
        return f"<History of {len(self):,} points{note}>"


class RecorderState(Structure):
    """The state of a `Recorder` that compiled code reads. The first four are addresses."""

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
        ("other_calls", c_int64),  # evaluations beyond those that compiled programs count
    )


recorder_state_at = record_at(RecorderState)


@helper
def now(clock: int, scratch: Floats) -> float:
    """Return `time.perf_counter()`, by a clock that either writes its reading or returns it.

    Which it does depends on the version of Python, and the same code must serve them all.
    """
    written = integers_at(address_of(scratch), 1)
    written[0] = 0
    returned = call(clock, (address_of(scratch),))
    return 1e-9 * (written[0] if written[0] else returned)


def note(logbook: int, x_address: int, g_address: int) -> int:
    """Append the current iterate if it is due. A full table first drops every other row."""
    state = recorder_state_at(logbook)
    objective, progress = objective_at(state.objective), progress_at(state.progress)
    nit = state.earlier_steps + progress.nit
    if nit < state.due:
        return 0
    table = floats_at(state.table, (state.capacity, _X + state.n))
    if state.rows == state.capacity:
        state.rows, state.stride = state.rows // 2, state.stride * 2
        for i in range(state.rows):
            copy(table[2 * i], table[i])
    row, x, g = table[state.rows], floats_at(x_address, state.n), floats_at(g_address, state.n)
    answered = objective.answered[Request.VALUE.value] + objective.answered[Request.GRADIENT.value]
    row[_SECONDS] = now(state.clock, row)
    row[_NIT], row[_VALUE], row[_NFEV] = nit, progress.value, state.other_calls + answered
    row[_GRADIENT_NORM] = gradient_norm(objective, x, g, 2.0)
    copy(x, floats_at(address_of(row) + 8 * _X, state.n))
    state.rows, state.due = state.rows + 1, nit + state.stride
    return 0


class Recorder:
    """Writes the history of one solve, over all its runs."""

    def __init__(self, evaluator: Evaluator, n: int) -> None:
        capacity = most_rows(n)
        self.evaluator = evaluator
        self.table = np.empty((capacity + 1, _X + n))  # Only the pages written take up memory.
        self.state = RecorderState(
            table=self.table.ctypes.data,
            clock=address_of_clock(),
            n=n,
            capacity=capacity,
            stride=1,
        )
        self.entry = address_of_function(note, types.int64(*[types.int64] * 3))

    def attach(self, run: Run, earlier_steps: int) -> None:
        """Have the compiled driver record `run`, which must make no calls through Python."""
        self._open(run, earlier_steps)
        run.progress.recorder, run.progress.logbook = self.entry, addressof(self.state)

    def note(self, run: Run, earlier_steps: int) -> None:
        """Record the current iterate of `run`, if it is due."""
        self._open(run, earlier_steps)
        _NOTE(self.entry)(addressof(self.state), run.x.ctypes.data, run.gradient.ctypes.data)

    def finish(self, run: Run, nit: int, started: float) -> History:
        """Return the history of a solve that ends where `run` is, after `nit` steps in all."""
        state = self.state
        last = self.table[state.rows - 1]
        if state.rows and last[_NIT] == nit and (nit > 0 or np.array_equal(last[_X:], run.x)):
            state.rows -= 1  # The point may have been polished since.
        state.due, state.capacity = 0, state.capacity + 1
        self.note(run, nit - run.nit)
        rows = self.table[: state.rows]
        return History(
            x=rows[:, _X:].copy(),
            fun=self.evaluator.function.sign * rows[:, _VALUE],
            gradient_norm=rows[:, _GRADIENT_NORM].copy(),
            nit=rows[:, _NIT].astype(np.int64),
            nfev=rows[:, _NFEV].astype(np.int64),
            seconds=rows[:, _SECONDS] - started,
            stride=state.stride,
        )

    def _open(self, run: Run, earlier_steps: int) -> None:
        state, objective = self.state, self.evaluator.objective
        state.objective, state.progress = addressof(objective), addressof(run.progress)
        answered = objective.answered[Request.VALUE] + objective.answered[Request.GRADIENT]
        state.earlier_steps = earlier_steps
        state.other_calls = self.evaluator.counts()[0] - answered


_NOTE = ctypes.CFUNCTYPE(c_int64, c_int64, c_int64, c_int64)
