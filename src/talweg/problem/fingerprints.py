"""Recognises a function that is sure to do again what it did before."""

import dis
from collections.abc import Hashable
from functools import lru_cache
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

_NUMBERS = (float, int, bool, np.float64, type(None))
_LIBRARIES = ("numpy", "math", "scipy", "scipy.special", "scipy.stats")
_DEEPEST = 4


def fingerprint(function: Any, depth: int = 0) -> Hashable | None:
    """Return a value that changes whenever anything that `function` can see does.

    Returns None unless all that it can see is numbers, NumPy and other such functions.
    """
    if type(function) is not FunctionType or vars(function) or depth > _DEEPEST:
        return None
    names = _names_in(function.__code__)
    if names is None or function.__kwdefaults__:
        return None
    scope = function.__globals__
    try:
        seen = [cell.cell_contents for cell in function.__closure__ or ()]
    except ValueError:  # A variable has no value yet.
        return None
    seen += function.__defaults__ or ()
    parts: list[Hashable] = [function.__code__]
    for item in (*seen, *[scope.get(name, ...) for name in names]):
        kind = type(item)
        if item is ... or kind is np.ufunc or (kind is ModuleType and item.__name__ in _LIBRARIES):
            parts.append(item)
        elif kind in _NUMBERS:
            parts.append(repr(item))  # Which tells 1 from 1.0, and 0.0 from -0.0.
        elif kind is BuiltinFunctionType and item.__module__ == "math":
            parts.append(item)
        elif (inner := fingerprint(item, depth + 1)) is not None:
            parts.append(inner)
        else:
            return None
    return tuple(parts)


@lru_cache(maxsize=256)
def _names_in(code: CodeType) -> tuple[str, ...] | None:
    """Return the globals that `code` reads, or None if it imports."""
    names = []
    for step in dis.get_instructions(code):
        if step.opname == "IMPORT_NAME":
            return None
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"):
            names.append(step.argval)
        elif isinstance(step.argval, CodeType):
            if (inner := _names_in(step.argval)) is None:
                return None
            names += inner
    return tuple(dict.fromkeys(names))
