"""`talweg basins`."""

from collections.abc import Sequence
from typing import Any

import click

from talweg.cli import study
from talweg.cli.command import Command
from talweg.cli.options import BOUNDS, DEVICE, JSON, OBJECTIVE_HELP, option
from talweg.cli.output import redirect_prints
from talweg.cli.parsing import read_method
from talweg.cli.problem import ProblemArguments, read_problem


@click.command(cls=Command, epilog=OBJECTIVE_HELP)
@click.argument("objective")
@option("--method", "NAME", "As newton or gd:lr=0.01. By default bfgs; l-bfgs if large.")
@study.OUT
@option("--size", "N", "Grid points per side. By default up to 512.", type=int)
@option("--start", "POINT", "With --slice: the other variables' initial values.")
@BOUNDS
@study.STUDY_OPTIONS
@DEVICE
@JSON
def basins(
    objective: str,
    method: str | None,
    out: Sequence[str],
    size: int | None,
    start: str | None,
    bounds: Sequence[str],
    device: str | None,
    as_json: bool,
    **study_options: Any,
) -> None:
    """Map the basins of attraction: which minimum a method reaches from each start.

    For example: talweg basins himmelblau --method newton --out basins.png

    Exits with 0 whatever the verdicts are, and with 2 on bad input.
    """
    import talweg

    study.check_files(talweg.Basins, out)
    with redirect_prints(as_json):
        problem = read_problem(objective, start, bounds, keep_test_function=True, needs_point=False)
        chosen = read_method(_default_method(problem) if method is None else method)
        result = talweg.basins(
            **problem._asdict(),
            method=chosen,
            size=size,
            device=device,
            **study.read_study_options(**study_options),
        )
    study.finish(result, as_json, out)


def _default_method(problem: ProblemArguments) -> str:
    """Return the quasi-Newton method that `minimize` would begin with."""
    from talweg.solve.sizes import default_method
    from talweg.trace.formula import Formula

    variables = problem.x0 or (Formula(problem.fun).names if isinstance(problem.fun, str) else ())
    return default_method(len(variables)).name
