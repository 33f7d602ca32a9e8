"""The kernel that takes stochastic steps, by the same update rules as `minimize`."""

import math
from collections.abc import Callable
from ctypes import Structure, c_double, c_int64
from functools import cache
from typing import Any

from numba import types

from talweg.learn.feeding import copy_bytes, evaluate, feed_at
from talweg.methods.first_order.update import CARRIED, OWN, RATE, plan_move
from talweg.native.internals.cpython import call_python
from talweg.native.kernel import Floats, Integers, address_of_function, helper, kernel
from talweg.native.pointers import address_of, floats_at, record_at, singles_at
from talweg.native.pool import share
from talweg.native.vectors import largest, norm
from talweg.problem.objective import Request

LINE = 16
"""Arrays of parameters are padded to a multiple of this, so that each begins on a cache line."""
MOST_PARTS = 16

# The first floats of the memory. A carry for each part of the parameters follows them.
STEPS, TOTAL, TALLIES = 0, 1, 8
HEAD = TALLIES + MOST_PARTS * CARRIED


class Course(Structure):
    """A stochastic descent. All that changes lies in `memory`: the head, then rows of `width`.

    The rows are x, the x before the last step, and the moments of the rule.
    """

    _fields_ = (
        ("memory", c_int64),
        ("backup", c_int64),
        ("bytes", c_int64),
        ("unfinished", c_int64),  # whether the memory must be restored from the backup
        ("n", c_int64),
        ("width", c_int64),
        ("g", c_int64),
        ("moment_count", c_int64),
        ("options", c_int64),
        ("option_count", c_int64),
        ("clip", c_double),  # the longest gradient, or 0
        ("task", c_int64),  # updates one part of the parameters; or 0, and the server does all
        ("server", c_int64),
        ("parts", c_int64),
        ("pool", c_int64),
        ("value", c_double),  # of the last batch
    )


course_at = record_at(Course)


@kernel
def take_steps(
    address: int,
    feed: int,
    sources: Integers,
    order: Any,
    first: int,
    count: int,
    begins_epoch: bool,
    x: Floats,
    g: Floats,
) -> None:
    """Take a step for each of `count` batches. They are `unfinished` if anything is not finite."""
    course, size = course_at(address), feed_at(feed).size
    copy_bytes(course.memory, course.backup, course.bytes)
    course.unfinished = 1
    tallies = floats_at(course.memory, TALLIES)
    if begins_epoch:
        tallies[TOTAL] = 0.0
    for step in range(count):
        start = first + step * size
        course.value = evaluate(feed, Request.GRADIENT.value, sources, order, start, x, g)
        if not math.isfinite(course.value):
            return
        if course.clip:
            _clip(g, course.clip)
        if step == count - 1:
            copy_bytes(address_of(x), address_of(x) + course.width * x.itemsize, x.nbytes)
        if course.task:
            share(course.pool, course.task, (address, 0, 0), course.parts)
        else:
            call_python(course.server, 0, ())
        tallies[STEPS] += 1
        tallies[TOTAL] += size * course.value
    course.unfinished = not math.isfinite(largest(x))


@helper
def _clip(g: Floats, longest: float) -> None:
    length = norm(g)
    if length > longest:
        factor = g.dtype.type(longest / length)
        for i in range(len(g)):
            g[i] *= factor


@cache
def task_for(update: Callable[..., None], is_single: bool) -> int:
    """Return the address of a task for the pool, which updates one part of x in place."""
    size = 4 if is_single else 8

    def task(address: int, second: int, third: int, part: int, thread: int) -> int:
        course, array_at = course_at(address), singles_at if is_single else floats_at
        most = (course.n // course.parts // LINE + 1) * LINE
        skip, n = size * most * part, min(most, course.n - most * part)
        head = floats_at(course.memory, HEAD)
        x, g = array_at(course.memory + 8 * HEAD + skip, n), array_at(course.g + skip, n)
        # The rows keep their full length, of which the rule reads only the first n.
        shape = course.moment_count, course.width
        moments = array_at(address_of(x) + 2 * size * course.width, shape)
        options = floats_at(course.options, course.option_count)
        move = plan_move(x, g, x, options[RATE], options, int(head[STEPS]))
        update(move, moments, head[TALLIES + CARRIED * part :], options[OWN:])
        return 0

    task.__module__ = update.__module__  # So that it is compiled anew when the rule changes.
    return address_of_function(task, types.int64(*[types.int64] * 5))
