"""A column of a sheet, as numbers and as text."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from talweg.cli.tables.numbers import AMBIGUOUS, are_numbers, decimal_mark, read_number

_JUDGED = 200  # So many cells, from all over a column, say whether it is one of numbers.


def each(cells: Any, function: Callable[[Any], Any], kind: type = object) -> Any:
    """Map a Series, calling `function` once for each different cell."""
    codes, distinct = pd.factorize(cells.to_numpy(object), use_na_sentinel=False)
    return pd.Series(np.fromiter(map(function, distinct), kind)[codes], cells.index, kind)


def where(cells: Any, test: Callable[[Any], Any]) -> Any:
    return cells.index[each(cells, test, bool).to_numpy()]


def stripped(cells: Any) -> Any:
    return each(cells, lambda cell: str(cell).strip() if cell == cell else "")


class Column:
    """`text` has the cells that pandas has not read as numbers, and `words` those that are none."""

    def __init__(self, cells: Any, mark: str | None) -> None:
        self._stored = cells
        if cells.dtype.kind not in "iuf":
            is_stored = np.fromiter(map({int, float}.__contains__, map(type, cells.array)), bool)
            self._stored = cells.astype(object).where(is_stored).astype(float)
        is_finite = np.isfinite(self._stored)
        text = stripped(cells[~is_finite & cells.notna()])
        self.text = self.words = text[text.to_numpy() != ""]
        self.is_filled = is_finite.copy()
        self.is_filled.loc[self.text.index] = True
        judged = (
            cells[:: 1 + len(cells) // _JUDGED].dropna() if len(self.text) else cells[is_finite][:1]
        )
        self.is_numeric = are_numbers(str(cell).strip() for cell in judged)
        self.mark = mark or (decimal_mark(self.text.to_numpy()) if self.is_numeric else "")
        if self.is_numeric:
            self.words = self.text[self.numbers[self.text.index].isna()]

    @cached_property
    def numbers(self) -> Any:
        """NaN where there is none. If no cell shows the mark, `1,250` is taken to have decimals."""
        if not len(self.text):
            return self._stored.astype(float)
        mark = self.mark or next(filter(AMBIGUOUS.fullmatch, self.text), "1.000")[-4]
        numbers = self._stored.copy()
        numbers.loc[self.text.index] = each(self.text, partial(read_number, mark=mark), float)
        return numbers
