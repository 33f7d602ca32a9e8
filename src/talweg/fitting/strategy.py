"""The strategy of a least-squares solve: large-scale methods, then Levenberg-Marquardt."""

from functools import partial

from talweg.fitting.large_scale import solve_large_scale
from talweg.fitting.settings import FitSettings
from talweg.methods.least_squares.gauss_newton import GaussNewton
from talweg.methods.run import Run
from talweg.native.kernel import Floats
from talweg.problem.residuals import SquaresEvaluator
from talweg.solve.policy import try_in_turn
from talweg.solve.result import Result
from talweg.solve.sizes import MAX_PLAIN_SQUARES, squares_attempts
from talweg.solve.solving import Solve
from talweg.types import Callback
from talweg.verdict.finding import Finding


def solve_squares(
    evaluator: SquaresEvaluator,
    x0: Floats,
    settings: FitSettings,
    callback: Callback | None = None,
    offers_hessian: bool = False,
) -> Result:
    """Minimise the sum of squares from x0."""
    strategy = partial(levenberg_marquardt, evaluator, settings.method)
    return open_solve(evaluator, settings, callback).carry_out(strategy, x0, offers_hessian)


def open_solve(
    evaluator: SquaresEvaluator, settings: FitSettings, callback: Callback | None
) -> Solve:
    """Return a solve that counts the calls which the evaluator has made already."""
    blackbox = evaluator.blackbox
    checks = 0 if evaluator.objective.traced else blackbox.nfev  # The solve reuses that of x0.
    solve = Solve(evaluator, settings.common, callback)
    blackbox.nfev = solve.budget.untimed = checks
    if settings.common.differences_are_free:
        blackbox.before_difference = solve.budget.exempt_call
    return solve


def levenberg_marquardt(
    evaluator: SquaresEvaluator, method: GaussNewton, solve: Solve, x0: Floats
) -> tuple[Run, Finding]:
    if len(x0) > MAX_PLAIN_SQUARES and (found := solve_large_scale(solve, evaluator, method, x0)):
        return found
    start = x0 if solve.run is None else solve.run.x.copy()
    return try_in_turn(solve, squares_attempts(method), start, x0)
