"""The iteration of the interior-point method, which is algorithm A, on the shared driver."""

import math

from talweg.methods.constrained.interior.line_search import Searched, line_search
from talweg.methods.constrained.interior.newton import factorise, newton_step
from talweg.methods.constrained.interior.restoration import (
    begin_restoration,
    end_restoration,
    is_restored,
)
from talweg.methods.constrained.interior.state import (
    BOUND,
    DUAL,
    GRADIENT,
    HEADROOM,
    RESIDUAL,
    RIGHT,
    ROW_SCALE,
    SCALE,
    SIGMA,
    SOLUTION,
    C,
    Interior,
    U,
    Y,
    Z,
    copy_point,
    differentiate,
    evaluate_rows,
    inside,
    interior_at,
    kkt_error,
    measure,
    point_at,
    set_mu,
    vectors_of,
    violation,
)
from talweg.methods.driver import drive
from talweg.methods.ldl.multifrontal import factors_at
from talweg.methods.search import Search, Stop, open_search
from talweg.native.internals.numba_calls import call_kernel
from talweg.native.kernel import Floats, helper, kernel
from talweg.native.vectors import EPS, copy, fill, largest

KAPPA_EPSILON, KAPPA_MU, THETA_MU = 10.0, 0.2, 1.5
"""A barrier problem is solved at an error of κε μ, and μ then falls as in (7)."""
SOLVED = 1e-10
"""Residuals below this do not hold μ back. The last Newton steps then take them to rounding."""
ACCEPTABLE, PATIENCE = 1e-7, 15
"""With a KKT error below this, so many steps without halving it end the run at the best point."""
LAST_RESTORING_MU = 1e-11
"""A tenth of `SOLVED`, so that the barrier's own share of the violation does not count as one."""
MAX_RESTORATIONS = 50
"""A safeguard against cycling between the two phases. The run then gives up."""
MAX_FIRST_MULTIPLIER = 1e3
"""λmax: larger least-squares multipliers come from nearly dependent rows, and are dropped."""
DIVERGED = 1e15
"""Iterates this far beyond their scale have no digit left of the constants in the rows."""


@helper
def start(ip: Interior, search: Search) -> None:
    set_mu(ip, ip.mu)
    evaluate_rows(ip, ip.point)
    differentiate(ip, 1)
    measure(ip)
    ip.theta_min = 1e-4 * max(1.0, ip.theta)
    ip.theta_max = ip.leeway * max(1.0, ip.theta)
    if ip.seeks_feasibility:
        begin_restoration(ip)
    elif ip.m and not ip.is_warm:
        _estimate_multipliers(ip)
    measure(ip)


@helper
def _estimate_multipliers(ip: Interior) -> None:
    """Set y to the least-squares solution (36) of the dual equations, while H is still zero."""
    P, V, n, m = point_at(ip, ip.point), vectors_of(ip), ip.n, ip.m
    fill(V[SIGMA, : n + m], 1.0)
    if factorise(ip, 0.0, 0.0) != 0:
        return
    for i in range(n + m):
        is_free = V[BOUND, i] < V[BOUND + 1, i]
        V[RIGHT, i] = P[Z, i] - P[Z + 1, i] - V[DUAL, i] if is_free else 0.0
    call_kernel(factors_at(ip.factors).solve, (ip.factors, V[RIGHT, : n + m], V[SOLUTION, : n + m]))
    if largest(V[SOLUTION, n : n + m]) <= MAX_FIRST_MULTIPLIER:
        copy(V[SOLUTION, n : n + m], P[Y])


@helper
def step(ip: Interior, search: Search) -> Stop:
    attempts = 0
    while True:
        stop = _review(ip)
        if stop != Stop.NOT_YET:
            return stop
        searched = line_search(ip) if newton_step(ip) else Searched.FAILED
        if searched == Searched.FAILED:
            attempts, ip.restorations = attempts + 1, ip.restorations + 1
            is_hopeless = attempts > 2 or ip.restorations > MAX_RESTORATIONS
            is_feasible = not ip.is_restoring and ip.primal_error <= SOLVED
            if is_hopeless or is_feasible or ip.best_error <= ACCEPTABLE:
                return _give_up(ip, search)
            begin_restoration(ip)
        elif not differentiate(ip, 1):
            return _give_up(ip, search)
        if searched == Searched.MOVED and ip.is_restoring and is_restored(ip):
            end_restoration(ip)
        measure(ip)
        if searched == Searched.MOVED:
            _publish(ip, search)
            return _give_up(ip, search) if ip.idle > PATIENCE else Stop.NOT_YET


@helper
def _review(ip: Interior) -> Stop:
    """Lower μ while the barrier problem counts as solved, and say whether the run is over."""
    P, floor = point_at(ip, ip.point), max(SOLVED, ip.accuracy)
    if largest(P[U, : ip.n]) > DIVERGED:
        return Stop.DIVERGED if ip.is_restoring else Stop.UNBOUNDED
    if not ip.is_restoring:
        needed = HEADROOM * largest(vectors_of(ip)[GRADIENT, : ip.n])
        if needed > 2 * ip.max_multiplier:
            ip.max_multiplier = HEADROOM * needed  # As when a square root nears its bound at zero.
            set_mu(ip, ip.mu)
            measure(ip)
        ip.was_feasible |= ip.primal_error <= SOLVED
        error = kkt_error(ip, 0.0, ip.accuracy)
        ip.idle = (
            ip.idle + 1 if ip.best_error <= ACCEPTABLE and not error < ip.best_error / 2 else 0
        )
        if error <= ACCEPTABLE and not ip.idle:
            ip.best_error = error
            copy_point(ip, ip.point, ip.best)
    is_tiny = ip.length < 10 * EPS and ip.primal_error <= math.sqrt(floor)
    while is_tiny or kkt_error(ip, ip.mu, floor) <= KAPPA_EPSILON * ip.mu:
        least = LAST_RESTORING_MU if ip.is_restoring else ip.least_mu
        if ip.mu > least:
            set_mu(ip, max(min(KAPPA_MU * ip.mu, ip.mu**THETA_MU), least))
            ip.filter_sizes[ip.is_restoring] = ip.watchdog = 0
            ip.length, is_tiny = math.inf, False
            measure(ip)
        elif ip.is_restoring:
            return _conclude_restoration(ip)
        else:
            has_converged = ip.length <= math.sqrt(max(EPS, ip.accuracy))
            is_idle = (
                math.inf > ip.length > 0.9 * ip.earlier_length
                and abs(ip.slope) <= 10 * ip.phi_noise
            )
            return Stop.ROUNDING if has_converged or is_idle else Stop.NOT_YET
    return Stop.NOT_YET


@helper
def _conclude_restoration(ip: Interior) -> Stop:
    """The violation is at a local minimum. If that is zero, only the filter was in the way."""
    violation(ip, ip.point, False)
    ip.is_infeasible = largest(vectors_of(ip)[RESIDUAL, : ip.m]) > max(ACCEPTABLE, ip.accuracy)
    ip.restorations += 1
    if ip.is_infeasible or ip.seeks_feasibility or ip.restorations > MAX_RESTORATIONS:
        return Stop.STALLED
    end_restoration(ip)
    ip.filter_sizes[0] = 0
    measure(ip)
    return Stop.NOT_YET


@helper
def _give_up(ip: Interior, search: Search) -> Stop:
    """Return to the best point, if one has been nearly optimal."""
    if ip.best_error > ACCEPTABLE:
        return Stop.STALLED
    copy_point(ip, ip.best, ip.point)
    differentiate(ip, 1)
    measure(ip)
    _publish(ip, search)
    return Stop.ROUNDING


@helper
def _publish(ip: Interior, search: Search) -> None:
    """Show the driver the user's variables, in the user's units."""
    P, V, squares = point_at(ip, ip.point), vectors_of(ip), 0.0
    for i in range(len(search.x)):
        x = inside(ip.shift, P[U, i], V[BOUND, i], V[BOUND + 1, i]) * V[SCALE, i]
        squares, search.x[i] = squares + (x - search.x[i]) ** 2, x
        search.g[i] = (
            math.nan if ip.is_restoring else V[GRADIENT, i] / V[SCALE, i] / V[ROW_SCALE, 0]
        )
    search.progress.value, search.progress.step_length = P[C, ip.m + 1], math.sqrt(squares)
    search.progress.slope = ip.dual_error / V[ROW_SCALE, 0]


@kernel
def run(objective: int, progress: int, memory: Floats, n: int, options: Floats) -> int:
    search = open_search(objective, progress, memory, n)
    search.progress.gradient_free = 1  # The objective's own gradient is no reason to stop.
    return drive(start, step, interior_at(int(options[0])), search)
