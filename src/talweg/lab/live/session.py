"""The two calls by which a page runs a method: take some steps, and judge the end.

They only join the kernels that Python runs: a method's own, the recorder and a batch's policy.
"""

import math
from ctypes import Structure, c_double, c_int64

from talweg.batch.loop import evaluations
from talweg.batch.outcomes import CODES, Pending
from talweg.batch.policy import workspace_at
from talweg.methods.driver import record
from talweg.methods.first_order.descent import status_at
from talweg.methods.first_order.oscillation import last_step
from talweg.methods.first_order.power_iteration import largest_curvature
from talweg.methods.history import recorder_state_at
from talweg.methods.runner import advance, prepare, search_of, solver_at
from talweg.methods.search import Search, Stop, progress_at
from talweg.native.internals.numba_calls import call_kernel
from talweg.native.kernel import Floats, helper
from talweg.native.pointers import address_of, floats_at, record_at
from talweg.problem.objective import Request, objective_at
from talweg.verdict.local_model import info_at
from talweg.verdict.verdict import Verdict

_REQUESTS = len(Request)
_MINIMUM, _BUDGET, _DIVERGED = (
    CODES[v] for v in (Verdict.MINIMUM, Verdict.BUDGET, Verdict.DIVERGED)
)

FAILED = -1
"""What the page is given in place of a `Stop` or a verdict if a kernel would have called Python."""


class Session(Structure):
    """One method on the function. The first six are addresses."""

    _fields_ = (
        ("objective", c_int64),
        ("solver", c_int64),
        ("logbook", c_int64),
        ("workspace", c_int64),
        ("assess", c_int64),
        ("start", c_int64),
        ("n", c_int64),
        ("capacity", c_int64),  # of the logbook
        # Set by the page
        ("is_fresh", c_int64),  # whether the next steps begin a run
        ("maxfev", c_int64),
        ("decay", c_double),  # the weight decay
        ("has_limit", c_int64),  # whether the method has a `largest_safe_rate`
        ("may_oscillate", c_int64),
        # Read by the page
        ("evaluations", c_int64),
        ("remaining", c_double),  # as in a `Finding`, or 0
        ("is_cycle", c_int64),
        ("curvature", c_double),  # at the start of a divergence, or along the last step
        ("later_curvature", c_double),  # where a divergence set in
    )


_session_at = record_at(Session)


def take_steps(address: int, count: int) -> int:
    """Take at most `count` steps, and return the `Stop`."""
    session = _session_at(address)
    objective, solver = objective_at(session.objective), solver_at(session.solver)
    if session.is_fresh:
        prepare(solver, floats_at(session.start, session.n))
        for request in range(_REQUESTS):
            objective.answered[request] = 0
        logbook = recorder_state_at(session.logbook)
        logbook.rows, logbook.due, logbook.stride, logbook.capacity = 0, 0, 1, session.capacity
        session.is_fresh, session.remaining = 0, 0.0
    progress = progress_at(solver.progress)
    progress.pause = progress.nit + count
    objective.credit = session.maxfev - evaluations(objective.answered)
    stop = advance(solver, session.objective, session.n)
    session.evaluations = evaluations(objective.answered)
    return stop


def judge(address: int, stop: int) -> int:
    """Return the code of the verdict on a run that has ended, and complete its history.

    If this fails in turn, a second call with `FAILED` says why.
    """
    session = _session_at(address)
    search = search_of(solver_at(session.solver), session.objective, session.n)
    session.is_cycle, session.curvature, session.later_curvature = 0, math.nan, math.nan
    if stop != FAILED:
        code = _assess(session, search, stop)
    else:
        code = _BUDGET if search.objective.credit <= 0 else Pending.OFF_PATH.value
    session.evaluations = evaluations(search.objective.answered)
    # As in `Recorder.finish`, the last row is the end, with the evaluations of the verdict.
    logbook = recorder_state_at(session.logbook)
    if logbook.rows and logbook.due - logbook.stride == search.progress.nit:
        logbook.rows -= 1
    logbook.due, logbook.capacity = 0, session.capacity + 1
    record(search)
    return code


@helper
def _assess(session: Session, search: Search, stop: int) -> int:
    workspace, x0 = workspace_at(session.workspace), floats_at(session.start, session.n)
    ahead = progress_at(solver_at(workspace.lookahead).progress)
    workspace.maxiter, ahead.started = search.progress.maxiter, 0
    code = call_kernel(session.assess, (session.workspace, x0, stop, x0))
    if code == _MINIMUM:
        left = (
            search.progress.value - ahead.value
            if ahead.started
            else info_at(workspace.work).reduction
        )
        session.remaining = left if 0 < left < math.inf else 0.0
    elif code == _DIVERGED and session.has_limit:
        _measure_curvatures(session, search, x0, floats_at(workspace.work, (2, session.n)))
    elif code == _BUDGET and session.may_oscillate and not search.progress.xtol:
        if stop == Stop.ITERATIONS.value and search.progress.nit >= 2:
            session.is_cycle, session.curvature = last_step(search.memory, session.n, session.decay)
    return code


@helper
def _measure_curvatures(session: Session, search: Search, x0: Floats, work: Floats) -> None:
    """Measure them at the points that `stability.safe_rate` tries."""
    objective, n = search.objective, session.n
    session.curvature = largest_curvature(objective, x0, work[0], work[1]) + session.decay
    if status_at(address_of(search.memory) + 8 * 5 * n).has_last_stable:
        stable = search.memory[4 * n : 5 * n]
        session.later_curvature = (
            largest_curvature(objective, stable, work[0], work[1]) + session.decay
        )
