"""Sparse constraint Jacobians and Lagrangian Hessians, for problems with many variables."""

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
    relative, depths = 1 + np.random.default_rng(0).random((2, len(x)))
    moved = x * (1 + relative / 100) + (x == 0) * relative * sizes / 100
    return push_inside(moved, box, depths * sizes / 100)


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
    """Return a function for the Hessian of the Lagrangian `f - multipliers @ c`, if it is sparse.

    It takes the point and the multipliers. The pattern is detected at x, with `weights` for those.
    """
    box, steps = objective.function.box, stencils.CENTRAL * sizes

    def constraint_hessian(z: Floats, multipliers: Floats) -> Times:
        gradient = partial(constraints.weighted_gradient, weights=multipliers)
        return lambda v: stencils.derivative_along(gradient, z, v, steps, box)

    is_curved = constraint_hessian(x, weights)(sizes * np.cos(np.arange(len(x)))).any()

    def product(z: Floats, multipliers: Floats) -> Times:
        if not is_curved:
            return partial(objective.hessian_times, z)
        return lambda v: objective.hessian_times(z, v) - constraint_hessian(z, multipliers)(v)

    if (pattern := find_pattern(product(x, weights), len(x), sizes)) is None:
        return None
    measure = SparseMeasure(pattern, sizes)
    return lambda z, multipliers: measure(times := product(z, multipliers), times)
