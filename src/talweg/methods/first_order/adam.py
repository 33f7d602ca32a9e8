"""Adam (Kingma and Ba, 2015) and AdamW (Loshchilov and Hutter, 2019)."""

import math
from dataclasses import KW_ONLY, dataclass

import numpy as np

from talweg.methods.first_order.base import FirstOrder
from talweg.methods.first_order.update import UpdateStep, apply_step, flushed, gradient
from talweg.methods.options import BELOW_ONE, FLAG, NOT_NEGATIVE, POSITIVE, option, pair_of
from talweg.native.kernel import Floats, helper


@helper
def update(move: UpdateStep, moments: Floats, carry: Floats, options: Floats) -> None:
    real = move.x.dtype.type
    b1, b2, is_scalar = real(options[0]), real(options[1]), options[3]
    one_minus_b1, one_minus_b2 = real(1 - options[0]), real(1 - options[1])
    for j in range(2):
        # This is 1 - beta**k, without the power that goes subnormal.
        carry[j] = options[j] * carry[j] + (1 - options[j])
    # Both bias corrections, moved out of the loop.
    root = math.sqrt(carry[1])
    correction, eps = real(root / carry[0]), real(root * options[2])
    means, squares = moments[0], moments[1]
    if is_scalar:
        total = 0.0
        for i in range(len(move.x)):
            total += gradient(move, i) ** 2
        carry[2] = flushed(move, b2 * carry[2] + one_minus_b2 * total)
        scale = real(correction / (math.sqrt(carry[2]) + eps))
        for i in range(len(move.x)):
            means[i] = flushed(move, b1 * means[i] + one_minus_b1 * gradient(move, i))
            apply_step(move, i, scale * means[i])
        return
    for i in range(len(move.x)):
        g = gradient(move, i)
        m = b1 * means[i] + one_minus_b1 * g
        v = b2 * squares[i] + one_minus_b2 * g * g
        means[i], squares[i] = flushed(move, m), flushed(move, v)
        apply_step(move, i, m * correction / (np.sqrt(v) + eps))


@dataclass(frozen=True, repr=False)
class Adam(FirstOrder):
    """Adam: steps by bias-corrected moving averages of the gradient and its square.

    Each variable moves by up to about `lr` a step, whatever the scale of the objective. The update
    of Kingma and Ba (2015) is, elementwise, at step k = 1, 2, ...::

        m = beta1*m + (1 - beta1)*g
        v = beta2*v + (1 - beta2)*g²
        x -= lr * (m/(1 - beta1**k)) / (√(v/(1 - beta2**k)) + eps)

    Parameters
    ----------
    lr : float, default 0.001
        The learning rate.
    betas : (float, float), default (0.9, 0.999)
        The decay rates of the first and second moments.
    eps : float, default 1e-8
        Prevents a division by zero.
    scalar : bool, default False
        Whether all variables share one second moment, the moving average of `g @ g`.
    weight_decay, decoupled, schedule, gamma, period : optional
        Weight decay and the learning-rate schedule, as for `GradientDescent`.

    Examples
    --------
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
    """AdamW: Adam with decoupled weight decay.

    The update of Loshchilov and Hutter (2019) keeps the decay out of the moments::

        x = (1 - lr*weight_decay)*x - lr*d

    where d is the direction of `Adam`. The decay prevents convergence at a constant learning rate.

    Parameters
    ----------
    lr : float, optional
        The learning rate. By default it starts at 0.01 and follows the "step" schedule.
    betas, eps, scalar : optional
        As for `Adam`.
    weight_decay : float, default 0.01
        The coefficient of the weight decay.
    decoupled : bool, default True
        If False, `weight_decay*x` is added to the gradient instead.
    schedule, gamma, period : optional
        The learning-rate schedule, as for `GradientDescent`.

    Examples
    --------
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
