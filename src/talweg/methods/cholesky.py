"""The Cholesky factor of a matrix that should be positive definite."""

import math

from talweg.native.kernel import Floats, helper, summing
from talweg.native.vectors import dot
from talweg.problem.objective import Objective, Request, ask

_LONG = 32
"""The length from which rows are worked on four at a time."""


@helper
def factor_lower(L: Floats, floor: float, objective: Objective | None = None) -> bool:
    """Replace the lower triangle of L by its factor, and return whether that exists.

    Each pivot must keep more than the share `floor` of its diagonal entry.
    """
    n, done = len(L), 0
    for i in range(n):
        if i % 4 == 0:
            stay_responsive(objective, i, L[i])
            done = i if _LONG <= i <= n - 4 else 0
            solve_four_rows(L[:done], L[i : i + 4])
        row, first = L[i], 0
        while first < i and row[first] == 0:  # These stay zeros, which makes a band cheap.
            first += 1
        for j in range(max(first, done), i):
            row[j] = (row[j] - dot(row[first:j], L[j][first:])) * (1 / L[j, j])
        pivot = row[i] - dot(row[first:i], row[first:])
        if not pivot > floor * abs(row[i]):
            return False
        row[i] = math.sqrt(pivot)
    return True


@summing
def solve_four_rows(L: Floats, rows: Floats) -> None:
    """Finish the entries of four `rows` that lie under the finished rows L, reading those once."""
    first = 0
    while first < len(L) and not (
        rows[0, first] or rows[1, first] or rows[2, first] or rows[3, first]
    ):
        first += 1
    for j in range(len(L) - first):
        above, a, b = L[first + j][first:], rows[0][first:], rows[1][first:]
        c, d = rows[2][first:], rows[3][first:]
        sa = sb = sc = sd = 0.0
        for k in range(j):
            sa += a[k] * above[k]
            sb += b[k] * above[k]
            sc += c[k] * above[k]
            sd += d[k] * above[k]
        scale = 1 / above[j]
        a[j], b[j] = (a[j] - sa) * scale, (b[j] - sb) * scale
        c[j], d[j] = (c[j] - sc) * scale, (d[j] - sd) * scale


@helper
def stay_responsive(objective: Objective | None, row: int, any_row: Floats) -> None:
    """Let Python see to the clock and Ctrl-C now and then, in a long factorisation."""
    if objective is not None:
        if len(any_row) > 300 and row % 32 == 0:
            ask(objective, Request.POLL.value, any_row, any_row, any_row)
