"""Which methods a solve runs, and when it is done."""

from talweg.methods.bfgs import BFGS
from talweg.methods.run import Run
from talweg.native.kernel import Floats
from talweg.solve.solving import Solve
from talweg.verdict.judge import Finding, judge

_BFGS = BFGS()


def find_minimum(solve: Solve, x0: Floats) -> tuple[Run, Finding]:
    """Run the method that the user chose, or else the default, and judge where it ends."""
    run = solve.search(solve.settings.method or _BFGS, x0, solve.settings.tolerances)
    return run, judge(solve.evaluator, run)
