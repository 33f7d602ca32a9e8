"""The compiled counterpart of `solve.policy`: restarts and optimality tests for one problem.

Both take their decisions from `solve.moves`. A problem is INCONCLUSIVE, and is solved again in
Python, if it is noisy, piecewise constant or discontinuous, or ends at an unresolved kink.
"""

import math
from ctypes import Structure, c_double, c_int64

from talweg.batch.outcomes import CODES, Pending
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
_INCONCLUSIVE, _UNLINKED = Pending.INCONCLUSIVE.value, Pending.UNLINKED.value
_WAITING = Pending.WAITING.value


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
        ("lookahead", c_int64),  # as `resume`, without the user's tolerances
        ("profile_solver", c_int64),  # for the profiles of a smooth function
        ("shor", c_int64),
        ("factorise", c_int64),  # which only factorises J, for a fit's covariance
        # Kernels
        ("continue_solve", c_int64),
        ("check_and_polish", c_int64),
        ("squares", c_int64),
        ("quadratic", c_int64),
        ("scales", c_int64),
        ("profile", c_int64),
        ("covariance", c_int64),
        # Scratch space
        ("work", c_int64),
        ("work_length", c_int64),
        ("profile_memory", c_int64),
        ("profile_length", c_int64),
        ("start_copy", c_int64),  # for one point
    )


workspace_at = record_at(Workspace)


@kernel
def run(address: int, x0: Floats, stop: int, extra: Floats) -> int:
    """Return the verdict's code after the first attempt, and leave the final point in its state."""
    return assess(workspace_at(address), address, x0, stop)


@helper
def assess(workspace: Workspace, address: int, x0: Floats, stop: int) -> int:
    if _is_strict_minimum(workspace, 0, x0, stop):
        return _MINIMUM
    code = _failure_code(workspace, solver_at(workspace.attempts[0]), x0, stop)
    if code != _WAITING and (
        workspace.attempt_count == 1 or code in (_BUDGET, _MINIMUM, _UNLINKED)
    ):
        return code
    if not workspace.continue_solve:
        return _UNLINKED
    return call_kernel(workspace.continue_solve, (address, x0, stop))


@kernel
def continue_solve(address: int, x0: Floats, stop: int) -> int:
    """Do as `run` does, after a first attempt that did not end at a strict minimum."""
    workspace, n = workspace_at(address), len(x0)
    first = solver_at(workspace.attempts[0])
    end, best, code = search_of(first, workspace.objective, n), 0, _WAITING
    if not end.progress.started:
        return _INCONCLUSIVE if math.isfinite(end.progress.value) else _UNDEFINED
    workspace.steps, workspace.least_noise = end.progress.nit, 0.0
    lowest = end.progress.value
    for k in range(1, workspace.attempt_count):
        later = _search_from(workspace, workspace.attempts[k], x0)
        value = progress_at(solver_at(workspace.latest).progress).value
        if moves.is_no_worse(value, lowest):
            if _is_strict_minimum(workspace, k, x0, later):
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
    is_at_limit = workspace.may_move != 0 and workspace.steps >= workspace.maxiter
    return _INCONCLUSIVE if is_at_limit else code


@inlined
def _work(workspace: Workspace) -> Floats:
    return floats_at(workspace.work, workspace.work_length)


@helper
def _search_from(workspace: Workspace, address: int, start: Floats) -> int:
    """Run from `start`, which may lie in the solver's own memory. Return the `Stop`."""
    solver, start_copy = solver_at(address), floats_at(workspace.start_copy, len(start))
    workspace.latest = address
    copy(start, start_copy)
    prepare(solver, start_copy)
    stop = advance(solver, workspace.objective, len(start))
    workspace.steps += search_of(solver, workspace.objective, len(start)).progress.nit
    return stop


@helper
def _check_and_polish(
    workspace: Workspace, solver: CompiledSolver, x0: Floats, stop: int, may_move: int
) -> int:
    memory = floats_at(solver.memory, solver.length)
    given = workspace.objective, solver.progress, memory, x0, _work(workspace)
    return call_kernel(workspace.check_and_polish, (*given, stop, may_move, 1, workspace.quadratic))


@helper
def _is_strict_minimum(workspace: Workspace, k: int, x0: Floats, stop: int) -> bool:
    """Whether the quick optimality tests accept the final point of attempt k."""
    solver = solver_at(workspace.attempts[k])
    if k >= workspace.first_squares and stop == Stop.ROUNDING.value:
        memory = floats_at(solver.memory, solver.length)
        if call_kernel(workspace.squares, (workspace.objective, solver.progress, memory, len(x0))):
            return True
    return _passes_quick_test(workspace, solver, x0, stop, workspace.may_move)


@helper
def _passes_quick_test(
    workspace: Workspace, solver: CompiledSolver, x0: Floats, stop: int, may_move: int
) -> bool:
    has_converged = stop < Stop.UNBOUNDED.value and workspace.check_and_polish != 0
    return has_converged and _check_and_polish(workspace, solver, x0, stop, may_move) == STRICT


@helper
def _failure_code(workspace: Workspace, solver: CompiledSolver, x0: Floats, stop: int) -> int:
    """Return the code of a search that did not converge, or WAITING if its end must be tested."""
    search = search_of(solver, workspace.objective, len(x0))
    f = search.progress.value
    if stop == Stop.ITERATIONS.value and search.progress.nit >= workspace.maxiter:
        if len(x0) > ALWAYS_DENSE or not workspace.check_and_polish:
            return _BUDGET if workspace.check_and_polish else _UNLINKED
        is_strict = _check_and_polish(workspace, solver, x0, stop, 0) == STRICT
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
    info = info_at(workspace.work)
    begin(info, search.progress.value, n, n, True, allowed_slack(search.progress, stop))
    info.least_noise = workspace.least_noise
    outcome = call_kernel(workspace.scales, (*given, 0)) or call_kernel(workspace.quadratic, given)
    if info.is_noisy or info.has_jumps or info.is_gradient_wrong:
        return _INCONCLUSIVE
    if needs_profiles(info, outcome):
        method = workspace.shor if info.is_kinked else workspace.profile_solver
        if not method:
            return _UNLINKED
        memory = floats_at(workspace.profile_memory, workspace.profile_length)
        outcome = call_kernel(workspace.profile, (*given, memory, method))
    return _INCONCLUSIVE if outcome == OPEN else outcome


@helper
def _conclude(workspace: Workspace, resume: int, x0: Floats, stop: int) -> int:
    """Restart from each lower point that the tests find, and return the verdict's code."""
    for rounds in range(MAX_ROUNDS):
        solver = solver_at(workspace.latest)
        code = _failure_code(workspace, solver, x0, stop)
        if code == _WAITING and rounds and _passes_quick_test(workspace, solver, x0, stop, 1):
            code = _MINIMUM
        if code == _WAITING:
            code = _assess_or_descend(workspace, solver, x0, stop)
        if code != _WAITING:
            return code
        stop = Stop.NOT_YET.value
        if not info_at(workspace.work).has_kink:
            stop = _resume(workspace, resume, len(x0))
    return _INCONCLUSIVE


@helper
def _resume(workspace: Workspace, resume: int, n: int) -> int:
    latest = search_of(solver_at(workspace.latest), workspace.objective, n)
    return _search_from(workspace, resume, latest.x)


@helper
def _assess_or_descend(workspace: Workspace, solver: CompiledSolver, x0: Floats, stop: int) -> int:
    """Apply the full optimality tests. Return the code, or WAITING at a lower point."""
    search = search_of(solver, workspace.objective, len(x0))
    outcome = _examine(workspace, search, x0, stop)
    if outcome >= _WAITING:
        return outcome
    model = open_model(workspace.objective, search.x, search.g, x0, _work(workspace))
    move = moves.choose(model, search, stop, outcome, True)
    if move == POLISH:
        moves.polish(model, search)
    if move in (POLISH, ACCEPT):
        return _MINIMUM
    if move != RESUME:
        return _INCONCLUSIVE if move == LOOK_AHEAD else _CODES[outcome]
    add_scaled(model.lowest, -1.0, search.x, model.point)
    if moves.is_negligible_decrease(
        reach(model, model.point), model.info.reduction, model.info.descent
    ):
        workspace.least_noise = max(workspace.least_noise, model.info.reduction)
    copy(model.lowest, search.x)
    fill(search.g, math.nan)
    search.progress.value, workspace.steps = model.info.lowest, workspace.steps + 1
    info, sizes = model.info, (largest(model.lowest), largest(x0))
    outcome = moves.beyond_range(info.lowest, *sizes, info.reduction, info.descent)
    return _CODES[outcome] if outcome else _WAITING


@helper
def _assess_named(workspace: Workspace, solver: CompiledSolver, x0: Floats, stop: int) -> int:
    """Return the code of a method that the user has named, within its tolerance."""
    search = search_of(solver, workspace.objective, len(x0))
    outcome = _examine(workspace, search, x0, stop)
    if outcome >= _WAITING:
        return outcome
    model = open_model(workspace.objective, search.x, search.g, x0, _work(workspace))
    move = moves.choose(model, search, stop, outcome, False)
    has_lower = model.info.lowest < model.info.value
    code = _CODES[moves.reported(outcome, stop, model.info.has_kink != 0)]
    if move == ACCEPT or outcome in (STRICT, DEGENERATE):
        return _MINIMUM
    if move == LOOK_AHEAD:
        lookahead, steps = solver_at(workspace.lookahead), workspace.steps
        further = _search_from(workspace, workspace.lookahead, model.lowest)
        found, is_valley = _MINIMUM, not _passes_quick_test(workspace, lookahead, x0, further, 1)
        if is_valley:
            found = _conclude(workspace, workspace.lookahead, x0, further)
        end, workspace.steps = search_of(lookahead, workspace.objective, len(x0)), steps
        model = open_model(workspace.objective, search.x, search.g, x0, _work(workspace))
        model.info.value, model.info.descent = search.progress.value, math.nan
        if found >= _WAITING or found == _PLATEAU:
            return found
        if found == _MINIMUM and moves.is_within(
            model, search, stop, end.x, end.progress.value, is_valley
        ):
            return _MINIMUM
    if has_lower and stop in (Stop.UNBOUNDED.value, Stop.UNDEFINED.value):
        return _UNBOUNDED if stop == Stop.UNBOUNDED.value else _UNDEFINED
    return code
