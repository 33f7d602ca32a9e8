"""A grid search for the learning rate that reaches a minimum in the fewest iterations."""

import math
from dataclasses import replace

import numpy as np

from talweg.lab.runs.benchmark import Benchmark
from talweg.lab.runs.solvers import Solver
from talweg.methods.first_order.adadelta import AdaDelta
from talweg.methods.first_order.base import FirstOrder
from talweg.methods.search import Stop
from talweg.native.kernel import Floats
from talweg.solve.result import Result
from talweg.solve.settings import read_settings
from talweg.verdict.verdict import Verdict

# Rates are numbered, ten to a decade. They are round, so that a table can show them exactly.
_DIGITS = ("1", "1.2", "1.5", "2", "2.5", "3", "4", "5", "6", "8")
_COARSE = 5
_UNTUNED = 0.01
"""The rate from a start at which no method takes a step."""
_FIRST_BUDGET, _GROWTH = 40, 8
_LOG_STEPS_OF_FAILURE = math.log(1e7)
_WORK_PER_TRIAL = 5e8  # In the units of `Benchmark.cost`, as is the next.
_WORK_PER_ROUND = 3e8
"""After a round of trials with this much work, only the better half of the rates go on."""

Score = tuple[int, float]
_CONVERGED, _UNFINISHED, _UNBOUNDED, _DIVERGED = range(4)


def tuned(solver: Solver, benchmark: Benchmark, start: Floats) -> Solver:
    """Return `solver` with the best rate that trials find, if it lacks one.

    All rates get the same iteration limit, which grows until one of them reaches a minimum.
    If none ever does, the best is that with the lowest value, or the least that shows the
    function to be unbounded.
    """
    if not solver.needs_tuning:
        return solver
    limit = read_settings(solver.method, None, solver.options).tolerances.maxiter
    first = with_rate(solver, _UNTUNED).solve(benchmark, start, maxiter=min(1, limit))
    if first.run.stop is Stop.GRADIENT and not first.nit:
        return replace(with_rate(solver, _UNTUNED), is_tuned=False)
    ranks, budget = _plausible_ranks(solver, benchmark, start), min(_FIRST_BUDGET, limit)
    unbounded: list[int] = []
    while True:
        scores, work = _trials(solver, benchmark, start, ranks, budget)
        ranks = sorted(scores, key=scores.__getitem__)
        outcome = scores[ranks[0]][0]
        unbounded = unbounded or [r for r in ranks if scores[r][0] == _UNBOUNDED]
        is_last = budget >= min(limit, _most_evaluations(solver, benchmark))
        if outcome != _UNFINISHED or is_last or len(ranks) == 1:
            break
        ranks = [rank for rank in ranks if scores[rank][0] == _UNFINISHED]
        if work > _WORK_PER_ROUND:
            ranks = ranks[: (len(ranks) + 1) // 2]
        budget = min(budget * _GROWTH, limit)
    if outcome != _CONVERGED and unbounded:
        return with_rate(solver, _rate(min(unbounded)))
    near = sorted(range(1 - _COARSE, _COARSE), key=abs)
    scores, _ = _trials(solver, benchmark, start, [ranks[0] + shift for shift in near], budget)
    best = min(sorted(scores), key=scores.__getitem__)
    if scores[best][0] == _UNFINISHED and _most_evaluations(solver, benchmark) < limit:
        best = _stable_rank(solver, benchmark, start, best)
    return with_rate(solver, _rate(best))


def _stable_rank(solver: Solver, benchmark: Benchmark, start: Floats, rank: int) -> int:
    """Return `rank`, or the next lower if that does better over a whole run.

    The best rate in trials that are cut short may be just too large for the curvature ahead.
    """
    scores = {}
    for candidate in (rank, rank - 1):
        scores[candidate] = _score(with_rate(solver, _rate(candidate)).solve(benchmark, start))
        if scores[candidate][0] == _CONVERGED:
            break
    return min(scores, key=scores.__getitem__)


def tuned_for_starts(solver: Solver, benchmark: Benchmark, starts: Floats) -> Solver:
    """Return, of `solver` as tuned for each start, the one that does best over all of them."""

    def cost(candidate: Solver) -> float:
        trials = (_trial(candidate, benchmark, start) for start in starts)
        return sum(math.log1p(run.nit) if run.success else _LOG_STEPS_OF_FAILURE for run in trials)

    return min((tuned(solver, benchmark, start) for start in starts), key=cost)


def _most_evaluations(solver: Solver, benchmark: Benchmark) -> float:
    """Return the evaluations that a trial may take, within any limit of the user's."""
    own = read_settings(solver.method, None, solver.options).maxfev
    return min(own, max(_WORK_PER_TRIAL / benchmark.cost, _FIRST_BUDGET))


def _trial(solver: Solver, benchmark: Benchmark, start: Floats, **options: int) -> Result:
    return solver.solve(benchmark, start, maxfev=_most_evaluations(solver, benchmark), **options)


def _trials(
    solver: Solver, benchmark: Benchmark, start: Floats, ranks: list[int], budget: int
) -> tuple[dict[int, Score], float]:
    """Return the score of each rate, and the work that all took."""
    scores, work = {}, 0.0
    for rank in ranks:
        result = _trial(with_rate(solver, _rate(rank)), benchmark, start, maxiter=budget)
        scores[rank] = _score(result)
        work += result.nfev * benchmark.cost
        if result.success:
            budget = result.nit
    return scores, work


def _score(result: Result) -> Score:
    """Return a key by which better runs sort first."""
    if result.success:
        return _CONVERGED, result.nit
    if result.verdict is Verdict.UNBOUNDED:
        return _UNBOUNDED, 0.0
    has_failed = result.verdict in (Verdict.DIVERGED, Verdict.UNDEFINED)
    return (
        (_DIVERGED, 0.0)
        if has_failed or not math.isfinite(result.fun)
        else (_UNFINISHED, result.fun)
    )


def _plausible_ranks(solver: Solver, benchmark: Benchmark, start: Floats) -> list[int]:
    """Return rates around those that the sizes of the start, slope and curvature suggest."""
    method, problem, flatten = solver.method, benchmark.problem, benchmark.layout.flatten
    assert isinstance(method, FirstOrder)
    size = float(np.abs(start).max()) or 1.0
    guesses = [1.0] if isinstance(method, AdaDelta) else [size, 1.0]
    if with_rate(solver, 1.0).method.largest_safe_rate(1.0):  # type: ignore[union-attr]
        with np.errstate(all="ignore"):
            g = flatten(problem.gradient(start), "The gradient")
            slope = np.linalg.norm(g)
            guesses = [size / slope]
            if 0 < slope < math.inf:
                hessian_product = flatten(problem.hessian_times(start, g / slope), "The curvature")
                guesses.append(1 / np.linalg.norm(hessian_product))
    decades = [math.log10(guess) for guess in guesses if 1e-100 < guess < 1e100] or [0.0]
    low = math.floor(min(decades)) - 5
    high = min(math.ceil(max(decades)) + 1, low + 16)
    return list(range(10 * low, 10 * high + 1, _COARSE))


def _rate(rank: int) -> float:
    return float(f"{_DIGITS[rank % 10]}e{rank // 10}")


def with_rate(solver: Solver, rate: float) -> Solver:
    """Return `solver` with a rate that was found for it."""
    method = solver.method
    assert isinstance(method, FirstOrder)
    # A rule that never settles at a constant rate keeps the schedule that it has by default.
    schedule = method.schedule or ("step" if method.usual_rate else None)
    method = replace(method, lr=rate, schedule=schedule)  # type: ignore[call-arg]
    return replace(solver, method=method, needs_tuning=False, is_tuned=True)
