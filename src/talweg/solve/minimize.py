"""`minimize` and `maximize`."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from talweg.cluster.lazy import any_lazy
from talweg.methods.method import Method
from talweg.native.kernel import Floats
from talweg.problem.evaluator import Evaluator
from talweg.problem.function import Function
from talweg.solve.inputs import Fun, Hess, Jac, read_function
from talweg.solve.policy import find_minimum
from talweg.solve.result import Result
from talweg.solve.settings import Settings
from talweg.solve.solving import Callback, Solve, read_call


def minimize(
    fun: Fun,
    x0: Any,
    args: Any = (),
    method: str | Method | None = None,
    jac: Jac = None,
    hess: Hess = None,
    hessp: Hess = None,
    bounds: Any = None,
    constraints: Any = (),
    tol: float | None = None,
    callback: Callback | None = None,
    options: Mapping[str, Any] | None = None,
) -> Result:
    """Find a local minimum of `fun(x, *args)`, starting from `x0`.

    The arguments are those of `scipy.optimize.minimize`. The defaults need no tuning: the search
    goes on until rounding stops it, and `success` is true only if the point passes the tests for
    a minimum.

    Args:
        fun: A function that returns one number, or a formula such as `"(x - 1)^2 + y^2"`.
        x0: The start: an array of any shape, or a dict or tuple of arrays and numbers.
            An earlier result continues its run, with what the method has learnt.
        args: Further arguments of `fun`, `jac`, `hess` and `hessp`.
        method: A name such as `"bfgs"`, or a method object. By default Talweg chooses.
        jac: A function that returns the gradient, or True if `fun` returns it with the value.
            Without it, Talweg differentiates `fun`.
        hess, hessp: Functions that return the Hessian, or its product with a vector.
        bounds: A (low, high) pair for each variable, pairs by name, or SciPy's `Bounds`.
        constraints: Equalities and inequalities, in SciPy's forms or as text.
        tol: A tolerance at which to stop early.
        callback: Called after each step, as by SciPy.
        options: The method's options, and limits such as `maxiter`, `maxfev` and `maxtime`.

    >>> import talweg as tw
    >>> result = tw.minimize(lambda x: (x[0] - 3) ** 2 + (x[1] + 1) ** 2, [0, 0])
    >>> result.success, result.x.round(6)
    (True, array([ 3., -1.]))
    """
    x0, settings = read_call(x0, method, tol, options)
    function, x = read_function(fun, x0, args, 1.0, jac, hess, hessp, bounds, constraints)
    return solve_function(function, x, constraints, settings, callback)


def maximize(
    fun: Fun,
    x0: Any,
    args: Any = (),
    method: str | Method | None = None,
    jac: Jac = None,
    hess: Hess = None,
    hessp: Hess = None,
    bounds: Any = None,
    constraints: Any = (),
    tol: float | None = None,
    callback: Callback | None = None,
    options: Mapping[str, Any] | None = None,
) -> Result:
    """Find a local maximum of `fun(x, *args)`. The arguments are those of `minimize`.

    The result describes `fun` itself: its value, its gradient and, on success, a "maximum".

    >>> import talweg as tw
    >>> result = tw.maximize(lambda x: 5 - (x[0] - 2) ** 2, 0)
    >>> print(result.verdict, round(result.fun, 9))
    maximum 5.0
    """
    x0, settings = read_call(x0, method, tol, options)
    function, x = read_function(fun, x0, args, -1.0, jac, hess, hessp, bounds, constraints)
    return solve_function(function, x, constraints, settings, callback)


def solve_function(
    function: Function, x: Floats, constraints: Any, settings: Settings, callback: Callback | None
) -> Result:
    open_evaluator: Any = Evaluator
    if function.args and any_lazy(function.args):
        from talweg.cluster.objective import sharded_evaluator

        open_evaluator = sharded_evaluator
    solve = Solve(open_evaluator(function, x, settings.trace), settings, callback)
    if not constraints:
        return solve.carry_out(find_minimum, x)
    from talweg.solve.constrained.strategy import Constraints, find_constrained_minimum

    rows = Constraints(constraints, function, x, settings.trace)
    return solve.carry_out(partial(find_constrained_minimum, rows), x)
