"""Block QR of the Jacobian of a global fit, whose normal equations have the shape of an arrow.

Each data set has a block of its own columns, and the columns of the shared parameters. Projecting
the first out of the second leaves the Jacobian of the reduced problem, whose J'J is the Schur
complement. The cost is linear in the number of data sets.
"""

from typing import NamedTuple

import numpy as np

from talweg.batch.fitting.linearizations import LinearModels
from talweg.fitting.factors import eliminate, inverses, negligible_pivots
from talweg.native.kernel import Floats


class Arrow(NamedTuple):
    """The factor of a global fit, with each data set's own parameters first, by this `order`.

    `own` has each data set's rows of [R | z], and `shared` the last rows, which all have in common.
    `lengths` are the norms of the columns of the whole Jacobian.
    """

    order: np.ndarray
    own: Floats
    shared: Floats
    lengths: Floats

    def covariances(self, x: Floats, squares: float, is_fixed: np.ndarray) -> Floats:
        """Return the block of the inverse of the whole J'J for the parameters of each data set."""
        (count, k, _), n, order = self.own.shape, len(self.order), self.order
        U = np.zeros((count, n, n))
        U[:, :k], U[:, k:, k:] = self.own[:, :, :n], self.shared[:, :-1]
        ordered = inverses(U, self.lengths, x[:, order], squares, is_fixed[:, order])
        back = np.argsort(order)
        return ordered[:, back[:, None], back]


def factorise(models: LinearModels, is_shared: np.ndarray, is_held: np.ndarray) -> Arrow:
    """Return the factor. An own parameter that is held does not follow the shared ones."""
    order, k = np.argsort(is_shared, kind="stable"), int(np.count_nonzero(~is_shared))
    A = models.factors[:, :, [*order, -1]]
    with np.errstate(all="ignore"):
        lengths = np.linalg.norm(A[:, :, :-1], axis=1)
        lengths[:, k:] = np.linalg.norm(lengths[:, k:], axis=0)
    negligible = negligible_pivots(lengths, models.is_differenced)
    own = eliminate(A, np.where(is_held[:, order[:k]], np.inf, negligible[:, :k]))
    reduced = A[:, :, k:].reshape(1, -1, len(order) - k + 1)
    return Arrow(order, own, eliminate(reduced, negligible[0, k:])[0], lengths)
