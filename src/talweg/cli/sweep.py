"""`talweg sweep`."""

from typing import Annotated

import typer

from talweg.cli import study
from talweg.cli.readers import read_method, read_values
from talweg.cli.task import BoundsOption, JsonOption, ObjectiveArgument, read_task


def sweep(
    objective: ObjectiveArgument,
    vary: Annotated[
        list[str],
        typer.Option(
            metavar="NAME=VALUES",
            help="As momentum=0,0.5,0.9 or beta1=0:0.9:10 or lr=0.001:1:20:log. Once or twice.",
        ),
    ],
    method: Annotated[str, typer.Option(metavar="NAME", help="As adam or adam:lr=0.7.")] = "gd",
    start: Annotated[
        str | None, typer.Option(metavar="POINT", help="Where to start: -1.2,1 or x=-1.2,y=1.")
    ] = None,
    out: study.OutOption = None,
    figure: Annotated[
        str | None, typer.Option(metavar="NAME", help="What a picture shows: paths, or map alone.")
    ] = None,
    box: study.BoxOption = None,
    variables: study.SliceOption = None,
    bounds: BoundsOption = None,
    tol: study.TolOption = None,
    maxiter: study.MaxiterOption = None,
    option: study.OptionsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run one method with many values of one or two of its options.

    For example: talweg sweep bowl --method momentum --vary momentum=0,0.5,0.9

    Exits with 0 whatever the verdicts are, and with 2 on bad input.
    """
    import talweg

    study.check_files(talweg.Sweep, out or [], figure)
    values = dict(read_values(text, "--vary") for text in vary)
    if len(values) != len(vary) or len(values) > 2:
        raise ValueError("--vary takes one option, or two different ones.")
    with study.studying(as_json):
        task = read_task(objective, start, bounds, keep_landscape=True)
        runs = talweg.sweep(
            **task._asdict(),
            method=read_method(method),
            vary=values,
            options=study.read_shared(option, tol, maxiter),
            progress=True,
            box=study.read_box(box),
            variables=study.read_slice(variables),
        )
    study.finish(runs, as_json, out or [], figure=figure)
