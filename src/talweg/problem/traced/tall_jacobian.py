"""The exact Jacobian of a traced function with far more values than variables."""

from contextlib import suppress

import numpy as np

from talweg.native.kernel import Floats
from talweg.problem.evaluator import Evaluator
from talweg.problem.server import JACOBIAN_TIMES, VALUES
from talweg.trace.tape import Untraceable


def tall_jacobian(rows: Evaluator, x: Floats) -> Floats:
    """Return the Jacobian at x, from its row-wise factors if it has any, or else by columns."""
    if rows.objective.traced and rows.size > 4 * len(x) and rows.path.translation.rowwise:
        with suppress(Untraceable), np.errstate(all="ignore"):
            J = _from_factors(rows, x)
            if J is not None and _passes_check(rows, x, J):
                return J
    return rows.jacobian(x)


def _from_factors(rows: Evaluator, x: Floats) -> Floats | None:
    slopes, shared = (
        rows.path.with_output(factor, np.empty(1)) for factor in rows.path.translation.rowwise or ()
    )
    count = shared.translation.size
    G, D = np.empty((count, rows.size)), np.empty((len(x), count))
    if slopes.binding(VALUES)(x, x, G.ravel()) is None:
        return None
    along = shared.binding(JACOBIAN_TIMES)
    for unit, row in zip(np.eye(len(x)), D):
        along(x, unit, row)
    return (D @ G).T


def _passes_check(rows: Evaluator, x: Floats, J: Floats) -> bool:
    """Check J against a Jacobian-vector product, with all columns weighted equally."""
    lengths = np.sqrt(np.einsum("ij,ij->j", J, J))
    v = (2 + np.cos(np.arange(len(x)))) / np.where(lengths > 0, lengths, 1.0)
    error = rows.jacobian_times(x, v) - np.einsum("ij,j->i", J, v)
    return bool(np.einsum("i,i", error, error) < 1e-20)
