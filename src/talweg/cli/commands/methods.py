"""`talweg methods`."""

from dataclasses import fields
from typing import TYPE_CHECKING, Any

import click

from talweg.cli.command import Command
from talweg.cli.options import JSON
from talweg.cli.output import show, show_fields, show_json

if TYPE_CHECKING:
    from talweg.methods.method import Method


@click.command(cls=Command)
@click.argument("name", required=False)
@JSON
def methods(name: str | None, as_json: bool) -> None:
    """List the methods, or describe one with its options."""
    from talweg.methods.registry import METHODS, find_method

    if name is not None:
        method = find_method(name)
        if as_json:
            show_json(_as_json(method))
        else:
            _describe(method)
    elif as_json:
        show_json([_as_json(method) for method in METHODS.values()])
    else:
        show_fields({method.name: method.summary() for method in METHODS.values()})
        show("\nFor a method's rule and options: talweg methods NAME")


def _as_json(method: "type[Method]") -> dict[str, Any]:
    return {
        "name": method.name,
        "aliases": method.aliases,
        "summary": method.summary(),
        "rule": method.rule,
        "cost": method.cost,
        "options": method.defaults(),
    }


def _describe(method: "type[Method]") -> None:
    allowed = {f.name: f.metadata["allowed"].words for f in fields(method) if f.metadata}
    settings = {
        key: f"{key}={_format_option(default)}" for key, default in method.defaults().items()
    }
    width = max(map(len, settings.values()), default=0)
    options = [f"{text:{width}}  {allowed.get(key, '')}" for key, text in settings.items()]
    rows = {
        method.name: method.summary(),
        "also called": ", ".join(method.aliases),
        "rule": method.rule,
        "cost": method.cost,
        "options": "\n".join(options),
    }
    show_fields(rows)


def _format_option(value: Any) -> str:
    """Return an option's value as `--method` takes it."""
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value).lower()
