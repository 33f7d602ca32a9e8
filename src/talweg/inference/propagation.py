"""Propagation of errors by the delta method, also where some parameters are undetermined."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from talweg.native.kernel import Floats
from talweg.problem.bounds import Box
from talweg.problem.evaluator import Evaluator
from talweg.problem.function import Function
from talweg.problem.parameters import array_layout

_CANCELLED = 1e-6
"""The share of its terms below which a slope along a null direction is rounding."""


class CovarianceFactors(NamedTuple):
    """An unscaled covariance, and a matrix T of `directions` with a flag for each of its columns.

    Those with 1 give a generalised inverse T T', and the others span the null space.
    """

    inverse: Floats
    directions: Floats
    is_in_range: Floats

    def along(self, J: Floats) -> tuple[Floats, Any]:
        """Return A, with A A' the covariance of what has the Jacobian J, and its unknown rows."""
        T, is_null = self.directions, self.is_in_range == 0
        with np.errstate(all="ignore"):
            J = np.where(T.any(axis=1), J, 0.0)  # The others are fixed.
            A = J @ T
            is_open = abs(A[:, is_null]) > _CANCELLED * abs(J) @ abs(T[:, is_null])
        return A[:, ~is_null], is_open.any(axis=1)

    def variances(self, J: Floats) -> Floats:
        A, is_open = self.along(J)
        return np.where(is_open, math.inf, np.sum(A**2, axis=1))


def linearised(
    function: Callable[..., Any], p: Floats, box: Box | None, trace: bool | None, *args: Any
) -> Floats:
    """Return the Jacobian of `function(p, *args)`, exactly if it can be traced."""
    values = Function(function, array_layout(p.shape), args, box=box, vector=True)
    with np.errstate(all="ignore"):
        return Evaluator(values, p, trace).jacobian(p)


def extended_covariance(C: Floats, J: Floats) -> Floats:
    """Return J C J' over any leading axes. What depends on an infinite variance has one too."""
    is_open = ((J != 0) & np.isinf(np.diagonal(C, axis1=-2, axis2=-1))[..., None, :]).any(axis=-1)
    with np.errstate(all="ignore"):
        extended = J @ np.where(np.isinf(C), 0.0, C) @ np.swapaxes(J, -1, -2)
    is_free = (np.diagonal(extended, axis1=-2, axis2=-1) != 0) | is_open
    is_infinite = is_open[..., None] & is_free[..., None, :]
    return np.where(is_infinite | np.swapaxes(is_infinite, -1, -2), math.inf, extended)
