"""Flattening of the user's parameters, in any nested structure, to one float64 vector."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from talweg.native.kernel import Floats
from talweg.problem.masks import refuse_masked
from talweg.storage.schema import Codec, each, record

_FLOAT = np.dtype(np.float64)


@dataclass(frozen=True, slots=True)
class Layout:
    """Where each part of a structure lies in the flat vector.

    An array or a number has a `shape`. A dict, tuple or list has a `container` type and `parts`.
    """

    size: int
    shape: tuple[int, ...] = ()
    container: type | None = None
    keys: tuple[Any, ...] = ()
    parts: tuple["Layout", ...] = ()
    labels: tuple[str, ...] = ()
    """Names for the variables of a flat array, such as a formula gives them."""

    def build(self, flat: Any, start: int = 0) -> Any:
        """Return `flat`, an array or a tracer, in this structure. The arrays are views of it."""
        if self.container is None:
            if not self.shape:
                return flat[start]
            piece = flat if len(flat) == self.size else flat[start : start + self.size]
            return piece if len(self.shape) == 1 else piece.reshape(self.shape)
        items = []
        for part in self.parts:
            items.append(part.build(flat, start))
            start += part.size
        if self.container is dict:
            return dict(zip(self.keys, items))
        return getattr(self.container, "_make", self.container)(items)

    def flatten(self, structure: Any, what: str) -> Floats:
        """Return a flat copy of `structure`, which has this layout or is flat already."""
        if (
            type(structure) is np.ndarray
            and structure.dtype is _FLOAT
            and structure.shape in (self.shape, (self.size,))
            and structure.size == self.size
        ):
            return structure.flatten()
        structure = in_order(structure, self.keys or self.labels)
        is_sequence = isinstance(structure, tuple | list)
        if self.container is dict and isinstance(structure, Mapping):
            if set(structure) != set(self.keys):
                raise ValueError(f"{what} has the keys {list(structure)}, not {list(self.keys)}.")
            items = [structure[key] for key in self.keys]
        elif self.container and is_sequence and len(structure) == len(self.parts):
            items = list(structure)
        else:
            array = real_numbers(structure, what)
            if array.size != self.size:
                raise ValueError(f"{what} has {array.size} numbers, where {self.size} are needed.")
            self.require_aligned(array, what)
            return array if array.ndim == 1 else array.ravel()
        return np.concatenate([part.flatten(item, what) for part, item in zip(self.parts, items)])

    def require_aligned(self, array: np.ndarray, what: str) -> None:
        """Raise an error if `array` has a number for each variable, but along other axes."""
        ours, theirs = ([n for n in shape if n != 1] for shape in (self.shape, array.shape))
        if len(ours) > 1 and len(theirs) > 1 and ours != theirs:
            raise ValueError(
                f"{what} has the shape {array.shape}, but the variables have {self.shape}."
            )

    def names(self, prefix: str = "") -> Iterator[str]:
        """Yield the user's name for each variable: `x[2]`, `rate` or `weights[0, 1]`."""
        if self.labels:
            yield from self.labels
        elif self.container is None:
            for index in np.ndindex(self.shape):
                yield f"{prefix or 'x'}{list(index)}" if index else prefix
        for key, part in zip(self.keys, self.parts):
            named = isinstance(key, str) and not prefix
            yield from part.names(key if named else f"{prefix or 'x'}[{key!r}]")


_PART = Codec(lambda part: LAYOUT.store(part), lambda data: LAYOUT.restore(data))
LAYOUT: Codec = record(Layout, "size shape container keys parts labels", parts=each(_PART))


def read_start(x0: Any) -> tuple[Layout, Floats]:
    """Return the layout of a starting point and a flat copy of it, or say what is wrong."""
    if type(x0) is np.ndarray or not _is_container(x0):
        array = real_numbers(x0, "x0")
        layout, flat = array_layout(array.shape or (1,)), array.ravel()
    elif type(x0) is dict and {float, int}.issuperset(
        map(type, x0.values())
    ):  # In a third of the time.
        layout = Layout(len(x0), (), dict, tuple(x0), (array_layout(()),) * len(x0))
        flat = real_numbers(list(x0.values()), "x0")
    else:
        layout = _layout(x0, "x0")
        flat = layout.flatten(x0, "x0") if layout.size else np.empty(0)
    if not layout.size:
        raise ValueError("x0 is empty: there is nothing to vary.")
    require_finite(flat, layout)
    return layout, flat


def in_order(values: Any, names: Sequence[Any]) -> Any:
    """Return `values`, in the order of the `names` if it is a Series with those labels."""
    is_series = hasattr(values, "iloc") and values.ndim == 1 and len(values) == len(names)
    is_named = is_series and all(isinstance(name, str) for name in names)
    return values.loc[list(names)] if is_named and set(values.index) == set(names) else values


def require_finite(flat: Floats, layout: Layout, what: str = "x0") -> None:
    """Raise an error that names the first variable that is NaN or infinite."""
    if len(flat) < 32 and math.isfinite(sum(flat.tolist())):  # Much quicker than NumPy here.
        return
    finite = np.isfinite(flat)
    if not finite.all():
        first = int(finite.argmin())
        name = list(layout.names())[first]
        raise ValueError(f"{what} must be finite, but {name} starts at {flat[first]}.")


@lru_cache(maxsize=256)
def array_layout(shape: tuple[int, ...]) -> Layout:
    return Layout(math.prod(shape), shape)


def _is_container(item: Any) -> bool:
    """Whether `item` is a structure of parts, rather than the elements of one array."""
    if isinstance(item, Mapping) or hasattr(item, "_fields"):
        return True
    if isinstance(item, tuple):
        return any(isinstance(part, Mapping | tuple | list) or np.ndim(part) for part in item)
    if isinstance(item, list) and not all(isinstance(part, float | int) for part in item):
        return any(map(_is_container, item)) or len({np.shape(part) for part in item}) > 1
    return False


def _layout(item: Any, where: str) -> Layout:
    if not _is_container(item):
        return array_layout(real_numbers(item, where).shape)
    if isinstance(item, Mapping):
        container: type = dict
        keys, items = tuple(item), list(item.values())
    else:
        container, items = type(item), list(item)
        keys = getattr(item, "_fields", tuple(range(len(item))))
    parts = tuple(_layout(part, f"{where}[{key!r}]") for key, part in zip(keys, items))
    return Layout(sum(part.size for part in parts), (), container, keys, parts)


def real_numbers(item: Any, what: str) -> Floats:
    """Return `item` as a new float64 array."""
    refuse_masked(item, what)
    try:
        array = np.array(item, order="C")
        if array.dtype.kind == "O" and not any(isinstance(v, str | None) for v in array.flat):
            array = array.astype(np.float64)  # Fractions, decimals and very large integers.
    except (TypeError, ValueError) as error:
        raise TypeError(f"{what} must hold real numbers: {error}") from None
    if array.dtype.kind not in "fiub":
        kind = "complex numbers" if array.dtype.kind == "c" else f"{item!r:.80}"
        raise TypeError(f"{what} must hold real numbers, not {kind}.")
    return array.astype(np.float64, copy=False)
