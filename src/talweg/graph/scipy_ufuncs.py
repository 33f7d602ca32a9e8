"""`scipy.special`, with each ufunc as itself. SciPy is imported at the first use of a name.

Under `SCIPY_ARRAY_API=1`, SciPy wraps its ufuncs in functions that choose an array library. Those
take no nodes and have no inner loops.
"""

from importlib import import_module
from types import FunctionType
from typing import Any

import numpy as np


def unwrapped(function: Any) -> Any:
    """Return the ufunc behind one of SciPy's wrappers, and anything else as it is."""
    if type(function) is FunctionType and str(function.__module__).startswith("scipy.special"):
        if isinstance(inner := getattr(function, "__wrapped__", None), np.ufunc):
            return inner
    return function


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return unwrapped(getattr(import_module("scipy.special"), name))
