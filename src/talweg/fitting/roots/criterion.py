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

_ROUNDING = 8 * EPS
"""The error of a residual relative to its terms: a unit in the last place from a few operations."""
_STRETCHES = (1, 16, 256, 4096)
"""Multiples of the Newton step. Noise spoils a step of its own size, but not a much longer one."""
_BISECTIONS = 52


def is_root(point: Linearization, tolerance: float) -> bool:
    """Whether a root lies within this `tolerance` of the point, relative to the variables."""
    if not point.is_finite:
        return False
    r, probe = np.abs(point.r), math.sqrt(min(tolerance, CLOSE))
    least, most = _variation(point, probe)
    if not r.any():
        return not _underflows(point, most == 0)
    # On one side of an asymptote or a jump, and on both of a cusp, they vary by no more than r.
    if not (r <= max(CLOSE, probe) * least).all():
        return False
    # At a multiple root the terms cancel in the Jacobian too, and show only in the curvature. A
    # minimum just above zero looks the same, so this one test has a limit in the user's units.
    hidden = np.minimum(_ROUNDING * most / probe**2, math.sqrt(EPS))
    is_rounded = (r <= hidden).all() or (r <= hidden + _ROUNDING * point.terms(abs(point.x))).all()
    is_explained = is_rounded or (point.is_step_within(tolerance) and _newton_holds(point))
    return is_explained and not _underflows(point, (most == 0) & (r == 0))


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


def _underflows(point: Linearization, is_flat: np.ndarray) -> bool:
    """Whether a residual that is zero all around the point has only become too small for floats.

    Bisection towards the start finds its last nonzero value.
    """
    values = point.equations.values
    if not is_flat.any():
        return False
    inside, outside = point.x, point.equations.x0
    last = np.abs(values(outside)[is_flat]).max()
    for _ in range(_BISECTIONS if last else 0):
        middle = (inside + outside) / 2
        if size := np.abs(values(middle)[is_flat]).max():
            outside, last = middle, size
        else:
            inside = middle
    return bool(0 < last < np.finfo(float).tiny / EPS)
