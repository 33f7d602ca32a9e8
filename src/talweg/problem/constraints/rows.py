"""The calling convention by which kernels evaluate constraints `lower <= c(x) <= upper`.

A row is one component of c. The table is an array of floats: a header, three numbers for each
block of rows, and the limits. A block has the address of its `Objective` (or, if it is linear,
minus that of its matrix), its first row and its size.
"""

from typing import NamedTuple

from talweg.native.kernel import Floats, helper, inlined
from talweg.native.pointers import address_of, floats_at
from talweg.native.vectors import add_scaled, copy, largest, matvec
from talweg.problem.objective import Request, ask, jacobian, objective_at, values

TOKEN, ROWS, BLOCKS, ACCURACY, HEADER = range(5)
"""The header: a serial number of the solve, two counts, and the Jacobian's relative error."""


class Rows(NamedTuple):
    blocks: Floats
    lower: Floats
    upper: Floats
    token: float
    accuracy: float


@inlined
def open_rows(table: Floats) -> Rows:
    m, count = int(table[ROWS]), int(table[BLOCKS])
    blocks = floats_at(address_of(table) + 8 * HEADER, (count, 3))
    limits = floats_at(address_of(blocks) + 24 * count, (2, m))
    return Rows(blocks, limits[0], limits[1], table[TOKEN], table[ACCURACY])


@helper
def row_values(rows: Rows, x: Floats, c: Floats) -> None:
    """Set c to the values of all rows at x."""
    for b in range(len(rows.blocks)):
        address, first, size = _block(rows, b)
        if address > 0:
            values(objective_at(address), x, c[first : first + size])
        else:
            matvec(floats_at(-address, (size, len(x))), x, c[first : first + size])


@helper
def row_gradients(rows: Rows, x: Floats, J: Floats, scratch: Floats) -> None:
    """Set J to the Jacobian of all rows at x. `scratch` is as long as x and a column together."""
    n = len(x)
    for b in range(len(rows.blocks)):
        address, first, size = _block(rows, b)
        target = address_of(J) + 8 * first * n
        if address > 0:
            jacobian(objective_at(address), x, floats_at(target, (size, n)), scratch)
        else:
            copy(floats_at(-address, size * n), floats_at(target, size * n))


@helper
def add_row_gradients(rows: Rows, x: Floats, weights: Floats, g: Floats, scratch: Floats) -> None:
    """Add J' @ weights to g. `scratch` is as long as x."""
    for b in range(len(rows.blocks)):
        address, first, size = _block(rows, b)
        own = weights[first : first + size]
        if address < 0:
            for j in range(size):
                if own[j]:
                    add_scaled(g, own[j], floats_at(-address, (size, len(x)))[j], g)
        elif largest(own):
            ask(objective_at(address), Request.TIMES_JACOBIAN.value, x, own, scratch)
            add_scaled(g, 1.0, scratch, g)


@helper
def row_noise(rows: Rows, j: int) -> float:
    """Return the measured noise in the block of row j, or 0 if there is only rounding."""
    for b in range(len(rows.blocks)):
        address, first, size = _block(rows, b)
        if j < first + size:
            return objective_at(address).noise if address > 0 else 0.0
    return 0.0


@helper
def excess(rows: Rows, j: int, value: float) -> float:
    """Return row j's signed violation at `value`: positive above its limits, negative below."""
    return value - min(max(value, rows.lower[j]), rows.upper[j])


@helper
def _block(rows: Rows, b: int) -> tuple[int, int, int]:
    return int(rows.blocks[b, 0]), int(rows.blocks[b, 1]), int(rows.blocks[b, 2])
