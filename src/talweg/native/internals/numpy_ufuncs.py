"""The inner loops of ufuncs, which programs call for operations that have no instruction."""

from ctypes import POINTER, Structure, c_char_p, c_int, c_ubyte, c_void_p
from functools import cache
from typing import Any

import numpy as np

from talweg.graph import scipy_ufuncs
from talweg.graph.node import Op, Unsupported
from talweg.native.internals import mismatch


class _Ufunc(Structure):
    """What follows the object header in NumPy's `PyUFuncObject`."""

    _fields_ = (
        ("nin", c_int),
        ("nout", c_int),
        ("nargs", c_int),
        ("identity", c_int),
        ("functions", POINTER(c_void_p)),
        ("data", POINTER(c_void_p)),
        ("ntypes", c_int),
        ("reserved", c_int),
        ("name", c_char_p),
        ("types", POINTER(c_ubyte)),
    )


@cache
def ufunc_loop(op: Op) -> tuple[str, tuple[int, int]]:
    """Return how `instructions` calls the loop for `op`, and the loop with its extra argument.

    If that cannot be found, `Unsupported` makes a black box of the function, which NumPy then runs.
    """
    name, _, part = op.name.partition(".")
    if part:
        ufunc: Any = getattr(scipy_ufuncs, name)
    else:
        ufunc = op.compute
    assert isinstance(ufunc, np.ufunc), f"{op} has neither an instruction nor a loop"
    signature = part or "d" * ufunc.nin
    return signature, _loop(ufunc, "D->D" if part else f"{signature}->d")


def _loop(ufunc: np.ufunc, types: str) -> tuple[int, int]:
    if types not in ufunc.types:
        raise Unsupported(mismatch("NumPy", f"{ufunc.__name__} has no loop for {types}"))
    fields, which = _Ufunc.from_address(id(ufunc) + object.__basicsize__), ufunc.types.index(types)
    numbers = [np.dtype(code).num for code in types.replace("->", "")]
    # The counts lie before and after the pointers, so they are compared before any is followed.
    if not (
        all(getattr(fields, n) == getattr(ufunc, n) for n in ("nin", "nout", "nargs", "ntypes"))
        and fields.types
        and fields.types[which * ufunc.nargs : (which + 1) * ufunc.nargs] == numbers
        and fields.functions
        and fields.functions[which]
    ):
        raise Unsupported(mismatch("NumPy", f"the layout of the ufunc {ufunc.__name__}"))
    return fields.functions[which], (fields.data[which] or 0) if fields.data else 0
