"""The Levenberg-Marquardt method for sums of squares: Gauss-Newton steps in a trust region.

With the residuals r, their Jacobian J and a diagonal scaling D, each step p solves

    minimise |J p + r|²  subject to  |D p| ≤ radius,    that is,    (J'J + λD²) p = -J'r,

as by Moré (1978). The gain ratio, of the actual to the predicted reduction, decides whether the
step is accepted and how the radius changes. A slow run switches to variable projection.
"""

import math
from ctypes import Structure, c_double, c_int64, sizeof
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from talweg.methods.driver import drive, record
from talweg.methods.least_squares.linear_model import (
    LinearModel,
    bounded_step,
    damping_for_radius,
    factorise,
    fix_active_bounds,
    reserve_model,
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
from talweg.problem.blackbox.stencils import PROVISIONAL
from talweg.problem.objective import Request, value

MAX_VARIABLES = 1000  # J'J is dense, and its O(n³) factorisation is repeated at every step.

_SQUARES = Request.SQUARES.value
_RADIUS, _PATIENCE, _FTOL, _XTOL = range(4)  # The places of the options.
_MAX_REJECTIONS = 12
"""Of steps that make a column of J vanish. Later ones may pass, as the minimum may lie there."""
_PERTURBATION = 1e-4
"""The first step is shortened by up to this fraction, at random in each variable. That breaks any
symmetry that would lead the iterates to a saddle point, and is too small to slow them."""
_NOISE_MARGIN = 4.0
"""A difference of two values strays by √2 times their noise, and hardly ever by thrice that."""


class TrustRegionStatus(Structure):
    _fields_ = (
        ("has_converged", c_double),
        ("is_factorised", c_int64),  # whether the model is that at x
        ("is_projecting", c_int64),  # whether variable projection has begun
        ("rejections", c_int64),  # steps rejected because a column of J would have vanished
        ("first_trace", c_double),  # of J'J, which stays as it is if the residuals are linear
        ("radius", c_double),
        ("outer_derivative", c_double),  # d(objective)/d|r|², which is 1 for a plain sum of squares
        ("last_reduction", c_double),  # predicted by the last step if it was undamped, or else 0
    )


_status_at, _STATUS = record_at(TrustRegionStatus), sizeof(TrustRegionStatus) // 8


class GaussNewtonState(NamedTuple):
    status: TrustRegionStatus
    model: LinearModel
    sums: Floats  # of [J r]'[J r] at x
    trial_sums: Floats  # the same at the trial point
    other: Floats  # the factor [R | z] at the trial point
    x0: Floats
    scales: Floats
    linear: Floats  # 1 for each variable that variable projection eliminates
    weights: Floats  # the diagonal of D, which is zero for those
    p: Floats
    trial: Floats
    projected: Floats
    options: Floats


@inlined
def reserve_state(search: Search, options: Floats) -> GaussNewtonState:
    n = len(search.x)
    status, model = _status_at(address_of(vector(search, _STATUS))), reserve_model(search, n)
    sums, trial_sums = matrix(search, n + 1, n + 1), matrix(search, n + 1, n + 1)
    other, v = matrix(search, n, n + 1), matrix(search, 7, n)
    return GaussNewtonState(
        status, model, sums, trial_sums, other, v[0], v[1], v[2], v[3], v[4], v[5], v[6], options
    )


@helper
def accept_trial(state: GaussNewtonState, search: Search, f: float) -> None:
    """Accept the trial point, where the value is f."""
    n, sums = len(search.x), state.sums
    copy(flat(state.trial_sums), flat(sums))
    outer = state.status.outer_derivative = 1 + sums[n, 0]
    for j in range(n):
        state.p[j], search.x[j] = state.trial[j] - search.x[j], state.trial[j]
        search.g[j] = 2 * outer * sums[j, n]
    search.progress.value, search.progress.step_length = f, norm(state.p)
    state.status.is_factorised = 0


@helper
def start(state: GaussNewtonState, search: Search) -> None:
    """Do nothing: `run` has evaluated the start."""


@helper
def step(state: GaussNewtonState, search: Search) -> Stop:
    """Take a step, or return why not. Only an accurate Jacobian may end the run."""
    objective, status = search.objective, state.status
    stop = try_step(state, search)
    for _ in range(2):  # Central differences may be followed by those that allow for noise.
        if stop == Stop.NOT_YET or objective.differenced != PROVISIONAL:
            break
        copy(search.x, state.trial)
        f = sum_products(objective, _SQUARES, state.trial, state.trial, state.trial_sums)
        if math.isnan(f):
            break
        accept_trial(state, search, f)
        status.has_converged = status.radius = status.last_reduction = 0.0
        stop = try_step(state, search)
    return stop


@helper
def try_step(state: GaussNewtonState, search: Search) -> Stop:
    """Test for convergence by the undamped step, and otherwise take a trust-region step.

    `gn_reduction` is the reduction that the undamped Gauss-Newton step predicts.
    """
    status, model, sums, p = state.status, state.model, state.sums, state.p
    objective, x, n = search.objective, search.x, len(search.x)
    if not status.is_factorised:
        factorise(objective, x, sums, model)
        for j in range(n):
            # Moré never lowers a scale, which fails after a start that is wrong by 1e40.
            state.scales[j] = max(model.lengths[j], 0.5 * state.scales[j])
        status.is_factorised = 1
    fix_active_bounds(objective, x, sums, model, p)
    gn_reduction = solve_damped(model.R, model.damping, p, model.W, model.E)
    squares, noise = sums[n, n], squares_rounding(state, search)
    rounding = residual_rounding(x, model.lengths, objective.precision)
    has_converged = gn_reduction <= max(1e-25 * squares, rounding * rounding / 16)
    # Below the noise in the values, go on only while the predicted reductions decrease.
    has_converged |= 0 < 0.98 * status.last_reduction <= gn_reduction <= noise_floor(search, noise)
    # A step that is lost in measured noise still gains accuracy. A second is not worth its calls.
    has_converged |= max(status.last_reduction, gn_reduction) <= objective.noise and (
        status.last_reduction > 0
    )
    has_converged |= gn_reduction <= objective.noise / 100  # A tenth of the noise's effect on x.
    if has_converged or meets_tolerance(state, search, gn_reduction):
        status.has_converged = True
        return Stop.ROUNDING
    if not status.is_projecting and search.progress.nit >= state.options[_PATIENCE]:
        if start_variable_projection(state, search):
            return Stop.NOT_YET
    return trust_region_step(state, search, gn_reduction, noise)


@helper
def residual_rounding(x: Floats, lengths: Floats, precision: float) -> float:
    """Return the norm of the rounding error in the residuals, estimated from their terms."""
    return max(EPS, precision) * weighted_norm(lengths, x)


@helper
def trace_of(state: GaussNewtonState) -> float:
    """Return the trace of J'J."""
    total = 0.0
    for j in range(len(state.p)):
        total += state.sums[j, j]
    return total


@helper
def squares_rounding(state: GaussNewtonState, search: Search) -> float:
    """Return the rounding error in the sum of squares."""
    squares = state.sums[len(search.x), len(search.x)]
    rounding = residual_rounding(search.x, state.model.lengths, search.objective.precision)
    return 4 * EPS * squares + 4 * rounding * (math.sqrt(squares) + rounding)


@helper
def noise_floor(search: Search, rounding: float) -> float:
    """Return the reduction below which a comparison of two values cannot judge a step."""
    return 100 * rounding + _NOISE_MARGIN * search.objective.noise


@helper
def meets_tolerance(state: GaussNewtonState, search: Search, gn_reduction: float) -> bool:
    """Whether the undamped step p meets `ftol` or `xtol`, or is the last one needed.

    It is the last if the observed rate of convergence makes the next negligible. It is then taken
    without an evaluation, and g is updated from the model.
    """
    x, p, n = search.x, state.p, len(search.x)
    squares, relative_step = state.sums[n, n], 0.0
    for j in range(n):
        relative_step = max(relative_step, abs(p[j] / x[j]) if p[j] else 0.0)
    if gn_reduction <= state.options[_FTOL] * squares or relative_step <= state.options[_XTOL]:
        return True
    last = state.status.last_reduction
    rate = math.sqrt(gn_reduction / last) if last > gn_reduction else 1.0
    tolerance = 1e-9 if search.objective.differenced else 5e-12
    if gn_reduction > 1e-12 * squares or relative_step > 1e-7 or relative_step * rate > tolerance:
        return False
    bounded_step(search.objective, x, state.model, p, state.trial)
    copy(state.trial, x)
    outer = state.status.outer_derivative
    for j in range(n):
        for i in range(n):
            search.g[j] += 2 * outer * state.sums[min(i, j), max(i, j)] * p[i]
    return True


@helper
def start_variable_projection(state: GaussNewtonState, search: Search) -> bool:
    """Find the linear variables, and return whether solving for them gave a step."""
    objective, n = search.objective, len(search.x)
    find_linear(objective, search.x, state.sums, state.trial, state.trial_sums, state.linear)
    copy(search.x, state.trial)
    copy(flat(state.sums), flat(state.trial_sums))
    f = project_linear(state, search, search.progress.value, 1e-3 * state.sums[n, n])
    state.status.is_projecting = 1
    if not state.trial_sums[n, n] < state.sums[n, n] or math.isnan(f):
        return False
    accept_trial(state, search, f)
    fill(state.scales, 0.0)
    state.status.radius = state.status.last_reduction = 0.0
    return True


@helper
def project_linear(state: GaussNewtonState, search: Search, f: float, threshold: float) -> float:
    """Solve for the linear variables at the trial point, and return the value that it then has."""
    objective, model, n = search.objective, state.model, len(search.x)
    x, sums, solved = state.trial, state.trial_sums, state.projected
    trial_model = LinearModel(
        state.other, model.lengths, model.W, model.E, model.damping, model.spare
    )
    for _ in range(20):  # Each solve gains 16 digits at most.
        before = sums[n, n]
        reduction = solve_linear(objective, x, sums, state.linear, trial_model, state.p, solved)
        if math.isnan(f) or not reduction > threshold:
            break
        copy(solved, x)
        f = sum_products(objective, _SQUARES, x, x, sums)
        if not sums[n, n] < 1e-6 * before:
            break
        threshold = 1e-3 * sums[n, n]
    return f


@helper
def trust_region_step(
    state: GaussNewtonState, search: Search, gn_reduction: float, noise: float
) -> Stop:
    """Shrink the trust region until a step has an acceptable gain ratio, and take that step."""
    status, model, p, weights = state.status, state.model, state.p, state.weights
    objective, x, n = search.objective, search.x, len(search.x)
    squares, is_separable = state.sums[n, n], largest(state.linear) != 0
    scale_trust_region(state, x)
    if status.radius == 0:
        status.radius = state.options[_RADIUS] * (weighted_norm(weights, x) or math.sqrt(squares))
    is_first, is_first_step = True, search.progress.nit <= (state.options[_PATIENCE] == 0)
    measured, floor, is_capped = objective.noise, noise_floor(search, noise), False
    while status.radius > 0:
        fix_active_bounds(objective, x, state.sums, model, p)
        damping = damping_for_radius(model, weights, status.radius, p)
        length, excess = weighted_norm(weights, p), untrusted_length(state, search)
        if 1 < excess < math.inf:
            status.radius, is_capped = 0.8 * min(status.radius, length) / excess, True
            continue
        for j in range(n if is_first_step else 0):
            p[j] *= 1 - _PERTURBATION * abs(uniform(j, 0))
        bounded_step(objective, x, model, p, state.trial)
        predicted = predicted_reduction(model.R, p)
        is_below_noise = gn_reduction <= floor and is_first
        if not (predicted > noise + measured or (is_below_noise and damping == 0)):
            if not is_first or is_capped or damping == 0 or status.radius > 1e300:
                break
            status.radius *= 10  # The radius may be what keeps the prediction below the noise.
            continue
        is_first = False

        f = evaluate_trial(state, search, is_separable or is_below_noise)
        if is_separable and not is_below_noise:
            f = project_linear(state, search, f, 0.05 * predicted)
        actual = -math.inf if math.isnan(f) else squares - state.trial_sums[n, n]
        trusts_model = is_below_noise and actual > -10 * noise - _NOISE_MARGIN * measured
        gain_ratio = 1.0 if trusts_model else actual / max(predicted, noise)
        if gain_ratio > 0 and status.rejections < _MAX_REJECTIONS and column_vanishes(state, n):
            gain_ratio, status.rejections = 0.0, status.rejections + 1
        if gain_ratio < 0.25:
            status.radius = min(status.radius, length) * (0.5 if gain_ratio > -1 else 0.25)
        elif gain_ratio > 0.75:
            status.radius = max(status.radius, length * (10 if abs(gain_ratio - 1) < 1e-3 else 2))
        if gain_ratio > 1e-4:
            status.last_reduction = gn_reduction if damping == 0 else 0.0
            accept_trial(state, search, f)
            return Stop.NOT_YET
        if objective.noise > measured and objective.differenced == PROVISIONAL:
            break  # The trial has revealed noise, which the differences did not allow for.
    if gn_reduction > max(noise_floor(search, noise), 1e-14 * squares):
        return Stop.STALLED
    status.has_converged = True
    return Stop.ROUNDING


@helper
def untrusted_length(state: GaussNewtonState, search: Search) -> float:
    """Return the step p as a multiple of the distance over which a black box may be called.

    A simulator may never return from a wild point. So no variable moves by more than its own
    size, or than twice the way that it has come. One that is small may keep up with the others,
    in proportion to their starts, until it reaches 1.
    """
    x, x0, most, growth = search.x, state.x0, 0.0, 0.0
    if search.objective.traced:
        return 0.0
    for j in range(len(x)):
        growth = max(growth, abs(x[j] - x0[j]) / (abs(x0[j]) or 1.0))
    for j in range(len(x)):
        start = abs(x0[j]) or 1.0
        trusted = max(abs(x[j]), start, 2 * abs(x[j] - x0[j]), min(growth * start, 1.0))
        most = max(most, abs(state.p[j]) / trusted)
    return most


@helper
def scale_trust_region(state: GaussNewtonState, x: Floats) -> None:
    """Set the diagonal D of the trust region, which is zero for a linear variable.

    Scaled by its column norm alone, an insensitive variable could jump to where the residuals no
    longer depend on it. So none may have a far larger relative change than the others.
    """
    weights, x0 = state.weights, state.x0
    for j in range(len(x)):
        weights[j] = 0.0 if state.linear[j] else state.scales[j]
    size = weighted_norm(weights, x)
    for j in range(len(x)):
        if x0[j] and not state.linear[j]:
            weights[j] = max(weights[j], 0.3 * size / max(abs(x[j]), abs(x0[j])))


@helper
def evaluate_trial(state: GaussNewtonState, search: Search, needs_sums: bool) -> float:
    """Return the value at the trial point. An expensive Jacobian is skipped if it is no lower."""
    objective, n = search.objective, len(search.x)
    if not (needs_sums or objective.frames[_SQUARES]):
        f = state.trial_sums[n, n] = value(objective, state.trial)
        if not f < search.progress.value:
            return f
    return sum_products(objective, _SQUARES, state.trial, state.trial, state.trial_sums)


@helper
def column_vanishes(state: GaussNewtonState, n: int) -> bool:
    """Whether a column of J nearly vanishes at the trial point, which would trap its variable."""
    shrinkage = state.trial_sums[n, n] / state.sums[n, n]
    for j in range(n):
        if state.trial_sums[j, j] < 1e-2 * shrinkage * state.sums[j, j] and not state.linear[j]:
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
        f = sum_products(search.objective, _SQUARES, search.x, search.x, state.trial_sums)
        accept_trial(state, search, f)
        if math.isnan(f):
            f = search.progress.value = value(search.objective, search.x)
            return (Stop.STALLED if math.isfinite(f) else Stop.UNDEFINED).value
        record(search)
        state.status.first_trace = trace_of(state)
        search.progress.started = 1
    stop = drive(start, step, state, search)
    if stop == Stop.GRADIENT.value and search.progress.slope == 0:
        return step(state, search).value  # It does not move, but factorises and tests.
    return stop


@dataclass(frozen=True, repr=False)
class GaussNewton(Method):
    """Levenberg-Marquardt for a sum of squares, with the trust region of Moré (1978).

    Parameters
    ----------
    radius : float
        The initial radius, relative to the scaled norm of the start.
    patience : int
        The iterations after which variable projection begins. It removes the curved valleys that
        linear variables cause.
    fall : float
        `ftol`: stop if the undamped step predicts a smaller relative reduction.
    stride : float
        `xtol`: stop if the undamped step changes no variable by a larger fraction.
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
        status = TrustRegionStatus.from_buffer_copy(state.data)
        return root @ root.T / (2 * status.outer_derivative)
