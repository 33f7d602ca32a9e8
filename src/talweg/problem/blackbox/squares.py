"""A black-box sum of squares, from calls of the function that returns its residuals."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from talweg.native.kernel import Floats
from talweg.problem.blackbox.calls import BlackBox
from talweg.problem.blackbox.prefetching import Prefetcher
from talweg.problem.blackbox.stencils import PROVISIONAL
from talweg.problem.blackbox.vector_noise import VectorNoise
from talweg.problem.blackbox.vectors import VectorBlackBox
from talweg.problem.function import Function
from talweg.problem.objective import Objective


class ResidualBlackBox(VectorBlackBox):
    """The vector of residuals."""

    tracks_size = True

    def _typical_sizes(self, x: Floats) -> Floats:
        """Scale by the start: a model's small parameter usually multiplies something large."""
        if self._typical is None:
            self._typical = np.where(x == 0, 1.0, 0.1 * np.minimum(np.abs(x), 1.0))
        return self._typical


class SquaresBlackBox(BlackBox):
    """The scalar r·r. It keeps the latest residuals, for the Jacobian at the same point."""

    may_use_forward = True
    before_difference: Callable[[], None] | None = None
    """Called before each call that goes into a Jacobian."""
    _latest: tuple[bytes, Any] = (b"", None)
    _least: tuple[bytes, Any, float] = (b"", None, math.inf)
    _is_linearizing = False
    _model: tuple[Floats, Floats, Floats] | None = None  # x, r and J, while steps are taken by them

    def __init__(self, function: Function, objective: Objective, residuals: Function) -> None:
        super().__init__(function, objective)
        self._residuals = residuals

    @cached_property
    def vector(self) -> ResidualBlackBox:
        return ResidualBlackBox(self._residuals, Objective())

    @property
    def is_provisional(self) -> bool:
        """Whether the last Jacobian was a forward difference, or came before noise was found."""
        return bool(self.objective.differenced == PROVISIONAL)

    def total(self, r: Floats) -> float:
        """Return the value where the vector is r."""
        return float(np.einsum("i,i", r, r))

    def slopes(self, r: Floats) -> Floats:
        """Return half the derivative of the `total` by each element of r."""
        return r

    def noise_in_total(self, noise: VectorNoise, r: Floats) -> float:
        return noise.in_squares(r)

    def forget(self) -> None:
        super().forget()
        self._model = None

    def forget_residuals(self) -> None:
        """Drop the residuals that were kept, since the function has changed."""
        self._latest, self._least, self._model = (b"", None), (b"", None, math.inf), None

    def value_and_gradient(self, x: Floats, out: Floats) -> float:
        self._model = None
        return super().value_and_gradient(x, out)

    def use(self, prefetcher: Prefetcher | None) -> None:
        self.vector.use(prefetcher)
        self.hint = self.vector.hint

    def values(self, x: Floats) -> Floats:
        if x.tobytes() != self._latest[0]:
            self._call(x)
        return self._latest[1]

    def final_values(self, x: Floats) -> Floats:
        """Return the residuals at the end of a solve, which is usually its lowest point."""
        return self._least[1] if x.tobytes() == self._least[0] else self.values(x)

    def linearize(self, x: Floats) -> Any:
        """Return the Jacobian, and tell the `objective` how good it and the values are."""
        self.njev += 1
        vector, r, self._model = self.vector, self.values(x), None
        vector.allows_forward = self.may_use_forward
        self._is_linearizing = True
        try:
            J = self._counted(vector.linearize_at, x, r)
        finally:
            self._is_linearizing = False
        self._model = (x.copy(), r, J) if isinstance(J, np.ndarray) else None
        self._publish(r, vector.used_forward)
        return J

    def examine(self, x: Floats) -> None:
        """Measure the noise in the residuals at x."""
        self._counted(self.vector.examine, x, r := self.values(x))
        self._publish(r, self.vector.measured is not None)

    def _publish(self, r: Floats, is_provisional: bool) -> None:
        noise, is_given = self.vector.measured, self.function.gives_gradient
        self.objective.noise = 0.0 if noise is None else self.noise_in_total(noise, r)
        self.objective.differenced = 0 if is_given else PROVISIONAL if is_provisional else 1

    def _ask(self, derivative: Any, x: Floats, *more: Any) -> Any:
        """Return the gradient from the user's Jacobian, with any call of the residuals counted."""
        r, J = self.values(x), self._counted(self.vector.linearize, x)
        return self.function.layout.build(2 * (J.T @ self.slopes(r)))

    def _call(self, x: Floats) -> float:
        r = self._counted(self.vector.values, x)
        if not len(r):
            raise ValueError("The function returned no residuals.")
        self._latest = x.tobytes(), r
        value = self.total(r)
        if value <= self._least[2]:
            self._least = *self._latest, value
        self._first = self._first or (self._latest[0], value)
        if self._model is not None and self.failures is None:
            before = self._model[1]
            is_rejected = not value < self.total(before)
            if is_rejected and self._counted(self.vector.check_step, *self._model, x, r):
                self._publish(before, True)
        return value

    def _counted(self, call: Callable[..., Any], *arguments: Floats) -> Any:
        self.vector.before_call, self.vector.failures = self._count, self.failures
        try:
            with np.errstate(all="ignore"):
                return call(*arguments)
        finally:
            self.vector.before_call = None  # A cycle would keep the data from being freed.

    def _count(self, _: int) -> None:
        if self._is_linearizing and self.before_difference is not None:
            self.before_difference()
        if self.before_call is not None:
            self.before_call(self.nfev)
        self.nfev += 1
