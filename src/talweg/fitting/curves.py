"""`curve_fit` and `fit`."""

import math
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from talweg.cluster.lazy import holds_lazy
from talweg.errors import DomainError
from talweg.fitting.arguments import FitArguments
from talweg.fitting.model import named_layout
from talweg.fitting.problem import FitProblem, Solution
from talweg.fitting.settings import UNBOUNDED
from talweg.fitting.signature import (
    Model,
    parameter_names,
)
from talweg.solve.callback import Callback

if TYPE_CHECKING:
    from talweg.fitting.result import Fit


def curve_fit(
    f: Model,
    xdata: Any,
    ydata: Any,
    p0: Any = None,
    sigma: Any = None,
    absolute_sigma: bool = False,
    check_finite: bool | None = None,
    bounds: Any = UNBOUNDED,
    method: str | None = None,
    jac: Model | str | None = None,
    *,
    full_output: bool = False,
    nan_policy: str | None = None,
    loss: Any = "linear",
    f_scale: float = 1.0,
    callback: Callback | None = None,
    **options: Any,
) -> tuple[Any, ...]:
    """Fit `f(xdata, *p)` to `ydata`, and return the parameters and their covariance.

    The arguments are those of `scipy.optimize.curve_fit`; see `fit`, which returns more. Without
    `p0` the search starts at ones, and if that leads to no fit, Talweg looks for a better start.
    The data are always checked, whatever `check_finite` says.

    Raises RuntimeError if no fit is found. A parameter that the data do not determine gets an
    infinite variance, and a warning names it.

    >>> import numpy as np, talweg as tw
    >>> t = np.arange(5.0)
    >>> popt, pcov = tw.curve_fit(lambda t, a, k: a * np.exp(-k * t), t, 3 * np.exp(-0.5 * t))
    >>> popt.round(9)
    array([3. , 0.5])
    """
    if not callable(f):
        raise TypeError(f"The model must be a function, not {f!r:.80}. For a formula, use `fit`.")
    if hasattr(p0, "keys"):
        if getattr(p0, "ndim", 2) != 1:
            raise TypeError("curve_fit takes p0 as a list. For parameters by name, use `fit`.")
        p0 = p0.to_numpy()  # SciPy takes a Series by position.
    how = absolute_sigma, loss, f_scale, jac, nan_policy, options or None, method
    arguments = FitArguments(f, p0, bounds, None, *how)
    problem, start = arguments.single_problem(arguments.bind_by_position(xdata, ydata, sigma))
    solution = _solve_from_ones(problem, callback) if p0 is None else problem.solve(start, callback)

    result, pcov = solution.result, solution.covariance
    if arguments.settings.disp:
        print(result)
    if not result.success:
        result.layout = named_layout(parameter_names(f, len(start)))
        raise RuntimeError(f"Optimal parameters not found: {result.message}")
    popt = result.run.x.copy()
    if math.inf in pcov.diagonal().tolist():
        _warn_of_infinite_errors(f, solution)
    if not full_output:
        return popt, pcov
    info = {"nfev": result.nfev, "fvec": problem.data.weigh(problem.misfits(popt))}
    return popt, pcov, info, result.message, 1


def fit(
    model: Model | str,
    xdata: Any,
    ydata: Any = None,
    p0: Any = None,
    sigma: Any = None,
    absolute_sigma: bool = False,
    *,
    bounds: Any = None,
    fixed: Mapping[str, float] | Iterable[str] = (),
    loss: Any = "linear",
    f_scale: float = 1.0,
    jac: Model | None = None,
    nan_policy: str | None = None,
    callback: Callback | None = None,
    options: Mapping[str, Any] | None = None,
) -> "Fit":
    """Fit a model to data by least squares, and return all that is known of the fit.

    Args:
        model: A function `model(x, a, b, ...)`, or a formula. With a table for `xdata`, that is
            `"y ~ a*exp(-b*t)"`, in the names of its columns. With arrays, it is in terms of x.
        xdata: The predictors, in any form that the model takes.
        ydata: The responses.
        p0: A start for each parameter, in order or by name. Talweg searches for those it lacks.
            An argument that has a default keeps it, unless `p0`, `bounds` or `fixed` include it.
        sigma: The standard deviation of each response, or their covariance matrix.
        absolute_sigma: Whether to take sigma as it is. If not, it gives only relative weights,
            and the size of the errors comes from the scatter about the fit.
        bounds: `(low, high)` pairs by name, or `(lower, upper)` as for SciPy.
        fixed: Values by name, or the names of parameters that stay at their start.
        loss, f_scale: A robust loss, as for `least_squares`.
        jac: A function `jac(x, a, b, ...)` that returns the model's Jacobian.
        nan_policy: "omit" leaves out NaN and masked points. By default they are an error.
        options: Limits and tolerances, such as `maxfev`, `maxtime` and `ftol`.

    >>> import talweg as tw
    >>> line = tw.fit("a + b*x", [0, 1, 2, 3], [1.1, 2.9, 5.1, 6.9])
    >>> print(round(line.params["b"], 3), round(line.errors["b"], 3))
    1.96 0.057
    """
    how = absolute_sigma, loss, f_scale, jac, nan_policy, options
    arguments = FitArguments(model, p0, bounds, fixed, *how)
    if any(map(holds_lazy, (xdata, ydata, sigma))):
        from talweg.fitting.sharded import fit_shards

        found = fit_shards(arguments, xdata, ydata, sigma, callback)
    else:
        from talweg.fitting.result import Fit
        from talweg.fitting.starts import find_start

        bound = arguments.bind(xdata, ydata, sigma)
        problem, start = arguments.single_problem(bound)
        solution = problem.solve(find_start(problem, start), callback)
        found = Fit(problem, solution, arguments.by_name, bound.labels)
    if arguments.settings.disp:
        print(found)
    return found


def _solve_from_ones(task: FitProblem, callback: Callback | None) -> Solution:
    """Start where SciPy does, and search for a start if that gives no fit or a degenerate one."""
    from talweg.fitting.starts import find_start, plain_start

    n, first = task.layout.size, None
    with suppress(DomainError):
        first = task.solve(plain_start(task.box, n), callback)
        is_sound = first.result.success and np.isfinite(first.unscaled).all()
        if is_sound or first.result.verdict in ("budget", "interrupted"):
            return first
    second = task.solve(find_start(task, np.full(n, np.nan)), callback)
    is_first_as_good = first is not None and first.result.fun <= second.result.fun * (1 + 1e-9)
    return first if first is not None and first.result.success and is_first_as_good else second


def _warn_of_infinite_errors(model: Model, solution: Solution) -> None:
    from scipy.optimize import OptimizeWarning

    cause = solution.why_infinite(parameter_names(model, solution.result.run.n))
    message = f"Covariance of the parameters could not be estimated: {cause}."
    warnings.warn(message, OptimizeWarning, stacklevel=3)
