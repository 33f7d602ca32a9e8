"""Sends the problems of a batch through a device, a chunk at a time."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from talweg.batch import loop
from talweg.batch.device.arrays import DeviceRows
from talweg.batch.device.base import Buffer, Device
from talweg.batch.device.module import Argument, BatchModule, Input
from talweg.batch.outcomes import Outcomes, Pending
from talweg.batch.problems import NativeStrategy, ProblemSet
from talweg.batch.rows import BatchedArray
from talweg.batch.state import BatchState
from talweg.batch.worker import POLL_NANOSECONDS
from talweg.problem.traced.path import Path
from talweg.verdict.verdict import Verdict

CHUNK_BYTES = 1 << 24
"""About the size of the chunks with which eight threads kept an H100 busy."""

_CHUNK_NANOSECONDS = 4e9
"""Of one core's work. A GPU takes a fraction of that, so it soon heeds Ctrl-C and any watchdog."""
_STRAGGLER = 10  # Times the usual number of evaluations. One such problem holds up a whole chunk.
_ALIGNMENT = 256  # That of CUDA's own allocations.


def inputs_of(batch: ProblemSet) -> tuple[Input | None, ...]:
    """Return the form in which a module finds the inputs of a batch."""

    def form(rows: BatchedArray) -> Input:
        stored = rows.array.dtype if isinstance(rows, DeviceRows) else rows.dtype
        return Input(math.prod(rows.item_shape), stored, rows.dtype)

    return tuple(None if rows is None else form(rows) for rows in batch.inputs)


class Stream:
    """A module on a device, for batches like `batch` whose problems take so many `evaluations`.

    A problem is left to the CPU after as much work as that does between two polls, unless the usual
    one takes nearly as much.
    """

    def __init__(
        self,
        device: Device,
        batch: ProblemSet,
        strategy: NativeStrategy,
        paths: Sequence[Path],
        evaluations: float,
    ) -> None:
        n = batch.function.layout.size
        self._device = device
        self._columns: Any = Outcomes.blank(1, n, batch.extra)
        module = BatchModule(strategy, paths, inputs_of(batch), self._columns)
        self._kernel = device.kernel(module.root)
        self._shared = shared = device.allocate(module.image.size)
        shared.host[:] = module.image.content(shared.address).view(np.uint8)
        shared.send(len(shared.host))
        shared.wait()
        cost = module.cost + n * n
        allowed = max(POLL_NANOSECONDS / cost, _STRAGGLER * evaluations)
        self._limits = strategy.tolerances.maxiter, int(min(allowed, batch.settings.maxfev))
        self._most = math.ceil(_CHUNK_NANOSECONDS / (cost * max(evaluations, 1)))

    def chunk_size(self, batch: ProblemSet) -> int:
        return min(batch.count_within(CHUNK_BYTES), self._most)

    def solve(self, batch: ProblemSet, state: BatchState, chunk: range) -> int:
        """Solve a chunk, and return the evaluations. What the device leaves stays WAITING."""
        count, own = len(chunk), np.arange(len(chunk))
        part = batch.with_inputs(count, batch.inputs_of(own + chunk.start))
        inputs = [_items(rows, own) for rows in part.inputs]
        sent = [items.nbytes if isinstance(items, np.ndarray) else 0 for items in inputs]
        words = Argument.COLUMNS + len(self._columns) + 2 * len(inputs)
        sizes = 8 * words, *sent, *(count * column.nbytes for column in self._columns)
        *starts, end = accumulate(-(-size // _ALIGNMENT) * _ALIGNMENT for size in sizes)
        starts, places = starts[: len(inputs)], starts[len(inputs) :]
        with self._device.borrow(end) as buffer:
            arguments = [self._shared.address, *self._limits, *(buffer.address + p for p in places)]
            for items, start in zip(inputs, starts):
                arguments += _put(items, buffer, start)
            buffer.host[: 8 * words].view(np.int64)[:] = arguments
            buffer.send(places[0])
            buffer.launch(self._kernel, count)
            buffer.receive(places[0], end)
            buffer.wait()
            found = Outcomes._make(
                np.ndarray((count, *column.shape[1:]), column.dtype, buffer.host, place)
                for column, place in zip(self._columns, places)
            )
            left = np.flatnonzero(found.codes >= Pending.WAITING)
            found.mark_unsolved(left, np.zeros(1), Verdict.UNVERIFIED)  # Nothing was written there.
            part.finish(own, inputs[loop.DATA :], found)
            found.codes[left] = Pending.WAITING
            _keep(found, state, slice(chunk.start, chunk.stop))
            return int(found.nfev.sum())


def _items(rows: BatchedArray | None, which: Any) -> Any:
    if isinstance(rows, DeviceRows):
        return rows.array
    return None if rows is None else rows.take(which)


def _put(items: Any, buffer: Buffer, start: int) -> tuple[int, int]:
    """Copy an input into a buffer, unless it is on the device. Return its address and stride."""
    if items is None:
        return 0, 0
    stride = items.dtype.itemsize * math.prod(items.shape[1:]) if len(items) > 1 else 0
    if not isinstance(items, np.ndarray):
        return items.address, stride
    np.ndarray(items.shape, items.dtype, buffer.host, start)[...] = items
    return buffer.address + start, stride


def _keep(found: Outcomes, state: BatchState, rows: slice) -> None:
    """Copy outcomes into the state. The codes go last, so Ctrl-C leaves no verdict half made."""
    ours: Any
    for ours, theirs in zip(state.outcomes, found):
        if theirs is not found.codes:
            ours[rows] = theirs
    state.outcomes.codes[rows] = found.codes
    state.on_device[rows] = found.codes < Pending.WAITING
