"""Gather and scatter with active indices, as in `logits[np.arange(n), labels]`.

A key is split into a static `pattern`, and index arrays that take the place of each `GAP` in it.
"""

from typing import Any

import numpy as np

from talweg.graph.elementwise import where
from talweg.graph.movement import broadcast_to, reshape, scatter, strides_of, sum_to, take
from talweg.graph.node import Node, Shape
from talweg.trace.rules.table import computes

GAP = "gap"


def pick(array: Any, pattern: tuple[Any, ...], *indices: Any) -> Any:
    return array[key_of(pattern, indices)]


def put(array: Any, pattern: tuple[Any, ...], values: Any, *indices: Any) -> Any:
    changed = array.copy()
    changed[key_of(pattern, indices)] = values
    return changed


def flat_positions(shape: Shape, key: Any) -> np.ndarray:
    """Return the flat positions that `key` picks, without listing all the others."""
    grids = np.indices(shape, sparse=True)
    return np.ravel_multi_index([np.broadcast_to(grid, shape)[key] for grid in grids], shape)


def wrap_negative(indices: Node, length: int) -> Node:
    """Return indices with negative ones wrapped. Those out of range fail a guard."""
    if indices.varies:
        indices.graph.failures.append(sum_to((indices < -length) + (indices >= length), ()))
    return where(indices < 0, indices + length, indices)


def key_of(pattern: tuple[Any, ...], indices: Any) -> tuple[Any, ...]:
    remaining = iter(indices)
    return tuple(next(remaining) if part == GAP else part for part in pattern)


def _positions(a: Node, pattern: tuple[Any, ...], indices: Any) -> Node:
    """Return the flat positions in `a`, in the shape that NumPy gives the result."""
    indices = [a.graph.node(index) for index in indices]
    ones = (1,) * max(index.ndim for index in indices)

    def with_gaps_of(shape: Shape) -> np.ndarray:
        return flat_positions(a.shape, key_of(pattern, [np.zeros(shape, int)] * len(indices)))

    # Where NumPy puts the axes of the index arrays shows when they are empty.
    firsts, emptied = with_gaps_of(ones), with_gaps_of((0,) * len(ones))
    after = (1,) * emptied.shape[::-1].index(0)
    parts = [part for part in pattern if part is not None]
    if ... in parts:
        dots = parts.index(...)
        parts[dots : dots + 1] = [slice(None)] * (a.ndim - len(parts) + 1)
    axes = [axis for axis, part in enumerate(parts) if part == GAP]
    offsets: Any = sum(
        wrap_negative(index, a.shape[axis]) * strides_of(a.shape)[axis]
        for axis, index in zip(axes, indices)
    )
    return reshape(offsets, offsets.shape + after) + firsts


@computes(pick, static=(1,))
def _pick(a: Node, pattern: Any, *indices: Any) -> Node:
    return take(a, _positions(a, pattern, indices))


@computes(put, static=(1,))
def _put(a: Node, pattern: Any, values: Node, *indices: Any) -> Node:
    positions = _positions(a, pattern, indices)
    hits = scatter(a.graph.constant(1.0, positions.shape), positions, a.shape)
    if values.size == 1:
        return where(hits > 0, reshape(values, ()), a)
    a.graph.failures.append(sum_to(hits > 1, ()))  # NumPy keeps the last, not the sum.
    return where(hits > 0, scatter(broadcast_to(values, positions.shape), positions, a.shape), a)


@computes(np.take_along_axis)
def _take_along_axis(arr: Node, indices: Node, axis: int | None = -1) -> Node:
    if axis is None:
        return _pick(reshape(arr, (arr.size,)), (GAP,), indices)
    grids: list[Any] = list(np.indices(arr.shape, sparse=True))
    grids[axis] = indices
    return _pick(arr, (GAP,) * arr.ndim, *grids)
