"""Values and derivatives at a point that the user names, where the chain rule may give NaN.

Unlike a method's evaluations, these always take limits at singularities (see `traced.limits`),
validate finite-difference steps, and fill any remaining NaN by differences.
"""

from functools import partial
from math import inf, isfinite

import numpy as np

from talweg.native.kernel import Floats
from talweg.problem.blackbox.calls import BlackBox
from talweg.problem.blackbox.differences import Differences
from talweg.problem.bounds import Box
from talweg.problem.evaluator import Derivatives, Evaluator
from talweg.problem.traced.limits import has_nan
from talweg.problem.traced.path import real_value

_MOST_DIFFERENCES = 1000
"""The most NaN entries to fill by finite differences. More would look like a hang."""
_WIDE = 200  # Variables. Products with all unit vectors then cost more than a few from Python.
_PLAIN_HESSIANS = 3  # So many cost about as much as the analysis of their pattern.
_MOST_ANALYSED = 1e6  # Operations in a gradient, each of which may take 100 bytes in that analysis.


def value(evaluator: Evaluator, x: Floats) -> float:
    return _value_or_real(evaluator, x, evaluator.value(x))


def value_and_gradient(evaluator: Evaluator, x: Floats) -> tuple[float, Floats]:
    if evaluator.derivatives is Derivatives.DIFFERENCES:
        return evaluator.value(x), evaluator.blackbox.central_gradient(x)
    gradient = np.empty(len(x))
    ours = evaluator.value_and_limit(x, gradient)
    return _value_or_real(evaluator, x, ours), _without_nan(gradient, evaluator, x)


def hessian(evaluator: Evaluator, x: Floats, x0: Floats | None = None) -> Floats:
    if not evaluator.objective.traced:
        return _black_box(evaluator, x0).hessian(x, confirm=True)
    if (H := _compressed_hessian(evaluator, x)) is not None:
        return evaluator.with_limits(x, 2, H, evaluator.hessian)
    limit = evaluator.with_limits(x, 2, evaluator.hessian(x), evaluator.hessian)
    return _without_nan(limit, evaluator, x)


def _compressed_hessian(evaluator: Evaluator, x: Floats) -> Floats | None:
    """Return a wide, sparse and finite Hessian, once enough have been asked for to find it so."""
    if len(x) < _WIDE or not evaluator.is_branchless or evaluator.work > _MOST_ANALYSED:
        return None
    translation = evaluator.path.translation
    known = translation.derived
    if "hessian" not in known:
        known["hessians"] = known.get("hessians", 0) + 1
        if known["hessians"] <= _PLAIN_HESSIANS:
            return None
        from talweg.problem.sparse.hessians import CompressedHessian  # Imports SciPy.

        known["hessian"] = CompressedHessian.of(translation, evaluator.hessian(x))
    return known["hessian"] and known["hessian"].measure(partial(evaluator.hessian_times, x))


def hessian_times(evaluator: Evaluator, x: Floats, v: Floats, x0: Floats) -> Floats:
    if not evaluator.objective.traced:
        return _black_box(evaluator, x0).hessian_times(x, v, confirm=True)
    times = partial(evaluator.hessian_times, v=v)
    return evaluator.with_limits(x, 2, times(x), times)


def _black_box(evaluator: Evaluator, x0: Floats | None) -> BlackBox:
    """Return the black box, with the variables' sizes from the start x0 if that is given.

    A variable that has converged to zero says nothing of its size, and steps as small as it is
    would show no curvature.
    """
    function = evaluator.function
    if x0 is not None and function.hess is None and function.hessp is None:
        evaluator.blackbox.size_steps(x0, None)
    return evaluator.blackbox


def _value_or_real(evaluator: Evaluator, x: Floats, value: float) -> float:
    """Whether a sum of infinities is NaN depends on its order, so the user's function decides.

    It is not asked where a solver has broken down, since its own might never return.
    """
    is_settled = isfinite(value) or not evaluator.objective.traced
    is_settled = is_settled or bool(evaluator.path.translation.replay.graph.breakdowns)
    return value if is_settled else real_value(evaluator.function, x)


def _without_nan(derivative: Floats, evaluator: Evaluator, x: Floats) -> Floats:
    """Return a traced gradient or Hessian, with its NaN entries replaced by finite differences."""
    if not evaluator.objective.traced or not has_nan(derivative.ravel()):
        return derivative
    missing = np.isnan(derivative)
    is_moved = missing.reshape(len(x), -1).any(axis=1)
    real = partial(real_value, evaluator.function)
    if not 0 < is_moved.sum() ** derivative.ndim <= _MOST_DIFFERENCES or not isfinite(f := real(x)):
        return derivative
    lower, upper = evaluator.function.box or (-inf, inf)
    box = Box(np.where(is_moved, lower, x), np.where(is_moved, upper, x))
    differences = Differences(real, x, box, None, None)
    measure = differences.central_gradient if derivative.ndim == 1 else differences.hessian
    return np.where(missing, measure(x, f), derivative)
