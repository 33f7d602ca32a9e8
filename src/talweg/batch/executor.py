"""Where a batch is solved: on the threads of this machine, on its GPU, or on a cluster."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from talweg.batch.engine import Engine
from talweg.batch.problems import ProblemSet
from talweg.batch.state import BatchState
from talweg.errors import attach_result
from talweg.methods.options import check_options, option, whole
from talweg.native.pool import THREADS
from talweg.problem.budget import OutOfTime
from talweg.solve.settings import Settings
from talweg.verdict.verdict import Verdict

R = TypeVar("R")


@dataclass(frozen=True)
class Executor:
    """So many `threads` here, the workers of a Dask `client`, or a `device` that they feed."""

    threads: int | None = option(None, whole(1, 1024))
    client: Any = None
    examine: int | None = option(None, whole(0))
    device: Any = None
    """As the user names it. It is then the open `Device`, or None for the CPU."""

    def __post_init__(self) -> None:
        check_options(self)
        if self.device is not None:
            from talweg.batch.device.choice import open_device

            if self.client is not None and self.device != "cpu":
                raise ValueError("Give either a device or a client, not both.")
            object.__setattr__(self, "device", open_device(self.device))

    def in_place(self, given: Any) -> Any:
        """Return an input that may stay on the device if it lies there, in a form that we read."""
        return self._read_arrays(given, may_stay=True)

    def on_host(self, *given: Any) -> Any:
        """Return these inputs, with copies in place of any arrays that lie on the device."""
        return self._read_arrays(given, may_stay=False)

    def _read_arrays(self, given: Any, may_stay: bool) -> Any:
        if self.device is None:
            return given
        from talweg.batch.device.arrays import read_arrays

        return read_arrays(given, self.device, may_stay)

    def engine(self, settings: Settings, thorough: bool = False) -> Engine:
        """Return an engine. A `thorough` one may examine inconclusive ends while it searches."""
        if self.device is not None:
            from talweg.batch.device.engine import DeviceEngine

            return DeviceEngine(self.device, self.threads or THREADS, settings)
        if self.client is None:
            return Engine(self.threads or THREADS, settings)
        if settings.workers is not None:
            raise ValueError("Give either workers or a client, not both.")
        from talweg.batch.distributed import Cluster

        return Cluster(self.client, self.threads or 1, settings, thorough)

    def solve(self, batch: ProblemSet, present: Callable[[BatchState], R]) -> R:
        """Return the result of a batch. On Ctrl-C, the exception has it as its `result`."""
        state, is_thorough = BatchState(batch), self.examine is None
        state.has_device = self.device is not None
        try:
            with self.engine(batch.settings, is_thorough) as engine:
                engine.budget.describe = state.describe
                engine.search(batch, state)
                engine.examine(batch, state, self.examine)
        except OutOfTime:
            state.close(batch, Verdict.BUDGET)
        except KeyboardInterrupt as interrupt:
            state.close(batch, Verdict.INTERRUPTED)
            attach_result(interrupt, present(state))
            raise
        state.raise_if_broken()
        result = present(state)
        if batch.settings.disp:
            print(result)
        return result
