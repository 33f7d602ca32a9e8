"""The Jacobians and Hessians of a wide problem as sparse matrices, where they are sparse."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse, vstack

from talweg.native.kernel import Floats
from talweg.problem.blackbox import stencils
from talweg.problem.bounds import Box, push_inside
from talweg.problem.constraints.blocks import Constraints
from talweg.problem.evaluator import Derivatives, Evaluator
from talweg.problem.sparse.patterns import SparseMeasure, Times, find_pattern

Jacobian = Callable[[Floats], Any]
Hessian = Callable[[Floats, Floats], Any]


def generic_point(x: Floats, sizes: Floats, box: Box | None) -> Floats:
    """Return a point near x, and off the bounds, at which no derivative vanishes by chance."""
    shares = 1 + np.random.default_rng(0).random((2, len(x)))
    return push_inside(
        x * (1 + shares[0] / 100) + (x == 0) * shares[0] * sizes / 100, box, shares[1] * sizes / 100
    )


def sparse_jacobian(source: Any, x: Floats, sizes: Floats) -> Jacobian | None:
    """Return what gives the Jacobian of a matrix or a vector evaluator, if that is sparse at x.

    That should be a `generic_point`. The `sizes` are those of the variables.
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


def sparse_rows(constraints: Constraints, x: Floats, sizes: Floats) -> Jacobian | None:
    """Do as `sparse_jacobian` does, for all constraints together."""
    parts = []
    for block in constraints.blocks:
        if (part := sparse_jacobian(block.source, x, sizes)) is None:
            return None
        parts.append(part)
    return lambda z: vstack([part(z) for part in parts], format="csr")


def sparse_hessian(
    objective: Evaluator, constraints: Constraints, x: Floats, weights: Floats, sizes: Floats
) -> Hessian | None:
    """Return what gives the Hessian of `f - multipliers @ c`, if that is sparse at x.

    It takes the point and the multipliers, for which the `weights` stand in here.
    """
    box, steps = objective.function.box, stencils.CENTRAL * sizes

    def bending(z: Floats, multipliers: Floats) -> Times:
        pull = partial(constraints.weighted_gradient, weights=multipliers)
        return lambda v: stencils.derivative_along(pull, z, v, steps, box)

    is_curved = bending(x, weights)(sizes * np.cos(np.arange(len(x)))).any()

    def product(z: Floats, multipliers: Floats) -> Times:
        if not is_curved:
            return partial(objective.hessian_times, z)
        return lambda v: objective.hessian_times(z, v) - bending(z, multipliers)(v)

    if (pattern := find_pattern(product(x, weights), len(x), sizes)) is None:
        return None
    measure = SparseMeasure(pattern, sizes)
    return lambda z, multipliers: measure(times := product(z, multipliers), times)
