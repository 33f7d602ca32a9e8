"""Large-scale least squares, where a dense Gauss-Newton step is costly or out of reach."""

import math
from typing import TYPE_CHECKING

from talweg.methods.least_squares.gauss_newton import MAX_VARIABLES, GaussNewton
from talweg.methods.quasi_newton.lbfgs import LBFGS
from talweg.methods.run import Run, Tolerances
from talweg.methods.search import Stop
from talweg.native.kernel import Floats
from talweg.problem.bounds import generic_point
from talweg.problem.evaluator import Evaluator
from talweg.problem.residuals import SquaresEvaluator
from talweg.solve.assessment import conclude
from talweg.solve.policy import find_minimum
from talweg.solve.solving import Solve
from talweg.verdict.finding import Finding
from talweg.verdict.local_problem import sizes_of
from talweg.verdict.verdict import Verdict

if TYPE_CHECKING:
    from talweg.methods.least_squares.sparse_gauss_newton import Linearize

FIRST_STEPS = 500
"""Iterations of L-BFGS, after which a traced Jacobian is tested for sparsity."""

_IN_DOUBT = (Verdict.STALLED, Verdict.UNVERIFIED)


def solve_large_scale(
    solve: Solve, evaluator: SquaresEvaluator, method: GaussNewton, x0: Floats
) -> tuple[Run, Finding] | None:
    """Try sparse Gauss-Newton steps or L-BFGS.

    Return the final run, or None if dense steps should continue from `solve.run`, or from x0.
    """
    n, settings = len(x0), solve.settings
    if evaluator.has_sparse_jacobian(x0):
        return _solve_sparse(solve, evaluator.linearize, method, x0, x0)
    if n > MAX_VARIABLES and not evaluator.objective.traced:
        return find_minimum(solve, x0)
    is_limited = settings.maxfev < math.inf or settings.tolerances.maxiter < Tolerances.maxiter
    if n <= MAX_VARIABLES and (is_limited or not evaluator.objective.traced):
        return None
    # L-BFGS gets the time of one dense step. If that is not enough, little is lost.
    steps = int((n * evaluator.work + n**3 / 4) / (evaluator.work + 30 * n))
    run = solve.try_for(min(steps, FIRST_STEPS), LBFGS(), x0)
    if _is_unfinished(solve, run) and (linearize := sparse_linearization(evaluator, run.x, x0)):
        return _solve_sparse(solve, linearize, method, run.x.copy(), x0)
    if _is_unfinished(solve, run) and n > MAX_VARIABLES:
        run.tolerances = settings.tolerances
        return conclude(solve, solve.follow(run), x0)
    if _is_unfinished(solve, run) and run.nit == FIRST_STEPS < steps:
        run = solve.try_for(steps - FIRST_STEPS, LBFGS(), run.x.copy())
    if _is_unfinished(solve, run):
        return None
    run, finding = conclude(solve, run, x0)
    return None if finding.verdict in _IN_DOUBT and n <= MAX_VARIABLES else (run, finding)


def _is_unfinished(solve: Solve, run: Run) -> bool:
    return run.stop in (Stop.STALLED, Stop.ITERATIONS) and not solve.is_spent


def sparse_linearization(evaluator: SquaresEvaluator, x: Floats, x0: Floats) -> "Linearize | None":
    """Return a function for the residuals and their exact Jacobian, if that is sparse near x."""
    from talweg.problem.sparse.derivatives import sparse_jacobian

    vector, sizes = Evaluator(evaluator.residuals, x, None), sizes_of(x, x0)
    with vector.probing():
        jacobian = sparse_jacobian(vector, generic_point(x, sizes, vector.function.box), sizes)
    return jacobian and (lambda z: (vector.values(z), jacobian(z)))


def _solve_sparse(
    solve: Solve, linearize: "Linearize", method: GaussNewton, x: Floats, x0: Floats
) -> tuple[Run, Finding] | None:
    from talweg.methods.least_squares.sparse_gauss_newton import (
        SPARSE_GAUSS_NEWTON,
        sparse_levenberg_marquardt,
    )

    run = solve.search(SPARSE_GAUSS_NEWTON, x, Tolerances(maxiter=0))
    run.tolerances = solve.settings.tolerances
    sparse_levenberg_marquardt(
        run, solve.evaluator, linearize, solve.jump, method.fall, method.stride
    )
    return None if run.stop is Stop.STALLED and run.n <= MAX_VARIABLES else conclude(solve, run, x0)
