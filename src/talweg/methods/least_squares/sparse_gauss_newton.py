"""The Levenberg-Marquardt method with a sparse Jacobian, which is never made dense.

Each step solves (J'J + λ diag(J'J)) p = -J'r and is projected onto the bounds. The gain ratio
updates λ by the rule of Nielsen (1999).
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

MAX_STEPS = 200  # A safeguard against slow linear convergence. The run then ends as stalled.
LEAST_DAMPING = 4 * EPS

Linearize = Callable[[Floats], tuple[Floats, Any]]
"""Returns the residuals and their Jacobian at a point."""
Accept = Callable[[Run, Floats, float], None]
"""Moves a run to a point with its value, as one step."""


class _SparseGaussNewton(PythonMethod):
    name = "gauss-newton"


SPARSE_GAUSS_NEWTON = _SparseGaussNewton()


def sparse_levenberg_marquardt(
    run: Run, evaluator: Evaluator, linearize: Linearize, accept: Accept, ftol: float, xtol: float
) -> None:
    """Advance a run whose start has been evaluated. Its `stop` is STALLED if it does not converge.

    It ends early once a lightly damped step changes the sum of squares by less than the fraction
    `ftol`, or x by less than the fraction `xtol`.
    """
    steps = _Steps(run, evaluator, linearize, accept)
    stop = Stop.NOT_YET if math.isfinite(run.value) else run.stop
    while not stop and run.nit < MAX_STEPS:
        x, f = run.x.copy(), run.value
        stop = steps.step()
        if not stop and steps.damping < 1e-2 and (ftol or xtol):
            run.progress.ftol, run.progress.xtol = ftol, xtol * np.abs(x).max()
            run.progress.step_length = np.abs(run.x - x).max()
            if f - run.value <= ftol * f:
                stop = Stop.VALUE
            elif run.progress.step_length <= run.progress.xtol:
                stop = Stop.STEP
    run.finish(stop or Stop.STALLED)


class _Steps:
    """The iterations of `run`, with the damping that they carry from one to the next."""

    def __init__(
        self, run: Run, evaluator: Evaluator, linearize: Linearize, accept: Accept
    ) -> None:
        self.run, self.evaluator, self.linearize, self.accept = run, evaluator, linearize, accept
        budget = evaluator.budget
        self.equations = NormalEquations(lambda: None if budget is None else budget.check(1))
        self.damping, self.last_predicted = 1e-4, math.inf

    def step(self) -> Stop:
        """Increase the damping until a step lowers the sum of squares, or return why none does."""
        run, equations, evaluator = self.run, self.equations, self.evaluator
        x, f, box = run.x.copy(), run.value, evaluator.function.box
        r, J = self.linearize(x)
        equations.set_jacobian(J)
        g, is_free = J.T @ r, np.full(len(x), True)
        run.gradient[:] = 2 * g
        if box is not None:
            is_free = ((x > box.lower) | (g < 0)) & ((x < box.upper) | (g > 0))
        noise, is_first = 4 * EPS * f + 100 * EPS * EPS * _dot(equations.diagonal * x, x), True
        for growth in 2.0 ** np.arange(1, 12):
            trial = clip(x + equations.step(g, self.damping, is_free), box)
            p = trial - x
            predicted = -2 * _dot(g, p) - _dot(Jp := J @ p, Jp)
            is_small = abs(predicted) < 1000 * noise
            if abs(predicted) <= noise or (is_small and predicted > 0.9 * self.last_predicted):
                if is_first and self.damping > LEAST_DAMPING:  # Retry with the least damping.
                    self.damping, is_first = LEAST_DAMPING, False
                    continue
                has_converged = self.damping < 1 or self.last_predicted < 1000 * noise
                return Stop.ROUNDING if has_converged else Stop.STALLED
            if predicted > 0:
                actual = f - (value := evaluator.value(trial))
                is_below_noise = is_small and abs(actual) < 1000 * noise
                if actual > 0 or is_below_noise:
                    self.accept(run, trial, value)
                    if not is_below_noise:
                        self.damping *= damping_factor(actual / predicted, 0.01)
                    self.damping, self.last_predicted = max(self.damping, LEAST_DAMPING), predicted
                    return Stop.NOT_YET
            self.damping, is_first = self.damping * growth, False
        return Stop.STALLED


def _dot(a: Floats, b: Floats) -> float:
    return float(np.einsum("i,i", a, b))
