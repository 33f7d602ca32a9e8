"""Tables as people save them: CSV, TSV, text separated by spaces, and xlsx.

`text` or `book` splits a `source` into a `grid` of cells, in which `header` finds the names.
A `Table` is the rows of data below those, whose columns are read as `numbers` or as `labels`.
"""

from talweg.cli.tables.book import open_book
from talweg.cli.tables.source import Source
from talweg.cli.tables.table import Table
from talweg.cli.tables.text import split_text

__all__ = ["Table", "read_table"]


def read_table(path: str, mentioned: str = "", sheet: str | None = None) -> Table:
    """Read a file, or standard input for `-`, or say what is wrong with it.

    `mentioned` is text in which the user has named columns, which tells the header from a title.
    """
    try:
        source = Source(path)
        with source.open() as file:
            is_book = file.read(4) == b"PK\x03\x04"
    except OSError as error:
        raise ValueError(f"Cannot read {path}: {error.strerror}.") from None
    if sheet is not None and not is_book:
        raise ValueError(f"{source.name} is not an xlsx file, so it has no sheets.")
    found = open_book(source, mentioned, sheet) if is_book else split_text(source, mentioned)
    if found is None:
        raise ValueError(
            f"{source.name} holds no table: a header that names each column, "
            "with rows of data below."
        )
    return Table(source.name, *found)
