"""The list that a scan has filled, as one array and not as a tracer for each turn."""

from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from talweg.trace.record import calls, storage, tracers
from talweg.trace.tape import refuse


class LongList(tracers.Tracer):
    """Libraries take it for its `array`. Operators and methods are those of a list."""

    __slots__ = ("array",)

    def __init__(self, array: Any) -> None:
        self.tape = array.tape
        self._hold(array)

    def _hold(self, array: Any) -> None:
        self.array = array
        array.value = storage.read_only(array.value)  # A list's items cannot be written through.
        self.value, self.ref = array.value, array.ref

    def __len__(self) -> int:
        return len(self.value)

    def __bool__(self) -> bool:
        return len(self) > 0

    def __iter__(self) -> Iterator[Any]:
        return iter(self.array)

    def __getitem__(self, key: Any) -> Any:
        return LongList(self.array[key]) if type(key) is slice else self.array[key]

    def __add__(self, other: Any) -> Any:
        return (
            LongList(joined(self, other)) if isinstance(other, list | LongList) else NotImplemented
        )

    def __radd__(self, other: Any) -> Any:
        return LongList(joined(other, self)) if isinstance(other, list) else NotImplemented

    def __iadd__(self, other: Any) -> "LongList":
        self.extend(other)
        return self

    def extend(self, other: Any) -> None:
        self._hold(joined(self, other if isinstance(other, tracers.Tracer) else list(other)))

    def append(self, item: Any) -> None:
        self.extend([item])

    def reverse(self) -> None:
        self._hold(self.array[::-1])

    def __eq__(self, other: object) -> NoReturn:
        refuse("compares a list that a long loop has made")

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or not hasattr(list, name):
            raise AttributeError(f"'list' object has no attribute {name!r}")
        refuse(f"uses `{name}` of a list that a long loop has made")


def joined(*lists: Any) -> Any:
    """Return the array of the items of all `lists`."""
    arrays = [calls.call(np.array, items) for items in lists if len(items)]
    return calls.call(np.concatenate, arrays) if len(arrays) > 1 else arrays[0]
