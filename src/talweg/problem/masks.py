"""Masked and missing entries. NumPy's conversions silently expose the data under a mask."""

import sys
from typing import Any

import numpy as np

_NESTS = (list, tuple)
_PLAIN = frozenset([float, int, bool, str, type(None), np.float64, np.float32, np.int64])


def is_masked(item: Any) -> bool:
    """Whether any entry is masked in `item`: an array, a number, or nested lists of them."""
    if type(item) is np.ndarray:
        return item.dtype.hasobject and is_masked(list(item.flat))
    if isinstance(item, _NESTS):
        return not _PLAIN.issuperset(map(type, item)) and any(map(is_masked, item))
    ma = sys.modules.get("numpy.ma")  # It is slow to import, and until then there are no masks.
    if ma is None or not isinstance(item, ma.MaskedArray):
        return False
    mask = ma.getmask(item)
    return bool((ma.flatten_mask(mask) if mask.dtype.names else mask).any())


def refuse_masked(item: Any, what: str) -> None:
    if is_masked(item):
        raise ValueError(f"{what} has masked entries. Fill them, or take them out.")


def with_masks(item: Any) -> np.ndarray:
    """Return `item` as one array, which is masked where its parts are. An array is not copied."""
    if (isinstance(item, np.ndarray) and item.dtype.kind != "O") or not is_masked(item):
        return np.asanyarray(item)
    if np.ma.isMaskedArray(item):
        return item
    return np.ma.stack([with_masks(part) for part in item])


def nan_filled(item: Any) -> np.ndarray:
    """Return `item` as an array of float64, with NaN for what is masked, NaT or pandas' NA."""
    array = with_masks(item)
    if array.dtype.kind == "c":
        raise TypeError("these numbers are complex")
    if is_masked(array):
        kept, floats = ~np.ma.getmaskarray(array), np.full(array.shape, np.nan)
        floats[kept] = nan_filled(np.asarray(array)[kept])
        return floats
    if array.dtype.kind in "mM":
        return np.where(np.isnat(array), np.nan, np.asarray(array, dtype=np.float64))
    if array.dtype.kind == "O" and (pandas := sys.modules.get("pandas")):
        array = np.where(pandas.isna(array), np.nan, array)
    return np.asarray(array, dtype=np.float64)


def is_missing(label: Any) -> bool:
    """Whether a single item is None, NaN, NaT, pandas' NA or masked."""
    if label is None:
        return True
    same = label == label
    return not same if isinstance(same, bool | np.bool_) else same is label  # NA == NA is NA.
