"""One solver's timed run on one problem."""

from dataclasses import dataclass

import numpy as np

from talweg.lab.runs.solvers import Solver
from talweg.native.kernel import Floats
from talweg.solve.result import Result
from talweg.verdict.verdict import Verdict
from talweg.wording import counted

DIVERGENT = (Verdict.DIVERGED, Verdict.UNBOUNDED)

DIVERGENCE_RATIO = 1e8  # Times the size of the start.


@dataclass(frozen=True)
class TimedRun:
    """A solver's result, the seconds that it took, and the colour in which it is drawn."""

    solver: Solver
    result: Result
    seconds: float
    colour: str

    @property
    def label(self) -> str:
        return self.solver.label

    @property
    def has_diverged(self) -> bool:
        """Whether it ended far away, if only because its budget ran out before it overflowed."""
        result = self.result
        is_far = np.abs(result.run.x).max() > DIVERGENCE_RATIO * max(np.abs(self.start).max(), 1.0)
        return result.verdict in DIVERGENT or bool(is_far and not result.success)

    @property
    def start(self) -> Floats:
        return self.result.run.x0 if self.result.history is None else self.result.history.x[0]

    @property
    def outcome(self) -> str:
        """A few words for a legend."""
        steps = counted(self.result.nit, "step")
        return steps if self.result.success else f"{self.result.verdict} after {steps}"


def best_of(runs: list[TimedRun]) -> TimedRun:
    """Return the lowest success, or else the lowest of those that stayed near."""

    def key(run: TimedRun) -> tuple[bool, bool, bool, float]:
        value = run.result.fun
        return not run.result.success, run.has_diverged, value != value, value

    return min(runs, key=key)
