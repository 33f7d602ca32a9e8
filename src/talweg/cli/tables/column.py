"""A column of a sheet, as numbers and as text."""

import re
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from itertools import filterfalse
from typing import Any

import numpy as np
import pandas as pd

from talweg.cli.tables.header import COMMENT
from talweg.cli.tables.numbers import AMBIGUOUS, are_numbers, decimal_mark, read_number

SAMPLE_SIZE = 200  # So many cells show a column's type or pattern, despite a few odd ones.


def map_distinct(cells: Any, function: Callable[[Any], Any], dtype: type = object) -> Any:
    """Map a Series, calling `function` once for each distinct cell."""
    codes, distinct = pd.factorize(cells, use_na_sentinel=False)
    values: Any = np.fromiter(map(function, distinct.tolist()), dtype)
    return pd.Series(values[codes], cells.index, dtype)


def stripped(cells: Any) -> Any:
    return map_distinct(cells, lambda cell: str(cell).strip() if cell == cell else "")


class DataColumn:
    """Holds strings, numbers, and NaN for empty cells. Text is processed only on demand."""

    def __init__(self, cells: Any, mark: str | None) -> None:
        self.cells, self._rows = cells.to_numpy(), cells.index
        # `inf` counts as text, so that it is refused with its row.
        self.has_text = self.cells.dtype.kind not in "iuf" or bool(np.isinf(self.cells).any())
        self.is_filled = self.cells == self.cells
        self.is_numeric, self.mark = bool(self.is_filled.any()), mark or ""
        if self.has_text:
            sample = self.cells[self.is_filled][:: 1 + self.is_filled.sum() // SAMPLE_SIZE]
            self.is_numeric = are_numbers(filterfalse(COMMENT.match, map(str, sample)))
            if self.is_numeric and not mark:
                self.mark = decimal_mark(self.text.unique())

    def __getitem__(self, i: int) -> str:
        return str(self.cells[i]).strip() if self.is_filled[i] else ""

    @cached_property
    def _is_text(self) -> Any:
        is_number = (
            type(x) is int or (type(x) is float and x - x == 0) for x in self.cells.tolist()
        )
        return self.is_filled & (self.has_text and ~np.fromiter(is_number, bool))

    @cached_property
    def text(self) -> Any:
        """The cells that pandas has not parsed as finite numbers, by their row of the file."""
        return stripped(pd.Series(self.cells[self._is_text], self._rows[self._is_text], object))

    @cached_property
    def numbers(self) -> Any:
        """NaN where there is none. If no cell shows the mark, `1,250` is taken to have decimals."""
        if not self.has_text:
            return self.cells.astype(float, copy=False)
        mark = self.mark or next(filter(AMBIGUOUS.fullmatch, self.text), "1.000")[-4]
        numbers = np.where(self._is_text, np.nan, self.cells).astype(float)
        numbers[self._is_text] = map_distinct(self.text, partial(read_number, mark=mark), float)
        return numbers

    @cached_property
    def is_word(self) -> Any:
        """Which cells hold text that is no number."""
        return self.is_filled & (not self.is_numeric or np.isnan(self.numbers))

    def containing(self, parts: Iterable[str]) -> list[int]:
        """Return the positions of the words that contain one of these lower-case `parts`."""
        # One search of the joined cells is many times faster than a search of each.
        words = self.cells[self.is_word].tolist()
        try:
            joined = "\0".join(words).lower()
        except TypeError:  # A workbook also holds dates and numbers.
            joined = "\0".join(map(str, words)).lower()
        starts = sorted(m.start() for part in parts for m in re.finditer(re.escape(part), joined))
        steps = [joined.count("\0", a, b) for a, b in zip([0, *starts], starts)]
        return np.flatnonzero(self.is_word)[np.unique(np.cumsum(steps, dtype=int))].tolist()
