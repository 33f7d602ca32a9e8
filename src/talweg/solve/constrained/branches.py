"""The choice of a side for each kink whose relaxation is not exact, by an active-set method.

A split u = p - n equals the kink only if p or n is zero. Where the problem gains from raising both,
the lesser is fixed at zero, which leaves one smooth branch. If u then ends at zero, and the fixed
part's multiplier has the wrong sign, the other branch is tried (Leyffer and Munson, 2007).
"""

import numpy as np

from talweg.native.kernel import Floats
from talweg.problem.nlp.program import NonlinearProgram
from talweg.verdict.interior import PROBES, Examiner
from talweg.verdict.thresholds import VISIBLE

MAX_ROUNDS = 200
"""A safeguard against cycling among the sides. A search that reaches it certifies no minimum."""
MAX_ENUMERATED = 4
"""For so many kinks that lower nothing by changing sides together, every combination is tried.
For more, as many random ones are."""


class Branches:
    """Fixes parts of the splits of a program, through its upper bounds."""

    is_settled = True
    """Whether the changes of sides have come to an end, and not to their limit."""

    def __init__(self, nlp: NonlinearProgram) -> None:
        self._pairs, self._upper = nlp.splits, nlp.bounds[1]
        self._upper[self._pairs] = np.inf
        self._lowest, self._rounds, self._trials = np.inf, 0, 0
        self._doubtful = np.empty(0, int)

    def choose_all(self, z: Floats) -> bool:
        """Put every kink on the side that it has at z. Return whether there is any."""
        self._fix_lesser(z, np.ones(self._pairs.shape[1], bool))
        return bool(self._pairs.size)

    def tighten(self, examiner: Examiner, tight: Floats) -> bool:
        """Put each loose kink on the side that it has at `tight`. Return whether there was one."""
        is_loose = ~examiner.is_active[self._pairs].any(axis=0)
        self._fix_lesser(tight, is_loose)
        self._rounds += 1
        return bool(is_loose.any()) and self._rounds <= MAX_ROUNDS

    def _fix_lesser(self, z: Floats, is_chosen: np.ndarray) -> None:
        p, n = self._pairs[:, is_chosen]
        self._upper[np.where(z[p] < z[n], p, n)] = 0.0

    def try_others(self, examiner: Examiner) -> bool:
        """Change the sides that may lead lower from a minimum, and return whether any has."""
        is_fixed = self._upper[self._pairs] == 0
        if not is_fixed.any():
            return False
        is_pulled = (is_fixed & examiner.is_pulled_up()[self._pairs]).any(axis=0)
        # A part that nothing presses on zero ends only near it, held off by the barrier.
        is_near = examiner.x <= PROBES[0] * examiner.sizes
        is_at_kink = (examiner.is_active[: examiner.n] | is_near)[self._pairs].all(axis=0)
        pulled = np.flatnonzero(is_pulled & is_at_kink)
        if not len(pulled):
            return False
        scale, self._rounds = examiner.workspace.row_scales[0], self._rounds + 1
        if (value := examiner.values[0] / scale) < self._lowest - examiner.noise / scale:
            self._lowest, self._trials, self._doubtful = value, 0, pulled
        self._doubtful, self._trials = np.union1d(self._doubtful, pulled), self._trials + 1
        if (
            self._trials > 2 ** min(len(self._doubtful), MAX_ENUMERATED)
            or self._rounds > MAX_ROUNDS
        ):
            is_as_low = value <= self._lowest + VISIBLE * examiner.noise / scale
            self.is_settled = is_as_low and self._rounds <= MAX_ROUNDS
            return False
        if self._trials > 1 and len(self._doubtful) <= MAX_ENUMERATED:  # A Gray code visits all.
            step = self._trials - 1
            pulled = self._doubtful[[(step & -step).bit_length() - 1]]
        elif self._trials > 1:
            pulled = self._doubtful[
                np.random.default_rng(self._rounds).random(len(self._doubtful)) < 0.5
            ]
        p, n = self._pairs[:, pulled]
        self._upper[p], self._upper[n] = self._upper[n], self._upper[p]
        return True
