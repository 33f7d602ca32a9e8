"""Adam and AdamW."""

import math
from dataclasses import KW_ONLY, dataclass

import numpy as np

from talweg.methods.first_order.base import FirstOrder
from talweg.methods.first_order.update import Move, flushed, go, gradient
from talweg.methods.options import BELOW_ONE, FLAG, NOT_NEGATIVE, POSITIVE, option, pair_of
from talweg.native.kernel import Floats, helper


@helper
def update(move: Move, moments: Floats, carry: Floats, options: Floats) -> None:
    real = move.x.dtype.type
    b1, b2, is_scalar = real(options[0]), real(options[1]), options[3]
    inflow1, inflow2 = real(1 - options[0]), real(1 - options[1])
    for j in range(2):
        # This is 1 - beta**k, without the power that goes subnormal.
        carry[j] = options[j] * carry[j] + (1 - options[j])
    # Both corrections of the bias, moved out of the loop.
    root = math.sqrt(carry[1])
    unbias, eps = real(root / carry[0]), real(root * options[2])
    means, squares = moments[0], moments[1]
    if is_scalar:
        total = 0.0
        for i in range(len(move.x)):
            total += gradient(move, i) ** 2
        carry[2] = flushed(move, b2 * carry[2] + inflow2 * total)
        scale = real(unbias / (math.sqrt(carry[2]) + eps))
        for i in range(len(move.x)):
            means[i] = flushed(move, b1 * means[i] + inflow1 * gradient(move, i))
            go(move, i, scale * means[i])
        return
    for i in range(len(move.x)):
        g = gradient(move, i)
        m = b1 * means[i] + inflow1 * g
        v = b2 * squares[i] + inflow2 * g * g
        means[i], squares[i] = flushed(move, m), flushed(move, v)
        go(move, i, m * unbias / (np.sqrt(v) + eps))


@dataclass(frozen=True, repr=False)
class Adam(FirstOrder):
    """Divides a moving average of the gradient by the root of one of its square.

    Each variable moves by up to about `lr` a step, whatever the scale of the objective. With
    `scalar`, all variables share one second moment, from `g @ g`. Kingma and Ba (2015).

    >>> import talweg as tw
    >>> tw.minimize("x^2 + 5y^2", [5, 5], method=tw.Adam(lr=0.7), options={"norm": 2}).nit
    280
    """

    lr: float = option(1e-3, POSITIVE)
    betas: tuple[float, float] = option((0.9, 0.999), pair_of(BELOW_ONE))
    eps: float = option(1e-8, POSITIVE)
    scalar: bool = option(False, FLAG)

    name = "adam"
    rule = "m, v average g, g², without bias; x -= lr*m/(√v + eps)"
    update, moment_count = staticmethod(update), 2

    @property
    def is_elementwise(self) -> bool:  # type: ignore[override]
        return not self.scalar

    def rule_numbers(self) -> list[float]:
        return [*self.betas, self.eps, self.scalar]


@dataclass(frozen=True, repr=False)
class AdamW(Adam):
    """Adam with weight decay that bypasses the moments.

    The decay keeps it from settling at a constant rate. So unless `lr` is given, the rate starts
    at 0.01 and follows the "step" schedule. Loshchilov and Hutter (2019).

    >>> import talweg as tw
    >>> tw.minimize("x^2 + 5y^2", [5, 5], method=tw.AdamW()).success
    True
    """

    lr: float | None = option(None, POSITIVE)  # type: ignore[assignment]
    _: KW_ONLY
    weight_decay: float = option(0.01, NOT_NEGATIVE)
    decoupled: bool = option(True, FLAG)

    name = "adamw"
    rule = "x *= 1 - lr*weight_decay; then as adam"
    usual_rate = 0.01
