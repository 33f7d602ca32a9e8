"""Warm starts for fits that were given no start, from pilot data sets that are searched in full.

A search for a start costs as much as a thousand fits. So what it finds is tried on the other data
sets. Those fits stand if full searches cannot improve on the worst of them.
"""

import math

import numpy as np

from talweg.batch.engine import Engine
from talweg.batch.fitting.fits import DOF, FitProblems
from talweg.batch.outcomes import CODES, Open, Outcomes
from talweg.batch.report import Report
from talweg.fitting.predictors import numeric_parts
from talweg.fitting.problem import FitProblem
from talweg.fitting.symmetry import canonical_form, preference_penalty
from talweg.native.kernel import Floats, Integers
from talweg.verdict.verdict import Verdict

_BLOCK_BYTES = 1 << 24
_TRIAL = 64  # A start that suits none of so many data sets is not tried on the rest.
_MOST_UNEXPLAINED = 0.5  # Beside a weaker fit, a better one could hide in the noise.
_MOST_MISLED = 0.01  # The share of the fits that may prove to be poor minima.
_EXACT = 1e-20  # The share that rounding leaves unexplained.
_MEASURES, _SHARE = 4, 0
_MINIMUM = CODES[Verdict.MINIMUM]


def solve_with_warm_starts(engine: Engine, fits: FitProblems, report: Report) -> None:
    """Solve all `fits`, searching for the starts of as few as will do."""
    most, may_borrow = fits.most_within(_BLOCK_BYTES), True
    for first in range(0, fits.count, most):
        left = np.arange(first, min(first + most, fits.count))
        while may_borrow and len(left) > _MEASURES:
            pilot, left = left[[len(left) // 2]], np.delete(left, len(left) // 2)
            engine.solve_alone(fits, report, int(pilot[0]))
            own = report.part(pilot)
            if _is_plausible(_measure_all(fits, pilot, own.outcomes)):
                may_borrow = _warm_start(engine, fits, report, own.outcomes.x[0], left)
                left = left[report.outcomes.codes[left] == Open.WAITING]
        for problem in left.tolist():
            engine.solve_alone(fits, report, problem)


def _warm_start(
    engine: Engine, fits: FitProblems, report: Report, p: Floats, left: Integers
) -> bool:
    """Settle the fits that the start p suits. Return False if the model has deceptive minima."""
    step = len(left) // _TRIAL + 1
    if step > 1 and not _is_plausible(_try(engine, fits, left[::step], p)[1]).any():
        return True
    tried, measures = _try(engine, fits, left, p)
    is_open = _is_plausible(measures)
    patience = _MOST_MISLED * np.count_nonzero(is_open)
    is_confirmed = np.zeros(len(left), bool)
    for measure in measures.T:
        for i in np.argsort(-measure).tolist():
            if is_open[i]:
                engine.solve_alone(fits, report, int(left[i]))
                is_open[i] = False
                is_confirmed[i] = _is_as_good(tried.outcomes, i, report.outcomes, left[i], measures)
                patience -= not is_confirmed[i]
            if patience < 0:
                return False
            if is_confirmed[i]:
                break
    report.absorb(left[is_open], tried.part(np.flatnonzero(is_open)))
    return True


def _is_as_good(ours: Outcomes, i: int, searched: Outcomes, j: int, measures: Floats) -> bool:
    is_as_low = ours.fun[i] <= searched.fun[j] * (1 + 1e-6) or measures[i, _SHARE] <= _EXACT
    return is_as_low and preference_penalty(ours.x[i]) <= preference_penalty(searched.x[j]) + 1e-3


def _try(engine: Engine, fits: FitProblems, which: Integers, p: Floats) -> tuple[Report, Floats]:
    """Return the fits of some data sets from p, in their canonical form, and their measures."""

    def solve(which: Integers, starts: Floats) -> Report:
        started = fits.starting_at(which, starts)
        report = Report(started)
        report.has_answered = True  # What the model raises is heard when a fit is solved alone.
        engine.search(started, report)
        return report

    tried = solve(which, np.where(fits.unknown, p, fits.starts_of(which)))
    ends, plain = tried.outcomes.x, tried.outcomes.x.copy()
    measures = _measure_all(fits, which, tried.outcomes, plain)
    if len(odd := np.flatnonzero(_is_plausible(measures) & (plain != ends).any(axis=1))):
        tried.absorb(odd, solve(which[odd], plain[odd]))
        measures[~_is_sound(tried.outcomes)] = math.inf
    return tried, measures


def _is_sound(outcomes: Outcomes) -> np.ndarray:
    """Return whether each fit is a minimum that determines all parameters, with points to spare."""
    is_determined = np.isfinite(outcomes.extra).all(axis=1) & (outcomes.extra[:, DOF] > 0)
    return is_determined & (outcomes.codes == _MINIMUM)


def _is_plausible(measures: Floats) -> np.ndarray:
    return measures[:, _SHARE] <= _MOST_UNEXPLAINED


def _measure_all(
    fits: FitProblems, which: Integers, outcomes: Outcomes, plain: Floats | None = None
) -> Floats:
    """Return a row of measures for each fit, and put its canonical form in `plain`."""
    measures = np.full((len(which), _MEASURES), math.inf)
    for i in np.flatnonzero(_is_sound(outcomes)).tolist():
        task, p = fits.fit_problem(which[i]), outcomes.x[i]
        measures[i, :-1] = _misfit(task, p, outcomes.extra[i, DOF])
        if plain is not None and measures[i, _SHARE] <= _MOST_UNEXPLAINED:
            plain[i] = canonical_form(task, p)
    measures[:, -1] = preference_penalty(outcomes.x if plain is None else plain)
    return measures


def _misfit(task: FitProblem, p: Floats, dof: float) -> tuple[float, float, float]:
    """Return the share of the variation that a fit leaves, its variance, and its pattern.

    The last is 1 for white noise, and more if neighbours miss alike. Each shows some missed signal
    that the others hide.
    """
    data = task.data
    r = data.weigh(task.misfits(p))
    for x in list(numeric_parts(data.x).values())[:1]:
        if x.shape[-1:] == r.shape:
            r = r[x.reshape(-1, len(r))[0].argsort()]
    squares, steps = float(r @ r), r[1:] - r[:-1]
    variation, roughness = data.variation(), float(steps @ steps)
    share = squares / variation if variation else math.inf
    return share, squares / dof, 2 * squares / roughness if roughness else 1.0
