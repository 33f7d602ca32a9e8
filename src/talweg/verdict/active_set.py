"""The active set of bounds, by strict complementarity.

A bound is strongly active if its multiplier is positive, so that leaving it raises the value at
first order. The multipliers are measured by one-sided differences.
"""

import math

from talweg.native.kernel import helper
from talweg.native.vectors import copy
from talweg.problem.objective import project
from talweg.verdict.local_model import LocalModel, evaluate, hint_beyond, room, size_of
from talweg.verdict.sections import ACTIVE, LONGEST, MOST_PROBES
from talweg.verdict.thresholds import CLEAR, FD_STEP, GROWTH, MISFIT, SIGNIFICANT, VISIBLE


@helper
def find_active(model: LocalModel) -> bool:
    """Mark the strongly active bounds as ACTIVE, and return whether their effects are additive.

    They are not where a kink runs into the corner. Each variable's inward step goes in `widths`.
    """
    count, predicted = 0, 0.0
    for i in range(len(model.x) * model.objective.prefetches):
        _hint_first_probe(model, i)
    for i in range(len(model.x)):
        model.widths[i], rise = probe_bound(model, i)
        if rise >= 0:
            model.shapes[i], count, predicted = ACTIVE, count + (rise > 0), predicted + rise
    if count < 2:
        return True
    for i in range(len(model.x)):
        model.point[i] = model.x[i] + model.widths[i]
    rise = evaluate(model, model.point, model.gradient, False) - model.info.value
    return rise >= (1 - MISFIT) * predicted


@helper
def probe_bound(model: LocalModel, i: int) -> tuple[float, float]:
    """Return a step off the active bound of variable i, and the first-order rise along it.

    The rise is zero if the variable is fixed, and NaN if no bound is strongly active.
    """
    info, width = model.info, FD_STEP * size_of(model, i)
    below, above = room(model, i)
    if below == 0 == above:
        return 0.0, 0.0
    gap, inward = (below, 1.0) if below < above else (above, -1.0)
    if gap > MISFIT * width:
        return 0.0, math.nan
    # Another solver may leave a variable beside its bound, by less than the value can tell.
    if gap > 0 and not abs(_rise(model, i, -inward * gap)) <= SIGNIFICANT * info.noise:
        return 0.0, math.nan
    longest = min(max(below, above), LONGEST * size_of(model, i))
    step = inward * min(width, longest)
    rise = _rise(model, i, step)
    while abs(rise) < CLEAR * info.noise and abs(step) < longest:
        step = inward * min(GROWTH * abs(step), longest)
        rise = _rise(model, i, step)
    if info.uses_gradient and not info.is_thorough:
        linear = min(model.g[i] * step, rise)
        return (step, linear) if linear > max(rise / 2, VISIBLE * info.noise) else (0.0, math.nan)
    for attempt in range(MOST_PROBES):
        if rise <= (CLEAR if attempt else VISIBLE) * info.noise:
            break
        # A first-order rise shrinks in proportion to the step.
        fraction = math.sqrt(CLEAR * info.noise / rise)
        fraction = min(max(fraction, FD_STEP), 1 / 4) if fraction > 0 else 1 / GROWTH
        nearer = _rise(model, i, fraction * step)
        is_last = not info.is_thorough or nearer <= GROWTH * CLEAR * info.noise
        if is_last and nearer > max(fraction * rise / 2, SIGNIFICANT * info.noise):
            return fraction * step, nearer
        step, rise = fraction * step, nearer
    return 0.0, math.nan


@helper
def _hint_first_probe(model: LocalModel, i: int) -> None:
    """Hint at the first point of `probe_bound`, if variable i is on one of its bounds."""
    below, above = room(model, i)
    if (below == 0) != (above == 0):
        step = min(FD_STEP * size_of(model, i), max(below, above))
        copy(model.x, model.point)
        model.point[i] += step if below == 0 else -step
        project(model.objective, model.point)
        hint_beyond(model)


@helper
def _rise(model: LocalModel, i: int, step: float) -> float:
    copy(model.x, model.point)
    model.point[i] += step
    return evaluate(model, model.point, model.gradient, False) - model.info.value
