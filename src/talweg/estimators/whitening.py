"""Whitening of a least-squares problem, by one blocked QR factorisation of the rows."""

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.lapack import dgeqrt, dtrcon, dtrtri

from talweg.native.kernel import Floats
from talweg.trace.libraries import is_sparse

_BLOCK = 1 << 15  # Numbers that stay in the cache while they are factorised.


class Whitened(NamedTuple):
    """A problem whose features `(X - centre) @ basis` are orthonormal under the weights.

    `features` and `targets` are the reduced problem, of at most one row for each column. For any
    coefficients, it has the mean squared error of the whitened features against `Y - y_mean`.
    """

    centre: Floats
    y_mean: Floats
    basis: Floats
    features: Floats
    targets: Floats


def whiten(X: Any, Y: Floats, weights: Floats | None, has_intercept: bool) -> Whitened:
    """Return the whitened problem. The `weights` have a mean of 1."""
    d, typical = X.shape[1], 0 if weights is None else int(weights.argmax())
    # Subtracting one row from all leaves exact zeros in a constant column, however large it is.
    origin = np.concatenate([_rows(X, typical, typical + 1)[0], Y[typical]]) * has_intercept
    R = _qr_factor(X, Y, weights, origin, has_intercept)
    if has_intercept:
        origin, R = origin + R[0, 1:] / R[0, 0], R[1:, 1:]
    basis, R = _basis(R[:d, :d], np.finfo(float).eps * max(X.shape)), R * np.sqrt(len(R))
    return Whitened(origin[:d], origin[d:], basis, R[:, :d] @ basis, R[:, d:])


def _qr_factor(X: Any, Y: Floats, weights: Floats | None, origin: Floats, has_ones: bool) -> Floats:
    """Return R such that R'R is the weighted mean square of the rows of [1 X Y] less `origin`."""
    (rows, d), first = X.shape, int(has_ones)
    width = first + len(origin)
    size, R = max(_BLOCK // width, 8 * width), np.zeros((1, width))
    for top in range(0, rows, size):
        end = min(top + size, rows)
        stacked = np.empty((len(R) + end - top, width), order="F")
        stacked[: len(R)], block = R, stacked[len(R) :]
        block[:, :first], block[:, first : first + d] = 1.0, _rows(X, top, end)
        block[:, first + d :] = Y[top:end]
        block[:, first:] -= origin
        if weights is not None:
            block *= np.sqrt(weights[top:end, None])
        R = np.triu(dgeqrt(min(32, *stacked.shape), stacked, overwrite_a=True)[0][:width])
    return R / np.sqrt(rows)


def _basis(R: Floats, negligible: float) -> Floats:
    """Return a basis of the row space of R that it maps to orthonormal columns."""
    if len(R) == R.shape[1] and dtrcon(R)[0] > 10 * len(R) * negligible:
        return dtrtri(R)[0]
    _, sigma, Vt = np.linalg.svd(R, full_matrices=False)
    is_kept = sigma > negligible * sigma[0]
    return Vt[is_kept].T / sigma[is_kept] if is_kept.any() else np.zeros((R.shape[1], 1))


def _rows(X: Any, top: int, end: int) -> Floats:
    return X[top:end].toarray() if is_sparse(X) else X[top:end]
