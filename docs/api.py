"""Writes api.md from the docstrings: `python docs/api.py`."""

import inspect
import re
from pathlib import Path
from typing import Any

import talweg as tw
from talweg import estimators

PAGE = Path(__file__).with_suffix(".md")


def _signature(item: Any) -> str:
    """Return the parameters with their defaults. The types are for editors and checkers."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(item).parameters.values()
        if parameter.name != "self"
    ]
    return re.sub(r"<[^>]*>", "...", str(inspect.Signature(parameters)))


def _prose(item: Any) -> str:
    paragraphs = (inspect.getdoc(item) or "").split("\n\n")
    return "\n\n".join(
        f"```text\n{text}\n```" if ">>>" in text or re.search(r"^ ", text, re.MULTILINE) else text
        for text in paragraphs
    )


def _entry(name: str, item: Any) -> str:
    is_made_by_users = not isinstance(item, type) or issubclass(item, tw.Method | tw.Problem)
    lines = [f"### `{name}`"]
    if is_made_by_users or name.startswith("estimators") or item is tw.Each:
        lines.append(f"`{name}{_signature(item)}`")
    lines.append(_prose(item))
    members = []
    if isinstance(item, type) and not issubclass(item, tw.Method):
        for key, member in vars(item).items():
            is_offered = inspect.isfunction(member) or isinstance(member, property)
            if is_offered and not key.startswith("_") and member.__doc__:
                call = _signature(member) if inspect.isfunction(member) else ""
                members.append(f"- `{key}{call}`: {member.__doc__.splitlines()[0]}")
    return "\n\n".join(filter(None, [*lines, "\n".join(members)]))


def page() -> str:
    items = {name: getattr(tw, name) for name in tw.__all__}
    items |= {f"estimators.{name}": getattr(estimators, name) for name in estimators.__all__}
    groups: dict[str, list[str]] = {"Functions": [], "Classes": [], "Methods": []}
    for name, item in sorted(items.items()):
        is_method = isinstance(item, type) and issubclass(item, tw.Method)
        group = "Methods" if is_method else "Classes" if isinstance(item, type) else "Functions"
        groups[group].append(_entry(name, item))
    sections = [f"## {title}\n\n" + "\n\n".join(entries) for title, entries in groups.items()]
    opening = "# API reference\n\nMade from the docstrings by `python docs/api.py`."
    return "\n\n".join([opening, *sections]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
