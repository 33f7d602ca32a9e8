"""`complete_matrix`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import linalg, sparse

from talweg.learn.completion.entries import Entries, read_entries
from talweg.learn.completion.factors import balanced
from talweg.learn.completion.result import Completion
from talweg.learn.completion.search import Search
from talweg.learn.trainer import counted
from talweg.methods.method import Method
from talweg.methods.options import FLAG, NOT_NEGATIVE, whole
from talweg.methods.search import Stop
from talweg.progress import Bar
from talweg.solve.inputs import Seed, read_seed
from talweg.solve.settings import read_settings
from talweg.verdict.verdict import Verdict

_USUAL_SHRINKAGE = 0.02  # The convex form's penalty, over the least that would leave only zeros.


def complete_matrix(
    rows: Any,
    cols: Any = None,
    values: Any = None,
    rank: int | None = None,
    *,
    shape: tuple[int, int] | None = None,
    symmetric: bool = False,
    regularization: float | None = None,
    method: str | Method | None = None,
    tol: float = 1e-10,
    maxiter: int = 3000,
    seed: Seed = 0,
    options: Mapping[str, Any] | None = None,
) -> Completion:
    """Fill in a matrix from some of its entries, in time and memory that follow their number.

    It minimises `(Σ ((U @ V.T)[i, j] - value)² + regularization * (‖U‖² + ‖V‖²)) / 2`.

    Args:
        rows, cols, values: The observed entries. Or, alone, a sparse matrix whose stored entries
            are the observed ones, or an array with NaN in its gaps.
        rank: The most columns that U and V may have. Without it, the problem is the convex one
            over all matrices, whose penalty is `regularization` times the nuclear norm.
        shape: By default the least that holds the entries.
        symmetric: Whether V is U, so that the matrix is positive semi-definite.
        regularization: By default 0 with a `rank`, which suits exact entries. Without one, it is
            a fiftieth of the value at which the answer would be all zeros.
        method: A name or a method object; by default L-BFGS. `options` are its own, or `progress`.
        tol: Stop at a misfit this small, relative to the entries.
        maxiter: The most steps.
        seed: For the start of the search for singular vectors.

    >>> import numpy as np, talweg as tw
    >>> gaps = [[1, 2, np.nan], [2, np.nan, 6], [np.nan, 6, 9]]
    >>> tw.complete_matrix(gaps, rank=1).predict([0, 1, 2], [2, 1, 0]).round(6)
    array([3., 4., 3.])
    """
    settings = read_settings(method or "l-bfgs", None, options)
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
    search = Search(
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
        U, V, misfit = _entry_by_entry(entries)
        message = "Without a rank or a penalty, nothing ties the gaps to the entries: they stay 0."
        verdict, residual = Verdict.MINIMUM, linalg.norm(misfit) / unit
    else:
        if rank is None and regularization is None:
            search.penalty = _USUAL_SHRINKAGE * max(0.0, search.leading(1)[0][0])
        try:
            search.run(min(rank or count, *entries.shape))
            verdict, message = _judge(search, rank)
        finally:
            search.close()
            search.bar.close()
        residual = linalg.norm(search.residuals(), check_finite=False)
        factors = search.factors if search.stop is Stop.DIVERGED else balanced(search.factors)
        U, V = factors[0] * unit**0.5, factors[-1] * unit**0.5
        if search.stop in (Stop.CALLBACK, Stop.VALUE):
            is_determined, remarks = _count_entries(search, U.shape[1], given.shape)
            if verdict is Verdict.MINIMUM and not is_determined:
                verdict = Verdict.UNVERIFIED
            message += remarks
    return Completion(
        given.shape,
        verdict is Verdict.MINIMUM,
        verdict,
        message,
        float(residual) / count**0.5,
        float(search.penalty * unit),
        2 * np.array(search.losses),
        (U, V),
        (kept[0], kept[1]),
    )


def _entry_by_entry(entries: Entries) -> tuple[Any, Any, Any]:
    """Return the shortest minimum over all matrices, as factors, and its misfit."""
    means = entries.matrix_of(entries.values).tocsr()
    means.data /= entries.matrix_of(np.ones(len(entries.values))).tocsr().data
    misfit = means[entries.rows, entries.cols] - entries.values
    return means, sparse.eye_array(entries.shape[1]), misfit


def _judge(search: Search, rank: int | None) -> tuple[Verdict, str]:
    """Return the verdict on the loss where the search ended, and its evidence in words."""
    steps = counted(len(search.losses), "step")
    if search.stop is Stop.DIVERGED:
        return Verdict.DIVERGED, f"The loss blew up after {steps}. Lower the rate."
    if search.stop is Stop.ITERATIONS:
        remedy = "" if search.penalty else " Noisy or sparse entries need regularization."
        return Verdict.BUDGET, f"The loss was still falling after {steps}.{remedy}"
    if search.stop is Stop.CALLBACK:
        matched = f"The observed entries are matched to within tol, after {steps}."
        if search.penalty:
            return Verdict.UNVERIFIED, f"{matched} The penalty may not be at its least. Lower tol."
        return Verdict.MINIMUM, matched  # No sum of squares is below zero.
    settled = f"The loss settled after {steps}"
    if not search.is_stationary():
        return Verdict.STALLED, f"{settled}, but its gradient has not vanished."
    columns = search.factors[0].shape[1]
    is_limited_by_rank = columns == rank and columns < min(search.entries.shape)
    if not is_limited_by_rank:
        evidence = "The gradient vanishes and no further rank gains, so the minimum is global."
        return Verdict.MINIMUM, f"{settled}. {evidence}"
    if (verdict := search.local_verdict()) is Verdict.MINIMUM:
        return verdict, f"{settled}, at a local minimum. Another fit of this rank may be better."
    return verdict, f"{settled}, at factors that did not pass the tests for a local minimum."


def _count_entries(search: Search, found: int, shape: tuple[int, int]) -> tuple[bool, str]:
    """Return whether the entries are enough for the rank `found`, and sentences on any lack."""
    is_symmetric, message = len(search.factors) == 1, ""
    entries = search.entries if search.penalty else search.entries.distinct(is_symmetric)
    m, n = entries.shape
    counts = [np.bincount(entries.rows, minlength=m), np.bincount(entries.cols, minlength=n)]
    counts = [counts[0] + counts[1]] if is_symmetric else counts
    needed = 1 if search.penalty else found
    if thin := sum(int(length - np.sum(c >= needed)) for length, c in zip(shape, counts)):
        message += f" In {thin:,} of the rows and columns, too few entries are known to fill them."
    unknowns = found * (2 * m - found + 1) // 2 if is_symmetric else found * (m + n - found)
    if not search.penalty and len(entries.values) < unknowns:
        message += (
            f" But {len(entries.values):,} entries cannot determine the {unknowns:,} degrees of "
            f"freedom of rank {found}. Lower the rank, or give regularization."
        )
        return False, message
    return True, message
