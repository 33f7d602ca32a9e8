"""AdaDelta (Zeiler, 2012)."""

from dataclasses import dataclass

import numpy as np

from talweg.methods.first_order.base import FirstOrder
from talweg.methods.first_order.update import UpdateStep, apply_step, flushed, gradient
from talweg.methods.options import BELOW_ONE, POSITIVE, option
from talweg.native.kernel import Floats, helper


@helper
def update(move: UpdateStep, moments: Floats, carry: Floats, options: Floats) -> None:
    real = move.x.dtype.type
    rho, one_minus_rho, eps = real(options[0]), real(1 - options[0]), real(options[1])
    squared_gradients, squared_steps = moments[0], moments[1]
    for i in range(len(move.x)):
        g, u = gradient(move, i), squared_steps[i]
        s = rho * squared_gradients[i] + one_minus_rho * g * g
        d = np.sqrt((u + eps) / (s + eps)) * g
        squared_gradients[i] = flushed(move, s)
        squared_steps[i] = flushed(move, rho * u + one_minus_rho * d * d)
        apply_step(move, i, d)


@dataclass(frozen=True, repr=False)
class AdaDelta(FirstOrder):
    """AdaDelta: scales each derivative by the RMS of past steps over that of past gradients.

    The update of Zeiler (2012) is, elementwise::

        s = rho*s + (1 - rho)*g²
        d = g*√((u + eps)/(s + eps))
        u = rho*u + (1 - rho)*d²
        x -= lr*d

    Near a minimum d tends to g, which is unstable at any curvature above `2/lr`.

    Parameters
    ----------
    lr : float, optional
        The learning rate. By default it starts at 1 and follows the "step" schedule.
    rho : float, default 0.9
        The decay rate of both moving averages.
    eps : float, default 1e-6
        Added under the square roots. It sets the length of the first steps.
    weight_decay, decoupled, schedule, gamma, period : optional
        Weight decay and the learning-rate schedule, as for `GradientDescent`.

    Examples
    --------
    >>> import talweg as tw
    >>> tw.minimize("x^2 + 5y^2", [5, 5], method=tw.AdaDelta()).success
    True
    """

    lr: float | None = option(None, POSITIVE)
    rho: float = option(0.9, BELOW_ONE)
    eps: float = option(1e-6, POSITIVE)

    name = "adadelta"
    rule = "s, u average g², d²; d = g*√((u + eps)/(s + eps)); x -= lr*d"
    usual_rate = 1.0
    update, moment_count = staticmethod(update), 2

    def rule_numbers(self) -> list[float]:
        return [self.rho, self.eps]
