"""The KKT conditions and the second-order sufficient conditions under bounds, as one kernel.

Variables on strongly active bounds are eliminated. If the function is a convex parabola along
conjugate directions in all others, by far more than its noise, the reduced Hessian is positive
definite. Stationarity is then tested by the predicted reduction g'H⁻¹g/2 of a Newton step (half the
squared Newton decrement), against the noise. Both tests are invariant to the units.
"""

import math

from talweg.native.kernel import Floats, helper, kernel
from talweg.native.vectors import EPS, add_scaled, copy, fill, largest
from talweg.verdict.active_set import find_active
from talweg.verdict.conjugate import (
    PASSES,
    conjugate,
    count_free,
    has_curved_before,
    is_weakly_active,
)
from talweg.verdict.local_model import (
    LocalModel,
    ModelInfo,
    Outcome,
    evaluate,
    has_decreased,
    open_model,
    reach,
    rise_beyond,
    rise_within,
    room,
    size_of,
    typical,
)
from talweg.verdict.sections import (
    ACTIVE,
    CONCAVE,
    CONVEX,
    FLAT,
    JUMP,
    KINK,
    UNKNOWN,
    Section,
    allowed_misfit,
    descend,
    resolve,
    try_zeros,
)
from talweg.verdict.thresholds import CLEAR, FAR, GROWTH, MISFIT, SIGNIFICANT, VISIBLE


@kernel
def run(objective: int, x: Floats, g: Floats, x0: Floats, work: Floats) -> int:
    """Return an `Outcome`. With a rank below n, only the direction in V[0] is tested."""
    model = open_model(objective, x, g, x0, work)
    info, is_dense = model.info, model.info.rank == len(x)
    info.noise = max(info.noise, model.objective.precision * abs(info.value))
    info.lowest, info.reduction, info.newton_length = info.value, math.nan, 0.0
    info.has_jumps = info.is_gradient_wrong = info.has_newton_point = 0
    fill(model.shapes, UNKNOWN)
    info.is_kinked = info.has_kink = is_dense and not find_active(model)
    for _ in range(PASSES):
        noise, kind = info.noise, _read_sections(model)
        if kind == Outcome.OPEN.value:
            return kind
        if info.noise > noise:  # A section has found rounding steps, which spoil those before.
            info.lowest = info.value
            info.is_kinked = info.has_kink = info.has_jumps = 0
        elif has_decreased(model):
            try_zeros(model)
            return classify_decrease(model, kind)
        _newton_step(model)
        if info.noise == noise and not (is_dense and _activate_crossed_bounds(model)):
            break
    return _test_model(model)


@helper
def needs_profiles(info: ModelInfo, outcome: int) -> bool:
    """Whether `profile.run` comes next. Among kinks, a line search makes little progress."""
    is_open = outcome == Outcome.OPEN.value or (outcome == Outcome.SLOPE.value and info.is_kinked)
    return is_open and info.is_thorough != 0 and not (info.has_jumps or info.is_gradient_wrong)


@helper
def classify_decrease(model: LocalModel, outcome: int) -> int:
    """Return `outcome`, or PLATEAU if the function is at first constant towards the lowest point.

    A high power seems so too, but rises or falls on both sides at the same distance.
    """
    if not len(model.edge):
        return outcome
    add_scaled(model.lowest, -1.0, model.x, model.edge)
    t = first = FAR / GROWTH / reach(model, model.edge)
    while t < GROWTH:
        ahead = abs(rise_within(model, min(t, 1.0), model.edge))
        behind = abs(rise_within(model, -min(t, 1.0), model.edge))
        if not ahead + behind < VISIBLE * model.info.noise:
            is_even = ahead >= MISFIT * behind and behind >= MISFIT * ahead
            return outcome if t == first or is_even else Outcome.PLATEAU.value
        t *= GROWTH
    return outcome


@helper
def _read_sections(model: LocalModel) -> int:
    """Probe and search each direction. Return what a decrease would mean, or OPEN to give up."""
    info, is_dense = model.info, model.info.rank == len(model.x)
    is_stationary, concave, k, fresh = True, 0, 0, _sort(model)
    free = fresh
    while k < info.rank:
        i = int(model.order[k])
        if model.shapes[i] != ACTIVE:
            if is_dense:
                section = conjugate(model, i, k)
            else:
                section = resolve(model, model.V[0], model.x[:0])
            if section.shape == FLAT and k + 1 < fresh and has_curved_before(model, k):
                for j in range(k + 1, free):  # As by pivoting: later ones may take its curvature.
                    model.order[j - 1], model.order[j] = model.order[j], i
                fresh -= 1
                continue
            _record(model, i, section)
            if info.is_gradient_wrong or (section.shape > CONCAVE and not info.is_thorough):
                return Outcome.OPEN.value
            is_stationary &= _is_stationary(model, i, section)
            concave += section.shape == CONCAVE or max(section.ahead, section.behind) < 0
            if section.shape != CONVEX:
                _descend_section(model, model.V[i], section)
        k += 1
    if not is_stationary:
        return Outcome.SLOPE.value
    return Outcome.MAXIMUM.value if concave == len(model.x) else Outcome.SADDLE.value


@helper
def _sort(model: LocalModel) -> int:
    """Put the variables in order, and return how many of them a thorough test may reorder.

    Those on weakly active bounds come last. Before them come those that have grown most, since
    they are the ones that diverge if the infimum is unattained.
    """
    order, is_sorted = model.order, model.info.is_thorough and len(model.order) == len(model.x)
    for i in range(len(order)):
        k = i
        while is_sorted and k and _growth(model, int(order[k - 1])) > _growth(model, i):
            order[k], k = order[k - 1], k - 1
        order[k] = i
    return count_free(model) if is_sorted else 0


@helper
def _growth(model: LocalModel, i: int) -> float:
    return math.inf if is_weakly_active(model, i) else size_of(model, i) / typical(model.x0[i])


@helper
def _record(model: LocalModel, i: int, section: Section) -> None:
    model.shapes[i], model.slopes[i], model.rises[i] = section.shape, section.slope, section.ahead
    model.curvatures[i] = section.ahead + section.behind
    model.info.has_kink |= section.shape == KINK
    model.info.is_kinked |= model.info.has_kink
    model.info.has_jumps |= section.shape == JUMP


@helper
def _is_stationary(model: LocalModel, i: int, section: Section) -> bool:
    slope, decrease = abs(section.slope), -min(section.ahead, section.behind)
    if slope <= SIGNIFICANT * model.info.noise:
        return True
    if section.shape <= CONCAVE:
        return slope * reach(model, model.V[i]) <= model.info.slack * abs(model.curvatures[i])
    return slope <= decrease / 2  # Higher-order terms, or a ridge, make most of the decrease.


@helper
def _descend_section(model: LocalModel, v: Floats, section: Section) -> None:
    """Search along a section that decreases.

    A bound may block its lower side, and a kink within the probe may make the falling side higher.
    """
    noise = model.info.noise
    side = 1.0 if section.ahead < section.behind or math.isnan(section.behind) else -1.0
    decreases = section.ahead < -noise or section.behind < -noise
    if decreases or abs(section.slope) > SIGNIFICANT * noise:
        descend(model, side, v)
        if (decreases or section.shape == FLAT) and not has_decreased(model):
            descend(model, -side, v)


@helper
def _newton_step(model: LocalModel) -> None:
    """Put the Newton step along the convex directions in `lowest`."""
    info = model.info
    info.lowest, info.reduction = info.value, 0.0
    fill(model.lowest, 0.0)
    for i in range(info.rank):
        if model.shapes[i] == CONVEX:
            t = model.slopes[i] / model.curvatures[i]
            add_scaled(model.lowest, -t, model.V[i], model.lowest)
            info.reduction += t * model.slopes[i] / 2


@helper
def _activate_crossed_bounds(model: LocalModel) -> bool:
    """Activate the bounds that the Newton step would cross, if its predicted reduction is small.

    Their multipliers are positive, but were too small to be seen alone.
    """
    found, noise = False, model.info.noise
    if not (SIGNIFICANT * noise < model.info.reduction < CLEAR**2 * noise and _is_convex(model)):
        return False
    for i in range(len(model.x)):
        below, above = room(model, i)
        is_crossed = (below == 0 and model.lowest[i] < 0) or (above == 0 and model.lowest[i] > 0)
        if is_crossed and model.shapes[i] == CONVEX:
            model.shapes[i], found = ACTIVE, True
    return found


@helper
def _is_convex(model: LocalModel) -> bool:
    return largest(model.shapes) <= CONVEX


@helper
def _test_model(model: LocalModel) -> int:
    """Return the outcome for a point from which no section has decreased."""
    info, step, least = model.info, model.lowest, math.inf
    is_convex = _is_convex(model) and not info.is_kinked
    for i in range(info.rank):
        least = min(least, model.curvatures[i]) if model.shapes[i] == CONVEX else least
    if is_convex and not _holds_between_directions(model, least):
        info.is_kinked, is_convex = 1, False
    if not (is_convex or info.is_thorough):
        return Outcome.OPEN.value

    # Beside a curved valley, the gradient across it adds curvature along it, up to this reduction.
    info.newton_length = math.sqrt(2 * info.reduction / least)
    is_stationary = info.reduction <= SIGNIFICANT * info.noise
    if is_stationary and not (info.reduction > 0 and (info.uses_gradient or info.is_thorough)):
        return (Outcome.STRICT if is_convex else Outcome.OPEN).value
    # Within the probes the model is known to hold. Beyond them, this value must confirm it.
    add_scaled(model.x, 1.0, step, model.point)
    rise = evaluate(model, model.point, model.gradient, info.uses_gradient != 0) - info.value
    error = abs(rise + info.reduction) - SIGNIFICANT * info.noise
    holds = error <= allowed_misfit(model) * (info.reduction + least)
    if is_stationary or (is_convex and holds):
        # The model places the minimum more finely than a comparison of values can.
        if rise <= (SIGNIFICANT * info.noise if info.uses_gradient or info.is_noisy else 0.0):
            copy(model.point, model.lowest)
            info.lowest = info.value + rise
            info.has_newton_point = 1
        if not is_convex:
            return Outcome.OPEN.value
        return (Outcome.NEWTON if has_decreased(model) else Outcome.STRICT).value
    descend(model, 1.0, step)
    if info.value - info.lowest > (SIGNIFICANT * info.noise if info.is_thorough else least):
        try_zeros(model)
        return Outcome.SLOPE.value
    info.is_kinked |= not holds  # Something that the probes did not reach is in the way.
    return Outcome.OPEN.value


@helper
def _holds_between_directions(model: LocalModel, least: float) -> bool:
    """Whether the model predicts one step along all directions, far shorter than their probes."""
    info, count, predicted = model.info, 0, 0.0
    # A quick test must allow for more noise than it knows of.
    curvature = min(least, max(0.0 if info.is_thorough else least / CLEAR, CLEAR * info.noise))
    copy(model.x, model.point)
    for i in range(info.rank):
        if model.shapes[i] == CONVEX:
            t = math.sqrt(curvature / model.curvatures[i])
            add_scaled(model.point, t, model.V[i], model.point)
            count, predicted = count + 1, predicted + t * model.slopes[i] + curvature / 2
    if not count:
        return True
    error = abs(rise_beyond(model, model.gradient, False) - predicted)
    allowance = SIGNIFICANT * (info.noise + EPS * abs(predicted))
    return error <= count * (allowed_misfit(model) * curvature + allowance)
