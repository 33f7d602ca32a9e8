"""The values that the data suggest for the parameters of any model."""

import math

import numpy as np

from talweg.fitting.observations import Observations
from talweg.fitting.predictors import numeric_parts
from talweg.native.kernel import Floats


def predictors_of(data: Observations) -> list[Floats]:
    """Return the first few predictors that have a number for each point."""
    m = data.y.size
    arrays = [part for part in numeric_parts(data.x).values() if part.size % m == 0]
    if data.row_axis is not None:
        arrays = [np.moveaxis(data.x, data.row_axis, -1)]
    return [row for part in arrays for row in part.reshape(-1, m).astype(float)][:20]


def suggestions(data: Observations, random: np.random.Generator, count: int = 1000) -> Floats:
    """Return values that a parameter may have: a place, a width, a rate, a height or a number."""

    def spread(size: float, lowest: float, highest: float) -> Floats:
        signs = random.choice([1.0, 1.0, 1.0, -1.0], count)
        return signs * size * 10 ** random.uniform(lowest, highest, count)

    y = data.y.ravel()
    groups = [spread(1, -0.7, 0.7), spread(1, -0.7, 0.7), spread(1, -9, 9)]
    groups.append(spread(np.abs(y).max(), -1, 0.5))
    predictors = predictors_of(data)
    suggested = []
    for x in predictors:
        if (width := float(np.ptp(x))) > 0:
            prominence = (y - np.median(y)) ** 2 + 1e-300
            suggested += [
                random.choice(x, count),
                random.choice(x, count, p=prominence / prominence.sum()),
                spread(width, -2.3, 0.3),
                spread(np.abs(x).max(), -3, 1.3),
                spread(1 / width, -0.7, 2),
                spread(1 / np.abs(x).max(), -0.5, 1) ** random.integers(1, 4, count),
                random.choice(_rhythms(x, y), count),
            ]
    return np.concatenate([*groups * max(1, len(predictors)), *suggested])


def _rhythms(x: Floats, y: Floats) -> Floats:
    """Return the strongest oscillations of y, as angular frequencies, frequencies and periods."""
    x, y = x[:2000] - x.min(), y[:2000]
    gaps = np.diff(np.unique(x))
    if not len(gaps):
        return np.ones(1)
    lowest = math.pi / np.ptp(x) / 2
    highest = min(math.pi / np.quantile(gaps, 0.1), 4 * len(x) * lowest * 2, 4000 * lowest)
    rates = np.arange(lowest, highest + lowest / 2, lowest)
    rest = y - np.polyval(np.polyfit(x / x.max(), y, 1), x / x.max())
    side = math.isqrt(len(rates)) + 1  # Each wave is the product of a coarse and a fine one.
    coarse, fine = (np.exp(1j * np.outer(own, x)) for own in (rates[::side], rates[:side] - lowest))
    power = abs(np.einsum("ik,jk->ij", coarse * rest, fine)).ravel()[: len(rates)]
    is_peak = (power >= np.roll(power, 1)) & (power >= np.roll(power, -1))
    strongest = rates[np.argsort(-power * is_peak)[:3]]
    strongest = np.append(strongest, strongest[0])
    return np.concatenate([strongest, strongest / math.tau, math.tau / strongest])
