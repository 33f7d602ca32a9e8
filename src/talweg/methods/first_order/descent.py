"""The iteration of an update rule without a line search, and the test for its divergence."""

import math
from collections.abc import Callable
from ctypes import Structure, c_double, c_int64, sizeof
from functools import cache
from typing import NamedTuple

from talweg.methods.driver import drive
from talweg.methods.first_order.parallel_update import PARTS, Job, job_at
from talweg.methods.first_order.update import CARRIED, MOMENTS, OWN, RATE, plan_move
from talweg.methods.search import Search, Stop, matrix, open_search, vector
from talweg.native.kernel import Floats, helper, inlined, kernel
from talweg.native.pointers import address_of, floats_at, record_at
from talweg.native.pool import share
from talweg.native.vectors import add_scaled, copy, dot, largest, norm
from talweg.problem.objective import project, value_and_gradient

# A run has diverged when its value has risen, and its iterate grown, by these factors. Either alone
# happens to runs that go on to converge.
RISE, GROWTH = 1e6, 1e3


class DescentStatus(Structure):
    """The scalars of a descent."""

    _fields_ = (
        ("rate", c_double),  # the learning rate before the schedule
        ("first_value", c_double),
        ("first_size", c_double),  # an upper estimate of the scale of x at the start
        ("value_scale", c_double),  # the same for changes in value
        ("proposed", c_int64),  # whether the spare point is a step that awaits its evaluation
        ("has_last_stable", c_int64),  # whether `last_stable` is set
    )


status_at = record_at(DescentStatus)
_STATUS, _JOB = sizeof(DescentStatus) // 8, sizeof(Job) // 8


class Descent(NamedTuple):
    """Steps alternate between the search's own x and g and a `spare` pair, to save copying."""

    update: Callable[..., None]
    spare: int  # its address
    last_stable: Floats  # the last iterate from which the value rose above the initial one
    status: DescentStatus
    job: int  # the address of a Job
    carries: Floats  # the first row is the rule's `carry`, and the others are for threads
    moments: Floats
    options: Floats


@inlined
def open_descent(search: Search, update: Callable[..., None], options: Floats) -> Descent:
    n = len(search.x)
    spare = address_of(vector(search, 2 * n))
    last_stable, status = vector(search, n), status_at(address_of(vector(search, _STATUS)))
    job, carries = address_of(vector(search, _JOB)), matrix(search, PARTS, CARRIED)
    vector(search, -search.progress.reserved % 8)  # The moments begin on a cache line.
    moments = matrix(search, int(options[MOMENTS]), n)
    return Descent(update, spare, last_stable, status, job, carries, moments, options)


@cache
def kernel_for(update: Callable[..., None]) -> Callable[..., int]:
    """Return the kernel of the method that follows the rule `update`."""

    def run(objective: int, progress: int, memory: Floats, n: int, options: Floats) -> int:
        search = open_search(objective, progress, memory, n)
        return drive(start, descend, open_descent(search, update, options), search)

    run.__module__ = update.__module__  # So that it is compiled anew when the rule changes.
    return kernel(run)


@helper
def start(state: Descent, search: Search) -> None:
    status, value = state.status, search.progress.value
    status.first_value, rate = value, state.options[RATE] or status.rate
    status.first_size = max(largest(search.x), 1.0, rate)
    status.value_scale = max(abs(value), rate * dot(search.g, search.g))


@helper
def descend(state: Descent, search: Search) -> Stop:
    """Take one step of the update rule."""
    n, options = len(search.x), state.options
    spare = state.spare - 8 * search.progress.offset  # The pair that is not the current one.
    x, g = floats_at(spare, n), floats_at(spare + 8 * n, n)
    if not state.status.proposed:
        rate = options[RATE] or state.status.rate
        move = plan_move(search.x, search.g, x, rate, options, search.progress.nit)
        if move.rate == 0:
            return Stop.STALLED
        if search.progress.task:
            update_in_parallel(state, search, rate, x)
        else:
            state.update(move, state.moments, state.carries[0], options[OWN:])
        state.status.proposed = 1
    return accept_proposal(state, search, x, g)


@helper
def update_in_parallel(state: Descent, search: Search, rate: float, out: Floats) -> None:
    job, progress = job_at(state.job), search.progress
    job.n, job.k, job.rate = len(out), progress.nit, rate
    job.x, job.out, job.carries = address_of(search.x), address_of(out), address_of(state.carries)
    job.moments, job.moment_count = address_of(state.moments), len(state.moments)
    job.options, job.option_count = address_of(state.options), len(state.options)
    for part in range(1, PARTS):
        copy(state.carries[0], state.carries[part])
    share(progress.pool, progress.task, (state.job, 0, 0), PARTS)


@helper
def accept_proposal(state: Descent, search: Search, x: Floats, g: Floats) -> Stop:
    """Evaluate the spare point x, and make it the iterate unless the run has failed."""
    status, progress = state.status, search.progress
    project(search.objective, x)
    value = value_and_gradient(search.objective, x, g)
    if not value <= status.first_value:
        stop = check_divergence(state, search, x, value)
        if stop != Stop.NOT_YET:
            return stop
    progress.step_length = math.nan
    if progress.xtol > 0:  # Otherwise not worth a pass over the variables.
        add_scaled(x, -1.0, search.x, search.g)
        progress.step_length = norm(search.g)
    progress.value, progress.offset = value, 2 * len(x) - progress.offset
    status.proposed = 0
    return Stop.NOT_YET


@helper
def check_divergence(state: Descent, search: Search, x: Floats, value: float) -> Stop:
    """Return whether a step to x, whose value is NaN or above the initial one, ends the run."""
    status, before = state.status, search.progress.value
    if before <= status.first_value:
        copy(search.x, state.last_stable)
        status.has_last_stable = 1
    has_grown = not largest(x) < GROWTH * status.first_size
    has_risen = not value - status.first_value < RISE * status.value_scale
    is_rising = before > status.first_value and not value <= before
    if value == math.inf or (has_grown and has_risen and is_rising):
        return Stop.DIVERGED
    return Stop.UNDEFINED if math.isnan(value) else Stop.NOT_YET
