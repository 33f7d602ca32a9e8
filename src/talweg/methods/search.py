"""The state that every method shares: the iterate, its progress and the stopping tolerances."""

from ctypes import Structure, c_double, c_int64
from enum import IntEnum
from typing import NamedTuple

from talweg.native.kernel import Floats, helper, inlined
from talweg.native.pointers import address_of, floats_at, record_at
from talweg.problem.objective import Objective, objective_at

WIDE = 50_000
"""The number of variables from which a pass over them is worth parallelising or avoiding."""

FAR = 1e150
"""A descent that gets this far from the origin counts as unbounded."""


class Stop(IntEnum):
    """Why a run stopped. Whether it stopped at a minimum is for the verdict to say."""

    NOT_YET = 0
    GRADIENT = 1  # the gradient norm fell below gtol
    STEP = 2  # a step was shorter than xtol
    VALUE = 3  # a step changed the value by less than ftol
    ROUNDING = 4  # the predicted reduction is below the rounding error
    STALLED = 5  # the method found no better point
    UNBOUNDED = 6  # the objective is unbounded below
    DIVERGED = 7  # the iterates blew up
    UNDEFINED = 8  # the value or the gradient is NaN
    ITERATIONS = 9
    EVALUATIONS = 10
    TIME = 11
    CALLBACK = 12
    INTERRUPTED = 13


class Progress(Structure):
    """The counters and stopping tolerances of a run."""

    _fields_ = (
        ("value", c_double),
        ("nit", c_int64),
        ("started", c_int64),  # whether the start has been evaluated
        ("step_length", c_double),  # of the last step
        ("change", c_double),  # in value, over the last step
        ("slope", c_double),  # the projected gradient's norm, when it was last tested
        ("offset", c_int64),  # where x lies in the memory, with g behind it
        ("gradient_free", c_int64),  # whether the method does without g
        ("recorder", c_int64),  # recorder(logbook, x, g) records an iterate, unless 0
        ("logbook", c_int64),
        ("task", c_int64),  # the address of the method's task for the thread pool, or 0
        ("pool", c_int64),
        ("reserved", c_int64),  # how many floats of the memory have been handed out
        ("pause", c_int64),  # the iteration at which to return to Python
        # A tolerance of zero is switched off.
        ("gtol", c_double),
        ("norm", c_double),  # the order of the norm for gtol
        ("xtol", c_double),
        ("xrtol", c_double),  # if set, xtol follows the length of x
        ("ftol", c_double),
        ("maxiter", c_int64),
        ("max_step", c_double),  # the greatest length of a step, for a method that `limits_steps`
    )


progress_at = record_at(Progress)


class Search(NamedTuple):
    """A run as its method sees it.

    `memory` holds x, then g, then whatever the method reserves. It starts as zeros, and with
    `progress` it is the whole state, so a run can be paused, copied and resumed. A method may avoid
    copying a new iterate by pointing `progress.offset` at another x and g.
    """

    objective: Objective
    progress: Progress
    memory: Floats
    x: Floats
    g: Floats


@helper
def iterate_length(n: int) -> int:
    """Return how many floats x and g take. What a method reserves comes after them."""
    return 2 * n


@inlined
def open_search(objective: int, progress: int, memory: Floats, n: int) -> Search:
    """Return the search over n variables whose records lie at these two addresses."""
    record = progress_at(progress)
    record.reserved = iterate_length(n)
    return search_in(objective_at(objective), record, memory, n)


@inlined
def search_in(objective: Objective, progress: Progress, memory: Floats, n: int) -> Search:
    """Return the search with the x and g that `progress` points at."""
    x = address_of(memory) + 8 * progress.offset
    return Search(objective, progress, memory, floats_at(x, n), floats_at(x + 8 * n, n))


@inlined
def vector(search: Search, length: int) -> Floats:
    """Reserve a vector in the memory of `search`. Only `start` and `step` may touch it."""
    address = address_of(search.memory) + 8 * search.progress.reserved
    search.progress.reserved += length
    return floats_at(address, length)


@inlined
def matrix(search: Search, rows: int, columns: int) -> Floats:
    """Reserve a matrix, as `vector` does a vector."""
    return floats_at(address_of(vector(search, rows * columns)), (rows, columns))
