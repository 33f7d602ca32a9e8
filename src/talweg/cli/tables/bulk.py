"""The grid of a large text file, whose numbers pandas reads without making strings of them."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TextIO

import numpy as np
import pandas as pd

from talweg.cli.tables.grid import Records
from talweg.cli.tables.header import SPACES, Header
from talweg.cli.tables.numbers import is_missing, is_number
from talweg.cli.tables.words import Words
from talweg.native.kernel import Floats, Integers


class BulkGrid:
    """`body` opens the text below the header anew.

    Raises a `ValueError` for a file with rows that are too long, or a quotation that never ends.
    """

    def __init__(self, body: Callable[[], TextIO], header: Header) -> None:
        self._body, self._header = body, header
        # pandas checks the length of most rows only. A further column catches the rest.
        self._width = max(len(header.names), *map(len, header.sample)) + 1
        gaps = [_gaps_in(header.sample, column) for column in range(self._width)]
        frame = self._read(na_values=dict(enumerate(gaps)), decimal=header.mark or ".")
        self._height, self._has_named_gaps = len(frame), [len(spellings) > 1 for spellings in gaps]
        self._numbers: dict[int, Floats] = {}
        self._texts: dict[int, Any] = {}
        self._words: dict[int, Words] = {}
        self._mixed = set()  # Columns of which pandas has kept neither all numbers nor all text.
        for i, cells in frame.items():
            if cells.dtype.kind in "iuf" and not np.isinf(cells).any():
                self._numbers[i] = cells.to_numpy(float)
            elif pd.api.types.infer_dtype(cells) == "string" and not self._has_named_gaps[i]:
                self._texts[i] = cells
            else:
                self._mixed.add(i)

    def __len__(self) -> int:
        return self._height

    def words(self, column: int) -> Words:
        if column in self._words:
            return self._words[column]
        if column not in self._texts:
            # One more reading serves all the columns that are likely to need it.
            likely = {i for i in range(self._width) if self._has_named_gaps[i]} | self._mixed
            columns = sorted({column, *likely} - {*self._texts, *self._words})
            self._texts.update(self._read(usecols=columns, dtype=object, na_filter=False).items())
        self._words[column] = _as_words(self._texts.pop(column))
        return self._words[column]

    def ready_numbers(self, column: int) -> Floats | None:
        return self._numbers.get(column)

    def is_filled(self, column: int) -> Any:
        if column in self._numbers:
            has_number = ~np.isnan(self._numbers[column])
            if not self._has_named_gaps[column] or has_number.all():
                return has_number
        return self.words(column).each(bool, bool)

    def lengths(self, width: int) -> Integers:
        lengths = np.zeros(len(self), np.int64)
        for column in range(width, self._width):
            lengths[self.is_filled(column)] = column + 1
        return lengths

    def _read(self, **how: Any) -> Any:
        separator = self._header.separator
        with self._body() as text, warnings.catch_warnings(), _interruptible():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            return pd.read_csv(
                _Headed(separator.join(map(str, range(self._width))), text),
                sep=r"\s+" if separator == SPACES else separator,
                header=0,
                names=range(self._width),
                keep_default_na=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                **how,
            )


@contextmanager
def _interruptible() -> Iterator[None]:
    """Undo pandas' habit of reporting a Ctrl-C in `read` as a fault in the file."""
    try:
        yield
    except pd.errors.ParserError as error:
        if "read(nbytes) on source failed" in str(error):
            raise KeyboardInterrupt from None
        raise


def _gaps_in(sample: Records, column: int) -> set[str]:
    """Return the ways in which a column of numbers says that one is missing."""
    cells = {row[column] for row in sample if column < len(row)}
    return {"", *filter(is_missing, cells if any(map(is_number, cells)) else ())}


def _as_words(cells: Any) -> Words:
    codes, distinct = pd.factorize(cells, use_na_sentinel=False)
    return Words(distinct.fillna("").tolist(), codes).respelt(str.strip)


class _Headed:
    """A text after a line of names, without which pandas takes the width from the first row."""

    def __init__(self, names: str, text: TextIO) -> None:
        self._first, self._text = f"{names}\n", text

    def read(self, size: int = -1) -> str:
        first, self._first = self._first, ""
        return first + self._text.read(size)

    def __iter__(self) -> Any:
        return iter(self.read().splitlines(keepends=True))
