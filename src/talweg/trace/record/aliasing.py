"""Reconciles aliasing: results that are views in NumPy but copies in the replay, or the reverse.

The replay numbers the elements of every array in C order, and only data movement returns views
there. Where that differs from NumPy, a write would reach the wrong arrays.
"""

from typing import Any

import numpy as np

from talweg.trace.record import storage
from talweg.trace.rules import table
from talweg.trace.tape import refuse

_RESHAPING = frozenset([np.reshape, np.ravel, np.ndarray.reshape, np.ndarray.flatten])
"""Whether these copy, and in what order they may read, depends on the layout of memory."""


def reconcile(result: Any, rule: table.Rule, args: list[Any], keywords: dict[str, Any]) -> None:
    """Make the tape alias as the call did, or forbid the writes that would show a difference."""
    value = result.value
    if rule.function in _RESHAPING:
        if args and type(args[0]) is np.ndarray and not storage.is_in_c_order(args[0]):
            _reshaped(result, args[0], [*args[1:], *keywords.values()])
    elif value.base is not None and (rule.casts or not rule.moves):
        if any(storage.owner_of(value) is storage.owner_of(arg) for arg in args):
            result.value = storage.read_only(value)
    elif not (value.ndim or rule.moves):  # The replay treats it as a scalar, without views.
        result.ref = result.tape.add((table.find(np.copy), result.ref), value)


def _reshaped(result: Any, source: np.ndarray, options: list[Any]) -> None:
    if any(isinstance(order, str) and order.upper() in "AK" for order in options):
        refuse("flattens an array in the order of its memory")
    owner = storage.owner_of(source)
    if storage.owner_of(result.value) is not owner:
        result.ref = result.tape.add((table.find(np.copy), result.ref), result.value)
    elif source.flags.writeable:
        for array in (result.value, source, owner):
            array.setflags(write=False)
