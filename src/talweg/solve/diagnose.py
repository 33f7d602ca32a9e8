"""`diagnose`: the verdict on any point, whoever found it."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from talweg.errors import DomainError
from talweg.methods.run import Run
from talweg.methods.search import Stop
from talweg.native.kernel import Floats
from talweg.native.vectors import EPS
from talweg.problem.evaluator import Evaluator
from talweg.problem.function import Function
from talweg.solve.assessment import assess, fill_gradient
from talweg.solve.inputs import point_of, read_function
from talweg.solve.result import Result
from talweg.solve.settings import Settings, read_settings
from talweg.solve.sizes import default_method
from talweg.solve.solving import Solve
from talweg.solve.tolerance import SOLVERS_ROUNDING
from talweg.types import (
    Args,
    BoundsLike,
    ConstraintsLike,
    FunctionLike,
    JacobianLike,
    Options,
    PointLike,
)
from talweg.verdict.finding import Finding
from talweg.verdict.thresholds import CLEAR
from talweg.verdict.verdict import Verdict

_DOUBTED = (Verdict.STALLED, Verdict.PLATEAU, Verdict.SADDLE, Verdict.UNVERIFIED)


def diagnose(
    fun: FunctionLike,
    x: PointLike | Result,
    args: Args = (),
    jac: JacobianLike | None = None,
    bounds: BoundsLike | None = None,
    constraints: ConstraintsLike = (),
    tol: float | None = None,
    options: Options | None = None,
) -> Result:
    """Test whether a point is a local minimum, and say what it is otherwise.

    Use it to check another solver's answer. It applies the tests that end `minimize`, the KKT and
    second-order conditions among them, and never moves the point.

    Parameters
    ----------
    fun : callable or str
        The objective, `fun(x, *args) -> float`, or a formula.
    x : array_like, dict, tuple, Result or scipy.optimize.OptimizeResult
        The point, or a result that holds it. It may miss a bound or a constraint by another
        solver's rounding.
    args : tuple, optional
        Further arguments of `fun` and its derivatives.
    jac : callable, bool or str, optional
        The gradient of `fun`, or True if `fun` returns it too. By default Talweg differentiates.
    bounds : sequence, dict or scipy.optimize.Bounds, optional
        A `(low, high)` pair for each variable, one pair for all, or pairs by name.
    constraints : str, dict, LinearConstraint, NonlinearConstraint or list of those, optional
        Equalities and inequalities, as formulas or in SciPy's forms.
    tol : float, optional
        Also accept a point near a minimum if its gradient norm is below this. By default it must
        agree with a minimum to about five digits.
    options : dict, optional
        Options of `minimize`, such as `trace` and `maxfev`.

    Returns
    -------
    Result
        Its `verdict` names the kind of point, `message` gives the evidence in words, and `finding`
        in numbers, such as a `direction` of descent or a `lower` point.

    Raises
    ------
    ValueError
        If `x` is outside its bounds.

    See Also
    --------
    minimize : Search for a minimum, and test the end.
    Verdict : The kinds of point.

    Examples
    --------
    >>> import talweg as tw
    >>> result = tw.diagnose("x^2 - y^2", [0, 0])
    >>> print(result.verdict, abs(result.finding.direction))
    saddle [0. 1.]

    SciPy's BFGS reports a success at a saddle of this function:

    >>> import scipy.optimize
    >>> def fun(x):
    ...     return x[0] ** 2 - x[1] ** 2 + x[1] ** 4
    >>> theirs = scipy.optimize.minimize(fun, [1, 0])
    >>> theirs.success, tw.diagnose(fun, theirs).success
    (True, False)
    """
    settings = read_settings(None, tol, options)
    x = point_of(x)
    function, point = read_function(fun, x, args, 1.0, jac, None, None, bounds, constraints)
    given = function.layout.flatten(x, "x")
    _require_inside(function, given, point)
    if constraints:
        result = _judge_within(constraints, function, point, settings)
        # What rounding leaves of a zero would pass for a tiny unit, and spoil the multipliers.
        zeroed = np.where(np.abs(point) <= CLEAR * EPS * np.abs(point).max(), 0.0, point)
        zeroed = zeroed if function.box is None else np.clip(zeroed, *function.box)
        if result.finding.verdict in _DOUBTED and not np.array_equal(zeroed, point):
            other = _judge_within(constraints, function, zeroed, settings)
            if other.success and abs(other.fun - result.fun) <= CLEAR * EPS * abs(result.fun):
                result = other
    else:
        solve = Solve(Evaluator(function, point, settings.trace), settings, None)
        result = solve.carry_out(_judge, point)
    result.method, result.nit = "diagnose", 0
    result.x = function.layout.build(given.copy())
    return result


def _judge_within(
    constraints: ConstraintsLike, function: Function, x: Floats, settings: Settings
) -> Result:
    from talweg.solve.constrained.strategy import Constraints, judge_constrained_point

    solve = Solve(Evaluator(function, x, settings.trace), settings, None)
    rows = Constraints(constraints, function, x, settings.trace)
    return solve.carry_out(partial(judge_constrained_point, rows), x)


def _require_inside(function: Function, given: Floats, point: Floats) -> None:
    """Raise an error unless `given` misses its bounds, at `point`, by no more than a solver may."""
    scale = np.where(point, np.abs(point), max(np.abs(point).max(), 1.0))
    if (is_outside := np.abs(given - point) > SOLVERS_ROUNDING * scale).any():
        i = int(is_outside.argmax())
        name = list(function.layout.names())[i]
        raise ValueError(
            f"x is outside its bounds: {name} is {given[i]:.10g}, beyond {point[i]:.10g}."
        )


def _judge(solve: Solve, x: Floats) -> tuple[Run, Finding]:
    # A search of no steps evaluates the point, and checks the trace there.
    evaluator, tolerances = solve.evaluator, replace(solve.settings.tolerances, maxiter=0)
    run = Run(default_method(len(x)), x, tolerances)
    run.progress.gradient_free = 1  # Differences are probes here, so they must be silent.
    with suppress(DomainError):  # Here that is a verdict.
        solve.follow(run)
    stop = run.stop
    if stop is Stop.ITERATIONS:
        fill_gradient(evaluator, run)
        g, box = run.gradient, evaluator.function.box
        if box is not None:
            g = np.where(((x <= box.lower) & (g > 0)) | ((x >= box.upper) & (g < 0)), 0.0, g)
        run.progress.slope = np.linalg.norm(g, tolerances.norm)
        stop = Stop.GRADIENT if run.progress.slope < tolerances.gtol else Stop.NOT_YET
    return run, assess(solve, run, x, stop, may_move=False)
