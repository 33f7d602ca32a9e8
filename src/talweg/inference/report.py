"""The text report of a fit."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations
from textwrap import fill
from typing import NamedTuple

from talweg.native.kernel import Floats

_MAX_CORRELATIONS = 10
_MIN_CORRELATION = 0.1  # The smallest magnitude that a report lists.


class Row(NamedTuple):
    """One parameter. `remark` says if it is fixed, tied or the like."""

    name: str
    value: float
    error: float
    low: float
    high: float
    remark: str


class Facts(NamedTuple):
    """What one kind of fit adds to its report: lines under the title, figures, and last notes."""

    heading: list[str]
    statistics: list[tuple[str, str]]
    notes: list[str]


class FitReport(NamedTuple):
    """The parameters of a fit, with confidence intervals that are called `kind`."""

    title: str
    success: bool
    verdict: str
    message: str
    kind: str
    rows: list[Row]
    correlation: Floats
    facts: Facts

    def text(self) -> str:
        title = f"Fit of {self.title}"
        title = title if self.success else f"NO FIT of {self.title} ({self.verdict})"
        header = ["parameter", "value", "standard error", self.kind, ""]
        table = _aligned([header, *map(_cells, self.rows)])
        statistics = _aligned([*self.facts.statistics, *self._correlations()])
        notes = [fill(note, 88, break_on_hyphens=False) for note in self._notes()]
        blocks = [title, *self.facts.heading], table, statistics, notes
        return "\n\n".join("\n".join(block) for block in blocks)

    def summary(self) -> list[tuple[str, str]]:
        rows = [("verdict", str(self.verdict)), ("model", self.title)]
        for name, value, error, _, remark in map(_cells, self.rows):
            rows.append((name, value + f" ± {error}" * bool(error) + f", {remark}" * bool(remark)))
        return [*rows, *self.facts.statistics, ("message", self.message)]

    def _correlations(self) -> Iterator[list[str]]:
        matrix, rows = self.correlation, self.rows
        untied = [i for i, row in enumerate(rows) if not row.remark.startswith("tied")]
        pairs = [pair for pair in combinations(untied, 2) if abs(matrix[pair]) >= _MIN_CORRELATION]
        for i, j in sorted(pairs, key=lambda pair: -abs(matrix[pair]))[:_MAX_CORRELATIONS]:
            yield [f"correlation of {rows[i].name} and {rows[j].name}", f"{matrix[i, j]:+.4f}"]

    def _notes(self) -> Iterator[str]:
        yield self.message
        if not self.success:
            return
        if weak := [row.name for row in self.rows if abs(row.value) < row.error < math.inf]:
            yield f"Poorly determined, with a standard error above the value: {', '.join(weak)}."
        if any(row.remark.startswith("at a bound") for row in self.rows):
            yield "At a bound, a standard error is only a rough guide."
        yield from self.facts.notes


def _cells(row: Row) -> list[str]:
    digits = _digits(row.value, row.error)
    error = f"{row.error:.4g}" if math.isfinite(row.error) else "unknown"
    has_interval = math.isfinite(row.low) or math.isfinite(row.high) or "open" in row.remark
    interval = f"{row.low:.{digits}g} to {row.high:.{digits}g}" if has_interval else ""
    if row.remark == "fixed":
        error = interval = ""
    elif row.remark.startswith("not determined"):
        error = ""
    return [row.name, f"{row.value + 0.0:.{digits}g}", error, interval, row.remark]


def _digits(value: float, error: float) -> int:
    """Return enough significant digits to show three of the error."""
    if not (value and 0 < error < math.inf):
        return 10
    return min(max(7, 3 + math.ceil(math.log10(abs(value)) - math.log10(error))), 15)


def _aligned(rows: list[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
