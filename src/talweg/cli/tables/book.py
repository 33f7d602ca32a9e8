"""xlsx files: the sheet that holds the table, and what pandas does not see of it."""

import warnings
from collections.abc import Callable
from typing import Any
from xml.etree.ElementTree import iterparse

import numpy as np
import pandas as pd

from talweg.cli.output import show_note
from talweg.cli.tables.header import EXAMINED, NO_TABLE, find_header
from talweg.cli.tables.numbers import UNSAVED
from talweg.cli.tables.sheet import HeaderRow, ReadOptions, Sheet
from talweg.errors import unknown_name

_TRUE = ("1", "true")


def read_book(source: str, reopen: Callable[[], Any], options: ReadOptions) -> Sheet:
    """Return the chosen sheet, or else the only visible one with the columns that are mentioned."""
    try:
        # openpyxl warns of styles, which do not matter here.
        with reopen() as file, warnings.catch_warnings(action="ignore"):
            book = pd.ExcelFile(file, engine="openpyxl")
            hidden = [page.title for page in book.book.worksheets if page.sheet_state != "visible"]
            visible = [name for name in book.sheet_names if name not in hidden]
            names = visible if options.sheet is None else {options.sheet} & {*book.sheet_names}
            headers = {n: h for n in names if (h := find_header(_read(book, n, EXAMINED), options))}
            fitting = _fitting_sheets(headers)
            if len(fitting) == 1:
                return _sheet(source, book, fitting[0], headers[fitting[0]])
    except Exception as error:  # A damaged archive fails in many ways.
        raise ValueError(f"Cannot read {source} as an xlsx file: {error}") from None
    if fitting:
        raise ValueError(f"{source} has a table in each of {fitting}. Choose one with --sheet.")
    if options.sheet is not None and not names:
        raise unknown_name("sheet", options.sheet, book.sheet_names)
    hint = f" The sheets {hidden} are hidden, and read only with --sheet." if hidden else ""
    raise ValueError(f"{source} {NO_TABLE} Formulas need their values saved.{hint}")


def _fitting_sheets(headers: dict[str, HeaderRow]) -> list[str]:
    """Return the sheets with the response and another mentioned column, or else with the first."""
    first = {name: min(h.mentioned.values(), default=np.inf) for name, h in headers.items()}
    ranks = {name: (-first[name], min(2, len(h.mentioned))) for name, h in headers.items()}
    return [name for name, rank in ranks.items() if rank == max(ranks.values())]


def _read(book: Any, name: str, most: int | None = None) -> Any:
    """Return the rows of a sheet, in which an error such as #DIV/0! is a gap."""
    frame = book.parse(name, header=None, nrows=most, dtype=object, na_filter=False)
    frame.index += 1
    return frame.where(frame.notna(), "#N/A")


def _sheet(source: str, book: Any, name: str, header: HeaderRow) -> Sheet:
    from openpyxl.utils import coordinate_to_tuple, range_boundaries

    hidden, merged, formulas = _markup(book.book[name])
    # Programs that cannot calculate save no values, or 0 for all.
    are_zeros = len(formulas) > 1 and set(formulas.values()) == {"0"}
    unsaved = [coordinate_to_tuple(at) for at, value in formulas.items() if not value or are_zeros]
    cells = _read(book, name)
    rows = range(1, 1 + max([len(cells), *(row for row, _ in unsaved)]))
    values = cells.reindex(rows).to_numpy(object, copy=True)
    values[np.vectorize(lambda cell: not str(cell).strip(), [bool])(values)] = np.nan
    for row, column in unsaved:
        values[row - 1, column - 1 : column] = UNSAVED
    # A row that has no used cell of its own only continues the one above.
    used = [i for i, column in enumerate(header.names) if column in header.used]
    is_own = pd.notna(values[:, used]).any(axis=1)
    for area in merged:
        left, top, _, bottom = range_boundaries(area)
        if header.row < top < bottom and left <= len(header.names) and top in rows:
            values[top:bottom, left - 1][is_own[top:bottom]] = values[top - 1, left - 1]
    if len(book.sheet_names) > 1:
        show_note(f"Note: the sheets {[n for n in book.sheet_names if n != name]} are not read.")
    cells = pd.DataFrame(values, rows, dtype=object)[header.row :]
    return Sheet(f"{source}, sheet {name!r}", header, cells, cells.get, name=name, hidden=hidden)


def _markup(page: Any) -> tuple[list[int], list[str], dict[str, str]]:
    """Return the hidden rows, the merged areas, and the value that is saved with each formula.

    openpyxl has these only after loading every cell of the workbook twice.
    """
    hidden, merged, formulas, row = [], [], {}, 0
    with page._get_source() as xml:
        for _, element in iterparse(xml):
            if element.tag.endswith("}mergeCell"):
                merged.append(element.attrib["ref"])
            elif element.tag.endswith("}row"):
                row, space = int(element.get("r", row + 1)), element.tag.removesuffix("row")
                # openpyxl writes a height of 0 as a custom height without a value.
                height = element.get("ht", element.get("customHeight") not in _TRUE)
                if element.get("hidden") in _TRUE or float(height) == 0:
                    hidden.append(row)
                for cell in element:
                    if cell.find(f"{space}f") is not None and cell.get("t") != "str":
                        formulas[cell.attrib["r"]] = cell.findtext(f"{space}v", "")
                element.clear()
    return hidden, merged, formulas
