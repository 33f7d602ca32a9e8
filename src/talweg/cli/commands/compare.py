"""`talweg compare`."""

from collections.abc import Sequence
from typing import Any

import click

from talweg.cli import study
from talweg.cli.command import Command
from talweg.cli.options import BOUNDS, CONSTRAINTS, JSON, OBJECTIVE_HELP, option
from talweg.cli.output import prints_aside
from talweg.cli.readers import read_method, read_point
from talweg.cli.task import read_task
from talweg.errors import unknown_name


@click.command(cls=Command, epilog=f"{OBJECTIVE_HELP} Several give performance profiles.")
@click.argument("objectives", metavar="OBJECTIVE...", nargs=-1, required=True)
@option("--start points", "POINT", "Where to start: -1.2,1 or x=-1.2,y=1.", multiple=True)
@option(
    "--method methods",
    "NAME",
    "As bfgs or adam:lr=0.7. A rate that is not given is tuned.",
    multiple=True,
)
@study.OUT
@option(
    "--figure",
    "NAME",
    "What a picture shows: paths, surface, zoom, value or gradient. A .gif replays the paths.",
)
@option("--against", "WORK", "For curves: iterations, evaluations or time.")
@option("--starts", "N", "Use so many random starts from the box.", type=int)
@option("--minimum minima", "POINT", "A known minimum, to measure distances to.", multiple=True)
@BOUNDS
@CONSTRAINTS
@study.SHARED
@JSON
def compare(
    objectives: Sequence[str],
    points: Sequence[str | None],
    methods: Sequence[str],
    out: Sequence[str],
    figure: str | None,
    against: str | None,
    starts: int | None,
    minima: Sequence[str],
    bounds: Sequence[str],
    constraints: Sequence[str],
    as_json: bool,
    **shared: Any,
) -> None:
    """Compare methods on a function, and draw how each one goes.

    For example: talweg compare rosenbrock --out report.html

    Exits with 0 whatever the verdicts are, and with 2 on bad input.
    """
    import talweg

    is_several = len(objectives) > 1 or len(points) > 1 or starts is not None
    study.check_files(talweg.Tournament if is_several else talweg.Comparison, out, figure)
    if against is not None:
        _check_against(against, is_curve=is_several or figure in ("value", "gradient"))
    with prints_aside(as_json):
        tasks = [
            read_task(objective, point, bounds, constraints, keep_landscape=True)
            for objective in objectives
            for point in points or [None]
        ]
        problems: list[Any] = [(task.fun, task.x0) for task in tasks]
        fun, x0 = (problems, None) if is_several else problems[0]
        comparison = talweg.compare(
            fun,
            x0,
            methods=[read_method(text) for text in methods] or None,
            starts=starts,
            bounds=tasks[0].bounds,
            constraints=tasks[0].constraints,
            minima=[read_point(text, "--minimum") for text in minima] or None,
            **study.read_shared(**shared),
        )
    study.finish(comparison, as_json, out, figure=figure, against=against)


def _check_against(against: str, is_curve: bool) -> None:
    from talweg.lab.views.convergence import WORK

    if against not in WORK:
        raise unknown_name("measure of work", against, WORK)
    if not is_curve:
        raise ValueError("--against goes with --figure value or --figure gradient.")
