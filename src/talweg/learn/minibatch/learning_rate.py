"""The default learning rate of SGD: 1/L, with the Lipschitz constant L from power iteration."""

import math
from ctypes import addressof
from dataclasses import replace

import numpy as np

from talweg.learn.data.dataset import Rows
from talweg.learn.trainer import Trainer
from talweg.methods.first_order.power_iteration import largest_curvature
from talweg.native.kernel import Floats, kernel
from talweg.problem.budget import Budget
from talweg.problem.evaluator import Evaluator
from talweg.problem.objective import objective_at

_SAMPLE_ROWS = 256  # The smaller a minibatch, the more its curvature varies, so the more are used.
_FALLBACK_RATE = 0.01


def default_learning_rate(trainer: Trainer, order: Rows) -> float:
    """Return 1/L, where L is the largest curvature of the first minibatches at the start."""
    size, data = trainer.config.batch_size, trainer.data
    batch, x = trainer.loss.batch(data, size), trainer.state.x.astype(np.float64)
    function = replace(batch.function, single=False)
    evaluator, L = Evaluator(function, x, None if trainer.loss.is_traced else False), 0.0
    for first in range(0, min(data.size - size + 1, max(_SAMPLE_ROWS, 2 * size)), size):
        batch.fill(data, order, first)
        evaluator.begin(Budget(math.inf, math.inf, progress=False))
        v, w = np.empty_like(x), np.empty_like(x)
        curvature = _largest_curvature(addressof(evaluator.objective), x, v, w)
        L = max(L, curvature) if math.isfinite(curvature) else L
    rate = 1 / (L + trainer.config.method.options["weight_decay"]) if L else _FALLBACK_RATE
    trainer.notes.append(
        f"The learning rate was {rate:.3g}" + (", which is 1/L at the start." if L else ".")
    )
    return rate


@kernel
def _largest_curvature(objective: int, x: Floats, v: Floats, w: Floats) -> float:
    return largest_curvature(objective_at(objective), x, v, w)
