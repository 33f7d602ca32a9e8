"""Shor's r-algorithm: subgradient descent with space dilation, for nonsmooth functions.

With the subgradient g, the dilation coefficient α and a matrix B that starts diagonal:

    d = -B'B g / |B g|
    z += h d                       repeated until the value no longer decreases
    ξ = B Δg / |B Δg|              Δg is the change in the subgradient
    B += (1/α - 1) ξ ξ'B

B shrinks across each kink, so that the steps come to follow it. See Shor, "Minimization Methods for
Non-Differentiable Functions" (1985). The verdict uses it to minimise around a kink.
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
"""The coefficient α of space dilation. Shor recommends two to four."""
SHORTEN, LENGTHEN = 0.95, 1.1
"""The factors on h after a line search of one step, and during one of three or more."""
MAX_LINE_STEPS = 200
"""A safeguard against endless descent along one line. The run then ends as stalled."""
PATIENCE = 4
"""The consecutive iterations that must predict a change below the noise, as one may by chance.
Each two variables add one, as h may need that long to adapt along a kink."""
DIFFERENCE = 1e-4
"""The finite-difference step, relative to h. So short a forward difference seldom straddles a kink.
Where noise calls for a longer one it is central, which is still a subgradient if it does."""


class ShorStatus(Structure):
    _fields_ = (
        ("value", c_double),  # at z
        ("h", c_double),  # the step size, in the dilated space
        ("penalty", c_double),  # the weight of the exact penalty beyond the bounds
        ("below_noise", c_int64),  # consecutive iterations that predicted a change below the noise
        ("idle", c_int64),  # iterations since the best value decreased
    )


class Priming(Structure):
    """The inputs that `prime` sets before a run, beside the scales."""

    _fields_ = (("noise", c_double), ("uses_gradient", c_double))


_status_at, _STATUS = record_at(ShorStatus), sizeof(ShorStatus) // 8
_priming_at, _PRIMING = record_at(Priming), sizeof(Priming) // 8


class ShorState(NamedTuple):
    """The iterate z is not monotone, and `search.x` is the best point so far."""

    B: Floats  # its rows span the dilated space
    scales: Floats  # the diagonal that B started with
    z: Floats
    Bg: Floats  # the subgradient in the dilated space
    xi: Floats  # the next Bg, and then the direction of dilation
    d: Floats
    trial: Floats
    projected: Floats
    gradient: Floats
    status: ShorStatus
    noise: float
    uses_gradient: bool


@helper
def start(state: ShorState, search: Search) -> None:
    status, n = state.status, len(search.x)
    lower, upper = bounds(search.objective, n)
    for i in range(n):
        is_fixed = is_bounded(search.objective) and lower[i] == upper[i]
        state.B[i, i] = 0.0 if is_fixed else state.scales[i]
    copy(search.x, state.z)
    status.value, status.h, status.penalty = search.progress.value, 1.0, state.noise
    _subgradient(state, search, math.sqrt(DIFFERENCE), state.Bg)
    status.penalty = max(norm(state.Bg), state.noise)


@helper
def step(state: ShorState, search: Search) -> Stop:
    B, _, z, Bg, xi, d, trial, _, _, status, noise, _ = state
    Bg_norm, lowest = norm(Bg), search.progress.value
    is_cycling = status.idle > 6 * len(z) + 10  # As it can along a curved kink.
    if is_cycling or not 0 < Bg_norm < math.inf:
        status.below_noise, status.idle = status.below_noise + (not is_cycling), 0
        status.h = status.h / DILATION**2
        if status.below_noise > PATIENCE:
            return Stop.ROUNDING if Bg_norm == 0 else Stop.STALLED
        copy(search.x, z)  # Restart near the best point, where g may be finite and nonzero.
        for i in range(len(z)):
            add_scaled(z, status.h * uniform(i, search.progress.nit), B[i], z)
        status.value = _value(state, search, z)
        _subgradient(state, search, DIFFERENCE, Bg)
        return Stop.NOT_YET

    _combine(B, Bg, -1 / Bg_norm, d)
    for k in range(MAX_LINE_STEPS + 1):
        add_scaled(z, status.h, d, trial)
        f = _value(state, search, trial)
        if k == MAX_LINE_STEPS or f == -math.inf:
            return Stop.STALLED
        if not f < math.inf:
            status.h /= 2
            continue
        has_decreased, status.value = f < status.value, f
        copy(trial, z)
        if not has_decreased:
            status.h *= SHORTEN if k == 0 else 1.0
            break
        status.h *= 1.0 if k < 2 else LENGTHEN if k < 8 else 2.0

    signal_to_noise = status.h * Bg_norm / max(noise, EPS * abs(search.progress.value))
    status.below_noise = status.below_noise + 1 if signal_to_noise < 2 else 0
    status.idle = 0 if search.progress.value < lowest else status.idle + 1
    if status.below_noise >= PATIENCE + len(z) // 2:
        return Stop.ROUNDING
    _subgradient(state, search, min(max(DIFFERENCE, 30 / signal_to_noise), 1 / DILATION), xi)
    _dilate(B, Bg, xi, d)
    return Stop.NOT_YET


@helper
def _dilate(B: Floats, Bg: Floats, xi: Floats, scratch: Floats) -> None:
    """Dilate the space along the difference of `xi` and `Bg`, and update `Bg` to the new point."""
    for i in range(len(Bg)):
        Bg[i], xi[i] = xi[i], xi[i] - Bg[i]
    length = norm(xi)
    if 0 < length < math.inf:
        for i in range(len(Bg)):
            xi[i] /= length
        _combine(B, xi, 1 / DILATION - 1, scratch)
        for i in range(len(Bg)):
            if xi[i]:
                add_scaled(B[i], xi[i], scratch, B[i])
        add_scaled(Bg, (1 / DILATION - 1) * dot(xi, Bg), xi, Bg)


@helper
def _combine(B: Floats, weights: Floats, factor: float, out: Floats) -> None:
    """Set `out` to `factor * B'weights`."""
    fill(out, 0.0)
    for i in range(len(B)):
        if weights[i]:
            add_scaled(out, factor * weights[i], B[i], out)


@helper
def _value(state: ShorState, search: Search, z: Floats) -> float:
    """Return the value at z, where an exact penalty continues the function beyond its bounds."""
    copy(z, state.projected)
    project(search.objective, state.projected)
    if search.objective.traced:
        f = value_and_gradient(search.objective, state.projected, state.gradient)
    else:
        f = value(search.objective, state.projected)
    if -math.inf < f < search.progress.value:
        copy(state.projected, search.x)
        search.progress.value = f
    for i in range(len(z)):
        if z[i] != state.projected[i]:
            f += state.status.penalty * abs(z[i] - state.projected[i]) / state.scales[i]
    return f


@helper
def _subgradient(state: ShorState, search: Search, fraction: float, out: Floats) -> None:
    """Set `out` to B g at z. Finite differences use the step `fraction * h`."""
    B, z, t = state.B, state.z, fraction * state.status.h
    if not state.uses_gradient:
        for i in range(len(z)):
            add_scaled(z, t, B[i], state.trial)
            out[i] = _value(state, search, state.trial) if B[i, i] else 0.0
            add_scaled(z, -t, B[i], state.trial)
            if B[i, i] and fraction > DIFFERENCE:
                out[i] = (out[i] - _value(state, search, state.trial)) / (2 * t)
            elif B[i, i]:
                out[i] = (out[i] - state.status.value) / t
        return
    copy(z, state.projected)
    project(search.objective, state.projected)
    value_and_gradient(search.objective, state.projected, state.gradient)
    for i in range(len(z)):
        excess = z[i] - state.projected[i]
        penalty_slope = math.copysign(state.status.penalty / state.scales[i], excess)
        derivative = state.gradient[i] if z[i] == state.projected[i] else penalty_slope
        state.gradient[i] = derivative if B[i, i] else 0.0
    matvec(B, state.gradient, out)


@inlined
def _reserve_priming(search: Search) -> tuple[Floats, Priming]:
    scales = vector(search, len(search.x))
    return scales, _priming_at(address_of(vector(search, _PRIMING)))


@kernel
def run(objective: int, progress: int, memory: Floats, n: int, options: Floats) -> int:
    search = open_search(objective, progress, memory, n)
    scales, given = _reserve_priming(search)
    B, v = matrix(search, n, n), matrix(search, 7, n)
    status = _status_at(address_of(vector(search, _STATUS)))
    noise, uses_gradient = (given.noise, given.uses_gradient != 0) if len(memory) else (0.0, False)
    state = ShorState(
        B, scales, v[0], v[1], v[2], v[3], v[4], v[5], v[6], status, noise, uses_gradient
    )
    return drive(start, step, state, search)


@helper
def prime(
    solver: CompiledSolver, scales: Floats, factor: float, noise: float, uses_gradient: bool
) -> None:
    """Set the scales of the variables and the noise level of a solver, after `prepare`.

    Without a gradient, the run takes finite differences in the dilated space.
    """
    n = len(scales)
    memory = floats_at(solver.memory, solver.length)
    own_scales, given = _reserve_priming(open_search(0, solver.progress, memory, n))
    for i in range(n):
        own_scales[i] = factor * abs(scales[i])
    given.noise, given.uses_gradient = noise, uses_gradient


@dataclass(frozen=True, repr=False)
class Shor(Method):
    """Shor's r-algorithm, run until the changes in value are below the noise.

    Each run needs a call of `prime`.
    """

    name = "shor"
    uses_gradient = False  # The driver's tests of the gradient mean nothing at a kink.
    run = staticmethod(run)
