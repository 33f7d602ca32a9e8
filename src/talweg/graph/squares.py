"""Detects least-squares structure in a graph, and builds the Gauss-Newton normal equations."""

from itertools import permutations
from typing import Any, NamedTuple

import numpy as np

from talweg.graph.columns import Columns, columns
from talweg.graph.derivatives import gradient
from talweg.graph.elementwise import chain, primitive
from talweg.graph.movement import Part, Place, assemble, broadcast_to, reshape, view
from talweg.graph.node import CONSTANT, Node, dependents
from talweg.graph.terms import terms_of

_MONOTONIC = ("add", "subtract", "multiply", "divide", "negative", "sqrt", "log", "log10", "view")


def loss_term(u: Any, slope: Any, curvature: Any, value: Any) -> Any:
    """Return `value`, a loss of u that is never negative, marked as a generalised square.

    Its derivative by u is 2 * `slope`, and Gauss-Newton steps take its second derivative to be
    2 * `curvature`. For the square of u, these are u and 1.
    """
    return np.positive(value)


primitive(
    loss_term,
    lambda u, slope, curvature, value, out: slope + slope,
    *[None] * 3,
    value=lambda u, slope, curvature, value: value,
)


class Squares(NamedTuple):
    """The function y is monotonic in `total`: the squares of the `residuals`, and a constant.

    A residual with a negative weight is NaN. A `loss_term` stands for a residual's square, as the
    only one. `length` counts the operations on the variables.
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

    terms = list(terms_of(total, active, lambda node: square_in(node) is not None))
    if len(terms) == 1 and terms[0][0].op.compute is loss_term:
        return [terms[0][0]] if terms[0][1] is total.graph.constant(1.0) else []
    found: list[Node] = []
    for node, weight in terms:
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

    A `loss_term` of u gives the generalised Gauss-Newton sums, with the Jacobian J of u:
    J' diag(curvature) J, J' slope and the total loss.
    """
    n, width = x.size, x.size + 1
    parts = [Part(reshape(gradient(squares.y, squares.total), ()) - 1, Place(n * width, ()))]
    varied = [r.operands[0] if r.op.compute is loss_term else r for r in squares.residuals]
    for residual, own in zip(squares.residuals, columns(varied, x)):
        if basis is not None and own:
            own = {
                j: sum(chain(own[k], view(basis, (), Place(k * n + j, ()))) for k in own if k <= j)  # type: ignore[misc]
                for j in range(min(own), n)
            }
        nowhere = (0,) * residual.ndim
        parts += [
            Part(broadcast_to(entry, residual.shape), Place(i * width + j, nowhere))
            for (i, j), entry in _entries(residual, own, n).items()
        ]
    return assemble((width, width), parts)


def _entries(residual: Node, own: Columns, n: int) -> dict[tuple[int, int], Node]:
    """Return what each row adds to the upper triangle of A'A."""
    if residual.op.compute is not loss_term:
        own = own | {n: residual}
        return {(i, j): own[i] * own[j] for i in own for j in own if i <= j}
    slope, curvature = residual.operands[1:3]
    entries = {(i, j): curvature * own[i] * own[j] for i in own for j in own if i <= j}
    return entries | {(i, n): own[i] * slope for i in own} | {(n, n): residual}
