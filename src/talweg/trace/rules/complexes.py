"""Complex numbers as pairs of real nodes.

Arithmetic follows NumPy's own formulas, since the sign of a zero picks the side of a branch cut.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from talweg.graph.elementwise import is_simple_exponent, logistic, plus_zero, where
from talweg.graph.movement import broadcast_to, fall_back_where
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
    result = _RULES[name](*operands)
    if name in _FOR_FINITE_NUMBERS:
        for z in (*operands, result):
            fall_back_where(sum(map(np.isinf, parts_of(z))))
    return result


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


def _by_parts(ufunc: Callable[..., Node]) -> Callable[..., Complex]:
    return lambda *operands: Complex(*map(ufunc, *map(parts_of, operands)))


def _plus(a: Node, b: Node) -> Node:
    """Return a + b, even for a constant zero, which still turns -0.0 into 0.0."""
    return plus_zero(a + b) if any(c.op is CONSTANT and c.detail == 0 for c in (a, b)) else a + b


def _multiply(a: Value, b: Value) -> Complex:
    (p, q), (r, s) = parts_of(a), parts_of(b)
    return Complex(p * r - q * s, p * s + q * r)


def _divide(a: Value, b: Value) -> Complex:
    """Smith's algorithm, which does not overflow as the square of the divisor could."""
    (p, q), (r, s) = parts_of(a), parts_of(b)
    is_steep, is_zero = abs(s) > abs(r), _equal(b, r.graph.constant(0.0))
    larger, smaller = where(is_steep, s, r), where(is_steep, r, s)
    ratio = where(is_zero, 0.0, smaller / larger)
    scale = where(is_zero, math.inf, 1 / (larger + smaller * ratio))
    real = where(is_steep, _plus(p * ratio, q), where(is_zero, p, p + q * ratio))
    imag = where(is_steep, q * ratio - p, where(is_zero, q, q - p * ratio))
    return Complex(real * scale, imag * scale)


def _reciprocal(z: Complex) -> Complex:
    is_steep = abs(z.imag) > abs(z.real)
    larger, smaller = where(is_steep, z.imag, z.real), where(is_steep, z.real, z.imag)
    ratio = smaller / larger
    divisor = larger + smaller * ratio
    return Complex(where(is_steep, ratio, 1.0) / divisor, -where(is_steep, 1.0, ratio) / divisor)


def _exp(z: Complex) -> Complex:
    size = np.exp(z.real)
    return Complex(size * np.cos(z.imag), size * np.sin(z.imag))


def _log(z: Value) -> Complex:
    real, imag = parts_of(z)
    return Complex(np.log(np.hypot(real, imag)), np.arctan2(imag, real))


def _sqrt(z: Complex) -> Complex:
    right, side = z.real >= 0, np.copysign(1.0, z.imag)
    larger = np.sqrt((abs(z) + where(right, z.real, -z.real)) / 2)  # abs would add a kink.
    smaller = where(np.equal(larger, 0), z.imag, z.imag / (2 * larger))
    return Complex(where(right, larger, side * smaller), where(right, smaller, side * larger))


def _power(z: Any, exponent: Any) -> Any:
    if type(exponent) is Node and exponent.op is CONSTANT and is_simple_exponent(exponent.detail):
        count = exponent.detail
        if count > 0:
            return _sqrt(z) if count == 0.5 else math.prod([z] * int(count - 1), start=z)
        if count < 0:
            return 1.0 / _power(z, -exponent)
    zero = parts_of(z)[0].graph.constant(0.0)
    is_one, is_zero = _equal(exponent, zero), _equal(z, zero)
    of_zero = where(is_one + (parts_of(exponent)[0] > 0), 0.0, math.nan)
    is_special, usual = np.maximum(is_zero, is_one * np.isnan(abs(z))), _exp(_log(z) * exponent)
    return Complex(
        where(is_special, of_zero + is_one, usual.real), where(is_special, of_zero, usual.imag)
    )


def _times_i(z: Complex, turn: float = 1.0) -> Complex:
    return Complex(-turn * z.imag, turn * z.real)


def _sinh(z: Complex) -> Complex:
    return Complex(np.sinh(z.real) * np.cos(z.imag), np.cosh(z.real) * np.sin(z.imag))


def _cosh(z: Complex) -> Complex:
    return Complex(np.cosh(z.real) * np.cos(z.imag), np.sinh(z.real) * np.sin(z.imag))


def _tanh(z: Complex) -> Complex:
    t, u = np.tanh(z.real), np.tan(z.imag)  # Unlike sinh and cosh, these do not overflow.
    sech_squared, divisor = 4 * logistic(2 * z.real) * logistic(-2 * z.real), 1 + (t * u) ** 2
    return Complex(t * (1 + u * u) / divisor, u * sech_squared / divisor)


def _faddeeva(z: Value) -> Complex:
    from talweg.graph import special

    return Complex(special.faddeeva_real(*parts_of(z)), special.faddeeva_imag(*parts_of(z)))


def _equal(a: Value, b: Value) -> Node:
    real, imag = (np.equal(*pair) for pair in zip(parts_of(a), parts_of(b)))
    return real * imag


_RULES: dict[str, Callable[..., Any]] = {
    **{f.__name__: _by_parts(f) for f in (np.subtract, np.negative, np.positive)},
    "add": _by_parts(_plus),
    "multiply": _multiply,
    "divide": _divide,
    "reciprocal": _reciprocal,
    "square": lambda z: z * z,
    "power": _power,
    "sqrt": _sqrt,
    "exp": _exp,
    "log": _log,
    "log10": lambda z: linear(np.divide)(_log(z), math.log(10)),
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
_FOR_FINITE_NUMBERS = frozenset("power sqrt exp sinh cosh tanh sin cos tan".split())
"""The C library has special cases for their infinities, so there the user's function is called."""
