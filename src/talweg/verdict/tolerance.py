"""Whether a point that could still be improved is as near a minimum as its run had to come."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from talweg.methods.run import Run
from talweg.methods.search import Progress, Stop
from talweg.native.kernel import Floats, helper
from talweg.verdict.bowl import DIGITS
from talweg.verdict.finding import Point
from talweg.verdict.probe import Probe

FAINT = 1e-12
"""A fall by this share of the value never counts against a point."""
CLOSE = 0.01
"""The share of its size by which a tolerance may leave a variable off, whatever its units."""

_STEPS_TO_GO = 1e3
"""How many steps as small as the last a slow method may still be from the minimum."""
_GRADIENT, _STEP, _VALUE = Stop.GRADIENT.value, Stop.STEP.value, Stop.VALUE.value


class Gap(NamedTuple):
    """The way from the end of a run to a lower point."""

    fall: float
    longest: float  # of the variables' moves
    length: float  # in the norm that is dual to the gradient's
    is_close: bool  # whether each move is within `CLOSE`


@helper
def is_early(progress: Progress, stop: int) -> bool:
    """Whether a search ended because it met a tolerance, rather than at the limit of rounding."""
    return stop in (_STEP, _VALUE) or (stop == _GRADIENT and progress.gtol > 0)


def stopped_by_tolerance(run: Run) -> bool:
    return is_early(run.progress, run.stop)


@helper
def allowed_slack(progress: Progress, stop: int) -> float:
    """Return how far a search may end from a stationary point, as a share of the sizes."""
    return 1e-3 if is_early(progress, stop) else DIGITS


@helper
def meets_tolerance(progress: Progress, stop: int, f: float, descent: float, gap: Gap) -> bool:
    """Whether the tolerance that ended a search at the value f, after a `descent`, spans `gap`."""
    if stop == _GRADIENT:
        # A convex function cannot fall faster than it slopes at x.
        is_met, small = gap.fall <= 2 * progress.gtol * gap.length, math.sqrt(progress.gtol)
    else:
        is_met = gap.longest <= _STEPS_TO_GO * progress.xtol or (
            gap.fall <= _STEPS_TO_GO * progress.ftol * max(abs(f), 1.0)
        )
        small = 10 * progress.xtol
    # A tolerance may be so loose for the function's scale that the search hardly began.
    has_arrived = gap.longest <= small or gap.is_close or gap.fall <= 0.01 * descent
    return is_early(progress, stop) and is_met and has_arrived


@helper
def is_nearly_down(f: float, descent: float, fall: float) -> bool:
    """Whether a further `fall` from f is slight, or only that of the last digits to zero.

    A variable with a large offset, such as a date, can be right in many digits and yet far.
    """
    return abs(f - fall) <= 0.01 * fall or fall <= DIGITS * max(abs(f), descent)


@helper
def is_out_of_range(value: float, size: float, first_size: float) -> bool:
    """Whether a descent has gone so low, or so far, that it is taken to go on for ever."""
    return value < -1e300 or size > 1e100 * max(first_size, 1.0)


class Tolerance:
    """The region around the end of `run` in which a lower point does not count against it."""

    def __init__(self, probe: Probe, run: Run, noise: float = 0.0) -> None:
        self.probe, self.run, self.noise = probe, run, noise
        self.x, self.f = run.x, run.value

    def covers(self, lower: Point, is_valley: bool = False) -> bool:
        fall, distance, progress = self.f - lower.value, np.abs(lower.x - self.x), self.run.progress
        if not fall < math.inf:
            return False
        if fall <= max(FAINT * abs(self.f), 30 * self.noise):
            return True
        length = math.sqrt(distance @ distance) if progress.norm == 2 else distance.sum()
        gap = Gap(
            fall, distance.max(), length, bool(np.all(distance <= CLOSE * self._sizes(lower)))
        )
        if meets_tolerance(progress, self.run.stop, self.f, self._descent, gap):
            return True
        is_down = is_nearly_down(self.f, self._descent, fall)
        return is_down and self._has_digits(lower, fall, distance, is_valley)

    def _has_digits(self, lower: Point, fall: float, distance: Floats, is_valley: bool) -> bool:
        z, probe = lower.x, self.probe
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
        return is_near and fall <= 1e-14 * self._descent

    def _sizes(self, lower: Point) -> Floats:
        return np.maximum(np.abs(lower.x), np.abs(self.probe.x0))

    @cached_property
    def _descent(self) -> float:
        """How far the search has brought the value down."""
        fall = self.probe.value(self.probe.x0) - self.f
        return fall if fall < math.inf else 0.0
