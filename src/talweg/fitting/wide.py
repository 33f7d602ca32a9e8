"""Least squares in so many variables that a dense Gauss-Newton step is dear, or out of reach."""

import math

from talweg.methods.gauss_newton import MAX_VARIABLES
from talweg.methods.lbfgs import LBFGS
from talweg.methods.run import Run, Tolerances
from talweg.methods.search import Stop
from talweg.native.kernel import Floats
from talweg.problem.residuals import SquaresEvaluator
from talweg.solve.solving import Solve, at_most
from talweg.solve.strategy import conclude, find_minimum
from talweg.verdict.finding import Finding
from talweg.verdict.verdict import Verdict

MANY = 200
"""Variables, beyond which other ways are tried first."""


def find_wide(solve: Solve, evaluator: SquaresEvaluator, x0: Floats) -> tuple[Run, Finding] | None:
    """Return the end of a solve, unless dense steps should go on from `solve.run`, or from x0."""
    n, settings = len(x0), solve.settings
    if evaluator.has_sparse_jacobian(x0):
        from talweg.solve.sparse_squares import descend_sparsely

        run = descend_sparsely(solve, evaluator, x0)
        return None if run.stop is Stop.STALLED and n <= MAX_VARIABLES else conclude(solve, run, x0)
    if n > MAX_VARIABLES:
        return find_minimum(solve, x0)
    is_limited = settings.maxfev < math.inf or settings.tolerances.maxiter < Tolerances.maxiter
    if is_limited or not evaluator.objective.traced:
        return None
    # L-BFGS gets the time of one dense step. If that is not enough, little is lost.
    steps = int((n * evaluator.work + n**3 / 4) / (evaluator.work + 30 * n))
    run = solve.search(LBFGS(), x0, at_most(settings.tolerances, steps))
    run.tolerances = settings.tolerances
    if run.stop in (Stop.ITERATIONS, Stop.STALLED):
        return None
    run, finding = conclude(solve, run, x0)
    return None if finding.verdict is Verdict.STALLED else (run, finding)
