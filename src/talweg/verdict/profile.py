"""The lowest value that a function can reach while some of its variables are held."""

import math
from contextlib import suppress

from talweg.methods.bfgs import BFGS
from talweg.methods.gauss_newton import MAX_VARIABLES, GaussNewton
from talweg.methods.lbfgs import LBFGS
from talweg.methods.method import Method
from talweg.methods.run import Run, Tolerances
from talweg.native.kernel import Floats
from talweg.problem.evaluator import Evaluator
from talweg.problem.residuals import SquaresEvaluator
from talweg.verdict.finding import Point
from talweg.verdict.probe import Probe

_TOLERANCES = Tolerances(maxiter=200)


def lowest_holding(probe: Probe, held: list[int], z: Floats) -> Point:
    """Search from z in all variables but the `held` ones, unless it is as good as x already."""
    evaluator, start = probe.evaluator, Point(z, probe.value(z))
    if len(held) == len(z) or not probe.noise < abs(start.value - probe.f) < math.inf:
        return start
    run = Run(_method_for(evaluator, len(z)), z, _TOLERANCES)
    objective, box = evaluator.objective, probe.pinned(held, z)
    kept = objective.lower, objective.upper
    objective.lower, objective.upper = box.lower.ctypes.data, box.upper.ctypes.data
    try:
        with suppress(Exception):
            run.advance(evaluator)
    finally:
        objective.lower, objective.upper = kept
    end = run.x.copy()
    return min(start, Point(end, probe.value(end)), key=lambda point: point.value)


def _method_for(evaluator: Evaluator, n: int) -> Method:
    if n > MAX_VARIABLES:
        return LBFGS()
    has_squares = type(evaluator) is SquaresEvaluator or evaluator.residual_count > 2 * n
    return GaussNewton() if has_squares else BFGS()
