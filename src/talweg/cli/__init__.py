"""The `talweg` command: it parses arguments, calls the library and prints the result.

`commands` has a file for each, and `tables` reads users' data. The modules beside them hold what
several commands share. None loads NumPy until a command runs, so that help comes at once.
"""

import atexit
import gc
import io
import sys
from collections.abc import Sequence

import click

from talweg.cli.commands.basins import basins
from talweg.cli.commands.compare import compare
from talweg.cli.commands.diagnose import diagnose
from talweg.cli.commands.fit import fit
from talweg.cli.commands.methods import methods
from talweg.cli.commands.minimize import minimize
from talweg.cli.commands.predict import predict
from talweg.cli.commands.sweep import sweep
from talweg.cli.commands.train import train
from talweg.version import __version__

_OBJECTS_PER_COLLECTION = 500_000


@click.group(
    commands=[minimize, fit, train, predict, compare, sweep, basins, diagnose, methods],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, message="talweg %(version)s")
def app() -> None:
    """Minimise a formula or a Python function, fit data, and compare methods."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line, and exit."""
    if arguments is None:
        _configure_process()
    # Click would expand the `*` of a formula on Windows.
    app(arguments, prog_name="talweg", windows_expand_args=False)


def _configure_process() -> None:
    # Garbage collection while the libraries load, and again at exit, would take a
    # quarter of a short command's time.
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
