"""The rate with which a first-order method reaches a minimum in the fewest steps."""

import math
from dataclasses import replace

import numpy as np

from talweg.lab.runs.entrants import Entrant
from talweg.lab.runs.terrain import Terrain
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
_WORK_PER_TRIAL = 5e8  # In the units of `Terrain.cost`, as is the next.
_WORK_PER_ROUND = 3e8
"""After a round of trials with this much work, only the better half of the rates go on."""

Score = tuple[int, float]
_ARRIVED, _ON_THE_WAY, _UNBOUNDED, _LOST = range(4)


def tuned(entrant: Entrant, terrain: Terrain, start: Floats) -> Entrant:
    """Return `entrant` with the best rate that trials find, if it lacks one.

    All rates race on a budget of steps, which grows until one of them reaches a minimum.
    If none ever does, the best is that with the lowest value, or the least that shows the
    function to be unbounded.
    """
    if not entrant.lacks_rate:
        return entrant
    limit = read_settings(entrant.method, None, entrant.options).tolerances.maxiter
    first = _with_rate(entrant, _UNTUNED).solve(terrain, start, maxiter=min(1, limit))
    if first.run.stop is Stop.GRADIENT and not first.nit:
        return replace(_with_rate(entrant, _UNTUNED), is_tuned=False)
    ranks, budget = _plausible_ranks(entrant, terrain, start), min(_FIRST_BUDGET, limit)
    falls_for_ever: list[int] = []
    while True:
        scores, work = _trials(entrant, terrain, start, ranks, budget)
        ranks = sorted(scores, key=scores.__getitem__)
        outcome = scores[ranks[0]][0]
        falls_for_ever = falls_for_ever or [r for r in ranks if scores[r][0] == _UNBOUNDED]
        is_last = budget >= min(limit, _most_evaluations(entrant, terrain))
        if outcome != _ON_THE_WAY or is_last or len(ranks) == 1:
            break
        ranks = [rank for rank in ranks if scores[rank][0] == _ON_THE_WAY]
        if work > _WORK_PER_ROUND:
            ranks = ranks[: (len(ranks) + 1) // 2]
        budget = min(budget * _GROWTH, limit)
    if outcome != _ARRIVED and falls_for_ever:
        return _with_rate(entrant, _rate(min(falls_for_ever)))
    near = sorted(range(1 - _COARSE, _COARSE), key=abs)
    scores, _ = _trials(entrant, terrain, start, [ranks[0] + shift for shift in near], budget)
    best = min(sorted(scores), key=scores.__getitem__)
    if scores[best][0] == _ON_THE_WAY and _most_evaluations(entrant, terrain) < limit:
        best = _stable_rank(entrant, terrain, start, best)
    return _with_rate(entrant, _rate(best))


def _stable_rank(entrant: Entrant, terrain: Terrain, start: Floats, rank: int) -> int:
    """Return `rank`, or the next lower if that does better over a whole run.

    The rate that leads in trials that are cut short may be just too large for the curvature ahead.
    """
    scores = {}
    for rival in (rank, rank - 1):
        scores[rival] = _score(_with_rate(entrant, _rate(rival)).solve(terrain, start))
        if scores[rival][0] == _ARRIVED:
            break
    return min(scores, key=scores.__getitem__)


def tuned_for_all(entrant: Entrant, terrain: Terrain, starts: Floats) -> Entrant:
    """Return, of `entrant` as tuned for each start, the one that does best over all of them."""

    def cost(rival: Entrant) -> float:
        trials = (_trial(rival, terrain, start) for start in starts)
        return sum(math.log1p(run.nit) if run.success else _LOG_STEPS_OF_FAILURE for run in trials)

    return min((tuned(entrant, terrain, start) for start in starts), key=cost)


def _most_evaluations(entrant: Entrant, terrain: Terrain) -> float:
    """Return the evaluations that a trial may take, within any limit of the user's."""
    own = read_settings(entrant.method, None, entrant.options).maxfev
    return min(own, max(_WORK_PER_TRIAL / terrain.cost, _FIRST_BUDGET))


def _trial(entrant: Entrant, terrain: Terrain, start: Floats, **options: int) -> Result:
    return entrant.solve(terrain, start, maxfev=_most_evaluations(entrant, terrain), **options)


def _trials(
    entrant: Entrant, terrain: Terrain, start: Floats, ranks: list[int], budget: int
) -> tuple[dict[int, Score], float]:
    """Return the score of each rate, and the work that all took."""
    scores, work = {}, 0.0
    for rank in ranks:
        result = _trial(_with_rate(entrant, _rate(rank)), terrain, start, maxiter=budget)
        scores[rank] = _score(result)
        work += result.nfev * terrain.cost
        if result.success:
            budget = result.nit
    return scores, work


def _score(result: Result) -> Score:
    """Return a key by which better runs sort first."""
    if result.success:
        return _ARRIVED, result.nit
    if result.verdict is Verdict.UNBOUNDED:
        return _UNBOUNDED, 0.0
    is_lost = result.verdict in (Verdict.DIVERGED, Verdict.UNDEFINED)
    return (_LOST, 0.0) if is_lost or not math.isfinite(result.fun) else (_ON_THE_WAY, result.fun)


def _plausible_ranks(entrant: Entrant, terrain: Terrain, start: Floats) -> list[int]:
    """Return rates around those that the sizes of the start, slope and curvature suggest."""
    method, problem, flatten = entrant.method, terrain.problem, terrain.layout.flatten
    assert isinstance(method, FirstOrder)
    size = float(np.abs(start).max()) or 1.0
    guesses = [1.0] if isinstance(method, AdaDelta) else [size, 1.0]
    if _with_rate(entrant, 1.0).method.largest_safe_rate(1.0):  # type: ignore[union-attr]
        with np.errstate(all="ignore"):
            g = flatten(problem.gradient(start), "The gradient")
            slope = np.linalg.norm(g)
            guesses = [size / slope]
            if 0 < slope < math.inf:
                bend = flatten(problem.hessian_times(start, g / slope), "The curvature")
                guesses.append(1 / np.linalg.norm(bend))
    decades = [math.log10(guess) for guess in guesses if 1e-100 < guess < 1e100] or [0.0]
    low = math.floor(min(decades)) - 5
    high = min(math.ceil(max(decades)) + 1, low + 16)
    return list(range(10 * low, 10 * high + 1, _COARSE))


def _rate(rank: int) -> float:
    return float(f"{_DIGITS[rank % 10]}e{rank // 10}")


def _with_rate(entrant: Entrant, rate: float) -> Entrant:
    """Return `entrant` with a rate that was found for it."""
    method = entrant.method
    assert isinstance(method, FirstOrder)
    # A rule that never settles at a constant rate keeps the schedule that it has by default.
    schedule = method.schedule or ("step" if method.usual_rate else None)
    method = replace(method, lr=rate, schedule=schedule)  # type: ignore[call-arg]
    return replace(entrant, method=method, lacks_rate=False, is_tuned=True)
