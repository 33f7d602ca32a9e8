"""The `talweg` command: arguments in, views of a result out.

A command imports the rest of Talweg only when it runs, so that help comes at once.
"""

import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from talweg import __version__
from talweg.cli.basins import basins
from talweg.cli.command import Command
from talweg.cli.compare import compare
from talweg.cli.diagnose import diagnose
from talweg.cli.fit import fit
from talweg.cli.methods import methods
from talweg.cli.minimize import minimize
from talweg.cli.output import survive_any_encoding
from talweg.cli.predict import predict
from talweg.cli.sweep import sweep
from talweg.cli.train import train

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (minimize, fit, train, predict, compare, sweep, basins, diagnose, methods):
    app.command(cls=Command)(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"talweg {__version__}")
        raise typer.Exit


@app.callback()
def _talweg(
    version: Annotated[
        bool,
        typer.Option(
            "--version", metavar="", callback=_show_version, help="Show the version and exit."
        ),
    ] = False,
) -> None:
    """Minimise a formula or a Python function, and say honestly what was found."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line, and exit."""
    survive_any_encoding()
    # Left to fetch the arguments itself, Typer would expand the `*` of a formula on Windows.
    app(sys.argv[1:] if arguments is None else arguments, prog_name="talweg")
