"""The loss of a minibatch, traced once per batch size and checked against the user's function.

Kernels process a *chunk* of consecutive minibatches between two returns to Python.
"""

import math
from collections.abc import Callable
from ctypes import addressof
from dataclasses import replace
from enum import IntEnum
from typing import Any

import numpy as np

from talweg.errors import TraceError
from talweg.learn.data.dataset import Dataset, Rows
from talweg.learn.data.loader import Loader, add_batches, address_of_copy_part
from talweg.learn.digest import digest_of_constants
from talweg.native import pool
from talweg.native.kernel import Floats
from talweg.native.memory import aligned_zeros
from talweg.problem.blackbox.calls import BlackBox
from talweg.problem.evaluator import Derivatives
from talweg.problem.function import Function
from talweg.problem.objective import Objective, Request
from talweg.problem.traced.path import Path, explain_undefined, record
from talweg.problem.traced.paths import DISAGREES, Paths, checked_at, checked_near, demanded_error
from talweg.trace.fingerprint import fingerprint
from talweg.trace.tape import Untraceable

MAX_DIFFERENCED = 200
"""The most parameters for which an untraceable loss falls back to finite differences."""

VALUE, GRADIENT = int(Request.VALUE), int(Request.GRADIENT)

_MAX_PATHS = 8
_SHARED_BYTES = 1 << 17  # From this size on, threads share the copying of a batch.
_CHUNK_COST = 3e7
"""The work in a chunk, after which Python checks maxtime and Ctrl-C, in nominal nanoseconds.

It is counted and not timed: a chunk that fails is repeated, so the results of a stateful loss
would otherwise depend on the clock.
"""
_CALL_COST = _CHUNK_COST / 16  # That of the user's function is unknown, so allow few calls.
_MAX_CHUNK = 1 << 14  # Enough to amortise Python's overhead over the cheapest steps.
_FINGERPRINT_BYTES = 1 << 20  # Bytes. Copying more costs as much as a trace.


class Change(IntEnum):
    """What is known of a change in the loss."""

    NONE = 0
    POSSIBLE = 1  # Only its values can tell.
    CERTAIN = 2


class Loss:
    """A function of the parameters `x` and a batch, whose gradient goes to `g`.

    `trace` is as for an `Evaluator`.
    """

    def __init__(self, function: Function, x: Floats, trace: bool | None) -> None:
        self.function, self.trace = function, trace
        self.x, self.g = x, aligned_zeros(x.shape, x.dtype)
        self.refusal = ""
        """Why some gradients were finite differences, if tracing was tried."""
        self.passes = 1
        """The passes over the data still expected, which decide when compiling pays."""
        self.new_paths = 0
        """How often a minibatch took a control-flow path that had not been traced."""
        self.on_chunk: Callable[[], None] = lambda: None
        self._batches: dict[tuple[int, Any], Batch] = {}
        self.is_watched = False
        """Whether changes to what the function reads are tracked, for `refresh`."""
        self._fingerprint: list[Any] | None = None

    @property
    def is_traced(self) -> bool:
        return bool(self.trace or (self.trace is None and self.function.jac is None))

    @property
    def derivatives(self) -> Derivatives:
        if self.is_traced and not self.refusal:
            return Derivatives.EXACT
        return Derivatives.GIVEN if self.function.gives_gradient else Derivatives.DIFFERENCES

    def batch(self, data: Dataset, size: int) -> "Batch":
        if (batch := self._batches.get((size, data.row_types))) is None:
            batch = self._batches[size, data.row_types] = Batch(self, data, size)
        return batch

    def mean(
        self, data: Dataset, size: int, gradient: Floats | None = None, rows: int = 0
    ) -> float:
        """Return the mean loss of the first `rows`, or of all, and fill in its `gradient`."""
        sums = np.zeros(1 if gradient is None else 1 + len(gradient))
        done, rows = 0, rows or data.size
        while done < rows:
            batch = self.batch(data, min(size, rows - done))
            count = batch.begin_chunk(VALUE if gradient is None else GRADIENT, data, rows - done)
            sources, order, first, _kept = data.window(data.rows, done, count * batch.size)
            add_batches(batch.address, sources, order, first, count, self.x, self.g, sums)
            batch.end_chunk(count)
            done += count * batch.size
        if gradient is not None:
            np.divide(sums[1:], rows, out=gradient)
        return float(sums[0]) / rows

    @property
    def has_one_path(self) -> bool:
        """Whether no trace has a guard, so that comparing traces detects every change."""
        return all(batch.has_one_path for batch in self._batches.values())

    def watch(self) -> None:
        """Fingerprint what the function reads. The first call must precede any trace."""
        self.is_watched = True
        self._fingerprint = fingerprint((self.function.fun, self.function.jac), _FINGERPRINT_BYTES)

    def refresh(self) -> Change:
        """Retrace if the function has changed, as it does when a callback sets what it reads."""
        before = self._fingerprint
        # What stops a trace, such as reading a file, may be hidden from a fingerprint as well.
        if before is not None and self.derivatives is not Derivatives.DIFFERENCES:
            self.watch()
            if self._fingerprint == before:
                return Change.NONE
        return max(batch.refresh() for batch in self._batches.values())

    def agrees(self) -> bool:
        """Whether the traces still give the function's own values."""
        return all(batch.agrees() for batch in self._batches.values())

    def close(self) -> None:
        """Break the reference cycles that would keep the buffers from being freed."""
        self._batches, self.on_chunk = {}, lambda: None

    def fall_back(self, refusal: Untraceable, batch: "Batch") -> None:
        """Use finite differences, or raise if the loss is random or has too many parameters."""
        # An error in the user's function takes precedence.
        first, second = batch.call_function(), batch.call_function()
        if self.trace:
            raise demanded_error(refusal) from None
        if not self.refusal and abs(first - second) > 0:
            raise TraceError(
                f"The loss has no gradient, because {refusal} and gives a new value each time. "
                "Draw the noise beforehand and pass it as one more array of data, or give jac."
            ) from None
        if len(self.x) > MAX_DIFFERENCED:
            raise TraceError(
                f"The loss cannot be traced, because {refusal}. Finite differences would call it "
                f"{len(self.x) + 1:,} times a step. Write that part in plain NumPy, give its "
                "gradient as jac, or pass trace=False to take differences all the same."
            ) from None
        self.refusal = str(refusal)


class Batch:
    """The loss of minibatches of one size, with the buffers that hold the current one."""

    def __init__(self, loss: Loss, data: Dataset, size: int) -> None:
        self.loss, self.size = loss, size
        self.arrays = tuple(aligned_zeros((size, *shape), dtype) for shape, dtype in data.row_types)
        self._rows = np.zeros(size, np.int64)
        self._buffers = np.array([(a.ctypes.data, a.nbytes // size) for a in self.arrays], np.int64)
        self._loader = loader = Loader(size, fallback=id(self), copy_part=address_of_copy_part())
        loader.buffers, loader.arrays = self._buffers.ctypes.data, len(self.arrays)
        loader.rows, self.address = self._rows.ctypes.data, addressof(loader)
        if size * data.row_bytes >= _SHARED_BYTES:
            loader.pool = addressof(pool.POOL)
            pool.start_workers()
        varying = tuple(range(len(self.arrays)))
        self.function = function = replace(loss.function, args=self.arrays, varying=varying)
        jac = _on_copies(function.jac) if callable(function.jac) else function.jac
        untraced = replace(function, fun=_on_copies(function.fun), jac=jac)
        self._blackbox = BlackBox(untraced, Objective())
        self._paths = Paths(_MAX_PATHS)
        self._constants = ""  # A digest of those in the last trace, if the loss is watched.
        self._chunk_length, self._calls_before = 8, 0

        self.fill(data, data.rows, 0)
        if loss.is_traced and self._trace(near=True) and size < data.size:
            self.fill(data, data.rows, data.size - size)
            if not self.agrees():
                self._link(None)
                loss.fall_back(Untraceable(DISAGREES), self)

    @property
    def has_one_path(self) -> bool:
        return bool(self._paths) and not self._paths[0].translation.has_guards

    def fill(self, data: Dataset, order: Rows, first: int) -> None:
        """Put the rows of `order` from `first` on into the buffers."""
        for buffer, rows in zip(self.arrays, data.take(order, first, self.size)):
            buffer[...] = rows

    def begin_chunk(self, request: int, data: Dataset, rows: int) -> int:
        """Bind the program for `request`, and return how many minibatches of `rows` to run next."""
        if self._paths:
            binding, loss = self._paths[0].binding(request), self.loss
            binding.program.compile_if_hot(0 if loss.new_paths else rows // self.size * loss.passes)
            self._loader.frames[request] = binding.address
        self._calls_before = self._blackbox.nfev
        return max(1, min(self._chunk_length, min(rows, data.most_rows) // self.size))

    def end_chunk(self, count: int) -> None:
        """Size the next chunk by the work in the `count` minibatches that have just run."""
        work = len(self.loss.x) + _CALL_COST * (self._blackbox.nfev - self._calls_before) / count
        if self._paths:
            work += max(binding.program.cost for binding in self._paths[0].bindings.values())
        self._chunk_length = int(min(_CHUNK_COST / work, 4 * self._chunk_length + 1, _MAX_CHUNK))
        self.loss.on_chunk()

    def call_function(self) -> float:
        with np.errstate(all="ignore"):
            return self._blackbox.value(self.loss.x.astype(np.float64))

    def agrees(self) -> bool:
        """Whether the function gives the trace's value, for the batch in the buffers."""
        return self._paths.agree(self.loss.x)

    def refresh(self) -> Change:
        if not self._paths:
            return Change.POSSIBLE
        was_known, before = self.has_one_path, (self._paths[0].translation, self._constants)
        self._link(None)
        if not self._trace(checked=before) or not was_known:
            return Change.POSSIBLE
        is_same = (self._paths[0].translation, self._constants) == before
        return Change.NONE if is_same else Change.CERTAIN

    def explain_undefined(self) -> str:
        return "" if self.function.jac is True else explain_undefined(self.function, self.loss.x)

    def __call__(self, request: int) -> float:
        """Evaluate for a kernel when no path is linked, or a guard of the linked one fails."""
        x, g = self.loss.x, self.loss.g
        for path in self._paths[1:]:
            if (value := path.binding(request)(x, x, g)) is not None:
                self._link(path)
                return value
        self._blackbox.forget()
        value = self.call_function()
        if request == VALUE or not math.isfinite(value):
            return value
        self.loss.new_paths += bool(self._paths)
        if self._paths and self._trace():
            if (traced := self._paths[0].binding(request)(x, x, g)) is not None:
                return traced
        with np.errstate(all="ignore"):
            return self._blackbox.value_and_gradient(x.astype(np.float64), g)

    def _trace(self, near: bool = False, checked: Any = None) -> bool:
        """Link the path of the batch in the buffers, and return whether that could be done.

        A path with the translation and the constants in `checked` needs no second check.
        """
        x = self.loss.x
        try:
            path = Path(self.function, x, tape := record(self.function, x))
            is_watched = self.loss.is_watched and not path.translation.has_guards
            if is_watched:
                self._constants = digest_of_constants(tape, len(self.arrays))
            if not is_watched or (path.translation, self._constants) != checked:
                (checked_near if near else checked_at)(path, x)
        except Untraceable as refusal:
            self.loss.fall_back(refusal, self)
            return False
        self._link(path)
        return True

    def _link(self, path: Path | None) -> None:
        """Hand the kernels the programs of `path`, or forget all paths."""
        self._loader.frames[VALUE] = self._loader.frames[GRADIENT] = 0
        if path is None:
            self._paths.clear()
            return
        self._paths.promote(path)
        for request, binding in path.bindings.items():
            self._loader.frames[request] = binding.address
            self._loader.entry = binding.program.entry


def _on_copies(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `function` to get a copy of the minibatch, which it may keep or overwrite."""
    return lambda parameters, *batch: function(parameters, *(array.copy() for array in batch))
