"""Transfer functions of operations that transpose, join or reshape arrays.

NumPy itself tells where the rows go: it is run again on arrays with twice as many.
"""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from talweg.graph.node import Shape
from talweg.trace.rows import domain
from talweg.trace.rows.call import AbstractCall, abstract_values_in, axes_of, map_abstract
from talweg.trace.rows.domain import MIXES_ROWS, POSITIONS, AbstractValue, NotSeparable, RowLayout


def with_twice_the_rows(a: AbstractValue) -> np.ndarray:
    return np.broadcast_to(0, [n * (1 + (i == a.axis)) for i, n in enumerate(a.shape)])


def _growth(shape: Shape, make: Callable[[], Any]) -> tuple[int, int]:
    """Return the one axis along which the result of `make` exceeds `shape`, and by how much."""
    try:
        longer = np.shape(make())
    except (ValueError, IndexError):
        raise NotSeparable(MIXES_ROWS) from None
    changed = [(i, m - n) for i, (n, m) in enumerate(zip(shape, longer, strict=True)) if n != m]
    if len(changed) != 1:
        raise NotSeparable(MIXES_ROWS)
    return changed[0]


def doubled_axis(shape: Shape, make: Callable[[], Any]) -> int:
    """Return the axis of the rows in a result of this `shape`, which `make` has with twice as many.

    An array that merely happens to be as long as the sample does not fit the longer ones.
    """
    axis, growth = _growth(shape, make)
    if growth != shape[axis]:
        raise NotSeparable(MIXES_ROWS)
    return axis


def move(call: AbstractCall, joins: bool = False) -> AbstractValue:
    """A function that moves whole axes about, in one way for all lengths.

    One that `joins` arrays may also set invariant ones before, between or after the rows.
    """
    operands = call.operands
    with_rows = [a for a in operands if a.axis is not None]
    if len(operands) > 1 and any(a.is_arange for a in operands):
        raise NotSeparable(POSITIONS)
    args = map_abstract(with_twice_the_rows, call.args)
    keywords = {k: map_abstract(with_twice_the_rows, a) for k, a in call.keywords.items()}
    axis, growth = _growth(call.shape, lambda: call.rule.build(*args, **keywords))
    first, length = with_rows[0], call.shape[axis]
    if growth != length and not joins:
        raise NotSeparable(MIXES_ROWS)
    layout = first.layout
    if any((a.layout, a.shape[a.axis or 0]) != (layout, length) for a in with_rows):
        if length == first.shape[first.axis or 0]:
            raise NotSeparable(MIXES_ROWS)
        key = (joins and _blocks(call, axis)) or (call.rule, repr((call.args, call.keywords)))
        layout = RowLayout(key, growth != length or any(a.has_invariants for a in with_rows))
    result = AbstractValue(call.shape, axis, layout, is_arange=first.is_arange)
    return domain.added(result, operands)


def _blocks(call: AbstractCall, axis: int) -> Hashable:
    """Describe arrays that lie end to end along `axis`, whichever function joined them."""
    parts = list(abstract_values_in(call.args))
    if any(a.ndim != len(call.shape) or a.axis not in (None, axis) for a in parts):
        return None
    is_whole = sum(a.shape[axis] for a in parts) == call.shape[axis]
    return tuple((a.axis is None, a.layout, a.shape[axis]) for a in parts) if is_whole else None


def insert(call: AbstractCall) -> AbstractValue:
    if call.args[0].axis in (None, *axes_of(call.option("axis"), call.args[0])):
        raise call.not_separable()
    return move(call)


def reshape(call: AbstractCall) -> AbstractValue:
    a, *rest = call.args
    given = [*rest, *(item for key, item in call.keywords.items() if key != "copy")]
    if a.axis is not None and any(isinstance(item, str) and item != "C" for item in given):
        raise call.not_separable()
    lengths = [item for item in given if not isinstance(item, str)]
    return _reshaped(a, tuple(np.ravel(lengths or -1).tolist()), call.shape)


def flattened(a: AbstractValue) -> AbstractValue:
    return _reshaped(a, (-1,), (int(np.prod(a.shape)),))


def _reshaped(a: AbstractValue, lengths: Shape, shape: Shape) -> AbstractValue:
    """Return the abstract value of `a.reshape(lengths)`, which has this `shape` on the sample."""
    if a.axis is None:
        return a._replace(shape=shape, is_length=False)
    axis = lengths.index(-1)
    before, after = (int(np.prod(part)) for part in (a.shape[: a.axis], a.shape[a.axis + 1 :]))
    outer, inner = (int(np.prod(part)) for part in (shape[:axis], shape[axis + 1 :]))
    if before % outer or after % inner:
        raise NotSeparable(MIXES_ROWS)
    merged = (before // outer, after // inner)
    layout = a.layout if merged == (1, 1) else RowLayout((a.layout, merged), a.has_invariants)
    return a._replace(shape=shape, axis=axis, layout=layout)
