"""Lowers operations on pandas objects and sparse matrices to operations on plain arrays.

Tables (series and data frames) align on labels and skip NaN. Sparse matrices only multiply.
"""

from typing import Any

import numpy as np

from talweg.trace.libraries import is_labelled, is_sparse, name_of
from talweg.trace.record import storage, tracers
from talweg.trace.rules import table
from talweg.trace.tape import refuse

_SKIPPING_NAN = {
    np.sum: np.nansum, np.mean: np.nanmean, np.var: np.nanvar, np.std: np.nanstd,
    np.max: np.nanmax, np.min: np.nanmin, np.prod: np.nanprod,
    np.argmax: np.nanargmax, np.argmin: np.nanargmin, np.any: table.NAN_ANY,
}  # fmt: skip
_INDEXERS = {"_LocIndexer": "loc", "_iLocIndexer": "iloc", "_AtIndexer": "at", "_iAtIndexer": "iat"}


def require_aligned(result: Any, operands: list[Any]) -> None:
    """Refuse an elementwise operation in which pandas moved elements to match labels."""
    if is_labelled(result):
        for labelled in filter(is_labelled, operands):
            for own, final in zip(labelled.axes[::-1], result.axes[::-1]):
                if not own.equals(final):
                    refuse("combines tables whose labels differ")


def positions(labelled: Any, key: Any, indexer: str = "") -> np.ndarray:
    """Return the flat positions that `key` picks from a table, or from its `loc` or `iloc`."""
    if not is_labelled(labelled):
        refuse(f"indexes {name_of(labelled)} by the parameters")
    counted = type(labelled)(np.arange(labelled.size).reshape(labelled.shape), *labelled.axes)
    return np.asarray((getattr(counted, indexer) if indexer else counted)[key])


def by_position(table: Any, key: Any) -> tuple[Any, Any, bool]:
    """Return an array and a key for `table[key]`, and whether that key is a label.

    `table` is a Series or an indexer, such as a frame's `loc`. Labels must equal positions.
    """
    value, indexer = table.value, _INDEXERS.get(type(table.value).__name__)
    is_label = indexer not in ("iloc", "iat")
    if indexer:
        value = value.obj
        if value.ndim == 2 and type(key) is tuple and type(key[-1]) in (str, int) and len(key) == 2:
            columns = value.loc if is_label else value.iloc
            value, key = tracers.run(columns.__getitem__, (slice(None), key[1])), key[0]
    includes_end = indexer == "loc" and type(key) is not tracers.Scalar
    if includes_end or (is_label and not _is_numbered_series(value)):
        refuse(f"indexes {name_of(value)} by something that changes within a loop or a callback")
    array = storage.read_only(np.asarray(value))
    if table.is_live:
        return tracers.Array(table.tape, array, table.ref), key, is_label
    return tracers.constant(table.tape, array), key, is_label


def _is_numbered_series(value: Any) -> bool:
    return is_labelled(value) and value.ndim == 1 and value.index.tolist() == [*range(len(value))]


def adapt(
    rule: table.Rule, args: tuple[Any, ...], keywords: dict[str, Any], result: Any
) -> tuple[table.Rule, tuple[Any, ...], dict[str, Any]]:
    """Return the call on plain arrays that gives the same `result` as one on other data."""
    values = [tracers.unwrap(item, []) for item in args]
    if is_labelled(result) and "index" in keywords:
        require_aligned(result, values)
        return rule, args, {}  # The concrete value keeps the labels.
    if any(map(is_sparse, values)):
        return _sparse_product(rule, args, values, result)
    if rule.function in _SKIPPING_NAN and is_labelled(values[0]):
        if len(args) == 1 and values[0].ndim == 2 and np.ndim(result) == 1:
            keywords = {"axis": 0} | keywords
        return table.find(_SKIPPING_NAN[rule.function]), args, keywords
    labelled = list(filter(is_labelled, values))
    if rule is table.find(np.matmul) and len(labelled) == 2:
        if not labelled[0].axes[-1].equals(labelled[1].index):
            refuse("multiplies tables whose labels differ")
    return rule, args, keywords


def _sparse_product(
    rule: table.Rule, args: tuple[Any, ...], values: list[Any], result: Any
) -> tuple[table.Rule, tuple[Any, ...], dict[str, Any]]:
    on_left = is_sparse(values[0])
    matrix, dense = (values[0], args[1]) if on_left else (values[1], args[0])
    if rule is not table.find(np.matmul) or type(result) is not np.ndarray or matrix.ndim != 2:
        refuse("uses a sparse matrix for something other than a product with an array")
    entries = (matrix if on_left else matrix.T).tocoo(copy=False)
    parts = [tracers.Array(dense.tape, part) for part in (entries.data, *entries.coords)]
    return table.find(table.SPARSE_PRODUCT), (*parts, dense, entries.shape[0], on_left), {}
