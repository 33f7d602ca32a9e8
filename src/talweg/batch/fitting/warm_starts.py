"""Warm starts for fits without `p0`, from pilot data sets that get the full search for a start.

That search costs as much as hundreds of fits, so the pilot's solution is the start for the other
data sets. A warm start may end at a poor local minimum, so its fits are ranked by four measures:
the unexplained fraction of the variation, the residual variance, the autocorrelation of the
residuals, and a penalty on large or negative parameters. The worst fit by each measure gets the
full search too. If that finds nothing better, all are accepted. Otherwise the next worst is tried.
"""

import math

import numpy as np

from talweg.batch.engine import Engine
from talweg.batch.fitting.fits import DOF, FitProblems
from talweg.batch.outcomes import CODES, Outcomes, Pending
from talweg.batch.rows import BatchedArray
from talweg.batch.state import BatchState
from talweg.fitting.predictors import numeric_parts
from talweg.fitting.scatter import MAX_UNEXPLAINED
from talweg.fitting.symmetry import canonical_form, preference_penalty
from talweg.native.kernel import Floats, Integers
from talweg.verdict.verdict import Verdict

_BLOCK_BYTES = 1 << 24
_TRIAL_SIZE = 64  # A start that suits none of so many data sets is not tried on the rest.
_MAX_POOR_MINIMA = 0.01  # The share of the fits that may prove to be poor minima.
_EXACT = 1e-20  # The share that rounding leaves unexplained.
_MEASURES = 4
_UNEXPLAINED, _VARIANCE, _AUTOCORRELATION, _PENALTY = range(_MEASURES)  # Higher is worse.
_MINIMUM = CODES[Verdict.MINIMUM]


def solve_with_warm_starts(engine: Engine, fits: FitProblems, state: BatchState) -> None:
    """Solve all `fits`, searching for the starts of as few as will do."""
    most, may_warm_start = fits.count_within(_BLOCK_BYTES), True
    for first in range(0, fits.count, most):
        left = np.arange(first, min(first + most, fits.count))
        while may_warm_start and len(left) > _MEASURES:
            pilot, left = left[[len(left) // 2]], np.delete(left, len(left) // 2)
            engine.solve_alone(fits, state, int(pilot[0]))
            own = state.part(pilot)
            if _is_plausible(_measure_all(fits, pilot, own.outcomes)):
                may_warm_start = _warm_start(engine, fits, state, own.outcomes.x[0], left)
                left = left[state.outcomes.codes[left] == Pending.WAITING]
        for problem in left.tolist():
            engine.solve_alone(fits, state, problem)


def _warm_start(
    engine: Engine, fits: FitProblems, state: BatchState, p: Floats, left: Integers
) -> bool:
    """Solve the fits that converge well from p. Return False if too many reach poor minima."""
    step = len(left) // _TRIAL_SIZE + 1
    if step > 1 and not _is_plausible(_fit_from(engine, fits, left[::step], p)[1]).any():
        return True
    tried, measures = _fit_from(engine, fits, left, p)
    is_unchecked = _is_plausible(measures)
    allowed_failures = _MAX_POOR_MINIMA * np.count_nonzero(is_unchecked)
    is_confirmed = np.zeros(len(left), bool)
    for measure in measures.T:
        for i in np.argsort(-measure).tolist():
            if is_unchecked[i]:
                engine.solve_alone(fits, state, int(left[i]))
                is_unchecked[i] = False
                is_confirmed[i] = _is_as_good(tried.outcomes, i, state.outcomes, left[i], measures)
                allowed_failures -= not is_confirmed[i]
            if allowed_failures < 0:
                return False
            if is_confirmed[i]:
                break
    state.merge(left[is_unchecked], tried.part(np.flatnonzero(is_unchecked)))
    return True


def _is_as_good(ours: Outcomes, i: int, searched: Outcomes, j: int, measures: Floats) -> bool:
    is_as_low = ours.fun[i] <= searched.fun[j] * (1 + 1e-6) or measures[i, _UNEXPLAINED] <= _EXACT
    return is_as_low and preference_penalty(ours.x[i]) <= preference_penalty(searched.x[j]) + 1e-3


def _fit_from(
    engine: Engine, fits: FitProblems, which: Integers, p: Floats
) -> tuple[BatchState, Floats]:
    """Return the fits of some data sets from p, in their canonical form, and their measures."""

    def solve(which: Integers, starts: Floats) -> BatchState:
        started = fits.starting_at(which, starts)
        state = BatchState(started)
        state.has_evaluated = True  # An exception is reported when a fit is solved alone.
        engine.search(started, state)
        return state

    tried = solve(which, np.where(fits.unknown, p, fits.starts_of(which)))
    measures = _measure_all(fits, which, tried.outcomes)
    plausible = np.flatnonzero(_is_plausible(measures))
    ends = tried.outcomes.x[plausible]
    canonical = _canonical_forms(fits, which[plausible], ends)
    measures[plausible, _PENALTY] = preference_penalty(canonical)
    if (is_changed := (canonical != ends).any(axis=1)).any():
        changed = plausible[is_changed]
        tried.merge(changed, solve(which[changed], canonical[is_changed]))
        measures[~_is_well_determined(tried.outcomes)] = math.inf
    return tried, measures


def _is_well_determined(outcomes: Outcomes) -> np.ndarray:
    """Return whether each fit is a minimum that determines all parameters, with points to spare."""
    is_determined = np.isfinite(outcomes.extra).all(axis=1) & (outcomes.extra[:, DOF] > 0)
    return is_determined & (outcomes.codes == _MINIMUM)


def _is_plausible(measures: Floats) -> np.ndarray:
    return measures[:, _UNEXPLAINED] <= MAX_UNEXPLAINED


def _measure_all(fits: FitProblems, which: Integers, outcomes: Outcomes) -> Floats:
    """Return a row of measures for each fit."""
    measures = np.full((len(which), _MEASURES), math.inf)
    measures[:, _PENALTY] = preference_penalty(outcomes.x)
    if len(sound := np.flatnonzero(_is_well_determined(outcomes))):
        ended = fits.starting_at(which[sound], outcomes.x[sound])
        for rows, part in ended.by_shape() if ended.is_ragged else [(slice(None), ended)]:
            measures[sound[rows], :_PENALTY] = _lack_of_fit(part, outcomes.extra[sound[rows], DOF])
    return measures


def _lack_of_fit(fits: FitProblems, dof: Floats) -> Floats:
    """Return the unexplained fraction of the variation, the variance, and the autocorrelation.

    They are those at the starts of `fits`. The last is 2 over the Durbin-Watson statistic: 1 for
    white noise, and more if neighbouring residuals are alike. Each reveals some missed signal that
    the others do not.
    """
    everyone = np.arange(fits.count)
    r = np.reshape(fits.misfits_at(everyone, fits.starts_of(everyone)), (fits.count, -1))
    x, y, *weights = (
        a.take(everyone) if isinstance(a, BatchedArray) else a for a in fits.function.args
    )
    y, w = (np.reshape(a, (-1, r.shape[1])) for a in (y, *(weights or [np.ones(r.shape[1])])))
    is_used = (w != 0) & ~np.isnan(r)  # The others are padding, or are left out.
    r, w = np.where(is_used, r, 0.0), np.where(is_used, w, 0.0)
    centred = np.broadcast_to(y - y[:, :1], r.shape)  # Constant data then have no variation at all.
    centred = centred - np.average(centred, 1, w**2, keepdims=True)
    variation, squares = np.sum((w * centred) ** 2, axis=1), np.sum(r * r, axis=1)

    places: Floats = np.arange(r.shape[1], dtype=float)
    for part in list(numeric_parts(x).values())[:1]:
        if part.shape[-1:] == r.shape[1:]:
            rows = len(part) if isinstance(fits.function.args[0], BatchedArray) else 1
            places = part.reshape(rows, -1, r.shape[1])[:, 0]
    order = np.argsort(np.where(is_used, places, math.inf), axis=1, kind="stable")
    steps = np.diff(np.take_along_axis(r, order, 1), axis=1)
    roughness = np.sum(steps**2, axis=1, where=np.take_along_axis(is_used, order, 1)[:, 1:])
    with np.errstate(all="ignore"):
        share = np.where(variation > 0, squares / variation, math.inf)
        return np.stack([share, squares / dof, np.where(roughness, 2 * squares / roughness, 1)], 1)


def _canonical_forms(fits: FitProblems, which: Integers, ends: Floats) -> Floats:
    """Return the canonical form of each end, at the cost of a few if few would change.

    Whether a symmetry leads to a preferred point depends on the signs, and on whether a phase is
    large. So among ends of the same signs, the test goes down each parameter until one stays.
    """
    canonical, is_done = ends.copy(), np.zeros(len(ends), bool)
    kinds = np.unique(ends < 0, axis=0, return_inverse=True)[1].ravel()
    for kind in range(kinds.max(initial=-1) + 1):
        members = np.flatnonzero(kinds == kind)
        for column in np.abs(ends[members]).T:
            for i in members[np.argsort(-column)].tolist():
                if not is_done[i]:
                    canonical[i] = canonical_form(fits.fit_problem(which[i]), ends[i])
                    is_done[i] = True
                if np.array_equal(canonical[i], ends[i]):
                    break
    return canonical
