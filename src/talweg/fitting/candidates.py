"""Candidate values for the parameters of any model, from the scales and spectrum of the data."""

import math

import numpy as np

from talweg.fitting.observations import Observations
from talweg.fitting.predictors import numeric_parts
from talweg.native.kernel import Floats


def predictors_of(data: Observations) -> list[Floats]:
    """Return the first few predictors that have a number for each point."""
    m = data.y.size
    parts = numeric_parts(data.x).values()
    arrays = [part for part in parts if part.size % m == 0 and part.shape[-1:] != (m / 2,)]
    # Two responses may lie end to end, as the parts of complex data do.
    arrays += [np.tile(part, 2) for part in parts if part.shape[-1:] == (m / 2,)]
    if data.row_axis is not None:
        arrays = [np.moveaxis(data.x, data.row_axis, -1)]
    return [row for part in arrays for row in part.reshape(-1, m).astype(float)][:20]


def candidate_values(data: Observations, random: np.random.Generator, count: int = 1000) -> Floats:
    """Return a pool of plausible locations, widths, rates, amplitudes and dimensionless numbers."""

    def log_uniform(size: float, lowest: float, highest: float) -> Floats:
        signs = random.choice([1.0, 1.0, 1.0, -1.0], count)
        return signs * size * 10 ** random.uniform(lowest, highest, count)

    y = data.y.ravel()
    groups = [log_uniform(1, -0.7, 0.7), log_uniform(1, -0.7, 0.7), log_uniform(1, -9, 9)]
    groups.append(log_uniform(np.abs(y).max(), -1, 0.5))
    predictors = predictors_of(data)
    suggested = []
    for x in predictors:
        if (width := float(np.ptp(x))) > 0:
            prominence = (y - np.median(y)) ** 2 + 1e-300
            suggested += [
                random.choice(x, count),
                random.choice(x, count, p=prominence / prominence.sum()),
                log_uniform(width, -2.3, 0.3),
                log_uniform(np.abs(x).max(), -3, 1.3),
                log_uniform(1 / width, -0.7, 2),
                log_uniform(1 / np.abs(x).max(), -0.5, 1) ** random.integers(1, 4, count),
                random.choice(_dominant_frequencies(x, y), count),
            ]
    return np.concatenate([*groups * max(1, len(predictors)), *suggested])


def _dominant_frequencies(x: Floats, y: Floats) -> Floats:
    """Return the peaks of the periodogram of y, as angular frequencies, frequencies and periods."""
    x, y = x[:2000] - x.min(), y[:2000]
    gaps = np.diff(np.unique(x))
    if not len(gaps):
        return np.ones(1)
    lowest = math.pi / np.ptp(x) / 2
    highest = min(math.pi / np.quantile(gaps, 0.1), 4 * len(x) * lowest * 2, 4000 * lowest)
    omegas = np.arange(lowest, highest + lowest / 2, lowest)
    detrended = y - np.polyval(np.polyfit(x / x.max(), y, 1), x / x.max())
    side = math.isqrt(len(omegas)) + 1  # Each exp(iωx) is a coarse factor times a fine one.
    factors = omegas[::side], omegas[:side] - lowest
    coarse, fine = (np.exp(1j * np.outer(own, x)) for own in factors)
    power = abs(np.einsum("ik,jk->ij", coarse * detrended, fine)).ravel()[: len(omegas)]
    is_peak = (power >= np.roll(power, 1)) & (power >= np.roll(power, -1))
    strongest = omegas[np.argsort(-power * is_peak)[:3]]
    strongest = np.append(strongest, strongest[0])
    return np.concatenate([strongest, strongest / math.tau, math.tau / strongest])
