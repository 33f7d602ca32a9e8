"""Parsers for the values of options: numbers, points, bounds and methods."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

Point = list[float] | dict[str, float]
Interval = tuple[float, float]

_MOST_VALUES = 40_000
_WORDS = {"true": True, "false": False, "none": None}


def read_number(text: str, option: str) -> float:
    """Read `-1.2`, `inf` or a formula with no variables, such as `pi/2`."""
    from talweg.trace.formula import Formula, FormulaError

    with suppress(ValueError):
        return float(text.replace("−", "-"))
    with suppress(FormulaError):
        formula = Formula(text)
        if not formula.names and "=" not in text:
            return float(formula.of_dict()({}))
    raise ValueError(f"{option}: {text.strip()!r:.60} is not a number.")


def read_point(text: str, option: str) -> Point:
    """Read numbers in order or by name.

    >>> read_point("-1.2, 1/2", "--start"), read_point("x=-1.2,y=1", "--start")
    ([-1.2, 0.5], {'x': -1.2, 'y': 1.0})
    """
    items = _items(text)
    if len(items) == 1 and re.fullmatch(r"([-−]?[\d.]\S*\s+)+[-−]?[\d.]\S*", items[0]):
        items = items[0].split()
    if any("=" in item for item in items):
        return {name: read_number(value, option) for name, value in _named(items, option).items()}
    return [read_number(item, option) for item in items]


def read_bounds(
    texts: Iterable[str], option: str = "--bounds"
) -> list[Interval] | dict[str, Interval]:
    """Read `low:high` in order or by name. A side that is left out has no bound.

    >>> read_bounds(["0:1,:2"]), read_bounds(["x=0:"])
    ([(0.0, 1.0), (-inf, 2.0)], {'x': (0.0, inf)})
    """
    items = [item for text in texts for item in _items(text)]
    if wrong := [item for item in items if item.count(":") != 1]:
        raise ValueError(f"{option}: write low:high, as in x=0:1 or x=0:, not {wrong[0]!r:.60}.")
    if any("=" in item for item in items):
        return {name: _interval(value, option) for name, value in _named(items, option).items()}
    return [_interval(item, option) for item in items]


def read_named(texts: Iterable[str], option: str) -> dict[str, str]:
    """Read `name=text,...`.

    >>> read_named(["w2=w1, a2=max(a1, 2)"], "--tie")
    {'w2': 'w1', 'a2': 'max(a1, 2)'}
    """
    return _named([item for text in texts for item in _items(text)], option)


def read_names(texts: Iterable[str]) -> list[str]:
    from talweg.trace.formula.tokens import plain

    return [plain(item) for text in texts for item in _items(text)]


def read_method(text: str) -> tuple[str, dict[str, Any]]:
    """Read a method's name and its options.

    >>> read_method("adam:lr=0.7,betas=0.8,0.99")
    ('adam', {'lr': 0.7, 'betas': (0.8, 0.99)})
    """
    name, _, options = text.partition(":")
    return name.strip(), read_options(options, "--method")


def read_options(text: str, option: str) -> dict[str, Any]:
    """Read `name=value,...`. Several values for one name make a tuple."""
    items: list[str] = []
    for item in filter(None, _items(text)):
        if items and "=" not in item:
            items[-1] += f",{item}"
        else:
            items.append(item)
    return {name: _value(value) for name, value in _named(items, option).items()}


def read_settings(texts: Iterable[str], **named: Any) -> dict[str, Any]:
    """Return the settings of `--option`, and those of the `named` options that were given."""
    settings = {key: at for text in texts for key, at in read_options(text, "--option").items()}
    return settings | {key: at for key, at in named.items() if at is not None}


def read_values(text: str, option: str) -> tuple[str, list[Any]]:
    """Read a name with a list of values, or with `low:high:count` and perhaps `:log`.

    >>> read_values("momentum=0:0.9:3", "--vary"), read_values("lr=0.01:1:3:log", "--vary")
    (('momentum', [0.0, 0.45, 0.9]), ('lr', [0.01, 0.1, 1.0]))
    >>> read_values("betas=(0.9,0.99),(0.5,0.9)", "--vary")
    ('betas', [(0.9, 0.99), (0.5, 0.9)])
    """
    import numpy as np

    ((name, listed),) = _named([text], option).items()
    if ":" not in listed:
        return name, [_value(item) for item in _items(f"{listed},") if item]
    parts = listed.removesuffix(":log").split(":")
    numbers = [read_number(part, option) for part in parts]
    if len(parts) != 3 or not numbers[2].is_integer() or not 1 <= numbers[2] <= _MOST_VALUES:
        raise ValueError(
            f"{option}: write low:high:count or low:high:count:log, with a count from 1 to "
            f"{_MOST_VALUES:,}, not {listed!r:.60}."
        )
    low, high, count = numbers
    if listed.endswith(":log") and not min(low, high) > 0:
        raise ValueError(f"{option}: a logarithmic range must lie above 0, unlike {listed!r:.60}.")
    spaced = (np.geomspace if listed.endswith(":log") else np.linspace)(low, high, int(count))
    return name, [float(f"{value:.12g}") for value in spaced]


def _value(text: str) -> Any:
    items = _items(text)
    if len(items) > 1:
        return tuple(_single_value(item) for item in items)
    return _single_value(items[0])


def _single_value(text: str) -> Any:
    with suppress(ValueError):
        return int(text)
    with suppress(ValueError):
        return read_number(text, "")
    return _WORDS.get(text.lower(), text)


def _interval(text: str, option: str) -> Interval:
    low, high = (side.strip() for side in text.split(":"))
    return (
        read_number(low, option) if low else -math.inf,
        read_number(high, option) if high else math.inf,
    )


def _named(items: list[str], option: str) -> dict[str, str]:
    from talweg.trace.formula.tokens import plain

    named: dict[str, str] = {}
    for item in items:
        name, equals, value = (part.strip() for part in item.partition("="))
        if not (name and equals):
            raise ValueError(f"{option}: {item!r:.60} needs a name, as in name=value.")
        if (name := plain(name)) in named:
            raise ValueError(f"{option} gives {name!r} twice.")
        named[name] = value
    return named


def _items(text: str) -> list[str]:
    """Split a list, which may stand in brackets, at the commas that no inner bracket holds."""
    text = re.sub(r"^\[(.*)\]$|^\(([^()]*)\)$", r"\1\2", text.strip())
    items, start, depth = [], 0, 0
    for mark in re.finditer(r"[][(),]", text):
        depth += (mark[0] in "([") - (mark[0] in ")]")
        if mark[0] == "," and not depth:
            items.append(text[start : mark.start()].strip())
            start = mark.end()
    return [*items, text[start:].strip()]
