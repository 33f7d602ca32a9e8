"""The base class of the first-order methods that follow an update rule."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from talweg.methods.first_order.descent import kernel_for
from talweg.methods.first_order.parallel_update import task_for
from talweg.methods.first_order.schedules import SCHEDULES
from talweg.methods.method import Method
from talweg.methods.options import FLAG, FRACTION, NOT_NEGATIVE, one_of, option, whole


@dataclass(frozen=True, repr=False, kw_only=True)
class FirstOrder(Method):
    """A method that applies an update rule as published, without safeguards.

    A subclass declares the option `lr`, its rule `update` and how many moments that keeps. The
    shared options are documented in `GradientDescent`, where users can find them.
    """

    weight_decay: float = option(0.0, NOT_NEGATIVE)
    decoupled: bool = option(False, FLAG)
    schedule: str | None = option(None, one_of(*SCHEDULES))
    gamma: float | None = option(None, FRACTION)
    period: int | None = option(None, whole(1))

    cost = "1 gradient, O(n)"
    stopping: ClassVar = {"gtol": 1e-6}
    update: ClassVar[Callable[..., None]]
    moment_count: ClassVar[int] = 0
    follows_rule: ClassVar[bool] = True
    """Whether the steps come from `update`, and not from a line search."""
    is_elementwise: ClassVar[bool] = True
    """Whether `update` treats the variables independently, so that threads can share them."""
    usual_rate: ClassVar[float] = 0.0
    """The default learning rate of a rule that converges only under a decreasing schedule."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.gamma is not None and self._schedule not in ("step", "exponential"):
            raise ValueError("The option gamma needs the schedule 'step' or 'exponential'.")
        if self.period is not None and self._schedule not in ("step", "cosine"):
            raise ValueError("The option period needs the schedule 'step' or 'cosine'.")

    @property
    def run(self) -> Callable[..., int]:  # type: ignore[override]
        return kernel_for(self.update)

    @property
    def rate(self) -> float:
        """The learning rate of the first step."""
        return self.options["lr"] or self.usual_rate

    @property
    def _schedule(self) -> str:
        must_decay = self.usual_rate and self.options["lr"] is None
        return self.schedule or ("step" if must_decay else "constant")

    def numbers(self) -> list[float]:
        gamma = self.gamma or (0.1 if self._schedule == "step" else 0.999)
        schedule = [SCHEDULES.index(self._schedule), gamma, self.period or 10_000]
        shared = [self.rate, self.weight_decay, self.decoupled, *schedule, self.moment_count]
        return shared + self.rule_numbers()

    def shared_task(self) -> int:
        return task_for(self.update) if self.follows_rule and self.is_elementwise else 0

    def rule_numbers(self) -> list[float]:
        """Return the `options` that `update` takes."""
        return []
