"""The test for what the quadratic model leaves open: flat directions, cones and kinks.

Along a direction without curvature, the profile rises on both sides (x⁴), stays level (a valley
of minima), falls (x³, Peano's surface), or is level on one side and fades in on the other (a tail).
"""

import math

from talweg.native.kernel import Floats, helper, kernel
from talweg.native.pointers import address_of, floats_at
from talweg.native.random import nonzero
from talweg.native.vectors import EPS, add_scaled, copy, fill, largest
from talweg.problem.objective import bounds, is_bounded
from talweg.verdict.cone import search_cone
from talweg.verdict.conjugate import count_free
from talweg.verdict.local_model import (
    LocalModel,
    Outcome,
    descent,
    evaluate,
    has_fallen,
    open_model,
    reach,
    remember,
    rescale,
    rise_within,
    room,
    size_of,
    typical,
)
from talweg.verdict.quadratic import name_fall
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
from talweg.verdict.thresholds import CLEAR, FAR, MISFIT, STRIDE, VISIBLE
from talweg.verdict.valley import (
    RANGE,
    Onset,
    Side,
    Valley,
    find_onset,
    follow,
    is_flat,
    minimise,
    open_valley,
    release,
    set_out,
)

MOST_PROFILES = 6
"""Along single flat directions. Any others take part in the profiles along mixtures."""
MIXTURES = 32
"""Trials of a random search among flat directions, enough to narrow it ten thousandfold."""

_OPEN, _CONSTANT, _UNSETTLED = Outcome.OPEN.value, Outcome.CONSTANT.value, Outcome.UNSETTLED.value
_UNCLEAR = Onset.UNCLEAR.value
_RISES, _LEVEL, _UNDEFINED = Side.RISES.value, Side.LEVEL.value, Side.UNDEFINED.value


@kernel
def run(
    objective: int, x: Floats, g: Floats, x0: Floats, work: Floats, memory: Floats, method: int
) -> int:
    """Return the `Outcome` for a model that `quadratic.run` has left open.

    It stays OPEN only if nothing speaks against a kink, but the search did not return to it.
    `memory` has `valley_length` floats. `method` is the address of a `CompiledSolver`: for
    `Shor` if the model has a kink. The objective's bounds are replaced, and an exception leaves
    them so.
    """
    model, n = open_model(objective, x, g, x0, work), len(x)
    valley, v = open_valley(memory, n), floats_at(address_of(memory) + 8 * (len(memory) - n), n)
    valley.course.objective, valley.course.method, valley.course.is_cut_short = objective, method, 0
    lower, upper = bounds(model.objective, n)
    for i in range(n):
        valley.limits[0, i] = lower[i] if is_bounded(model.objective) else -math.inf
        valley.limits[1, i] = upper[i] if is_bounded(model.objective) else math.inf
    kept = model.objective.lower, model.objective.upper
    release(valley)
    model.objective.lower, model.objective.upper = (
        address_of(valley.lower),
        address_of(valley.upper),
    )
    if not has_fallen(model):
        model.info.lowest = model.info.value
    model.info.has_newton_point = 0
    outcome = _examine(model, valley, v)
    model.objective.lower, model.objective.upper = kept
    return outcome


@helper
def _examine(model: LocalModel, valley: Valley, v: Floats) -> int:
    info, is_dense = model.info, model.info.rank == len(v)
    has_returned, is_settled = not info.is_kinked or _returns_to_kink(model, valley), True
    if has_fallen(model):
        try_zeros(model)
        return Outcome.SLOPE.value
    flat, singles, is_constant = 0, 0, is_dense
    most = 1 if info.is_kinked else MOST_PROFILES  # Searches at each station are far dearer.
    for i in range(info.rank):
        flat += is_flat(model, i)
        is_constant &= model.shapes[i] == LEVEL or model.widths[i] == 0
    # A random mixture is followed twice, the second time with the flat directions free, as a way
    # down may curve among them. Then come the flat part of the search's path, and each alone.
    for k in range(info.rank + 2, -1, -1):
        held, valley.course.holds_flat = -1, k != info.rank + 1
        if not is_dense:  # Alone, even a parabola may owe its curvature to other directions.
            copy(model.V[0], v)
            held = _most_grown(model, v) if k == 0 else -1
        elif k >= info.rank:
            is_due = flat > 1 or (info.is_kinked and k <= info.rank + 1)
            if is_due:
                held = _mix_at_random(model, v) if k > info.rank else _mix_as_path(model, v)
        elif is_flat(model, int(model.order[k])) and singles < most:
            held, singles = int(model.order[k]), singles + 1
            copy(model.V[held], v)
        if held >= 0:
            outcome = _profile(model, valley, v, held)
            if outcome not in (_OPEN, _CONSTANT, _UNSETTLED):
                return outcome
            is_settled &= outcome != _UNSETTLED
            is_constant &= outcome == _CONSTANT
            if outcome == _CONSTANT and valley.course.is_curved:
                most = 1
    if not is_dense:  # Bounds block this way down, but there may be others.
        is_settled &= model.shapes[0] != CONCAVE
    elif count_free(model) < len(v) and largest(model.shapes) > CONVEX:
        search_cone(model, valley.station, valley.better, v)
    if has_fallen(model):
        return Outcome.SADDLE.value
    if is_constant:
        return _CONSTANT
    if not is_settled:
        return _UNSETTLED
    return Outcome.DEGENERATE.value if has_returned else _OPEN


@helper
def _returns_to_kink(model: LocalModel, valley: Valley) -> bool:
    """Whether a search from beside x comes down to its value again, and no further."""
    info, start = model.info, model.lowest if has_fallen(model) else model.x
    valley.course.noise, valley.course.widening, share = info.noise, 0.0, STRIDE
    fill(valley.tangent, 0.0)
    for _ in range(MOST_PROBES):  # Start no higher than it takes to tell a return.
        for i in range(len(start)):
            step = min(share * abs(model.widths[i]), FAR * size_of(model, i))
            valley.station[i] = start[i] + step * nonzero(i, 2)
        rise, share = evaluate(model, valley.station, model.gradient, False) - info.value, share / 4
        if rise <= STRIDE * CLEAR * info.noise:
            break
    rise = minimise(model, valley, rise)
    remember(model, valley.station, rise)
    return rise <= VISIBLE * model.info.noise and not valley.course.is_cut_short


@helper
def _mix_at_random(model: LocalModel, v: Floats) -> int:
    """Set v to a low mixture of the open directions, by random search. Return what to hold."""
    least, z, spread, length, last = math.nan, model.edge, 1.0, 1.0, -1
    for i in range(len(v)):
        last = i if is_flat(model, i) else last
    fill(v, 0.0)
    for seed in range(1 if model.info.is_kinked else MIXTURES):
        copy(v, z)  # The best so far, which keeps its share of the last direction.
        for i in range(len(v)):
            if (is_flat(model, i) or model.shapes[i] == KINK) and not (seed and i == last):
                share, (below, above) = spread * nonzero(i, seed + 1), room(model, i)
                share = share if below and above else math.copysign(share, above - below)
                add_scaled(z, share, model.V[i], z)
        if seed == 0 and not model.info.is_kinked:  # A mixture may show far sooner than its parts.
            whole = reach(model, z)
            resolve(model, z, z[:0])
            spread = reach(model, z) / whole
            length = max(min(STRIDE, FAR / reach(model, z)), 1.0)
        rise = rise_within(model, length, z)
        if seed == 0 or rise < least - model.info.noise:
            least, spread = rise, 2 * spread
            copy(z, v)
        else:
            spread /= math.sqrt(2)
    return _most_grown(model, v)


@helper
def _mix_as_path(model: LocalModel, v: Floats) -> int:
    """Set v to the flat part of the search's path. Return the variable to hold, or -1."""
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
    """Return the variable without curvature that v moves most, in units of its first size."""
    found, most = -1, 0.0
    for i in range(len(v)):
        if len(model.shapes) < len(v) or model.shapes[i] > CONCAVE:
            if abs(v[i]) / typical(model.x0[i]) > most:
                found, most = i, abs(v[i]) / typical(model.x0[i])
    return found


@helper
def _profile(model: LocalModel, valley: Valley, v: Floats, held: int) -> int:
    """Follow both sides of one profile. It is CONSTANT if neither rises, and else may be OPEN."""
    course, ends, stretches, is_bent = valley.course, (_LEVEL, _LEVEL), (0.0, 0.0), False
    for side in (-1.0, 1.0):
        set_out(model, valley, v, held, side)
        # Where no model helps, a search needs a wide margin over the noise to find its way.
        is_unaided = model.info.is_kinked or not course.holds_flat or len(model.shapes) < len(v)
        end = follow(model, valley, CLEAR * VISIBLE * course.noise * is_unaided, False)
        if has_fallen(model):
            is_sloping = course.is_sloping and (course.holds_flat or model.info.is_kinked)
            return name_fall(model, (Outcome.SLOPE if is_sloping else Outcome.SADDLE).value)
        ends, stretches = (ends[1], end), (stretches[1], course.stretch)
        is_bent |= course.is_bent
    if min(stretches) > 0 and model.shapes[0] == CONVEX and len(model.shapes) < len(v):
        model.shapes[0] = FLAT

    fading, is_clear = 0.0, True  # The side on which it fades in, or zero if both do or neither.
    x, x0 = model.x[held], model.x0[held]
    growth = abs(x) / max(abs(x0), 1.0)
    for k in range(2):
        is_open = ends[1 - k] == _UNDEFINED or stretches[1 - k] > FAR
        if is_open and room(model, held)[1 - k] == math.inf and ends[k] in (_RISES, _UNDEFINED):
            set_out(model, valley, v, held, 2.0 * k - 1)
            onset = find_onset(model, valley)
            if onset == _UNCLEAR and EPS * descent(model) > model.info.noise:
                set_out(model, valley, v, held, 2.0 * k - 1)
                course.noise = EPS * descent(model)  # Near zero, values are finer than variables.
                onset = find_onset(model, valley)
            fading += course.side * (onset == Onset.FADING.value)
            # If only the way back rises, a tail is ruled out by nothing less than a clear power.
            if course.side * (x0 - x) >= 0 and ends[k] == _RISES != ends[1 - k]:
                is_likely = (growth if x != x0 else abs(x)) > VISIBLE
                is_likely |= stretches[k] < FAR and stretches[1 - k] > RANGE / 2
                is_clear &= not (is_likely and onset == _UNCLEAR)
                is_clear &= not (model.info.is_noisy and _is_blurred(model))
    if has_fallen(model):
        return Outcome.PLATEAU.value
    if fading:
        copy(v, model.lowest)
        rescale(model.lowest, -fading / v[held])
        return (Outcome.UNSETTLED if ends[int(fading < 0)] == _RISES else Outcome.TAIL).value
    if not is_clear or (growth > VISIBLE and _is_blurred(model) and not model.info.is_random):
        return _UNSETTLED
    # Far out, a valley that is lost on both sides has more likely outrun the searches than ended.
    is_bent &= not model.info.is_kinked or max(stretches) > FAR**2  # Else it is a sharp vertex.
    if ends == (_RISES, _RISES) and growth > (VISIBLE if is_bent else math.sqrt(1 / EPS)):
        return _UNSETTLED
    return _OPEN if _RISES in ends else _CONSTANT


@helper
def _is_blurred(model: LocalModel) -> bool:
    """Whether noise hides all changes but those that are a fair share of the whole descent."""
    height = max(descent(model), abs(model.info.value))
    return CLEAR * model.info.noise > MISFIT**2 * height > 0
