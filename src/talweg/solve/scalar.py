"""`minimize_scalar`."""

import math
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

# From its own module, since a user may have put ours in the place of the public name.
from scipy.optimize._minimize import minimize_scalar as by_scipy

from talweg.errors import unknown_name
from talweg.methods.run import Run
from talweg.methods.search import FAR
from talweg.native.kernel import Floats
from talweg.problem.blackbox.calls import BlackBox
from talweg.problem.blackbox.domain_errors import is_domain_error
from talweg.problem.evaluator import Evaluator
from talweg.problem.objective import Objective
from talweg.problem.parameters import Layout, real_numbers
from talweg.solve import sizes
from talweg.solve.inputs import is_custom, read_function
from talweg.solve.policy import find_minimum
from talweg.solve.result import Result
from talweg.solve.settings import read_settings
from talweg.solve.solving import Solve
from talweg.types import Args, FunctionLike, Options
from talweg.verdict.finding import Finding

_METHODS = ("brent", "golden", "bounded")
_GOLDEN = (3 - math.sqrt(5)) / 2
_COARSE = 1e-3
"""The relative width to which Brent's method narrows its bracket. That settles which minimum it
would find, and three quasi-Newton steps from there reach rounding."""


class _Interval(NamedTuple):
    """Where to look. The first of the `starts` at which the function is defined begins the run."""

    starts: tuple[float, ...]
    bracket: tuple[float, ...] | None
    limits: tuple[float, float] | None


class _IsNarrow(Exception):
    """Ends Brent's method, whose relative tolerance is never met at a minimum of zero."""


class _RunsOff(Exception):
    """Ends the search for a bracket, which has no test for a descent without end."""


def minimize_scalar(
    fun: FunctionLike,
    bracket: Sequence[float] | None = None,
    bounds: Sequence[float] | None = None,
    args: Args = (),
    method: str | Callable[..., Any] | None = None,
    tol: float | None = None,
    options: Options | None = None,
) -> Result:
    """Find a local minimum of a function of one number.

    A replacement for `scipy.optimize.minimize_scalar`. A coarse search by Brent's method picks the
    minimum that SciPy would. The default method of `minimize` then refines it, with exact
    derivatives if `fun` can be traced, and tests it.

    Parameters
    ----------
    fun : callable or str
        The objective, `fun(x, *args) -> float`, or a formula in one variable.
    bracket : sequence of float, optional
        Two points from which to go downhill, by default 0 and 1. Or three, with the lowest value in
        the middle, and then the search stays between the others.
    bounds : sequence of float, optional
        A finite interval `(low, high)`. A minimum at one of its ends is found exactly.
    args : tuple, optional
        Further arguments of `fun`.
    method : {"brent", "golden", "bounded"} or callable, optional
        The coarse search. The default is "bounded" with `bounds`, and otherwise "brent". A custom
        minimiser is called as SciPy calls it, and its own result is returned.
    tol : float, optional
        The length of a step at which to stop early, as are the options `xtol` and `xatol`. By
        default there is none.
    options : dict, optional
        Those of `minimize`, such as `maxiter`, `maxfev` and `record`.

    Returns
    -------
    Result
        As for `minimize`, with numbers for `x` and `jac`.

    Raises
    ------
    DomainError
        If `fun` is not finite at any of the first points that the search tries.

    See Also
    --------
    multistart : Search an interval for the global minimum.

    Examples
    --------
    >>> import talweg as tw
    >>> result = tw.minimize_scalar(lambda x: (x - 2) * x * (x + 2) ** 2)
    >>> print(result.verdict, round(result.x, 9))
    minimum 1.280776406
    >>> print(tw.minimize_scalar("x^2", bounds=(1, 3)).x)
    1.0
    """
    if is_custom(method):
        return by_scipy(fun, bracket, bounds, args, method, tol, options and dict(options))
    name = str(method or ("brent" if bounds is None else "bounded")).lower()
    if name not in _METHODS:
        raise unknown_name("method", method, _METHODS)
    interval = _read_interval(name, bracket, bounds)
    settings = read_settings(None, None, options)
    if tol is not None and not settings.tolerances.xtol:
        settings = read_settings(None, None, {**(options or {}), "xtol": tol})
    box = interval.limits and [interval.limits]
    function, x = read_function(fun, interval.starts[0], args, bounds=box)
    if isinstance(fun, str):
        function = replace(function, fun=partial(_of_number, function.fun))
    layout = Layout(1, labels=function.layout.labels or ("x",))
    function = replace(function, layout=layout).with_steps(settings.steps)
    shapes, called = [()], function.fun

    def noting_shape(*arguments: Any) -> Any:
        shapes.append(getattr(value := called(*arguments), "shape", ()))
        return value

    plain = BlackBox(replace(function, fun=noting_shape), Objective())
    x = _first_defined(plain.value, interval.starts)
    evaluator = Evaluator(function, x, settings.trace)
    solve = Solve(evaluator, settings, None)
    if not evaluator.objective.traced:
        evaluator.blackbox.nfev = solve.budget.untimed = plain.nfev
        solve.budget.maxfev = max(solve.budget.maxfev, plain.nfev + 1)  # A run needs its start.
    result = solve.carry_out(partial(_find_scalar_minimum, name, interval), x)
    # As in SciPy, both have the shape of what the function returns.
    result.update({field: np.reshape(result[field], shapes[-1])[()] for field in ("x", "fun")})
    return result


def _of_number(formula: Callable[[Any], Any], x: Any) -> Any:
    return formula(np.reshape(x, 1))


def _read_interval(method: str, bracket: Any, bounds: Any) -> _Interval:
    if (method == "bounded") != (bounds is not None):
        raise ValueError(f"The method {method} {'needs' if bounds is None else 'takes no'} bounds.")
    if bounds is not None:
        ends = real_numbers((bounds.lb, bounds.ub) if hasattr(bounds, "lb") else bounds, "bounds")
        if ends.size != 2 or not np.isfinite(ends).all() or ends.flat[0] > ends.flat[1]:
            raise ValueError(
                f"bounds must be two finite numbers, (low, high), not {bounds!r:.80}. "
                "`minimize` also takes an interval that is open at one end."
            )
        low, high = ends.ravel().tolist()
        inside = tuple(low + t * (high - low) for t in (_GOLDEN, 1 - _GOLDEN))
        return _Interval((*inside, low, high), None, (low, high))
    points = real_numbers((0, 1) if bracket is None else bracket, "bracket")
    if points.shape not in ((2,), (3,)) or not np.isfinite(points).all():
        raise ValueError(f"bracket must be two or three finite numbers, not {bracket!r:.80}.")
    a, *middle, c = given = tuple(points.tolist())
    if not middle:  # The third is where the search for a bracket would go next.
        return _Interval((c, a, a + (c - a) / _GOLDEN, (a + c) / 2), given, None)
    if not min(a, c) < middle[0] < max(a, c):
        raise ValueError(f"The second point of the bracket {given} must lie between the others.")
    return _Interval((middle[0],), given, (min(a, c), max(a, c)))


def _first_defined(value: Callable[[Floats], float], starts: tuple[float, ...]) -> Floats:
    """Return the first of the `starts` with a finite value, or else the first of all."""
    for start in starts:
        try:
            with np.errstate(all="ignore"):
                if math.isfinite(value(np.array([start]))):
                    return np.array([start])
        except (ArithmeticError, ValueError) as error:
            if not is_domain_error(error):
                raise
    return np.array(starts[:1])


def _around(x: float, points: Collection[float]) -> tuple[float, float, float]:
    """Return x between its neighbours among the points, which are infinite if there are none."""
    left = max((t for t in points if t < x), default=-math.inf)
    return left, x, min((t for t in points if t > x), default=math.inf)


def _find_scalar_minimum(
    method: str, interval: _Interval, solve: Solve, x0: Floats
) -> tuple[Run, Finding]:
    """Search coarsely, with a step for each lower point, and go on as `minimize` does."""
    run, users_errors = solve.try_for(0, sizes.default_method(1), x0), np.geterr()
    values = {x0.item(): run.value}

    width = np.ptp(interval.limits or interval.bracket or ())

    def coarse_value(t: float) -> float:
        left, _, right = _around(run.x.item(), values)
        if t not in values and right - left < _COARSE * width:
            raise _IsNarrow
        return value(t)

    def value(t: float) -> float:
        if not abs(t) < FAR:
            raise _RunsOff
        if t not in values:
            with np.errstate(**users_errors):
                values[t] = f = solve.evaluator.value(np.array([t], float))
                if f == -math.inf:
                    raise _RunsOff
                if f < run.value:
                    solve.jump(run, np.array([t], float), f)
        return math.inf if math.isnan(values[t]) else values[t]

    if interval.bracket is not None and interval.limits is not None:
        a, b, c = map(value, interval.bracket)
        if not (b < a and b < c):
            raise ValueError(
                f"The bracket {interval.bracket} must have its lowest value in the middle, "
                f"but has the values ({a:.6g}, {b:.6g}, {c:.6g})."
            )
    bounds = interval.limits if method == "bounded" else None
    options = {"xatol": _COARSE * width} if bounds else {"xtol": _COARSE}
    try:
        with np.errstate(all="ignore"), suppress(_IsNarrow):
            by_scipy(coarse_value, interval.bracket, bounds, method=method, options=options)
    except _RunsOff:
        return find_minimum(solve, x0)  # Its own descent gives the verdict its evidence.
    start, points = run.x.copy(), _around(run.x.item(), values)
    if np.isfinite(points).all():  # A first step of the right length stays in this valley.
        with np.errstate(all="ignore"):
            slopes = np.diff([values[t] for t in points]) / np.diff(points)
            inverse = (points[2] - points[0]) / (2 * (slopes[1] - slopes[0]))
        solve.hess_inv0 = [[inverse]] if 0 < inverse < math.inf else None
    # The start sets the scale of the variable, which a rounding error beside zero would spoil.
    is_inside = interval.limits is None or interval.limits[0] <= 0 <= interval.limits[1]
    if abs(start[0]) < _COARSE * width and is_inside and value(0.0) <= run.value:
        start[0] = 0.0
    return find_minimum(solve, start)
