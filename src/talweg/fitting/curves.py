"""`curve_fit` and `fit`."""

import math
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from talweg.cluster.lazy import holds_lazy
from talweg.errors import DomainError
from talweg.fitting.arguments import FitArguments
from talweg.fitting.complex_data import is_complex
from talweg.fitting.losses import LossLike
from talweg.fitting.minpack import pivoted_factors, transposed
from talweg.fitting.model import named_layout, residual_function
from talweg.fitting.poisson import PoissonLoss, deviance_residuals
from talweg.fitting.predictors import Predictors
from talweg.fitting.problem import FitProblem, Solution
from talweg.fitting.settings import UNBOUNDED
from talweg.fitting.signature import Model, parameter_names
from talweg.inference.parametrisation import ExpressionLike
from talweg.problem.evaluator import Evaluator
from talweg.solve.inputs import point_of
from talweg.types import BoundsLike, Callback, FunctionLike, JacobianLike, Options, PointLike

if TYPE_CHECKING:
    from talweg.fitting.result import Fit


def curve_fit(
    f: Model,
    xdata: Predictors,
    ydata: ArrayLike,
    p0: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    absolute_sigma: bool = False,
    check_finite: bool | None = None,
    bounds: BoundsLike | None = UNBOUNDED,
    method: str | None = None,
    jac: JacobianLike | None = None,
    *,
    full_output: bool = False,
    nan_policy: str | None = None,
    loss: LossLike = "linear",
    f_scale: float = 1.0,
    callback: Callback | None = None,
    **options: Any,
) -> tuple[Any, ...]:
    """Fit `f(xdata, *p)` to `ydata`, and return the parameters and their covariance.

    A replacement for `scipy.optimize.curve_fit`, by Levenberg-Marquardt with exact Jacobians.

    Parameters
    ----------
    f : callable
        The model, `f(x, a, b, ...)`.
    xdata : array_like or object
        The predictors, in any form that the model takes.
    ydata : array_like
        The responses. If they are complex, each part is an observation.
    p0 : array_like, optional
        The start. By default it is all ones, and if that leads to no fit or to undetermined
        parameters, Talweg searches for a better one.
    sigma : array_like, optional
        The standard deviation of the responses, or of each, or their covariance matrix.
    absolute_sigma : bool, optional
        Whether `sigma` is absolute. If not, the covariance is scaled by the reduced chi-square.
    check_finite : bool, optional
        If False, `xdata` may hold NaN or infinity for the model to deal with. `ydata` never may.
    bounds : tuple, dict or Bounds, optional
        `(lower, upper)`, or `(low, high)` pairs by name. Equal bounds fix a parameter.
    method : {"trf", "dogbox", "lm"}, optional
        All run the same method. With "trf" or "dogbox", or with bounds, `maxfev` leaves out the
        calls that make a Jacobian by differences, as in SciPy.
    jac : callable or str, optional
        A function `jac(x, a, b, ...)` for the model's Jacobian. By default Talweg derives it.
    full_output : bool, optional
        Whether to return `infodict`, `mesg` and `ier` too.
    nan_policy : {"raise", "omit"}, optional
        "omit" leaves out NaN and masked points. By default they are an error.
    loss : str or callable, optional
        A robust loss, as for `least_squares`, or "poisson" for counts. That maximises their
        likelihood, takes no `sigma`, and gives errors from the Fisher information.
    f_scale : float, optional
        The size of residual beyond which a robust loss reduces the weight.
    callback : callable, optional
        Called after each iteration, as for `minimize`.
    **options
        Limits and tolerances, such as `maxfev`, `maxtime` and `ftol`. With `col_deriv`, `jac`
        returns a row for each parameter.

    Returns
    -------
    popt : ndarray
        The fitted parameters.
    pcov : ndarray
        Their covariance. It is infinite for an undetermined parameter, which a warning names.
    infodict, mesg, ier : dict, str, int
        With `full_output`: `nfev` and the weighted residuals `fvec`, the message, and 1.
        Where SciPy would use MINPACK, also its QR factorisation: `fjac`, `ipvt` and `qtf`.

    Raises
    ------
    RuntimeError
        If no fit is found.

    See Also
    --------
    fit : Parameters by name, formulas, confidence intervals, a report and a plot.

    Examples
    --------
    >>> import numpy as np, talweg as tw
    >>> t = np.arange(5.0)
    >>> popt, pcov = tw.curve_fit(lambda t, a, k: a * np.exp(-k * t), t, 3 * np.exp(-0.5 * t))
    >>> popt.round(9)
    array([3. , 0.5])
    """
    if not callable(f):
        raise TypeError(f"The model must be a function, not {f!r:.80}. For a formula, use `fit`.")
    p0 = point_of(p0)
    if hasattr(p0, "keys"):
        if getattr(p0, "ndim", 2) != 1:
            raise TypeError("curve_fit takes p0 as a list. For parameters by name, use `fit`.")
        p0 = p0.to_numpy()  # SciPy takes a Series by position.
    if method is None and "maxfev" in options and bounds is not UNBOUNDED:
        method = "trf"  # As in SciPy, where that changes what `maxfev` counts.
    if options.pop("col_deriv", False) and callable(jac):
        jac = partial(transposed, jac)
    how = absolute_sigma, loss, f_scale, jac, nan_policy, options or None, method
    arguments = FitArguments(f, p0, bounds, None, *how)
    arguments.checks_x = check_finite is None or bool(check_finite)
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
    fvec = problem.data.weigh(problem.misfits(popt))
    if isinstance(problem.loss, PoissonLoss):
        fvec = deviance_residuals(fvec + problem.data.y.ravel(), problem.data.y.ravel())
    info: dict[str, Any] = {"nfev": result.nfev, "fvec": fvec}
    if problem.box is None and problem.loss is None and str(method).lower() in ("none", "lm"):
        residuals = residual_function(
            problem.model, problem.data, problem.layout, None, problem.jac
        )
        common = arguments.settings.common
        evaluator = Evaluator(residuals.with_steps(common.steps), popt, common.trace)
        info |= pivoted_factors(evaluator.jacobian(popt), fvec)
        info["nfev"] += evaluator.blackbox.nfev
    return popt, pcov, info, result.message, 1


def fit(
    model: FunctionLike,
    xdata: Predictors,
    ydata: ArrayLike | None = None,
    p0: PointLike | None = None,
    sigma: ArrayLike | None = None,
    absolute_sigma: bool = False,
    *,
    sigma_x: ArrayLike | Mapping[str, ArrayLike] | None = None,
    bounds: BoundsLike | None = None,
    fixed: Mapping[str, ArrayLike] | Iterable[str] = (),
    tied: Mapping[str, ExpressionLike] | None = None,
    loss: LossLike = "linear",
    f_scale: float = 1.0,
    jac: Model | None = None,
    nan_policy: str | None = None,
    callback: Callback | None = None,
    options: Options | None = None,
) -> "Fit":
    """Fit a model to data by nonlinear least squares, with standard errors and a report.

    Choose it over `curve_fit` for parameters by name, formulas, confidence bands or a plot.

    Parameters
    ----------
    model : callable or str
        A function `model(x, a, b, ...)`, or a formula. With a table for `xdata`, that is
        `"y ~ a*exp(-b*t)"`, in the names of its columns. With arrays, it is in terms of x.
    xdata : array_like, table or object
        The predictors, in any form that the model takes.
    ydata : array_like or str, optional
        The responses. A formula can find them in a table. If they are complex, each part is an
        observation, and a complex `sigma` gives each part its own.
    p0 : array_like or dict, optional
        A start for each parameter, in order or by name. Talweg searches for those it lacks.
        By name, it may be an array, which the model then gets.
        An argument that has a default keeps it, unless `p0`, `bounds` or `fixed` include it.
    sigma : array_like or str, optional
        The standard deviation of the responses, or of each, or their covariance matrix. With a
        formula, it may name a column.
    absolute_sigma : bool, optional
        Whether `sigma` is absolute. If not, it gives only relative weights, and the covariance is
        scaled by the reduced chi-square.
    sigma_x : array_like, str or dict, optional
        The standard deviation of x, for orthogonal distance regression: a number, or one for each
        point, each predictor or both. It is on the scale of `sigma`, which is 1 by default, and
        zero means exact. With a formula it may name a column, or be a dict by predictor.
    bounds : dict, tuple or Bounds, optional
        `(low, high)` pairs by name, or `(lower, upper)` as for SciPy.
    fixed : dict or iterable of str, optional
        Values by name, or the names of parameters that stay at their start.
    tied : dict, optional
        For some parameters, the formula or the function of others that gives them, as in
        `{"w2": "w1", "a2": lambda a1: a1 / 2}`. A tie may read a tied parameter, or a further one
        that `p0` or `fixed` names.
    loss : str or callable, optional
        A robust loss, as for `least_squares`, or "poisson" for counts. That maximises their
        likelihood, takes no `sigma`, and gives errors from the Fisher information.
    f_scale : float, optional
        The size of residual beyond which a robust loss reduces the weight.
    jac : callable, optional
        A function `jac(x, a, b, ...)` for the model's Jacobian. By default Talweg derives it.
    nan_policy : {"raise", "omit"}, optional
        "omit" leaves out NaN and masked points. By default they are an error.
    callback : callable, optional
        Called after each iteration, as for `minimize`.
    options : dict, optional
        Limits and tolerances, such as `maxfev`, `maxtime` and `ftol`.

    Returns
    -------
    Fit
        The parameters with their uncertainties. Check its `success`.

    Examples
    --------
    >>> import talweg as tw
    >>> line = tw.fit("a + b*x", [0, 1, 2, 3], [1.1, 2.9, 5.1, 6.9])
    >>> print(round(line.params["b"], 3), round(line.errors["b"], 3))
    1.96 0.057
    """
    how = absolute_sigma, loss, f_scale, jac, nan_policy, options
    arguments = FitArguments(model, point_of(p0), bounds, fixed, *how)
    arguments.tied = tied
    if any(map(holds_lazy, (xdata, ydata, sigma, sigma_x))):
        from talweg.fitting.sharded import fit_shards

        if sigma_x is not None:
            raise ValueError("sigma_x does not go with Dask arrays. Compute them first.")
        found = fit_shards(arguments, xdata, ydata, sigma, callback)
    elif sigma_x is not None:
        from talweg.fitting.orthogonal.result import fit_orthogonal

        bound = arguments.bind(xdata, ydata, sigma)
        found = fit_orthogonal(arguments, bound, xdata, sigma_x, callback)
    else:
        from talweg.fitting.complex_fit import ComplexFit
        from talweg.fitting.result import Fit
        from talweg.fitting.starts import find_start

        bound = arguments.bind(xdata, ydata, sigma)
        problem, start = arguments.single_problem(bound)
        solution = problem.solve(find_start(problem, start), callback)
        kind = ComplexFit if is_complex(bound.y) else Fit
        found = kind(problem, solution, arguments.by_name, bound.labels)
    if arguments.settings.disp:
        print(found)
    return found


def _solve_from_ones(problem: FitProblem, callback: Callback | None) -> Solution:
    """Start where SciPy does, and search for a start if that gives no fit or a degenerate one."""
    from talweg.fitting.starts import default_start, find_start

    n, first = problem.layout.size, None
    with suppress(DomainError):
        first = problem.solve(default_start(problem.box, n), callback)
        is_determined = first.result.success and np.isfinite(first.unscaled).all()
        if is_determined or first.result.verdict in ("budget", "interrupted"):
            return first
    second = problem.solve(find_start(problem, np.full(n, np.nan)), callback)
    is_first_as_good = first is not None and first.result.fun <= second.result.fun * (1 + 1e-9)
    return first if first is not None and first.result.success and is_first_as_good else second


def _warn_of_infinite_errors(model: Model, solution: Solution) -> None:
    from scipy.optimize import OptimizeWarning

    cause = solution.why_infinite(parameter_names(model, solution.result.run.n))
    message = f"Covariance of the parameters could not be estimated: {cause}."
    warnings.warn(message, OptimizeWarning, stacklevel=3)
