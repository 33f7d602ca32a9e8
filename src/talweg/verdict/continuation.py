"""Predictor-corrector continuation of one profile: the minimum over all variables but one.

The profiled variable moves in asinh(x / typical size), that is by equal steps near its start and by
equal factors far beyond. Each trial point is predicted by the secant through the last two, and
corrected by Newton steps or a local search. A profile is *level* while it stays within the noise.
"""

import math
from ctypes import Structure, c_double, c_int64, sizeof
from enum import IntEnum
from typing import NamedTuple

from talweg.methods.nonsmooth import shor
from talweg.methods.runner import advance, prepare, search_of, solver_at
from talweg.methods.search import Stop
from talweg.native.internals.numba_references import by_reference
from talweg.native.kernel import Floats, helper, inlined
from talweg.native.pointers import address_of, floats_at, record_at, zeroed_space
from talweg.native.vectors import EPS, add_scaled, copy, dot
from talweg.problem.blackbox.noise import OFFSETS, describe
from talweg.verdict.conjugate import PASSES
from talweg.verdict.local_model import LocalModel, evaluate, reach, remember, typical
from talweg.verdict.scales import noise_at
from talweg.verdict.sections import CONVEX, FLAT, LEVEL, MOST_PROBES, zero_tiny
from talweg.verdict.thresholds import CLEAR, FAR, GROWTH, MISFIT, SIGNIFICANT, VISIBLE

RANGE = -math.log(EPS)
"""How far a profile is followed: until the variable's initial size is lost in its rounding."""
DOUBLING = math.log(2)
TRUSTED_RANGE = DOUBLING
"""That for a black box, which may never return from afar: a variable moves by its own size."""


class ProfileEnd(IntEnum):
    """How a profile ends on one side."""

    RISES = 0
    FALLS = 1
    LEVEL = 2  # as far as it goes
    UNDEFINED = 3  # level for as long as the function has a value
    BOUNDED = 4  # level up to a bound


class Onset(IntEnum):
    """How a profile leaves its level."""

    UNCLEAR = 0
    POWER = 1  # as a low power of the distance
    EXPONENTIAL = 2  # faster than any power, as away from an unattained infimum


class ProfileState(Structure):
    """The progress along one side of a profile. Distances are in the asinh coordinate."""

    _fields_ = (
        ("objective", c_int64),
        ("method", c_int64),  # the address of the `CompiledSolver` that minimises
        ("profiled", c_int64),  # the index of the variable
        ("side", c_double),  # 1 or -1
        ("distance", c_double),  # of the base
        ("further", c_double),  # of a point at which the profile has left its level
        ("extent", c_double),  # of the furthest point that was level
        ("rise", c_double),  # there
        ("noise", c_double),  # the greatest that was met while it was level
        ("fixes_flat", c_int64),  # whether the other flat variables stay at their predictions
        ("is_corrected", c_int64),  # whether a prediction has been much improved on
        ("widening", c_double),  # the last step, which scales the start of Shor's method
        ("is_curved", c_int64),  # whether a search has done much better than Newton steps
        ("is_sloping", c_int64),  # whether it decreased in proportion to the distance
        ("is_cut_short", c_int64),  # whether a search has run out of steps
    )


_state_at, _STATE = record_at(ProfileState), sizeof(ProfileState) // 8
_space_for_values = zeroed_space(8 * len(OFFSETS))


class Profile(NamedTuple):
    """The work space in which one profile is followed."""

    state: ProfileState
    base: Floats  # the last point that was level
    tangent: Floats  # there, for a unit change in the profiled variable
    trial: Floats
    better: Floats
    lower: Floats  # the bounds in force, in which the fixed variables have lower == upper
    upper: Floats
    limits: Floats  # the problem's own, as two rows
    direction: Floats  # along which the profile starts


# The rows of n floats that follow the `ProfileState`.
_ROWS = 9
_BASE, _TANGENT, _TRIAL, _BETTER, _LOWER, _UPPER, _OWN_LOWER, _OWN_UPPER, _DIRECTION = range(_ROWS)


def profile_length(n: int) -> int:
    return _STATE + _ROWS * n


@inlined
def open_profile(memory: Floats, n: int) -> Profile:
    state, rows = _state_at(address_of(memory)), floats_at(address_of(memory[_STATE:]), (_ROWS, n))
    points = rows[_BASE], rows[_TANGENT], rows[_TRIAL], rows[_BETTER]
    bounds = rows[_LOWER], rows[_UPPER], rows[_OWN_LOWER : _OWN_UPPER + 1]
    return by_reference(Profile(state, *points, *bounds, rows[_DIRECTION]))


@helper
def start_profile(
    model: LocalModel, profile: Profile, v: Floats, profiled: int, side: float
) -> None:
    """Begin at x, to go along v or against it. The first trial point lies a step v away."""
    state, size = profile.state, math.hypot(model.x[profiled], typical(model.x0[profiled]))
    state.profiled, state.side, state.noise = profiled, side, model.info.noise
    state.extent = 0.0
    state.is_sloping = state.is_curved = state.is_corrected = 0
    state.distance, state.further = 0.0, min(abs(v[profiled]) / size, FAR / 2)
    copy(model.x, profile.base)
    for i in range(len(v)):
        profile.tangent[i] = v[i] / v[profiled]


@helper
def follow(model: LocalModel, profile: Profile, level: float, is_persistent: bool) -> int:
    """Continue from the base until the profile falls, or rises by `level`. Return the `ProfileEnd`.

    Where the profile curves, each point costs a local search, so those stop at `search_limit`
    unless the caller `is_persistent`. The limit is `FAR`, the edge of the neighbourhood. At a kink,
    or if the variable may be diverging, it is two doublings beyond `inward`: the distance to zero
    or to the variable's start, whichever lies further on this side.
    """
    state = profile.state
    i, here = state.profiled, _coordinate(model, state.profiled, model.x[state.profiled])
    start = _coordinate(model, i, model.x0[i])
    inward = max(-state.side * here, state.side * (start - here), 0.0)
    looks_far = _has_grown(model, i) or model.info.is_kinked
    search_limit = inward + 2 * DOUBLING if looks_far else FAR
    is_free = model.objective.traced != 0 or _has_grown(model, i) or _moves_alone(profile)
    while state.distance < inward + (RANGE if is_free else TRUSTED_RANGE):
        may_search = state.distance < search_limit or not state.is_curved or is_persistent
        rise = evaluate_profile(model, profile, state.further, may_search)
        if not may_search and rise > VISIBLE * state.noise:
            break
        # Far away, a search may have picked out the luckiest rounding error of very many.
        if rise < -(SIGNIFICANT if state.further < FAR else 1 / MISFIT) * state.noise:
            if state.further > FAR and not -rise > SIGNIFICANT * _scatter_behind(model, profile):
                state.rise = math.nan  # The function has lost its digits, as by underflow.
                return ProfileEnd.UNDEFINED.value
            _follow_descent(model, profile, rise)
            return ProfileEnd.FALLS.value
        if not rise <= max(level, VISIBLE * state.noise):
            state.rise = rise
            return (ProfileEnd.RISES if rise > 0 else ProfileEnd.UNDEFINED).value
        place = profile.trial[state.profiled]
        state.extent = state.further if rise <= VISIBLE * state.noise else state.extent
        if place == profile.limits[int(state.side > 0), state.profiled]:
            return ProfileEnd.BOUNDED.value
        _accept_trial(model, profile)
    return ProfileEnd.LEVEL.value


@helper
def find_onset(model: LocalModel, profile: Profile) -> int:
    """Return the `Onset` of a profile, after `start_profile`.

    Near a minimum, or at the edge of a region where it is constant, a function grows as a power of
    the distance. Away from an unattained infimum it grows exponentially, in the variable or in its
    logarithm. So two points are sought whose rises differ by a factor of about VISIBLE, and those
    halfway and as far again must confirm that growth.
    """
    state, i = profile.state, profile.state.profiled
    follow(model, profile, 0.0, False)  # This learns the noise on the way.
    first = low = second = high = math.nan
    for _ in range(PASSES):
        level = VISIBLE * state.noise
        first, low = _find_crossing(model, profile, level)
        second, high = first, low
        if not low > GROWTH * level:
            second, high = _find_crossing(model, profile, VISIBLE * low)
        if not (low > GROWTH * level or high > GROWTH * VISIBLE * low):
            break
        state.noise, high = high, math.nan  # Terms cancel here, and leave steps of rounding.
    if not high > low > SIGNIFICANT * state.noise:
        return Onset.UNCLEAR.value
    growth, ratio, onset = high / low, second / first, Onset.POWER.value
    for is_geometric in range(1 + (0 < ratio < 1)):
        middle = first * math.sqrt(ratio) if is_geometric else (first + second) / 2
        third = second * ratio if is_geometric else 2 * second - first
        beyond = evaluate_profile(model, profile, _distance(model, i, third), True) / high
        # A power of nine or less falls short of this, and a Gaussian tail does not.
        if not 1 < beyond <= growth ** (2 / 3):
            between = evaluate_profile(model, profile, _distance(model, i, middle), True) / low
            if 1 < beyond < growth**2 and growth ** (1 / 3) < between < growth ** (2 / 3):
                return Onset.EXPONENTIAL.value
            onset = Onset.UNCLEAR.value
    return onset


@helper
def evaluate_profile(
    model: LocalModel, profile: Profile, distance: float, may_search: bool
) -> float:
    """Return the rise of the profile at this distance, and leave its point in `trial`."""
    state, z, i = profile.state, profile.trial, profile.state.profiled
    place = _place(model, i, state.side * distance)
    place = min(max(place, profile.limits[0, i]), profile.limits[1, i])
    add_scaled(profile.base, place - profile.base[i], profile.tangent, z)
    z[i], state.widening = place, abs(place - profile.base[i])
    rise = evaluate(model, z, model.gradient, False) - model.info.value
    if abs(rise) <= SIGNIFICANT * state.noise:
        return rise
    _fix_variables(model, profile, i, state.fixes_flat != 0)
    # Where flat variables are free, an axis would put the search on a ridge.
    may_use_axes = state.fixes_flat or distance > FAR
    if may_use_axes:  # Where the profile curves, the tangent may mislead.
        copy(profile.base, profile.better)
        rise = _keep_better(model, profile, rise)
    predicted, rise = rise, _correct(model, profile, rise)
    if rise > SIGNIFICANT * state.noise and may_use_axes and zero_tiny(model, z, profile.better):
        rise = _keep_better(model, profile, rise)
    if rise > SIGNIFICANT * state.noise and may_search:
        before, rise = rise, minimise(model, profile, rise)
        state.is_curved |= rise < before / 2 and before > VISIBLE * state.noise
    release(profile)
    state.is_corrected |= rise < predicted / 2
    if abs(rise) > SIGNIFICANT * state.noise:
        noise = noise_at(model, z, model.info.value + rise)
        state.noise = max(state.noise, noise) if rise <= VISIBLE * noise else state.noise
    return rise


@helper
def _fix_variables(model: LocalModel, profile: Profile, i: int, fixes_flat: bool) -> None:
    """Fix variable i where it is at the trial point, and perhaps all that have no curvature."""
    for j in range(len(model.x)):
        if j == i or (fixes_flat and len(model.shapes) == len(model.x) and is_flat(model, j)):
            profile.lower[j] = profile.upper[j] = profile.trial[j]


@helper
def _has_grown(model: LocalModel, i: int) -> bool:
    """Whether variable i may be diverging. Even exp(-x) is above rounding until x is 36."""
    return abs(model.x[i]) > GROWTH * typical(model.x0[i])


@helper
def _moves_alone(profile: Profile) -> bool:
    """Whether one variable has no effect by itself. Its effect may then lie at any distance."""
    moved = 0
    for slope in profile.tangent:
        moved += slope != 0
    return moved == 1


@helper
def is_flat(model: LocalModel, i: int) -> bool:
    return model.shapes[i] == LEVEL or model.shapes[i] == FLAT


@helper
def release(profile: Profile) -> None:
    copy(profile.limits[0], profile.lower)
    copy(profile.limits[1], profile.upper)


@helper
def minimise(model: LocalModel, profile: Profile, rise: float) -> float:
    """Run the method from the trial point, which has this rise, and return the new rise."""
    state, n = profile.state, len(model.x)
    method, free = solver_at(state.method), 0
    for i in range(n):
        free += profile.lower[i] < profile.upper[i]
    if not free:
        return rise
    prepare(method, profile.trial)
    if method.takes_widths:
        step = reach(model, profile.tangent) * state.widening
        widening = max(step / reach(model, model.widths), 1.0)
        shor.prime(method, model.widths, widening, state.noise, model.info.uses_gradient != 0)
    state.is_cut_short |= advance(method, state.objective, n) == Stop.ITERATIONS.value
    copy(search_of(method, state.objective, n).x, profile.better)
    return _keep_better(model, profile, rise)


@helper
def _keep_better(model: LocalModel, profile: Profile, rise: float) -> float:
    other = evaluate(model, profile.better, model.gradient, False) - model.info.value
    if other < rise or math.isnan(rise):
        copy(profile.better, profile.trial)
        return other
    return rise


@helper
def _correct(model: LocalModel, profile: Profile, rise: float) -> float:
    """Take chord Newton steps with the Hessian at x, which a method would first have to learn."""
    z, step, is_stepwise = profile.trial, profile.better, False
    for _ in range(MOST_PROBES if len(model.shapes) == len(z) and not math.isnan(rise) else 0):
        if model.info.uses_gradient:
            evaluate(model, z, model.edge_gradient, True)
        before = rise
        copy(z, step)
        for j in range(len(z)):
            if model.shapes[j] == CONVEX:
                t = math.sqrt(max(abs(rise), CLEAR * profile.state.noise) / model.curvatures[j])
                slope = _slope(model, z, min(t, 1.0), model.V[j])
                add_scaled(step, -slope / model.curvatures[j], model.V[j], step)
                if is_stepwise:
                    rise = _keep_better(model, profile, rise)
                    copy(z, step)
        rise = _keep_better(model, profile, rise)
        if not before - rise > max(profile.state.noise, abs(before) / 2):
            if is_stepwise or rise <= SIGNIFICANT * profile.state.noise:
                break
            is_stepwise = True  # One weak direction that overshoots may spoil the whole step.
    return rise


@helper
def _slope(model: LocalModel, z: Floats, t: float, v: Floats) -> float:
    """Return the slope at z along v, from the gradient or from values a step t to each side."""
    if model.info.uses_gradient:
        return dot(model.edge_gradient, v)
    add_scaled(z, t, v, model.point)
    ahead = evaluate(model, model.point, model.gradient, False)
    add_scaled(z, -t, v, model.point)
    return (ahead - evaluate(model, model.point, model.gradient, False)) / (2 * t)


@helper
def _scatter_behind(model: LocalModel, profile: Profile) -> float:
    """Return the scatter of the values over the last stretch of the way to the trial point."""
    values = floats_at(_space_for_values(), len(OFFSETS))
    for k in range(len(values)):
        add_scaled(model.x, -1.0, profile.trial, model.point)
        add_scaled(profile.trial, FAR**2 * OFFSETS[k], model.point, model.point)
        values[k] = evaluate(model, model.point, model.gradient, False)
    return describe(values)[0]


@helper
def _accept_trial(model: LocalModel, profile: Profile) -> None:
    """Make the trial point the base, and choose how far the next one lies."""
    state = profile.state
    _rebase(profile, state.further)
    # A point on a kink costs a whole search, and a parabola cannot hide between two of those.
    factor = GROWTH if model.info.is_kinked else math.sqrt(GROWTH)
    # From the variable's own size on it is doubled, and far out the factor grows.
    longest = max(DOUBLING, state.distance / SIGNIFICANT)
    state.further = min(factor * state.distance, state.distance + longest)
    start = _distance(model, state.profiled, model.x0[state.profiled])
    if state.distance < start < state.further:  # Do not step over the start of the run.
        state.further = start


@helper
def _rebase(profile: Profile, distance: float) -> None:
    i, base, z = profile.state.profiled, profile.base, profile.trial
    moved, profile.state.distance = z[i] - base[i], distance
    for j in range(len(z) * (moved != 0)):
        predicted = base[j] + moved * profile.tangent[j]
        if z[j] != predicted and j != i:  # Else the tangent is exact, and rounding would spoil it.
            profile.tangent[j] = (z[j] - base[j]) / moved
    copy(z, base)


@helper
def _follow_descent(model: LocalModel, profile: Profile, rise: float) -> None:
    """Follow a profile for as long as it falls, and note whether it did so ever more steeply."""
    state = profile.state
    for k in range(MOST_PROBES):
        remember(model, profile.trial, rise)
        _accept_trial(model, profile)
        further = evaluate_profile(model, profile, state.further, True)
        if k == 0:
            state.is_sloping = not further < 1.5 * rise * state.further / state.distance
        if not further < rise - SIGNIFICANT * state.noise or state.distance > RANGE:
            return
        rise = further


@helper
def _find_crossing(model: LocalModel, profile: Profile, level: float) -> tuple[float, float]:
    """Return where the profile first rises by about `level`, and its rise there. Or else NaN."""
    state = profile.state
    ends = ProfileEnd.RISES.value, ProfileEnd.UNDEFINED.value
    if not level > 0 or follow(model, profile, level, True) not in ends:
        return math.nan, math.nan
    place, found, high = profile.trial[state.profiled], state.rise, state.further
    while not found <= 2 * level and high - state.distance > math.sqrt(EPS) * high:
        middle = (state.distance + high) / 2
        rise = evaluate_profile(model, profile, middle, state.is_curved != 0)
        if rise <= level:
            _rebase(profile, middle)
        else:
            high, place, found = middle, profile.trial[state.profiled], rise
    state.further = high
    return place, found


@helper
def _coordinate(model: LocalModel, i: int, place: float) -> float:
    return math.asinh(place / typical(model.x0[i]))


@helper
def _distance(model: LocalModel, i: int, place: float) -> float:
    return abs(_coordinate(model, i, place) - _coordinate(model, i, model.x[i]))


@helper
def _place(model: LocalModel, i: int, distance: float) -> float:
    """Return the value of variable i at this distance from x, without cancellation."""
    unit, start = typical(model.x0[i]), _coordinate(model, i, model.x[i])
    if abs(distance) > 1:
        return unit * math.sinh(start + distance)
    return model.x[i] + 2 * unit * math.cosh(start + distance / 2) * math.sinh(distance / 2)
