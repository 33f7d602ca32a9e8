"""Where the interior-point method starts, and how it starts again after a failure or a saddle."""

import math

import numpy as np

from talweg.methods.constrained.interior_point import InteriorPoint
from talweg.methods.python_method import PythonMethod
from talweg.methods.sparse_systems import SparseSystems
from talweg.native.kernel import Floats
from talweg.problem.bounds import push_inside
from talweg.problem.sparse.derivatives import (
    Hessian,
    Jacobian,
    generic_point,
    sparse_hessian,
    sparse_rows,
)
from talweg.solve.constrained.iterates import Iterates
from talweg.verdict.constrained_derivatives import derivatives_match
from talweg.verdict.iterate import SHRINKAGE, Iterate

FAR, NEAR = 1e-2, 1e-8
"""The first barrier for any start, and for one that is thought to be near a minimum."""
MAX_ESCAPES = 3
MAX_GROWTHS = 4


class _InteriorPoint(PythonMethod):
    name = "interior-point"


def search_inside(search: Iterates, is_near: bool) -> bool:
    """Go on from the latest iterate, and return whether that converged."""
    start = search.latest
    x = start.run.x.copy()
    search.latest = start = _with_fitting_scales(start)
    if (derivatives := _sparse_derivatives(search)) is None:
        return False
    steps = _follow(search, derivatives, x, NEAR if is_near else FAR)
    if steps is None:  # The rows may be degenerate at the start, as those of a straight chain are.
        search.latest = start
        if (steps := _follow(search, derivatives, x, FAR, is_soft=True)) is None:
            return False
    for _ in range(MAX_ESCAPES):
        end = search.latest
        if not steps.is_bent:
            break
        again = _follow(search, derivatives, search.nudged(end.run.x, 0.01), FAR)
        if again is None or not again.run.value < end.run.value - 1e-9 * steps.height:
            search.move(end.run.x.copy(), end.multipliers)
            break
        steps = again
    end, run = search.latest, search.latest.run
    end.is_strict_minimum = (
        not (steps.is_bent or end.broken)
        and steps.is_second_order_sufficient()
        and derivatives_match(end, steps.J)
    )
    return search.constraints.confirm(run.x) and search.evaluator.confirm(run.x, run.value)


def _with_fitting_scales(start: Iterate) -> Iterate:
    """Return `start` with scales that reach the rows that it misses, and fit within the bounds."""
    constraints, run, scales = start.constraints, start.run, start.scales
    misses = np.abs(constraints.excess(start.values))
    reaches = constraints.reaches(run.x, start.sizes[None])[0]
    if (is_missed := (misses > 0) & (reaches > 0)).any():
        scales = scales * max(np.median(misses[is_missed] / reaches[is_missed]), 1.0)
    if (box := start.evaluator.function.box) is not None:
        widths = box.upper - box.lower
        scales = np.where(widths > 0, np.minimum(scales, SHRINKAGE * widths), scales)
    return Iterate(
        start.evaluator, constraints, run, start.x0, start.values, start.multipliers, scales
    )


def _sparse_derivatives(search: Iterates) -> tuple[Jacobian, Hessian] | None:
    """Return the derivatives, if they are sparse and their systems can be factorised."""
    sizes, weights = (
        search.latest.sizes,
        1 + np.random.default_rng(0).random(search.constraints.size),
    )
    x = generic_point(search.latest.run.x, sizes, search.evaluator.function.box)
    if (jacobian := sparse_rows(search.constraints, x, sizes)) is None:
        return None
    if (hessian := sparse_hessian(search.evaluator, search.constraints, x, weights, sizes)) is None:
        return None
    # A wide band means that all variables are near neighbours, which suits L-BFGS.
    is_affordable = SparseSystems(jacobian(x), hessian(x, weights)).cost < 2e7 + 10 * len(x) ** 2
    return (jacobian, hessian) if is_affordable else None


def _follow(
    search: Iterates,
    derivatives: tuple[Jacobian, Hessian],
    x: Floats,
    barrier: float,
    is_soft: bool = False,
) -> InteriorPoint | None:
    """Return the method at the end of its steps from x, unless they fail."""
    for _ in range(MAX_GROWTHS):
        depths = min(math.sqrt(barrier), 0.01) * search.latest.sizes
        search.stand_at(push_inside(x, search.evaluator.function.box, depths), _InteriorPoint())
        start = search.latest
        if not (math.isfinite(start.run.value) and np.isfinite(start.values).all()):
            break
        steps = InteriorPoint(start, search.move, derivatives, barrier, is_soft)
        if steps.solve():
            return steps
        if not steps.has_outgrown:
            break
        x = steps.run.x.copy()
        search.rescale()
    return None
