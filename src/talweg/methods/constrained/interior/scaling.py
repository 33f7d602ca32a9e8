"""The scaling of a program's variables and rows, so that the method's constants mean the same.

Only what lies outside the usual range is scaled, by a power of two. So a problem that is well
scaled takes the steps of the paper, and the units of any other do not matter.
"""

import math
from typing import NamedTuple

import numpy as np

from talweg.native.kernel import Floats
from talweg.problem.nlp.program import NonlinearProgram

LEAST, MOST = 1e-2, 1e2
"""The usual range. MOST is the paper's limit on gradients (section 3.8)."""
_LEFT_OVER = 1e-7  # Relative to the largest, a size below this is what a solver leaves of a zero.


class Scaling(NamedTuple):
    """What divides each variable and multiplies each row. The rest is in the scaled units."""

    variables: Floats
    rows: Floats
    typical_sizes: Floats
    height: float
    """The change of the objective over the typical sizes, to second order."""


def scaling_at(nlp: NonlinearProgram, z: Floats, values: Floats, jacobian: Floats) -> Scaling:
    (rows, columns), (a, b) = nlp.jacobian_pattern, nlp.hessian_pattern
    hessian = finite(nlp.hessian(z, np.eye(1, len(values))[0]))
    curvatures, jacobian = np.bincount(a, (a == b) * np.abs(hessian), len(z)), np.abs(jacobian)
    violations = np.abs(values[1:] - np.clip(values[1:], *nlp.limits))
    typical = _typical_sizes(nlp, z, values, violations, jacobian, curvatures)
    scales = np.where((typical > 0) & ((typical < LEAST) | (typical > MOST)), typical, 1.0)
    scales = _power_of_two(scales)

    slopes = np.zeros(len(values))
    np.maximum.at(slopes, rows, jacobian * (scales * (typical > 0))[columns])
    # A slope may be small by chance, or as one of many. So all of a row must be, to be raised.
    distances = finite(np.abs(values[1:] - nlp.limits).min(axis=0))
    extents = np.append(curvatures @ typical**2, distances)
    extents += np.bincount(rows, jacobian * typical[columns], len(values))
    is_small = (extents > 0) & (np.maximum(extents, slopes) < LEAST)
    row_scales = _power_of_two(np.where(is_small, 1 / extents, MOST / np.maximum(slopes, MOST)))
    return Scaling(scales, row_scales, typical / scales, float(extents[0] * row_scales[0]) or 1.0)


def finite(values: Floats) -> Floats:
    return np.where(np.isfinite(values), values, 0.0)


def _power_of_two(values: Floats) -> Floats:
    return np.exp2(np.rint(np.log2(values)))


def _typical_sizes(
    nlp: NonlinearProgram,
    z: Floats,
    values: Floats,
    violations: Floats,
    jacobian: Floats,
    curvatures: Floats,
) -> Floats:
    """Return a magnitude for each variable. One that is small by chance gets that of its kind."""
    (rows, columns), magnitudes = nlp.jacobian_pattern, np.abs(z)
    widths, reaches = nlp.bounds[1] - nlp.bounds[0], np.bincount(rows, jacobian, len(values))[1:]
    slopes = np.bincount(columns, (rows == 0) * jacobian, len(z))
    usual = max(_median(magnitudes[: nlp.n]), _median(violations / reaches))
    usual = usual or _median(slopes / curvatures)  # The length of a Newton step.
    room = _median(np.abs(values[1:] - nlp.limits).min(axis=0) / reaches)
    width = min(_median(widths), MOST * room or math.inf)  # Bounds may be far wider than needed.
    sizes = np.maximum(magnitudes, usual or max(room, width) or 1.0)
    if nlp.parts:  # A lifted variable has the size of the terms that it stands beside in its rows.
        terms = np.bincount(rows, jacobian * sizes[columns] * (columns < nlp.n), len(values))
        is_own = (rows > 0) & (jacobian > 0) & (terms[rows] > 0)
        beside = np.full(len(z), math.inf)
        np.minimum.at(beside, columns[is_own], terms[rows[is_own]] / jacobian[is_own])
        for part in nlp.parts:
            own = max(magnitudes[part].mean(), _median(beside[part]) / 2)
            sizes[part] = np.maximum(
                magnitudes[part], own if own > _LEFT_OVER * usual else sizes[part]
            )
    return np.minimum(sizes, widths)


def _median(values: Floats) -> float:
    """Return the median of those that are finite and not as good as zero, or else 0."""
    kept = values[values < math.inf]
    kept = kept[kept > _LEFT_OVER * kept.max(initial=0.0)]
    return float(np.partition(kept, len(kept) // 2)[len(kept) // 2]) if len(kept) else 0.0
