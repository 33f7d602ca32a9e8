"""The test for the common case, a smooth and strict minimum, as one small kernel.

It builds conjugate directions by Gram-Schmidt, one variable at a time, and probes both sides of
each. The point is at the bottom of a bowl if every probe rises as a parabola predicts, by far more
than rounding, and the Newton step is short beside the probes. Units therefore do not matter.
Whatever fails here is not refuted, but left to `examine`.
"""

import math
from enum import IntEnum, IntFlag
from typing import NamedTuple

from talweg.methods.search import Search, progress_at, search_in
from talweg.native.kernel import Floats, helper, inlined, kernel
from talweg.native.pointers import address_of, floats_at
from talweg.native.vectors import EPS, add_scaled, copy, dot, fill
from talweg.problem.objective import Objective, Request, ask, bounds, is_bounded, objective_at

WIDTH = 1e-4
"""A first probe, as a share of the variable's size. Finer ripples are taken for noise."""
CLEAR = 1e5 * EPS
"""The least rise of a probe, as a share of the value."""
DIGITS = 1e-5
"""The relative distance within which a point that Talweg may not move counts as the minimum."""
GROWN = 8.0
"""A variable that ends at so many times its first size may be on its way to infinity."""
MISFIT = 0.01
"""By how much a probe may depart from a parabola, as a share of its rise."""


class Bowl(IntEnum):
    """Where a point lies."""

    UNKNOWN = 0
    BOTTOM = 1  # to rounding, or within the search's tolerance
    SIDE = 2  # The Newton step leads to the bottom, but matters.


class Mode(IntFlag):
    GRADIENTS = 1  # Gradients are exact or given. Otherwise only values are used.
    POLISH = 2  # Take the Newton step. Without gradients, that leaves a stale one.


_GRADIENTS, _POLISH = Mode.GRADIENTS.value, Mode.POLISH.value


class Work(NamedTuple):
    """What the test learns, and its scratch space. The Hessian is Y' diag(1 / bends) Y."""

    gain: Floats  # the one number by which the Newton step lowers the value, if that matters
    step: Floats  # the Newton step
    bends: Floats  # V[i] @ Hessian @ V[i], or zero for a variable that a bound holds
    Y: Floats  # Y[i] is the Hessian times V[i]
    V: Floats  # the conjugate directions, each as long as its probe
    slopes: Floats  # V[i] @ gradient, or where a held variable was probed
    rises: Floats  # f(x + V[i]) - f(x)
    point: Floats
    gradient: Floats


def work_length(n: int) -> int:
    return 1 + 6 * n + 2 * n * n


@inlined
def open_work(memory: Floats, n: int) -> Work:
    """Lay out `work_length(n)` floats."""
    first = address_of(memory)
    rows = floats_at(first + 8, (6 + 2 * n, n))
    Y, V = floats_at(first + 8 + 16 * n, (n, n)), floats_at(first + 8 + 8 * n * (2 + n), (n, n))
    return Work(floats_at(first, 1), rows[0], rows[1], Y, V, rows[-1], rows[-2], rows[-3], rows[-4])


def read_work(memory: Floats, n: int) -> tuple[float, Floats, Floats, Floats]:
    """Return the `gain`, `step`, `bends` and `Y` that the test left in `memory`."""
    rows = memory[1:].reshape(-1, n)
    return float(memory[0]), rows[0], rows[1], rows[2 : 2 + n]


@kernel
def run(objective: int, progress: int, memory: Floats, x0: Floats, work: Floats, mode: int) -> int:
    search = search_in(objective_at(objective), progress_at(progress), memory, len(x0))
    return locate(search, x0, open_work(work, len(x0)), mode)


@helper
def locate(search: Search, x0: Floats, work: Work, mode: int) -> int:
    """Return where in a `Bowl` a search from x0 has ended, given its value there."""
    objective, x, f = search.objective, search.x, search.progress.value
    gradients, step = mode & _GRADIENTS != 0, work.step
    gain, reach, least = 0.0, 0.0, math.inf
    if gradients and math.isnan(search.g[0]):  # The method used none.
        evaluate(objective, x, search.g, True)
    fill(step, 0.0)
    for i in range(len(x)):
        width = WIDTH * size_of(x[i], x0[i])
        work.bends[i] = 0.0
        if is_bounded(objective) and is_held(search, i, width, work):
            continue
        if not conjugate(search, x0, i, width, work, gradients):
            return Bowl.UNKNOWN.value
        share = work.slopes[i] / work.bends[i]
        add_scaled(step, -share, work.V[i], step)
        gain, reach = gain + share * work.slopes[i] / 2, max(reach, abs(share))
        least = min(least, work.bends[i])
    if not are_independent(search, work, least, gradients) or not (
        gradients or holds_add_up(search, work)
    ):
        return Bowl.UNKNOWN.value

    rounding = 8 * EPS * abs(f)
    settled = gain <= rounding or reach <= 1e-8
    work.gain[0] = 0.0 if settled else gain
    if gain == 0 or (settled and not (gradients and mode & _POLISH)):
        return Bowl.BOTTOM.value
    add_scaled(x, 1.0, step, work.point)
    lower = evaluate(objective, work.point, work.gradient, gradients)
    # Within the probes the model is known to hold. Beyond them, this value must confirm it.
    if not abs(lower - (f - gain)) <= 0.03 * gain + MISFIT * least:
        return Bowl.BOTTOM.value if settled else Bowl.UNKNOWN.value
    if mode & _POLISH == 0:
        return Bowl.BOTTOM.value if is_within_tolerance(search, x0, step) else Bowl.SIDE.value
    if lower < f or (gradients and lower <= f + rounding):
        copy(work.point, x)
        search.progress.value = lower
        if gradients:
            copy(work.gradient, search.g)
    work.gain[0] = 0.0
    return Bowl.BOTTOM.value if settled or reach <= 0.01 else Bowl.SIDE.value


@helper
def size_of(x: float, x0: float) -> float:
    """Return a first guess at the scale of a variable that has gone from x0 to x."""
    return max(abs(x), min(abs(x0), 1.0) if x0 != 0 else 1.0)


@helper
def has_grown(x: float, x0: float) -> bool:
    return abs(x) > GROWN * size_of(0.0, x0)


@helper
def is_within_tolerance(search: Search, x0: Floats, step: Floats) -> bool:
    """Whether `step` is clearly too short to matter. `Tolerance` settles the other cases."""
    x, progress = search.x, search.progress
    for i in range(len(x)):
        allowed = max(DIGITS * abs(x[i] + step[i]), 10 * progress.xtol)
        if progress.slope < progress.gtol:
            allowed = max(allowed, 0.01 * abs(x[i]), 0.01 * abs(x0[i]))
        if abs(step[i]) > allowed:
            return False
    return True


@helper
def is_held(search: Search, i: int, width: float, work: Work) -> bool:
    """Whether variable i is on a bound, with a slope that outweighs its curvature."""
    objective, x, f, point = search.objective, search.x, search.progress.value, work.point
    lower, upper = bounds(objective, len(x))
    work.slopes[i], work.rises[i] = x[i], 0.0
    if lower[i] < x[i] < upper[i] or lower[i] == upper[i]:
        return lower[i] == upper[i]
    copy(x, point)
    point[i] = min(x[i] + width, upper[i]) if x[i] == lower[i] else max(x[i] - width, lower[i])
    rise = evaluate(objective, point, work.gradient, objective.traced != 0) - f
    work.slopes[i], work.rises[i] = point[i], rise
    return rise > 0.01 * CLEAR * abs(f) and search.g[i] * (point[i] - x[i]) > rise / 2


@helper
def holds_add_up(search: Search, work: Work) -> bool:
    """Whether leaving all the bounds at once costs the sum of leaving each, unlike at a kink."""
    count, total = 0, 0.0
    for i in range(len(search.x)):
        work.point[i] = search.x[i]
        if work.bends[i] == 0 and work.rises[i] > 0:
            work.point[i], count, total = work.slopes[i], count + 1, total + work.rises[i]
    if count < 2:
        return True
    rise = evaluate(search.objective, work.point, work.point, False) - search.progress.value
    return rise >= (1 - MISFIT) * total


@helper
def conjugate(
    search: Search, x0: Floats, i: int, width: float, work: Work, gradients: bool
) -> bool:
    """Fill in row i of `work`, and return whether the function is a parabola along V[i]."""
    objective, x, f = search.objective, search.x, search.progress.value
    _, _, bends, Y, V, slopes, rises, point, gradient = work
    v, y, clear = V[i], Y[i], CLEAR * abs(f) + 1e-280
    coupled, most = gradients, math.inf
    for _ in range(4):
        fill(v, 0.0)
        v[i] = width
        if not coupled:
            coupled = couple(search, i, width, work) >= clear
        known = 0.0  # The bend along the axis that earlier directions account for.
        for j in range(i):
            if bends[j] > 0:
                share = Y[j, i] * width / bends[j]
                add_scaled(v, -share, V[j], v)
                known += share * share * bends[j]

        add_scaled(x, 1.0, v, point)
        ahead = evaluate(objective, point, y, gradients) - f
        add_scaled(x, -1.0, v, point)
        behind = evaluate(objective, point, gradient, gradients) - f
        bend = ahead + behind
        if abs(bend) <= clear:
            growth = min(math.sqrt(30 * clear / abs(bend)), 100.0) if bend != 0 else 100.0
            width, most = growth * width, 4 * growth**2 * (abs(bend) + 8 * EPS * abs(f) + 1e-280)
            continue
        if bend > most:  # It was level, and a wider probe has landed on other steps of a stair.
            return False
        if x0[i] == 0 and width > 2 * WIDTH * abs(x[i]) and bend > 0.01 * abs(f):
            # A start at zero gave no scale, and this probe may dwarf all that the search has seen.
            seen = abs(f) + abs(evaluate(objective, x0, point, gradients))
            if bend > 0.01 * seen > 0:
                width, coupled = (
                    max(WIDTH * abs(x[i]), width * math.sqrt(1e-7 * seen / bend)),
                    gradients,
                )
                continue
        if gradients:
            slope = dot(search.g, v)
            for k in range(len(x)):
                y[k] = (y[k] - gradient[k]) / 2
            misfit = abs(ahead - behind - 2 * slope) + abs(dot(y, v) - bend)
        else:
            add_scaled(x, 2.0, v, point)
            cubic = evaluate(objective, point, y, False) - f - 3 * ahead - behind
            misfit = abs(cubic)
            if 1e-5 * bend < misfit <= MISFIT * bend:  # Part of it may be a quartic term.
                add_scaled(x, -2.0, v, point)
                mirrored = evaluate(objective, point, y, False) - f - 3 * behind - ahead
                misfit, cubic = misfit + abs(mirrored) / 2, (cubic - mirrored) / 2
            slope = (ahead - behind) / 2 - cubic / 6
            fill(y, 0.0)
            y[i] = bend / width
        if misfit <= MISFIT * bend < math.inf:
            bends[i], slopes[i], rises[i] = dot(y, v), slope, ahead
            # Couplings from values are too rough to isolate a much weaker direction.
            return bends[i] > (1e-12 if gradients else 1e-4) * known
        # A narrower probe suits a curved ravine or a small variable, but would mistake a ripple
        # for a bowl.
        if bend < 0 or width < 1e-7 * abs(x[i]) or clear > bend / 100:
            return False
        if known < 100 * bend and (width <= 2 * WIDTH * abs(x[i]) or width < 1e-6):
            return False
        width /= 10
    return False


@helper
def are_independent(search: Search, work: Work, least: float, gradients: bool) -> bool:
    """Whether equal rises along the directions add up, as they do if these are truly conjugate."""
    count, predicted = 0, search.progress.value
    copy(search.x, work.point)
    for i in range(len(work.bends)):
        if work.bends[i] > 0:
            t = math.sqrt(least / work.bends[i])
            add_scaled(work.point, t, work.V[i], work.point)
            count, predicted = count + 1, predicted + t * work.slopes[i] + least / 2
    if count < 2:
        return True
    value = evaluate(search.objective, work.point, work.gradient, gradients)
    return abs(value - predicted) <= 0.05 * least


@helper
def couple(search: Search, i: int, width: float, work: Work) -> float:
    """Fill in column i of Y from values, and return the rise along axis i."""
    objective, f, point = search.objective, search.progress.value, work.point
    rise = math.inf
    for j in range(i):
        if work.bends[j] > 0:
            if rise == math.inf:
                copy(search.x, point)
                point[i] += width
                rise = evaluate(objective, point, point, False) - f
            add_scaled(search.x, 1.0, work.V[j], point)
            point[i] += width
            both = evaluate(objective, point, point, False) - f
            work.Y[j, i] = (both - rise - work.rises[j]) / width
    return abs(rise)


@helper
def evaluate(objective: Objective, x: Floats, g: Floats, gradient: bool) -> float:
    """Return f(x), with its gradient in g if wanted, or NaN outside the bounds."""
    for i in range(len(x)):
        if not math.isfinite(x[i]):
            return math.nan
    if is_bounded(objective):
        lower, upper = bounds(objective, len(x))
        for i in range(len(x)):
            if not lower[i] <= x[i] <= upper[i]:
                return math.nan
    return ask(objective, Request.GRADIENT.value if gradient else Request.VALUE.value, x, x, g)
