"""The options that several commands take."""

import re
from collections.abc import Callable
from functools import reduce
from operator import or_
from typing import Any

import click

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def option(names: str, metavar: str, meaning: str, **settings: Any) -> Decorator:
    """Declare an option that takes a value. The last of the `names` may be its parameter's."""
    if settings.get("multiple"):
        meaning += " May be repeated."
    return click.option(
        *names.split(), metavar=metavar, help=meaning, show_default=True, **settings
    )


def flag(names: str, meaning: str) -> Decorator:
    return click.option(*names.split(), is_flag=True, help=meaning)


def together(*decorators: Decorator) -> Decorator:
    """Declare several options at once."""

    def declare(command: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return declare


OBJECTIVE_HELP = (
    "OBJECTIVE is a formula, a Python function as file.py:name, or a test function such as "
    "rosenbrock."
)
FILE_HELP = "FILE is a table with a header: CSV, TSV, text or xlsx, or - for standard input."

START = option("--start", "POINT", "Where to start: -1.2,1 or x=-1.2,y=1.")
BOUNDS = option(
    "--bounds", "RANGES", "x=0:1,y=2: by name, 0:1,2: in order, or 0:1 for all.", multiple=True
)
CONSTRAINTS = option(
    "--subject-to constraints", "RELATION", 'A constraint, as "x^2 + y^2 <= 1".', multiple=True
)


def _of_table(names: str, metavar: str, meaning: str, **settings: Any) -> Decorator:
    """Declare an option that reaches its command in the dict `reading`."""

    def gather(context: click.Context, parameter: click.Parameter, value: Any) -> None:
        reading = context.params.setdefault("reading", {})
        reading.update({} if value is None else {parameter.name: value})

    return option(names, metavar, meaning, callback=gather, expose_value=False, **settings)


def _rows(text: str) -> Callable[[Any], Any]:
    """Return the test of which rows in an array are among `4,7-9,20-`."""
    found = [re.fullmatch(r"\s*(\d{1,9})(-(\d{0,9}))?\s*", item) for item in text.split(",")]
    rows = [range(int(m[1]), 1 + int(m[3] or 10**9 if m[2] else m[1])) for m in found if m]
    if len(rows) < len(found) or not all(rows):
        raise ValueError(f"give rows as 4,7-9,20-, not {text!r:.60}.")
    return lambda some: reduce(or_, ((some >= r.start) & (some < r.stop) for r in rows))


TABLE = together(
    _of_table("--sheet", "NAME", "In an xlsx file. By default, the visible one that fits."),
    _of_table("--skip", "ROWS", "Rows of the file to leave out, as 4,7-9,20-.", type=_rows),
    _of_table("--keep", "ROWS", "Rows that are data, whatever they look like.", type=_rows),
    _of_table("--decimal", ".|,", "The decimal mark.", type=click.Choice([".", ","])),
    _of_table(
        "--quotes",
        "csv|text",
        'Whether " encloses cells, or is mere text.',
        type=click.Choice(["csv", "text"]),
    ),
    _of_table(
        "--hidden-rows", "skip|keep", "Of an xlsx file.", type=click.Choice(["skip", "keep"])
    ),
)
JSON = flag("--json as_json", "Print JSON, and nothing else.")
