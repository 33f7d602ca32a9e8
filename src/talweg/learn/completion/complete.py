"""`complete_matrix`: read the arguments, run the solver and give the verdict."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, sparse

from talweg.learn.completion.entries import Entries, read_entries
from talweg.learn.completion.factors import balanced
from talweg.learn.completion.result import Completion
from talweg.learn.completion.solver import LowRankSolver
from talweg.methods.options import FLAG, NOT_NEGATIVE, whole
from talweg.methods.search import Stop
from talweg.progress import Bar
from talweg.solve.inputs import read_seed
from talweg.solve.settings import read_settings
from talweg.types import MethodLike, Options, SeedLike
from talweg.verdict.verdict import Verdict
from talweg.wording import counted

_DEFAULT_SHRINKAGE = 0.02  # The convex form's penalty, over the least that gives all zeros.


def complete_matrix(
    rows: ArrayLike | sparse.sparray | sparse.spmatrix,
    cols: ArrayLike | None = None,
    values: ArrayLike | None = None,
    rank: int | None = None,
    *,
    shape: tuple[int, int] | None = None,
    symmetric: bool = False,
    regularization: float | None = None,
    method: MethodLike | None = None,
    tol: float = 1e-10,
    maxiter: int = 3000,
    seed: SeedLike = 0,
    options: Options | None = None,
) -> Completion:
    """Complete a low-rank matrix from some of its entries.

    It minimises `(Σ ((U @ V.T)[i, j] - value)² + regularization * (‖U‖² + ‖V‖²)) / 2`. Time and
    memory grow with the number of observed entries, and not with the size of the matrix.

    Parameters
    ----------
    rows : array_like or sparse matrix
        The row indices of the observed entries. Or, without `cols` and `values`, a sparse matrix
        whose stored entries are the observed ones, or an array with NaN for the missing ones.
    cols, values : array_like, optional
        The column indices and the values of the observed entries.
    rank : int, optional
        The most columns that U and V may have. Without it, the problem is the convex one over
        all matrices, whose penalty is `regularization` times the nuclear norm.
    shape : tuple of int, optional
        By default the smallest that holds the entries.
    symmetric : bool, default False
        Whether V is U, so that the matrix is positive semi-definite.
    regularization : float, optional
        The weight of the penalty. By default 0 with a `rank`, which suits exact entries. Without
        one, it is a fiftieth of the value at which the answer would be all zeros.
    method : str or Method, optional
        By default L-BFGS.
    tol : float, default 1e-10
        Stop once the norm of the residuals is this small, relative to that of the entries.
    maxiter : int, default 3000
        The limit on the total number of steps.
    seed : int, Generator or None, default 0
        For the starting vectors of the partial singular value decompositions.
    options : dict, optional
        The method's options, and `progress`.

    Returns
    -------
    Completion
        The factors, with `predict` and `toarray` for the entries.

    Examples
    --------
    >>> import numpy as np, talweg as tw
    >>> gaps = [[1, 2, np.nan], [2, np.nan, 6], [np.nan, 6, 9]]
    >>> tw.complete_matrix(gaps, rank=1).predict([0, 1, 2], [2, 1, 0]).round(6)
    array([3., 4., 3.])
    """
    requested: Any = method or "l-bfgs"
    settings = read_settings(requested, None, options)
    assert settings.method is not None
    for name in set(options or ()) - {*settings.method.defaults(), "progress"}:
        raise ValueError(f"complete_matrix has no option {name!r}. It stops by tol and maxiter.")
    symmetric = FLAG.check("symmetric", symmetric)
    rank = None if rank is None else whole(1).check("rank", rank)
    if regularization is not None:
        regularization = NOT_NEGATIVE.check("regularization", regularization)
    given = read_entries(rows, cols, values, shape, symmetric)
    if rank is not None and rank > min(given.shape):
        raise ValueError(f"A matrix of shape {given.shape} cannot have the rank {rank}.")
    entries, *kept = given.compacted(symmetric)
    count = len(entries.values)
    unit = float(linalg.norm(entries.values)) / count**0.5 or 1.0
    solver = LowRankSolver(
        entries,
        unit,
        (regularization or 0.0) / unit,
        settings.method,
        NOT_NEGATIVE.check("tol", tol),
        whole(1).check("maxiter", maxiter),
        read_seed(seed),
        Bar("completing", None, settings.progress),
        [np.zeros((length, 0)) for length in entries.shape[: 1 if symmetric else 2]],
    )
    if rank is None and regularization == 0 and not symmetric:
        U, V, residuals = _entry_by_entry(entries)
        message = "Without a rank or a penalty, nothing ties the gaps to the entries: they stay 0."
        verdict, residual = Verdict.MINIMUM, linalg.norm(residuals) / unit
    else:
        if rank is None and regularization is None:
            solver.penalty = _DEFAULT_SHRINKAGE * max(0.0, solver.leading(1)[0][0])
        try:
            solver.run(min(rank or count, *entries.shape))
            verdict, message = _judge(solver, rank)
        finally:
            solver.close()
            solver.bar.close()
        residual = linalg.norm(solver.residuals(), check_finite=False)
        factors = solver.factors if solver.stop is Stop.DIVERGED else balanced(solver.factors)
        U, V = factors[0] * unit**0.5, factors[-1] * unit**0.5
        if solver.stop in (Stop.CALLBACK, Stop.VALUE):
            is_determined, remarks = _count_entries(solver, U.shape[1], given.shape)
            if verdict is Verdict.MINIMUM and not is_determined:
                verdict = Verdict.UNVERIFIED
            message += remarks
    return Completion(
        given.shape,
        verdict is Verdict.MINIMUM,
        verdict,
        message,
        float(residual) / count**0.5,
        float(solver.penalty * unit),
        2 * np.array(solver.losses),
        (U, V),
        (kept[0], kept[1]),
    )


def _entry_by_entry(entries: Entries) -> tuple[Any, Any, Any]:
    """Return the minimum-norm solution over all matrices, as factors, and its residuals."""
    means = entries.matrix_of(entries.values).tocsr()
    means.data /= entries.matrix_of(np.ones(len(entries.values))).tocsr().data
    residuals = means[entries.rows, entries.cols] - entries.values
    return means, sparse.eye_array(entries.shape[1]), residuals


def _judge(solver: LowRankSolver, rank: int | None) -> tuple[Verdict, str]:
    """Return the verdict on the loss where the solver stopped, and its evidence in words."""
    steps = counted(len(solver.losses), "step")
    if solver.stop is Stop.DIVERGED:
        return Verdict.DIVERGED, f"The loss diverged after {steps}. Lower the learning rate."
    if solver.stop is Stop.ITERATIONS:
        remedy = "" if solver.penalty else " Noisy or sparse entries need regularization."
        return Verdict.BUDGET, f"The loss was still decreasing after {steps}.{remedy}"
    if solver.stop is Stop.CALLBACK:
        matched = f"The observed entries are matched to within tol, after {steps}."
        if solver.penalty:
            return Verdict.UNVERIFIED, f"{matched} The penalty may not be at its least. Lower tol."
        return Verdict.MINIMUM, matched  # No sum of squares is below zero.
    stopped = f"The loss stopped decreasing after {steps}"
    if not solver.is_stationary():
        return Verdict.STALLED, f"{stopped}, but its gradient has not vanished."
    columns = solver.factors[0].shape[1]
    is_limited_by_rank = columns == rank and columns < min(solver.entries.shape)
    if not is_limited_by_rank:
        evidence = "The gradient vanishes and no higher rank helps, so the minimum is global."
        return Verdict.MINIMUM, f"{stopped}. {evidence}"
    if (verdict := solver.local_verdict()) is Verdict.MINIMUM:
        return verdict, f"{stopped}, at a local minimum. Another fit of this rank may be better."
    return verdict, f"{stopped}, at factors that did not pass the tests for a local minimum."


def _count_entries(solver: LowRankSolver, found: int, shape: tuple[int, int]) -> tuple[bool, str]:
    """Return whether the entries are enough for the rank `found`, and sentences on any lack."""
    is_symmetric, message = len(solver.factors) == 1, ""
    entries = solver.entries if solver.penalty else solver.entries.distinct(is_symmetric)
    m, n = entries.shape
    counts = [np.bincount(entries.rows, minlength=m), np.bincount(entries.cols, minlength=n)]
    counts = [counts[0] + counts[1]] if is_symmetric else counts
    needed = 1 if solver.penalty else found
    if undersampled := sum(int(length - np.sum(c >= needed)) for length, c in zip(shape, counts)):
        message += (
            f" In {undersampled:,} of the rows and columns, too few entries are known to fill them."
        )
    unknowns = found * (2 * m - found + 1) // 2 if is_symmetric else found * (m + n - found)
    if not solver.penalty and len(entries.values) < unknowns:
        message += (
            f" But {len(entries.values):,} entries cannot determine the {unknowns:,} degrees of "
            f"freedom of rank {found}. Lower the rank, or give regularization."
        )
        return False, message
    return True, message
