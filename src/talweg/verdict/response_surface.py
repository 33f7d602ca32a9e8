"""The optimality test for noisy values: a quadratic model from a composite design around x.

The design lies along the conjugate directions that the search has learnt, so the Hessian is near
the identity there, and every entry stands equally clear of the noise. A direction that shows no
clear parabola gets a profile, which follows a curved valley by Newton steps across it.
"""

import math
from enum import Enum, auto
from itertools import combinations

import numpy as np

from talweg.methods.derivative_free.conjugate_bfgs import ConjugateSearch
from talweg.methods.derivative_free.conjugate_directions import newton_step, probes
from talweg.native.kernel import Floats
from talweg.problem.bounds import clip
from talweg.verdict.conjugate import PASSES
from talweg.verdict.finding import VERDICTS, Finding, Point
from talweg.verdict.local_model import Outcome
from talweg.verdict.local_problem import involved, unit
from talweg.verdict.profile import MOST_PROFILES
from talweg.verdict.sections import LONGEST
from talweg.verdict.thresholds import FAR, SIGNIFICANT, VISIBLE
from talweg.verdict.verdict import Test

_CURVED = VISIBLE / 4
"""The least eigenvalue that counts as curvature, in units of the noise. The error of each entry is
about 2.5, and so that of an eigenvalue is below this for up to 25 variables."""
_SUSPECT = SIGNIFICANT / 2
"""A decrease that calls for a second value. Noise makes it twice by a chance of 1e-8."""
_MISFIT_NOISE = 3 * SIGNIFICANT
"""A section's fourth difference strays by six times the noise, and hardly ever by four of those."""
_CORNER = math.sqrt(0.5)
_TWO_SIDED, _ONE_SIDED = np.array([1.0, -1.0, 0.5, -0.5]), np.array([1.0, 0.5, 0.75, 0.25])
_PROFILE_RANGE = 4.0
"""Relative to the variables' sizes, or to 1 for those that may only have started small."""
_CURVED_POINTS = 16
"""On one side of a profile, each of which takes Newton steps."""


class _End(Enum):
    """How one side of a profile ends."""

    RISES = auto()
    LEVEL = auto()
    CLOSED = auto()  # by a bound, or by the edge of the domain
    LOST = auto()  # by the Newton steps


class _Lower(Exception):
    """Ends the test, which has met a lower point."""


class ResponseSurface:
    """The function around the end of a `search`, in coordinates u that stand for x + u D.

    Its values are rises above x, in units of the noise. The couplings between the directions take
    m(m - 1) calls, and are measured only if it `is_dense`.
    """

    _is_kinked = False

    def __init__(self, search: ConjugateSearch, is_dense: bool) -> None:
        self._search, self._is_dense, self._noise = search, is_dense, search.noise
        self._x, self._f, self._sizes = search.x, search.f, search.sizes
        self._below, self._above = search.room
        self._lowest = Point(self._x, self._f)
        level, rooms = VISIBLE * self._noise, (_CORNER * room for room in search.room)
        self._D, self._is_one_sided = probes(search.B, level, LONGEST * self._sizes, *rooms)
        self._tests, self._held = [Test.NOISE, Test.KKT], list[int]()
        self._flat, self._root = list[Floats](), None

    def judge(self) -> Finding:
        """Return the verdict. At a minimum, `lower` may be the model's own, within the noise."""
        try:
            outcome = self._test()
        except _Lower:
            outcome = Outcome.SLOPE
        finding = Finding(VERDICTS[outcome])
        finding.outcome, finding.tests, finding.held = outcome, self._tests, self._held
        finding.is_noisy, finding.noise, finding.root = True, self._noise, self._root
        finding.flat, finding.undetermined = self._flat, involved(self._flat, self._x, self._sizes)
        finding.is_kinked = self._is_kinked
        if self._lowest.x is not self._x:
            finding.lower, finding.remaining = self._lowest, self._f - self._lowest.value
        return finding

    def _test(self) -> Outcome:
        if (sections := self._measure_sections()) is None:
            return Outcome.INCONCLUSIVE
        g, curvatures, misfits = sections
        if not len(g):
            return Outcome.STRICT
        allowed = np.maximum(np.abs(curvatures) / 4 + SIGNIFICANT, _MISFIT_NOISE)
        # A kink's misfit is minus its curvature. Across it, Newton steps say nothing.
        if (misfits < -np.maximum(np.abs(curvatures) / 2, _MISFIT_NOISE) - SIGNIFICANT).any():
            self._is_kinked = True
            return Outcome.INCONCLUSIVE
        H = np.diag(curvatures) + self._couplings(g, curvatures)
        if not np.isfinite(H).all():
            return Outcome.INCONCLUSIVE
        eigenvalues, V = np.linalg.eigh(H)
        polished = self._newton_point(g, (V * np.maximum(eigenvalues, _CURVED)) @ V.T)
        soft = [*V.T[eigenvalues < _CURVED]]
        for axis in np.eye(len(g))[np.abs(misfits) > allowed]:
            soft += [axis] * all(abs(axis @ v) < _CORNER for v in soft)
        outcome = self._follow_profiles(H, soft) if soft else Outcome.STRICT
        if outcome is Outcome.STRICT and self._is_dense and eigenvalues[0] >= _CURVED:
            self._root = (V / np.sqrt(eigenvalues * self._noise)).T @ self._D
        if polished is None:
            return Outcome.INCONCLUSIVE
        self._lowest = polished
        return outcome

    def _rises(self, U: Floats) -> Floats:
        points = clip(self._x + U @ self._D, self._search.box)
        values = self._search.function.values(points)
        rises = (values - self._f) / self._noise
        if (rises < -_SUSPECT).any():
            z = points[np.nanargmin(rises)]
            if (again := self._search.function.value(z)) < self._f - _SUSPECT * self._noise:
                self._lowest = Point(z, again)
                raise _Lower
        return rises

    def _measure_sections(self) -> tuple[Floats, Floats, Floats] | None:
        """Scale the directions, and return their slopes, curvatures and quartic terms.

        Those of variables on strongly active bounds are dropped.
        """
        m = len(self._D)
        places = np.where(self._is_one_sided[:, None], _ONE_SIDED, _TWO_SIDED)
        rises, axes, due = np.empty((m, 4)), np.eye(m), np.arange(m)
        for attempt in range(PASSES):
            rises[due, :2] = self._along(axes[due], places[due, :2])
            factors = np.array([self._rescaling(k, *rises[k, :2]) for k in due.tolist()])
            due, factors = due[factors != 1], factors[factors != 1]
            if not len(due) or attempt == PASSES - 1:
                break
            self._D[due] *= factors[:, None]
        # On a bound the slope is 4 r(1/2) - r(1), which strays by five times the noise.
        variables = np.abs(self._D).argmax(axis=1)
        is_on_bound = self._is_one_sided & (np.minimum(self._below, self._above)[variables] == 0)
        slopes = 4 * rises[:, 1] - rises[:, 0]
        is_held = is_on_bound & (rises[:, 1] > SIGNIFICANT) & (slopes > 2 * SIGNIFICANT)
        self._held, keep = variables[is_held].tolist(), ~is_held
        self._D, self._is_one_sided = self._D[keep], self._is_one_sided[keep]
        places, rises = places[keep], rises[keep]
        rises[:, 2:] = self._along(np.eye(len(rises)), places[:, 2:])
        if not np.isfinite(rises).all():
            return None
        one, other, near, back = rises.T
        two_sided = (8 * (near - back) - (one - other)) / 6, one + other
        misfits = np.where(self._is_one_sided, 0.0, one + other - 4 * (near + back))
        one_sided = np.linalg.lstsq(np.c_[_ONE_SIDED, _ONE_SIDED**2 / 2], rises.T)[0]
        g, curvatures = np.where(self._is_one_sided, one_sided, two_sided)
        return g, curvatures, misfits

    def _along(self, axes: Floats, places: Floats) -> Floats:
        U = places[:, :, None] * axes[:, None, :]
        return self._rises(U.reshape(places.size, len(self._D))).reshape(places.shape)

    def _rescaling(self, k: int, one: float, other: float) -> float:
        """Return the factor that makes a direction's second difference about `VISIBLE`."""
        change = 2 * one if self._is_one_sided[k] else abs(one + other)
        if not change < math.inf:
            return 1 / 4
        if change > 4 * VISIBLE:
            return math.sqrt(2 * VISIBLE / change)
        d = self._D[k]
        ahead, behind = np.where(d > 0, [self._above, self._below], [self._below, self._above])
        room = ahead if self._is_one_sided[k] else np.minimum(ahead, behind)
        most = np.min(np.minimum(_CORNER * room, LONGEST * self._sizes)[d != 0] / np.abs(d[d != 0]))
        factor = min(math.sqrt(VISIBLE / max(change, 1.0)), most)
        return factor if factor > math.sqrt(2) else 1.0

    def _couplings(self, g: Floats, curvatures: Floats) -> Floats:
        """Return the Hessian's other entries, from opposite corners so that cubic terms cancel."""
        m = len(g)
        H = np.zeros((m, m))
        self._tests.append(Test.HESSIAN if self._is_dense else Test.DIRECTIONS)
        if m < 2 or not self._is_dense:
            return H
        i, j = np.array(list(combinations(range(m), 2))).T
        rows, U = np.arange(len(i)), np.zeros((2, len(i), m))
        opposite = np.where(self._is_one_sided, 1.0, -1.0)
        U[0, rows, i] = U[0, rows, j] = _CORNER
        U[1] = U[0] * opposite
        alone = U @ g + U**2 @ curvatures / 2
        mixed = self._rises(U.reshape(-1, m)).reshape(2, -1) - alone
        H[i, j] = H[j, i] = np.mean(mixed / (U[:, rows, i] * U[:, rows, j]), axis=0)
        return H

    def _newton_point(self, g: Floats, H: Floats) -> Point | None:
        """Return the model's minimum or x, whichever is lower. None means that the model fails."""
        behind = np.where(self._D > 0, self._below, self._above)
        with np.errstate(all="ignore"):
            below = np.where(self._D != 0, behind / np.abs(self._D), math.inf).min(axis=1)
        u = newton_step(H, g, below, np.full(len(g), math.inf))
        reduction = -float(g @ u + u @ H @ u / 2)
        if reduction < 1:
            return self._lowest
        rise = self._rises(u[None] / max(self._reach(u), 1.0)).item()
        if reduction > 2 * SIGNIFICANT:
            return None
        z = clip(self._x + u @ self._D, self._search.box)
        return Point(z, self._f + rise * self._noise) if rise < 0 else self._lowest

    def _reach(self, u: Floats) -> float:
        return float(np.max(np.abs(u @ self._D) / self._sizes))

    def _follow_profiles(self, H: Floats, soft: list[Floats]) -> Outcome:
        self._tests.append(Test.PROFILE)
        is_conclusive = True
        for v in soft[:MOST_PROFILES]:
            scaled = self._D / self._sizes  # The others are at right angles to v in these units.
            others = np.linalg.svd((scaled @ (v @ scaled))[None])[2][1:]
            eigenvalues, V = np.linalg.eigh(others @ H @ others.T)
            is_curved = eigenvalues >= _CURVED
            across = (V[:, is_curved] * np.sqrt(VISIBLE / eigenvalues[is_curved])).T @ others
            ends = {self._follow(side * v, across) for side in (1, -1)}
            # A profile that rises on one side only may fall on the other, by less than the noise.
            is_conclusive &= _End.LOST not in ends and ends != {_End.RISES, _End.LEVEL}
            if _End.RISES not in ends:
                self._flat.append(unit(v @ self._D))
        self._flat += [unit(v @ self._D) for v in soft[MOST_PROFILES:]]
        if not is_conclusive:
            return Outcome.INCONCLUSIVE
        if len(self._flat) == len(H) and not self._held:
            return Outcome.CONSTANT
        return Outcome.DEGENERATE if self._flat else Outcome.STRICT

    def _follow(self, step: Floats, across: Floats) -> _End:
        """Continue a profile by secant predictions, which double in length while it is straight."""
        base, has_risen, points = np.zeros(len(step)), False, 0
        furthest = _PROFILE_RANGE * np.maximum(self._sizes, 1.0)
        while points < _CURVED_POINTS:
            z = self._x + (base + step) @ self._D
            u, rise, is_converged = self._correct(base + step, across)
            if not math.isfinite(rise):
                return _End.CLOSED if base.any() else _End.LOST
            if has_risen or (is_converged and 2 * SIGNIFICANT < rise < VISIBLE):
                return _End.RISES
            is_straight = rise <= 2 * SIGNIFICANT and np.array_equal(u, base + step)
            points += not is_straight
            if rise > 2 * SIGNIFICANT:  # The step is too long to correct, or may have leapt a dip.
                has_risen, step = is_converged, step / 2
            elif (clip(z, self._search.box) != z).any():
                return _End.CLOSED
            elif (np.abs(u @ self._D) > furthest).any():
                return _End.LEVEL
            else:
                base, step = u, (u - base) * (2 if is_straight else 1)
        return _End.LEVEL if self._reach(base) > FAR else _End.LOST

    def _correct(self, u: Floats, across: Floats) -> tuple[Floats, float, bool]:
        """Minimise along the rows of `across`. Return the point, its rise, and if that is final."""
        rise = self._rises(u[None]).item()
        for _ in range(PASSES if len(across) else 0):
            if not SIGNIFICANT / 2 < rise < math.inf:
                break
            ahead, behind = self._rises(np.r_[u + across, u - across]).reshape(2, -1)
            slopes, curvatures = (ahead - behind) / 2, ahead + behind - 2 * rise
            t = -slopes / np.maximum(curvatures, _CURVED)
            if not -(t @ slopes) / 2 > max(rise / SIGNIFICANT, 1.0):
                # That shows a minimum only if these directions still curve as they did at x.
                return u, rise, bool(np.all((curvatures > _CURVED) & (curvatures < 8 * VISIBLE)))
            step = t @ across / max(self._reach(t @ across), 1.0)
            for trial in (u + step, u + step / 3):
                if (lower := self._rises(trial[None]).item()) < rise:
                    break
            else:
                return u, rise, False
            u, rise = trial, lower
        else:
            return u, rise, not len(across)
        return u, rise, True
