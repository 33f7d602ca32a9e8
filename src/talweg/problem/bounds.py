"""Bound constraints: parsing the forms that users give, and projection onto the box."""

from collections.abc import Mapping, Sequence
from math import inf
from typing import Any, NamedTuple

import numpy as np

from talweg.errors import unknown_name
from talweg.native.kernel import Floats
from talweg.problem.masks import refuse_masked
from talweg.problem.parameters import Layout, in_order

_PLAIN = (float, int)


class Box(NamedTuple):
    """A lower and an upper bound for each variable, infinite where there is none."""

    lower: Floats
    upper: Floats


def clip(x: Floats, box: Box | None) -> Floats:
    """Return the projection of x onto the box."""
    return x if box is None else np.clip(x, *box)


def perturb(x: Floats, step: Floats, box: Box | None) -> Floats:
    """Return x + step within the bounds. A variable that a bound blocks steps the other way."""
    ahead = clip(x + step, box)
    return np.where(ahead == x, clip(x - step, box), ahead)


def push_inside(x: Floats, box: Box | None, depths: Floats) -> Floats:
    """Return x, moved to at least `depths` inside the bounds, where the box is wide enough."""
    if box is None:
        return x
    depths = np.minimum(depths, (box.upper - box.lower) / 4)
    return np.clip(x, box.lower + depths, box.upper - depths)


def generic_point(x: Floats, sizes: Floats, box: Box | None) -> Floats:
    """Return a point near x, and off the bounds, at which no derivative vanishes by chance."""
    relative, depths = 1 + np.random.default_rng(0).random((2, len(x)))
    moved = x * (1 + relative / 100) + (x == 0) * relative * sizes / 100
    return push_inside(moved, box, depths * sizes / 100)


def read_bounds(bounds: Any, layout: Layout, names: Sequence[str] = ()) -> Box | None:
    """Return the box that `bounds` describes, or None if it bounds nothing.

    `names` are those of the variables in a flat x0, if a formula has named them.
    """
    if bounds is None:
        return None
    if type(bounds) is list and len(bounds) == layout.size <= 32 and (box := _short_list(bounds)):
        return box
    if type(bounds) is dict and (box := _short_dict(bounds, layout)):
        return box
    if names and layout.container is None:
        layout = Layout(layout.size, (), dict, tuple(names), (Layout(1),) * layout.size)
    lower, upper = _read(bounds, layout, "bounds")
    return checked_box(lower, upper, layout)


def checked_box(lower: Floats, upper: Floats, layout: Layout) -> Box | None:
    """Return the box, or None if it bounds nothing. Raise an error if it is empty."""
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
    """Fast path for a list of valid pairs of Python numbers. Returns None for anything else."""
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


def _short_dict(bounds: dict[Any, Any], layout: Layout) -> Box | None:
    """The same for pairs by name, if each name is that of one number."""
    is_short = len(layout.keys) == layout.size <= 32
    if not is_short or any(p.size != 1 for p in layout.parts) or bounds.keys() - layout.keys:
        return None
    return _short_list([bounds.get(key, (None, None)) for key in layout.keys])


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
    if hasattr(bounds, "__array__"):
        bounds = np.asanyarray(in_order(bounds, layout.keys))
    items = bounds if isinstance(bounds, np.ndarray | tuple) else list(bounds)
    refuse_masked(items, where)
    if len(items) == 2 and not any(map(np.iterable, items)) and not _are_parts(items):
        return _sides(items[0], items[1], layout, where)

    pairs = as_pairs(items)
    if pairs is not None and _are_for(pairs.shape[:-1], layout):
        rows = np.broadcast_to(pairs.reshape(-1, 2), (layout.size, 2)).T.copy()
        return _disambiguate(rows, items, layout, where) if len(items) == 2 else rows
    if layout.parts and len(items) == len(layout.parts):
        parts = zip(items, layout.parts, layout.keys)
        return np.hstack([_read(item, part, f"{where}[{key!r}]") for item, part, key in parts])
    if len(items) == 2 and not _are_parts(items):
        return _sides(items[0], items[1], layout, where)
    if pairs is not None:
        count = pairs.size // 2
        raise ValueError(f"{where} has {count} pairs, but there are {layout.size} variables.")
    if len(items) == layout.size:
        return np.hstack([_read(item, Layout(1), f"{where}[{i}]") for i, item in enumerate(items)])
    raise ValueError(
        f"{where} must have a (low, high) pair for each of the {layout.size} variables, "
        f"but is {bounds!r:.80}."
    )


def _are_for(shape: tuple[int, ...], layout: Layout) -> bool:
    """Whether pairs in this shape are one for all variables, or one for each."""
    lengths = [n for n in shape if n != 1]
    return lengths in ([], [layout.size], [n for n in layout.shape if n != 1])


def _disambiguate(pairs: Floats, items: Any, layout: Layout, where: str) -> Floats:
    """Disambiguate two `items`, which parse as these `pairs` but may also be (lower, upper).

    Where SciPy accepts the form, its reading wins. Otherwise only the conventional spelling of
    each is accepted.
    """
    given = [item for item in items if item is not None]
    is_whole, is_flat = len(given) == 2, where == "bounds" and len(layout.shape) < 2
    if isinstance(items, np.ndarray) or (is_whole and is_flat):
        return pairs
    try:
        sides = _sides(items[0], items[1], layout, where)
    except (TypeError, ValueError):
        return pairs
    kinds, is_list = set(map(type, given)), type(items) is list
    usual = kinds == {tuple} or (is_list and kinds == {list}) if is_whole else kinds == {tuple}
    if (usual and (is_whole or is_list)) or not (sides[0] <= sides[1]).all():
        return pairs
    if np.array_equal(sides, pairs) or not (is_whole or is_list or usual):
        return sides
    raise ambiguous(where, "a list of tuples, [(low, high), (low, high)]")


def ambiguous(where: str, for_pairs: str) -> ValueError:
    """Return the error for bounds that parse both as pairs and as (lower, upper)."""
    return ValueError(
        f"{where} may be a (low, high) pair for each variable, or all the lower and then all the "
        f"upper bounds. For pairs, write {for_pairs}. Otherwise write "
        "scipy.optimize.Bounds(lower, upper)."
    )


def _are_parts(items: Any) -> bool:
    """Whether the items are `Bounds` objects, one for each part of a structure."""
    return any(hasattr(item, "lb") for item in items)


def as_pairs(items: Any) -> Floats | None:
    """Return `items` with (low, high) along the last axis, or None if they are something else."""
    try:
        if type(items) is not np.ndarray or items.dtype.kind == "O":
            items = [(None, None) if item is None else item for item in items]
        pairs = _array(items)
        if pairs.ndim > 2 and pairs.shape[-1] == 1:
            pairs = pairs[..., 0]
        if pairs.ndim < 2 or pairs.shape[-1] != 2:
            return None
        return _numbers(pairs, np.array([-np.inf, np.inf]))
    except (TypeError, ValueError):
        return None


def _array(limits: Any) -> np.ndarray:
    """Return nested `limits` as an array. As in SciPy, an array of one element is a number."""
    try:
        return np.array(limits)
    except ValueError:
        parts = [_array(part) for part in limits]
        return np.array([part.item() if part.size == 1 else part.squeeze() for part in parts])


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
    """Return two rows from the lower and the upper bounds, each a number, an array or None."""
    rows = np.empty((2, layout.size))
    for row, side, missing in zip(rows, (low, high), (-np.inf, np.inf)):
        numbers = read_side(side, layout.keys or layout.labels, missing, where)
        if numbers.size in (1, layout.size):
            layout.require_aligned(numbers, f"A side of {where}")
            row[:] = numbers.ravel()
        elif len(layout.shape) > 1 and numbers.shape == layout.shape[-numbers.ndim :]:
            row.reshape(layout.shape)[:] = numbers
        else:
            raise ValueError(
                f"{where} has {numbers.size} numbers on one side, "
                f"but there are {layout.size} variables."
            )
    return rows


def read_side(side: Any, names: Sequence[Any], missing: float, where: str) -> Floats:
    """Return lower or upper bounds as an array of their own shape, with `missing` for None."""
    refuse_masked(side, where)
    try:
        return _numbers(_array(in_order(side, names)), missing)
    except (TypeError, ValueError):
        raise TypeError(f"{where} must hold numbers or None, not {side!r:.80}.") from None


def _numbers(array: Any, missing: Any) -> Floats:
    """Return `array` as floats, with `missing` in place of None."""
    if array.dtype.kind == "O":
        array = np.where(np.equal(array, np.array(None)), missing, array)
    elif array.dtype.kind not in "fiub":
        raise TypeError
    return array.astype(np.float64)
