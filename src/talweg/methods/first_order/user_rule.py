"""An update rule that a user writes in NumPy."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from talweg.methods.first_order.base import FirstOrder
from talweg.methods.first_order.update import UpdateStep, apply_step, gradient
from talweg.methods.options import POSITIVE, option
from talweg.native.internals.cpython import call_python
from talweg.native.kernel import Floats, helper


@helper
def update(move: UpdateStep, moments: Floats, carry: Floats, options: Floats) -> None:
    for i in range(len(move.x)):
        move.out[i] = gradient(move, i)
    call_python(int(options[0]), int(carry[0]) + 1, (move.x, move.out, moments))
    carry[0] += 1
    for i in range(len(move.x)):
        apply_step(move, i, move.out[i])


@dataclass(frozen=True, repr=False)
class UpdateRule(FirstOrder):
    """A first-order method with an update rule of your own, written in NumPy.

    The update is::

        x -= lr*direction(g, state)

    Bounds, schedules, weight decay, history and continuation work as for any other method.

    Parameters
    ----------
    direction : callable
        `direction(g, state)` returns an array like the flat gradient `g`. `state.x` is the flat
        iterate, and `state.k` counts the steps from 1.
    lr : float, default 0.001
        The learning rate.
    moments : tuple of str, default ("m", "v")
        The names of further attributes of `state`. Each is an array like `g`, which starts as zeros
        and keeps what you assign to it.
    weight_decay, decoupled, schedule, gamma, period : optional
        Weight decay and the learning-rate schedule, as for `GradientDescent`.

    Examples
    --------
    >>> import talweg as tw
    >>> def heavy_ball(g, state):
    ...     state.v = 0.9 * state.v + g
    ...     return state.v
    >>> method = tw.UpdateRule(heavy_ball, lr=0.01)
    >>> result = tw.minimize("x^2 + 5y^2", [5, 5], method=method, options={"norm": 2})
    >>> result.method, result.nit
    ('heavy_ball', 317)
    """

    direction: Callable[[Floats, Any], ArrayLike]
    lr: float = option(1e-3, POSITIVE)
    moments: tuple[str, ...] = ("m", "v")

    rule = "x -= lr*direction(g, state)"
    is_elementwise = False
    update = staticmethod(update)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.direction):
            raise TypeError(f"direction must be a function, not {self.direction!r:.80}.")
        names = (self.moments,) if isinstance(self.moments, str) else tuple(self.moments)
        if not all(isinstance(name, str) for name in names) or {"x", "k"} & set(names):
            raise ValueError(f"The option moments must hold names other than x and k: {names}.")
        object.__setattr__(self, "moments", names)

    @property
    def name(self) -> str:  # type: ignore[override]
        name = getattr(self.direction, "__name__", "")
        return name if name.isidentifier() else "own rule"

    @property
    def moment_count(self) -> int:  # type: ignore[override]
        return len(self.moments)

    def rule_numbers(self) -> list[float]:
        return [id(self._callback)]

    @cached_property
    def _callback(self) -> Callable[..., float]:
        return self._apply  # Kept here, since the kernel holds only its address.

    def _apply(self, k: int, x: memoryview, g: memoryview, moments: memoryview) -> float:
        """Replace g with the direction, and update the moments."""
        out = np.frombuffer(g)
        kept = dict(zip(self.moments, np.frombuffer(moments).reshape(-1, len(out))))
        copies = {name: moment.copy() for name, moment in kept.items()}
        state = SimpleNamespace(x=np.frombuffer(x).copy(), k=k, **copies)
        direction = self.direction(out.copy(), state)
        if np.shape(direction) != out.shape:
            raise ValueError(
                f"The update rule must return a direction of shape {out.shape}, "
                f"not {direction!r:.80}."
            )
        for name in vars(state).keys() - {"x", "k", *kept}:
            raise ValueError(f"state.{name} would be lost: name it in the option moments.")
        out[:] = direction
        for name, moment in kept.items():
            moment[:] = getattr(state, name)
        return 0.0
