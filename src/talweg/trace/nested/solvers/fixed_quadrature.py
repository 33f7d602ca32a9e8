"""Gaussian quadrature of a fixed order, which is a weighted sum and needs no node of its own."""

from typing import Any

import numpy as np
from scipy.special import roots_legendre

from talweg.trace.nested.solvers.base import substitutes
from talweg.trace.record import calls, tracers


@substitutes("scipy.integrate", "fixed_quad")
def _fixed_quad(name: str, func: Any, a: Any, b: Any, args: Any = (), n: Any = 5) -> Any:
    for limit in (a, b):
        is_infinite = calls.elementwise(np.isinf, np.isinf, limit)
        tracers.require(~is_infinite, f"gives {name} an infinite limit")
    x, w = calls.call(roots_legendre, n)
    values = func((b - a) * (x + 1) / 2 + a, *args)
    return (b - a) / 2 * calls.call(np.sum, w * values, axis=-1), None
