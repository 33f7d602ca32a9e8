"""Conjugate directions by Gram-Schmidt, which is an LDL' factorisation of the reduced Hessian.

The curvature along each direction is a pivot. It comes from differences over a finite length, which
also reveal the kinks and higher-order terms that an exact Hessian at the point would hide.
"""

import math

from talweg.native.kernel import Floats, helper
from talweg.native.vectors import add_scaled, dot, fill
from talweg.verdict.local_model import LocalModel, hint_beyond, rise_beyond, room, size_of
from talweg.verdict.sections import ACTIVE, CONCAVE, CONVEX, FLAT, JUMP, KINK, Section, resolve
from talweg.verdict.thresholds import CLEAR, FD_STEP, MISFIT

PASSES = 4
"""The most reorthogonalisations of a direction. Each gains as many digits as the couplings have."""


@helper
def conjugate(model: LocalModel, i: int, k: int) -> Section:
    """Make axis i conjugate to the curved ones of the first k directions. Return its section."""
    info = model.info
    v, y = model.V[i], model.Y[i]
    fill(v, 0.0)
    width = v[i] = model.widths[i] = FD_STEP * size_of(model, i)
    if info.is_thorough:
        section = resolve(model, v, y)
        model.widths[i] = v[i]
        if section.shape == KINK or section.shape == JUMP or not has_curved_before(model, k):
            return section
        width = v[i] = v[i] if section.shape <= CONCAVE else min(v[i], width)
    for j in range(k):
        model.couplings[j] = model.Y[int(model.order[j]), i] * width
    explained = _measure_couplings(model, k, v, 0.0)
    for attempt in range(PASSES):
        _orthogonalise(model, k, v)
        section = resolve(model, v, y)
        pivot, is_parabola = abs(section.ahead + section.behind), section.shape <= CONCAVE
        if not (is_parabola or info.is_thorough):
            return section
        if info.uses_gradient:
            for j in range(k):
                model.couplings[j] = dot(model.V[int(model.order[j])], y)
        elif not (info.is_thorough or attempt) and v[i] <= width and pivot > MISFIT**2 * explained:
            return section  # No error in the couplings was magnified, and new ones cost calls.
        change = max(pivot, section.misfit)
        left = _measure_couplings(model, k, v, max(change, CLEAR * info.noise))
        if not left > MISFIT**2 * change + info.noise:
            return section
    return Section(FLAT, 0.0, 0.0, 0.0, 0.0)  # All its curvature may be that of the others.


@helper
def is_weakly_active(model: LocalModel, i: int) -> bool:
    """Whether variable i is on a bound whose multiplier cannot be told from zero."""
    return model.shapes[i] != ACTIVE and min(room(model, i)) == 0


@helper
def count_free(model: LocalModel) -> int:
    """Return how many variables come before those on weakly active bounds."""
    count = len(model.x)
    for i in range(len(model.x)):
        count -= is_weakly_active(model, i)
    return count


@helper
def is_curved(model: LocalModel, i: int) -> bool:
    return model.shapes[i] == CONVEX or model.shapes[i] == CONCAVE


@helper
def has_curved_before(model: LocalModel, k: int) -> bool:
    """Whether any of the first k directions has a nonzero curvature."""
    found = False
    for j in range(k):
        found |= is_curved(model, int(model.order[j]))
    return found


@helper
def _measure_couplings(model: LocalModel, k: int, v: Floats, level: float) -> float:
    """Return how much of the curvature along v the first k directions explain.

    Without gradients, their couplings are first taken from values. Given a `level`, that is done on
    both sides of x, with steps of just that curvature, so that higher powers do not enter.
    """
    sides = 0 if model.info.uses_gradient or not has_curved_before(model, k) else 1 + (level > 0)
    _hint_couplings(model, k, v, level, sides * model.objective.prefetches)
    for side in range(sides):
        add_scaled(model.x, 1.0 - 2 * side, v, model.point)
        alone = rise_beyond(model, model.gradient, False)
        for j in range(k):
            earlier = int(model.order[j])
            if is_curved(model, earlier):
                t = _place_corner(model, 1.0 - 2 * side, v, earlier, level)
                mixed = (rise_beyond(model, model.gradient, False) - alone) / t
                if side:
                    model.couplings[j] = (model.couplings[j] - mixed) / 2
                else:
                    model.couplings[j] = mixed if level else mixed - model.rises[earlier]
    explained = 0.0
    for j in range(k):
        if is_curved(model, int(model.order[j])):
            coupling = model.couplings[j]
            explained += coupling / abs(model.curvatures[int(model.order[j])]) * coupling
    return explained


@helper
def _place_corner(model: LocalModel, sign: float, v: Floats, earlier: int, level: float) -> float:
    """Set `point` to x ± v + t V[earlier], and return t."""
    t = min(math.sqrt(level / abs(model.curvatures[earlier])), 1.0) if level else 1.0
    add_scaled(model.x, sign, v, model.point)
    add_scaled(model.point, t, model.V[earlier], model.point)
    return t


@helper
def _hint_couplings(model: LocalModel, k: int, v: Floats, level: float, sides: int) -> None:
    for side in range(sides):
        add_scaled(model.x, 1.0 - 2 * side, v, model.point)
        hint_beyond(model)
        for j in range(k):
            if is_curved(model, int(model.order[j])):
                _place_corner(model, 1.0 - 2 * side, v, int(model.order[j]), level)
                hint_beyond(model)


@helper
def _orthogonalise(model: LocalModel, k: int, v: Floats) -> None:
    for j in range(k):
        earlier = int(model.order[j])
        if is_curved(model, earlier):
            add_scaled(v, -model.couplings[j] / model.curvatures[earlier], model.V[earlier], v)
