"""The result of `root`."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from talweg.fitting.minpack import pivoted_factors, plain_factors
from talweg.native.kernel import Floats, Integers
from talweg.results import derived
from talweg.solve.result import Result
from talweg.verdict.finding import UNJUDGED
from talweg.verdict.verdict import Verdict
from talweg.wording import counted

if TYPE_CHECKING:
    from scipy.sparse import sparray

_STATUS = {Verdict.MINIMUM: 1, Verdict.BUDGET: 2, Verdict.INTERRUPTED: 99}
_NO_ROOT = {
    Verdict.INFEASIBLE: "This is a local minimum of their sum of squares.",
    Verdict.PLATEAU: "They are level here, or approach their least only at infinity.",
}


class RootResult(Result):
    """A `Result` with the fields of SciPy's `root`. It has no `hess_inv`.

    Attributes
    ----------
    x : ndarray, dict or tuple
        The root, or else the point with the least sum of squared residuals that was found.
    fun : ndarray
        The residuals at `x`, flat.
    jac : ndarray, sparse array or None
        Their Jacobian. None if a limit ended the search, or if no matrix was formed.
    success : bool
        Whether `x` is a root.
    verdict : Verdict
        `minimum` at a root, and `infeasible` at a minimum of the squares that is none.
    status : int
        As for SciPy's "hybr": 1 at a root, 2 at a limit, and otherwise 4. 99 if it was interrupted.
    fjac, r, qtf, ipvt, cov_x : ndarray
        MINPACK's QR factorisation of a dense `jac`, in the form for the method that was named, and
        the inverse of J'J. They are computed when they are read.

    Examples
    --------
    >>> import talweg as tw
    >>> result = tw.root(lambda x: x**2 + 1, [3.0])
    >>> print(result.success, result.verdict, result.fun.round(6))
    False infeasible [1.]
    """

    fun: Floats  # type: ignore[assignment]
    jac: "Floats | sparray | None"  # type: ignore[assignment]

    _kind = "RootResult"
    _schema = Result._schema.extended("is_pivoted=_is_pivoted")
    _removed = ("hess_inv",)
    _aliases = (*Result._aliases, "fjac", "r", "qtf", "ipvt", "cov_x")

    def __init__(self, result: Result, r: Floats, J: Any, starts: int, is_pivoted: bool) -> None:
        vars(self).update(vars(result))
        self.fun, self.jac = r, None if hasattr(J, "matvec") else J
        self._is_pivoted = is_pivoted
        self.message = f"{self._explain(starts)} {self.why_not_exact}".strip()

    def _explain(self, starts: int) -> str:
        size = f"largest residual is {np.abs(self.fun).max():.3g}"
        if self.success:
            return f"Found a root. The {size}."
        if self.verdict in UNJUDGED:
            cause = "reached its limit" if self.verdict is Verdict.BUDGET else "was interrupted"
            return f"The search {cause} before a root was confirmed. The {size}."
        words = [
            f"No root was found from {counted(starts, 'start')}. At the best point the {size}."
        ]
        if not self.fun.any():
            return f"{words[0]} That is only rounding or underflow, as along an asymptote."
        words.append(_NO_ROOT.get(self.verdict, "The search made no more progress there."))
        if len(self.fun) > self.run.n:
            words.append("There are more equations than variables: for a fit, use least_squares.")
        else:
            words.append("Try another start, or pass the option fatol if this is small enough.")
        return " ".join(words)

    @derived
    def status(self) -> int:
        return _STATUS.get(self.finding.verdict, 4)

    @cached_property
    def _factors(self) -> dict[str, Any]:
        if not isinstance(self.jac, np.ndarray):
            raise AttributeError("This result has no dense Jacobian to factorise.")
        both = [plain_factors(self.jac, self.fun), pivoted_factors(self.jac, self.fun)]
        return both[not self._is_pivoted] | both[self._is_pivoted]

    @derived
    def fjac(self) -> Floats:
        return self._factors["fjac"]

    @derived
    def r(self) -> Floats:
        return self._factors["r"]

    @derived
    def qtf(self) -> Floats:
        return self._factors["qtf"]

    @derived
    def ipvt(self) -> Integers:
        return self._factors["ipvt"]

    @derived
    def cov_x(self) -> Floats | None:
        J = self.jac
        if not (isinstance(J, np.ndarray) and np.isfinite(J).all()):
            return None
        inverse = np.linalg.pinv(J)
        return inverse @ inverse.T if np.linalg.matrix_rank(J) == J.shape[1] else None

    def _read_inverse(self, may_be_slow: bool) -> None:
        return None

    def _value_row(self) -> tuple[str, str]:
        return "residual", f"{np.abs(self.fun).max():.3g} at most"

    def _json_fields(self) -> dict[str, Any]:
        fields = super()._json_fields()
        return fields if isinstance(self.jac, np.ndarray) else fields | {"jac": None}
