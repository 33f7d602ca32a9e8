"""After a run: test its last point, and restart from any lower point that the tests find.

The decisions are those of `sizes` and `moves`, which batches share.
"""

import math
from collections.abc import Callable
from ctypes import addressof
from functools import cache, partial

import numpy as np

from talweg.methods.least_squares.gauss_newton import GaussNewton
from talweg.methods.run import Run, Tolerances
from talweg.methods.search import Stop
from talweg.native.internals.numba_calls import address_of_kernel
from talweg.native.kernel import Floats
from talweg.problem.bounds import clip
from talweg.problem.evaluator import Derivatives, Evaluator
from talweg.problem.residuals import SquaresEvaluator
from talweg.solve import moves, sizes
from talweg.solve.moves import ACCEPT, LOOK_AHEAD, POLISH, RESUME, STRICT
from talweg.solve.solving import Solve, at_most
from talweg.solve.tolerance import (
    CLOSE,
    allowed_slack,
    is_early,
    is_near_kernel,
    is_out_of_range,
    perturb_kernel,
)
from talweg.verdict import noisy_squares, quadratic, squares
from talweg.verdict.finding import VERDICTS, Finding, Point
from talweg.verdict.judge import judge
from talweg.verdict.local_model import ModelInfo, Outcome, work_length
from talweg.verdict.local_problem import LocalProblem, sizes_of
from talweg.verdict.verdict import Test, Verdict

# Plain names, as each look-up in an enum costs a tenth of a quick test.
_MINIMUM, _DIFFERENCES = Verdict.MINIMUM, Derivatives.DIFFERENCES
_QUICK, _GAUSS_NEWTON = (Test.KKT, Test.HESSIAN), (Test.KKT, Test.GAUSS_NEWTON)
_FAILED = frozenset((Stop.ITERATIONS, Stop.UNBOUNDED, Stop.DIVERGED, Stop.UNDEFINED))
_ROUNDS = range(sizes.MAX_ROUNDS)
_REDUCTION = ModelInfo.reduction.offset // 8


def conclude(
    solve: Solve,
    run: Run,
    x0: Floats,
    least_noise: float = 0.0,
    go_on: Callable[[Solve, Run, Floats | None], Run] | None = None,
) -> tuple[Run, Finding]:
    """Judge the end of `run`, and go on from any lower point: by `restart`, or else by `go_on`."""
    evaluator = solve.evaluator
    for _ in _ROUNDS:
        finding = assess(solve, run, x0, run.stop, True, math.nan, least_noise)
        if finding.lower is None or finding.verdict is Verdict.BUDGET:
            break
        if solve.nit >= min(solve.settings.tolerances.maxiter, _most_steps(evaluator, run.n)):
            return run, _out_of_steps(evaluator, run, x0)
        x, value = finding.lower
        distance = np.max(np.abs(x - run.x) / sizes_of(run.x, x0))
        if moves.is_negligible_decrease(distance, finding.remaining, finding.descent):
            least_noise = max(least_noise, finding.remaining)
        elif finding.wrong_slopes:
            break
        solve.jump(run, x, evaluator.value(x) if finding.is_noisy else value)  # It may be a mean.
        decreases = finding.remaining, np.nan_to_num(finding.descent)
        if outcome := moves.beyond_range(value, np.abs(x).max(), np.abs(x0).max(), *decreases):
            finding.verdict, finding.lower = VERDICTS[Outcome(outcome)], None
            finding.is_fading = outcome == Outcome.UNATTAINED
            break
        is_nonsmooth = finding.is_kinked or finding.is_noisy or finding.cliffs or finding.stepped
        if go_on is not None:
            run = go_on(solve, run, finding.root)
        elif not (is_nonsmooth and evaluator.confirm(run.x, value)):
            run = restart(solve, run, finding.root)
    else:
        finding = assess(solve, run, x0, run.stop, False, least_noise=least_noise)
    if run.lacks_gradient:
        fill_gradient(evaluator, run)
    return run, finding


def assess(
    solve: Solve,
    run: Run,
    x0: Floats,
    stop: Stop,
    may_move: bool,
    descent: float = math.nan,
    least_noise: float = 0.0,
) -> Finding:
    """Return the verdict on a run that has ended for the reason `stop`, within its tolerance.

    If it `may_move`, the run takes any last Newton step, and the caller will go on from a `lower`
    point. `descent` replaces f(x0) - f(x), if that would mislead.
    Decreases of about `least_noise` do not count, and if it is given the quick test is skipped.
    """
    evaluator = solve.evaluator
    if stop in _FAILED:
        if (finding := _failure(solve, run, x0, stop, may_move)) is not None:
            return finding
    elif math.isnan(descent) and (finding := quick_minimum(evaluator, run, x0, stop, may_move)):
        return finding
    is_tested = math.isnan(descent) and stop not in _FAILED and _is_small(evaluator, run.n)
    is_tested |= least_noise > 0
    problem = local_problem_at(evaluator, run, x0, stop)
    finding = judge(problem._replace(descent=descent, least_noise=least_noise), is_tested)
    finding.run, finding.stop = run, stop
    early, lower = is_early(run.progress, stop), finding.lower
    near = False
    if lower is not None and moves.needs_tolerance_test(finding.outcome, may_move, early):
        near = _is_near(evaluator, finding, x0, lower, finding.outcome == Outcome.SLOPE)
    move = moves.next_move(finding.outcome, may_move, early, near, finding.newton_length)
    if move == POLISH:
        if lower is not None:
            value = evaluator.value(lower.x) if finding.is_noisy else lower.value
            run.x[:], run.gradient[:], run.progress.value = lower.x, math.nan, value
        finding.verdict, finding.lower = _MINIMUM, None
    elif move == ACCEPT or finding.outcome == STRICT:
        finding.verdict, finding.lower, finding.is_approximate = _MINIMUM, None, move == ACCEPT
        finding.nearest, finding.direction = lower if move == ACCEPT and not early else None, None
    elif lower is not None:
        outcome = moves.reported(finding.outcome, stop, finding.is_kinked)
        finding.verdict = VERDICTS[Outcome(outcome)]
        is_level = finding.verdict is Verdict.PLATEAU and not (may_move or finding.stepped)
        may_look = not (finding.wrong_slopes or solve.is_looking_ahead)
        if may_look and (move == LOOK_AHEAD or (is_level and move != RESUME)):
            finding = _look_ahead(solve, finding, x0)
        if finding.lower is not None and finding.wrong_slopes:
            finding.verdict = Verdict.STALLED
        elif finding.lower is not None and stop in _FAILED and not may_move:
            finding.verdict = Verdict.UNBOUNDED if stop is Stop.UNBOUNDED else Verdict.UNDEFINED
    if finding.verdict is Verdict.UNDEFINED:
        finding.cause = _why_undefined(evaluator, run)
    return finding


def fill_gradient(evaluator: Evaluator, run: Run) -> None:
    """Compute the gradient at the end of `run`. It stays NaN on an error."""
    with evaluator.probing():
        evaluator.value_and_gradient(run.x, run.gradient)


def quick_minimum(
    evaluator: Evaluator, run: Run, x0: Floats, stop: Stop, may_move: bool
) -> Finding | None:
    """Return a minimum if the tests for the common case find one, by the shortest way."""
    if stop in _FAILED:
        return None
    if type(run.method) is GaussNewton and stop is Stop.ROUNDING:
        search = addressof(evaluator.objective), addressof(run.progress), run.memory
        noise = 0.0
        is_minimum: bool | int
        if isinstance(evaluator, SquaresEvaluator) and (noise := evaluator.noise):
            is_minimum = noisy_squares.is_minimum(evaluator, run.x, x0, noise)
        else:  # A Jacobian of the user's may be wrong, and then so is the point that it leads to.
            is_minimum = squares.run(*search, run.n) and evaluator.is_jacobian_right(run.x, x0)
        if is_minimum:
            finding = Finding(_MINIMUM, run)
            if noise:
                finding.is_noisy, finding.noise = True, noise
            finding.tests, box = _GAUSS_NEWTON, evaluator.function.box
            if box is not None:
                finding.held = np.flatnonzero((run.x == box.lower) != (run.x == box.upper)).tolist()
            return finding
    if not _is_small(evaluator, run.n):
        return None
    work = np.empty(work_length(run.n, run.n))
    if evaluator.is_branchless:
        outcome = _test_quickly(evaluator, run, x0, work, stop, may_move)
    else:
        with evaluator.probing():
            outcome = _test_quickly(evaluator, run, x0, work, stop, may_move)
    if outcome != STRICT:
        return None
    finding = Finding(_MINIMUM, run)
    finding.work, finding.tests, finding.stop = work, _QUICK, stop
    finding.remaining = remaining = work.item(_REDUCTION)
    finding.is_approximate = remaining > 0
    return finding


def _test_quickly(
    evaluator: Evaluator, run: Run, x0: Floats, work: Floats, stop: Stop, may_move: bool
) -> int:
    objective, progress = addressof(evaluator.objective), addressof(run.progress)
    uses_gradient, test = evaluator.derivatives is not _DIFFERENCES, address_of_quadratic()
    flags = int(stop), int(may_move), int(uses_gradient)
    return moves.check_and_polish(objective, progress, run.memory, x0, work, *flags, test)


@cache
def address_of_quadratic() -> int:
    floats = np.empty(0)
    return address_of_kernel(quadratic.run, 0, floats, floats, floats, floats)


def _is_small(evaluator: Evaluator, n: int) -> bool:
    return n <= sizes.ALWAYS_DENSE or sizes.is_always_dense(n, evaluator.objective.cost)


def local_problem_at(
    evaluator: Evaluator, run: Run, x0: Floats, stop: Stop = Stop.NOT_YET
) -> LocalProblem:
    """Return the end of `run`, for the tests."""
    has_gradient = evaluator.derivatives is not _DIFFERENCES
    if has_gradient and run.lacks_gradient:
        fill_gradient(evaluator, run)
    effort = sizes.effort_for(evaluator, run.n, is_asked=not run.nit)
    point = run.x, run.value, run.gradient if has_gradient else None, x0, evaluator.function.box
    return LocalProblem(evaluator, *point, effort, allowed_slack(run.progress, stop))


def _is_near(
    evaluator: Evaluator, finding: Finding, x0: Floats, lower: Point, is_valley: bool
) -> bool:
    """Whether a `lower` point lies within the tolerance of the run that the finding is on."""
    run, box = finding.run, evaluator.function.box
    progress = addressof(run.progress)
    is_near = partial(is_near_kernel, progress, int(finding.stop), x0, run.x, lower.x)
    if is_near(np.array([run.value - lower.value, 0.0, 0.0]), int(is_valley)):
        return True  # Without any further call.
    perturb_kernel(lower.x, z := np.empty_like(x0))
    with evaluator.probing():
        last_digit = evaluator.value(clip(z, box)) - lower.value
        if math.isnan(finding.descent):
            finding.descent = evaluator.value(x0) - run.value
    decreases = np.nan_to_num([run.value - lower.value, finding.descent, last_digit], posinf=0.0)
    return bool(is_near(decreases, int(is_valley)))


def _look_ahead(solve: Solve, finding: Finding, x0: Floats) -> Finding:
    """Minimise from the lower point in a hidden run, without moving the user's.

    Return the finding at its end if that is a minimum within the tolerance, or shows an unattained
    infimum. Otherwise return the given `finding`.
    """
    run, hidden = finding.run, Solve.around(solve.evaluator)
    assert finding.lower is not None
    hidden.is_looking_ahead = True
    end = Run(sizes.default_method(run.n), finding.lower.x, Tolerances())
    end.move(*finding.lower)
    hidden.return_to(end)
    is_close = np.max(np.abs(end.x - run.x) / sizes_of(run.x, x0)) <= CLOSE
    with solve.evaluator.probing():
        if is_close and Test.LANCZOS in finding.tests:  # A whole search would undo the tolerance.
            end, found = conclude(hidden, end, x0, least_noise=finding.remaining)
        else:
            is_nonsmooth = finding.is_kinked or finding.is_noisy
            end, found = conclude(hidden, end if is_nonsmooth else restart(hidden, end), x0)
    lowest = Point(end.x.copy(), end.value)
    if found.verdict is _MINIMUM:
        if not _is_near(solve.evaluator, finding, x0, lowest, len(found.flat) > 0):
            finding.lower, finding.remaining = lowest, run.value - lowest.value
            return finding
    elif not found.is_fading:
        return finding
    found.run, found.stop = run, finding.stop
    found.is_approximate, found.nearest, found.remaining = True, lowest, run.value - lowest.value
    return found


def restart(solve: Solve, run: Run, root: Floats | None = None) -> Run:
    """Search on from the end of `run`, with the inverse Hessian R'R if the verdict measured it."""
    n = run.n
    method, steps = sizes.general_attempt(n, solve.evaluator.objective.traced)
    fresh = Run(method, run.x.copy(), at_most(solve.settings.tolerances, steps))
    if root is not None and len(root) == n:
        with np.errstate(all="ignore"):
            H = root.T @ root
        if np.isfinite(H).all() and (H.diagonal() > 0).all():
            sizes.default_method(n).prime(fresh.state, n, H)
    return solve.follow(fresh)


def _most_steps(evaluator: Evaluator, n: int) -> int:
    return sizes.STAGES * sizes.general_attempt(n, evaluator.objective.traced).steps


def _failure(solve: Solve, run: Run, x0: Floats, stop: Stop, may_move: bool) -> Finding | None:
    """Return the verdict on a run that did not converge, unless its end must be tested."""
    evaluator = solve.evaluator
    if stop is Stop.ITERATIONS:
        return _out_of_steps(evaluator, run, x0) if solve.is_spent or not may_move else None
    if stop is Stop.UNBOUNDED:  # The infimum may be finite but unattained.
        is_far = is_out_of_range(run.value, np.abs(run.x).max(), np.abs(x0).max())
        return Finding(Verdict.UNBOUNDED, run) if is_far else None
    if stop is Stop.DIVERGED:
        from talweg.methods.first_order.stability import safe_rate

        finding = Finding(Verdict.DIVERGED, run)
        with evaluator.probing():
            finding.safe_rate = safe_rate(evaluator, run)
        return finding
    if math.isfinite(run.value) and not np.isfinite(run.gradient).all():
        return None  # Only the gradient is undefined, as it is at the tip of a cone.
    finding = Finding(Verdict.UNDEFINED, run)
    finding.cause = _why_undefined(evaluator, run)
    return finding


def _why_undefined(evaluator: Evaluator, run: Run) -> str:
    from talweg.methods.first_order.stability import refused_point

    with np.errstate(all="ignore"):
        return evaluator.explain_undefined(refused_point(run))


def _out_of_steps(evaluator: Evaluator, run: Run, x0: Floats) -> Finding:
    """Return BUDGET with the condition number, unless the last step has reached a minimum."""
    finding = Finding(Verdict.BUDGET, run)
    with evaluator.probing():
        if run.n <= sizes.ALWAYS_DENSE:
            finding.work = work = np.empty(work_length(run.n, run.n))
            outcome = _test_quickly(evaluator, run, x0, work, Stop.ITERATIONS, False)
            if outcome == STRICT and not work.item(_REDUCTION):
                finding.verdict, finding.tests = _MINIMUM, _QUICK
        if finding.verdict is Verdict.BUDGET:
            from talweg.methods.first_order.oscillation import oscillation_of

            finding.descent = evaluator.value(x0) - run.value
            finding.is_cycle, finding.safe_rate = oscillation_of(run)
    finding.stop = Stop.ITERATIONS
    return finding
