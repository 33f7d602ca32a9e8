"""Broyden's method, which takes one call for each step, and a Jacobian only when a step fails.

With the step s and the change y in the residuals, the inverse Jacobian H becomes

    H + (s - H y) s'H / (s'H y),

in the units of the start (Broyden, 1965). Where Newton's own step fails too, it gives up.
"""

from collections.abc import Iterator

import numpy as np

from talweg.fitting.roots.equations import Linearization
from talweg.native.vectors import EPS
from talweg.solve.tolerance import DIGITS

_MOST_STEPS = 60
"""At a double root, each step gains a fifth of a digit."""


def broyden_steps(point: Linearization) -> Iterator[Linearization]:
    """Yield iterates for as long as each brings half the reduction that its model predicts."""
    x0, units, weights = point.x, point.sizes, point.weights
    reach, H = np.where(x0, np.abs(x0), 1.0), None
    for _ in range(_MOST_STEPS):
        if is_newtons := H is None:
            try:
                H = np.linalg.inv(weights[:, None] * point.J * units)
            except np.linalg.LinAlgError:
                return
        s = -H @ (weights * point.r)
        length = np.max(np.abs(step := units * s) / point.sizes)
        if not EPS < length < np.inf:
            return
        # As in Gauss-Newton steps, a black box is not called far from where it has been.
        excess = np.max(np.abs(step) / np.maximum(reach, 2 * np.abs(point.x - x0)))
        share = 1 / max(excess, 1.0)
        trial = Linearization(point.equations, point.x + share * step)
        if np.linalg.norm(trial.r) <= (1 - share / 2) * np.linalg.norm(point.r):
            s, Hy = share * s, H @ (weights * (trial.r - point.r))
            H += np.outer(s - Hy, s @ H / (s @ Hy))
            yield (point := trial)
        elif is_newtons or length <= DIGITS:
            return
        else:
            H = None
