"""The arrays that a loss is trained on, which are read where they lie whenever that can be done."""

import hashlib
import math
import sys
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from talweg.learn.digest import digest_of_bytes
from talweg.native.kernel import Integers
from talweg.problem.masks import is_masked

Rows: TypeAlias = NDArray[np.uint32]

IN_TURN: Rows = np.empty(0, np.uint32)
"""In place of an order: the rows as they come."""
MAX_ROWS = 2**32 - 1

_READ_IN_PLACE = frozenset(map(np.dtype, ("f8", "f4", "i8", "i4", "u1", "?")))
_CONVERTED_WHOLE = 1 << 28  # Bytes. A larger array that needs converting gets it slab by slab.
_SLAB = 1 << 22  # Bytes.


class Window(NamedTuple):
    """Rows as kernels read them: `order[first:]`, or those from `first` on if it is IN_TURN."""

    sources: Integers  # the address and the stride of each array
    order: Rows
    first: int
    arrays: tuple[Any, ...]  # kept alive


class Data:
    """Arrays with a row for each sample, of which `rows` are used."""

    def __init__(self, arrays: tuple[Any, ...], rows: Rows = IN_TURN) -> None:
        self.rows = rows
        self.size: int = len(rows) or arrays[0].shape[0]
        self.read_from(arrays)

    def read_from(self, arrays: tuple[Any, ...]) -> None:
        """Take the same rows from these arrays."""
        self.arrays = arrays
        self.kinds = tuple((array.shape[1:], _batch_type(array.dtype)) for array in arrays)
        """The shape and the type of a row of each array, as the loss gets it."""
        self.row_bytes = sum(math.prod(shape) * dtype.itemsize for shape, dtype in self.kinds)
        self._sources = _sources(arrays) if all(map(is_readable, arrays)) else None
        self.most_rows = MAX_ROWS if self._sources is not None else _SLAB // self.row_bytes
        """How many rows a window should have at most."""

    def window(self, order: Rows, first: int, count: int) -> Window:
        """Return `count` rows of `order` from `first` on."""
        if self._sources is not None:
            return Window(self._sources, order, first, self.arrays)
        slab = self.take(order, first, count)
        return Window(_sources(slab), IN_TURN, 0, slab)

    def take(self, order: Rows, first: int, count: int) -> tuple[Any, ...]:
        """Return the same rows as `window`, as arrays that are not to be changed."""
        key = order[first : first + count] if len(order) else slice(first, first + count)
        return tuple(_converted(array[key]) for array in self.arrays)

    def split(self, share: float, seed: int) -> tuple["Data", "Data"]:
        """Return the rows to train on, and a random `share` that is held out. Nothing is copied."""
        held = max(1, round(share * self.size))
        if held >= self.size:
            raise ValueError(f"validation={share} leaves none of the {self.size} rows to train on.")
        rows = np.arange(self.size, dtype=np.uint32)
        np.random.default_rng([seed, 1]).shuffle(rows)
        parts = rows[held:], rows[:held]
        for part in parts:
            part.sort()
        return Data(self.arrays, parts[0]), Data(self.arrays, parts[1])

    def digests(self) -> list[str]:
        """Return one of each whole array as the loss gets it, however it is laid out."""
        step = _SLAB // self.row_bytes + 1

        def pieces(array: Any) -> Iterator[Any]:
            yield repr((array.shape, _batch_type(array.dtype).str)).encode()
            for first in range(0, array.shape[0], step):
                yield _converted(array[first : first + step])

        return [digest_of_bytes(pieces(array)) for array in self.arrays]

    def digest_of_sample(self) -> str:
        """Return what checkpoints of version 1 hold: a digest of about a slab of spread rows."""
        count = min(self.size, _SLAB // self.row_bytes + 1)
        rows = np.linspace(0, self.size - 1, count).astype(np.uint32)
        digest = hashlib.sha256(repr((self.size, [(s, d.str) for s, d in self.kinds])).encode())
        for array in self.take(self.rows[rows] if len(self.rows) else rows, 0, count):
            digest.update(array.tobytes())
        return digest.hexdigest()[:16]


def read_data(data: Any, what: str = "data") -> Data:
    """Return one array or a tuple of them as data, or say what is wrong."""
    return Data(tuple(map(prepared, read_arrays(data, what))))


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
    if is_sparse(array) or is_readable(array) or array.nbytes > _CONVERTED_WHOLE:
        return array
    return _converted(array)


def even_size(rows: int, most: int) -> int:
    """Return a size of block up to `most`: if possible one that leaves no shorter last block."""
    fewest = math.ceil(rows / max(most, 1))
    dividing = (count for count in range(fewest, 2 * fewest) if rows % count == 0)
    return math.ceil(rows / next(dividing, fewest))


def is_sparse(item: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and sparse.issparse(item)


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
    """Whether each row is a run of bytes that programs can read."""
    if is_sparse(array) or array.dtype not in _READ_IN_PLACE:
        return False
    return array.flags.aligned and array[:1].flags.c_contiguous


def _converted(array: Any) -> Any:
    dense = array.toarray() if is_sparse(array) else array
    return np.require(dense, _batch_type(array.dtype), ("C", "A", "E"))


def _sources(arrays: tuple[Any, ...]) -> Integers:
    return np.array([(array.ctypes.data, array.strides[0]) for array in arrays], np.int64)
