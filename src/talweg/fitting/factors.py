"""Rank-revealing triangular factors of stacks of small matrices, and the covariances they give."""

import numpy as np

from talweg.fitting.covariance import RANK_BY_DIFFERENCES, invert_factors
from talweg.methods.least_squares.linear_model import DEPENDENT
from talweg.native.kernel import Floats

_RANK = 100 * DEPENDENT
"""The relative error of a column that has been factorised twice, once in another order."""


def negligible_pivots(lengths: Floats, is_differenced: bool) -> Floats:
    """Return the pivots up to which columns of these `lengths` depend on those before them."""
    return (RANK_BY_DIFFERENCES if is_differenced else _RANK) * lengths


def eliminate(A: Floats, negligible: Floats) -> Floats:
    """Project the leading columns out of the later ones, in place, and return their rows of R.

    A is a stack of matrices, and `negligible` has a pivot for each column to eliminate. A column
    within that of the span of the earlier ones is skipped, and gets a row of zeros. This is
    modified Gram-Schmidt, whose R and remainder are as accurate as Householder's.
    """
    count = negligible.shape[-1]
    R = np.zeros((len(A), count, A.shape[2]))
    with np.errstate(all="ignore"):
        for j in range(count):
            pivots = np.linalg.norm(A[:, :, j], axis=1)
            q = A[:, :, j] / np.where(pivots > negligible[..., j], pivots, np.inf)[:, None]
            R[:, j, j:] = np.einsum("si,sij->sj", q, A[:, :, j:])
            A[:, :, j + 1 :] -= q[:, :, None] * R[:, None, j, j + 1 :]
    return R


def inverses(U: Floats, lengths: Floats, x: Floats, squares: float, is_fixed: np.ndarray) -> Floats:
    """Return the inverse of U'U for each triangle in a stack, as `covariance` gives it."""
    n = x.shape[1]
    out = np.empty((len(U), n * (2 * n + 1)))
    lengths, x, flags = (
        np.array(np.broadcast_to(a, x.shape), float, order="C") for a in (lengths, x, is_fixed)
    )
    invert_factors(np.ascontiguousarray(U), lengths, x, abs(x), flags, squares, out)
    return out[:, : n * n].reshape(-1, n, n)


def unscaled_from_jacobian(
    J: Floats, x: Floats, squares: float, is_fixed: np.ndarray, is_differenced: bool
) -> Floats:
    """Return the inverse of J'J at x. If J is not finite, all is infinite."""
    n, J = len(x), np.where(is_fixed, 0.0, J)
    if not np.isfinite(J).all():
        return np.full((n, n), np.inf)
    U = np.asarray(np.linalg.qr(J, mode="r"))
    lengths = np.linalg.norm(U, axis=0)
    negligible = negligible_pivots(lengths, is_differenced)
    if len(U) < n or (abs(U.diagonal()) <= negligible).any():
        U = eliminate(U[None], negligible)[0]
    return inverses(U[None], lengths, x[None], squares, is_fixed)[0]
