"""The covariance of fitted parameters: the inverse of J'J, and the variance that scales it."""

import math
from ctypes import addressof
from typing import Any

import numpy as np

from talweg.fitting.covariance import covariance
from talweg.inference.propagation import CovarianceFactors
from talweg.methods.least_squares.gauss_newton import GaussNewton
from talweg.methods.run import Run, Tolerances
from talweg.methods.search import Stop
from talweg.native.kernel import Floats
from talweg.problem.budget import Budget
from talweg.problem.residuals import SquaresEvaluator
from talweg.solve.result import Result
from talweg.solve.sizes import FACTORISE_ONLY
from talweg.verdict.finding import Finding

_TOLERANCES = Tolerances()


def unscaled_covariance(evaluator: SquaresEvaluator, result: Result, is_own: bool = True) -> Floats:
    """Return the output of `covariance.covariance` at the end of a solve.

    `is_own` says that the solve was one of this evaluator. If J is not finite, all is infinite.
    """
    run, n = result.run, result.run.n
    if not (is_own and type(run.method) is GaussNewton and run.stop is Stop.ROUNDING):
        run = factorised_at(evaluator, run.x, result.finding.is_noisy)
        if not run.progress.started:
            return np.concatenate([np.full(n * n, np.inf), np.eye(n).ravel(), np.zeros(n)])
    out = np.empty(n * (2 * n + 1))
    covariance(addressof(evaluator.objective), addressof(run.progress), run.memory, n, out)
    if result.finding.is_fading:
        mark_unattained(unpack_covariance(out, n).inverse, result.finding)
    return out


def mark_unattained(inverse: Floats, finding: Finding) -> None:
    """Set infinities for the variables that approach an infimum, where J may have full rank."""
    if finding.is_fading:
        undetermined = finding.undetermined
        is_free = inverse.diagonal() != 0
        inverse[np.ix_(undetermined, is_free)] = inverse[np.ix_(is_free, undetermined)] = np.inf


def factorised_at(evaluator: SquaresEvaluator, x: Floats, is_noisy: bool = False) -> Run:
    """Return a run that has factorised J at x. It has not `started` if J is not finite."""
    evaluator.begin(Budget(np.inf, np.inf, progress=False))
    if is_noisy:
        evaluator.expect_noise(x)
    run = Run(FACTORISE_ONLY, x.copy(), _TOLERANCES)
    run.advance(evaluator)
    return run


def unpack_covariance(unscaled: Floats, n: int) -> CovarianceFactors:
    rows = unscaled.reshape(2 * n + 1, n)
    return CovarianceFactors(rows[:n], rows[n:-1], rows[-1])


def scale_covariance(
    inverse: Floats, squares: Any, dof: Any, absolute_sigma: bool, success: Any = True
) -> tuple[Floats, Any]:
    """Return the covariance, and the residual variance by which it differs from `inverse`.

    `inverse` is that of J'J, zero for a fixed parameter and infinite for an undetermined one. Those
    entries are kept whatever the variance is, and without `success` the others are NaN. For many
    fits, it has leading axes, which `squares`, `dof` and `success` share.
    """
    if absolute_sigma:
        squares, dof = 1.0, 1
    if inverse.ndim == 2 and success and dof > 0 and 0 < squares / dof < math.inf:
        return inverse * (squares / dof), squares / dof  # What follows would slow a small fit.
    with np.errstate(all="ignore"):
        variance = np.where(dof > 0, np.divide(squares, dof), np.inf)
        variance = np.broadcast_to(variance, inverse.shape[:-2])
        covariance = inverse * variance[..., None, None]
    is_exact, is_unknown = variance == 0, ~(variance < np.inf)
    covariance[is_exact] = np.where(np.isfinite(inverse[is_exact]), 0.0, np.inf)
    is_free = inverse[is_unknown].diagonal(axis1=1, axis2=2) != 0
    covariance[is_unknown] = np.where(is_free[:, None] & is_free[:, :, None], np.inf, 0.0)
    if not np.all(success):
        has_failed = np.logical_not(success)[..., None, None]
        covariance[has_failed & np.isfinite(covariance) & (inverse != 0)] = np.nan
    return covariance, variance if variance.ndim else float(variance)
