"""A function that is prepared once and then solved or evaluated many times."""

from collections.abc import Callable, Mapping
from math import inf
from typing import Any, TypeVar

import numpy as np

from talweg.methods.method import Method
from talweg.native.kernel import Floats
from talweg.problem import pointwise
from talweg.problem.budget import Watch
from talweg.problem.evaluator import Derivatives
from talweg.problem.parameters import require_finite
from talweg.solve.evaluators import Evaluators
from talweg.solve.inputs import Fun, Hess, Jac, read_function
from talweg.solve.result import Result
from talweg.solve.solving import Callback, Solve, read_call

T = TypeVar("T")


class Problem:
    """A function that is traced, checked and compiled once.

    Use it to solve one problem from many starts, or to get exact derivatives. The arguments are
    those of `minimize`, and `trace` is its option of that name. Threads may share a problem.

    It keeps a copy of the data that the function and the constraints read, and answers for those
    whatever you change later. Where no such copy can be made, as of a black box, all of them read
    the data as they are at each call.

    >>> import talweg as tw
    >>> problem = tw.Problem(lambda x: (x[0] - 3) ** 2 + 5 * x[1] ** 2, [0, 0])
    >>> problem.gradient([4, 1]).round(6)
    array([ 2., 10.])
    >>> problem.minimize([10, 10]).success
    True
    """

    def __init__(
        self,
        fun: Fun,
        x0: Any,
        args: Any = (),
        *,
        jac: Jac = None,
        hess: Hess = None,
        hessp: Hess = None,
        bounds: Any = None,
        constraints: Any = (),
        trace: bool | None = None,
    ) -> None:
        self.function, self.start = read_function(
            fun, x0, args, 1.0, jac, hess, hessp, bounds, constraints
        )
        self._trace, self.constraints = trace, constraints
        self._first = first = Evaluators.of(self.function, constraints, self.start, trace)
        self._is_frozen = first.freeze()
        for evaluator in first:
            evaluator.compile()
        self._given, self.function = self.function, first.objective.function
        if not self._is_frozen:
            first.watch()
        # Evaluators serve one call at a time. A list's pop and append are atomic.
        self._idle = [first]

    @property
    def derivatives(self) -> Derivatives:
        """Where the derivatives come from."""
        return self._first.objective.derivatives

    def minimize(
        self,
        x0: Any = None,
        method: str | Method | None = None,
        tol: float | None = None,
        callback: Callback | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> Result:
        """Find a local minimum from `x0`, or from the problem's own start. See `minimize`."""
        x0, settings = read_call(x0, method, tol, options)
        function = self.function
        if x0 is None:
            x = self.start
        else:
            x = function.layout.flatten(x0, "x0")
            require_finite(x, function.layout)
            if function.box is not None:
                x = np.clip(x, *function.box)
        if settings.trace is not None and settings.trace != self._trace:
            own = Evaluators.of(self._given, self.constraints, x, settings.trace)
            return Solve(own.objective, settings, callback).carry_out(own.strategy, x)
        evaluators = self._take()
        try:
            # What a callback changes holds for that solve alone.
            own = evaluators if callback is None else evaluators.clone()
            return Solve(own.objective, settings, callback).carry_out(own.strategy, x)
        finally:
            self._idle.append(evaluators)

    def value(self, x: Any) -> float:
        """Return the value at x."""
        return self._ask(pointwise.value, self._flat(x))

    def gradient(self, x: Any) -> Any:
        """Return the gradient at x, in the structure of the start."""
        return self.value_and_gradient(x)[1]

    def value_and_gradient(self, x: Any) -> tuple[float, Any]:
        """Return the value and the gradient at x, for about the cost of the gradient."""
        value, gradient = self._ask(pointwise.value_and_gradient, self._flat(x))
        return value, self.function.layout.build(gradient)

    def hessian(self, x: Any) -> Floats:
        """Return the Hessian at x: a square matrix over the variables in their flat order."""
        return self._ask(pointwise.hessian, self._flat(x))

    def hessian_times(self, x: Any, v: Any) -> Any:
        """Return the Hessian at x times v, without forming the Hessian."""
        product = self._ask(pointwise.hessian_times, self._flat(x), self._flat(v, "v"))
        return self.function.layout.build(product)

    def _flat(self, point: Any, name: str = "x") -> Floats:
        return self.function.layout.flatten(point, name)

    def _take(self) -> Evaluators:
        try:
            evaluators = self._idle.pop()
        except IndexError:
            if self._is_frozen:
                return self._first.clone()
            evaluators = Evaluators.of(self._given, self.constraints, self.start, self._trace)
            evaluators.watch()
        if not self._is_frozen:
            evaluators.catch_up(self.start)
        return evaluators

    def _ask(self, question: Callable[..., T], *arguments: Floats) -> T:
        """Put a question to an evaluator that is free of the limits of its last solve."""
        evaluators = self._take()
        try:
            evaluators.objective.begin(Watch(inf, inf, progress=False))
            return question(evaluators.objective, *arguments)
        finally:
            self._idle.append(evaluators)
