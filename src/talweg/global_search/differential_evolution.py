"""Memetic differential evolution: each trial vector is the start of a local search.

Differences between local minima have the scale and the directions of the function's oscillations,
however those are rotated. Other mutations resample one variable, as suits a nearly separable
function, or take a weighted mean of the minima, which estimates the bottom of a funnel.
"""

import numpy as np

from talweg.native.kernel import Floats
from talweg.problem.bounds import Box

_ELITE = 8  # Trials lean towards the lowest eighth.


class Population:
    """The best of some distinct points x. Each is replaced when its own trial ends lower."""

    def __init__(self, x: Floats, fun: Floats, box: Box, random: np.random.Generator) -> None:
        best = np.argsort(fun, kind="stable")[: 24 + 4 * min(x.shape[1], 50)]
        self.x, self.fun, self.box, self.random = x[best], fun[best], box, random
        # Generations since the best value improved, and trials that have found it again.
        self._stagnant = self._rediscoveries = 0

    @property
    def has_converged(self) -> bool:
        """Whether the best value has long stagnated, or trials keep finding it again."""
        size, n = self.x.shape
        is_confirmed = self._stagnant >= 3 and self._rediscoveries >= size * n / 20
        return is_confirmed or self._stagnant >= 4 + 2 * n

    def trial_vectors(self) -> Floats:
        """Return a trial vector for each member, by mutation and crossover."""
        x, random, (lower, upper) = self.x, self.random, self.box
        (size, n), width = x.shape, upper - lower
        rank, first, second = random.integers(size, size=(3, size))
        elite = x[np.argsort(self.fun)[rank // _ELITE]]
        uniform = lower + width * random.random(x.shape)
        weights = random.random((size, size)) ** 4
        scatter = 0.2 * width * 0.01 ** random.random((size, 1)) * random.standard_normal(x.shape)
        mutations: tuple[tuple[float, Floats], ...] = (  # Each with its share of the trials.
            (0.4, (x + elite + x[first] - x[second]) / 2),
            (0.3, np.where(np.arange(n) == random.integers(n, size=(size, 1)), uniform, x)),
            (0.1, np.where(random.random(x.shape) < 0.5, elite, x)),
            (0.1, weights @ x / weights.sum(axis=1, keepdims=True)),
            (0.1, elite + scatter),
        )
        shares, trials = zip(*mutations)
        chosen = np.searchsorted(np.cumsum(shares[:-1]), random.random(size))
        starts = np.array(trials)[chosen, np.arange(size)]
        # A start sets its variable's typical magnitude, which a rounded zero should not.
        starts[np.abs(starts) < 1e-7 * width] = 0.0
        return np.where((lower <= starts) & (starts <= upper), starts, uniform)

    def select(self, x: Floats, fun: Floats) -> None:
        """Replace each member whose trial ended lower. `fun` is NaN for a trial that failed."""
        lowest, tolerance = self.fun.min(), 1e-9 * np.abs(self.fun).max()
        with np.errstate(invalid="ignore"):
            if (fun < lowest - tolerance).any():
                self._stagnant = self._rediscoveries = 0
            else:
                self._stagnant += 1
                self._rediscoveries += int(np.count_nonzero(fun <= lowest + tolerance))
            # A copy of a member would only crowd out a different point.
            is_known = (np.abs(fun[:, None] - self.fun) <= tolerance).any(axis=1)
            is_known |= np.tril(np.abs(fun[:, None] - fun) <= tolerance, -1).any(axis=1)
        better = np.flatnonzero(~is_known & (fun < self.fun[: len(fun)]))
        self.x[better], self.fun[better] = x[better], fun[better]
