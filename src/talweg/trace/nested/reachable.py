"""The mutable state that a body can reach, and how it has changed.

Only what the traced function has made itself counts: the sandbox freezes all else.
"""

import operator
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from types import BuiltinMethodType, CellType, FunctionType, MethodType
from typing import Any, NamedTuple

import numpy as np

from talweg.trace.libraries import ATOMS
from talweg.trace.record import tracers
from talweg.trace.record.long_lists import LongList
from talweg.trace.record.predication import UNSET
from talweg.trace.sandbox.objects import attributes_made
from talweg.trace.strategy import Address
from talweg.trace.tape import TAPE, refuse

SHORT_LIST = 64
"""The items of a list of up to this length are variables of their own."""
_NUMBERS = ATOMS | {tracers.Scalar}
_MAPPINGS = (dict, defaultdict, OrderedDict)


class Location(NamedTuple):
    """A place that holds a value: a cell, or an item of a container."""

    holder: Any
    key: Any = None

    def get(self) -> Any:
        try:
            is_cell = type(self.holder) is CellType
            return self.holder.cell_contents if is_cell else self.holder[self.key]
        except (ValueError, LookupError):
            return UNSET

    def set(self, value: Any) -> None:
        if type(self.holder) is CellType:
            self.holder.cell_contents = value
        elif type(self.holder) is tuple:
            refuse("changes an array or a list within a tuple, in a loop")
        else:
            self.holder[self.key] = value


class Changes(NamedTuple):
    """Variables that hold another object, lists that are longer, and long lists with new items."""

    rebound: set[Address]
    grown: set[Address]
    written: set[Address]
    others: set[Address]


class Reachable:
    """A shallow snapshot of all that can be reached from some variables."""

    def __init__(self, variables: Mapping[Any, Location], ignored: Collection[Any] = ()) -> None:
        self.variables: dict[Address, Location] = {}
        self.values: dict[Address, Any] = {}
        self.arrays: dict[Address, Any] = {}
        """Those that can be written to."""
        self._contents: dict[Address, list[Any]] = {}
        self._iterators: set[Address] = set()
        self._seen = {id(v.holder) for v in variables.values() if type(v.holder) is CellType}
        for name, variable in variables.items():
            if name not in ignored:
                self._visit((name,), variable)

    @staticmethod
    def of(objects: tuple[Any, ...]) -> "Reachable":
        return Reachable({i: Location(objects, i) for i in range(len(objects))})

    def _visit(self, address: Address, variable: Location) -> None:
        if type(variable.holder) is CellType and len(address) > 1:
            if id(variable.holder) in self._seen:
                return
            self._seen.add(id(variable.holder))
        self.variables[address] = variable
        self.values[address] = item = variable.get()
        if type(item) in _NUMBERS:
            return
        if type(item) is tracers.Array and type(item.value) is np.ndarray:
            item.is_live  # noqa: B018 - so that a view gets its ref outside the body
            if item.value.flags.writeable:
                self.arrays[address] = item
        elif id(item) not in self._seen:
            self._seen.add(id(item))
            if (contents := _contents(item)) is not None:
                self._contents[address] = contents
            elif hasattr(type(item), "__next__") and not isinstance(item, tracers.Proxy):
                self._iterators.add(address)  # What it has yielded cannot be seen.
            for key, part in _parts(item):
                self._visit((*address, key), part)

    def changes(self) -> Changes:
        found = Changes(set(), set(), set(), set(self._iterators))
        found.rebound.update(a for a, v in self.variables.items() if v.get() is not self.values[a])
        for address, before in self._contents.items():
            item = self.values[address]
            now = _contents(item) or []
            if len(now) == len(before) and all(map(operator.is_, now, before)):
                continue
            if type(item) is LongList or (type(item) is list and len(now) > len(before)):
                found.grown.add(address)
            elif type(item) is not list or len(now) < len(before):
                found.others.add(address)
            elif len(now) > SHORT_LIST:
                found.written.add(address)
        return found

    @contextmanager
    def watching(self, on_write: Callable[[set[Address]], None]) -> Iterator["Reachable"]:
        """Call `on_write` with the addresses of the arrays that a write is about to change."""

        def watch(target: np.ndarray) -> None:
            if hit := self.overlapping(target):
                on_write(hit)

        with on_writes(watch):
            yield self

    def overlapping(self, array: np.ndarray) -> set[Address]:
        return {a for a, other in self.arrays.items() if np.shares_memory(array, other.value)}


@contextmanager
def on_writes(watch: Callable[[np.ndarray], None]) -> Iterator[None]:
    """Call `watch` with each array that is about to be written to."""
    watchers = TAPE.get().watchers
    watchers.append(watch)
    try:
        yield
    finally:
        watchers.remove(watch)


def _contents(item: Any) -> list[Any] | None:
    """Return the objects by whose identity a change of a container shows."""
    if type(item) in (list, set, deque, *_MAPPINGS):
        return list(item)
    if type(item) in (tracers.Array, LongList):  # A table or a list, which changes by replacement.
        return [item.value]
    return None


def _parts(item: Any) -> list[tuple[Any, Location]]:
    kind = type(item)
    if kind in (list, tuple):
        if len(item) > SHORT_LIST and _NUMBERS.issuperset(map(type, item)):
            return []
        return [(i, Location(item, i)) for i in range(len(item))]
    if kind in _MAPPINGS:
        return [(key, Location(item, key)) for key in item]
    if kind is FunctionType:
        cells = zip(item.__code__.co_freevars, map(Location, item.__closure__ or ()))
        return [*cells, *_parts((item.__defaults__, item.__kwdefaults__, vars(item)))]
    if kind is MethodType:
        return _parts((item.__func__, item.__self__))
    if kind is BuiltinMethodType:
        return _parts((item.__self__,))
    if kind is partial:
        return _parts((item.func, item.args, item.keywords))
    return _parts((made,)) if (made := attributes_made(item)) is not None else []
