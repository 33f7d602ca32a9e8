"""The lowest value that a function can reach while some of its variables are held."""

import math
from contextlib import suppress

from talweg.methods.bfgs import BFGS
from talweg.methods.gauss_newton import GaussNewton
from talweg.methods.run import Run, Tolerances
from talweg.native.kernel import Floats
from talweg.problem.residuals import SquaresEvaluator
from talweg.verdict.finding import Point
from talweg.verdict.probe import Probe

_TOLERANCES = Tolerances(maxiter=200)


def lowest_holding(probe: Probe, held: list[int], z: Floats) -> Point:
    """Search from z in all variables but the `held` ones, unless it is as good as x already."""
    evaluator, start = probe.evaluator, Point(z, probe.value(z))
    if len(held) == len(z) or not probe.noise < abs(start.value - probe.f) < math.inf:
        return start
    has_squares = type(evaluator) is SquaresEvaluator or evaluator.residual_count > 2 * len(z)
    run = Run(GaussNewton() if has_squares else BFGS(), z, _TOLERANCES)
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
