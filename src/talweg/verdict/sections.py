"""Sections t -> f(x + t v): finite differences with an adaptive step, and a line search.

The step is scaled until the second difference stands clear of the noise. The section is then
classified as a parabola, a higher power, a kink or a discontinuity.
"""

import math
from enum import IntEnum
from typing import NamedTuple

from talweg.native.kernel import Floats, helper
from talweg.native.vectors import EPS, add_scaled
from talweg.problem.objective import project
from talweg.verdict.local_model import (
    LocalModel,
    evaluate,
    hint_section,
    reach,
    remember,
    rescale,
    rise_beyond,
    rise_within,
    typical,
)
from talweg.verdict.thresholds import CLEAR, FAR, FD_STEP, GROWTH, MISFIT, SIGNIFICANT, VISIBLE

LONGEST = 0.5
"""The longest probe, relative to the variables' sizes. It leaves their signs as they are."""
MOST_PROBES = 64
"""The limit along one line. Steps that double their exponent span all floats in far fewer."""


class Shape(IntEnum):
    """What a section looks like at the shortest length at which it is visible."""

    ACTIVE = 0  # the variable is on a strongly active bound, or is fixed
    CONVEX = 1  # a parabola
    CONCAVE = 2
    LEVEL = 3  # no curvature at any length
    FLAT = 4  # none at the point, but higher powers further out
    KINK = 5
    JUMP = 6  # to another value, or to none
    UNKNOWN = 7  # no parabola at the one length that a quick test tries


ACTIVE, CONVEX, CONCAVE, LEVEL, FLAT, KINK, JUMP, UNKNOWN = (shape.value for shape in Shape)


class Section(NamedTuple):
    """The function of t along x + t v."""

    shape: int
    ahead: float  # the rise at t = 1
    behind: float  # the rise at t = -1
    slope: float
    misfit: float  # by how much it departs from a parabola


@helper
def resolve(model: LocalModel, v: Floats, y: Floats) -> Section:
    """Scale v until the section along it is a clear parabola, or is just visibly none.

    With gradients, y becomes the Hessian times v, unless it is empty.
    """
    info, t, shrinkage, most = model.info, 1.0, 1.0, 0.0
    short, long, beyond = 0.0, math.inf, math.nan  # Lengths that show too little, and too much.
    for _ in range(MOST_PROBES):
        section, length, noise = read(model, v, y), reach(model, v), info.noise
        change, is_parabola = _change(section), section.shape <= CONCAVE
        # Where a shorter probe would still be clear, it should give a finer model.
        is_rough = info.is_thorough and MISFIT**2 * change < section.misfit > CLEAR * noise
        if change < CLEAR * noise and long == math.inf and length < (1 - MISFIT) * LONGEST:
            short = t if change < VISIBLE * noise else short
            factor = min(2 * math.sqrt(CLEAR * noise / change), GROWTH, LONGEST / length)
        elif change < VISIBLE * noise and long == math.inf:
            return _as(LEVEL, section)
        elif is_parabola and change >= VISIBLE * noise and not is_rough:
            return section
        elif not info.is_thorough:
            break
        elif change < VISIBLE * noise:
            short, factor = t, math.sqrt(long / t)
        elif change <= (math.sqrt(GROWTH) * VISIBLE if info.is_noisy else CLEAR) * noise:
            return section
        else:
            long, beyond, most, shrinkage = t, change, max(most, change), shrinkage / GROWTH
            aimed = math.sqrt((2 if info.is_noisy else GROWTH) * VISIBLE * noise / change)
            factor = max(shrinkage, math.sqrt(short / t), min(aimed, 0.5) if aimed > 0 else 0.0)
        if long < (1 + MISFIT / GROWTH) * short or length < EPS**3:
            section = _classify_edge(model, v, y, long / t, beyond)
            if not (section.shape == JUMP and beyond < max(most / CLEAR, info.rounding)):
                return section
            info.noise, short, long, factor = beyond, 0.0, math.inf, 1.0  # A step of rounding.
        rescale(v, factor)
        t *= factor
    return _as(UNKNOWN, section)


@helper
def read(model: LocalModel, v: Floats, y: Floats) -> Section:
    """Return the section along v, from two gradients if a quick test has them, or four values."""
    info, has_product = model.info, model.info.uses_gradient != 0 and len(y) > 0
    hint_section(model, v, 2 if has_product and not info.is_thorough else 4)
    ahead = _rise(model, 1.0, v, y if has_product else model.gradient, has_product)
    behind = _rise(model, -1.0, v, model.gradient, has_product)
    curvature, given, moving, error = ahead + behind, 0.0, 0, 0.0
    for i in range(len(v) * info.uses_gradient):
        if has_product:
            change = (y[i] - model.gradient[i]) / 2  # A slope may be infinite on a bound.
            y[i] = change if v[i] != 0 or abs(change) < math.inf else 0.0
            error += y[i] * v[i]
        if v[i] != 0:
            given, moving = given + model.g[i] * v[i], moving + 1
    error = abs(error - curvature) if has_product else 0.0
    allowance = SIGNIFICANT * (info.noise + EPS * abs(ahead - behind))
    parabola = CONVEX if curvature > 0 else CONCAVE
    if has_product and not info.is_thorough:
        misfit = error + abs(ahead - behind - 2 * given)
        fits = misfit <= MISFIT * abs(curvature) + allowance
        return Section(parabola if fits else UNKNOWN, ahead, behind, given, misfit)

    near = _rise(model, 0.5, v, model.gradient, False)
    back = _rise(model, -0.5, v, model.gradient, False)
    slope = (8 * (near - back) - (ahead - behind)) / 6  # Richardson's, free of the cubic term.
    misfit = abs(curvature - 4 * (near + back)) + abs(ahead - behind - 2 * (near - back))
    if abs(curvature) + misfit <= allowance:
        return Section(LEVEL, (ahead - behind) / 2, (behind - ahead) / 2, slope, 0.0)
    if not misfit <= allowed_misfit(model) * abs(curvature) + allowance:
        # Over half the length, a kink keeps half of its rise and a parabola a quarter.
        is_kink = 3 * abs(near + back) > abs(curvature) + allowance > misfit / 2
        # A slope that changes abruptly has a kink nearby.
        is_kink |= abs(slope) > abs(curvature) + misfit and reach(model, v) < GROWTH * FD_STEP
        is_kink &= reach(model, v) < FAR
        return Section(KINK if is_kink else FLAT, ahead, behind, slope, misfit)
    if info.uses_gradient and abs(curvature) >= VISIBLE * info.noise:
        allowed = MISFIT * (abs(slope) + abs(curvature) / moving) + misfit + allowance
        if abs(given - slope) <= allowed and error <= 2 * MISFIT * abs(curvature) + allowance:
            slope = given
        elif info.trusts_gradient and not info.is_noisy:  # Then it is one of several subgradients.
            return Section(KINK, ahead, behind, slope, misfit)
        else:
            info.is_gradient_wrong = 1
    return Section(parabola, ahead, behind, slope, misfit)


@helper
def allowed_misfit(model: LocalModel) -> float:
    """Noise calls for probes so wide that no function is quite a parabola. A kink still fails."""
    return SIGNIFICANT * MISFIT if model.info.is_noisy else MISFIT


@helper
def try_zeros(model: LocalModel) -> None:
    """Try exact zeros for tiny variables, which never converge in relative terms."""
    if model.info.is_thorough and zero_tiny(model, model.lowest, model.point):
        rise = evaluate(model, model.point, model.gradient, False) - model.info.value
        remember(model, model.point, rise)


@helper
def zero_tiny(model: LocalModel, z: Floats, out: Floats) -> bool:
    """Set `out` to z with zeros for variables far below their sizes. Return whether it has any."""
    found = False
    for i in range(len(z)):
        is_tiny = 0 < abs(z[i]) < FD_STEP * typical(model.x0[i])
        out[i], found = 0.0 if is_tiny else z[i], found or is_tiny
    return found


@helper
def descend(model: LocalModel, t: float, v: Floats) -> None:
    """Make a projected line search along v from the step t, by backtracking and then expansion."""
    noise, best = model.info.noise, rise_within(model, t, v)
    for _ in range(MOST_PROBES):
        if best <= SIGNIFICANT * noise:
            break
        t /= 4
        best = rise_within(model, t, v)
    if not best < -noise:
        return
    for attempt in range(MOST_PROBES):
        longer = t * 2.0 ** (1 + attempt // 8)  # An unbounded descent must get out of range.
        further = rise_within(model, longer, v)
        if not further < best - noise:
            break
        t, best = longer, further
    add_scaled(model.x, t, v, model.point)
    project(model.objective, model.point)
    remember(model, model.point, best)


@helper
def _rise(model: LocalModel, t: float, v: Floats, g: Floats, wants_gradient: bool) -> float:
    add_scaled(model.x, t, v, model.point)
    return rise_beyond(model, g, wants_gradient)


@helper
def _change(section: Section) -> float:
    """Return by how much a section departs from a straight line, or NaN."""
    return max(section.misfit, abs(section.ahead + section.behind))


@helper
def _as(shape: int, section: Section) -> Section:
    return Section(shape, section.ahead, section.behind, section.slope, section.misfit)


@helper
def _classify_edge(
    model: LocalModel, v: Floats, y: Floats, factor: float, beyond: float
) -> Section:
    """Tell a jump from the onset of a slope, where the change at `factor * v` is abrupt.

    A little further on, a slope has grown and a jump has not.
    """
    rescale(v, factor)
    shape = FLAT
    for _ in range(2):  # A second step may follow the first, but hardly a third.
        rescale(v, 1 + MISFIT)
        section = read(model, v, y)
        if math.isnan(beyond):  # A valley may end at the edge of the domain, away from the point.
            return _as(LEVEL if reach(model, v) > FD_STEP else JUMP, section)
        shape, beyond = shape if _change(section) > 1.5 * beyond else JUMP, _change(section)
    if shape == FLAT and abs(section.slope) > beyond and reach(model, v) < GROWTH * FD_STEP:
        shape = KINK
    return _as(shape, section)
