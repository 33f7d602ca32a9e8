"""The trace cache: skips tracing when a function is solved again with unchanged inputs.

Tracing a Python loop costs ten calls of the function, which is more than the run itself. The
solution is still checked against the user's function.
"""

import weakref
from collections.abc import Hashable
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from talweg.native.kernel import Floats
from talweg.problem.function import Function
from talweg.problem.traced.path import Path
from talweg.trace.fingerprint import fingerprint

T = TypeVar("T")

_BYTES_PER_ENTRY = 4000  # Copying more would cost as much as tracing.
_MOST_BYTES = 4 << 20
_MOST_BYTES_IF_NESTED = 16 << 20  # The check of a new trace would run the loop or the solver again.


class _Entry(NamedTuple):
    digest: list[Any]
    budget: int
    value: Any


class TraceCache(Generic[T]):
    """A cache of up to `limit` values derived from traces.

    The key, or `slot`, is quick to compute. An entry is valid while the fingerprint of its
    `inputs`, all that the function reads, is unchanged.
    """

    def __init__(self, limit: int) -> None:
        self._limit, self._entries = limit, dict[Hashable, _Entry]()
        _CACHES.append(self)

    def get(self, slot: Hashable, inputs: Any) -> T | None:
        entry = self._entries.get(slot)
        is_current = entry is not None and fingerprint(inputs, entry.budget) == entry.digest
        return entry.value if entry is not None and is_current else None

    def put(self, slot: Hashable, digest: list[Any], budget: int, value: T) -> None:
        """Store a value, with the fingerprint of its inputs and the `budget` in bytes for that."""
        if len(self._entries) >= self._limit:
            self._entries.clear()
        self._entries[slot] = _Entry(digest, budget, value)

    def drop(self, slot: Hashable) -> None:
        self._entries.pop(slot, None)


_CACHES: list[TraceCache[Any]] = []


def clear() -> None:
    """Empty all caches, as a benchmark does to time a trace."""
    for cache in _CACHES:
        cache._entries.clear()


# Each entry is a path with copies of its data, and a weak reference to its translation, whose
# lifetime the code cache in `translations` decides.
_paths = TraceCache[tuple[Path, Any, tuple[Any, ...]]](32)


def cached_path(function: Function, x: Floats, kind: type[Path]) -> Path | None:
    """Return the path of an earlier solve, if it is sure to be what a trace at x would give."""
    if (found := _paths.get(_slot(function), (function.fun, function.args))) is None:
        return None
    if (translation := found[1]()) is None or found[2] != _form(function):
        return None
    path = found[0].attached(function, translation, kind)
    return path if not translation.has_guards or path.compiled(x) is not None else None


def keep_path(path: Path, kind: type[Path]) -> None:
    """Cache a validated path, if its data are cheap to copy."""
    function, budget = path.function, min(_BYTES_PER_ENTRY * path.length, _MOST_BYTES)
    if path.translation.replay.graph.is_nested:
        budget = _MOST_BYTES_IF_NESTED
    if type(path) is not kind or function.varying or sum(path.data_sizes()) > budget:
        return
    if (digest := fingerprint((function.fun, function.args), budget)) is not None:
        value = path.with_copied_data(), weakref.ref(path.translation), _form(function)
        _paths.put(_slot(function), digest, budget, value)


def drop_path(function: Function) -> None:
    _paths.drop(_slot(function))


def _slot(function: Function) -> Hashable:
    return code_key(function.inner or function.fun), function.layout.size, function.inner is None


def code_key(item: Any) -> Hashable:
    """Return the part of a slot that tells functions apart, also inside tuples and partials."""
    if (code := getattr(item, "__code__", None)) is not None:
        return id(code)
    if type(item) is partial:
        return code_key((item.func, *item.args))
    if isinstance(item, tuple):
        return tuple(code_key(part) for part in item if callable(part))
    return id(type(item))


def _form(function: Function) -> tuple[Any, ...]:
    return function.layout, function.sign, function.vector
