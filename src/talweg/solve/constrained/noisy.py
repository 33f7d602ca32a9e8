"""The KKT and second-order conditions under noise, tested on the Lagrangian in the tangent space.

Penalties would multiply the noise of the constraints. So this tests the conditions as Nocedal and
Wright state them (theorem 12.6): the multipliers have the right signs, and f - λ'c has a strict
minimum in the null space of the strongly active constraints and bounds.
"""

import math

import numpy as np
from numpy.typing import NDArray

from talweg.methods.run import Run, Tolerances
from talweg.methods.search import Stop
from talweg.native.kernel import Floats
from talweg.problem.blackbox.differences import Sign
from talweg.problem.blackbox.noise_level import find_noise
from talweg.problem.bounds import Box
from talweg.problem.evaluator import Evaluator
from talweg.solve.assessment import assess
from talweg.solve.noisy import NoisySolve
from talweg.solve.sizes import default_method
from talweg.solve.solving import Solve
from talweg.verdict.finding import Finding, Point
from talweg.verdict.iterate import Iterate
from talweg.verdict.local_problem import sizes_of, unit
from talweg.verdict.thresholds import FAR, MISFIT, SIGNIFICANT
from talweg.verdict.verdict import Test, Verdict


def judge_on_tangent(iterate: Iterate) -> Finding | None:
    """Return a strict minimum or a lower point, or None if the test cannot tell."""
    run, evaluator, constraints = iterate.run, iterate.evaluator, iterate.constraints
    x, m, sizes = run.x, constraints.size, sizes_of(iterate.run.x, iterate.x0)
    with evaluator.probing():
        g, J = evaluator.gradient(x) * sizes, constraints.jacobian(x)
    normals = np.vstack([J * sizes, np.eye(run.n)])  # The bounds come after the constraints.
    if not (np.isfinite(normals).all() and np.isfinite(g).all()):
        return None
    lengths = np.linalg.norm(normals, axis=1)
    normals /= np.where(lengths > 0, lengths, 1.0)[:, None]
    at_lower, at_upper = _sides(iterate)
    is_held = at_lower | at_upper
    while True:  # Release the weakest, until all multipliers stand clear of the noise.
        slopes = np.zeros(len(normals))
        slopes[is_held] = np.linalg.lstsq(normals[is_held].T, g)[0]
        multipliers = slopes[:m] / np.where(lengths[:m] > 0, lengths[:m], 1.0)
        noise = iterate.objective_noise + float(np.abs(multipliers) @ constraints.noise)
        rises = FAR * np.where(at_lower, slopes, -slopes)
        rises[~is_held | (at_lower & at_upper)] = math.inf
        if rises.min() > SIGNIFICANT * noise:
            break
        is_held[rises.argmin()] = False
    _, singular, basis = np.linalg.svd(normals[is_held])
    if singular.min(initial=1.0) < MISFIT:
        return None  # Noisy normals that are nearly dependent do not determine the tangent space.
    tangents = basis[len(singular) :] * sizes
    tangents[:, is_held[m:]] = 0.0

    finding = _judge_lagrangian(iterate, multipliers, tangents, noise)
    if finding is not None:
        finding.run, finding.is_noisy = run, True
        finding.held = np.flatnonzero(is_held[m:] & (at_lower != at_upper)[m:]).tolist()
        if finding.verdict is Verdict.MINIMUM:
            iterate.multipliers = multipliers
    return finding


def _sides(iterate: Iterate) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return which constraints and variables are at their lower limits, and which at the upper."""
    x, box, limits = iterate.run.x, iterate.evaluator.function.box, iterate.constraints.limits
    gaps = np.abs(iterate.values - limits)
    rows = iterate.is_active & (gaps == gaps.min(axis=0))
    variables = np.zeros((2, len(x)), bool) if box is None else x == np.array(box)
    lower, upper = np.hstack([rows, variables])
    return lower, upper


def _judge_lagrangian(
    iterate: Iterate, multipliers: Floats, tangents: Floats, noise: float
) -> Finding | None:
    x, evaluator, constraints = iterate.run.x, iterate.evaluator, iterate.constraints
    finding = Finding(Verdict.MINIMUM)
    finding.tests, finding.noise = [Test.NOISE, Test.KKT], noise
    if not len(tangents):
        return finding

    def plain(z: Floats) -> float:
        return evaluator.value(z) - float(multipliers @ (constraints.values(z) - iterate.values))

    def lagrangian(y: Floats) -> float:
        """Beyond a bound, extrapolate as a parabola."""
        z = x + y @ tangents
        if ((edge := iterate.inside(z)) == z).all():
            return plain(z)
        near, far = 2 * edge - z, 3 * edge - 2 * z
        if (iterate.inside(far) != far).any():
            return math.nan
        return 3 * (plain(edge) - plain(near)) + plain(far)

    origin = np.zeros(len(tangents))
    trusted = Box(origin - 1, origin + 1)  # Further out, the tangents are far from feasible.
    inner = evaluator.derived(lagrangian, origin, None, constraints.evaluators, trusted)
    found = _judge_origin(inner, origin, noise)
    finding.tests, finding.noise = found.tests, found.noise
    if found.lower is not None:
        z = iterate.inside(x + found.lower.x @ tangents)
        finding.verdict, finding.remaining = Verdict.STALLED, found.remaining
        finding.lower, finding.direction = Point(z, found.lower.value), unit(z - x)
        return finding
    return finding if found.verdict is Verdict.MINIMUM and not len(found.flat) else None


def _judge_origin(evaluator: Evaluator, origin: Floats, noise: float) -> Finding:
    """Test by a response surface, or else by the costlier tests that know more shapes."""
    f = evaluator.value(origin)
    if level := find_noise(evaluator, Sign.SCATTER, origin, f, origin):
        f = level.settle(origin, f)
        hidden = NoisySolve(Solve.around(evaluator), level, origin, f, origin)
        if (found := hidden.search_and_test()) and found.verdict is Verdict.MINIMUM:
            if (decrease := f - found.run.value) > SIGNIFICANT * max(noise, found.noise):
                found.lower, found.remaining = Point(found.run.x, found.run.value), decrease
            return found
    run = Run(default_method(len(origin)), origin, Tolerances())
    run.move(origin, f)
    return assess(Solve.around(evaluator), run, origin, Stop.NOT_YET, False, 0.0, noise)
