"""The observed entries of a matrix, read from triplets, a sparse matrix or an array with NaN."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from talweg.methods.options import pair_of, whole
from talweg.native.kernel import Floats, Integers
from talweg.problem.masks import is_masked, nan_filled, with_masks

_BLOCK = 1 << 18  # Floats in a temporary.


@dataclass(frozen=True)
class Entries:
    """`values[k]` was observed at `rows[k], cols[k]`. A position may occur more than once."""

    rows: Integers
    cols: Integers
    values: Floats
    shape: tuple[int, int]

    def matrix_of(self, values: Floats) -> Any:
        """Return a sparse matrix with other values at the same positions."""
        return sparse.coo_array((values, (self.rows, self.cols)), self.shape)

    def distinct(self, symmetric: bool) -> "Entries":
        """Return each observed position once. If `symmetric`, (i, j) and (j, i) count as one."""
        places = self.rows, self.cols
        if symmetric:
            places = np.minimum(*places), np.maximum(*places)
        once = sparse.coo_array((np.ones(len(self.values)), places), self.shape).tocsr().tocoo()
        return replace(self, rows=once.row, cols=once.col, values=once.data)

    def compacted(self, symmetric: bool) -> tuple["Entries", Integers, Integers]:
        """Return the entries without empty rows and columns, and the indices of those kept."""
        if symmetric:
            rows = cols = np.union1d(*(_unique(a, self.shape[0]) for a in (self.rows, self.cols)))
        else:
            rows, cols = _unique(self.rows, self.shape[0]), _unique(self.cols, self.shape[1])
        i = self.rows if len(rows) == self.shape[0] else np.searchsorted(rows, self.rows)
        j = self.cols if len(cols) == self.shape[1] else np.searchsorted(cols, self.cols)
        return replace(self, rows=i, cols=j, shape=(len(rows), len(cols))), rows, cols


def products(U: Floats, V: Floats, rows: Integers, cols: Integers) -> Floats:
    """Return `(U @ V.T)[rows, cols]` in little more memory than the result."""
    out, step = np.empty(len(rows)), _BLOCK // (U.shape[1] + 1) + 1
    for first in range(0, len(rows), step):
        block = slice(first, first + step)
        np.einsum("ik,ik->i", U.take(rows[block], 0), V.take(cols[block], 0), out=out[block])
    return out


def read_entries(first: Any, cols: Any, values: Any, shape: Any, symmetric: bool) -> Entries:
    """Read triplets, a sparse matrix or an array with NaN, or say what is wrong."""
    if (cols is None) != (values is None):
        raise TypeError("Give rows, cols and values, or else one matrix. The rank goes by name.")
    rows = first
    if cols is None:
        rows, cols, values, own_shape = _triplets(first)
        shape = own_shape if shape is None else shape
    rows, cols, values = read_indices(rows, "rows"), read_indices(cols, "cols"), _reals(values)
    if not rows.shape == cols.shape == values.shape == (rows.size,):
        shapes = f"{rows.shape}, {cols.shape} and {values.shape}"
        raise ValueError(f"rows, cols and values must be flat and equally long, but are {shapes}.")
    if not (is_known := ~np.isnan(values)).any():
        raise ValueError("No entry is observed: there is nothing to complete.")
    for k in np.flatnonzero(np.isinf(values))[:1]:
        raise ValueError(
            f"The entry at ({rows[k]}, {cols[k]}) is {values[k]}. Mark a gap with NaN."
        )
    if shape is None:
        shape = int(rows.max()) + 1, int(cols.max()) + 1
        shape = (max(shape),) * 2 if symmetric else shape
    shape = pair_of(whole(1)).check("shape", shape)
    if symmetric and shape[0] != shape[1]:
        raise ValueError(f"A symmetric matrix is square, but this one has the shape {shape}.")
    if not is_known.all():
        rows, cols, values = rows[is_known], cols[is_known], values[is_known]
    require_within(rows, cols, shape, ValueError)
    return Entries(rows, cols, values, shape)


def read_indices(given: Any, what: str) -> Integers:
    if is_masked(given):
        raise ValueError(f"{what} has masked entries, which name no place. Leave them out.")
    indices = np.asarray(given)
    if indices.dtype in (np.int32, np.int64):
        return indices
    if indices.dtype.kind not in "fiu" or not np.all((indices % 1 == 0) & (abs(indices) < 2.0**53)):
        raise TypeError(f"{what} must hold whole numbers. Number any names, as np.unique can.")
    return indices.astype(np.int64)


def require_within(rows: Any, cols: Any, shape: tuple[int, int], error: type[Exception]) -> None:
    for what, indices, length in (("rows", rows, shape[0]), ("cols", cols, shape[1])):
        for index in (indices.min(), indices.max()) if indices.size else ():
            if not 0 <= index < length:
                raise error(f"{what} holds {index}, which is outside a matrix of shape {shape}.")


def _reals(given: Any) -> Floats:
    """Return numbers as floats, with NaN for those that are masked."""
    values = with_masks(given)
    try:
        if values.dtype.kind in "fiubO":
            return nan_filled(values)
    except (TypeError, ValueError):
        pass
    raise TypeError(f"The entries must be real numbers, with NaN for a gap, not {values.dtype}.")


def _triplets(matrix: Any) -> tuple[Any, Any, Any, tuple[int, ...]]:
    if not sparse.issparse(matrix):
        matrix = _reals(matrix)
    if matrix.ndim != 2:
        raise ValueError(f"A matrix has two axes, but this has the shape {matrix.shape}.")
    if sparse.issparse(matrix):
        stored = matrix.tocoo(copy=False)
        return *stored.coords, stored.data, matrix.shape
    rows, cols = np.nonzero(~np.isnan(matrix))
    return rows, cols, matrix[rows, cols], matrix.shape


def _unique(indices: Integers, length: int) -> Integers:
    if length > len(indices):
        return np.unique(indices)
    is_seen = np.zeros(length, bool)
    is_seen[indices] = True
    return np.flatnonzero(is_seen)
