"""Dense Hessians and Jacobians of a traced function, from products with unit vectors."""

from talweg.native.kernel import Floats, kernel
from talweg.problem.objective import Request, objective_at, row_by_row

_TILE = 16  # Floats, which fill two cache lines.


@kernel
def fill_rows(objective: int, request: int, x: Floats, out: Floats, scratch: Floats) -> None:
    """Run `row_by_row` from Python, for the objective at this address."""
    row_by_row(objective_at(objective), request, x, out, scratch)


@kernel
def fill_hessian(objective: int, x: Floats, H: Floats, scratch: Floats) -> None:
    """Set H to the Hessian at x, and make it symmetric to the last bit."""
    row_by_row(objective_at(objective), Request.HESSIAN_TIMES.value, x, H, scratch)
    for first in range(0, len(x), _TILE):  # Tiled, so that columns are read from the cache.
        for j in range(first, len(x)):
            for i in range(first, min(first + _TILE, j)):
                H[i, j] = H[j, i] = (H[i, j] + H[j, i]) / 2
