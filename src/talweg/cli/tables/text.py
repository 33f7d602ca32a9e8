"""Text files, and the separator between their cells."""

import csv
import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import TextIO

from talweg.cli.tables.grid import Grid, Records, TextGrid
from talweg.cli.tables.header import EXAMINED, SPACES, Header, find_header
from talweg.cli.tables.source import Source

BULK = 1_500_000
"""From so many bytes on, pandas saves more time than it takes to import."""

_SEPARATORS = ("\t", ";", "|", ",", SPACES)


def split_text(source: Source, mentioned: str) -> tuple[Header, Grid] | None:
    """Return the header and the cells below it, if there is a header."""
    try:
        with _open(source) as text:
            first = list(islice(text, EXAMINED))
        if not any(map(str.strip, first)):
            raise ValueError(f"{source.name} is empty.")
        header = max(
            _headers(first, mentioned),
            key=lambda header: (len(header.names) > 1, len(header.mentioned)),
            default=None,
        )
        return None if header is None else (header, _grid(source, header))
    except UnicodeDecodeError:
        raise ValueError(f"{source.name} is not UTF-8. Save it as CSV UTF-8 or as xlsx.") from None
    except csv.Error as error:
        raise ValueError(f"{source.name} cannot be split into cells: {error}.") from None


def _open(source: Source) -> TextIO:
    return io.TextIOWrapper(source.open(), "utf-8-sig")


def _records(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    if separator == SPACES:
        lines = (" ".join(line.split()) + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=separator != SPACES)


def _headers(lines: list[str], mentioned: str) -> Iterator[Header]:
    """Yield the header that each separator gives."""
    for separator in _SEPARATORS:
        with suppress(csv.Error):  # A wrong separator may open a quotation.
            if header := find_header(list(_records(lines, separator)), mentioned, separator):
                yield header


def _grid(source: Source, header: Header) -> Grid:
    def body() -> TextIO:
        text = _open(source)
        list(islice(_records(text, header.separator), header.end))
        return text

    if source.size >= BULK:
        from talweg.cli.tables.bulk import BulkGrid

        with suppress(ValueError):  # The slower way can say in which row the fault is.
            return BulkGrid(body, header)
    records: Records = []
    try:
        with body() as text:
            records.extend(_records(chain(text, ["\n"]), header.separator))
        is_closed = not records.pop()  # Or else the added line has become part of a cell.
    except csv.Error:
        is_closed = False
    if not is_closed:
        raise csv.Error(f"a quotation mark in row {header.end + len(records) + 1} is never closed")
    return TextGrid(records)
