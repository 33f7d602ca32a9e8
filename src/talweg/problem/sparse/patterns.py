"""Sparsity detection and compressed evaluation of a matrix, from matrix-vector products.

Structurally orthogonal columns, which share no row, form a group and are recovered from one
product (Curtis, Powell and Reid, 1974). The groups come from greedy graph colouring.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from scipy.sparse import csr_array, vstack

from talweg.native.kernel import Floats, Integers, kernel

Times: TypeAlias = Callable[[Floats], Floats]

MOST_ENTRIES, MOST_GROUPS = 5_000_000, 200
"""Beyond so many candidate entries or colours, a matrix counts as dense. They bound the memory of
the search, and the products that one measurement takes."""
LONGEST, MOST_LONG = 48, 16
"""A row with more entries is dense, and gets a transposed product. At most so many may be."""
MOST_SEARCHES = 40
"""A safeguard against a pattern that keeps growing. After it, new entries are no longer sought."""
_SPLIT = 4


class Pattern:
    """A sparsity pattern: the entries of the matrix `short`, and the dense rows `long`."""

    def __init__(self, short: Any, long: Integers | None = None) -> None:
        self.short, self.long = short, np.empty(0, int) if long is None else long
        self._rows = np.repeat(np.arange(short.shape[0]), np.diff(short.indptr))
        self.groups = colour_columns(short)
        owners = self.groups[short.indices]
        self._members = np.split(np.argsort(owners), np.cumsum(np.bincount(owners))[:-1])

    def measure(self, times: Times, sizes: Floats, transposed: Times | None = None) -> Any:
        """Return the matrix A, given v -> A @ v and, for long rows, v -> v @ A.

        The seed vectors are scaled by `sizes`, none of which is zero.
        """
        short, entries = self.short, np.empty(self.short.nnz)
        for group, members in enumerate(self._members):
            if len(members):
                entries[members] = times((self.groups == group) * sizes)[self._rows[members]]
        A = csr_array((entries / sizes[short.indices], short.indices, short.indptr), short.shape)
        if not len(self.long):
            return A
        assert transposed is not None
        parts, first = [], 0
        for row in self.long.tolist():
            whole = transposed(np.eye(1, A.shape[0], row)[0])
            parts += [A[first:row], csr_array(whole[None])]
            first = row + 1
        return vstack([*parts, A[first:]], format="csr")


class SparseMeasure:
    """Evaluates a sparse matrix at successive points, extending its pattern when a check fails.

    New entries appear where a function is defined piecewise, as Huber's loss is.
    """

    def __init__(self, pattern: Pattern, sizes: Floats) -> None:
        self._pattern, self._sizes, self._searches_left = pattern, sizes, MOST_SEARCHES
        self._probe = sizes * (1 + np.random.default_rng(1).random(len(sizes)))

    def __call__(self, times: Times, transposed: Times) -> Any:
        A, v = self._pattern.measure(times, self._sizes, transposed), self._probe
        if not self._searches_left:
            return A
        terms = abs(A) @ v
        if not (np.abs(A @ v - times(v)) > 1e-3 * terms + 1e-6 * terms.mean()).any():
            return A
        found, known = find_pattern(times, A.shape[0], self._sizes), self._pattern
        self._searches_left = self._searches_left - 1 if found else 0
        if found is None:
            return A
        long = np.union1d(known.long, found.long)
        rows, columns = (known.short + found.short).nonzero()
        is_short = ~np.isin(rows, long)
        self._pattern = Pattern(_from_entries(rows[is_short], columns[is_short], A.shape), long)
        return self._pattern.measure(times, self._sizes, transposed)


def find_pattern(times: Times, m: int, sizes: Floats) -> Pattern | None:
    """Return the pattern of a matrix with m rows, or None if it is not sparse.

    All columns start as one block. Blocks are split recursively, and products with random
    vectors show which of the parts have a nonzero in each row where the whole had one.
    """
    n, random = len(sizes), np.random.default_rng(0)
    rows, blocks, long, width = np.arange(m), np.zeros(m, int), np.empty(0, int), _SPLIT
    while width < n:
        width *= _SPLIT
    while width > 1:
        width //= _SPLIT
        count = -(-n // width)
        if len(rows) > MOST_ENTRIES:
            return None
        rows, blocks = rows.repeat(_SPLIT), np.add.outer(_SPLIT * blocks, range(_SPLIT)).ravel()
        rows, blocks = rows[blocks < count], blocks[blocks < count]
        groups = colour_columns(_from_entries(rows, blocks, (m, count)))
        if groups.max() >= MOST_GROUPS:
            return None
        owners, v = groups.repeat(width)[:n], sizes * (1 + random.random(n))
        reaches = np.array([times((owners == k) * v) != 0 for k in range(groups.max() + 1)])
        is_kept = reaches[groups[blocks], rows]
        is_long = np.bincount(rows[is_kept], minlength=m) > LONGEST
        if len(long := np.union1d(long, np.flatnonzero(is_long))) > MOST_LONG:
            return None
        is_kept &= ~is_long[rows]
        rows, blocks = rows[is_kept], blocks[is_kept]
    return Pattern(_from_entries(rows, blocks, (m, n)), long)


def colour_columns(pattern: Any) -> Integers:
    """Colour the columns of a CSR matrix greedily, so that no two of one colour share a row."""
    n, across = pattern.shape[1], pattern.tocsc()
    groups, parts = np.full(n, -1), (pattern.indptr, pattern.indices, across.indptr, across.indices)
    row_starts, columns, starts, rows = (part.astype(int, copy=False) for part in parts)
    _fill_groups(row_starts, columns, starts, rows, np.full(n, -1), groups)
    return groups


def _from_entries(rows: Integers, columns: Integers, shape: tuple[int, int]) -> Any:
    """Return the pattern with these entries, whose rows are in ascending order."""
    starts = np.concatenate([[0], np.cumsum(np.bincount(rows, minlength=shape[0]))])
    return csr_array((np.ones(len(rows), bool), columns, starts), shape)


@kernel
def _fill_groups(
    row_starts: Integers,
    columns: Integers,
    starts: Integers,
    rows: Integers,
    barred: Integers,
    groups: Integers,
) -> None:
    """Set the `groups`. `barred[g]` is the last column excluded from g. Both start as -1."""
    for j in range(len(groups)):
        for a in range(starts[j], starts[j + 1]):
            for b in range(row_starts[rows[a]], row_starts[rows[a] + 1]):
                if groups[columns[b]] >= 0:
                    barred[groups[columns[b]]] = j
        groups[j] = 0
        while barred[groups[j]] == j:
            groups[j] += 1
