"""Transfer functions of operations that treat each element, or each short vector, on its own."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from talweg.graph.node import Shape
from talweg.trace.rows import domain
from talweg.trace.rows.call import AbstractCall, as_abstract, sole_dependent
from talweg.trace.rows.domain import AbstractValue
from talweg.trace.rules.elementwise import as_complex, as_real, select, ufunc_for

_SUMS = frozenset(
    [np.add, np.subtract, np.negative, np.positive, np.conjugate, as_real, as_complex]
)


_EXPONENTS = {np.square: 2.0, np.sqrt: 0.5}


def ufunc_result(what: Any, operands: Sequence[Any], shape: Shape) -> AbstractValue:
    """The transfer function of ufuncs and operators. A fixed exponent is a float."""
    ufunc, arrays = ufunc_for(what), [a for a in operands if type(a) is AbstractValue]
    result = domain.broadcast(arrays, shape)
    if all(a.powers == domain.ZERO and not a.totals for a in arrays):
        return result
    if ufunc in _SUMS:
        return domain.added(result, arrays)
    if ufunc is np.multiply:
        return domain.multiplied(result, arrays)
    if ufunc is np.divide:
        return domain.multiplied(result, [arrays[0], domain.raised(arrays[1], -1.0)])
    if (exponent := exponent_of(what, operands)) is not None:
        return domain.raised(arrays[0], exponent)
    if ufunc is select:
        domain.require_plain(arrays[:1])
        return domain.added(result, arrays[1:])
    domain.require_plain(arrays)
    return result


def exponent_of(what: Any, operands: Sequence[Any]) -> float | None:
    """Return the fixed power to which an entry raises its first operand, if it does that."""
    if (ufunc := ufunc_for(what)) in (np.power, np.float_power):
        return operands[-1] if type(operands[-1]) is float else None
    return _EXPONENTS.get(ufunc)


def pointwise(call: AbstractCall) -> AbstractValue:
    domain.require_plain(call.operands)
    return domain.broadcast(call.operands, call.shape)


def where(call: AbstractCall) -> AbstractValue:
    return ufunc_result(select, list(map(as_abstract, call.args)), call.shape)


def at_points(position: int, call: AbstractCall) -> AbstractValue:
    """A curve or a table, read at the elements of one argument."""
    points = sole_dependent(position, call)
    tables = [a for a in call.operands if a is not points]
    if call.shape != points.shape or (position == 1 and tables[0].ndim > 1):
        raise call.not_separable()
    return points


def of_vectors(position: int, axis: int, call: AbstractCall) -> AbstractValue:
    """A function of each of the vectors in a matrix, which follow each other along `axis`."""
    a = sole_dependent(position, call)
    if (a.ndim, a.axis) != (2, axis) or len(call.shape) > 2:
        raise call.not_separable()
    return a._replace(shape=call.shape)


def cross(call: AbstractCall) -> AbstractValue:
    if call.keywords or any(a.shape[-1] != 3 or a.axis == a.ndim - 1 for a in call.operands):
        raise call.not_separable()
    return pointwise(call)


def ufunc_outer(call: AbstractCall) -> AbstractValue:
    a, b = call.operands
    return pointwise(call._replace(args=[a._replace(shape=a.shape + (1,) * b.ndim), b]))
