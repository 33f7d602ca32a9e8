"""The cells below a header, by column, before anything is known of their meaning."""

from typing import Any, Protocol

import numpy as np

from talweg.cli.tables.words import Words
from talweg.native.kernel import Floats, Integers

Records = list[list[str]]


class Grid(Protocol):
    """Has a row for each of the file's, blank ones too."""

    def __len__(self) -> int: ...

    def words(self, column: int) -> Words:
        """Return a column as it is written, without spaces around the cells."""

    def ready_numbers(self, column: int) -> Floats | None:
        """Return a column that is already known to hold only finite numbers and gaps."""

    def is_filled(self, column: int) -> Any:
        """Return for each row whether anything is written in this column."""

    def lengths(self, width: int) -> Integers:
        """Return for each row the cells that it has if that is more than `width`, and else 0."""


class TextGrid:
    """A grid of strings."""

    def __init__(self, records: Records) -> None:
        self._records = records
        self._words: dict[int, Words] = {}

    def __len__(self) -> int:
        return len(self._records)

    def words(self, column: int) -> Words:
        if column not in self._words:
            cells = [row[column].strip() if column < len(row) else "" for row in self._records]
            self._words[column] = Words.of(cells)
        return self._words[column]

    def ready_numbers(self, column: int) -> None:
        return None

    def is_filled(self, column: int) -> Any:
        return self.words(column).each(bool, bool)

    def lengths(self, width: int) -> Integers:
        lengths = np.array([len(row) > width and len(trimmed(row)) for row in self._records], int)
        return np.where(lengths > width, lengths, 0)


def trimmed(record: list[str]) -> list[str]:
    """Return the cells up to the last that holds anything."""
    cells = [cell.strip() for cell in record]
    while cells and not cells[-1]:
        cells.pop()
    return cells
