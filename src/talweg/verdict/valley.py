"""One profile: the lowest value that the other variables reach, as one is moved and held.

The held variable moves in asinh(x / typical size), that is by equal steps near its start and by
equal factors far beyond. Each station is predicted from the last two and then corrected, as in
numerical continuation.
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
from talweg.verdict.thresholds import CLEAR, FAR, MATTERS, MISFIT, STRIDE, VISIBLE

RANGE = -math.log(EPS)
"""How far a profile is followed: until the variable's first size is lost in its rounding."""
DOUBLING = math.log(2)


class Side(IntEnum):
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
    FADING = 2  # faster than any


class Course(Structure):
    _fields_ = (
        ("objective", c_int64),
        ("method", c_int64),  # the address of the `CompiledSolver` that minimises
        ("held", c_int64),  # the variable
        ("side", c_double),  # 1 or -1
        ("distance", c_double),  # of the base
        ("further", c_double),  # of a station at which the profile has left its level
        ("stretch", c_double),  # of the furthest station that was level
        ("rise", c_double),  # there
        ("noise", c_double),  # the greatest that was met while it was level
        ("holds_flat", c_int64),
        ("is_bent", c_int64),  # whether a prediction has been much improved on
        ("widening", c_double),  # the held variable's last step, which a search among kinks matches
        ("is_curved", c_int64),  # whether a search has done much better than Newton steps
        ("is_sloping", c_int64),  # whether it fell in proportion to the distance
        ("is_cut_short", c_int64),  # whether a search has run out of steps
    )


_course_at, _COURSE = record_at(Course), sizeof(Course) // 8
_space_for_values = zeroed_space(8 * len(OFFSETS))


class Valley(NamedTuple):
    course: Course
    base: Floats  # the last station that was level
    tangent: Floats  # there, for a unit change in the held variable
    station: Floats
    better: Floats
    lower: Floats  # the bounds in force, in which the variables that are held have no room
    upper: Floats
    limits: Floats  # the problem's own, as two rows


def valley_length(n: int) -> int:
    return _COURSE + 9 * n  # The last n are for the direction.


@inlined
def open_valley(memory: Floats, n: int) -> Valley:
    course, v = _course_at(address_of(memory)), floats_at(address_of(memory) + 8 * _COURSE, (6, n))
    return by_reference(
        Valley(
            course, v[0], v[1], v[2], v[3], v[4], v[5], floats_at(address_of(v) + 48 * n, (2, n))
        )
    )


@helper
def set_out(model: LocalModel, valley: Valley, v: Floats, held: int, side: float) -> None:
    """Begin at x, to go along v or against it. The first station lies a step v away."""
    course, size = valley.course, math.hypot(model.x[held], typical(model.x0[held]))
    course.held, course.side, course.noise = held, side, model.info.noise
    course.stretch = 0.0
    course.is_sloping = course.is_curved = course.is_bent = 0
    course.distance, course.further = 0.0, min(abs(v[held]) / size, FAR / 2)
    copy(model.x, valley.base)
    for i in range(len(v)):
        valley.tangent[i] = v[i] / v[held]


@helper
def follow(model: LocalModel, valley: Valley, level: float, is_persistent: bool) -> int:
    """Go on from the base until the profile falls, or visibly rises by `level`. Return the `Side`.

    A valley that needs a search at each station is followed only out of the neighbourhood. Along a
    kink, or if the variable has grown as on a tail, it is followed until that has grown fourfold
    again, or is back at its start and its first size. If the caller `is_persistent`, it goes on.
    """
    course = valley.course
    i, here = course.held, _coordinate(model, course.held, model.x[course.held])
    inward = max(
        -course.side * here, course.side * (_coordinate(model, i, model.x0[i]) - here), 0.0
    )
    searched = inward + 2 * DOUBLING if _has_grown(model, i) or model.info.is_kinked else FAR
    while course.distance < inward + RANGE:
        may_search = course.distance < searched or not course.is_curved or is_persistent
        rise = visit(model, valley, course.further, may_search)
        if not may_search and rise > VISIBLE * course.noise:
            break
        # Far away, a search may have picked out the luckiest rounding error of very many.
        if rise < -(MATTERS if course.further < FAR else 1 / MISFIT) * course.noise:
            if course.further > FAR and not -rise > MATTERS * _scatter_behind(model, valley):
                course.rise = math.nan  # The function has lost its digits, as by underflow.
                return Side.UNDEFINED.value
            _go_down(model, valley, rise)
            return Side.FALLS.value
        if not rise <= max(level, VISIBLE * course.noise):
            course.rise = rise
            return (Side.RISES if rise > 0 else Side.UNDEFINED).value
        place = valley.station[course.held]
        course.stretch = course.further if rise <= VISIBLE * course.noise else course.stretch
        if place == valley.limits[int(course.side > 0), course.held]:
            return Side.BOUNDED.value
        _move_on(model, valley)
    return Side.LEVEL.value


@helper
def find_onset(model: LocalModel, valley: Valley) -> int:
    """Return the `Onset` of a profile that has set out.

    Near a minimum, or at the edge of a region where it is constant, a function grows as a power
    of the distance. Out of a tail it grows by equal factors over equal steps, in the variable
    or in its logarithm. So two stations are sought whose rises differ by a factor of about
    VISIBLE, and those halfway and as far again must confirm that growth.
    """
    course, i = valley.course, valley.course.held
    follow(model, valley, 0.0, False)  # This learns the noise on the way.
    first = low = second = high = math.nan
    for _ in range(PASSES):
        level = VISIBLE * course.noise
        first, low = _cross(model, valley, level)
        second, high = (
            (first, low) if low > STRIDE * level else _cross(model, valley, VISIBLE * low)
        )
        if not (low > STRIDE * level or high > STRIDE * VISIBLE * low):
            break
        course.noise, high = high, math.nan  # Terms cancel here, and leave steps of rounding.
    if not high > low > MATTERS * course.noise:
        return Onset.UNCLEAR.value
    growth, ratio, onset = high / low, second / first, Onset.POWER.value
    for is_geometric in range(1 + (0 < ratio < 1)):
        middle = first * math.sqrt(ratio) if is_geometric else (first + second) / 2
        third = second * ratio if is_geometric else 2 * second - first
        beyond = visit(model, valley, _distance(model, i, third), True) / high
        # A power of nine or less falls short of this, and a Gaussian tail does not.
        if not 1 < beyond <= growth ** (2 / 3):
            between = visit(model, valley, _distance(model, i, middle), True) / low
            if 1 < beyond < growth**2 and growth ** (1 / 3) < between < growth ** (2 / 3):
                return Onset.FADING.value
            onset = Onset.UNCLEAR.value
    return onset


@helper
def visit(model: LocalModel, valley: Valley, distance: float, may_search: bool) -> float:
    """Return the rise of the profile at this distance, and leave its point in `station`.

    If the course `holds_flat`, the other variables without curvature stay as they are predicted.
    """
    course, z, i = valley.course, valley.station, valley.course.held
    place = min(
        max(_place(model, i, course.side * distance), valley.limits[0, i]), valley.limits[1, i]
    )
    add_scaled(valley.base, place - valley.base[i], valley.tangent, z)
    z[i], course.widening = place, abs(place - valley.base[i])
    rise = evaluate(model, z, model.gradient, False) - model.info.value
    if abs(rise) <= MATTERS * course.noise:
        return rise
    _hold(model, valley, i, course.holds_flat != 0)
    # Where flat variables are free, an axis would put the search on a ridge.
    may_use_axes = course.holds_flat or distance > FAR
    if may_use_axes:  # Along a valley that curves, the tangent may mislead.
        copy(valley.base, valley.better)
        rise = _keep_better(model, valley, rise)
    predicted, rise = rise, _correct(model, valley, rise)
    if rise > MATTERS * course.noise and may_use_axes and zero_tiny(model, z, valley.better):
        rise = _keep_better(model, valley, rise)
    if rise > MATTERS * course.noise and may_search:
        before, rise = rise, minimise(model, valley, rise)
        course.is_curved |= rise < before / 2 and before > VISIBLE * course.noise
    release(valley)
    course.is_bent |= rise < predicted / 2
    if abs(rise) > MATTERS * course.noise:
        noise = noise_at(model, z, model.info.value + rise)
        course.noise = max(course.noise, noise) if rise <= VISIBLE * noise else course.noise
    return rise


@helper
def _hold(model: LocalModel, valley: Valley, i: int, holds_flat: bool) -> None:
    """Fix variable i where it is at the station, and perhaps all that have no curvature."""
    for j in range(len(model.x)):
        if j == i or (holds_flat and len(model.shapes) == len(model.x) and is_flat(model, j)):
            valley.lower[j] = valley.upper[j] = valley.station[j]


@helper
def _has_grown(model: LocalModel, i: int) -> bool:
    """Whether variable i is large enough for a tail, as even exp(-x) shows until x is 36."""
    return abs(model.x[i]) > STRIDE * typical(model.x0[i])


@helper
def is_flat(model: LocalModel, i: int) -> bool:
    return model.shapes[i] == LEVEL or model.shapes[i] == FLAT


@helper
def release(valley: Valley) -> None:
    copy(valley.limits[0], valley.lower)
    copy(valley.limits[1], valley.upper)


@helper
def minimise(model: LocalModel, valley: Valley, rise: float) -> float:
    """Run the method from the station, where the value has this rise, and return the new rise."""
    course, n = valley.course, len(model.x)
    method, free = solver_at(course.method), 0
    for i in range(n):
        free += valley.lower[i] < valley.upper[i]
    if not free:
        return rise
    prepare(method, valley.station)
    if method.takes_widths:
        widening = max(
            reach(model, valley.tangent) * course.widening / reach(model, model.widths), 1.0
        )
        shor.prime(method, model.widths, widening, course.noise, model.info.uses_gradient != 0)
    course.is_cut_short |= advance(method, course.objective, n) == Stop.ITERATIONS.value
    copy(search_of(method, course.objective, n).x, valley.better)
    return _keep_better(model, valley, rise)


@helper
def _keep_better(model: LocalModel, valley: Valley, rise: float) -> float:
    other = evaluate(model, valley.better, model.gradient, False) - model.info.value
    if other < rise or math.isnan(rise):
        copy(valley.better, valley.station)
        return other
    return rise


@helper
def _correct(model: LocalModel, valley: Valley, rise: float) -> float:
    """Take Newton steps with the Hessian at x, which knows the ravines that a method must learn."""
    z, step, is_stepwise = valley.station, valley.better, False
    for _ in range(MOST_PROBES if len(model.shapes) == len(z) and not math.isnan(rise) else 0):
        if model.info.uses_gradient:
            evaluate(model, z, model.edge_gradient, True)
        before = rise
        copy(z, step)
        for j in range(len(z)):
            if model.shapes[j] == CONVEX:
                t = math.sqrt(max(abs(rise), CLEAR * valley.course.noise) / model.curvatures[j])
                slope = _slope(model, z, min(t, 1.0), model.V[j])
                add_scaled(step, -slope / model.curvatures[j], model.V[j], step)
                if is_stepwise:
                    rise = _keep_better(model, valley, rise)
                    copy(z, step)
        rise = _keep_better(model, valley, rise)
        if not before - rise > max(valley.course.noise, abs(before) / 2):
            if is_stepwise or rise <= MATTERS * valley.course.noise:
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
def _scatter_behind(model: LocalModel, valley: Valley) -> float:
    """Return the scatter of the values over the last stretch of the way to the station."""
    values = floats_at(_space_for_values(), len(OFFSETS))
    for k in range(len(values)):
        add_scaled(model.x, -1.0, valley.station, model.point)
        add_scaled(valley.station, FAR**2 * OFFSETS[k], model.point, model.point)
        values[k] = evaluate(model, model.point, model.gradient, False)
    return describe(values)[0]


@helper
def _move_on(model: LocalModel, valley: Valley) -> None:
    """Make the station the base, and choose how far the next one lies."""
    course = valley.course
    _rebase(valley, course.further)
    # A station at a kink costs a whole search, and a parabola cannot hide between two of those.
    stride = STRIDE if model.info.is_kinked else math.sqrt(STRIDE)
    # From the variable's own size on it is doubled, and far out the factor grows.
    longest = max(DOUBLING, course.distance / MATTERS)
    course.further = min(stride * course.distance, course.distance + longest)
    start = _distance(model, course.held, model.x0[course.held])
    if course.distance < start < course.further:  # What the search came down must not be passed.
        course.further = start


@helper
def _rebase(valley: Valley, distance: float) -> None:
    i, base, z = valley.course.held, valley.base, valley.station
    moved, valley.course.distance = z[i] - base[i], distance
    for j in range(len(z) * (moved != 0)):
        predicted = base[j] + moved * valley.tangent[j]
        if z[j] != predicted and j != i:  # Else the tangent is exact, and rounding would spoil it.
            valley.tangent[j] = (z[j] - base[j]) / moved
    copy(z, base)


@helper
def _go_down(model: LocalModel, valley: Valley, rise: float) -> None:
    """Follow a profile for as long as it falls, and note whether it did so ever more steeply."""
    course = valley.course
    for stations in range(MOST_PROBES):
        remember(model, valley.station, rise)
        _move_on(model, valley)
        further = visit(model, valley, course.further, True)
        if stations == 0:
            course.is_sloping = not further < 1.5 * rise * course.further / course.distance
        if not further < rise - MATTERS * course.noise or course.distance > RANGE:
            return
        rise = further


@helper
def _cross(model: LocalModel, valley: Valley, level: float) -> tuple[float, float]:
    """Return where the profile first rises by about `level`, and its rise there. Or else NaN."""
    course = valley.course
    if not level > 0 or follow(model, valley, level, True) not in (
        Side.RISES.value,
        Side.UNDEFINED.value,
    ):
        return math.nan, math.nan
    place, found, high = valley.station[course.held], course.rise, course.further
    while not found <= 2 * level and high - course.distance > math.sqrt(EPS) * high:
        middle = (course.distance + high) / 2
        rise = visit(model, valley, middle, course.is_curved != 0)
        if rise <= level:
            _rebase(valley, middle)
        else:
            high, place, found = middle, valley.station[course.held], rise
    course.further = high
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
