"""Gradient descent, with a constant step size, 1/L or a line search."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from talweg.methods.driver import drive
from talweg.methods.first_order import steepest_descent
from talweg.methods.first_order.base import FirstOrder
from talweg.methods.first_order.descent import Descent, descend, open_descent, start
from talweg.methods.first_order.power_iteration import largest_curvature
from talweg.methods.first_order.update import RATE, WEIGHT_DECAY, UpdateStep, apply_step, gradient
from talweg.methods.options import FRACTION, POSITIVE, one_of, option
from talweg.methods.search import Search, open_search
from talweg.native.kernel import Floats, helper, kernel
from talweg.native.pointers import floats_at

EXACT = 1e-9
"""The c2 of an exact line search: the fraction of the initial slope that may remain."""


@helper
def update(move: UpdateStep, moments: Floats, carry: Floats, options: Floats) -> None:
    for i in range(len(move.x)):
        apply_step(move, i, gradient(move, i))


@helper
def choose_rate(state: Descent, search: Search) -> None:
    """Start the run. Without a learning rate, take 1/L, with L from the power method."""
    if state.options[RATE] == 0:
        scratch = floats_at(state.spare, len(search.x))
        L = largest_curvature(search.objective, search.x, state.last_stable, scratch)
        L += state.options[WEIGHT_DECAY]
        state.status.rate = 1 / L if 0 < L < math.inf else 1.0
    start(state, search)


@kernel
def run(objective: int, progress: int, memory: Floats, n: int, options: Floats) -> int:
    search = open_search(objective, progress, memory, n)
    return drive(choose_rate, descend, open_descent(search, update, options), search)


@dataclass(frozen=True, repr=False)
class GradientDescent(FirstOrder):
    """Gradient descent, with a fixed learning rate or a line search.

    The update is::

        x -= lr*g

    Parameters
    ----------
    lr : float, optional
        The learning rate, or the first step size that each line search tries.
    step : {"constant", "1/L", "backtracking", "wolfe", "exact"}, optional
        The step size: `lr`; the reciprocal of `L`; the first that meets the Armijo condition; one
        that meets the Wolfe conditions; or the minimiser along the line. The default is "constant"
        with `lr`; "1/L" with `L`, a schedule or weight decay; and otherwise "backtracking".
    L : float, optional
        The Lipschitz constant of the gradient. By default it is the largest eigenvalue of the
        Hessian at the start, in magnitude.
    c1 : float, default 1e-4
        The constant of the sufficient-decrease (Armijo) condition.
    c2 : float, default 0.9
        The constant of the curvature condition, for "wolfe".
    shrink : float, default 0.5
        The factor by which backtracking shortens a rejected step.
    weight_decay : float, default 0
        Adds `weight_decay*x` to the gradient.
    decoupled : bool, default False
        Whether weight decay multiplies x by `1 - lr*weight_decay` instead, as in AdamW.
    schedule : {"constant", "inverse", "step", "exponential", "cosine"}, optional
        Multiplies the learning rate at step k = 0, 1, ... by 1, `1/(k + 1)`, `gamma**(k //
        period)`, `gamma**k` or `(1 + cos(pi*k/period))/2`, in that order.
    gamma : float, optional
        By default 0.1 for "step" and 0.999 for "exponential".
    period : int, optional
        By default 10,000 steps.

    Examples
    --------
    >>> import talweg as tw
    >>> method = tw.GradientDescent(lr=0.1)
    >>> tw.minimize("x^2 + 5y^2", [5, 5], method=method, options={"norm": 2}).nit
    73
    """

    lr: float | None = option(None, POSITIVE)
    step: str | None = option(None, one_of("constant", "1/L", "backtracking", "exact", "wolfe"))
    L: float | None = option(None, POSITIVE)
    c1: float = option(1e-4, FRACTION)
    c2: float = option(0.9, FRACTION)
    shrink: float = option(0.5, FRACTION)

    name = "gd"
    aliases = ("gradient-descent", "steepest-descent", "sgd")
    rule = "x -= lr*g"
    update = staticmethod(update)

    def __post_init__(self) -> None:
        super().__post_init__()
        rule = self.step_rule
        if rule == "constant" and self.lr is None:
            raise ValueError("The step 'constant' needs the option lr.")
        if rule == "1/L" and self.lr is not None:
            raise ValueError("The option lr does not go with the step '1/L' or with L.")
        if rule != "1/L" and self.L is not None:
            raise ValueError(f"The option L does not go with the step {rule!r}.")
        if not self.follows_rule and self._alters_steps:
            raise ValueError(f"A schedule or weight_decay does not go with the step {rule!r}.")
        if rule == "wolfe" and self.c1 >= self.c2:
            raise ValueError(f"c1 must be below c2, but they are {self.c1} and {self.c2}.")

    @property
    def step_rule(self) -> str:
        """The option `step`, or its default."""
        if self.step is not None:
            return self.step
        if self.L is None and self.lr is not None:
            return "constant"
        return "1/L" if self.L is not None or self._alters_steps else "backtracking"

    @property
    def _alters_steps(self) -> bool:
        return self.weight_decay > 0 or self.schedule not in (None, "constant")

    @property
    def follows_rule(self) -> bool:  # type: ignore[override]
        return self.step_rule in ("constant", "1/L")

    @property
    def run(self) -> Callable[..., int]:  # type: ignore[override]
        return run if self.follows_rule else steepest_descent.run

    @property
    def rate(self) -> float:
        return 1 / self.L if self.L else self.lr or 0.0

    def numbers(self) -> list[float]:
        if self.follows_rule:
            return super().numbers()
        if self.step_rule == "exact":
            return [self.rate, EXACT / 2, EXACT, 0.0]
        return [self.rate, self.c1, self.c2, self.shrink * (self.step_rule == "backtracking")]

    def largest_safe_rate(self, curvature: float) -> float | None:
        return 2 / curvature if self.follows_rule else None
