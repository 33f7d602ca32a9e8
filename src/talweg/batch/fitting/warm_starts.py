"""Warm starts for fits without `p0`, from pilot data sets that get the full search for a start.

That search costs as much as a thousand fits, so the pilot's solution is the start for the other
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
from talweg.batch.state import BatchState
from talweg.fitting.predictors import numeric_parts
from talweg.fitting.problem import FitProblem
from talweg.fitting.symmetry import canonical_form, preference_penalty
from talweg.native.kernel import Floats, Integers
from talweg.verdict.verdict import Verdict

_BLOCK_BYTES = 1 << 24
_TRIAL_SIZE = 64  # A start that suits none of so many data sets is not tried on the rest.
_MAX_UNEXPLAINED = 0.5  # Beside a weaker fit, a better one could hide in the noise.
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
    ends, canonical = tried.outcomes.x, tried.outcomes.x.copy()
    measures = _measure_all(fits, which, tried.outcomes, canonical)
    if len(changed := np.flatnonzero(_is_plausible(measures) & (canonical != ends).any(axis=1))):
        tried.merge(changed, solve(which[changed], canonical[changed]))
        measures[~_is_well_determined(tried.outcomes)] = math.inf
    return tried, measures


def _is_well_determined(outcomes: Outcomes) -> np.ndarray:
    """Return whether each fit is a minimum that determines all parameters, with points to spare."""
    is_determined = np.isfinite(outcomes.extra).all(axis=1) & (outcomes.extra[:, DOF] > 0)
    return is_determined & (outcomes.codes == _MINIMUM)


def _is_plausible(measures: Floats) -> np.ndarray:
    return measures[:, _UNEXPLAINED] <= _MAX_UNEXPLAINED


def _measure_all(
    fits: FitProblems, which: Integers, outcomes: Outcomes, canonical: Floats | None = None
) -> Floats:
    """Return a row of measures for each fit, and put its canonical form in `canonical`."""
    measures = np.full((len(which), _MEASURES), math.inf)
    for i in np.flatnonzero(_is_well_determined(outcomes)).tolist():
        problem, p = fits.fit_problem(which[i]), outcomes.x[i]
        row, dof = measures[i], outcomes.extra[i, DOF]
        row[_UNEXPLAINED], row[_VARIANCE], row[_AUTOCORRELATION] = _lack_of_fit(problem, p, dof)
        if canonical is not None and measures[i, _UNEXPLAINED] <= _MAX_UNEXPLAINED:
            canonical[i] = canonical_form(problem, p)
    measures[:, _PENALTY] = preference_penalty(outcomes.x if canonical is None else canonical)
    return measures


def _lack_of_fit(problem: FitProblem, p: Floats, dof: float) -> tuple[float, float, float]:
    """Return the unexplained fraction of the variation, the variance, and the autocorrelation.

    The last is 2 over the Durbin-Watson statistic: 1 for white noise, and more if neighbouring
    residuals are alike. Each reveals some missed signal that the others do not.
    """
    data = problem.data
    r = data.weigh(problem.misfits(p))
    for x in list(numeric_parts(data.x).values())[:1]:
        if x.shape[-1:] == r.shape:
            r = r[x.reshape(-1, len(r))[0].argsort()]
    squares, steps = float(r @ r), r[1:] - r[:-1]
    variation, roughness = data.variation(), float(steps @ steps)
    share = squares / variation if variation else math.inf
    return share, squares / dof, 2 * squares / roughness if roughness else 1.0
