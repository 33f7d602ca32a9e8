"""A function that is prepared once and then solved or evaluated many times."""

from collections.abc import Callable
from dataclasses import replace
from math import inf
from typing import Any, TypeVar

import numpy as np

from talweg.native.kernel import Floats
from talweg.problem import pointwise
from talweg.problem.bounds import clip, read_bounds
from talweg.problem.budget import Budget
from talweg.problem.constraints.forms import listed
from talweg.problem.evaluator import Derivatives
from talweg.problem.function import Function
from talweg.problem.parameters import require_finite
from talweg.solve.evaluators import Evaluators
from talweg.solve.inputs import read_function
from talweg.solve.result import Result
from talweg.solve.solving import Solve, read_call
from talweg.types import (
    Args,
    BoundsLike,
    Callback,
    ConstraintsLike,
    FunctionLike,
    HessianLike,
    JacobianLike,
    MethodLike,
    Options,
    PointLike,
)

T = TypeVar("T")
Structured = Floats | dict[str, Any] | tuple[Any, ...] | list[Any]
"""A vector in the structure of the start."""


class Problem:
    """An objective that is traced, checked and compiled once.

    Use it to solve one problem from many starts, or to evaluate exact derivatives. Threads may
    share a problem. See `minimize` for the details of each argument.

    Parameters
    ----------
    fun : callable or str
        The objective, `fun(x, *args) -> float`, or a formula.
    x0 : array_like, dict or tuple
        The default starting point. It sets the structure of all points.
    args : tuple, optional
        Further arguments of `fun` and its derivatives.
    jac : callable, bool or str, optional
        The gradient of `fun`, or True if `fun` returns it too. By default Talweg differentiates.
    hess, hessp : callable, optional
        The Hessian of `fun`, or its product with a vector.
    bounds : sequence, dict or scipy.optimize.Bounds, optional
        A `(low, high)` pair for each variable, one pair for all, or pairs by name.
    constraints : str, dict, LinearConstraint, NonlinearConstraint or list of those, optional
        Equalities and inequalities, as formulas or in SciPy's forms.
    trace : bool, optional
        True demands exact derivatives, and False treats `fun` as a black box. By default it is
        traced if it can be.

    See Also
    --------
    minimize : Solve a problem once.
    minimize_many : Solve from many starts in parallel.

    Notes
    -----
    A problem keeps a copy of the data that the objective and the constraints read, so later changes
    to them have no effect until `update`. Where no such copy can be made, as for a black box, all
    of them read the data as they are at each call.

    Examples
    --------
    >>> import talweg as tw
    >>> problem = tw.Problem(lambda x: (x[0] - 3) ** 2 + 5 * x[1] ** 2, [0, 0])
    >>> problem.gradient([4, 1]).round(6)
    array([ 2., 10.])
    >>> problem.hessian([4, 1]).diagonal()
    array([ 2., 10.])
    >>> [problem.minimize(start).success for start in ([10, 10], [-5, 2])]
    [True, True]
    """

    def __init__(
        self,
        fun: FunctionLike,
        x0: PointLike,
        args: Args = (),
        *,
        jac: JacobianLike | None = None,
        hess: HessianLike | None = None,
        hessp: HessianLike | None = None,
        bounds: BoundsLike | None = None,
        constraints: ConstraintsLike = (),
        trace: bool | None = None,
    ) -> None:
        constraints = listed(constraints) if constraints else ()  # It is read more than once.
        self._given, self.start = read_function(
            fun, x0, args, 1.0, jac, hess, hessp, bounds, constraints
        )
        self._trace, self._given_constraints = trace, constraints
        self._prepare(self._given, self.start)

    def _prepare(self, function: Function, start: Floats) -> None:
        first = Evaluators.of(function, self._given_constraints, start, self._trace)
        has_snapshot = first.freeze()
        for evaluator in first:
            evaluator.compile()
        self.constraints: Any = self._given_constraints  # With `function`, what a batch solves.
        if not has_snapshot:
            first.watch()
        elif first.rows is not None:
            self.constraints = first.rows.traced_forms()
        self._given, self.function, self.start = function, first.objective.function, start
        # Evaluators serve one call at a time. A list's pop and append are atomic.
        self._first, self._has_snapshot, self._idle = first, has_snapshot, [first]

    def update(self, args: Args | None = None, *, bounds: BoundsLike | None = None) -> None:
        """Read the data of the objective and the constraints again, as they are now.

        The compiled code stays in use. Give the last result to `minimize` to start from its point
        and its multipliers, as in model-predictive control. No solve may be running meanwhile.

        Parameters
        ----------
        args : tuple, optional
            New further arguments of the objective.
        bounds : sequence, dict or scipy.optimize.Bounds, optional
            New bounds.

        Examples
        --------
        >>> import numpy as np
        >>> import talweg as tw
        >>> total = np.array([2.0])
        >>> budget = {"type": "eq", "fun": lambda x: x.sum() - total}
        >>> problem = tw.Problem(lambda x: x @ x, [0, 0], constraints=budget)
        >>> last = problem.minimize()
        >>> total[0] = 3
        >>> problem.update()
        >>> problem.minimize(last).x.round(6)
        array([1.5, 1.5])
        """
        function = self._given
        if args is not None:
            function = replace(function, args=args if isinstance(args, tuple) else (args,))
        if bounds is not None:
            function = replace(
                function, box=read_bounds(bounds, function.layout, function.layout.labels)
            )
        self._prepare(function, clip(self.start, function.box))

    @property
    def derivatives(self) -> Derivatives:
        """Whether the derivatives are exact, given by the user, or from finite differences."""
        return self._first.objective.derivatives

    def minimize(
        self,
        x0: PointLike | Result | None = None,
        method: MethodLike | None = None,
        tol: float | None = None,
        callback: Callback | None = None,
        options: Options | None = None,
    ) -> Result:
        """Find a local minimum, as `talweg.minimize` does.

        Parameters
        ----------
        x0 : array_like, dict, tuple or Result, optional
            The starting point, or an earlier result to continue. By default the problem's own.
        method : str or Method, optional
            A name such as `"bfgs"`, or a method object. By default Talweg chooses.
        tol : float, optional
            A tolerance at which to stop early.
        callback : callable, optional
            Called after each iteration, as by `minimize`.
        options : dict, optional
            The method's options, and limits such as `maxiter`, `maxfev` and `maxtime`.

        Returns
        -------
        Result
            The solution, with its verdict.
        """
        x0, settings = read_call(x0, method, tol, options)
        function = self.function
        if x0 is None:
            x = self.start
        else:
            x = function.layout.flatten(x0, "x0")
            require_finite(x, function.layout)
            if function.box is not None:
                x = np.clip(x, *function.box)
        trace = self._trace if settings.trace is None else settings.trace
        if trace != self._trace or (settings.steps is not None and trace is False):
            given = self._given.with_steps(settings.steps)
            own = Evaluators.of(given, self._given_constraints, x, trace)
            return Solve(own.objective, settings, callback).carry_out(
                own.strategy_for(settings, x), x
            )
        evaluators = self._take()
        try:
            # What a callback changes holds for that solve alone.
            own = evaluators if callback is None else evaluators.clone()
            return Solve(own.objective, settings, callback).carry_out(
                own.strategy_for(settings, x), x
            )
        finally:
            self._idle.append(evaluators)

    def value(self, x: PointLike) -> float:
        """Evaluate the objective.

        Parameters
        ----------
        x : array_like, dict or tuple
            A point, in the structure of `x0`.

        Returns
        -------
        float
            The value at `x`.
        """
        return self._evaluate(pointwise.value, self._flat(x))

    def gradient(self, x: PointLike) -> Structured:
        """Evaluate the gradient.

        Parameters
        ----------
        x : array_like, dict or tuple
            A point, in the structure of `x0`.

        Returns
        -------
        ndarray, dict or tuple
            The gradient at `x`, in the structure of `x0`.
        """
        return self.value_and_gradient(x)[1]

    def value_and_gradient(self, x: PointLike) -> tuple[float, Structured]:
        """Evaluate the objective and its gradient, for about the cost of the gradient.

        Parameters
        ----------
        x : array_like, dict or tuple
            A point, in the structure of `x0`.

        Returns
        -------
        value : float
            The value at `x`.
        gradient : ndarray, dict or tuple
            The gradient at `x`, in the structure of `x0`.
        """
        value, gradient = self._evaluate(pointwise.value_and_gradient, self._flat(x))
        return value, self.function.layout.build(gradient)

    def hessian(self, x: PointLike) -> Floats:
        """Evaluate the Hessian.

        Parameters
        ----------
        x : array_like, dict or tuple
            A point, in the structure of `x0`.

        Returns
        -------
        ndarray of shape (n, n)
            The Hessian at `x`, over the variables in their flat order.
        """
        return self._evaluate(pointwise.hessian, self._flat(x), self.start)

    def hessian_times(self, x: PointLike, v: PointLike) -> Structured:
        """Evaluate a Hessian-vector product, without forming the Hessian.

        Parameters
        ----------
        x : array_like, dict or tuple
            A point, in the structure of `x0`.
        v : array_like, dict or tuple
            The vector, in the same structure.

        Returns
        -------
        ndarray, dict or tuple
            The Hessian at `x` times `v`, in the structure of `x0`.
        """
        point, vector = self._flat(x), self._flat(v, "v")
        product = self._evaluate(pointwise.hessian_times, point, vector, self.start)
        return self.function.layout.build(product)

    def _flat(self, point: PointLike, name: str = "x") -> Floats:
        return self.function.layout.flatten(point, name)

    def _take(self) -> Evaluators:
        try:
            evaluators = self._idle.pop()
        except IndexError:
            if self._has_snapshot:
                return self._first.clone()
            evaluators = Evaluators.of(
                self._given, self._given_constraints, self.start, self._trace
            )
            evaluators.watch()
        if not self._has_snapshot:
            evaluators.catch_up(self.start)
        return evaluators

    def _evaluate(self, compute: Callable[..., T], *arguments: Floats) -> T:
        """Call `compute` with an idle evaluator, cleared of the limits of its last solve."""
        evaluators = self._take()
        try:
            evaluators.objective.begin(Budget(inf, inf, progress=False))
            return compute(evaluators.objective, *arguments)
        finally:
            self._idle.append(evaluators)
