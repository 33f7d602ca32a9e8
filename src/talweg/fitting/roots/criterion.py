"""Whether a point is a root, whatever the units of the variables and the equations.

Small residuals prove nothing: those of exp(-x) get as small as one likes. So they must be small
beside their own variation nearby, and be explained by rounding or by a short Newton step.
"""

import math

import numpy as np

from talweg.fitting.roots.equations import Linearization
from talweg.native.kernel import Floats
from talweg.native.vectors import EPS
from talweg.solve.tolerance import CLOSE
from talweg.verdict.thresholds import VISIBLE

_ROUNDING = 8 * EPS
"""The error of a residual relative to its terms: a unit in the last place from a few operations."""
_STRETCHES = (1, 16, 256, 4096)
"""Multiples of the Newton step. Noise spoils a step of its own size, but not a much longer one."""


def is_root(point: Linearization, tolerance: float) -> bool:
    """Whether a root lies within this `tolerance` of the point, relative to the variables."""
    if not point.is_finite:
        return False
    r, probe = np.abs(point.r), math.sqrt(min(tolerance, CLOSE))
    least, most = _variation(point, probe)
    if not r.any():
        return not _is_asymptote(point, least == 0, probe)
    # On one side of an asymptote or a jump, and on both of a cusp, they vary by no more than r.
    if not (r <= max(CLOSE, probe) * least).all():
        return False
    # At a multiple root the terms cancel in the Jacobian too, and show only in the curvature. A
    # minimum just above zero looks the same, so this one test has a limit in the user's units.
    hidden = np.minimum(_ROUNDING * most / probe**2, math.sqrt(EPS))
    is_rounded = (r <= hidden).all() or (r <= hidden + _ROUNDING * point.terms(abs(point.x))).all()
    is_explained = is_rounded or (point.is_step_within(tolerance) and _newton_holds(point))
    return is_explained and not _is_asymptote(point, (least == 0) & (r == 0), probe)


def _variation(point: Linearization, probe: float) -> tuple[Floats, Floats]:
    """Return the lesser and the greater change of each residual, by a step to either side."""
    x, values = point.x, point.equations.values
    # Unequal parts, so that they do not cancel. Outwards, so that one side is within the domain.
    step = probe * np.copysign(point.sizes, x) * (1 + np.cos(np.arange(len(x))) / 2)
    changes = np.abs([values(x + step) - point.r, values(x - step) - point.r])
    changes[np.isinf(changes)] = np.nan
    return np.nan_to_num(np.fmin(*changes)), np.nan_to_num(np.fmax(*changes))


def _newton_holds(point: Linearization) -> bool:
    """Whether the values bear out the linear model along the Newton step, up to zero or beyond.

    At a root of any multiplicity, the step leaves less than 1/e of the residual.
    """
    x, r, d = point.x, point.r, point.step
    errors = (point.norm(point.equations.values(x + k * d) - (1 - k) * r) / k for k in _STRETCHES)
    return any(error < point.norm(r) / 2 for error in errors)


def _is_asymptote(point: Linearization, is_flat: np.ndarray, probe: float) -> bool:
    """Whether residuals that stay zero beside the point have only become too small to compute.

    They may underflow, as exp(-x) does, or cancel, as tanh(x) - 1 does. Bisection towards the start
    finds their last nonzero value. At the edge of a true region of roots, they grow from there.
    """

    def size(x: Floats) -> float:
        return float(np.abs(point.equations.values(x)[is_flat]).max())

    if not (is_flat.any() and np.isfinite(point.x).all()):
        return bool(is_flat.any())  # A zero at infinity is one.
    inside, outside, sizes = point.x, point.equations.x0, point.equations.sizes
    first = last = size(outside)
    while last and (np.abs(inside - outside) > 4 * np.spacing(sizes(outside))).any():
        middle = inside / 2 + outside / 2
        if found := size(middle):
            outside, last = middle, found
        else:
            inside = middle
    if 0 < last < np.finfo(float).tiny / EPS:
        return True
    if not 0 < last < math.sqrt(EPS) * first:  # So large a last value is a step, not rounding.
        return False
    path = point.x - point.equations.x0
    before = outside - probe * path / np.abs(path / sizes(outside)).max()
    return size(before) < VISIBLE * last and not size(point.x + path)
