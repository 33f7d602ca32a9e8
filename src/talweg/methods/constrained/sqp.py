"""Sequential quadratic programming (SQP), for bounds and constraints.

This is the method of Han and Powell. Each iteration solves a quadratic subproblem for d, and
backtracks on the l1 merit function f + Σ weight * |violation|. A second-order correction counters
the Maratos effect, and an infeasible subproblem is relaxed. See Nocedal and Wright, "Numerical
Optimization", chapter 18.
"""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from talweg.methods.constrained.qp import QPStatus, add_to
from talweg.methods.constrained.sqp_model import (
    Estimates,
    SQPState,
    damped_bfgs_update,
    lay_out_estimates,
    leverage,
    read_multipliers,
    reserve_state,
    reset_hessian,
    scaled_norm,
    solve_subproblem,
)
from talweg.methods.driver import drive, starts_on_plateau
from talweg.methods.line_search import refine_gradient, value_noise
from talweg.methods.line_search_method import FEW_VARIABLES
from talweg.methods.method import Method
from talweg.methods.run import Run
from talweg.methods.search import Search, Stop, open_search
from talweg.native.kernel import Floats, helper, kernel
from talweg.native.pointers import address_of, floats_at
from talweg.native.vectors import EPS, copy, dot, fill, largest, norm
from talweg.problem.constraints.rows import (
    ACCURACY,
    HEADER,
    ROWS,
    excess,
    row_gradients,
    row_noise,
    row_values,
)
from talweg.problem.objective import bounds, is_bounded, try_point, value_and_gradient

MAX_VARIABLES = 5_000
"""The Hessian and the two factors of the QP then take 200 MB each."""
MAX_GROWTH = 1e40
"""Iterates that grow more have diverged. The BFGS update of a cubic overflows soon after."""
MAX_RESTARTS = 6
"""A safeguard against cycling: after so many resets of the Hessian, a stall ends the run."""
MAX_SETBACKS = 24
"""A relaxed QP or a step cut short scores 3, and any other step -1: nine in a row are a stall."""
PATIENCE = 3
"""Successive steps that may neither lower the merit function nor halve the predicted reduction."""


@helper
def start(state: SQPState, search: Search) -> None:
    state.status.token, state.status.first_size = -1.0, largest(search.x)


@helper
def step(state: SQPState, search: Search) -> Stop:
    status, x = state.status, search.x
    if status.token != state.rows.token:  # A continued run may have other constraints.
        value_and_gradient(search.objective, x, search.g)
        row_values(state.rows, x, state.c)
        if not (math.isfinite(largest(state.c)) and linearize(state, x, search.g, state.J)):
            return Stop.UNDEFINED
        status.token, status.restarts = state.rows.token, 0
        status.idle, status.least_predicted = 0, math.inf
    if len(state.c) == 0 and starts_on_plateau(search):
        return Stop.ROUNDING
    needs_reset = state.H[0, 0] == 0
    while True:
        if needs_reset:
            reset_hessian(state, search)
        stop = try_step(state, search)
        if stop != Stop.ROUNDING and stop != Stop.STALLED:
            return stop
        needs_reset, status.idle = status.is_guess != 0, 0
        if not refine_gradient(search, state.trial[1]):
            reset_failed = status.is_guess and status.restarts > 0
            if stop == Stop.ROUNDING or reset_failed or status.restarts >= MAX_RESTARTS:
                return stop
            needs_reset, status.restarts = True, status.restarts + 1


@helper
def linearize(state: SQPState, x: Floats, g: Floats, J: Floats) -> bool:
    """Set J to the Jacobian at x, and return whether it and the gradient g are finite."""
    row_gradients(state.rows, x, J, state.scratch)
    return math.isfinite(largest(g) + largest(floats_at(address_of(J), J.size)))


@helper
def try_step(state: SQPState, search: Search) -> Stop:
    """Solve the subproblem and search along its step, unless a stopping test holds.

    An infeasible subproblem is relaxed to remove only a `fraction` of the violations. `predicted`
    is the first-order reduction of the merit function, and B d is minus the Lagrangian's gradient.
    """
    x, g, progress, status, rows = search.x, search.g, search.progress, state.status, state.rows
    d, Bd = state.path[0], state.path[1]
    fraction = 1.0
    while True:
        outcome = solve_subproblem(state, search, state.c, fraction, d, Bd)
        if outcome != QPStatus.INFEASIBLE or fraction == 0:
            break
        fraction = fraction / 3 if fraction > 0.01 else 0.0
    is_stuck = status.setbacks > MAX_SETBACKS or status.age > 500 + 50 * len(x)
    if outcome != QPStatus.SOLVED or is_stuck:
        return Stop.STALLED
    read_multipliers(state)

    noise, penalty, is_feasible = value_noise(search.objective, progress.value), 0.0, True
    is_noisy = False
    for j in range(len(state.c)):
        size = leverage(state.J[j], x) + abs(state.c[j])
        violation, error = abs(excess(rows, j, state.c[j])), row_noise(rows, j)
        noise += (2 * EPS * size + error) * penalty_weight(state, j)
        penalty += penalty_weight(state, j) * violation
        is_feasible &= violation <= 1e-12 * size + 2 * error  # Rounding errs by √3 times its noise.
        is_noisy |= error > 0
    predicted, relative_step = fraction * penalty - dot(g, d), scaled_norm(state, x, d, 1.0)
    progress.slope = norm(Bd) if progress.norm == 2 else largest(Bd)

    if largest(x) > MAX_GROWTH * max(status.first_size, 1.0) or progress.value < -1e200:
        return Stop.UNBOUNDED if fraction == 1 else Stop.DIVERGED
    stop = tolerance_met(search) if is_feasible else Stop.NOT_YET
    by_differences = search.objective.differenced != 0 or is_noisy
    is_below_noise = predicted <= noise and is_feasible and by_differences and not status.is_guess
    is_large = len(x) > FEW_VARIABLES
    precision = 1e-10 if (by_differences or is_large) and is_feasible else 1e-14
    patience = 3 * PATIENCE if is_large and not by_differences else PATIENCE
    if is_below_noise or status.idle >= patience or scaled_norm(state, x, d, 1e-2) <= precision:
        stop = Stop.ROUNDING
    if stop != Stop.NOT_YET:
        return stop

    merit = progress.value + penalty
    # Near the solution, rounding hides the change in merit, and exact derivatives are trusted.
    tolerance = 4 * noise
    if relative_step < 1e-6 and not by_differences:
        tolerance += 1e-12 * (abs(merit) + leverage(g, x) + status.height * EPS**0.5)
    t_first = min(status.radius / relative_step, 1.0)
    t, f, lower_merit = merit_line_search(state, search, merit, predicted, tolerance, t_first)
    if t == 0:
        return Stop.STALLED
    if lower_merit < merit - 4 * noise or abs(predicted) < status.least_predicted / 2:
        status.idle, status.least_predicted = 0, abs(predicted)
    else:
        status.idle += 1
    was_cut_short = (t < 0.02 and t * relative_step < 0.1) or (t < 1 and relative_step < 1e-7)
    is_setback = fraction < 1 or was_cut_short
    status.setbacks = status.setbacks + 3 if is_setback else max(status.setbacks - 1, 0)
    status.radius, status.age = max(10 * t * relative_step, 10.0), status.age + 1
    accept_trial(state, search, t, f)
    return Stop.NOT_YET


@helper
def tolerance_met(search: Search) -> Stop:
    """Apply the user's tolerances as the driver would, to the gradient of the Lagrangian."""
    progress = search.progress
    if progress.slope < progress.gtol:
        return Stop.GRADIENT
    if progress.nit > 0 and progress.step_length < progress.xtol:
        return Stop.STEP
    if progress.nit > 0 and abs(progress.change) < progress.ftol * max(abs(progress.value), 1.0):
        return Stop.VALUE
    return Stop.NOT_YET


@helper
def penalty_weight(state: SQPState, j: int) -> float:
    """Return the penalty weight of constraint j: above its multiplier, and slow to decrease."""
    needed = 1.2 * abs(state.multipliers[j])
    return max(needed, (state.weights[j] + needed) / 2)


@helper
def merit_line_search(
    state: SQPState, search: Search, merit: float, predicted: float, tolerance: float, t: float
) -> tuple[float, float, float]:
    """Backtrack from t along x + t d + t² e until the merit meets the Armijo condition.

    Returns t, the value and the merit, with the trial point in `state`. On failure t is 0.
    """
    objective, x0, c = search.objective, search.x, state.trial_c
    d, e, Be, x, g = state.path[0], state.path[2], state.path[3], state.trial[0], state.trial[1]
    fill(e, 0.0)
    fill(Be, 0.0)
    lower, upper = bounds(objective, len(x))
    for trial in range(40):
        for i in range(len(x)):
            x[i] = x0[i] + t * (d[i] + t * e[i])
            if is_bounded(objective):
                side = state.qp.side[i]
                x[i] = min(max(x[i], lower[i]), upper[i])
                if t == 1 and side != 0:
                    bound = lower[i] if side > 0 else upper[i]
                    if abs(x[i] - bound) <= 4 * EPS * (abs(x0[i]) + abs(bound)):
                        x[i] = bound
        f, has_gradient = try_point(objective, x, g)
        row_values(state.rows, x, c)
        trial_merit, penalty_rise = f, 0.0
        for j in range(len(c)):
            violation = abs(excess(state.rows, j, c[j]))
            trial_merit += penalty_weight(state, j) * violation
            penalty_rise += penalty_weight(state, j) * (
                violation - abs(excess(state.rows, j, state.c[j]))
            )
        allowance = tolerance if t * predicted <= tolerance else 0.0
        if -math.inf < trial_merit <= merit - 1e-4 * t * predicted + allowance:
            if not has_gradient:
                value_and_gradient(objective, x, g)
            if linearize(state, x, g, state.trial_J):
                return t, f, trial_merit
            trial_merit = math.nan
        is_maratos = trial == 0 and t == 1 and penalty_rise > 0.1 * abs(trial_merit - merit)
        if is_maratos and second_order_correction(state, search):
            continue
        if t * predicted <= tolerance and math.isfinite(trial_merit):
            break
        if math.isfinite(trial_merit):
            quadratic = t * predicted / (2 * (trial_merit - merit + t * predicted))
            t *= min(max(quadratic, 0.1 if trial < 4 else 0.01), 0.5)
        else:  # Often only the bound itself is undefined.
            t *= 0.9 if trial == 0 else 0.3 if trial < 4 else 0.01
    return 0.0, merit, merit


@helper
def second_order_correction(state: SQPState, search: Search) -> bool:
    """Set e by solving the subproblem again with c(x + d) - J d. Return False if that fails.

    A correction that is longer than d is discarded.
    """
    d, Bd, e, Be, c = state.path[0], state.path[1], state.path[2], state.path[3], state.trial_c
    for j in range(len(c)):
        c[j] -= dot(d, state.J[j])
    is_finite = math.isfinite(largest(c))
    if is_finite and solve_subproblem(state, search, c, 1.0, e, Be) == QPStatus.SOLVED:
        add_to(e, -1.0, d)
        add_to(Be, -1.0, Bd)
        if scaled_norm(state, search.x, e, 1.0) <= scaled_norm(state, search.x, d, 1.0):
            return True
    fill(e, 0.0)
    fill(Be, 0.0)
    return False


@helper
def accept_trial(state: SQPState, search: Search, t: float, f: float) -> None:
    """Accept the trial point, at step size t and with value f, and update H and the weights."""
    x, g, s, y, Bs = search.x, search.g, state.trial[0], state.trial[1], state.path[1]
    for i in range(len(x)):
        x[i], s[i] = s[i], s[i] - x[i]
        g[i], y[i] = y[i], y[i] - g[i]
        Bs[i] = t * (Bs[i] + t * state.path[3, i])
    for j in range(len(state.c)):
        old, new = state.J[j], state.trial_J[j]
        for i in range(len(x)):
            y[i] -= state.multipliers[j] * (new[i] - old[i])
            old[i] = new[i]
        state.weights[j] = penalty_weight(state, j)
    copy(state.trial_c, state.c)
    search.progress.value, search.progress.step_length = f, norm(s)
    damped_bfgs_update(state, s, y, Bs)


@kernel
def run(objective: int, progress: int, memory: Floats, n: int, options: Floats) -> int:
    search = open_search(objective, progress, memory, n)
    search.progress.gradient_free = 1  # The objective's own gradient is no reason to stop.
    return drive(start, step, reserve_state(search, options), search)


def read_iterate(run: Run, m: int) -> Estimates:
    """Return views of the m constraint values, their multipliers and the variables' scales."""
    return lay_out_estimates(run.state, m, run.n)


@dataclass(frozen=True, repr=False)
class SQP(Method):
    """Sequential quadratic programming, for constraints.

    It suits up to about a thousand variables, and the start need not be feasible. With the
    constraints c, their Jacobian J, and a damped BFGS approximation B of the Lagrangian's Hessian::

        minimise g'd + d'B d/2  subject to  lower <= c + J d <= upper, and the bounds
        x += t*d

    The step size t comes from a line search on the l1 merit function, with a second-order
    correction. See Nocedal and Wright, "Numerical Optimization", chapter 18. There are no options.

    Examples
    --------
    >>> import talweg as tw
    >>> result = tw.minimize("x + y", [0, 0], method=tw.SQP(), constraints="x^2 + y^2 <= 2")
    >>> result.x.round(6), result.multipliers.round(6)
    (array([-1., -1.]), array([0.5]))
    """

    name = "sqp"
    aliases = ("slsqp",)
    rule = "a quasi-Newton step within the linearised constraints"
    cost = "about one gradient and Jacobian, and O(n³)"
    run = staticmethod(run)

    @cached_property
    def packed(self) -> Floats:
        """The table of the constraints, which is empty unless the method comes from `under`."""
        table = np.zeros(HEADER)
        table[ACCURACY] = 16 * EPS
        return table

    def under(self, table: Floats) -> "SQP":
        """Return a copy of this method that is bound to the constraints of one solve.

        Parameters
        ----------
        table : ndarray
            The constraints, packed as `talweg.problem.constraints` does for kernels.
        """
        method = object.__new__(SQP)
        vars(method).update(packed=table, memory_sizes=_memory_sizes(table.item(ROWS)))
        return method

    def check_size(self, n: int) -> None:
        if n > MAX_VARIABLES:
            raise ValueError(
                f"SQP keeps n by n matrices, and takes at most {MAX_VARIABLES:,} variables, "
                f"not {n:,}. Leave the method to Talweg, which has others for large problems."
            )


@lru_cache(maxsize=64)
def _memory_sizes(rows: float) -> dict[int, int]:
    return {}
