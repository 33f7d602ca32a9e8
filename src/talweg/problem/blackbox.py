"""Values and derivatives from plain calls of the user's functions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from talweg.native.kernel import Floats
from talweg.problem import differences
from talweg.problem.function import Function, as_number


class BlackBox:
    """Calls the user's `fun`, `jac`, `hess` and `hessp`, and takes differences for the rest.

    Each call gets an array of its own, which the user may keep or overwrite.
    """

    def __init__(self, function: Function) -> None:
        self.function = function
        self.nfev = self.njev = self.nhev = 0
        self.before_call: Callable[[], None] | None = None
        self._last_point = b""
        self._last_value = math.nan
        self._returned_gradient: Any = None

    def value(self, x: Floats) -> float:
        """Return the value at x."""
        point, self._last_point = x.tobytes(), b""
        self._last_value = self._call(x.copy())
        self._last_point = point
        return self._last_value

    def value_and_gradient(self, x: Floats, out: Floats) -> float:
        """Return the value at x, which is reused if just computed, with the gradient in `out`."""
        function = self.function
        value = self._last_value if x.tobytes() == self._last_point else self.value(x)
        self.njev += 1
        if not math.isfinite(value):
            out[:] = math.nan
        elif function.gives_gradient:
            given = self._returned_gradient
            if callable(function.jac):
                given = function.jac(function.layout.build(x.copy()), *function.args)
            out[:] = function.sign * function.layout.flatten(given, "The gradient from jac")
        else:
            differences.gradient(self._call, x, out)
        return value

    def gradient(self, x: Floats) -> Floats:
        out = np.empty_like(x)
        self.value_and_gradient(x, out)
        return out

    def hessian_times(self, x: Floats, v: Floats) -> Floats:
        function = self.function
        if function.hessp is not None:
            self.nhev += 1
            build = function.layout.build
            given = function.hessp(build(x.copy()), build(v.copy()), *function.args)
            return function.sign * function.layout.flatten(given, "The product from hessp")
        if function.hess is not None:
            return self.hessian(x) @ v
        return differences.derivative_along(self.gradient, x, v)

    def hessian(self, x: Floats) -> Floats:
        function = self.function
        if function.hess is None:
            rows = np.array([self.hessian_times(x, unit) for unit in np.eye(len(x))])
            return (rows + rows.T) / 2
        self.nhev += 1
        given = function.hess(function.layout.build(x.copy()), *function.args)
        return function.sign * np.asarray(given, dtype=float).reshape(len(x), len(x))

    def _call(self, x: Floats) -> float:
        """Return the value at x, an array that is given away."""
        if self.before_call is not None:
            self.before_call()
        function = self.function
        self.nfev += 1
        try:
            returned = function.fun(function.layout.build(x), *function.args)
        except (ValueError, OverflowError) as error:
            if self.forgiving and _is_domain_error(error):
                return math.nan
            raise
        if function.jac is True:
            if not isinstance(returned, tuple | list) or len(returned) != 2:
                raise ValueError("With jac=True, the objective must return (value, gradient).")
            returned, self._returned_gradient = returned
        value = as_number(returned)
        self.forgiving = True
        return function.sign * value

    forgiving = False
    """Whether the function is known to work somewhere, so that a domain error only means NaN."""


def _is_domain_error(error: Exception) -> bool:
    """Whether `math` or LAPACK refused an argument where NumPy's ufuncs would have given NaN."""
    text = str(error)
    if isinstance(error, np.linalg.LinAlgError):
        return "positive definite" in text or "ingular" in text
    return text in ("math domain error", "math range error") or error.args[:1] == (34,)
