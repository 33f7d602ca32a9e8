"""One least-squares solve: the search, its verdict, and the covariance where it ends."""

from ctypes import addressof
from functools import partial
from typing import NamedTuple

import numpy as np

from talweg.fitting.covariance import covariance
from talweg.fitting.large_scale import solve_large_scale
from talweg.fitting.settings import FitSettings
from talweg.methods.least_squares.gauss_newton import GaussNewton
from talweg.methods.run import Run, Tolerances
from talweg.methods.search import Stop
from talweg.native.kernel import Floats
from talweg.problem.budget import Watch
from talweg.problem.evaluator import Evaluator
from talweg.problem.residuals import SquaresEvaluator
from talweg.solve.callback import Callback
from talweg.solve.policy import try_in_turn
from talweg.solve.result import Result
from talweg.solve.sizes import MAX_PLAIN_SQUARES, STANDING, squares_attempts
from talweg.solve.solving import Solve
from talweg.verdict.finding import Finding

_ANY = Tolerances()

Converged = Finding
"""The name that pickles of the first version give the finding of a fit."""


def solve_squares(
    evaluator: SquaresEvaluator,
    x0: Floats,
    tuning: FitSettings,
    callback: Callback | None = None,
    offers_hessian: bool = False,
) -> Result:
    """Minimise the sum of squares from x0."""
    solve = Solve(evaluator, tuning.settings, callback)
    return solve.carry_out(
        partial(_levenberg_marquardt, evaluator, tuning.method), x0, offers_hessian
    )


def _levenberg_marquardt(
    evaluator: SquaresEvaluator, method: GaussNewton, solve: Solve, x0: Floats
) -> tuple[Run, Finding]:
    if len(x0) > MAX_PLAIN_SQUARES and (found := solve_large_scale(solve, evaluator, method, x0)):
        return found
    start = x0 if solve.run is None else solve.run.x.copy()
    return try_in_turn(solve, squares_attempts(method), start, x0)


def _describe(evaluator: Evaluator, run: Run) -> Floats:
    out = np.empty(run.n * (2 * run.n + 1))
    covariance(addressof(evaluator.objective), addressof(run.progress), run.memory, run.n, out)
    return out


class CovarianceFactors(NamedTuple):
    """The inverse of J'J and its parts, as `covariance.covariance` describes them."""

    inverse: Floats
    directions: Floats
    counted: Floats


def unscaled_covariance(evaluator: SquaresEvaluator, result: Result, is_own: bool = True) -> Floats:
    """Return what `covariance.covariance` says at the end of a solve.

    `is_own` says that the solve was one of this evaluator. If J is not finite, all is infinite.
    """
    run, n = result.run, result.run.n
    if not (is_own and type(run.method) is GaussNewton and run.stop is Stop.ROUNDING):
        evaluator.begin(Watch(np.inf, np.inf, progress=False))
        if result.finding.is_noisy:
            evaluator.expect_noise()
        run = Run(STANDING, run.x.copy(), _ANY)
        run.advance(evaluator)
        if not run.progress.started:
            return np.concatenate([np.full(n * n, np.inf), np.eye(n).ravel(), np.zeros(n)])
    out = _describe(evaluator, run)
    if result.finding.is_fading:  # On the way to infinity, J may still be regular.
        inverse, lost = unpack_covariance(out, n).inverse, result.finding.undetermined
        is_free = inverse.diagonal() != 0
        inverse[np.ix_(lost, is_free)] = inverse[np.ix_(is_free, lost)] = np.inf
    return out


def unpack_covariance(unscaled: Floats, n: int) -> CovarianceFactors:
    rows = unscaled.reshape(2 * n + 1, n)
    return CovarianceFactors(rows[:n], rows[n:-1], rows[-1])
