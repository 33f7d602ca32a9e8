"""`Result.hess_inv` as a SciPy operator, apart because SciPy is slow to import."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from talweg.native.kernel import Floats

_ROUNDS, _PROBES = 6, 4  # Each round halves the orders of magnitude between the rows.


class InverseOperator(LinearOperator):
    """Applies a `matrix`, or an `InverseHessian` that is yet to be measured. NumPy can read it."""

    def __init__(self, inverse: Any, matrix: Floats | None) -> None:
        super().__init__(np.float64, (inverse.run.n, inverse.run.n))
        self._inverse, self._matrix = inverse, matrix

    def todense(self) -> Floats:
        matrix = self._inverse.matrix() if self._matrix is None else self._matrix
        if np.isnan(matrix).any():
            raise np.linalg.LinAlgError("The objective has no finite Hessian at x.")
        return np.array(matrix)

    def diagonal(self) -> Floats:
        return self.todense().diagonal()

    def __array__(self, dtype: Any = None, copy: Any = None) -> Floats:
        return np.asarray(self.todense(), dtype)

    def __getitem__(self, index: Any) -> Any:
        return self.todense()[index]

    def _matmat(self, columns: Floats) -> Floats:
        return self._inverse.times(columns) if self._matrix is None else self._matrix @ columns

    def _adjoint(self) -> "InverseOperator":
        return self


def solve(
    times: Callable[[Floats], Floats], columns: Floats, is_free: Any, accuracy: float
) -> Floats:
    """Return H⁻¹ @ columns in the free variables, by equilibrated conjugate gradients.

    `times` gives products with H, of this relative `accuracy`.
    """
    n, scales = len(columns), is_free.astype(float)

    def scaled(v: Floats) -> Floats:
        if not np.isfinite(v).all():
            raise np.linalg.LinAlgError("The Hessian is singular, so it has no inverse.")
        return np.where(is_free, scales * times(scales * v), 0.0)

    # Ruiz's equilibration, with the lengths of the rows estimated from random signs.
    for probes in np.random.default_rng(0).integers(2, size=(_ROUNDS, _PROBES, n), dtype=np.int8):
        lengths = np.sqrt(np.mean([scaled(2.0 * bits - 1) ** 2 for bits in probes], axis=0))
        scales /= np.sqrt(np.where(lengths > 0, lengths, 1.0))
    solutions = np.empty(columns.shape)
    for j, b in enumerate(columns.T * scales):
        z = cg(LinearOperator((n, n), scaled, dtype=float), b, rtol=accuracy)[0]
        # The recurrence's own residual drifts from the true one.
        if not np.linalg.norm(scaled(z) - b) <= math.sqrt(accuracy) * np.linalg.norm(b):
            raise np.linalg.LinAlgError(
                "The Hessian is singular, or too ill-conditioned for conjugate gradients. "
                "hess_inv.todense() inverts it as a matrix."
            )
        solutions[:, j] = scales * z
    return solutions
