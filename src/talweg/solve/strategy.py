"""Which methods a solve runs, and when it is done.

A method that the user names runs as it is, and is judged. The default runs a quasi-Newton method,
and goes on from any lower point that the verdict finds, until it finds none.
"""

import math
from typing import Any

import numpy as np

from talweg.methods.bfgs import BFGS
from talweg.methods.lbfgs import LBFGS
from talweg.methods.quasi_newton import FEW
from talweg.methods.run import Run, Tolerances
from talweg.methods.search import Stop
from talweg.native.kernel import Floats
from talweg.solve.solving import Solve, at_most
from talweg.verdict.finding import BowlFinding, Finding
from talweg.verdict.judge import fill_gradient, is_boundless, judge, judge_thoroughly
from talweg.verdict.probe import hushed
from talweg.verdict.verdict import Verdict

MAX_DENSE = 100
"""The most variables for BFGS. Beyond, its matrix costs more than the steps that it saves."""
MAX_RESCUES = 100
STEPS_PER_VARIABLE = 200
"""How long one search of an untraced function may crawl before the verdict seeks a short cut."""
STAGES = 5
MANY_RESIDUALS = 1000

_BFGS, _LBFGS = BFGS(), LBFGS()


def default_method(n: int) -> BFGS | LBFGS:
    return _BFGS if n <= MAX_DENSE else _LBFGS


def find_minimum(solve: Solve, x0: Floats) -> tuple[Run, Finding]:
    """Run the method that the user chose, or else the default, and judge where it ends."""
    settings = solve.settings
    if settings.method is not None:
        run = solve.search(settings.method, x0, settings.tolerances)
        return run, judge(solve.evaluator, run, x0)
    if solve.evaluator.residual_count > 2 * len(x0):
        return _find_least_squares(solve, x0)
    if len(x0) > FEW and solve.evaluator.has_kinks:
        from talweg.solve.kinked import follow_kinks

        run, finding = follow_kinks(solve, x0)
        if finding is not None:
            return run, finding
        return conclude(
            solve, _search(solve, run.x.copy()) if run.stop is Stop.STALLED else run, x0
        )
    return conclude(solve, _search(solve, x0), x0)


def steps_before_squares(n: int) -> int:
    """Return how long BFGS may toil on a small sum of squares in n variables."""
    return 40 + 5 * n


def _find_least_squares(solve: Solve, x0: Floats) -> tuple[Run, Finding]:
    """Use Gauss-Newton steps where they pay for their program: on large data, or if BFGS toils."""
    if solve.evaluator.residual_count >= MANY_RESIDUALS:
        return conclude(solve, search_squares(solve, x0), x0)
    steps = steps_before_squares(len(x0))
    first = solve.try_for(steps, _BFGS, x0)
    if first.stop is not Stop.STALLED or first.nit < steps:
        finding = judge(solve.evaluator, first, x0, True)
        is_settled = finding.verdict is Verdict.MINIMUM and type(finding) is BowlFinding
        if is_settled or finding.verdict in (Verdict.BUDGET, Verdict.INTERRUPTED):
            return first, finding
    run = search_squares(solve, x0)
    if run.value <= first.value + 1e-9 * abs(first.value):
        return conclude(solve, run, x0)
    if run.stop in (Stop.CALLBACK, Stop.ITERATIONS, Stop.EVALUATIONS, Stop.TIME):
        first.stop = run.stop
        solve.return_to(first)
        return conclude(solve, first, x0)
    return conclude(solve, _search(solve, first.x.copy()), x0)


def search_squares(solve: Solve, x0: Floats, method: Any = None) -> Run:
    """Search by Gauss-Newton steps, and go on as for any function if those do not converge."""
    from talweg.solve.squares import descend

    run = descend(solve, x0, method)
    return _search(solve, run.x.copy()) if run.stop is Stop.STALLED else run


def _search(solve: Solve, x0: Floats) -> Run:
    tolerances = solve.settings.tolerances
    if not solve.evaluator.objective.traced and tolerances.maxiter == Tolerances.maxiter:
        tolerances = at_most(tolerances, STEPS_PER_VARIABLE * max(len(x0), 3))
    return solve.search(default_method(len(x0)), x0, tolerances)


def conclude(solve: Solve, run: Run, x0: Floats) -> tuple[Run, Finding]:
    """Judge the end of `run`, and go on from any lower point that this finds."""
    finding = judge(solve.evaluator, run, x0, True)
    return (run, finding) if finding.lower is None else _rescue(solve, run, finding, x0)


def _rescue(solve: Solve, run: Run, finding: Finding, x0: Floats) -> tuple[Run, Finding]:
    evaluator = solve.evaluator
    for _ in range(MAX_RESCUES):
        if finding.lower is None or (finding.wrong_slopes and finding.verdict is Verdict.STALLED):
            break
        x, value = finding.lower
        if finding.is_noisy:
            value = evaluator.value(x)  # The verdict may have taken a mean.
        if finding.verdict is Verdict.MINIMUM:
            run.x[:], run.gradient[:], run.progress.value = x, math.nan, value
            finding.lower = None
            break
        if solve.nit >= min(solve.settings.tolerances.maxiter, STAGES * run.tolerances.maxiter):
            run.stop = Stop.ITERATIONS
            return run, judge(evaluator, run, x0)
        run.stop = Stop.STALLED
        solve.jump(run, x, value)
        if is_boundless(finding.lower, x0):
            run.stop = Stop.UNBOUNDED
        if run.stop is not Stop.STALLED:
            finding = judge(evaluator, run, x0)
        elif _suits_gradients(finding) or not evaluator.confirm(run.x, value):
            run = solve.follow(_primed(run, finding))
            finding = judge(evaluator, run, x0, True)
        else:
            finding = judge_thoroughly(evaluator, run, x0)
    if run.stop is not Stop.CALLBACK:
        with hushed():
            fill_gradient(evaluator, run)
    return run, finding


def _suits_gradients(finding: Finding) -> bool:
    return not (finding.is_kinked or finding.is_noisy or len(finding.cliffs))


def _primed(run: Run, finding: Finding) -> Run:
    """Return a new run from the end of `run`, with the curvature that the verdict measured."""
    method, n, root = default_method(run.n), run.n, finding.root
    fresh = Run(method, run.x.copy(), run.tolerances)
    is_whole = root is not None and len(root) + len(finding.held) == n
    if root is not None and is_whole and finding.verdict in (Verdict.STALLED, Verdict.BUDGET):
        with np.errstate(all="ignore"):
            H = root.T @ root
            # A variable on a bound gets the curvature that would make its size cost as much.
            sizes = np.where(run.x != 0, run.x, 1.0) ** 2
            held = H.diagonal() == 0
            if held.any() and not held.all():
                H[held, held] = sizes[held] * np.min(H.diagonal()[~held] / sizes[~held])
        if np.isfinite(H).all() and (H.diagonal() > 0).all():
            method.prime(fresh.memory[2 * n :], n, H)
    return fresh
