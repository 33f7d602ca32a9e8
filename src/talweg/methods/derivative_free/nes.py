"""The exponential natural evolution strategy (xNES), with restarts that double the population."""

import math
from ctypes import Structure, c_double, c_int64, sizeof
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from talweg.methods.driver import drive
from talweg.methods.method import Method
from talweg.methods.options import POSITIVE, RANDOM_SEED, option, whole
from talweg.methods.search import FAR, Search, Stop, matrix, open_search, vector
from talweg.native.kernel import Floats, helper, kernel
from talweg.native.pointers import address_of, record_at
from talweg.native.vectors import EPS, add_scaled, copy, dot, fill, matvec
from talweg.problem.objective import bounds, is_bounded, prefetch, value
from talweg.types import SeedLike

MAX_VARIABLES = 1_000  # A generation costs O(n³), which is then some 1e9 operations.
MAX_POPULATION = 10_000  # With the most variables, its samples take 80 MB.
MAX_RESTARTS = 40  # Each doubles the population, by a shift that must not overflow 64 bits.


class PopulationStatus(Structure):
    _fields_ = (
        ("restarts", c_int64),
        ("idle", c_int64),  # generations since the value at the mean last improved
        ("lowest", c_double),  # the least value at the mean since the last restart
        ("best_value", c_double),  # the value at `best`
        ("ended", c_int64),  # the Stop of the current population
    )


status_at = record_at(PopulationStatus)
_STATUS = sizeof(PopulationStatus) // 8


class NESState(NamedTuple):
    """Samples are `mean + A @ z`, with z standard normal."""

    status: PopulationStatus
    mean: Floats
    A: Floats
    G: Floats
    z: Floats  # a row for each sample
    values: Floats
    utilities: Floats
    scales: Floats  # the standard deviations with which each population starts
    best: Floats  # the best point at which a population has ended
    point: Floats
    unbounded: Floats
    spare: Floats
    options: Floats


SIGMA, POPULATION, RESTARTS, SEED = range(4)


@helper
def start(state: NESState, search: Search) -> None:
    x = search.x
    for i in range(len(x)):
        scale = 0.5 * max(abs(x[i]), 1.0)
        if is_bounded(search.objective):
            lower, upper = bounds(search.objective, len(x))
            width = upper[i] - lower[i]
            scale = width / 4 if 0 < width < 400 * scale else scale
        state.scales[i] = state.options[SIGMA] or scale
    copy(x, state.best)
    state.status.best_value = math.inf
    reset_distribution(state)


@helper
def reset_distribution(state: NESState) -> None:
    """Reset the search distribution: its mean to the best point, and A to the initial scales."""
    copy(state.best, state.mean)
    for i in range(len(state.mean)):
        fill(state.A[i], 0.0)
        state.A[i, i] = state.scales[i]
    state.status.lowest, state.status.idle, state.status.ended = math.inf, 0, 0


@helper
def step(state: NESState, search: Search) -> Stop:
    status, progress, n = state.status, search.progress, len(search.x)
    if status.ended == Stop.UNBOUNDED.value:
        return Stop.UNBOUNDED
    if status.ended:
        if status.restarts >= state.options[RESTARTS] or is_confirmed(state):
            return Stop.STEP if status.ended == Stop.STEP.value else Stop.ROUNDING
        copy(search.x, state.best)
        status.best_value, status.restarts = progress.value, status.restarts + 1
        reset_distribution(state)

    size = population(state.options, n, status.restarts)
    z, values, utilities = state.z[:size], state.values[:size], state.utilities[:size]
    draw_normals(z, int(state.options[SEED]), progress.nit)
    for k in range(size * search.objective.prefetches):
        place(state, search, z[k], state.point)
        prefetch(search.objective, state.point)
    width = 0.0
    for k in range(size):
        values[k] = sample(state, search, z[k], state.point)
        if k == 0:
            copy(state.point, state.spare)
        for i in range(n):
            width = max(width, abs(state.point[i] - state.spare[i]))
    spread = assign_utilities(values, utilities)
    fill(state.spare, 0.0)
    for k in range(size):
        add_scaled(state.spare, utilities[k], z[k], state.spare)
    f = sample(state, search, state.spare, state.point)

    if f < math.inf:
        copy(state.unbounded, state.mean)
        update_covariance(state, z, utilities)
        is_better = f < status.best_value
        copy(state.point if is_better else state.best, search.x)
        progress.value = f if is_better else status.best_value
    else:  # Keep the mean where the function is defined, and shrink the distribution.
        for i in range(n):
            add_scaled(state.A[i], -0.25, state.A[i], state.A[i])
    progress.step_length = width
    status.idle = 0 if f < status.lowest else status.idle + 1
    status.lowest = min(f, status.lowest)
    status.ended = check_convergence(state, search, width, spread).value
    return Stop.NOT_YET


@helper
def check_convergence(state: NESState, search: Search, width: float, spread: float) -> Stop:
    """Return the `Stop` of a population with this `width` in x and `spread` of values."""
    xtol, ftol, n = search.progress.xtol, search.progress.ftol, len(search.x)
    if width > FAR:
        return Stop.UNBOUNDED
    if (xtol > 0 or ftol > 0) and (width <= xtol or xtol == 0) and (spread <= ftol or ftol == 0):
        return Stop.STEP
    has_collapsed = True
    for i in range(n):
        rounding = 8 * EPS * (abs(state.mean[i]) + state.scales[i])
        has_collapsed &= dot(state.A[i], state.A[i]) <= rounding * rounding
    is_flat = spread <= 4 * EPS * abs(state.status.lowest) < math.inf
    has_stagnated = state.status.idle > 100 + 30 * n
    return Stop.ROUNDING if has_collapsed or is_flat or has_stagnated else Stop.NOT_YET


@helper
def is_confirmed(state: NESState) -> bool:
    """Return whether a restart has ended where the best population before it did."""
    agrees = state.status.restarts > 0
    for i in range(len(state.point)):
        agrees &= abs(state.point[i] - state.best[i]) <= 1e-4 * state.scales[i]
    return agrees


@helper
def sample(state: NESState, search: Search, z: Floats, point: Floats) -> float:
    """`place` the sample z and return its value, with infinity for NaN."""
    place(state, search, z, point)
    f = value(search.objective, point)
    return math.inf if math.isnan(f) else f


@helper
def place(state: NESState, search: Search, z: Floats, point: Floats) -> None:
    """Set `unbounded` to `mean + A @ z`, and `point` to its reflection into the bounds."""
    matvec(state.A, z, state.unbounded)
    add_scaled(state.unbounded, 1.0, state.mean, state.unbounded)
    copy(state.unbounded, point)
    if is_bounded(search.objective):
        lower, upper = bounds(search.objective, len(z))
        for i in range(len(z)):
            point[i] = reflect(point[i], lower[i], upper[i], 1e-6 * state.scales[i])


@helper
def reflect(x: float, lower: float, upper: float, margin: float) -> float:
    """Reflect x into its bounds. Within `margin` outside a bound, it lands exactly on it.

    Clipping alone would leave a plateau outside, on which the ranks carry no information.
    """
    low, high = lower - margin, upper + margin
    if x < low or x > high:
        width = high - low
        depth = (low - x if x < low else x - high) % (2 * width)
        depth = min(depth, 2 * width - depth)
        x = low + depth if x < low else high - depth
    return min(max(x, lower), upper)


@helper
def assign_utilities(values: Floats, utilities: Floats) -> float:
    """Set the utilities by rank (fitness shaping), with sum 0. Return the range of values."""
    size, total = len(values), 0.0
    low, high = math.inf, -math.inf
    for k in range(size):
        better = 0
        for j in range(size):
            better += values[j] < values[k]
        utilities[k] = max(0.0, math.log((size / 2 + 1) / (better + 1)))
        total += utilities[k]
        low, high = min(low, values[k]), max(high, values[k])
    for k in range(size):
        utilities[k] = utilities[k] / total - 1 / size
    return high - low


@helper
def update_covariance(state: NESState, z: Floats, utilities: Floats) -> None:
    """Take the natural-gradient step `A = A @ expm(rate/2 * G)`, where G = Σ u z z'.

    The trace of G, which changes the step size, and the rest, the shape, have separate rates.
    """
    A, G, Ga, GGa, n = state.A, state.G, state.spare, state.unbounded, len(state.mean)
    shape_rate = min((9 + 3 * math.log(n)) / (5 * n * math.sqrt(n)), 0.5)
    size_rate = max(shape_rate, (3 + math.log(n)) / (5 * math.sqrt(n)))
    trace = 0.0
    for i in range(n):
        fill(G[i], 0.0)
        for k in range(len(z)):
            add_scaled(G[i], utilities[k] * z[k, i], z[k], G[i])
        trace += G[i, i]
    for i in range(n):
        G[i, i] -= trace / n
    growth, h = math.exp(size_rate / 2 * trace / n), shape_rate / 2
    for i in range(n):
        # The Taylor series of expm to second order, which is always positive definite.
        matvec(G, A[i], Ga)
        matvec(G, Ga, GGa)
        for j in range(n):
            A[i, j] = growth * (A[i, j] + h * Ga[j] + h * h / 2 * GGa[j])


@helper
def draw_normals(z: Floats, seed: int, generation: int) -> None:
    """Fill z with standard normals (Box-Muller) that depend only on the seed and generation."""
    stream = splitmix64(splitmix64(np.uint64(seed)) + np.uint64(generation))
    for k in range(z.shape[0]):
        for i in range(z.shape[1]):
            stream += np.uint64(0x9E3779B97F4A7C15)
            bits = splitmix64(stream)
            u, v = float(bits >> np.uint64(32)), float(bits & np.uint64(0xFFFFFFFF))
            radius = math.sqrt(-2 * math.log((u + 0.5) / 2**32))
            z[k, i] = radius * math.cos(2 * math.pi * v / 2**32)


@helper
def splitmix64(bits: np.uint64) -> np.uint64:
    """Return the output function of the SplitMix64 generator."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@helper
def population(options: Floats, n: int, restarts: int) -> int:
    first = int(options[POPULATION]) or 2 * (4 + int(3 * math.log(n)))
    return min(first << restarts, MAX_POPULATION)


@kernel
def run(objective: int, progress: int, memory: Floats, n: int, options: Floats) -> int:
    search = open_search(objective, progress, memory, n)
    most = population(options, n, int(options[RESTARTS]))
    state = NESState(
        status_at(address_of(vector(search, _STATUS))),
        vector(search, n),
        matrix(search, n, n),
        matrix(search, n, n),
        matrix(search, most, n),
        vector(search, most),
        vector(search, most),
        vector(search, n),
        vector(search, n),
        vector(search, n),
        vector(search, n),
        vector(search, n),
        options,
    )
    return drive(start, step, state, search)


@dataclass(frozen=True, repr=False)
class NES(Method):
    """The exponential natural evolution strategy (xNES), which only ranks values.

    Choose it for noisy or multimodal functions: a wide search distribution averages over the small
    features. Each generation samples `mean + A z` with z standard normal, gives each sample a
    utility u by its rank, and follows the natural gradient::

        mean += A Σ u z
        A = A expm(rate/2 * Σ u (z z' - I))

    See Glasmachers, Schaul, Yi, Wierstra and Schmidhuber (2010).

    Parameters
    ----------
    sigma : float, optional
        The initial standard deviation. By default a quarter of the distance between a variable's
        bounds, or else half its magnitude and at least 0.5.
    population : int, optional
        The samples in a generation; by default `2*(4 + floor(3 ln n))`.
    restarts : int, default 3
        How often to start again from the best point, with twice the population. It stops sooner if
        a restart ends at that same point.
    seed : int, Generator or None, default 0
        The seed of the random numbers. From a `Generator`, or for None, one is drawn when the
        method is made, and all its runs use that.

    Examples
    --------
    >>> import talweg as tw
    >>> rugged = "x^2 + y^2 - 3cos(6x) - 3cos(6y)"
    >>> round(tw.minimize(rugged, [4, 4], method=tw.NES()).fun, 9)
    -6.0
    """

    sigma: float | None = option(None, POSITIVE)
    population: int | None = option(None, whole(4, MAX_POPULATION))
    restarts: int = option(3, whole(0, MAX_RESTARTS))
    seed: SeedLike = option(0, RANDOM_SEED)  # noqa: RUF009

    name = "nes"
    aliases = ("xnes",)
    rule = "sample a Gaussian; move its mean and covariance along the natural gradient"
    cost = "a population of values, O(n³)"
    uses_gradient = False
    run = staticmethod(run)

    def numbers(self) -> list[float]:
        return [self.sigma or 0, self.population or 0, self.restarts, cast(int, self.seed)]

    def check_size(self, n: int) -> None:
        self.require_at_most(MAX_VARIABLES, n)
