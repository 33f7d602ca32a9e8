"""`talweg fit`."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from talweg.cli.command import Command, exit_with
from talweg.cli.destinations import check_outputs
from talweg.cli.options import FILE_HELP, JSON, TABLE, flag, option
from talweg.cli.output import show, show_json, show_table
from talweg.cli.parsing import read_bounds, read_point

if TYPE_CHECKING:
    from talweg.batch.fitting.result import FitBatch
    from talweg.cli.tables import DataTable


@click.command(cls=Command, epilog=FILE_HELP)
@click.argument("file")
@click.argument("formula")
@option("--start", "VALUES", "Initial values, as a=1,b=0.5. The others are searched for.")
@option("--sigma", "COLUMN", "The standard deviation of each response.")
@flag("--absolute-sigma", "Treat sigma as absolute, not as relative weights.")
@option("--bounds", "RANGES", "Bounds, as a=0:10,b=0: or 0: for all.", multiple=True)
@option("--fix", "VALUES", "Fixed parameters, as c=0.")
@option("--by", "COLUMN", "Fit each group of rows separately.")
@option("--loss", "NAME", "A robust loss: soft_l1, huber, cauchy, arctan.", default="linear")
@option("--f-scale", "X", "The residual at which a robust loss sets in.", default=1.0)
@option("--level", "P", "The confidence level of the intervals and band.", default=0.95)
@TABLE
@option("--plot", "FILE", "Draw the data, fit and residuals: .png, .svg or .pdf.")
@JSON
def fit(
    file: str,
    formula: str,
    start: str | None,
    sigma: str | None,
    bounds: Sequence[str],
    fix: str | None,
    by: str | None,
    level: float,
    table_options: dict[str, Any],
    plot: str | None,
    as_json: bool,
    **keywords: Any,
) -> None:
    """Fit a formula to a table, with error bars.

    For example: talweg fit data.csv "y ~ a*exp(-b*t) + c"

    Names in the formula that are columns are data, and the rest are parameters.

    Exits with 0 on success, 1 without it and 2 on bad input.
    """
    from talweg.cli.tables import ReadOptions, read_table

    if plot is not None and by is not None:
        raise ValueError("--plot draws one fit, so it does not go with --by.")
    check_outputs({"--plot": plot}, [file])
    keywords["p0"] = None if start is None else read_point(start, "--start")
    keywords |= {"bounds": _read_fit_bounds(bounds), "fixed": _read_fixed(fix)}
    keywords["nan_policy"] = "omit"
    table = read_table(file, ReadOptions(f"{formula} {sigma or ''} {by or ''}", **table_options))
    keywords["sigma"] = sigma and _checked_sigma(table, sigma)
    if by is None:
        exit_with(_fit_all(formula, table, keywords, level, plot, as_json))
    exit_with(_fit_groups(formula, table, keywords, table.find(by), as_json))


def _read_fit_bounds(texts: Sequence[str]) -> Any:
    """Return ranges by name, or in order as (lower, upper)."""
    ranges = read_bounds(texts)
    return ranges if isinstance(ranges, dict) else tuple(zip(*ranges)) or None


def _read_fixed(text: str | None) -> dict[str, float]:
    values = {} if text is None else read_point(text, "--fix")
    if not isinstance(values, dict):
        raise ValueError("--fix: give each value a name, as in c=0.")
    return values


def _checked_sigma(table: "DataTable", name: str) -> str:
    """Return the column with this name, or say in which row it is not positive."""
    column = table.find(name)
    if (is_wrong := table[column] <= 0).any():
        i = int(is_wrong.argmax())
        raise table.error_at(
            table.rows[i], column, f"sigma must be positive, but is {table[column][i]:g}."
        )
    return column


def _fit_all(
    formula: str,
    table: "DataTable",
    keywords: dict[str, Any],
    level: float,
    plot: str | None,
    as_json: bool,
) -> bool:
    import talweg

    result = talweg.fit(formula, table, **keywords)
    rows_report = table.report_rows(table.has_gap(result.labels.columns))
    if as_json:
        show_json(result.to_json(level) | rows_report)
    else:
        show(result.report(level))
    if plot is not None:
        from talweg.plotting.style import off_screen, save_figure

        with off_screen():
            save_figure(result.plot(level), plot)
    return result.success


def _fit_groups(
    formula: str, table: "DataTable", keywords: dict[str, Any], by: str, as_json: bool
) -> bool:
    import numpy as np

    import talweg

    labels = table.labels(by).to_numpy()
    if not any(labels):
        raise ValueError(f"{table.source}: the column {by!r} is empty.")
    fits = talweg.fit_many(formula, table, by=np.where(labels == "", None, labels), **keywords)
    rows_report = table.report_rows(table.has_gap(fits.columns) | (labels == ""))
    if as_json:
        show_json(fits.to_json() | {"by": by} | rows_report)
    else:
        _show_groups(fits, by)
    return bool(fits.success.all())


def _show_groups(fits: "FitBatch", by: str) -> None:
    """Print each group's parameters with their standard errors, and what went wrong with any."""
    from talweg.lab.views.table import Column, Table
    from talweg.plotting.formatting import one_line

    groups, rows = fits.groups or [], []
    headings = [by, *fits.names, "chi-square", "dof", "verdict"]
    columns = [Column(str(i), heading) for i, heading in enumerate(headings)]
    estimates = [zip(fits.params[name].tolist(), fits.errors[name].tolist()) for name in fits.names]
    for i, (label, *parameters) in enumerate(zip(groups, *estimates)):
        if math.isfinite(fits.chi_square[i]):
            cells = [_format_estimate(*parameter) for parameter in parameters]
            cells += [f"{fits.chi_square[i]:.6g}", f"{fits.dof[i]:.0f}"]
        else:
            cells = [""] * (len(parameters) + 2)
        rows.append({c.key: cell for c, cell in zip(columns, [label, *cells, fits.verdict[i]])})
    show_table(Table(columns, rows).to_text())
    counts = ", ".join(f"{count:,} {verdict}" for verdict, count in fits.counts.items())
    show(f"\nGroups: {counts}. After ± comes the standard error.")
    for i, error in fits.exceptions.items():
        show(f"{one_line(groups[i])}: {error}")


def _format_estimate(value: float, error: float) -> str:
    return f"{value:.7g}" if math.isnan(error) else f"{value + 0.0:.7g} ± {error:.3g}"
