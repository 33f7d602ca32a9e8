"""Which rows below a header are data, and why each other one is not."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from talweg.cli.output import describe_rows, format_rows
from talweg.cli.tables.column import DataColumn
from talweg.cli.tables.header import COMMENT
from talweg.cli.tables.numbers import UNSAVED, is_missing
from talweg.cli.tables.sheet import ReadOptions, Sheet
from talweg.cli.tables.summaries import find_summaries

SUMMARY = "totals or statistics"


def select_rows(
    sheet: Sheet, columns: Sequence[DataColumn], options: ReadOptions
) -> tuple[Any, dict]:
    """Return a mask of the data, and the other rows of the file by their reason."""
    header, rows = sheet.header, sheet.cells.index.to_numpy()
    is_data, is_kept = ~options.skip(rows), options.keep(rows)
    left_out = {"above the header": np.arange(1, header.row), "--skip": rows[~is_data]}

    def leave_out(where: Any, reason: str, doubt: str = "", option: str = "") -> None:
        where = np.asarray(where, int)
        where = where[is_data[where] & ~is_kept[where]]
        if doubt and len(where):
            option = option or f"--skip {format_rows(rows[where])}"
            raise ValueError(
                f"{sheet.source}, {describe_rows(rows[where])}: {doubt}. Give {option} to leave "
                f"that out, or {option.replace('skip', 'keep')} to use it."
            )
        is_data[where] = False
        left_out[reason] = np.union1d(left_out.get(reason, rows[:0]), rows[where])

    # A cell beyond the header belongs to its line in a text file, and not in a workbook.
    inside = columns[: len(header.names) + bool(sheet.separator)]
    is_blank = is_data & ~np.any([column.is_filled for column in inside], axis=0)
    if sheet.count_cells and is_blank.any():  # pandas empties cells such as NA too.
        is_blank[is_blank] = sheet.count_cells(rows[is_blank]) == 0
    leave_out(np.flatnonzero(is_blank), "blank")
    if options.hidden_rows != "keep":
        doubt = "" if options.hidden_rows else "hidden or filtered out"
        hidden = np.flatnonzero(np.isin(rows, sheet.hidden))
        leave_out(hidden, "hidden", doubt, "--hidden-rows skip")

    numeric = [column for column in inside if column.is_numeric]
    used = [c for c, name in zip(columns, header.names) if c.is_numeric and name in header.used]
    # A mostly empty column says nothing about which rows are whole.
    numbers = [c.numbers for c in used if 2 * c.is_filled.sum() >= is_data.sum()]
    numbers = numbers or [c.numbers for c in used or numeric] or [np.zeros(len(rows))]
    has_number = ~np.all([np.isnan(x) for x in numbers], axis=0)
    is_full = is_data & ~np.any([np.isnan(x) for x in numbers], axis=0)
    is_full &= ~(inside[-1].is_filled & bool(sheet.separator))

    first = columns[0]  # A full row is no comment without asking, as `#9` may be its label.
    marked = [i for i in first.containing(["#", "%", "//", "```"]) if COMMENT.match(first[i])]
    full = [i for i in marked if is_full[i]] if numeric else []
    leave_out(np.setdiff1d(marked, full), "comment")
    if 0 < len(full) < is_full.sum():  # If all rows have such a label, they are data.
        leave_out(full, "comment", f"{first[full[0]]!r:.40} may be a label, or begin a comment")

    # Text in place of numbers, before the first of them or after the last.
    any_number = is_data & np.any([has_number, *(~np.isnan(c.numbers) for c in numeric)], axis=0)
    is_outside = np.ones(len(rows), bool)
    is_outside[any_number.argmax() : len(rows) - any_number[::-1].argmax()] = False
    for column in (column for column in numeric if column.has_text):
        words = np.flatnonzero(column.is_word & is_outside).tolist()
        notes = [i for i in words if not is_missing(column[i]) and column[i] != UNSAVED]
        leave_out(notes, "units or notes")

    names = header.used & {*header.mentioned}
    named = [c for c, name in zip(columns, header.names) if name in names]
    labels = {
        column: column in named and not column.is_numeric
        for column, right in zip(columns, [*columns[1:], None])
        if column.has_text and column.is_word.any() and not _is_side_table(column, right, used)
    }
    for where, doubt in find_summaries(numbers, labels, is_data & has_number, is_blank, is_kept):
        leave_out(where, SUMMARY, doubt)
    return is_data, left_out


def _is_side_table(
    names: DataColumn, values: DataColumn | None, used: Sequence[DataColumn]
) -> bool:
    """Whether two sparse columns are a list such as `Mean | 14.1`, whose names title no rows."""
    if values is None or values in used or not values.is_numeric:
        return False
    is_sparse = 2 * names.is_filled.sum() < len(names.is_filled)
    return is_sparse and np.array_equal(names.is_filled, values.is_filled)
