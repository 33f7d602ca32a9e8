"""Data frames that the function creates, with active columns."""

import sys
from typing import Any

import numpy as np

from talweg.trace.libraries import is_labelled
from talweg.trace.record import calls, foreign_data, pandas_methods, tracers
from talweg.trace.tape import refuse


class WithColumns:
    """A frame that the function made and then gave new columns. It can only be read by column."""

    def __init__(self, frame: Any) -> None:
        self._frame, self._added = frame, dict[str, Any]()

    def add(self, name: str, column: Any) -> None:
        template = tracers.Array(self._frame.tape, self._frame.value.index.to_series())
        if is_labelled(getattr(column, "value", None)):
            foreign_data.require_aligned(template.value, [column.value])
            self._added[name] = +column
        else:
            self._added[name] = pandas_methods.series_like(
                calls.call(np.broadcast_to, column, len(template)), template
            )

    def column(self, name: Any) -> Any:
        if not isinstance(name, str) or not (name in self._added or name in self._frame.value):
            refuse("uses more than single columns of a table that it has changed")
        return self._added[name] if name in self._added else self._frame[name]

    def __len__(self) -> int:
        return len(self._frame)

    def groupby(self, by: Any) -> "_GroupedColumns":
        return _GroupedColumns(self, by)


class _GroupedColumns:
    def __init__(self, frame: WithColumns, by: Any) -> None:
        self._frame, self._keys = frame, [*map(frame.column, by if isinstance(by, list) else [by])]

    def __getitem__(self, name: Any) -> Any:
        return self._frame.column(name).groupby(self._keys)

    __getattr__ = __getitem__


def make_frame(data: Any = None, *args: Any, **keywords: Any) -> Any:
    """`pd.DataFrame`, which may be given a dict with active columns."""
    kind, live = sys.modules["pandas"].DataFrame, list[Any]()
    real = tracers.unwrap(data, live)
    if not live or not isinstance(data, dict) or args or keywords:
        return calls.call(kind, data, *args, **keywords)
    rows = tracers.run(kind, index=tracers.run(kind, real).index)
    frame = tracers.Array(live[0].tape, WithColumns(tracers.Array(live[0].tape, rows)))
    for name, column in data.items():
        frame[name] = column
    return frame


def add_column(tracer: Any, name: Any, column: Any) -> bool:
    """Do `tracer[name] = column` if the function created that frame, and return whether."""
    tape, value = tracer.tape, tracer.value
    if not isinstance(name, str) or tape.predicate is not None or tape.sandbox.is_outside(value):
        return False
    if is_labelled(value) and value.ndim == 2 and not tracer.is_live:
        tracer.value = value = WithColumns(tracers.Array(tape, value))
    if type(value) is WithColumns:
        value.add(name, column)
    return type(value) is WithColumns
