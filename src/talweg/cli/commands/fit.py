"""`talweg fit`."""

import math
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from talweg.cli.command import Command, exit_with
from talweg.cli.destinations import check_outputs
from talweg.cli.options import DEVICE, FILE_HELP, JSON, TABLE, flag, option
from talweg.cli.output import show, show_json, show_table
from talweg.cli.parsing import read_bounds, read_named, read_names, read_point
from talweg.plotting.formatting import one_line

if TYPE_CHECKING:
    from talweg.batch.fitting.result import FitBatch
    from talweg.cli.tables import DataTable

_PROFILED = ("x", "stderr", "chi_square", "level", "intervals", "endings")
"""What the JSON of a group takes from its profiles, which may have moved it."""


@click.command(cls=Command, epilog=FILE_HELP)
@click.argument("file")
@click.argument("formula")
@option("--start", "VALUES", "Initial values, as a=1,b=0.5. The others are searched for.")
@option("--sigma", "COLUMN", "The standard deviation of each response.")
@option("--sigma-x", "COLUMN", "That of the predictor: a column or a number, or as t=dt for each.")
@flag("--absolute-sigma", "Treat sigma as absolute, not as relative weights.")
@option("--bounds", "RANGES", "Bounds, as a=0:10,b=0: or 0: for all.", multiple=True)
@option("--fix", "VALUES", "Fixed parameters, as c=0.")
@option("--tie", "FORMULAS", "Tied parameters, as w2=w1,a2=a1/2.", multiple=True)
@option("--by", "COLUMN", "Fit each group of rows separately.")
@option("--shared", "NAMES", "With --by, parameters that all groups share.", multiple=True)
@option(
    "--loss", "NAME", "poisson for counts, or soft_l1, huber, cauchy, arctan.", default="linear"
)
@option("--f-scale", "X", "The residual at which a robust loss sets in.", default=1.0)
@option("--level", "P", "The confidence level of the intervals and band.", default=0.95)
@flag("--profile", "Find the intervals from the profile likelihood.")
@DEVICE
@TABLE
@option("--plot", "FILE", "Draw the data, fit and residuals: .png, .svg or .pdf.")
@JSON
def fit(
    file: str,
    formula: str,
    start: str | None,
    sigma: str | None,
    sigma_x: str | None,
    bounds: Sequence[str],
    fix: str | None,
    tie: Sequence[str],
    by: str | None,
    shared: Sequence[str],
    level: float,
    profile: bool,
    device: str | None,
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

    if by is not None and (plot or sigma_x):
        raise ValueError(f"{'--plot' if plot else '--sigma-x'} is for one fit, and not for --by.")
    if shared and (by is None or profile):
        raise ValueError("--shared needs --by, and does not go with --profile.")
    if device is not None and by is None:
        raise ValueError("--device is for a batch of fits, and needs --by.")
    check_outputs({"--plot": plot}, [file])
    keywords["p0"] = None if start is None else read_point(start, "--start")
    keywords |= {"bounds": _read_fit_bounds(bounds), "fixed": _read_fixed(fix)}
    keywords |= {"tied": read_named(tie, "--tie"), "nan_policy": "omit"}
    mentioned = " ".join(filter(None, (formula, sigma, sigma_x, by)))
    table = read_table(file, ReadOptions(mentioned, **table_options))
    keywords["sigma"] = sigma and _checked_sigma(table, sigma)
    if keywords["loss"] == "poisson":
        _check_counts(table, formula)
    shown = _Shown(level, profile, as_json)
    if by is None:
        keywords["sigma_x"] = sigma_x and _read_sigma_x(sigma_x)
        exit_with(_fit_all(formula, table, keywords, shown, plot))
    keywords |= {"shared": read_names(shared), "device": device}
    exit_with(_fit_groups(formula, table, keywords, table.find(by), shown))


class _Shown(NamedTuple):
    level: float
    profile: bool
    as_json: bool


def _read_sigma_x(text: str) -> Any:
    """Return a number or a column's name, or a dict of those by predictor."""
    if "=" in text:
        return {name: _read_sigma_x(own) for name, own in read_named([text], "--sigma-x").items()}
    with suppress(ValueError):
        return float(text)
    return text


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


def _check_counts(table: "DataTable", formula: str) -> None:
    """Say in which row the response is negative, if it is in any."""
    from talweg.fitting.formulas import response_in

    if response := response_in(formula, table):
        counts, columns = response
        if (is_wrong := counts.real < 0).any():
            i = int(is_wrong.argmax())
            problem = f"with --loss poisson, a count cannot be negative, but is {counts[i]:g}."
            raise table.error_at(table.rows[i], columns[0], problem)


def _fit_all(
    formula: str, table: "DataTable", keywords: dict[str, Any], shown: _Shown, plot: str | None
) -> bool:
    import talweg

    result = talweg.fit(formula, table, **keywords)
    rows_report = table.report_rows(table.has_gap(result.labels.columns))
    level, profile, as_json = shown
    with warnings.catch_warnings(action="ignore"):  # The message tells of a better fit.
        view = (result.to_json if as_json else result.report)(level, profile=profile)
    if isinstance(view, dict):
        show_json(view | rows_report)
    else:
        show(view)
    if plot is not None:
        from talweg.plotting.style import off_screen, save_figure

        with off_screen():
            save_figure(result.plot(level), plot)
    return result.success


def _fit_groups(
    formula: str, table: "DataTable", keywords: dict[str, Any], by: str, shown: _Shown
) -> bool:
    import numpy as np

    import talweg

    labels = table.labels(by).to_numpy()
    if not any(labels):
        raise ValueError(f"{table.source}: the column {by!r} is empty.")
    fits = talweg.fit_many(formula, table, by=np.where(labels == "", None, labels), **keywords)
    rows_report = table.report_rows(table.has_gap(fits.columns) | (labels == ""))
    profiles = _group_profiles(fits, shown.level) if shown.profile else []
    if shown.as_json:
        data = fits.to_json()
        for group, own in zip(data["fits"], profiles):
            group |= {key: own.to_json(shown.level, profile=True)[key] for key in _PROFILED}
        show_json(data | {"by": by} | rows_report)
    else:
        _show_groups(fits, by, "deviance" if keywords["loss"] == "poisson" else "chi-square")
        for label, own in zip(fits.groups or (), profiles):
            show(f"\n{by} {one_line(label)}\n{own.report(shown.level, profile=True)}")
    return bool(fits.success.all())


def _group_profiles(fits: "FitBatch", level: float) -> list[Any]:
    """Return the fit of each group, with its profile intervals found."""
    singles: list[Any] = list(fits)
    with warnings.catch_warnings(action="ignore"):  # Its message tells of a better fit.
        for single in singles:
            single.intervals(level, profile=True)
    return singles


def _show_groups(fits: "FitBatch", by: str, statistic: str) -> None:
    """Print each group's parameters with their standard errors, and what went wrong with any."""
    from talweg.lab.views.table import Column, Table

    groups, rows = fits.groups or [], []
    headings = [by, *fits.names, statistic, "dof", "verdict"]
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
    if fits.shared:
        show(f"All groups share {', '.join(fits.shared)}. {fits.message}")
    for i, error in fits.exceptions.items():
        show(f"{one_line(groups[i])}: {error}")


def _format_estimate(value: float, error: float) -> str:
    return f"{value:.7g}" if math.isnan(error) else f"{value + 0.0:.7g} ± {error:.3g}"
