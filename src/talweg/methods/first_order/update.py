"""What the update rules of first-order methods have in common.

A rule is a function `update(move, moments, carry, options)`. For each variable i it takes
`gradient(move, i)`, revises `moments[:, i]`, and calls `go(move, i, direction)`. `carry` holds a
few scalars between steps. Both start as zeros. A rule knows nothing of objectives or searches,
and works in the precision of the arrays that it is given.
"""

from typing import NamedTuple

import numpy as np

from talweg.methods.first_order.schedules import share_of_rate
from talweg.native.kernel import Floats, helper

CARRIED = 4
"""The length of `carry`."""

# Where the options lie in `FirstOrder.packed`. Those of the rule begin at OWN.
RATE, WEIGHT_DECAY, DECOUPLED, SCHEDULE, GAMMA, PERIOD, MOMENTS, OWN = range(8)


class Move(NamedTuple):
    """One step from x, where the gradient is g, to `out`."""

    x: Floats
    g: Floats
    out: Floats
    rate: float
    decay: float  # this times x is added to g
    kept: float  # the share of x that decoupled decay leaves
    tiny: float  # the smallest normal number


@helper
def plan_move(x: Floats, g: Floats, out: Floats, rate: float, options: Floats, k: int) -> Move:
    """Return step k of a method with these packed `options`, whose rate starts at `rate`."""
    real = x.dtype.type
    rate *= share_of_rate(options[SCHEDULE], options[GAMMA], options[PERIOD], k)
    decoupled = options[WEIGHT_DECAY] * options[DECOUPLED]
    decay, kept = options[WEIGHT_DECAY] - decoupled, 1 - rate * decoupled
    return Move(x, g, out, real(rate), real(decay), real(kept), real(np.finfo(x.dtype).tiny))


@helper
def gradient(move: Move, i: int) -> float:
    """Return the derivative by variable i, with weight decay."""
    return move.g[i] + move.decay * move.x[i]


@helper
def go(move: Move, i: int, direction: float) -> None:
    """Step variable i against `direction`."""
    move.out[i] = flushed(move, move.kept * move.x[i] - move.rate * direction)


@helper
def flushed(move: Move, number: float) -> float:
    """Return 0 for a subnormal number, which would slow every later step many times over."""
    return move.x.dtype.type(0) if abs(number) < move.tiny else number
