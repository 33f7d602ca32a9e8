"""The Poisson likelihood of counts y with means μ, as the deviance 2 Σ (μ - y - y log(μ / y)).

That is the sum of the squares of the deviance residuals, but their J'J is a poor Hessian at low
counts, and infinite where μ = y = 0. So Gauss-Newton steps use the deviance's own slope in μ, and
a curvature that is chosen apart from it.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from talweg.fitting.model import try_model
from talweg.fitting.observations import Observations, as_floats
from talweg.fitting.signature import Model
from talweg.graph.squares import loss_term
from talweg.native.kernel import Floats
from talweg.native.vectors import EPS
from talweg.problem.bounds import Box, clip
from talweg.problem.function import Function
from talweg.problem.residuals import call_with_jacobian, scale_rows

Curvature = Callable[[Any, Any, Any, Any], Any]
"""A function of μ, y, 1/μ (or 1 in an empty bin) and the deviance, so that none is traced twice."""

_FAR_OFF = 25.0
"""The deviance of a point five standard deviations from the model, which no good fit has."""
_LARGEST_FACTOR = 1e150  # The product of two does not overflow.
BARRIER_COUNTS = 10.0 ** -np.arange(1, 7)
"""A small count in each empty bin is a logarithmic barrier that keeps its mean positive. With the
last of these, the deviance is within about 2e-6 of its least for each bin whose mean is zero."""
_NEAR_EDGE = 100 * BARRIER_COUNTS[-1]  # Beyond where the last barrier leaves a mean.
HELD_AT_ZERO = (
    " The model is held at zero in an empty bin, since a mean cannot be negative. There, as at a "
    "bound, a standard error is only a rough guide."
)
_SERIES = EPS**0.2
"""Below this relative misfit, five terms of a series give a deviance residual to rounding."""


def deviances(mu: Any, y: Any) -> Any:
    """Return each point's share of the deviance, or NaN for a negative mean or count."""
    q = mu / np.where(y > 0, y, 1.0)
    # Both terms see the same rounded q, so the error vanishes with q - 1. It may have either sign.
    halves = np.where(y > 0, y * np.abs((q - 1) - np.log(q)), mu)
    return np.where(np.minimum(mu, y) >= 0, 2 * halves, np.nan)


def loss_terms(mu: Any, y: Any, curvature: Curvature) -> tuple[Any, Any, Any]:
    """Return the slope, the curvature and the value of each point, as `loss_term` takes them."""
    inverse, values = 1 / np.where(y > 0, mu, 1.0), deviances(mu, y)
    return 1 - y * inverse, curvature(mu, y, inverse, values), values


def deviance_residuals(mu: Any, y: Any) -> Any:
    """Return the roots of the `deviances` with the sign of μ - y, smooth through μ = y."""
    with np.errstate(all="ignore"):
        t = (mu - y) / np.where(y > 0, y, 1.0)
        series = 1 + t * (-2 / 3 + t * (1 / 2 + t * (-2 / 5 + t / 3)))
        far = np.where(t < 0, -1.0, 1.0) * np.sqrt(deviances(mu, y))
        return np.where((y > 0) & (np.abs(t) < _SERIES), t * np.sqrt(y * series), far)


def _blended(mu: Any, y: Any, inverse: Any, deviance: Any) -> Any:
    """Return the observed information y/μ² below a mean of one count, and the expected 1/μ above.

    The expected one is unbounded in empty bins, where it would hold a background at zero. The
    observed one is zero there, and makes poor steps at high counts. Where a count lies far above
    the model, it would raise log μ by only 1 in a step, so it is reduced.
    """
    inverse, excess = np.minimum(inverse, _LARGEST_FACTOR), np.maximum(deviance, _FAR_OFF)
    return (excess + _FAR_OFF * y * inverse * inverse) / (excess * (1 + mu))


def _expected(mu: Any, y: Any, inverse: Any, deviance: Any) -> Any:
    """Return the Fisher information. A mean that is lost in the rounding of one count is EPS."""
    return 1 / np.maximum(mu, EPS)


class PoissonLoss(NamedTuple):
    """The deviance, with the `curvature` that stands for half its second derivative.

    The methods take the output of `residual_function`, whose weights may only be 0 or 1.
    """

    curvature: Curvature

    def total(self, misfits: Function) -> Function:
        """Return the deviance."""
        means, curvature = means_of(misfits), self.curvature
        fun = means.fun

        def deviance(p: Any, *data: Any) -> Any:
            mu, y = fun(p, *data), counts_in(*data)
            return loss_term(mu, *loss_terms(mu, y, curvature)).sum()

        def gradient(p: Any, *data: Any) -> Floats:
            mu, J = call_with_jacobian(means, p, data)
            return 2 * (J.T @ loss_terms(mu, counts_in(*data).ravel(), curvature)[0])

        jac = gradient if callable(means.jac) else None
        return replace(means, fun=deviance, jac=jac, vector=False, inner=fun)

    def apply(self, misfits: Function) -> Function:
        """Return the deviance residuals."""
        means = means_of(misfits)
        fun = means.fun

        def residuals(p: Any, *data: Any) -> Any:
            return np.ravel(deviance_residuals(fun(p, *data), counts_in(*data)))

        def jacobian(p: Any, *data: Any) -> Any:
            (mu, J), y = call_with_jacobian(means, p, data), counts_in(*data).ravel()
            r = deviance_residuals(mu, y)
            with np.errstate(all="ignore"):
                return scale_rows(np.where(r, (mu - y) / mu / r, np.where(y, y**-0.5, 0.0)), J)

        return replace(means, fun=residuals, jac=jacobian if callable(means.jac) else None)


POISSON, FISHER = PoissonLoss(_blended), PoissonLoss(_expected)
"""The losses for the steps of a fit, and for its covariance."""


def means_of(misfits: Function) -> Function:
    """Return the model's values, shaped like y. Adding y to a misfit would lose a small mean."""
    fun = misfits.fun
    return replace(misfits, fun=lambda p, x, y, *weights: fun(p, x, 0.0 * y, *weights))


def counts_in(x: Any, y: Any, weights: Any = None) -> Any:
    """Return the counts among the args of `residual_function`, or zero where there is no weight."""
    return y if weights is None else y * weights


def null_deviance(data: Observations) -> float:
    """Return the deviance of the best constant."""
    y = data.y if data.weights is None else data.y[data.weights != 0]
    with np.errstate(all="ignore"):
        return float(deviances(y.mean(), y).sum())


def saturated_log_likelihood(data: Observations) -> float:
    """Return the log-likelihood of means that equal the counts, from which deviance is measured."""
    from scipy.special import gammaln, xlogy

    return float(np.sum(xlogy(data.y, data.y) - data.y - gammaln(data.y + 1)))


def require_counts(y: Floats, given: Any = None) -> None:
    """Raise an error that names the first count that is negative or not finite.

    Its place is that in the data as they were `given`, before any were omitted.
    """
    if y.size and not 0 <= y.min() <= y.max() < np.inf:
        if given is not None and (whole := as_floats(given, "ydata")).size != y.size:
            y = np.where(np.isnan(whole), 0.0, whole)
        place = np.argwhere(~((y >= 0) & (y < np.inf)))[0].tolist()
        raise ValueError(
            "With loss='poisson', ydata must be counts, which are finite and not negative, "
            f"but ydata{place} is {y[tuple(place)]:g}."
        )


def is_possible(means: Floats | None, data: Observations) -> bool:
    """Whether the counts have a positive likelihood under these values of the model."""
    return means is not None and not _is_impossible(means, data).any()


def is_at_edge(model: Model, data: Observations, box: Box | None, p: Floats) -> bool:
    """Whether a slight change of a parameter within its bounds would make a small mean negative.

    There is no likelihood beyond that edge. A tail that underflows is no such edge.
    """
    if (means := try_model(model, data.x, p)) is None:
        return False
    is_small = (data.y == 0) & (means < _NEAR_EDGE)
    is_small &= True if data.weights is None else data.weights != 0
    steps = np.diag(_NEAR_EDGE * np.maximum(abs(p), 1.0))
    nearby = (clip(p + step, box) for step in ([*steps, *-steps] if is_small.any() else ()))
    values = (try_model(model, data.x, z) for z in nearby)
    return any(moved is not None and (is_small & (moved < 0)).any() for moved in values)


def with_barrier(y: Floats, count: float) -> Floats:
    """Return the counts with one of the `BARRIER_COUNTS` in each empty bin."""
    return np.where(y == 0, count, y)


def require_means(
    model: Model, data: Observations, names: Sequence[str], p: Floats, error: type[ValueError]
) -> None:
    """Raise an `error` if the model is finite at the start p, but rules out one of the counts."""
    means = try_model(model, data.x, p)
    if means is None or means.shape not in (data.y.shape, ()) or not np.isfinite(means).all():
        return
    if len(places := np.argwhere(_is_impossible(means, data))):
        at, start = tuple(places[0]), ", ".join(f"{n} = {v:.6g}" for n, v in zip(names, p))
        raise error(
            f"With loss='poisson', the model must be positive, but at the start, where {start:.200}"
            f", it is {np.broadcast_to(means, data.y.shape)[at]:.3g} for a count of {data.y[at]:g}."
            " Give a better start, or add a background to the model."
        ) from None


def _is_impossible(means: Floats, data: Observations) -> np.ndarray:
    is_wrong = ~np.where(data.y > 0, means > 0, means >= 0)
    return is_wrong if data.weights is None else is_wrong & (data.weights != 0)
