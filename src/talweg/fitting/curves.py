"""`curve_fit` and `fit`."""

import math
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from talweg.cluster.lazy import holds_lazy
from talweg.errors import DomainError, unknown_name
from talweg.fitting.losses import read_loss
from talweg.fitting.model import named_layout, probe_of
from talweg.fitting.observations import read_data, require_same_order
from talweg.fitting.problem import FitProblem, Solution
from talweg.fitting.settings import UNBOUNDED, read_fit_settings, read_lower_upper
from talweg.fitting.signature import (
    Model,
    by_labels,
    call_in_order,
    call_with_names,
    fixed_names,
    names_in,
    parameter_names,
)
from talweg.native.kernel import Floats
from talweg.problem.bounds import Box
from talweg.problem.masks import refuse_masked
from talweg.problem.parameters import read_start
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
    if p0 is None:
        layout = named_layout(parameter_names(f, None))
        start = np.ones(layout.size)
    else:
        layout, start = read_start(_flat_start(p0))
    data = read_data(xdata, ydata, sigma, nan_policy, probe_of(f, start))
    box = None
    if bounds is not UNBOUNDED:
        box = read_lower_upper(bounds, layout, parameter_names(f, layout.size))
    tuning, robust = read_fit_settings(method, options), read_loss(loss, f_scale)
    task = FitProblem(f, data, layout, box, tuning, absolute_sigma, robust, _read_jac(jac))
    if p0 is None:
        solution = _solve_from_ones(task, callback)
    else:
        solution = task.solve(start if box is None else np.clip(start, *box), callback)

    result, pcov = solution.result, solution.covariance
    if not result.success:
        result.layout = named_layout(parameter_names(f, layout.size))
        raise RuntimeError(f"Optimal parameters not found: {result.message}")
    popt = result.run.x.copy()
    if math.inf in pcov.diagonal().tolist():
        _warn_of_infinite_errors(f, solution)
    if not full_output:
        return popt, pcov
    return (
        popt,
        pcov,
        {"nfev": result.nfev, "fvec": data.weigh(task.misfits(popt))},
        result.message,
        1,
    )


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
    from talweg.fitting.formulas import Labels, bind_formula
    from talweg.fitting.result import Fit

    fixed, bounds = fixed_names(by_labels(fixed, model)), by_labels(bounds, model)
    if any(map(holds_lazy, (xdata, ydata, sigma))):
        from talweg.fitting.sharded import fit_shards

        how = {"p0": p0, "absolute_sigma": absolute_sigma, "bounds": bounds, "fixed": fixed}
        how |= {"loss": loss, "jac": jac, "nan_policy": nan_policy}
        return fit_shards(model, xdata, ydata, sigma, callback, options, **how)
    by_name = isinstance(p0, Mapping) or (p0 is None and isinstance(model, str))
    p0, labels, defaults = by_labels(p0, model), Labels(), {}
    require_same_order(xdata=xdata, ydata=ydata, sigma=sigma)
    if isinstance(model, str):
        bound = bind_formula(model, xdata, ydata, sigma, [*names_in(p0, bounds), *fixed])
        model, names, xdata, ydata, sigma, labels = bound
    elif not callable(model):
        raise TypeError(f"The model must be a function or a formula, not {model!r:.80}.")
    elif ydata is None:
        raise TypeError("ydata is missing. Only a formula can find it in a table.")
    else:
        if p0 is None or isinstance(p0, Mapping):
            call = call_with_names(model, names_in(p0), [*names_in(bounds), *fixed])
        else:
            call = call_in_order(model, np.size(_flat_start(p0)))
        model, names, defaults = call.adapt(model), call.names, dict(call.defaults)
        jac = call.adapt(jac) if callable(jac) else jac
    layout, start = named_layout(names), _start_by_name(p0, names)
    for name, default in defaults.items():
        if name in fixed and name not in (p0 or ()):
            start[names.index(name)] = default
    data = read_data(xdata, ydata, sigma, nan_policy, probe_of(model, start))
    box = _with_fixed(read_lower_upper(bounds, layout, names), fixed, names, start)
    tuning, robust = read_fit_settings(None, options), read_loss(loss, f_scale)
    task = FitProblem(model, data, layout, box, tuning, absolute_sigma, robust, _read_jac(jac))
    if box is not None:
        start = np.where(box.lower == box.upper, box.lower, np.clip(start, *box))
    if np.isnan(start).any():
        from talweg.fitting.starts import find_start

        start = find_start(task, start)
    return Fit(task, task.solve(start, callback), by_name, labels)


def _flat_start(p0: Any) -> Any:
    refuse_masked(p0, "p0")
    if type(p0) in (np.ndarray, list):
        return np.asarray(p0).ravel()
    if isinstance(p0, Mapping):
        raise TypeError("curve_fit takes p0 as a list. For parameters by name, use `fit`.")
    return np.array(list(p0) if np.iterable(p0) else p0).ravel()


def _read_jac(jac: Any) -> Model | None:
    if jac is None or callable(jac):
        return jac
    if jac not in ("2-point", "3-point", "cs"):
        raise ValueError(f"jac must be a function that returns the Jacobian, not {jac!r:.80}.")
    return None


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


def _start_by_name(p0: Any, names: tuple[str, ...]) -> Floats:
    """Return the start as an array, with NaN where none is given."""
    start = np.full(len(names), np.nan)
    if p0 is None:
        return start
    if not isinstance(p0, Mapping):
        if len(values := _flat_start(p0)) != len(names):
            raise ValueError(
                f"The start has {len(values)} numbers, but the model has {len(names)} "
                f"parameters: {', '.join(names)}."
            )
        p0 = dict(zip(names, values))
    for name, value in p0.items():
        start[_position(name, names)] = _finite(value, f"The start of {name}")
    return start


def _with_fixed(box: Box | None, fixed: Any, names: tuple[str, ...], start: Floats) -> Box | None:
    """Return the box with equal bounds for each of the `fixed` parameters."""
    if not fixed:
        return box
    box = box or Box(np.full(len(names), -np.inf), np.full(len(names), np.inf))
    for name in fixed:
        j = _position(name, names)
        value = (
            _finite(fixed[name], f"The fixed {name}") if isinstance(fixed, Mapping) else start[j]
        )
        if math.isnan(value):
            raise ValueError(f"{name} is fixed, but has no value. Write fixed={{{name!r}: ...}}.")
        if not box.lower[j] <= value <= box.upper[j]:
            raise ValueError(f"{name} is fixed at {value:g}, which lies outside its bounds.")
        box.lower[j] = box.upper[j] = value
    return box


def _position(name: str, names: tuple[str, ...]) -> int:
    if name not in names:
        raise unknown_name("parameter", name, names)
    return names.index(name)


def _finite(value: Any, what: str) -> float:
    refuse_masked(value, what)
    with suppress(TypeError, ValueError):
        if not isinstance(value, str) and math.isfinite(number := float(value)):
            return number
    raise ValueError(f"{what} must be a finite number, not {value!r:.60}.")
