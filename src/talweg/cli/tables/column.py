"""A column of a sheet, as numbers and as text."""

from collections.abc import Callable
from functools import cached_property, partial
from itertools import filterfalse
from typing import Any

import numpy as np
import pandas as pd

from talweg.cli.tables.header import COMMENT
from talweg.cli.tables.numbers import AMBIGUOUS, are_numbers, decimal_mark, read_number

_JUDGED = 200  # So many cells, from all over a column, say whether it is one of numbers.


def each(cells: Any, function: Callable[[Any], Any], kind: type = object) -> Any:
    """Map a Series, calling `function` once for each different cell."""
    codes, distinct = pd.factorize(cells, use_na_sentinel=False)
    return pd.Series(np.fromiter(map(function, distinct.tolist()), kind)[codes], cells.index, kind)


def where(cells: Any, test: Callable[[Any], Any]) -> Any:
    return cells.index[each(cells, test, bool).to_numpy()]


def stripped(cells: Any) -> Any:
    """Return cells as categories, which are quick to tell apart, without spaces around them."""
    codes, distinct = pd.factorize(cells.to_numpy(object))
    merged, texts = pd.factorize(pd.Index([*(str(x).strip() for x in distinct), ""], object))
    return pd.Series(pd.Categorical.from_codes(merged[codes], texts), cells.index)


class Column:
    """`text` has the cells that pandas has not read as numbers, and `words` those that are none."""

    def __init__(self, cells: Any, mark: str | None) -> None:
        values = stored = cells.to_numpy()
        if values.dtype.kind not in "iuf":
            is_stored = np.fromiter(map({int, float}.__contains__, map(type, values)), bool)
            stored = np.where(is_stored, values, np.nan).astype(float)
        self._stored = pd.Series(stored, cells.index, float, copy=False)
        self.is_filled = np.isfinite(stored)
        text = stripped(cells[is_text := ~self.is_filled & (values == values)])
        self.is_filled[is_text] = text != ""
        self.text = self.words = text[self.is_filled[is_text]]
        judged = values[self.is_filled][:: 1 + self.is_filled.sum() // _JUDGED]
        judged = map(str, judged if len(text) else judged[:1])
        self.is_numeric = are_numbers(filterfalse(COMMENT.match, judged))
        self.mark = mark or (decimal_mark(self.text.cat.categories) if self.is_numeric else "")
        if self.is_numeric:
            self.words = self.text[self.numbers[self.text.index].isna()]

    @cached_property
    def numbers(self) -> Any:
        """NaN where there is none. If no cell shows the mark, `1,250` is taken to have decimals."""
        if not len(self.text):
            return self._stored
        mark = self.mark or next(filter(AMBIGUOUS.fullmatch, self.text), "1.000")[-4]
        numbers = self._stored.copy()
        numbers.loc[self.text.index] = each(self.text, partial(read_number, mark=mark), float)
        return numbers
