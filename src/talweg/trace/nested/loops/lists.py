"""Writes to a short list at an index that changes from turn to turn, as in `season[t % 24] = s`."""

import operator
from typing import Any

from talweg.trace.nested.loops.sequences import item
from talweg.trace.nested.reachable import SHORT_LIST
from talweg.trace.record import tracers
from talweg.trace.record.predication import merge
from talweg.trace.tape import TAPE


class _Writable:
    """Each item of the list is a variable, which takes the new value if the index is its own."""

    def __init__(self, items: list[Any]) -> None:
        self._items = items

    def __getitem__(self, key: Any) -> Any:
        return item(self._items, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        items = self._items
        if type(key) is not tracers.Scalar:
            items[key] = value
            return
        item(items, key)  # For its guard on the index.
        place = operator.mod(key, len(items))
        items[:] = [merge(place == i, value, old) for i, old in enumerate(items)]


def writable(container: Any) -> Any:
    """Return what takes the place of `container` in `container[key] = value`."""
    is_short_list = type(container) is list and len(container) <= SHORT_LIST
    return _Writable(container) if is_short_list and TAPE.get().scope is not None else container
