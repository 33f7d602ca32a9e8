"""Where a batch is solved: on the threads of this machine, or on a cluster."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from talweg.many.batch import Batch
from talweg.many.engine import Report, solve_here
from talweg.methods.options import check_options, option, whole
from talweg.native.pool import THREADS

R = TypeVar("R")


@dataclass(frozen=True)
class Place:
    """So many `threads` here, or the workers of a Dask `client`."""

    threads: int | None = option(None, whole(1, 1024))
    client: Any = None
    examine: int | None = option(None, whole(0))

    def __post_init__(self) -> None:
        check_options(self)

    def solve(self, batch: Batch, present: Callable[[Report], R]) -> R:
        """Return the result of a batch. On Ctrl-C, the exception has it as its `result`."""
        examine = math.inf if self.examine is None else self.examine
        try:
            report = solve_here(batch, self.threads or THREADS, examine)
        except KeyboardInterrupt as interrupt:
            if (so_far := vars(interrupt).pop("report", None)) is not None:
                interrupt.result = present(so_far)  # type: ignore[attr-defined]
                interrupt.add_note("The result so far is this exception's `result`.")
            raise
        result = present(report)
        if batch.settings.disp:
            print(result)
        return result
