"""The power method for the Hessian's dominant eigenvalue, which limits the learning rate."""

import math

from talweg.native.kernel import Floats, helper
from talweg.native.vectors import norm
from talweg.problem.objective import Objective, hessian_times

MAX_PRODUCTS = 100
"""Convergence is slow only if the largest eigenvalues are close, when the estimate is near both."""


@helper
def largest_curvature(objective: Objective, x: Floats, v: Floats, w: Floats) -> float:
    """Return the Hessian's largest eigenvalue in magnitude, by the power method.

    v and w are scratch space.
    """
    for i in range(len(x)):
        w[i] = math.sin(1.0 + i * i)  # Irregular, so as not to be orthogonal to an eigenvector.
    length, estimate = norm(w), 0.0
    for _ in range(MAX_PRODUCTS):
        for i in range(len(x)):
            v[i] = w[i] / length
        hessian_times(objective, x, v, w)
        length = norm(w)
        if not length > estimate * (1 + 1e-7):
            break
        estimate = length
    return length
