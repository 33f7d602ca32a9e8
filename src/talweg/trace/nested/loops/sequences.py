"""What a `for` loop runs over, as something that can be indexed by the turn."""

import operator
from collections.abc import Callable, Iterable, Iterator
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from talweg.trace.libraries import is_labelled
from talweg.trace.nested.loops import records
from talweg.trace.record import calls, tracers
from talweg.trace.record.long_lists import LongList
from talweg.trace.record.table_rows import TableRows
from talweg.trace.tape import TAPE


class Indexed(NamedTuple):
    """`at(i)` is item i of `items`, also for an i that is a tracer. `read` is all that it reads."""

    items: Iterable[Any]
    length: int | None
    at: Callable[[Any], Any]
    read: tuple[Any, ...] = ()

    def __iter__(self) -> Iterator[Any]:
        return iter(self.items)


def indexed(items: Any) -> Indexed | None:
    """Return `items` as a sequence, unless it can only be iterated."""
    if type(items) is Indexed:
        return items
    if type(items) is range:
        return Indexed(items, len(items), lambda i: items.start + items.step * i)
    if isinstance(items, list | tuple | LongList):
        return Indexed(items, len(items), lambda i: item(items, i), (items,))
    if type(items) is TableRows and items.is_unused:
        items.is_unused = False
        return Indexed(items, len(items.frame), records.of_table(items))
    if type(items) is tracers.Array and np.ndim(items.value):
        if type(items.value) is np.ndarray:
            return Indexed(items, len(items), items.__getitem__, (items,))
        if is_labelled(items.value) and items.value.ndim == 1:
            array = calls.call(np.array, items)
            return Indexed(items, len(items), lambda i: array[i].item())
    return None


def endless() -> Indexed:
    return Indexed(repeat(None), None, lambda i: None)


def combined(function: Any, *args: Any, **keywords: Any) -> Any:
    """Call what may be `enumerate`, `zip` or `reversed`, for a loop to run over."""
    is_known = any(function is known for known in (enumerate, zip, reversed))
    parts: Any = (
        [indexed(arg) for arg in (args if function is zip else args[:1])] if is_known else []
    )
    if not parts or any(part is None for part in parts):
        return function(*(a.items if type(a) is Indexed else a for a in args), **keywords)
    first, read = parts[0], tuple(part.read for part in parts)
    if function is reversed:
        at = lambda i: first.at(first.length - 1 - i)  # noqa: E731
        return Indexed(map(at, range(first.length)), first.length, at, read)
    items = function(*args, **keywords)
    if function is enumerate:
        start = args[1] if args[1:] else keywords.get("start", 0)
        return Indexed(items, first.length, lambda i: (start + i, first.at(i)), read)
    lengths = {part.length for part in parts}
    if keywords.get("strict") and len(lengths) > 1:
        return items
    return Indexed(items, min(lengths), lambda i: tuple(part.at(i) for part in parts), read)


def item(container: Any, key: Any, get: Callable[[Any, Any], Any] = operator.getitem) -> Any:
    """`container[key]`, which for a list needs help if the key is a tracer."""
    if type(key) is int or not isinstance(container, list | tuple):
        return get(container, key)
    ends = (key.start, key.stop) if type(key) is slice else (key,)
    if (scope := TAPE.get().scope) is None or tracers.Scalar not in map(type, ends):
        return get(container, key)
    if type(key) is not slice and container and records.is_record(container[0]):
        return records.of_list(container)(key)
    found = scope.as_array(container)[key]
    if type(key) is slice:
        return list(found)
    return found.item() if type(found) is tracers.Scalar and type(container[0]) is float else found
