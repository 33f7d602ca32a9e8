"""Change detection, by identity and checksum, for the data that a function can read."""

import operator
import pickle
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest as digest

from talweg.trace.reach import Reach, holds_numbers
from talweg.trace.record.storage import owner_of

_SMALL = 1 << 14
"""Up to this many bytes, a checksum costs less than a call of the callback."""


class Monitor:
    """Detects changes to what `item` can read, such as those made by a callback.

    If `writer` is given, it is the only code that runs between checks, so large arrays are checked
    only if it can reach them. For `packages`, see `Reach`.
    """

    def __init__(self, item: Any, packages: frozenset[str] | None, writer: Any = None) -> None:
        self._item, self._packages, self._writer = item, packages, writer
        self._record_state()

    @property
    def sees_all(self) -> bool:
        """Whether every reachable object is watched. A black box may read those that are not."""
        return self._reach.is_complete

    def has_changed(self) -> bool:
        """Return whether anything has changed since the previous call."""
        members = self._reach.members
        is_same = all(
            _are_identical(members(container), before) for container, before in self._containers
        ) and all(_checksum(data) == before for data, before in self._data)
        if not is_same:
            self._record_state()
        return not is_same

    def _record_state(self) -> None:
        self._reach = reach = Reach(self._item, self._packages)
        found = reach.objects.values()
        self._containers = [
            (item, reach.members(item))
            for item in found
            if type(item) is not tuple
            and (reach.members(item) or isinstance(item, dict | list | set))
        ]
        data = list(filter(holds_numbers, found))
        if self._writer is not None and not all(map(_is_small, data)):
            within = Reach(self._writer, frozenset(reach.packages)).objects.values()
            owners = [owner_of(item) for item in within if holds_numbers(item)]
            if all(type(owner) is np.ndarray for owner in owners):  # A frame may share any memory.
                reached = set(map(id, owners))
                data = [
                    item
                    for item in data
                    if _is_small(item)
                    or id(owner_of(item)) in reached
                    or (reached and type(item) is not np.ndarray)
                ]
        self._data = [(item, _checksum(item)) for item in data]


def _is_small(data: Any) -> bool:
    return isinstance(data, np.ndarray) and data.nbytes <= _SMALL


def _are_identical(now: dict[Any, Any], before: dict[Any, Any]) -> bool:
    return now.keys() == before.keys() and all(map(operator.is_, now.values(), before.values()))


def _checksum(data: Any) -> Any:
    if type(data) is np.ndarray and data.flags.c_contiguous and data.dtype.kind in "fiubc":
        return data.shape, digest(data.data)
    buffers: list[pickle.PickleBuffer] = []  # Arrays are handed over here, and not copied.
    try:
        rest = pickle.dumps(data, 5, buffer_callback=buffers.append)
    except (pickle.PicklingError, AttributeError, TypeError):  # It holds objects of the user's.
        return None if isinstance(data, np.ndarray) else object()
    return [digest(rest), *(digest(buffer.raw()) for buffer in buffers)]
