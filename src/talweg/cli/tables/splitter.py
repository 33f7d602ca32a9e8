"""The one call of pandas that splits text into cells, and the checks on what it lets pass."""

import csv
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress, islice
from typing import Any, TextIO

import numpy as np
import pandas as pd

from talweg.cli.tables.header import SPACES
from talweg.cli.tables.numbers import is_number

_LITERAL = "For a ditto or inch mark, give --quotes text, and otherwise --quotes csv."
_QUOTED = re.compile(r'(?<![^\s,;|])"[^"]+"')
# Before 3.1, pandas counts leading zeros among the 17 digits that it reads.
_EXACT = {"float_precision": "round_trip"} if pd.__version__ < "3.1" else {}


@dataclass
class Splitter:
    """Reads what follows the first `rows_above` rows, which take `lines_above` lines."""

    source: str
    reopen: Callable[[], TextIO]
    separator: str
    quotes: str | None
    width: int = 0
    rows_above: int = 0
    lines_above: int = 0

    def split(self, line: str) -> list[str]:
        return line.split(None if self.separator == SPACES else self.separator)

    def frame(self, **keywords: Any) -> Any:
        """Return a row for each of the file's, blank ones too, cut or filled to `width`."""
        with self.reopen() as self._text, warnings.catch_warnings(action="ignore"):
            list(islice(self._text, self.lines_above))
            # Without a line of names, pandas would take the width from the first row.
            self._start = self.separator.join(map(str, range(self.width))) + "\n"
            self._end, self.lines, self.has_quotes = "\n", 0, False
            try:
                frame = pd.read_csv(
                    self,
                    sep=r"\s+" if self.separator == SPACES else self.separator,
                    quoting=csv.QUOTE_NONE if self.quotes == "text" else csv.QUOTE_MINIMAL,
                    index_col=False,
                    keep_default_na=False,
                    skip_blank_lines=False,
                    skipinitialspace=True,
                    **{"usecols": range(self.width)} | _EXACT | keywords,
                )
            except pd.errors.ParserError as error:
                if "read(nbytes) on source failed" in str(error):  # How pandas reports Ctrl-C.
                    raise KeyboardInterrupt from None
                if row := re.search(r"inside string starting at row (\d+)", str(error)):
                    where = f"a quotation mark in row {self.rows_above + int(row[1])}"
                    error.args = (f"{self.source}: {where} is never closed. {_LITERAL}",)
                raise
        frame.index, frame.columns = frame.index + self.rows_above + 1, frame.columns.astype(int)
        return frame

    def read(self, size: int = -1) -> str:
        """Serve pandas as a file, and count its lines and note any quotes on the way."""
        chunk = self._text.read(size) or "\n" * (self._end != "\n")
        start, self._start, self._end = self._start, "", chunk[-1:] or self._end
        self.lines += chunk.count("\n")
        self.has_quotes |= '"' in chunk
        return start + chunk.replace("\0", " ")  # pandas would end the cell there.

    def __iter__(self) -> Any:
        return iter(self.read().splitlines(keepends=True))

    def check_quotes(self, cells: Any, fewest_numbers: int) -> None:
        """Refuse quotation marks that seem to have joined cells or rows."""
        joined, edges = self.lines - len(cells), (self.separator, "\n")
        for _, column in cells.select_dtypes(exclude="number").items():
            for cell in column.to_numpy():
                if isinstance(cell, str) and (self.separator in cell or "\n" in cell):
                    joined -= cell.count("\n")
                    pieces = (p.strip() for line in cell.split("\n") for p in self.split(line))
                    # A cell that has swallowed a row holds that row's numbers.
                    is_row = "\n" in cell and sum(map(is_number, pieces)) >= fewest_numbers
                    if (is_row and self.separator in cell) or (
                        cell.startswith(edges) and cell.endswith(edges)
                    ):
                        raise ValueError(
                            f"{self.source}, row {column.eq(cell).idxmax()}: quotation marks make "
                            f"one cell of {cell!r:.60}. {_LITERAL}"
                        )
        if joined:
            raise ValueError(f"{self.source}: quotation marks join {joined + 1} lines. {_LITERAL}")

    def count_cells(self, rows: Any) -> Any:
        """Return how many cells some rows have, as pandas fills short ones; 0 if they are blank."""
        wanted = np.zeros(self.lines_above + self.lines, bool)
        wanted[rows - self.rows_above + self.lines_above - 1] = True
        blank = f" \t\n{self.separator}"
        with self.reopen() as text:
            lines = (_QUOTED.sub("_", line).replace('""', "") for line in compress(text, wanted))
            return np.array([len(self.split(x)) if x.strip(blank) else 0 for x in lines])
