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
from talweg.batch.fitting.result import FitBatch
from talweg.batch.fitting.warm_starts import solve_with_warm_starts
from talweg.batch.inputs import Leading, read_boxes, refuse_single_options
from talweg.batch.report import Report
from talweg.batch.rows import Each, Shape
from talweg.fitting.arguments import BoundModel, FitArguments
from talweg.fitting.columns import find_column
from talweg.fitting.model import require_matching, residual_function
from talweg.fitting.observations import Observations, require_same_order
from talweg.fitting.signature import Model
from talweg.problem.broadcasting import common_shape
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
            A missing start is searched for, or warm-started from a data set that fits alike.
        by: Splits one long data set into groups: a column of the table, or a label for each point.
        nan_policy: "omit" leaves out the points that are NaN or masked. By default their fit is
            undefined, and "raise" makes them an error.

    >>> import numpy as np, talweg as tw
    >>> t = np.arange(5.0)
    >>> y = 3 * np.exp(-np.array([[0.5], [0.7]]) * t)
    >>> tw.fit_many(lambda t, a, k: a * np.exp(-k * t), t, y, p0=[1, 1]).x.round(9)
    array([[3. , 0.5],
           [3. , 0.7]])
    """
    executor = Executor(threads, client, examine)
    p0, bounds, fixed = map(_without_each, (p0, _as_sides(bounds), fixed))
    how = absolute_sigma, loss, f_scale, None, nan_policy, options
    arguments = FitArguments(model, p0, bounds, fixed, *how, batched=True)
    settings = replace(arguments.settings.settings, disp=arguments.settings.disp)
    refuse_single_options(settings)
    labels = _read_labels(by, xdata)
    groups = None if labels is None else data_sets.find_groups(labels)
    if labels is not None:
        require_same_order(xdata=xdata, ydata=ydata, sigma=sigma, by=labels)
    elif hasattr(ydata, "columns"):
        tables = {"xdata": xdata, "ydata": ydata, "sigma": sigma, "p0": p0}
        require_same_order(**{name: t for name, t in tables.items() if hasattr(t, "columns")})
    bound = arguments.bind(xdata, ydata, sigma)
    if labels is not None and np.shape(bound.y) != (len(labels),):
        raise ValueError(
            f"by has {len(labels):,} labels, but ydata has the shape {np.shape(bound.y)}."
        )
    sets, (start, box, unknown) = _read_sets(bound, groups), bound.parameters
    if nan_policy == "raise":
        sets.require_no_nan()
    starts = Leading(start, start.ndim - 1)
    boxes = box and Leading(np.stack(box, axis=-2), box.lower.ndim - 1)
    shape = common_shape(sets.shapes | {"p0": starts.shape, "bounds": boxes.shape if boxes else ()})
    if groups is not None and shape != (len(groups),):
        raise ValueError(f"There are {len(groups):,} groups, but parameters for {shape}.")

    layout, args = bound.layout, sets.arguments(shape, nan_policy == "omit")
    example = Observations(None, np.empty((1,) * max(len(args[1].item_shape), 1)))
    function = replace(squares_of(residual_function(bound.model, example, layout)), args=args)
    inputs = starts.rows(shape, float), boxes and boxes.rows(shape, float)
    batch = FitProblems(function, math.prod(shape), *inputs, settings)
    batch.task = arguments.problem(bound, example, None)
    batch.unknown, batch.omit = np.array(unknown), nan_policy == "omit"
    if batch.unknown.any():
        batch.in_stages = solve_with_warm_starts
    if batch.count and args[1].is_ragged:
        batch.share_lengths()
    elif batch.count:
        _check_sizes(batch)

    def present(report: Report) -> FitBatch:
        fits = FitBatch(report, shape, layout, arguments.by_name)
        fits.groups, fits.columns = None if groups is None else list(groups), bound.labels.columns
        return fits

    return executor.solve(batch, present)


def _as_sides(bounds: Any) -> Any:
    """Return the pairs inside an `Each`, as `minimize_many` takes them, as `(lower, upper)`."""
    if not isinstance(bounds, Each):
        return bounds
    pairs = bounds.as_array(1)[0]
    boxes = read_boxes(bounds, pairs.shape[-2:][0], pairs.ndim - 2).array
    return boxes[..., 0, :], boxes[..., 1, :]


def _without_each(given: Any, depth: int = 2) -> Any:
    """Return `p0`, `bounds` or `fixed` without the markers that their leading axes do not need."""
    if isinstance(given, Each):
        return given.items
    if depth and isinstance(given, Mapping):
        return {name: _without_each(item, depth - 1) for name, item in given.items()}
    if depth and type(given) in (tuple, list) and len(given) == 2:
        return type(given)(_without_each(side, 0) for side in given)
    return given


def _read_labels(by: Any, table: Any) -> Any:
    if isinstance(by, str):
        if not hasattr(table, "keys"):
            raise TypeError(f"by={by!r} names a column, but xdata is not a table.")
        by = table[find_column(by, list(table.keys()))]
    return by


def _read_sets(bound: BoundModel, groups: dict[Any, Any] | None) -> DataSets:
    x, y, sigma, starts = bound.x, bound.y, bound.sigma, bound.parameters.start
    first = starts[(0,) * (starts.ndim - 1)] if starts.size else np.ones(bound.layout.size)

    def suits(predictors: Any, shape: Shape) -> bool:
        try:
            with np.errstate(all="ignore"):
                return np.shape(bound.model(predictors, *np.nan_to_num(first, nan=1.0))) == shape
        except (ValueError, LookupError, TypeError):
            return False

    if groups is not None:
        return data_sets.end_to_end(x, y, sigma, groups.values())
    if data_sets.is_ragged(items := y.items if isinstance(y, Each) else y):
        return data_sets.joined(x, items, sigma)
    return data_sets.side_by_side(x, y, sigma, suits)


def _check_sizes(batch: FitProblems) -> None:
    """Raise the errors that every fit would."""
    function, start = batch.problem(0)
    data = Observations(*function.args[:2])
    box = function.box if batch.boxes and batch.boxes.is_shared else None
    replace(batch.task, data=data, box=box).check_size()
    if np.isfinite(start).all():
        require_matching(batch.task.model, data, start)
