"""Higher-order tests by profiles, for a singular reduced Hessian, a critical cone or a kink.

As for a profile likelihood, one variable is stepped while the others are minimised. Along a
direction of zero curvature, the profile rises on both sides (x⁴), stays constant (a valley of
minima), decreases (x³, Peano's surface), or decays to an unattained infimum on one side (exp(-x)).
"""

import math

from talweg.native.kernel import Floats, helper, kernel
from talweg.native.pointers import address_of
from talweg.native.random import nonzero
from talweg.native.vectors import EPS, add_scaled, copy, fill, largest
from talweg.problem.objective import bounds, is_bounded
from talweg.verdict.conjugate import count_free
from talweg.verdict.continuation import (
    RANGE,
    Onset,
    Profile,
    ProfileEnd,
    find_onset,
    follow,
    is_flat,
    minimise,
    open_profile,
    release,
    start_profile,
)
from talweg.verdict.critical_cone import search_critical_cone
from talweg.verdict.local_model import (
    LocalModel,
    Outcome,
    descent,
    evaluate,
    has_decreased,
    open_model,
    reach,
    remember,
    rescale,
    rise_within,
    room,
    size_of,
    typical,
)
from talweg.verdict.quadratic import classify_decrease
from talweg.verdict.sections import (
    CONCAVE,
    CONVEX,
    FLAT,
    KINK,
    LEVEL,
    MOST_PROBES,
    resolve,
    try_zeros,
)
from talweg.verdict.thresholds import CLEAR, FAR, GROWTH, MISFIT, VISIBLE

MOST_PROFILES = 6
"""The limit on profiles along single flat directions. Any others enter only in combinations."""
MIXTURES = 32
"""Trials of a random search among flat directions, enough to narrow it ten thousandfold."""

_OPEN, _CONSTANT = Outcome.OPEN.value, Outcome.CONSTANT.value
_INCONCLUSIVE = Outcome.INCONCLUSIVE.value
_UNCLEAR = Onset.UNCLEAR.value
_RISES, _LEVEL, _UNDEFINED = (
    ProfileEnd.RISES.value,
    ProfileEnd.LEVEL.value,
    ProfileEnd.UNDEFINED.value,
)


@kernel
def run(
    objective: int, x: Floats, g: Floats, x0: Floats, work: Floats, memory: Floats, method: int
) -> int:
    """Return the `Outcome` for a model that `quadratic.run` has left open.

    It stays OPEN only if nothing speaks against a kink, but Shor's method did not return to it.
    `memory` has `profile_length` floats. `method` is the address of a `CompiledSolver`: for
    `Shor` if the model has a kink. The objective's bounds are replaced, and an exception leaves
    them so.
    """
    model, n = open_model(objective, x, g, x0, work), len(x)
    profile = open_profile(memory, n)
    profile.state.objective, profile.state.method, profile.state.is_cut_short = objective, method, 0
    lower, upper = bounds(model.objective, n)
    for i in range(n):
        profile.limits[0, i] = lower[i] if is_bounded(model.objective) else -math.inf
        profile.limits[1, i] = upper[i] if is_bounded(model.objective) else math.inf
    kept = model.objective.lower, model.objective.upper
    release(profile)
    model.objective.lower = address_of(profile.lower)
    model.objective.upper = address_of(profile.upper)
    if not has_decreased(model):
        model.info.lowest = model.info.value
    model.info.has_newton_point = 0
    outcome = _examine(model, profile, profile.direction)
    model.objective.lower, model.objective.upper = kept
    return outcome


@helper
def _examine(model: LocalModel, profile: Profile, v: Floats) -> int:
    info, is_dense = model.info, model.info.rank == len(v)
    has_returned, is_conclusive = not info.is_kinked or _returns_to_kink(model, profile), True
    if has_decreased(model):
        try_zeros(model)
        return Outcome.SLOPE.value
    flat, singles, is_constant = 0, 0, is_dense
    most = 1 if info.is_kinked else MOST_PROFILES  # At a kink, each point costs a search.
    for i in range(info.rank):
        flat += is_flat(model, i)
        is_constant &= model.shapes[i] == LEVEL or model.widths[i] == 0
    # A random combination is followed twice, the second time with the flat directions free, as a
    # descent path may curve among them. Then come the flat part of x - x0, and each alone.
    for k in range(info.rank + 2, -1, -1):
        profiled, profile.state.fixes_flat = -1, k != info.rank + 1
        if not is_dense:  # Alone, even a parabola may owe its curvature to other directions.
            copy(model.V[0], v)
            profiled = _most_grown(model, v) if k == 0 else -1
        elif k >= info.rank:
            is_due = flat > 1 or (info.is_kinked and k <= info.rank + 1)
            if is_due and k > info.rank:
                profiled = _combine_at_random(model, v)
            elif is_due:
                profiled = _combine_as_path(model, v)
        elif is_flat(model, int(model.order[k])) and singles < most:
            profiled, singles = int(model.order[k]), singles + 1
            copy(model.V[profiled], v)
        if profiled >= 0:
            outcome = _follow_both_sides(model, profile, v, profiled)
            if outcome not in (_OPEN, _CONSTANT, _INCONCLUSIVE):
                return outcome
            is_conclusive &= outcome != _INCONCLUSIVE
            is_constant &= outcome == _CONSTANT
            if outcome == _CONSTANT and profile.state.is_curved:
                most = 1
    if not is_dense:  # Bounds block this direction of negative curvature, but there may be others.
        is_conclusive &= model.shapes[0] != CONCAVE
    elif count_free(model) < len(v) and largest(model.shapes) > CONVEX:
        search_critical_cone(model, profile.trial, profile.better, v)
    if has_decreased(model):
        return Outcome.SADDLE.value
    if is_constant:
        return _CONSTANT
    if not is_conclusive:
        return _INCONCLUSIVE
    return Outcome.DEGENERATE.value if has_returned else _OPEN


@helper
def _returns_to_kink(model: LocalModel, profile: Profile) -> bool:
    """Whether a local search from a perturbed x converges to the value at x."""
    info, start = model.info, model.lowest if has_decreased(model) else model.x
    profile.state.noise, profile.state.widening, weight = info.noise, 0.0, GROWTH
    fill(profile.tangent, 0.0)
    for _ in range(MOST_PROBES):  # Shrink the perturbation while its rise stays clear.
        for i in range(len(start)):
            step = min(weight * abs(model.widths[i]), FAR * size_of(model, i))
            profile.trial[i] = start[i] + step * nonzero(i, 2)
        rise = evaluate(model, profile.trial, model.gradient, False) - info.value
        weight /= 4
        if rise <= GROWTH * CLEAR * info.noise:
            break
    rise = minimise(model, profile, rise)
    remember(model, profile.trial, rise)
    return rise <= VISIBLE * model.info.noise and not profile.state.is_cut_short


@helper
def _combine_at_random(model: LocalModel, v: Floats) -> int:
    """Set v to a low combination of flat directions, by random search. Return what to profile."""
    least, z, spread, length, last = math.nan, model.edge, 1.0, 1.0, -1
    for i in range(len(v)):
        last = i if is_flat(model, i) else last
    fill(v, 0.0)
    for seed in range(1 if model.info.is_kinked else MIXTURES):
        copy(v, z)  # The best so far, which keeps its weight on the last direction.
        for i in range(len(v)):
            if (is_flat(model, i) or model.shapes[i] == KINK) and not (seed and i == last):
                weight, (below, above) = spread * nonzero(i, seed + 1), room(model, i)
                weight = weight if below and above else math.copysign(weight, above - below)
                add_scaled(z, weight, model.V[i], z)
        # A combination may rise far sooner than its parts.
        if seed == 0 and not model.info.is_kinked:
            whole = reach(model, z)
            resolve(model, z, z[:0])
            spread = reach(model, z) / whole
            length = max(min(GROWTH, FAR / reach(model, z)), 1.0)
        rise = rise_within(model, length, z)
        if seed == 0 or rise < least - model.info.noise:
            least, spread = rise, 2 * spread
            copy(z, v)
        else:
            spread /= math.sqrt(2)
    return _most_grown(model, v)


@helper
def _combine_as_path(model: LocalModel, v: Floats) -> int:
    """Set v to the flat part of x - x0. Return the variable to profile, or -1."""
    fill(v, 0.0)
    for i in range(len(v)):
        if is_flat(model, i):
            path = model.x[i] - model.x0[i] if model.x[i] != model.x0[i] else model.x[i]
            add_scaled(v, path / model.V[i, i], model.V[i], v)
    length = reach(model, v)
    if length > 0:
        rescale(v, FAR / length)
    return _most_grown(model, v)


@helper
def _most_grown(model: LocalModel, v: Floats) -> int:
    """Return the variable without curvature that v moves most, relative to its initial size."""
    found, most = -1, 0.0
    for i in range(len(v)):
        if len(model.shapes) < len(v) or model.shapes[i] > CONCAVE:
            if abs(v[i]) / typical(model.x0[i]) > most:
                found, most = i, abs(v[i]) / typical(model.x0[i])
    return found


@helper
def _follow_both_sides(model: LocalModel, profile: Profile, v: Floats, profiled: int) -> int:
    """Follow both sides of one profile. It is CONSTANT if neither rises, and else may be OPEN."""
    state, ends, extents, is_corrected = profile.state, (_LEVEL, _LEVEL), (0.0, 0.0), False
    for side in (-1.0, 1.0):
        start_profile(model, profile, v, profiled, side)
        # Without a quadratic model, a search needs a wide margin over the noise.
        is_unaided = model.info.is_kinked or not state.fixes_flat or len(model.shapes) < len(v)
        end = follow(model, profile, CLEAR * VISIBLE * state.noise * is_unaided, False)
        if has_decreased(model):
            is_sloping = state.is_sloping and (state.fixes_flat or model.info.is_kinked)
            return classify_decrease(model, (Outcome.SLOPE if is_sloping else Outcome.SADDLE).value)
        ends, extents = (ends[1], end), (extents[1], state.extent)
        is_corrected |= state.is_corrected
    if min(extents) > 0 and model.shapes[0] == CONVEX and len(model.shapes) < len(v):
        model.shapes[0] = FLAT

    rising_side = 0.0  # The side of exponential growth, or zero for both or neither.
    is_clear = True
    x, x0 = model.x[profiled], model.x0[profiled]
    growth = abs(x) / max(abs(x0), 1.0)
    for k in range(2):
        is_open = ends[1 - k] == _UNDEFINED or extents[1 - k] > FAR
        if is_open and room(model, profiled)[1 - k] == math.inf and ends[k] in (_RISES, _UNDEFINED):
            start_profile(model, profile, v, profiled, 2.0 * k - 1)
            onset = find_onset(model, profile)
            if onset == _UNCLEAR and EPS * descent(model) > model.info.noise:
                start_profile(model, profile, v, profiled, 2.0 * k - 1)
                state.noise = EPS * descent(model)  # Near zero, values are finer than variables.
                onset = find_onset(model, profile)
            rising_side += state.side * (onset == Onset.EXPONENTIAL.value)
            # If it rises only towards x0, only a clear power law rules out an unattained infimum.
            if state.side * (x0 - x) >= 0 and ends[k] == _RISES != ends[1 - k]:
                is_likely = (growth if x != x0 else abs(x)) > VISIBLE
                is_likely |= extents[k] < FAR and extents[1 - k] > RANGE / 2
                is_clear &= not (is_likely and onset == _UNCLEAR)
                is_clear &= not (model.info.is_noisy and _is_noise_dominant(model))
    if has_decreased(model):
        return Outcome.PLATEAU.value
    if rising_side:
        copy(v, model.lowest)
        rescale(model.lowest, -rising_side / v[profiled])
        return _INCONCLUSIVE if ends[int(rising_side < 0)] == _RISES else Outcome.UNATTAINED.value
    if not is_clear:
        return _INCONCLUSIVE
    if growth > VISIBLE and _is_noise_dominant(model) and not model.info.is_random:
        return _INCONCLUSIVE
    # Far out, a rise on both sides more likely means that the searches have lost the profile.
    is_corrected &= not model.info.is_kinked or max(extents) > FAR**2  # Else it is a sharp vertex.
    if ends == (_RISES, _RISES) and growth > (VISIBLE if is_corrected else math.sqrt(1 / EPS)):
        return _INCONCLUSIVE
    return _OPEN if _RISES in ends else _CONSTANT


@helper
def _is_noise_dominant(model: LocalModel) -> bool:
    """Whether noise hides all changes but those that are a fair fraction of the total reduction."""
    height = max(descent(model), abs(model.info.value))
    return CLEAR * model.info.noise > MISFIT**2 * height > 0
