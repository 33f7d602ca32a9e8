"""Text and JSON on the terminal."""

import json
import os
import shutil
import sys
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, redirect_stdout
from textwrap import wrap
from typing import Any

import click

_WIDEST = 100
_LISTED_ROWS = 10


def show(text: str, *, stderr: bool = False) -> None:
    """Print `text`, whose styles reach only a terminal."""
    colour = False if os.environ.get("NO_COLOR") else None
    click.echo(text, sys.stderr if stderr else sys.stdout, color=colour)


def show_note(text: str) -> None:
    """Print a message to standard error."""
    show(text, stderr=True)


def show_error(message: str) -> None:
    show_note(f"{click.style('Error:', 'red', bold=True)} {message}")


def show_json(data: Any) -> None:
    print(json.dumps(data, allow_nan=False), flush=True)


def show_table(text: str) -> None:
    heading, *rows = text.splitlines()
    show("\n".join([bold(heading), *rows]))


def show_fields(fields: Mapping[str, str], colours: Mapping[str, str] | None = None) -> None:
    """Print labelled lines, wrapped to the terminal. Those with no text are left out."""
    margin = max(map(len, fields))
    for label, text in fields.items():
        colour = (colours or {}).get(label)
        for i, line in enumerate(wrapped(text, margin + 2)):
            show(f"{bold(('' if i else label).rjust(margin))}  {click.style(line, colour)}")


def wrapped(text: str, margin: int = 0) -> Iterable[str]:
    """Return the lines of `text`, cut to what the terminal leaves beside a margin."""
    width = max(20, min(_WIDEST, shutil.get_terminal_size().columns - margin))
    for line in text.splitlines():
        yield from wrap(line, width, break_on_hyphens=False)


def bold(text: str) -> str:
    return click.style(text, bold=True)


def spans(rows: Any) -> list[list[int]]:
    """Return the first and the last of each run of consecutive numbers in a sorted array."""
    if len(rows) and rows[-1] - rows[0] == len(rows) - 1:
        return [[int(rows[0]), int(rows[-1])]]
    starts = (rows[1:] != rows[:-1] + 1).nonzero()[0] + 1
    firsts, lasts = [*rows[:1], *rows[starts]], [*rows[starts - 1], *rows[-1:]]
    return [[int(first), int(last)] for first, last in zip(firsts, lasts)]


def format_rows(rows: Any, comma: str = ",") -> str:
    """Return `4,6-9`, as `--skip` takes it, and only the beginning of a long list."""
    runs = [f"{a}" if a == b else f"{a}-{b}" for a, b in spans(rows)]
    return comma.join(runs[:_LISTED_ROWS] + ["..."] * (len(runs) > _LISTED_ROWS))


def describe_rows(rows: Any) -> str:
    """Return `row 4`, or `rows 4, 6-9`."""
    if len(rows) < 2:
        return f"row {rows[0]}" if len(rows) else "no rows"
    listed = format_rows(rows, ", ")
    return f"rows {listed} {len(rows):,} in all" if listed.endswith(".") else f"rows {listed}"


def redirect_prints(as_json: bool) -> AbstractContextManager[Any]:
    """Redirect the user's prints to standard error while standard output is for JSON."""
    return redirect_stdout(sys.stderr if as_json else sys.stdout)
