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
    read_task,
)


def _stopping(metavar: str, meaning: str) -> Any:
    return typer.Option(metavar=metavar, help=meaning, rich_help_panel="When to stop")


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
    tol: Annotated[float | None, _stopping("X", "Stop early, at this tolerance.")] = None,
    gtol: Annotated[float | None, _stopping("X", "Stop at a gradient this small.")] = None,
    xtol: Annotated[float | None, _stopping("X", "Stop at a step this small.")] = None,
    ftol: Annotated[float | None, _stopping("X", "Stop at a change in value this small.")] = None,
    maxiter: Annotated[float | None, _stopping("N", "The most steps.")] = None,
    maxfev: Annotated[float | None, _stopping("N", "The most evaluations.")] = None,
    maxtime: Annotated[float | None, _stopping("SECONDS", "The longest time.")] = None,
) -> None:
    """Find a local minimum.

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
    solve = talweg.maximize if maximize else talweg.minimize
    with solving(as_json):
        task = read_task(objective, start, bounds, subject_to)
        result = solve(**task._asdict(), method=name, tol=tol, options=options)
    finish(result, as_json)
