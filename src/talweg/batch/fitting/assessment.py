"""The verdict and the unscaled covariance of one fit in a batch, in compiled code."""

import math

from talweg.batch import policy
from talweg.batch.outcomes import CODES, Pending
from talweg.methods.runner import advance, prepare, search_of, solver_at
from talweg.methods.search import Stop, progress_at
from talweg.native.internals.numba_calls import call_kernel
from talweg.native.kernel import Floats, kernel
from talweg.native.pointers import floats_at
from talweg.native.vectors import fill
from talweg.verdict.verdict import Verdict

_MINIMUM = CODES[Verdict.MINIMUM]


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
