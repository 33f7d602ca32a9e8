"""Whether a point that could still be improved is as near a minimum as its run had to come."""

import math
from functools import cached_property

import numpy as np

from talweg.methods.run import Run
from talweg.methods.search import Stop
from talweg.native.kernel import Floats
from talweg.verdict.bowl import DIGITS
from talweg.verdict.finding import Point
from talweg.verdict.probe import Probe

_BY_TOLERANCE = frozenset({Stop.GRADIENT, Stop.STEP, Stop.VALUE})
_STEPS_TO_GO = 1e3
"""How many steps as small as the last a slow method may still be from the minimum."""


def stopped_by_tolerance(run: Run) -> bool:
    """Whether `run` ended because it met a tolerance, rather than at the limit of rounding."""
    return run.stop in _BY_TOLERANCE and (run.stop is not Stop.GRADIENT or run.tolerances.gtol > 0)


class Tolerance:
    """The region around the end of `run` in which a lower point does not count against it."""

    def __init__(self, probe: Probe, run: Run, noise: float = 0.0) -> None:
        self.probe, self.run, self.noise = probe, run, noise
        self.x, self.f = run.x, run.value

    def covers(self, lower: Point, is_valley: bool = False) -> bool:
        fall, distance = self.f - lower.value, np.abs(lower.x - self.x)
        if not fall < math.inf:
            return False
        if stopped_by_tolerance(self.run) and self._meets_tolerance(lower, fall, distance):
            return True
        is_faint = fall <= max(1e-12 * abs(self.f), 30 * self.noise)
        return is_faint or self._has_digits(lower, fall, distance, is_valley)

    def _meets_tolerance(self, lower: Point, fall: float, distance: Floats) -> bool:
        tolerances, longest = self.run.tolerances, float(distance.max())
        if self.run.stop is Stop.GRADIENT:
            # A convex function cannot fall faster than it slopes at x.
            length = math.sqrt(distance @ distance) if tolerances.norm == 2 else distance.sum()
            is_met, small = fall <= 2 * tolerances.gtol * length, math.sqrt(tolerances.gtol)
        else:
            is_met = longest <= _STEPS_TO_GO * tolerances.xtol or (
                fall <= _STEPS_TO_GO * tolerances.ftol * max(abs(self.f), 1.0)
            )
            small = 10 * tolerances.xtol
        # A tolerance may be so loose for the function's scale that the search hardly began.
        is_near = longest <= small or (distance <= 0.01 * self._sizes(lower)).all()
        return bool(is_met and (is_near or fall <= 0.01 * self._progress))

    def _has_digits(self, lower: Point, fall: float, distance: Floats, is_valley: bool) -> bool:
        z, probe = lower.x, self.probe
        # A variable with a large offset, such as a date, can be right in many digits and yet far.
        if not (
            abs(lower.value) <= 0.01 * fall or fall <= DIGITS * max(abs(self.f), self._progress)
        ):
            return False
        is_off = distance > DIGITS * np.abs(z)
        if not is_off.any():
            return True
        # A variable that belongs at zero has no digits. Its start gives it a scale, or else the
        # others do, by what their own last digits cost.
        is_zero = np.abs(z) <= np.maximum(distance, 1e-9 * np.abs(probe.x0))
        if not (is_valley or is_zero[is_off].all()):
            return False
        if (distance <= DIGITS * np.abs(probe.x0))[is_off].all():
            return True
        nudge = DIGITS / 10 * z * np.cos(np.arange(len(z)))
        if fall <= probe.value(probe.inside(z + nudge)) - lower.value < math.inf:
            return True
        has_no_scale = (probe.x0 == 0) & (np.abs(z) <= 2 * np.abs(self.x))
        is_near = bool(((distance <= 1e-3 * self._sizes(lower)) | has_no_scale).all())
        return is_near and fall <= 1e-14 * self._progress

    def _sizes(self, lower: Point) -> Floats:
        return np.maximum(np.abs(lower.x), np.abs(self.probe.x0))

    @cached_property
    def _progress(self) -> float:
        """How far the search has brought the value down."""
        fall = self.probe.value(self.probe.x0) - self.f
        return fall if fall < math.inf else 0.0
