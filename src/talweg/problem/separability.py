"""Whether a function is a sum over the rows of its data, which may then be split or padded.

The graph proves that rows meet only by being added up. Values on samples of several sizes then
show whether the sum is divided by their number, which a graph of one size cannot.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from talweg.graph.linalg import MATMUL
from talweg.graph.movement import ASSEMBLE, LARGEST, TAKE, VIEW, Place
from talweg.graph.node import INPUT, LITERAL, Node, Shape, ancestors
from talweg.native.kernel import Floats, Integers
from talweg.problem.function import Function, as_number
from talweg.problem.general_tapes import RowAxes
from talweg.problem.path import Path, record
from talweg.trace.tape import GUARD, Untraceable

FEW = 5
"""Rows in the graph that is read."""

_ADDITIVE = ("add", "subtract", "negative", "positive")
_NO_ROW = 1 << 30


class NotASum(ValueError):
    """A function of Dask arrays that cannot be computed shard by shard."""

    def __init__(self, reason: str) -> None:
        super().__init__(
            f"With Dask arrays, the function must be one sum or mean over their rows, plus terms "
            f"that do not depend on them. This one {reason}."
        )


class Kind(Enum):
    SUM = auto()
    MEAN = auto()


def kind_of_sum(function: Function, rows: RowAxes, x: Floats, known: Kind | None = None) -> Kind:
    """Return how `function` adds up its rows near x, or raise NotASum. Its args hold a sample.

    If the kind is `known` from elsewhere, no other will do.
    """
    _prove(on_rows(function, rows, np.arange(FEW)), rows, x)
    kinds = {known} if known else set(Kind)
    for reach in (0.0, 0.01, 0.3):
        near = x + reach * np.cos(np.arange(len(x))) * np.where(x, x, 1.0)
        near = near if function.box is None else np.clip(near, *function.box)
        kinds &= _possible_kinds(function, rows, near)
    if not kinds:
        raise NotASum("mixes sums and means, or depends on the number or the order of the rows")
    if len(kinds) > 1:
        raise NotASum("is not finite, or does not depend on the data, on a sample of the rows")
    return kinds.pop()


def on_rows(function: Function, rows: RowAxes, chosen: Integers) -> Function:
    """Return the function of the `chosen` rows, counted cyclically."""
    args = list(function.args)
    for position, axis in rows.items():
        args[position] = np.ascontiguousarray(np.take(args[position], chosen, axis, mode="wrap"))
    return replace(function, args=tuple(args))


def _possible_kinds(function: Function, rows: RowAxes, x: Floats) -> set[Kind]:
    def value(*parts: Integers) -> float:
        args = on_rows(function, rows, np.concatenate(parts)).args
        try:
            with np.errstate(all="ignore"):
                return as_number(function.fun(function.layout.build(x.copy()), *args))
        except (ArithmeticError, ValueError):
            return math.nan

    a, b = np.arange(17), np.arange(17, 61)
    first, second, twice, both = value(a), value(b), value(a, a), value(b, a)
    if not math.isfinite(size := abs(first) + abs(second) + abs(twice) + abs(both)):
        return set(Kind)
    is_single = any(function.args[position].dtype == np.float32 for position in rows)
    misfits = {
        Kind.SUM: both - (second + twice - first),
        Kind.MEAN: abs(both - (17 * first + 44 * second) / 61) + abs(twice - first),
    }
    return {kind for kind, off in misfits.items() if abs(off) <= size * (1e-11, 1e-6)[is_single]}


class _Reach(NamedTuple):
    """The first and the last row that each element of an array depends on.

    Where they differ, the element is a sum of terms that each depend on one row.
    """

    first: Integers
    last: Integers

    def moved(self, move: Callable[[Integers], Integers]) -> "_Reach":
        return _Reach(move(self.first), move(self.last))

    def summed(self, axis: int) -> "_Reach":
        return _Reach(self.first.min(axis), self.last.max(axis))

    def of_one_row(self) -> "_Reach":
        if (self.first < self.last).any():
            raise NotASum("goes on to compute with a total over the rows, or with several rows")
        return self


def _prove(function: Function, rows: RowAxes, x: Floats) -> None:
    try:
        tape = record(live := replace(function, varying=tuple(rows)), x)
        replay = Path(live, x, tape).translation.replay
    except Untraceable as refusal:
        raise NotASum(f"cannot be shown to be, because {refusal}") from None
    inputs = {}
    for i, (position, axis) in enumerate(rows.items()):
        row = np.indices(function.args[position].shape, sparse=True)[axis]
        row = np.broadcast_to(row, function.args[position].shape).ravel()
        inputs["data", i] = _Reach(row, row)
    known: dict[Node, _Reach | None] = {}
    for node in ancestors([replay.result, *replay.graph.failures]):
        operands = [known[operand] for operand in node.operands]
        if node.op is INPUT:
            known[node] = inputs.get(node.detail)
        else:
            known[node] = _follow(node, operands) if any(operands) else None
    # Without a branch, these are only checks such as that of an index.
    has_branch = any(entry[0] is GUARD for entry in tape.entries)
    if has_branch and any(known[failure] for failure in replay.graph.failures):
        raise NotASum("branches on the data, for which np.where would do")


def _follow(node: Node, operands: Sequence[_Reach | None]) -> _Reach:
    """Return the reach of a node, some of whose `operands` have one."""
    op, first, last = node.op, operands[0], operands[-1]
    if op.elementwise:
        reach = _joined(operands, node.shape)
        is_scaled = (op.name == "multiply" and not all(operands)) or (
            op.name == "divide" and not last
        )
        return reach if op.name in _ADDITIVE or is_scaled else reach.of_one_row()
    if op is VIEW and first:
        return first.moved(lambda row: row.ravel()[_positions(node.shape, node.detail)])
    if op is ASSEMBLE:
        return _gathered(node, operands)
    if op is LARGEST:
        return _gathered(node, operands).of_one_row()
    if op is MATMUL:
        left, right = first and first.moved(lambda row: row[..., None]), last
        if left and right:
            terms = _joined([left, right], (*node.operands[0].shape, node.shape[1]))
            return terms.of_one_row().summed(1)
        return _joined([left.summed(1) if left else right and right.summed(0)], node.shape)
    if op is TAKE:
        if last:  # Each row looks something up, in a table or among its own values.
            if first:
                first.of_one_row()
            return last.of_one_row()
        if first and (positions := _literal(node.operands[1])) is not None:
            return first.moved(lambda row: row.ravel()[positions])
    raise NotASum(f"applies {op.name} to the data")


def _gathered(node: Node, operands: Sequence[_Reach | None]) -> _Reach:
    """Return the reach of a node whose detail has the place that each operand goes to."""
    reach = _Reach(np.full(node.size, _NO_ROW), np.full(node.size, -1))
    for operand, own, place in zip(node.operands, operands, node.detail):
        if own:
            np.minimum.at(reach.first, _positions(operand.shape, place), own.first)
            np.maximum.at(reach.last, _positions(operand.shape, place), own.last)
    return reach.moved(lambda row: row.reshape(node.shape))


def _joined(operands: Sequence[_Reach | None], shape: Shape) -> _Reach:
    first, last = np.full(shape, _NO_ROW), np.full(shape, -1)
    for operand in filter(None, operands):
        first, last = np.minimum(first, operand.first), np.maximum(last, operand.last)
    return _Reach(first, last)


def _positions(shape: Shape, place: Place) -> Integers:
    axes = np.indices(shape, sparse=True)
    return sum(
        (axis * stride for axis, stride in zip(axes, place.strides)), np.full(shape, place[0])
    )


def _literal(node: Node) -> Integers | None:
    """Return the indices that a node holds, if they are part of the graph."""
    source = node.operands[0] if node.operands else node
    return node.graph.literals[source.detail].astype(int) if source.op is LITERAL else None
