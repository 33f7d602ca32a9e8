"""`talweg minimize`."""

from collections.abc import Sequence
from typing import Any

import click

from talweg.cli.command import Command
from talweg.cli.options import (
    BOUNDS,
    CONSTRAINTS,
    DEVICE,
    JSON,
    OBJECTIVE_HELP,
    START,
    flag,
    option,
)
from talweg.cli.parsing import read_method, read_settings
from talweg.cli.problem import read_global_problem, read_problem
from talweg.cli.solving import finish, solving


@click.command(cls=Command, epilog=OBJECTIVE_HELP)
@click.argument("objective")
@START
@option("--method", "NAME", "As bfgs or adam:lr=0.7. See 'talweg methods'. Default: automatic.")
@flag("--maximize", "Look for a maximum.")
@BOUNDS
@CONSTRAINTS
@flag("--global is_global", "Search all of --bounds, and list the minima found.")
@option("--starts", "N", "With --global: the number of starts, 200 by default.", type=int)
@option("--seed", "N", "With --global: the random seed.", type=int)
@DEVICE
@option("--tol", "X", "Stop early, at this overall tolerance.", type=float)
@option("--gtol", "X", "The tolerance on the gradient norm.", type=float)
@option("--xtol", "X", "The tolerance on the step size.", type=float)
@option("--ftol", "X", "The tolerance on the change in value.", type=float)
@option("--maxiter", "N", "Maximum number of iterations.", type=float)
@option("--maxfev", "N", "Maximum number of function evaluations.", type=float)
@option("--maxtime", "SECONDS", "The time limit.", type=float)
@option("--option others", "NAME=VALUE", "Any other option of talweg.minimize.", multiple=True)
@JSON
def minimize(
    objective: str,
    start: str | None,
    method: str | None,
    maximize: bool,
    bounds: Sequence[str],
    constraints: Sequence[str],
    is_global: bool,
    starts: int | None,
    seed: int | None,
    device: str | None,
    tol: float | None,
    others: Sequence[str],
    as_json: bool,
    **limits: float | None,
) -> None:
    """Find a local minimum, or search for the global one.

    For example: talweg minimize "(1-x)^2 + 100*(y-x^2)^2" --start -1.2,1

    Exits with 0 on success, 1 without it and 2 on bad input. Ctrl-C shows the result so far.
    """
    import talweg

    name, options = (None, {}) if method is None else read_method(method)
    options |= read_settings(others, **limits)
    keywords: dict[str, Any] = {"method": name, "tol": tol, "options": options}
    sampling = read_settings((), starts=starts, seed=seed) | ({"device": device} if device else {})
    if sampling and not is_global:
        raise ValueError(f"--{next(iter(sampling))} goes with --global.")
    with solving(as_json):
        if is_global:
            problem = read_global_problem(objective, start, bounds, constraints)
            keywords |= {**sampling, "maximize": maximize}
            result: talweg.Result = talweg.multistart(**problem._asdict(), **keywords)
        else:
            problem = read_problem(objective, start, bounds, constraints)
            solve = talweg.maximize if maximize else talweg.minimize
            result = solve(**problem._asdict(), **keywords)
    finish(result, as_json)
