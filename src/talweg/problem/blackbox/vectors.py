"""The Jacobian of a black-box vector function, by differences that suit its noise.

Measuring the noise takes calls, so it waits for a sign: a second difference in the first Jacobian,
or the error of the linear model at a rejected step, that curvature can hardly explain.
"""

import math
from collections import deque
from collections.abc import Iterable
from typing import Any

import numpy as np

from talweg.native.kernel import Floats
from talweg.problem.blackbox.calls import BlackBox
from talweg.problem.blackbox.differences import REMEMBERED
from talweg.problem.blackbox.noise import OFFSETS, ROUNDING
from talweg.problem.blackbox.stencils import CENTRAL, forward_jacobian, stencil_points, three_points
from talweg.problem.blackbox.vector_noise import Line, VectorNoise

_SHARPEST = 100.0
"""Few models change their slope within less than the inverse of this, relative to a variable.
One that does costs a measurement of the noise, and no accuracy."""
_NEARBY = 0.1
"""How far a measurement of the noise holds, relative to the variables, and the longest step."""
_LONG_MOVE = 10.0
"""A move of this many central steps leaves the error of a forward difference small beside it."""
_FEW_VALUES = 10
"""The second difference of a rounded value is zero half of the time. With fewer values than this
they may all be, so a point between those of the stencil is tried too."""


class VectorBlackBox(BlackBox):
    """Residuals or constraints, with the `measured` noise in them, if any has been found."""

    measured: VectorNoise | None
    tracks_size = False
    """Whether the noise may be in proportion to the values, so that it shrinks with them."""

    def forget(self) -> None:
        super().forget()
        self.measured, self._count = None, 1
        self._examined: tuple[Floats, float] | None = None  # The point, and the length of r.
        self._differenced = deque[bytes](maxlen=REMEMBERED if self.tracks_size else 0)
        self._noisy_steps: Floats | None = None

    def forget_values(self) -> None:
        super().forget_values()
        self._ahead: dict[bytes, Floats] = {}  # Values that the next Jacobian will ask for.

    def average(self, count: int) -> None:
        """Make each vector from now on the mean of so many calls, and measure its noise afresh."""
        self._count, self._examined = count, None
        self.forget_values()

    def linearize_at(self, x: Floats, r: Floats) -> Any:
        """Return the Jacobian at x, where the residuals are r."""
        self._last = x.tobytes(), r
        if self.function.gives_gradient and self.measured and not self._was_examined_near(x, r):
            self.examine(x, r)
        return self.linearize(x)

    def _difference(self, x: Floats) -> Floats:
        r = self._last[1] if x.tobytes() == self._last[0] else self.values(x)
        if x.tobytes() in self._differenced:  # A second request is for more accuracy.
            self._linearized = x.copy()
        self._differenced.append(x.tobytes())
        if np.isfinite(r).all() and self.long_steps(x) is None:
            with np.errstate(all="ignore"):
                if self._linearized is None and self._examined is None:
                    self._check_second_difference(x, r)
                if self.measured is not None and (J := self._noisy_jacobian(x, r)) is not None:
                    return J
        return super()._difference(x)

    def check_step(self, x: Floats, r: Floats, J: Floats, z: Floats, at_z: Floats) -> bool:
        """Look for noise if the linear model at x is far out at z. Return whether it is found."""
        if self.measured is not None or self._was_examined_near(x, r):
            return False
        p, lengths = z - x, np.sqrt(np.einsum("ij,ij->j", J, J))
        error = float(np.linalg.norm(at_z - r - J @ p))
        distance, change = np.max(np.abs(p) / self._sizes(x)), lengths @ np.abs(p)
        rounding = ROUNDING * (lengths @ np.abs(x) + np.linalg.norm(r))
        if _SHARPEST * distance < 1 and error > _SHARPEST * distance * change + rounding:
            self.examine(x, r, error)
        return self.measured is not None

    def examine(self, x: Floats, r: Floats, anomaly: float = 0.0) -> None:
        """Measure the noise at x. The function may fail at the points that this takes."""
        line = Line(self._call_vector, x, r, self._sizes(x), self.function.box)
        kept, self.failures = self.failures, []
        try:
            earlier = self.measured
            self.measured = line.measure_again(earlier) if earlier else line.find_noise(anomaly)
        finally:
            self.failures = kept
        self._examined, self._noisy_steps = (x.copy(), float(np.linalg.norm(r))), None
        self.objective.noise = 0.0 if self.measured is None else float(self.measured.each.max())

    def _was_examined_near(self, x: Floats, r: Floats) -> bool:
        """Whether x is near the last measurement, and the values are of a like size."""
        if self._examined is None:
            return False
        there, length = self._examined
        is_near = (np.abs(x - there) <= _NEARBY * self._sizes(x)).all()
        has_shrunk = 4 * np.linalg.norm(r) < length and self.tracks_size
        return bool(is_near and not has_shrunk)

    def _check_second_difference(self, x: Floats, r: Floats) -> None:
        """Look for noise if the stencil of the first free variable suggests it."""
        box = self.function.box
        j = 0 if box is None else int(np.argmax(box.lower < box.upper))

        def kept(z: Floats) -> Floats:
            point = z.tobytes()
            self._ahead[point] = self._call_vector(z)
            return self._ahead[point]

        stencil = three_points(kept, x, r, j, CENTRAL * self._sizes(x).item(j), box)
        if stencil is None:
            return
        second, change = np.linalg.norm(stencil.second_difference), np.linalg.norm(stencil.change_a)
        if change and second <= ROUNDING * np.linalg.norm(r) and len(r) < _FEW_VALUES:
            z = x.copy()
            z[j] += OFFSETS[1] * stencil.a
            second = np.linalg.norm(self._call_vector(z) - r - OFFSETS[1] * stencil.change_a)
        if second >= _SHARPEST * CENTRAL * change:
            self.examine(x, r, float(second))

    def _noisy_jacobian(self, x: Floats, r: Floats) -> Floats | None:
        """Return the Jacobian from long steps, or None if the noise has vanished."""
        before, steps, box = self._linearized, self._noisy_steps, self.function.box
        self._linearized, self.used_forward = x.copy(), False
        if self.allows_forward and before is not None and steps is not None:
            if (np.abs(x - before) > _LONG_MOVE * steps).any():
                J = forward_jacobian(self._call_vector, x, r, steps / 2, box, self.hint)
                if np.isfinite(J).all():
                    self.used_forward = True
                    return J
        if not self._was_examined_near(x, r):
            self.examine(x, r)
        if self.measured is None:
            return None
        noise, sizes = self.measured.norm, self._sizes(x)
        if steps is None:  # As if the terms of the residuals were of their own size.
            steps = sizes * min(np.cbrt(noise / (np.linalg.norm(r) + noise)), _NEARBY) / 4
        J = np.zeros((len(r), len(x)), order="F")
        self.prefetch(stencil_points(x, enumerate(steps.tolist()), box))
        for j in range(len(x)):
            if box is None or box.lower[j] < box.upper[j]:
                J[:, j], steps[j] = self._noisy_column(x, r, j, steps.item(j), noise)
        self._noisy_steps = steps
        return J

    def _noisy_column(
        self, x: Floats, r: Floats, j: int, h: float, noise: float
    ) -> tuple[Floats | float, float]:
        """Return column j by a central difference, and the best step. Usually h is near enough.

        If the slope s changes over the length l, the error is about noise / h + s (h / l)² / 6.
        """
        column: Floats | float = math.nan
        scale = self._sizes(x).item(j)
        for _ in range(4):
            if (stencil := three_points(self._call_vector, x, r, j, h, self.function.box)) is None:
                h /= _SHARPEST
                continue
            column, taken = stencil.slope, abs(stencil.a)
            slope = max(float(np.linalg.norm(column)), noise / taken)
            # The noise in a second difference is √6 times that in a value.
            bending = float(np.linalg.norm(stencil.second_difference)) - 2 * math.sqrt(6) * noise
            length = min(scale, slope * taken**2 / bending) if bending > 0 else scale
            best = min(math.cbrt(noise * length**2 / slope), _NEARBY * scale)
            best = max(best, CENTRAL * length)  # There is rounding too.
            is_near_enough, h = h / 4 <= best <= 4 * h, best
            if is_near_enough:
                break
        return column, h

    def _call_vector(self, x: Floats) -> Floats:
        known = self._ahead.pop(x.tobytes(), None) if self._ahead else None
        if known is not None:
            return known
        call = super()._call_vector
        if self._count == 1:
            return call(x)
        return np.mean([call(x.copy()) for _ in range(self._count)], axis=0)

    def prefetch(self, points: Iterable[Floats]) -> None:
        unknown = (point for point in points if point.tobytes() not in self._ahead)
        super().prefetch(point for point in unknown for _ in range(self._count))

    def _sizes(self, x: Floats) -> Floats:
        return np.maximum(np.abs(x), self._typical_sizes(x))
