"""`fit_many`."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from talweg.batch.executor import Executor
from talweg.batch.fitting import data_sets
from talweg.batch.fitting.complex_sets import read_complex_sets
from talweg.batch.fitting.data_sets import DataSets
from talweg.batch.fitting.fits import FitProblems
from talweg.batch.fitting.global_fit import GlobalFit
from talweg.batch.fitting.inputs import FitInputs
from talweg.batch.fitting.result import FitBatch
from talweg.batch.fitting.warm_starts import solve_with_warm_starts
from talweg.batch.inputs import Leading, read_boxes, refuse_single_options
from talweg.batch.rows import Each, Shape
from talweg.batch.state import BatchState
from talweg.errors import unknown_name
from talweg.fitting.arguments import BoundModel, FitArguments
from talweg.fitting.columns import find_column
from talweg.fitting.complex_data import in_parts, is_complex, require_complex_model
from talweg.fitting.losses import LossLike
from talweg.fitting.model import require_matching
from talweg.fitting.observations import Observations, require_same_order
from talweg.fitting.predictors import Predictors
from talweg.inference.parametrisation import ExpressionLike
from talweg.problem.broadcasting import common_shape
from talweg.solve.inputs import point_of
from talweg.types import BoundsLike, FunctionLike, Options, PointLike

if TYPE_CHECKING:
    from dask.distributed import Client


def fit_many(
    model: FunctionLike,
    xdata: Predictors,
    ydata: ArrayLike | Each | None = None,
    p0: PointLike | Each | None = None,
    sigma: ArrayLike | Each | None = None,
    absolute_sigma: bool = False,
    *,
    by: str | ArrayLike | None = None,
    tied: Mapping[str, ExpressionLike] | None = None,
    shared: Iterable[str] = (),
    bounds: BoundsLike | Each | None = None,
    fixed: Mapping[str, ArrayLike | Each] | Iterable[str] = (),
    loss: LossLike = "linear",
    f_scale: float = 1.0,
    nan_policy: str | None = None,
    options: Options | None = None,
    threads: int | None = None,
    client: "Client | None" = None,
    examine: int | None = None,
    device: str | None = None,
) -> FitBatch:
    """Fit one model to many data sets, each with its own verdict and standard errors.

    Each is fitted as `fit` would fit it, and succeeds or fails independently. With `shared`,
    they are fitted together, at a cost that is linear in their number.

    Parameters
    ----------
    model : callable or str
        A function `model(x, a, b, ...)` or a formula, as for `fit`.
    xdata : array_like, table or Each
        The predictors, as for one data set or with the leading axes of `ydata` as well.
    ydata : array_like or Each, optional
        An array with the points along its last axis and the data sets along the others, or a list
        of arrays of any lengths. A formula can find it in a table. It may be complex, as for `fit`.
    p0 : array_like or dict, optional
        The start, with or without leading axes. By name, each value is a number or one for each
        data set. A missing one is searched for, or warm-started from a similar data set.
    sigma : array_like or Each, optional
        The standard deviations of the responses, with or without leading axes.
    absolute_sigma : bool, optional
        Whether `sigma` is absolute, or gives only relative weights.
    by : str or array_like, optional
        Splits one long data set into groups: a column of the table, or a label for each point.
    tied : dict, optional
        For some parameters, the formula or the function of others that gives them, as for `fit`.
    shared : iterable of str, optional
        The parameters that have one value for all data sets, which makes this a global fit.
    bounds, fixed : dict or sequence, optional
        As for `fit`, with leading axes as for `p0`.
    loss : str or callable, optional
        A robust loss or "poisson", as for `fit`.
    f_scale : float, optional
        The size of residual beyond which a robust loss reduces the weight.
    nan_policy : {"propagate", "omit", "raise"}, optional
        By default a NaN or masked point makes its fit "undefined". "omit" leaves it out.
    options : dict, optional
        As for `fit`. `maxtime` limits the whole call, and other limits each fit, or the steps in
        the `shared` parameters.
    threads, examine : int, optional
        As for `minimize_many`.
    client : dask.distributed.Client, optional
        A cluster over which to distribute the fits.
    device : {"cpu", "cuda", "cuda:1", ...}, optional
        An NVIDIA GPU on which to solve the fits, with the extra `talweg[cuda]`. If that cannot
        be done, a `DeviceError` says why.

    Returns
    -------
    FitBatch
        Arrays of the parameters, standard errors and verdicts.

    Examples
    --------
    >>> import numpy as np, talweg as tw
    >>> t = np.arange(5.0)
    >>> y = 3 * np.exp(-np.array([[0.5], [0.7]]) * t)
    >>> tw.fit_many(lambda t, a, k: a * np.exp(-k * t), t, y, p0=[1, 1]).x.round(9)
    array([[3. , 0.5],
           [3. , 0.7]])
    """
    executor = Executor(threads, client, examine, device)
    p0, sigma, by, bounds, fixed = executor.on_host(p0, sigma, by, bounds, fixed)
    is_read_here = by is not None or nan_policy == "raise"
    ydata = executor.on_host(ydata)[0] if is_read_here else executor.in_place(ydata)
    is_read_here |= not isinstance(xdata, Each)
    xdata = executor.on_host(xdata)[0] if is_read_here else executor.in_place(xdata)
    p0, bounds, fixed = map(_without_each, (point_of(p0), _as_sides(bounds), fixed))
    how = absolute_sigma, loss, f_scale, None, nan_policy, options
    arguments = FitArguments(model, p0, bounds, fixed, *how, batched=True)
    settings = replace(arguments.settings.common, disp=arguments.settings.disp)
    refuse_single_options(settings)
    labels = _read_labels(by, xdata)
    groups = None if labels is None else data_sets.find_groups(labels)
    if labels is not None:
        require_same_order(xdata=xdata, ydata=ydata, sigma=sigma, by=labels)
    elif hasattr(ydata, "columns"):
        tables = {"xdata": xdata, "ydata": ydata, "sigma": sigma, "p0": p0}
        require_same_order(**{name: t for name, t in tables.items() if hasattr(t, "columns")})
    arguments.shared, arguments.tied = _read_shared(shared), tied
    bound = arguments.bind(xdata, _without_each(ydata, 0), sigma)
    has_parts = is_complex(bound.y)
    bound = bound._replace(y=ydata) if isinstance(ydata, Each) else bound
    for name in arguments.shared:
        if tied and name in tied:
            raise ValueError(f"{name} is tied. Share the parameters that it follows from.")
        if name not in bound.layout.labels:
            raise unknown_name("parameter", name, bound.layout.labels)
    is_shared = np.array([name in arguments.shared for name in bound.layout.labels])
    if labels is not None and np.shape(bound.y) != (len(labels),):
        raise ValueError(
            f"by has {len(labels):,} labels, but ydata has the shape {np.shape(bound.y)}."
        )
    if has_parts:
        arguments.require_normal_errors("Complex ydata")
        sets = read_complex_sets(bound, partial(_read_sets, groups=groups))
        bound = bound._replace(model=partial(in_parts, complex_model := bound.model))
    else:
        sets = _read_sets(bound, groups)
    start, box, unknown = bound.parameters
    if nan_policy == "raise":
        sets.require_no_nan()
    starts = Leading(start, start.ndim - 1)
    boxes = box and Leading(np.stack(box, axis=-2), box.lower.ndim - 1)
    shape = common_shape(sets.shapes | {"p0": starts.shape, "bounds": boxes.shape if boxes else ()})
    if groups is not None and shape != (len(groups),):
        raise ValueError(f"There are {len(groups):,} groups, but parameters for {shape}.")

    template = arguments.problem(bound, Observations(None, np.empty(0)), None)
    inputs = FitInputs(template, sets, shape, boxes, nan_policy == "omit", bound.labels)
    batch = inputs.problems(starts, settings)
    batch.unknown = np.array(unknown)
    if batch.unknown.any():
        batch.staged_solver = solve_with_warm_starts
    if batch.count and has_parts:
        first, p = batch.problem(0)
        require_complex_model(complex_model, Observations(*first.args[:2]), p)
    if batch.count and batch.function.args[1].is_ragged:
        batch.pad_lengths()
    elif batch.count:
        _check_sizes(batch, is_shared)
    whole = None
    if is_shared.any() and batch.count:
        if client is not None:
            raise ValueError("A global fit runs on this machine: give shared or client, not both.")
        whole = GlobalFit(batch, is_shared, examine)
        batch = whole.batch

    def present(state: BatchState) -> FitBatch:
        fits = FitBatch(state, inputs, arguments.by_name, whole)
        fits.groups = None if groups is None else list(groups)
        return fits

    return executor.solve(batch, present)


def _read_shared(shared: Any) -> list[str]:
    is_list = np.iterable(shared) and not isinstance(shared, str | Mapping)
    given = list(shared) if is_list else [] if shared is None else [shared]
    if not all(isinstance(name, str) for name in given):
        raise TypeError(f"shared must be a list of the names of parameters, not {shared!r:.80}.")
    return given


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

    def accepts(predictors: Any, shape: Shape) -> bool:
        try:
            with np.errstate(all="ignore"):
                return np.shape(bound.model(predictors, *np.nan_to_num(first, nan=1.0))) == shape
        except (ValueError, LookupError, TypeError):
            return False

    if groups is not None:
        return data_sets.from_groups(x, y, sigma, groups.values())
    if data_sets.is_ragged(items := y.items if isinstance(y, Each) else y):
        return data_sets.from_lists(x, items, sigma)
    return data_sets.from_arrays(x, y, sigma, accepts)


def _check_sizes(batch: FitProblems, is_shared: np.ndarray) -> None:
    """Raise the errors that every fit would."""
    function, start = batch.problem(0)
    data = Observations(*function.args[:2])
    box = function.box if batch.boxes and batch.boxes.is_shared else None
    if not is_shared.any():  # Other data sets may make up for too few points.
        replace(batch.template, data=data, box=box).check_size()
    if np.isfinite(start).all():
        require_matching(batch.template.model, data, start)
