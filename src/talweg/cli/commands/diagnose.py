"""`talweg diagnose`."""

from collections.abc import Sequence

import click

from talweg.cli.command import Command
from talweg.cli.options import BOUNDS, CONSTRAINTS, JSON, OBJECTIVE_HELP, option
from talweg.cli.problem import read_problem
from talweg.cli.solving import finish, solving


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
    """Test a given point for optimality, and classify it.

    For example: talweg diagnose "x^2 - y^2" --at 0,0

    Exits with 0 at a minimum, 1 elsewhere and 2 on bad input.
    """
    import talweg

    with solving(as_json):
        problem = read_problem(objective, at, bounds, constraints, option="--at")
        assert problem.x0 is not None  # `--at` is required.
        result = talweg.diagnose(
            problem.fun, problem.x0, bounds=problem.bounds, constraints=problem.constraints, tol=tol
        )
    finish(result, as_json)
