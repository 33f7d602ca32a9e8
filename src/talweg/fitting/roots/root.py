"""`root`."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from talweg.errors import DomainError, unknown_name
from talweg.fitting.minpack import transposed
from talweg.fitting.roots.equations import Equations
from talweg.fitting.roots.result import RootResult
from talweg.fitting.roots.search import Goal, RootSearch
from talweg.fitting.settings import FitSettings, read_fit_settings, read_options
from talweg.fitting.strategy import open_solve
from talweg.methods.options import FLAG, NOT_NEGATIVE, whole
from talweg.native.kernel import Floats
from talweg.problem.blackbox.calls import BlackBox
from talweg.problem.function import Function
from talweg.problem.objective import Objective
from talweg.problem.parameters import Layout, array_layout
from talweg.problem.residuals import SquaresEvaluator
from talweg.solve.inputs import read_function, read_jac
from talweg.solve.sizes import MAX_PLAIN_SQUARES
from talweg.types import Args, Callback, JacobianLike, Options, PointLike
from talweg.verdict.finding import UNJUDGED

_MINPACK = ("hybr", "lm")
_METHODS = (
    *_MINPACK,
    *"broyden1 broyden2 anderson linearmixing diagbroyden excitingmixing krylov df-sane".split(),
)
_LIMITS = ("maxiter", "maxfev", "maxtime", "record", "progress", "trace", "workers", "disp")
_OWN = "col_deriv eps fatol fnorm ftol nit restarts tol_norm xtol".split()
_WITHOUT_EFFECT = """
    band diag eta_strategy factor gtol jac_options line_search m sigma_0 sigma_eps xatol
""".split()
"""They tune SciPy's own iterations, or stop them sooner than rounding stops ours."""
_RESTARTS = 20
"""They miss a basin that draws a fifth of the starts about once in a hundred times."""


def root(
    fun: Callable[..., Any],
    x0: PointLike,
    args: Args = (),
    method: str = "hybr",
    jac: JacobianLike | None = None,
    tol: float | None = None,
    callback: Callback | None = None,
    options: Options | None = None,
) -> RootResult:
    """Solve the system of equations `fun(x, *args) = 0`.

    A replacement for `scipy.optimize.root`. It minimises the sum of squares by Levenberg-Marquardt,
    with exact Jacobians. If that ends at no root, it tries undamped Newton steps and then other
    starts. It succeeds only at a root.

    Parameters
    ----------
    fun : callable
        Returns the residuals, which are real. There may be more or fewer than variables.
    x0 : array_like, dict or tuple
        The start. As in SciPy, "hybr" and "lm" flatten an array, and the others keep its shape.
    args : tuple, optional
        Further arguments of `fun` and `jac`.
    method : str, optional
        Any of SciPy's names. All run the same search, and it says what the options mean.
    jac : callable or bool, optional
        A function for the Jacobian, dense or sparse, or True if `fun` returns it too. By default
        Talweg derives it, as it does for a second search if the one with yours fails.
    tol : float, optional
        The option `xtol`, or for "df-sane" `ftol`.
    callback : callable, optional
        Called as `callback(x, f)` after each iteration. It stops the search by raising
        `StopIteration`.
    options : dict, optional
        SciPy's for the method, and `maxiter`, `maxfev`, `maxtime`, `record`, `progress`, `trace`
        and `workers` as for `minimize`. The search always goes as far as rounding allows, and the
        tolerances say what counts as a root there:

        - `xtol`: the relative distance from a root, if noise keeps it above 1e-5.
        - `fatol`: a limit on the largest residual, or on `tol_norm`, in place of Talweg's test.
        - `ftol`: such a limit relative to the start, besides Talweg's test. Not for "lm".
        - `restarts`: how many other starts to try, by default 20, or none above 200 variables.
          Zero keeps the search local.

    Returns
    -------
    RootResult
        The root `x` and the residuals `fun`, or else the best point and no `success`.

    Raises
    ------
    DomainError
        If a residual is NaN or infinite at `x0`.

    See Also
    --------
    least_squares : For equations that cannot all hold, and for bounds.

    Examples
    --------
    Freudenstein and Roth's system, whose sum of squares has a local minimum in the way:

    >>> import talweg as tw
    >>> def equations(x):
    ...     u, v = x
    ...     return [u - 13 + ((5 - v) * v - 2) * v, u - 29 + ((v + 1) * v - 14) * v]
    >>> result = tw.root(equations, [0.5, -2])
    >>> result.success, result.x.round(9)
    (True, array([5., 4.]))
    """
    if not callable(fun):
        raise TypeError(f"fun must be a function that returns the residuals, not {fun!r:.80}.")
    if (name := str(method).lower()) not in _METHODS:
        raise unknown_name("method", method, _METHODS)
    given = {key: value for key, value in read_options(options).items() if value is not None}
    for key in given.keys() - {*_LIMITS, *_OWN, *_WITHOUT_EFFECT}:
        raise unknown_name("option", key, (*_LIMITS, *_OWN))
    if tol is not None:
        given.setdefault("ftol" if name == "df-sane" else "xtol", NOT_NEGATIVE.check("tol", tol))
    settings, goal = _read_limits(name, given), _read_goal(name, given)
    residuals, x = _read_equations(fun, x0, args, name, jac, given.get("col_deriv", False))
    residuals = residuals.with_steps(settings.common.steps)
    restarts = given.get("restarts", _RESTARTS if len(x) <= MAX_PLAIN_SQUARES else 0)

    restarts, began = whole(0).check("restarts", restarts), time.perf_counter()
    solve = partial(_solve, x0=x, goal=goal, restarts=restarts, callback=callback, method=name)

    evaluator = SquaresEvaluator(residuals, x, settings.common.trace)
    result = solve(evaluator, settings)
    # SciPy's methods get by with a rough `jac`, since they update it by Broyden's formula.
    has_failed = not result.success and result.verdict not in UNJUDGED
    if has_failed and residuals.jac and len(x) <= MAX_PLAIN_SQUARES:
        if rest := _remainder(settings, result, time.perf_counter() - began):
            first, bare = result, replace(residuals, jac=None)
            second = solve(SquaresEvaluator(bare, x, settings.common.trace), rest)
            if second.success:
                result = second
                result.message += " The search with the given jac had failed, so check it."
            result.nit, result.nfev = first.nit + second.nit, first.nfev + second.nfev
    if settings.disp:
        print(result)
    return result


def _solve(
    evaluator: SquaresEvaluator,
    settings: FitSettings,
    x0: Floats,
    goal: Goal,
    restarts: int,
    callback: Callback | None,
    method: str,
) -> RootResult:
    search = RootSearch(Equations(evaluator, x0), goal, restarts)
    plain = BlackBox(evaluator.residuals, Objective())
    solve = open_solve(evaluator, settings, callback and _with_residuals(callback, plain))
    solve.budget.maxfev = max(solve.budget.maxfev - 1, 1)  # One is for the residuals at a limit.
    try:
        found = solve.carry_out(search, x0, offers_hessian=False)
    except DomainError as error:
        cause = str(error).partition("\n")[2]
        problem = "The residuals or their squares are not finite at the starting point."
        raise DomainError(f"{problem}\n{cause}") from None
    with np.errstate(all="ignore"):
        r = plain.values(found.run.x) if search.end is None else search.end.r
    found.nfev, found.method = found.nfev + plain.nfev, search.method_of(found.run)
    J = None if search.end is None else vars(search.end).get("J")
    return RootResult(found, r, J, search.starts, is_pivoted=method == "lm")


def _remainder(settings: FitSettings, spent: RootResult, seconds: float) -> FitSettings | None:
    """Return the settings with what a search has left of the limits, if that is anything."""
    common = settings.common
    maxfev, maxtime = common.maxfev - spent.nfev, common.maxtime - seconds
    maxiter = common.tolerances.maxiter - spent.nit
    if maxfev < 2 or maxtime <= 0 or maxiter <= 0:
        return None
    tolerances = replace(common.tolerances, maxiter=maxiter)
    left = replace(common, maxfev=maxfev, maxtime=maxtime, tolerances=tolerances)
    return settings._replace(common=left)


def _read_limits(method: str, given: dict[str, Any]) -> FitSettings:
    limits = {key: given[key] for key in _LIMITS if key in given}
    if method == "lm" and "maxiter" in limits:  # There it counts calls.
        limits["maxfev"] = limits.pop("maxiter")
    if "nit" in given:
        limits["maxiter"] = given["nit"]
    return read_fit_settings(None, limits | {"epsfcn": given.get("eps")})


def _read_goal(method: str, given: dict[str, Any]) -> Goal:
    def read(name: str) -> float:  # Infinity is SciPy's way to switch a test off.
        return (
            0.0 if given.get(name, math.inf) == math.inf else NOT_NEGATIVE.check(name, given[name])
        )

    default = partial(np.linalg.norm, ord=2 if method == "df-sane" else math.inf)
    norm = given.get("tol_norm", given.get("fnorm", default))
    if not callable(norm):
        raise TypeError(f"The norm of the residuals must be a function, not {norm!r:.80}.")
    # MINPACK's `ftol` is on the change of the squares, which says nothing of a root.
    return Goal(read("xtol"), read("fatol"), 0.0 if method in _MINPACK else read("ftol"), norm)


def _read_equations(
    fun: Callable[..., Any], x0: Any, args: Args, method: str, jac: Any, col_deriv: Any
) -> tuple[Function, Floats]:
    function, x = read_function(fun, x0, args)
    layout = function.layout
    if layout.container is None and method in _MINPACK:
        layout = array_layout(x.shape)
    if (jac := read_jac(jac, "Jacobian")) is True:
        pair = _Pair(fun, layout)
        fun, jac = pair.residuals, pair.jacobian
    if callable(jac) and FLAG.check("col_deriv", col_deriv):
        jac = partial(transposed, jac)
    return replace(
        function, fun=fun, layout=layout, jac=jac if callable(jac) else None, vector=True
    ), x


class _Pair:
    """Splits a function that returns the residuals and their Jacobian, without a second call."""

    def __init__(self, fun: Callable[..., Any], layout: Layout) -> None:
        self._fun, self._layout = fun, layout
        self._last: tuple[bytes, Any] = (b"", None)

    def residuals(self, x: Any, *args: Any) -> Any:
        point, returned = self._layout.flatten(x, "x").tobytes(), self._fun(x, *args)
        if not isinstance(returned, tuple | list) or len(returned) != 2:
            raise ValueError("With jac=True, fun must return (residuals, Jacobian).")
        self._last = point, returned[1]
        return returned[0]

    def jacobian(self, x: Any, *args: Any) -> Any:
        if self._layout.flatten(x, "x").tobytes() != self._last[0]:
            self.residuals(x, *args)
        return self._last[1]


def _with_residuals(callback: Callback, plain: BlackBox) -> Callback:
    if not callable(callback):
        raise TypeError(f"callback must be a function, not {callback!r:.80}.")
    return lambda x: callback(x, plain.values(plain.function.layout.flatten(x, "x")))
