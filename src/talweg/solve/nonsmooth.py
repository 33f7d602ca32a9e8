"""Large nonsmooth sums, such as a lasso or a total variation.

Sparse ones go to the interior-point method. Dense ones are solved without any matrix, by smoothing
and the method of multipliers.

Each kink is replaced by a smooth lower bound, whose multiplier is updated after each smooth
minimisation, until the gap to the user's function closes at the smooth minimum. That is then a
minimum of both. See Bertsekas, "Nondifferentiable optimization via approximation" (1975).
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from talweg.methods.quasi_newton.lbfgs import LBFGS
from talweg.methods.run import Run, Tolerances
from talweg.methods.search import Stop
from talweg.native.kernel import Floats
from talweg.problem.traced.smoothing import Smoothing
from talweg.solve.assessment import assess
from talweg.solve.settings import Settings
from talweg.solve.solving import Solve
from talweg.verdict.finding import Finding
from talweg.verdict.verdict import Test, Verdict

FIRST_STEPS = 10
"""Steps of plain L-BFGS, which show how far the terms are from their kinks."""
MAX_ROUNDS = 120
"""A safeguard, after which smoothing gives no verdict. Cutting the gap threefold in each round, as
is expected, takes it from 1 to `GAP` in 28, which leaves room for all the retries."""
RETRIES = 2
"""With refitted smoothing widths, when the gap has closed but no minimum is confirmed."""
GAP, MAX_GAP = 1e-13, 1e-8
"""The final gap between the two functions, relative to the nonsmooth terms: usual, and largest."""

_LBFGS, _INNER = LBFGS(), Tolerances(maxiter=5000)
_AT_ROUNDING, _FAILED = (Stop.ROUNDING, Stop.STALLED), (Stop.UNBOUNDED, Stop.UNDEFINED)


def minimize_by_lifting(solve: Solve, x0: Floats) -> tuple[Run, Finding] | None:
    """Return the minimum that the interior-point method finds with the kinks lifted, if any."""
    from talweg.problem.constraints.blocks import Constraints
    from talweg.solve.constrained.interior_search import search_interior
    from talweg.solve.constrained.iterates import Ending, Iterates

    iterates = Iterates(solve, Constraints((), solve.evaluator.function, x0, None), x0)
    iterates.start_at(x0)
    with np.errstate(all="ignore"):
        if search_interior(iterates, x0, only_kinks=True) is not Ending.MINIMUM:
            return None
    run, box = iterates.latest.run, solve.evaluator.function.box
    finding = Finding(Verdict.MINIMUM, run)
    finding.tests, finding.is_kinked = (Test.KKT, Test.HESSIAN), iterates.latest.is_at_kink
    finding.held = [] if box is None else np.flatnonzero((run.x == box).any(axis=0)).tolist()
    return run, finding


def minimize_by_smoothing(solve: Solve, x0: Floats) -> tuple[Run, Finding | None]:
    """Return the run, with its finding if it has reached a minimum."""
    run = solve.try_for(FIRST_STEPS, _LBFGS, x0)
    if run.stop in _FAILED or solve.is_spent or not solve.evaluator.objective.traced:
        return run, None

    smoothing, end = Smoothing(solve.evaluator, run.x), None
    start = run.x.copy()  # It tells the sizes of the variables that a kink brings to zero.
    last_gap, lowest, first_size, tries = math.inf, -math.inf, smoothing.size, RETRIES
    for _ in range(MAX_ROUNDS):
        x = smoothing.off_ridges(start if end is None else end.x)
        end = _minimize_smooth(solve, smoothing, x, end)
        if end.stop in _FAILED:
            break
        if (value := solve.evaluator.value(end.x)) <= run.value:
            solve.jump(run, end.x, value)
        absolute_gap = smoothing.measure(end.x)
        gap = absolute_gap and absolute_gap / (smoothing.size + 1e-3 * first_size)
        is_slow, at_rounding = gap > last_gap / 3, end.stop in _AT_ROUNDING or not end.nit
        if at_rounding and (gap <= GAP or (gap > 0.9 * last_gap and gap <= MAX_GAP)):
            finding = _confirm(solve, smoothing, run, end.x, start, gap > 100 * GAP)
            if finding is not None or not tries:
                return run, finding
            smoothing.fit_widths(end.x)  # The initial smoothing widths may be far off by now.
            last_gap, first_size, tries = math.inf, smoothing.size, tries - 1
            continue
        # Better multipliers raise the minimum. If it fell, the inner runs are lagging.
        is_slow &= at_rounding or end.value > lowest - absolute_gap
        smoothing.revise(narrow=is_slow and gap > (MAX_GAP if at_rounding else GAP))
        last_gap, lowest = gap, end.value
    return run, None


@contextmanager
def _sharing_budget(solve: Solve, smoothing: Smoothing) -> Iterator[Solve]:
    """Yield a solve of the smooth function, which spends what is left of the limits of `solve`."""
    spent, budget = solve.evaluator.counts()[0], solve.budget
    budget.check(spent)
    left = max(budget.maxfev - spent - 1, 1)  # One is kept for the true value at its end.
    inner = Solve(smoothing.evaluator, Settings(maxfev=left, progress=False), None)
    inner.budget.started, inner.budget.maxtime = budget.started, budget.maxtime
    try:
        yield inner
    finally:
        solve.evaluator.count_as_own(smoothing.evaluator)


def _minimize_smooth(solve: Solve, smoothing: Smoothing, x: Floats, last: Run | None) -> Run:
    """Minimise the smooth function from x roughly, in the scales that the `last` run has learnt."""
    with _sharing_budget(solve, smoothing) as inner:
        slope = inner.search(_LBFGS, x, Tolerances(maxiter=0)).progress.slope
        run = Run(_LBFGS, x, replace(_INNER, gtol=slope / 100 if slope < math.inf else 0.0))
        if last is not None and last.nit:
            _LBFGS.prime(run.state, run.n, _LBFGS.diagonal(last.state, run.n))
        return inner.follow(run)


def _confirm(
    solve: Solve, smoothing: Smoothing, run: Run, x: Floats, x0: Floats, is_rough: bool
) -> Finding | None:
    """Return the verdict on `run`, if the smooth function has a minimum where the two meet."""
    smoothing.settle()
    end = Run(_LBFGS, x, _INNER)
    with _sharing_budget(solve, smoothing) as inner:
        end.progress.value = smoothing.evaluator.value_and_gradient(x, end.gradient)
        end.progress.nit = solve.nit
        found = assess(inner, end, x0, Stop.ROUNDING, may_move=False)
    if found.verdict is not Verdict.MINIMUM or not solve.evaluator.confirm(run.x, run.value):
        return None
    run.gradient[:] = end.gradient
    run.finish(Stop.ROUNDING)
    finding = Finding(Verdict.MINIMUM, run)
    finding.tests, finding.is_kinked = found.tests, bool((np.abs(smoothing.tilts) < 1).any())
    finding.held, finding.checked = found.held, found.checked
    finding.flat, finding.undetermined = found.flat, found.undetermined
    finding.remaining = run.value - end.value
    finding.is_approximate = found.is_approximate or is_rough
    return finding
