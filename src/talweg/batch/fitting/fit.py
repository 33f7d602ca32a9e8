"""`fit_many`."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from talweg.batch.executor import Executor
from talweg.batch.fitting import data_sets
from talweg.batch.fitting.data_sets import DataSets
from talweg.batch.fitting.fits import FitProblems
from talweg.batch.fitting.parameters import Parameters, read_parameters
from talweg.batch.fitting.result import FitBatch
from talweg.batch.fitting.warm_starts import solve_with_warm_starts
from talweg.batch.inputs import refuse_single_options
from talweg.batch.report import Report
from talweg.batch.rows import Each, Shape, common_shape
from talweg.errors import unknown_name
from talweg.fitting.columns import find_column
from talweg.fitting.formulas import BoundFormula, bind_formula
from talweg.fitting.losses import read_loss
from talweg.fitting.model import (
    named_layout,
    require_matching,
    residual_function,
)
from talweg.fitting.observations import Observations, require_same_order
from talweg.fitting.problem import FitProblem
from talweg.fitting.settings import read_fit_settings
from talweg.fitting.signature import (
    Model,
    by_labels,
    call_in_order,
    call_with_names,
    fixed_names,
    is_named,
    names_in,
)
from talweg.problem.residuals import squares_of


def fit_many(
    model: Model | str,
    xdata: Any,
    ydata: Any = None,
    p0: Any = None,
    sigma: Any = None,
    absolute_sigma: bool = False,
    *,
    by: Any = None,
    bounds: Any = None,
    fixed: Mapping[str, Any] | Iterable[str] = (),
    loss: Any = "linear",
    f_scale: float = 1.0,
    nan_policy: str | None = None,
    options: Mapping[str, Any] | None = None,
    threads: int | None = None,
    client: Any = None,
    examine: int | None = None,
) -> FitBatch:
    """Fit one model to many data sets, each with its own verdict and standard errors.

    Each is fitted as `fit` would fit it, and succeeds or fails alone. The arguments are those of
    `fit`, with `threads`, `client` and `examine` as for `minimize_many`, but for these:

    Args:
        ydata: An array with the points along its last axis and the data sets along the others,
            or a list of arrays of any lengths.
        xdata, sigma: As for one data set, or with the leading axes of `ydata` as well.
        p0, bounds, fixed: Likewise. By name, each value is a number or one for each data set.
            A missing start is searched for, or borrowed from a data set that fits alike.
        by: Splits one long data set into groups: a column of the table, or a label for each point.
        nan_policy: "omit" leaves out the points that are NaN or masked. By default their fit is
            undefined.

    >>> import numpy as np, talweg as tw
    >>> t = np.arange(5.0)
    >>> y = 3 * np.exp(-np.array([[0.5], [0.7]]) * t)
    >>> tw.fit_many(lambda t, a, k: a * np.exp(-k * t), t, y, p0=[1, 1]).x.round(9)
    array([[3. , 0.5],
           [3. , 0.7]])
    """
    executor, tuning = Executor(threads, client, examine), read_fit_settings(None, options)
    refuse_single_options(tuning.settings)
    if nan_policy not in (None, "propagate", "omit"):
        raise unknown_name("nan_policy", nan_policy, ["propagate", "omit"])
    labels = _read_labels(by, xdata)
    groups = None if labels is None else data_sets.find_groups(labels)
    by_name = bool(names_in(p0)) or (p0 is None and isinstance(model, str))
    p0, bounds = by_labels(p0, model), by_labels(bounds, model)
    fixed = fixed_names(by_labels(fixed, model))
    started, others = names_in(p0), [*names_in(bounds), *fixed]
    if labels is not None:
        require_same_order(xdata=xdata, ydata=ydata, sigma=sigma, by=labels)
    elif hasattr(ydata, "columns"):
        tables = {"xdata": xdata, "ydata": ydata, "sigma": sigma, "p0": p0}
        require_same_order(**{name: t for name, t in tables.items() if hasattr(t, "columns")})
    columns: tuple[Any, ...] = ()
    if isinstance(model, str):
        bound = _bind(model, xdata, ydata, sigma, [*started, *others])
        model, names, xdata, ydata, sigma, called = bound
        columns = called.columns
    elif not callable(model):
        raise TypeError(f"The model must be a function or a formula, not {model!r:.80}.")
    elif ydata is None:
        raise TypeError("ydata is missing. Only a formula can find it in a table.")
    else:
        if p0 is None or is_named(p0):
            call = call_with_names(model, started, others)
        else:
            values = p0.items if isinstance(p0, Each) else p0
            call = call_in_order(model, (np.shape(values) or (1,))[-1])
        model, names = call.adapt(model), call.names
        if kept := {n: v for n, v in call.defaults.items() if n in fixed and n not in started}:
            p0 = {name: p0[name] for name in started} | kept
    parameters = read_parameters(p0, bounds, fixed, names)
    if labels is not None and np.shape(ydata) != (len(labels),):
        raise ValueError(
            f"by has {len(labels):,} labels, but ydata has the shape {np.shape(ydata)}."
        )
    sets = _read_sets(model, xdata, ydata, sigma, groups, parameters)
    shape = common_shape(sets.shapes | parameters.shapes)
    if groups is not None and shape != (len(groups),):
        raise ValueError(f"There are {len(groups):,} groups, but parameters for {shape}.")

    layout, args = named_layout(names), sets.arguments(shape, nan_policy == "omit")
    example = Observations(None, np.empty((1,) * max(len(args[1].item_shape), 1)))
    function = replace(squares_of(residual_function(model, example, layout)), args=args)
    starts, boxes = parameters.starts, parameters.boxes
    inputs = starts.rows(shape, float), boxes and boxes.rows(shape, float)
    batch = FitProblems(function, math.prod(shape), *inputs, tuning.settings)
    batch.task = FitProblem(
        model, example, layout, None, tuning, absolute_sigma, read_loss(loss, f_scale)
    )
    batch.unknown, batch.omit = parameters.unknown, nan_policy == "omit"
    if batch.unknown.any():
        batch.in_stages = solve_with_warm_starts
    if batch.count and args[1].is_ragged:
        batch.share_lengths()
    elif batch.count:
        _check_sizes(batch)

    def present(report: Report) -> FitBatch:
        fits = FitBatch(report, shape, layout, by_name)
        fits.groups, fits.columns = None if groups is None else list(groups), columns
        return fits

    return executor.solve(batch, present)


def _read_labels(by: Any, table: Any) -> Any:
    if isinstance(by, str):
        if not hasattr(table, "keys"):
            raise TypeError(f"by={by!r} names a column, but xdata is not a table.")
        by = table[find_column(by, list(table.keys()))]
    return by


def _read_sets(
    model: Model, x: Any, y: Any, sigma: Any, groups: dict[Any, Any] | None, parameters: Parameters
) -> DataSets:
    def suits(predictors: Any, shape: Shape) -> bool:
        try:
            with np.errstate(all="ignore"):
                return np.shape(model(predictors, *parameters.example)) == shape
        except (ValueError, LookupError, TypeError):
            return False

    if groups is not None:
        return data_sets.end_to_end(x, y, sigma, groups.values())
    if data_sets.is_ragged(items := y.items if isinstance(y, Each) else y):
        return data_sets.joined(x, items, sigma)
    return data_sets.side_by_side(x, y, sigma, suits)


def _bind(text: str, x: Any, y: Any, sigma: Any, declared: list[str]) -> BoundFormula:
    """Return the model of a formula, its names, and the data as that model takes them."""
    if hasattr(x, "keys") and getattr(x, "ndim", 2) == 2:
        return bind_formula(text, x, y, sigma, declared)
    bound = bind_formula(
        text, {"x": np.ones(1)}, np.ones(1) if y is not None else y, None, declared
    )
    return bound._replace(x=x, y=y, sigma=sigma)


def _check_sizes(batch: FitProblems) -> None:
    """Raise the errors that every fit would."""
    function, start = batch.problem(0)
    data = Observations(*function.args[:2])
    box = function.box if batch.boxes and batch.boxes.is_shared else None
    replace(batch.task, data=data, box=box).check_size()
    if np.isfinite(start).all():
        require_matching(batch.task.model, data, start)
