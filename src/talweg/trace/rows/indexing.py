"""Transfer functions of indexing and of assignment."""

from typing import Any

import numpy as np

from talweg.graph.node import Shape
from talweg.trace.rows import domain, shapes
from talweg.trace.rows.call import (
    AbstractCall,
    abstract_values_in,
    as_abstract,
    axes_of,
    map_abstract,
)
from talweg.trace.rows.domain import MIXES_ROWS, POSITIONS, AbstractValue, NotSeparable
from talweg.trace.rules import picking

_SOME_ROWS = "takes or sets some of the rows, and not all alike"


def _part_for(a: AbstractValue, key: tuple[Any, ...]) -> Any:
    """Return the part of an index that goes with the axis of the rows."""

    def width(part: Any) -> int:
        if part is None or part is ...:
            return 0
        is_mask = type(part) not in (AbstractValue, slice) and np.asarray(part).dtype == bool
        return np.ndim(part) if is_mask else 1

    spare, axis = a.ndim - sum(map(width, key)), 0
    for part in key:
        axis += spare if part is ... else width(part)
        if axis > (a.axis or 0):
            return slice(None) if part is ... else part
    return slice(None)


def indexed(a: AbstractValue, key: Any, shape: Shape | None = None) -> AbstractValue:
    """Return `a[key]`. A row may look things up, in a table or among its own elements."""
    key = key if type(key) is tuple else (key,)
    indices = list(abstract_values_in(key))
    domain.require_plain(indices)
    if shape is None:
        shape = np.broadcast_to(0, a.shape)[
            map_abstract(lambda i: np.zeros(i.shape, int), key)
        ].shape
    with_rows = [i for i in (a, *indices) if i.axis is not None]
    if not with_rows:
        return domain.added(AbstractValue(shape), [a])
    own = None if a.axis is None else _part_for(a, key)
    if type(own) is slice:
        if own.start or own.stop is not None or own.step not in (None, 1):
            raise NotSeparable(_SOME_ROWS)
    elif a.axis is not None and not (type(own) is AbstractValue and own.is_arange):
        raise NotSeparable(_SOME_ROWS)
    if sum(i.is_arange for i in indices) > (type(own) is AbstractValue):
        raise NotSeparable(POSITIONS)
    if len({i.layout for i in with_rows}) > 1:
        raise NotSeparable(MIXES_ROWS)
    longer = map_abstract(shapes.with_twice_the_rows, key)
    axis = shapes.doubled_axis(shape, lambda: shapes.with_twice_the_rows(a)[longer])
    return domain.added(AbstractValue(shape, axis, with_rows[0].layout, is_arange=a.is_arange), [a])


def assigned(a: AbstractValue, key: Any, source: AbstractValue) -> AbstractValue:
    """Return the abstract value of `a` after `a[key] = source`."""
    if source.is_arange or a.is_arange:
        raise NotSeparable(POSITIONS)
    target = indexed(a, key)
    if a.axis is None and (target.axis is not None or source.axis is not None):
        raise NotSeparable(MIXES_ROWS)
    domain.broadcast([target, source], target.shape)
    return domain.added(a, [source] if key is ... else [a, source])


def getitem(call: AbstractCall) -> AbstractValue:
    return indexed(call.args[0], call.args[1], call.shape)


def pick(call: AbstractCall) -> AbstractValue:
    a, pattern, *indices = call.args
    return indexed(a, picking.key_of(pattern, indices), call.shape)


def put(call: AbstractCall) -> AbstractValue:
    a, pattern, source, *indices = call.args
    return assigned(a, picking.key_of(pattern, indices), as_abstract(source))


def fill(call: AbstractCall) -> AbstractValue:
    if call.keywords or call.args[2:]:
        raise call.not_separable()
    return assigned(call.args[0], ..., call.args[1])


def take(call: AbstractCall) -> AbstractValue:
    a, indices, axis = call.args[0], call.option("indices"), call.option("axis")
    if axis is None:
        a, axis = shapes.flattened(a), 0
    return indexed(a, (*[slice(None)] * (axis % a.ndim), indices), call.shape)


def take_along_axis(call: AbstractCall) -> AbstractValue:
    a, indices = call.operands
    if a.axis is None or a.axis in axes_of(call.option("axis"), a):
        raise NotSeparable(_SOME_ROWS)
    domain.require_plain([indices])
    return domain.added(domain.broadcast([a, indices], call.shape), [a])
