"""Polyak's heavy-ball method and Nesterov's accelerated gradient."""

from dataclasses import dataclass
from typing import ClassVar

from talweg.methods.first_order.base import FirstOrder
from talweg.methods.first_order.update import UpdateStep, apply_step, flushed, gradient
from talweg.methods.options import BELOW_ONE, FLAG, POSITIVE, option
from talweg.native.kernel import Floats, helper


@helper
def update(move: UpdateStep, moments: Floats, carry: Floats, options: Floats) -> None:
    real = move.x.dtype.type
    momentum, weight, is_nesterov = real(options[0]), real(options[1]), options[2] != 0
    velocity = moments[0]
    for i in range(len(move.x)):
        g = weight * gradient(move, i)
        v = momentum * velocity[i] + g
        velocity[i] = flushed(move, v)
        apply_step(move, i, g + momentum * v if is_nesterov else v)


@dataclass(frozen=True, repr=False)
class Momentum(FirstOrder):
    """Gradient descent with heavy-ball momentum.

    The velocity v accumulates along directions of low curvature and damps oscillation across them.
    The update of Polyak (1964) is::

        v = momentum*v + g
        x -= lr*v

    Parameters
    ----------
    lr : float, default 0.001
        The learning rate.
    momentum : float, default 0.9
        The decay rate of the velocity.
    averaged : bool, default False
        Whether g is weighted by `1 - momentum`, which makes v a moving average. At a momentum of
        0.9 the same steps then need ten times the learning rate.
    weight_decay, decoupled, schedule, gamma, period : optional
        Weight decay and the learning-rate schedule, as for `GradientDescent`.

    Examples
    --------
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
    def _gradient_weight(self) -> float:
        return 1 - self.momentum if self.averaged else 1.0

    def rule_numbers(self) -> list[float]:
        return [self.momentum, self._gradient_weight, False]

    def largest_safe_rate(self, curvature: float) -> float:
        return 2 * (1 + self.momentum) / (curvature * self._gradient_weight)


@dataclass(frozen=True, repr=False)
class Nesterov(Momentum):
    """Nesterov's accelerated gradient, which overshoots less than heavy-ball momentum.

    The update of Nesterov (1983), in the form of Sutskever, Martens, Dahl and Hinton (2013), is::

        v = momentum*v + g
        x -= lr*(g + momentum*v)

    Parameters
    ----------
    lr, momentum, averaged : optional
        As for `Momentum`.
    weight_decay, decoupled, schedule, gamma, period : optional
        Weight decay and the learning-rate schedule, as for `GradientDescent`.

    Examples
    --------
    >>> import talweg as tw
    >>> tw.minimize("x^2 + 5y^2", [5, 5], method=tw.Nesterov(lr=0.01), options={"norm": 2}).nit
    228
    """

    name = "nesterov"
    aliases = ("nag",)
    rule = "v = momentum*v + g; x -= lr*(g + momentum*v)"

    def rule_numbers(self) -> list[float]:
        return [self.momentum, self._gradient_weight, True]

    def largest_safe_rate(self, curvature: float) -> float:
        return super().largest_safe_rate(curvature) / (1 + 2 * self.momentum)
