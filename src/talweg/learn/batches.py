"""The loss of a batch: traced once for each size, and checked against the real function."""

import math
from collections.abc import Callable
from ctypes import addressof
from dataclasses import replace
from enum import IntEnum
from typing import Any

import numpy as np

from talweg.errors import TraceError
from talweg.learn.data import Data, Rows
from talweg.learn.digest import digest_of_constants
from talweg.learn.feeding import Feed, add_batches, address_of_copy_part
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
"""The most parameters for which finite differences stand in for a trace without being asked."""

VALUE, GRADIENT = int(Request.VALUE), int(Request.GRADIENT)

_MOST_PATHS = 8
_SHARED_BYTES = 1 << 17  # From this size on, threads share the copying of a batch.
_STRETCH = 3e7
"""The work of a kernel before Python looks at maxtime and Ctrl-C, in nominal nanoseconds.

It is counted and not timed, because a stretch that fails is taken again, which a loss with a state
of its own would show.
"""
_CALL_COST = _STRETCH / 16  # That of a plain call is unknown, so a stretch has only a few.
_MOST_BATCHES = 1 << 14  # Enough to hide Python's share, even of the cheapest steps.
_FINGERPRINT = 1 << 20  # Bytes. Copying more costs as much as a trace.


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
        """How many more passes over the data are to be expected, which times the compile."""
        self.new_paths = 0
        """How often a batch took a branch that no trace had."""
        self.on_stretch: Callable[[], None] = lambda: None
        self._batches: dict[tuple[int, Any], Batch] = {}
        self.is_watched = False
        """Whether `refresh` will be asked what has changed."""
        self._marks: list[Any] | None = None

    @property
    def is_traced(self) -> bool:
        return bool(self.trace or (self.trace is None and self.function.jac is None))

    @property
    def derivatives(self) -> Derivatives:
        if self.is_traced and not self.refusal:
            return Derivatives.EXACT
        return Derivatives.GIVEN if self.function.gives_gradient else Derivatives.DIFFERENCES

    def batch(self, data: Data, size: int) -> "Batch":
        if (batch := self._batches.get((size, data.kinds))) is None:
            batch = self._batches[size, data.kinds] = Batch(self, data, size)
        return batch

    def mean(self, data: Data, size: int, gradient: Floats | None = None, rows: int = 0) -> float:
        """Return the mean loss of the first `rows`, or of all, and fill in its `gradient`."""
        sums = np.zeros(1 if gradient is None else 1 + len(gradient))
        done, rows = 0, rows or data.size
        while done < rows:
            batch = self.batch(data, min(size, rows - done))
            count = batch.stretch(VALUE if gradient is None else GRADIENT, data, rows - done)
            sources, order, first, _kept = data.window(data.rows, done, count * batch.size)
            add_batches(batch.address, sources, order, first, count, self.x, self.g, sums)
            batch.note_stretch(count)
            done += count * batch.size
        if gradient is not None:
            np.divide(sums[1:], rows, out=gradient)
        return float(sums[0]) / rows

    @property
    def has_one_path(self) -> bool:
        """Whether the traces show all that the function does, so that no change is in doubt."""
        return all(batch.has_one_path for batch in self._batches.values())

    def watch(self) -> None:
        """Note what the function reads, before it is first traced."""
        self.is_watched = True
        self._marks = fingerprint((self.function.fun, self.function.jac), _FINGERPRINT)

    def refresh(self) -> Change:
        """Trace anew if the function has changed, as it does when a callback sets what it reads."""
        # What stops a trace, such as reading a file, may be hidden from a fingerprint as well.
        if (before := self._marks) is not None and self.derivatives is not Derivatives.DIFFERENCES:
            self.watch()
            if self._marks == before:
                return Change.NONE
        return max(batch.refresh() for batch in self._batches.values())

    def agrees(self) -> bool:
        """Whether the traces still give the function's own values."""
        return all(batch.agrees() for batch in self._batches.values())

    def close(self) -> None:
        """Break the cycles that would keep the buffers from being freed."""
        self._batches, self.on_stretch = {}, lambda: None

    def do_without_trace(self, refusal: Untraceable, batch: "Batch") -> None:
        """Accept finite differences for this reason, or say why they will not do."""
        first, second = batch.real_value(), batch.real_value()  # The user's own error comes first.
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
    """The loss of batches of one size, with the buffers that hold the batch at hand."""

    def __init__(self, loss: Loss, data: Data, size: int) -> None:
        self.loss, self.size = loss, size
        self.arrays = tuple(aligned_zeros((size, *shape), dtype) for shape, dtype in data.kinds)
        self._rows = np.zeros(size, np.int64)
        self._buffers = np.array([(a.ctypes.data, a.nbytes // size) for a in self.arrays], np.int64)
        self._feed = feed = Feed(size, server=id(self), copy_part=address_of_copy_part())
        feed.buffers, feed.arrays = self._buffers.ctypes.data, len(self.arrays)
        feed.rows, self.address = self._rows.ctypes.data, addressof(feed)
        if size * data.row_bytes >= _SHARED_BYTES:
            feed.pool = addressof(pool.POOL)
            pool.start_workers()
        varying = tuple(range(len(self.arrays)))
        self.function = function = replace(loss.function, args=self.arrays, varying=varying)
        jac = _on_copies(function.jac) if callable(function.jac) else function.jac
        plain = replace(function, fun=_on_copies(function.fun), jac=jac)
        self._blackbox = BlackBox(plain, Objective())
        self._paths = Paths(_MOST_PATHS)
        self._constants = ""  # A digest of those in the last trace, if the loss is watched.
        self._count, self._calls_before = 8, 0

        self.fill(data, data.rows, 0)
        if loss.is_traced and self._trace(near=True) and size < data.size:
            self.fill(data, data.rows, data.size - size)
            if not self.agrees():
                self._link(None)
                loss.do_without_trace(Untraceable(DISAGREES), self)

    @property
    def has_one_path(self) -> bool:
        return bool(self._paths) and not self._paths[0].translation.can_decline

    def fill(self, data: Data, order: Rows, first: int) -> None:
        """Put the rows of `order` from `first` on into the buffers."""
        for buffer, rows in zip(self.arrays, data.take(order, first, self.size)):
            buffer[...] = rows

    def stretch(self, request: int, data: Data, rows: int) -> int:
        """Get ready for `request`, and return how many batches of `rows` a kernel should do."""
        if self._paths:
            binding, loss = self._paths[0].binding(request), self.loss
            binding.program.compile_if_hot(0 if loss.new_paths else rows // self.size * loss.passes)
            self._feed.frames[request] = binding.address
        self._calls_before = self._blackbox.nfev
        return max(1, min(self._count, min(rows, data.most_rows) // self.size))

    def note_stretch(self, count: int) -> None:
        """Size the next stretch by the work in one of `count` batches that has just ended."""
        work = len(self.loss.x) + _CALL_COST * (self._blackbox.nfev - self._calls_before) / count
        if self._paths:
            work += max(binding.program.cost for binding in self._paths[0].bindings.values())
        self._count = int(min(_STRETCH / work, 4 * self._count + 1, _MOST_BATCHES))
        self.loss.on_stretch()

    def real_value(self) -> float:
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
        """Serve a kernel, where the linked path does not hold."""
        x, g = self.loss.x, self.loss.g
        for path in self._paths[1:]:
            if (value := path.binding(request)(x, x, g)) is not None:
                self._link(path)
                return value
        self._blackbox.forget()
        value = self.real_value()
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
            is_watched = self.loss.is_watched and not path.translation.can_decline
            if is_watched:
                self._constants = digest_of_constants(tape, len(self.arrays))
            if not is_watched or (path.translation, self._constants) != checked:
                (checked_near if near else checked_at)(path, x)
        except Untraceable as refusal:
            self.loss.do_without_trace(refusal, self)
            return False
        self._link(path)
        return True

    def _link(self, path: Path | None) -> None:
        """Hand the kernels the programs of `path`, or forget all paths."""
        self._feed.frames[VALUE] = self._feed.frames[GRADIENT] = 0
        if path is None:
            self._paths.clear()
            return
        self._paths.promote(path)
        for request, binding in path.bindings.items():
            self._feed.frames[request], self._feed.entry = binding.address, binding.program.entry


def _on_copies(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return `function` with a batch of its own, which it may keep or overwrite."""
    return lambda parameters, *batch: function(parameters, *(array.copy() for array in batch))
