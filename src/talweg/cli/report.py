"""Running a solve for a command: its result on the terminal, and the exit status."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING, NoReturn

import typer
from rich.text import Text

from talweg.cli.command import Status
from talweg.cli.output import show_fields, show_json

if TYPE_CHECKING:
    from talweg.solve.result import Result

_LISTED = 50
"""How many variables get a line each."""


@contextmanager
def solving(as_json: bool) -> Iterator[None]:
    """Keep the user's prints out of the JSON, and on Ctrl-C show the result so far."""
    try:
        with redirect_stdout(sys.stderr if as_json else sys.stdout):
            yield
    except KeyboardInterrupt as interrupt:
        if (result := getattr(interrupt, "result", None)) is not None:
            _show(result, as_json)
        raise typer.Exit(Status.INTERRUPTED) from None


def finish(result: "Result", as_json: bool) -> NoReturn:
    """Show `result`, and exit with the status that it deserves."""
    _show(result, as_json)
    raise typer.Exit(Status.SUCCESS if result.success else Status.NO_SUCCESS)


def _show(result: "Result", as_json: bool) -> None:
    if as_json:
        show_json(result.to_json())
        return
    rows: dict[str, str | Text] = dict(result.summary())
    rows["verdict"] = Text(str(rows["verdict"]), "green" if result.success else "red")
    if result.layout.size <= _LISTED:
        names, values = list(result.layout.names()), result.layout.flatten(result.x, "x")
        width = max(map(len, names))
        rows["x"] = "\n".join(f"{name:{width}} = {x + 0.0:.10g}" for name, x in zip(names, values))
    else:
        rows["x"] = f"{rows['x']}\n(--json gives every number)"
    show_fields(rows.items())
