"""Complex numbers as pairs of real nodes."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from talweg.graph.elementwise import is_simple_exponent, where
from talweg.graph.movement import broadcast_to
from talweg.graph.node import CONSTANT, Node, Shape, Unsupported


class Complex(NDArrayOperatorsMixin):
    """An array of complex numbers. Operators and ufuncs apply to it, as they do to a node."""

    __slots__ = ("imag", "real")
    __hash__ = object.__hash__

    def __init__(self, real: Node, imag: Node) -> None:
        shape = np.broadcast_shapes(real.shape, imag.shape)
        self.real, self.imag = broadcast_to(real, shape), broadcast_to(imag, shape)

    @property
    def shape(self) -> Shape:
        return self.real.shape

    @property
    def ndim(self) -> int:
        return self.real.ndim

    @property
    def size(self) -> int:
        return self.real.size

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **_: Any) -> Any:
        node = self.real.graph.node
        return apply(ufunc, [item if type(item) is Complex else node(item) for item in inputs])


Value: TypeAlias = Node | Complex


def parts_of(z: Value) -> tuple[Node, Node]:
    return (z.real, z.imag) if isinstance(z, Complex) else (z, z.graph.constant(0.0, z.shape))


def apply(ufunc: Any, operands: list[Value]) -> Value:
    name = ufunc.__name__
    if name not in _RULES:
        raise Unsupported("that is not traced for complex numbers")
    return _RULES[name](*operands)


def linear(function: Callable[..., Node]) -> Callable[..., Value]:
    """Extend a function that is linear in its first argument to complex numbers."""

    def extended(z: Value, *args: Any, **keywords: Any) -> Value:
        if isinstance(z, Complex):
            return Complex(*(function(part, *args, **keywords) for part in parts_of(z)))
        return function(z, *args, **keywords)

    return extended


def bilinear(product: Any, a: Value, b: Value) -> Value:
    if not isinstance(b, Complex):
        return linear(product)(a, b)
    if not isinstance(a, Complex):
        return Complex(product(a, b.real), product(a, b.imag))
    real = product(a.real, b.real) - product(a.imag, b.imag)
    return Complex(real, product(a.real, b.imag) + product(a.imag, b.real))


def _by_parts(ufunc: np.ufunc) -> Callable[..., Complex]:
    return lambda *operands: Complex(*map(ufunc, *map(parts_of, operands)))


def _divide(a: Value, b: Value) -> Value:
    if not isinstance(b, Complex):
        return linear(np.divide)(a, b)
    size = abs(b)  # Dividing by it twice cannot overflow, as its square could.
    return bilinear(np.multiply, a, Complex(b.real / size, -b.imag / size)) / size


def _exp(z: Complex) -> Complex:
    return Complex(np.cos(z.imag), np.sin(z.imag)) * np.exp(z.real)


def _log(z: Value) -> Complex:
    real, imag = parts_of(z)
    return Complex(np.log(np.hypot(real, imag)), np.arctan2(imag, real))


def _sqrt(z: Complex) -> Complex:
    larger = np.sqrt((abs(z) + abs(z.real)) / 2)
    smaller = where(np.equal(larger, 0), 0.0, z.imag / (2 * larger))
    right, side = z.real >= 0, np.copysign(1.0, z.imag)
    return Complex(where(right, larger, side * smaller), where(right, smaller, side * larger))


def _power(z: Any, exponent: Any) -> Any:
    if type(exponent) is Node and exponent.op is CONSTANT and is_simple_exponent(exponent.detail):
        count = exponent.detail
        if count < 0:
            return 1.0 / z**-count
        if count > 0:
            return _sqrt(z) if count == 0.5 else math.prod([z] * int(count - 1), start=z)
    return _exp(_log(z) * exponent)


def _times_i(z: Complex, turn: float = 1.0) -> Complex:
    return Complex(-turn * z.imag, turn * z.real)


def _sinh(z: Complex) -> Complex:
    return Complex(np.sinh(z.real) * np.cos(z.imag), np.cosh(z.real) * np.sin(z.imag))


def _cosh(z: Complex) -> Complex:
    return Complex(np.cosh(z.real) * np.cos(z.imag), np.sinh(z.real) * np.sin(z.imag))


def _tanh(z: Complex) -> Complex:
    t, u = np.tanh(z.real), np.tan(z.imag)  # Unlike sinh and cosh, these do not overflow.
    return Complex(t, u) / Complex(t.graph.constant(1.0), t * u)


def _faddeeva(z: Value) -> Complex:
    from talweg.graph import special

    return Complex(special.faddeeva_real(*parts_of(z)), special.faddeeva_imag(*parts_of(z)))


def _equal(a: Value, b: Value) -> Node:
    real, imag = (np.equal(*pair) for pair in zip(parts_of(a), parts_of(b)))
    return real * imag


_RULES: dict[str, Callable[..., Any]] = {
    **{f.__name__: _by_parts(f) for f in (np.add, np.subtract, np.negative, np.positive)},
    "multiply": lambda a, b: bilinear(np.multiply, a, b),
    "divide": _divide,
    "reciprocal": lambda z: 1.0 / z,
    "square": lambda z: z * z,
    "power": _power,
    "sqrt": _sqrt,
    "exp": _exp,
    "log": _log,
    "log10": lambda z: _log(z) / math.log(10),
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "sin": lambda z: _times_i(_sinh(_times_i(z)), -1.0),
    "cos": lambda z: _cosh(_times_i(z)),
    "tan": lambda z: _times_i(_tanh(_times_i(z)), -1.0),
    "wofz": _faddeeva,
    "absolute": lambda z: np.hypot(z.real, z.imag),
    "conjugate": lambda z: Complex(z.real, -z.imag),
    "equal": _equal,
    "not_equal": lambda a, b: 1 - _equal(a, b),
    "isnan": lambda z: np.maximum(np.isnan(z.real), np.isnan(z.imag)),
    "isfinite": lambda z: np.isfinite(z.real) * np.isfinite(z.imag),
}
