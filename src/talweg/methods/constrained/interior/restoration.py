"""The way into and out of the feasibility restoration phase of section 3.3.

That phase is the same method on another problem: to minimise ρ Σ (p + q), the 1-norm of the
violations, near the point at which the line search failed.
"""

import math

from talweg.methods.constrained.interior.line_search import add_to_filter, passes_filter
from talweg.methods.constrained.interior.state import (
    GAP,
    REFERENCE,
    RESIDUAL,
    RHO,
    Interior,
    U,
    Y,
    Z,
    barrier_value,
    point_at,
    set_mu,
    vectors_of,
    violation,
)
from talweg.native.kernel import helper
from talweg.native.vectors import copy, fill, largest

KAPPA_RESTORED = 0.9
"""The restoration phase ends once it has brought the violation down to this fraction."""


@helper
def begin_restoration(ip: Interior) -> None:
    """Enter the phase, or within it set p and q to their best values for the present x."""
    P, V, n, m = point_at(ip, ip.point), vectors_of(ip), ip.n, ip.m
    theta = violation(ip, ip.point, False)
    if not ip.is_restoring:
        add_to_filter(ip, theta, barrier_value(ip, ip.point, False, ip.mu))
        ip.regular_mu = ip.mu
        set_mu(ip, max(ip.mu, largest(V[RESIDUAL, :m])))
        ip.is_restoring, ip.restored_theta, ip.count = 1, theta, n + 3 * m
        copy(P[U, :n], V[REFERENCE])
        for i in range(n + m):
            P[Z, i], P[Z + 1, i] = min(P[Z, i], RHO), min(P[Z + 1, i], RHO)
        fill(P[Y, :m], 0.0)
    for j in range(m):
        c, share = V[RESIDUAL, j], ip.mu / RHO
        lesser = (share + share * share / (math.hypot(c, share) + abs(c))) / 2  # (33), stably.
        for i, own in ((n + m + j, lesser + max(c, 0.0)), (n + 2 * m + j, lesser + max(-c, 0.0))):
            P[U, i], P[GAP, i], P[GAP + 1, i] = own - ip.shift, own, math.inf
            P[Z, i], P[Z + 1, i] = ip.mu / own, 0.0
    ip.filter_sizes[1] = ip.watchdog = ip.shortened = 0


@helper
def is_restored(ip: Interior) -> bool:
    """Whether the regular phase may go on from the present point."""
    theta = violation(ip, ip.point, False)
    if ip.seeks_feasibility or theta > KAPPA_RESTORED * ip.restored_theta:
        return False
    return passes_filter(ip, 0, theta, barrier_value(ip, ip.point, False, ip.regular_mu))


@helper
def end_restoration(ip: Interior) -> None:
    """Return to the regular phase. The multipliers of the other problem mean nothing there."""
    P = point_at(ip, ip.point)
    ip.is_restoring, ip.count = 0, ip.n + ip.m
    set_mu(ip, ip.regular_mu)
    fill(P[Y, : ip.m], 0.0)
    for side in range(2):
        for i in range(ip.count):
            gap = P[GAP + side, i]
            P[Z + side, i] = min(ip.mu / gap, RHO) if gap < math.inf else 0.0
    ip.watchdog = ip.shortened = 0
