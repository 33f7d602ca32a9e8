"""Whether a point that could still be improved is a minimum within the tolerance of its run."""

import math

from talweg.methods.search import Progress, Stop, progress_at
from talweg.native.kernel import Floats, helper, kernel
from talweg.native.vectors import EPS
from talweg.verdict.thresholds import CLEAR

DIGITS = 1e-5
"""The relative distance within which a point that Talweg may not move counts as the minimum."""
CLOSE = 0.01
"""The fraction of its size by which a tolerance may leave a variable off, whatever its units."""
SOLVERS_ROUNDING = 1e-7
"""The relative violation allowed in another solver's answer. Ipopt relaxes each limit by 1e-8."""
STEPS_TO_GO = 1e3
"""How many steps as small as the last a slow method may still be from the minimum."""

_GRADIENT, _STEP, _VALUE = Stop.GRADIENT.value, Stop.STEP.value, Stop.VALUE.value


@helper
def is_early(progress: Progress, stop: int) -> bool:
    """Whether a run ended because it met a tolerance, rather than at the limit of rounding."""
    return stop in (_STEP, _VALUE) or (stop == _GRADIENT and progress.gtol > 0)


@helper
def allowed_slack(progress: Progress, stop: int) -> float:
    """Return how far a run may end from a stationary point, relative to the sizes."""
    return STEPS_TO_GO**-1 if is_early(progress, stop) else DIGITS


@helper
def is_out_of_range(value: float, size: float, first_size: float) -> bool:
    """Whether a descent has come so near to overflow that it is taken to go on for ever."""
    return value < -1e300 or size > 1e100 * max(first_size, 1.0)


@helper
def is_near(
    progress: Progress,
    stop: int,
    x0: Floats,
    x: Floats,
    z: Floats,
    decreases: tuple[float, float, float],
    is_valley: bool,
) -> bool:
    """Whether x, where a run from x0 has ended, is as good as the lower point z.

    The `decreases` in value are from x to z, from x0 to x, and to z from a point that differs from
    it in the digit after `DIGITS`. In a valley, the value counts and not the place.
    """
    f, (decrease, descent, last_digit) = progress.value, decreases
    has_digits, has_own_digits, is_close = True, True, True
    longest = total = square = 0.0
    for i in range(len(x)):
        distance, size = abs(z[i] - x[i]), abs(z[i])
        if distance > DIGITS * size:
            # A variable that belongs at zero has no digits. Its start gives it a scale, or else
            # the others do, by what their own last digits cost.
            has_digits &= is_valley or size <= max(distance, DIGITS**2 * abs(x0[i]))
            is_negligible = x0[i] == 0 and decrease <= DIGITS**3 * descent
            has_own_digits &= distance <= DIGITS * abs(x0[i]) or is_negligible
        is_close &= distance <= CLOSE * max(size, abs(x0[i]))
        longest, total, square = max(longest, distance), total + distance, square + distance**2
    # A variable with a large offset, such as a date, can be right in many digits and yet far.
    is_low = abs(f - decrease) <= CLOSE * decrease or decrease <= DIGITS * max(abs(f), descent)
    is_accurate = is_low and has_digits and (has_own_digits or decrease <= last_digit)
    if is_accurate or decrease <= CLEAR * EPS * abs(f):
        return True
    if stop == _GRADIENT:  # A convex function lies above its tangent plane at x.
        length = math.sqrt(square) if progress.norm == 2 else total
        is_met = decrease <= 2 * progress.gtol * length
        short = math.sqrt(progress.gtol)
    else:
        is_met = longest <= STEPS_TO_GO * progress.xtol
        is_met |= decrease <= STEPS_TO_GO * progress.ftol * max(abs(f), 1.0)
        short = STEPS_TO_GO * CLOSE * progress.xtol
    # A tolerance may be so loose for the function's scale that the run hardly began.
    has_arrived = longest <= short or is_close or decrease <= CLOSE * descent
    return is_early(progress, stop) and is_met and has_arrived


@kernel
def is_near_kernel(
    progress: int, stop: int, x0: Floats, x: Floats, z: Floats, decreases: Floats, is_valley: int
) -> int:
    """`is_near`, for Python."""
    three = decreases[0], decreases[1], decreases[2]
    return is_near(progress_at(progress), stop, x0, x, z, three, is_valley != 0)


@kernel
def perturb_kernel(z: Floats, out: Floats) -> None:
    """`perturb_last_digit`, for Python."""
    perturb_last_digit(z, out)


@helper
def perturb_last_digit(z: Floats, out: Floats) -> None:
    """Set `out` to z, changed in the digit after `DIGITS`."""
    for i in range(len(z)):
        out[i] = z[i] * (1 + DIGITS / 10 * math.cos(i))
