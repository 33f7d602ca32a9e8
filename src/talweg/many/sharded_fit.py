"""`fit` on Dask arrays."""

import math
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from talweg.fitting.curves import fit
from talweg.fitting.data import Data, read_data
from talweg.fitting.formulas import bind_formula
from talweg.fitting.model import residual_function
from talweg.fitting.options import read_tuning
from talweg.fitting.result import Fit
from talweg.fitting.signature import names_in
from talweg.fitting.solving import measure_spread, solve_squares
from talweg.fitting.task import Solution, Task
from talweg.many.shards import Shard, ShardedEvaluator, Shards
from talweg.native.kernel import Floats
from talweg.problem.evaluator import Evaluator
from talweg.problem.residuals import squares_of
from talweg.problem.separability import Kind, kind_of_sum
from talweg.solve.callback import Callback
from talweg.solve.lazy import is_lazy

_SAMPLE = 2000


class ShardedFit(Fit):
    """A fit that holds only a sample of its data, which `plot` draws."""

    @property
    def residuals(self) -> Floats:
        raise ValueError("The data are in Dask arrays: compute the residuals there, from `params`.")

    def plot(self, level: float = 0.95) -> Any:
        on_sample: Fit = copy(self)
        on_sample.__class__ = Fit
        return on_sample.plot(level)

    def _predictors(self, x: Any) -> Any:
        if x is None:
            raise ValueError("The data are in Dask arrays: give the x at which to predict.")
        return super()._predictors(x)


class _Reader(NamedTuple):
    """Turns a shard's arrays into the arguments of `fit`, and those into its data."""

    model: Any
    names: tuple[Any, ...]  # of the arrays: a column as a tuple of its name, or an argument
    others: dict[str, Any]
    declared: tuple[str, ...]
    nan_policy: str | None

    def arguments(self, *arrays: np.ndarray) -> list[Any]:
        given = self.others | dict(zip(self.names, arrays))
        table = {name[0]: array for name, array in given.items() if isinstance(name, tuple)}
        return [table or given["xdata"], given["ydata"], given["sigma"]]

    def data(self, *arrays: np.ndarray) -> Data:
        x, y, sigma = self.arguments(*arrays)
        if isinstance(self.model, str):
            x, y, sigma = bind_formula(self.model, x, y, sigma, self.declared)[2:5]
        return read_data(x, y, sigma, self.nan_policy)


def fit_shards(
    model: Any,
    xdata: Any,
    ydata: Any,
    sigma: Any,
    callback: Callback | None,
    options: Mapping[str, Any] | None,
    **how: Any,
) -> Fit:
    """Do as `fit` does. A fit to a sample of the rows reads the arguments and finds the start."""
    if how["loss"] != "linear":
        raise ValueError("A robust loss does not go with Dask arrays. Give its sum to `minimize`.")
    declared = (*names_in(how["p0"], how["bounds"]), *how["fixed"])
    shards, names, others = _cut(xdata, ydata, sigma)
    reader = _Reader(model, names, others, declared, how["nan_policy"])
    x, y, sigma = reader.arguments(*shards.sample(_SAMPLE))
    first = fit(model, x, y, sigma=sigma, options={"maxiter": 0}, **how)
    task, p0 = replace(first.task, tuning=read_tuning(None, options)), first.params
    start, check = np.array(list(p0.values())), partial(_check, first.task)
    check(start)

    shards.open(partial(_open, replace(task, data=Data(None, np.empty(0))), reader))
    totals = np.array(shards.ask(_summarise, reader))
    function = squares_of(residual_function(task.model, task.data, task.layout, task.box, task.jac))
    evaluator: Any = ShardedEvaluator(function, start, shards, [1.0] * len(totals), (), check)
    result = solve_squares(evaluator, start, task.tuning, callback)

    points, omitted, weights, means, variations = totals.T
    dof = int(points.sum()) - task.free
    variance = 1.0 if task.absolute_sigma else result.run.value / dof if dof else math.inf
    solution = Solution(result, measure_spread(evaluator, result), variance, dof)
    found = ShardedFit(task, solution, isinstance(first.x, dict), first.labels)
    found.points, found.omitted = int(points.sum()), int(omitted.sum())
    variation = variations.sum() + weights @ (means - np.average(means, weights=weights)) ** 2
    found.r_squared = 1 - found.chi_square / variation if variation else math.nan
    return found


def _cut(xdata: Any, ydata: Any, sigma: Any) -> tuple[Shards, tuple[Any, ...], dict[str, Any]]:
    """Return the shards, the names of their arrays, and the arguments that are not cut."""
    given: dict[Any, Any] = {"ydata": ydata, "sigma": sigma}
    if isinstance(xdata, Mapping) or hasattr(xdata, "columns"):
        given |= {(name,): xdata[name] for name in getattr(xdata, "columns", xdata)}
    else:
        is_listed = isinstance(xdata, tuple) and any(map(is_lazy, xdata))
        given["xdata"] = np.stack(xdata) if is_listed else xdata
    cut = {name: item for name, item in given.items() if is_lazy(item) or np.ndim(item)}
    axes = []
    for name, array in cut.items():
        is_wide = name == "xdata" and np.shape(array)[-1:] == np.shape(ydata)
        axes.append(np.ndim(array) - 1 if is_wide else 0)
        if name != "xdata" and np.ndim(array) != 1:
            raise ValueError(f"With Dask arrays, {name} must have one axis: that of the points.")
    others = {name: item for name, item in given.items() if name not in cut}
    return Shards({str(name): array for name, array in cut.items()}, axes), tuple(cut), others


def _check(sample: Task, p: Floats) -> None:
    """Raise unless the model treats each point on its own."""
    data = sample.data
    function = squares_of(residual_function(sample.model, data, sample.layout, sample.box))
    if not isinstance(data.x, np.ndarray):
        raise TypeError("With Dask arrays, a function's xdata must be one array, or several alike.")
    rows = {0: data.x.ndim - 1 if data.x.shape[-1] == len(data.y) else 0}
    rows |= dict.fromkeys(range(1, len(function.args)), 0)
    kind_of_sum(function, rows, p, Kind.SUM)


def _open(task: Task, reader: _Reader, p: Floats, *arrays: np.ndarray) -> Evaluator:
    return replace(task, data=reader.data(*arrays)).evaluator(p)


def _summarise(shard: Shard, reader: _Reader) -> list[Any]:
    """Return the points, those omitted, their total weight, and the mean and variation of y."""
    data = reader.data(*shard.arrays)
    weights = np.ones(len(data.y)) if data.weights is None else data.weights**2
    mean = weights @ data.y / (weights.sum() or 1.0)
    return [data.points, data.omitted, weights.sum(), mean, weights @ (data.y - mean) ** 2]
