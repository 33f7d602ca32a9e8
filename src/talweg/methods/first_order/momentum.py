"""Momentum, in Polyak's form and in Nesterov's."""

from dataclasses import dataclass
from typing import ClassVar

from talweg.methods.first_order.base import FirstOrder
from talweg.methods.first_order.update import Move, flushed, go, gradient
from talweg.methods.options import BELOW_ONE, FLAG, POSITIVE, option
from talweg.native.kernel import Floats, helper


@helper
def update(move: Move, moments: Floats, carry: Floats, options: Floats) -> None:
    real = move.x.dtype.type
    momentum, inflow, looks_ahead = real(options[0]), real(options[1]), options[2] != 0
    velocity = moments[0]
    for i in range(len(move.x)):
        g = inflow * gradient(move, i)
        v = momentum * velocity[i] + g
        velocity[i] = flushed(move, v)
        go(move, i, g + momentum * v if looks_ahead else v)


@dataclass(frozen=True, repr=False)
class Momentum(FirstOrder):
    """Gradient descent with a velocity, which gathers along a ravine and cancels across it.

    With `averaged`, the velocity is `momentum*v + (1 - momentum)*g`, so that at a momentum of 0.9
    the same steps need ten times the rate. Polyak (1964).

    >>> import talweg as tw
    >>> tw.minimize("x^2 + 5y^2", [5, 5], method=tw.Momentum(lr=0.01), options={"norm": 2}).nit
    317
    """

    lr: float = option(1e-3, POSITIVE)
    momentum: float = option(0.9, BELOW_ONE)
    averaged: bool = option(False, FLAG)

    name = "momentum"
    aliases: ClassVar[tuple[str, ...]] = ("heavy-ball",)
    rule = "v = momentum*v + g; x -= lr*v"
    update, moment_count = staticmethod(update), 1

    @property
    def _inflow(self) -> float:
        return 1 - self.momentum if self.averaged else 1.0

    def rule_numbers(self) -> list[float]:
        return [self.momentum, self._inflow, False]

    def largest_safe_rate(self, curvature: float) -> float:
        return 2 * (1 + self.momentum) / (curvature * self._inflow)


@dataclass(frozen=True, repr=False)
class Nesterov(Momentum):
    """Momentum that looks ahead, and so overshoots less.

    Nesterov (1983), in the form of Sutskever, Martens, Dahl and Hinton (2013).

    >>> import talweg as tw
    >>> tw.minimize("x^2 + 5y^2", [5, 5], method=tw.Nesterov(lr=0.01), options={"norm": 2}).nit
    228
    """

    name = "nesterov"
    aliases = ("nag",)
    rule = "v = momentum*v + g; x -= lr*(g + momentum*v)"

    def rule_numbers(self) -> list[float]:
        return [self.momentum, self._inflow, True]

    def largest_safe_rate(self, curvature: float) -> float:
        return super().largest_safe_rate(curvature) / (1 + 2 * self.momentum)
