"""Data-movement functions, which rearrange elements without arithmetic."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from talweg.graph.node import Unsupported
from talweg.trace.rules.table import join_columns, join_rows, moves

_ALL = range(64)


def _named(names: str) -> list[Any]:
    return [getattr(np, name) for name in names.split()]


def _pad(array: Any, pad_width: Any, mode: str = "constant", **values: Any) -> Any:
    if mode not in ("constant", "edge", "wrap", "reflect", "symmetric") or "reflect_type" in values:
        raise Unsupported(f"its mode {mode!r} is not traced")
    return np.pad(array, pad_width, mode, **values)


def _put_where(array: Any, values: Any, casting: Any = None, where: Any = True) -> None:
    np.copyto(array, values, where=where)


moves(
    *_named(
        """reshape ravel transpose matrix_transpose swapaxes moveaxis rollaxis squeeze expand_dims
        broadcast_to copy concatenate stack vstack hstack dstack column_stack block tile repeat roll
        flip fliplr flipud rot90 diag diagflat diagonal tril triu delete split array_split hsplit
        vsplit resize"""
    ),
    *(getattr(np.ndarray, name) for name in ("reshape", "transpose", "flatten", "copy")),
    sliding_window_view,
    elements=(0, "a", "m", "arrays", "tup"),
)
moves(*_named("atleast_1d atleast_2d atleast_3d meshgrid broadcast_arrays"), elements=_ALL)
moves(join_rows, join_columns, elements=_ALL)
moves(np.append, elements=(0, 1, "arr", "values"))
moves(np.insert, elements=(0, 2, "arr", "values"), casts=True)
moves(np.compress, np.extract, elements=(1,))
moves(np.pad, elements=(0, "constant_values"), build=_pad, casts=True)
moves(np.fill_diagonal, np.ndarray.fill, elements=(0, 1, "val"))
moves(np.copyto, elements=(0, 1), build=_put_where)
moves(np.put, np.putmask, np.place, elements=(0, 2))

# A conversion that returns its very argument never reaches the tape, so these always copy.
moves(
    *_named("array asarray asanyarray ascontiguousarray asfortranarray asarray_chkfinite"),
    np.ndarray.astype,
    np.astype,
    build=lambda a, *_, ndmin=0, **__: np.array(a, ndmin=ndmin),
    casts=True,
)
moves(
    *_named("float64 float32 float16 int64 int32 complex128 bool_"),
    build=lambda a: np.array(a)[()],
    casts=True,
)
moves(float, build=lambda a: np.ravel(a)[0])
moves(
    np.full,
    elements=(1, "fill_value"),
    build=lambda shape, fill_value, *_, **__: np.full(shape, fill_value),
    casts=True,
)
moves(
    np.full_like,
    elements=(0, 1, "fill_value"),
    build=lambda a, fill_value, *_, shape=None: np.full_like(a, fill_value, shape=shape),
    casts=True,
)
