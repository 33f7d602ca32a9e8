"""A table of results in each format. Users' text stays text in all of them."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from html import escape
from typing import Any, NamedTuple

from talweg.plotting.formatting import one_line
from talweg.storage import Stored
from talweg.storage.schema import Data, Schema

_IN_LATEX = {char: f"\\{char}" for char in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # After the \\ that ends a row, these two would be read as its arguments.
    "*": "{*}",
    "µ": r"\ensuremath{\mu}",
    "π": r"\ensuremath{\pi}",
    "−": "-",
    "√": r"\ensuremath{\surd}",
}


class Column(NamedTuple):
    """`key` names the column for programs, and `heading` for people. Text has no `format`."""

    key: str
    heading: str
    format: Callable[[Any], str] | None = None


@dataclass(frozen=True)
class Table(Stored):
    """Rows of plain values. CSV and JSON keep every digit, and the other formats round.

    Attributes
    ----------
    columns : sequence of Column
        Each has a `key` for programs and a `heading` for people.
    rows : sequence of dict
        The values of each row, by the keys of the columns.

    Examples
    --------
    >>> import talweg as tw
    >>> table = tw.compare("x^2 + 5y^2", [5, 5], ["newton"]).table
    >>> table.rows[0]["verdict"], table.to_csv().split(",")[:2]
    ('minimum', ['method', 'iterations'])
    """

    columns: Sequence[Column]
    rows: Sequence[Mapping[str, Any]]

    _kind = "Table"
    _schema = Schema("columns rows")

    def cells(self) -> list[list[str]]:
        """Return the headings and then each row, as people read them."""
        body = [[_cell(column, row[column.key]) for column in self.columns] for row in self.rows]
        return [[one_line(column.heading) for column in self.columns], *body]

    def to_text(self) -> str:
        return "\n".join("  ".join(line).rstrip() for line in self._aligned(self.cells()))

    def to_markdown(self) -> str:
        lines = self._aligned([list(map(_in_markdown, line)) for line in self.cells()])
        dashes = ["-" * max(3, len(heading) - 1) for heading in lines[0]]
        rule = [f"{d}:" if column.format else f":{d}" for d, column in zip(dashes, self.columns)]
        return "".join(f"| {' | '.join(line)} |\n" for line in (lines[0], rule, *lines[1:]))

    def to_latex(self) -> str:
        """Return a `tabular`, which needs no package."""
        escaped = [[cell.translate(str.maketrans(_IN_LATEX)) for cell in c] for c in self.cells()]
        head, *body = (" & ".join(line) + r" \\" for line in self._aligned(escaped))
        begin = rf"\begin{{tabular}}{{{''.join('r' if c.format else 'l' for c in self.columns)}}}"
        return "\n".join(
            [begin, r"\hline", head, r"\hline", *body, r"\hline", r"\end{tabular}", ""]
        )

    def to_csv(self) -> str:
        keys = [column.key for column in self.columns]
        return csv_lines([key, *(row[key] for row in self.rows)] for key in keys)

    def to_html(self, colours: Sequence[str] = ()) -> str:
        """Return a `table`, with a dot before each row if there are `colours`."""
        lines = []
        # A narrow page has no row of headings, and shows each beside its cell.
        attributes = [
            f'style="text-align:{"right" if column.format else "left"}" '
            f'data-heading="{escape(one_line(column.heading))}"'
            for column in self.columns
        ]
        for i, line in enumerate(self.cells()):
            cells, tag = list(map(escape, line)), "td" if i else "th"
            if i and colours:
                cells[0] = f'<span style="color:{colours[i - 1]}">●</span>&nbsp;{cells[0]}'
            row = (f"<{tag} {own}>{cell}</{tag}>" for own, cell in zip(attributes, cells))
            lines.append(f"<tr>{''.join(row)}</tr>")
        return f"<table><thead>{lines[0]}</thead><tbody>{''.join(lines[1:])}</tbody></table>"

    def _store(self) -> Data:
        """A format is code, so the texts that it gives for these rows are stored in its place."""
        columns = [
            (c.key, c.heading, c.format and [_cell(c, row[c.key]) for row in self.rows])
            for c in self.columns
        ]
        return super()._store() | {"columns": columns}

    def _restore(self, data: Data) -> None:
        columns = []
        for key, heading, texts in data["columns"]:
            known = dict(zip((repr(row[key]) for row in data["rows"]), texts or ()))
            columns.append(Column(key, heading, None if texts is None else partial(_text, known)))
        super()._restore(data | {"columns": columns})

    def _aligned(self, lines: list[list[str]]) -> list[list[str]]:
        widths = [max(map(len, cells)) for cells in zip(*lines)]
        pads = [str.rjust if column.format else str.ljust for column in self.columns]
        return [[pad(cell, w) for pad, cell, w in zip(pads, line, widths)] for line in lines]


def csv_lines(columns: Iterable[Sequence[Any]]) -> str:
    """Return the rows of these columns as CSV, in which no text is a spreadsheet's formula."""
    text, safe = io.StringIO(), []
    for column in columns:
        words = {cell: _in_csv(cell) for cell in set(column) if isinstance(cell, str)}
        safe.append([words.get(cell, cell) if cell == cell else None for cell in column])
    csv.writer(text, lineterminator="\n").writerows(zip(*safe))
    return text.getvalue()


def _cell(column: Column, value: Any) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool) and column.format is None:
        return "yes" if value else ""
    return one_line((column.format or str)(value))


def _text(known: Mapping[str, str], value: Any) -> str:
    """Format a value of a table that was pickled."""
    return known.get(repr(value), str(value))


def _in_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&$~^]", r"\\\g<0>", text)


def _in_csv(text: str) -> str:
    # A spreadsheet would run a cell that begins so as a formula.
    is_formula = text.lstrip().startswith(("=", "+", "-", "@"))
    return one_line(f"'{text}" if is_formula else text)
