"""Datasets: the arrays that a loss is trained on, read in place where their layout allows."""

import hashlib
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from talweg.learn.digest import digest_of_bytes
from talweg.native.kernel import Integers
from talweg.problem.masks import is_masked
from talweg.trace.libraries import is_sparse

Rows: TypeAlias = NDArray[np.uint32]

SEQUENTIAL: Rows = np.empty(0, np.uint32)
"""The empty order, which stands for all rows in their stored order."""
MAX_ROWS = 2**32 - 1

_READ_IN_PLACE = frozenset(map(np.dtype, ("f8", "f4", "i8", "i4", "u1", "?")))
_MAX_COPY_BYTES = 1 << 28  # A larger array is converted block by block, as it is read.
_BLOCK_BYTES = 1 << 22


class Window(NamedTuple):
    """Rows as the loader reads them: `order[first:]`, or from `first` on if it is SEQUENTIAL."""

    sources: Integers  # the address and the stride of each array
    order: Rows
    first: int
    arrays: tuple[Any, ...]  # kept alive


class Dataset:
    """Arrays with a row for each sample, of which `rows` are used."""

    def __init__(self, arrays: tuple[Any, ...], rows: Rows = SEQUENTIAL) -> None:
        self.rows = rows
        self.size: int = len(rows) or arrays[0].shape[0]
        self.read_from(arrays)

    def read_from(self, arrays: tuple[Any, ...]) -> None:
        """Take the same rows from these arrays."""
        self.arrays = arrays
        self.row_types = tuple((array.shape[1:], _batch_type(array.dtype)) for array in arrays)
        """The shape and the type of a row of each array, as the loss gets it."""
        self.row_bytes = sum(math.prod(shape) * dtype.itemsize for shape, dtype in self.row_types)
        self._sources = _sources(arrays) if all(map(is_readable, arrays)) else None
        self.most_rows = MAX_ROWS if self._sources is not None else _BLOCK_BYTES // self.row_bytes
        """How many rows a window should have at most."""

    def window(self, order: Rows, first: int, count: int) -> Window:
        """Return `count` rows of `order` from `first` on."""
        if self._sources is not None:
            return Window(self._sources, order, first, self.arrays)
        block = self.take(order, first, count)
        return Window(_sources(block), SEQUENTIAL, 0, block)

    def take(self, order: Rows, first: int, count: int) -> tuple[Any, ...]:
        """Return the same rows as `window`, as arrays that are not to be changed."""
        key = order[first : first + count] if len(order) else slice(first, first + count)
        return tuple(_converted(array[key]) for array in self.arrays)

    def split(self, fraction: float, seed: int) -> tuple["Dataset", "Dataset"]:
        """Return a random training set and validation set. Nothing is copied."""
        count = max(1, round(fraction * self.size))
        if count >= self.size:
            raise ValueError(
                f"validation={fraction} leaves none of the {self.size} rows to train on."
            )
        rows = np.arange(self.size, dtype=np.uint32)
        np.random.default_rng([seed, 1]).shuffle(rows)
        parts = rows[count:], rows[:count]
        for part in parts:
            part.sort()
        return Dataset(self.arrays, parts[0]), Dataset(self.arrays, parts[1])

    def digests(self) -> list[str]:
        """Return a hash of each array as the loss gets it, independent of the memory layout."""
        step = _BLOCK_BYTES // self.row_bytes + 1

        def pieces(array: Any) -> Iterator[Any]:
            yield repr((array.shape, _batch_type(array.dtype).str)).encode()
            for first in range(0, array.shape[0], step):
                yield _converted(array[first : first + step])

        return [digest_of_bytes(pieces(array)) for array in self.arrays]

    def digest_of_sample(self) -> str:
        """Return what checkpoints of version 1 hold: a hash of a block of evenly spaced rows."""
        count = min(self.size, _BLOCK_BYTES // self.row_bytes + 1)
        rows = np.linspace(0, self.size - 1, count).astype(np.uint32)
        digest = hashlib.sha256(repr((self.size, [(s, d.str) for s, d in self.row_types])).encode())
        for array in self.take(self.rows[rows] if len(self.rows) else rows, 0, count):
            digest.update(array.tobytes())
        return digest.hexdigest()[:16]


def read_data(data: Any, what: str = "data") -> Dataset:
    """Return one array or a tuple of them as a validated dataset."""
    return Dataset(tuple(map(prepared, read_arrays(data, what))))


def read_arrays(data: Any, what: str) -> tuple[Any, ...]:
    """Return the arrays of numbers in `data`, in whatever layout they have."""
    if isinstance(data, Mapping) or data is None:
        raise TypeError(f"{what} must be an array or a tuple of arrays, such as (X, y).")
    is_list_of_arrays = isinstance(data, list) and data and getattr(data[0], "ndim", 0) > 0
    items = data if isinstance(data, tuple) or is_list_of_arrays else (data,)
    arrays = tuple(_read_array(item, f"{what}[{i}]") for i, item in enumerate(items))
    lengths = [array.shape[0] for array in arrays]
    if len(set(lengths)) > 1:
        raise ValueError(f"The arrays in {what} need equally many rows, but have {lengths}.")
    if not arrays or any(0 in array.shape for array in arrays):
        raise ValueError(f"{what} is empty: there is nothing to learn from.")
    if lengths[0] > MAX_ROWS:
        raise ValueError(f"{what} has {lengths[0]:,} rows, and the limit is {MAX_ROWS:,}.")
    return arrays


def prepared(array: Any) -> Any:
    """Return `array`, or a copy that kernels can read if it needs one and is not too large."""
    if is_sparse(array) or is_readable(array) or array.nbytes > _MAX_COPY_BYTES:
        return array
    return _converted(array)


def even_batch_size(rows: int, most: int) -> int:
    """Return a batch size up to `most`, if possible one that divides `rows`."""
    fewest = math.ceil(rows / max(most, 1))
    dividing = (count for count in range(fewest, 2 * fewest) if rows % count == 0)
    return math.ceil(rows / next(dividing, fewest))


def _read_array(item: Any, what: str) -> Any:
    if is_masked(item):
        raise ValueError(f"{what} has masked entries. Fill them, or drop their rows.")
    array = item.tocsr() if is_sparse(item) else np.asarray(item)
    if array.dtype.kind == "O" and not any(isinstance(value, str) for value in array.flat):
        try:
            array = array.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise TypeError(f"{what} must hold real numbers: {error}") from None
    if array.dtype.kind not in "fiub":
        kind = "text" if array.dtype.kind in "OSUT" else f"the type {array.dtype}"
        raise TypeError(f"{what} must hold real numbers, not {kind}. Number any categories first.")
    if not array.ndim:
        raise ValueError(f"{what} is one number, but needs a row for each sample.")
    return array


def _batch_type(dtype: np.dtype) -> np.dtype:
    native = dtype.newbyteorder("=")
    if native in _READ_IN_PLACE:
        return np.dtype(native.name)
    return np.dtype(np.int64 if dtype.kind in "iu" else "f4" if dtype.itemsize < 4 else "f8")


def is_readable(array: Any) -> bool:
    """Whether each row is contiguous, aligned and of a type that programs can read."""
    if is_sparse(array) or array.dtype not in _READ_IN_PLACE:
        return False
    return array.flags.aligned and array[:1].flags.c_contiguous


def _converted(array: Any) -> Any:
    dense = array.toarray() if is_sparse(array) else array
    return np.require(dense, _batch_type(array.dtype), ("C", "A", "E"))


def _sources(arrays: tuple[Any, ...]) -> Integers:
    return np.array([(array.ctypes.data, array.strides[0]) for array in arrays], np.int64)
