"""LU factorisation with partial pivoting, real or complex, that skips the zeros of a band.

The matrices here are small or banded, where the calls of LAPACK would cost more than the work.
"""

from typing import Any

from talweg.native.kernel import Integers, helper

SWAP, FIRST, END = range(3)
"""The rows of a `profile`: the row swaps, and each row's range of nonzero columns."""


@helper
def factorise(A: Any, profile: Integers) -> bool:
    """Overwrite A with its factors, the pivots inverted, and return whether it is regular."""
    n = len(A)
    for k in range(n):
        best, size = k, 0.0
        for i in range(k, n):
            magnitude = abs(A[i, k].real) + abs(A[i, k].imag)
            if magnitude > size:
                best, size = i, magnitude
        if size == 0:
            return False
        profile[SWAP, k] = best
        if best != k:
            for j in range(n):
                A[k, j], A[best, j] = A[best, j], A[k, j]
        first, end = 0, n
        while A[k, first] == 0:
            first += 1
        while A[k, end - 1] == 0:
            end -= 1
        profile[FIRST, k], profile[END, k] = first, end
        unit = A[k, k] * (1 / size)
        A[k, k] = unit.conjugate() * (1 / (size * (unit.real**2 + unit.imag**2)))
        for i in range(k + 1, n):
            if A[i, k] != 0:
                A[i, k] = factor = A[i, k] * A[k, k]
                for j in range(k + 1, end):
                    A[i, j] -= factor * A[k, j]
    return True


@helper
def solve(A: Any, profile: Integers, b: Any) -> None:
    """Overwrite b with the solution, given what `factorise` has left."""
    n = len(A)
    for k in range(n):
        b[k], b[profile[SWAP, k]] = b[profile[SWAP, k]], b[k]
    for i in range(n):
        total = b[i]
        for j in range(profile[FIRST, i], i):
            total -= A[i, j] * b[j]
        b[i] = total
    for i in range(n - 1, -1, -1):
        total = b[i]
        for j in range(i + 1, profile[END, i]):
            total -= A[i, j] * b[j]
        b[i] = total * A[i, i]
