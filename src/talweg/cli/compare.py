"""`talweg compare`."""

from typing import Annotated, Any

import typer

from talweg.cli import study
from talweg.cli.readers import read_method, read_point
from talweg.cli.task import BoundsOption, ConstraintsOption, JsonOption, read_task
from talweg.errors import unknown_name


def compare(
    objectives: Annotated[
        list[str],
        typer.Argument(
            metavar="OBJECTIVE...",
            help="A formula, a Python function as file.py:name, or a test function such as "
            "rosenbrock. Several give performance profiles.",
        ),
    ],
    start: Annotated[
        list[str] | None,
        typer.Option(
            metavar="POINT", help="Where to start: -1.2,1 or x=-1.2,y=1. May be repeated."
        ),
    ] = None,
    method: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="As bfgs or adam:lr=0.7. May be repeated. A rate that is not given is tuned.",
        ),
    ] = None,
    out: study.OutOption = None,
    figure: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="What a picture shows: paths, surface, zoom, value or gradient. "
            "A .gif replays the paths.",
        ),
    ] = None,
    against: Annotated[
        str | None,
        typer.Option(metavar="WORK", help="For curves: iterations, evaluations or time."),
    ] = None,
    starts: Annotated[
        int | None, typer.Option(metavar="N", help="Use so many random starts from the box.")
    ] = None,
    minimum: Annotated[
        list[str] | None,
        typer.Option(metavar="POINT", help="A known minimum, to measure distances to."),
    ] = None,
    box: study.BoxOption = None,
    variables: study.SliceOption = None,
    bounds: BoundsOption = None,
    subject_to: ConstraintsOption = None,
    tol: study.TolOption = None,
    maxiter: study.MaxiterOption = None,
    option: study.OptionsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Race methods on a function, and draw how each one goes.

    For example: talweg compare rosenbrock --out report.html

    Exits with 0 whatever the verdicts are, and with 2 on bad input.
    """
    import talweg
    from talweg.lab.convergence import WORK

    points, paths = start or [None], out or []  # type: ignore[list-item]
    is_several = len(objectives) > 1 or len(points) > 1 or starts is not None
    kind = talweg.Tournament if is_several else talweg.Comparison
    study.check_files(kind, paths, figure)
    if against is not None and against not in WORK:
        raise unknown_name("measure of work", against, WORK)
    if against is not None and not is_several and figure not in ("value", "gradient"):
        raise ValueError("--against goes with --figure value or --figure gradient.")
    with study.studying(as_json):
        tasks = [
            read_task(objective, point, bounds, subject_to, keep_landscape=True)
            for objective in objectives
            for point in points
        ]
        problems: list[Any] = [(task.fun, task.x0) for task in tasks]
        fun, x0 = (problems, None) if is_several else problems[0]
        race = talweg.compare(
            fun,
            x0,
            methods=method and [read_method(text) for text in method],
            starts=starts,
            options=study.read_shared(option, tol, maxiter),
            progress=True,
            bounds=tasks[0].bounds,
            constraints=tasks[0].constraints,
            minima=minimum and [read_point(text, "--minimum") for text in minimum],
            box=study.read_box(box),
            variables=study.read_slice(variables),
        )
    study.finish(race, as_json, paths, figure=figure, against=against)
