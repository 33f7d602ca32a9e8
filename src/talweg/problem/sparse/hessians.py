"""A dense Hessian that is mostly zeros, from one product for each group of its columns.

The pattern is that of the graph, so it holds at every point and for any data.
"""

from typing import Self

import numpy as np
from scipy.sparse import csr_array

from talweg.graph.derivatives import gradient
from talweg.graph.linearisation import linearise
from talweg.graph.node import Unsupported
from talweg.native.kernel import Floats, Integers
from talweg.problem.sparse.patterns import LONGEST, Times, colour_columns
from talweg.problem.sparse.sweeps import Sweeps
from talweg.problem.traced.translations import Translation


class CompressedHessian:
    """Holds the entries of a lower triangle, and a seed for each group of columns."""

    def __init__(self, n: int, rows: Integers, columns: Integers) -> None:
        lower = csr_array((np.ones(len(rows), bool), (rows, columns)), (n, n))
        groups = colour_columns(lower + lower.T)
        self._seeds = 1.0 * (groups == np.arange(groups.max() + 1)[:, None])
        self._sources = np.array([groups[columns] * n + rows, groups[rows] * n + columns])
        self._targets = np.array([rows * n + columns, columns * n + rows])

    @classmethod
    def of(cls, translation: Translation, example: Floats) -> Self | None:
        """Return that of a function whose Hessian has been this `example`, if it is sparse."""
        if np.count_nonzero(example, axis=1).max() > LONGEST:
            return None
        x = translation.replay.x
        try:
            with translation.building():
                linearisation = linearise(gradient(translation.y, x), [x], {})
            sweeps = Sweeps(linearisation, x.size, is_lower=True)
        except Unsupported:
            return None
        is_sparse = len(sweeps.rows) <= LONGEST * x.size  # The example may have zeros by chance.
        return cls(x.size, sweeps.rows, sweeps.columns) if is_sparse else None

    def measure(self, times: Times) -> Floats | None:
        """Return H, symmetric to the last bit, given v -> H @ v. Or None if it is not finite."""
        products, n = np.array([times(seed) for seed in self._seeds]), self._seeds.shape[1]
        if not np.isfinite(products).all():
            return None
        H, (below, above) = np.zeros(n * n), products.take(self._sources)
        H[self._targets] = (below + above) / 2
        return H.reshape(n, n)
