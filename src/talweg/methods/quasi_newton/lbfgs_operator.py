"""The inverse Hessian of L-BFGS as a `LinearOperator`, apart because SciPy is slow to import."""

import numpy as np
from scipy.sparse.linalg import LinearOperator

from talweg.native.kernel import Floats


class InverseHessian(LinearOperator):
    """The two-loop recursion from a diagonal H0, for the steps S and changes in gradient Y."""

    def __init__(self, diagonal: Floats, S: Floats, Y: Floats) -> None:
        super().__init__(np.float64, (len(diagonal), len(diagonal)))
        self.diagonal, self.S, self.Y = diagonal, S, Y

    def todense(self) -> Floats:
        return self._matmat(np.eye(self.shape[0]))

    def _matmat(self, columns: Floats) -> Floats:
        q, alphas = np.array(columns, dtype=float), []
        for s, y in zip(self.S[::-1], self.Y[::-1]):
            alphas.append(s @ q / (s @ y))
            q -= np.outer(y, alphas[-1])
        q *= self.diagonal[:, None]
        for s, y in zip(self.S, self.Y):
            q += np.outer(s, alphas.pop() - y @ q / (s @ y))
        return q

    def _adjoint(self) -> "InverseHessian":
        return self
