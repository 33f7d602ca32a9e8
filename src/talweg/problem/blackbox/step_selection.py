"""Step selection for second derivatives, by comparing estimates from ever shorter steps.

A step that is chosen from a variable's magnitude may be wider than a narrow minimum. So it is
shortened until two estimates in a row agree, as in Stepleman and Winarsky, "Adaptive numerical
differentiation" (1979). That needs no estimate of the noise, which such a minimum would spoil too.
"""

import math
from collections.abc import Callable
from functools import cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from talweg.native.kernel import Floats
from talweg.native.vectors import EPS
from talweg.problem.blackbox.stencils import derivative_along
from talweg.problem.bounds import Box

ROUNDING_UNITS = 32
"""A step or a difference of so few ulps is the last: the next would be lost in rounding."""
_RATIO = math.e
"""Of successive steps. It is irrational, so that quantised values do not agree by aliasing."""
_MOST_STEPS = 36  # They span the 16 digits of a float.
_SETTLED = 1e-6
"""A relative agreement that ends the search. Second differences seldom keep over 7 digits."""
_AGREEMENT = 0.1
"""The weakest agreement accepted. Noise or too wide a step changes an estimate severalfold."""


class StepSelection(NamedTuple):
    """The chosen fraction of the first step, which is 1 if no estimate was confirmed."""

    fraction: float
    is_confirmed: bool
    vanishes: bool  # whether the estimates tend to zero instead, as those of x⁴ do


def select_step(estimate: Callable[[float], tuple[Any, bool]]) -> StepSelection:
    """Return the fraction of a first step at which `estimate` agrees best with the next.

    `estimate(fraction)` returns a number or an array, which is NaN where the function is undefined,
    and whether shorter steps would be lost in rounding.
    """
    earlier, sizes, gaps = math.nan, [], []  # gaps[k] lies between the estimates k - 1 and k.
    for k in range(_MOST_STEPS):
        current, is_last = estimate(_RATIO**-k)
        size, gap = float(np.max(np.abs(current))), float(np.max(np.abs(current - earlier)))
        if gap < _SETTLED * size:
            return StepSelection(_RATIO ** (1 - k), True, False)
        gaps.append(gap / size if gap < _AGREEMENT * size else math.inf)
        sizes += [size] if math.isfinite(size) else []
        if is_last:
            break
        earlier = current
    # Among many estimates that are noise, two may agree by chance, but hardly three in a row.
    pairs = [(k - 1, k) for k in range(1, len(gaps)) if gaps[k - 1] + gaps[k] < math.inf]
    if pairs:
        return StepSelection(_RATIO ** (1 - min(chain(*pairs), key=gaps.__getitem__)), True, False)
    return StepSelection(1.0, False, bool(sizes) and min(sizes) <= _AGREEMENT * sizes[0])


def confirmed_product(
    gradient: Callable[[Floats], Floats], x: Floats, v: Floats, steps: Floats, box: Box | None
) -> Floats:
    """Return the Hessian times v by `derivative_along`, with `steps` scaled by `select_step`."""
    product = cache(lambda fraction: derivative_along(gradient, x, v, fraction * steps, box))
    is_moved = v != 0

    def terms(fraction: float) -> tuple[Floats, bool]:
        """Return the terms of v'Hv, which do not depend on the variables' units."""
        found = np.where(is_moved, product(fraction), 0.0) * v
        is_lost = (fraction * steps <= ROUNDING_UNITS * EPS * np.abs(x))[is_moved].any()
        return found, bool(is_lost or not found.any())

    return product(select_step(terms).fraction)
