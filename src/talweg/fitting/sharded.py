"""`fit` on Dask arrays."""

import math
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from talweg.cluster.lazy import is_lazy
from talweg.cluster.shards import Shard, ShardedEvaluator, Shards, as_dask_array
from talweg.cluster.weights import Weights, weights_at
from talweg.fitting.arguments import FitArguments
from talweg.fitting.formulas import bind_formula
from talweg.fitting.model import residual_function
from talweg.fitting.observations import Observations, as_floats, read_data
from talweg.fitting.problem import FitProblem
from talweg.fitting.result import Fit
from talweg.fitting.settings import read_fit_settings
from talweg.fitting.starts import find_start
from talweg.fitting.strategy import solve_squares
from talweg.fitting.uncertainty import unscaled_covariance
from talweg.inference.deviance import Deviance
from talweg.native.kernel import Floats
from talweg.problem.evaluator import Evaluator
from talweg.problem.function import Function
from talweg.problem.residuals import squares_of
from talweg.problem.traced.separability import RowAxes, prove_rowwise
from talweg.trace.tape import Untraceable
from talweg.types import Callback

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_SAMPLE = 2000  # Points that are brought to the client, to set up the fit without all the data.
_NO_STEPS = read_fit_settings(None, {"maxiter": 0})


class ShardedFit(Fit):
    """The `Fit` of data in Dask arrays. It holds only a sample of them, which `plot` draws.

    `predict` and `band` need an x, and `residuals` raises ValueError.

    Attributes
    ----------
    points, omitted : int
        How many points of all the data were used, and how many were left out as NaN.
    r_squared : float
        As for a `Fit`, of all the data.

    Examples
    --------
    >>> import dask.array as da, talweg as tw
    >>> t = da.linspace(0, 1, 1000, chunks=250)
    >>> line = tw.fit(lambda t, a, b: a + b * t, t, 1 + 2 * t, p0=[0, 0])
    >>> line.x.round(6), line.points
    (array([1., 2.]), 1000)
    """

    _kind = "ShardedFit"

    @property
    def residuals(self) -> Floats:
        raise ValueError("The data are in Dask arrays: compute the residuals there, from `params`.")

    def plot(self, level: float = 0.95, ax: "Axes | None" = None) -> "Figure":
        on_sample: Fit = copy(self)
        on_sample.__class__ = Fit
        return on_sample.plot(level, ax)

    def _log_determinant(self) -> float:
        return 0.0 if self._problem.data.weights is None else math.nan

    def _deviance(self) -> Deviance:
        raise ValueError("The data are in Dask arrays: compute them first, for profiles.")

    def _predictors(self, x: Any) -> Any:
        if x is None:
            raise ValueError("The data are in Dask arrays: give the x at which to predict.")
        return super()._predictors(x)


class _Reader(NamedTuple):
    """Turns a shard's arrays into the arguments of `fit`, and those into its data."""

    formula: str | None
    names: tuple[Any, ...]  # of the arrays: a column as a tuple of its name, or an argument
    others: dict[str, Any]
    declared: tuple[str, ...]
    axis: int  # of the points, in the x that the model gets
    omits: bool

    def arguments(self, *arrays: np.ndarray) -> list[Any]:
        given = self.others | dict(zip(self.names, arrays))
        table = {name[0]: array for name, array in given.items() if isinstance(name, tuple)}
        return [table or given["xdata"], given["ydata"], given["sigma"]]

    def _columns(self, *arrays: np.ndarray) -> list[Any]:
        """Return x, y and sigma as the model and its residuals take them."""
        x, y, sigma = self.arguments(*arrays)
        if self.formula is not None:
            x, y, sigma = bind_formula(self.formula, x, y, sigma, self.declared)[2:5]
        sigma = sigma if sigma is None else np.broadcast_to(as_floats(sigma, "sigma"), np.shape(y))
        return [as_floats(x, "xdata"), as_floats(y, "ydata"), sigma]

    def is_complete(self, *arrays: np.ndarray) -> Any:
        """Return which points hold no NaN."""
        return self._is_complete(*self._columns(*arrays))

    def _is_complete(self, x: Floats, y: Floats, sigma: Floats | None) -> Any:
        in_x = np.isnan(np.moveaxis(x, self.axis, 0)).reshape(len(y), -1).any(axis=1)
        return ~(in_x | np.isnan(y) | (sigma is not None and np.isnan(sigma)))

    def data(self, *arrays: np.ndarray) -> Observations | None:
        """Return a shard's data, or None if all its points are left out."""
        x, y, sigma = self._columns(*arrays)
        if self.omits and not (kept := self._is_complete(x, y, sigma)).all():
            x, y = np.compress(kept, x, self.axis), y[kept]
            sigma = None if sigma is None else sigma[kept]
        if len(y) == 1:  # NumPy broadcasts that length, so the point gets a zero-weight copy.
            x, y = x.repeat(2, self.axis), y.repeat(2)
            sigma = np.array([1.0 if sigma is None else sigma[0], np.inf])
        return read_data(x, y, sigma) if len(y) else None


def fit_shards(
    arguments: FitArguments, xdata: Any, ydata: Any, sigma: Any, callback: Callback | None
) -> Fit:
    """Do as `fit` does. A sample of the rows binds the model and gives the start."""
    if arguments.loss is not None:
        raise ValueError("Dask arrays take only the linear loss. Give another's sum to `minimize`.")
    model, declared = arguments.model, tuple(arguments.declared)
    formula = model if isinstance(model, str) else None
    shards, names, others = _make_shards(xdata, ydata, sigma)
    if formula is None and "xdata" not in names:
        raise TypeError("With Dask arrays, a function's xdata must be one array, or several alike.")
    axis = shards.axes[names.index("xdata")] if formula is None else -1
    reader = _Reader(formula, names, others, declared, axis, arguments.nan_policy == "omit")
    if not (sample := shards.sample(_SAMPLE, reader.is_complete if reader.omits else None)):
        raise ValueError("Every point holds NaN: there is nothing to fit.")
    bound = arguments.bind(*reader.arguments(*sample))
    if np.iscomplexobj(bound.y):
        raise ValueError("Complex ydata does not go with Dask arrays. Compute them first.")
    # The proof is of the model alone: a Jacobian of the user's may assume all the points.
    problem, start = arguments.single_problem(bound._replace(jac=None))
    on_sample = replace(
        problem, settings=_NO_STEPS
    )  # It raises if the model does not suit the data.
    start = on_sample.solve(find_start(on_sample, start)).result.run.x.copy()
    residuals = residual_function(problem.model, problem.data, problem.layout, problem.box)
    rows = dict.fromkeys(range(len(residuals.args)), 0) | {0: axis % problem.data.x.ndim}
    weigh = partial(_weights_at, residuals, rows, shards.sizes)
    evaluator: Any = ShardedEvaluator(squares_of(residuals), start, shards, weigh)

    evaluator.open(partial(_open, replace(problem, data=Observations(None, np.empty(0))), reader))
    totals = np.array(shards.ask(_summarise, reader))
    result = solve_squares(evaluator, start, problem.settings, callback)

    points, omitted, weights, means, variations = totals.T
    unscaled, dof = unscaled_covariance(evaluator, result), int(points.sum()) - problem.free
    solution = problem.solution(result, unscaled, result.run.value, dof)
    found = ShardedFit(problem, solution, arguments.by_name, bound.labels)
    found.points, found.omitted = int(points.sum()), int(omitted.sum())
    variation = variations.sum() + weights @ (means - np.average(means, weights=weights)) ** 2
    found.r_squared = 1 - found.chi_square / variation if variation else math.nan
    return found


def _make_shards(
    xdata: Any, ydata: Any, sigma: Any
) -> tuple[Shards, tuple[Any, ...], dict[str, Any]]:
    """Return the shards, the names of their arrays, and the arguments that are not split."""
    given: dict[Any, Any] = {"ydata": ydata, "sigma": sigma}
    if isinstance(xdata, Mapping) or (hasattr(xdata, "columns") and xdata.ndim == 2):
        given |= {(name,): xdata[name] for name in getattr(xdata, "columns", xdata)}
    else:
        is_listed = isinstance(xdata, tuple) and any(map(is_lazy, xdata))
        given["xdata"] = np.stack([as_dask_array(part) for part in xdata]) if is_listed else xdata
    cut = {key: as_dask_array(a) for key, a in given.items() if is_lazy(a) or np.ndim(a)}
    axes, points = [], np.shape(cut.get("ydata", 0))
    for name, array in cut.items():
        is_wide = name == "xdata" and np.shape(array)[-1:] == points
        axes.append(np.ndim(array) - 1 if is_wide else 0)
        if name != "xdata" and np.ndim(array) != 1:
            raise ValueError(f"With Dask arrays, {name} must have one axis: that of the points.")
    others = {name: item for name, item in given.items() if name not in cut}
    return Shards({str(name): array for name, array in cut.items()}, axes), tuple(cut), others


def _weights_at(residuals: Function, rows: RowAxes, sizes: Sequence[int], p: Floats) -> Weights:
    """Raise unless the model treats each point on its own."""
    try:
        prove_rowwise(residuals, rows, p)
    except Untraceable as refusal:
        raise ValueError(
            f"With Dask arrays, the model must compute each point from that point's x alone. "
            f"That cannot be shown, because {refusal}."
        ) from None
    return weights_at(squares_of(residuals), rows, sizes, p)


def _open(problem: FitProblem, reader: _Reader, p: Floats, *arrays: np.ndarray) -> Evaluator | None:
    data = reader.data(*arrays)
    return None if data is None else replace(problem, data=data).evaluator(p)


def _summarise(shard: Shard, reader: _Reader) -> list[Any]:
    """Return the points, those omitted, their total weight, and the mean and variation of y."""
    omitted = np.count_nonzero(~reader.is_complete(*shard.arrays)) if reader.omits else 0
    if (data := reader.data(*shard.arrays)) is None:
        return [0, omitted, 0.0, 0.0, 0.0]
    weights = np.ones(len(data.y)) if data.weights is None else data.weights**2
    mean = weights @ data.y / (weights.sum() or 1.0)
    return [data.points, omitted, weights.sum(), mean, weights @ (data.y - mean) ** 2]
