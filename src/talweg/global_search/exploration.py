"""The stages of a global search: multistart, clustering, and differential evolution."""

import math
import time

import numpy as np

from talweg.batch.engine import Engine
from talweg.batch.minimizations import Minimizations
from talweg.batch.outcomes import CODES, Outcomes, Pending
from talweg.batch.rows import BatchedArray
from talweg.batch.state import BatchState
from talweg.errors import DomainError
from talweg.global_search.differential_evolution import Population
from talweg.global_search.grouping import group
from talweg.global_search.minima import DistinctMinima, GlobalResult
from talweg.native.kernel import Floats, Integers
from talweg.native.vectors import EPS
from talweg.problem.blackbox.noise import measure_noise
from talweg.problem.bounds import Box
from talweg.problem.evaluator import Evaluator
from talweg.solve.result import Result
from talweg.verdict.thresholds import CLEAR, SIGNIFICANT
from talweg.verdict.verdict import Verdict

MAX_TRIALS = 200_000
"""The most trial vectors that differential evolution tries, unless `hops` gives their number."""
MULTIMODAL = 0.01
"""Differential evolution follows if more than this fraction of the starts end at a unique point."""

_SAME = 1e-7  # Points are the same within this share of the box,
_NEAR = 0.01  # or within this one, if the function is no higher at these shares of the way:
_BETWEEN = (0.382, 0.707, 0.137)
_MOST_PAIRS = 2000
# End points that the batch's tests left undecided get the thorough tests, which are slow, up to:
_MOST_RARE = 2  # so many that at most one start reached,
_MOST_COMMON = 64  # and so many that several did.
_MINIMUM, _WAITING = CODES[Verdict.MINIMUM], Pending.WAITING.value
_OFF_PATH, _INCONCLUSIVE = Pending.OFF_PATH.value, Pending.INCONCLUSIVE.value


class GlobalSearch:
    """Local searches of one function in a box, the first from the starts of `batch`."""

    def __init__(self, engine: Engine, batch: Minimizations, box: Box) -> None:
        self.engine, self.batch, self.box = engine, batch, box
        self.states: list[BatchState] = []
        self.lowest, self.is_finished = math.inf, False
        self._starts: list[Floats] = []
        self._evaluator: Evaluator | None = None
        self._widths = box.upper - box.lower
        engine.budget.describe = self._describe

    def run(self, hops: int | None, random: np.random.Generator) -> None:
        """Search from the starts, then from `hops` trial vectors, or by default until converged."""
        x, fun = self._search(self.batch.starts.take(np.arange(self.batch.count)))
        self.states[0].raise_if_broken()
        labels = self._merged(self._labels(x, fun), self.states[0].outcomes)
        is_multimodal = np.count_nonzero(self._count_labels(labels)[1] == 1) > MULTIMODAL * len(fun)
        left = MAX_TRIALS * is_multimodal if hops is None else hops
        bests = _representatives(labels, fun)
        if left and len(bests):
            population = Population(x[bests], fun[bests], self.box, random)
            while left and not (hops is None and population.has_converged):
                starts = population.trial_vectors()[:left]
                left -= len(starts)
                population.select(*self._search(starts))
        self.is_finished = True

    def conclude(self, seconds: float) -> GlobalResult:
        """Return the result, with about so many `seconds` for thorough verdicts."""
        ends = Outcomes(*map(np.concatenate, zip(*(state.outcomes for state in self.states))))
        ends.fun[:] = self._usable_values(ends)
        labels = self._labels(ends.x, ends.fun)
        if seconds:
            labels = self._merged(labels, ends)
        best = self._examine(ends, labels, time.perf_counter() + seconds)
        best.nit, best.nfev = int(ends.nit.sum()), int(ends.nfev.sum())
        return GlobalResult(best, self._distinct_minima(ends, labels))

    def _batch_from(self, starts: Floats) -> Minimizations:
        rows = BatchedArray(starts, 1, (len(starts),))
        return self.batch.with_inputs(len(starts), [rows, self.batch.boxes])

    def _search(self, starts: Floats) -> tuple[Floats, Floats]:
        """Return the final points of local searches from these starts, and their usable values."""
        batch = self._batch_from(starts)
        state = BatchState(batch)
        self.states.append(state)
        self._starts.append(starts)
        try:
            self.engine.search(batch, state, check=len(self.states) == 1)
        finally:
            values = self._usable_values(state.outcomes)
            self.lowest = np.fmin.reduce(values, initial=self.lowest)
        return state.outcomes.x, values

    def _usable_values(self, ends: Outcomes) -> Floats:
        """Return the values, with NaN for an end that is unknown or may break a constraint."""
        codes = ends.codes
        if self.batch.constraints:
            return np.where(codes == _MINIMUM, ends.fun, np.nan)
        never_began = (codes == CODES[Verdict.UNDEFINED]) & (ends.nit == 0)
        return np.where((codes == _WAITING) | (codes == _OFF_PATH) | never_began, np.nan, ends.fun)

    def _labels(self, x: Floats, fun: Floats) -> Integers:
        """Cluster the end points x, and return the cluster of each, or -1 if `fun` is unusable."""
        labels, is_usable = np.full(len(x), -1), fun < np.inf
        labels[is_usable] = group(x[is_usable], _SAME * self._widths)
        return labels

    def _merged(self, labels: Integers, ends: Outcomes) -> Integers:
        """Merge nearby clusters with no barrier between, left by flat minima or a loose `tol`."""
        bests = _representatives(labels, ends.fun)
        bests = bests[np.isin(ends.codes[bests], (_MINIMUM, _INCONCLUSIVE))]
        if len(bests) > 1 and self._noise_at(ends, bests[0]):
            return self._merged_within_noise(labels, ends, bests)
        near = _NEAR * self._widths
        bests = bests[np.argsort(group(ends.x[bests], near), kind="stable")]
        are_near = (np.abs(np.diff(ends.x[bests], axis=0)) <= near).all(axis=1)
        pairs = np.flatnonzero(are_near)[:_MOST_PAIRS]
        if not len(pairs):
            return labels
        names = np.append(np.arange(labels.max() + 1), -1)
        for a, b in zip(bests[pairs], bests[pairs + 1]):
            if self._are_joined(ends, a, b, 0.0):
                names[labels[b]] = names[labels[a]]
        return names[labels]

    def _merged_within_noise(self, labels: Integers, ends: Outcomes, bests: Integers) -> Integers:
        """Merge each cluster with the nearest lower one from which only noise sets it apart."""
        names = np.append(np.arange(labels.max() + 1), -1)
        kept, margins = bests[:0], np.empty(0)
        for b in bests:
            alike = np.flatnonzero(ends.fun[b] - ends.fun[kept] <= margins)
            if len(alike):
                offsets = (ends.x[kept[alike]] - ends.x[b]) / np.where(
                    self._widths, self._widths, 1
                )
                k = alike[np.linalg.norm(offsets, axis=1).argmin()]
                if self._are_joined(ends, kept[k], b, margins[k]):
                    names[labels[b]] = labels[kept[k]]
                    continue
            # Each of two ends may lie a significant decrease above the minimum, or be lucky.
            margins = np.append(margins, 2 * SIGNIFICANT * self._noise_at(ends, b))
            kept = np.append(kept, b)
        return names[labels]

    def _are_joined(self, ends: Outcomes, a: int, b: int, margin: float) -> bool:
        """Whether no barrier of more than `margin`, or than rounding, parts two ends."""
        top, x, way = max(ends.fun[a], ends.fun[b]), ends.x[a], ends.x[b] - ends.x[a]
        evaluator, highest = self._evaluator_at(x), top + max(margin, 1e-13 * abs(top))
        with evaluator.probing():
            return all(evaluator.value(x + t * way) <= highest for t in _BETWEEN)

    def _noise_at(self, ends: Outcomes, end: int) -> float:
        """Return the noise of a black box at this end, if it exceeds rounding."""
        x, f = ends.x[end], ends.fun[end]
        if (evaluator := self._evaluator_at(x)).objective.traced:
            return 0.0
        with evaluator.probing():
            noise = measure_noise(evaluator.value, x, f, self._widths, self.box).absolute
        return noise if noise > CLEAR * EPS * abs(f) else 0.0

    def _evaluator_at(self, x: Floats) -> Evaluator:
        if self._evaluator is None:
            self._evaluator = Evaluator(self.batch.problem(0)[0], x, self.batch.settings.trace)
        return self._evaluator

    def _examine(self, ends: Outcomes, labels: Integers, deadline: float) -> Result:
        """Repeat in Python the best search and the main inconclusive ones. Return the best."""
        bests, starts = _representatives(labels, ends.fun), np.concatenate(self._starts)
        is_proven = np.isin(labels[bests], labels[ends.codes == _MINIMUM])
        is_inconclusive = (ends.codes[bests] == _INCONCLUSIVE) & ~is_proven
        is_common = self._count_labels(labels)[1][labels[bests]] > 1
        # Where searches stop on a plateau or along a ring, each does so at a point of its own.
        rare, common = (bests[is_inconclusive & kind] for kind in (~is_common, is_common))
        chosen = [*bests[:1], *rare[:_MOST_RARE], *common[:_MOST_COMMON]] or [0]
        results: list[Result] = []
        for end in dict.fromkeys(chosen):
            seconds = max(deadline - time.perf_counter(), 0.0)
            if results and not seconds:
                break
            # Under noise, a search from the same start may end in another basin.
            is_repeated = labels[end] < 0 or (seconds and not self._noise_at(ends, end))
            start = starts[end] if is_repeated else ends.x[end]
            try:
                results.append(result := self._batch_from(start[None]).result_of(0, seconds))
            except DomainError as error:
                error.args = (f"No start leads to a finite value. {error}",)
                raise
            if result.success:
                self._move(ends, labels, end, result)
        return min(results, key=lambda result: result.run.value)

    def _move(self, ends: Outcomes, labels: Integers, end: int, result: Result) -> None:
        """Note that the searches of one group lead to the minimum in `result`."""
        x, same = result.run.x, labels == labels[end]
        is_there = (np.abs(ends.x - x) <= _SAME * self._widths).all(axis=1) & (labels >= 0)
        ends.x[end], ends.fun[end], ends.codes[end] = x, result.run.value, _MINIMUM
        if labels[end] >= 0 and is_there.any():
            labels[same] = labels[is_there.argmax()]

    def _count_labels(self, labels: Integers) -> tuple[Integers, Integers]:
        """Return how many of all searches, and how many of the starts, have each label."""
        size, first = labels.max() + 2, labels[: self.batch.count]
        return np.bincount(labels + 1)[1:], np.bincount(first + 1, minlength=size)[1:]

    def _distinct_minima(self, ends: Outcomes, labels: Integers) -> DistinctMinima:
        starts, (reached, from_starts) = self.batch.count, self._count_labels(labels)
        bests = _representatives(np.where(ends.codes == _MINIMUM, labels, -1), ends.fun)
        found = labels[bests]
        candidates = np.union1d(found, labels[(ends.codes == _INCONCLUSIVE) & (labels >= 0)])
        return DistinctMinima(
            ends.x[bests],
            ends.fun[bests],
            reached[found],
            from_starts[found],
            starts,
            hops=len(labels) - starts,
            unsettled=starts - int(from_starts[found].sum()),
            chance_of_more=int(np.count_nonzero(from_starts[candidates] == 1)) / starts,
            is_cut_short=not self.is_finished,
        )

    def _describe(self) -> str:
        if self.lowest == math.inf:
            return self.states[0].describe() if self.states else "starting"
        best = self.batch.function.sign * self.lowest
        return f"{sum(map(len, self._starts)):,} searches, best value {best:.9g}"


def _representatives(labels: Integers, fun: Floats) -> Integers:
    """Return the lowest member of each group, in ascending order."""
    order = np.argsort(fun, kind="stable")
    order = order[labels[order] >= 0]
    return order[np.sort(np.unique(labels[order], return_index=True)[1])]
