"""The traced methods of pandas' series and data frames, lowered to NumPy operations."""

import operator
import sys
from functools import partial
from typing import Any

import numpy as np

from talweg.trace.record import calls, foreign_data, indexing, storage, tracers
from talweg.trace.record.table_rows import TableRows
from talweg.trace.tape import refuse

ARITHMETIC = {
    "abs": np.absolute, "pow": np.power, "add": np.add, "sub": np.subtract, "mul": np.multiply,
    "multiply": np.multiply, "div": np.divide,
}  # fmt: skip
_LIKE_NUMPY = "sum mean prod max min any all".split()
_CUMULATIVE = {
    "cumsum": (np.add, 0.0), "cumprod": (np.multiply, 1.0),
    "cummax": (np.maximum, -np.inf), "cummin": (np.minimum, np.inf),
}  # fmt: skip


def attribute(tracer: Any, name: str) -> Any:
    """Return an attribute of a table, or None if it is inactive and needs no special handling."""
    kind = type(tracer.value)

    def as_numpy(*args: Any, **keywords: Any) -> Any:
        return calls.call_as(getattr(kind, name), getattr(np, name), (tracer, *args), keywords)

    if name in ARITHMETIC:
        return partial(_arithmetic, tracer, name)
    if name in ("apply", "map"):
        return partial(_apply, tracer)
    if name == "assign":
        return partial(_assign, tracer)
    if name == "clip":
        return as_numpy
    if not tracer.is_live:
        if name in ("itertuples", "iterrows") and not tracer.tape.follows_rows:
            return partial(TableRows, tracer, name)
        return None
    if name in _CUMULATIVE:
        return partial(_cumulative, tracer, *_CUMULATIVE[name])
    if name in _LIKE_NUMPY:
        return as_numpy
    if name in ("var", "std"):
        return partial(as_numpy, ddof=1)
    if name == "values":
        values = calls.call(np.array, tracer)
        values.value = storage.read_only(values.value)
        return values
    if name == "to_numpy":
        return lambda dtype=None, copy=False: calls.call(np.array, tracer, dtype=dtype)
    if name in ("iloc", "loc"):
        return _Indexer(tracer, name)
    if name not in _METHODS or tracer.value.ndim > 1:
        refuse(f"uses `{name}` of a table that depends on the parameters")
    return partial(_METHODS[name], tracer)


def _arithmetic(tracer: Any, name: str, *others: Any, **keywords: Any) -> Any:
    method = getattr(type(tracer.value), name)
    if keywords in ({}, {"axis": 1}, {"axis": "columns"}):
        return calls.elementwise(method, ARITHMETIC[name], tracer, *others)
    return calls.call(method, tracer, *others, **keywords)


def series_like(values: Any, like: Any) -> Any:
    index = tracers.Array(like.tape, like.value.index)
    return calls.call(sys.modules["pandas"].Series, values, index=index)


def _apply(tracer: Any, function: Any, axis: Any = None, args: tuple[Any, ...] = ()) -> Any:
    if isinstance(function, dict | tracers.Array):
        return calls.call(type(tracer.value).map, tracer, function)
    if tracer.value.ndim > 1 and axis not in (1, "columns"):
        refuse("applies a function to the columns of a table")
    items = (
        tracer.to_numpy().tolist() if tracer.value.ndim == 1 else (r for _, r in tracer.iterrows())
    )
    return series_like([function(item, *args) for item in items], tracer)


def _assign(frame: Any, /, **columns: Any) -> Any:
    result = frame.copy()
    for name, column in columns.items():
        is_function = callable(column) and not isinstance(column, tracers.Tracer)
        result[name] = column(result) if is_function else column
    return result


def _shift(series: Any, periods: int = 1) -> Any:
    sources = np.arange(len(series)) - periods
    is_known = tracers.Array(series.tape, (sources >= 0) & (sources < len(series)))
    moved = calls.call(np.roll, series.to_numpy(), periods)
    return series_like(calls.call(np.where, is_known, moved, np.nan), series)


def _is_nan(series: Any) -> Any:
    return calls.elementwise(np.isnan, np.isnan, series.to_numpy())


def _clip(labelled: Any, lower: Any = None, upper: Any = None) -> Any:
    """Clip as pandas does: NaN means no limit, and scalar limits in the wrong order are swapped."""
    low, high = (
        none if limit is None else _filled(limit, none)
        for limit, none in ((lower, -np.inf), (upper, np.inf))
    )
    if any(np.ndim(tracers.unwrap(limit, [])) for limit in (low, high)):
        if labelled.value.ndim > 1:
            refuse("clips a table to limits that are not numbers")
        foreign_data.require_aligned(labelled.value, tracers.unwrap([lower, upper], []))
    else:
        low, high = (calls.elementwise(f, f, low, high) for f in (np.minimum, np.maximum))
    raised = calls.elementwise(np.maximum, np.maximum, labelled, low)
    return calls.elementwise(np.minimum, np.minimum, raised, high)


def _filled(values: Any, number: float) -> Any:
    return calls.call(np.where, calls.elementwise(np.isnan, np.isnan, values), number, values)[()]


def _cumulative(labelled: Any, combine: np.ufunc, neutral: float, axis: Any = None) -> Any:
    """Accumulate down the rows, skipping NaN and leaving it in place."""
    if axis not in (None, 0):
        refuse("takes a running total along the rows of a table")
    is_missing, values = _is_nan(labelled), labelled.to_numpy()
    totals = calls.call(combine.accumulate, calls.call(np.where, is_missing, neutral, values))
    labels = tracers.Array(labelled.tape, type(labelled.value)(0.0, *labelled.value.axes))
    return labels + calls.call(np.where, is_missing, np.nan, totals)


def _where(series: Any, cond: Any, other: Any = np.nan) -> Any:
    foreign_data.require_aligned(series.value, tracers.unwrap([cond, other], []))
    return series_like(calls.call(np.where, cond, series, other), series)


class _Groups:
    """`series.groupby(keys)`, for an active series and inactive keys."""

    def __init__(self, series: Any, by: Any) -> None:
        live: list[Any] = []
        keys = tracers.unwrap(by, live)
        if live:
            refuse("groups a table by values that depend on the parameters")
        groups = tracers.run(series.value.groupby, keys)
        self._series, self._sizes = series, tracers.Array(series.tape, groups.size())
        self._numbers = tracers.Array(series.tape, groups.ngroup().to_numpy())

    def _totals(self, terms: Any) -> Any:
        present = calls.call(np.where, _is_nan(self._series), 0.0, terms)
        return series_like(calls.call(np.bincount, self._numbers, present), self._sizes)

    def sum(self) -> Any:
        return self._totals(self._series)

    def mean(self) -> Any:
        return self.sum() / self._totals(1.0)

    def __getattr__(self, name: str) -> Any:
        refuse(f"uses `{name}` of groups that depend on the parameters")


_METHODS: dict[str, Any] = {
    "shift": _shift,
    "diff": lambda series, periods=1: series - _shift(series, periods),
    "copy": operator.pos,
    "dropna": lambda series: series.loc[~_is_nan(series)],
    "fillna": lambda series, value: _where(series, ~_is_nan(series), value),
    "where": _where,
    "median": lambda series: calls.call(np.median, series.dropna().to_numpy()),
    "groupby": _Groups,
}

# NumPy dispatches these to the methods of a table, which treat NaN differently.
calls.TABLE_METHODS |= {
    np.cumsum: lambda labelled, axis=None: _cumulative(labelled, *_CUMULATIVE["cumsum"], axis),
    np.cumprod: lambda labelled, axis=None: _cumulative(labelled, *_CUMULATIVE["cumprod"], axis),
    np.clip: _clip,
}


class _Indexer:
    def __init__(self, labelled: Any, name: str) -> None:
        self._labelled, self._name = labelled, name

    def __getitem__(self, key: Any) -> Any:
        if type(key) is tracers.Scalar and key.tape.scope is not None:
            if self._labelled.value.ndim == 1 and self._name == "iloc":
                return calls.call(np.array, self._labelled)[key]
        key, value = calls.concretise(key), self._labelled.value
        picked = tracers.run(operator.getitem, getattr(value, self._name), key)
        return indexing.take(self._labelled, foreign_data.positions(value, key, self._name), picked)
