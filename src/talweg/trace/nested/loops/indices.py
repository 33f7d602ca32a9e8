"""The scope of a loop's body, in which an index that is affine in the turn selects a row.

`y[t - 1]` then reads no array inside the loop: `y[first - 1 :]` is one of the scan's items.
"""

from typing import Any, NamedTuple, NoReturn

import numpy as np

from talweg.trace.nested import rules
from talweg.trace.nested.scope import Scope
from talweg.trace.record import arguments, tracers
from talweg.trace.strategy import LoopPlan
from talweg.trace.tape import FIXED, refuse, trace_again

MAX_PEELED = 400
"""Turns at either end of a loop. A year's lag in daily data fits."""


class Affine(NamedTuple):
    """Part `place` of a key, for `axis`: where it is in the first turn, and its step."""

    place: int
    axis: int
    along: int | range
    step: int

    @property
    def positions(self) -> range:
        return self.along if isinstance(self.along, range) else range(self.along, self.along + 1)


class LoopScope(Scope):
    """`turns` is None if their number is not known, and then no index counts as affine."""

    def __init__(self, plan: LoopPlan, turns: int | None) -> None:
        super().__init__()
        self.plan, self.turns = plan, turns
        self.items: list[tuple[Any, Any]] = []
        """Each placeholder that is a row, and the rows."""
        self._steps: dict[int, int] = {}
        self._rows: dict[Any, tuple[Any, Any]] = {}

    def mark(self, counter: Any, step: int) -> None:
        if self.turns is not None:
            self._steps[counter.ref] = step

    def step_of(self, item: Any) -> int | None:
        """Return how much an integer grows in each turn, or None if that varies."""
        if isinstance(item, int | np.integer):
            return 0
        return self._steps.get(item.ref) if type(item) is tracers.Scalar else None

    def note_arithmetic(self, ufunc: np.ufunc, operands: tuple[Any, Any], result: Any) -> None:
        super().note_arithmetic(ufunc, operands, result)
        a, b = map(self.step_of, operands)
        if a is None or b is None:
            return
        if ufunc in (np.add, np.subtract):
            self._steps[result.ref] = int(ufunc(a, b))
        elif ufunc is np.multiply and not (a and b):
            first, second = tracers.unwrap(operands, [])
            self._steps[result.ref] = int(a * second + b * first)

    def affine_part(self, shape: tuple[int, ...], key: tuple[Any, ...]) -> Affine | None:
        """Return the first part of a key that is affine, with no negative positions."""
        axes = [i for i, part in enumerate(key) if part is not None and part is not ...]
        if any(np.ndim(tracers.unwrap(p, [])) for p in key if type(p) is not slice):
            return None  # With arrays in a key, NumPy moves the axes about.
        for place in axes:
            is_late = any(part is ... for part in key[:place])
            axis = axes.index(place) + is_late * (len(shape) - len(axes))
            if 0 <= axis < len(shape) and (found := self._along(key[place], shape[axis])):
                return Affine(place, axis, *found)
        return None

    def _along(self, part: Any, length: int) -> tuple[int | range, int] | None:
        ends = (part.start, part.stop) if type(part) is slice else (part,)
        if not (step := self.step_of(ends[0])) or self.step_of(ends[-1]) != step:
            return None
        assert self.turns is not None
        first, last = ends[0].value, ends[-1].value
        if max(first, last) + max(0, step * (self.turns - 1)) < 0:
            first, last = first + length, last + length
        if type(part) is not slice:
            return int(first), step
        along = range(first, last, 1 if part.step is None else part.step)
        if not along:
            return None
        if along.step < 0:  # A stop of -1 would mean the far end.
            self.require_within(last, last, step, length + 1)
        return along, step

    def require_within(self, low: int, high: int, step: int, length: int) -> None:
        """Peel off the turns in which these positions of the first turn have left the array."""
        assert self.turns is not None
        if step < 0:
            low, high, step = length - 1 - high, length - 1 - low, -step
        overhangs = -low, high + step * (self.turns - 1) - (length - 1)
        if max(overhangs) > 0:
            self.peel(*(-(-max(0, overhang) // step) for overhang in overhangs))

    def peel(self, head: int, tail: int = 0) -> NoReturn:
        plan = self.plan
        if max(plan.head + head, plan.tail + tail) > MAX_PEELED:
            refuse("indexes beyond the ends of an array in a loop")
        plan.head, plan.tail = plan.head + head, plan.tail + tail
        trace_again()

    def rows(self, array: Any, axis: int, along: int | range, step: int) -> Any:
        """Return what lies `along` an axis in each turn. Its value is only the first turn's."""
        first = np.take(array.value, along, axis)
        static = [(FIXED, value) for value in (axis, self.turns, step, along)]
        entry = (rules.ROWS, arguments.operand(self.tape, array), *static)
        return tracers.record(self.tape, entry, np.asarray(first)[None])

    def resolve(self, array: Any, key: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...]]:
        given = array
        array, key = super().resolve(array, key)
        is_invariant = array is not given or self.is_invariant(array)
        if not is_invariant or (part := self.affine_part(array.value.shape, key)) is None:
            return array, key
        if array.value.dtype.kind not in "fiub":
            refuse(f"loops over data of the type {array.value.dtype}")
        place, axis, along, step = part
        ends = part.positions[0], part.positions[-1]
        self.require_within(min(ends), max(ends), step, array.value.shape[axis])
        if (name := (id(array), axis, along, step)) not in self._rows:
            rows = self.rows(array, axis, along, step)
            self._rows[name] = array, self.placeholder(rows, rows.value[0], is_row=True)
            self.items.append((self._rows[name][1], rows))
        rest = [slice(None)] if isinstance(along, range) else []
        return self._rows[name][1], (*key[:place], *rest, *key[place + 1 :])
