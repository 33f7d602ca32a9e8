"""Finds a start for a fit, by a seeded random search over signs and magnitudes.

Candidates are drawn from the scales of the data. For each, variable projection solves for the
linear parameters. The best get a few Gauss-Newton steps, and the best of those are mutated by
drawing a parameter or two anew. The same data always give the same start.

A short search comes first. It is enough if its fit leaves only noise and nearly all its starts lead
there, or for a slow black box if two do.
"""

import math
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from operator import itemgetter

import numpy as np

from talweg.blame import is_from_user
from talweg.fitting.candidates import candidate_values, predictors_of
from talweg.fitting.model import require_matching, try_misfits, try_model
from talweg.fitting.observations import Observations
from talweg.fitting.poisson import PoissonLoss, is_possible
from talweg.fitting.problem import FitProblem
from talweg.fitting.scatter import (
    FEWEST_FOR_WHITENESS,
    MAX_UNEXPLAINED,
    has_outlier,
    is_exact,
    is_white,
)
from talweg.fitting.symmetry import (
    aliases,
    canonical_equivalent,
    preference_penalty,
    rounding_floor,
)
from talweg.methods.least_squares.gauss_newton import GaussNewton
from talweg.methods.run import Run, Tolerances
from talweg.native.kernel import Floats
from talweg.problem.bounds import Box
from talweg.problem.budget import Budget
from talweg.problem.evaluator import Evaluator

Ranked = list[tuple[float, Floats]]

_SAMPLE_ROWS = 400
"""Starts are sought on so many rows, or 20 for each parameter, so the cost does not grow with m."""
_COSTLY = 1 / 8000
"""The seconds for a call from which the whole search, of about 8,000 calls, exceeds a second."""
_SHORT_DRAWS, _VOTERS, _DISSENTERS = 16, 8, 1
"""The candidates of the short search for each unknown, how many of them it follows, and how many of
those may end higher. If half of all starts led elsewhere, that would pass once in thirty times."""
_SAME_MINIMUM = 1e-9
"""The relative difference of values within which two searches have converged to one minimum."""
_SAME_POINT = 1e-3
"""That of their parameters: the square root of the above, with a margin for a small parameter."""
_METHOD = GaussNewton(patience=0)
_LINEAR_ONLY, _BRIEFLY, _FULLY = (Tolerances(maxiter=steps) for steps in (1, 12, 200))


def default_start(box: Box | None, n: int) -> Floats:
    """Return SciPy's default: 1, the middle of two bounds, or 1 inside a single bound."""
    if box is None:
        return np.ones(n)
    low, high = np.isfinite(box.lower), np.isfinite(box.upper)
    lower, upper = np.where(low, box.lower, 0.0), np.where(high, box.upper, 0.0)
    return np.select([low & high, low, high], [lower / 2 + upper / 2, lower + 1, upper - 1], 1.0)


def find_start(problem: FitProblem, known: Floats) -> Floats:
    """Return `known` with a value in place of each NaN."""
    n, is_unknown = len(known), np.isnan(known)
    if not is_unknown.any():
        return known
    problem.check_size()
    if isinstance(problem.loss, PoissonLoss):
        return _start_for_counts(problem, known)
    default = np.where(is_unknown, default_start(problem.box, n), known)
    problem = _subsampled(problem, default)
    require_matching(problem.model, problem.data, default)
    search = _RandomSearch(problem, known, default)
    ranked = _search_shortly(search, problem, default) or _search_widely(search, problem, default)
    if not ranked:
        return default
    best = search.canonical_form(ranked)
    for x in predictors_of(problem.data):
        best = search.without_aliases(best, x)
    return best


def _start_for_counts(problem: FitProblem, known: Floats) -> Floats:
    """Return a weighted least-squares fit, to counts that are raised until the model is positive.

    The likelihood itself is undefined for most candidates, and has no linear parameters.
    """
    data = problem.data
    weights = (1.0 if data.weights is None else data.weights) / np.sqrt(data.y + 1)

    def raised(by: float) -> FitProblem:
        return replace(problem, data=data._replace(y=data.y + by, weights=weights), loss=None)

    first = p = find_start(raised(0.0), known)
    for by in 2.0 ** np.arange(-1, np.log2(data.y.max() + 1) + 1):
        if is_possible(try_model(problem.model, data.x, p), data):
            return p
        run = Run(_METHOD, first, _FULLY)
        with _ignoring_model_errors():
            (evaluator := raised(by).evaluator(first)).begin(Budget(math.inf, math.inf, False))
            run.advance(evaluator)
        p = run.x.copy()
    return p


def _search_shortly(search: "_RandomSearch", problem: FitProblem, default: Floats) -> Ranked:
    """Return the ends of a few searches, or nothing if a wide search might do better."""
    if problem.loss is not None:  # Outliers are expected, so the residuals show nothing.
        return []
    state = search.random.bit_generator.state
    shortly = search.rank_until_explained if search.is_costly(default) else search.rank_if_agreed
    ranked = shortly(default, problem)
    search.random.bit_generator.state = state  # The wide search does not depend on this one.
    return ranked


def _search_widely(search: "_RandomSearch", problem: FitProblem, default: Floats) -> Ranked:
    ranked = search.rank([default, *search.draw(search.budget)], _LINEAR_ONLY)
    promising = [default, *_distinct(ranked, search.budget // 10)]
    if problem.loss is not None:  # Only now: under a loss, no parameter is linear.
        search.use(problem.evaluator(default, problem.loss))
    ranked = search.rank(_distinct(search.rank(promising, _BRIEFLY), 8), _FULLY)
    for generation in range(min(search.is_unknown.sum(), 12) if ranked else 0):
        before = ranked[0][0]
        mutants = search.rank(search.mutate(_distinct(ranked, 3), search.budget // 15), _BRIEFLY)
        ranked = sorted(ranked + search.rank(_distinct(mutants, 3), _FULLY), key=lambda at: at[0])
        if ranked[0][0] > 0.99 * before and generation > 0:
            break
    return ranked


def _subsampled(problem: FitProblem, p: Floats) -> FitProblem:
    """Return the problem on a random sample of many rows, if the model treats rows one by one."""
    data, axis = problem.data, problem.data.row_axis
    if axis is None or len(data.y) <= max(_SAMPLE_ROWS, 20 * len(p)):
        return problem
    count = max(_SAMPLE_ROWS, 20 * len(p))
    rows = np.random.default_rng(0).choice(len(data.y), count - 2, replace=False)
    rows = np.unique([*rows, data.y.argmin(), data.y.argmax()])
    weights = None if data.weights is None else data.weights[rows]
    fewer = Observations(np.take(data.x, rows, axis), data.y[rows], weights)
    half = Observations(np.take(data.x, rows[1::2], axis), data.y[rows[1::2]])
    # The model may hold further data of the full length.
    of_fewer, of_half = (try_misfits(problem.model, sample, p) for sample in (fewer, half))
    if of_fewer is None or of_half is None:
        return problem
    is_rowwise = np.allclose(of_fewer[1::2], of_half, equal_nan=True)
    return replace(problem, data=fewer) if is_rowwise else problem


@contextmanager
def _ignoring_model_errors() -> Iterator[None]:
    """Ignore what the model raises at a point that the user never chose."""
    try:
        yield
    except (ArithmeticError, ValueError) as error:
        if not is_from_user(error):
            raise


class _RandomSearch:
    def __init__(self, problem: FitProblem, known: Floats, default: Floats) -> None:
        self.box, self.known, self.is_unknown = problem.box, known, np.isnan(known)
        self.random = np.random.default_rng(0)
        self.use(evaluator := problem.evaluator(default))
        self.pool = candidate_values(problem.data, self.random)
        affordable = 6e7 / evaluator.work if evaluator.residual_count else 0
        self.budget = int(min(max(affordable, 100), 400 * self.is_unknown.sum()))
        self.rounding = rounding_floor(problem.data)

    def is_costly(self, p: Floats) -> bool:
        """Whether the model is a slow black box, by the quickest of three calls at p."""
        if self.evaluator.objective.traced:
            return False
        for _ in range(3):
            started = time.perf_counter()
            self._value(p)
            if time.perf_counter() - started < _COSTLY:
                return False
        return True

    def rank_if_agreed(self, default: Floats, problem: FitProblem) -> Ranked:
        """Return the ends from the best candidates, if they agree and leave only noise.

        A term that fits noise in place of a weak signal does so differently from each start.
        """
        data, unknowns = problem.data, self.is_unknown.sum()
        if data.points - unknowns < FEWEST_FOR_WHITENESS:
            return []
        drawn = self.rank(self.draw(_SHORT_DRAWS * unknowns), _LINEAR_ONLY)
        is_linear = bool(drawn) and self._is_same(drawn[0][0], drawn[-1][0])
        voters = (
            [p for _, p in drawn[: _VOTERS - 1]] if is_linear else _distinct(drawn, _VOTERS - 1)
        )
        ends = self.rank([default, *voters], _BRIEFLY)
        # A term that is idle leaves its parameters anywhere. Symmetries change order and signs.
        lowest = [np.sort(abs(p)) for value, p in ends if self._is_same(ends[0][0], value)]
        if len(lowest) < _VOTERS - _DISSENTERS or not np.allclose(
            lowest, lowest[0], _SAME_POINT, 0
        ):
            return []
        least, best = ends[0]
        if least <= self.rounding:
            return ends
        misfits = try_misfits(problem.model, data, best)
        if misfits is None or least > MAX_UNEXPLAINED * data.variation():
            return []
        residuals = data.weigh(misfits)
        return ends if is_white(residuals, data) and not has_outlier(residuals) else []

    def _is_same(self, least: float, value: float) -> bool:
        return value <= least * (1 + _SAME_MINIMUM) + self.rounding

    def rank_until_explained(self, default: Floats, problem: FitProblem) -> Ranked:
        """Search from the candidates of lowest value, until two ends agree and leave only noise."""
        data = problem.data
        values = [(self._value(p), p) for p in (default, *self.draw(self.budget))]
        starts = sorted((at for at in values if at[0] < math.inf), key=lambda at: at[0])
        ends: Ranked = []
        for start in _distinct(starts, self.budget // 10):
            ends = sorted(ends + self.rank([start], _BRIEFLY), key=lambda end: end[0])
            if len(ends) > 1:
                misfits = self.evaluator.blackbox.values(ends[0][1])
                # A fit that is worse by the variance of one point is within one standard error.
                agrees = ends[1][0] <= ends[0][0] * (1 + 1 / len(misfits))
                if is_exact(ends[1][0], data) or (agrees and is_white(misfits, data)):
                    return ends
        return []

    def use(self, evaluator: Evaluator) -> None:
        self.evaluator = evaluator
        evaluator.begin(Budget(math.inf, math.inf, progress=False))

    def draw(self, count: int) -> Floats:
        """Return `count` candidates. Between two finite bounds, at least half are uniform."""
        shape = (count, len(self.known))
        drawn = self.random.choice(self.pool, shape)
        if self.box is not None:
            lower, upper = self.box
            with np.errstate(all="ignore"):
                between = lower + (upper - lower) * self.random.random(shape)
                beyond = np.where(np.isfinite(lower), lower + abs(drawn), upper - abs(drawn))
            is_closed = np.isfinite(between)
            is_kept = (lower <= drawn) & (drawn <= upper)
            is_kept &= ~is_closed | (self.random.random(shape) < 0.5)
            drawn = np.where(is_kept, drawn, np.where(is_closed, between, beyond))
        return np.where(self.is_unknown, drawn, self.known)

    def mutate(self, parents: list[Floats], count: int) -> Floats:
        """Return copies of the `parents` in which some parameters are drawn anew."""
        copies = np.array(parents)[self.random.integers(len(parents), size=count)]
        is_new = self.random.random(copies.shape) < min(0.5, 3 / self.is_unknown.sum())
        return np.where(is_new, self.draw(count), copies)

    def rank(self, starts: Iterable[Floats], tolerances: Tolerances) -> Ranked:
        """Return the value and the end of a local search from each start, the best first."""
        ends, left, run = [], iter(starts), Run(_METHOD, self.known, tolerances)
        while True:  # A run and a context for each start would cost as much as its steps.
            with _ignoring_model_errors():
                for start in left:
                    run.start_anew(start)
                    run.advance(self.evaluator)
                    if (value := run.progress.value) < math.inf:
                        ends.append((value, run.x.copy()))
                return sorted(ends, key=itemgetter(0))

    def canonical_form(self, ranked: Ranked) -> Floats:
        """Of the points that fit equally well, return one with small and positive parameters."""
        level = ranked[0][0] * (1 + 1e-7) + self.rounding
        best = min((p for value, p in ranked if value <= level), key=preference_penalty)
        return canonical_equivalent(best, self.box, self._value, level)

    def _value(self, p: Floats) -> float:
        with _ignoring_model_errors():
            return self.evaluator.value(p)
        return math.nan

    def without_aliases(self, p: Floats, x: Floats) -> Floats:
        """Return a fit as good as p with no frequency above the Nyquist limit of the grid x."""
        level = self.evaluator.value(p) * 1.01 + self.rounding  # A high alias also fits rounding.
        for j in np.flatnonzero(self.is_unknown).tolist():
            for alias in aliases(p, j, x):
                if self.box is not None and (alias != np.clip(alias, *self.box)).any():
                    continue
                for value, q in self.rank([alias], _FULLY):
                    is_near_alias = abs(q[j] - alias[j]) < 1e-3 * min(abs(q[j] - p[j]), abs(q[j]))
                    if value <= level and is_near_alias:
                        p = self.canonical_form([(value, q)])
        return p


def _distinct(ranked: Ranked, count: int) -> list[Floats]:
    """Return the best points, but no more than two with the same value."""
    values = [value for value, _ in ranked]
    same = 1 + _SAME_MINIMUM
    return [p for i, (value, p) in enumerate(ranked) if i < 2 or value > same * values[i - 2]][
        :count
    ]
