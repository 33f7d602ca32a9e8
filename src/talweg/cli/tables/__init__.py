"""Tables as people save them: CSV, TSV, text separated by spaces, and xlsx.

`text` or `book` splits a file into a `grid` of cells, in which `header` finds the names. A `Table`
is the rows of data below those, whose columns are read as `numbers` or as `labels`.
"""

import sys
from pathlib import Path

from talweg.cli.tables.book import open_book
from talweg.cli.tables.table import Table
from talweg.cli.tables.text import split_text

__all__ = ["Table", "read_table"]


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
        found = open_book(content, mentioned, sheet, source)
    elif sheet is not None:
        raise ValueError(f"{source} is not an xlsx file, so it has no sheets.")
    else:
        found = split_text(content, mentioned, source)
    if found is None:
        raise ValueError(
            f"{source} holds no table: a header that names each column, with rows of data below."
        )
    return Table(source, *found)
