"""Inputs that differ from one problem to the next, read a few rows at a time."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from talweg.native.kernel import Integers
from talweg.problem.broadcasting import RemoteArray
from talweg.problem.masks import is_masked, nan_filled, with_masks
from talweg.storage import reduce_to_arguments

Shape = tuple[int, ...]

_NATIVE_DTYPES = frozenset(map(np.dtype, ("f8", "f4", "i8", "i4", "u1", "?")))


@dataclass(frozen=True, eq=False)
class Each:
    """Marks an input of a batch as holding one item for each problem.

    Parameters
    ----------
    items : array_like or sequence
        The items. Those in a list may differ in shape.
    axes : int, optional
        How many leading axes of `items` run over the problems. By default, as many as the starts
        have before their last, or else one.

    Examples
    --------
    >>> import talweg as tw
    >>> batch = tw.minimize_many(lambda x, a: (x[0] - a) ** 2, [0.0], args=(tw.Each([1, 2, 3]),))
    >>> batch.x.ravel().round(6)
    array([1., 2., 3.])
    """

    items: ArrayLike | Sequence[Any]
    axes: int | None = None

    __reduce_ex__ = reduce_to_arguments

    def __post_init__(self) -> None:
        if self.axes is not None and not (isinstance(self.axes, int) and self.axes > 0):
            raise ValueError(f"axes must be a positive whole number, not {self.axes!r:.80}.")

    def as_array(self, default_axes: int) -> tuple[np.ndarray, int]:
        """Return the items as an array, and how many of its axes run over the problems."""
        axes = self.axes or default_axes or 1
        items: Any = self.items
        try:
            array: Any = items if isinstance(items, RemoteArray) else with_masks(items)
        except ValueError:  # The items differ in shape.
            array = np.fromiter((nan_filled(a) if is_masked(a) else a for a in items), object)
        if not array.ndim or isinstance(self.items, Mapping):
            raise TypeError(f"Each needs one item for each problem, not {self.items!r:.80}.")
        if array.ndim < axes:
            raise ValueError(
                f"An Each of shape {array.shape} lacks the {axes} axes that run over the problems."
            )
        return array, axes


class BatchedArray:
    """An array whose first `axes` axes are broadcast to `shape`, and counted as one.

    Nothing is copied until it is asked for, so the array may be mapped from a file of any size.
    With no such axes, all problems share it.
    """

    def __init__(self, array: np.ndarray, axes: int, shape: Shape, dtype: Any = None) -> None:
        self.item_shape = array.shape[axes:]
        self.is_shared = math.prod(array.shape[:axes]) == 1
        self.dtype = np.dtype(dtype or readable(array.dtype))
        self._mask = None
        if np.ma.is_masked(array):
            self._mask, self.dtype = (
                BatchedArray(np.ma.getmaskarray(array), axes, shape),
                np.dtype(float),
            )
        array = np.asarray(array)
        self._shape: Shape
        if self.is_shared:
            self._array, self._shape = array.reshape((1, *self.item_shape)), (1,)
        else:
            self._array, self._shape = np.broadcast_to(array, shape + self.item_shape), shape
            if self._array.flags.c_contiguous or len(shape) == 1:
                self._shape = (math.prod(shape),)
                self._array = self._array.reshape(self._shape + self.item_shape)

    @staticmethod
    def of_items(items: Iterable[Any]) -> "BatchedArray":
        """Return the rows that hold these objects as they are."""
        array = np.fromiter(items, object)
        return BatchedArray(array, 1, array.shape)

    def items(self) -> Iterator[Any]:
        """Yield the objects that the rows hold."""
        return iter(self._array.flat)

    @property
    def is_numeric(self) -> bool:
        """Whether compiled code can read the items."""
        return self.dtype in _NATIVE_DTYPES

    @cached_property
    def is_ragged(self) -> bool:
        """Whether each item is an array of real numbers with a shape of its own."""
        if self.dtype != object or self.item_shape:
            return False
        return all(type(a) is np.ndarray and a.dtype.kind in "fiub" for a in self.items())

    def stacked(self) -> "BatchedArray":
        """Return the rows as one array, if they are ragged but happen to have one shape."""
        if not self.is_ragged:
            return self
        return BatchedArray(np.array(list(self.items())), 1, (self._array.size,))

    @cached_property
    def item_bytes(self) -> int:
        if self.is_ragged:
            return sum(a.nbytes for a in self.items()) // max(self._array.size, 1)
        return self.dtype.itemsize * math.prod(self.item_shape)

    def take(self, which: Integers) -> np.ndarray:
        """Return the items of these problems, in ascending order, or the one item that all share.

        The array is contiguous, and may be the user's own memory. Masked entries are NaN.
        """
        if self.is_shared:
            taken = self._array
        elif len(self._shape) == 1:
            taken = self._array[as_slice(which)]
        else:
            taken = self._array[np.unravel_index(which, self._shape)]
        if self._mask is not None:
            taken = np.where(self._mask.take(which), np.nan, taken)
        return np.require(taken, self.dtype, ["C", "A"])

    def gather(self, which: Integers) -> np.ndarray:
        """Do as `take` does, for problems in any order and with repeats."""
        if self.is_shared or (which[1:] > which[:-1]).all():
            return self.take(which)
        distinct, places = np.unique(which, return_inverse=True)
        return self.take(distinct)[places]

    def __getitem__(self, problem: int) -> Any:
        item = self.take(np.array([problem]))[0]
        return item.copy() if self.is_numeric else item

    def part(self, which: Integers) -> "BatchedArray":
        """Return the rows of a batch that has only these problems."""
        return (
            self if self.is_shared else BatchedArray(self.take(which), 1, (len(which),), self.dtype)
        )


class Derived(BatchedArray):
    """The rows of `rule(*sources)`, which works elementwise and is applied as they are taken."""

    def __init__(self, rule: Callable[..., np.ndarray], *sources: BatchedArray) -> None:
        self._rule, self._sources, self.dtype = rule, sources, np.dtype(float)
        self.item_shape = np.broadcast_shapes(*(rows.item_shape for rows in sources))
        self.is_shared = all(rows.is_shared for rows in sources)

    def take(self, which: Integers) -> np.ndarray:
        return np.ascontiguousarray(self._rule(*(rows.take(which) for rows in self._sources)))


def as_slice(which: Integers) -> slice | Integers:
    """Return ascending indices as a slice, which copies nothing, if they have no gap."""
    is_run = len(which) and which[-1] - which[0] == len(which) - 1
    return slice(which[0], which[-1] + 1) if is_run else which


def readable(dtype: np.dtype) -> np.dtype:
    """Return the nearest type that compiled code reads, if there is one that loses nothing."""
    native = dtype.newbyteorder("=")
    if native in _NATIVE_DTYPES or native.kind not in "fiu":
        return native
    wide = np.dtype(float if native.kind == "f" else np.int64)
    return wide if np.can_cast(native, wide) else native
