"""A thread pool in machine code, which runs the chunks of large stages as a parallel for.

Workers spin and then sleep, and never touch Python. The calling thread takes chunks too and never
waits for a worker to wake, so it needs none: when another thread has the pool, or after a fork.
"""

import ctypes
import os
import threading
import warnings
from collections.abc import Callable
from ctypes import Structure, c_int64
from typing import Any

from numba import types
from numba.extending import intrinsic

from talweg.native.internals import InternalsError
from talweg.native.internals.cpython import Threads
from talweg.native.kernel import address_of_function, helper
from talweg.native.lanes import WORD
from talweg.native.pointers import call, record_at

MAX_THREADS = 32  # The length of the arrays in `Pool`, whose layout the kernels have compiled in.
_SPINS = 2_000_000  # About 0.5 ms, after which an idle worker sleeps.


class Pool(Structure):
    _fields_ = (
        ("held", c_int64),
        ("unclaimed", c_int64),  # tasks of the current job
        ("finished", c_int64),
        # The caller takes tasks from the start and workers from the end, for cache affinity
        # from one job to the next.
        ("from_start", c_int64),
        ("from_end", c_int64),
        ("task", c_int64),  # task(first, second, third, number, thread) does one of them
        ("arguments", c_int64 * 3),
        ("workers", c_int64),
        ("enrolled", c_int64),
        ("acquire", c_int64),  # Python's own portable lock functions, which need no GIL
        ("release", c_int64),
        ("wake_locks", c_int64 * MAX_THREADS),  # locks on which workers sleep
        ("asleep", c_int64 * MAX_THREADS),
    )


pool_at = record_at(Pool)
_HELD, _UNCLAIMED, _FINISHED = Pool.held.offset, Pool.unclaimed.offset, Pool.finished.offset
_FROM_START, _FROM_END = Pool.from_start.offset, Pool.from_end.offset
_ENROLLED, _ASLEEP = Pool.enrolled.offset, Pool.asleep.offset


def _atomic(emit: Callable[..., Any]) -> Callable[..., int]:
    @intrinsic
    def atomic(typing: Any, address: Any, number: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return emit(builder, builder.inttoptr(args[0], WORD.as_pointer()), args[1])

        return types.int64(types.int64, types.int64), build

    return atomic


# Each returns what was at the address before.
_read = _atomic(lambda builder, at, _: builder.load_atomic(at, "seq_cst", 8))
_swap = _atomic(lambda builder, at, new: builder.atomic_rmw("xchg", at, new, "seq_cst"))
_add = _atomic(lambda builder, at, more: builder.atomic_rmw("add", at, more, "seq_cst"))
_compare_and_decrement = _atomic(
    lambda builder, at, seen: builder.extract_value(
        builder.cmpxchg(at, seen, builder.sub(seen, WORD(1)), "seq_cst"), 0
    )
)


@helper
def share(address: int, task: int, arguments: tuple[int, int, int], count: int) -> None:
    """Call `task(*arguments, number, thread)` for each number below `count`, in any order."""
    pool = pool_at(address)
    if count == 1 or _swap(address + _HELD, 1):
        for number in range(count):
            call(task, (*arguments, number, 0))
        return
    pool.task = task
    for i in range(3):
        pool.arguments[i] = arguments[i]
    pool.from_start, pool.from_end = 0, count
    _swap(address + _FINISHED, 0)
    _swap(address + _UNCLAIMED, count)
    for worker in range(1, min(count, pool.workers + 1)):
        if _swap(address + _ASLEEP + 8 * worker, 0):
            call(pool.release, (pool.wake_locks[worker],))
    _work(address, 0)
    while _read(address + _FINISHED, 0) < count:
        pass
    _swap(address + _HELD, 0)


@helper
def _work(address: int, thread: int) -> bool:
    """Do tasks until none is unclaimed, and return whether there were any."""
    pool, worked = pool_at(address), False
    while True:
        left = _read(address + _UNCLAIMED, 0)
        if left <= 0:
            return worked
        if _compare_and_decrement(address + _UNCLAIMED, left) == left:
            # The job cannot change until this task is finished, so now it is safe to read.
            first, second, third = pool.arguments[0], pool.arguments[1], pool.arguments[2]
            number = _add(address + _FROM_END, -1) - 1 if thread else _add(address + _FROM_START, 1)
            call(pool.task, (first, second, third, number, thread))
            _add(address + _FINISHED, 1)
            worked = True


def _serve(address: int) -> int:
    pool, thread = pool_at(address), _add(address + _ENROLLED, 1) + 1
    while thread:
        idle = 0
        while idle < _SPINS:
            idle = 0 if _work(address, thread) else idle + 1
        _swap(address + _ASLEEP + 8 * thread, 1)
        call(pool.acquire, (pool.wake_locks[thread], 1))
    return 0


def _count_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    asked = os.environ.get("TALWEG_NUM_THREADS", "").strip()
    if asked and not (asked.isdecimal() and int(asked) > 0):
        raise ValueError(f"TALWEG_NUM_THREADS must be a positive whole number, not {asked!r}.")
    return min(int(asked or cores or 1), MAX_THREADS)


THREADS = _count_threads()
POOL = Pool()
_starting = threading.Lock()


def start_workers() -> None:
    """Start the workers, unless they are running."""
    if POOL.workers == THREADS - 1 or not _starting.acquire(blocking=False):
        return
    try:
        threads = Threads()
    except InternalsError as error:
        warnings.warn(f"{error} Large stages run on one thread.", RuntimeWarning, stacklevel=1)
        return
    serve = address_of_function(_serve, types.int64(types.int64))
    POOL.acquire, POOL.release = threads.acquire, threads.release
    for worker in range(1, THREADS):
        POOL.wake_locks[worker] = threads.held_lock()
    POOL.workers = THREADS - 1
    for _ in range(1, THREADS):
        threads.start(serve, POOL)


def _forget_workers() -> None:
    global _starting
    _starting = threading.Lock()
    ctypes.memset(ctypes.addressof(POOL), 0, ctypes.sizeof(POOL))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)
