"""The kernel that finds the point of a curve nearest to each data point.

In units of the standard deviations, let u be the shift of a point's x, e the misfit of y there, and
g the gradient of e by u. The search minimises S = e² + u·u by Gauss-Newton steps, with a secant
correction for the curvature. Where a step fails it bisects, and so closes in on a kink, a jump or
an edge of the domain.

S may have several minima, as it has beside a peak. Any better point has u·u < S, so a *scan* probes
that ball along each axis. If e has changed sign at a probe, the curve passes through the data's y
in between, and that is nearer however steep and narrow the valley of S is there.

The kernel works by reverse communication. Each *lane* holds the search for one point and proposes
an x, and the caller evaluates the model for all lanes at once. A lane that has finished takes
another point, so a few hard points do not hold up the rest.
"""

import math
from typing import Any

import numpy as np

from talweg.native.kernel import Floats, helper, kernel

LANE = np.dtype(
    [(name, np.int64) for name in ("point", "stage", "probe", "trials")]
    + [(name, np.float64) for name in ("side", "squares", "decrement", "distance", "cosine")]
)
"""`side` is the sign of e at u = 0. The fields after it describe the best trial so far."""

IDLE, ORIGIN, STEPPING, BISECTING, CROSSING, PROBING = range(6)
"""The stages of a lane, which say what its trial is."""

VECTORS = 4
_BEST, _SLOPE, _NEAR, _FAR = range(VECTORS)
"""The vectors of a lane: the best x and its g, and the two ends of a bisection."""

UNDEFINED = -1

EPS = float(np.finfo(np.float64).eps)
ROUNDING = 8 * EPS  # Of a model's value, after a few operations.
SAME = 1e-8
"""Values of S that differ by less, relatively, are level. Slopes then decide, since they keep the
half of the digits that S loses at a minimum."""
RADII = np.array([2.0**-k for k in range(10, 2, -1)] + [k / 8 for k in range(2, 8)] + [15 / 16])
"""Of a scan, as fractions of √S. They halve inwards, as a large misfit may need a small shift."""
_REACH = 64.0  # Standard deviations within which to look for the domain, from an x outside it.
_MOST_TRIALS = 2000  # Enough for a bisection to the last bit after every probe of a scan.
_LONGEST = 100.0  # Multiples of the Gauss-Newton step. Where S is flatter, it takes several steps.


@kernel
def start(lanes: Any) -> None:
    """Make all lanes ready for their first points."""
    for index in range(len(lanes)):
        lanes[index].point, lanes[index].stage = index - len(lanes), IDLE


@kernel
def advance(
    lanes: Any,
    vectors: Floats,
    trials: Floats,
    found: Floats,
    data: Floats,
    out: Floats,
    scans: bool,
) -> int:
    """Take the model's values at the `trials`, and replace those with the next ones.

    With k predictors, the rows of `data` are k of x, k of their deviations, y and its weights.
    Those of `found` are the model's values and its k slopes, which are overwritten. `out` gets k
    rows of the nearest x, the signed distance √S, and 1/√(1 + g·g), or NaN if S is not smooth.

    Returns how many lanes have a trial, or UNDEFINED if the model is nowhere finite near a point.
    """
    k, busy = len(trials), 0
    for index in range(len(lanes)):
        lane, own, t = lanes[index], vectors[index], trials[:, index]
        if lane.stage != IDLE:
            i = lane.point
            lane.stage = _visit(lane, own, t, found[:, index], data[:, i], scans)
            if lane.stage == IDLE:
                if not lane.squares < math.inf:
                    return UNDEFINED
                _copy(own[_BEST], out[:, i])
                out[k, i], out[k + 1, i] = lane.distance, lane.cosine
        if lane.stage == IDLE and lane.point + len(lanes) < data.shape[1]:
            lane.point += len(lanes)
            lane.stage, lane.probe, lane.trials, lane.side = ORIGIN, 0, 0, 0.0
            lane.squares = lane.decrement = math.inf
            for j in range(k):
                t[j] = own[_BEST, j] = data[j, lane.point]
        busy += lane.stage != IDLE
    return busy


@helper
def _visit(lane: Any, own: Floats, t: Floats, found: Floats, point: Floats, scans: bool) -> int:
    """Judge the trial t, put the next in its place, and return the stage of that one."""
    k, stage = len(t), lane.stage
    x, sigma, y, weight, g = point[:k], point[k : 2 * k], point[2 * k], point[2 * k + 1], found[1:]
    e, size = weight * (found[0] - y), weight * abs(y)
    uu = gu = gg = ss = us = gs = bend = 0.0  # s is the move from the best trial to this one.
    for j in range(k):
        if sigma[j] > 0:
            size += abs(weight * g[j] * t[j])
            g[j] *= weight * sigma[j]
            u, s = (t[j] - x[j]) / sigma[j], (t[j] - own[_BEST, j]) / sigma[j]
            uu, gu, gg = uu + u * u, gu + g[j] * u, gg + g[j] * g[j]
            ss, us, gs = ss + s * s, us + u * s, gs + g[j] * s
            bend += e * (g[j] - own[_SLOPE, j]) * s
        else:
            g[j] = 0.0
    squares = e * e + uu
    # On the tangent, the nearest point has this misfit, and the shift -g times it.
    misfit = (e - gu) / (1 + gg)
    decrement = (misfit - e) ** 2
    for j in range(k):
        if sigma[j] > 0:
            decrement += ((x[j] - sigma[j] * g[j] * misfit - t[j]) / sigma[j]) ** 2
    floor = (ROUNDING * size) ** 2
    is_stationary = decrement <= EPS * squares + floor < math.inf

    is_descending = stage in (STEPPING, BISECTING)
    slack = SAME if is_descending else -SAME if stage == PROBING else 0.0
    is_lower = squares < lane.squares * (1 + slack)  # False for NaN too.
    has_crossed, slope, curvature = e * lane.side < 0, us + e * gs, ss + gs * gs
    stretch = 1.0
    if is_descending and 0 < curvature + abs(bend) < math.inf:
        stretch = curvature / max(abs(curvature + bend), curvature / _LONGEST)
    # The gradient has halved, or with several predictors has turned square to the move.
    is_converging = (
        is_stationary or 4 * decrement <= lane.decrement or 4 * slope**2 < decrement * curvature
    )
    if stage == ORIGIN and math.isfinite(e):
        lane.side = math.copysign(1.0, e)

    if is_lower and not decrement < math.inf:
        stage = PROBING  # There is no slope to follow.
    elif is_descending and is_lower and is_converging and misfit * lane.side >= 0:
        stage = STEPPING
    elif stage == CROSSING:
        _copy(t, own[_FAR if has_crossed else _NEAR])
        stage = STEPPING if is_lower and not has_crossed else CROSSING
    elif has_crossed and uu < lane.squares:
        _copy(x, own[_NEAR])
        _copy(t, own[_FAR])
        stage = CROSSING
    elif is_descending and not (is_lower and slope < 0):
        _copy(own[_BEST], own[_NEAR])
        _copy(t, own[_FAR])
        stage, is_lower = BISECTING, False
    elif stage == BISECTING:
        _copy(t, own[_NEAR])
    else:
        stage = STEPPING if is_lower else PROBING

    if is_lower:
        if squares < lane.squares * (1 - SAME):
            lane.probe = 0
        _copy(t, own[_BEST])
        _copy(g, own[_SLOPE])
        lane.squares, lane.decrement, lane.cosine = squares, decrement, math.nan
        if is_stationary and stage == STEPPING:
            secant = math.sqrt(1 + gg)
            lane.distance, stage = misfit * secant, PROBING
            lane.cosine = 1 / secant
            if squares <= floor:
                return IDLE
        else:
            lane.distance = math.copysign(math.sqrt(squares), lane.side if lane.side else e)

    lane.trials += 1
    if lane.trials > _MOST_TRIALS:
        return IDLE
    if stage == STEPPING:
        for j in range(k):
            t[j] += stretch * (x[j] - sigma[j] * g[j] * misfit - t[j])
        return STEPPING
    if stage != PROBING and _bisect(own[_NEAR], own[_FAR], sigma, lane.squares, t):
        return stage
    is_lost = not lane.decrement < math.inf
    return PROBING if (scans or is_lost) and _probe(lane, x, sigma, t) else IDLE


@helper
def _bisect(near: Floats, far: Floats, sigma: Floats, squares: float, t: Floats) -> bool:
    """Put the midpoint in t, and return whether it is a new point.

    About zero the floats never run out. A width of eps² resolves even the edge of a square root.
    """
    least, is_new = EPS**2 * math.sqrt(squares), False
    for j in range(len(t)):
        t[j] = near[j] + (far[j] - near[j]) / 2
        is_new |= near[j] != t[j] != far[j] and abs(far[j] - near[j]) > least * sigma[j]
    return is_new


@helper
def _probe(lane: Any, x: Floats, sigma: Floats, t: Floats) -> bool:
    """Put the next probe of the scan in t, and return whether there is one."""
    k, reach = len(t), math.sqrt(lane.squares) if lane.squares < math.inf else _REACH
    while lane.probe < 2 * k * len(RADII):
        ring, ray = lane.probe // (2 * k), lane.probe % (2 * k)
        j = ray // 2
        lane.probe += 1
        if sigma[j] > 0:
            _copy(x, t)
            t[j] += (2 * (ray % 2) - 1) * RADII[ring] * reach * sigma[j]
            return True
    return False


@helper
def _copy(source: Floats, target: Floats) -> None:
    for j in range(len(source)):
        target[j] = source[j]
