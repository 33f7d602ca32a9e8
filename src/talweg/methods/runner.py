"""Runs of a method that another kernel starts, without a return to Python."""

from ctypes import Structure, addressof, c_int64, sizeof

from talweg.methods.method import Method
from talweg.methods.run import Run, Tolerances
from talweg.methods.search import Progress, Search, progress_at, search_in
from talweg.native.internals.numba_calls import address_of_kernel, call_kernel
from talweg.native.kernel import Floats, helper, inlined
from talweg.native.pointers import floats_at, integers_at, record_at
from talweg.native.vectors import copy, fill
from talweg.problem.objective import objective_at

_PROGRESS_WORDS = sizeof(Progress) // 8


class CompiledSolver(Structure):
    """The addresses of a method's kernel and of what it works on."""

    _fields_ = (
        ("kernel", c_int64),
        ("options", c_int64),
        ("option_count", c_int64),
        ("memory", c_int64),
        ("length", c_int64),
        ("primed", c_int64),  # the initial memory of each run, or 0 for zeros
        ("takes_widths", c_int64),  # whether it is `Shor`, which needs `shor.prime` before each run
        ("progress", c_int64),
        ("blank", c_int64),  # the progress of a run that has not begun
    )


solver_at = record_at(CompiledSolver)


class Runner:
    """Owns the memory of a `CompiledSolver`.

    `inverses` is a quasi-Newton method's initial inverse Hessian, or the diagonal of one.
    """

    def __init__(
        self, method: Method, x: Floats, tolerances: Tolerances, inverses: Floats | None = None
    ) -> None:
        run, options = Run(method, x, tolerances), method.packed
        self._primed = None
        if inverses is not None:
            method.prime(run.state, run.n, inverses)  # type: ignore[attr-defined]
            self._primed = run.memory.copy()
        self.run, self._options = run, options.copy()
        self._blank = Progress.from_buffer_copy(run.progress)
        self.solver = CompiledSolver(
            address_of_kernel(method.run, 0, 0, run.memory, run.n, options),
            *(self._options.ctypes.data, len(options), run.memory.ctypes.data, len(run.memory)),
            0 if self._primed is None else self._primed.ctypes.data,
            method.name == "shor",
            *map(addressof, (run.progress, self._blank)),
        )
        self.address = addressof(self.solver)


@helper
def prepare(solver: CompiledSolver, start: Floats) -> None:
    """Reset the solver for a run from `start`."""
    memory = floats_at(solver.memory, solver.length)
    if solver.primed:
        copy(floats_at(solver.primed, solver.length), memory)
    else:
        fill(memory, 0.0)
    copy(start, memory)
    blank = integers_at(solver.blank, _PROGRESS_WORDS)
    words = integers_at(solver.progress, _PROGRESS_WORDS)
    for j in range(_PROGRESS_WORDS):
        words[j] = blank[j]


@helper
def advance(solver: CompiledSolver, objective: int, n: int) -> int:
    """Iterate until the method stops, and return that `Stop`."""
    memory = floats_at(solver.memory, solver.length)
    options = floats_at(solver.options, solver.option_count)
    return call_kernel(solver.kernel, (objective, solver.progress, memory, n, options))


@inlined
def search_of(solver: CompiledSolver, objective: int, n: int) -> Search:
    memory = floats_at(solver.memory, solver.length)
    return search_in(objective_at(objective), progress_at(solver.progress), memory, n)
