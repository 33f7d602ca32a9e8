"""One least-squares solve: the search, its verdict, and the covariance where it ends."""

from ctypes import addressof
from functools import partial
from typing import NamedTuple

import numpy as np

from talweg.fitting.covariance import covariance
from talweg.fitting.options import Tuning
from talweg.fitting.wide import MANY, find_wide
from talweg.methods.gauss_newton import Ending, GaussNewton, ending_of
from talweg.methods.run import Run, Tolerances
from talweg.methods.search import Stop
from talweg.native.kernel import Floats
from talweg.problem.bounds import Box
from talweg.problem.evaluator import Evaluator
from talweg.problem.parameters import Layout
from talweg.problem.residuals import SquaresEvaluator
from talweg.problem.watch import Watch
from talweg.solve.callback import Callback
from talweg.solve.result import Result
from talweg.solve.solving import Solve
from talweg.solve.strategy import conclude, search_squares
from talweg.verdict.bowl import has_grown
from talweg.verdict.finding import BowlFinding, Finding
from talweg.verdict.probe import Probe, hushed
from talweg.verdict.tails import find_tail
from talweg.verdict.verdict import Verdict

_MINIMUM, _ROUNDING, _CERTAIN = Verdict.MINIMUM, Stop.ROUNDING, Ending.MINIMUM.value
_STANDING, _ANY = GaussNewton(fall=2.0), Tolerances()  # No step lowers the squares by 200%.


class Converged(Finding):
    """A minimum that the convergence of Gauss-Newton steps vouches for."""

    spread: Floats | None = None
    """What `measure_spread` would return, if that is known already."""

    def __init__(self, run: Run, box: Box | None) -> None:
        self.verdict, self.run = _MINIMUM, run
        if box is not None:
            on_bound = (run.x == box.lower) != (run.x == box.upper)
            self.held = np.flatnonzero(on_bound).tolist()

    def explain(self, layout: Layout, sign: float) -> str:
        method, names = self.run.method, list(layout.names())
        assert isinstance(method, GaussNewton)
        how = "within the tolerance" if method.fall or method.stride else "to full precision"
        held = f" Bounds hold {', '.join(names[j] for j in self.held)}." if self.held else ""
        return f"Found a local minimum of the squares, {how}.{held}"


def solve_squares(
    evaluator: SquaresEvaluator, x0: Floats, tuning: Tuning, callback: Callback | None = None
) -> Result:
    """Minimise the sum of squares from x0."""
    solve = Solve(evaluator, tuning.settings, callback)
    return solve.carry_out(partial(_find_least, evaluator, tuning.method), x0)


def _find_least(
    evaluator: SquaresEvaluator, method: GaussNewton, solve: Solve, x0: Floats
) -> tuple[Run, Finding]:
    if len(x0) > MANY and (found := find_wide(solve, evaluator, method, x0)):
        return found
    start = x0 if solve.run is None else solve.run.x.copy()
    run, function = search_squares(solve, start, method), evaluator.function
    has_converged = run.stop is _ROUNDING and type(run.method) is GaussNewton
    if has_converged and ending_of(run) == _CERTAIN:
        # A Jacobian of the user's may be wrong, and then so is the point that it leads to.
        if function.jac is None or evaluator.bears_out_jacobian(run.x, x0):
            return run, _judge_converged(evaluator, run, x0)
    last, finding = conclude(solve, run, x0)
    is_confirmed = last is run and type(finding) is BowlFinding and finding.verdict is _MINIMUM
    if has_converged and is_confirmed and ending_of(run) == Ending.SYMMETRIC:
        return run, Converged(run, function.box)
    return last, finding


def _judge_converged(evaluator: Evaluator, run: Run, x0: Floats) -> Finding:
    """Return a minimum, unless the run has only met rounding on its way to infinity."""
    finding = Converged(run, evaluator.function.box)
    if not any(map(has_grown, run.x.tolist(), x0.tolist())):
        return finding
    finding.spread = _describe(evaluator, run)
    if ending_of(run) == _CERTAIN:
        return finding
    with hushed():
        probe = Probe(evaluator, run.x.copy(), run.value, x0)
        probe.listen()
        tail = find_tail(probe, range(run.n))
    if tail is None:
        return finding
    tail.run = run
    return tail


def _describe(evaluator: Evaluator, run: Run) -> Floats:
    out = np.empty(run.n * (2 * run.n + 1))
    covariance(addressof(evaluator.objective), addressof(run.progress), run.memory, run.n, out)
    return out


class Spread(NamedTuple):
    """The inverse of J'J and its parts, as `covariance.covariance` describes them."""

    inverse: Floats
    directions: Floats
    counted: Floats


def measure_spread(evaluator: SquaresEvaluator, result: Result, is_own: bool = True) -> Floats:
    """Return what `covariance.covariance` says at the end of a solve.

    `is_own` says that the solve was one of this evaluator. If J is not finite, all is infinite.
    """
    run, n = result.run, result.run.n
    if is_own and type(result.finding) is Converged:
        if result.finding.spread is not None:
            return result.finding.spread
    else:
        evaluator.begin(Watch(np.inf, np.inf, progress=False))
        if result.finding.is_noisy:
            evaluator.expect_noise()
        run = Run(_STANDING, run.x.copy(), _ANY)
        run.advance(evaluator)
        if not run.progress.started:
            return np.concatenate([np.full(n * n, np.inf), np.eye(n).ravel(), np.zeros(n)])
    out = _describe(evaluator, run)
    if result.finding.is_fading:  # On the way to infinity, J may still be regular.
        inverse, lost = parts_of(out, n).inverse, result.finding.undetermined
        is_free = inverse.diagonal() != 0
        inverse[np.ix_(lost, is_free)] = inverse[np.ix_(is_free, lost)] = np.inf
    return out


def parts_of(spread: Floats, n: int) -> Spread:
    rows = spread.reshape(2 * n + 1, n)
    return Spread(rows[:n], rows[n:-1], rows[-1])
