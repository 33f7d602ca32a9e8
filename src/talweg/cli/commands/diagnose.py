"""`talweg diagnose`."""

from collections.abc import Sequence

import click

from talweg.cli.command import Command
from talweg.cli.options import BOUNDS, CONSTRAINTS, JSON, OBJECTIVE_HELP, option
from talweg.cli.solving import finish, solving
from talweg.cli.task import read_task


@click.command(cls=Command, epilog=OBJECTIVE_HELP)
@click.argument("objective")
@option("--at --start at", "POINT", "The point: 1,1 or x=1,y=1.", required=True)
@BOUNDS
@CONSTRAINTS
@option("--tol", "X", "The tolerance of the search that found it.", type=float)
@JSON
def diagnose(
    objective: str,
    at: str,
    bounds: Sequence[str],
    constraints: Sequence[str],
    tol: float | None,
    as_json: bool,
) -> None:
    """Say what kind of point this is, whoever found it.

    For example: talweg diagnose "x^2 - y^2" --at 0,0

    Exits with 0 at a minimum, 1 elsewhere and 2 on bad input.
    """
    import talweg

    with solving(as_json):
        task = read_task(objective, at, bounds, constraints, option="--at")
        result = talweg.diagnose(
            task.fun, task.x0, bounds=task.bounds, constraints=task.constraints, tol=tol
        )
    finish(result, as_json)
