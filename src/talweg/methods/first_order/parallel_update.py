"""An elementwise update rule, applied in parallel to blocks of the variables."""

from collections.abc import Callable
from ctypes import Structure, c_double, c_int64
from functools import cache

from numba import types

from talweg.methods.first_order.update import CARRIED, OWN, plan_move
from talweg.native.kernel import address_of_function
from talweg.native.pointers import floats_at, record_at

PARTS = 16


class Job(Structure):
    """One step of a rule that treats each variable alone. The arrays are given as addresses."""

    _fields_ = (
        ("n", c_int64),
        ("k", c_int64),
        ("rate", c_double),
        ("x", c_int64),  # with g behind it
        ("out", c_int64),
        ("moments", c_int64),
        ("moment_count", c_int64),
        ("carries", c_int64),  # a copy for each part
        ("options", c_int64),
        ("option_count", c_int64),
    )


job_at = record_at(Job)


@cache
def task_for(update: Callable[..., None]) -> int:
    """Return the address of a task for the pool, which does one part of a `Job`."""

    def task(address: int, second: int, third: int, part: int, thread: int) -> int:
        job = job_at(address)
        block = (job.n // PARTS // 8 + 1) * 8  # Whole cache lines.
        offset, n = 8 * block * part, min(block, job.n - block * part)
        x, g = floats_at(job.x + offset, n), floats_at(job.x + 8 * job.n + offset, n)
        options = floats_at(job.options, job.option_count)
        move = plan_move(x, g, floats_at(job.out + offset, n), job.rate, options, job.k)
        # The rows keep their full length, of which the rule reads only the first n.
        moments = floats_at(job.moments + offset, (job.moment_count, job.n))
        update(move, moments, floats_at(job.carries + 8 * CARRIED * part, CARRIED), options[OWN:])
        return 0

    task.__module__ = update.__module__  # So that it is compiled anew when the rule changes.
    return address_of_function(task, types.int64(*[types.int64] * 5))
