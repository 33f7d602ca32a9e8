"""Chooses among equivalent parameters: symmetries of sign and phase, and aliasing."""

import math
from collections.abc import Callable
from functools import cache
from itertools import combinations
from typing import Any

import numpy as np

from talweg.fitting.model import try_misfits
from talweg.fitting.observations import Observations
from talweg.fitting.problem import FitProblem
from talweg.native.kernel import Floats
from talweg.problem.bounds import Box


def canonical_form(problem: FitProblem, p: Floats) -> Floats:
    """Return p, or a point that fits as well with smaller and more positive parameters."""

    def squares(q: Floats) -> float:
        if (misfits := try_misfits(problem.model, problem.data, q)) is None:
            return math.nan
        r = problem.data.weigh(misfits)
        return float(r @ r)

    if 0 <= p.min() <= p.max() <= math.pi:
        return p
    level = squares(p) * (1 + 1e-7) + rounding_floor(problem.data)
    return canonical_equivalent(p, problem.box, squares, level)


def canonical_equivalent(
    p: Floats, box: Box | None, value: Callable[[Floats], float], level: float
) -> Floats:
    """Return the preferred change of p's signs and phases that keeps `value` near `level`.

    `value` gives NaN where the model fails.
    """

    def fits_as_well(equivalent: Floats) -> bool:
        return value(equivalent) <= level * (1 + 1e-4)

    def may_be_phase(j: int) -> bool:
        turn = math.tau * (np.arange(len(p)) == j)
        for equivalent in (p + turn, p - turn):
            if box is None or box.lower[j] <= equivalent[j] <= box.upper[j]:
                return fits_as_well(equivalent)
        return box is not None and box.upper[j] - box.lower[j] >= math.pi

    is_phase = np.array([may_be_phase(j) for j in range(len(p))])
    shifts = np.vstack([np.zeros(len(p)), math.pi * np.eye(len(p))[is_phase]])
    weights = np.where(is_phase, 1e-3, 1.0)  # Any phase will do for a positive amplitude.
    for _ in range(3 * len(p)):
        equivalents = (_signs(len(p))[:, None] * p + shifts).reshape(-1, len(p))
        if is_phase.any():  # Bounds may want it about zero, or above.
            turns = np.rint(equivalents / math.tau), np.floor(equivalents / math.tau)
            equivalents = np.vstack([equivalents - is_phase * math.tau * whole for whole in turns])
        to_beat = preference_penalty(p, weights) - 1e-9
        is_preferred = preference_penalty(equivalents, weights) < to_beat
        if box is not None:
            is_preferred &= (equivalents == np.clip(equivalents, *box)).all(axis=1)
        if (equivalent := next(filter(fits_as_well, equivalents[is_preferred]), None)) is None:
            break
        p = equivalent
    return p


def rounding_floor(data: Observations) -> float:
    """Return a sum of squares that rounding alone may leave."""
    y = data.weigh(data.y)
    return 1e-24 * float(y @ y)


def preference_penalty(p: Floats, weights: Floats | float = 1.0) -> Any:
    """Return a measure, along the last axis, that grows with large and with negative parameters."""
    return (weights * (np.log1p(abs(p)) + (p < 0))).sum(axis=-1)


@cache
def _signs(n: int) -> Floats:
    """Return rows of signs of which a few are negative."""
    counts = range(4 if n <= 12 else 2)
    chosen = (some for count in counts for some in combinations(range(n), count))
    return np.array([np.where(np.isin(range(n), some), -1.0, 1.0) for some in chosen])


def aliases(p: Floats, j: int, x: Floats) -> list[Floats]:
    """Return copies of p with parameter j folded below the Nyquist frequency of an even grid x."""
    gaps, folded = np.diff(np.unique(x)), []
    if not (len(gaps) and 1e-100 < abs(p[j]) < 1e100):
        return []
    steps = np.rint(gaps / gaps.min())
    if np.abs(gaps / gaps.min() - steps).max() > 0.01:
        return []
    for turn, power in ((math.tau, 1), (1, 1), (1, -1)):  # In radians, in turns, or a period.
        rate = turn * steps.sum() / gaps.sum()
        if abs(p[j]) ** power > rate / 2 and (alias := math.remainder(p[j] ** power, rate)):
            folded += [alias**power, -(alias**power)]
    return [np.where(np.arange(len(p)) == j, value, p) for value in folded]
