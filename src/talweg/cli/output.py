"""Text, tables and JSON on the terminal. The user's text is never read as markup."""

import codecs
import io
import json
import sys
import unicodedata
from collections.abc import Iterable
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

_IN_ASCII = {
    "≤": "<=",
    "≥": ">=",
    "≈": "~",
    "−": "-",
    "–": "-",
    "×": "*",
    "·": "*",
    "÷": "/",
    "²": "^2",
    "³": "^3",
    "√": "sqrt",
    "π": "pi",
    "∞": "inf",
    "±": "+-",
    "ᵀ": "'",
}


def survive_any_encoding() -> None:
    """Have the standard streams spell out the characters that their encoding lacks."""
    codecs.register_error("talweg.spell", _spell)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="talweg.spell")


def _spell(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    char = error.object[error.start]
    spelling = _IN_ASCII.get(char) or unicodedata.normalize("NFKC", char)
    return spelling.encode("ascii", "backslashreplace").decode(), error.start + 1


def console(*, stderr: bool = False) -> Console:
    """Return a console that prints strings as they are."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def show_error(message: str) -> None:
    # Wrapping would part a formula from the marks that point into it.
    console(stderr=True).print(Text.assemble(("Error: ", "bold red"), message), soft_wrap=True)


def show_json(data: Any) -> None:
    print(json.dumps(data, allow_nan=False), flush=True)


def show_fields(rows: Iterable[tuple[str, str | Text]]) -> None:
    """Print labelled lines, wrapped to the terminal."""
    table = Table.grid(padding=(0, 2))
    table.add_column(justify="right", style="bold", no_wrap=True)
    table.add_column(overflow="fold", max_width=100)
    for row in rows:
        table.add_row(*row)
    console().print(table)
