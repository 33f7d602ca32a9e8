"""`minimize` and `maximize`."""

from functools import partial
from typing import Any

from talweg.cluster.lazy import any_lazy
from talweg.native.kernel import Floats
from talweg.problem.evaluator import Evaluator
from talweg.problem.function import Function
from talweg.solve.inputs import is_custom, point_of, read_function
from talweg.solve.policy import find_minimum
from talweg.solve.result import Result
from talweg.solve.settings import Settings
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


def minimize(
    fun: FunctionLike,
    x0: PointLike | Result,
    args: Args = (),
    method: MethodLike | None = None,
    jac: JacobianLike | None = None,
    hess: HessianLike | None = None,
    hessp: HessianLike | None = None,
    bounds: BoundsLike | None = None,
    constraints: ConstraintsLike = (),
    tol: float | None = None,
    callback: Callback | None = None,
    options: Options | None = None,
) -> Result:
    """Find a local minimum of a function of one or more variables.

    The arguments are those of `scipy.optimize.minimize`, and the defaults need no tuning. Talweg
    traces `fun`, differentiates it exactly, and iterates until rounding stops it. A function that
    cannot be traced is called as it is, with finite differences.

    Parameters
    ----------
    fun : callable or str
        The objective, `fun(x, *args) -> float`, where `x` has the structure of `x0`. Or a formula,
        such as `"(x - 1)^2 + y^2"`.
    x0 : array_like, dict, tuple or Result
        The starting point: a number, an array of any shape, or a dict or tuple of those. An earlier
        `Result` continues its run, with the method's state.
    args : tuple, optional
        Further arguments of `fun`, `jac`, `hess` and `hessp`.
    method : str or Method, optional
        A name such as `"bfgs"`, `"l-bfgs"`, `"newton"`, `"nelder-mead"` or `"sqp"`, any of SciPy's
        names, or an object such as `Adam(lr=0.1)`. By default Talweg chooses; see Notes. A custom
        minimiser in SciPy's form is called as SciPy calls it, and its own result is returned.
    jac : callable, bool or str, optional
        The gradient, `jac(x, *args)`; or True if `fun` returns `(value, gradient)`; or one of
        SciPy's finite-difference schemes, `"2-point"`, `"3-point"` or `"cs"`. It is best left out.
        A gradient that you give is used, and checked against the values.
    hess : callable or str, optional
        The Hessian, `hess(x, *args)`, for the methods that use one. SciPy's ways to ask for an
        approximation are accepted and have no effect.
    hessp : callable, optional
        The product of the Hessian with a vector, `hessp(x, v, *args)`.
    bounds : sequence, dict or scipy.optimize.Bounds, optional
        A `(low, high)` pair for each variable, one pair for all, or pairs by name. None stands for
        no bound, and equal bounds fix a variable. `fun` is never evaluated outside them.
    constraints : str, dict, LinearConstraint, NonlinearConstraint or list of those, optional
        A formula such as `"x + y <= 1"`, `{"type": "ineq", "fun": g}` for `g(x) >= 0`,
        `{"type": "eq", "fun": h}` for `h(x) == 0`, or SciPy's objects. `x0` need not be feasible.
    tol : float, optional
        A tolerance at which to stop early. It sets `gtol`, or `xtol` and `ftol` for a
        derivative-free method.
    callback : callable, optional
        Called after each iteration as `callback(xk)`, `callback(intermediate_result)` or
        `callback(xk, state)`. It stops the solve by raising `StopIteration`.
    options : dict, optional
        The method's own options, such as `lr`, and these, which all methods take:

        - `maxiter`, `maxfev`, `maxtime`: limits on iterations, evaluations and seconds.
        - `gtol`, `xtol`, `ftol`: tolerances on the gradient, the step and the change in value.
        - `norm`: the order of the norm for `gtol`.
        - `xrtol`: in place of `xtol`, a tolerance on the step relative to the length of `x`.
        - `hess_inv0`: the inverse Hessian with which BFGS begins.
        - `record`: True keeps the iterates in `result.history`.
        - `disp`: True prints the result.
        - `progress`: False hides the progress line of a long solve.
        - `trace`: True demands exact derivatives, and False treats `fun` as a black box.
        - `eps`, `finite_diff_rel_step`: the absolute or relative step of finite differences, or
          one for each variable. One above 1.5e-8 is kept, even if `fun` could be traced.
        - `f_target`: a value at which to stop, as soon as a feasible iterate reaches it.
        - `average`: how many calls of a random function to average, once at its noise floor.
        - `workers`: a number of processes (-1 for all cores) or a function like `map`, by which a
          black box is called at several points at once. The result does not depend on it.

    Returns
    -------
    Result
        The solution `x`, its value `fun`, and `success`, which is true only at a local minimum.
        Otherwise `verdict` says what was found instead, and `message` what to do next.

    Raises
    ------
    DomainError
        If the objective or a constraint is NaN or infinite at `x0`.

    See Also
    --------
    maximize : The same for a maximum.
    Problem : Compile once, and solve from many starts.
    least_squares : Minimise a sum of squared residuals.
    multistart : Search for the global minimum.
    diagnose : Test a point without moving it.

    Notes
    -----
    The default method is BFGS, or L-BFGS above 100 variables, or Gauss-Newton for a traced sum of
    many squares. With constraints it is sequential quadratic programming (SQP), or for a large
    problem an interior-point or augmented Lagrangian method.

    Meeting a tolerance is not enough for `success`. The last point is tested against the
    Karush-Kuhn-Tucker (KKT) conditions and the second-order conditions, with further tests where
    the Hessian is singular or the function is nonsmooth. If these find a lower point, as at a
    saddle, the default restarts from it. Without constraints, a method that you name is only
    tested.

    The first use of each method compiles it, which takes a few seconds, once per installation.

    Examples
    --------
    >>> import numpy as np
    >>> import talweg as tw
    >>> def rosenbrock(x):
    ...     return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)
    >>> result = tw.minimize(rosenbrock, [-1.2, 1])
    >>> result.success, result.x.round(6)
    (True, array([1., 1.]))

    With an upper bound on the first variable:

    >>> tw.minimize(rosenbrock, [-1.2, 1], bounds=[(None, 0.5), (None, None)]).x.round(6)
    array([0.5 , 0.25])

    With a formula and a constraint, whose Lagrange multiplier is reported:

    >>> result = tw.minimize("x^2 + y^2", [0, 0], constraints="x + y >= 2")
    >>> result.x.round(6), result.multipliers.round(6)
    (array([1., 1.]), array([2.]))
    """
    if method is not None and is_custom(method):
        from scipy.optimize._minimize import minimize as call_custom  # See `scipy_search`.

        rest = bounds, constraints, tol, callback, options and dict(options)
        return call_custom(fun, point_of(x0), args, method, jac, hess, hessp, *rest)
    x0, settings = read_call(x0, method, tol, options)
    function, x = read_function(fun, x0, args, 1.0, jac, hess, hessp, bounds, constraints)
    return solve_function(function, x, constraints, settings, callback)


def maximize(
    fun: FunctionLike,
    x0: PointLike | Result,
    args: Args = (),
    method: MethodLike | None = None,
    jac: JacobianLike | None = None,
    hess: HessianLike | None = None,
    hessp: HessianLike | None = None,
    bounds: BoundsLike | None = None,
    constraints: ConstraintsLike = (),
    tol: float | None = None,
    callback: Callback | None = None,
    options: Options | None = None,
) -> Result:
    """Find a local maximum of a function of one or more variables.

    This is `minimize` for `-fun`, except that all that you pass and get back is in the sign of
    `fun` itself. See `minimize` for the details of each argument.

    Parameters
    ----------
    fun : callable or str
        The objective, `fun(x, *args) -> float`, or a formula.
    x0 : array_like, dict, tuple or Result
        The starting point, or an earlier result to continue.
    args : tuple, optional
        Further arguments of `fun` and its derivatives.
    method : str or Method, optional
        A name such as `"bfgs"`, or a method object. By default Talweg chooses.
    jac : callable, bool or str, optional
        The gradient of `fun`, or True if `fun` returns it too. By default Talweg differentiates.
    hess, hessp : callable, optional
        The Hessian of `fun`, or its product with a vector.
    bounds : sequence, dict or scipy.optimize.Bounds, optional
        A `(low, high)` pair for each variable, one pair for all, or pairs by name.
    constraints : str, dict, LinearConstraint, NonlinearConstraint or list of those, optional
        Equalities and inequalities, as formulas or in SciPy's forms.
    tol : float, optional
        A tolerance at which to stop early.
    callback : callable, optional
        Called after each iteration, as by `minimize`.
    options : dict, optional
        The method's options, and limits such as `maxiter`, `maxfev` and `maxtime`.

    Returns
    -------
    Result
        The solution `x`, with the value and the derivatives of `fun` there. On success the
        `verdict` is `"maximum"`.

    Raises
    ------
    DomainError
        If the objective or a constraint is NaN or infinite at `x0`.

    See Also
    --------
    minimize : The same for a minimum.

    Examples
    --------
    >>> import talweg as tw
    >>> result = tw.maximize(lambda x: 5 - (x[0] - 2) ** 2, [0])
    >>> print(result.verdict, round(result.fun, 9))
    maximum 5.0

    The largest rectangle with a given perimeter:

    >>> tw.maximize("a * b", [1, 2], constraints="2*a + 2*b = 8").x.round(6)
    array([2., 2.])
    """
    x0, settings = read_call(x0, method, tol, options)
    function, x = read_function(fun, x0, args, -1.0, jac, hess, hessp, bounds, constraints)
    return solve_function(function, x, constraints, settings, callback)


def solve_function(
    function: Function,
    x: Floats,
    constraints: ConstraintsLike,
    settings: Settings,
    callback: Callback | None,
) -> Result:
    function = function.with_steps(settings.steps)
    open_evaluator: Any = Evaluator
    if function.args and any_lazy(function.args):
        from talweg.cluster.objective import sharded_evaluator

        open_evaluator = sharded_evaluator
    solve = Solve(open_evaluator(function, x, settings.trace), settings, callback)
    if not (constraints or settings.names_interior_point):
        return solve.carry_out(find_minimum, x)
    from talweg.solve.constrained.strategy import Constraints, find_constrained_minimum

    rows = Constraints(constraints or (), function, x, settings.trace)
    return solve.carry_out(partial(find_constrained_minimum, rows), x)
