"""The rows of data in a sheet, with columns by name."""

from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from talweg.cli.output import name_rows, remark, spans, spell_rows
from talweg.cli.tables.column import Column, stripped, where
from talweg.cli.tables.header import NO_TABLE, SPACES
from talweg.cli.tables.labels import unify
from talweg.cli.tables.numbers import UNSAVED, in_doubt, is_missing, is_number
from talweg.cli.tables.rows import SUMMARY, sort_rows
from talweg.cli.tables.sheet import Choices, Sheet
from talweg.fitting.columns import find_column
from talweg.native.kernel import Floats

_UNCLEAR = "it is unclear whether {!r} has decimals or thousands. Give --decimal . or --decimal ,"
_REFUSED = {UNSAVED: "the formula has no saved value. Open the file in a spreadsheet, and save it."}
_REFUSED |= dict.fromkeys(['"', "''", "”", "〃"], "write the value in place of the ditto mark.")


class Table(Mapping[str, Floats]):
    """Maps the name of each column to its numbers, with NaN where a cell is empty.

    `rows` has the row of the file that each of them came from, counted from 1.
    """

    def __init__(self, sheet: Sheet, choices: Choices) -> None:
        self.source, self._names, self._sheet = sheet.source, sheet.header.names, sheet
        cells, self._choices, self._labels = sheet.cells, choices, dict[str, Any]()
        if (is_skipped := choices.skip(cells.index)).any():
            cells = cells[~is_skipped].reindex(cells.index)
        self._columns = [Column(column, choices.decimal) for _, column in cells.items()]
        self._is_data, self._left_out = sort_rows(sheet, self._columns, choices)
        self._kept = slice(None) if self._is_data.all() else self._is_data.to_numpy()
        self.rows = cells.index[self._kept]
        if not len(self.rows):
            raise ValueError(f"{self.source} {NO_TABLE}")
        for spare in self._columns[len(self._names) :]:
            self._refuse_lengths(cells.index[spare.is_filled & self._is_data], "more")

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys(filter(None, self._names)))

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __getitem__(self, name: str) -> Floats:
        """Return a column as numbers, or raise an error that names a cell that is not one."""
        column = self.column(name)
        text = column.text[self._is_data[column.text.index]]
        shown = {self._sheet.mark, *(other.mark for other in self._columns)} - {""}
        if not column.mark and (cell := in_doubt([*text.unique()], shown, self._sheet.separator)):
            raise self.error_at(text.eq(cell).idxmax(), name, _UNCLEAR.format(cell))
        if len(rows := where(text[column.numbers[text.index].isna()], lambda t: not is_missing(t))):
            cell, skip = text[rows[0]], f"--skip {spell_rows(rows)}, or --skip {rows[0]}-"
            hint = " with the decimal mark of the others" if is_number(cell) else ""
            problem = (
                f"{cell!r:.60} is not a number{hint}. To leave it out, give {skip} for the rest."
            )
            raise self.error_at(rows[0], name, _REFUSED.get(cell, problem))
        if np.isnan(numbers := column.numbers.to_numpy()[self._kept]).all():
            raise ValueError(f"{self.source}: the column {name!r} is empty.")
        return numbers

    def find(self, name: str) -> str:
        """Return the column that the user means by `name`."""
        return name if name and name in self else find_column(name, list(self))

    def column(self, name: str) -> Column:
        if self._names.count(name) > 1:
            raise ValueError(f"{self.source} has several columns named {name!r}.")
        return dict(zip(self._names, self._columns))[name]

    def labels(self, name: str, known: Container[str] = ()) -> Any:
        """Return a column as a Series of labels. Those `known` at the first call are no slips."""
        if name not in self._labels:
            text = stripped(self._sheet.written(self._columns.index(self.column(name)))[self._kept])
            for row in where(text, _REFUSED.get):
                raise self.error_at(row, name, _REFUSED[text[row]])
            self._labels[name] = unify(text, name, known)
        return self._labels[name]

    def has_gap(self, names: Iterable[str]) -> Any:
        """Return for each row whether one of these columns lacks a number."""
        return np.any([np.isnan(self[name]) for name in names], axis=0)

    def account(self, has_gap: Any) -> dict[str, Any]:
        """Say which rows are used and why the others are not, and return that for the JSON."""
        sheet, last = self._sheet, self._columns[len(self._names) - 1]
        used, gaps = self.rows[~has_gap] if has_gap.any() else self.rows, self.rows[has_gap]
        # Gaps in a last column of numbers may hide rows that lack another cell, or hold 1,000.
        is_full = last.is_filled[self._kept][~has_gap].all()
        if sheet.counts and not is_full and (last.is_numeric or sheet.separator == SPACES):
            counts = sheet.counts(used)
            self._refuse_lengths(used[counts < len(self._names)], "fewer")
            self._refuse_lengths(used[counts > max(len(self._names), counts.min())], "more")
        reasons = self._left_out | {"gaps": gaps}
        left_out = {why: rows for why, rows in reasons.items() if len(rows)}
        remark(f"{self.source}: using {name_rows(used)}; the header is row {sheet.header.row}.")
        for why, rows in left_out.items():
            remark(f"Left out: {name_rows(rows)} ({why}).")
        table = {"sheet": sheet.name, "header_row": sheet.header.row, "used": spans(used)}
        told = table | {"left_out": {why: spans(rows) for why, rows in left_out.items()}}
        return {"omitted_rows": sorted([*gaps, *left_out.get(SUMMARY, ())]), "table": told}

    def error_at(self, row: int, name: str, problem: str) -> ValueError:
        return ValueError(f"{self.source}, row {row}, column {name!r}: {problem}")

    def _refuse_lengths(self, rows: Any, how: str) -> None:
        if len(rows := rows[~self._choices.keep(rows)]):
            raise ValueError(
                f"{self.source}, {name_rows(rows)}: there are {how} cells than the header's "
                f"{len(self._names)}. Mend that, or give --skip or --keep {spell_rows(rows)}."
            )
