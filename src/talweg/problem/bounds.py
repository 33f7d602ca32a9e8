"""Bounds on the variables, from the forms in which users give them."""

from typing import Any, NamedTuple

import numpy as np

from talweg.native.kernel import Floats
from talweg.problem.parameters import Layout


class Box(NamedTuple):
    """A lower and an upper bound for each variable, infinite where there is none."""

    lower: Floats
    upper: Floats


def read_bounds(bounds: Any, layout: Layout) -> Box | None:
    """Return the box that `bounds` describes, or None if it bounds nothing."""
    if bounds is None:
        return None
    lower = np.array([-np.inf if low is None else low for low, _ in bounds], dtype=float)
    upper = np.array([np.inf if high is None else high for _, high in bounds], dtype=float)
    if len(lower) != layout.size:
        raise ValueError(f"There are {len(lower)} bounds for {layout.size} variables.")
    return Box(lower, upper)
