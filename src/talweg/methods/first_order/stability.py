"""Diagnosis of a failed first-order run: the stability limit, and where it met NaN."""

from ctypes import addressof
from typing import NamedTuple

import numpy as np

from talweg.methods.first_order.base import FirstOrder
from talweg.methods.first_order.descent import DescentStatus
from talweg.methods.first_order.power_iteration import largest_curvature
from talweg.methods.run import Run
from talweg.native.kernel import Floats, kernel
from talweg.problem.evaluator import Evaluator
from talweg.problem.objective import objective_at


class SavedPoints(NamedTuple):
    proposal: Floats  # the point that the rule would go to next
    last_stable: Floats | None  # as in `Descent`, if it is set


def saved_points(run: Run) -> SavedPoints:
    """Read the memory of a descent, as `open_descent` lays it out."""
    x, _, spare_x, _, last_stable = run.memory[: 5 * run.n].reshape(5, run.n)
    status = DescentStatus.from_buffer(run.memory.data, 5 * x.nbytes)
    proposal = x if run.progress.offset else spare_x
    return SavedPoints(proposal, last_stable if status.has_last_stable else None)


def safe_rate(evaluator: Evaluator, run: Run) -> tuple[float, float] | None:
    """Return the largest stable learning rate of a diverged run, and the curvature that sets it.

    The curvature is that at the start or, if the rate was stable there, that where the value began
    to rise. None means that the method has no stability limit, or that it is not the cause.
    """
    method = run.method
    if not isinstance(method, FirstOrder) or method.largest_safe_rate(1.0) is None:
        return None
    used, decay = method.rate or np.inf, method.weight_decay
    for x in (run.x0, saved_points(run).last_stable):
        if x is not None:
            curvature = _curvature(addressof(evaluator.objective), x, *np.empty((2, run.n))) + decay
            rate = method.largest_safe_rate(curvature) if 0 < curvature < np.inf else None
            if rate is not None and rate < used:
                return rate, curvature
    return None


def refused_point(run: Run) -> Floats:
    """Return the point at which a run found NaN: the next, if it follows an update rule."""
    follows_rule = isinstance(run.method, FirstOrder) and run.method.follows_rule
    if follows_rule and run.progress.started and np.isfinite(run.gradient).all():
        return saved_points(run).proposal
    return run.x


@kernel
def _curvature(objective: int, x: Floats, v: Floats, w: Floats) -> float:
    return largest_curvature(objective_at(objective), x, v, w)
