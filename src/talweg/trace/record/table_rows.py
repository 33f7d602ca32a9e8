"""The rows of an inactive data frame, as `itertuples` and `iterrows` give them."""

from typing import Any

from talweg.trace.record import tracers
from talweg.trace.tape import refuse


class TableRows:
    """An iterator over the rows, which a loop may read by position if it is the first to use it."""

    def __init__(self, table: Any, method: str, /, *args: Any, **keywords: Any) -> None:
        self._tape, self.frame, self.method = table.tape, table.value, method
        self._args, self._keywords = tracers.unwrap((args, keywords), [])
        self._rows = self._rows_of(self.frame)
        self.is_unused = True

    def _rows_of(self, frame: Any) -> Any:
        return tracers.run(getattr(frame, self.method), *self._args, **self._keywords)

    def __iter__(self) -> "TableRows":
        return self

    def __next__(self) -> Any:
        if self._rows is None:
            refuse(f"goes on with `{self.method}` after a long loop over it")
        self.is_unused = False
        return tracers.constant(self._tape, next(self._rows))

    def row(self, position: int) -> Any:
        """Return one row. The iterator then has no known position, and cannot be advanced."""
        self._rows = None
        rows = self._rows_of(self.frame.iloc[position : position + 1])
        return tracers.constant(self._tape, next(rows))
