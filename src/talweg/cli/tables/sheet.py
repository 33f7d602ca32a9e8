"""What the reader of a file is given, and what it returns."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple


class ReadOptions(NamedTuple):
    """A command's options for tables."""

    mentioned: str = ""  # The text in which it names columns, beginning with the response.
    ignored: Sequence[str] | None = None  # If given, it uses all columns but these.
    sheet: str | None = None
    decimal: str | None = None
    quotes: str | None = None
    hidden_rows: str | None = None
    skip: Callable[[Any], Any] = lambda rows: rows < 0  # Both map row numbers to a mask.
    keep: Callable[[Any], Any] = lambda rows: rows < 0


class HeaderRow(NamedTuple):
    names: list[str]
    row: int
    mentioned: dict[str, int]  # The names that the command mentions, and where it first does.
    used: set[str]


class Sheet(NamedTuple):
    source: str
    header: HeaderRow
    cells: Any  # A frame, indexed by the rows of the file. An ambiguous number is still text.
    as_written: Callable[[int], Any]  # Returns a column without parsing its numbers.
    separator: str = ""
    mark: str = ""  # The decimal mark, if the numbers in `cells` have shown it.
    count_cells: Callable[[Any], Any] | None = None  # Returns how many cells some rows have.
    name: str | None = None
    hidden: Sequence[int] = ()
