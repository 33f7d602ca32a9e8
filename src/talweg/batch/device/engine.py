"""Solves a batch on a device, and on the CPU whatever the device leaves."""

import time
import warnings
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

import numpy as np

from talweg.batch.device.agreement import require_agreement
from talweg.batch.device.base import Device
from talweg.batch.device.stream import Stream, inputs_of
from talweg.batch.engine import Engine, low_discrepancy
from talweg.batch.outcomes import Outcomes, Pending
from talweg.batch.problems import ProblemSet
from talweg.batch.state import BatchState
from talweg.errors import DeviceError
from talweg.graph.node import Unsupported
from talweg.native.kernel import Integers
from talweg.problem.budget import OutOfTime
from talweg.solve.settings import Settings
from talweg.trace.tape import Untraceable

_PILOTS = 32
"""Problems that the CPU solves first, to find the branches and the derivatives that are needed. A
branch that a tenth of all problems take is then missed in one call out of thirty."""


class DeviceEngine(Engine):
    """An engine whose `threads` each keep a chunk of problems on the way through a device."""

    _blocks_at_once = 8  # At the end of each pass, the device runs dry.

    def __init__(self, device: Device, threads: int, settings: Settings) -> None:
        super().__init__(threads, settings)
        self._device = device
        self._streams = WeakKeyDictionary[Any, dict[Any, Stream]]()
        self._sent = self._left = 0

    def __exit__(self, kind: object = None, *others: object) -> None:
        super().__exit__(kind, *others)
        if kind is None and 2 * self._left > self._sent:
            warnings.warn(
                f"The GPU left {self._left:,} of {self._sent:,} problems to the CPU. It finishes "
                "only those whose first run ends at a strict minimum, or fails for good.",
                RuntimeWarning,
                stacklevel=2,
            )

    def search(self, batch: ProblemSet, state: BatchState, check: bool = True) -> None:
        # Other batches come back here in parts.
        is_checked = check and batch.staged_solver is None and not batch.is_ragged
        try:
            super().search(batch, state, check)
        except (OutOfTime, KeyboardInterrupt):  # What is solved so far is a result too.
            if is_checked:
                require_agreement(batch, state, is_complete=False)
            raise
        if is_checked:
            require_agreement(batch, state, is_complete=True)

    def without_limit(self) -> Engine:
        return DeviceEngine(self._device, self._team.threads, Settings(progress=False))

    def _fall_back(self, outcomes: Outcomes, refusal: Untraceable) -> NoReturn:
        raise _refused(refusal) from None

    def _solve_block(self, batch: ProblemSet, state: BatchState, block: range) -> None:
        streams = self._streams.setdefault(self._setup, {})
        if (form := inputs_of(batch)) not in streams:
            streams[form] = self._open_stream(batch)
        stream = streams[form]
        size = stream.chunk_size(batch)

        def solve(numbers: Integers) -> None:
            for number in numbers.tolist():
                self._team.poll(stream.solve(batch, state, block[number * size :][:size]))

        self._team.distribute(np.arange(-(-len(block) // size)), lambda _: solve, 1)
        left = state.outcomes.find(block, Pending.WAITING)
        self._sent, self._left = self._sent + len(block), self._left + len(left)
        self._solve_natively(batch, state.outcomes, block, left)

    def _open_stream(self, batch: ProblemSet) -> Stream:
        which, setup = np.unique(low_discrepancy(batch.count, _PILOTS)), self._setup
        if setup.strategy.worker:
            raise _refused(Untraceable("has constraints"))
        pilots = batch.with_inputs(len(which), batch.inputs_of(which))
        outcomes = BatchState(pilots).outcomes
        self._solve_natively(pilots, outcomes, range(len(which)), np.arange(len(which)))
        before, paths = time.perf_counter(), setup.workers[0].paths
        try:
            return Stream(self._device, batch, setup.strategy, paths, np.median(outcomes.nfev))
        except Unsupported as reason:
            raise _refused(reason) from None
        finally:
            self.budget.started += time.perf_counter() - before  # `maxtime` excludes compiling.


def _refused(reason: BaseException) -> DeviceError:
    return DeviceError(
        f"The GPU cannot run this batch, because {reason}. Leave out device to solve it on the CPU."
    )
