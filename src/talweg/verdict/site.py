"""The point under test as kernels see it: what is known of it, and how to evaluate around it."""

import math
from ctypes import Structure, c_double, c_int64, sizeof
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from talweg.native.internals.numba_calls import call_kernel
from talweg.native.internals.numba_references import by_reference
from talweg.native.kernel import Floats, helper, inlined
from talweg.native.pointers import address_of, floats_at, record_at
from talweg.native.vectors import EPS, add_scaled, copy, largest
from talweg.problem.objective import (
    Objective,
    Request,
    ask,
    bounds,
    is_bounded,
    objective_at,
    project,
)
from talweg.verdict.thresholds import MATTERS, TINY

_VALUE, _GRADIENT = Request.VALUE.value, Request.GRADIENT.value


class Outcome(IntEnum):
    """What the tests have shown so far."""

    OPEN = 0  # nothing yet
    STRICT = 1  # a minimum by the second-order sufficient conditions
    DEGENERATE = 2  # a minimum by its profiles
    NEWTON = 3  # the quadratic model holds as far as its own minimum, which is `lowest`
    SLOPE = 4  # `lowest` is lower, and the point is not stationary
    SADDLE = 5
    MAXIMUM = 6
    PLATEAU = 7  # `lowest` is lower, beyond a level stretch
    TAIL = 8  # the infimum is not attained
    CONSTANT = 9
    POLE = 10
    ENDLESS = 11
    UNSETTLED = 12  # the evidence could not be had


class Notes(Structure):
    """The numbers that the tests are given, and those that they find."""

    _fields_ = (
        ("value", c_double),
        ("n", c_int64),
        ("rank", c_int64),  # how many directions are tested: n axes, or one that is given
        ("is_lean", c_int64),  # whether the work space ends after the directions
        ("uses_gradient", c_int64),
        ("trusts_gradient", c_int64),  # whether that is known to be right
        ("is_thorough", c_int64),  # whether the noise has been measured
        ("slack", c_double),  # how far a stationary point may lie, as a share of the sizes
        ("penalty", c_int64),  # the address of a kernel that adds a Lagrangian's terms, or 0
        ("multipliers", c_int64),  # the address of what it needs
        ("noise", c_double),
        ("least_noise", c_double),  # what is to count as noise, whatever is measured
        ("rounding", c_double),  # the most that cancelling terms may leave of it
        ("descent", c_double),  # f(x0) - f(x), or NaN until it is needed
        ("lowest", c_double),  # the value at `Site.lowest`
        ("reduction", c_double),  # that the Newton step predicts
        ("curvature", c_double),  # along one of the `widths`, if Lanczos has made them alike
        ("compliance", c_double),  # about a bound on the inverse Hessian, in those widths
        ("newton_length", c_double),  # of that step, in probes of the least curvature
        ("has_newton_point", c_int64),  # whether `Site.lowest` is its end, and no worse than x
        ("is_noisy", c_int64),
        ("is_random", c_int64),
        ("is_kinked", c_int64),  # whether there are signs of a kink
        ("has_kink", c_int64),  # whether a section shows one
        ("has_jumps", c_int64),
        ("is_gradient_wrong", c_int64),
    )


notes_at, NOTES = record_at(Notes), sizeof(Notes) // 8


class Site(NamedTuple):
    """The point x, with the gradient g, at which a search from x0 has ended. None of them changes.

    The rows of V are the directions tested, each as long as its probe. The arrays from `shapes`
    to `order` have an entry for each of them, and the others are scratch space.
    """

    objective: Objective
    notes: Notes
    x: Floats
    g: Floats
    x0: Floats
    lowest: Floats  # the best point seen, or the direction of a tail
    point: Floats
    gradient: Floats
    V: Floats
    shapes: Floats
    slopes: Floats  # V[i] @ g
    curvatures: Floats  # V[i] @ Hessian @ V[i]
    rises: Floats  # f(x + V[i]) - f(x)
    couplings: Floats  # V[i] @ Hessian @ v, for the direction v in hand
    order: Floats  # in which the variables were taken
    widths: Floats  # of a probe along each variable alone
    edge: Floats
    edge_gradient: Floats
    Y: Floats  # Y[i] is the Hessian times V[i]


def work_length(n: int, rank: int, is_lean: bool = False) -> int:
    return NOTES + 6 * rank + (3 + rank) * n * (1 if is_lean else 2)


@inlined
def open_site(objective: int, x: Floats, g: Floats, x0: Floats, work: Floats) -> Site:
    """Lay out `work_length` floats, which begin with the `Notes`."""
    notes, n = notes_at(address_of(work)), len(x)
    rank, width = notes.rank, 0 if notes.is_lean else n
    each = floats_at(address_of(work) + 8 * NOTES, (6, rank))
    rows = floats_at(address_of(each) + 48 * rank, (3, n))
    V = floats_at(address_of(rows) + 24 * n, (rank, n))
    more = floats_at(address_of(V) + 8 * rank * n, (3, width))
    Y = floats_at(address_of(more) + 24 * width, (rank, width))
    given = objective_at(objective), notes, x, g, x0, rows[0], rows[1], rows[2], V
    found = each[0], each[1], each[2], each[3], each[4], each[5]
    return by_reference(Site(*given, *found, more[0], more[1], more[2], Y))


def view_site(work: Floats) -> Site:
    """Do as `open_site` does, in Python and for the arrays in the work space alone."""
    notes = Notes.from_buffer(work.data)
    rank, first, nothing = notes.rank, NOTES + 6 * notes.rank, work[:0]
    each, rows = work[NOTES:first].reshape(6, rank), work[first:].reshape(-1, notes.n)
    more = np.empty((3 + rank, 0)) if notes.is_lean else rows[3 + rank :]
    given = Objective(), notes, nothing, nothing, nothing
    return Site._make([*given, *rows[:3], rows[3 : 3 + rank], *each, *more[:3], more[3:]])


@helper
def begin(notes: Notes, f: float, n: int, rank: int, uses_gradient: bool, slack: float) -> None:
    """Prepare for a quick test, which takes the noise to be the rounding of the value f."""
    notes.value, notes.n, notes.rank = f, n, rank
    notes.uses_gradient, notes.slack = uses_gradient, slack
    notes.noise, notes.least_noise, notes.descent = max(EPS * abs(f), TINY), 0.0, math.nan
    notes.rounding, notes.trusts_gradient, notes.has_kink = 0.0, 0, 0
    notes.is_lean = notes.is_thorough = notes.is_noisy = notes.is_random = notes.penalty = 0
    notes.is_kinked = notes.has_jumps = notes.is_gradient_wrong = notes.has_newton_point = 0


@helper
def typical(start: float) -> float:
    """Return the size of a variable near zero, going by where it started."""
    return min(abs(start), 1.0) if start != 0 else 1.0


@helper
def size_of(site: Site, i: int) -> float:
    """Return a first guess at the scale of variable i, from which probes adapt."""
    return max(abs(site.x[i]), typical(site.x0[i]))


@helper
def reach(site: Site, v: Floats) -> float:
    """Return the most that the step v moves a variable, as a share of its size."""
    most = 0.0
    for i in range(len(v)):
        most = max(most, abs(v[i]) / size_of(site, i))
    return most


@helper
def rescale(v: Floats, factor: float) -> None:
    for i in range(len(v)):
        v[i] *= factor


@helper
def evaluate(site: Site, z: Floats, g: Floats, wants_gradient: bool) -> float:
    """Move z within the bounds and return f(z), or NaN. g gets the gradient, or may be ruined.

    An infinite value counts as undefined, since it may be no more than an overflow.
    """
    objective, notes = site.objective, site.notes
    if not largest(z) < math.inf:
        return math.nan
    project(objective, z)
    wants_gradient |= objective.traced != 0 and objective.frames[_VALUE] == 0
    f = ask(objective, _GRADIENT if wants_gradient else _VALUE, z, z, g)
    if notes.penalty:
        call_kernel(notes.penalty, (notes.multipliers, z, g, int(wants_gradient)))
        f += floats_at(notes.multipliers, 1)[0]
    return f if abs(f) < math.inf else math.nan


@helper
def rise_within(site: Site, t: float, v: Floats) -> float:
    """Return f(z) - f(x), where z is x + t v moved within the bounds, and is left in `point`."""
    add_scaled(site.x, t, v, site.point)
    return evaluate(site, site.point, site.gradient, False) - site.notes.value


@helper
def rise_beyond(site: Site, g: Floats, wants_gradient: bool) -> float:
    """Return f(point) - f(x). Beyond a bound, f is extrapolated as a parabola. Ruins `point`."""
    z, edge, f = site.point, site.edge, site.notes.value
    if is_inside(site, z):
        return evaluate(site, z, g, wants_gradient) - f
    copy(z, edge)
    near = evaluate(site, edge, g, wants_gradient) - f
    for i in range(len(z)):
        z[i] = edge[i] - (z[i] - edge[i])
        edge[i] = z[i] + (z[i] - edge[i])
    if not is_inside(site, edge):
        return math.nan
    middle = evaluate(site, z, site.edge_gradient, wants_gradient) - f
    for i in range(len(z) * wants_gradient):
        g[i] += g[i] - site.edge_gradient[i]
    return 3 * (near - middle) + (evaluate(site, edge, site.edge_gradient, False) - f)


@helper
def is_inside(site: Site, z: Floats) -> bool:
    if is_bounded(site.objective):
        lower, upper = bounds(site.objective, len(z))
        for i in range(len(z)):
            if z[i] < lower[i] or z[i] > upper[i]:
                return False
    return True


@helper
def room(site: Site, i: int) -> tuple[float, float]:
    """Return how far variable i may move down, and how far up."""
    if not is_bounded(site.objective):
        return math.inf, math.inf
    lower, upper = bounds(site.objective, len(site.x))
    return site.x[i] - lower[i], upper[i] - site.x[i]


@helper
def remember(site: Site, z: Floats, rise: float) -> None:
    """Keep z if it is the lowest point so far."""
    if site.notes.value + rise < site.notes.lowest:
        site.notes.lowest = site.notes.value + rise
        copy(z, site.lowest)


@helper
def has_fallen(site: Site) -> bool:
    return site.notes.value - site.notes.lowest > MATTERS * site.notes.noise


@helper
def descent(site: Site) -> float:
    """Return by how much the search has lowered the value."""
    if math.isnan(site.notes.descent):
        copy(site.x0, site.point)
        fall = evaluate(site, site.point, site.gradient, False) - site.notes.value
        site.notes.descent = fall if fall > 0 else 0.0
    return site.notes.descent
