"""Data movement and reductions: strided views, assemblies, gather and scatter.

A view reads a strided pattern and an assembly adds parts into strided patterns, so each is the
other's adjoint. With strides of zero, they broadcast and sum.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from talweg.graph.node import CONSTANT, Node, Op, Shape, Unsupported


class Place(NamedTuple):
    """A strided pattern of elements in an array that is read as flat, in C order."""

    offset: int
    strides: Shape


class Part(NamedTuple):
    """An array, and the pattern that it is added into."""

    node: Node
    place: Place


def strides_of(shape: Shape) -> Shape:
    """Return the strides of an array in C order; those of axes of length 1 are zero."""
    strides, step = [], 1
    for length in reversed(shape):
        strides.append(step if length != 1 else 0)
        step *= length
    return tuple(strides[::-1])


def spread(strides: Shape, shape: Shape) -> Place:
    """Return the pattern that broadcasts an array with these strides to `shape`."""
    return Place(0, (0,) * (len(shape) - len(strides)) + strides)


def positions(shape: Shape, place: Place) -> np.ndarray:
    """Return the flat position of each element of a pattern."""
    return np.asarray(place.offset + sum(map(np.multiply, np.indices(shape), place.strides)))


def view(a: Node, shape: Shape, place: Place) -> Node:
    """Return the array of `shape` whose elements lie at `place` in `a`."""
    if a.op is CONSTANT or 0 in shape:
        return a.graph.constant(a.detail if a.op is CONSTANT else 0.0, shape)
    if 1 in shape:
        place = Place(place.offset, tuple(s * (n > 1) for s, n in zip(place.strides, shape)))
    if a.op is VIEW and (direct := _compose(a, shape, place)) is not None:
        a, place = a.operands[0], direct
    if shape == a.shape and place == (0, strides_of(shape)):
        return a
    return a.graph.make(VIEW, (a,), shape, place)


def _compose(inner: Node, shape: Shape, place: Place) -> Place | None:
    """Return where `place` in the view `inner` lies in its operand, if that is strided too."""
    base, strides = inner.detail
    if strides == strides_of(inner.shape):
        return Place(base + place.offset, place.strides)

    def position(flat: int) -> list[int]:
        return [flat // s % n if s else 0 for s, n in zip(strides_of(inner.shape), inner.shape)]

    first = position(place.offset)
    moves = [[b - a for a, b in zip(first, position(place.offset + s))] for s in place.strides]
    for axis, length in enumerate(inner.shape):
        reach = [move[axis] * (count - 1) for move, count in zip(moves, shape)]
        lowest, highest = sum(r for r in reach if r < 0), sum(r for r in reach if r > 0)
        if first[axis] + lowest < 0 or first[axis] + highest >= length:
            return None  # It runs off one axis into the next.
    return Place(base + _dot(first, strides), tuple(_dot(move, strides) for move in moves))


def _dot(a: Sequence[int], b: Sequence[int]) -> int:
    return sum(i * j for i, j in zip(a, b))


def assemble(shape: Shape, parts: Sequence[Part]) -> Node:
    """Return zeros of `shape`, with each of `parts` (one at least) added into its place."""
    graph = parts[0].node.graph
    merged: dict[tuple[Place, Shape], Node] = {}
    for node, place in parts:
        if node.size and not (node.op is CONSTANT and node.detail == 0):
            key = (place, node.shape)
            merged[key] = merged[key] + node if key in merged else node
    if not merged:
        return graph.constant(0.0, shape)
    if len(merged) == 1:
        (((place, inner), node),) = merged.items()
        if node.size == math.prod(shape) and place == (0, strides_of(inner)):
            return reshape(node, shape)
    return graph.make(ASSEMBLE, tuple(merged.values()), shape, tuple(p for p, _ in merged))


def reshape(a: Node, shape: Shape) -> Node:
    return a if shape == a.shape else view(a, shape, Place(0, strides_of(shape)))


def broadcast_to(a: Node, shape: Shape) -> Node:
    return a if shape == a.shape else view(a, shape, spread(strides_of(a.shape), shape))


def transpose(a: Node, axes: Shape = (1, 0)) -> Node:
    if len(axes) != a.ndim:
        raise Unsupported("that is traced for one matrix at a time")
    lengths, strides = zip(*((a.shape[i], strides_of(a.shape)[i]) for i in axes))
    return view(a, lengths, Place(0, strides))


def _slice(shape: Shape, axis: int, key: slice) -> tuple[Shape, Place]:
    chosen, strides = range(shape[axis])[key], strides_of(shape)
    steps = (*strides[:axis], strides[axis] * chosen.step, *strides[axis + 1 :])
    lengths = (*shape[:axis], len(chosen), *shape[axis + 1 :])
    return lengths, Place(chosen.start * strides[axis], steps)


def sliced(a: Node, axis: int, start: int | None, stop: int | None, step: int = 1) -> Node:
    """Return `a[start:stop:step]` along `axis`."""
    return view(a, *_slice(a.shape, axis, slice(start, stop, step)))


def interleave(axis: int, pieces: Sequence[tuple[slice, Node]]) -> Node:
    """Return the array whose slices along `axis` are these pieces, which fill it exactly."""
    lengths = list(pieces[0][1].shape)
    lengths[axis] = sum(piece.shape[axis] for _, piece in pieces)
    shape = tuple(lengths)
    return assemble(shape, [Part(piece, _slice(shape, axis, key)[1]) for key, piece in pieces])


def join(axis: int, *pieces: Node) -> Node:
    """Return `np.concatenate(pieces, axis)`."""
    ends = np.cumsum([piece.shape[axis] for piece in pieces]).tolist()
    return interleave(axis, [(slice(e - p.shape[axis], e), p) for p, e in zip(pieces, ends)])


def flat(*pieces: Node) -> Node:
    """Return the elements of all `pieces` as one vector."""
    return join(0, *[reshape(piece, (piece.size,)) for piece in pieces])


def differences(a: Node, axis: int = 0) -> Node:
    """Return `np.diff(a, axis=axis)`."""
    return sliced(a, axis, 1, None) - sliced(a, axis, 0, -1)


def sum_to(a: Node, shape: Shape) -> Node:
    """Undo broadcasting: sum `a` over the axes that `shape` lacks or has at length 1."""
    if shape == a.shape:
        return a
    return assemble(shape, [Part(a, spread(strides_of(shape), a.shape))])


def fall_back_where(where: Node) -> None:
    """Fall back to the user's function at all points where some element of `where` is not zero.

    An inactive condition is the same at every point, so the check of the trace has covered it.
    """
    if where.varies:
        where.graph.failures.append(failure := sum_to(where, ()))
        where.graph.fallback_guards.add(failure)


def max_to(a: Node, shape: Shape) -> Node:
    """Like `sum_to`, with the maximum in place of the sum."""
    if a.size == math.prod(shape):
        return reshape(a, shape)
    return a.graph.make(LARGEST, (a,), shape, (spread(strides_of(shape), a.shape),))


def take(a: Node, indices: Node) -> Node:
    """Return `a.ravel()[indices]`. Indices out of range are clipped, so memory stays safe."""
    if not indices.size:
        return a.graph.constant(0.0, indices.shape)
    return a.graph.make(TAKE, (a, _clipped(indices, a.size)), indices.shape)


def scatter(values: Node, indices: Node, shape: Shape) -> Node:
    """Return zeros of `shape`, with each of `values` added at its flat index."""
    if not values.size:
        return values.graph.constant(0.0, shape)
    return values.graph.make(SCATTER, (values, _clipped(indices, math.prod(shape))), shape)


def _clipped(indices: Node, size: int) -> Node:
    if indices.op is INDEX and indices.operands[1].detail == size - 1:
        return indices
    return indices.graph.make(INDEX, (indices, indices.graph.constant(size - 1)), indices.shape)


def _share_among_ties(node: Node, cotangent: Node) -> Node:
    is_largest = np.equal(node.operands[0], node)
    return is_largest * (cotangent / sum_to(is_largest, node.shape))


VIEW = Op("view", (lambda node, cotangent: Part(cotangent, node.detail),))
ASSEMBLE = Op("assemble")  # It has any number of operands, so `derivatives` holds its rule.
LARGEST = Op("largest", (_share_among_ties,))
INDEX = Op("index", (None, None), True, lambda i, last: min(i, last) if i > 0 else 0.0)
TAKE = Op("take", (lambda n, c: scatter(c, n.operands[1], n.operands[0].shape), None))
SCATTER = Op("scatter", (lambda n, c: take(c, n.operands[1]), None))
