"""The tape: the operations of one call of the user's function, in the order of execution.

An entry is a tuple `(what, *arguments)`, and its index is the *ref* of its result. Constants
(`numbers`) and arrays (`data`) are kept apart from the entries, which therefore describe only
structure, and are the key under which machine code is cached.

An argument is a ref, NUMBER for the next of the numbers, or a tuple that starts with its kind:
`(FIXED, value)`, `(list, *items)`, `(tuple, *items)`, `(slice, start, stop, step)`,
`(np.ndarray, dtype, shape, bytes)` or `(dict, *(name, argument))` for keywords.

A value is *active* if it depends on the parameters; identifiers say `live`. An argument is *static*
if it is part of the structure, as an axis or a shape is.
"""

import sys
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any, ClassVar, NoReturn

import numpy as np

MAX_ENTRIES = 250_000
"""Operations in one call. A longer function runs as a black box."""

LONG_TAPE = 3000
"""Entries that take as long to trace as rewriting a function, and building a scan of its loop."""

NUMBER = -1
FIXED = "fixed"

# What an entry can be, apart from a function that has a rule.
PARAMETERS = "parameters"  # (size)
DATA = "data"  # (dtype, shape, strides, whether it is active): the next of the arrays
FEW = "few"  # (shape): a very small array, as the next of the numbers
WINDOW = "window"  # (ref, offset, shape, strides): a view of an array that came as data
ELEMENT = "element"  # (ref, integer)
ASSIGN = "assign"  # (ref, key, value)
ITEM = "item"  # (ref, position): one of the results of a function
GUARD = "guard"  # (ref, truth): the outcome of a branch, which the compiled code checks
OPEN = "open"  # (pairs of equal numbers): a body or a path through one begins (see `trace.nested`)
CLOSE = "close"  # (): it ends. The result is its status, and its guards are no longer the tape's.
PLACEHOLDER = "placeholder"  # (ref, whether it is a row of that): an argument of a body


class Namespace(dict[str, Any]):
    """The globals of a sandboxed function. Its type identifies the stack frames being traced."""


@dataclass(frozen=True)
class Line:
    """A line of the user's code."""

    file: str
    number: int

    def __str__(self) -> str:
        return f"{Path(self.file).name}:{self.number}"

    @staticmethod
    def running() -> "Line | None":
        """Return the innermost line being traced that is not in an installed package."""
        lines = []
        frame: FrameType | None = sys._getframe()
        while frame is not None:
            if isinstance(frame.f_globals, Namespace):
                if not str(frame.f_globals.get("__name__")).startswith("talweg."):
                    lines.append(Line(frame.f_code.co_filename, frame.f_lineno))
            frame = frame.f_back
        own = [line for line in lines if "-packages" not in line.file]
        return next(iter(own or lines), None)


class Untraceable(BaseException):
    """Aborts a trace. The user's `except` may swallow it, so the tape stores it as well."""

    def __init__(self, reason: str, line: Line | None = None) -> None:
        super().__init__(reason, line)
        self.reason, self.line = reason, line

    def __str__(self) -> str:
        return f"the function {self.reason}" + (f" ({self.line})" if self.line else "")


class TraceAgain(Untraceable):
    """Aborts a trace so that it can be repeated in a better way."""


class Tape:
    """The operations of one call on active values, and the state of their recording."""

    __slots__ = (
        "active_buffers", "appended", "branches", "data", "entries", "has_guesses",
        "has_low_precision", "has_predication", "keeps_types", "limit", "needs_values", "nodes",
        "numbers", "ode_tolerances", "on_limit", "open_loops", "point", "predicate", "readers",
        "refusal", "result", "retained_bytes", "sandbox", "scope", "selections", "strategy",
        "tolerance", "watchers", "writes",
    )  # fmt: skip

    follows_rows = False
    """Whether the number of rows in the data is symbolic (see `trace.rows`)."""
    builtins: ClassVar[dict[str, Any]] = {}
    """Builtins that override the sandbox's."""

    def __init__(self) -> None:
        self.entries: list[tuple[Any, ...]] = []
        self.numbers: list[float] = []
        self.data: list[np.ndarray] = []
        self.refusal: Untraceable | None = None
        self.has_low_precision = False
        """Whether the function computes something in less than double precision."""
        self.keeps_types = False
        """Whether the type of a result matters, so that a choice of int or float is a branch."""
        self.predicate: Callable[[], Any] | None = None
        """Inside a predicated branch, returns the condition under which it is taken."""
        self.appended: Any = None
        """The lists to which that branch has appended."""
        self.limit = MAX_ENTRIES
        self.on_limit: Callable[[Any], None] = too_long
        """Called with the result of each entry from the `limit` on."""
        self.retained_bytes = 0
        """Bytes of arrays that the function made, and that the tape keeps alive as data."""
        self.writes = 0
        self.readers: dict[int, list[tuple[int, Any]]] = {}
        """By the id of a buffer that the function allocated: its indices in `data` and tracers."""
        self.active_buffers: dict[int, tuple[int, np.ndarray]] = {}
        """By the id of such a buffer, once it holds active values: its ref and itself."""
        self.sandbox: Any = None
        self.result: Any = None
        self.strategy: Any = None
        self.has_predication = False
        self.point: Any = None
        """The parameters."""
        self.scope: Any = None
        """The innermost body that is being traced."""
        self.open_loops: list[Any] = []
        """The plans of the loops that are being traced as scans."""
        self.watchers: list[Callable[[np.ndarray], None]] = []
        """Each is shown every array that is about to be written to."""
        self.nodes = self.branches = self.selections = 0
        """How many loops and solvers there have been, and active branches and selections."""
        self.has_guesses = self.needs_values = False
        """Whether some tracers' values are only guesses, and whether that may have mattered."""
        self.tolerance = 0.0
        """The loosest relative tolerance of a solver that the function calls."""
        self.ode_tolerances = (0.0, 0.0)
        """The loosest that it asks of an ODE solver, and the one used instead."""

    @property
    def is_full(self) -> bool:
        return len(self.entries) > MAX_ENTRIES

    def note_precision(self, dtype: Any) -> None:
        self.has_low_precision |= getattr(dtype, "char", "d") in "efF"

    def describe(self, tracer: Any, name: str) -> Any:
        """Return an attribute that shows a length, such as `shape`, if it `follows_rows`."""

    def fix_length(self, tracer: Any) -> None:
        """Note that the length of an array is about to be specialised to a plain integer."""

    def call_with_rows(self, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Make a call that takes or gives the number of rows, and return None for any other."""

    def add(self, entry: tuple[Any, ...], value: Any = None) -> int:
        """Append an entry whose result is `value`, and return its ref."""
        ref = len(self.entries)
        self.entries.append(entry)
        if ref >= self.limit:
            self.on_limit(value)
        return ref


TAPE: ContextVar[Tape] = ContextVar("tape")


def refuse(reason: str, line: Line | None = None) -> NoReturn:
    """Abort the trace. `reason` completes "the function ...", as in "calls print"."""
    tape = TAPE.get()
    tape.refusal = tape.refusal or Untraceable(reason, line or Line.running())
    raise tape.refusal


def trace_again() -> NoReturn:
    tape = TAPE.get()
    tape.refusal = tape.refusal or TraceAgain("")
    raise tape.refusal


def refuse_error(error: Exception) -> NoReturn:
    """Abort the trace at an exception. Tracing may have caused it, so it must not be caught."""
    if "read-only" in str(error):
        refuse("writes to an array that outlives the call")
    refuse(f"raises {type(error).__name__}: {error}")


def too_long(value: Any) -> None:
    refuse(f"does more than {MAX_ENTRIES:,} operations on the parameters in one call")
