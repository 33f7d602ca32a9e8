"""Linear least squares by QR factorisation. A guard fails unless the matrix has full rank."""

import numpy as np

from talweg.graph import linalg
from talweg.graph.movement import join, reshape, transpose
from talweg.graph.node import Node, Unsupported
from talweg.trace.rules.linear_algebra import cholesky, on_columns
from talweg.trace.rules.reductions import along, total
from talweg.trace.rules.table import computes

EPS = float(np.finfo(float).eps)


def _factors(a: Node, rcond: Node | float) -> tuple[Node, Node]:
    """Return Q with orthonormal columns and a lower triangle L, for a tall `a = Q @ L.T`.

    This is CholeskyQR2 (Fukaya and others, 2014). The second pass restores what the first lost by
    squaring, provided that the first came close: up to a condition of about 1e7, scaling aside.
    """
    identity = a.graph.node(np.eye(a.shape[1]))
    first = cholesky(linalg.matmul(transpose(a), a))
    first_q = linalg.solve_lower(first, a)
    gram = linalg.matmul(transpose(first_q), first_q)
    second = cholesky(gram)
    lower = linalg.matmul(first, second)
    condition_bound = np.sqrt(total(lower**2) * total(linalg.solve_lower(lower, identity) ** 2))
    is_well_conditioned = (total((gram - identity) ** 2) < 0.01) * (condition_bound * rcond < 1)
    a.graph.failures.append(1 - is_well_conditioned)
    return linalg.solve_lower(second, first_q), lower


def pseudoinverse(a: Node, rcond: Node | float) -> Node:
    if a.shape[0] < a.shape[1]:
        return transpose(pseudoinverse(transpose(a), rcond))
    q, lower = _factors(a, rcond)
    return transpose(linalg.solve_lower(lower, q, transposed=True))


def fit(a: Node, b: Node, rcond: Node | float) -> tuple[Node, Node, Node, None]:
    """Return what `lstsq` does, except for the singular values, whose use aborts the trace."""
    (m, n), graph = a.shape, a.graph
    if m < n:
        raise Unsupported("that is not traced with fewer equations than unknowns")
    q, lower = _factors(a, rcond)
    x = on_columns(lambda rows: linalg.solve_lower(lower, linalg.matmul(rows, q), True), b)
    residuals = linalg.matmul(a, reshape(x, (n, x.size // n))) - reshape(b, (m, b.size // m))
    squares = total(residuals**2, 0) if m > n else graph.constant(0.0, (0,))
    return x, squares, graph.constant(n), None


@computes(np.linalg.pinv)
def _pinv(a: Node, rcond: Node | None = None) -> Node:
    return pseudoinverse(a, rcond or 1e-15)


@computes(np.linalg.lstsq)
def _lstsq(a: Node, b: Node, rcond: Node | None = None) -> tuple[Node, Node, Node, None]:
    return fit(a, b, EPS * max(a.shape) if rcond is None else np.maximum(rcond, EPS))


@computes(np.polyfit, static=(2, "deg"))
def _polyfit(x: Node, y: Node, deg: int, *, w: Node | None = None) -> Node:
    powers = join(1, *(reshape(x**k, (x.size, 1)) for k in range(int(deg), -1, -1)))
    if w is not None:
        powers, y = powers * along(w, powers, 0), y * along(w, y, 0)
    # NumPy scales the columns as well. Any scale will do, so this one needs no derivative.
    scales = np.exp2(np.floor(np.log2(total(powers**2, 0)) / 2))
    scaled = fit(powers / scales, y, EPS * x.size)[0]
    return scaled / along(scales, scaled, 0)
