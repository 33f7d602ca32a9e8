"""Predictors in any container: their arrays, their missing values, and some of their points."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import is_dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from talweg.native.kernel import Floats
from talweg.problem.masks import is_masked, is_missing, nan_filled

Predictors = ArrayLike | Mapping[str, ArrayLike] | object
"""The `xdata` of a fit: an array, a table, or any other object that the model takes."""

Probe = Callable[[Any], Floats | None]
"""Gives the model's values for some predictors, or None if it fails on them."""


def arrays_in(x: Any, name: str = "xdata") -> dict[str, Any]:
    """Return the arrays in x, under the names that messages give them."""
    if (parts := _parts(x)) is None:
        return {name: x} if hasattr(x, "__array__") or isinstance(x, list | tuple) else {}
    nested = (arrays_in(part, f"{name}[{key!r}]") for key, part in parts.items())
    return {name: array for arrays in nested for name, array in arrays.items()}


def numeric_parts(x: Any) -> dict[str, Floats]:
    """Return the arrays of finite numbers in x."""
    arrays = {name: np.asarray(part) for name, part in arrays_in(x).items()}
    return {n: a for n, a in arrays.items() if a.dtype.kind in "fiu" and np.isfinite(a).all()}


def nonfinite_arrays(x: Any, probe: Probe | None) -> dict[str, Any]:
    """Return the arrays in x that are not all finite, but for columns that the model ignores."""
    nonfinite = {
        name: a for name, a in arrays_in(x).items() if not np.isfinite(numbers_of(a)).all()
    }
    if (
        not nonfinite
        or probe is None
        or isinstance(x, tuple | list)
        or (parts := _parts(x)) is None
    ):
        return nonfinite
    if (values := probe(x)) is None or np.isnan(values).all():
        return nonfinite
    for key, part in parts.items():
        own = arrays_in(part, f"xdata[{key!r}]").keys() & nonfinite.keys()
        if own and (without := probe(_without(x, key))) is not None:
            if np.array_equal(values, without, equal_nan=True):
                nonfinite = {name: array for name, array in nonfinite.items() if name not in own}
    return nonfinite


def numbers_of(array: Any) -> Floats:
    """Return an array as floats that are NaN where it is missing. Labels count as zeros."""
    if type(array) is np.ndarray and array.dtype.kind in "fciub":
        return array
    if np.asarray(array).dtype.kind in "fiubmM" if hasattr(array, "dtype") else True:
        try:
            return nan_filled(array)
        except (TypeError, ValueError):
            pass
    if hasattr(array, "isna"):
        return np.where(array.isna(), np.nan, 0.0)
    items: Any = np.ma.filled(np.ma.array(array, object), np.nan)
    return np.where(np.vectorize(is_missing, [bool])(items), np.nan, 0.0)


def has_points(x: Any, count: int) -> bool:
    """Whether x, or some array in it, has an axis for `count` points."""
    arrays = [x] if hasattr(x, "shape") else arrays_in(x).values()
    return any(point_axis(array, count) is not None for array in arrays)


def point_axis(array: Any, count: int) -> int | None:
    """Return the axis that runs over `count` points: the last, as in SciPy, or else the first."""
    shape = np.shape(array)
    if shape[-1:] == (count,) and not hasattr(array, "columns"):
        return len(shape) - 1
    return 0 if shape[:1] == (count,) else None


def take_points(x: Any, kept: np.ndarray) -> Any:
    """Return the `kept` points of x in the same container. Constants stay whole."""
    count, rows = len(kept), np.flatnonzero(kept)
    if hasattr(x, "isel"):  # Of xarray.
        axes = [dim for dim, length in x.sizes.items() if length == count]
        return x.isel({axes[-1]: rows}) if axes else x
    if hasattr(x, "shape"):
        if (axis := point_axis(x, count)) is None:
            return x
        if isinstance(x, np.ndarray):
            taken = x.take(rows, axis)
            is_bare = type(x) is not np.ndarray and np.ma.isMaskedArray(x) and not is_masked(taken)
            return taken.data if is_bare else taken  # Only that can be traced.
        return getattr(x, "iloc", x)[(slice(None),) * axis + (rows,) if axis else rows]
    if (parts := _parts(x)) is not None:
        return _rebuilt(x, {key: take_points(part, kept) for key, part in parts.items()})
    if isinstance(x, list | tuple) and len(x) == count:
        return type(x)(x[row] for row in rows)
    return take_points(np.asarray(x), kept) if hasattr(x, "__array__") else x


def _parts(x: Any) -> dict[Any, Any] | None:
    """Return the parts of a container by their keys, or None for an array or a single thing."""
    if isinstance(x, np.ndarray):
        return x.dtype.names and {name: x[name] for name in x.dtype.names}
    if isinstance(x, Mapping):
        return dict(x)
    if isinstance(x, tuple | list):
        holds_arrays = any(np.iterable(part) and not isinstance(part, str) for part in x)
        return dict(enumerate(x)) if holds_arrays else None
    if hasattr(x, "columns"):
        return {column: x[column] for column in x.columns} if _is_unique(x) else None
    is_record = isinstance(x, SimpleNamespace) or (is_dataclass(x) and hasattr(x, "__dict__"))
    return dict(vars(x)) if is_record else None


def _is_unique(table: Any) -> bool:
    return len(set(table.columns)) == len(table.columns)


def _rebuilt(x: Any, parts: dict[Any, Any]) -> Any:
    if isinstance(x, Mapping):
        return parts
    if isinstance(x, tuple | list):
        return getattr(type(x), "_make", type(x))(parts.values())
    rebuilt = copy(x)
    vars(rebuilt).clear()
    vars(rebuilt).update(parts)
    return rebuilt


def _without(x: Any, key: Any) -> Any:
    parts = {other: part for other, part in (_parts(x) or {}).items() if other != key}
    return x[list(parts)] if hasattr(x, "shape") or hasattr(x, "isel") else _rebuilt(x, parts)
