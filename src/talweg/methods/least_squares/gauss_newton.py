"""Levenberg and Marquardt's method for sums of squares: Gauss-Newton steps in a trust region."""

import math
from ctypes import Structure, c_double, c_int64, sizeof
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from talweg.methods.driver import drive, record
from talweg.methods.least_squares.linear_model import (
    Model,
    damping_for_radius,
    factorise,
    hold_blocked,
    reserve_model,
    step_within,
    sum_products,
    weighted_norm,
)
from talweg.methods.least_squares.triangular import flat, predicted_reduction, solve_damped
from talweg.methods.least_squares.variable_projection import find_linear, solve_linear
from talweg.methods.method import Method
from talweg.methods.options import NOT_NEGATIVE, POSITIVE, option, whole
from talweg.methods.search import Search, Stop, matrix, open_search, vector
from talweg.native.kernel import Floats, helper, inlined, kernel
from talweg.native.pointers import address_of, record_at
from talweg.native.random import uniform
from talweg.native.vectors import EPS, copy, fill, largest, norm
from talweg.problem.objective import Request, value

MAX_VARIABLES = 1000

_SQUARES = Request.SQUARES.value
_RADIUS, _PATIENCE, _FALL, _STRIDE = range(4)  # The places of the options.
_MOST_REFUSALS = 12
_DISTURBANCE = 1e-4
"""The share by which the first step falls short, at random in each variable. That breaks any
symmetry that would hold the steps on the ridge of a saddle, and is too slight to slow them."""


class TrustRegionStatus(Structure):
    _fields_ = (
        ("has_converged", c_double),
        ("is_factorised", c_int64),  # whether the model is that at x
        ("is_projecting", c_int64),  # whether variable projection has begun
        ("refusals", c_int64),  # of steps that would have lost a variable
        ("first_trace", c_double),  # of J'J, which stays as it is if the residuals are linear
        ("radius", c_double),
        ("slope", c_double),  # of the function by the squares, which is 1 if it is their sum
        ("promise", c_double),  # of the undamped step before, if that was the step taken
    )


_status_at, _STATUS = record_at(TrustRegionStatus), sizeof(TrustRegionStatus) // 8


class State(NamedTuple):
    status: TrustRegionStatus
    model: Model
    sums: Floats  # of [J r]'[J r] at x
    there: Floats  # the same at the trial point
    other: Floats  # a triangle for the trial point
    x0: Floats
    scales: Floats
    linear: Floats  # 1 for each variable that is solved for
    weights: Floats  # the scales of the others
    p: Floats
    trial: Floats
    better: Floats
    options: Floats


@inlined
def reserve_state(search: Search, options: Floats) -> State:
    n = len(search.x)
    status, model = _status_at(address_of(vector(search, _STATUS))), reserve_model(search, n)
    sums, there = matrix(search, n + 1, n + 1), matrix(search, n + 1, n + 1)
    other, v = matrix(search, n, n + 1), matrix(search, 7, n)
    return State(
        status, model, sums, there, other, v[0], v[1], v[2], v[3], v[4], v[5], v[6], options
    )


@helper
def move(state: State, search: Search, f: float) -> None:
    """Make the trial point, where the value is f, the current one."""
    n, sums = len(search.x), state.sums
    copy(flat(state.there), flat(sums))
    slope = state.status.slope = 1 + sums[n, 0]
    for j in range(n):
        state.p[j], search.x[j] = state.trial[j] - search.x[j], state.trial[j]
        search.g[j] = 2 * slope * sums[j, n]
    search.progress.value, search.progress.step_length = f, norm(state.p)
    state.status.is_factorised = 0


@helper
def start(state: State, search: Search) -> None:
    """`run` has made the start already."""


@helper
def step(state: State, search: Search) -> Stop:
    """The `promise` is the fall that the undamped step predicts, and `noise` the squares' error."""
    status, model, sums, p = state.status, state.model, state.sums, state.p
    objective, x, n = search.objective, search.x, len(search.x)
    if not status.is_factorised:
        factorise(objective, x, sums, model)
        for j in range(n):
            # Moré never lowers a scale, which a start that is wrong by 1e40 makes useless.
            state.scales[j] = max(model.lengths[j], 0.5 * state.scales[j])
        status.is_factorised = 1
    hold_blocked(objective, x, sums, model, p)
    promise = solve_damped(model.R, model.damping, p, model.W, model.E)
    squares, rounding, noise = sums[n, n], rounding_in(x, model.lengths), noise_in(state, x)
    has_converged = promise <= max(1e-25 * squares, rounding * rounding / 16)
    # Once the values cannot tell a better point, the promises do, for as long as they shrink.
    has_converged |= 0 < 0.98 * status.promise <= promise <= 100 * noise
    if has_converged or is_near_enough(state, search, promise):
        status.has_converged = True
        return Stop.ROUNDING
    if not status.is_projecting and search.progress.nit >= state.options[_PATIENCE]:
        if start_variable_projection(state, search):
            return Stop.NOT_YET
    return trust_region_step(state, search, promise, noise)


@helper
def rounding_in(x: Floats, lengths: Floats) -> float:
    """Return the length of the rounding error in the residuals, judged by their terms."""
    return EPS * weighted_norm(lengths, x)


@helper
def trace_of(state: State) -> float:
    total = 0.0
    for j in range(len(state.p)):
        total += state.sums[j, j]
    return total


@helper
def noise_in(state: State, x: Floats) -> float:
    """Return the rounding error in the squares."""
    squares, rounding = state.sums[len(x), len(x)], rounding_in(x, state.model.lengths)
    return 4 * EPS * squares + 4 * rounding * (math.sqrt(squares) + rounding)


@helper
def is_near_enough(state: State, search: Search, promise: float) -> bool:
    """Whether the undamped step p meets a tolerance, or is sure to be the last and is taken."""
    x, p, n = search.x, state.p, len(search.x)
    squares, stride = state.sums[n, n], 0.0
    for j in range(n):
        stride = max(stride, abs(p[j] / x[j]) if p[j] else 0.0)
    if promise <= state.options[_FALL] * squares or stride <= state.options[_STRIDE]:
        return True
    rate = math.sqrt(promise / state.status.promise) if state.status.promise > promise else 1.0
    tolerance = 1e-9 if search.objective.differenced else 5e-12
    if promise > 1e-12 * squares or stride > 1e-7 or stride * rate > tolerance:
        return False
    step_within(search.objective, x, state.model, p, state.trial)
    copy(state.trial, x)
    for j in range(n):
        for i in range(n):
            search.g[j] += 2 * state.status.slope * state.sums[min(i, j), max(i, j)] * p[i]
    return True


@helper
def start_variable_projection(state: State, search: Search) -> bool:
    """Find the linear variables, and return whether solving for them gave a step."""
    objective, n = search.objective, len(search.x)
    find_linear(objective, search.x, state.sums, state.trial, state.there, state.linear)
    copy(search.x, state.trial)
    copy(flat(state.sums), flat(state.there))
    f = project_linear(state, search, search.progress.value, 1e-3 * state.sums[n, n])
    state.status.is_projecting = 1
    if not state.there[n, n] < state.sums[n, n] or math.isnan(f):
        return False
    move(state, search, f)
    fill(state.scales, 0.0)
    state.status.radius = state.status.promise = 0.0
    return True


@helper
def project_linear(state: State, search: Search, f: float, worthwhile: float) -> float:
    """Solve for the linear variables at the trial point, and return the value that it then has."""
    model, n = state.model, len(search.x)
    there = Model(state.other, model.lengths, model.W, model.E, model.damping, model.spare)
    for _ in range(20):  # Each solve gains 16 digits at most.
        before = state.there[n, n]
        fall = solve_linear(
            search.objective, state.trial, state.there, state.linear, there, state.p, state.better
        )
        if math.isnan(f) or not fall > worthwhile:
            break
        copy(state.better, state.trial)
        f = sum_products(search.objective, _SQUARES, state.trial, state.trial, state.there)
        if not state.there[n, n] < 1e-6 * before:
            break
        worthwhile = 1e-3 * state.there[n, n]
    return f


@helper
def trust_region_step(state: State, search: Search, promise: float, noise: float) -> Stop:
    """Shrink the trust region until a step lowers the squares, and take that step."""
    status, model, p, weights = state.status, state.model, state.p, state.weights
    objective, x, n = search.objective, search.x, len(search.x)
    squares, is_separable = state.sums[n, n], largest(state.linear) != 0
    scale_trust_region(state, x)
    if status.radius == 0:
        status.radius = state.options[_RADIUS] * (weighted_norm(weights, x) or math.sqrt(squares))
    is_first, is_first_step = True, search.progress.nit <= (state.options[_PATIENCE] == 0)
    while status.radius > 0:
        hold_blocked(objective, x, state.sums, model, p)
        damping = damping_for_radius(model, weights, status.radius, p)
        length = weighted_norm(weights, p)
        for j in range(n if is_first_step else 0):
            p[j] *= 1 - _DISTURBANCE * abs(uniform(j, 0))
        step_within(objective, x, model, p, state.trial)
        predicted = predicted_reduction(model.R, p)
        is_blind = promise <= 100 * noise and is_first  # The values cannot judge this step.
        if not (predicted > noise or (is_blind and damping == 0)):
            if not is_first or damping == 0 or status.radius > 1e300:
                break
            status.radius *= 10  # It may be the radius that holds it back.
            continue
        is_first = False

        f = evaluate_trial(state, search, is_separable or is_blind)
        if is_separable and not is_blind:
            f = project_linear(state, search, f, 0.05 * predicted)
        fall = -math.inf if math.isnan(f) else squares - state.there[n, n]
        ratio = 1.0 if is_blind and fall > -10 * noise else fall / max(predicted, noise)
        if ratio > 0 and status.refusals < _MOST_REFUSALS and loses_variable(state, n):
            ratio, status.refusals = 0.0, status.refusals + 1
        if ratio < 0.25:
            status.radius = min(status.radius, length) * (0.5 if ratio > -1 else 0.25)
        elif ratio > 0.75:
            status.radius = max(status.radius, length * (10 if abs(ratio - 1) < 1e-3 else 2))
        if ratio > 1e-4:
            status.promise = promise if damping == 0 else 0.0
            move(state, search, f)
            return Stop.NOT_YET
    if promise > max(100 * noise, 1e-14 * squares):
        return Stop.STALLED
    status.has_converged = True
    return Stop.ROUNDING


@helper
def scale_trust_region(state: State, x: Floats) -> None:
    """Set the weights that shape the trust region. A linear variable has none.

    By its scale alone, a variable that hardly matters here could leap to where it never will
    again. So none may change by a far larger share of its size than the others.
    """
    weights, x0 = state.weights, state.x0
    for j in range(len(x)):
        weights[j] = 0.0 if state.linear[j] else state.scales[j]
    size = weighted_norm(weights, x)
    for j in range(len(x)):
        if x0[j] and not state.linear[j]:
            weights[j] = max(weights[j], 0.3 * size / max(abs(x[j]), abs(x0[j])))


@helper
def evaluate_trial(state: State, search: Search, needs_sums: bool) -> float:
    """Return the value at the trial point. Dear derivatives are skipped if it is no lower."""
    objective, n = search.objective, len(search.x)
    if not (needs_sums or objective.frames[_SQUARES]):
        f = state.there[n, n] = value(objective, state.trial)
        if not f < search.progress.value:
            return f
    return sum_products(objective, _SQUARES, state.trial, state.trial, state.there)


@helper
def loses_variable(state: State, n: int) -> bool:
    """Whether a variable would all but cease to matter, and so could never find its way back."""
    shrinkage = state.there[n, n] / state.sums[n, n]
    for j in range(n):
        if state.there[j, j] < 1e-2 * shrinkage * state.sums[j, j] and not state.linear[j]:
            return True
    return False


@kernel
def run(objective: int, progress: int, memory: Floats, n: int, options: Floats) -> int:
    search = open_search(objective, progress, memory, n)
    state = reserve_state(search, options)
    if not search.progress.started and search.progress.reserved <= len(memory):
        # The driver would ask for a gradient, which the sums give anyway.
        copy(search.x, state.x0)
        copy(search.x, state.trial)
        f = sum_products(search.objective, _SQUARES, search.x, search.x, state.there)
        move(state, search, f)
        if math.isnan(f):
            f = search.progress.value = value(search.objective, search.x)
            return (Stop.STALLED if math.isfinite(f) else Stop.UNDEFINED).value
        record(search)
        state.status.first_trace = trace_of(state)
        search.progress.started = 1
    stop = drive(start, step, state, search)
    if stop == Stop.GRADIENT.value and search.progress.slope == 0:
        return step(state, search).value  # It will not move, but it factorises and judges.
    return stop


@dataclass(frozen=True, repr=False)
class GaussNewton(Method):
    """Levenberg-Marquardt for a sum of squares, with the trust region of Moré (1978).

    The first region has `radius` times the size of the start. If the search has not ended after
    `patience` steps, the linear variables are found and from then on solved for at every point.
    This variable projection straightens the valleys that they cause. The search stops early if the
    undamped step would lower the squares by less than the share `fall`, or change no variable by
    more than the share `stride`.
    """

    radius: float = option(1.0, POSITIVE)
    patience: int = option(15, whole(0))
    fall: float = option(0.0, NOT_NEGATIVE)
    stride: float = option(0.0, NOT_NEGATIVE)

    name = "gauss-newton"
    rule = "solve (J'J + λD²) p = -J'r; x += p"
    cost = "1 Jacobian, O(mn² + n³)"
    run = staticmethod(run)

    def check_size(self, n: int) -> None:
        self.require_at_most(MAX_VARIABLES, n)

    def inverse_hessian(self, state: Floats, n: int) -> Floats:
        R = state[_STATUS : _STATUS + n * (n + 1)].reshape(n, n + 1)[:, :n]
        root = np.linalg.pinv(R, rcond=0.0)
        return root @ root.T / (2 * TrustRegionStatus.from_buffer_copy(state.data).slope)
