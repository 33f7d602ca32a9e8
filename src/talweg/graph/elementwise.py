"""NumPy's ufuncs on nodes: one row for each, with its partial derivatives.

A row made by `primitive` is an operation of the graph. The machine code has instructions for the
commonest, and calls the ufunc's own loop for the rest. A row made by `composed` is written in
terms of other rows, and needs no derivative of its own.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from talweg.graph.movement import ASSEMBLE, VIEW, broadcast_to, view
from talweg.graph.node import CONSTANT, UFUNCS, Node, Op, Operand

Rule = Callable[..., Any] | None
LARGEST_WHOLE_POWER = 16
"""Computed by repeated squaring, whose rounding error grows in proportion to the exponent."""


def primitive(
    function: Any, *partials: Rule, simplify: Rule = None, value: Rule = None, name: str = ""
) -> Callable[..., Node]:
    """Add an operation, whose `partials` each take the operands and the result.

    `simplify` may return a cheaper node for the same operands. `value` computes the result from
    other rows, where those are fast but their own derivative would be inaccurate.
    """
    op = Op(
        name or function.__name__, partials, True, function, has_value_operand=value is not None
    )

    def apply(*operands: Node) -> Node:
        shape, constants = operands[0].shape, 0
        for operand in operands:
            constants += operand.op is CONSTANT
            if operand.shape != shape and operand.shape:
                shape = np.broadcast_shapes(shape, operand.shape) if shape else operand.shape
        graph = operands[0].graph
        if shape and 0 in shape:
            return graph.constant(0.0, shape)
        if constants == len(operands):
            with np.errstate(all="ignore"):
                return graph.constant(float(function(*(a.detail for a in operands))), shape)
        if simplify is not None and (simpler := simplify(*operands)) is not None:
            return broadcast_to(simpler, shape)
        if value is not None:
            operands = (*operands, value(*operands))
        return graph.make(op, operands, shape)

    UFUNCS[function] = apply
    return apply


def composed(ufunc: Any, definition: Callable[..., Node]) -> None:
    UFUNCS[ufunc] = definition


def where(condition: Node, a: Operand, b: Operand) -> Node:
    """Return a where `condition`, which is 1 or 0, holds, and b elsewhere."""
    return _where(condition, condition.graph.node(a), condition.graph.node(b))


def _is(a: Node, number: float) -> bool:
    return a.op is CONSTANT and a.detail == number


def _without(neutral: float) -> Callable[[Node, Node], Node | None]:
    return lambda a, b: b if _is(a, neutral) else a if _is(b, neutral) else None


def plus_zero(x: Node) -> Node:
    """Return x + 0.0, which turns -0.0 into 0.0. Written so, it would be simplified away."""
    return x - x.graph.constant(-0.0)


def _simpler_product(a: Node, b: Node) -> Node | None:
    return _simpler_square(a) if a is b else _without(1)(a, b)


def _simpler_square(x: Node) -> Node | None:
    """Simplify the square of a magnitude, whose kink at zero would give a wrong Hessian."""
    if x.op.name == "absolute":
        return np.square(x.operands[0])
    if x.op.name == "hypot":
        return np.square(x.operands[0]) + np.square(x.operands[1])
    if x.op.name == "sqrt" and is_sum_of_squares(x.operands[0]):
        return x.operands[0]
    if x.op is VIEW and x.size >= x.operands[0].size:
        inner = _simpler_square(x.operands[0])
        return inner and view(inner, x.shape, x.detail)
    return None


def is_sum_of_squares(x: Node) -> bool:
    """Whether x is one, or a mean of them, and so is never negative."""
    worklist, seen = [x], set[Node]()
    while worklist:
        node = worklist.pop()
        name, operands = node.op.name, node.operands
        if node in seen or name == "square" or (name == "multiply" and operands[0] is operands[1]):
            continue
        if node.op in (VIEW, ASSEMBLE) or name in ("add", "divide"):
            seen.add(node)
            worklist += operands
        elif not (node.op is CONSTANT and node.detail > 0):
            return False
    return True


def _simpler_chain(a: Node, b: Node) -> Node | None:
    factor, other = (a, b) if a.op is CONSTANT else (b, a)
    if factor.op is not CONSTANT:
        return None
    if factor.detail == 0:
        return factor
    if factor.detail == -1:
        return -other
    return factor * other if math.isfinite(factor.detail) else None


def _simpler_power(a: Node, b: Node) -> Node | None:
    exponent = b.detail
    if b.op is not CONSTANT or not is_simple_exponent(exponent):
        return None
    if exponent == -0.5:
        return plus_zero(np.sqrt(1 / plus_zero(a)))
    if exponent < 0:
        return (1 / a) ** -exponent
    if exponent == 0.5:
        return np.sqrt(a)
    if exponent <= 1:
        return a if exponent else a.graph.constant(1.0)
    return np.square(a ** (exponent // 2)) * (a if exponent % 2 else 1.0)


def is_simple_exponent(exponent: float) -> bool:
    """Whether this power is computed by multiplying or by a square root."""
    return abs(exponent) <= LARGEST_WHOLE_POWER and (exponent % 1 == 0 or abs(exponent) == 0.5)


def _max_derivative(a: Node, b: Node) -> Node:
    """Return 1 where a is the larger, and a half at a tie, as central differences would."""
    return where(a > b, 1.0, where(a < b, 0.0, 0.5))


def _logistic_derivative(x: Node) -> Node:
    """Return p * (1 - p) for p = 1 / (1 + exp(-x)), without cancellation in the tails."""
    tail = np.exp(-abs(x))
    return tail / np.square(1 + tail)


def _logistic(x: Node) -> Node:
    tail = np.exp(-abs(x))  # Its derivative and its integral need this too.
    return where(x < 0, tail, 1.0) / (1 + tail)


def _log_add_exp(a: Node, b: Node) -> Node:
    tail = np.exp(-abs(a - b))
    return np.maximum(a, b) + np.log1p(where(np.equal(a, b), 1.0, tail))  # Infinities may be equal.


primitive(np.add, lambda a, b, out: 1, lambda a, b, out: 1, simplify=_without(0))
primitive(
    np.subtract,
    lambda a, b, out: 1,
    lambda a, b, out: -1,
    simplify=lambda a, b: a if _is(b, 0) and math.copysign(1, b.detail) > 0 else None,
)
primitive(np.multiply, lambda a, b, out: b, lambda a, b, out: a, simplify=_simpler_product)
primitive(
    np.divide,
    lambda a, b, out: 1 / b,
    lambda a, b, out: -out * (1 / b),  # The reciprocal is often of a scalar, or needed anyway.
    simplify=lambda a, b: a if _is(b, 1) else None,
)
primitive(np.negative, lambda x, out: -1)
primitive(np.square, lambda x, out: x + x, simplify=_simpler_square)
primitive(np.sqrt, lambda x, out: 0.5 / out)
primitive(np.cbrt, lambda x, out: 1 / (3 * out**2))
primitive(
    np.power,
    lambda a, b, out: chain(b, a ** (b - 1)),
    lambda a, b, out: chain(out, np.log(a)),
    simplify=_simpler_power,
)
primitive(
    np.absolute,
    lambda x, out: np.sign(x),
    simplify=lambda x: abs(x.operands[0]) if x.op.name == "negative" else None,
)
primitive(np.copysign, lambda a, b, out: np.sign(a) * np.copysign(1.0, b), None)
primitive(np.hypot, lambda a, b, out: chain(a, 1 / out), lambda a, b, out: chain(b, 1 / out))
primitive(
    np.maximum, lambda a, b, out: _max_derivative(a, b), lambda a, b, out: _max_derivative(b, a)
)
primitive(
    np.minimum, lambda a, b, out: _max_derivative(b, a), lambda a, b, out: _max_derivative(a, b)
)
primitive(np.remainder, lambda a, b, out: 1, lambda a, b, out: -np.floor_divide(a, b))
primitive(np.fmod, lambda a, b, out: 1, lambda a, b, out: -np.rint((a - out) / b))

primitive(np.exp, lambda x, out: out)
primitive(np.expm1, lambda x, out: np.exp(x))
primitive(np.exp2, lambda x, out: out * math.log(2))
primitive(np.log, lambda x, out: 1 / x)
primitive(np.log1p, lambda x, out: 1 / (1 + x))
primitive(np.log2, lambda x, out: (1 / math.log(2)) / x)
primitive(np.log10, lambda x, out: (1 / math.log(10)) / x)
primitive(
    np.logaddexp,
    lambda a, b, out: logistic(a - b),
    lambda a, b, out: logistic(-(a - b)),
    value=_log_add_exp,
)

primitive(np.sin, lambda x, out: np.cos(x))
primitive(np.cos, lambda x, out: -np.sin(x))
primitive(np.tan, lambda x, out: 1 + out**2)
primitive(np.arcsin, lambda x, out: ((1 - x) * (1 + x)) ** -0.5)
primitive(np.arccos, lambda x, out: -(((1 - x) * (1 + x)) ** -0.5))
primitive(np.arctan, lambda x, out: 1 / (1 + x**2))
primitive(
    np.arctan2,
    lambda y, x, out: chain(x, np.hypot(x, y) ** -2),
    lambda y, x, out: chain(-y, np.hypot(x, y) ** -2),
)
primitive(np.sinh, lambda x, out: np.cosh(x))
primitive(np.cosh, lambda x, out: np.sinh(x))
# Not 1 - out**2, which cancels to zero once tanh rounds to 1.
primitive(np.tanh, lambda x, out: 4 * _logistic_derivative(x + x))
primitive(np.arcsinh, lambda x, out: 1 / np.hypot(x, 1.0))
primitive(np.arccosh, lambda x, out: 1 / (np.sqrt(x - 1) * np.sqrt(x + 1)))
primitive(np.arctanh, lambda x, out: 1 / ((1 - x) * (1 + x)))

# These are piecewise constant.
for _unary in (np.sign, np.floor, np.ceil, np.rint, np.trunc):
    primitive(_unary, None)
for _binary in (np.less, np.less_equal, np.equal, np.not_equal, np.floor_divide):
    primitive(_binary, None, None)

_where = primitive(
    lambda condition, a, b: a if condition else b,
    None,
    lambda condition, a, b, out: condition,
    lambda condition, a, b, out: 1 - condition,
    simplify=lambda c, a, b: (a if c.detail else b) if c.op is CONSTANT else a if a is b else None,
    name="where",
)

chain: Callable[..., Node] = primitive(
    lambda a, b: a * b if a and b else 0.0,
    lambda a, b, out: b,
    lambda a, b, out: a,
    simplify=_simpler_chain,
    name="chain",
)
"""The product of the chain rule, in which zero times anything is zero.

So a NaN in the branch that `where` did not take never reaches the gradient, and `sqrt(x**2)`
has the subgradient 0 at x = 0. Where 0 * inf has another limit, see `graph.singularities`.
"""

logistic: Callable[..., Node] = primitive(
    lambda x: 1 / (1 + np.exp(-x)),
    lambda x, out: _logistic_derivative(x),
    value=_logistic,
    name="logistic",
)

composed(np.positive, lambda x: x)
composed(np.conjugate, lambda x: x)
composed(np.fabs, abs)
composed(np.reciprocal, lambda x: 1 / x)
composed(np.float_power, lambda a, b: a**b)
composed(np.deg2rad, lambda x: x * (math.pi / 180))
composed(np.radians, lambda x: x * (math.pi / 180))
composed(np.rad2deg, lambda x: x * (180 / math.pi))
composed(np.degrees, lambda x: x * (180 / math.pi))
composed(np.logaddexp2, lambda a, b: np.logaddexp(a * math.log(2), b * math.log(2)) / math.log(2))
composed(np.fmax, lambda a, b: where(np.isnan(a), b, where(np.isnan(b), a, np.maximum(a, b))))
composed(np.fmin, lambda a, b: -np.fmax(-a, -b))
composed(np.heaviside, lambda x, at_zero: where(np.equal(x, 0), at_zero, np.sign(x) / 2 + 0.5))
composed(np.greater, lambda a, b: b < a)
composed(np.greater_equal, lambda a, b: b <= a)
composed(np.isnan, lambda x: np.not_equal(x, x))
composed(np.isinf, lambda x: np.equal(abs(x), math.inf))
composed(np.isfinite, lambda x: abs(x) < math.inf)
composed(np.signbit, lambda x: np.copysign(1.0, x) < 0)
composed(np.logical_not, lambda x: np.equal(x, 0))
composed(np.logical_and, lambda a, b: np.not_equal(a, 0) * np.not_equal(b, 0))
composed(np.logical_or, lambda a, b: np.maximum(np.not_equal(a, 0), np.not_equal(b, 0)))
composed(np.logical_xor, lambda a, b: np.not_equal(np.equal(a, 0), np.equal(b, 0)))
