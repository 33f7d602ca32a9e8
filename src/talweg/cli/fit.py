"""`talweg fit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from talweg.cli.command import Status
from talweg.cli.output import console, show_json
from talweg.cli.readers import read_bounds, read_point
from talweg.cli.task import JsonOption

if TYPE_CHECKING:
    from talweg.cli.tables import Table
    from talweg.fitting.result import Fit

_LISTED = 10
"""How many of the rows that were left out are named."""


def fit(
    data: Annotated[
        str, typer.Argument(metavar="FILE", help="CSV, TSV, text or xlsx; - for standard input.")
    ],
    formula: Annotated[
        str,
        typer.Argument(
            metavar="FORMULA",
            help="As y ~ a*exp(-b*t) + c. Names that are columns are data, the rest parameters.",
        ),
    ],
    start: Annotated[
        str | None,
        typer.Option(metavar="VALUES", help="As a=1,b=0.5. What is not given is searched for."),
    ] = None,
    sigma: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The standard deviation of each response.")
    ] = None,
    absolute_sigma: Annotated[
        bool,
        typer.Option(
            "--absolute-sigma", metavar="", help="Take sigma as it is, not as relative weights."
        ),
    ] = False,
    bounds: Annotated[
        list[str] | None, typer.Option(metavar="RANGES", help="As a=0:10,b=0: or 0: for all.")
    ] = None,
    fix: Annotated[
        str | None, typer.Option(metavar="VALUES", help="Parameters to hold, as c=0.")
    ] = None,
    by: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Fit each group of rows on its own.")
    ] = None,
    loss: Annotated[
        str, typer.Option(metavar="NAME", help="Against outliers: soft_l1, huber, cauchy, arctan.")
    ] = "linear",
    f_scale: Annotated[
        float, typer.Option(metavar="X", help="The residual from which the loss gives way.")
    ] = 1.0,
    level: Annotated[float, typer.Option(metavar="P", help="Of the intervals and band.")] = 0.95,
    sheet: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="In an xlsx file. By default, the one that fits."),
    ] = None,
    plot: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Draw the data, fit and residuals: .png, .svg or .pdf."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Fit a formula to a table, with error bars.

    For example: talweg fit data.csv "y ~ a*exp(-b*t) + c"

    Exits with 0 on success, 1 without it and 2 on bad input.
    """
    import talweg
    from talweg.cli.tables import read_table

    if plot is not None and by is not None:
        raise ValueError("--plot draws one fit, so it does not go with --by.")
    if plot is not None:
        _check_plot(plot, data)
    p0 = None if start is None else read_point(start, "--start")
    table = read_table(data, f"{formula} {sigma or ''} {by or ''}", sheet)
    how: dict[str, Any] = {
        "p0": p0,
        "sigma": sigma and _checked_sigma(table, sigma),
        "absolute_sigma": absolute_sigma,
        "bounds": _sides(read_bounds(bounds)) if bounds else None,
        "fixed": _fixed(fix),
        "loss": loss,
        "f_scale": f_scale,
        "nan_policy": "omit",
    }
    if by is not None:
        _fit_groups(formula, table, by, how, as_json)
    found = talweg.fit(formula, table, **how)
    _show(found, _incomplete_rows(table, found.labels.columns), level, as_json)
    if plot is not None:
        from talweg.lab.style import off_screen, save_figure

        with off_screen():
            save_figure(found.plot(level), plot)
    raise typer.Exit(Status.SUCCESS if found.success else Status.NO_SUCCESS)


def _fit_groups(
    formula: str, table: "Table", by: str, how: dict[str, Any], as_json: bool
) -> NoReturn:
    import talweg
    from talweg.cli.groups import show_groups
    from talweg.fitting.columns import find_column

    labels = table.texts(by := find_column(by, list(table)))
    if not any(labels):
        raise ValueError(f"{table.source}: the column {by!r} is empty.")
    fits = talweg.fit_many(formula, table, by=labels, **how)
    unlabelled = (row for row, label in zip(table.rows.tolist(), labels) if label is None)
    omitted = sorted({*_incomplete_rows(table, fits.columns), *unlabelled})
    if as_json:
        show_json(fits.to_json() | {"by": by, "omitted_rows": omitted})
    else:
        show_groups(fits, by)
        console().print(_left_out(omitted), end="\n" * bool(omitted))
    raise typer.Exit(Status.SUCCESS if fits.success.all() else Status.NO_SUCCESS)


def _left_out(omitted: list[int]) -> str:
    rows = ", ".join(map(str, omitted[:_LISTED])) + (", ..." if omitted[_LISTED:] else "")
    return rows and f"Left out for missing values: row{'s' * (len(omitted) > 1)} {rows}."


def _check_plot(plot: Path, data: str) -> None:
    from talweg.files import check_destination

    if plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ValueError(f"--plot: the name must end in .png, .svg or .pdf, unlike {plot.name!r}.")
    if plot.resolve() == Path(data).resolve():
        raise ValueError("--plot would overwrite the data.")
    try:
        check_destination(plot)
    except OSError as error:
        raise ValueError(f"--plot: {error}") from None


def _checked_sigma(table: "Table", name: str) -> str:
    """Return the column with this name, or say in which row it is not positive."""
    from talweg.fitting.columns import find_column

    column = find_column(name, list(table))
    if (is_wrong := table[column] <= 0).any():
        i = int(is_wrong.argmax())
        raise table.error_at(i, column, f"sigma must be positive, but is {table[column][i]:g}.")
    return column


def _sides(ranges: Any) -> Any:
    """Return ranges in order as (lower, upper)."""
    return ranges if isinstance(ranges, dict) else tuple(zip(*ranges))


def _fixed(text: str | None) -> dict[str, float]:
    values = {} if text is None else read_point(text, "--fix")
    if not isinstance(values, dict):
        raise ValueError("--fix: give each value a name, as in c=0.")
    return values


def _incomplete_rows(table: "Table", columns: tuple[str, ...]) -> list[int]:
    import numpy as np

    return table.rows[np.isnan([table[column] for column in columns]).any(axis=0)].tolist()


def _show(found: "Fit", omitted: list[int], level: float, as_json: bool) -> None:
    if as_json:
        show_json(found.to_json(level) | {"omitted_rows": omitted})
        return
    text = found.report(level)
    if omitted:
        text += f"\n{_left_out(omitted)}"
    console().print(text, soft_wrap=True)
