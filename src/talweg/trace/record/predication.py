"""Predicated execution: runs both sides of an active branch, and merges the results by `where`.

The code that `sandbox.if_conversion` generates calls these functions. While a side runs, the tape's
`predicate` gives the condition under which it is taken. Values that cannot be merged abort the
trace, which is then repeated with guards.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from talweg.trace.record import calls, storage, tracers
from talweg.trace.rules.elementwise import select
from talweg.trace.tape import TAPE, refuse

UNSET = object()
"""The value of an unassigned variable."""


def _is_active(test: Any) -> bool:
    return type(test) is tracers.Scalar


def _logic(ufunc: np.ufunc, *tests: Any) -> Any:
    return calls.elementwise(ufunc, ufunc, *tests)


class PredicatedIf:
    """One `if` statement and the variables that it assigns. An inactive test runs one side only."""

    def __init__(self, test: Any, *variables: Any) -> None:
        self._tape = tape = TAPE.get()
        self._is_predicated = _is_active(test) and not any(
            isinstance(v, list | dict | set) for v in variables
        )
        if not self._is_predicated:
            self.first = bool(test)
            self.second = not self.first
            return
        self.first = self.second = True
        tape.selections += 1
        self._test = test if isinstance(test.value, bool | np.bool_) else test != 0
        self._outer, self._variables = (tape.predicate, tape.appended), variables
        tape.predicate, tape.appended = partial(self._predicate, True), []

    def _predicate(self, is_first: bool) -> Any:
        """Record the predicate of a side. This is lazy because most sides never need it."""
        own, outer = self._test if is_first else negate(self._test), self._outer[0]
        return own if outer is None else _logic(np.logical_and, outer(), own)

    def _undo_appends(self) -> list[tuple[list[Any], Any]]:
        """Undo what a side has appended, and return the lists with those items."""
        return [(items, items.pop()) for items in reversed(self._tape.appended)][::-1]

    def switch(self, *variables: Any) -> tuple[Any, ...]:
        """End the first side, and return the variables as they were before it."""
        if not self._is_predicated:
            return variables
        before, self._variables, self._appended = self._variables, variables, self._undo_appends()
        self._tape.predicate, self._tape.appended = partial(self._predicate, False), []
        return before

    def join(self, *variables: Any) -> tuple[Any, ...]:
        """End the second side, and return the variables of both sides merged by the test."""
        if not self._is_predicated:
            return variables
        tape, appended = self._tape, self._undo_appends()
        tape.predicate, tape.appended = self._outer
        if [id(items) for items, _ in self._appended] != [id(items) for items, _ in appended]:
            refuse("appends to a list on one side of a branch only")
        for (items, first), (_, second) in zip(self._appended, appended):
            append(items, merge(self._test, first, second))
        return tuple([merge(self._test, *pair) for pair in zip(self._variables, variables)])


def merge(test: Any, first: Any, second: Any) -> Any:
    if first is second or second is UNSET:
        return first
    if first is UNSET:
        return second
    if type(first) is tuple and type(second) is tuple and len(first) == len(second):
        return tuple(merge(test, *pair) for pair in zip(first, second))
    if calls.are_numbers((first, second)):
        return calls.choose(select, lambda: test, (first, second), test, first, second)
    values = [tracers.unwrap(side, []) for side in (first, second)]
    if not all(type(value) is np.ndarray and value.shape == values[0].shape for value in values):
        refuse("gives a variable different types or shapes on the two sides of a branch")
    merged = calls.call(np.where, test, first, second)
    merged.value = storage.read_only(merged.value)  # The original aliases one of the two.
    return merged


def choose(test: Any, first: Callable[[], Any], second: Callable[[], Any]) -> Any:
    """`first() if test else second()`."""
    branch = PredicatedIf(test, UNSET)
    (value,) = branch.switch(first() if branch.first else UNSET)
    return branch.join(second() if branch.second else value)[0]


def both(test: Any, other: Callable[[], Any]) -> Any:
    return choose(test, lambda: _truth(other()), bool)


def either(test: Any, other: Callable[[], Any]) -> Any:
    return choose(test, lambda: True, lambda: _truth(other()))


def negate(test: Any) -> Any:
    return _logic(np.logical_not, test) if _is_active(test) else not test


def _truth(test: Any) -> Any:
    return test != 0 if _is_active(test) else bool(test)


def append(items: Any, item: Any) -> None:
    tape = TAPE.get()
    if tape.predicate is not None:
        if type(items) is not list and not getattr(type(items), "can_undo_appends", False):
            refuse("appends to something other than its own list")
        tape.appended.append(items)
    items.append(item)


def store(item: Any, container: Any, key: Any) -> None:
    """`container[key] = item`. Arrays apply the predicate themselves."""
    predicate = TAPE.get().predicate
    if predicate is not None and not isinstance(container, tracers.Array):
        item = merge(predicate(), item, container[key])
    container[key] = item
