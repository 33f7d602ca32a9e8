"""Lowers operators, ufuncs, casts and the functions of `math` and `cmath`.

They need no rule each: all that is decided here is which row of `graph.elementwise` applies.
"""

import cmath
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from talweg.graph import scipy_ufuncs
from talweg.graph.elementwise import plus_zero, where
from talweg.graph.movement import fall_back_where
from talweg.graph.node import UFUNCS, Graph, Node, Unsupported
from talweg.trace.rules import complexes, table
from talweg.trace.rules.complexes import Complex

_MATH: dict[Any, Any] = {
    getattr(math, name): getattr(np, name)
    for name in """exp expm1 exp2 log log1p log2 log10 sqrt cbrt sin cos tan sinh cosh tanh asin
    acos atan asinh acosh atanh atan2 hypot pow fabs fmod copysign floor ceil trunc
    degrees radians isnan isinf isfinite""".split()
}
_MATH_IN_SCIPY = {math.erf: "erf", math.erfc: "erfc", math.gamma: "gamma", math.lgamma: "gammaln"}
_CMATH = {
    getattr(cmath, name): getattr(np, name)
    for name in "exp sqrt log sin cos tan sinh cosh tanh".split()
}
_OPERATORS = {
    operator.truediv: np.divide,
    operator.pow: np.power,
    operator.floordiv: np.floor_divide,
    operator.mod: np.remainder,
}
_NEVER_RAISE = (
    "cbrt tanh atan asinh atan2 fabs copysign degrees radians isnan isinf isfinite erf erfc"
)

ARITY = {f: _MATH[f].nin for f in _MATH} | dict.fromkeys([*_MATH_IN_SCIPY, *_CMATH], 1)
"""Of the functions of `math` and `cmath` that are elementwise operations."""

CAN_RAISE = frozenset(f for f in [*ARITY, *_OPERATORS] if f.__name__ not in _NEVER_RAISE.split())
"""On Python's own floats, these raise where the graph gives infinity or NaN."""


def as_complex(z: Any) -> Complex:
    return Complex(*complexes.parts_of(z))


def as_real(z: Any) -> Node:
    return complexes.parts_of(z)[0]


def _as_integer(dtype: np.dtype) -> Callable[[Any], Node]:
    limits = np.iinfo(dtype)

    def as_integer(z: Any) -> Node:
        whole = plus_zero(np.trunc(as_real(z)))
        fall_back_where(1 - (whole >= limits.min) * (whole < limits.max + 1))  # NumPy wraps around.
        return whole

    return as_integer


def as_truth(z: Any) -> Node:
    return np.not_equal(z, 0.0)


def select(test: Any, first: Any, second: Any) -> Any:
    return first if test else second


CASTS: dict[str, Any] = {
    **dict.fromkeys(np.typecodes["Complex"], as_complex),
    **dict.fromkeys(np.typecodes["Float"], as_real),
    **{char: _as_integer(np.dtype(char)) for char in np.typecodes["AllInteger"]},
    "?": as_truth,
}
"""By the character code of the type that results."""

_OTHERS: dict[Any, Callable[..., Any]] = {
    max: lambda a, b: where(b > a, b, a),
    min: lambda a, b: where(b < a, b, a),
    select: where,
    complex: Complex,
    **{cast: cast for cast in CASTS.values()},
}


def apply_elementwise(graph: Graph, what: Any, operands: list[Any]) -> Any:
    """Return the node for an entry that an operator, a ufunc or a function of `math` wrote."""
    if type(operands[-1]) is float:
        operands[-1] = graph.constant(operands[-1])
    ufunc = what if what in UFUNCS else ufunc_for(what)
    if what in _CMATH:
        operands = [as_complex(operands[0])]
    if ufunc in _OTHERS:
        return _OTHERS[ufunc](*operands)
    if type(operands[0]) is Complex or type(operands[-1]) is Complex or ufunc not in UFUNCS:
        if Complex in map(type, operands) or ufunc.__name__ == "wofz":
            return complexes.apply(ufunc, operands)
        raise Unsupported("Talweg has no derivative for that")
    return UFUNCS[ufunc](*operands)


def ufunc_for(what: Any) -> Any:
    if what in _MATH_IN_SCIPY:
        what = getattr(scipy_ufuncs, _MATH_IN_SCIPY[what])
    ufunc = _MATH.get(what) or _OPERATORS.get(what) or _CMATH.get(what) or what
    if ufunc not in UFUNCS and ufunc not in _OTHERS:
        table.load()
    return ufunc
