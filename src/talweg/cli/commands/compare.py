"""`talweg compare`."""

from collections.abc import Sequence
from typing import Any

import click

from talweg.cli import study
from talweg.cli.command import Command
from talweg.cli.options import BOUNDS, CONSTRAINTS, JSON, OBJECTIVE_HELP, flag, option
from talweg.cli.output import redirect_prints
from talweg.cli.parsing import read_method, read_point
from talweg.cli.problem import read_problem
from talweg.errors import unknown_name


@click.command(cls=Command, epilog=f"{OBJECTIVE_HELP} Several give performance profiles.")
@click.argument("objectives", metavar="OBJECTIVE...", nargs=-1, required=True)
@option("--start points", "POINT", "The initial point: -1.2,1 or x=-1.2,y=1.", multiple=True)
@option(
    "--method methods",
    "NAME",
    "As bfgs or adam:lr=0.7. A learning rate that is not given is tuned.",
    multiple=True,
)
@study.OUT
@option(
    "--figure",
    "NAME",
    "What a picture shows: paths, surface, zoom, value or gradient. A .gif replays the paths.",
)
@option("--against", "WORK", "The x axis of convergence curves: iterations, evaluations or time.")
@flag("--no-live", "Write a report that is a recording, without the function or its data.")
@option("--starts", "N", "The number of random starts in the box.", type=int)
@option("--minimum minima", "POINT", "A known minimum, to measure distances to.", multiple=True)
@BOUNDS
@CONSTRAINTS
@study.STUDY_OPTIONS
@JSON
def compare(
    objectives: Sequence[str],
    points: Sequence[str | None],
    methods: Sequence[str],
    out: Sequence[str],
    figure: str | None,
    against: str | None,
    no_live: bool,
    starts: int | None,
    minima: Sequence[str],
    bounds: Sequence[str],
    constraints: Sequence[str],
    as_json: bool,
    **study_options: Any,
) -> None:
    """Compare methods on a function, and plot their paths and convergence.

    For example: talweg compare rosenbrock --out report.html

    Exits with 0 whatever the verdicts are, and with 2 on bad input.
    """
    import talweg

    is_several = len(objectives) > 1 or len(points) > 1 or starts is not None
    study.check_files(talweg.Tournament if is_several else talweg.Comparison, out, figure)
    if against is not None:
        _check_against(against, is_curve=is_several or figure in ("value", "gradient"))
    with redirect_prints(as_json):
        problems = [
            read_problem(objective, point, bounds, constraints, keep_test_function=True)
            for objective in objectives
            for point in points or [None]
        ]
        pairs: list[Any] = [(problem.fun, problem.x0) for problem in problems]
        fun, x0 = (pairs, None) if is_several else pairs[0]
        comparison = talweg.compare(
            fun,
            x0,
            methods=[read_method(text) for text in methods] or None,
            starts=starts,
            bounds=problems[0].bounds,
            constraints=problems[0].constraints,
            minima=[read_point(text, "--minimum") for text in minima] or None,
            **study.read_study_options(**study_options),
        )
    report = {"live": False} if no_live and not is_several else {}
    study.finish(comparison, as_json, out, report, figure=figure, against=against)


def _check_against(against: str, is_curve: bool) -> None:
    from talweg.lab.views.convergence import WORK

    if against not in WORK:
        raise unknown_name("measure of work", against, WORK)
    if not is_curve:
        raise ValueError("--against goes with --figure value or --figure gradient.")
