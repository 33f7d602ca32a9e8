"""The options that several commands take."""

import re
from collections.abc import Callable
from functools import reduce
from operator import or_
from typing import Any

import click

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def option(names: str, metavar: str, help_text: str, **settings: Any) -> Decorator:
    """Declare an option that takes a value. The last of the `names` may be its parameter's."""
    if settings.get("multiple"):
        help_text += " May be repeated."
    return click.option(
        *names.split(), metavar=metavar, help=help_text, show_default=True, **settings
    )


def flag(names: str, help_text: str) -> Decorator:
    return click.option(*names.split(), is_flag=True, help=help_text)


def combine(*decorators: Decorator) -> Decorator:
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

START = option("--start", "POINT", "The initial point: -1.2,1 or x=-1.2,y=1.")
BOUNDS = option(
    "--bounds", "RANGES", "As x=0:1,y=2: by name, 0:1,2: in order, or 0:1 for all.", multiple=True
)
CONSTRAINTS = option(
    "--subject-to constraints", "RELATION", 'A constraint, as "x^2 + y^2 <= 1".', multiple=True
)


def _table_option(names: str, metavar: str, help_text: str, **settings: Any) -> Decorator:
    """Declare an option that reaches its command in the dict `table_options`."""

    def collect(context: click.Context, parameter: click.Parameter, value: Any) -> None:
        chosen = context.params.setdefault("table_options", {})
        chosen.update({} if value is None else {parameter.name: value})

    return option(names, metavar, help_text, callback=collect, expose_value=False, **settings)


def _parse_rows(text: str) -> Callable[[Any], Any]:
    """Parse `4,7-9,20-` into a function that maps row numbers to a mask."""
    found = [re.fullmatch(r"\s*(\d{1,9})(-(\d{0,9}))?\s*", item) for item in text.split(",")]
    rows = [range(int(m[1]), 1 + int(m[3] or 10**9 if m[2] else m[1])) for m in found if m]
    if len(rows) < len(found) or not all(rows):
        raise ValueError(f"give rows as 4,7-9,20-, not {text!r:.60}.")
    return lambda some: reduce(or_, ((some >= r.start) & (some < r.stop) for r in rows))


def _table_choice(name: str, choices: str, help_text: str) -> Decorator:
    return _table_option(name, choices, help_text, type=click.Choice(choices.split("|")))


TABLE = combine(
    _table_option("--sheet", "NAME", "The xlsx sheet. By default, the visible one that fits."),
    _table_option("--skip", "ROWS", "Rows to leave out, as 4,7-9,20-.", type=_parse_rows),
    _table_option("--keep", "ROWS", "Rows that are data, however they look.", type=_parse_rows),
    _table_choice("--decimal", ".|,", "The decimal mark."),
    _table_choice("--quotes", "csv|text", 'Whether " is the quote character or ordinary text.'),
    _table_choice("--hidden-rows", "skip|keep", "Whether to use the hidden rows of an xlsx sheet."),
)
DEVICE = option("--device", "NAME", "cuda or cuda:1, to solve the batch on an NVIDIA GPU.")
JSON = flag("--json as_json", "Print JSON, and nothing else.")
