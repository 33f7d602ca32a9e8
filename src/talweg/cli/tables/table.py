"""The rows of data in a grid, with columns by name."""

from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from talweg.cli.output import remark
from talweg.cli.tables.grid import Grid
from talweg.cli.tables.header import COMMENT, SPACES, Header
from talweg.cli.tables.labels import unify
from talweg.cli.tables.numbers import CellError, is_missing, is_number, read_numbers
from talweg.cli.tables.words import Words
from talweg.fitting.columns import find_column
from talweg.native.kernel import Floats

_TOTALS = ("total", "totals", "grand total", "sum")
_MEANS = ("mean", "average")
_MOST_TOTALS = 3
_MOST_NOTES = 5
_JUDGED = 1000
"""The first rows that say whether a column is one of numbers."""


class Table(Mapping[str, Floats]):
    """Maps the name of each column to its numbers, with NaN where a cell is empty.

    Blank rows, comments and last rows of totals are no part of it. `rows` has the row of the file
    that each of the others came from, counted from 1.
    """

    def __init__(self, source: str, header: Header, grid: Grid) -> None:
        self.source, self._names, self._mark, self._grid = source, header.names, header.mark, grid
        rows = np.arange(len(grid)) + header.end + 1
        lengths = grid.lengths(len(header.names))
        is_kept = _is_data(grid, len(header.names), lengths > 0)
        is_total = _is_total(grid, header, is_kept)
        is_kept &= ~is_total
        self._totals = rows[is_total].tolist()
        self._kept = slice(None) if is_kept.all() else is_kept
        self.rows = rows[self._kept]
        self._check_lengths(header, lengths[self._kept])
        self._numbers: dict[str, Floats] = {}
        self._labels: dict[str, Words] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys(filter(None, self._names)))

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __getitem__(self, name: str) -> Floats:
        """Return a column as numbers, or raise an error that names a cell that is not one."""
        if name not in self._numbers:
            ready = self._grid.ready_numbers(self._position(name))
            numbers = self._parsed(name) if ready is None else ready[self._kept]
            if np.isnan(numbers).all():
                raise ValueError(f"{self.source}: the column {name!r} is empty.")
            self._numbers[name] = numbers
        return self._numbers[name]

    def find(self, name: str) -> str:
        """Return the column that the user means by `name`."""
        return name if name and name in self else find_column(name, list(self))

    def words(self, name: str) -> Words:
        """Return a column as it is written."""
        return self._grid.words(self._position(name)).at(self._kept)

    def labels(self, name: str, known: Container[str] = ()) -> Words:
        """Return a column as labels, and tell the user of those that are spelt in several ways.

        The spellings that are `known` at the first call stay as they are.
        """
        if name not in self._labels:
            self._labels[name], notes = unify(self.words(name), known)
            for note in notes[:_MOST_NOTES]:
                remark(f"Note: in the column {name!r}, {note}")
            if notes[_MOST_NOTES:]:
                remark(f"Note: that column has {len(notes) - _MOST_NOTES:,} more such spellings.")
        return self._labels[name]

    def is_numeric(self, name: str) -> bool:
        """Whether most of what a column holds is numbers."""
        if (ready := self._grid.ready_numbers(self._position(name))) is not None:
            return not np.isnan(ready).all()
        first = self.words(name).at(slice(_JUDGED))
        return 2 * first.each(is_number, bool).sum() > (~first.each(is_missing, bool)).sum()

    def filled_share(self, name: str) -> float:
        """Return the share of the rows that have something in this column."""
        if (ready := self._grid.ready_numbers(self._position(name))) is not None:
            return 1 - float(np.isnan(ready[self._kept]).mean())
        is_gap = is_missing if self.is_numeric(name) else "".__eq__
        return 1 - float(self.words(name).each(is_gap, bool).mean())

    def has_gap(self, names: Iterable[str]) -> Any:
        """Return for each row whether one of these columns lacks a number."""
        return np.any([np.isnan(self[name]) for name in names], axis=0)

    def omitted(self, is_unused: Any) -> list[int]:
        """Return the rows of the file that are totals, or of no use to the caller."""
        return self.rows[is_unused].tolist() + self._totals

    def error_at(self, index: int, name: str, problem: str) -> ValueError:
        return ValueError(f"{self.source}, row {self.rows[index]}, column {name!r}: {problem}")

    def _position(self, name: str) -> int:
        if name not in self._names:
            raise KeyError(name)
        if self._names.count(name) > 1:
            raise ValueError(f"{self.source} has several columns named {name!r}.")
        return self._names.index(name)

    def _parsed(self, name: str) -> Floats:
        distinct, codes = self.words(name)
        try:
            return read_numbers(distinct, self._mark)[codes]
        except CellError as error:
            raise self.error_at(int(np.argmax(codes == error.index)), name, str(error)) from None

    def _check_lengths(self, header: Header, lengths: Any) -> None:
        width = len(header.names)
        is_ragged = lengths > 0
        if header.separator == SPACES:  # Nothing says which cell is the missing one.
            is_ragged |= ~self._grid.is_filled(width - 1)[self._kept]
        if is_ragged.any():
            i = int(is_ragged.argmax())
            cells = lengths[i] or sum(self._grid.is_filled(j)[self._kept][i] for j in range(width))
            raise ValueError(
                f"{self.source}, row {self.rows[i]}: there are {cells} cells, "
                f"but the header in row {header.row + 1} names {width} columns."
            )


def _is_data(grid: Grid, width: int, is_long: Any) -> Any:
    """Return for each row whether it is neither blank nor a comment."""
    is_filled = is_long.copy()
    for column in sorted(range(width), key=lambda column: grid.ready_numbers(column) is None):
        if is_filled.all():
            break
        is_filled |= grid.is_filled(column)
    if grid.ready_numbers(0) is not None:
        return is_filled
    is_plain = is_filled & ~grid.words(0).each(COMMENT.match, bool)
    return is_plain if is_plain.any() else is_filled  # Then they are labels, such as #1.


def _is_total(grid: Grid, header: Header, is_data: Any) -> Any:
    """Return for each row whether it is one of the last, and sums up the others."""
    is_total = np.zeros(len(grid), bool)
    if grid.ready_numbers(0) is not None:
        return is_total
    # In a column of text that is in use, "average" may well be a label.
    is_text = not any(is_number(row[0].strip()) for row in header.sample if row)
    titles = _TOTALS if is_text and header.names[0] in header.mentioned else _TOTALS + _MEANS

    def is_title(text: str) -> bool:
        return text.casefold().rstrip(":") in titles

    words, rows = grid.words(0), np.flatnonzero(is_data)
    last = [i for i in rows[-_MOST_TOTALS:] if is_title(words.distinct[words.codes[i]])]
    last = [i for i in last if sum(words.codes[last] == words.codes[i]) == 1]  # Else a group.
    if last and not any(map(is_title, words.at(rows[:-_MOST_TOTALS]).distinct)):
        is_total[last] = True
    return is_total
