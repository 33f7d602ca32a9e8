"""RMSprop (Tieleman and Hinton, 2012)."""

from dataclasses import dataclass

import numpy as np

from talweg.methods.first_order.base import FirstOrder
from talweg.methods.first_order.update import UpdateStep, apply_step, flushed, gradient
from talweg.methods.options import BELOW_ONE, POSITIVE, option
from talweg.native.kernel import Floats, helper


@helper
def update(move: UpdateStep, moments: Floats, carry: Floats, options: Floats) -> None:
    real = move.x.dtype.type
    alpha, one_minus_alpha, eps = real(options[0]), real(1 - options[0]), real(options[1])
    squares = moments[0]
    for i in range(len(move.x)):
        g = gradient(move, i)
        s = alpha * squares[i] + one_minus_alpha * g * g
        squares[i] = flushed(move, s)
        apply_step(move, i, g / (np.sqrt(s) + eps))


@dataclass(frozen=True, repr=False)
class RMSprop(FirstOrder):
    """RMSprop: divides each derivative by the root of a moving average of its square.

    The update of Tieleman and Hinton (2012) is, elementwise::

        s = alpha*s + (1 - alpha)*g²
        x -= lr*g/(√s + eps)

    At a constant learning rate it ends up oscillating about the minimum, in steps of about `lr`.

    Parameters
    ----------
    lr : float, optional
        The learning rate. By default it starts at 0.01 and follows the "step" schedule.
    alpha : float, default 0.9
        The decay rate of the moving average.
    eps : float, default 1e-8
        Prevents a division by zero.
    weight_decay, decoupled, schedule, gamma, period : optional
        Weight decay and the learning-rate schedule, as for `GradientDescent`.

    Examples
    --------
    >>> import talweg as tw
    >>> tw.minimize("x^2 + 5y^2", [5, 5], method=tw.RMSprop()).success
    True
    """

    lr: float | None = option(None, POSITIVE)
    alpha: float = option(0.9, BELOW_ONE)
    eps: float = option(1e-8, POSITIVE)

    name = "rmsprop"
    rule = "s = alpha*s + (1-alpha)*g²; x -= lr*g/(√s + eps)"
    usual_rate = 0.01
    update, moment_count = staticmethod(update), 1

    def rule_numbers(self) -> list[float]:
        return [self.alpha, self.eps]
