"""The variables that a loop changes, as carries of a scan.

Each part of the state is set up by `enter` before a path through the body, and read by `leave`
after it. It then `declare`s what the scan is to carry and emit, and takes the results in `finish`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from talweg.trace.nested.loops.indices import LoopScope
from talweg.trace.nested.reachable import Location
from talweg.trace.record import calls, tracers
from talweg.trace.record.predication import UNSET
from talweg.trace.strategy import Address
from talweg.trace.tape import refuse, trace_again

_KINDS = "buif"
_MAX_HEAD = 3
"""Turns that may be peeled off for the types and shapes of variables to settle."""


class ScanValue:
    """A value that the scan carries or emits. It has its `result` once the scan is recorded."""

    result: Any

    def __init__(self, value: Any, placeholder: Any = None, first: Any = None) -> None:
        self.value, self.placeholder, self.first = value, placeholder, first


class ScanValues:
    """The carries and the emitted values of a scan, from a value for each path."""

    def __init__(self, merge: Callable[[Sequence[Any]], Any]) -> None:
        self.merge, self.carries, self.emitted = merge, list[ScanValue](), list[ScanValue]()

    def carry(self, placeholder: Any, first: Any, values: Sequence[Any]) -> ScanValue:
        self.carries.append(ScanValue(self.merge(values), placeholder, first))
        return self.carries[-1]

    def emit(self, values: Sequence[Any]) -> ScanValue:
        self.emitted.append(ScanValue(self.merge(values)))
        return self.emitted[-1]


class StatePart(ABC):
    """Some of a loop's state. All its `variables` hold one object."""

    def __init__(self, scope: LoopScope, address: Address, variables: list[Location]) -> None:
        self._scope, self._address, self._variables = scope, address, variables
        self._initial = variables[0].get()
        self._ends: list[Any] = []

    def _set(self, value: Any) -> None:
        for variable in self._variables:
            variable.set(value)

    def _get(self) -> Any:
        value = self._variables[0].get()
        if any(variable.get() is not value for variable in self._variables):
            refuse("changes an array under two names in a loop")
        return value

    def _unsettled(self) -> NoReturn:
        if self._scope.plan.head >= _MAX_HEAD:
            refuse(f"changes the type or the shape of `{self._address[0]}` in each turn of a loop")
        self._scope.peel(1)

    def arrays(self) -> list[np.ndarray]:
        """Return the arrays that the last path has left in this part."""
        values = tracers.unwrap(list(leaves_of(self._ends[-1]) or ()), [])
        return [value for value in values if isinstance(value, np.ndarray)]

    @abstractmethod
    def enter(self) -> None: ...

    @abstractmethod
    def leave(self, goes_on: bool) -> None:
        """`goes_on` says whether another turn follows this path."""

    @abstractmethod
    def declare(self, columns: ScanValues) -> None: ...

    @abstractmethod
    def finish(self, has_exits: bool) -> None: ...


def is_numeric(item: Any) -> bool:
    is_array = type(item) is tracers.Array and type(item.value) is np.ndarray
    is_number = type(item) is tracers.Scalar or type(item) in tracers.REAL_NUMBERS
    return (is_array or is_number) and kind_of(item) in _KINDS


def kind_of(item: Any) -> str:
    return np.asarray(tracers.unwrap(item, [])).dtype.kind


def shape_of(item: Any) -> tuple[int, ...]:
    return np.shape(tracers.unwrap(item, []))


def leaves_of(item: Any) -> list[Any] | None:
    """Return the numbers and arrays in nested tuples, lists and dicts, or None if there is more."""
    if type(item) not in (tuple, list, dict):
        return [item] if is_numeric(item) else None
    parts: Any = [leaves_of(part) for part in (item.values() if type(item) is dict else item)]
    return None if any(p is None for p in parts) else [leaf for part in parts for leaf in part]


def rebuilt(model: Any, leaves: Iterator[Any]) -> Any:
    """Return `model` with other leaves."""
    if type(model) is dict:
        return {key: rebuilt(part, leaves) for key, part in model.items()}
    is_nested = type(model) in (tuple, list)
    return type(model)(rebuilt(part, leaves) for part in model) if is_nested else next(leaves)


def _form(item: Any) -> Any:
    """Return the structure and the shapes of a value, or None if it cannot be carried."""
    leaves = leaves_of(item)
    return rebuilt(item, map(shape_of, leaves)) if leaves else None


class Carried(StatePart):
    """A variable that each turn hands on. If it `is_written`, it is an array changed in place."""

    def __init__(self, *args: Any, is_written: bool = False) -> None:
        super().__init__(*args)
        if self._initial is UNSET:  # The first turn cannot read it, so any value will do.
            self._initial = math.nan
        self.is_written, self._firsts = is_written, leaves_of(self._initial) or []
        self._placeholders = [self._placeholder(*pair) for pair in enumerate(self._firsts)]
        self._step = self._scope.plan.counters.get(self._address)
        if self._step and type(self._initial) is int:
            self._scope.mark(self._placeholders[0], self._step)
        self._given = self._initial
        self._stays = True  # Whether the variable keeps its array.

    def _placeholder(self, i: int, first: Any) -> Any:
        value, wider = tracers.unwrap(first, []), self._scope.plan.types.get((*self._address, i))
        if wider and not isinstance(value, np.ndarray):
            value = wider(value) if _is_within(kind_of(value), kind_of(wider(0))) else value
        return self._scope.placeholder(first, value)

    def enter(self) -> None:
        leaves = [calls.call(np.array, p) if self.is_written else p for p in self._placeholders]
        self._given = rebuilt(self._initial, iter(leaves)) if leaves else self._initial
        self._set(self._given)

    def leave(self, goes_on: bool) -> None:
        end, plan = self._get(), self._scope.plan
        self._stays &= end is self._given
        self._ends.append(end)
        if end is not self._given and not (self._firsts and _form(end) == _form(self._initial)):
            self._unsettled()
        for i, (leaf, placeholder) in enumerate(zip(leaves_of(end) or (), self._placeholders)):
            if not _is_within(kind_of(leaf), kind_of(placeholder)):
                if isinstance(placeholder.value, np.ndarray):
                    self._unsettled()
                plan.types[*self._address, i] = type(tracers.unwrap(leaf, []))
                trace_again()
        if goes_on and self._is_counter() and not self._has_stepped(end):
            del plan.counters[self._address]
            trace_again()

    def write_if_given(self, array: np.ndarray) -> None:
        """Plan to write to this variable, if a turn has been given the array that it changes."""
        given, written = getattr(self._given, "value", None), self._scope.plan.written
        if given is array and not self.is_written and self._address not in written:
            written.add(self._address)
            trace_again()

    def _is_counter(self) -> bool:
        return bool(self._placeholders and self._scope.step_of(self._placeholders[0]))

    def _has_stepped(self, end: Any) -> bool:
        is_affine = self._scope.step_of(end) == self._step
        return is_affine and end.value == self._initial + self._step

    def declare(self, columns: ScanValues) -> None:
        per_leaf = zip(*(leaves_of(end) or () for end in self._ends))
        self._columns = list(map(columns.carry, self._placeholders, self._firsts, per_leaf))

    def finish(self, has_exits: bool) -> None:
        results = [column.result for column in self._columns]
        if self._is_counter() and not has_exits:
            results = [self._initial + self._step * self._scope.turns]  # type: ignore[operator]
        final = rebuilt(self._initial, iter(results)) if results else self._initial
        if self.is_written:
            # Whoever else holds an array that the loop has let go of must not see stale numbers.
            is_float = kind_of(self._initial) == "f"
            self._initial[...] = final if self._stays or not is_float else np.nan
        self._set(self._initial if self.is_written and self._stays else final)


def _is_within(kind: str, wider: str) -> bool:
    return _KINDS.index(kind) <= _KINDS.index(wider)


class Temporary(StatePart):
    """A variable that no turn reads before it sets it. If `is_needed`, its last value is kept."""

    def __init__(self, *args: Any, is_needed: bool) -> None:
        super().__init__(*args)
        self._is_needed, self._model, self._columns = is_needed, UNSET, list[ScanValue]()

    def enter(self) -> None:
        self._set(UNSET)

    def leave(self, goes_on: bool) -> None:
        self._ends.append(self._get() if self._is_needed else UNSET)

    def declare(self, columns: ScanValues) -> None:
        values, scope = [end for end in self._ends if end is not UNSET], self._scope
        if not values:
            self._model = self._initial if self._is_needed else UNSET
            return
        if (form := _form(values[0])) is None or any(_form(v) != form for v in values):
            if not scope.plan.tail and len(values) == len(self._ends) and scope.turns:
                scope.peel(0, 1)
            if not scope.plan.tail or len(values) < len(self._ends):
                refuse(f"keeps `{self._address[0]}` from a loop, which is no number or array")
            return
        self._model = values[0]
        for i, leaf in enumerate(leaves_of(self._model) or ()):
            is_known = _form(self._initial) == form
            value = tracers.unwrap(leaf, [])
            first = leaves_of(self._initial)[i] if is_known else np.zeros_like(value)[()]  # type: ignore[index]
            first = tracers.constant(scope.tape, first) if type(first) is np.ndarray else first
            before = scope.placeholder(first, value)
            per_path = [before if end is UNSET else leaves_of(end)[i] for end in self._ends]  # type: ignore[index]
            self._columns.append(columns.carry(before, first, per_path))

    def finish(self, has_exits: bool) -> None:
        results = [column.result for column in self._columns]
        self._set(rebuilt(self._model, iter(results)) if results else self._model)
