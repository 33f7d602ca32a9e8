"""The first-order test at a kink, by gradient sampling: is zero in the subdifferential?

That is approximated by the convex hull of nearby gradients. Its vector of least norm gives a
direction, and a step along that either lowers the value or yields a gradient that shortens it.
"""

import math

import numpy as np

from talweg.native.kernel import Floats
from talweg.verdict.local_model import LocalModel, Outcome
from talweg.verdict.local_problem import LocalProblem
from talweg.verdict.thresholds import CLEAR, GROWTH, MISFIT, SIGNIFICANT

MOST_SAMPLES = 200
"""Each solves a least-squares problem over all before it."""


def is_stationary(problem: LocalProblem, model: LocalModel) -> int:
    """Return DEGENERATE if it is, SLOPE with a `lowest` point if not, or INCONCLUSIVE."""
    from scipy.optimize import nnls

    x, info, random = problem.x, model.info, np.random.default_rng(0)
    (lower, upper), widths = problem.limits, np.abs(model.widths)
    step = widths * random.uniform(-1, 1, len(x))
    if problem.g is not None:  # Exact gradients can be sampled as near as the values are clear.
        while problem.value(x + step) - info.value > CLEAR * info.noise:
            step, widths = step / 2, widths / 2
    samples: list[Floats] = []
    for _ in range(MOST_SAMPLES // 2):
        for z in (problem.inside(x + step), problem.inside(x - step)):
            if (value := problem.value(z)) < info.value - SIGNIFICANT * info.noise:
                model.lowest[:], info.lowest = z, value
                return Outcome.SLOPE
            samples.append(_scaled_gradient(problem, z, widths))
        G = np.transpose(samples)
        if not 0 < (steepest := np.abs(G).max()) < math.inf:
            break
        # The weights that solve this are in proportion to those of the shortest vector.
        A = np.vstack([G / steepest, np.ones(len(samples))])
        weights = nnls(A, np.eye(1, len(x) + 1, len(x))[0])[0]
        shortest = G @ (weights / weights.sum())
        shortest[((x <= lower) & (shortest > 0)) | ((x >= upper) & (shortest < 0))] = 0.0
        if (longest := np.abs(shortest).max()) <= info.noise:
            return Outcome.DEGENERATE
        step = widths * (MISFIT * random.uniform(-1, 1, len(x)) - shortest / longest)
    return Outcome.INCONCLUSIVE


def _scaled_gradient(problem: LocalProblem, z: Floats, widths: Floats) -> Floats:
    """Return by how much a step of each variable's width would change the value at z."""
    g = np.zeros_like(z)
    if problem.g is not None:
        problem.evaluator.value_and_gradient(z, g)
        return np.where(widths, g * widths, 0.0)
    for i in np.flatnonzero(widths).tolist():
        v = np.zeros_like(z)
        v[i] = GROWTH * widths[i]
        g[i] = (problem.value(z + v) - problem.value(z - v)) / (2 * GROWTH)
    return g
