"""The compiled loop of every batch: for each problem, run the method and then assess the result."""

import math
from ctypes import Structure, c_int64

from numba import types

from talweg.batch.outcomes import CODES, Bytes, Pending
from talweg.methods.runner import advance, prepare, search_of, solver_at
from talweg.methods.search import Stop
from talweg.native.internals.numba_calls import call_kernel
from talweg.native.kernel import Floats, Integers, address_of_function, helper, kernel
from talweg.native.pointers import address_of, call, floats_at, integers_at, record_at
from talweg.native.tables import Frame
from talweg.native.vectors import copy, fill, largest
from talweg.problem.objective import Request, objective_at, project
from talweg.verdict.verdict import Verdict

STARTS, BOXES, DATA = range(3)
"""The rows of `pointers`. Each has the address of a slice's first item, and the stride in bytes."""

_UNDEFINED, _INFEASIBLE = CODES[Verdict.UNDEFINED], CODES[Verdict.INFEASIBLE]
_REQUESTS = len(Request)
_UNCOUNTED = Request.HESSIAN_TIMES.value


class Slice(Structure):
    """What one thread needs for the problems that it has taken."""

    _fields_ = (
        ("method", c_int64),  # the address of the first attempt's `CompiledSolver`
        ("assess", c_int64),
        ("workspace", c_int64),
        ("objective", c_int64),
        ("maxfev", c_int64),
        ("poll_interval", c_int64),  # how many evaluations may pass between returns to Python
        ("done", c_int64),
        ("abort_code", c_int64),  # the code of a problem that an exception has ended, or WAITING
    )


_slice_at = record_at(Slice)


@kernel
def run(
    address: int,
    which: Integers,
    pointers: Integers,
    frames: Integers,
    x0: Floats,
    work: Floats,
    x: Floats,
    fun: Floats,
    codes: Bytes,
    stops: Bytes,
    nit: Integers,
    nfev: Integers,
    extra: Floats,
) -> int:
    """Solve the problems `which` from `done` on, and return how many evaluations that took."""
    job, n, spent = _slice_at(address), len(x0), 0
    objective, method = objective_at(job.objective), solver_at(job.method)
    while job.done < len(which) and spent < job.poll_interval:
        code, stop = job.abort_code, Stop.NOT_YET.value
        job.abort_code = Pending.WAITING.value
        if code == Pending.WAITING.value:
            code = _prepare_problem(job, pointers, frames, x0)
        if code == Pending.WAITING.value:
            stop = advance(method, job.objective, n)
            code = call_kernel(job.assess, (job.workspace, x0, stop, work))
        else:
            fill(work, math.nan)
        i, answered = which[job.done], objective.answered
        search = search_of(method, job.objective, n)
        progress = search.progress
        copy(search.x, x[i])
        copy(floats_at(address_of(work), extra.shape[1]), extra[i])
        fun[i], codes[i], stops[i], nit[i] = progress.value + 0.0, code, stop, progress.nit
        nfev[i] = evaluations(answered)
        spent += nfev[i] + 1
        job.done += 1
    return spent


@helper
def evaluations(answered: Integers) -> int:
    """Return how many of the answered requests count towards `nfev`."""
    total = -answered[_UNCOUNTED]
    for request in range(_REQUESTS):
        total += answered[request]
    return total


@helper
def _prepare_problem(job: Slice, pointers: Integers, frames: Integers, x0: Floats) -> int:
    """Prepare the search of the next problem. Return WAITING, or why there can be none."""
    objective, n, row = objective_at(job.objective), len(x0), job.done
    for j in range(len(pointers) - DATA):
        for frame in frames:
            word = integers_at(frame + 8 * (Frame.DATA.value + j), 1)
            word[0] = pointers[DATA + j, 0] + row * pointers[DATA + j, 1]
    for request in range(_REQUESTS):
        objective.answered[request] = 0
    objective.credit = min(job.poll_interval, job.maxfev)

    copy(floats_at(pointers[STARTS, 0] + row * pointers[STARTS, 1], n), x0)
    code = Pending.WAITING.value if math.isfinite(largest(x0)) else _UNDEFINED
    objective.lower = objective.upper = 0  # A profile that was cut short may have left its own.
    if pointers[BOXES, 0]:
        objective.lower = pointers[BOXES, 0] + row * pointers[BOXES, 1]
        objective.upper = objective.lower + 8 * n
        box = floats_at(objective.lower, (2, n))
        for j in range(n):
            if not is_possible(box[0, j], box[1, j]):
                code = _INFEASIBLE
        if code == Pending.WAITING.value:
            project(objective, x0)
    prepare(solver_at(job.method), x0)
    return code


@helper
def is_possible(lower: float, upper: float) -> bool:
    """Whether any number lies within these bounds."""
    return lower <= upper and lower < math.inf and upper > -math.inf


def dispatch_path(table: int, x: int, v: int, out: int) -> int:
    """Run the program of the control-flow path whose guards hold at x. At most one does.

    The table holds the programs' entry point, the number of frames, the index of the last frame
    that succeeded, and then the frames.
    """
    words = integers_at(table, 3)
    frames = integers_at(table + 24, words[1])
    for _ in range(len(frames)):
        answer = call(words[0], (frames[words[2]], x, v, out))
        if answer:
            return answer
        words[2] = (words[2] + 1) % len(frames)
    return 0


def address_of_path_dispatcher() -> int:
    return address_of_function(dispatch_path, types.int64(*[types.int64] * 4))
