"""The rate 1/L of stochastic gradient descent, where the user gives none."""

import math
from ctypes import addressof
from dataclasses import replace

import numpy as np

from talweg.learn.data import Rows
from talweg.learn.trainer import Trainer
from talweg.methods.first_order.power_iteration import largest_curvature
from talweg.native.kernel import Floats, kernel
from talweg.problem.budget import Watch
from talweg.problem.evaluator import Evaluator
from talweg.problem.objective import objective_at

_ROWS = 256  # About so many are looked at. The smaller a batch, the more its curvature varies.
_WITHOUT_CURVATURE = 0.01


def safe_rate(trainer: Trainer, order: Rows) -> float:
    """Return one over the largest curvature that a few batches have at the start."""
    size, data = trainer.plan.batch_size, trainer.data
    batch, x = trainer.loss.batch(data, size), trainer.state.x.astype(np.float64)
    function = replace(batch.function, single=False)
    evaluator, L = Evaluator(function, x, None if trainer.loss.is_traced else False), 0.0
    for first in range(0, min(data.size - size + 1, max(_ROWS, 2 * size)), size):
        batch.fill(data, order, first)
        evaluator.begin(Watch(math.inf, math.inf, progress=False))
        curvature = _measure(addressof(evaluator.objective), x, np.empty_like(x), np.empty_like(x))
        L = max(L, curvature) if math.isfinite(curvature) else L
    rate = 1 / (L + trainer.plan.method.options["weight_decay"]) if L else _WITHOUT_CURVATURE
    trainer.notes.append(
        f"Its rate was {rate:.3g}" + (", which is 1/L at the start." if L else ".")
    )
    return rate


@kernel
def _measure(objective: int, x: Floats, v: Floats, w: Floats) -> float:
    return largest_curvature(objective_at(objective), x, v, w)
