"""Value numbering, which proves two masks over the rows equal whatever the data.

The trace of `a[y > 0] = b[y > 0]` holds on the condition that both masks are the same. Without
this, that condition would be a branch on the data.
"""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from talweg.trace.rules import table
from talweg.trace.rules.elementwise import CASTS
from talweg.trace.tape import NUMBER

_COPYING = (np.array, CASTS["?"])


class ValueNumbering:
    """Gives entries of a tape the same number if they are sure to have the same value."""

    def __init__(self) -> None:
        self._of_refs: dict[int, object] = {}
        self._of_expressions: dict[Hashable, object] = {}
        self.tautologies: set[int] = set()
        """The refs of masks that are true everywhere."""

    def add(self, entry: tuple[Any, ...], values: Sequence[Any], numbers: Sequence[float]) -> None:
        """Number the latest entry, given the tape's `values` and `numbers` up to and with it."""
        ref, (what, *arguments) = len(values) - 1, entry
        if values[ref] is None or isinstance(what, str):
            return

        def is_mask(argument: Any) -> bool:
            value = values[argument] if type(argument) is int and argument != NUMBER else None
            return type(value) is np.ndarray and value.dtype == bool

        if table.function_of(entry) in _COPYING and len(arguments) == 1 and is_mask(arguments[0]):
            self._of_refs[ref] = self._number(arguments[0], values)
        elif isinstance(what, np.ufunc):
            constants = iter(numbers[len(numbers) - arguments.count(NUMBER) :])
            operands = [
                repr(next(constants)) if a == NUMBER else self._number(a, values) for a in arguments
            ]
            self._of_refs[ref] = self._of_expressions.setdefault((what, *operands), object())
            if what is np.equal and all(map(is_mask, arguments)) and operands[0] is operands[1]:
                self.tautologies.add(ref)

    def forget(self, ref: int) -> None:
        """Hear that an array has been written to."""
        self._of_refs.pop(ref, None)
        self.tautologies.discard(ref)

    def _number(self, argument: Any, values: Sequence[Any]) -> Hashable:
        if type(argument) is not int:
            return argument
        if values[argument] is None:  # The tape does not hold it, and so hears of no write to it.
            return object()
        return self._of_refs.setdefault(argument, object())
