"""Shor's r-algorithm: a descent that kinks do not stop.

It takes subgradient steps in a space that it keeps shrinking across each kink that it meets, so
that it comes to travel along them. See Shor, "Minimization Methods for Non-Differentiable
Functions" (1985). The verdict uses it to minimise around a kink.
"""

import math
from ctypes import Structure, c_double, c_int64, sizeof
from dataclasses import dataclass
from typing import NamedTuple

from talweg.methods.driver import drive
from talweg.methods.method import Method
from talweg.methods.runner import CompiledSolver
from talweg.methods.search import Search, Stop, matrix, open_search, vector
from talweg.native.kernel import Floats, helper, inlined, kernel
from talweg.native.pointers import address_of, floats_at, record_at
from talweg.native.random import uniform
from talweg.native.vectors import EPS, add_scaled, copy, dot, fill, matvec, norm
from talweg.problem.objective import bounds, is_bounded, project, value, value_and_gradient

DILATION = 3.0
"""By which the space shrinks across a kink. Shor recommends two to four."""
SHORTEN, LENGTHEN = 0.95, 1.1
"""How the step adapts after a line that took one stride, and while one takes more than three."""
MOST_STRIDES = 200
QUIET = 4
"""The iterations in a row whose steps must be lost in the noise, as one may be by chance.
Each two variables add one, as the step may need that long to find its length along a kink."""
DIFFERENCE = 1e-4
"""Of the step. So short a forward difference seldom straddles a kink. Where noise calls for a
longer one it is central, which is still a subgradient if it does."""


class ShorStatus(Structure):
    _fields_ = (
        ("value", c_double),  # at z
        ("h", c_double),  # the step, in the dilated space
        ("steepness", c_double),  # of the slope that leads back from beyond a bound
        ("quiet", c_int64),
        ("idle", c_int64),  # iterations since the lowest value fell
    )


class Priming(Structure):
    """What a search is told before it begins, beside the widths."""

    _fields_ = (("noise", c_double), ("uses_gradient", c_double))


_status_at, _STATUS = record_at(ShorStatus), sizeof(ShorStatus) // 8
_priming_at, _PRIMING = record_at(Priming), sizeof(Priming) // 8


class State(NamedTuple):
    """The iterate z wanders, and `search.x` is the lowest point that it has met."""

    B: Floats  # its rows span the dilated space
    widths: Floats  # the diagonal that B started with
    z: Floats
    slopes: Floats  # along the rows of B
    across: Floats
    d: Floats
    trial: Floats
    inside: Floats
    gradient: Floats
    status: ShorStatus
    noise: float
    uses_gradient: bool


@helper
def start(state: State, search: Search) -> None:
    status, n = state.status, len(search.x)
    lower, upper = bounds(search.objective, n)
    for i in range(n):
        is_fixed = is_bounded(search.objective) and lower[i] == upper[i]
        state.B[i, i] = 0.0 if is_fixed else state.widths[i]
    copy(search.x, state.z)
    status.value, status.h, status.steepness = search.progress.value, 1.0, state.noise
    _subgradient(state, search, math.sqrt(DIFFERENCE), state.slopes)
    status.steepness = max(norm(state.slopes), state.noise)


@helper
def step(state: State, search: Search) -> Stop:
    B, _, z, slopes, across, d, trial, _, _, status, noise, _ = state
    slope, lowest = norm(slopes), search.progress.value
    is_circling = status.idle > 6 * len(z) + 10  # As it can along a curved kink, at one height.
    if is_circling or not 0 < slope < math.inf:
        status.quiet, status.idle = status.quiet + (not is_circling), 0
        status.h = status.h / DILATION**2
        if status.quiet > QUIET:
            return Stop.ROUNDING if slope == 0 else Stop.STALLED
        copy(search.x, z)  # A level spot or an undefined one may have a slope beside it.
        for i in range(len(z)):
            add_scaled(z, status.h * uniform(i, search.progress.nit), B[i], z)
        status.value = _value(state, search, z)
        _subgradient(state, search, DIFFERENCE, slopes)
        return Stop.NOT_YET

    _combine(B, slopes, -1 / slope, d)
    for stride in range(MOST_STRIDES + 1):
        add_scaled(z, status.h, d, trial)
        f = _value(state, search, trial)
        if stride == MOST_STRIDES or f == -math.inf:
            return Stop.STALLED
        if not f < math.inf:
            status.h /= 2
            continue
        has_fallen, status.value = f < status.value, f
        copy(trial, z)
        if not has_fallen:
            status.h *= SHORTEN if stride == 0 else 1.0
            break
        status.h *= 1.0 if stride < 2 else LENGTHEN if stride < 8 else 2.0

    clarity = status.h * slope / max(noise, EPS * abs(search.progress.value))
    status.quiet = status.quiet + 1 if clarity < 2 else 0
    status.idle = 0 if search.progress.value < lowest else status.idle + 1
    if status.quiet >= QUIET + len(z) // 2:
        return Stop.ROUNDING
    _subgradient(state, search, min(max(DIFFERENCE, 30 / clarity), 1 / DILATION), across)
    _dilate(B, slopes, across, d)
    return Stop.NOT_YET


@helper
def _dilate(B: Floats, slopes: Floats, across: Floats, scratch: Floats) -> None:
    """Shrink B along the change from `slopes` to those in `across`, and adopt the latter."""
    for i in range(len(slopes)):
        slopes[i], across[i] = across[i], across[i] - slopes[i]
    length = norm(across)
    if 0 < length < math.inf:
        for i in range(len(slopes)):
            across[i] /= length
        _combine(B, across, 1 / DILATION - 1, scratch)
        for i in range(len(slopes)):
            if across[i]:
                add_scaled(B[i], across[i], scratch, B[i])
        add_scaled(slopes, (1 / DILATION - 1) * dot(across, slopes), across, slopes)


@helper
def _combine(B: Floats, weights: Floats, factor: float, out: Floats) -> None:
    fill(out, 0.0)
    for i in range(len(B)):
        if weights[i]:
            add_scaled(out, factor * weights[i], B[i], out)


@helper
def _value(state: State, search: Search, z: Floats) -> float:
    """Return the value at z, where an exact penalty continues the function beyond its bounds."""
    copy(z, state.inside)
    project(search.objective, state.inside)
    if search.objective.traced:
        f = value_and_gradient(search.objective, state.inside, state.gradient)
    else:
        f = value(search.objective, state.inside)
    if -math.inf < f < search.progress.value:
        copy(state.inside, search.x)
        search.progress.value = f
    for i in range(len(z)):
        if z[i] != state.inside[i]:
            f += state.status.steepness * abs(z[i] - state.inside[i]) / state.widths[i]
    return f


@helper
def _subgradient(state: State, search: Search, share: float, out: Floats) -> None:
    """Set `out` to the slopes at z along the rows of B. A difference spans this `share` of h."""
    B, z, t = state.B, state.z, share * state.status.h
    if not state.uses_gradient:
        for i in range(len(z)):
            add_scaled(z, t, B[i], state.trial)
            out[i] = _value(state, search, state.trial) if B[i, i] else 0.0
            add_scaled(z, -t, B[i], state.trial)
            if B[i, i] and share > DIFFERENCE:
                out[i] = (out[i] - _value(state, search, state.trial)) / (2 * t)
            elif B[i, i]:
                out[i] = (out[i] - state.status.value) / t
        return
    copy(z, state.inside)
    project(search.objective, state.inside)
    value_and_gradient(search.objective, state.inside, state.gradient)
    for i in range(len(z)):
        back = math.copysign(state.status.steepness / state.widths[i], z[i] - state.inside[i])
        slope = state.gradient[i] if z[i] == state.inside[i] else back
        state.gradient[i] = slope if B[i, i] else 0.0
    matvec(B, state.gradient, out)


@inlined
def _reserve_priming(search: Search) -> tuple[Floats, Priming]:
    widths = vector(search, len(search.x))
    return widths, _priming_at(address_of(vector(search, _PRIMING)))


@kernel
def run(objective: int, progress: int, memory: Floats, n: int, options: Floats) -> int:
    search = open_search(objective, progress, memory, n)
    widths, given = _reserve_priming(search)
    B, v = matrix(search, n, n), matrix(search, 7, n)
    status = _status_at(address_of(vector(search, _STATUS)))
    noise, uses_gradient = (given.noise, given.uses_gradient != 0) if len(memory) else (0.0, False)
    state = State(B, widths, v[0], v[1], v[2], v[3], v[4], v[5], v[6], status, noise, uses_gradient)
    return drive(start, step, state, search)


@helper
def prime(
    solver: CompiledSolver, widths: Floats, factor: float, noise: float, uses_gradient: bool
) -> None:
    """Give a search that is prepared the scales of its variables, and the noise to stop at.

    Without a gradient, it takes differences in the dilated space.
    """
    n = len(widths)
    memory = floats_at(solver.memory, solver.length)
    own_widths, given = _reserve_priming(open_search(0, solver.progress, memory, n))
    for i in range(n):
        own_widths[i] = factor * abs(widths[i])
    given.noise, given.uses_gradient = noise, uses_gradient


@dataclass(frozen=True, repr=False)
class Shor(Method):
    """Subgradient steps in a dilated space, until their changes are lost in the noise.

    Each search must be primed.
    """

    name = "shor"
    uses_gradient = False  # The driver's tests of the gradient mean nothing at a kink.
    run = staticmethod(run)
