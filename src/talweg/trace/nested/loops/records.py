"""The record at an active position in a table, or in a list of dicts or named tuples.

Each of its fields is a column, indexed by that position.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, NoReturn

import numpy as np

from talweg.trace.record import calls, storage, tracers
from talweg.trace.record.table_rows import TableRows
from talweg.trace.sandbox.objects import Instance
from talweg.trace.sandbox.special_methods import SPECIAL_METHODS
from talweg.trace.tape import TAPE, refuse

Column = Callable[[Any], Any]
"""Returns what is at an active position."""

_MAX_EXACT_INTEGER = 2**53
_MIXABLE = frozenset([float, int, np.float64, np.int64])
_PYTHON_NUMBERS = frozenset([float, int, bool])


class _Unreadable(tracers.Proxy):
    """A field that is no number, such as a name or a date. It may be unpacked, but not used."""

    def _refuse(self, *_: Any) -> NoReturn:
        refuse("uses a field that is no number, in a long loop over records")

    __getattr__ = __str__ = __repr__ = __format__ = _refuse


class _Row(_Unreadable):
    """The Series that `iterrows` gives, as far as its fields are read by their labels."""

    def __init__(self, name: Any, fields: dict[Any, Any]) -> None:
        vars(self).update(name=name, __fields__=fields)

    def _refuse(self, *_: Any) -> NoReturn:
        refuse("uses a row of `iterrows` in a long loop, other than to read its fields")

    def __getitem__(self, label: Any) -> Any:
        return self.__fields__[label] if label in self.__fields__ else self._refuse()

    def __getattr__(self, name: str) -> Any:
        return self._refuse() if hasattr(sys.modules["pandas"].Series, name) else self[name]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.__fields__.values())


for _name in [*SPECIAL_METHODS, "__setattr__"]:
    setattr(_Unreadable, _name, lambda self, *_: self._refuse())


def _of_array(values: np.ndarray, is_python: bool) -> Column:
    """`is_python` says whether the fields are Python's numbers, and not NumPy's."""
    if values.dtype.kind == "O":
        return _of_list(values.tolist())
    is_rounded = values.dtype.kind in "iu" and np.any(abs(values) > _MAX_EXACT_INTEGER)
    if values.dtype.kind not in "fiub" or is_rounded:
        return lambda i: _Unreadable()
    if is_python and values.dtype.kind != "b":
        values = values.astype(float if values.dtype.kind == "f" else int, copy=False)
    array = tracers.Array(TAPE.get(), storage.read_only(values))
    return (lambda i: array[i].item()) if is_python else array.__getitem__


def _of_list(values: Sequence[Any]) -> Column:
    kinds = set(map(type, values))
    if tracers.Scalar in kinds and kinds <= _MIXABLE | {tracers.Scalar}:
        return calls.call(np.array, values).__getitem__
    if kinds <= _MIXABLE or (len(kinds) == 1 and kinds <= tracers.REAL_NUMBERS):
        if (array := np.array(values)).dtype.kind != "O":
            return _of_array(array, kinds <= _PYTHON_NUMBERS)
    # Others, such as None, may be told apart by `is`, which no proxy can notice.
    kinds = {type(_real(value)) for value in values}
    if not all(k in (str, float) or k.__module__.startswith(("pandas", "datetime")) for k in kinds):
        refuse("loops over records with a field that is neither a number, a text nor a date")
    return lambda i: _Unreadable()


def _of_pandas(values: Any) -> Column:
    """Return the column of what iterating over a Series or an Index gives."""
    if isinstance(values, sys.modules["pandas"].RangeIndex):
        return lambda i: values.start + values.step * i
    if values.dtype.kind in "Mm":
        return lambda i: _Unreadable()
    if isinstance(values.dtype, np.dtype):
        return _of_array(values.to_numpy(), is_python=True)
    return _of_list(list(values))


def of_table(rows: TableRows) -> Column:
    """Return the function from a position, active or not, to that item of `rows`."""
    frame = rows.frame

    @cache
    def at_active() -> Column:
        first = rows.row(0)
        if rows.method == "iterrows":
            return _series_of(frame)
        parts = [frame.index] * (len(first) - frame.shape[1]) + [s for _, s in frame.items()]
        columns = [_of_pandas(part) for part in parts]
        return lambda i: tuple.__new__(type(first), [column(i) for column in columns])

    return lambda i: rows.row(i) if type(i) is int else at_active()(i)


def _series_of(frame: Any) -> Column:
    if not frame.columns.is_unique:
        refuse("loops over the rows of a table in which columns share a name")
    index = _of_pandas(frame.index)
    # As in pandas, the fields have the type that is common to all columns.
    columns = dict(zip(frame.columns, (_of_array(values, False) for values in frame.values.T)))

    def at(i: Any) -> tuple[Any, _Row]:
        name = index(i)
        return name, _Row(name, {label: column(i) for label, column in columns.items()})

    return at


def _real(item: Any) -> Any:
    if type(item) is tracers.Array:
        return item.value
    return item.__real__ if isinstance(item, tracers.Proxy) else item


def is_record(item: Any) -> bool:
    real = item.__real__ if type(item) is Instance else item
    return isinstance(real, dict) or (isinstance(real, tuple) and hasattr(real, "_fields"))


def of_list(items: Sequence[Any]) -> Column:
    """Return the function from an active position to that item of a list of records."""
    tape, records = TAPE.get(), [_real(item) for item in items]
    first, kind = records[0], type(records[0])
    is_dict = getattr(kind, "stands_for", kind) is dict
    if len(set(map(type, records))) > 1 or not (
        all([*record] == [*first] for record in records)
        if is_dict
        else isinstance(first, tuple) and not any(getattr(r, "__dict__", None) for r in records)
    ):
        refuse("loops over records that differ in their fields")
    fields = zip(*(record.values() if is_dict else record for record in records))
    columns = [_of_list(values) for values in fields]

    def at(i: Any) -> Any:
        values = [column(i) for column in columns]
        if is_dict:  # Read-only, since a change would not reach the list.
            return tape.sandbox.admit(dict(zip(first, values)))
        record = tuple.__new__(kind, values)
        return Instance(record) if type(items[0]) is Instance else record

    return at
