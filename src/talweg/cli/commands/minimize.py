"""`talweg minimize`."""

from collections.abc import Sequence
from typing import Any

import click

from talweg.cli.command import Command
from talweg.cli.options import BOUNDS, CONSTRAINTS, JSON, OBJECTIVE_HELP, START, flag, option
from talweg.cli.readers import read_method, read_settings
from talweg.cli.solving import finish, solving
from talweg.cli.task import read_global_task, read_task


@click.command(cls=Command, epilog=OBJECTIVE_HELP)
@click.argument("objective")
@START
@option("--method", "NAME", "As bfgs or adam:lr=0.7. See 'talweg methods'. By default, chosen.")
@flag("--maximize", "Look for a maximum.")
@BOUNDS
@CONSTRAINTS
@flag("--global is_global", "Search all of --bounds, and list the minima found.")
@option("--starts", "N", "With --global: how many starts; 200 by default.", type=int)
@option("--seed", "N", "With --global: fixes the random numbers.", type=int)
@option("--tol", "X", "Stop early, at this tolerance.", type=float)
@option("--gtol", "X", "Stop at a gradient this small.", type=float)
@option("--xtol", "X", "Stop at a step this small.", type=float)
@option("--ftol", "X", "Stop at a change in value this small.", type=float)
@option("--maxiter", "N", "The most steps.", type=float)
@option("--maxfev", "N", "The most evaluations.", type=float)
@option("--maxtime", "SECONDS", "The longest time.", type=float)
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
    how: dict[str, Any] = {"method": name, "tol": tol, "options": options}
    spread = read_settings((), starts=starts, seed=seed)
    if spread and not is_global:
        raise ValueError(f"--{next(iter(spread))} goes with --global.")
    with solving(as_json):
        if is_global:
            task = read_global_task(objective, start, bounds, constraints)
            how |= {**spread, "maximize": maximize}
            result: talweg.Result = talweg.multistart(**task._asdict(), **how)
        else:
            task = read_task(objective, start, bounds, constraints)
            result = (talweg.maximize if maximize else talweg.minimize)(**task._asdict(), **how)
    finish(result, as_json)
