"""The interface of the update rules of first-order methods.

A rule is a function `update(move, moments, carry, options)`. For each variable i it reads
`gradient(move, i)`, updates `moments[:, i]`, and calls `apply_step(move, i, direction)`. `carry`
holds a few scalars between steps. Both start as zeros. A rule is independent of the objective and
the driver, and works in the precision of the arrays that it is given.
"""

from typing import NamedTuple

import numpy as np

from talweg.methods.first_order.schedules import schedule_factor
from talweg.native.kernel import Floats, helper

CARRIED = 4
"""The length of `carry`."""

# Where the options lie in `Method.packed`. Those of the rule begin at OWN.
RATE, WEIGHT_DECAY, DECOUPLED, SCHEDULE, GAMMA, PERIOD, MOMENTS, OWN = range(8)


class UpdateStep(NamedTuple):
    """One step from x, where the gradient is g, to `out`."""

    x: Floats
    g: Floats
    out: Floats
    rate: float
    decay: float  # this times x is added to g
    shrinkage: float  # the factor on x from decoupled weight decay
    tiny: float  # the smallest normal number


@helper
def plan_move(
    x: Floats, g: Floats, out: Floats, rate: float, options: Floats, k: int
) -> UpdateStep:
    """Return step k of a method with these packed `options` and the initial learning `rate`."""
    real = x.dtype.type
    rate *= schedule_factor(options[SCHEDULE], options[GAMMA], options[PERIOD], k)
    decoupled = options[WEIGHT_DECAY] * options[DECOUPLED]
    decay, shrinkage = options[WEIGHT_DECAY] - decoupled, 1 - rate * decoupled
    return UpdateStep(
        x, g, out, real(rate), real(decay), real(shrinkage), real(np.finfo(x.dtype).tiny)
    )


@helper
def gradient(move: UpdateStep, i: int) -> float:
    """Return component i of the gradient, with weight decay."""
    return move.g[i] + move.decay * move.x[i]


@helper
def apply_step(move: UpdateStep, i: int, direction: float) -> None:
    """Set `out[i]` to `x[i] - rate*direction`, with decoupled weight decay."""
    move.out[i] = flushed(move, move.shrinkage * move.x[i] - move.rate * direction)


@helper
def flushed(move: UpdateStep, number: float) -> float:
    """Flush a subnormal number to zero, since it would slow every later step many times over."""
    return move.x.dtype.type(0) if abs(number) < move.tiny else number
