"""Levenberg and Marquardt's method with a sparse Jacobian, which is never made dense.

The damping follows Nielsen (1999).
"""

import math
from dataclasses import dataclass

import numpy as np

from talweg.methods.lbfgs import LBFGS
from talweg.methods.run import Run, Tolerances
from talweg.methods.search import Stop
from talweg.native.kernel import Floats
from talweg.native.vectors import EPS
from talweg.problem.residuals import SquaresEvaluator
from talweg.solve.normal_equations import NormalEquations
from talweg.solve.solving import Solve

MAX_STEPS = 200
LEAST_DAMPING = 4 * EPS


@dataclass(frozen=True, repr=False)
class _Standing(LBFGS):
    """Holds the point for the steps that are made here."""

    memory: int = 1
    name = "gauss-newton"

    def inverse_hessian(self, state: Floats, n: int) -> None:
        return None


def descend_sparsely(solve: Solve, evaluator: SquaresEvaluator, x0: Floats) -> Run:
    """Return a run from x0. Its `stop` is STALLED if it has not converged."""
    run = solve.search(_Standing(), x0, Tolerances(maxiter=0))
    run.tolerances, damping = solve.settings.tolerances, 1e-4
    if run.stop in (Stop.ITERATIONS, Stop.GRADIENT) and run.tolerances.maxiter:
        run.stop = Stop.STALLED
    while run.stop is Stop.STALLED and solve.nit < MAX_STEPS and damping < math.inf:
        damping = _step(solve, evaluator, run, damping)
    return run


def _step(solve: Solve, evaluator: SquaresEvaluator, run: Run, damping: float) -> float:
    """Raise the damping until a step lowers the squares. Return the next; at the end, infinity."""
    x, f, box = run.x.copy(), run.value, evaluator.function.box
    r, J = evaluator.linearize(x)
    equations, g = NormalEquations(J, lambda: solve.watch.check(1)), J.T @ r
    run.gradient[:], is_free = 2 * g, np.full(len(x), True)
    if box is not None:
        is_free = ((x > box.lower) | (g < 0)) & ((x < box.upper) | (g > 0))
    noise, is_first = 4 * EPS * f + 100 * EPS * EPS * _dot(equations.diagonal * x, x), True
    for growth in 2.0 ** np.arange(1, 12):
        trial = x + equations.step(g, damping, is_free)
        p = (trial := trial if box is None else np.clip(trial, *box)) - x
        promise = -2 * _dot(g, p) - _dot(moved := J @ p, moved)
        if abs(promise) <= noise:
            if is_first and damping > LEAST_DAMPING:  # It may be the damping that holds it back.
                damping, is_first = LEAST_DAMPING, False
                continue
            run.stop = Stop.ROUNDING if damping < 1 else Stop.STALLED
            break
        if promise > 0:
            fall = f - (value := evaluator.value(trial))
            is_blind = promise < 1000 * noise and abs(fall) < 1000 * noise  # Values cannot judge.
            if fall > 0 or is_blind:
                solve.jump(run, trial, value)
                share = 1 - (2 * min(fall / promise, 1.0) - 1) ** 3
                return max(damping * (1.0 if is_blind else max(share, 0.01)), LEAST_DAMPING)
        damping, is_first = damping * growth, False
    return math.inf


def _dot(a: Floats, b: Floats) -> float:
    return float(np.einsum("i,i", a, b))
