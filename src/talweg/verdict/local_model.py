"""The local quadratic model at the point x under test, its workspace and its evaluations.

Throughout this package, a *probe* is a finite-difference step v, its *rise* is f(x + v) - f(x), and
a variable's *size* is its typical magnitude.
"""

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
    prefetch,
    project,
)
from talweg.verdict.thresholds import SIGNIFICANT, TINY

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
    PLATEAU = 7  # `lowest` is lower, beyond a constant region
    UNATTAINED = 8  # the infimum is not attained
    CONSTANT = 9
    POLE = 10  # unbounded below at a finite point
    UNBOUNDED = 11  # unbounded below at infinity
    INCONCLUSIVE = 12  # the evidence could not be had


class ModelInfo(Structure):
    """The numbers that the tests are given, and those that they find."""

    _fields_ = (
        ("value", c_double),
        ("n", c_int64),
        ("rank", c_int64),  # how many directions are tested: n axes, or one that is given
        ("is_lean", c_int64),  # whether the work space ends after the directions
        ("uses_gradient", c_int64),
        ("trusts_gradient", c_int64),  # whether that is known to be right
        ("is_thorough", c_int64),  # whether the noise has been measured
        ("slack", c_double),  # how far a stationary point may lie, relative to the sizes
        ("penalty", c_int64),  # the address of a kernel that adds a Lagrangian's terms, or 0
        ("multipliers", c_int64),  # the address of that kernel's `Terms`
        ("noise", c_double),
        ("least_noise", c_double),  # what is to count as noise, whatever is measured
        ("rounding", c_double),  # the largest error that cancellation may explain
        ("descent", c_double),  # f(x0) - f(x), or NaN until it is needed
        ("lowest", c_double),  # the value at `LocalModel.lowest`
        ("reduction", c_double),  # the predicted reduction of the Newton step
        ("curvature", c_double),  # along each of the `widths`, after equilibration
        ("inverse_norm", c_double),  # an estimate of the inverse Hessian's norm, in those widths
        ("newton_length", c_double),  # of the Newton step, in probes of the least curvature
        ("has_newton_point", c_int64),  # whether the lowest point is its end, and no worse than x
        ("is_noisy", c_int64),
        ("is_random", c_int64),
        ("is_kinked", c_int64),  # whether there are signs of a kink
        ("has_kink", c_int64),  # whether a section shows one
        ("has_jumps", c_int64),
        ("is_gradient_wrong", c_int64),
    )


info_at, INFO = record_at(ModelInfo), sizeof(ModelInfo) // 8


class LocalModel(NamedTuple):
    """The point x, with the gradient g, at which a run from x0 has ended. None of them changes.

    The rows of V are the directions tested, each as long as its probe. The arrays from `shapes`
    to `order` have an entry for each of them, and the others are scratch space.
    """

    objective: Objective
    info: ModelInfo
    x: Floats
    g: Floats
    x0: Floats
    lowest: Floats  # the best point seen, or the direction of an unattained infimum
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
    edge: Floats  # a point projected onto the bounds
    edge_gradient: Floats
    Y: Floats  # Y[i] is the Hessian times V[i]


def work_length(n: int, rank: int, is_lean: bool = False) -> int:
    return INFO + 6 * rank + (3 + rank) * n * (1 if is_lean else 2)


@inlined
def open_model(objective: int, x: Floats, g: Floats, x0: Floats, work: Floats) -> LocalModel:
    """Lay out `work_length` floats, which begin with the `ModelInfo`."""
    info, n = info_at(address_of(work)), len(x)
    rank, width = info.rank, 0 if info.is_lean else n
    each = floats_at(address_of(work) + 8 * INFO, (6, rank))
    rows = floats_at(address_of(each) + 48 * rank, (3, n))
    V = floats_at(address_of(rows) + 24 * n, (rank, n))
    more = floats_at(address_of(V) + 8 * rank * n, (3, width))
    Y = floats_at(address_of(more) + 24 * width, (rank, width))
    given = objective_at(objective), info, x, g, x0, rows[0], rows[1], rows[2], V
    found = each[0], each[1], each[2], each[3], each[4], each[5]
    return by_reference(LocalModel(*given, *found, more[0], more[1], more[2], Y))


def view_model(work: Floats) -> LocalModel:
    """Do as `open_model` does, in Python and for the arrays in the work space alone."""
    info = ModelInfo.from_buffer(work.data)
    rank, first, nothing = info.rank, INFO + 6 * info.rank, work[:0]
    each, rows = work[INFO:first].reshape(6, rank), work[first:].reshape(-1, info.n)
    more = np.empty((3 + rank, 0)) if info.is_lean else rows[3 + rank :]
    given = Objective(), info, nothing, nothing, nothing
    return LocalModel._make([*given, *rows[:3], rows[3 : 3 + rank], *each, *more[:3], more[3:]])


@helper
def begin(info: ModelInfo, f: float, n: int, rank: int, uses_gradient: bool, slack: float) -> None:
    """Prepare for a quick test, which takes the noise to be the rounding of the value f."""
    info.value, info.n, info.rank = f, n, rank
    info.uses_gradient, info.slack = uses_gradient, slack
    info.noise, info.least_noise, info.descent = max(EPS * abs(f), TINY), 0.0, math.nan
    info.rounding, info.trusts_gradient, info.has_kink = 0.0, 0, 0
    info.is_lean = info.is_thorough = info.is_noisy = info.is_random = info.penalty = 0
    info.is_kinked = info.has_jumps = info.is_gradient_wrong = info.has_newton_point = 0


@helper
def typical(start: float) -> float:
    """Return the size of a variable near zero, going by where it started."""
    return min(abs(start), 1.0) if start != 0 else 1.0


@helper
def size_from(value: float, start: float) -> float:
    """Return a first guess at the scale of a variable, from which probes adapt."""
    return max(abs(value), typical(start))


@helper
def size_of(model: LocalModel, i: int) -> float:
    return size_from(model.x[i], model.x0[i])


@helper
def reach(model: LocalModel, v: Floats) -> float:
    """Return the infinity norm of the step v, relative to the sizes of the variables."""
    most = 0.0
    for i in range(len(v)):
        most = max(most, abs(v[i]) / size_of(model, i))
    return most


@helper
def rescale(v: Floats, factor: float) -> None:
    for i in range(len(v)):
        v[i] *= factor


@helper
def evaluate(model: LocalModel, z: Floats, g: Floats, wants_gradient: bool) -> float:
    """Move z within the bounds and return f(z), or NaN. g gets the gradient, or is clobbered.

    An infinite value counts as undefined, since it may be no more than an overflow.
    """
    f = raw_value(model, z, g, wants_gradient)
    return f if abs(f) < math.inf else math.nan


@helper
def raw_value(model: LocalModel, z: Floats, g: Floats, wants_gradient: bool) -> float:
    """Do as `evaluate` does, but let an infinite value stand."""
    objective, info = model.objective, model.info
    if not largest(z) < math.inf:
        return math.nan
    project(objective, z)
    wants_gradient |= objective.traced != 0 and objective.frames[_VALUE] == 0
    f = ask(objective, _GRADIENT if wants_gradient else _VALUE, z, z, g)
    if info.penalty:
        call_kernel(info.penalty, (info.multipliers, z, g, int(wants_gradient)))
        f += floats_at(info.multipliers, 1)[0]
    return f


@helper
def rise_within(model: LocalModel, t: float, v: Floats) -> float:
    """Return f(z) - f(x), where z is x + t v moved within the bounds, and is left in `point`."""
    add_scaled(model.x, t, v, model.point)
    return evaluate(model, model.point, model.gradient, False) - model.info.value


@helper
def rise_beyond(model: LocalModel, g: Floats, wants_gradient: bool) -> float:
    """Return f(point) - f(x). Beyond a bound, f is extrapolated as a parabola. Clobbers `point`."""
    z, edge, f = model.point, model.edge, model.info.value
    if is_inside(model, z):
        return evaluate(model, z, g, wants_gradient) - f
    copy(z, edge)
    near = evaluate(model, edge, g, wants_gradient) - f
    for i in range(len(z)):
        z[i] = edge[i] - (z[i] - edge[i])
        edge[i] = z[i] + (z[i] - edge[i])
    if not is_inside(model, edge):
        return math.nan
    middle = evaluate(model, z, model.edge_gradient, wants_gradient) - f
    for i in range(len(z) * wants_gradient):
        g[i] += g[i] - model.edge_gradient[i]
    return 3 * (near - middle) + (evaluate(model, edge, model.edge_gradient, False) - f)


@helper
def hint_beyond(model: LocalModel) -> None:
    """Hint at the points that `rise_beyond` will evaluate. Clobbers `point`."""
    z, edge = model.point, model.edge
    if not largest(z) < math.inf:
        return
    if is_inside(model, z):
        prefetch(model.objective, z)
        return
    copy(z, edge)
    project(model.objective, edge)
    prefetch(model.objective, edge)
    for i in range(len(z)):
        z[i] = edge[i] - (z[i] - edge[i])
        edge[i] = z[i] + (z[i] - edge[i])
    if is_inside(model, edge):
        prefetch(model.objective, z)
        prefetch(model.objective, edge)


@helper
def hint_section(model: LocalModel, v: Floats, count: int) -> None:
    """Hint at the first `count` of x + v, x - v, x + v/2 and x - v/2, if there are workers."""
    for k in range(count * model.objective.prefetches):
        add_scaled(model.x, (1.0 if k < 2 else 0.5) * (1 - 2 * (k % 2)), v, model.point)
        hint_beyond(model)


@helper
def is_inside(model: LocalModel, z: Floats) -> bool:
    if is_bounded(model.objective):
        lower, upper = bounds(model.objective, len(z))
        for i in range(len(z)):
            if z[i] < lower[i] or z[i] > upper[i]:
                return False
    return True


@helper
def room(model: LocalModel, i: int) -> tuple[float, float]:
    """Return how far variable i may move down, and how far up."""
    if not is_bounded(model.objective):
        return math.inf, math.inf
    lower, upper = bounds(model.objective, len(model.x))
    return model.x[i] - lower[i], upper[i] - model.x[i]


@helper
def remember(model: LocalModel, z: Floats, rise: float) -> None:
    """Keep z if it is the lowest point so far."""
    if model.info.value + rise < model.info.lowest:
        model.info.lowest = model.info.value + rise
        copy(z, model.lowest)


@helper
def has_decreased(model: LocalModel) -> bool:
    """Whether the lowest point is lower than x by more than noise can explain."""
    return model.info.value - model.info.lowest > SIGNIFICANT * model.info.noise


@helper
def descent(model: LocalModel) -> float:
    """Return the total reduction f(x0) - f(x), or zero if there is none."""
    if math.isnan(model.info.descent):
        copy(model.x0, model.point)
        decrease = evaluate(model, model.point, model.gradient, False) - model.info.value
        model.info.descent = decrease if decrease > 0 else 0.0
    return model.info.descent
