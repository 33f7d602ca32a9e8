"""The default search for a sum of squares: one run, and others where that has lost its way."""

import math
from dataclasses import replace

import numpy as np

from talweg.methods.gauss_newton import Ending, GaussNewton, ending_of
from talweg.methods.run import Run
from talweg.methods.search import Stop
from talweg.native.kernel import Floats
from talweg.solve.solving import Solve

MAX_STEPS = 1000
"""Of one run. If it needs more, the residuals are too large for Gauss-Newton steps."""

DEFAULT = GaussNewton()
_LOST = (Ending.OPEN.value, Ending.DEGENERATE.value)
_FREE = (Stop.ROUNDING, Stop.STALLED)


def descend(solve: Solve, x0: Floats, method: GaussNewton | None = None) -> Run:
    """Return the best of the runs from x0. Its `stop` is STALLED if it has not converged."""
    method = method or DEFAULT
    best = solve.try_for(MAX_STEPS, method, x0)
    if best.stop is Stop.STALLED and not best.progress.started:
        x0 = _beside(solve, x0)  # The derivatives are infinite there, as that of sqrt is at 0.
        best = solve.try_for(MAX_STEPS, method, x0)
    if ending_of(best) not in _LOST or best.value == 0:
        return best
    for other in (replace(method, patience=0), replace(method, radius=0.01, patience=100)):
        if best.stop not in _FREE or ending_of(best) not in _LOST:
            break
        run = solve.try_for(MAX_STEPS, other, x0)
        is_sound = ending_of(run) not in _LOST
        if run.value < best.value + (1e-9 if is_sound else -1e-9) * abs(best.value):
            best = run
        elif run.stop not in _FREE:
            best.stop = run.stop
    solve.return_to(best)
    return best


def _beside(solve: Solve, x: Floats) -> Floats:
    """Return a point near x, within the bounds, at which the function is finite. Or else x."""
    box = solve.evaluator.function.box
    for shift in (1e-6, -1e-6):
        near = x + shift * np.where(x, np.abs(x), 1.0)
        if box is not None:
            near = np.clip(np.where(near == np.clip(near, *box), near, 2 * x - near), *box)
        if math.isfinite(solve.evaluator.value(near)):
            return near
    return x
