"""What the reader of a file is given, and what it returns."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple


class Choices(NamedTuple):
    """The options of a command. `mentioned` is the text in which it names columns."""

    mentioned: str = ""
    sheet: str | None = None
    decimal: str | None = None
    quotes: str | None = None
    hidden_rows: str | None = None
    skip: Callable[[Any], Any] = lambda rows: rows < 0  # Both say which of some rows are named.
    keep: Callable[[Any], Any] = lambda rows: rows < 0


class Header(NamedTuple):
    names: list[str]
    row: int
    mentioned: list[str]


class Sheet(NamedTuple):
    source: str
    header: Header
    cells: Any  # A frame, indexed by the rows of the file. A number in doubt is still text.
    written: Callable[[int], Any]  # Returns a column as text.
    separator: str = ""
    mark: str = ""  # The decimal mark, if the numbers in `cells` have shown it.
    counts: Callable[[Any], Any] | None = None  # Returns how many cells some rows have.
    name: str | None = None
    hidden: Sequence[int] = ()
