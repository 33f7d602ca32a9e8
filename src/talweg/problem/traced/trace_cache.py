"""Spares the trace when a function is solved again with nothing changed but its start.

A trace of a Python loop costs ten plain calls, which is more than the search. The answer is still
checked against the real function.
"""

import weakref
from typing import Any, NamedTuple

from talweg.native.kernel import Floats
from talweg.problem.function import Function
from talweg.problem.traced.path import Path
from talweg.trace.fingerprint import fingerprint

_MOST_FUNCTIONS = 32
_BYTES_PER_ENTRY = 4000  # Copying more would cost as much as tracing.
_MOST_BYTES = 4 << 20


class _Memory(NamedTuple):
    marks: list[Any]
    budget: int
    path: Path
    """With copies of its data, and without its function and translation."""
    translation: Any  # A weak reference: the cache of translations has the last word on those.


_memories: dict[Any, _Memory] = {}


def _slot(function: Function) -> Any:
    return id(getattr(function.fun, "__code__", type(function.fun))), function.layout.size


def _marks(function: Function, budget: int) -> list[Any] | None:
    marks = fingerprint((function.fun, function.args), budget)
    return marks and [function.layout, function.sign, function.vector, *marks]


def recall(function: Function, x: Floats) -> Path | None:
    """Return the path of an earlier solve, if it is sure to be what a trace at x would give."""
    memory = _memories.get(_slot(function))
    translation = memory and memory.translation()
    if not memory or not translation or _marks(function, memory.budget) != memory.marks:
        return None
    path = memory.path.revived(function, translation)
    return path if not translation.can_decline or path.compiled(x) is not None else None


def remember(path: Path) -> None:
    """Keep a path that has passed its check, if that is cheap."""
    function, budget = path.function, min(_BYTES_PER_ENTRY * path.length, _MOST_BYTES)
    if type(path) is not Path or function.varying or sum(path.data_sizes()) > budget:
        return
    if (marks := _marks(function, budget)) is not None:
        if len(_memories) >= _MOST_FUNCTIONS:
            _memories.clear()
        translation = weakref.ref(path.translation)
        _memories[_slot(function)] = _Memory(marks, budget, path.preserved(), translation)


def forget(function: Function) -> None:
    _memories.pop(_slot(function), None)
