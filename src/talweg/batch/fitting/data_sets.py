"""The data of many fits: stacked in arrays, listed, or as groups of rows in one table."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from talweg.batch.inputs import Leading
from talweg.batch.rows import BatchedArray, Derived, Each, Shape
from talweg.fitting.observations import as_floats, require_no_nan
from talweg.native.kernel import Floats, Integers
from talweg.problem.broadcasting import real_array
from talweg.problem.masks import is_masked, is_missing, with_masks


class DataSets(NamedTuple):
    """Predictors that are shared or `Leading`, responses, and sigma if there is any."""

    x: Any
    y: Leading
    sigma: Leading | None

    @property
    def shapes(self) -> dict[str, Shape]:
        named = zip(("xdata", "ydata", "sigma"), self)
        return {name: item.shape for name, item in named if isinstance(item, Leading)}

    def require_no_nan(self) -> None:
        for name, item in zip(("xdata", "ydata", "sigma"), self):
            array = item.array if isinstance(item, Leading) else item
            if isinstance(array, np.ndarray) and array.dtype == object:
                for i, own in enumerate(array):
                    require_no_nan(own, f"{name}[{i}]")
            elif isinstance(array, np.ndarray) and not array.dtype.names:
                require_no_nan(array, name)

    def arguments(self, shape: Shape, omit: bool) -> tuple[Any, ...]:
        """Return x, y and any weights. To `omit` a NaN is to give its point the weight 0."""
        x = _floats(self.x, shape) if isinstance(self.x, Leading) else self.x
        y, sigma = _floats(self.y, shape), self.sigma and _floats(self.sigma, shape)
        if omit:
            sources = [y] if sigma is None else [y, sigma]
            return x, derive(_without_nan, y), derive(_weights_without_nan, *sources)
        return (x, y) if sigma is None else (x, y, derive(_weights, sigma))


def from_arrays(x: Any, y: Any, sigma: Any, accepts: Callable[[Any, Shape], bool]) -> DataSets:
    """Return the data sets that lie along the last axis of y, or inside an `Each`.

    `accepts(x, shape)` says whether the model turns these predictors into values of this shape.
    """
    responses = Leading(*y.as_array(1)) if isinstance(y, Each) else _leading(y, "ydata", 1)
    array, axes = real_array(responses.array, "ydata"), responses.axes
    item = array.shape[axes:]
    if not axes or not item:
        raise ValueError(
            f"ydata needs a row of points for each data set, but has the shape {array.shape}. "
            "For one data set, use `fit`."
        )
    if 0 in item:
        raise ValueError("The data sets are empty: there is nothing to fit.")
    responses = Leading(array, axes)
    return DataSets(_predictors(x, responses, accepts), responses, _sigma(sigma, responses))


def from_groups(x: Any, y: Any, sigma: Any, members: Iterable[Integers]) -> DataSets:
    """Return the data sets that consist of these `members` of one long one."""
    x, y, members = as_floats(x, "xdata"), as_floats(y, "ydata"), list(members)
    if y.ndim != 1 or x.shape[-1] != len(y):
        raise ValueError(
            f"For groups, ydata must be one column, and xdata must have its points along the last "
            f"axis, but their shapes are {y.shape} and {x.shape}."
        )

    def split(values: Floats) -> Leading:
        return Leading(np.fromiter((values[..., rows] for rows in members), object), 1)

    if sigma is not None:
        sigma = as_floats(sigma, "sigma")
        if sigma.shape not in ((1,), y.shape):
            raise ValueError(f"sigma has the shape {sigma.shape}, but ydata has {y.shape}.")
        sigma = split(np.broadcast_to(sigma, y.shape))
    return DataSets(split(x), split(y), sigma)


def from_lists(x: Any, y: Any, sigma: Any) -> DataSets:
    """Return the data sets in lists of arrays of unequal lengths."""
    lengths = [len(item) for item in y]

    def join(items: Any, name: str) -> Floats:
        items = items.items if isinstance(items, Each) else items
        arrays = [as_floats(item, name) for item in items]
        if [array.shape[-1] for array in arrays] != lengths:
            raise ValueError(f"{name} must have as many points as ydata in each data set.")
        return np.concatenate(arrays, axis=-1)

    sigma = join(sigma, "sigma") if isinstance(sigma, Each | Iterable) else sigma
    members = np.split(np.arange(sum(lengths)), np.cumsum(lengths)[:-1])
    return from_groups(join(x, "xdata"), join(y, "ydata"), sigma, members)


def find_groups(labels: Iterable[Any]) -> dict[Any, Integers]:
    """Return the rows with each label, in the order of first appearance. Skip None and NaN."""
    listed = labels.tolist() if hasattr(labels, "tolist") else list(labels)
    if is_masked(listed):
        listed = [None if is_masked(label) else label for label in listed]
    numbers = {label: i for i, label in enumerate(dict.fromkeys(listed))}
    codes = np.fromiter(map(numbers.get, listed), np.min_scalar_type(len(numbers)), len(listed))
    rows = np.split(codes.argsort(kind="stable"), np.bincount(codes).cumsum()[:-1])
    return {label: own for label, own in zip(numbers, rows) if not is_missing(label)}


def is_ragged(y: Any) -> bool:
    """Whether y is a list of data sets of unequal lengths."""
    is_list = isinstance(y, list | tuple) and all(with_masks(item).ndim == 1 for item in y)
    return is_list and len(set(map(len, y))) > 1


def _leading(values: Any, name: str, item_axes: int) -> Leading:
    array = real_array(values, name)
    return Leading(array, max(array.ndim - item_axes, 0))


def _predictors(x: Any, y: Leading, accepts: Callable[[Any, Shape], bool]) -> Any:
    if isinstance(x, Each):
        array, axes = x.as_array(y.axes)
        return Leading(real_array(array, "xdata"), axes)
    if not isinstance(x, np.ndarray | list | tuple | range) and not hasattr(x, "__array__"):
        return x
    is_table = hasattr(x, "columns") or (isinstance(x, np.ndarray) and x.dtype.names)
    if is_table and accepts(x, y.array.shape[y.axes :]):
        return x
    array = real_array(x, "xdata")
    own = Leading(array, y.axes)
    lines_up = all(length in (1, other) for length, other in zip(own.shape, y.shape))
    if array.ndim > y.axes and lines_up and array.size:
        # Several predictors that all data sets share may have that shape by chance.
        first, item = as_floats(array[(0,) * y.axes], "xdata"), y.array.shape[y.axes :]
        if accepts(first, item) or (
            array.size > 10**6 or not accepts(as_floats(array, "xdata"), item)
        ):
            return own
    return as_floats(array, "xdata")


def _sigma(sigma: Any, y: Leading) -> Leading | None:
    if sigma is None:
        return None
    item = y.array.shape[y.axes :]
    if isinstance(sigma, Each):
        array, axes = sigma.as_array(y.axes)
        array = array.reshape(array.shape + (1,) * (len(item) if array.ndim == axes else 0))
    else:
        array, axes = _leading(sigma, "sigma", len(item))
    try:
        whole = np.broadcast_to(array, array.shape[:axes] + item, subok=True)
    except ValueError:
        raise ValueError(
            f"sigma has the shape {array.shape}, but ydata has {y.array.shape}. Give a number, one "
            "for each point, or inside talweg.Each one for each data set."
        ) from None
    if np.ma.is_masked(array):
        whole = np.broadcast_to(np.ma.filled(array.astype(float), np.nan), whole.shape)
    if not axes and (whole <= 0).any():
        raise ValueError(f"sigma must be positive, but holds {whole.min():g}.")
    return Leading(real_array(whole, "sigma"), axes)


def _floats(values: Leading, shape: Shape) -> BatchedArray:
    return values.rows(shape, None if values.array.dtype == object else float)


def derive(rule: Callable[..., Floats], *sources: BatchedArray) -> BatchedArray:
    """Return the rows of an elementwise function of the `sources`."""
    if not sources[0].is_ragged:
        return Derived(rule, *sources)
    return BatchedArray.of_items(map(rule, *(rows.items() for rows in sources)))


def _weights(sigma: Floats) -> Floats:
    with np.errstate(all="ignore"):
        return np.where(sigma > 0, 1 / sigma, np.nan)


def _without_nan(y: Floats) -> Floats:
    return np.where(np.isnan(y), 0.0, y)


def _weights_without_nan(y: Floats, sigma: Any = 1.0) -> Floats:
    return np.where(np.isnan(y) | np.isnan(sigma), 0.0, _weights(np.asarray(sigma)))
