"""Which rows below a header are no data, and why."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from talweg.cli.output import name_rows, spell_rows
from talweg.cli.tables.column import Column, each, where
from talweg.cli.tables.header import COMMENT
from talweg.cli.tables.numbers import UNSAVED, is_missing
from talweg.cli.tables.sheet import Choices, Sheet
from talweg.cli.tables.summaries import find_summaries

SUMMARY = "totals or statistics"


def sort_rows(sheet: Sheet, columns: Sequence[Column], choices: Choices) -> tuple[Any, dict]:
    """Return for each row whether it is data, and the others by their reason."""
    index = sheet.cells.index
    is_data = pd.Series(~choices.skip(index), index)
    left_out = {"above the header": np.arange(1, sheet.header.row), "--skip": index[~is_data]}

    def leave(rows: Any, reason: str, doubt: str = "", option: str = "") -> None:
        rows = index[:0].union(rows)
        rows = rows[is_data.reindex(rows, fill_value=False) & ~choices.keep(rows)]
        if doubt and len(rows):
            option = option or f"--skip {spell_rows(rows)}"
            raise ValueError(
                f"{sheet.source}, {name_rows(rows)}: {doubt}. Give {option} to leave that out, "
                f"or {option.replace('skip', 'keep')} to use it."
            )
        is_data.loc[rows], left_out[reason] = False, rows.union(left_out.get(reason, rows))

    blank = index[is_data & ~np.any([column.is_filled for column in columns], axis=0)]
    leave(blank[sheet.counts(blank) == 0] if sheet.counts and len(blank) else blank, "blank")
    if choices.hidden_rows != "keep":
        doubt = "" if choices.hidden_rows else "hidden or filtered out"
        leave(sheet.hidden, "hidden", doubt, "--hidden-rows skip")
    numeric = [column for column in columns if column.is_numeric]
    has_number = is_data & (not numeric)
    for column in numeric:
        has_number |= is_data & column.numbers.notna()
    for rows, doubt in _comments(columns[0], has_number):
        leave(rows, "comment", doubt)
    inside = (is_data & has_number).idxmax(), (is_data & has_number)[::-1].idxmax()
    for column in numeric:  # Text in place of numbers, before the first of them or after the last.
        rows = where(column.words, lambda text: not is_missing(text) and text != UNSAVED)
        leave(rows[(rows < inside[0]) | (rows > inside[1])], "units or notes")
    named = [c for c, name in zip(columns, sheet.header.names) if name in sheet.header.mentioned]
    for rows, doubt in find_summaries(columns, is_data & has_number, named):
        leave(rows, SUMMARY, doubt)
    return is_data, left_out


def _comments(first: Column, is_full: Any) -> Iterator[tuple[Any, str]]:
    """Yield the lines that begin with a mark, and a doubt of those that are full rows like `#9`."""
    if not len(marked := where(first.words, COMMENT.match)):
        return
    full = first.words[is_full[first.words.index]]
    labels = where(full, re.compile(r"(#|%|//)[^\s#%/]").match)
    if not is_full.drop(marked).any():  # All rows have such a label.
        marked = marked.difference(labels if len(labels) else full.index)
    elif len(labels) and not first.is_numeric:  # But `#s2` after `s1` has been made a comment.
        shapes = each(full, lambda text: re.sub(r"[\d.,]+", "0", text.lstrip("#%/")))
        labels = labels[~shapes[labels].isin(shapes.drop(marked, errors="ignore"))]
        yield labels, f"{''.join(full[labels[:1]])!r:.40} may be a label, or begin a comment"
    yield marked, ""
