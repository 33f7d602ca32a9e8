"""What the update rules of first-order methods have in common.

A rule is a function `update(move, moments, carry, options)`. For each variable i it takes
`gradient(move, i)`, revises `moments[:, i]`, and calls `go(move, i, direction)`. `carry` holds a
few scalars between steps. Both start as zeros. A rule knows nothing of objectives or searches,
and works in the precision of the arrays that it is given.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from talweg.methods.method import Method
from talweg.methods.options import FLAG, FRACTION, NOT_NEGATIVE, one_of, option, whole
from talweg.methods.schedules import SCHEDULES, share_of_rate
from talweg.native.kernel import Floats, helper

CARRIED = 4
"""The length of `carry`."""

# Where the options lie in `FirstOrder.packed`. Those of the rule begin at OWN.
RATE, WEIGHT_DECAY, DECOUPLED, SCHEDULE, GAMMA, PERIOD, OWN = range(7)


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


@dataclass(frozen=True, repr=False, kw_only=True)
class FirstOrder(Method):
    """A method that steps by an update rule, exactly as published. A subclass declares `lr`.

    Args:
        weight_decay: Adds this times x to the gradient.
        decoupled: Shrinks x by `lr * weight_decay` a step instead, as AdamW does.
        schedule: Multiplies the rate at step k by `1/(k+1)` ("inverse"), `gamma**(k // period)`
            ("step"), `gamma**k` ("exponential") or `(1 + cos(pi*k/period))/2` ("cosine").
        gamma: By default 0.1 for "step" and 0.999 for "exponential".
        period: By default 10,000 steps.
    """

    weight_decay: float = option(0.0, NOT_NEGATIVE)
    decoupled: bool = option(False, FLAG)
    schedule: str | None = option(None, one_of(*SCHEDULES))
    gamma: float | None = option(None, FRACTION)
    period: int | None = option(None, whole(1))

    cost = "1 gradient, O(n)"
    stopping: ClassVar = {"gtol": 1e-6}
    update: ClassVar[Callable[..., None]]
    moment_count: ClassVar[int] = 0
    follows_rule: ClassVar[bool] = True
    """Whether the steps come from `update`, and not from a line search."""
    is_elementwise: ClassVar[bool] = True
    """Whether `update` treats each variable alone, so that threads can share the work."""
    usual_rate: ClassVar[float] = 0.0
    """The rate where `lr` is None, of a rule that never settles unless its rate falls."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.gamma is not None and self._schedule not in ("step", "exponential"):
            raise ValueError("The option gamma needs the schedule 'step' or 'exponential'.")
        if self.period is not None and self._schedule not in ("step", "cosine"):
            raise ValueError("The option period needs the schedule 'step' or 'cosine'.")

    @property
    def rate(self) -> float:
        """The rate of the first step."""
        return self.options["lr"] or self.usual_rate

    @property
    def _schedule(self) -> str:
        has_to_fall = self.usual_rate and self.options["lr"] is None
        return self.schedule or ("step" if has_to_fall else "constant")

    def numbers(self) -> list[float]:
        gamma = self.gamma or (0.1 if self._schedule == "step" else 0.999)
        schedule = [SCHEDULES.index(self._schedule), gamma, self.period or 10_000]
        return [self.rate, self.weight_decay, self.decoupled, *schedule, *self.rule_numbers()]

    def shared_task(self) -> int:
        from talweg.methods.wide_update import task_for

        return task_for(self.update) if self.follows_rule and self.is_elementwise else 0

    def rule_numbers(self) -> list[float]:
        """Return the `options` that `update` takes."""
        return []
