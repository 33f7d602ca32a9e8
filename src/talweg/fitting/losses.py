"""Robust losses (M-estimators), as transformed residuals whose sum of squares is the loss."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from talweg.errors import unknown_name
from talweg.fitting.poisson import POISSON, PoissonLoss
from talweg.methods.options import POSITIVE
from talweg.native.kernel import Floats
from talweg.problem.function import Function
from talweg.problem.residuals import call_with_jacobian, scale_rows, squares_of

OfSquare = Callable[[Any], Any]
LossLike = str | OfSquare
"""The name of a loss, or a function that returns rho(z) and its two derivatives as three rows."""


class RobustLoss(NamedTuple):
    """A residual r costs `scale² * rho(z)`, where z = (r / scale)².

    `ratio` is rho(z) / z, written so that it and its derivative are right at z = 0. `drho` and
    `d2rho` are the derivatives of rho. `given` is the name or the function that the user gave.
    """

    ratio: OfSquare
    drho: OfSquare
    d2rho: OfSquare
    scale: float = 1.0
    given: LossLike = ""

    def apply(self, residuals: Function) -> Function:
        """Return the function whose squares add up to this loss of the `residuals`."""
        fun, ratio, drho, inverse = residuals.fun, self.ratio, self.drho, 1 / self.scale

        def transformed(*args: Any) -> Any:
            r = np.ravel(fun(*args))
            return r * np.sqrt(ratio((r * inverse) ** 2))

        def jacobian(parameters: Any, *args: Any) -> Any:
            r, J = call_with_jacobian(residuals, parameters, args)
            with np.errstate(all="ignore"):
                z = (r * inverse) ** 2
                return scale_rows(drho(z) / np.sqrt(ratio(z)), J)

        return replace(
            residuals, fun=transformed, jac=jacobian if callable(residuals.jac) else None
        )

    def moments(self, r: Floats, is_used: Any = True) -> Floats:
        """Return the sums of 1, ψ', ψ'² and ψ² along the last axis, over the points that are used.

        The influence function ψ is half the derivative of the loss by a residual.
        """
        with np.errstate(all="ignore"):
            z = np.ravel((r / self.scale) ** 2)  # A user's function expects one axis.
            drho = self.drho(z)
            curvatures = (drho + 2 * z * self.d2rho(z)).reshape(r.shape)
            terms = np.ones(r.shape), curvatures, curvatures**2, (drho.reshape(r.shape) * r) ** 2
            return np.stack([term.sum(axis=-1, where=is_used) for term in terms], axis=-1)


Loss = RobustLoss | PoissonLoss


def effective_squares(moments: Floats, free: Any) -> Any:
    """Return what takes the place of chi-square in the covariance, by Huber's formula."""
    m, first, second, influence = np.moveaxis(moments, -1, 0)
    with np.errstate(all="ignore"):
        mean = first / m
        correction = 1 + free / m * (second / m / mean**2 - 1)
        return np.where(mean > 0, (correction / mean) ** 2 * influence, np.inf)[()]


def total_loss(residuals: Function, loss: Loss | None) -> Function:
    """Return the scalar function that a fit minimises, given its weighted misfits."""
    if isinstance(loss, PoissonLoss):
        return loss.total(residuals)
    return squares_of(residuals if loss is None else loss.apply(residuals))


def _huber_ratio(z: Any) -> Any:
    clipped = np.maximum(z, 1.0)
    return (2 * np.sqrt(clipped) - 1) / clipped


LOSSES = {
    "soft_l1": RobustLoss(
        lambda z: 2 / (1 + np.sqrt(1 + z)),
        lambda z: (1 + z) ** -0.5,
        lambda z: -0.5 * (1 + z) ** -1.5,
    ),
    "huber": RobustLoss(
        _huber_ratio,
        lambda z: np.maximum(z, 1.0) ** -0.5,
        lambda z: np.where(z > 1, -0.5 * np.maximum(z, 1.0) ** -1.5, 0.0),
    ),
    "cauchy": RobustLoss(
        lambda z: np.where(z < 1e-8, 1 - z / 2, np.log1p(z) / z),
        lambda z: 1 / (1 + z),
        lambda z: -1 / (1 + z) ** 2,
    ),
    "arctan": RobustLoss(
        lambda z: np.where(z < 1e-8, 1.0, np.arctan(z) / z),
        lambda z: 1 / (1 + z**2),
        lambda z: -2 * z / (1 + z**2) ** 2,
    ),
}


def read_loss(loss: Any, f_scale: float) -> RobustLoss | None:
    """Return the loss that SciPy's arguments describe, or None for ordinary least squares."""
    if loss == "linear":
        return None
    if loss == "poisson":
        raise ValueError(
            "A Poisson loss needs the model and the counts, not their difference. "
            "Use fit or curve_fit."
        )
    scale = POSITIVE.check("f_scale", f_scale)
    if callable(loss):
        return _user_loss(loss, scale)
    if loss not in LOSSES:
        raise unknown_name("loss", loss, ["linear", "poisson", *LOSSES])
    return LOSSES[loss]._replace(scale=scale, given=loss)


def read_fit_loss(loss: Any, f_scale: float) -> Loss | None:
    """Do as `read_loss` does for a model with data, which may be counts."""
    return POISSON if loss == "poisson" else read_loss(loss, f_scale)


def _user_loss(rho: OfSquare, scale: float) -> RobustLoss:
    """Return the loss of a function that gives its value and two derivatives as three rows."""
    if (shape := np.shape(rho(np.array([0.5, 2.0])))) != (3, 2):
        raise ValueError(
            "A loss must return three rows, its value and two derivatives, "
            f"but for two residuals it returned the shape {shape}."
        )

    def ratio(z: Any) -> Any:
        rows = rho(z)
        return np.where(z < 1e-8, rows[1] - z * rows[2] / 2, rows[0] / z)

    return RobustLoss(ratio, lambda z: rho(z)[1], lambda z: rho(z)[2], scale, rho)
