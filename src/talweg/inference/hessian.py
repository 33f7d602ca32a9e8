"""The covariance of a maximum-likelihood estimate, from the Hessian of the objective."""

import math
from contextlib import suppress

import numpy as np

from talweg.inference.propagation import CovarianceFactors
from talweg.native.kernel import Floats, kernel
from talweg.native.vectors import EPS, add_scaled, dot, matvec
from talweg.problem import pointwise
from talweg.problem.budget import Budget
from talweg.problem.evaluator import Evaluator
from talweg.problem.traced.limits import is_on_bound
from talweg.solve.hess_inv.inverse import Spectrum
from talweg.solve.result import Result
from talweg.verdict.verdict import Test

_QUICK = (Test.KKT, Test.HESSIAN)
_SINGULAR = 1e-10
"""An eigenvalue below this share of the largest leaves its inverse fewer than four digits."""


def covariance_factors(evaluator: Evaluator, result: Result) -> CovarianceFactors:
    """Return the inverse Hessian with its factors. It is NaN without a smooth minimum."""
    p, finding = result.run.x, result.finding
    n, box = len(p), evaluator.function.box
    if result.success and finding.tests == _QUICK and (factors := _of_clear_minimum(evaluator, p)):
        return factors
    is_free = np.ones(n, bool) if box is None else box.lower < box.upper
    given = result.hess_inv if result.success else None
    if given is None:
        inverse: Floats = np.where(np.outer(is_free, is_free), math.nan, 0.0)
        if finding.is_fading:
            inverse[finding.undetermined, finding.undetermined] = math.inf
        return CovarianceFactors(inverse, inverse, np.ones(n))
    inverse = np.array(given if isinstance(given, np.ndarray) else given.todense())
    if np.isfinite(inverse).all():
        with suppress(np.linalg.LinAlgError):
            root = np.linalg.cholesky(inverse + np.diag(~is_free))
            return CovarianceFactors(inverse, root * is_free[:, None], np.ones(n))
    evaluator.begin(Budget(math.inf, math.inf, progress=False))
    with evaluator.probing():
        H = pointwise.hessian(evaluator, p)
    # Against a bound, the likelihood need not curve up. The others' errors take that one as given.
    is_held = np.zeros(n, bool) if box is None else is_free & ((p == box.lower) | (p == box.upper))
    return _from_hessian(H, is_free & ~is_held, is_held, len(finding.flat))


def _of_clear_minimum(evaluator: Evaluator, p: Floats) -> CovarianceFactors | None:
    """Return those of an exact Hessian that is well conditioned, at a point within all bounds."""
    box = evaluator.function.box
    if not evaluator.is_branchless or (box and is_on_bound(p, *box)):
        return None
    H = evaluator.with_limits(p, 2, evaluator.hessian(p), evaluator.hessian)
    n, out = len(p), np.empty((2, len(p), len(p)))
    return CovarianceFactors(out[0], out[1], np.ones(n)) if _invert(H, out[0], out[1]) else None


@kernel
def _invert(H: Floats, inverse: Floats, T: Floats) -> int:
    """Set the inverse of H and its root T, by Gram-Schmidt. Fail if half of the digits are lost."""
    n = len(H)
    for j in range(n):
        for i in range(n):
            T[j, i] = i == j
        for k in range(j):
            add_scaled(T[j], -dot(T[k], H[j]), T[k], T[j])
        pivot = dot(T[j], H[j])
        if not pivot > math.sqrt(EPS) * abs(H[j, j]):
            return 0
        for i in range(n):
            T[j, i] /= math.sqrt(pivot)
    for i in range(n):
        for j in range(i):
            T[i, j], T[j, i] = 0.0, T[i, j]
    for i in range(n):
        matvec(T, T[i], inverse[i])
    return 1


def _from_hessian(
    H: Floats, is_free: np.ndarray, is_held: np.ndarray, flat: int
) -> CovarianceFactors:
    """Invert H among the free variables, where at least so many directions are `flat`."""
    n, free = len(H), np.ix_(is_free, is_free)
    inverse, T, is_in_range = np.zeros((n, n)), np.zeros((n, n)), np.ones(n)
    if np.isfinite(H[free]).all():
        spectrum = Spectrum.of(H[free])
        curvatures = spectrum.curvatures
        curvatures[:flat] = 0.0
        is_null = curvatures <= _SINGULAR * curvatures.max(initial=0.0)
        curvatures[is_null] = 0.0
        inverse[free], is_in_range[is_free] = spectrum.inverse(_SINGULAR), ~is_null
        T[free] = spectrum.V / spectrum.units[:, None] / np.sqrt(np.where(is_null, 1.0, curvatures))
    else:
        inverse[free] = T[free] = math.nan
    inverse[is_held, is_held], T[is_held, is_held], is_in_range[is_held] = math.nan, 1.0, 0.0
    return CovarianceFactors(inverse, T, is_in_range)
