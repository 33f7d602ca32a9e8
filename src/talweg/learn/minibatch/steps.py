"""The kernel of minibatch training, which applies the same update rules as `minimize`."""

import math
from collections.abc import Callable
from ctypes import Structure, c_double, c_int64
from functools import cache
from typing import Any

from numba import types

from talweg.learn.data.loader import copy_bytes, evaluate, loader_at
from talweg.learn.state import HEADER_FLOATS, LINE, TrainingHeader
from talweg.methods.first_order.update import CARRIED, OWN, RATE, plan_move
from talweg.native.internals.cpython import call_python
from talweg.native.kernel import Floats, Integers, address_of_function, helper, kernel
from talweg.native.pointers import address_of, floats_at, record_at, singles_at
from talweg.native.pool import share
from talweg.native.vectors import largest, norm
from talweg.problem.objective import Request


class StepContext(Structure):
    """The addresses and settings that `take_steps` needs. `memory` is `TrainingState.memory`."""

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
        ("clip", c_double),  # the largest norm of a gradient, or 0
        ("task", c_int64),  # updates one part of the parameters, or is 0 for a user's rule
        ("fallback", c_int64),  # the Python object that applies a user's rule
        ("parts", c_int64),
        ("pool", c_int64),
        ("value", c_double),  # of the last batch
    )


context_at, header_at = record_at(StepContext), record_at(TrainingHeader)


@kernel
def take_steps(
    address: int,
    loader: int,
    sources: Integers,
    order: Any,
    first: int,
    count: int,
    begins_epoch: bool,
    x: Floats,
    g: Floats,
) -> None:
    """Take a step for each of `count` minibatches, changing the optimiser state in place.

    If a loss or the final x is not finite, `unfinished` stays set, and the caller must roll back.
    """
    context, size = context_at(address), loader_at(loader).size
    copy_bytes(context.memory, context.backup, context.bytes)
    context.unfinished = 1
    header = header_at(context.memory)
    if begins_epoch:
        header.loss_sum = 0.0
    for step in range(count):
        start = first + step * size
        context.value = evaluate(loader, Request.GRADIENT.value, sources, order, start, x, g)
        if not math.isfinite(context.value):
            return
        if context.clip:
            _clip(g, context.clip)
        if step == count - 1:
            copy_bytes(address_of(x), address_of(x) + context.width * x.itemsize, x.nbytes)
        if context.task:
            share(context.pool, context.task, (address, 0, 0), context.parts)
        else:
            call_python(context.fallback, 0, ())
        header.steps += 1
        header.loss_sum += size * context.value
    context.unfinished = not math.isfinite(largest(x))


@helper
def _clip(g: Floats, max_norm: float) -> None:
    length = norm(g)
    if length > max_norm:
        factor = g.dtype.type(max_norm / length)
        for i in range(len(g)):
            g[i] *= factor


@cache
def task_for(update: Callable[..., None], is_single: bool) -> int:
    """Return the address of a task for the pool, which updates one part of x in place."""
    size = 4 if is_single else 8

    def task(address: int, second: int, third: int, part: int, thread: int) -> int:
        context, array_at = context_at(address), singles_at if is_single else floats_at
        length = (context.n // context.parts // LINE + 1) * LINE
        offset, n = size * length * part, min(length, context.n - length * part)
        header = header_at(context.memory)
        x = array_at(context.memory + 8 * HEADER_FLOATS + offset, n)
        g = array_at(context.g + offset, n)
        # The rows keep their full length, of which the rule reads only the first n.
        shape = context.moment_count, context.width
        moments = array_at(address_of(x) + 2 * size * context.width, shape)
        options = floats_at(context.options, context.option_count)
        move = plan_move(x, g, x, options[RATE], options, int(header.steps))
        update(move, moments, header.carry[CARRIED * part :], options[OWN:])
        return 0

    task.__module__ = update.__module__  # So that it is compiled anew when the rule changes.
    return address_of_function(task, types.int64(*[types.int64] * 5))
