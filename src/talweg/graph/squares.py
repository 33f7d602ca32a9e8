"""Detects least-squares structure in a graph, and builds the Gauss-Newton normal equations."""

from itertools import permutations
from typing import NamedTuple

import numpy as np

from talweg.graph.columns import columns
from talweg.graph.derivatives import gradient
from talweg.graph.elementwise import chain
from talweg.graph.movement import Part, Place, assemble, broadcast_to, reshape, view
from talweg.graph.node import CONSTANT, Node, dependents
from talweg.graph.terms import terms_of

_MONOTONIC = ("add", "subtract", "multiply", "divide", "negative", "sqrt", "log", "log10", "view")


class Squares(NamedTuple):
    """The function y is monotonic in `total`: the squares of the `residuals`, and a constant.

    A residual with a negative weight is NaN. `length` counts the operations on the variables.
    """

    y: Node
    total: Node
    residuals: list[Node]
    length: int

    @property
    def size(self) -> int:
        return sum(residual.size for residual in self.residuals)


def find_squares(y: Node, x: Node) -> Squares | None:
    """Return the scalar y as a sum of squares, or the root or logarithm of one, if it is that."""
    active, total = set(dependents([y], [x])), y
    while not (residuals := _residuals(total, active)):
        inner = [operand for operand in total.operands if operand in active]
        if total.op.name not in _MONOTONIC or len(inner) != 1 or inner[0].size != 1:
            return None
        total = inner[0]
    singles = [reshape(residual, ()) for residual in residuals if residual.size == 1]
    if len(singles) > 8:  # As one array, their products are a loop.
        joined = assemble((len(singles),), [Part(r, Place(i, ())) for i, r in enumerate(singles)])
        residuals = [joined, *(residual for residual in residuals if residual.size > 1)]
    return Squares(y, total, residuals, len(active))


def _residuals(total: Node, active: set[Node]) -> list[Node]:
    """Return the arrays whose squares add up to the active part of `total`, or []."""

    def square_in(node: Node) -> tuple[Node, Node | float] | None:
        square = _as_square(node, active)
        return square if square is not None and square[0] in active else None

    found: list[Node] = []
    for node, weight in terms_of(total, active, lambda node: square_in(node) is not None):
        if (square := square_in(node)) is None:
            return []
        weight *= square[1]
        if weight.op is CONSTANT and weight.detail < 0:
            return []
        found.append(square[0] * np.sqrt(weight))
    return found


def _as_square(node: Node, active: set[Node]) -> tuple[Node, Node | float] | None:
    """Return r and w if `node` is w * r², as `r**2`, `r * r` or `w * r * r` are."""
    if node.op.name == "square":
        return node.operands[0], 1.0
    for r, other in permutations(node.operands) if node.op.name == "multiply" else ():
        if other is r:
            return r, 1.0
        for factor, w in permutations(other.operands) if other.op.name == "multiply" else ():
            if factor is r and w not in active:
                return r, w
    return None


def products(squares: Squares, x: Node, basis: Node | None = None) -> Node:
    """Return the upper triangle of A'A, where A is the Jacobian J with the residuals beside it.

    Given an upper triangular `basis`, J @ basis takes the place of J. The lower left corner
    holds dy/dtotal - 1, so that for a plain sum of squares every entry is a sum over rows.
    """
    n, width = x.size, x.size + 1
    parts = [Part(reshape(gradient(squares.y, squares.total), ()) - 1, Place(n * width, ()))]
    for residual, own in zip(squares.residuals, columns(squares.residuals, x)):
        if basis is not None and own:
            own = {
                j: sum(chain(own[k], view(basis, (), Place(k * n + j, ()))) for k in own if k <= j)  # type: ignore[misc]
                for j in range(min(own), n)
            }
        own, nowhere = own | {n: residual}, (0,) * residual.ndim
        parts += [
            Part(broadcast_to(own[i] * own[j], residual.shape), Place(i * width + j, nowhere))
            for i in own
            for j in own
            if i <= j
        ]
    return assemble((width, width), parts)
