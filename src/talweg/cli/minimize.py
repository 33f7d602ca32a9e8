"""`talweg minimize`."""

from typing import Annotated, Any

import typer

from talweg.cli.readers import read_method, read_options
from talweg.cli.report import finish, solving
from talweg.cli.task import (
    BoundsOption,
    ConstraintsOption,
    JsonOption,
    ObjectiveArgument,
    read_global_task,
    read_task,
)


def _stopping(metavar: str, meaning: str) -> Any:
    return typer.Option(metavar=metavar, help=meaning, rich_help_panel="When to stop")


def _global(name: str, metavar: str, meaning: str) -> Any:
    return typer.Option(name, metavar=metavar, help=meaning, rich_help_panel="Global search")


def minimize(
    objective: ObjectiveArgument,
    start: Annotated[
        str | None, typer.Option(metavar="POINT", help="Where to start: -1.2,1 or x=-1.2,y=1.")
    ] = None,
    method: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="As bfgs or adam:lr=0.7. See 'talweg methods'. By default, chosen."
        ),
    ] = None,
    maximize: Annotated[
        bool, typer.Option("--maximize", metavar="", help="Look for a maximum.")
    ] = False,
    bounds: BoundsOption = None,
    subject_to: ConstraintsOption = None,
    option: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="Any other option of talweg.minimize."),
    ] = None,
    as_json: JsonOption = False,
    is_global: Annotated[
        bool, _global("--global", "", "Search all of --bounds, and list the minima found.")
    ] = False,
    starts: Annotated[
        int | None, _global("--starts", "N", "How many starts; 200 by default.")
    ] = None,
    seed: Annotated[int | None, _global("--seed", "N", "Fixes the random numbers.")] = None,
    tol: Annotated[float | None, _stopping("X", "Stop early, at this tolerance.")] = None,
    gtol: Annotated[float | None, _stopping("X", "Stop at a gradient this small.")] = None,
    xtol: Annotated[float | None, _stopping("X", "Stop at a step this small.")] = None,
    ftol: Annotated[float | None, _stopping("X", "Stop at a change in value this small.")] = None,
    maxiter: Annotated[float | None, _stopping("N", "The most steps.")] = None,
    maxfev: Annotated[float | None, _stopping("N", "The most evaluations.")] = None,
    maxtime: Annotated[float | None, _stopping("SECONDS", "The longest time.")] = None,
) -> None:
    """Find a local minimum, or search for the global one.

    For example: talweg minimize "(1-x)^2 + 100*(y-x^2)^2" --start -1.2,1

    Exits with 0 on success, 1 without it and 2 on bad input. Ctrl-C shows the result so far.
    """
    import talweg

    name, options = (None, {}) if method is None else read_method(method)
    for text in option or ():
        options |= read_options(text, "--option")
    limits = {"gtol": gtol, "xtol": xtol, "ftol": ftol}
    limits |= {"maxiter": maxiter, "maxfev": maxfev, "maxtime": maxtime}
    options |= {key: limit for key, limit in limits.items() if limit is not None}
    how: dict[str, Any] = {"method": name, "tol": tol, "options": options}
    spread = {key: n for key, n in {"starts": starts, "seed": seed}.items() if n is not None}
    if spread and not is_global:
        raise ValueError(f"--{next(iter(spread))} goes with --global.")
    with solving(as_json):
        if is_global:
            task = read_global_task(objective, start, bounds, subject_to)
            how |= {**spread, "maximize": maximize}
            result: talweg.Result = talweg.multistart(**task._asdict(), **how)
        else:
            task = read_task(objective, start, bounds, subject_to)
            result = (talweg.maximize if maximize else talweg.minimize)(**task._asdict(), **how)
    finish(result, as_json)
