"""Finite-difference gradients and Hessians of a scalar function, with adaptive steps.

Forward differences with default steps serve while a run takes long steps. Once its steps are
short, or it asks twice at one point, the noise is estimated, each difference step is chosen to
balance noise against truncation error, and the differences become central. A first difference that
is suspiciously large costs one more call, to see whether noise has made it.
"""

import math
from collections.abc import Callable
from enum import Enum, auto
from functools import partial
from operator import mul

import numpy as np

from talweg.native.kernel import Floats
from talweg.native.vectors import EPS
from talweg.problem.blackbox.noise import Noise, line_direction, measure_noise
from talweg.problem.blackbox.prefetching import Hint
from talweg.problem.blackbox.printed_digits import is_short
from talweg.problem.blackbox.stencils import (
    CENTRAL,
    FORWARD,
    Stencil,
    derivative_along,
    stencil_points,
    three_points,
    typical_sizes,
    with_entry,
)
from talweg.problem.blackbox.step_selection import ROUNDING_UNITS, StepSelection, select_step
from talweg.problem.bounds import Box, clip

REMEMBERED = 128
"""More points than one line search tries, so that its origin is still known after it fails."""
LONG_MOVE = 300
"""A move of this many forward steps leaves their error small beside the change in gradient."""
_WITHIN_PROBES = 1 / math.sqrt(FORWARD)
"""The length of the verdict's probes, in forward steps."""
_STEEP = 20 * FORWARD
"""A relative change over a first forward step that is likelier to be noise than slope."""
_LINEAR = 1e-3
"""Over a forward step, few functions depart further from a line, and noise almost always does."""
_NOISY = 1e-12
"""The share of the first value up to which noise may be the rounding of terms that cancel."""


class Sign(Enum):
    """What the differences may notice, for a strategy to act on."""

    SHORT_MOVE = auto()  # Forward differences can go no further.
    RAGGED = auto()  # The values are not linear even over a forward step.
    SCATTER = auto()  # They scatter about a cubic by more than rounding.
    LEVEL = auto()  # They have few digits, and a forward step changes none.


class Interruption(BaseException):
    """Unwinds a kernel at x, where the value is f. Its run can go on afterwards."""

    def __init__(self, sign: Sign, x: Floats, f: float) -> None:
        self.sign, self.x, self.f = sign, x.copy(), f


class Differences:
    """Differentiates `value` along one run, which starts at x, adapting the steps as it goes.

    `value` may keep or overwrite its argument. `scheme` is "2-point" for forward differences
    only, "3-point" or "cs" for central ones only, or None to choose. `first_step` replaces the
    guess at the forward steps.
    """

    hint: Hint | None = None
    """Is told the points that come next, if workers can share them."""
    interrupt: Callable[[Sign, Floats, float], None] | None = None
    """Is told of each sign, and may raise an `Interruption`."""
    _may_be_ragged = _may_be_printed = True
    _move = math.inf  # The last one, in forward steps.
    _first_value = math.nan

    def __init__(
        self,
        value: Callable[[Floats], float],
        x: Floats,
        box: Box | None,
        scheme: str | None,
        first_step: float | None,
    ) -> None:
        self.value, self.box, self.scheme, self.first_step = value, box, scheme, first_step
        self.typical = typical_sizes(x)
        self.noise = Noise()
        n = len(x)
        self.limits = [(-math.inf, math.inf)] * n
        if box is not None:
            self.limits = list(zip(box.lower.tolist(), box.upper.tolist()))
        self.free = [i for i, (low, high) in enumerate(self.limits) if low < high]
        # Zero stands for what has not been measured.
        self.curvatures, self.central_steps = [0.0] * n, [0.0] * n
        self._point: list[float] = []
        # The recent points, each with its central-difference gradient if it has one.
        self._answers: dict[bytes, list[float] | None] = {}
        self._sensitivity = 0.0  # The sum of |g x|: times EPS, the effect on f of rounding x.
        self._confirmed: tuple[bytes, Floats, list[StepSelection]] | None = None

    def assume_precision(self, precision: float) -> None:
        """Take the values to have this relative error, until it is measured."""
        self.noise = Noise(relative=precision)

    def forget_gradients(self) -> None:
        self._answers, self._confirmed = dict.fromkeys(self._answers), None

    def gradient(self, x: Floats, f: float) -> list[float]:
        """Return the gradient at x, where the value is f. Fixed variables get zero."""
        if x.tobytes() in self._answers and self.scheme != "2-point":
            return self._more_accurately(x, f)
        point = x.tolist()
        if not self._point:
            self._first_value = f
        steps = self._forward_steps(point, f)
        moves = (abs(now - before) / h for now, before, h in zip(point, self._point, steps))
        last, self._move = self._move, max(moves, default=math.inf)
        is_long_move = self._move > LONG_MOVE
        # At this rate of convergence, the move after this one would be short.
        if self._move < min(_WITHIN_PROBES, math.sqrt(LONG_MOVE * last)) and last < math.inf:
            self._notice(Sign.SHORT_MOVE, x, f)
        if self.scheme == "2-point":
            g = self._forward(x, f, point, steps)
        elif not is_long_move:
            return self._more_accurately(x, f)
        elif self.scheme is not None:
            g = self._central(x, f)
        elif not any(g := self._forward(x, f, point, steps)):
            return self.central_gradient(x, f)
        self._remember(x, point, g, None)
        return g

    def _more_accurately(self, x: Floats, f: float) -> list[float]:
        self._notice(Sign.SHORT_MOVE, x, f)
        return self.central_gradient(x, f)

    def central_gradient(self, x: Floats, f: float) -> list[float]:
        """Return the gradient at x, where the value is f, by noise-aware central differences."""
        g = self._answers.get(x.tobytes())
        if g is None:
            if not self.noise.holds_at(f):
                self.measure_noise(x, f)
            g = self._central(x, f)
        self._remember(x, x.tolist(), g, g)
        return g

    def measure_noise(self, x: Floats, f: float) -> None:
        sizes = np.maximum(np.abs(x), self.typical)
        self.noise = measure_noise(self.value, x, f, sizes, self.box, self.hint)
        if self.noise.absolute > _NOISY * max(abs(f), abs(self._first_value)):
            self._notice(Sign.SCATTER, x, f)

    def _notice(self, sign: Sign, x: Floats, f: float) -> None:
        if self.interrupt is not None:
            self.interrupt(sign, x, f)

    def _is_ragged(self, x: Floats, f: float, halfway: Floats, change: float) -> bool:
        """Whether half of a forward step makes far more or less than half of its `change`."""
        self._may_be_ragged = False
        if not _LINEAR * abs(change) < abs(2 * (self.value(halfway) - f) - change) < math.inf:
            return False
        self._notice(Sign.RAGGED, x, f)
        return True

    def _test_digits(self, x: Floats, f: float) -> None:
        """A round start often has a round value, but only printing makes another one short."""
        self._may_be_printed = False
        if self.interrupt is not None:
            step = CENTRAL * line_direction(x, np.maximum(np.abs(x), self.typical), self.box)
            if is_short(self.value(clip(x + step, self.box))):
                self._notice(Sign.LEVEL, x, f)

    def hessian(self, x: Floats, f: float) -> Floats:
        """Return the Hessian at x from n(n + 1) values, beside those that select the steps."""
        return self._second_differences(x, f, self._hessian_steps(x, f))

    def _second_differences(self, x: Floats, f: float, steps: Floats) -> Floats:
        H = np.zeros((len(x), len(x)))
        stencils: dict[int, Stencil] = {}
        self._hint_stencils(x, steps)
        for i in self.free:
            along_i = three_points(self.value, x, f, i, steps.item(i), self.box)
            if along_i is None:
                H[i, i] = math.nan
                continue
            H[i, i] = along_i.curvature
            self._hint_corners(x, i, along_i, stencils)
            for j, along_j in stencils.items():
                # At the two corners the errors are opposite, if the stencils are central.
                corners = [self._mixed(x, f, i, j, along_i, along_j, side) for side in (0, 1)]
                defined = [corner for corner in corners if math.isfinite(corner)] or [math.nan]
                H[i, j] = H[j, i] = sum(defined) / len(defined)
            stencils[i] = along_i
        return H

    def confirmed_hessian(self, x: Floats, f: float) -> Floats:
        """Return the Hessian at x, from steps validated by `step_selection`.

        An entry that the noise could have made is zero. A curvature that shorter steps
        contradict is NaN, unless there is noise to explain that.
        """
        steps, selections = self._confirmed_steps(x, f)
        H, g = self._second_differences(x, f, steps), np.abs(self.central_gradient(x, f))
        is_confirmed = np.array([selection.is_confirmed for selection in selections])
        # A confirmed curvature shows that its step is clear of the noise, whatever was measured.
        noise = np.where(np.outer(is_confirmed, is_confirmed), EPS * abs(f), self.noise.at(f))
        error = noise + EPS * float(g @ (np.abs(x) + steps))
        # A second difference adds up the errors of four values.
        is_noise = np.abs(H) * steps * steps[:, None] <= 4 * error
        for i, selection in enumerate(selections):
            if selection.is_confirmed:
                is_noise[i, i] = False
            elif not self.noise.absolute:
                H[i, i] = 0.0 if selection.vanishes else math.nan
        return np.where(is_noise, 0.0, H)

    def hessian_times(self, x: Floats, f: float, v: Floats, confirm: bool = False) -> Floats:
        """Return the Hessian at x times v, from 4n values beside any that `confirm` the steps."""
        steps = self._confirmed_steps(x, f)[0] if confirm else self._hessian_steps(x, f)

        def gradient(point: Floats) -> Floats:
            self._hint_stencils(point, steps)
            centre, g = self.value(point.copy()), np.zeros(len(x))
            for i in self.free:
                stencil = three_points(self.value, point, centre, i, steps.item(i), self.box)
                g[i] = math.nan if stencil is None else stencil.slope
            return g

        return derivative_along(gradient, x, v, steps, self.box)

    def _remember(
        self, x: Floats, point: list[float], g: list[float], central: list[float] | None
    ) -> None:
        if len(self._answers) >= REMEMBERED:
            del self._answers[next(iter(self._answers))]
        self._point, self._answers[x.tobytes()] = point, central
        sensitivity = sum(map(abs, map(mul, g, point)))
        self._sensitivity = sensitivity if sensitivity < math.inf else 0.0

    def _forward_steps(self, point: list[float], f: float) -> list[float]:
        """Return the forward steps that balance noise against truncation error."""
        fraction, sizes = math.sqrt(self.noise.relative), self.typical.tolist()
        if not (self.first_step or any(self.central_steps)):  # Nothing has been measured yet.
            return [fraction * (a if a > b else b) for a, b in zip(map(abs, point), sizes)]
        noise, steps = self.noise.at(f) + EPS * self._sensitivity, []
        known = zip(point, sizes, self.curvatures, self.central_steps)
        for place, typical, curvature, fitted in known:
            if curvature and noise:
                h = min(2 * math.sqrt(noise / abs(curvature)), 100 * fitted)
            else:
                h = fitted or self.first_step or fraction * max(abs(place), typical)
            steps.append(max(h, 1e-11 * abs(place), 1e-300))
        return steps

    def _forward(self, x: Floats, f: float, point: list[float], steps: list[float]) -> list[float]:
        g, value, first = [0.0] * len(point), self.value, not self._point
        may_test = first and not (self.scheme or self.first_step)
        self._hint_forward(x, steps)
        for i in self.free:
            (low, high), centre, h = self.limits[i], point[i], steps[i]
            place = centre + h
            if place > high:
                place = high if high - centre > centre - low else max(centre - h, low)
            moved = x.copy()
            moved[i] = place
            change, h = value(moved) - f, place - centre
            if may_test and self._may_be_ragged and _STEEP * abs(f) < abs(change) < math.inf:
                if self._is_ragged(x, f, with_entry(x, i, centre + h / 2), change):
                    return self.central_gradient(x, f)
            if may_test and self._may_be_printed and not change and is_short(f):
                self._test_digits(x, f)
            g[i] = change / h - self.curvatures[i] * h / 2
            # A start at zero says nothing of a variable's units.
            is_unscaled = first and centre == 0
            is_unscaled = is_unscaled and not 1e3 * EPS * abs(f) < abs(change) < 1e-3 * abs(f)
            if not math.isfinite(change) or (is_unscaled and self.scheme is None):
                g[i] = self._central_partial(x, f, i)
        return g

    def _central(self, x: Floats, f: float) -> list[float]:
        g = [0.0] * len(x)
        self._hint_central(x)
        for i in self.free:
            g[i] = self._central_partial(x, f, i)
        return g

    def _central_partial(self, x: Floats, f: float, i: int) -> float:
        """Return the partial derivative i, from a central step that suits its second difference.

        The step grows while the second difference is lost in noise, and shrinks while truncation
        error dominates. Usually the previous step is accepted, and two values are enough.
        """
        magnitude, noise = abs(x.item(i)), self.noise.at(f)
        size = max(magnitude, self.typical.item(i))
        shortest = max(1e-11 * magnitude, 1e-22 * size, 1e-300)
        h = max(self.central_steps[i] or CENTRAL * size, shortest)
        slope, curvature, grown, shrunk = math.nan, 0.0, False, False
        for _ in range(9):
            stencil = three_points(self.value, x, f, i, h, self.box)
            if stencil is None:
                if grown or h <= shortest:
                    break
                h, shrunk = max(h / 1e3, shortest), True
                continue
            second_difference, is_clipped = stencil.second_difference, abs(stencil.a) < h / 2
            h, change = abs(stencil.a), abs(stencil.change_a) + abs(stencil.change_b)
            error = noise + EPS * (change + magnitude * change / h) + 1e-305
            if second_difference <= 12 * error:
                slope, curvature = stencil.slope, 0.0
                is_too_far = h > (1e12 if change else 1e-2) * max(size, 1.0)
                if change > 1e5 * error or shrunk or is_clipped or is_too_far:
                    self.central_steps[i] = h if change else 0.0
                    break
                h, grown = h * (10 if self.noise.absolute else 300), True
                continue
            # The second difference would equal the error at `noise_step`. The best step lies
            # a third of the way from there to the variable's size, on a logarithmic scale.
            noise_step = max(h * math.sqrt(error / second_difference), 1e-305)
            best = max(noise_step * min(max((size / noise_step) ** (1 / 3), 5.0), 400.0), shortest)
            fits = h <= 10 * best or h <= 2 * CENTRAL * magnitude
            quadratic = shrunk and abs(stencil.curvature - curvature) < 0.01 * abs(curvature)
            if grown and h > 1e3 * best:
                break  # The step has reached a distant feature, irrelevant to the derivative.
            slope, curvature, self.central_steps[i] = stencil.slope, stencil.curvature, best
            if fits or quadratic or grown:
                break
            h, shrunk = max(best, h / 1e5), True
        self.curvatures[i] = curvature if math.isfinite(curvature) else 0.0
        return slope

    def _hessian_steps(self, x: Floats, f: float) -> Floats:
        self.central_gradient(x, f)
        fitted = np.array(self.central_steps)
        steps = np.where(fitted > 0, fitted, CENTRAL * np.maximum(np.abs(x), self.typical))
        return np.maximum(steps * (4 if self.noise.absolute else 16), 1e-7 * np.abs(x))

    def _confirmed_steps(self, x: Floats, f: float) -> tuple[Floats, list[StepSelection]]:
        if self._confirmed is None or self._confirmed[0] != x.tobytes():
            steps = self._hessian_steps(x, f)
            if self.box is not None:
                steps = np.minimum(steps, np.maximum(self.box.upper - x, x - self.box.lower) / 2)
            selections = [
                select_step(partial(self._curvature, x, f, i, h))
                for i, h in enumerate(steps.tolist())
            ]
            fractions = [found.fraction for found in selections]
            self._confirmed = x.tobytes(), steps * fractions, selections
        return self._confirmed[1:]

    def _curvature(
        self, x: Floats, f: float, i: int, h: float, fraction: float
    ) -> tuple[float, bool]:
        """Return the curvature at the step `fraction * h`, and whether rounding bars a shorter."""
        is_last = fraction * h <= ROUNDING_UNITS * EPS * abs(x.item(i))
        if (stencil := three_points(self.value, x, f, i, fraction * h, self.box)) is None:
            return math.nan, is_last
        rounding = EPS * (abs(f) + abs(stencil.change_a) + abs(stencil.change_b))
        return stencil.curvature, is_last or stencil.second_difference <= ROUNDING_UNITS * rounding

    def _mixed(
        self, x: Floats, f: float, i: int, j: int, along_i: Stencil, along_j: Stencil, side: int
    ) -> float:
        """Return the mixed derivative from the corner of the stencils' first or second points."""
        corner = x.copy()
        corner[i] += along_i[side]
        corner[j] += along_j[side]
        change = self.value(clip(corner, self.box)) - f
        return (change - along_i[2 + side] - along_j[2 + side]) / along_i[side] / along_j[side]

    # Hints. Each must name the very points that its caller goes on to evaluate.

    def _hint_forward(self, x: Floats, steps: list[float]) -> None:
        if self.hint is None:
            return
        for i in self.free:
            (low, high), centre, h = self.limits[i], x.item(i), steps[i]
            place = centre + h
            if place > high:
                place = high if high - centre > centre - low else max(centre - h, low)
            self.hint([with_entry(x, i, place)])

    def _hint_central(self, x: Floats) -> None:
        """Hint at the first attempt of each `_central_partial`."""
        if self.hint is None:
            return
        sizes, fitted = np.maximum(np.abs(x), self.typical), np.array(self.central_steps)
        shortest = np.maximum(np.maximum(1e-11 * np.abs(x), 1e-22 * sizes), 1e-300)
        self._hint_stencils(x, np.maximum(np.where(fitted, fitted, CENTRAL * sizes), shortest))

    def _hint_stencils(self, x: Floats, steps: Floats) -> None:
        if self.hint is not None:
            self.hint(stencil_points(x, ((i, steps.item(i)) for i in self.free), self.box))

    def _hint_corners(
        self, x: Floats, i: int, along_i: Stencil, others: dict[int, Stencil]
    ) -> None:
        if self.hint is None:
            return
        for side in (0, 1):
            moved = with_entry(x, i, x[i] + along_i[side])
            corners = (with_entry(moved, j, x[j] + along[side]) for j, along in others.items())
            self.hint(clip(corner, self.box) for corner in corners)
