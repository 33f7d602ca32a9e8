"""Levenberg and Marquardt's method with a sparse Jacobian, which is never made dense.

The damping follows Nielsen (1999).
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from talweg.methods.damping import damping_factor
from talweg.methods.least_squares.normal_equations import NormalEquations
from talweg.methods.python_method import PythonMethod
from talweg.methods.run import Run
from talweg.methods.search import Stop
from talweg.native.kernel import Floats
from talweg.native.vectors import EPS
from talweg.problem.bounds import clip
from talweg.problem.evaluator import Evaluator

MAX_STEPS = 200
LEAST_DAMPING = 4 * EPS

Linearize = Callable[[Floats], tuple[Floats, Any]]
"""Returns the residuals and their Jacobian at a point."""
Accept = Callable[[Run, Floats, float], None]
"""Moves a run to a point with its value, as one step."""


class _SparseGaussNewton(PythonMethod):
    name = "gauss-newton"


SPARSE_GAUSS_NEWTON = _SparseGaussNewton()


def descend_sparsely(
    run: Run, evaluator: Evaluator, linearize: Linearize, accept: Accept, fall: float, stride: float
) -> None:
    """Advance a run whose start has been evaluated. Its `stop` is STALLED if it has not converged.

    It ends early once an undamped step changes the squares, or x, by the share `fall` or `stride`.
    """
    steps = _Steps(run, evaluator, linearize, accept)
    stop = Stop.NOT_YET if math.isfinite(run.value) else run.stop
    while not stop and run.nit < MAX_STEPS:
        x, f = run.x.copy(), run.value
        stop = steps.take_one()
        if not stop and steps.damping < 1e-2 and (fall or stride):
            run.progress.ftol, run.progress.xtol = fall, stride * np.abs(x).max()
            run.progress.step_length = np.abs(run.x - x).max()
            if f - run.value <= fall * f:
                stop = Stop.VALUE
            elif run.progress.step_length <= run.progress.xtol:
                stop = Stop.STEP
    run.finish(stop or Stop.STALLED)


class _Steps:
    """Moves `run`, and keeps what one step learns for the next."""

    def __init__(
        self, run: Run, evaluator: Evaluator, linearize: Linearize, accept: Accept
    ) -> None:
        self.run, self.evaluator, self.linearize, self.accept = run, evaluator, linearize, accept
        watch = evaluator.watch
        self.equations = NormalEquations(lambda: None if watch is None else watch.check(1))
        self.damping, self.last_promise = 1e-4, math.inf

    def take_one(self) -> Stop:
        """Raise the damping until a step lowers the squares, or return why none does."""
        run, equations, evaluator = self.run, self.equations, self.evaluator
        x, f, box = run.x.copy(), run.value, evaluator.function.box
        r, J = self.linearize(x)
        equations.take(J)
        g, is_free = J.T @ r, np.full(len(x), True)
        run.gradient[:] = 2 * g
        if box is not None:
            is_free = ((x > box.lower) | (g < 0)) & ((x < box.upper) | (g > 0))
        noise, is_first = 4 * EPS * f + 100 * EPS * EPS * _dot(equations.diagonal * x, x), True
        for growth in 2.0 ** np.arange(1, 12):
            trial = clip(x + equations.step(g, self.damping, is_free), box)
            p = trial - x
            promise = -2 * _dot(g, p) - _dot(moved := J @ p, moved)
            is_faint = abs(promise) < 1000 * noise
            if abs(promise) <= noise or (is_faint and promise > 0.9 * self.last_promise):
                if is_first and self.damping > LEAST_DAMPING:  # That may be what holds it back.
                    self.damping, is_first = LEAST_DAMPING, False
                    continue
                has_arrived = self.damping < 1 or self.last_promise < 1000 * noise
                return Stop.ROUNDING if has_arrived else Stop.STALLED
            if promise > 0:
                fall = f - (value := evaluator.value(trial))
                is_blind = is_faint and abs(fall) < 1000 * noise  # Values cannot judge.
                if fall > 0 or is_blind:
                    self.accept(run, trial, value)
                    self.damping *= 1.0 if is_blind else damping_factor(fall / promise, 0.01)
                    self.damping, self.last_promise = max(self.damping, LEAST_DAMPING), promise
                    return Stop.NOT_YET
            self.damping, is_first = self.damping * growth, False
        return Stop.STALLED


def _dot(a: Floats, b: Floats) -> float:
    return float(np.einsum("i,i", a, b))
