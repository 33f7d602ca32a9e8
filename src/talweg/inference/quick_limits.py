"""Both profile limits of a parameter by quasi-Newton steps, where the likelihood is near normal.

At a limit the objective has its target value, and no slope in the other parameters. Each step goes
to where the quadratic model has both, as in Venzon and Moolgavkar's method (1988). The model starts
as the fit's own, and learns by BFGS updates. That takes about five gradients for a side.
"""

import math

from talweg.methods.quasi_newton.bfgs import update_inverse_hessian
from talweg.native.kernel import Floats, helper, kernel
from talweg.native.pointers import address_of, floats_at
from talweg.native.random import nonzero
from talweg.native.vectors import add_scaled, copy, dot, matvec
from talweg.problem.objective import Objective, bounds, objective_at, value_and_gradient

ROWS = 6
"""Of the work space, beside the n of the inverse Hessian."""
_MOST_STEPS = 12
_ACCURACY = 1e-3
"""Of the last step, in the model's metric and relative to the whole way. Its error is far less."""
_NEAR_NORMAL = 4.0
"""The factor by which a rise may differ from its target. Beyond, a step may have leapt a ridge."""
_DISTURBANCE = 0.05
"""Of the first point, relative to the way, so that no symmetry keeps the steps on a saddle."""


@kernel
def quick_limits(
    objective: int, p: Floats, inverse: Floats, given: Floats, work: Floats, j: int
) -> int:
    """Put the limits in `given[2:]`, or NaN for one that needs a search.

    `given` starts with the value at the fit p and the rise that is sought. The `inverse` Hessian
    is flat, with zeros for a fixed parameter.
    """
    for side in range(2):
        copy(inverse, work[: len(inverse)])
        given[2 + side] = _limit(objective_at(objective), p, given, work, j, 2.0 * side - 1)
    return 0


@helper
def _limit(
    objective: Objective, p: Floats, given: Floats, work: Floats, j: int, side: float
) -> float:
    n, least, target = len(p), given[0], given[1]
    rows = floats_at(address_of(work), (n + ROWS, n))
    H, x, g, s, y = rows[:n], rows[n], rows[n + 1], rows[n + 2], rows[n + 3]
    Hg, Hy = rows[n + 4], rows[n + 5]
    for i in range(n):
        g[i], y[i] = 0.0, nonzero(i, j) / math.sqrt(H[i, i]) if H[i, i] > 0 else 0.0
    matvec(H, y, Hy)
    add_scaled(p, _DISTURBANCE * math.sqrt(2 * target / dot(y, Hy)), Hy, x)
    add_scaled(x, side * math.sqrt(2 * target / H[j, j]), H[j], x)
    add_scaled(x, -1.0, p, s)
    lower, upper = bounds(objective, n)
    for _ in range(_MOST_STEPS):
        for i in range(n):
            if not lower[i] <= x[i] <= upper[i]:
                return math.nan
        copy(g, y)
        rise = value_and_gradient(objective, x, g) - least
        for i in range(n):
            g[i] = g[i] if H[i, i] > 0 else 0.0
        add_scaled(g, -1.0, y, y)
        if not (target / _NEAR_NORMAL < rise < target * _NEAR_NORMAL and dot(s, y) > 0):
            return math.nan
        matvec(H, y, Hy)
        update_inverse_hessian(H, s, Hy, dot(s, y), dot(y, Hy), 1.0, 1.0)
        matvec(H, g, Hg)
        slope = side * math.sqrt(max(2 * (target - rise) + dot(g, Hg), 0.0) / H[j, j])
        for i in range(n):
            s[i] = slope * H[j, i] - Hg[i]
        add_scaled(x, 1.0, s, x)
        if slope * s[j] - dot(g, s) <= _ACCURACY**2 * 2 * target:
            return x[j] if side * (x[j] - p[j]) > 0 and lower[j] <= x[j] <= upper[j] else math.nan
    return math.nan
