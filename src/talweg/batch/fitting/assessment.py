"""The verdict and the unscaled covariance of one fit in a batch, in compiled code."""

import math

from talweg.batch import policy
from talweg.batch.outcomes import CODES, Pending
from talweg.methods.least_squares.gauss_newton import reserve_state, squares_rounding
from talweg.methods.least_squares.triangular import flat
from talweg.methods.runner import advance, prepare, search_of, solver_at
from talweg.methods.search import Stop, open_search, progress_at
from talweg.native.internals.numba_calls import call_kernel
from talweg.native.kernel import Floats, helper, kernel
from talweg.native.pointers import address_of, floats_at
from talweg.native.vectors import copy, fill
from talweg.verdict.verdict import Verdict

_MINIMUM, _UNDEFINED = CODES[Verdict.MINIMUM], CODES[Verdict.UNDEFINED]


@kernel
def assess(address: int, x0: Floats, stop: int, extra: Floats) -> int:
    """Do as `policy.run` does, and put the inverse of J'J in `extra`."""
    workspace, n = policy.workspace_at(address), len(x0)
    solver = solver_at(workspace.attempts[0])
    search = search_of(solver, workspace.objective, n)
    steps, code = search.progress.nit, policy.assess(workspace, address, x0, stop)
    if code == _MINIMUM and (stop != Stop.ROUNDING.value or search.progress.nit != steps):
        if not workspace.factorise:
            return Pending.UNLINKED.value
        solver = solver_at(workspace.factorise)  # The first attempt's J is of another point.
        prepare(solver, search.x)
        advance(solver, workspace.objective, n)
    if code == _MINIMUM and progress_at(solver.progress).started:
        memory = floats_at(solver.memory, solver.length)
        call_kernel(workspace.covariance, (workspace.objective, solver.progress, memory, n, extra))
    else:
        fill(extra, math.inf)
    return code


@kernel
def keep_factor(address: int, x0: Floats, stop: int, extra: Floats) -> int:
    """After a run that only factorises, put the inverse of J'J in `extra`, and then the factor."""
    workspace, n = policy.workspace_at(address), len(x0)
    solver = solver_at(workspace.attempts[0])
    if not progress_at(solver.progress).started:
        fill(extra, math.inf)
        return _UNDEFINED
    memory = floats_at(solver.memory, solver.length)
    call_kernel(workspace.covariance, (workspace.objective, solver.progress, memory, n, extra))
    _append_factor(workspace.objective, solver.progress, memory, n, extra)
    return _MINIMUM


@kernel
def append_factor(objective: int, progress: int, memory: Floats, n: int, out: Floats) -> None:
    """After n² floats of `out`, put the factor [R | z], the noise in the value, and a zero."""
    _append_factor(objective, progress, memory, n, out)


@helper
def _append_factor(objective: int, progress: int, memory: Floats, n: int, out: Floats) -> None:
    search = open_search(objective, progress, memory, n)
    state, size = reserve_state(search, out), n * (n + 1)
    copy(flat(state.model.R), floats_at(address_of(out) + 8 * n * n, size))
    out[n * n + size] = squares_rounding(state, search) + search.objective.noise
    out[n * n + size + 1] = 0.0
