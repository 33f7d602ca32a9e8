"""The mixed-radix Cooley-Tukey FFT, with each stage as a small matrix product."""

import math
import sys
from functools import partial
from typing import Any

import numpy as np

from talweg.graph.movement import fall_back_where, join, reshape, sliced, transpose
from talweg.graph.node import Graph, Node, Unsupported
from talweg.trace.rules.complexes import Complex, Value, linear, parts_of
from talweg.trace.rules.products import contract
from talweg.trace.rules.reductions import along
from talweg.trace.rules.table import computes, moves

_SHORT = 64
_LARGEST_PRIME = 256
"""A transform whose length is short or prime is one product with a square matrix."""
_MANY_ELEMENTS, _FEW_VARIABLES = 5000, 20
"""A value and gradient of a large transform cost about as much as 20 of NumPy's own."""


def _roots(graph: Graph, rows: int, columns: int, order: int, sign: int) -> Complex:
    """Return the table of `exp(sign * 2πi * row * column / order)`."""
    powers = np.outer(np.arange(rows), np.arange(columns)) % order
    roots = np.exp(sign * 2j * np.pi / order * np.arange(order))[powers]
    return Complex(graph.node(roots.real), graph.node(roots.imag))


def _radix(n: int) -> int:
    """Return the radix of the first stage of a transform of length n."""
    factors = [p for p in range(2, min(n, _LARGEST_PRIME) + 1) if n % p == 0]
    if n <= _SHORT:
        return n
    if not factors:
        raise Unsupported(f"that is not traced for a length with the factor {n}")
    return max((p for p in factors if p <= _SHORT and p * p <= n), default=factors[0])


def _transform(z: Value, axis: int, sign: int) -> Any:
    """Return the sum along `axis` of z times the roots of unity, with no normalisation."""
    graph, shape = parts_of(z)[0].graph, z.shape
    before, n, after = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
    p = _radix(n)
    # Element j q + r goes to frequency k + p l: sum over j, apply twiddle factors, sum over r.
    q = n // p
    z = linear(reshape)(z, (before, p, q, after))
    z = contract(z, "bjra", _roots(graph, p, p, p, sign), "jk", "brak")
    if q > 1:
        z = _transform(z * linear(reshape)(_roots(graph, q, p, n, sign), (q, 1, p)), 1, sign)
    z = linear(lambda part: transpose(part, (0, 1, 3, 2)))(z)
    return linear(reshape)(z, shape)


def _resized(z: Value, n: int, axis: int) -> Any:
    """Cut z to the length n along `axis`, or pad it with zeros."""
    room = (*z.shape[:axis], max(n - z.shape[axis], 0), *z.shape[axis + 1 :])
    return linear(lambda a: join(axis, sliced(a, axis, 0, n), a.graph.constant(0.0, room)))(z)


def _fft(sign: int, a: Value, n: int | None = None, axis: int = -1, norm: Any = None) -> Any:
    axis %= a.ndim
    n = n or a.shape[axis]
    if max(a.size, n) > _MANY_ELEMENTS and parts_of(a)[0].graph.variables < _FEW_VARIABLES:
        raise Unsupported("finite differences are faster at this size with so few variables")
    fall_back_where(1 - np.isfinite(a))  # How NaN and infinity spread depends on the radices.
    divisor = math.sqrt(n) if norm == "ortho" else n if (norm == "forward") == (sign < 0) else 1
    return linear(np.divide)(_transform(_resized(a, n, axis), axis, sign), divisor)


def _fftn(sign: int, a: Value, s: Any = None, axes: Any = None, norm: Any = None) -> Any:
    axes = range(-len(s or a.shape), 0) if axes is None else axes
    for axis, n in zip(axes, s or [None] * len(axes)):
        a = _fft(sign, a, a.shape[axis] if n == -1 else n, axis, norm)
    return a


def _fft2(sign: int, a: Value, s: Any = None, axes: Any = (-2, -1), norm: Any = None) -> Any:
    return _fftn(sign, a, s, axes, norm)


def _rfft(a: Value, n: int | None = None, axis: int = -1, norm: Any = None) -> Any:
    spectrum = _fft(-1, a, n, axis, norm)
    return _resized(spectrum, spectrum.shape[axis] // 2 + 1, axis % a.ndim)


def _irfft(a: Value, n: int | None = None, axis: int = -1, norm: Any = None) -> Node:
    axis %= a.ndim
    n = n or 2 * (a.shape[axis] - 1)
    half, frequencies = _resized(a, n // 2 + 1, axis), np.arange(n // 2 + 1)
    mirrored = parts_of(a)[0].graph.node(1 + (2 * frequencies % n > 0))
    return _fft(1, half * along(mirrored, half, axis), n, axis, norm).real


def convolve(in1: Node, in2: Node, mode: str = "full") -> Node:
    """`scipy.signal.fftconvolve`."""
    full = [m + n - 1 for m, n in zip(in1.shape, in2.shape)]
    padded = [sys.modules["scipy.fft"].next_fast_len(n) for n in full]
    result = _fftn(1, _fftn(-1, in1, padded) * _fftn(-1, in2, padded)).real
    valid = [abs(m - n) + 1 for m, n in zip(in1.shape, in2.shape)]
    for axis, length in enumerate({"full": full, "same": in1.shape, "valid": valid}[mode]):
        first = (full[axis] - length) // 2
        result = sliced(result, axis, first, first + length)
    return result


_RULES: dict[str, Any] = {"rfft": _rfft, "irfft": _irfft} | {
    prefix + name: partial(rule, sign)
    for prefix, sign in (("", -1), ("i", 1))
    for name, rule in (("fft", _fft), ("fft2", _fft2), ("fftn", _fftn))
}


def add_rules(library: str) -> None:
    module = sys.modules[library]
    moves(module.fftshift, module.ifftshift)
    for name, rule in _RULES.items():
        computes(getattr(module, name), takes_complex=True)(rule)
