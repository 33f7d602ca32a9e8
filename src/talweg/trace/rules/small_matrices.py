"""Factorisations of very small matrices as plain arithmetic.

A loop that calls LAPACK cannot become one listing, so loops use these instead.
"""

import math
from functools import reduce

import numpy as np

from talweg.graph.elementwise import where
from talweg.graph.movement import Part, Place, assemble, reshape, view
from talweg.graph.node import Node

LARGEST = 4  # Rows. Written out, a factorisation takes O(n³) nodes.


def applies_to(a: Node) -> bool:
    return a.graph.is_for_a_loop and a.shape[0] <= LARGEST


def _entries(a: Node) -> list[list[Node]]:
    rows, columns = a.shape
    return [[view(a, (), Place(i * columns + j, ())) for j in range(columns)] for i in range(rows)]


def _matrix(entries: list[list[Node]], columns: int) -> Node:
    places = [
        (item, i * columns + j) for i, row in enumerate(entries) for j, item in enumerate(row)
    ]
    return assemble((len(entries), columns), [Part(item, Place(at, ())) for item, at in places])


def _eliminate(rows: list[list[Node]]) -> tuple[list[Node], Node]:
    """Make `rows` diagonal by Gauss-Jordan steps with pivoting. Returns the pivots and the sign."""
    sign = rows[0][0].graph.constant(1.0)
    for k in range(len(rows)):
        for i in range(k + 1, len(rows)):
            swap, pairs = abs(rows[i][k]) > abs(rows[k][k]), list(zip(rows[k], rows[i]))
            rows[k] = [where(swap, b, a) for a, b in pairs]
            rows[i] = [where(swap, a, b) for a, b in pairs]
            sign = where(swap, -sign, sign)
        for i in set(range(len(rows))) - {k}:
            factor = rows[i][k] / rows[k][k]
            rows[i][k + 1 :] = [a - factor * b for a, b in zip(rows[i][k + 1 :], rows[k][k + 1 :])]
    pivots = [row[k] for k, row in enumerate(rows)]
    sign.graph.failures += [np.equal(pivot, 0) for pivot in pivots]
    return pivots, sign


def solve(a: Node, b: Node) -> Node:
    n = a.shape[0]
    rows = [
        left + right for left, right in zip(_entries(a), _entries(reshape(b, (n, b.size // n))))
    ]
    pivots, _ = _eliminate(rows)
    solution = [[item / pivot for item in row[n:]] for row, pivot in zip(rows, pivots)]
    return reshape(_matrix(solution, b.size // n), b.shape)


def slogdet(a: Node) -> tuple[Node, Node]:
    pivots, sign = _eliminate(_entries(a))
    logs = [np.log(abs(pivot)) for pivot in pivots]
    return math.prod(map(np.sign, pivots), start=sign), reduce(np.add, logs)


def cholesky(a: Node) -> Node:
    lower: list[list[Node]] = []
    for i, row in enumerate(_entries(a)):
        lower.append([])
        for j in range(i + 1):
            rest = row[j] - sum(p * q for p, q in zip(lower[i], lower[j]))
            lower[i].append(np.sqrt(rest) if i == j else rest / lower[j][j])
        a.graph.failures.append(1 - (lower[i][i] > 0))
    return _matrix(lower, a.shape[0])
