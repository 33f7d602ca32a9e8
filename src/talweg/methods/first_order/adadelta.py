"""AdaDelta."""

from dataclasses import dataclass

import numpy as np

from talweg.methods.first_order.base import FirstOrder
from talweg.methods.first_order.update import Move, flushed, go, gradient
from talweg.methods.options import BELOW_ONE, POSITIVE, option
from talweg.native.kernel import Floats, helper


@helper
def update(move: Move, moments: Floats, carry: Floats, options: Floats) -> None:
    real = move.x.dtype.type
    rho, inflow, eps = real(options[0]), real(1 - options[0]), real(options[1])
    squared_gradients, squared_steps = moments[0], moments[1]
    for i in range(len(move.x)):
        g, u = gradient(move, i), squared_steps[i]
        s = rho * squared_gradients[i] + inflow * g * g
        d = np.sqrt((u + eps) / (s + eps)) * g
        squared_gradients[i] = flushed(move, s)
        squared_steps[i] = flushed(move, rho * u + inflow * d * d)
        go(move, i, d)


@dataclass(frozen=True, repr=False)
class AdaDelta(FirstOrder):
    """Scales each derivative by the ratio of its past steps to its past sizes, so needs no rate.

    Near a minimum that ratio tends to 1, which is unstable at any curvature above `2/lr`. So
    unless `lr` is given, the rate starts at 1 and follows the "step" schedule. Zeiler (2012).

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
