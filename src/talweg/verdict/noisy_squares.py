"""The optimality test for noisy least squares: the Gauss-Newton model, confirmed by 2n probes.

The probes lie along directions that are conjugate under J'J, at the distance where the sum of
squares should rise clear of its noise. They show that J is no artefact of that noise, that it
determines every variable, and that nothing nearby is lower.
"""

import math

import numpy as np

from talweg.native.kernel import Floats
from talweg.problem.blackbox.noise import ROUNDING
from talweg.problem.bounds import clip
from talweg.problem.residuals import SquaresEvaluator
from talweg.verdict.local_problem import sizes_of
from talweg.verdict.thresholds import SIGNIFICANT, VISIBLE

_RISE = VISIBLE / 2
"""Of each probe, in units of the noise. The second difference of a pair is then visible."""


def is_minimum(evaluator: SquaresEvaluator, x: Floats, x0: Floats, noise: float) -> bool:
    """Whether x is a strict minimum of a sum of squares whose values have this `noise`."""
    (r, J), box = evaluator.linearize(x), evaluator.function.box
    rounding = ROUNDING * np.linalg.norm(np.abs(J) @ np.abs(x))
    noise = max(noise, float(rounding**2))  # Noise in proportion to the residuals may vanish.
    is_free = np.ones(len(x), bool)
    if box is not None:
        g = r @ J
        is_free = ~(((x <= box.lower) & (g >= 0)) | ((x >= box.upper) & (g <= 0)))
    Q, R = np.linalg.qr(J[:, is_free])
    if len(R) < is_free.sum() or not np.abs(R.diagonal()).min(initial=math.inf) > 0:
        return False
    V = np.zeros((len(R), len(x)))
    V[:, is_free] = math.sqrt(_RISE * noise) * np.linalg.inv(R).T
    is_stationary = np.square(r @ Q).sum() <= SIGNIFICANT * noise
    # Longer probes would leave the trusted distance, and the data hardly determine their variables.
    V /= np.maximum(np.max(np.abs(V) / sizes_of(x, x0), axis=1, keepdims=True), 1.0)
    with evaluator.probing():
        return bool(is_stationary and all(_rises(evaluator, x, J, v, noise) for v in V))


def _rises(evaluator: SquaresEvaluator, x: Floats, J: Floats, v: Floats, noise: float) -> bool:
    """Whether the residuals at x ± v agree with the model, and their squares are higher."""
    ahead, behind = (clip(x + side * v, evaluator.function.box) for side in (1, -1))
    (front, up), (back, down) = evaluator.probe(x, ahead), evaluator.probe(x, behind)
    change, rises = J @ (ahead - behind), (up, down)
    # Along a direction that only the noise in J has given a slope, all of the change is missing.
    is_linear = np.linalg.norm(front - back - change) <= np.linalg.norm(change) / 2
    margin = SIGNIFICANT * noise
    return bool(is_linear and min(rises) >= -margin and sum(rises) > margin)
