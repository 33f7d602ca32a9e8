"""The verdict on the point at which a search stopped."""

from dataclasses import dataclass

from talweg.methods.run import Run
from talweg.methods.search import Stop
from talweg.problem.evaluator import Evaluator
from talweg.verdict.verdict import Verdict

_BY_STOP = {
    Stop.STALLED: Verdict.STALLED,
    Stop.UNBOUNDED: Verdict.UNBOUNDED,
    Stop.DIVERGED: Verdict.DIVERGED,
    Stop.UNDEFINED: Verdict.UNDEFINED,
    Stop.ITERATIONS: Verdict.BUDGET,
    Stop.EVALUATIONS: Verdict.BUDGET,
    Stop.TIME: Verdict.BUDGET,
    Stop.CALLBACK: Verdict.INTERRUPTED,
    Stop.INTERRUPTED: Verdict.INTERRUPTED,
}


@dataclass(slots=True)
class Finding:
    """A verdict with its evidence."""

    verdict: Verdict
    stop: Stop

    def explain(self) -> str:
        return f"Stopped: {self.stop.name.lower()}."


def judge(evaluator: Evaluator, run: Run) -> Finding:
    return Finding(_BY_STOP.get(run.stop, Verdict.MINIMUM), run.stop)
