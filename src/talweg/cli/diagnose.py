"""`talweg diagnose`."""

from typing import Annotated

import typer

from talweg.cli.report import finish, solving
from talweg.cli.task import (
    BoundsOption,
    ConstraintsOption,
    JsonOption,
    ObjectiveArgument,
    read_task,
)


def diagnose(
    objective: ObjectiveArgument,
    at: Annotated[
        str, typer.Option("--at", "--start", metavar="POINT", help="The point: 1,1 or x=1,y=1.")
    ],
    bounds: BoundsOption = None,
    subject_to: ConstraintsOption = None,
    tol: Annotated[
        float | None, typer.Option(metavar="X", help="The tolerance of the search that found it.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Say what kind of point this is, whoever found it.

    For example: talweg diagnose "x^2 - y^2" --at 0,0

    Exits with 0 at a minimum, 1 elsewhere and 2 on bad input.
    """
    import talweg

    with solving(as_json):
        task = read_task(objective, at, bounds, subject_to, option="--at")
        result = talweg.diagnose(
            task.fun, task.x0, bounds=task.bounds, constraints=task.constraints, tol=tol
        )
    finish(result, as_json)
