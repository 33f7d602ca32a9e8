"""The text report of a fit."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations
from textwrap import fill
from typing import Any, NamedTuple

from talweg.native.kernel import Floats

_MAX_CORRELATIONS = 10
_MIN_CORRELATION = 0.1  # The smallest magnitude that a report lists.


class FitReport(NamedTuple):
    """The facts of a fit, named as in `Fit`, with confidence `intervals` at a `level`."""

    title: str
    success: bool
    verdict: str
    message: str
    params: dict[str, float]
    errors: dict[str, float]
    level: float
    intervals: dict[str, tuple[float, float]]
    correlation: Floats
    undetermined: tuple[str, ...]
    fixed: tuple[str, ...]
    at_bound: tuple[str, ...]
    chi_square: float
    reduced_chi_square: float
    r_squared: float
    dof: int
    points: int
    omitted: int
    columns: tuple[Any, ...]
    absolute_sigma: bool
    is_weighted: bool
    is_poisson: bool

    def text(self) -> str:
        title = f"Fit of {self.title}"
        title = title if self.success else f"NO FIT of {self.title} ({self.verdict})"
        left_out = f", {self.omitted:,} left out for missing values" if self.omitted else ""
        lines = [title, f"{self.points:,} points{left_out}; {self.dof:,} degrees of freedom"]
        if self.columns:
            lines.append(f"Columns: {', '.join(map(str, self.columns))}")
        header = ["parameter", "value", "standard error", f"{100 * self.level:g}% interval", ""]
        table = _aligned([header, *_parameters(self)])
        statistics = _aligned([*_statistics(self), *_correlations(self)])
        notes = [fill(note, 88, break_on_hyphens=False) for note in _notes(self)]
        return "\n\n".join("\n".join(block) for block in (lines, table, statistics, notes))

    def summary(self) -> list[tuple[str, str]]:
        rows = [("verdict", str(self.verdict)), ("model", self.title)]
        for name, value, error, _, remark in _parameters(self):
            rows.append((name, value + f" ± {error}" * bool(error) + f", {remark}" * bool(remark)))
        return [*rows, *_statistics(self), ("message", self.message)]


def _statistics(fit: FitReport) -> list[tuple[str, str]]:
    name = "deviance" if fit.is_poisson else "chi-square"
    return [
        (name, f"{fit.chi_square:.7g}"),
        (f"reduced {name}", f"{fit.reduced_chi_square:.7g}"),
        ("R²", f"{fit.r_squared:.8g}"),
    ]


def _parameters(fit: FitReport) -> Iterator[list[str]]:
    errors, intervals = fit.errors, fit.intervals
    for name, value in fit.params.items():
        error, (low, high) = errors[name], intervals[name]
        digits = _digits(value, error)
        shown = f"{value + 0.0:.{digits}g}"
        if name in fit.fixed or name in fit.undetermined:
            yield [name, shown, "", "", "fixed" if name in fit.fixed else "not determined"]
        elif not math.isfinite(error):
            yield [name, shown, "unknown", "", ""]
        else:
            interval = f"{low:.{digits}g} to {high:.{digits}g}"
            yield [name, shown, f"{error:.4g}", interval, "at a bound" * (name in fit.at_bound)]


def _digits(value: float, error: float) -> int:
    """Return enough significant digits to show three of the error."""
    if not (value and 0 < error < math.inf):
        return 10
    return min(max(7, 3 + math.ceil(math.log10(abs(value)) - math.log10(error))), 15)


def _correlations(fit: FitReport) -> Iterator[list[str]]:
    matrix, names = fit.correlation, list(fit.params)
    all_pairs = combinations(range(len(names)), 2)
    pairs = [pair for pair in all_pairs if abs(matrix[pair]) >= _MIN_CORRELATION]
    for i, j in sorted(pairs, key=lambda pair: -abs(matrix[pair]))[:_MAX_CORRELATIONS]:
        yield [f"correlation of {names[i]} and {names[j]}", f"{matrix[i, j]:+.4f}"]


def _notes(fit: FitReport) -> Iterator[str]:
    yield fit.message
    if not fit.success:
        return
    errors = fit.errors
    if weak := [n for n, value in fit.params.items() if abs(value) < errors[n] < math.inf]:
        yield f"Poorly determined, with a standard error above the value: {', '.join(weak)}."
    if fit.at_bound:
        yield "At a bound, a standard error is only a rough guide."
    if fit.is_poisson:
        yield "The errors are those of Poisson counts, from the Fisher information."
    elif fit.absolute_sigma:
        yield "The errors take sigma as it was given."
    elif not fit.dof:
        yield "With as many parameters as points, no scatter is left to give errors."
    elif fit.is_weighted:
        yield "The errors take sigma as relative weights, and their size from the scatter."


def _aligned(rows: list[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
