"""MINPACK's conventions for Jacobians, which SciPy's `curve_fit` and `root` pass on."""

from collections.abc import Callable
from typing import Any

import numpy as np

from talweg.native.kernel import Floats


def transposed(jac: Callable[..., Any], *args: Any) -> Any:
    """Call a `jac` that has a row for each variable, as with `col_deriv`."""
    J = jac(*args)
    return J.T if hasattr(J, "T") else np.transpose(J)


def pivoted_factors(J: Floats, r: Floats) -> dict[str, Any]:
    """Return `J[:, ipvt] = Q R` as `leastsq` does: R is the upper triangle of `fjac.T`."""
    from scipy.linalg import qr

    Q, R, ipvt = qr(J, mode="economic", pivoting=True, check_finite=False)
    fjac = np.zeros(J.shape[::-1])
    fjac[:, : len(R)] = R.T
    return {"fjac": fjac, "ipvt": ipvt, "qtf": Q.T @ r}


def plain_factors(J: Floats, r: Floats) -> dict[str, Any]:
    """Return `J = Q R` as `fsolve` does: `fjac` is Q', and `r` the upper triangle of R by rows."""
    Q, R = np.linalg.qr(J)
    return {"fjac": Q.T, "r": R[np.triu_indices(len(R), m=R.shape[1])], "qtf": Q.T @ r}
