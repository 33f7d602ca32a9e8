"""The start and the bounds of a fit's parameters. A single fit is the case without leading axes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from talweg.errors import unknown_name
from talweg.fitting.settings import split_sides
from talweg.fitting.signature import by_labels, is_named, names_in
from talweg.inference.parametrisation import Parametrisation
from talweg.native.kernel import Floats
from talweg.problem.bounds import Box, checked_box, read_side
from talweg.problem.broadcasting import common_shape, real_array
from talweg.problem.masks import refuse_masked
from talweg.problem.parameters import Layout, array_layout, require_finite


class Parameters(NamedTuple):
    """The parameters lie along the last axis of `start` and of each side of the `box`.

    A fixed one has equal bounds. The `unknown` ones are free but have no start, and 1 in `start`.
    """

    start: np.ndarray
    box: Box | None
    unknown: tuple[bool, ...]


@dataclass(slots=True)
class ParameterReader:
    """Reads values for the parameters in `layout`, which may have leading axes if `batched`."""

    layout: Layout
    batched: bool

    def read(self, p0: Any, bounds: Any, fixed: Mapping[str, Any] | list[str]) -> Parameters:
        """Return the parameters. A `p0` in order comes from `read_values`."""
        layout, names = self.layout, self.layout.labels
        if type(p0) is dict:
            start, unknown = self._by_name(p0, 1.0, "p0"), tuple(name not in p0 for name in names)
        elif p0.shape[-1] == layout.size:
            start, unknown = p0, (False,) * layout.size
        else:
            raise self._wrong_count(p0, "p0")
        if start.ndim == 1:
            require_finite(start := start.astype(float), layout, "p0")
        box = None if bounds is None else self._bounds(bounds)
        if fixed:
            box = self._with_fixed(box, fixed, start, unknown)
        if box is not None and any(unknown):
            is_free = (box.lower != box.upper).reshape(-1, layout.size).any(axis=0)
            unknown = tuple((is_free & unknown).tolist())
        return Parameters(start, box, unknown)

    def _bounds(self, bounds: Any) -> Box | None:
        if isinstance(bounds, Mapping):
            pairs = {name: _pair(pair, f"bounds[{name!r}]") for name, pair in bounds.items()}
            lower, upper = (
                self._by_name({name: pair[side] for name, pair in pairs.items()}, missing, "bounds")
                for side, missing in enumerate((-np.inf, np.inf))
            )
        else:
            low, high = split_sides(bounds, self.layout.size)
            lower, upper = self._side(low, -np.inf), self._side(high, np.inf)
        if lower.ndim == upper.ndim == 1:
            return checked_box(lower, upper, self.layout)
        common_shape({"the lower bounds": lower.shape[:-1], "the upper": upper.shape[:-1]})
        return Box(*np.broadcast_arrays(lower, upper))  # Empty bounds fail only their own data set.

    def _side(self, side: Any, missing: float) -> Floats:
        """Return one side of the bounds in order, of which one number may stand for all."""
        n, limits = self.layout.size, read_side(side, self.layout.labels, missing, "bounds")
        # As in SciPy, an array of one element in a sequence is a number.
        is_listed = type(side) in (list, tuple) and type(side[0] if side else 0) is not list
        if not self.batched or limits.ndim == 0 or (is_listed and limits.shape == (n, 1)):
            limits = limits.ravel()
        if limits.shape[-1] not in (1, n):
            raise self._wrong_count(limits, "bounds")
        return limits if limits.shape[-1] == n else limits.repeat(n, axis=-1)

    def _with_fixed(
        self, box: Box | None, fixed: Any, start: np.ndarray, unknown: tuple[bool, ...]
    ) -> Box:
        """Return the box with equal bounds for each of the `fixed` parameters."""
        names = self.layout.labels
        if not isinstance(fixed, Mapping):
            for name in fixed:
                if unknown[self._position(name)]:
                    raise ValueError(
                        f"{name} is fixed, but has no value. Write fixed={{{name!r}: ...}}."
                    )
            fixed = {name: start[..., names.index(name)] for name in fixed}
        values, is_fixed = self._by_name(fixed, 0.0, "fixed"), [name in fixed for name in names]
        lower, upper = box or (np.full(len(names), -np.inf), np.full(len(names), np.inf))
        if values.ndim == lower.ndim == 1:
            for name in fixed:
                if not np.isfinite(value := values[j := names.index(name)]):
                    raise ValueError(f"The fixed {name} must be a finite number, not {value}.")
                if not lower[j] <= value <= upper[j]:
                    raise ValueError(f"{name} is fixed at {value:g}, outside its bounds.")
        else:
            common_shape({"fixed": values.shape[:-1], "bounds": lower.shape[:-1]})
        return Box(  # A value outside the bounds makes its data set infeasible.
            np.where(is_fixed, np.maximum(lower, values), lower),
            np.where(is_fixed, np.minimum(upper, values), upper),
        )

    def _by_name(self, values: Mapping[str, Any], default: float, what: str) -> Floats:
        """Return the `values` in order, with a `default` for those that are not named."""
        columns: list[Any] = [default] * self.layout.size
        shapes = {}
        for name, value in values.items():
            if not isinstance(value, float | int):
                value = self._column(value, where := f"{what}[{name!r}]")
                if value.ndim:
                    shapes[where] = value.shape
            columns[self._position(name)] = value
        if not shapes:
            return np.array(columns, float)
        common_shape(shapes)
        return np.stack(np.broadcast_arrays(*columns), axis=-1, dtype=float)

    def _column(self, value: Any, what: str) -> np.ndarray:
        column = _numbers(value, what)
        if not self.batched and column.size != 1:
            raise ValueError(f"{what} must be a number, not {value!r:.60}.")
        return column if self.batched else column.reshape(())

    def _position(self, name: str) -> int:
        if name not in (names := self.layout.labels):
            raise unknown_name("parameter", name, names)
        return names.index(name)

    def _wrong_count(self, array: np.ndarray, what: str) -> ValueError:
        return ValueError(
            f"{what} has {array.shape[-1]} numbers{' along its last axis' * (array.ndim > 1)}, "
            f"but the model has {self.layout.size} parameters: {', '.join(self.layout.names())}."
        )


def has_arrays(p0: Any, fixed: Any) -> bool:
    """Whether the start, or a fixed value, makes some parameter of a single fit an array."""
    named = [given.values() for given in (p0, fixed) if isinstance(given, Mapping)]
    return any(_shape_of(value) for values in named for value in values)


def parametrisation_of(
    names: Sequence[str], p0: Any, fixed: Any, tied: Any, batched: bool
) -> Parametrisation:
    """Return that of a model with these `names`. Ties may read further ones that have values."""
    values = {k: v for given in (fixed, p0) if isinstance(given, Mapping) for k, v in given.items()}
    extras = [name for name in values if name not in names and name.partition("[")[0] not in names]
    keys = (*names, *extras)
    parts = tuple(array_layout(() if batched else _shape_of(values.get(key, 0.0))) for key in keys)
    whole = Parametrisation(Layout(sum(p.size for p in parts), (), dict, keys, parts), tied)
    for name in extras:
        if not whole.is_read_by_a_tie(name):
            raise unknown_name("parameter", name, names)
    return whole


def _shape_of(value: Any) -> tuple[int, ...]:
    """An array of one element stands for a number."""
    return () if isinstance(value, float | int) or np.size(value) == 1 else np.shape(value)


def read_values(p0: Any, model: Any, batched: bool) -> dict[str, Any] | np.ndarray:
    """Return `p0` as a dict, or as an array with the parameters along its last axis."""
    if type(p0) not in (list, tuple, np.ndarray):
        p0 = by_labels(p0, model)
        if p0 is None or is_named(p0):
            return {name: p0[name] for name in names_in(p0)}
        if np.iterable(p0) and not hasattr(p0, "__array__"):
            p0 = list(p0)
    start = _numbers(p0, "p0")
    if not start.size and start.ndim == 1:
        raise ValueError("p0 is empty: there is nothing to fit.")
    return start if batched and start.ndim else start.ravel()


def _numbers(values: Any, what: str) -> np.ndarray:
    array = real_array(values, what)
    if type(array) is not np.ndarray:
        refuse_masked(array, what)
    return np.asarray(array)


def _pair(pair: Any, what: str) -> tuple[Floats, Floats]:
    """Return the lower and the upper bound of one parameter."""
    if pair is None or hasattr(pair, "lb"):
        pair = (None, None) if pair is None else (pair.lb, pair.ub)
    is_sequence = np.iterable(pair) and not isinstance(pair, str | Mapping)
    if is_sequence and len(sides := list(pair)) == 1 and np.iterable(sides[0]):
        sides = list(sides[0])  # A list of one pair, as for a variable of `minimize`.
    if not is_sequence or len(sides) != 2:
        raise ValueError(f"{what} must be (low, high), not {pair!r:.80}.")
    return read_side(sides[0], (), -np.inf, what), read_side(sides[1], (), np.inf, what)
