"""Bounds on the variables, from the forms in which users give them."""

from collections.abc import Mapping, Sequence
from math import inf
from typing import Any, NamedTuple

import numpy as np

from talweg.errors import unknown_name
from talweg.native.kernel import Floats
from talweg.problem.parameters import Layout

_PLAIN = (float, int)


class Box(NamedTuple):
    """A lower and an upper bound for each variable, infinite where there is none."""

    lower: Floats
    upper: Floats


def read_bounds(bounds: Any, layout: Layout, names: Sequence[str] = ()) -> Box | None:
    """Return the box that `bounds` describes, or None if it bounds nothing.

    `names` are those of the variables in a flat start, if a formula has named them.
    """
    if bounds is None:
        return None
    if type(bounds) is list and len(bounds) == layout.size <= 32 and (box := _short_list(bounds)):
        return box
    if names and layout.container is None:
        layout = Layout(layout.size, (), dict, tuple(names), (Layout(1),) * layout.size)
    lower, upper = _read(bounds, layout, "bounds")
    possible = (lower <= upper) & (lower < np.inf) & (upper > -np.inf)
    if not possible.all():
        i = int(possible.argmin())
        name = list(layout.names())[i]
        if np.isnan(lower[i]) or np.isnan(upper[i]):
            raise ValueError(f"A bound on {name} is NaN. Write None where there is no bound.")
        raise ValueError(
            f"No value of {name} lies within its bounds: "
            f"the lower bound is {lower[i]:g} and the upper bound is {upper[i]:g}."
        )
    if lower.max() == -np.inf and upper.min() == np.inf:
        return None
    return Box(lower, upper)


def _short_list(pairs: list[Any]) -> Box | None:
    """Return the box for a list of plain, valid pairs, much faster than NumPy would. Else None."""
    lower, upper, is_bounded = [], [], False
    for pair in pairs:
        if type(pair) not in (tuple, list) or len(pair) != 2:
            return None
        low, high = -inf if pair[0] is None else pair[0], inf if pair[1] is None else pair[1]
        if not (isinstance(low, _PLAIN) and isinstance(high, _PLAIN) and inf > low <= high > -inf):
            return None
        is_bounded |= low > -inf or high < inf
        lower.append(low)
        upper.append(high)
    return Box(np.array(lower, float), np.array(upper, float)) if is_bounded else None


def _read(bounds: Any, layout: Layout, where: str) -> Floats:
    """Return two rows, the lower and the upper bounds, for the part that has this `layout`."""
    if bounds is None:
        return _sides(None, None, layout, where)
    if hasattr(bounds, "lb") and hasattr(bounds, "ub"):
        return _sides(bounds.lb, bounds.ub, layout, where)
    if isinstance(bounds, Mapping):
        return _by_name(bounds, layout, where)
    if isinstance(bounds, str) or not np.iterable(bounds):
        raise TypeError(f"{where} must be (low, high) pairs, not {bounds!r:.80}.")
    items = bounds if isinstance(bounds, np.ndarray) else list(bounds)
    if len(items) == 2 and not any(map(np.iterable, items)) and not _are_parts(items):
        return _sides(items[0], items[1], layout, where)

    pairs = _as_pairs(items)
    if pairs is not None and len(pairs) in (1, layout.size):
        return np.broadcast_to(pairs, (layout.size, 2)).T.copy()
    if layout.parts and len(items) == len(layout.parts):
        parts = zip(items, layout.parts, layout.keys)
        return np.hstack([_read(item, part, f"{where}[{key!r}]") for item, part, key in parts])
    if pairs is not None and len(items) != 2:
        raise ValueError(f"{where} has {len(pairs)} pairs, but there are {layout.size} variables.")
    if len(items) == 2:
        return _sides(items[0], items[1], layout, where)
    if len(items) == layout.size:
        return np.hstack([_read(item, Layout(1), f"{where}[{i}]") for i, item in enumerate(items)])
    raise ValueError(
        f"{where} must have a (low, high) pair for each of the {layout.size} variables, "
        f"but is {bounds!r:.80}."
    )


def _are_parts(items: Any) -> bool:
    return any(hasattr(item, "lb") for item in items)


def _as_pairs(items: Any) -> Floats | None:
    """Return `items` as rows of (low, high), or None if they are something else."""
    try:
        pairs = np.array(items)
        if pairs.ndim < 2 or pairs.shape[-1] != 2:
            return None
        return _numbers(pairs.reshape(-1, 2), np.array([-np.inf, np.inf]))
    except (TypeError, ValueError):
        return None


def _by_name(bounds: Mapping[Any, Any], layout: Layout, where: str) -> Floats:
    if not layout.keys:
        raise TypeError(
            f"{where} are given by name, but the variables have no names. "
            "Make x0 a dict, or give a (low, high) pair for each variable."
        )
    for key in bounds:
        if key not in layout.keys:
            raise unknown_name("parameter in bounds", key, map(str, layout.keys))
    parts = zip(layout.keys, layout.parts)
    return np.hstack([_read(bounds.get(key), part, f"{where}[{key!r}]") for key, part in parts])


def _sides(low: Any, high: Any, layout: Layout, where: str) -> Floats:
    """Return two rows from a low and a high side, each a number, an array or None."""
    rows = np.empty((2, layout.size))
    for row, side, missing in zip(rows, (low, high), (-np.inf, np.inf)):
        try:
            numbers = _numbers(np.array(side), missing)
        except (TypeError, ValueError):
            raise TypeError(f"{where} must hold numbers or None, not {side!r:.80}.") from None
        if numbers.size in (1, layout.size):
            row[:] = numbers.ravel()
        elif len(layout.shape) > 1 and numbers.shape == layout.shape[-numbers.ndim :]:
            row.reshape(layout.shape)[:] = numbers
        else:
            raise ValueError(
                f"{where} has {numbers.size} numbers on one side, "
                f"but there are {layout.size} variables."
            )
    return rows


def _numbers(array: Any, missing: Any) -> Floats:
    """Return `array` as floats, with `missing` in place of None."""
    if array.dtype.kind == "O":
        array = np.where(np.equal(array, np.array(None)), missing, array)
    elif array.dtype.kind not in "fiub":
        raise TypeError
    return array.astype(np.float64)
