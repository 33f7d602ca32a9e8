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

COLD, WARM = 1e-2, 1e-8
"""The initial barrier parameter for a cold start, and for a warm start near a minimum."""
MAX_ESCAPES = 3
MAX_RESCALINGS = 4


class _InteriorPoint(PythonMethod):
    name = "interior-point"


def run_interior_point(search: Iterates, is_near: bool) -> bool:
    """Go on from the latest iterate, and return whether that converged."""
    start = search.latest
    x = start.run.x.copy()
    search.latest = start = _with_fitting_scales(start)
    if (derivatives := _sparse_derivatives(search)) is None:
        return False
    solver = _run(search, derivatives, x, WARM if is_near else COLD)
    if solver is None:  # The Jacobian may be degenerate at the start, as for a straight chain.
        search.latest = start
        if (solver := _run(search, derivatives, x, COLD, is_soft=True)) is None:
            return False
    for _ in range(MAX_ESCAPES):
        end = search.latest
        if not solver.has_negative_curvature:
            break
        again = _run(search, derivatives, search.perturbed(end.run.x, 0.01), COLD)
        if again is None or not again.run.value < end.run.value - 1e-9 * solver.height:
            search.move(end.run.x.copy(), end.multipliers)
            break
        solver = again
    end, run = search.latest, search.latest.run
    end.is_strict_minimum = (
        not (solver.has_negative_curvature or end.violated)
        and solver.is_second_order_sufficient()
        and derivatives_match(end, solver.J)
    )
    return search.constraints.confirm(run.x) and search.evaluator.confirm(run.x, run.value)


def _with_fitting_scales(start: Iterate) -> Iterate:
    """Return `start` with scales large enough to remove its violations, but within the bounds."""
    constraints, run, scales = start.constraints, start.run, start.scales
    violations = np.abs(constraints.excess(start.values))
    reaches = constraints.reaches(run.x, start.sizes[None])[0]
    if (is_violated := (violations > 0) & (reaches > 0)).any():
        scales = scales * max(np.median(violations[is_violated] / reaches[is_violated]), 1.0)
    if (box := start.evaluator.function.box) is not None:
        widths = box.upper - box.lower
        scales = np.where(widths > 0, np.minimum(scales, SHRINKAGE * widths), scales)
    return Iterate(
        start.evaluator, constraints, run, start.x0, start.values, start.multipliers, scales
    )


def _sparse_derivatives(search: Iterates) -> tuple[Jacobian, Hessian] | None:
    """Return the derivatives, if they are sparse and their systems can be factorised."""
    sizes = search.latest.sizes
    weights = 1 + np.random.default_rng(0).random(search.constraints.size)
    x = generic_point(search.latest.run.x, sizes, search.evaluator.function.box)
    if (jacobian := sparse_rows(search.constraints, x, sizes)) is None:
        return None
    if (hessian := sparse_hessian(search.evaluator, search.constraints, x, weights, sizes)) is None:
        return None
    # A wide band means that all variables are near neighbours, which suits L-BFGS.
    is_affordable = SparseSystems(jacobian(x), hessian(x, weights)).cost < 2e7 + 10 * len(x) ** 2
    return (jacobian, hessian) if is_affordable else None


def _run(
    search: Iterates,
    derivatives: tuple[Jacobian, Hessian],
    x: Floats,
    barrier: float,
    is_soft: bool = False,
) -> InteriorPoint | None:
    """Return the method at the end of its steps from x, unless they fail."""
    for _ in range(MAX_RESCALINGS):
        depths = min(math.sqrt(barrier), 0.01) * search.latest.sizes
        search.start_at(push_inside(x, search.evaluator.function.box, depths), _InteriorPoint())
        start = search.latest
        if not (math.isfinite(start.run.value) and np.isfinite(start.values).all()):
            break
        solver = InteriorPoint(start, search.move, derivatives, barrier, is_soft)
        if solver.solve():
            return solver
        if not solver.has_outgrown:
            break
        x = solver.run.x.copy()
        search.rescale()
    return None
