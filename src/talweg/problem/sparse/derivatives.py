"""The sparse Jacobian of one vector function, with a pattern that is found by probing."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from talweg.native.kernel import Floats
from talweg.problem.evaluator import Derivatives, Evaluator
from talweg.problem.sparse.patterns import SparseMeasure, find_pattern

Jacobian = Callable[[Floats], Any]


def sparse_jacobian(source: Any, x: Floats, sizes: Floats) -> Jacobian | None:
    """Return a function for the Jacobian of a matrix or vector evaluator, if it is sparse at x.

    x should be a `generic_point`. `sizes` are the variables' typical magnitudes.
    """
    if type(source) is not Evaluator:
        matrix = csr_array(source)
        return lambda _: matrix
    if source.derivatives is Derivatives.DIFFERENCES:
        return None
    if source.derivatives is Derivatives.GIVEN:
        given = source.blackbox.linearize
        if issparse(J := given(x)) or isinstance(J, np.ndarray):
            return lambda z: csr_array(given(z), dtype=float)
    pattern = find_pattern(partial(source.jacobian_times, x), source.size, sizes)
    if pattern is None:
        return None
    measure = SparseMeasure(pattern, sizes)
    return lambda z: measure(partial(source.jacobian_times, z), partial(source.times_jacobian, z))
