"""The addresses of library code that programs call: BLAS, LAPACK and the loops of ufuncs."""

from ctypes import POINTER, Structure, c_int, c_void_p
from functools import cache
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address

from talweg.graph.node import Op


class _Ufunc(Structure):
    """What follows the object header in NumPy's public `PyUFuncObject`."""

    _fields_ = (
        ("nin", c_int),
        ("nout", c_int),
        ("nargs", c_int),
        ("identity", c_int),
        ("functions", POINTER(c_void_p)),
        ("data", POINTER(c_void_p)),
    )


@cache
def ufunc_loop(op: Op) -> tuple[str, tuple[int, int]]:
    """Return how `instructions` calls the loop for `op`, and the loop with its extra argument."""
    name, _, part = op.name.partition(".")
    if part:
        from scipy import special

        ufunc: Any = getattr(special, name)
    else:
        ufunc = op.compute
    assert isinstance(ufunc, np.ufunc), f"{op} has neither an instruction nor a loop"
    signature = part or "d" * ufunc.nin
    which = ufunc.types.index("D->D" if part else f"{signature}->d")
    fields = _Ufunc.from_address(id(ufunc) + object.__basicsize__)
    return signature, (fields.functions[which], (fields.data[which] or 0) if fields.data else 0)


@cache
def routine(name: str) -> int:
    """Return the address of one of the BLAS or LAPACK routines that SciPy carries, or ours."""
    if name == "product":
        from talweg.native.products import address_of_multiply

        return address_of_multiply()
    if name in ("sorted", "order"):
        from talweg.native.sorts import address_of_routine

        return address_of_routine(name)
    library = "blas" if name in ("dgemm", "sgemm", "dtrsm", "dtrsv") else "lapack"
    return get_cython_function_address(f"scipy.linalg.cython_{library}", name)
