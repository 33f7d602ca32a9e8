"""The rows of data in a sheet, with columns by name."""

from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from talweg.cli.output import describe_rows, format_rows, show_note, spans
from talweg.cli.tables.column import DataColumn, map_distinct, stripped
from talweg.cli.tables.header import NO_TABLE, SPACES
from talweg.cli.tables.labels import merge_spellings
from talweg.cli.tables.numbers import AMBIGUOUS, UNSAVED, find_ambiguous, is_missing, is_number
from talweg.cli.tables.rows import SUMMARY, select_rows
from talweg.cli.tables.sheet import ReadOptions, Sheet
from talweg.fitting.columns import find_column
from talweg.native.kernel import Floats

_UNCLEAR = "it is unclear whether {!r} has decimals or thousands. Give --decimal . or --decimal ,"
_REFUSED = {UNSAVED: "the formula has no saved value. Open the file in a spreadsheet, and save it."}
_REFUSED |= dict.fromkeys(['"', "''", "”", "〃"], "write the value in place of the ditto mark.")


class DataTable(Mapping[str, Floats]):
    """Maps the name of each column to its numbers, with NaN where a cell is empty.

    `rows` has the row of the file that each of them came from, counted from 1.
    """

    def __init__(self, sheet: Sheet, options: ReadOptions) -> None:
        self.source, self._names, self._sheet = sheet.source, sheet.header.names, sheet
        cells, self._options, self._labels = sheet.cells, options, dict[str, Any]()
        if (is_skipped := options.skip(cells.index)).any():
            cells = cells[~is_skipped].reindex(cells.index)
        self._columns = [DataColumn(column, options.decimal) for _, column in cells.items()]
        is_data, self._left_out = select_rows(sheet, self._columns, options)
        self._kept = slice(None) if is_data.all() else is_data
        self.rows = cells.index[self._kept]
        if not len(self.rows):
            raise ValueError(f"{self.source} {NO_TABLE}")
        if sheet.separator:  # Text is read with a spare column.
            self._refuse_lengths(self.rows[self._columns[-1].is_filled[self._kept]], "more")

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys(filter(None, self._names)))

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __getitem__(self, name: str) -> Floats:
        """Return a column as numbers, or raise an error that names a cell that is not one."""
        column = self.column(name)
        numbers = column.numbers[self._kept]
        if column.has_text:
            self._check_text(name, column, numbers)
        if np.isnan(numbers).all():
            raise ValueError(f"{self.source}: the column {name!r} is empty.")
        return numbers

    def _check_text(self, name: str, column: DataColumn, numbers: Floats) -> None:
        """Refuse a cell that is no number, or that can be read as two different ones."""
        text = column.text.reindex(self.rows, fill_value="")
        if not column.mark:
            is_marked = map_distinct(text, AMBIGUOUS.fullmatch, bool).to_numpy()
            has_whole = bool(np.any(~is_marked & (numbers % 1 == 0) & (numbers != 0)))
            shown = {self._sheet.mark, *(other.mark for other in self._columns)} - {""}
            if cell := find_ambiguous(text[is_marked], has_whole, shown, self._sheet.separator):
                raise self.error_at(text.eq(cell).idxmax(), name, _UNCLEAR.format(cell))
        text = text[np.isnan(numbers)]
        if len(rows := text.index[~map_distinct(text, is_missing, bool)]):
            cell, skip = text[rows[0]], f"--skip {format_rows(rows)}, or --skip {rows[0]}-"
            hint = " with the decimal mark of the others" if is_number(cell) else ""
            problem = (
                f"{cell!r:.60} is not a number{hint}. To leave it out, give {skip} for the rest."
            )
            raise self.error_at(rows[0], name, _REFUSED.get(cell, problem))

    def select(self, values: Any) -> Any:
        """Return the entries of a `DataColumn`'s array that belong to the rows of data."""
        return values[self._kept]

    def find(self, name: str) -> str:
        """Return the column that the user means by `name`."""
        return name if name and name in self else find_column(name, list(self))

    def column(self, name: str) -> DataColumn:
        if self._names.count(name) > 1:
            raise ValueError(f"{self.source} has several columns named {name!r}.")
        return dict(zip(self._names, self._columns))[name]

    def labels(self, name: str, known: Container[str] = ()) -> Any:
        """Return a column as labels. Those `known` at the first call keep their spelling."""
        if name not in self._labels:
            cells = self._sheet.as_written(self._columns.index(self.column(name)))
            text = stripped(cells[self._kept])
            for row in text.index[text.isin(_REFUSED)]:
                raise self.error_at(row, name, _REFUSED[text[row]])
            self._labels[name] = merge_spellings(text, name, known)
        return self._labels[name]

    def has_gap(self, names: Iterable[str]) -> Any:
        """Return for each row whether one of these columns lacks a number."""
        return np.any([np.isnan(self[name]) for name in names], axis=0)

    def report_rows(self, has_gap: Any) -> dict[str, Any]:
        """Say which rows are used and why the others are not, and return that for the JSON."""
        sheet, used, gaps = self._sheet, self.rows[~has_gap], self.rows[has_gap]
        self._check_lengths(used)
        reasons = self._left_out | {"gaps": gaps}
        left_out = {why: rows for why, rows in reasons.items() if len(rows)}
        show_note(
            f"{self.source}: using {describe_rows(used)}; the header is row {sheet.header.row}."
        )
        for why, rows in left_out.items():
            show_note(f"Left out: {describe_rows(rows)} ({why}).")
        table: dict[str, Any] = {"sheet": sheet.name, "header_row": sheet.header.row}
        table |= {"used": spans(used), "left_out": {why: spans(r) for why, r in left_out.items()}}
        omitted = np.union1d(gaps, left_out.get(SUMMARY, gaps))
        return {"omitted_rows": omitted.tolist(), "table": table}

    def error_at(self, row: int, name: str, problem: str) -> ValueError:
        return ValueError(f"{self.source}, row {row}, column {name!r}: {problem}")

    def _check_lengths(self, rows: Any) -> None:
        """Refuse rows whose cells may have moved to other columns.

        A gap in a last column of numbers may hide that a row lacks another cell, or holds 1,000.
        """
        sheet, width, at = self._sheet, len(self._names), rows - self._sheet.header.row - 1
        last = self._columns[width - 1]
        if last.is_filled[at].all() or not sheet.count_cells:
            return
        if last.is_numeric or sheet.separator == SPACES:
            counts = sheet.count_cells(rows)
            for count in np.unique(counts[counts < width]):
                # The last cell of a short row belongs to the column whose values are nearer.
                own, right = (column.numbers for column in self._columns[count - 1 : count + 1])
                short, longer = counts == count, at[(counts > count) & ~np.isnan(right[at])]
                own, right = (_distance(own[at[short]], x[longer]) for x in (own, right))
                self._refuse_lengths(rows[short][~(own < right)], "fewer")
            self._refuse_lengths(rows[counts > max(width, counts.min())], "more")

    def _refuse_lengths(self, rows: Any, how: str) -> None:
        if len(rows := rows[~self._options.keep(rows)]):
            raise ValueError(
                f"{self.source}, {describe_rows(rows)}: there are {how} cells than the header's "
                f"{len(self._names)}. Mend that, or give --skip or --keep {format_rows(rows)}."
            )


def _distance(values: Floats, others: Floats) -> Floats:
    """Return how far each value lies outside the range of the `others`."""
    low, high = np.fmin.reduce(others, initial=np.inf), np.fmax.reduce(others, initial=-np.inf)
    return np.maximum(0, np.maximum(low - values, values - high))
