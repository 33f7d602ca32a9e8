"""Derivatives by finite differences."""

from collections.abc import Callable

import numpy as np

from talweg.native.kernel import Floats
from talweg.native.vectors import EPS


def gradient(value: Callable[[Floats], float], x: Floats, out: Floats) -> None:
    """Put the central differences of `value` at x in `out`."""
    for i, centre in enumerate(x.tolist()):
        step = EPS ** (1 / 3) * max(1.0, abs(centre))
        ahead, behind = x.copy(), x.copy()
        ahead[i], behind[i] = centre + step, centre - step
        out[i] = (value(ahead) - value(behind)) / (2 * step)


def derivative_along(function: Callable[[Floats], Floats], x: Floats, v: Floats) -> Floats:
    """Return the central difference of a vector `function` at x in the direction v."""
    step = EPS ** (1 / 4) * max(1.0, float(np.linalg.norm(x))) / (np.linalg.norm(v) or 1.0)
    return (function(x + step * v) - function(x - step * v)) / (2 * step)
