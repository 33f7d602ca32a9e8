"""xlsx files, and the sheet that holds the table."""

import warnings
from itertools import islice
from typing import Any

from talweg.cli.tables.grid import Grid, Records, TextGrid
from talweg.cli.tables.header import EXAMINED, Header, find_header
from talweg.cli.tables.source import Source
from talweg.errors import unknown_name


def open_book(source: Source, mentioned: str, sheet: str | None) -> tuple[Header, Grid] | None:
    """Return the table of `sheet`, or else of the first whose header is mentioned the most."""
    from openpyxl import load_workbook

    try:
        # openpyxl warns of styles, which do not matter here.
        with source.open() as file, warnings.catch_warnings(action="ignore"):
            book = load_workbook(file, read_only=True, data_only=True)
            pages = {page.title: page for page in book.worksheets}
            headers = {
                name: header
                for name, page in pages.items()
                if sheet in (None, name)
                and (header := find_header(_records(page, EXAMINED), mentioned))
            }
            if headers:
                best = max(headers, key=lambda name: len(headers[name].mentioned))
                return headers[best], TextGrid(_records(pages[best])[headers[best].end :])
    except Exception as error:  # A damaged archive fails in many ways.
        raise ValueError(f"Cannot read {source.name} as an xlsx file: {error}") from None
    if sheet is not None and sheet not in pages:
        raise unknown_name("sheet", sheet, pages)
    return None


def _records(page: Any, most: int | None = None) -> Records:
    """Return the first rows as text, in which an error such as #DIV/0! is a gap."""
    page.reset_dimensions()  # Some programs record them wrongly.
    return [
        ["" if cell.value is None or cell.data_type == "e" else str(cell.value) for cell in row]
        for row in islice(page.rows, most)
    ]
