"""A fit in words and as JSON."""

import math
from collections.abc import Iterator
from itertools import combinations
from textwrap import fill
from typing import TYPE_CHECKING, Any

from talweg.solve.result import plain_data

if TYPE_CHECKING:
    from talweg.fitting.result import Fit

JSON_VERSION = 1
_LISTED = 10
_NOTABLE = 0.1
"""How many correlations a report lists, and the least that it does."""

_AS_THEY_ARE = """
    success verdict message covariance correlation undetermined fixed at_bound chi_square
    reduced_chi_square r_squared dof points omitted derivatives nit nfev
""".split()


def as_json(fit: "Fit", level: float) -> dict[str, Any]:
    fields = {"version": JSON_VERSION, "x": fit.params, "stderr": fit.errors}
    fields |= {"level": level, "intervals": fit.intervals(level)}
    return plain_data(fields | {name: getattr(fit, name) for name in _AS_THEY_ARE})


def as_text(fit: "Fit", level: float) -> str:
    labels = fit.labels
    heading = f"Fit of {fit.title}" if fit.success else f"NO FIT of {fit.title} ({fit.verdict})"
    left_out = f", {fit.omitted:,} left out for missing values" if fit.omitted else ""
    lines = [heading, f"{fit.points:,} points{left_out}; {fit.dof:,} degrees of freedom"]
    if labels.columns:
        lines.append(f"Columns: {', '.join(map(str, labels.columns))}")
    header = ["parameter", "value", "standard error", f"{100 * level:g}% interval", ""]
    statistics = [
        ["chi-square", f"{fit.chi_square:.7g}"],
        ["reduced chi-square", f"{fit.reduced_chi_square:.7g}"],
        ["R²", f"{fit.r_squared:.8g}"],
        *_correlations(fit),
    ]
    notes = [fill(note, 88, break_on_hyphens=False) for note in _notes(fit)]
    blocks = (lines, _aligned([header, *_parameters(fit, level)]), _aligned(statistics), notes)
    return "\n\n".join("\n".join(block) for block in blocks)


def _parameters(fit: "Fit", level: float) -> Iterator[list[str]]:
    errors, intervals = fit.errors, fit.intervals(level)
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


def _correlations(fit: "Fit") -> Iterator[list[str]]:
    matrix, names = fit.correlation, fit.names
    pairs = [pair for pair in combinations(range(len(names)), 2) if abs(matrix[pair]) >= _NOTABLE]
    for i, j in sorted(pairs, key=lambda pair: -abs(matrix[pair]))[:_LISTED]:
        yield [f"correlation of {names[i]} and {names[j]}", f"{matrix[i, j]:+.4f}"]


def _notes(fit: "Fit") -> Iterator[str]:
    yield fit.message
    if not fit.success:
        return
    errors = fit.errors
    if weak := [n for n, value in fit.params.items() if abs(value) < errors[n] < math.inf]:
        yield f"Poorly determined, with a standard error above the value: {', '.join(weak)}."
    if fit.at_bound:
        yield "At a bound, a standard error is only a rough guide."
    if fit.task.absolute_sigma:
        yield "The errors take sigma as it was given."
    elif not fit.dof:
        yield "With as many parameters as points, no scatter is left to give errors."
    elif fit.task.data.weights is not None or fit.task.data.whitener is not None:
        yield "The errors take sigma as relative weights, and their size from the scatter."


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
