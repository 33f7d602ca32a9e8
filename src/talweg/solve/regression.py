"""A test of a minimum that costs no calls: a quadratic regression on the points of the search."""

import math
from ctypes import addressof

import numpy as np

from talweg.methods.run import Run
from talweg.native.kernel import Floats
from talweg.native.vectors import EPS
from talweg.problem.bounds import Box, clip
from talweg.solve.tolerance import is_near_kernel
from talweg.verdict.finding import Finding
from talweg.verdict.thresholds import MISFIT, SIGNIFICANT
from talweg.verdict.verdict import Test, Verdict


def minimum_by_regression(
    run: Run, x0: Floats, points: Floats, values: Floats, box: Box | None
) -> Finding | None:
    """Return a minimum within the run's tolerance, if the points nearest to its end show one.

    A quadratic must fit twice as many of them as it has coefficients, its Hessian must be positive
    definite beyond its standard error, and its minimum must lie among them, within the bounds.
    """
    n, steps = run.n, points - run.x
    radii = np.linalg.norm(steps, axis=1)
    count = n * (n + 3)
    nearest = np.argsort(radii)[np.count_nonzero(radii == 0) :][:count]
    if len(nearest) < count or not np.isfinite(values[nearest]).all():
        return None
    steps, radii, rises = steps[nearest], radii[nearest], values[nearest] - run.value
    if (fitted := _fit_quadratic(steps, rises, EPS * abs(run.value))) is None:
        return None
    g, H = fitted
    newton = -np.linalg.solve(H, g)
    z, reduction = run.x + newton, -float(g @ newton) / 2
    if np.linalg.norm(newton) > radii.max() or (clip(z, box) != z).any():
        return None
    descent = values.max(initial=run.value, where=(points == x0).all(axis=1)) - run.value
    decreases = np.array([reduction, descent, 0.0])
    if not is_near_kernel(addressof(run.progress), int(run.stop), x0, run.x, z, decreases, 0):
        return None
    finding = Finding(Verdict.MINIMUM, run)
    finding.tests, finding.stop = (Test.KKT, Test.REGRESSION), run.stop
    finding.is_approximate, finding.remaining = True, reduction
    return finding


def _fit_quadratic(steps: Floats, rises: Floats, rounding: float) -> tuple[Floats, Floats] | None:
    """Return g and H of `rises = g's + s'H s / 2`, if that fits and is clearly convex."""
    n, squares = steps.shape[1], np.sum(steps**2, axis=1)
    i, j = np.triu_indices(n)
    # Divided by |s|², each row is a curvature, so that near and far points count alike.
    A = np.column_stack([steps, steps[:, i] * steps[:, j] / (1 + (i == j))]) / squares[:, None]
    b, lengths = rises / squares, np.linalg.norm(A, axis=0)
    if not (np.isfinite(A).all() and lengths.all()):
        return None
    U, singular, Vt = np.linalg.svd(A / lengths, full_matrices=False)
    if singular[-1] <= math.sqrt(EPS) * singular[0]:
        return None
    root = Vt.T / singular / lengths[:, None]  # The covariance is scatter² root root'.
    coefficients = root @ (U.T @ b)
    misfits = A @ coefficients - b
    scatter = max(math.sqrt(misfits @ misfits / (len(b) - len(lengths))), rounding / squares.min())
    H, errors = np.zeros((2, n, n))
    H[i, j] = H[j, i] = coefficients[n:]
    errors[i, j] = errors[j, i] = scatter * np.linalg.norm(root[n:], axis=1)
    least = np.linalg.eigvalsh(H)[0]
    # No eigenvalue moves by more than the norm of the error (Weyl's inequality).
    is_convex = least > SIGNIFICANT * np.linalg.norm(errors, 2)
    return (coefficients[:n], H) if is_convex and scatter <= MISFIT * least else None
