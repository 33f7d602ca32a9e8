"""Finds a start for a fit by searching over signs and magnitudes.

Candidates are drawn from the sizes that the data suggest. Each gets its linear parameters solved
for, the best get a short search, and the best of those have a parameter or two drawn anew. The
draws are seeded, so the same data always give the same start.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from talweg.blame import is_from_user
from talweg.fitting.model import require_matching, try_misfits
from talweg.fitting.observations import Observations
from talweg.fitting.problem import FitProblem
from talweg.fitting.suggestions import predictors_of, suggestions
from talweg.fitting.symmetry import aliases, canonical_equivalent, preference_penalty, rounding_of
from talweg.methods.least_squares.gauss_newton import GaussNewton
from talweg.methods.run import Run, Tolerances
from talweg.native.kernel import Floats
from talweg.problem.bounds import Box
from talweg.problem.budget import Watch
from talweg.problem.evaluator import Evaluator

Ranked = list[tuple[float, Floats]]

_MOST_ROWS = 400
_METHOD = GaussNewton(patience=0)
_SETTLE, _BRIEFLY, _FULLY = (Tolerances(maxiter=steps) for steps in (1, 12, 200))


def plain_start(box: Box | None, n: int) -> Floats:
    """Return SciPy's default: ones, or within bounds their middle or one from the only one."""
    if box is None:
        return np.ones(n)
    low, high = np.isfinite(box.lower), np.isfinite(box.upper)
    lower, upper = np.where(low, box.lower, 0.0), np.where(high, box.upper, 0.0)
    return np.select([low & high, low, high], [lower / 2 + upper / 2, lower + 1, upper - 1], 1.0)


def find_start(task: FitProblem, known: Floats) -> Floats:
    """Return `known` with a value in place of each NaN."""
    n, is_open = len(known), np.isnan(known)
    if not is_open.any():
        return known
    task.check_size()
    plain = np.where(is_open, plain_start(task.box, n), known)
    task = _on_fewer_rows(task, plain)
    require_matching(task.model, task.data, plain)
    search = _Search(task, known, plain)
    ranked = search.rank([plain, *search.draw(search.budget)], _SETTLE)
    promising = [plain, *_distinct(ranked, search.budget // 10)]
    if task.loss is not None:  # Only now: under a loss, no parameter is linear.
        search.turn_to(task.evaluator(plain, task.loss))
    ranked = search.rank(_distinct(search.rank(promising, _BRIEFLY), 8), _FULLY)
    for generation in range(min(is_open.sum(), 12) if ranked else 0):
        before = ranked[0][0]
        varied = search.rank(search.vary(_distinct(ranked, 3), search.budget // 15), _BRIEFLY)
        ranked = sorted(ranked + search.rank(_distinct(varied, 3), _FULLY), key=lambda at: at[0])
        if ranked[0][0] > 0.99 * before and generation > 0:
            break
    if not ranked:
        return plain
    best = search.canonical_form(ranked)
    for x in predictors_of(task.data):
        best = search.without_aliases(best, x)
    return best


def _on_fewer_rows(task: FitProblem, p: Floats) -> FitProblem:
    """Return the task on a random sample of many rows, if the model treats rows one by one."""
    data, axis = task.data, task.data.row_axis
    if axis is None or len(data.y) <= max(_MOST_ROWS, 20 * len(p)):
        return task
    count = max(_MOST_ROWS, 20 * len(p))
    rows = np.random.default_rng(0).choice(len(data.y), count - 2, replace=False)
    rows = np.unique([*rows, data.y.argmin(), data.y.argmax()])
    weights = None if data.weights is None else data.weights[rows]
    fewer = Observations(np.take(data.x, rows, axis), data.y[rows], weights)
    half = Observations(np.take(data.x, rows[1::2], axis), data.y[rows[1::2]])
    # The model may hold further data of the full length.
    of_fewer, of_half = (try_misfits(task.model, sample, p) for sample in (fewer, half))
    if of_fewer is None or of_half is None:
        return task
    is_rowwise = np.allclose(of_fewer[1::2], of_half, equal_nan=True)
    return replace(task, data=fewer) if is_rowwise else task


@contextmanager
def _forgiving() -> Iterator[None]:
    """Pass over the model's objection to a point that the user never chose."""
    try:
        yield
    except (ArithmeticError, ValueError) as error:
        if not is_from_user(error):
            raise


class _Search:
    def __init__(self, task: FitProblem, known: Floats, plain: Floats) -> None:
        self.box, self.known, self.is_open = task.box, known, np.isnan(known)
        self.random = np.random.default_rng(0)
        self.turn_to(evaluator := task.evaluator(plain))
        self.pool = suggestions(task.data, self.random)
        affordable = 6e7 / evaluator.work if evaluator.residual_count else 0
        self.budget = int(min(max(affordable, 100), 400 * self.is_open.sum()))
        self.zero = rounding_of(task.data)

    def turn_to(self, evaluator: Evaluator) -> None:
        self.evaluator = evaluator
        evaluator.begin(Watch(math.inf, math.inf, progress=False))

    def draw(self, count: int) -> Floats:
        """Return `count` candidates. Within two bounds, half are spread evenly."""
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
        return np.where(self.is_open, drawn, self.known)

    def vary(self, parents: list[Floats], count: int) -> Floats:
        """Return copies of the `parents` in which some parameters are drawn anew."""
        copies = np.array(parents)[self.random.integers(len(parents), size=count)]
        is_new = self.random.random(copies.shape) < min(0.5, 3 / self.is_open.sum())
        return np.where(is_new, self.draw(count), copies)

    def rank(self, starts: Iterable[Floats], tolerances: Tolerances) -> Ranked:
        """Return where a search leads from each of the `starts`, the best first."""
        ends = []
        for start in starts:
            run = Run(_METHOD, start, tolerances)
            with _forgiving():
                run.advance(self.evaluator)
                if run.value < math.inf:
                    ends.append((run.value, run.x.copy()))
        return sorted(ends, key=lambda end: end[0])

    def canonical_form(self, ranked: Ranked) -> Floats:
        """Of the points that fit equally well, return one with small and positive parameters."""
        level = ranked[0][0] * (1 + 1e-7) + self.zero
        best = min((p for value, p in ranked if value <= level), key=preference_penalty)
        return canonical_equivalent(best, self.box, self._value, level)

    def _value(self, p: Floats) -> float:
        with _forgiving():
            return self.evaluator.value(p)
        return math.nan

    def without_aliases(self, p: Floats, x: Floats) -> Floats:
        """Return a fit as good as p in which no wave is too quick for the spacing of x."""
        level = self.evaluator.value(p) * 1.01 + self.zero  # A very quick one fits rounding too.
        for j in np.flatnonzero(self.is_open).tolist():
            for alias in aliases(p, j, x):
                if self.box is not None and (alias != np.clip(alias, *self.box)).any():
                    continue
                for value, q in self.rank([alias], _FULLY):
                    has_stayed = abs(q[j] - alias[j]) < 1e-3 * min(abs(q[j] - p[j]), abs(q[j]))
                    if value <= level and has_stayed:
                        p = self.canonical_form([(value, q)])
        return p


def _distinct(ranked: Ranked, count: int) -> list[Floats]:
    """Return the best points, but no more than two with the same value."""
    values = [value for value, _ in ranked]
    kept = [p for i, (value, p) in enumerate(ranked) if i < 2 or value > values[i - 2] * (1 + 1e-9)]
    return kept[:count]
