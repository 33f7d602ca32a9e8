"""The course of one problem in a batch, in machine code: that of `solve.policy`, by its decisions.

A problem is DOUBTFUL, and left to a single solve, where the tests need Python: for noise, steps
and walls, and for kinks that a search does not settle.
"""

import math
from ctypes import Structure, c_double, c_int64

from talweg.batch.outcomes import CODES, Open
from talweg.methods.runner import CompiledSolver, advance, prepare, search_of, solver_at
from talweg.methods.search import Search, Stop, progress_at
from talweg.native.internals.numba_calls import call_kernel
from talweg.native.kernel import Floats, helper, inlined, kernel
from talweg.native.pointers import floats_at, record_at
from talweg.native.vectors import add_scaled, copy, fill, largest
from talweg.problem.objective import value_and_gradient
from talweg.solve import moves
from talweg.solve.moves import ACCEPT, DEGENERATE, LOOK_AHEAD, OPEN, POLISH, RESUME, STRICT
from talweg.solve.sizes import ALWAYS_DENSE, MAX_ROUNDS
from talweg.solve.tolerance import allowed_slack, is_out_of_range
from talweg.verdict.finding import VERDICTS
from talweg.verdict.local_model import Outcome, begin, info_at, open_model, reach
from talweg.verdict.quadratic import needs_profiles
from talweg.verdict.verdict import Verdict

MOST_ATTEMPTS = 4

_CODES = tuple(CODES[VERDICTS[outcome]] for outcome in Outcome)
_MINIMUM, _BUDGET = CODES[Verdict.MINIMUM], CODES[Verdict.BUDGET]
_UNBOUNDED, _DIVERGED = CODES[Verdict.UNBOUNDED], CODES[Verdict.DIVERGED]
_UNDEFINED, _PLATEAU = CODES[Verdict.UNDEFINED], CODES[Verdict.PLATEAU]
_DOUBTFUL, _UNLINKED, _WAITING = Open.DOUBTFUL.value, Open.UNLINKED.value, Open.WAITING.value


class Workspace(Structure):
    """The addresses of what one thread works with. The rarer ones may be 0 at first."""

    _fields_ = (
        ("objective", c_int64),
        ("may_move", c_int64),
        ("maxiter", c_int64),
        ("steps", c_int64),  # that the problem in hand has taken
        ("least_noise", c_double),  # for that problem
        ("attempt_count", c_int64),
        ("first_squares", c_int64),  # the first of the attempts that is by Gauss-Newton steps
        # The `CompiledSolver` of each method
        ("latest", c_int64),
        ("attempts", c_int64 * MOST_ATTEMPTS),
        ("resume", c_int64),
        ("ahead", c_int64),  # the same without the user's tolerances
        ("smooth", c_int64),  # for profiles
        ("shor", c_int64),
        ("standing", c_int64),  # which only factorises, for a fit's covariance
        # Kernels
        ("pursue", c_int64),
        ("settle", c_int64),
        ("squares", c_int64),
        ("quadratic", c_int64),
        ("scales", c_int64),
        ("profile", c_int64),
        ("covariance", c_int64),
        # Scratch space
        ("work", c_int64),
        ("work_length", c_int64),
        ("valley", c_int64),
        ("valley_length", c_int64),
        ("kept", c_int64),  # for one point
    )


workspace_at = record_at(Workspace)


@kernel
def run(address: int, x0: Floats, stop: int, extra: Floats) -> int:
    """Return the code of a problem whose first search has ended, and leave its end there."""
    return judge(workspace_at(address), address, x0, stop)


@helper
def judge(workspace: Workspace, address: int, x0: Floats, stop: int) -> int:
    if _is_strict(workspace, 0, x0, stop):
        return _MINIMUM
    code = _failure(workspace, solver_at(workspace.attempts[0]), x0, stop)
    if code != _WAITING and (
        workspace.attempt_count == 1 or code in (_BUDGET, _MINIMUM, _UNLINKED)
    ):
        return code
    return call_kernel(workspace.pursue, (address, x0, stop)) if workspace.pursue else _UNLINKED


@kernel
def pursue(address: int, x0: Floats, stop: int) -> int:
    """Do as `run` does, for a first search that has not ended at a strict minimum."""
    workspace, n = workspace_at(address), len(x0)
    first = solver_at(workspace.attempts[0])
    end, best, code = search_of(first, workspace.objective, n), 0, _WAITING
    if not end.progress.started:
        return _DOUBTFUL if math.isfinite(end.progress.value) else _UNDEFINED
    workspace.steps, workspace.least_noise = end.progress.nit, 0.0
    lowest = end.progress.value
    for k in range(1, workspace.attempt_count):
        later = _go(workspace, workspace.attempts[k], x0)
        value = progress_at(solver_at(workspace.latest).progress).value
        if moves.is_no_worse(value, lowest):
            if _is_strict(workspace, k, x0, later):
                best, code = k, _MINIMUM
                break
            if value < lowest:
                best, stop, lowest = k, later, value
    workspace.latest = workspace.attempts[best]
    if code == _WAITING and workspace.may_move:
        if workspace.attempt_count > 1 and stop in (Stop.STALLED.value, Stop.ITERATIONS.value):
            stop = _resume(workspace, workspace.resume, n)
        code = _conclude(workspace, workspace.resume, x0, stop)
    elif code == _WAITING:
        code, workspace.latest = _assess_named(workspace, first, x0, stop), workspace.attempts[0]
    found = search_of(solver_at(workspace.latest), workspace.objective, n)
    copy(found.x, end.x)
    end.progress.value, end.progress.nit = found.progress.value, workspace.steps
    return code if workspace.steps < workspace.maxiter or not workspace.may_move else _DOUBTFUL


@inlined
def _work(workspace: Workspace) -> Floats:
    return floats_at(workspace.work, workspace.work_length)


@helper
def _go(workspace: Workspace, address: int, start: Floats) -> int:
    """Search from `start`, which may lie in the handle's own memory. Return the `Stop`."""
    handle, kept, workspace.latest = (
        solver_at(address),
        floats_at(workspace.kept, len(start)),
        address,
    )
    copy(start, kept)
    prepare(handle, kept)
    stop = advance(handle, workspace.objective, len(start))
    workspace.steps += search_of(handle, workspace.objective, len(start)).progress.nit
    return stop


@helper
def _settle(
    workspace: Workspace, handle: CompiledSolver, x0: Floats, stop: int, may_move: int
) -> int:
    memory = floats_at(handle.memory, handle.length)
    given = workspace.objective, handle.progress, memory, x0, _work(workspace)
    return call_kernel(workspace.settle, (*given, stop, may_move, 1, workspace.quadratic))


@helper
def _is_strict(workspace: Workspace, k: int, x0: Floats, stop: int) -> bool:
    """Whether the tests for the common case pass the end of attempt k."""
    handle = solver_at(workspace.attempts[k])
    if k >= workspace.first_squares and stop == Stop.ROUNDING.value:
        memory = floats_at(handle.memory, handle.length)
        if call_kernel(workspace.squares, (workspace.objective, handle.progress, memory, len(x0))):
            return True
    return _is_settled(workspace, handle, x0, stop, workspace.may_move)


@helper
def _is_settled(
    workspace: Workspace, handle: CompiledSolver, x0: Floats, stop: int, may_move: int
) -> bool:
    has_converged = stop < Stop.UNBOUNDED.value and workspace.settle != 0
    return has_converged and _settle(workspace, handle, x0, stop, may_move) == STRICT


@helper
def _failure(workspace: Workspace, handle: CompiledSolver, x0: Floats, stop: int) -> int:
    """Return the code of a search that did not converge, or WAITING if its end must be tested."""
    search = search_of(handle, workspace.objective, len(x0))
    f = search.progress.value
    if stop == Stop.ITERATIONS.value and search.progress.nit >= workspace.maxiter:
        if len(x0) > ALWAYS_DENSE or not workspace.settle:
            return _BUDGET if workspace.settle else _UNLINKED
        is_strict = _settle(workspace, handle, x0, stop, 0) == STRICT
        return _MINIMUM if is_strict and not info_at(workspace.work).reduction else _BUDGET
    if stop == Stop.UNBOUNDED.value and not search.progress.started:
        return _UNDEFINED
    if stop == Stop.UNBOUNDED.value and is_out_of_range(f, largest(search.x), largest(x0)):
        return _UNBOUNDED
    if stop == Stop.UNDEFINED.value and (not math.isfinite(f) or largest(search.g) < math.inf):
        return _UNDEFINED
    return _DIVERGED if stop == Stop.DIVERGED.value else _WAITING


@helper
def _examine(workspace: Workspace, search: Search, x0: Floats, stop: int) -> int:
    """Return the `Outcome` of the thorough tests, or DOUBTFUL or UNLINKED."""
    n, work = len(x0), _work(workspace)
    if math.isnan(search.g[0]):
        value_and_gradient(search.objective, search.x, search.g)
    given = workspace.objective, search.x, search.g, x0, work
    notes = info_at(workspace.work)
    begin(notes, search.progress.value, n, n, True, allowed_slack(search.progress, stop))
    notes.least_noise = workspace.least_noise
    outcome = call_kernel(workspace.scales, (*given, 0)) or call_kernel(workspace.quadratic, given)
    if notes.is_noisy or notes.has_jumps or notes.is_gradient_wrong:
        return _DOUBTFUL
    if needs_profiles(notes, outcome):
        method = workspace.shor if notes.is_kinked else workspace.smooth
        if not method:
            return _UNLINKED
        valley = floats_at(workspace.valley, workspace.valley_length)
        outcome = call_kernel(workspace.profile, (*given, valley, method))
    return _DOUBTFUL if outcome == OPEN else outcome


@helper
def _conclude(workspace: Workspace, resume: int, x0: Floats, stop: int) -> int:
    """Go on from any lower point than the `latest` search has reached, and return the code."""
    for rounds in range(MAX_ROUNDS):
        handle = solver_at(workspace.latest)
        code = _failure(workspace, handle, x0, stop)
        if code == _WAITING and rounds and _is_settled(workspace, handle, x0, stop, 1):
            code = _MINIMUM
        if code == _WAITING:
            code = _move_on(workspace, handle, x0, stop)
        if code != _WAITING:
            return code
        stop = Stop.NOT_YET.value
        if not info_at(workspace.work).has_kink:
            stop = _resume(workspace, resume, len(x0))
    return _DOUBTFUL


@helper
def _resume(workspace: Workspace, resume: int, n: int) -> int:
    return _go(workspace, resume, search_of(solver_at(workspace.latest), workspace.objective, n).x)


@helper
def _move_on(workspace: Workspace, handle: CompiledSolver, x0: Floats, stop: int) -> int:
    """Test the end of a search thoroughly. Return its code, or WAITING at a lower point."""
    search = search_of(handle, workspace.objective, len(x0))
    outcome = _examine(workspace, search, x0, stop)
    if outcome >= _WAITING:
        return outcome
    site = open_model(workspace.objective, search.x, search.g, x0, _work(workspace))
    move = moves.choose(site, search, stop, outcome, True)
    if move == POLISH:
        moves.polish(site, search)
    if move in (POLISH, ACCEPT):
        return _MINIMUM
    if move != RESUME:
        return _DOUBTFUL if move == LOOK_AHEAD else _CODES[outcome]
    add_scaled(site.lowest, -1.0, search.x, site.point)
    if moves.is_last_digits(reach(site, site.point), site.info.reduction, site.info.descent):
        workspace.least_noise = max(workspace.least_noise, site.info.reduction)
    copy(site.lowest, search.x)
    fill(search.g, math.nan)
    search.progress.value, workspace.steps = site.info.lowest, workspace.steps + 1
    notes, sizes = site.info, (largest(site.lowest), largest(x0))
    outcome = moves.beyond_range(notes.lowest, *sizes, notes.reduction, notes.descent)
    return _CODES[outcome] if outcome else _WAITING


@helper
def _assess_named(workspace: Workspace, handle: CompiledSolver, x0: Floats, stop: int) -> int:
    """Return the code of a method that the user has named, within its tolerance."""
    search = search_of(handle, workspace.objective, len(x0))
    outcome = _examine(workspace, search, x0, stop)
    if outcome >= _WAITING:
        return outcome
    site = open_model(workspace.objective, search.x, search.g, x0, _work(workspace))
    move, has_lower = (
        moves.choose(site, search, stop, outcome, False),
        site.info.lowest < site.info.value,
    )
    code = _CODES[moves.reported(outcome, stop, site.info.has_kink != 0)]
    if move == ACCEPT or outcome in (STRICT, DEGENERATE):
        return _MINIMUM
    if move == LOOK_AHEAD:
        ahead, steps = solver_at(workspace.ahead), workspace.steps
        further = _go(workspace, workspace.ahead, site.lowest)
        found, is_valley = _MINIMUM, not _is_settled(workspace, ahead, x0, further, 1)
        if is_valley:
            found = _conclude(workspace, workspace.ahead, x0, further)
        end, workspace.steps = search_of(ahead, workspace.objective, len(x0)), steps
        site = open_model(workspace.objective, search.x, search.g, x0, _work(workspace))
        site.info.value, site.info.descent = search.progress.value, math.nan
        if found >= _WAITING or found == _PLATEAU:
            return found
        if found == _MINIMUM and moves.is_within(
            site, search, stop, end.x, end.progress.value, is_valley
        ):
            return _MINIMUM
    if has_lower and stop in (Stop.UNBOUNDED.value, Stop.UNDEFINED.value):
        return _UNBOUNDED if stop == Stop.UNBOUNDED.value else _UNDEFINED
    return code
