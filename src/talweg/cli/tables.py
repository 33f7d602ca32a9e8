"""Tables as people save them: CSV, TSV, text separated by spaces, and xlsx.

pandas splits the cells. What is decided here is the separator, and which row is the header.
"""

import io
import re
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from talweg.cli.cells import CellError, decimal_mark, is_missing, is_number, read_numbers
from talweg.errors import unknown_name
from talweg.fitting.columns import loosely
from talweg.native.kernel import Floats

MAX_CELLS = 200_000_000

_SPACES = r"\s+"
_SEPARATORS = ("\t", ";", "|", ",", _SPACES)
_EXAMINED = 400
"""The header is among so many first lines."""
_COMMENT = re.compile(r"\s*(#(?!N/A|[A-Z/0]+[!?])|%|//)+\s*")


class Table(Mapping[str, Floats]):
    """Maps the name of each column to its numbers, with NaN where a cell is empty.

    `rows` has the row of the file that each came from, counted from 1.
    """

    def __init__(self, source: str, names: list[str], cells: Any, rows: Any, mark: str) -> None:
        self.source, self.rows = source, rows
        self._names, self._cells, self._usual_mark = names, cells, mark
        self._numbers: dict[str, Floats] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys(filter(None, self._names)))

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __getitem__(self, name: str) -> Floats:
        """Return a column as numbers, or raise an error that names a cell that is not one."""
        if name not in self._numbers:
            try:
                numbers = read_numbers(self._column(name), self._mark)
            except CellError as error:
                raise self.error_at(error.index, name, str(error)) from None
            if np.isnan(numbers).all():
                raise ValueError(f"{self.source}: the column {name!r} is empty.")
            self._numbers[name] = numbers
        return self._numbers[name]

    def texts(self, name: str) -> list[str | None]:
        """Return a column as it is written, with None where a cell is empty."""
        return [cell or None for cell in self._column(name)]

    def is_numeric(self, name: str) -> bool:
        """Whether most of what a column holds is numbers."""
        kinds = [is_number(c) for c in self._column(name)[:1000] if not is_missing(c)]
        return 2 * sum(kinds) > len(kinds)

    def error_at(self, index: int, name: str, problem: str) -> ValueError:
        return ValueError(f"{self.source}, row {self.rows[index]}, column {name!r}: {problem}")

    def _column(self, name: str) -> list[str]:
        if name not in self._names:
            raise KeyError(name)
        if self._names.count(name) > 1:
            raise ValueError(f"{self.source} has several columns named {name!r}.")
        return [cell.strip() for cell in self._cells[:, self._names.index(name)]]

    @cached_property
    def _mark(self) -> str:
        return decimal_mark(cell.strip() for cell in self._cells[:1000].flat) or self._usual_mark


def read_table(path: str, mentioned: str = "", sheet: str | None = None) -> Table:
    """Read a file, or standard input for `-`, or say what is wrong with it.

    `mentioned` is text in which the user has named columns, which tells the header from a title.
    """
    source = "The standard input" if path == "-" else path
    try:
        content = sys.stdin.buffer.read() if path == "-" else Path(path).expanduser().read_bytes()
    except OSError as error:
        raise ValueError(f"Cannot read {path}: {error.strerror}.") from None
    if content.startswith(b"PK\x03\x04"):
        separator, (cells, header) = "", _open_book(content, mentioned, sheet, source)
    elif sheet is not None:
        raise ValueError(f"{source} is not an xlsx file, so it has no sheets.")
    else:
        separator, cells, header = _split_text(content, mentioned, source)
    if header is None:
        raise ValueError(
            f"{source} holds no table: a header that names each column, with rows of data below."
        )
    return _below(header, cells, separator, source)


class _Header(NamedTuple):
    mentions: int
    row: int
    names: list[str]


def _open_book(
    content: bytes, mentioned: str, sheet: str | None, source: str
) -> tuple[Any, _Header | None]:
    """Return the cells of `sheet`, or else of the first whose header is mentioned the most."""
    try:
        book = pd.read_excel(
            io.BytesIO(content), None, header=None, dtype=str, na_filter=False, engine="openpyxl"
        )
    except Exception as error:  # A damaged archive fails in many ways.
        raise ValueError(f"Cannot read {source} as an xlsx file: {error}") from None
    if sheet is not None and sheet not in book:
        raise unknown_name("sheet", sheet, book)
    grids = [book[name].fillna("").to_numpy(object) for name in ([sheet] if sheet else book)]
    found = [(grid, _find_header(grid[:_EXAMINED], mentioned, "")) for grid in grids]
    return max(found, key=lambda pair: pair[1].mentions if pair[1] else -1)


def _split_text(content: bytes, mentioned: str, source: str) -> tuple[str, Any, _Header | None]:
    try:
        lines = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read().split("\n")
    except UnicodeDecodeError:
        raise ValueError(f"{source} is not UTF-8 text. Save it as CSV UTF-8 or as xlsx.") from None
    first, best = lines[:_EXAMINED], None
    if not any(map(str.strip, first)):
        raise ValueError(f"{source} is empty.")
    for separator in _SEPARATORS:
        header = _find_header(_cells(first, separator, source, True), mentioned, separator)
        if header is not None:
            merit = (len(header.names) > 1, header.mentions)
            if best is None or merit > best[0]:
                best = merit, separator, header
    if best is None:
        return "", None, None
    _, separator, header = best
    return separator, _cells(lines, separator, source), header


def _cells(lines: list[str], separator: str, source: str, is_trial: bool = False) -> Any:
    """Return a grid of strings, with a row for each record, blank ones too."""
    if separator == _SPACES:
        lines = [line.strip() for line in lines]
    width = max(len(line.split(None if separator == _SPACES else separator)) for line in lines) + 1
    if width * len(lines) > MAX_CELLS:
        raise ValueError(f"{source} has more than {MAX_CELLS:,} cells.")
    text = "\n".join(lines) + "\n"
    # The first lines may end within a quoted cell, and a wrong separator may open one.
    for ending in ("", '"') if is_trial else ("",):
        try:
            frame = pd.read_csv(
                io.StringIO(text + ending), sep=separator, header=None, names=range(width),
                dtype=object, na_filter=False, skip_blank_lines=False, skipinitialspace=True,
            )  # fmt: skip
            return frame.to_numpy(object)
        except pd.errors.ParserError as error:
            problem = str(error).strip().rpartition("error: ")[2]
    if is_trial:
        return np.empty((0, 0), object)
    raise ValueError(f"{source} cannot be split into cells: {problem}.")


def _trimmed(row: Any) -> list[str]:
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _as_names(cells: list[str], separator: str) -> list[str]:
    """Return the names that a row would give, without a comment mark and with their units."""
    first = _COMMENT.sub("", cells[0], count=1) if _COMMENT.match(cells[0]) else cells[0]
    if separator != _SPACES:
        return [" ".join(name.split()) for name in (first, *cells[1:])]
    names: list[str] = []
    for cell in filter(None, (first, *cells[1:])):
        if names and cell[0] in "([":
            names[-1] += f" {cell}"
        else:
            names.append(cell)
    return names


def _find_header(grid: Any, mentioned: str, separator: str) -> _Header | None:
    """Return the row above the data that is as wide as they are, and mentioned the most."""
    rows = {i: cells for i, row in enumerate(grid) if (cells := _trimmed(row))}
    patterns = {i: tuple(map(is_number, cells)) for i, cells in rows.items()}
    plain = [i for i, cells in rows.items() if not _COMMENT.match(cells[0])]
    numeric = [i for i in (plain if len(plain) > 1 else rows) if any(patterns[i])] or plain[1:]
    if not numeric:
        return None
    # Lines of settings may come before the data, so the later rows have the say.
    usual = Counter(patterns[i] for i in numeric[len(numeric) // 2 :]).most_common(1)[0][0]
    if usual == (False,):
        return None
    start = next(i for i in numeric if patterns[i] == usual)
    words = set(re.findall(r"\w+", mentioned.casefold()))
    candidates = []
    for i in (i for i in rows if i < start):
        names = _as_names(rows[i], separator)
        fits = len(names) == len(usual) or (len(names) > len(usual) and separator != _SPACES)
        mentions = sum(
            loosely(name) in words or (len(name) > 2 and name.casefold() in mentioned.casefold())
            for name in names
            if not is_number(name)
        )
        if fits and (mentions or not any(patterns[i])):
            candidates.append((mentions, i in plain, i, names))
    if not candidates:
        return None
    mentions, _, row, names = max(candidates)
    return _Header(mentions, row, names)


def _below(header: _Header, grid: Any, separator: str, source: str) -> Table:
    """Return the table under the header, without blank rows, comments and a row of units."""
    cells, width = grid[header.row + 1 :], len(header.names)
    is_filled = np.vectorize(lambda cell: bool(cell.strip()), [bool])(cells)
    is_kept = is_filled.any(axis=1)
    is_comment = np.array([_COMMENT.match(cell) is not None for cell in cells[:, 0]])
    if not is_comment[is_kept].all():  # Or else they are labels, such as #1.
        is_kept &= ~is_comment
    if len(first := np.flatnonzero(is_kept)[:2]) == 2:
        above, below = (sum(map(is_number, _trimmed(cells[i]))) for i in first)
        is_units = not above and below > 1 and not all(map(is_missing, _trimmed(cells[first[0]])))
        is_kept[first[0]] = not is_units
    is_ragged = is_filled[:, width:].any(axis=1)
    if separator == _SPACES:  # Nothing says which cell is the missing one.
        is_ragged |= ~is_filled[:, width - 1]
    rows = np.arange(len(cells)) + header.row + 2
    if (is_ragged := is_ragged & is_kept).any():
        i = int(is_ragged.argmax())
        raise ValueError(
            f"{source}, row {rows[i]}: there are {len(_trimmed(cells[i]))} cells, "
            f"but the header in row {header.row + 1} names {width} columns."
        )
    mark = "," if separator == ";" else ""
    return Table(source, header.names, cells[is_kept, :width], rows[is_kept], mark)
