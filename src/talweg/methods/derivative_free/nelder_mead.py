"""The Nelder-Mead simplex method, with adaptive coefficients and restarts."""

import math
from ctypes import Structure, c_double, c_int64, sizeof
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from talweg.methods.driver import drive
from talweg.methods.method import Method
from talweg.methods.options import FLAG, POSITIVE, Allowed, option, whole
from talweg.methods.search import FAR, Search, Stop, matrix, open_search, vector
from talweg.native.kernel import Floats, Integers, helper, kernel
from talweg.native.pointers import address_of, integers_at, record_at
from talweg.native.vectors import EPS, copy, fill
from talweg.problem.objective import bounds, is_bounded, prefetch, project, value

MAX_VARIABLES = 5_000  # The simplex then takes 200 MB.


class SimplexStatus(Structure):
    _fields_ = (
        ("m", c_int64),  # how many variables are free; the simplex has one vertex more
        ("evaluated", c_int64),  # how many vertices, in their order, have been evaluated
        ("restarts", c_int64),
        ("updates", c_int64),  # updates of `total` since it was last summed afresh
        ("target", c_double),  # the value that the last restart must get below to count as progress
        ("deadline", c_int64),  # the iteration by which it must do so, or 0 for no limit
    )


status_at = record_at(SimplexStatus)
_STATUS = sizeof(SimplexStatus) // 8


class Simplex(NamedTuple):
    status: SimplexStatus
    vertices: Floats
    values: Floats
    order: Integers  # of the vertices, from the best to the worst
    total: Floats  # the sum of the vertices
    edges: Floats  # of the first simplex
    reflected: Floats
    trial: Floats
    options: Floats


ADAPTIVE, RESTARTS, SIZE, GIVEN = range(4)


@helper
def start(simplex: Simplex, search: Search) -> None:
    n, options = len(search.x), simplex.options
    for i in range(n):
        simplex.edges[i] = options[SIZE] * (search.x[i] or 1.0)
    build_simplex(simplex, search, 1.0)
    simplex.status.target = math.inf
    if len(options) > GIVEN:
        simplex.status.m, simplex.status.evaluated = n, 0
        for j in range(n + 1):
            simplex.order[j] = j
            copy(options[GIVEN + j * n : GIVEN + (j + 1) * n], simplex.vertices[j])


@helper
def step(simplex: Simplex, search: Search) -> Stop:
    status, progress = simplex.status, search.progress
    if status.evaluated > status.m:
        if 0 < status.deadline <= progress.nit and progress.value >= status.target:
            return Stop.STEP
        stop = check_convergence(simplex, search)
        if stop == Stop.NOT_YET:
            replace_worst(simplex, search)
        elif not restart(simplex, search, stop):
            return stop
    if search.objective.prefetches:
        for place in range(status.evaluated, status.m + 1):
            project(search.objective, simplex.vertices[simplex.order[place]])
            prefetch(search.objective, simplex.vertices[simplex.order[place]])
    while status.evaluated <= status.m:
        j = simplex.order[status.evaluated]
        simplex.values[j] = evaluate(search, simplex.vertices[j])
        insert_sorted(simplex, status.evaluated)
        status.evaluated, status.updates = status.evaluated + 1, status.m
    best = simplex.order[0]
    if simplex.values[best] < progress.value:
        copy(simplex.vertices[best], search.x)
        progress.value = simplex.values[best]
    return Stop.NOT_YET


@helper
def replace_worst(simplex: Simplex, search: Search) -> None:
    """Reflect, expand or contract the worst vertex; failing that, shrink towards the best."""
    status, vertices, values, order, total, _, reflected, trial, options = simplex
    m = status.m
    # The standard coefficients, those for 2 variables, need fewer evaluations up to 4.
    dimension = m if options[ADAPTIVE] and m > 4 else 2
    expansion, contraction = 1 + 2 / dimension, 0.75 - 0.5 / dimension
    if status.updates >= m:
        sum_vertices(simplex)
    worst, f_worst = vertices[order[m]], values[order[m]]

    new, f_new = reflected, trial_vertex(simplex, search, 1.0, reflected)
    if f_new < values[order[0]]:
        f = trial_vertex(simplex, search, expansion, trial)
        if f < f_new:
            new, f_new = trial, f
    elif f_new >= values[order[m - 1]]:
        outside = f_new < f_worst
        f = trial_vertex(simplex, search, contraction if outside else -contraction, trial)
        if not (f <= f_new if outside else f < f_worst):
            shrink(simplex, 1 - 1 / dimension)
            return
        new, f_new = trial, f

    for i in range(len(worst)):
        total[i] += new[i] - worst[i]
        worst[i] = new[i]
    values[order[m]] = f_new
    status.updates += 1
    insert_sorted(simplex, m)


@helper
def trial_vertex(simplex: Simplex, search: Search, t: float, out: Floats) -> float:
    """Set `out` to `c + t*(c - worst)`, with c the centroid of the others, and return its value."""
    m = simplex.status.m
    worst, weight = simplex.vertices[simplex.order[m]], 1 / m
    for i in range(len(out)):
        centroid = (simplex.total[i] - worst[i]) * weight
        out[i] = centroid + t * (centroid - worst[i])
    return evaluate(search, out)


@helper
def evaluate(search: Search, x: Floats) -> float:
    """Project x onto the bounds and return its value, with infinity for NaN."""
    project(search.objective, x)
    f = value(search.objective, x)
    return math.inf if math.isnan(f) else f


@helper
def insert_sorted(simplex: Simplex, place: int) -> None:
    """Insert the vertex at `place` into the sorted order before it."""
    order, values = simplex.order, simplex.values
    j = order[place]
    while place > 0 and values[order[place - 1]] > values[j]:
        order[place] = order[place - 1]
        place -= 1
    order[place] = j


@helper
def sum_vertices(simplex: Simplex) -> None:
    fill(simplex.total, 0.0)
    for j in range(simplex.status.m + 1):
        for i in range(len(simplex.total)):
            simplex.total[i] += simplex.vertices[j, i]
    simplex.status.updates = 0


@helper
def shrink(simplex: Simplex, factor: float) -> None:
    vertices, best = simplex.vertices, simplex.order[0]
    for j in range(simplex.status.m + 1):
        for i in range(vertices.shape[1]):
            vertices[j, i] = vertices[best, i] + factor * (vertices[j, i] - vertices[best, i])
    simplex.status.evaluated = 1


@helper
def check_convergence(simplex: Simplex, search: Search) -> Stop:
    """Return STEP if the simplex meets the tolerances, and ROUNDING if it can get no smaller."""
    progress, m = search.progress, simplex.status.m
    xtol, ftol, lowest = progress.xtol, progress.ftol, simplex.values[simplex.order[0]]
    spread = simplex.values[simplex.order[m]] - lowest
    meets_ftol = spread <= ftol if ftol > 0 else xtol > 0
    is_flat = spread <= 2 * EPS * abs(lowest) and xtol == 0
    # The worst vertex alone shows, at most steps, that the simplex is still large.
    for first in (max(m, 1), 1):
        size, relative_size = simplex_size(simplex, first)
        progress.step_length = size
        is_within_tolerances = meets_ftol and (size <= xtol or xtol == 0)
        if not (is_within_tolerances or is_flat or relative_size <= 4 * EPS * (m + 1)):
            return Stop.UNBOUNDED if size > FAR else Stop.NOT_YET
    return Stop.STEP if is_within_tolerances else Stop.ROUNDING


@helper
def simplex_size(simplex: Simplex, first: int) -> tuple[float, float]:
    """Return the largest distance from the best vertex to those from place `first` on.

    The distance is in the infinity norm: first absolute, then relative to each variable's scale.
    """
    best = simplex.vertices[simplex.order[0]]
    size = relative_size = 0.0
    for place in range(first, simplex.status.m + 1):
        vertex = simplex.vertices[simplex.order[place]]
        for i in range(len(best)):
            distance = abs(vertex[i] - best[i])
            size = max(size, distance)
            relative_size = max(relative_size, distance / (abs(best[i]) + abs(simplex.edges[i])))
    return size, relative_size


@helper
def restart(simplex: Simplex, search: Search, stop: Stop) -> bool:
    """Replace a collapsed simplex with a new one, unless the last restart made no progress.

    A simplex can degenerate before it reaches a minimum, above all at kinks and bounds. The first
    restart is small, and brief if the user's tolerances are met, so that it costs little.
    """
    status, progress, m = simplex.status, search.progress, simplex.status.m
    lowest = progress.value
    may_restart = status.restarts < simplex.options[RESTARTS] and m > 0
    if stop == Stop.UNBOUNDED or lowest >= status.target or not may_restart:
        return False
    spread = simplex.values[simplex.order[m]] - lowest
    noise = max(progress.ftol, 8 * EPS * abs(lowest), spread if spread < math.inf else 0.0)
    status.restarts, status.target = status.restarts + 1, lowest - 2 * noise
    status.deadline = progress.nit + m + 2 if stop == Stop.STEP else 0
    factor = min(max(simplex_size(simplex, 1)[1], 1e-14) * 30.0**status.restarts, 1.0)
    build_simplex(simplex, search, factor if status.restarts % 2 == 0 else -factor)
    return True


@helper
def build_simplex(simplex: Simplex, search: Search, factor: float) -> None:
    """Build a simplex along the axes at x, with the initial edges times `factor`."""
    x, vertices, m = search.x, simplex.vertices, 0
    copy(x, vertices[0])
    for i in range(len(x)):
        length = max(abs(simplex.edges[i]), 0.05 * abs(x[i]))
        edge = factor * math.copysign(length, simplex.edges[i])
        if is_bounded(search.objective):
            lower, upper = bounds(search.objective, len(x))
            if lower[i] == upper[i]:
                continue
            if not lower[i] <= x[i] + edge <= upper[i]:
                below, above = x[i] - lower[i], upper[i] - x[i]
                edge = min(abs(edge), above) if above > below else -min(abs(edge), below)
        m += 1
        copy(x, vertices[m])
        vertices[m, i] += edge
        simplex.order[m] = m
    simplex.order[0], simplex.values[0] = 0, search.progress.value
    simplex.status.m, simplex.status.evaluated = m, 1


@kernel
def run(objective: int, progress: int, memory: Floats, n: int, options: Floats) -> int:
    search = open_search(objective, progress, memory, n)
    simplex = Simplex(
        status_at(address_of(vector(search, _STATUS))),
        matrix(search, n + 1, n),
        vector(search, n + 1),
        integers_at(address_of(vector(search, n + 1)), n + 1),
        vector(search, n),
        vector(search, n),
        vector(search, n),
        vector(search, n),
        options,
    )
    return drive(start, step, simplex, search)


def _read_simplex(given: Any) -> tuple[tuple[float, ...], ...]:
    vertices = np.array(given, dtype=float)
    if vertices.ndim != 2 or len(vertices) != vertices.shape[1] + 1:
        raise ValueError
    if not np.isfinite(vertices).all():
        raise ValueError
    return tuple(map(tuple, vertices.tolist()))


_SIMPLEX = Allowed("n + 1 points of n finite numbers", _read_simplex)


@dataclass(frozen=True, repr=False)
class NelderMead(Method):
    """The Nelder-Mead simplex method, which only compares values.

    Choose it for a nonsmooth or discontinuous function of a few variables. Each iteration replaces
    the worst of n + 1 vertices by::

        c + t*(c - worst)

    where c is the centroid of the others, and t is 1 (reflection), `1 + 2/n` (expansion) or `±(3/4
    - 1/(2n))` (contraction). Failing that, the simplex shrinks towards its best vertex by the
    factor `1 - 1/n`. It stops when the vertices are within `xtol` and their values within `ftol`,
    or else at rounding. Nelder and Mead (1965), with the coefficients of Gao and Han (2012).

    Parameters
    ----------
    adaptive : bool, default True
        Whether the coefficients depend on n, from 5 variables on. Otherwise they are those for 2.
    restarts : int, default 100
        The most times that a collapsed simplex is replaced with a new one.
    size : float, default 0.3
        The edges of the initial simplex, relative to each variable (or to 1, where that is 0).
    initial_simplex : array_like, shape (n + 1, n), optional
        The vertices to begin with instead.

    Examples
    --------
    >>> import talweg as tw
    >>> tw.minimize("abs(x - 1) + abs(y - 2)", [0, 0], method=tw.NelderMead()).x.round(9)
    array([1., 2.])
    """

    adaptive: bool = option(True, FLAG)
    restarts: int = option(100, whole(0))
    size: float = option(0.3, POSITIVE)
    initial_simplex: tuple[tuple[float, ...], ...] | None = option(None, _SIMPLEX)

    name = "nelder-mead"
    aliases = ("neldermead", "simplex")
    rule = "reflect, expand or contract the worst of n + 1 points, or shrink"
    cost = "1 or 2 values, O(n)"
    uses_gradient = False
    run = staticmethod(run)

    def numbers(self) -> list[float]:
        return [self.adaptive, self.restarts, self.size, *np.ravel(self.initial_simplex or ())]

    def check_size(self, n: int) -> None:
        self.require_at_most(MAX_VARIABLES, n)
        if self.initial_simplex is not None and len(self.initial_simplex) != n + 1:
            raise ValueError(f"The option initial_simplex must have the shape {(n + 1, n)}.")
