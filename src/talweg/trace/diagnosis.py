"""Error locations: traces again to find the line of the user's code behind a tape entry."""

import linecache
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

import numpy as np

from talweg.trace.libraries import name_of
from talweg.trace.rules import table
from talweg.trace.strategy import FAILED_INTEGRATION, Solvers, Strategy
from talweg.trace.tape import (
    ASSIGN,
    DATA,
    FEW,
    NUMBER,
    PARAMETERS,
    Line,
    Namespace,
    Tape,
    Untraceable,
    refuse,
)
from talweg.trace.tracing import Call, attempt, trace

_DOMAINS = {
    **dict.fromkeys(["log", "log2", "log10"], "a positive argument"),
    **dict.fromkeys(["arcsin", "arccos", "arctanh"], "an argument between -1 and 1"),
    "sqrt": "an argument that is not negative",
    "log1p": "an argument above -1",
    "arccosh": "an argument of 1 or more",
}
_OPERATORS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "power": "**"}
_LOWERINGS = (
    "talweg.trace.tracing._as_last_entry",
    "talweg.trace.sandbox.substitutes.",
    "talweg.trace.record.interpolants.",
    "talweg.trace.record.predication.merge",
    "talweg.trace.record.pandas_methods.",
    "talweg.trace.record.indexing.Selection.reduce",
    "talweg.trace.record.indexing.read",
    "talweg.trace.record.indexing.write",
    "talweg.trace.record.live_columns.",
)
"""The code that lowers the user's operations to others, which no message may name."""


def refusal_at(ref: int, reason: str, call: Call) -> Untraceable:
    """Return the refusal for `reason`, at the line where `call` writes the entry `ref`."""
    tape = Tape()
    tape.limit, tape.on_limit = ref, lambda value: refuse(reason)
    try:
        return attempt(call, tape, trace(call).strategy).refusal or Untraceable(reason)
    except Untraceable as refusal:
        return refusal


class _AnnotatedTape(Tape):
    """A tape that notes for each entry its value, its line, and the count of numbers so far."""

    def __init__(self) -> None:
        super().__init__()
        self.notes: list[tuple[np.ndarray, Line | None, int]] = []
        self.lowered: set[int] = set()
        """The refs of the entries that one of the `_LOWERINGS` wrote."""
        self.limit, self.on_limit = 0, self._note

    def _note(self, value: Any) -> None:
        if _is_lowering():
            self.lowered.add(len(self.notes))
        is_numeric = value is not None and not isinstance(value, tuple | list)
        self.notes.append(
            (np.array(value if is_numeric else np.nan), Line.running(), len(self.numbers))
        )


def _is_lowering() -> bool:
    """Whether one of the `_LOWERINGS` has been called since the user's innermost frame."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and not isinstance(frame.f_globals, Namespace):
        name = f"{frame.f_globals.get('__name__')}.{frame.f_code.co_qualname}"
        if name.startswith(_LOWERINGS):
            return True
        frame = frame.f_back
    return False


def failed_integration(call: Call) -> str | None:
    """Return where and why SciPy's own integration of an ODE fails in `call`, if it does."""
    refusal = attempt(call, Tape(), Strategy(solvers=Solvers.AS_GIVEN)).refusal
    if refusal is None or not refusal.reason.startswith(FAILED_INTEGRATION):
        return None
    return _quote(refusal.line) + refusal.reason


def explain_undefined(call: Call) -> str:
    """Return where the NaN or infinity that `call` ends with came from, or "" if it is unknown."""
    try:
        if trace(call).nodes:  # The values of loops and solvers are not on the tape.
            return failed_integration(call) or ""
        tape: Any = trace(call, _AnnotatedTape)
    except Untraceable:
        return ""
    values, lines, numbers = zip(*tape.notes)

    def is_nonfinite(ref: int) -> bool:
        return values[ref].dtype.kind in "fc" and not np.isfinite(values[ref]).all()

    # Search backwards from the result, so that a NaN that `where` discarded is not blamed.
    ref = len(values) - 1
    if not is_nonfinite(ref):
        return ""
    while (culprit := next(filter(is_nonfinite, _sources(tape.entries, ref)), None)) is not None:
        consumer, ref = ref, culprit
        if tape.entries[ref][0] in (DATA, FEW):
            first = np.argwhere(~np.isfinite(values[ref]))[0].tolist()
            finding = f"The data used there hold {values[ref][*first]} at {first}."
            return _quote(lines[consumer]) + finding
    what, *arguments = tape.entries[ref]
    constants = tape.numbers[numbers[ref - 1] : numbers[ref]]
    if ref in tape.lowered or isinstance(what, str):
        return _quote(lines[ref]) + _without_operation(constants, values[ref], lines[ref])
    given = iter(constants)

    def value_of(argument: Any) -> Any:
        if type(argument) is tuple:
            return argument[-1]
        return next(given) if argument == NUMBER else values[argument]

    operands = list(map(value_of, arguments)) if isinstance(what, np.ufunc) else []
    function = table.function_of(tape.entries[ref])
    return _quote(lines[ref]) + _operation(function, operands, values[ref])


def _sources(entries: list[tuple[Any, ...]], ref: int) -> Iterator[int]:
    """Yield the refs that an entry reads, and those that were written into them."""
    what, *arguments = entries[ref]
    direct = list(_refs(arguments[:1] if isinstance(what, str) else arguments))
    first = min(direct, default=ref)
    for own, entry in enumerate(entries[first:ref], first):
        if entry[0] == ASSIGN and entry[1] in direct:
            yield own if entry[3] == NUMBER else entry[3]
    yield from (source for source in direct if what != PARAMETERS and source < ref)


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


def _without_operation(constants: list[float], result: np.ndarray, line: Line | None) -> str:
    """Say what is known of a result whose operation the user never wrote."""
    for constant in constants:
        if not np.isfinite(constant):
            return f"The {constant} is a constant {'there' if line else 'in the function'}."
    value = result.flat[np.isfinite(result).argmin()]
    return f"That line gives {value}." if line else ""


def _operation(what: Any, operands: list[Any], result: np.ndarray) -> str:
    first = int(np.isfinite(result).argmin())
    name = getattr(what, "__name__", "")
    if not operands:
        return f"{name_of(what)} gives {result.flat[first]} there."
    shown = [f"{np.broadcast_to(operand, result.shape).flat[first]:.6g}" for operand in operands]
    call = f"{name_of(what)}({', '.join(shown)})"
    if name in _OPERATORS:
        call = f" {_OPERATORS[name]} ".join(shown)
    need = f": it needs {_DOMAINS[name]}" if name in _DOMAINS else ""
    return f"{call} gives {result.flat[first]}{need}."
