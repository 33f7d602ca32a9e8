"""The Cholesky factorisation A = LL', and forward and back substitution with L."""

import math

from talweg.methods.lapack import LARGE_CHOLESKY, PANEL, cholesky_panel
from talweg.native.internals.cpython import call_python
from talweg.native.kernel import Floats, helper, summing
from talweg.native.vectors import dot
from talweg.problem.objective import Objective, Request, ask

_LONG = 32
"""The length from which rows are worked on four at a time."""


@helper
def factor_lower(L: Floats, floor: float, objective: Objective | None = None) -> bool:
    """Overwrite the lower triangle of L with its factor, or return False if there is none.

    Each pivot must exceed the fraction `floor` of its diagonal entry. The upper triangle may be
    overwritten. The `objective` is only polled for Ctrl-C and the time limit.
    """
    n, done = len(L), 0
    if n >= LARGE_CHOLESKY and is_dense(L):
        return factor_by_lapack(L, floor, objective)
    for i in range(n):
        if i % 4 == 0:
            poll_interrupts(objective, i, L[i])
            done = i if _LONG <= i <= n - 4 else 0
            solve_four_rows(L[:done], L[i : i + 4])
        row = L[i]
        first = leading_zeros(row[:i])  # These stay zeros, which makes a band cheap.
        for j in range(max(first, done), i):
            row[j] = (row[j] - dot(row[first:j], L[j][first:])) * (1 / L[j, j])
        pivot = row[i] - dot(row[first:i], row[first:])
        if not pivot > floor * abs(row[i]):
            return False
        row[i] = math.sqrt(pivot)
    return True


@helper
def leading_zeros(row: Floats) -> int:
    count = 0
    while count < len(row) and row[count] == 0:
        count += 1
    return count


@helper
def is_dense(L: Floats) -> bool:
    """Whether the envelope of L holds half of a full factorisation's n³/3 operations, or more."""
    operations = 0
    for i in range(len(L)):
        operations += (i - leading_zeros(L[i][:i])) ** 2
    return 6 * operations >= len(L) ** 3


@helper
def factor_by_lapack(L: Floats, floor: float, objective: Objective | None) -> bool:
    for first in range(0, len(L), PANEL):
        poll_interrupts(objective, first, L[first])
        if not call_python(cholesky_panel(), first, (L,)):
            return False
    for i in range(len(L)):
        diagonal = dot(L[i][: i + 1], L[i])  # Of A.
        if not L[i, i] * L[i, i] > floor * diagonal:
            return False
    return True


@helper
def forward_substitute(L: Floats, b: Floats) -> None:
    """Replace b by the solution of L x = b. Only the first `len(b)` rows of L count."""
    for i in range(len(b)):
        b[i] = (b[i] - dot(b[:i], L[i])) * (1 / L[i, i])


@helper
def back_substitute(L: Floats, b: Floats) -> None:
    """Replace b by the solution of L'x = b. Only the first `len(b)` rows of L count."""
    for i in range(len(b) - 1, -1, -1):
        solved = b[i] = b[i] * (1 / L[i, i])
        for k in range(i):
            b[k] -= solved * L[i, k]


@summing
def solve_four_rows(L: Floats, rows: Floats) -> None:
    """Compute the first `len(L)` entries of four `rows` of the factor, in one pass over L."""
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
def poll_interrupts(objective: Objective | None, row: int, any_row: Floats) -> None:
    """Let Python check for Ctrl-C and the time limit, every 32 rows of a large matrix."""
    if objective is not None:
        if len(any_row) > 300 and row % 32 == 0:
            ask(objective, Request.POLL.value, any_row, any_row, any_row)
