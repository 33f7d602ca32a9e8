"""Estimation of the computational noise, from which all tolerances and probe lengths follow.

It also detects stochastic functions, and poles that only rounding keeps finite.
"""

import math

from talweg.native.kernel import Floats, helper, inlined, kernel
from talweg.native.pointers import floats_at, zeroed_space
from talweg.native.random import nonzero
from talweg.native.vectors import EPS, add_scaled, copy
from talweg.problem.blackbox.noise import OFFSETS, describe, estimate, heading
from talweg.problem.objective import prefetch, project
from talweg.verdict.local_model import (
    LocalModel,
    Outcome,
    descent,
    evaluate,
    open_model,
    raw_value,
    reach,
    room,
    size_from,
    size_of,
    typical,
)
from talweg.verdict.sections import zero_tiny
from talweg.verdict.thresholds import (
    CLEAR,
    FAR,
    FD_STEP,
    GROWTH,
    MISFIT,
    SIGNIFICANT,
    TINY,
    VISIBLE,
)

REPEATS = 16
"""Calls of a stochastic function, whose mean is then known to a quarter of their scatter."""

_POINTS = len(OFFSETS)
_space_for_values = zeroed_space(8 * _POINTS)


@kernel
def run(objective: int, x: Floats, g: Floats, x0: Floats, work: Floats, is_smooth: int) -> int:
    """Record the value at x and its noise, and return POLE or OPEN.

    If the function `is_smooth`, any scatter is its shape, and only rounding is noise.
    """
    model = open_model(objective, x, g, x0, work)
    info = model.info
    info.is_thorough, info.trusts_gradient = 1, info.trusts_gradient or model.objective.traced
    descent(model)
    if _is_random(model):
        return Outcome.OPEN.value
    f, height = info.value, abs(_displace(model, x, FAR, model.point))
    info.rounding = CLEAR * EPS * height if height > 0 else 0.0
    if is_smooth:
        noise = max(TINY, EPS * abs(f), _ulp_change(model, x, f))
    else:
        noise = noise_at(model, x, f)
    nearby = noise
    if noise > max(CLEAR * EPS * abs(f), TINY) and not is_smooth:
        # Noise is everywhere, unlike the shape of a narrow minimum. Rounding grows with the terms.
        nearby = noise_at(model, model.lowest, _displace(model, x, GROWTH * FD_STEP, model.lowest))
        if math.isnan(height + nearby):  # The domain may end on that side.
            opposite = _displace(model, x, -GROWTH * FD_STEP, model.lowest)
            nearby = noise_at(model, model.lowest, opposite)
        last_bits = _ulp_change(model, x, f)
        if last_bits > GROWTH * nearby and _jumps_to_every_side(model, last_bits):
            last_bits = 0.0
        noise = min(noise, max(GROWTH * nearby, last_bits))
        info.is_noisy = noise > max(info.rounding, CLEAR * EPS * abs(f))
    info.noise = max(noise, info.least_noise, model.objective.precision * abs(f))
    is_pole = _is_rounded_pole(model, nearby) or _is_log_singularity(model, nearby)
    if zero_tiny(model, x, model.point):  # No probe is short enough to show a pole at zero.
        is_pole |= raw_value(model, model.point, model.gradient, False) == -math.inf
    return (Outcome.POLE if is_pole else Outcome.OPEN).value


@helper
def noise_at(model: LocalModel, z: Floats, f: float) -> float:
    """Return the error in the values near z, where the value is f."""
    values = floats_at(_space_for_values(), _POINTS)
    _sample((model, z, 1.0), CLEAR * EPS, values)  # So short a line shows only rounding.
    noise = max(TINY, _ulp_change(model, z, f), describe(values)[0])
    # Small variables of their own scale get a longer line, as 1 + x keeps few of their digits.
    own = GROWTH**2 if _has_own_scale(model, z, f, noise) else 0.0
    absolute, relative, rounding = estimate(_sample, (model, z, own), values)
    # Where terms cancel inside a square, its rounding goes with the root of the value.
    return max(noise, absolute, relative * abs(f), rounding * math.sqrt(abs(f)))


@helper
def _has_own_scale(model: LocalModel, z: Floats, f: float, noise: float) -> bool:
    """Whether variables far below their initial sizes matter, unlike those that belong at zero."""
    has_shrunk = False
    for i in range(len(z)):
        is_small = 0 < abs(z[i]) < FAR**2 * typical(model.x0[i])
        model.point[i], has_shrunk = z[i] * (1 + is_small * FAR), has_shrunk or is_small
    if not has_shrunk:
        return False
    change = abs(evaluate(model, model.point, model.gradient, False) - f)
    return change > CLEAR * max(noise, EPS * abs(f))


@helper
def _sample(line: tuple[LocalModel, Floats, float], length: float, values: Floats) -> None:
    """Fill in the values along a line. Its length is relative to the sizes, or to `own` times x."""
    model, start, own = line
    for k in range(_POINTS * model.objective.prefetches):
        _place(model, start, own, OFFSETS[k] * length)
        project(model.objective, model.point)
        prefetch(model.objective, model.point)
    for k in range(_POINTS):
        _place(model, start, own, OFFSETS[k] * length)
        values[k] = evaluate(model, model.point, model.gradient, False)


@helper
def _place(model: LocalModel, start: Floats, own: float, t: float) -> None:
    """Set `point` to the one at t along that line."""
    for i in range(len(start)):
        below, above = room(model, i)
        size = size_from(start[i], model.x0[i])
        size = min(size, own * abs(start[i])) if own else size
        offset = start[i] - model.x[i]
        model.point[i] = start[i] + t * heading(i, size, below + offset, above - offset)


@helper
def _ulp_change(model: LocalModel, z: Floats, f: float, ulps: float = 1.0) -> float:
    """Return how much the value changes when the variables change in their last bits."""
    change = 0.0
    for seed in range(2):
        least = math.inf  # Of the two sides, one may lie beyond a jump.
        for side in (-2 * EPS * ulps, 2 * EPS * ulps):
            for i in range(len(z)):
                size = abs(z[i]) or FD_STEP * typical(model.x0[i])  # Zero gets the bits of a probe.
                model.point[i] = z[i] + side * size * nonzero(i, seed)
            least = min(least, abs(evaluate(model, model.point, model.gradient, False) - f))
        change = max(change, least if least < math.inf else 0.0)
    return change


@helper
def _jumps_to_every_side(model: LocalModel, last_bits: float) -> bool:
    """Whether the change in the last bits of x does not grow with the step, in a sloping function.

    `model.lowest` is a point nearby. A piecewise constant function has tests of its own.
    """
    if not _ulp_change(model, model.x, model.info.value, CLEAR) < 2 * last_bits:
        return False
    beside = evaluate(model, model.lowest, model.gradient, False)
    return _ulp_change(model, model.lowest, beside, 1 / math.sqrt(EPS)) > 0


@helper
def _displace(model: LocalModel, z: Floats, fraction: float, out: Floats) -> float:
    """Move each variable by about this fraction of its size, and return the value there."""
    for i in range(len(z)):
        out[i] = z[i] + fraction * size_of(model, i) * nonzero(i, 0)
    return evaluate(model, out, model.gradient, False)


@inlined
def _value_again(model: LocalModel) -> float:
    copy(model.x, model.point)
    return evaluate(model, model.point, model.gradient, False)


@helper
def _is_random(model: LocalModel) -> bool:
    """Take the value afresh. If it differs from call to call, take its mean and its scatter."""
    info, first = model.info, _value_again(model)
    if first == info.value or math.isnan(first):
        return False
    info.value, total, squares = first, 0.0, 0.0  # The run's is from another program or time.
    for k in range(1, REPEATS):
        change = _value_again(model) - first
        total, squares = total + change, squares + change * change
        if not squares > 0:
            return False
        for _ in range((REPEATS - 2) * model.objective.prefetches if k == 1 else 0):
            prefetch(model.objective, model.point)
    info.value += total / REPEATS
    scatter = math.sqrt((squares - total * total / REPEATS) / (REPEATS - 1))
    info.noise = max(scatter, EPS * abs(first))
    info.is_random = info.is_noisy = 1
    return True


@helper
def _is_rounded_pole(model: LocalModel, noise: float) -> bool:
    """Whether x is a pole that only rounding keeps finite.

    A likelihood has one wherever a width can collapse onto a single datum. The last few digits of
    the variables then account for a fair fraction of the value and of the total reduction.
    """
    least = max(MISFIT * max(descent(model), abs(model.info.value)), VISIBLE * noise)
    rise = _relative_rise(model, CLEAR * EPS) if descent(model) else 0.0
    if not (rise > least and _relative_rise(model, -CLEAR * EPS) > least):
        return False
    if _has_low_side(model, least):
        return False
    # Sides that go on rising may be those of a smooth minimum, if the run began very near it.
    add_scaled(model.x, -1.0, model.x0, model.point)
    has_moved = reach(model, model.point) > FAR
    return has_moved or not _relative_rise(model, VISIBLE * CLEAR * EPS) > SIGNIFICANT * rise


@helper
def _has_low_side(model: LocalModel, least: float) -> bool:
    """Whether the value rises by less than `least` to some side, as it does where jumps meet.

    Random directions find the side of a few jumps, and the axes that of many in single variables.
    """
    for seed in range(1, REPEATS):
        if _relative_rise(model, CLEAR * EPS, seed) <= least:
            return True
    if model.info.rank < len(model.x):  # The axes are too many.
        return False
    for i in range(len(model.x)):
        is_low = False
        for side in (-CLEAR * EPS, CLEAR * EPS):
            copy(model.x, model.point)
            model.point[i] *= 1 + side
            rise = evaluate(model, model.point, model.gradient, False) - model.info.value
            is_low |= rise <= least
        if not is_low:
            return False
    return True


@helper
def _is_log_singularity(model: LocalModel, noise: float) -> bool:
    """Whether the value changes by equal amounts as the distance from x grows by equal factors."""
    for fraction in (-VISIBLE * EPS, VISIBLE * EPS):
        near, middle = _relative_rise(model, fraction), _relative_rise(model, VISIBLE * fraction)
        if middle - near > VISIBLE * noise and near > 0:
            far = _relative_rise(model, CLEAR * fraction)
            gain = far - middle
            if VISIBLE * noise < gain < (1 + SIGNIFICANT * MISFIT) * (middle - near):
                # Beyond a jump, the gains grow in proportion to the distance.
                if not _relative_rise(model, VISIBLE * CLEAR * fraction) - far > GROWTH * gain:
                    return True
    return False


@helper
def _relative_rise(model: LocalModel, fraction: float, seed: int = 0) -> float:
    for i in range(len(model.x)):
        model.point[i] = model.x[i] * (1 + fraction * nonzero(i, seed))
    return evaluate(model, model.point, model.gradient, False) - model.info.value
