"""A central-difference check of the user's gradient, which names the wrong components."""

import math

import numpy as np

from talweg.native.kernel import Floats
from talweg.problem.evaluator import Derivatives
from talweg.verdict.finding import WrongSlope
from talweg.verdict.local_problem import LocalProblem
from talweg.verdict.thresholds import FD_STEP, MISFIT, SIGNIFICANT

MOST_NAMED = 100
"""Wrong components after which the search ends, as each costs a bisection's evaluations."""


def is_gradient_random(problem: LocalProblem) -> bool:
    """Whether the user's gradient differs between two calls at x by more than rounding."""
    if problem.g is None or problem.evaluator.derivatives is not Derivatives.GIVEN:
        return False
    again = np.empty_like(problem.g)
    problem.evaluator.value_and_gradient(problem.x, again)
    return bool(np.abs(again - problem.g).max() > MISFIT * np.abs(problem.g).max())


def wrong_slopes(problem: LocalProblem, noise: float) -> list[WrongSlope]:
    """Compare the user's gradient with central differences, a little way from x.

    At x itself, a derivative that is wrong by a factor vanishes too. The set of variables is
    bisected, so a few wrong components among many cost few calls.
    """
    if problem.evaluator.derivatives is not Derivatives.GIVEN:
        return []
    (lower, upper), x = problem.limits, problem.x
    steps = np.where(upper - x >= x - lower, 1.0, -1.0) * problem.sizes
    steps *= FD_STEP * np.random.default_rng(0).uniform(0.5, 1.0, len(x))
    steps = (problem.inside(x + 2 * steps) - x) / 2
    found, waiting = list[WrongSlope](), [np.flatnonzero(steps)]
    while waiting and len(found) < MOST_NAMED:
        subset, v = waiting.pop(), np.zeros_like(x)
        v[subset] = steps[subset]
        if len(subset) > 1 and _disagree(*_slopes(problem, v), MISFIT**2 / len(subset), noise):
            waiting += np.array_split(subset, 2)[::-1]
        elif len(subset) == 1:
            # A kink may lie within one difference, but hardly within two.
            pairs = [_slopes(problem, t * v) for t in (1.0, MISFIT)]
            if _disagree(*pairs[0], MISFIT**2, noise) and _disagree(*pairs[1], MISFIT**2, 0.0):
                i = int(subset[0])
                found.append(WrongSlope(i, *np.divide(pairs[0], v[i]).tolist()))
    return found


def _disagree(given: float, measured: float, rtol: float, noise: float) -> bool:
    return abs(given - measured) > rtol * abs(measured) + SIGNIFICANT * noise


def _slopes(problem: LocalProblem, v: Floats) -> tuple[float, float]:
    """Return the slope along v at x + v, by the gradient and by the values."""
    g = np.empty_like(v)
    problem.evaluator.value_and_gradient(problem.x + v, g)
    measured = problem.value(problem.x + 1.5 * v) - problem.value(problem.x + 0.5 * v)
    return float(g[v != 0] @ v[v != 0]), measured if math.isfinite(measured) else math.nan
