"""The quick KKT test of one problem in the compiled loop, after its run of SQP."""

from ctypes import Structure, addressof, c_int64

import numpy as np

from talweg.batch.outcomes import CODES, Pending
from talweg.methods.constrained.sqp_model import reserve_state
from talweg.methods.runner import Runner, solver_at
from talweg.methods.search import Stop, open_search
from talweg.native.internals.numba_calls import address_of_kernel
from talweg.native.kernel import Floats, kernel
from talweg.native.pointers import floats_at, record_at
from talweg.problem.constraints.rows import ROWS, excess
from talweg.problem.objective import Objective
from talweg.solve.assessment import address_of_quadratic
from talweg.solve.tolerance import DIGITS
from talweg.verdict import augmented_lagrangian
from talweg.verdict.local_model import work_length
from talweg.verdict.verdict import Verdict

VIOLATION, MULTIPLIERS = range(2)
"""The places in a problem's `extra` outcome of its largest violation and its first multiplier."""

_MINIMUM = CODES[Verdict.MINIMUM]


class Workspace(Structure):
    """The addresses of what one thread works with."""

    _fields_ = (
        ("objective", c_int64),
        ("solver", c_int64),  # the `CompiledSolver` of SQP, whose options are the constraints
        ("quadratic", c_int64),
        ("add_terms", c_int64),
        ("work", c_int64),
        ("work_length", c_int64),
        ("terms", c_int64),
        ("terms_length", c_int64),
    )


_workspace_at = record_at(Workspace)


class Assessment:
    """Owns all that its `workspace` points at. The run that it tests is that of `first`."""

    def __init__(self, first: Runner, objective: Objective) -> None:
        n, m = first.run.n, int(first.run.method.packed[ROWS])
        self.first, self._work = first, np.empty(work_length(n, n))
        self._terms = np.empty(augmented_lagrangian.terms_length(n, m))
        self.workspace = Workspace(
            *(addressof(objective), first.address, address_of_quadratic()),
            address_of_kernel(augmented_lagrangian.add_terms, 0, self._work, self._work, 0),
            *(self._work.ctypes.data, len(self._work), self._terms.ctypes.data, len(self._terms)),
        )


@kernel
def run(address: int, x0: Floats, stop: int, extra: Floats) -> int:
    """Return the code of a strict minimum, or WAITING for a problem that Python must solve."""
    has_converged = Stop.GRADIENT.value <= stop <= Stop.ROUNDING.value
    if not has_converged:
        return Pending.WAITING.value
    workspace = _workspace_at(address)
    solver = solver_at(workspace.solver)
    memory = floats_at(solver.memory, solver.length)
    table = floats_at(solver.options, solver.option_count)
    is_strict = augmented_lagrangian.run(
        workspace.objective,
        solver.progress,
        memory,
        table,
        x0,
        floats_at(workspace.work, workspace.work_length),
        floats_at(workspace.terms, workspace.terms_length),
        workspace.quadratic,
        workspace.add_terms,
        DIGITS / 1000 if stop == Stop.ROUNDING.value else DIGITS,
    )
    if not is_strict:
        return Pending.WAITING.value
    state = reserve_state(open_search(workspace.objective, solver.progress, memory, len(x0)), table)
    extra[VIOLATION] = 0.0
    for j in range(len(state.c)):
        extra[VIOLATION] = max(extra[VIOLATION], abs(excess(state.rows, j, state.c[j])))
        extra[MULTIPLIERS + j] = state.multipliers[j]
    return _MINIMUM
