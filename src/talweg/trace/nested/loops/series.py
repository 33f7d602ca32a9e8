"""Arrays and lists that a loop fills. The scan emits their rows, and carries those read again."""

from collections.abc import Iterable
from typing import Any, NoReturn

import numpy as np

from talweg.trace.nested.loops.indices import Affine
from talweg.trace.nested.loops.state import (
    ScanValue,
    ScanValues,
    StatePart,
    is_numeric,
    leaves_of,
    shape_of,
)
from talweg.trace.nested.reachable import SHORT_LIST
from talweg.trace.record import calls, tracers
from talweg.trace.record.long_lists import LongList, joined
from talweg.trace.record.predication import UNSET
from talweg.trace.tape import refuse, trace_again


class _ContainerProxy(StatePart, tracers.Proxy):
    """Takes the place of a container in the body."""

    def enter(self) -> None:
        self._set(self)

    def leave(self, goes_on: bool) -> None:
        if self._get() is not self:
            self._misused()

    def _misused(self) -> NoReturn:
        refuse(f"uses all of `{self._address[0]}` in the loop that fills it")

    __passed__ = __iter__ = _misused

    def _require_own_scope(self) -> None:
        if self._scope.tape.scope is not self._scope:
            refuse(f"fills `{self._address[0]}` from an inner loop or a callback")

    def _replace_list(self, items: Any) -> None:
        """Hand the variables these items of a list. Its other holders must not read stale ones."""
        if type(self._initial) is LongList:
            self._initial._hold(items)
        elif len(items) <= SHORT_LIST:
            self._initial[:] = items
        else:
            self._initial[:] = [UNSET]
            return self._set(LongList(items))
        return self._set(self._initial)


class SlidingWindow(_ContainerProxy):
    """An array that is read and written around the index, as `s[t]` and `s[t - 1]` are.

    The rows that one turn touches form a window, which slides along. A row enters it from the
    original array, is carried while it lies within it, and is emitted when it leaves.
    """

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        is_list = type(self._initial) is list
        self._array = calls.call(np.array, self._initial, dtype=float) if is_list else self._initial
        self._motion: tuple[int, int] | None = None  # The axis, and the step along it.
        self._placeholders: dict[int, Any] = {}  # By the position in the first turn.
        self._fixed_keys: list[tuple[Any, ...]] = []

    def _misused(self) -> NoReturn:
        self._scope.plan.whole.add(self._address)
        trace_again()

    __passed__ = __iter__ = _misused

    def __len__(self) -> int:
        return len(self._array)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return (
            getattr(self._array, name)
            if name in ("shape", "ndim", "size", "dtype")
            else self._misused()
        )

    def enter(self) -> None:
        super().enter()
        self._rows: dict[int, Any] = {}

    def leave(self, goes_on: bool) -> None:
        super().leave(goes_on)
        self._ends.append(self._rows)

    def arrays(self) -> list[np.ndarray]:
        return [row.value for row in self._rows.values()]

    def _locate(self, key: tuple[Any, ...]) -> Affine | None:
        if (part := self._scope.affine_part(self._array.value.shape, key)) is not None:
            if (self._motion or (part.axis, part.step)) != (part.axis, part.step):
                self._misused()
            self._motion = part.axis, part.step
        return part

    def _placeholder(self, position: int) -> Any:
        assert self._motion is not None
        if position not in self._placeholders:
            axis, step = self._motion
            self._scope.require_within(position, position, step, self._array.value.shape[axis])
            rows = self._scope.rows(self._array, axis, range(position, position + 1), step)
            self._placeholders[position] = self._scope.placeholder(rows, rows.value[0], True), rows
        return self._placeholders[position][0]

    def _row(self, position: int) -> Any:
        """Return a row of this path, which keeps its axis with a length of 1."""
        if position not in self._rows:
            self._rows[position] = calls.call(np.array, self._placeholder(position))
        return self._rows[position]

    def __getitem__(self, key: Any) -> Any:
        key = key if type(key) is tuple else (key,)
        if (part := self._locate(key)) is None:
            if not all(
                type(item) is int or item == slice(None)
                for item in key
                if type(item) is not tracers.Scalar
            ):
                self._misused()
            self._fixed_keys.append(key)
            return _frozen(self._array[key])
        if isinstance(part.along, int):
            found = self._row(part.along)[_with(key, part, 0)]
            return found if self._scope.tape.scope is self._scope else _frozen(found)
        rows = calls.call(np.concatenate, [self._row(i) for i in part.along], part.axis)
        return _frozen(rows[_with(key, part, slice(None))])

    def __setitem__(self, key: Any, item: Any) -> None:
        key = key if type(key) is tuple else (key,)
        if (part := self._locate(key)) is None:
            self._misused()
        self._require_own_scope()
        if isinstance(part.along, int):
            self._row(part.along)[_with(key, part, 0)] = item
            return
        rows = calls.call(np.concatenate, [self._row(i) for i in part.along], part.axis)
        rows[_with(key, part, slice(None))] = item
        for i, position in enumerate(part.along):
            self._row(position)[...] = rows[_along(part.axis, slice(i, i + 1))]

    def declare(self, columns: ScanValues) -> None:
        self._emitted: dict[int, ScanValue] = {}
        self._carried: dict[int, ScanValue] = {}
        if self._motion is None:
            return
        (axis, step), turns = self._motion, self._scope.turns
        assert turns is not None
        sign = 1 if step > 0 else -1
        rear, front = sorted([min(self._placeholders), max(self._placeholders)])[::sign]
        window = range(rear, rear + sign * max(abs(front - rear) + 1, abs(step)), sign)
        self._check_fixed_keys(axis, range(rear, window[-1] + step * (turns - 1) + sign, sign))

        def at_end(position: int) -> list[Any]:
            return [rows.get(position, self._placeholder(position)) for rows in self._ends]

        for position in window[: abs(step)]:
            self._emitted[position] = columns.emit(at_end(position))
        for position in window:
            placeholder = self._placeholder(position)
            if position + step in window:
                first = self._array[_along(axis, slice(position, position + 1))]
                self._carried[position] = columns.carry(placeholder, first, at_end(position + step))
            else:
                self._scope.items.append(self._placeholders[position])

    def _check_fixed_keys(self, axis: int, swept: range) -> None:
        """A row that is read at a fixed position must be one that the loop leaves alone."""
        for key in self._fixed_keys:
            position = key[axis] if axis < len(key) else None
            if type(position) is not int:
                self._misused()
            if position % self._array.value.shape[axis] in swept:
                near = swept.index(position % self._array.value.shape[axis])
                self._scope.peel(near + 1) if near < SHORT_LIST else self._misused()

    def finish(self, has_exits: bool) -> None:
        array, turns = self._array, self._scope.turns or 0
        axis, step = self._motion or (0, 0)
        for position, column in self._emitted.items():
            stop = position + step * turns
            rows = calls.call(np.moveaxis, calls.call(np.squeeze, column.result, axis + 1), 0, axis)
            array[_along(axis, slice(position, stop if stop >= 0 else None, step))] = rows
        for position, column in self._carried.items():
            last = position + step * turns
            array[_along(axis, slice(last, last + 1))] = column.result
        self._set(array) if array is self._initial else self._replace_list(array)


def _with(key: tuple[Any, ...], part: Affine, item: Any) -> Any:
    key = (*key[: part.place], item, *key[part.place + 1 :])
    return key if len(key) > 1 else item


def _along(axis: int, item: slice) -> tuple[slice, ...]:
    return (*[slice(None)] * axis, item)


def _frozen(item: Any) -> Any:
    """Return a copy of what is no view of the rows, so that a write to it cannot be lost."""
    if isinstance(item, tracers.Array):
        item = calls.call(np.array, item)
        item.value.setflags(write=False)
    return item


class Growing(_ContainerProxy):
    """A list that the loop appends to, and of which it may read the last few items."""

    can_undo_appends = True

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._lags: dict[int, Any] = {}  # By the distance from the end, as a turn starts.
        self._rate: int | None = None  # Appends in a turn, if an index relies on their number.

    def enter(self) -> None:
        super().enter()
        self._appended: list[Any] = []

    def leave(self, goes_on: bool) -> None:
        super().leave(goes_on)
        if goes_on and self._rate not in (None, len(self._appended)):
            self._misused()
        self._ends.append(self._appended)

    def append(self, item: Any) -> None:
        self._require_own_scope()
        if leaves_of(item) is None or type(item) is dict:
            refuse("appends something other than numbers and arrays to a list in a loop")
        self._appended.append(item if is_numeric(item) else calls.call(np.array, item))

    def extend(self, items: Iterable[Any]) -> None:
        for item in items:
            self.append(item)

    def __iadd__(self, items: Iterable[Any]) -> "Growing":
        self.extend(items)
        return self

    def pop(self) -> Any:
        return self._appended.pop() if self._appended else self._misused()

    def __len__(self) -> NoReturn:
        self._misused()

    def __bool__(self) -> bool:
        return bool(self._appended or len(self._initial)) or self._unsettled()

    def __getitem__(self, key: Any) -> Any:
        length = len(self._initial) + len(self._appended)
        if type(key) is slice and key.stop is key.step is None and type(key.start) is int:
            return [self[i] for i in range(key.start, 0)] or self._misused()
        if type(key) is int and 0 <= key < len(self._initial):
            return _frozen(self._initial[key])
        if (step := self._scope.step_of(key)) and step > 0 and self._rate in (None, step):
            if key.value < 0:
                self._scope.peel(1)
            self._rate, key = step, key.value - length
        if type(key) is not int or key >= 0:
            self._misused()
        return self._from_end(self._appended, -key)

    def _from_end(self, appended: list[Any], distance: int) -> Any:
        if (lag := distance - len(appended)) <= 0:
            return appended[-distance]
        if lag not in self._lags:
            if lag > len(self._initial):
                self._scope.peel(lag - len(self._initial))
            first = self._first(lag)
            value = tracers.unwrap(first, []) * np.float64(1)
            self._lags[lag] = self._scope.placeholder(first, value)
        return self._lags[lag]

    def _first(self, lag: int) -> Any:
        first = self._initial[-lag]
        return first if is_numeric(first) else calls.call(np.array, first)

    def declare(self, columns: ScanValues) -> None:
        items = [item for appended in self._ends for item in appended]
        if len({shape_of(item) for item in (*items, *self._lags.values())}) > 1:
            refuse("appends arrays of different shapes to a list in a loop")
        for lag in range(1, max(self._lags, default=0) + 1):
            following = [self._from_end(appended, lag) for appended in self._ends]
            columns.carry(self._from_end([], lag), self._first(lag), following)
        counts = [len(appended) for appended in self._ends]
        self._items, self._flags = None, None
        if items:
            filler = [calls.call(np.zeros_like, items[0])] * max(counts)
            self._items = columns.emit(
                [calls.call(np.array, (a + filler)[: max(counts)]) for a in self._ends]
            )
        if min(counts) < max(counts):
            self._flags = columns.emit(
                [calls.call(np.less, list(range(max(counts))), n) for n in counts]
            )

    def finish(self, has_exits: bool) -> None:
        if self._items is None:
            return self._set(self._initial)
        items = self._items.result
        items = items.reshape(-1, *items.value.shape[2:])
        if self._flags is not None:
            mask = calls.concretise(self._flags.result.reshape(-1))
            items = items[tracers.constant(items.tape, np.flatnonzero(mask))]
        return self._replace_list(joined(self._initial, items) if len(self._initial) else items)
