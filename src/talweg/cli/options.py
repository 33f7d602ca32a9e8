"""The options that several commands take."""

from collections.abc import Callable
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
SHEET = option("--sheet", "NAME", "In an xlsx file. By default, the one that fits.")
JSON = flag("--json as_json", "Print JSON, and nothing else.")
