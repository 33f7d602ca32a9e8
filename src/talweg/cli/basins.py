"""`talweg basins`."""

from typing import Annotated

import typer

from talweg.cli import study
from talweg.cli.readers import read_method
from talweg.cli.task import BoundsOption, JsonOption, ObjectiveArgument, read_task


def basins(
    objective: ObjectiveArgument,
    method: Annotated[str, typer.Option(metavar="NAME", help="As newton or gd:lr=0.01.")] = "bfgs",
    out: study.OutOption = None,
    box: study.BoxOption = None,
    size: Annotated[
        int | None, typer.Option(metavar="N", help="The starts along a side. By default 512.")
    ] = None,
    start: Annotated[
        str | None, typer.Option(metavar="POINT", help="For a slice: where the others start.")
    ] = None,
    variables: study.SliceOption = None,
    bounds: BoundsOption = None,
    tol: study.TolOption = None,
    maxiter: study.MaxiterOption = None,
    option: study.OptionsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Map which minimum a method reaches from each start.

    For example: talweg basins himmelblau --method newton --out basins.png

    Exits with 0 whatever the verdicts are, and with 2 on bad input.
    """
    import talweg

    study.check_files(talweg.Basins, out or [])
    with study.studying(as_json):
        task = read_task(objective, start, bounds, keep_landscape=True, needs_point=False)
        found = talweg.basins(
            **task._asdict(),
            method=read_method(method),
            box=study.read_box(box),
            size=size,
            variables=study.read_slice(variables),
            options=study.read_shared(option, tol, maxiter),
            progress=True,
        )
    study.finish(found, as_json, out or [])
