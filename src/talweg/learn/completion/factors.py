"""Linear algebra on low-rank factors: `[U, V]`, or `[U]` for `U @ U.T`."""

from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh, svds

from talweg.learn.completion.entries import Entries, products
from talweg.native.kernel import Floats

Factors = list[Floats]

_NEGLIGIBLE = 1e-13  # Of the largest singular value.
_TOLERANCE = 1e-2  # Of ARPACK. The following steps correct the error.


def balanced(factors: Factors) -> Factors:
    """Return factors of the same product with orthogonal columns, of equal lengths in U and V.

    Those have the least sum of squares, which is twice the nuclear norm of the product.
    """
    (left, R), (right, S) = np.linalg.qr(factors[0]), np.linalg.qr(factors[-1])
    A, sigma, Bt = np.linalg.svd(R @ S.T, full_matrices=False)
    kept = sigma > _NEGLIGIBLE * sigma.max(initial=0)
    both = [(left @ A * np.sqrt(sigma))[:, kept], (right @ Bt.T * np.sqrt(sigma))[:, kept]]
    return both[: len(factors)]


def curvatures(entries: Entries, factors: Factors, penalty: float) -> Factors:
    """Return the diagonal of the summed loss's Gauss-Newton matrix, shaped like the factors."""
    pattern = entries.matrix_of(np.ones(len(entries.values)))
    parts = [pattern @ factors[-1] ** 2 + penalty, pattern.T @ factors[0] ** 2 + penalty]
    parts = parts if len(factors) == 2 else [parts[0] + parts[1]]
    # A row that has almost no curvature now may gain some, so damp the diagonal.
    return [part + 0.05 * part.mean(axis=0) + 1e-100 for part in parts]


def directions(
    residuals: Any, factors: Factors, count: int, random: np.random.Generator
) -> tuple[Floats, Factors]:
    """Return the leading singular values and vectors of the residuals outside the factors' span.

    For a symmetric product these are the highest eigenvalues, which may be negative.
    """
    left, right = (np.linalg.qr(factor)[0] for factor in (factors[0], factors[-1]))
    (m, n), transposed, is_symmetric = residuals.shape, residuals.T, len(factors) == 1

    def projected(outer: Floats, matrix: Any, inner: Floats) -> Any:
        def times(v: Floats) -> Floats:
            v = v - inner @ (inner.T @ v)
            w = (residuals @ v + transposed @ v) / 2 if is_symmetric else matrix @ v
            w = np.reshape(w, (len(outer), *v.shape[1:]))  # SciPy drops the axis of a single row.
            return w - outer @ (outer.T @ w)

        return times

    times, times_transposed = projected(left, residuals, right), projected(right, transposed, left)
    size = float(np.linalg.norm(times(random.normal(size=n))))
    if size == 0:
        return np.zeros(1), [np.zeros((len(factor), 1)) for factor in factors]
    is_narrow = min(m, n) <= 2 * count + 20
    if is_narrow:
        operator = times(np.eye(n)) if n <= m else times_transposed(np.eye(m)).T
    else:
        operator = LinearOperator((m, n), times, times_transposed, dtype=float)
    operator = operator * (1 / size)  # ARPACK's test of convergence is absolute for small values.
    options = {"k": count, "tol": _TOLERANCE, "v0": random.normal(size=min(m, n))}
    if is_symmetric:
        sigma, U = np.linalg.eigh(operator) if is_narrow else eigsh(operator, which="LA", **options)
        vectors = [U]
    else:
        U, sigma, Vt = np.linalg.svd(operator, False) if is_narrow else svds(operator, **options)
        vectors = [U, Vt.T]
    order = np.argsort(-sigma)[:count]
    return size * sigma[order], [part[:, order] for part in vectors]


def extended(entries: Entries, factors: Factors, gains: Floats, vectors: Factors) -> Factors:
    """Append a rank-one term for each of the `vectors`, scaled by its own exact line search.

    `gains` are the negated directional derivatives of the loss along those terms.
    """
    U, V = vectors[0], vectors[-1]
    squares = [
        products(U[:, [k]] ** 2, V[:, [k]] ** 2, entries.rows, entries.cols).sum()
        for k in range(len(gains))
    ]
    lengths = np.sqrt(gains / squares)
    return [np.hstack([old, new * lengths]) for old, new in zip(factors, vectors)]
