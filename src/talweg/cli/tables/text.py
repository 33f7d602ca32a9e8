"""Text files: their separator, and the columns that pandas can be trusted to read as numbers."""

import io
import re
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any

import pandas as pd

from talweg.cli.tables.header import COMMENT, EXAMINED, NO_TABLE, SPACES, find_header
from talweg.cli.tables.numbers import are_numbers, decimal_mark, is_missing
from talweg.cli.tables.sheet import HeaderRow, ReadOptions, Sheet
from talweg.cli.tables.splitter import Splitter

_AS_TEXT = {"dtype": object, "na_filter": False}


def read_text(source: str, reopen: Callable[[], Any], options: ReadOptions) -> Sheet:
    """Split the text at the separator that gives the best header."""

    def decoded() -> Any:
        return io.TextIOWrapper(reopen(), "utf-8-sig")

    with decoded() as text:
        lines = list(islice(text, EXAMINED))
    if not any(map(str.strip, lines)):
        raise ValueError(f"{source} is empty.")
    found, faults = [], []
    for separator in ("\t", ";", "|", ",", SPACES):
        file = Splitter(source, decoded, separator, options.quotes)
        file.width = max(len(file.split(line)) for line in lines)
        try:
            head = file.frame(nrows=EXAMINED, **_AS_TEXT)
        except pd.errors.ParserError as error:  # Also a wrong separator may open a quotation.
            faults.append((file.width, str(error)))
            continue
        if header := find_header(head, options, separator):
            rank = len(header.names) > 1, len(header.mentioned)
            found.append((rank, partial(_sheet, file, header, head, options)))
    if faults and not any(rank[0] for rank, _ in found):
        raise ValueError(max(faults)[1])
    if not found:
        raise ValueError(f"{source} {NO_TABLE}")
    return max(found, key=lambda candidate: candidate[0])[1]()


def _sheet(file: Splitter, header: HeaderRow, head: Any, options: ReadOptions) -> Sheet:
    """Infer the types from the first rows, and reread as text where the decimal mark is unsure."""
    file.rows_above, file.width = header.row, len(header.names) + 1  # The spare shows long rows.
    file.lines_above = header.row + "".join(head[: header.row].to_numpy().flat).count("\n")
    head = head[(head.index > header.row) & ~options.skip(head.index)].to_numpy()
    rows = (map(str.strip, row[: file.width]) for row in head if not COMMENT.match(row[0]))
    samples = dict(enumerate(zip(*rows)))
    texts = {i for i, cells in samples.items() if any(cells) and not are_numbers(cells)}
    marks = {i: options.decimal or decimal_mark(samples[i]) for i in samples.keys() - texts}
    mark = min(filter(None, marks.values()), default="")
    gaps = {
        i: ["", *filter(is_missing, samples[i] if i in marks else ())] for i in range(file.width)
    }
    cells = file.frame(dtype=dict.fromkeys(texts, object), na_values=gaps, decimal=mark or ".")
    fixed = re.compile(rf"-?\d+[{mark or '_'}]\d+").fullmatch  # As in 1.250, 2.500, 3.750.
    sure = texts | {i for i in marks if marks[i] == mark != "" or all(map(fixed, samples[i]))}
    sure |= {i for i in {*cells} - sure if cells[i].dtype.kind in "iu" or not cells[i].count()}
    # Gaps make floats of whole numbers, and so would `1.000`.
    if whole := {
        i for i in {*cells} - sure if cells[i].dtype == float and not cells[i].mod(1).any()
    }:
        zeros = re.compile(rf"[{mark or '.'}]000(?!\d)")
        with file.reopen() as text:
            blocks = iter(partial(text.readlines, io.DEFAULT_BUFFER_SIZE), [])
            sure |= set() if any(zeros.search("".join(lines)) for lines in blocks) else whole
    if again := sorted({*cells} - sure):
        cells[again] = file.frame(usecols=again, dtype=object, na_values=[""])
    if file.has_quotes and not options.quotes:
        file.check_quotes(cells, fewest_numbers=1 + (sum(any(samples[i]) for i in marks) > 1))

    def as_written(i: int) -> Any:
        return cells[i] if i in {*texts, *again} else file.frame(usecols=[i], **_AS_TEXT)[i]

    counts = file.count_cells if file.lines == len(cells) else None
    return Sheet(file.source, header, cells, as_written, file.separator, mark, counts)
