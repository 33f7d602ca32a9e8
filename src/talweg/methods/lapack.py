"""Large dense factorisations, which kernels hand to LAPACK.

Kernels reach the functions below through Python, which loads SciPy when it is first needed and
allocates LAPACK's work space. The GIL is released again for the routine itself. LAPACK reads
matrices by columns, so it sees the transposes of ours.
"""

import math
from collections.abc import Callable
from ctypes import CFUNCTYPE, byref, c_double, c_int, c_void_p
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.extending import intrinsic

from talweg.native.kernel import Floats
from talweg.native.routines import address_of_routine

LARGE = 200
"""The number of rows from which LAPACK, on one thread, is faster than the kernels' own loops."""
LARGE_CHOLESKY = 1500
"""The same for `cholesky.factor_lower`, whose loop is blocked and wins while L fits the cache."""
PANEL = 256
"""The rows that one call factorises. Between calls, a kernel checks for Ctrl-C and the time."""
_REFLECTORS = 32  # Householder reflectors to a block: LAPACK's default for QR.


def _for_kernels(function: Callable[..., float]) -> Any:
    """Return what gives a kernel the address of `function`, for `call_python`.

    It goes by the name of a symbol, since a kernel's code outlives the process.
    """
    symbol = f"lapack_{function.__name__}"
    binding.add_symbol(symbol, id(function))

    @intrinsic
    def address(typing: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            declared = builder.module.globals.get(symbol) or ir.Function(
                builder.module, ir.FunctionType(ir.VoidType(), []), symbol
            )
            return builder.ptrtoint(declared, ir.IntType(64))

        return types.int64(), build

    address.function = function  # The symbol alone would not keep it alive.
    return address


def _call(name: str, *arguments: Any) -> None:
    """Call a Fortran routine, which takes everything by reference."""

    def reference(argument: Any) -> Any:
        if isinstance(argument, np.ndarray):
            return argument.ctypes.data
        if isinstance(argument, str):
            return argument.encode()
        return byref(c_double(argument) if isinstance(argument, float) else c_int(argument))

    CFUNCTYPE(None, *[c_void_p] * len(arguments))(address_of_routine(name))(
        *map(reference, arguments)
    )


def _succeeds(name: str, *arguments: Any) -> bool:
    """Call a routine whose last argument is `info`, and return whether that is zero."""
    _call(name, *arguments, info := np.zeros(1, np.intc))
    return not info[0]


def _square(memory: memoryview) -> Floats:
    return np.frombuffer(memory).reshape(math.isqrt(len(memory) // 8), -1)


@_for_kernels
def cholesky_panel(first: int, lower: memoryview) -> bool:
    """Factorise a panel of rows of a lower triangle, below those that are finished."""
    L = _square(lower)
    n, rows = len(L), L[first : first + PANEL]
    k, corner = len(rows), rows[:, first:]
    _call("dtrsm", "L", "U", "T", "N", first, k, 1.0, L, n, rows, n)
    _call("dgemm", "T", "N", k, k, first, -1.0, rows, n, rows, n, 1.0, corner, n)
    return _succeeds("dpotrf", "U", k, corner, n)


@_for_kernels
def cholesky_augmented(n: int, triangle: memoryview) -> bool:
    """Replace the upper triangle [J'J | J'r] by [R | z], where R'R = J'J and R'z = J'r."""
    R = np.frombuffer(triangle)
    if not _succeeds("dpotrf", "L", n, R, n + 1):
        return False
    _call("dtrsv", "L", "N", "N", n, R, n + 1, R[n:], n + 1)
    return True


@_for_kernels
def lu_panel(first: int, symmetric: memoryview, right_side: memoryview) -> bool:
    """Eliminate a panel of unknowns from H d = b. After the last, b holds d."""
    H, b = _square(symmetric), np.frombuffer(right_side)
    n, corner = len(H), H[first:, first:]
    m, k = len(corner), min(len(corner), PANEL)
    if not _succeeds("dgetrf", m, k, corner, n, pivots := np.empty(k, np.intc)):
        return False
    for columns in (corner[k:], b[None, first:]):
        count = len(columns)
        _call("dlaswp", count, columns, n, 1, k, pivots, 1)
        _call("dtrsm", "L", "L", "N", "U", k, count, 1.0, corner, n, columns, n)
        multipliers, rest = corner[:, k:], columns[:, k:]
        _call("dgemm", "N", "N", m - k, count, k, -1.0, multipliers, n, columns, n, 1.0, rest, n)
    if m == k:
        _call("dtrsv", "U", "N", "N", n, H, n, b, 1)
    return True


@_for_kernels
def qr_stacked(n: int, triangle: memoryview, transposed: memoryview) -> bool:
    """Replace the first n rows of W by the factor R of a QR factorisation of [W; E], given E'."""
    W, E = np.frombuffer(triangle).reshape(-1, n + 1)[:n], np.frombuffer(transposed)
    R, (T, work) = np.zeros((n + 1, n + 1), order="F"), np.empty((2, _REFLECTORS * (n + 1)))
    R[:n] = W
    is_done = _succeeds("dtpqrt", n, n + 1, n, _REFLECTORS, R, n + 1, E, n, T, _REFLECTORS, work)
    np.multiply(R[:n], np.copysign(1.0, R.diagonal()[:n, None]), out=W)
    return is_done


@_for_kernels
def invert_triangle(n: int, upper: memoryview) -> bool:
    """Replace an upper triangle by its inverse."""
    return _succeeds("dtrtri", "L", "N", n, np.frombuffer(upper), n)
