"""Value numbering, which proves two masks over the rows equal whatever the data.

The trace of `a[y > 0] = b[y > 0]` holds on the condition that both masks are the same. Without
this, that condition would be a branch on the data.
"""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from talweg.trace.rules import table
from talweg.trace.rules.elementwise import CASTS
from talweg.trace.tape import NUMBER, Tape

_COPYING = (np.array, CASTS["?"])


class ValueNumbering:
    """Gives entries of a tape the same number if they are sure to have the same value.

    Few functions need it, so it works only when asked. `values` are the results of the entries.
    """

    def __init__(self, tape: Tape, values: Sequence[Any]) -> None:
        self._entries, self._constants, self._values = tape.entries, tape.numbers, values
        self._events: list[tuple[int, int | None]] = []
        self._of_refs: dict[int, object] = {}
        self._of_expressions: dict[Hashable, object] = {}
        self._tautologies: set[int] = set()

    def note_entry(self) -> None:
        self._events.append((len(self._entries) - 1, len(self._constants)))

    def note_write(self, ref: int) -> None:
        self._events.append((ref, None))

    def is_tautology(self, ref: int | None) -> bool:
        """Whether a mask is true everywhere, whatever the data."""
        for changed, constants_end in self._events:
            if constants_end is None:
                self._of_refs.pop(changed, None)
                self._tautologies.discard(changed)
            elif self._values[changed] is not None:
                self._add(changed, constants_end)
        self._events.clear()
        return ref in self._tautologies

    def _add(self, ref: int, constants_end: int) -> None:
        what, *arguments = entry = self._entries[ref]
        are_masks = all(map(self._is_mask, arguments))
        if table.function_of(entry) in _COPYING and len(arguments) == 1 and are_masks:
            self._of_refs[ref] = self._number(arguments[0])
        elif isinstance(what, np.ufunc):
            own = iter(self._constants[constants_end - arguments.count(NUMBER) : constants_end])
            operands = [repr(next(own)) if a == NUMBER else self._number(a) for a in arguments]
            self._of_refs[ref] = self._of_expressions.setdefault((what, *operands), object())
            if what is np.equal and are_masks and operands[0] is operands[1]:
                self._tautologies.add(ref)

    def _is_mask(self, argument: Any) -> bool:
        value = self._values[argument] if type(argument) is int and argument != NUMBER else None
        return type(value) is np.ndarray and value.dtype == bool

    def _number(self, argument: Any) -> Hashable:
        if type(argument) is not int:
            return argument
        if self._values[argument] is None:  # The tape does not hold it, so no write is noted.
            return object()
        return self._of_refs.setdefault(argument, object())
