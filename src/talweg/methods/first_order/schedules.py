"""Learning-rate schedules."""

import math

from talweg.native.kernel import helper

SCHEDULES = ("constant", "inverse", "step", "exponential", "cosine")
CONSTANT, INVERSE, STEP, EXPONENTIAL, COSINE = range(len(SCHEDULES))


@helper
def schedule_factor(schedule: float, gamma: float, period: float, k: int) -> float:
    """Return the factor on the learning rate at step k, counted from 0."""
    if schedule == CONSTANT:
        return 1.0
    if schedule == INVERSE:
        return 1 / (k + 1)
    if schedule == STEP:
        return gamma ** float(k // int(period))
    if schedule == EXPONENTIAL:
        return gamma ** float(k)
    return (1 + math.cos(math.pi * min(k / period, 1.0))) / 2
