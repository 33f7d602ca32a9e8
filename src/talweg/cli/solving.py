"""What `minimize` and `diagnose` share: a result on the terminal, even after Ctrl-C."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NoReturn

from talweg.cli.command import exit_with
from talweg.cli.output import redirect_prints, show_fields, show_json

if TYPE_CHECKING:
    from talweg.solve.result import Result

_LISTED = 50
"""How many variables get a line each."""


@contextmanager
def solving(as_json: bool) -> Iterator[None]:
    """Keep the user's prints out of the JSON, and on Ctrl-C show the result so far."""
    try:
        with redirect_prints(as_json):
            yield
    except KeyboardInterrupt as interrupt:
        if (result := getattr(interrupt, "result", None)) is not None:
            _show(result, as_json)
        raise


def finish(result: "Result", as_json: bool) -> NoReturn:
    """Show `result`, and exit with 0 only if it is a success."""
    _show(result, as_json)
    exit_with(result.success)


def _show(result: "Result", as_json: bool) -> None:
    if as_json:
        show_json(result.to_json())
        return
    fields = dict(result.summary())
    if result.layout.size <= _LISTED:
        names, values = list(result.layout.names()), result.layout.flatten(result.x, "x")
        width = max(map(len, names))
        lines = (f"{name:{width}} = {x + 0.0:.10g}" for name, x in zip(names, values))
        fields["x"] = "\n".join(lines)
    else:
        fields["x"] += "\n(--json gives every number)"
    show_fields(fields, {"verdict": "green" if result.success else "red"})
