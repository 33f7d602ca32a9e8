"""Finds the line of the user's code behind an entry of the tape, by tracing again."""

import linecache
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from talweg.trace.rules.table import name_of
from talweg.trace.tape import DATA, Line, Tape, Untraceable, refuse

_NEEDS = {
    **dict.fromkeys(["log", "log2", "log10"], "a positive argument"),
    **dict.fromkeys(["arcsin", "arccos", "arctanh"], "an argument between -1 and 1"),
    "sqrt": "an argument that is not negative",
    "log1p": "an argument above -1",
    "arccosh": "an argument of 1 or more",
}
_SIGNS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "power": "**"}


def refusal_at(ref: int, reason: str, run: Callable[[Tape], Any]) -> Untraceable:
    """Return the refusal for `reason` at the line that writes the entry `ref` when `run` traces."""
    tape = Tape()
    tape.limit, tape.alarm = ref, lambda value: refuse(reason)
    with suppress(Untraceable):
        run(tape)
    return tape.refusal or Untraceable(reason)


def explain_undefined(run: Callable[[Tape], Any]) -> str:
    """Return where the NaN or infinity that `run` ends with came from, or "" if it is unknown."""
    tape = Tape()
    values: list[Any] = []
    lines: list[Line | None] = []
    numbers: list[int] = []

    def note(value: Any) -> None:
        values.append(
            np.array(
                np.nan if value is None else value,
                dtype=object if isinstance(value, tuple | list) else None,
            )
        )
        lines.append(Line.running())
        numbers.append(len(tape.numbers))

    tape.limit, tape.alarm = 0, note
    try:
        run(tape)
    except Untraceable:
        return ""

    def is_bad(ref: int) -> bool:
        return values[ref].dtype.kind in "fc" and not np.isfinite(values[ref]).all()

    # Walk back from the result: a NaN that `where` threw away is not the one to blame.
    ref = len(values) - 1
    if not is_bad(ref):
        return ""
    while (culprit := next(filter(is_bad, _sources(tape.entries, ref)), None)) is not None:
        user, ref = ref, culprit
        if tape.entries[ref][0] is DATA:
            first = np.argwhere(~np.isfinite(values[ref]))[0].tolist()
            return (
                f"{_quote(lines[user])}The data used there hold {values[ref][*first]} at {first}."
            )
    what, *arguments = tape.entries[ref]
    given = iter(tape.numbers[numbers[ref - 1] : numbers[ref]])
    operands = [
        argument[-1]
        if type(argument) is tuple
        else next(given)
        if argument < 0
        else values[argument]
        for argument in (arguments if isinstance(what, np.ufunc) else ())
    ]
    return _quote(lines[ref]) + _operation(what, operands, values[ref])


def _sources(entries: list[tuple[Any, ...]], ref: int) -> Iterator[int]:
    """Yield the refs that an entry reads, and those that were written into them."""
    what, *arguments = entries[ref]
    direct = list(_refs(arguments[:1] if isinstance(what, str) else arguments))
    for entry in entries[min(direct, default=ref) : ref]:
        if entry[0] == "assign" and entry[1] in direct and entry[3] >= 0:
            yield entry[3]
    yield from (source for source in direct if what != "parameters" and source < ref)


def _refs(arguments: Any) -> Iterator[int]:
    for argument in arguments:
        if type(argument) is int and argument >= 0:
            yield argument
        elif type(argument) is tuple and argument[0] in (list, tuple):
            yield from _refs(argument[1:])


def _quote(line: Line | None) -> str:
    if line is None:
        return ""
    return f"  {line}  {linecache.getline(line.file, line.number).strip()}".rstrip() + "\n"


def _operation(what: Any, operands: list[Any], result: np.ndarray) -> str:
    first = int(np.isfinite(result).argmin())
    name = getattr(what, "__name__", "")
    if not operands:
        return f"{name_of(what)} gives {result.flat[first]} there."
    shown = [f"{np.broadcast_to(operand, result.shape).flat[first]:.6g}" for operand in operands]
    call = (
        f" {_SIGNS[name]} ".join(shown)
        if name in _SIGNS
        else f"{name_of(what)}({', '.join(shown)})"
    )
    need = f": it needs {_NEEDS[name]}" if name in _NEEDS else ""
    return f"{call} gives {result.flat[first]}{need}."
