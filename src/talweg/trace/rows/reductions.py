"""Transfer functions of reductions, and of scans and sorts along axes."""

import numpy as np

from talweg.trace.rows import domain
from talweg.trace.rows.call import AbstractCall, axes_of, map_abstract, sole_dependent
from talweg.trace.rows.domain import TOTAL, AbstractValue, NotSeparable
from talweg.trace.rules import table


def reduction(power: float | None, is_linear: bool, call: AbstractCall) -> AbstractValue:
    """A function that does away with axes. That of the rows may only be added up.

    `power` is that of n by which it multiplies the sum, or None if it takes no sum.
    """
    first, *others = operands = call.operands
    domain.require_plain(others if is_linear else operands)
    shape = np.broadcast_shapes(*[a.shape for a in operands])
    a = domain.multiplied(domain.broadcast(operands, shape), [first])
    if a.axis is None:
        return a._replace(shape=call.shape)
    axes = axes_of(call.option("axis"), a)
    if a.axis not in axes:
        lost = sum(axis < a.axis for axis in axes) if len(call.shape) < a.ndim else 0
        return a._replace(shape=call.shape, axis=a.axis - lost)
    options = {"axis", "keepdims"} if power else {"axis", "keepdims", "where"}
    if power is None or not options.issuperset(call.keywords) or call.args[3:]:
        raise call.not_separable()
    return domain.summed(a, call.shape, power)


def average(call: AbstractCall) -> AbstractValue:
    if (weights := call.option("weights")) is None:
        return reduction(-1.0, True, call)
    a = call.operands[0]
    if a.axis in axes_of(call.option("axis"), a):
        raise NotSeparable(TOTAL)  # It divides by that of the weights.
    if weights.is_invariant and weights.ndim == 1:  # They lie along the axis, wherever that is.
        call = call._replace(
            args=map_abstract(lambda b: AbstractValue(()) if b is weights else b, call.args)
        )
        call.keywords.pop("weights", None)
    elif weights.shape != a.shape:
        raise call.not_separable()
    return reduction(None, False, call)


def norm(call: AbstractCall) -> AbstractValue:
    a, order = sole_dependent(0, call), call.option("ord")
    if a.axis not in axes_of(call.option("axis"), a):
        return reduction(None, False, call)
    if order == 1 and a.ndim == 1:
        return domain.summed(a, call.shape)
    if order in (None, "fro") or (order == 2 and a.ndim == 1):
        raise NotSeparable(TOTAL, square=domain.summed(a, call.shape))
    raise call.not_separable()


def along_axes(call: AbstractCall) -> AbstractValue:
    """A function of the lines along some axes, which it keeps. It has to spare that of the rows."""
    a = sole_dependent(0, call)
    if a.axis in axes_of(call.option("axis"), a) or len(call.shape) != a.ndim:
        raise call.not_separable()
    return a._replace(shape=call.shape)


def hsplit(call: AbstractCall) -> AbstractValue:
    axis = min(call.args[0].ndim - 1, 1)
    return along_axes(AbstractCall(table.find(np.split), [*call.args[:1], 1, axis], {}, call.shape))
