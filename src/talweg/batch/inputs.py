"""Validates the starts, bounds and arguments of a batch, and finds their leading axes."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from talweg.batch.rows import BatchedArray, Each, Shape
from talweg.fitting.signature import is_named
from talweg.problem.bounds import Box
from talweg.problem.broadcasting import RemoteArray, common_shape, real_array
from talweg.problem.masks import nan_filled, refuse_masked
from talweg.solve.settings import Settings


class Leading(NamedTuple):
    """An array whose first `axes` axes run over the problems."""

    array: np.ndarray
    axes: int

    @property
    def shape(self) -> Shape:
        return self.array.shape[: self.axes]

    def rows(self, shape: Shape, dtype: Any = None) -> BatchedArray:
        if isinstance(self.array, RemoteArray):
            return self.array.rows(self.axes, shape, dtype)
        return BatchedArray(self.array, self.axes, shape, dtype)


def read_starts(starts: Any, known: Shape | None, what: str) -> tuple[Any, Leading]:
    """Return a point in the structure of one start, and the flat starts.

    `known` is the shape of the batch, if other inputs have one.
    """
    if is_named(starts):
        names = starts if isinstance(starts, Mapping) else starts.columns
        parts = {name: _read_part(starts[name], known, f"{what}[{name!r}]") for name in names}
        if not parts:
            raise ValueError(f"{what} is empty: there is nothing to vary.")
        shape = common_shape({f"{what}[{name!r}]": part.shape for name, part in parts.items()})
        example = {name: np.ones(array.shape[axes:]) for name, (array, axes) in parts.items()}
        columns = [
            np.broadcast_to(
                nan_filled(part.array).reshape(*part.shape, item.size), (*shape, item.size)
            )
            for part, item in zip(parts.values(), example.values())
        ]
        return example, Leading(np.concatenate(columns, axis=-1), len(shape))
    if isinstance(starts, Each):
        array, axes = starts.as_array(len(known or ()))
    else:
        array = np.atleast_1d(real_array(starts, what))
        axes = array.ndim - 1
    item = array.shape[axes:] or (1,)
    flat = real_array(array, what).reshape(*array.shape[:axes], math.prod(item))
    return np.ones(item), Leading(flat, axes)


def _read_part(values: Any, known: Shape | None, what: str) -> Leading:
    if isinstance(values, Each):
        array, axes = values.as_array(len(known or ()))
        return Leading(real_array(array, what), axes)
    array = real_array(values, what)
    if known is None:
        return Leading(array, array.ndim)
    return Leading(array, len(known) if array.shape[: len(known)] == known else 0)


def read_boxes(bounds: Each, n: int, default_axes: int) -> Leading:
    """Return a row of lower and a row of upper bounds for each problem."""
    array, axes = bounds.as_array(default_axes)
    refuse_masked(array, "bounds")
    if array.shape[axes:] != (n, 2):
        raise ValueError(
            f"For each problem, bounds needs {n} (low, high) pairs, so its shape should be "
            f"{(*array.shape[:axes], n, 2)}, not {array.shape}."
        )
    if array.dtype.kind == "O":
        array = np.where(np.equal(array, np.array(None)), [-np.inf, np.inf], array)
    return Leading(np.swapaxes(real_array(array, "bounds"), -1, -2), axes)


def shared_box(box: Box | None) -> Leading | None:
    return None if box is None else Leading(np.array(box), 0)


def refuse_single_options(settings: Settings) -> None:
    if settings.record:
        raise ValueError(
            "A batch records no history. Solve the problem that interests you on its own."
        )
