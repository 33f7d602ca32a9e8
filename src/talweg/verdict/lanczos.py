"""The matrix-free second-order test: the Lanczos process, from Hessian-vector products.

Conjugate gradients on a random right-hand side are the Lanczos process. They cannot reduce the
residual's part along an eigenvector whose eigenvalue is not positive. So once the residual is below
`MISS_PROBABILITY`, such an eigenvector has been missed with about that probability at most. Their
solution is dominated by the least eigenvalues, so it is the direction that `quadratic` must test.
"""

import math
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from talweg.native.kernel import Floats, helper, kernel, summing
from talweg.native.pointers import address_of, singles_at
from talweg.native.random import nonzero, uniform
from talweg.native.vectors import EPS, copy, fill, largest
from talweg.verdict.active_set import probe_bound
from talweg.verdict.local_model import (
    LocalModel,
    hint_beyond,
    open_model,
    reach,
    rescale,
    rise_beyond,
    room,
    size_from,
    size_of,
)
from talweg.verdict.sections import CONVEX, LONGEST, resolve
from talweg.verdict.thresholds import CLEAR, FAR, FD_STEP, GROWTH, MISFIT, SIGNIFICANT, VISIBLE

Singles = NDArray[np.float32]

MISS_PROBABILITY = 1e-3
SINGULAR = math.sqrt(EPS) / MISFIT
"""The least curvature that differences of gradients can resolve, relative to the greatest.
For differences of values it is FD_STEP."""
MOST_RESCALINGS = 8
"""Each can change a variable's scale by a factor of VISIBLE."""
TREND_SAMPLE = 1024
"""Variables for a regression. One product shows each change only to within a factor of about 3,
and so many give the trend to a few percent."""
STEEPEST_TREND = 4.0
"""Twice the power with which a size enters the change. Steeper, the sizes are no cause: they may
hardly differ, by errors that follow the curvature."""


class LanczosStage(IntEnum):
    """Which direction is sought."""

    NONLINEAR = 0  # along which the gradient is least linear. This also finds the scales.
    LEAST_CURVED = 1
    PATH = 2  # x - x0, which may lead on to an unattained infimum
    NEWTON = 3


class Termination(IntEnum):
    """How the Lanczos process ended, which says what is known of its direction."""

    CONVERGED = 0
    EMPTY = 1  # There is none.
    TRUNCATED = 2  # The budget ran out.
    SINGULAR = 3  # It has next to no curvature, or the function is no parabola along it.


class Krylov(NamedTuple):
    """Vectors in units of the `scales`, which are zero for variables with an active bound.

    Single precision halves their memory. Without gradients, the rows of `axes` hold each
    variable's probe, and the rise, the slope and the curvature along it.
    """

    scales: Singles  # relative to the sizes
    r: Singles
    p: Singles
    axes: Floats


@kernel
def run(
    objective: int,
    x: Floats,
    g: Floats,
    x0: Floats,
    work: Floats,
    scales: Singles,
    axes: Floats,
    stage: int,
    budget: int,
) -> int:
    """Put a direction in V[0], from at most `budget` products, and return its `Termination`."""
    model, n = open_model(objective, x, g, x0, work), len(x)
    first, model.info.has_newton_point = address_of(model.lowest), 0
    krylov, v = Krylov(scales, singles_at(first, n), singles_at(first + 4 * n, n), axes), model.V[0]
    if stage == LanczosStage.NONLINEAR.value:
        if model.info.uses_gradient:
            termination = _equilibrate(model, krylov)
        else:
            termination = _probe_axes(model, krylov)
        for i in range(len(model.widths)):
            model.widths[i] = _step(model, krylov, i)
    elif stage == LanczosStage.PATH.value:
        for i in range(n):
            v[i] = x[i] - x0[i] if scales[i] else 0.0
        termination = Termination.CONVERGED.value
    else:
        termination = _conjugate_gradients(
            model, krylov, stage == LanczosStage.LEAST_CURVED.value, budget
        )
    longest = 0.0
    for i in range(n):
        longest = max(longest, abs(v[i]) / _step(model, krylov, i) if scales[i] else 0.0)
    if not 0 < longest < math.inf:
        return Termination.EMPTY.value if longest == 0 else Termination.SINGULAR.value
    rescale(v, min(1 / longest, LONGEST / reach(model, v)))
    return termination


@helper
def _step(model: LocalModel, krylov: Krylov, i: int) -> float:
    return krylov.scales[i] * size_of(model, i)


@helper
def _single_step(model: LocalModel) -> float:
    """Return the relative step for differences of a given gradient in float32, or else 0.

    It is about the cube root of the precision, as at the usual square root rounding would pass for
    nonlinearity. That grows with √n and rounding does not, so the balance shifts by n^(-1/4).
    """
    precision = 0.0 if model.objective.traced else model.objective.precision
    return precision ** (1 / 3) / len(model.x) ** 0.25


@helper
def _probe_axes(model: LocalModel, krylov: Krylov) -> int:
    """Scale each variable by its own section. The direction mixes those that are no parabola."""
    v, least, termination = model.V[0], math.inf, Termination.EMPTY.value
    widths, rises = krylov.axes[0], krylov.axes[1]
    slopes, curvatures = krylov.axes[2], krylov.axes[3]
    fill(v, 0.0)
    for i in range(len(v)):
        widths[i] = curvatures[i] = 0.0
        if math.isnan(probe_bound(model, i)[1]):
            v[i] = FD_STEP * size_of(model, i)
            section = resolve(model, v, v[:0])
            widths[i], rises[i], slopes[i], v[i] = v[i], section.ahead, section.slope / v[i], 0.0
            if section.shape == CONVEX:
                curvatures[i] = section.ahead + section.behind
                least = min(least, curvatures[i])
    model.info.curvature = least if least < math.inf else CLEAR * model.info.noise
    for i in range(len(v)):
        shrinkage = math.sqrt(least / curvatures[i]) if curvatures[i] else 1.0
        krylov.scales[i] = shrinkage * widths[i] / size_of(model, i)
        if widths[i] and not curvatures[i]:
            v[i], termination = widths[i] * nonzero(i, 0), Termination.SINGULAR.value
    return termination


@helper
def _equilibrate(model: LocalModel, krylov: Krylov) -> int:
    """Scale the variables until a random step changes all partial derivatives about equally.

    The direction is that step if the gradient is linear along it. Otherwise it is the nonlinear
    part, found by comparison with half a step back.
    """
    scales, p, v, n = krylov.scales, krylov.p, model.V[0], len(model.x)
    for i in range(n):
        scales[i] = 0.0 if _is_strongly_active(model, i) else _single_step(model) or FD_STEP
    mean, may_grow = 0.0, True
    for attempt in range(MOST_RESCALINGS):
        for i in range(n):
            p[i] = nonzero(i, attempt)
        _hessian_times(model, krylov, 1.0)
        total, free, small = 0.0, 0, 0
        for i in range(n):
            v[i] = model.gradient[i]
            total, free = total + abs(v[i]), free + (scales[i] != 0)
        mean = total / free
        if attempt == 0 and _remove_trend(model, scales, v, mean):
            continue
        for i in range(n):
            small += 0 < scales[i] < LONGEST and 0 < VISIBLE * abs(v[i]) < mean
        # Among many components, a few change little by chance, but none changes much. To enlarge
        # those few would make them the outliers of the next attempt, and so on for ever.
        may_grow &= small > MISFIT * free
        if not (may_grow or largest(v) > VISIBLE * mean) or attempt == MOST_RESCALINGS - 1:
            break
        for i in range(n):
            if abs(v[i]) >= mean * GROWTH or (may_grow and 0 < abs(v[i]) <= mean / GROWTH):
                scales[i] = _rescaled(scales[i], math.sqrt(mean / abs(v[i])))
    model.info.curvature = mean if 0 < mean < math.inf else CLEAR * model.info.noise
    _hessian_times(model, krylov, -0.5)
    is_linear = mean > 0
    for i in range(n):
        v[i] = (v[i] - model.gradient[i]) / mean
        is_linear &= abs(v[i]) <= MISFIT
    if is_linear:
        _scale_by_diagonal(model, krylov)
        if model.objective.traced:  # An exact gradient needs no check against the values.
            fill(v, 0.0)
            return Termination.CONVERGED.value
    for i in range(n):
        v[i] = (p[i] if is_linear or not 0 < mean < math.inf else v[i]) * _step(model, krylov, i)
    return (Termination.CONVERGED if is_linear else Termination.SINGULAR).value


@helper
def _rescaled(scale: float, factor: float) -> float:
    return min(scale * min(max(factor, 1 / VISIBLE), VISIBLE), LONGEST)


@helper
def _remove_trend(model: LocalModel, scales: Singles, changes: Floats, mean: float) -> bool:
    """Rescale if the `changes` of the gradient follow a power of the sizes, and return whether so.

    The variables of a signal or a field share one unit, whatever their values. Their sizes would
    then multiply the condition number by the square of their range.
    """
    n, count, su, sw, suu, suw, sww = len(scales), 0, 0.0, 0.0, 0.0, 0.0, 0.0
    for k in range(min(n, TREND_SAMPLE)):
        i = k if n <= TREND_SAMPLE else int(abs(uniform(k, 0)) * (n - 1))
        if 0 < abs(changes[i]) < math.inf:
            u, w = math.log(size_of(model, i) / size_of(model, 0)), math.log(abs(changes[i]) / mean)
            count, su, sw = count + 1, su + u, sw + w
            suu, suw, sww = suu + u * u, suw + u * w, sww + w * w
    if count < VISIBLE:  # So few variables are better scaled one by one.
        return False
    suu, suw, sww = suu - su * su / count, suw - su * sw / count, sww - sw * sw / count
    power = suw / suu
    explained = power * suw / count  # Of the variance of the logarithms.
    is_significant = explained * count > SIGNIFICANT**2 * (sww / count - explained)
    if not (is_significant and explained > FAR and abs(power) < STEEPEST_TREND):
        return False
    pivot = size_of(model, 0) * math.exp((su - sw / power) / count)  # Its change is the mean.
    for i in range(n):
        scales[i] = _rescaled(scales[i], (pivot / size_of(model, i)) ** (power / 2))
    return True


@helper
def _scale_by_diagonal(model: LocalModel, krylov: Krylov) -> None:
    """Apply Jacobi scaling, if this product and a second show the same dominant diagonal."""
    scales, first, p, mean = krylov.scales, krylov.r, krylov.p, model.info.curvature
    for i in range(len(p)):
        first[i], p[i] = model.gradient[i] / (mean * p[i]), nonzero(i, MOST_RESCALINGS)
    _hessian_times(model, krylov, 1.0 if _single_step(model) else FD_STEP)
    alike = free = 0
    for i in range(len(p)):
        is_alike = 0 < first[i] / 2 < model.gradient[i] / (mean * p[i]) < 2 * first[i]
        first[i] = first[i] if is_alike else 1.0
        alike, free = alike + is_alike, free + (scales[i] != 0)
    for i in range(len(p) * (alike >= (1 - FAR) * free)):
        scales[i] = min(scales[i] / math.sqrt(first[i]), LONGEST)


@helper
def _is_strongly_active(model: LocalModel, i: int) -> bool:
    """Whether variable i is on a bound, to within the noise, with a positive multiplier."""
    below, above = room(model, i)
    gap, multiplier, width = min(below, above), model.g[i], FD_STEP * size_of(model, i)
    multiplier = multiplier if below < above else -multiplier
    is_near = gap <= MISFIT * width and multiplier * gap <= SIGNIFICANT * model.info.noise
    is_at_bound = gap == 0 or is_near
    return below == 0 == above or (is_at_bound and multiplier * width > VISIBLE * model.info.noise)


@helper
def _hessian_times(model: LocalModel, krylov: Krylov, t: float) -> None:
    """Set `model.gradient` to the scaled Hessian times p, by a difference over the step t p."""
    # Arrays of their own, since a loop that reads them from the model is not vectorised.
    x, x0, g, z, out = model.x, model.x0, model.g, model.point, model.gradient
    scales, p, axes = krylov.scales, krylov.p, krylov.axes
    for i in range(len(x)):
        z[i] = x[i] + t * p[i] * scales[i] * size_from(x[i], x0[i])
    if model.info.uses_gradient:
        rise_beyond(model, out, True)
        per_step = 1 / t
        for i in range(len(x)):
            change = (out[i] - g[i]) * (per_step * scales[i] * size_from(x[i], x0[i]))
            out[i] = change if scales[i] else 0.0
        return
    there, scratch = axes[4], axes[5]
    copy(z, there)
    if model.objective.prefetches:
        _hint_corners(model, there, axes[0])
    rise = rise_beyond(model, scratch, False)
    for i in range(len(x)):
        out[i] = 0.0
        if axes[0, i]:
            copy(there, z)
            z[i] += axes[0, i]
            mixed = rise_beyond(model, scratch, False) - rise - axes[1, i]
            out[i] = mixed / axes[0, i] * _step(model, krylov, i) / t


@helper
def _hint_corners(model: LocalModel, there: Floats, widths: Floats) -> None:
    """Hint at `there`, and a step from it along each axis. `point` is `there` before and after."""
    hint_beyond(model)
    for i in range(len(there)):
        if widths[i]:
            copy(there, model.point)
            model.point[i] += widths[i]
            hint_beyond(model)
    copy(there, model.point)


@helper
def _conjugate_gradients(model: LocalModel, krylov: Krylov, is_random: bool, budget: int) -> int:
    """Run conjugate gradients on a random vector or the gradient, and return a `Termination`."""
    r, p, d, Hp, n = krylov.r, krylov.p, model.V[0], model.gradient, len(model.x)
    is_exact = model.info.uses_gradient != 0
    top = 0.0
    for i in range(n):
        slope = model.g[i] if is_exact else krylov.axes[2, i]
        entry = nonzero(i, 3) if is_random else -slope * _step(model, krylov, i)
        d[i] = entry if krylov.scales[i] else 0.0
        top = max(top, abs(d[i]))
    for i in range(n * (top > 0)):
        r[i] = p[i] = d[i] / top
    fill(d, 0.0)
    square, greatest, energy, termination = _dot(r, r), 0.0, 0.0, Termination.TRUNCATED.value
    goal = MISS_PROBABILITY**2 * (1.0 if is_random else square)
    floor = SINGULAR if is_exact else FD_STEP
    if not is_random:  # A residual below this could not move a variable by a fraction of its probe.
        goal = max(goal, (MISFIT**2 / (top * model.info.inverse_norm)) ** 2)
        if square <= goal:
            termination, budget = Termination.CONVERGED.value, 0
    for _ in range(budget * (top > 0)):
        length = _dot(p, p)
        # Gradients allow a step of √eps, which keeps the products linear.
        fraction = FD_STEP if is_exact and not (model.info.is_noisy or _single_step(model)) else 1.0
        _hessian_times(model, krylov, fraction * math.sqrt(n / length))
        curvature = _dot(p, Hp)
        greatest = max(greatest, curvature / length)
        if not curvature > floor * greatest * length:
            for i in range(n * (is_random or not energy)):
                d[i] = p[i]
            termination = Termination.SINGULAR.value
            break
        alpha = square / curvature
        energy, before, square = energy + alpha * square, square, _update(r, p, d, Hp, alpha)
        if square <= goal:
            termination = Termination.CONVERGED.value
            break
        beta = square / before
        for i in range(n):
            p[i] = r[i] + beta * p[i]
    if is_random:
        has_converged = termination == Termination.CONVERGED.value
        model.info.inverse_norm = math.sqrt(_dot(d, d)) if has_converged else math.inf
    if is_random and energy < floor * greatest * _dot(d, d):
        termination = Termination.SINGULAR.value
    for i in range(n):
        d[i] *= _step(model, krylov, i)
    return termination


@summing
def _dot(a: Any, b: Any) -> float:
    total = 0.0
    for i in range(len(a)):
        total += np.float64(a[i]) * b[i]
    return total


@summing
def _update(r: Singles, p: Singles, d: Floats, Hp: Floats, alpha: float) -> float:
    """Take a step along p, and return the new r @ r."""
    square = 0.0
    for i in range(len(r)):
        d[i] += alpha * p[i]
        r[i] = residual = r[i] - alpha * Hp[i]
        square += residual * residual
    return square
