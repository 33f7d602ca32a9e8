"""Robust losses, as a change of the residuals after which their plain squares are the loss."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from talweg.errors import unknown_name
from talweg.methods.options import POSITIVE
from talweg.native.kernel import Floats
from talweg.problem.function import Function
from talweg.problem.residuals import call_with_jacobian

OfSquare = Callable[[Any], Any]


class RobustLoss(NamedTuple):
    """A residual r costs `scale² * rho(z)`, where z = (r / scale)².

    `share` is rho(z) / z, written so that it and its derivative are right at z = 0.
    """

    share: OfSquare
    slope: OfSquare
    bend: OfSquare
    scale: float = 1.0

    def apply(self, residuals: Function) -> Function:
        """Return the function whose squares add up to this loss of the `residuals`."""
        fun, share, slope, inverse = residuals.fun, self.share, self.slope, 1 / self.scale

        def softened(*args: Any) -> Any:
            r = np.ravel(fun(*args))
            return r * np.sqrt(share((r * inverse) ** 2))

        def jacobian(parameters: Any, *args: Any) -> Any:
            r, J = call_with_jacobian(residuals, parameters, args)
            with np.errstate(all="ignore"):
                z = (r * inverse) ** 2
                return _scale_rows(slope(z) / np.sqrt(share(z)), J)

        return replace(residuals, fun=softened, jac=jacobian if callable(residuals.jac) else None)

    def influence(self, r: Floats) -> Floats:
        """Return half the derivative of the loss by each residual."""
        return self.slope((r / self.scale) ** 2) * r

    def effective_squares(self, r: Floats, free: int) -> float:
        """Return what takes the place of chi-square in the covariance, by Huber's formula."""
        z, m = (r / self.scale) ** 2, len(r)
        curvatures = self.slope(z) + 2 * z * self.bend(z)
        mean = float(np.mean(curvatures))
        if not mean > 0:
            return math.inf
        correction = 1 + free / m * float(np.var(curvatures)) / mean**2
        return (correction / mean) ** 2 * float(np.sum(self.influence(r) ** 2))


def _scale_rows(factors: Floats, J: Any) -> Any:
    if isinstance(J, np.ndarray):
        return factors[:, None] * J
    from scipy.sparse import diags_array, issparse
    from scipy.sparse.linalg import aslinearoperator

    return (diags_array(factors) if issparse(J) else aslinearoperator(diags_array(factors))) @ J


def _huber_share(z: Any) -> Any:
    beyond = np.maximum(z, 1.0)
    return (2 * np.sqrt(beyond) - 1) / beyond


LOSSES = {
    "soft_l1": RobustLoss(
        lambda z: 2 / (1 + np.sqrt(1 + z)),
        lambda z: (1 + z) ** -0.5,
        lambda z: -0.5 * (1 + z) ** -1.5,
    ),
    "huber": RobustLoss(
        _huber_share,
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
    """Return the loss that SciPy's arguments describe, or None for plain squares."""
    if loss == "linear":
        return None
    scale = POSITIVE.check("f_scale", f_scale)
    if callable(loss):
        return _own(loss, scale)
    if loss not in LOSSES:
        raise unknown_name("loss", loss, ["linear", *LOSSES])
    return LOSSES[loss]._replace(scale=scale)


def _own(rho: OfSquare, scale: float) -> RobustLoss:
    """Return the loss of a function that gives its value and two derivatives as three rows."""
    if (shape := np.shape(rho(np.array([0.5, 2.0])))) != (3, 2):
        raise ValueError(
            "A loss must return three rows, its value and two derivatives, "
            f"but for two residuals it returned the shape {shape}."
        )

    def share(z: Any) -> Any:
        rows = rho(z)
        return np.where(z < 1e-8, rows[1] - z * rows[2] / 2, rows[0] / z)

    return RobustLoss(share, lambda z: rho(z)[1], lambda z: rho(z)[2], scale)
