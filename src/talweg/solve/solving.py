"""One solve from start to result: limits, callback, history and Ctrl-C around its runs."""

from collections.abc import Callable
from typing import Any

from talweg.methods.method import Method
from talweg.methods.run import Run, Tolerances
from talweg.native.kernel import Floats
from talweg.problem.evaluator import Evaluator
from talweg.problem.watch import Watch
from talweg.solve.result import Result
from talweg.solve.settings import Settings
from talweg.verdict.judge import Finding

Callback = Callable[..., Any]


class Solve:
    """A solve in progress. A strategy calls `search` once or more, and the counts add up."""

    __slots__ = ("callback", "evaluator", "settings", "watch")

    def __init__(self, evaluator: Evaluator, settings: Settings, callback: Callback | None) -> None:
        self.evaluator, self.settings, self.callback = evaluator, settings, callback
        self.watch = Watch(settings.maxfev, settings.maxtime, settings.progress)
        evaluator.begin(self.watch)

    def search(self, method: Method, x: Floats, tolerances: Tolerances) -> Run:
        """Run `method` from x until it stops, on what is known to be the real function."""
        while True:
            run = Run(method, x, tolerances)
            run.advance(self.evaluator)
            if self.evaluator.confirm(run.x, run.value):
                return run
            x = run.x

    def carry_out(
        self, strategy: "Callable[[Solve, Floats], tuple[Run, Finding]]", x0: Floats
    ) -> Result:
        try:
            return Result(self.evaluator, *strategy(self, x0))
        finally:
            self.watch.close()
