"""Where a batch is solved: on the threads of this machine, or on a cluster."""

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
    """So many `threads` here, or the workers of a Dask `client`."""

    threads: int | None = option(None, whole(1, 1024))
    client: Any = None
    examine: int | None = option(None, whole(0))

    def __post_init__(self) -> None:
        check_options(self)

    def engine(self, settings: Settings, thorough: bool = False) -> Engine:
        """Return an engine. A `thorough` one may examine inconclusive ends while it searches."""
        if self.client is None:
            return Engine(self.threads or THREADS, settings)
        if settings.workers is not None:
            raise ValueError("Give either workers or a client, not both.")
        from talweg.batch.distributed import Cluster

        return Cluster(self.client, self.threads or 1, settings, thorough)

    def solve(self, batch: ProblemSet, present: Callable[[BatchState], R]) -> R:
        """Return the result of a batch. On Ctrl-C, the exception has it as its `result`."""
        state, is_thorough = BatchState(batch), self.examine is None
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
