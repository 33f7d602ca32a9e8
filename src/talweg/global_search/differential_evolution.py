"""Where to start next on a rugged function, given the minima found so far.

This is differential evolution with a local search from each trial. The differences between minima
have the scale and the directions of the ripples, however those are rotated. Other trials change
single variables, as suits a nearly separable function, or go to the middle of the minima, which is
the bottom of a funnel.
"""

import numpy as np

from talweg.native.kernel import Floats
from talweg.problem.bounds import Box

_ELITE = 8  # Trials lean towards the lowest eighth.


class Population:
    """The lowest of some distinct points x, each of which gives way to a lower trial of its own."""

    def __init__(self, x: Floats, fun: Floats, box: Box, random: np.random.Generator) -> None:
        best = np.argsort(fun, kind="stable")[: 24 + 4 * min(x.shape[1], 50)]
        self.x, self.fun, self.box, self.random = x[best], fun[best], box, random
        self._idle = self._returns = 0  # Rounds since the lowest value fell, and trials back to it.

    @property
    def is_settled(self) -> bool:
        """Whether the lowest value has stood for long, or trials keep returning to it."""
        size, n = self.x.shape
        is_confirmed = self._idle >= 3 and self._returns >= size * n / 20
        return is_confirmed or self._idle >= 4 + 2 * n

    def trial_vectors(self) -> Floats:
        """Return a trial vector for each member, by mutation and crossover."""
        x, random, (lower, upper) = self.x, self.random, self.box
        (size, n), width = x.shape, upper - lower
        rank, first, second = random.integers(size, size=(3, size))
        leader = x[np.argsort(self.fun)[rank // _ELITE]]
        anywhere = lower + width * random.random(x.shape)
        weights = random.random((size, size)) ** 4
        scatter = 0.2 * width * 0.01 ** random.random((size, 1)) * random.standard_normal(x.shape)
        kinds: tuple[tuple[float, Floats], ...] = (  # Each with its share of the trials.
            (0.4, (x + leader + x[first] - x[second]) / 2),
            (0.3, np.where(np.arange(n) == random.integers(n, size=(size, 1)), anywhere, x)),
            (0.1, np.where(random.random(x.shape) < 0.5, leader, x)),
            (0.1, weights @ x / weights.sum(axis=1, keepdims=True)),
            (0.1, leader + scatter),
        )
        shares, trials = zip(*kinds)
        chosen = np.searchsorted(np.cumsum(shares[:-1]), random.random(size))
        starts = np.array(trials)[chosen, np.arange(size)]
        # A start gives its variable a scale, which the rounding around a zero should not.
        starts[np.abs(starts) < 1e-7 * width] = 0.0
        return np.where((lower <= starts) & (starts <= upper), starts, anywhere)

    def select(self, x: Floats, fun: Floats) -> None:
        """Replace each member whose trial ended lower. `fun` is NaN for a trial that failed."""
        lowest, slack = self.fun.min(), 1e-9 * np.abs(self.fun).max()
        with np.errstate(invalid="ignore"):
            if (fun < lowest - slack).any():
                self._idle = self._returns = 0
            else:
                self._idle += 1
                self._returns += int(np.count_nonzero(fun <= lowest + slack))
            # A copy of a member would only crowd out a different point.
            is_known = (np.abs(fun[:, None] - self.fun) <= slack).any(axis=1)
            is_known |= np.tril(np.abs(fun[:, None] - fun) <= slack, -1).any(axis=1)
        better = np.flatnonzero(~is_known & (fun < self.fun[: len(fun)]))
        self.x[better], self.fun[better] = x[better], fun[better]
