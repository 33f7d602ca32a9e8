"""The starts and bounds of many fits, in order or by name, shared or for each data set."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from talweg.batch.inputs import Leading
from talweg.batch.rows import Each, Shape, common_shape, real_array
from talweg.errors import unknown_name
from talweg.fitting.settings import refuse_pairs
from talweg.fitting.signature import is_named, names_in
from talweg.native.kernel import Floats
from talweg.problem.bounds import read_bounds
from talweg.problem.masks import refuse_masked
from talweg.problem.parameters import Layout, in_order, require_finite


class Parameters(NamedTuple):
    starts: Leading
    boxes: Leading | None
    unknown: np.ndarray  # whether each is free but has no start

    @property
    def shapes(self) -> dict[str, Shape]:
        return {"p0": self.starts.shape, "bounds": self.boxes.shape if self.boxes else ()}

    @property
    def example(self) -> Floats:
        """A point at which to try the model."""
        array, axes = self.starts
        return (
            np.nan_to_num(array[(0,) * axes], nan=1.0) if array.size else np.ones(array.shape[-1])
        )


def read_parameters(p0: Any, bounds: Any, fixed: Any, names: tuple[str, ...]) -> Parameters:
    """Return the starts and boxes that `fit_many` was given for the parameters with these names."""
    given = _by_name(p0, names, "p0") if p0 is None or is_named(p0) else None
    if given is None:
        starts = _in_order(p0, names, "p0")
        if starts.shape[-1] != len(names):
            raise _wrong_count(starts, names, "p0")
    else:
        starts = _stacked([given.get(name, 1.0) for name in names], "p0")
    sides = _read_sides(bounds, names)
    held = _by_name(
        fixed if isinstance(fixed, Mapping) else dict.fromkeys(fixed, 0), names, "fixed"
    )
    if held:
        lower, upper = (list(np.moveaxis(side, -1, 0)) for side in sides)
        for name, value in held.items():
            j = names.index(name)
            if not isinstance(fixed, Mapping):
                if given is not None and name not in given:
                    raise ValueError(f"{name} is fixed, but has no value.")
                value = starts[..., j]
            # A value beyond the bounds leaves an empty box.
            lower[j], upper[j] = np.maximum(lower[j], value), np.minimum(upper[j], value)
        sides = _stacked(lower, "fixed"), _stacked(upper, "fixed")

    common_shape({"the lower bounds": sides[0].shape[:-1], "the upper": sides[1].shape[:-1]})
    boxes = np.stack(np.broadcast_arrays(*sides), axis=-2)
    layout = Layout(len(names), (len(names),), labels=names)
    if starts.ndim == 1:
        require_finite(starts.astype(float), layout)
    is_bounded = boxes.ndim > 2 or read_bounds(boxes.T, layout) is not None
    unknown = [given is not None and name not in given and name not in held for name in names]
    return Parameters(
        Leading(starts, starts.ndim - 1),
        Leading(boxes, boxes.ndim - 2) if is_bounded else None,
        np.array(unknown),
    )


def _read_sides(bounds: Any, names: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower and the upper bounds, with the parameters along the last axis."""
    if bounds is None or isinstance(bounds, Mapping):
        pairs = {name: _pair(pair, f"bounds[{name!r}]") for name, pair in (bounds or {}).items()}
        lower, upper = (
            _by_name({name: pair[side] for name, pair in pairs.items()}, names, "bounds")
            for side in (0, 1)
        )
        return (
            _stacked([lower.get(name, -np.inf) for name in names], "bounds"),
            _stacked([upper.get(name, np.inf) for name in names], "bounds"),
        )
    sides = _pair(bounds, "bounds")
    if not hasattr(bounds, "lb"):
        refuse_pairs(bounds, len(names))
    low, high = (_in_order(_as_numbers(side, names), names, "bounds", True) for side in sides)
    return low, high


def _as_numbers(side: Any, names: tuple[str, ...]) -> Any:
    """Return a side that lists an array of one element for each parameter as a list of numbers."""
    if type(side) is list and len(side) == len(names):
        if all(np.isscalar(limit) or getattr(limit, "size", 0) == 1 for limit in side):
            return [np.asarray(limit).item() for limit in side]
    return in_order(side, names)


def _pair(pair: Any, what: str) -> tuple[Any, Any]:
    if hasattr(pair, "lb"):
        pair = pair.lb, pair.ub
    refuse_masked(pair, what)
    if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2:
        raise ValueError(f"{what} must be (lower, upper), not {pair!r:.80}.")

    def filled(side: Any, missing: float) -> Any:
        if isinstance(side, list | tuple):
            return [missing if value is None else value for value in side]
        return missing if side is None else side

    return filled(pair[0], -np.inf), filled(pair[1], np.inf)


def _by_name(values: Any, names: tuple[str, ...], what: str) -> dict[str, np.ndarray]:
    for name in (given := names_in(values)):
        if name not in names:
            raise unknown_name("parameter", name, names)
    return {name: _numbers(values[name], f"{what}[{name!r}]") for name in given}


def _in_order(values: Any, names: tuple[str, ...], what: str, spread: bool = False) -> np.ndarray:
    """Return an array with the parameters along its last axis. One number may `spread` to all."""
    array = np.atleast_1d(_numbers(values, what))
    if not spread:
        return array
    if array.shape[-1] not in (1, len(names)):
        raise _wrong_count(array, names, what)
    return np.broadcast_to(array, (*array.shape[:-1], len(names)))


def _wrong_count(array: np.ndarray, names: tuple[str, ...], what: str) -> ValueError:
    return ValueError(
        f"{what} has {array.shape[-1]} numbers along its last axis, but the model has "
        f"{len(names)} parameters: {', '.join(names)}."
    )


def _numbers(values: Any, what: str) -> np.ndarray:
    array = real_array(values.items if isinstance(values, Each) else values, what)
    refuse_masked(array, what)
    return array


def _stacked(columns: list[Any], what: str) -> np.ndarray:
    common_shape({f"{what}[{j}]": np.shape(column) for j, column in enumerate(columns)})
    return np.stack(np.broadcast_arrays(*columns), axis=-1).astype(float, copy=False)
