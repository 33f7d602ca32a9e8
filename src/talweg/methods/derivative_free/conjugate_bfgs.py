"""BFGS for noisy values, with differences along conjugate directions.

Differences along the axes lose to noise a share of the gradient that grows with the condition
number. Along directions of unit curvature, one step length suits them all, and the search comes
within about the noise of the minimum. See Coope, "A conjugate direction implementation of the BFGS
algorithm with automatic scaling" (1989), and for the relaxed line search Berahas, Byrd and Nocedal,
"Derivative-free optimization of noisy functions via quasi-Newton methods" (2019).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from talweg.methods.derivative_free.conjugate_directions import LEAST_CURVATURE, newton_step, probes
from talweg.methods.line_search import REFINEMENTS, refined_step
from talweg.methods.python_method import PythonMethod
from talweg.native.kernel import Floats
from talweg.native.vectors import EPS
from talweg.problem.bounds import Box

_FORWARD, _CENTRAL = 4.0, 60.0
"""The second difference of a probe, in units of the noise. The first balances the two errors of a
forward difference. With the second, a central one gives the curvature to a few percent."""
_LONGEST_PROBE = 0.25
"""Relative to the variables' sizes."""
_ACCURATE = 4.0
"""Forward differences give way once the predicted reduction is only so many times its error."""
_RESCALING = 16.0
"""The most by which one measurement or one step lowers a curvature."""
_BACKTRACKS = 6
"""Trials before a probe or a line search is given up. Each shortens the step by up to ten times."""
_PATIENCE = 4
"""Steps in a row that may fail to beat the noise."""


class NoisyValues(Protocol):
    def value(self, x: Floats) -> float: ...

    def values(self, points: Floats) -> Floats: ...

    def noise(self, f: float) -> float:
        """Return the error in values of about f."""

    def review(self, x: Floats, f: float, is_doubted: bool) -> float:
        """Measure the noise at an iterate again if that is due, and return the value there."""


@dataclass(frozen=True, repr=False)
class NoisyBFGS(PythonMethod):
    """What a result shows as the method of a `ConjugateSearch`."""

    name = "noisy bfgs"


class ConjugateSearch:
    """The iterate x with its value f, its gradient g, and the Hessian approximation B.

    `typical` holds the size of each variable near zero.
    """

    def __init__(
        self, function: NoisyValues, x: Floats, f: float, typical: Floats, box: Box | None
    ) -> None:
        self.function, self._typical, self.x, self.f = function, typical, x, f
        infinite = np.full(len(x), math.inf)
        self.box = box or Box(-infinite, infinite)
        self._lower, self._upper = self.box
        self._is_central = self._is_scaled = False
        self._idle, self._least = 0, f
        self._trusted = np.where(x, np.abs(x), typical)  # The longest moves to try at once.
        self.B = np.diag(max(abs(f), function.noise(f)) / self.sizes**2)
        self.g = np.full(len(x), math.nan)

    @property
    def sizes(self) -> Floats:
        return np.maximum(np.abs(self.x), self._typical)

    @property
    def room(self) -> tuple[Floats, Floats]:
        """The distances to the lower and the upper bounds."""
        return self.x - self._lower, self._upper - self.x

    @property
    def noise(self) -> float:
        """The error in the values near x.

        Relative noise vanishes with the value, so it is taken to be at least the change over the
        √ε of its size to which values can locate the least determined variable.
        """
        least = EPS * float(np.min(self.B.diagonal() * self.sizes**2)) * self._is_scaled
        return max(self.function.noise(self.f), least)

    def resume(self, x: Floats, f: float, B: Floats | None) -> None:
        """Go on from a lower point, with the Hessian there if it is known."""
        self.x, self.f = x, f
        if B is not None:
            self._adopt(B)
        self.g, self._idle, self._least = np.full(len(x), math.nan), 0, f

    def step(self) -> bool:
        """Move x, and return whether that was possible and may still lead below the noise."""
        if np.isnan(self.g[0]):
            self._differentiate()
        while self._idle < _PATIENCE:
            d, noise = newton_step(self.B, self.g, *self.room), self.noise
            reduction = -float(self.g @ d) / 2
            is_accurate = self._is_central or reduction > _ACCURATE * len(d) * noise
            if self._is_central and reduction < noise / 2:
                self._idle += 1
            if (is_accurate or not self._is_scaled) and self._search(d):
                return True
            self._idle += self._is_central
            self.f = self.function.review(self.x, self.f, True)
            self._is_central = True
            self._differentiate()
        return False

    def _search(self, d: Floats) -> bool:
        """Search along d. If a step is found, take it, and update g and B."""
        x, f, slope, noise = self.x, self.f, float(self.g @ d), self.noise
        value = self.function.value
        if not -math.inf < slope < 0:
            return False

        def point(t: float) -> Floats:
            z = np.where(t * d <= self._lower - x, self._lower, x + t * d)
            return np.where(t * d >= self._upper - x, self._upper, z)

        np.maximum(self._trusted, np.abs(x), out=self._trusted)
        first = 1 / np.max(np.abs(d) / self._trusted, initial=1.0)
        found = _line_search(lambda t: value(point(t)) - f, first, slope, noise, len(x))
        if found is None:
            return False
        before, self.x = self.g, point(found[0])
        self.f = self.function.review(self.x, f + found[1], False)
        if not self._is_scaled:  # The first B was a guess, but a line search has measured it.
            s = self.x - x
            self._adopt(self.B * (-(before @ s) / (s @ self.B @ s) / 2))
        self._is_central &= -found[1] < _ACCURATE**3 * len(x) * noise
        if self.f < self._least - 2 * noise:
            self._idle, self._least = 0, self.f
        else:
            self._idle += -slope > noise
        error = self._differentiate()
        self._update(self.x - x, self.g - before, error, -found[1])
        self._is_scaled = True
        return True

    def _update(self, s: Floats, y: Floats, error: float, decrease: float) -> None:
        """Apply the BFGS update, scaled as in `quasi_newton`, unless y is within its `error`."""
        Bs = self.B @ s
        sBs, sy = float(s @ Bs), float(s @ y)
        along_s, doubt = np.outer(Bs, Bs / sBs), 2 * error * np.sqrt(sBs)
        if not sy > doubt:
            if sBs - sy > 2 * doubt:  # The curvature is unknown, but less than was thought.
                self._adopt(self.B - 0.75 * along_s)
            return
        if sy > 100 * self.function.noise(self.f + decrease):
            factor = min(max(6 * (decrease + float(self.g @ s)) / sy - 2, 0.5), 2.0)
            y, sy = factor * y, factor * sy
        scale = 1.0 if self._is_central else min(max(sy / sBs, 1 / _RESCALING), 1.0)
        self._adopt(scale * (self.B - along_s) + np.outer(y, y / sy))

    def _adopt(self, B: Floats) -> None:
        """Set B, unless overflow or rounding has ruined it. It is kept clear of being singular."""
        if np.isfinite(B).all() and (B.diagonal() > 0).all():
            self.B = B + np.diag(LEAST_CURVATURE * B.diagonal())

    def _differentiate(self) -> float:
        """Set g, and return its error along a direction of unit curvature."""
        noise, sizes = self.noise, self.sizes
        level = (_CENTRAL if self._is_central else _FORWARD) * noise
        D, is_one_sided = probes(self.B, level, _LONGEST_PROBE * sizes, *self.room)
        rises = self._rises(D)
        np.maximum(self._trusted, np.abs(D).max(axis=0) / _LONGEST_PROBE, out=self._trusted)
        for k in np.flatnonzero(~np.isfinite(rises)):
            rises[k], is_one_sided[k] = self._step_back(D[k], is_one_sided[k]), True
        curvatures = np.einsum("ij,ij->i", D @ self.B, D)
        if self._is_central:
            t = np.where(is_one_sided, 0.5, -1.0)
            measured = 2 * (self._rises(t[:, None] * D) - t * rises) / (t * t - t)
            measured = np.where(np.isfinite(measured), measured, curvatures)
            visible = np.maximum(measured, noise * np.where(is_one_sided, 16, 2))
            self._adopt(_rescaled(self.B, D, np.maximum(visible / curvatures, 1 / _RESCALING)))
            curvatures, self._is_scaled = measured, True
        slopes = np.nan_to_num(rises - curvatures / 2 * self._is_scaled)
        self.g = np.linalg.lstsq(D / sizes, slopes, rcond=1e-15)[0] / sizes
        return noise / math.sqrt(level) * (1 if self._is_central else 3)

    def _rises(self, D: Floats) -> Floats:
        return self.function.values(np.clip(self.x + D, self._lower, self._upper)) - self.f

    def _step_back(self, probe: Floats, is_one_sided: bool) -> float:
        """Turn or shorten a probe until the function is defined there, and return its rise."""
        for attempt in range(_BACKTRACKS):
            probe *= 0.1 if is_one_sided else -0.1 if attempt else -1.0
            if math.isfinite(rise := self._rises(probe[None])[0]):
                return rise
        return 0.0


def _rescaled(B: Floats, D: Floats, ratios: Floats) -> Floats:
    """Return B with its curvature along each row of D multiplied by its ratio."""
    sizes = np.abs(D).max(axis=0) + ~D.any(axis=0)
    scaled = D / sizes
    change = np.eye(len(B)) + (np.linalg.pinv(scaled) * (np.sqrt(ratios) - 1)) @ scaled
    change *= sizes / sizes[:, None]
    B = change @ B @ change.T
    return (B + B.T) / 2


def _line_search(
    rise_at: Callable[[float], float], t: float, slope: float, noise: float, n: int
) -> tuple[float, float] | None:
    """Return a step and its rise, starting from t. A rise within the noise is accepted."""
    for _ in range(_BACKTRACKS):
        if -math.inf < (rise := rise_at(t)) <= 2 * noise:
            break
        least = -slope * t / (2 * (rise - t * slope))
        t *= min(least, 0.5) if least > 0.1 else 0.1
    else:
        return None
    other = its = math.nan
    for _ in range(REFINEMENTS if -rise > 8 * noise else 0):
        if not (better := refined_step(np.float64(slope), t, rise, other, its, n)) > 0:
            break
        other, its = better, rise_at(better)
        if not math.isfinite(its):
            break
        if its < rise:
            t, rise, other, its = other, its, t, rise
    return t, rise
