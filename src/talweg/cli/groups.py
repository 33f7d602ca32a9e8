"""The report of `talweg fit --by`: a line for each group."""

import math
from typing import TYPE_CHECKING

from rich.table import Table

from talweg.cli.output import console

if TYPE_CHECKING:
    from talweg.many.fit_result import FitBatch


def show_groups(fits: "FitBatch", by: str) -> None:
    """Print each group's parameters with their standard errors, and what went wrong with any."""
    table = Table(box=None, pad_edge=False)
    for heading in (by, *fits.names, "chi-square", "dof", "verdict"):
        table.add_column(heading, no_wrap=True)
    columns = [zip(fits.params[name].tolist(), fits.errors[name].tolist()) for name in fits.names]
    for i, (label, *parameters) in enumerate(zip(fits.groups or (), *columns)):
        if math.isfinite(fits.chi_square[i]):
            cells = [*map(_estimate, parameters), f"{fits.chi_square[i]:.6g}", f"{fits.dof[i]:.0f}"]
        else:
            cells = [""] * (len(parameters) + 2)
        table.add_row(label, *cells, str(fits.verdict[i]))
    screen = console()
    screen.width = 10_000  # A number is never cut short.
    screen.print(table)
    counts = ", ".join(f"{count:,} {verdict}" for verdict, count in fits.counts.items())
    screen.print(f"\nGroups: {counts}. After ± comes the standard error.")
    for i, error in fits.exceptions.items():
        screen.print(f"{(fits.groups or ())[i]}: {error}")


def _estimate(parameter: tuple[float, float]) -> str:
    value, error = parameter
    if math.isnan(error):
        return f"{value:.7g}"
    return f"{value + 0.0:.7g} ± {error:.3g}"
