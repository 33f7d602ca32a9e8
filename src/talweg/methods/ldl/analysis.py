"""The symbolic analysis of a symmetric pattern: a pivot order, and its assembly tree of fronts.

See Duff, Erisman and Reid, "Direct Methods for Sparse Matrices" (2017), chapters 11 to 13.
"""

import math
from typing import NamedTuple

import numpy as np

from talweg.native.kernel import Floats, Integers, helper, kernel

MAX_FACTOR = 300_000_000
"""The most entries in the factor L, which then takes 2.4 GB."""
_FEW = 24  # So few unknowns are one dense front, in any order.
_FRONT_COST = 150.0  # Nanoseconds to open a front, whatever its size.


class Analysis(NamedTuple):
    """Unknowns are renumbered, so that `order[k]` is pivot k. Fronts come in postorder.

    Each of the `entries` is its row and column, with row <= column, and its place in the pattern
    that was given. Each of the `fronts` is where its pivots and its entries end, and its number
    of children. `cost` is in nanoseconds and `space` in floats, both without delayed pivots.
    """

    order: Integers
    entries: Integers
    fronts: Integers
    cost: float
    space: int


def analyse(size: int, rows: Integers, columns: Integers) -> Analysis | None:
    """Analyse a pattern, of which one triangle is given. Return None if L would be too large."""
    order = _minimum_degree(size, rows, columns)
    low, high = _renumbered(order, rows, columns)
    by_column = np.argsort(high, kind="stable")
    starts = np.searchsorted(high[by_column], np.arange(size + 1))
    tree, work = np.full((3, size), -1), np.zeros((6, size), int)
    if not _elimination_tree(starts, low[by_column], tree):
        return None
    totals = np.zeros(2)
    _amalgamate(tree[0], tree[1], work, totals)
    front_of, parents = work[0], work[1]
    heads = np.flatnonzero(front_of == np.arange(size))
    ranks = np.empty(size, int)
    _postorder(heads, parents, work[2], work[3], ranks)
    order = order[np.argsort(ranks[front_of], kind="stable")]

    low, high = _renumbered(order, rows, columns)
    by_row = np.argsort(low, kind="stable")
    pivot_ends = np.cumsum(np.bincount(ranks[front_of]))
    children = np.bincount(ranks[parents[heads][parents[heads] >= 0]], minlength=len(heads))
    entries = np.array([low[by_row], high[by_row], by_row])
    fronts = np.column_stack([pivot_ends, np.searchsorted(entries[0], pivot_ends), children])
    return Analysis(order, entries, fronts, float(totals[0]), int(totals[1]))


def _renumbered(order: Integers, rows: Integers, columns: Integers) -> tuple[Integers, Integers]:
    positions = np.empty_like(order)
    positions[order] = np.arange(len(order))
    i, j = positions[rows], positions[columns]
    return np.minimum(i, j), np.maximum(i, j)


def _minimum_degree(size: int, rows: Integers, columns: Integers) -> Integers:
    """Return SuperLU's multiple minimum degree order, with the dense rows set apart as the last."""
    degrees = np.bincount(rows, minlength=size) + np.bincount(columns, minlength=size)
    # AMD's rule is 10√size. Minimum degree takes time quadratic in the degrees that remain.
    is_dense = degrees > max(_FEW, min(10 * math.sqrt(size), size / 4))
    by_degree = np.argsort(degrees, kind="stable")
    if (count := size - np.count_nonzero(is_dense)) <= _FEW:
        return by_degree
    from scipy.sparse import csc_array
    from scipy.sparse.linalg import spilu

    kept = np.flatnonzero(~is_dense)
    numbers, is_kept = np.cumsum(~is_dense) - 1, ~(is_dense[rows] | is_dense[columns])
    i, j = _renumbered(np.arange(count), numbers[rows[is_kept]], numbers[columns[is_kept]])
    i, j = (np.concatenate([a, np.arange(count)]) for a in (i, j))
    # SuperLU orders only as part of a factorisation, so it gets a trivial one.
    matrix = csc_array(((i == j).astype(float), (j, i)), (count, count))
    options = {"SymmetricMode": True, "Equil": False, "RowPerm": "NOROWPERM"}
    factors = spilu(matrix, 1.0, 1.0, "basic", "MMD_AT_PLUS_A", 0.0, 1, 1, options)
    return np.concatenate([kept[np.argsort(factors.perm_c)], by_degree[count:]])


@kernel
def _elimination_tree(starts: Integers, rows: Integers, tree: Integers) -> bool:
    """Set each pivot's parent and the length of its column of L, unless L is too large.

    Row j of L is the union of the paths from row j's entries towards the root.
    """
    parents, lengths, visited = tree[0], tree[1], tree[2]
    total = 0
    for j in range(len(parents)):
        lengths[j], visited[j] = 0, j
        for entry in range(starts[j], starts[j + 1]):
            i = rows[entry]
            while visited[i] != j:
                visited[i] = j
                lengths[i] += 1
                total += 1
                if parents[i] < 0:
                    parents[i] = j
                i = parents[i]
        if total > MAX_FACTOR:
            return False
    return True


@helper
def _cost(pivots: int, border: int) -> float:
    """Estimate the nanoseconds to assemble, factorise and solve with one front."""
    k, size = float(pivots), float(pivots + border)
    return _FRONT_COST + 0.7 * size**2 + 0.03 * (size**3 - float(border) ** 3) + k * size


@kernel
def _amalgamate(parents: Integers, lengths: Integers, work: Integers, totals: Floats) -> None:
    """Merge pivots into fronts, with a parent or a sibling, wherever that lowers the `_cost`.

    A front is named by one of its pivots. The first rows of `work` become each pivot's front and
    each front's parent, and `totals` the cost and the space.
    """
    front_of, above, pivots, borders = work[0], work[1], work[2], work[3]
    first_child, next_child = work[4], work[5]
    size = len(parents)
    for j in range(size):
        front_of[j], pivots[j], borders[j], first_child[j] = j, 1, lengths[j], -1
    for j in range(size):
        child, sibling = first_child[j], -1
        while child >= 0:
            own, both = _cost(pivots[child], borders[child]), pivots[j] + pivots[child]
            if _cost(both, borders[j]) <= own + _cost(pivots[j], borders[j]):
                front_of[child], pivots[j] = j, both
            else:
                if sibling >= 0:
                    both = pivots[sibling] + pivots[child]
                    border = min(borders[sibling] + borders[child], lengths[j] + 1)
                    if _cost(both, border) <= own + _cost(pivots[sibling], borders[sibling]):
                        front_of[child], pivots[sibling], borders[sibling] = sibling, both, border
                if front_of[child] == child:
                    sibling = child
            child = next_child[child]
        if parents[j] >= 0:
            next_child[j], first_child[parents[j]] = first_child[parents[j]], j
    widest = 0.0
    for j in range(size - 1, -1, -1):  # A pivot has joined a later one, if any.
        front_of[j] = front_of[front_of[j]]
        if front_of[j] == j:
            above[j] = front_of[parents[j]] if parents[j] >= 0 else -1
            totals[0] += _cost(pivots[j], borders[j])
            totals[1] += pivots[j] * (pivots[j] + borders[j])
            widest = max(widest, pivots[j] + borders[j])
    totals[1] += 2 * widest * widest


@kernel
def _postorder(
    fronts: Integers, parents: Integers, sizes: Integers, ends: Integers, ranks: Integers
) -> None:
    """Rank the fronts so that each subtree is a run that ends at its root."""
    for front in fronts:
        sizes[front] = 1
    for front in fronts:
        if parents[front] >= 0:
            sizes[parents[front]] += sizes[front]
    end = len(fronts)
    for k in range(len(fronts) - 1, -1, -1):
        front = fronts[k]
        if parents[front] < 0:
            ranks[front] = end - 1
            end -= sizes[front]
        else:
            ranks[front] = ends[parents[front]] - 1
            ends[parents[front]] -= sizes[front]
        ends[front] = ranks[front]
