"""A black-box sum of squares, from calls of the function that returns its residuals."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from talweg.native.kernel import Floats
from talweg.problem.blackbox.calls import BlackBox
from talweg.problem.blackbox.prefetching import Prefetcher
from talweg.problem.blackbox.stencils import three_points
from talweg.problem.function import Function
from talweg.problem.objective import Objective

_LONG_STEPS = (1e-5, 1e-4, 1e-3, 1e-2, 1e-1)
_FORWARD_FROM = 20_000  # Entries of the Jacobian.


class ResidualBlackBox(BlackBox):
    """The vector of residuals, with longer difference steps if it `is_noisy`."""

    is_noisy = False

    def linearize(self, x: Floats) -> Any:
        if not self.is_noisy or self.function.gives_gradient:
            return super().linearize(x)
        r, sizes = self.values(x), np.maximum(np.abs(x), self._typical_sizes(x))
        return np.column_stack([self._noisy_column(x, r, j, size) for j, size in enumerate(sizes)])

    def _noisy_column(self, x: Floats, r: Floats, j: int, size: float) -> Floats:
        """Use the step of least relative second difference, between noise and truncation error."""
        least, column = math.inf, np.zeros(len(r))
        for step in _LONG_STEPS:
            stencil = three_points(self._call_vector, x, r, j, step * size, self.function.box)
            if stencil is not None and (change := np.linalg.norm(stencil.change_a)):
                ratio = float(np.linalg.norm(stencil.second_difference) / change)
                if ratio < least:
                    least, column = ratio, stencil.slope
        return column

    def _typical_sizes(self, x: Floats) -> Floats:
        """Scale by the start: a model's small parameter usually multiplies something large."""
        if self._typical is None:
            self._typical = np.where(x == 0, 1.0, 0.1 * np.minimum(np.abs(x), 1.0))
        return self._typical


class SquaresBlackBox(BlackBox):
    """The scalar r·r. It keeps the latest residuals, for the Jacobian at the same point."""

    may_use_forward = True
    _latest: tuple[bytes, Any] = (b"", None)

    def __init__(self, function: Function, objective: Objective, residuals: Function) -> None:
        super().__init__(function, objective)
        self._residuals = residuals

    @cached_property
    def vector(self) -> ResidualBlackBox:
        return ResidualBlackBox(self._residuals, Objective())

    def use(self, prefetcher: Prefetcher | None) -> None:
        self.vector.use(prefetcher)
        self.hint = self.vector.hint

    def values(self, x: Floats) -> Floats:
        if x.tobytes() != self._latest[0]:
            self._call(x)
        return self._latest[1]

    def linearize(self, x: Floats) -> Any:
        self.njev += 1
        is_large = self.vector.size * len(x) >= _FORWARD_FROM
        self.vector.allows_forward = self.may_use_forward and is_large
        return self._counted(self.vector.linearize, x)

    def _call(self, x: Floats) -> float:
        r = self._counted(self.vector.values, x)
        if not len(r):
            raise ValueError("The function returned no residuals.")
        self._latest = x.tobytes(), r
        value = float(np.einsum("i,i", r, r))
        self._first = self._first or (self._latest[0], value)
        return value

    def _counted(self, call: Callable[[Floats], Floats], x: Floats) -> Floats:
        self.vector.before_call, self.vector.failures = self._count, self.failures
        try:
            with np.errstate(all="ignore"):
                return call(x)
        finally:
            self.vector.before_call = None  # A cycle would keep the data from being freed.

    def _count(self, _: int) -> None:
        if self.before_call is not None:
            self.before_call(self.nfev)
        self.nfev += 1
