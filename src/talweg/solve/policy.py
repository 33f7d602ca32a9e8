"""The strategy without constraints: which methods a single solve runs, and in which order.

The decisions are those of `sizes` and `moves`, which batches share.
"""

import math
from collections.abc import Sequence

import numpy as np

from talweg.methods.derivative_free.scipy_methods import SciPyMethod
from talweg.methods.run import Run
from talweg.methods.search import Stop
from talweg.native.kernel import Floats
from talweg.problem.bounds import perturb
from talweg.problem.evaluator import Derivatives, Evaluator
from talweg.problem.residuals import SquaresEvaluator
from talweg.solve import moves, sizes
from talweg.solve.assessment import assess, conclude, quick_minimum, restart
from talweg.solve.black_box import minimize_by_differences
from talweg.solve.nonsmooth import minimize_by_lifting, minimize_by_smoothing
from talweg.solve.sizes import Attempt
from talweg.solve.solving import CUT_SHORT, Solve
from talweg.solve.tolerance import DIGITS
from talweg.verdict.finding import Finding
from talweg.verdict.judge import is_cheap_to_average, sample_sizes

# Plain names, as each look-up in an enum costs a tenth of a quick test.
_STALLED, _DIFFERENCES = Stop.STALLED, Derivatives.DIFFERENCES


def find_minimum(solve: Solve, x0: Floats) -> tuple[Run, Finding]:
    """Run the method that the user chose, or else the default, and judge where it ends."""
    settings, evaluator = solve.settings, solve.evaluator
    if isinstance(settings.method, SciPyMethod):
        from talweg.solve.scipy_search import find_minimum_by_scipy  # Imports SciPy.

        return find_minimum_by_scipy(solve, settings.method, x0)
    if settings.method is not None:
        run = solve.search(settings.method, x0, settings.tolerances)
        return run, assess(solve, run, x0, run.stop, may_move=False)
    plan = sizes.attempts(len(x0), evaluator.residual_count, evaluator.objective.traced)
    if len(plan) == 1 and len(x0) > sizes.MAX_PLAIN_KINKS and evaluator.has_kinks:
        is_sparse = type(evaluator) is Evaluator and evaluator.work < sizes.SPARSE_WORK * len(x0)
        if is_sparse and (found := minimize_by_lifting(solve, x0)):
            return found
        run, finding = minimize_by_smoothing(solve, x0)
        has_failed = run.stop in (Stop.UNBOUNDED, Stop.UNDEFINED)
        if finding is None and not (solve.is_spent or has_failed):
            run = restart(solve, run)
        return (run, finding) if finding else conclude(solve, run, x0)
    if evaluator.derivatives is _DIFFERENCES and evaluator.function.jac is None and not plan[1:]:
        return minimize_by_differences(solve, x0)
    return try_in_turn(solve, plan, x0, x0)


def try_in_turn(
    solve: Solve, plan: Sequence[Attempt], start: Floats, x0: Floats
) -> tuple[Run, Finding]:
    """Run each method from `start` until one reaches a strict minimum, or go on from the best."""
    best = None
    try:
        for method, steps in plan:
            run = solve.try_for(steps, method, start)
            if run.stop is _STALLED and not run.progress.started and best is None:
                start = _perturbed_start(solve.evaluator, start)  # The gradient may be infinite.
                run = solve.try_for(steps, method, start)
            if len(plan) == 1:
                return conclude(solve, run, x0)
            if best is None or moves.is_no_worse(run.value, best.value):
                if finding := quick_minimum(solve.evaluator, run, x0, run.stop, True):
                    if solve.settings.average is None:
                        return run, finding
                    best = run
                    return _fit_means(solve, plan[0], run, x0) or (run, finding)
                best = run if best is None or run.value < best.value else best
            if solve.is_spent:
                break
        assert best is not None
        if found := _fit_means(solve, plan[0], best, x0):
            return found
    except CUT_SHORT:
        if best is not None and solve.run is not None and not solve.run.value < best.value:
            solve.return_to(best)
        raise
    solve.return_to(best)
    is_unfinished = best.stop in (Stop.STALLED, Stop.ITERATIONS) and not solve.is_spent
    return conclude(solve, restart(solve, best) if is_unfinished else best, x0)


def _fit_means(solve: Solve, attempt: Attempt, run: Run, x0: Floats) -> tuple[Run, Finding] | None:
    """Go on from `run` with ever larger means of random residuals, and return any minimum.

    Means of the sum of squares would lose its Jacobian, and take many times the calls.
    """
    evaluator, asked, x = solve.evaluator, solve.settings.average, run.x
    if not (isinstance(evaluator, SquaresEvaluator) and evaluator.is_random):
        return None
    for count in sample_sizes(asked):
        if solve.is_spent or not (asked or is_cheap_to_average(evaluator, x, count)):
            break
        evaluator.average(count)
        end = solve.try_for(attempt.steps, attempt.method, x)
        if asked in (None, count) and (
            finding := quick_minimum(evaluator, end, x0, end.stop, True)
        ):
            return end, finding
        evaluator.average(1)
        x = end.x
    solve.return_to(run)
    return None


def _perturbed_start(evaluator: Evaluator, x: Floats) -> Floats:
    """Return a point near x, within the bounds, at which the function is finite. Or else x."""
    for shift in (DIGITS / 10, -DIGITS / 10):
        near = perturb(x, shift * np.where(x, np.abs(x), 1.0), evaluator.function.box)
        if math.isfinite(evaluator.value(near)):
            return near
    return x
