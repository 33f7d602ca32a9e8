"""`talweg sweep`."""

from collections.abc import Sequence
from typing import Any

import click

from talweg.cli import study
from talweg.cli.command import Command
from talweg.cli.options import BOUNDS, JSON, OBJECTIVE_HELP, START, option
from talweg.cli.output import redirect_prints
from talweg.cli.parsing import read_method, read_values
from talweg.cli.problem import read_problem


@click.command(cls=Command, epilog=OBJECTIVE_HELP)
@click.argument("objective")
@option(
    "--vary",
    "NAME=VALUES",
    "As momentum=0,0.5,0.9 or beta1=0:0.9:10 or lr=0.001:1:20:log.",
    multiple=True,
    required=True,
)
@option("--method", "NAME", "As adam or adam:lr=0.7.", default="gd")
@START
@study.OUT
@option("--figure", "NAME", "What a picture shows: paths, or map alone.")
@BOUNDS
@study.STUDY_OPTIONS
@JSON
def sweep(
    objective: str,
    vary: Sequence[str],
    method: str,
    start: str | None,
    out: Sequence[str],
    figure: str | None,
    bounds: Sequence[str],
    as_json: bool,
    **study_options: Any,
) -> None:
    """Run one method with many values of one or two options.

    For example: talweg sweep bowl --method momentum --vary momentum=0,0.5,0.9

    Exits with 0 whatever the verdicts are, and with 2 on bad input.
    """
    import talweg

    study.check_files(talweg.Sweep, out, figure)
    values = dict(read_values(text, "--vary") for text in vary)
    if len(values) != len(vary) or len(values) > 2:
        raise ValueError("--vary takes one option, or two different ones.")
    with redirect_prints(as_json):
        problem = read_problem(objective, start, bounds, keep_test_function=True)
        runs = talweg.sweep(
            **problem._asdict(),
            method=read_method(method),
            vary=values,
            **study.read_study_options(**study_options),
        )
    study.finish(runs, as_json, out, figure=figure)
