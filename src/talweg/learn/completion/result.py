"""What `complete_matrix` returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from talweg.learn.completion.entries import products, read_indices, require_within
from talweg.native.kernel import Floats, Integers
from talweg.results import BaseResult
from talweg.verdict.verdict import Verdict


@dataclass(repr=False)
class Completion(BaseResult):
    """The result of `complete_matrix`: a matrix in the factored form `U @ V.T`.

    Attributes
    ----------
    success : bool
        Whether the factors were shown to minimise the loss, at least locally, and without a
        penalty the entries are no fewer than the degrees of freedom.
    verdict : Verdict
        How the run ended.
    message : str
        The evidence for the verdict.
    shape : tuple of int
        The shape of the matrix.
    residual : float
        The norm of the residuals at the observed entries, relative to that of the entries.
    regularization : float
        The weight of the penalty.
    history : ndarray
        After each step, the loss relative to that of a matrix of zeros.

    Examples
    --------
    >>> import numpy as np, talweg as tw
    >>> completion = tw.complete_matrix([[1, 2, 3], [2, 4, np.nan]], rank=1)
    >>> (completion.U @ completion.V.T).round(6)
    array([[1., 2., 3.],
           [2., 4., 6.]])
    """

    shape: tuple[int, int]
    success: bool
    verdict: Verdict
    message: str
    residual: float
    regularization: float
    history: Floats
    _factors: tuple[Any, Any]  # With a row for each of the rows and columns that are kept.
    _kept: tuple[Integers, Integers]

    _label_width = len("residual")
    _kind = "Completion"
    _schema = BaseResult._schema.extended(
        "shape residual regularization history factors=_factors kept=_kept"
    )

    @property
    def U(self) -> Floats:
        """The left factor, with `rank` columns."""
        return self._full_factor(0)

    @property
    def V(self) -> Floats:
        """The right factor, with `rank` columns."""
        return self._full_factor(1)

    @property
    def rank(self) -> int:
        """The rank found, which is below the limit if a higher one would not lower the loss."""
        return self._factors[0].shape[1]

    @property
    def nit(self) -> int:  # type: ignore[override]
        return len(self.history)

    def predict(self, rows: ArrayLike, cols: ArrayLike) -> Floats:
        """Return entries of the completed matrix.

        Parameters
        ----------
        rows, cols : array_like of int
            The indices, which broadcast against each other.

        Returns
        -------
        ndarray or float
            The entries. They are 0 in a row or column without any observation.
        """
        rows, cols = np.broadcast_arrays(read_indices(rows, "rows"), read_indices(cols, "cols"))
        require_within(rows, cols, self.shape, IndexError)
        places, is_kept = [], np.ones(rows.size, bool)
        for indices, kept, length in zip((rows.ravel(), cols.ravel()), self._kept, self.shape):
            places.append(indices if len(kept) == length else np.searchsorted(kept[:-1], indices))
            is_kept &= kept[places[-1]] == indices
        U, V = self._factors
        values = U[*places] if sparse.issparse(U) and rows.size else products(U, V, *places)
        return np.where(is_kept, values, 0.0).reshape(rows.shape)[()]

    def toarray(self) -> Floats:
        """Return the completed matrix as a dense array."""
        return self.U @ self.V.T

    def _full_factor(self, side: int) -> Floats:
        factor = self._factors[side]
        full = np.zeros((self.shape[side], self.rank))
        full[self._kept[side]] = factor.toarray() if sparse.issparse(factor) else factor
        return full

    def summary(self) -> list[tuple[str, str]]:
        return [
            ("verdict", str(self.verdict)),
            ("message", self.message),
            ("matrix", f"{self.shape[0]:,} × {self.shape[1]:,}, of rank {self.rank}"),
            ("residual", f"{self.residual:.3g}"),
        ]

    def _json_fields(self) -> dict[str, Any]:
        """Leave out the factors, which have a row even for each empty row of a vast matrix."""
        return self._pick("shape rank success verdict message residual regularization nit")
