"""Adagrad (Duchi, Hazan and Singer, 2011)."""

from dataclasses import dataclass

import numpy as np

from talweg.methods.first_order.base import FirstOrder
from talweg.methods.first_order.update import UpdateStep, apply_step, gradient
from talweg.methods.options import POSITIVE, option
from talweg.native.kernel import Floats, helper


@helper
def update(move: UpdateStep, moments: Floats, carry: Floats, options: Floats) -> None:
    real = move.x.dtype.type
    eps, squares = real(options[0]), moments[0]
    for i in range(len(move.x)):
        g = gradient(move, i)
        s = squares[i] + g * g
        squares[i] = s
        apply_step(move, i, g / (np.sqrt(s) + eps))


@dataclass(frozen=True, repr=False)
class Adagrad(FirstOrder):
    """Adagrad: divides each derivative by the root of the sum of its past squares.

    Its step sizes only decrease, which suits sparse gradients and calls for a large learning rate.
    The update of Duchi, Hazan and Singer (2011) is, elementwise::

        s += g²
        x -= lr*g/(√s + eps)

    Parameters
    ----------
    lr : float, default 1.0
        The learning rate.
    eps : float, default 1e-10
        Prevents a division by zero.
    weight_decay, decoupled, schedule, gamma, period : optional
        Weight decay and the learning-rate schedule, as for `GradientDescent`.

    Examples
    --------
    >>> import talweg as tw
    >>> tw.minimize("x^2 + 5y^2", [5, 5], method=tw.Adagrad()).success
    True
    """

    lr: float = option(1.0, POSITIVE)
    eps: float = option(1e-10, POSITIVE)

    name = "adagrad"
    rule = "s += g²; x -= lr*g/(√s + eps)"
    update, moment_count = staticmethod(update), 1

    def rule_numbers(self) -> list[float]:
        return [self.eps]
