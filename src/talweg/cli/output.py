"""Text and JSON on the terminal."""

import json
import os
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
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


def remark(text: str) -> None:
    """Print what is no part of the result."""
    show(text, stderr=True)


def show_error(message: str) -> None:
    remark(f"{click.style('Error:', 'red', bold=True)} {message}")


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


def name_rows(rows: Sequence[int]) -> str:
    """Return `row 4`, or `rows 4, 6` and so on."""
    listed = ", ".join(map(str, rows[:_LISTED_ROWS]))
    more = f" and {len(rows) - _LISTED_ROWS:,} more" if len(rows) > _LISTED_ROWS else ""
    return f"row{'s' * (len(rows) > 1)} {listed}{more}"


def prints_aside(as_json: bool) -> AbstractContextManager[Any]:
    """Keep what the user's function prints out of the JSON."""
    return redirect_stdout(sys.stderr if as_json else sys.stdout)
