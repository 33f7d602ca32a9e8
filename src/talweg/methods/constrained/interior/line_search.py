"""The filter line search of section 2.3, with second-order corrections and a watchdog.

A trial point is acceptable if it lowers the violation θ or the barrier objective φ, against the
current point and against each pair in the filter.
"""

import math
from enum import IntEnum

from talweg.methods.constrained.interior.newton import solve
from talweg.methods.constrained.interior.state import (
    BOUND,
    CORRECTED,
    FILTER_LENGTH,
    GAP,
    RESIDUAL,
    RIGHT,
    C,
    Interior,
    U,
    Y,
    Z,
    barrier_value,
    copy_point,
    evaluate_rows,
    point_at,
    vectors_of,
    violation,
)
from talweg.native.kernel import helper
from talweg.native.pointers import floats_at
from talweg.native.vectors import EPS, copy, largest

GAMMA_THETA, GAMMA_PHI, GAMMA_ALPHA, ETA, S_THETA, S_PHI = 1e-5, 1e-8, 0.05, 1e-8, 1.1, 2.3
"""Ipopt's defaults for the filter's margins (18), the least step size (23), the Armijo condition
(20) and the switching condition (19)."""
MAX_CORRECTIONS, KAPPA_CORRECTION = 4, 0.99
"""Ipopt's `max_soc` and `kappa_soc`: each correction must cut θ by this factor to earn another."""
KAPPA_SIGMA = 1e10
"""By how much a multiplier z may differ from μ/gap (16)."""
WATCHDOG_TRIGGER, WATCHDOG_STEPS = 10, 3
"""After so many shortened steps, so many full ones are risked."""
MAX_RISE = 1e5
"""A trial point whose φ is this many times higher is refused, however feasible it is."""


class Searched(IntEnum):
    MOVED = 0
    RETURNED = 1  # The watchdog has gone back to an earlier point.
    FAILED = 2


@helper
def line_search(ip: Interior) -> Searched:
    """Move along the step, if any point on it is acceptable."""
    is_elastic = ip.is_restoring != 0
    ip.phi = barrier_value(ip, ip.point, is_elastic, ip.mu)
    if not ip.watchdog:
        ip.watched_theta, ip.watched_phi, ip.watched_slope = ip.theta, ip.phi, ip.slope
        if ip.shortened >= WATCHDOG_TRIGGER:
            copy_point(ip, ip.point, ip.watched)
            ip.watchdog = 1
    alpha = longest = _longest_primal(ip, ip.step)
    step, least = ip.step, _least_size(ip)
    while True:
        theta, phi = _try(ip, step, alpha)
        if _is_acceptable(ip, alpha, theta, phi):
            break
        if ip.watchdog:
            if ip.watchdog > WATCHDOG_STEPS or not (theta <= ip.theta_max and phi < math.inf):
                copy_point(ip, ip.watched, ip.point)
                ip.watchdog = ip.shortened = 0
                return Searched.RETURNED
            ip.watchdog += 1
            _accept(ip, step, alpha)
            return Searched.MOVED
        if alpha == longest and ip.theta <= theta < math.inf:
            size, phi = _correct(ip, alpha, theta)
            if size:
                step, longest = ip.correction, size
                break
        alpha /= 2
        if alpha < least:
            return Searched.FAILED
    if not (_is_switching(ip, alpha) and _meets_armijo(ip, alpha, phi)):
        add_to_filter(ip, ip.watched_theta, ip.watched_phi)
    size = alpha if step == ip.step else longest
    ip.watchdog, ip.shortened = 0, ip.shortened + 1 if size < longest else 0
    _accept(ip, step, size)
    return Searched.MOVED


@helper
def _boundary_fraction(ip: Interior) -> float:
    """Return τ (8). It stays below 1 by more than rounding, so that no gap closes."""
    return min(max(0.99, 1 - ip.mu), 1 - 1e-10)


@helper
def _longest_primal(ip: Interior, step: int) -> float:
    """Return the step size that the fraction-to-the-boundary rule (15) allows."""
    P, D, paces = point_at(ip, ip.point), point_at(ip, step), vectors_of(ip)[RIGHT, : ip.count]
    for i in range(len(paces)):
        paces[i] = D[U, i] / (P[GAP, i] if D[U, i] < 0 else P[GAP + 1, i])
    return min(1.0, _boundary_fraction(ip) / largest(paces))


@helper
def _least_size(ip: Interior) -> float:
    """Return the step size (23) below which no point can be acceptable, or none differs."""
    least = GAMMA_THETA
    if ip.slope < 0:
        least = min(least, GAMMA_PHI * ip.theta / -ip.slope)
        if ip.theta <= ip.theta_min:
            least = min(least, ip.theta**S_THETA / (-ip.slope) ** S_PHI)
    return max(GAMMA_ALPHA * least, EPS / ip.length)


@helper
def _try(ip: Interior, step: int, alpha: float) -> tuple[float, float]:
    """Evaluate the trial point, and return its θ and φ, which are infinite if it is undefined.

    A gap that is lost in the rounding of its bound is carried on by itself, and u follows it.
    """
    P, T, D, V = point_at(ip, ip.point), point_at(ip, ip.trial), point_at(ip, step), vectors_of(ip)
    shift = ip.shift
    for i in range(ip.count):
        u, lower, upper = P[U, i] + alpha * D[U, i], V[BOUND, i], V[BOUND + 1, i]
        a, b = P[GAP, i] + alpha * D[U, i], P[GAP + 1, i] - alpha * D[U, i]
        if a < min(b, abs(u) + 2 * shift):
            u = lower + (a - shift)
        elif b < min(a, abs(u) + 2 * shift):
            u = upper - (b - shift)
        elif lower < upper:
            a, b = u - lower + shift, upper - u + shift
        T[U, i], T[GAP, i], T[GAP + 1, i] = u, a, b
    evaluate_rows(ip, ip.trial)
    theta = violation(ip, ip.trial, ip.is_restoring != 0)
    phi = barrier_value(ip, ip.trial, ip.is_restoring != 0, ip.mu)
    return (theta, phi) if math.isfinite(theta + phi + T[C, 0]) else (math.inf, math.inf)


@helper
def _is_switching(ip: Interior, alpha: float) -> bool:
    """Whether the step promises more for φ than there is to gain in θ (19)."""
    theta, slope = ip.watched_theta, ip.watched_slope
    return slope < 0 and alpha * (-slope) ** S_PHI > max(theta - ip.theta_noise, 0.0) ** S_THETA


@helper
def _meets_armijo(ip: Interior, alpha: float, phi: float) -> bool:
    return phi - ip.watched_phi <= ETA * alpha * ip.watched_slope + ip.phi_noise


@helper
def _is_acceptable(ip: Interior, alpha: float, theta: float, phi: float) -> bool:
    if not theta <= ip.theta_max or phi - ip.watched_phi > MAX_RISE * max(abs(ip.watched_phi), 10):
        return False
    if ip.length < math.sqrt(
        EPS
    ):  # The linear model is then exact to rounding, and θ and φ are not.
        return True
    if ip.watched_theta <= ip.theta_min and _is_switching(ip, alpha):
        is_better = _meets_armijo(ip, alpha, phi)
    else:
        is_better = _is_beyond(ip, theta, phi, ip.watched_theta, ip.watched_phi)
    return is_better and passes_filter(ip, ip.is_restoring, theta, phi)


@helper
def _is_beyond(ip: Interior, theta: float, phi: float, old_theta: float, old_phi: float) -> bool:
    """Whether a point makes sufficient progress from an old one (18), to within rounding."""
    is_more_feasible = theta <= (1 - GAMMA_THETA) * old_theta or theta <= ip.theta_noise < old_theta
    return is_more_feasible or phi <= old_phi - GAMMA_PHI * old_theta + ip.phi_noise


@helper
def passes_filter(ip: Interior, phase: int, theta: float, phi: float) -> bool:
    pairs = floats_at(ip.filters, (2, FILTER_LENGTH, 2))
    for k in range(min(ip.filter_sizes[phase], FILTER_LENGTH)):
        if not _is_beyond(ip, theta, phi, pairs[phase, k, 0], pairs[phase, k, 1]):
            return False
    return True


@helper
def add_to_filter(ip: Interior, theta: float, phi: float) -> None:
    """Add a pair to the filter of the present phase. When that is full, the oldest gives way."""
    pairs, phase = floats_at(ip.filters, (2, FILTER_LENGTH, 2)), ip.is_restoring
    k = ip.filter_sizes[phase] % FILTER_LENGTH
    pairs[phase, k, 0], pairs[phase, k, 1] = theta, phi
    ip.filter_sizes[phase] += 1


@helper
def _correct(ip: Interior, alpha: float, theta: float) -> tuple[float, float]:
    """Try second-order corrections (2.4). Return the size and φ of an acceptable one, or zeros."""
    V, size = vectors_of(ip), alpha
    violation(ip, ip.point, ip.is_restoring != 0)
    copy(V[RESIDUAL, : ip.m], V[CORRECTED])
    violation(ip, ip.trial, ip.is_restoring != 0)
    for _ in range(MAX_CORRECTIONS if theta > ip.theta_noise else 0):
        for j in range(ip.m):
            V[CORRECTED, j] = size * V[CORRECTED, j] + V[RESIDUAL, j]
        if not solve(ip, CORRECTED, ip.correction):
            break
        earlier, size = theta, _longest_primal(ip, ip.correction)
        theta, phi = _try(ip, ip.correction, size)
        if _is_acceptable(ip, alpha, theta, phi):
            return size, phi
        if not theta <= KAPPA_CORRECTION * earlier:
            break
    return 0.0, 0.0


@helper
def _accept(ip: Interior, step: int, alpha: float) -> None:
    """Make the trial point the current one, with the multipliers that the step gives."""
    P, T, D = point_at(ip, ip.point), point_at(ip, ip.trial), point_at(ip, step)
    paces, size, mu = vectors_of(ip)[RIGHT, : ip.count], 1.0, ip.mu
    for side in range(2):
        z, dz = P[Z + side], D[Z + side]
        for i in range(len(paces)):
            paces[i] = dz[i] / z[i] if dz[i] < 0 else 0.0
        size = min(size, _boundary_fraction(ip) / largest(paces))
    for side in range(2):
        z, dz, new, gaps = P[Z + side], D[Z + side], T[Z + side], T[GAP + side]
        for i in range(len(paces)):
            central = mu / gaps[i]
            new[i] = min(
                max(z[i] + size * dz[i], central * (1 / KAPPA_SIGMA)), central * KAPPA_SIGMA
            )
    for j in range(ip.m):
        T[Y, j] = P[Y, j] + alpha * D[Y, j]
    ip.point, ip.trial = ip.trial, ip.point
