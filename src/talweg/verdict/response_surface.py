"""The optimality test for noisy values: a quadratic model from a composite design around x.

The design lies along the conjugate directions that the search has learnt, so the Hessian is near
the identity there, and every entry stands equally clear of the noise. A direction that shows no
clear parabola gets a profile, which follows a curved valley by Newton steps across it. So does the
longest one wherever cubic terms show, since a quadratic is then no evidence.
"""

import math
from enum import Enum, auto
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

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
from talweg.verdict.thresholds import FAR, MISFIT, SIGNIFICANT, VISIBLE
from talweg.verdict.verdict import Test

_CURVED = VISIBLE / 4
"""The least eigenvalue that counts as curvature, in units of the noise. The error of each entry is
about 2.5, and so that of an eigenvalue is below this for up to 25 variables."""
_SUSPECT = SIGNIFICANT / 2
"""A decrease that calls for a second value. Noise makes it twice by a chance of 1e-8."""
_MISFIT_ERROR = 6.0
"""By which a section's fourth difference strays."""
_MISFIT_NOISE = 4 * _MISFIT_ERROR
"""Which noise hardly ever reaches."""
_CORNER = math.sqrt(0.5)
_TWO_SIDED, _ONE_SIDED = np.array([1.0, -1.0, 0.5, -0.5]), np.array([1.0, 0.5, 0.75, 0.25])
_PROFILE_RANGE = 4.0
"""Relative to the variables' sizes, or to 1 for those that may only have started small."""
_FAINT = _CURVED / 4
"""The least curvature that a step across a profile assumes. The noise alone may make as much."""
_SHARP_TURN = 0.25
"""A correction, relative to its step, at which a circular valley has turned by 30 degrees. At 90 it
would no longer cross the plane of the correction."""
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

    understated = 0.0
    """The factor by which the noise must be larger, to explain sections that are not convex."""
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
        concavities = -misfits - np.abs(curvatures)
        if (concavities > _MISFIT_NOISE).any():
            self.understated = max(float(np.median(concavities)), _MISFIT_NOISE) / _MISFIT_ERROR
        # A kink's misfit is minus its curvature. Across it, Newton steps say nothing.
        if (misfits < -np.maximum(np.abs(curvatures) / 2, _MISFIT_NOISE) - SIGNIFICANT).any():
            self._is_kinked = True
            return Outcome.INCONCLUSIVE
        self._tests.append(Test.HESSIAN if self._is_dense else Test.DIRECTIONS)
        axes = np.eye(len(g))
        H, cubic = self._hessian(np.zeros(len(g)), 0.0, axes, g, curvatures, self._is_one_sided)
        if not np.isfinite(H).all():
            return Outcome.INCONCLUSIVE
        eigenvalues, V = np.linalg.eigh(H)
        polished = self._newton_point(g, (V * np.maximum(eigenvalues, _CURVED)) @ V.T)
        soft = [*V.T[eigenvalues < _CURVED]]
        for axis in axes[np.abs(misfits) > allowed]:
            soft += [axis] * all(abs(axis @ v) < _CORNER for v in soft)
        if not soft and cubic > SIGNIFICANT:  # The probes may be chords of a curved valley.
            soft.append(self._longest_axis(V / np.sqrt(eigenvalues)))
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

    def _hessian(
        self,
        centre: Floats,
        rise: float,
        axes: Floats,
        g: Floats,
        curvatures: Floats,
        is_one_sided: NDArray[np.bool_],
    ) -> tuple[Floats, float]:
        """Return the Hessian along these `axes`, and the largest cubic term at its corners.

        The couplings come from opposite corners, so that cubic terms cancel in them.
        """
        m, H = len(g), np.diag(curvatures)
        if m < 2 or not self._is_dense:
            return H, 0.0
        i, j = np.array(list(combinations(range(m), 2))).T
        rows, U = np.arange(len(i)), np.zeros((2, len(i), m))
        U[0, rows, i] = U[0, rows, j] = _CORNER
        U[1] = U[0] * np.where(is_one_sided, 1.0, -1.0)
        alone = U @ g + U**2 @ curvatures / 2
        mixed = self._rises(centre + U.reshape(-1, m) @ axes).reshape(2, -1) - rise - alone
        couplings = mixed / (U[:, rows, i] * U[:, rows, j])
        H[i, j] = H[j, i] = couplings.mean(axis=0)
        return H, float(np.ptp(couplings, axis=0).max()) * _CORNER**2 / 2

    def _longest_axis(self, axes: Floats) -> Floats:
        """Return the longest direction, in the variables' sizes, of an ellipsoid with such axes."""
        return unit(axes @ np.linalg.svd(axes.T @ self._D / self._sizes, False).U[:, 0])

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

    def _conjugated(self, axes: Floats, H: Floats) -> Floats:
        """Return conjugate probes of curvature `_CURVED`, given the Hessian along these `axes`.

        Longer ones would only add cubic terms to their slopes.
        """
        eigenvalues, V = np.linalg.eigh(H)
        rows = (V * np.sqrt(_CURVED / np.maximum(eigenvalues, _FAINT))).T @ axes
        return rows / np.reshape([max(self._reach(u) / LONGEST, 1.0) for u in rows], (-1, 1))

    def _reach(self, u: Floats) -> float:
        return float(np.max(np.abs(u @ self._D) / self._sizes))

    def _follow_profiles(self, H: Floats, soft: list[Floats]) -> Outcome:
        self._tests.append(Test.PROFILE)
        is_conclusive = True
        for v in soft[:MOST_PROFILES]:
            scaled = self._D / self._sizes  # The others are at right angles to v in these units.
            others = np.linalg.svd((scaled @ (v @ scaled))[None])[2][1:]
            across = self._conjugated(others, others @ H @ others.T)
            ends = {self._follow(side * v, across.copy()) for side in (1, -1)}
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
        """Follow a profile by pseudo-arclength continuation, with steps that suit its turns.

        Each correction is at right angles to its step. It misses a valley that turns sharply, and
        finds only the wall. So a rise counts only if this step and the last were well aimed.
        """
        base, has_risen, was_aimed, points = np.zeros(len(step)), False, True, 0
        furthest, scaled = _PROFILE_RANGE * np.maximum(self._sizes, 1.0), self._D / self._sizes
        while points < _CURVED_POINTS:
            z, secant = self._x + (base + step) @ self._D, step @ scaled
            across -= np.outer(across @ scaled @ secant, step) / (secant @ secant)
            predicted = self._rises((base + step)[None]).item()
            u, rise, is_converged = self._correct(base + step, predicted, across)
            if not math.isfinite(rise):
                return _End.CLOSED if base.any() else _End.LOST
            turn = float(np.linalg.norm((u - base - step) @ scaled) / np.linalg.norm(secant))
            is_aimed = turn < _SHARP_TURN or predicted - rise < max(rise, SIGNIFICANT)
            is_sure = is_converged and is_aimed and was_aimed
            if is_sure and rise > 2 * SIGNIFICANT and (has_risen or rise < VISIBLE):
                return _End.RISES
            is_straight = rise <= 2 * SIGNIFICANT and not turn > MISFIT
            points += not is_straight
            if rise > 2 * SIGNIFICANT:  # The step is too long to correct, or may have leapt a dip.
                has_risen, step = is_sure, step / 2
            elif (clip(z, self._search.box) != z).any():
                return _End.CLOSED
            elif (np.abs(u @ self._D) > furthest).any():
                return _End.LEVEL
            else:
                growth = 2 if is_straight else 1 if is_aimed else 1 / 2
                base, step, was_aimed = u, growth * (u - base), is_aimed
        return _End.LEVEL if self._reach(base) > FAR else _End.LOST

    def _correct(self, u: Floats, rise: float, across: Floats) -> tuple[Floats, float, bool]:
        """Minimise along the rows of `across`. Return the point, its rise, and if that is final.

        The rows are rescaled, and made conjugate again, by the curvatures that are measured.
        """
        if not (len(across) and math.isfinite(rise)):
            return u, rise, True
        for _ in range(2 * PASSES):
            ahead, behind = self._rises(np.r_[u + across, u - across]).reshape(2, -1) - rise
            g, curvatures = (ahead - behind) / 2, ahead + behind
            H, least = np.diag(curvatures), max(rise / SIGNIFICANT, 1.0)
            # A rise counts only with the couplings, which grow as the valley turns.
            if rise > 2 * SIGNIFICANT and g**2 @ (1 / np.maximum(curvatures, _FAINT)) < rise:
                H, _ = self._hessian(u, rise, across, g, curvatures, np.zeros(len(g), bool))
            if not np.isfinite(H).all():
                break
            eigenvalues, V = np.linalg.eigh(H)
            t = -V @ (g @ V / np.maximum(eigenvalues, _FAINT))
            step, across[:] = t @ across, self._conjugated(across, H)
            if -(t @ g) / 2 <= least:
                if eigenvalues[-1] < 4 * _CURVED:
                    return u, rise, bool(eigenvalues[0] > -_FAINT)
                continue  # The probes were too long for their slopes to be trusted.
            step /= max(self._reach(step), 1.0)
            for trial in (u + step, u + step / 3):
                if (lower := self._rises(trial[None]).item()) < rise:
                    break
            else:
                break
            u, rise = trial, lower
        return u, rise, False
