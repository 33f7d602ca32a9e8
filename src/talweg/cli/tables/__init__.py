"""Tables as people save them: CSV, TSV, text separated by spaces, and xlsx.

pandas reads `text` or a `book` into a `sheet`: a `header`, and the cells below it. Each `column`
holds `numbers` or `labels`. `rows` and `summaries` say which rows are no data, and the others are
the `DataTable`. Where a file is ambiguous, the error names the option that settles it.
"""

import io
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from talweg.cli.tables.book import read_book
from talweg.cli.tables.sheet import ReadOptions
from talweg.cli.tables.table import DataTable
from talweg.cli.tables.text import read_text

__all__ = ["DataTable", "ReadOptions", "read_table"]


def read_table(path: str, options: ReadOptions) -> DataTable:
    """Read a file, or standard input for `-`, or say what is wrong with it."""
    name, file = "The standard input" if path == "-" else path, Path(path).expanduser()
    try:
        reopen: Callable[[], Any] = partial(file.open, "rb")
        if path == "-" or not file.is_file():  # A pipe can be read only once.
            content = sys.stdin.buffer.read() if path == "-" else file.read_bytes()
            reopen = partial(io.BytesIO, content)
        with reopen() as stream:
            is_book = stream.read(4) == b"PK\x03\x04"
        if options.sheet is not None and not is_book:
            raise ValueError(f"{name} is not an xlsx file, so it has no sheets.")
        return DataTable((read_book if is_book else read_text)(name, reopen, options), options)
    except OSError as error:
        raise ValueError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ValueError(f"{name} is not UTF-8. Save it as CSV UTF-8 or as xlsx.") from None
