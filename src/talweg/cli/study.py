"""What `compare`, `sweep` and `basins` share: their options, their files and their output."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from textwrap import fill
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.text import Text

from talweg.cli.command import Status
from talweg.cli.output import console, show_json
from talweg.cli.readers import read_bounds, read_options

if TYPE_CHECKING:
    from talweg.lab.study import Study

OutOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="FILE",
        help="A report (.html), a figure (.png, .svg, .pdf) or the table (.csv, .json, .md, .tex). "
        "May be repeated.",
    ),
]
BoxOption = Annotated[
    str | None, typer.Option(metavar="RANGES", help="What to draw: -2:2,-1:3, or -5:5 for all.")
]
SliceOption = Annotated[
    str | None,
    typer.Option("--slice", metavar="NAMES", help="Two of many variables to draw, as x1,x3."),
]
OptionsOption = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=VALUE", help="An option for all runs, such as maxtime=5."),
]
TolOption = Annotated[
    float | None, typer.Option(metavar="X", help="The tolerance at which to stop. By default 1e-6.")
]
MaxiterOption = Annotated[float | None, typer.Option(metavar="N", help="The most steps of a run.")]


def read_shared(
    texts: Sequence[str] | None, tol: float | None, maxiter: float | None
) -> dict[str, Any]:
    """Return the options for all runs."""
    options = {key: at for key, at in (("tol", tol), ("maxiter", maxiter)) if at is not None}
    for text in texts or ():
        options |= read_options(text, "--option")
    return options


def read_box(text: str | None) -> Any:
    box = None if text is None else read_bounds([text], "--box")
    if isinstance(box, dict):
        raise ValueError("--box takes ranges in the order of the axes, without names: -2:2,-1:3.")
    return box


def read_slice(text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",")]


def check_files(kind: "type[Study]", paths: Sequence[str], figure: str | None = None) -> None:
    """Raise now any error that saving would raise after the work."""
    from talweg.lab.study import is_picture

    for path in paths:
        kind.check_save(path, figure if is_picture(path) else None)
    if figure is not None and not any(map(is_picture, paths)):
        raise ValueError(f"--figure needs a file to draw in, as in --out {figure}.png.")


@contextmanager
def studying(as_json: bool) -> Iterator[None]:
    """Keep the user's prints out of the JSON, and end quietly on Ctrl-C."""
    try:
        with redirect_stdout(sys.stderr if as_json else sys.stdout):
            yield
    except KeyboardInterrupt:
        raise typer.Exit(Status.INTERRUPTED) from None


def finish(study: "Study", as_json: bool, paths: Sequence[str], **drawing: Any) -> None:
    """Show `study` and save it. Those of the `drawing` options that are set go to the pictures."""
    from talweg.lab.study import is_picture

    if as_json:
        show_json(study.to_json())
    else:
        _show(study)
    drawing = {key: setting for key, setting in drawing.items() if setting is not None}
    for path in paths:
        with studying(as_json):
            study.save(path, **drawing if is_picture(path) else {})
        console(stderr=True).print(f"Wrote {path}", soft_wrap=True)


def _show(study: "Study") -> None:
    from talweg.lab.table import one_line

    terminal = console()
    terminal.print(Text(one_line(study.title), "bold"), end="\n\n")
    heading, *rows = study.summary.to_text().splitlines()
    terminal.print(Text(heading, "bold"), soft_wrap=True)
    for row in rows:
        terminal.print(row, soft_wrap=True)
    for note in study.notes:
        terminal.print(f"\n{fill(one_line(note), min(100, terminal.width))}", soft_wrap=True)
