"""BLAS-like vector operations for kernels, which may not allocate as NumPy's operators do."""

import math

import numpy as np

from talweg.native.kernel import Floats, helper, summing

EPS = float(np.finfo(np.float64).eps)


@summing
def dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@helper
def largest(a: Floats) -> float:
    """Return the largest magnitude in `a`, or NaN if it holds one."""
    # Without their sign bit, floats are ordered as integers, with NaN on top; and unlike the
    # maximum of floats, that of integers becomes vector code.
    top = 0
    for i in range(len(a)):
        top = max(top, int(np.float64(abs(a[i])).view(np.int64)))
    return np.int64(top).view(np.float64)


@helper
def norm(a: Floats) -> float:
    """Return the 2-norm, even where its square would overflow or underflow."""
    square = dot(a, a)
    if 1e-290 < square < math.inf:
        return math.sqrt(square)
    top = largest(a)
    if not 0 < top < math.inf:
        return top
    square = 0.0
    for i in range(len(a)):
        square += (a[i] / top) * (a[i] / top)
    return top * math.sqrt(square)


@helper
def copy(source: Floats, out: Floats) -> None:
    for i in range(len(source)):
        out[i] = source[i]


@helper
def fill(out: Floats, value: float) -> None:
    for i in range(len(out)):
        out[i] = value


@helper
def add_scaled(a: Floats, factor: float, b: Floats, out: Floats) -> None:
    """Set `out = a + factor * b`."""
    for i in range(len(a)):
        out[i] = a[i] + factor * b[i]


@helper
def matvec(matrix: Floats, v: Floats, out: Floats) -> None:
    """Set `out = matrix @ v`."""
    for i in range(len(out)):
        out[i] = dot(matrix[i], v)
