"""`diagnose`: the verdict on any point, whoever found it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from talweg.errors import DomainError
from talweg.methods.run import Run
from talweg.methods.search import Stop
from talweg.native.kernel import Floats
from talweg.native.vectors import EPS
from talweg.problem.evaluator import Evaluator
from talweg.problem.function import Function
from talweg.solve.assessment import assess, fill_gradient
from talweg.solve.inputs import Fun, Jac, point_of, read_function
from talweg.solve.result import Result
from talweg.solve.settings import Settings, read_settings
from talweg.solve.sizes import default_method
from talweg.solve.solving import Solve
from talweg.solve.tolerance import SOLVERS_ROUNDING
from talweg.verdict.finding import Finding
from talweg.verdict.thresholds import CLEAR
from talweg.verdict.verdict import Verdict

_DOUBTED = (Verdict.STALLED, Verdict.PLATEAU, Verdict.SADDLE, Verdict.UNVERIFIED)


def diagnose(
    fun: Fun,
    x: Any,
    args: Any = (),
    jac: Jac = None,
    bounds: Any = None,
    constraints: Any = (),
    tol: float | None = None,
    options: Mapping[str, Any] | None = None,
) -> Result:
    """Say what kind of point x is, without moving it. The arguments are those of `minimize`.

    A point counts as a minimum if it agrees with one to about five digits, or if one is near and
    the gradient is below `tol`. `x` may also be the result of Talweg's or SciPy's `minimize`, and
    may miss a bound or a constraint by another solver's rounding.

    >>> import talweg as tw
    >>> print(tw.diagnose("x^2 - y^2", {"x": 0, "y": 0}).verdict)
    saddle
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


def _judge_within(constraints: Any, function: Function, x: Floats, settings: Settings) -> Result:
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
